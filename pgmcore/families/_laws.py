"""The arithmetic of conjugate priors, on the arrays that families keep.

A law's `estimate` gives parameters and the values that its log-density is linear in, such as the
logarithms of probabilities. By `method` those are of the mode ("map"), of the mean ("mean") or of
one draw ("gibbs"); "variational" has the mean with the expected values. So one `log_density` gives
both a log-prior and an expected one, and the difference of two is a KL divergence.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import digamma, gammaln

from pgmcore import priors
from pgmcore._arrays import log, ratio
from pgmcore._checks import check_finite, locate
from pgmcore._kernels.discrete import log_dirichlet
from pgmcore._kernels.gaussian_full import log_normal_inverse_wishart, whiten

PAIR = np.array([0, 2])
SINGULAR = "The prior's scale must be positive definite, and not tiny beside the data."


def spread_to(
    name: str, value: ArrayLike, shape: tuple[int, ...], above: float = 0.0
) -> np.ndarray:
    """A prior's value, broadcast to a parameter's shape."""
    array = check_finite(name, value, None)
    if (wrong := array <= above).any():
        raise ValueError(f"{name} must be above {above:g}, but {locate(name, array, wrong)}.")
    try:
        return np.broadcast_to(array, shape)
    except ValueError:
        raise ValueError(f"{name} must broadcast to shape {shape}; got {array.shape}.") from None


def is_alike(array: np.ndarray, axis: int) -> bool:
    return bool((array == array.take([0], axis)).all())


def log_gamma_draws(shapes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Logarithms of gamma variates, which for small shapes would underflow."""
    return np.log(rng.standard_gamma(shapes + 1)) - rng.standard_exponential(shapes.shape) / shapes


@dataclass(frozen=True)
class Simplices:
    """Dirichlet laws over the entries between each two offsets of `concentration[entry, k]`.

    A concentration of zero stands for an entry that is always zero.
    """

    concentration: np.ndarray
    offsets: np.ndarray

    def after(self, counts: np.ndarray) -> Simplices:
        return Simplices(self.concentration + counts, self.offsets)

    def totals(self, values: np.ndarray, reduction: np.ufunc = np.add) -> np.ndarray:
        totals = reduction.reduceat(values, self.offsets[:-1])
        return totals if len(totals) == 1 else totals.repeat(np.diff(self.offsets), axis=0)

    def estimate(self, method: str, rng: Any) -> tuple[np.ndarray, np.ndarray]:
        """The probabilities, and their logarithms."""
        own, live = self.concentration, self.concentration > 0
        if method == "gibbs":
            logs = np.where(live, log_gamma_draws(np.where(live, own, 1), rng), -np.inf)
            logs -= self.totals(logs, np.maximum)
            logs -= np.log(self.totals(np.exp(logs)))
            return np.exp(logs), logs
        totals = self.totals(own)
        probabilities = own / totals
        if method == "variational":
            return probabilities, np.where(live, digamma(own) - digamma(totals), -np.inf)
        if method == "map":
            excess = np.maximum(own - 1, 0)
            probabilities = ratio(excess, self.totals(excess), probabilities)
        return probabilities, log(probabilities)

    def log_density(self, logs: np.ndarray) -> float:
        K = self.concentration[0].size  # several axes of components count as one
        return log_dirichlet(self.concentration.reshape(-1, K), self.offsets, logs.reshape(-1, K))

    def is_exchangeable(self) -> bool:
        return is_alike(self.concentration, 1)


@dataclass(frozen=True)
class Coins:
    """Beta laws, with `counts[success or failure, component, column]`."""

    counts: np.ndarray

    @classmethod
    def of(cls, prior: priors.Beta, shape: tuple[int, int]) -> Self:
        return cls(np.array([spread_to(name, own, shape) for name, own in vars(prior).items()]))

    def describe(self) -> priors.Beta:
        return priors.Beta(*self.counts)

    def after(self, successes: np.ndarray, failures: np.ndarray) -> Self:
        return replace(self, counts=self.counts + np.array([successes, failures]))

    def estimate(self, method: str, rng: Any) -> tuple[np.ndarray, np.ndarray]:
        return Simplices(self.counts, PAIR).estimate(method, rng)

    def log_density(self, logs: np.ndarray) -> float:
        return Simplices(self.counts, PAIR).log_density(logs)

    def is_exchangeable(self) -> bool:
        return is_alike(self.counts, 1)


@dataclass(frozen=True)
class Rates:
    """Gamma laws, as [component, column]."""

    shape: np.ndarray
    rate: np.ndarray

    @classmethod
    def of(cls, prior: priors.Gamma, shape: tuple[int, int], typical: np.ndarray) -> Self:
        """`typical` is each column's rate over all rows."""
        own = spread_to("shape", prior.shape, shape)
        return cls(
            own, spread_to("rate", own / typical if prior.rate is None else prior.rate, shape)
        )

    def describe(self) -> priors.Gamma:
        return priors.Gamma(self.shape, self.rate)

    def after(self, events: np.ndarray, exposure: np.ndarray) -> Self:
        return replace(self, shape=self.shape + events, rate=self.rate + exposure)

    def estimate(self, method: str, rng: Any) -> tuple[np.ndarray, np.ndarray]:
        """The rates, and their logarithms."""
        if method == "gibbs":
            logs = log_gamma_draws(self.shape, rng) - np.log(self.rate)
            return np.exp(logs), logs
        rates = (np.maximum(self.shape - 1, 0) if method == "map" else self.shape) / self.rate
        if method == "variational":
            return rates, digamma(self.shape) - np.log(self.rate)
        return rates, log(rates)

    def log_density(self, point: tuple[np.ndarray, np.ndarray]) -> float:
        rates, logs = point
        terms = self.shape * np.log(self.rate) - gammaln(self.shape) - self.rate * rates
        return float((terms + (self.shape - 1) * np.where(logs == -np.inf, -745, logs)).sum())

    def is_exchangeable(self) -> bool:
        return is_alike(self.shape, 0) and is_alike(self.rate, 0)


class NormalPoint(NamedTuple):
    """Gaussians' parameters, with what expectations under a posterior add to them."""

    means: np.ndarray
    covariances: np.ndarray
    gap: Any = 0.0  # the expected log-determinant of the precision, less that of its mean
    doubt: Any = 0.0  # the expected squared distance of the mean from `means`


@dataclass(frozen=True)
class Normals:
    """Normal-inverse-Wishart laws for [component, group] of d columns each.

    A full covariance is one group of all columns, and a diagonal one a group for each. `freedom`
    and `scale` have length one along an axis over which the covariance is shared.
    """

    mean: np.ndarray  # (K, G, d)
    precision: np.ndarray  # (K, G)
    freedom: np.ndarray  # (K or 1, G or 1)
    scale: np.ndarray  # (K or 1, G or 1, d, d)

    def describe(self, covariance_shape: tuple[int, ...]) -> priors.NormalInverseWishart:
        precision, freedom = (
            own if own.shape[1] > 1 else own[:, 0] for own in (self.precision, self.freedom)
        )
        mean, scale = self.mean.reshape(len(self.mean), -1), self.scale.reshape(covariance_shape)
        return priors.NormalInverseWishart(mean, precision, freedom, scale)

    def predictive(self) -> tuple[np.ndarray, np.ndarray]:
        """The degrees of freedom and the scale of each group's Student distribution."""
        freedom = np.broadcast_to(self.freedom - self.mean.shape[2] + 1, self.precision.shape)
        return freedom, self.scale * ((1 + 1 / self.precision) / freedom)[..., None, None]

    def pool(self, values: np.ndarray) -> np.ndarray:
        for axis in (0, 1):
            if self.freedom.shape[axis] < values.shape[axis]:
                values = values.sum(axis=axis, keepdims=True)
        return values

    def centre(self, weights: np.ndarray, first: np.ndarray, origin: np.ndarray) -> np.ndarray:
        """The posterior mean, from the rows' weights and their summed deviations from `origin`."""
        pull = first + self.precision[..., None] * (self.mean - origin)
        return origin + pull / (self.precision + weights)[..., None]

    def after(self, weights: np.ndarray, centre: np.ndarray, scatter: np.ndarray) -> Normals:
        """The posterior, from the rows' scatter about its `centre`."""
        step = centre - self.mean
        scatter = scatter + self.precision[..., None, None] * step[..., None] * step[..., None, :]
        freedom, scale = self.freedom + self.pool(weights), self.scale + self.pool(scatter)
        return Normals(centre, self.precision + weights, freedom, scale)

    def estimate(self, method: str, rng: Any) -> NormalPoint:
        """Apart from the mode's, the covariances are the inverses of the precisions' estimates."""
        d, freedom = self.mean.shape[2], self.freedom[..., None, None]
        halves = (self.freedom[..., None] - np.arange(d)) / 2
        if method == "gibbs":  # Bartlett's decomposition
            factors = np.tril(rng.standard_normal(self.scale.shape), -1)
            factors[..., range(d), range(d)] = np.sqrt(np.maximum(rng.gamma(halves, 2), 1e-10))
            roots = np.linalg.cholesky(self.scale) @ np.linalg.inv(factors).swapaxes(2, 3)
            noise = (roots @ rng.standard_normal((*self.mean.shape, 1)))[..., 0]
            means = self.mean + noise / np.sqrt(self.precision[..., None])
            return NormalPoint(means, roots @ roots.swapaxes(2, 3))
        if method == "map":
            n_means = self.precision.size // self.freedom.size
            return NormalPoint(self.mean, self.scale / (freedom + d + 1 + n_means))
        if method == "mean":
            return NormalPoint(self.mean, self.scale / freedom)
        gap = digamma(halves).sum(axis=2) + d * np.log(2 / self.freedom)
        return NormalPoint(self.mean, self.scale / freedom, gap, d / self.precision)

    def log_density(self, point: NormalPoint) -> float:
        total = log_normal_inverse_wishart(
            point.means - self.mean,
            np.ascontiguousarray(point.covariances),
            point.gap + np.zeros(self.freedom.shape),
            point.doubt + np.zeros(self.precision.shape),
            self.precision,
            self.freedom,
            np.ascontiguousarray(self.scale),
        )
        if total is None:
            raise ValueError(SINGULAR)
        return total

    def is_exchangeable(self) -> bool:
        return all(
            is_alike(own, 0) for own in (self.mean, self.precision, self.freedom, self.scale)
        )


def whiteners_of(covariances: np.ndarray) -> np.ndarray:
    """The inverses of the Cholesky factors."""
    flat = np.ascontiguousarray(covariances).reshape(-1, *covariances.shape[-2:])
    whiteners = np.empty_like(flat)
    if whiten(flat, whiteners) >= 0:
        raise ValueError(SINGULAR)
    return whiteners.reshape(covariances.shape)


def log_determinant(whiteners: np.ndarray) -> np.ndarray:
    """Of the covariances that have these whiteners."""
    return -2 * np.log(whiteners.diagonal(0, -2, -1)).sum(axis=-1)
