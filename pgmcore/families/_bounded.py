"""Independent columns of proportions, and of angles."""

from __future__ import annotations

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import i0e, logit

from pgmcore._checks import check_finite, check_non_negative
from pgmcore._kernels import centred
from pgmcore._table import Table
from pgmcore.families._base import Guesses, standardize
from pgmcore.families._centred import CentredFamily
from pgmcore.families._columns import Parameter, check_positive, stack_slopes
from pgmcore.families._pseudo import PseudoPrior
from pgmcore.families._special import (
    circular_variance,
    find_root,
    log_gap,
    log_peak,
    log_ratio,
    trigamma_gap,
)
from pgmcore.priors import PseudoRows

BELOW_ONE = float(np.nextafter(1, 0))


class Beta(PseudoPrior, CentredFamily):
    """Independent columns of proportions between zero and one, with mean `alpha / (alpha + beta)`.

    Parameters
    ----------
    prior : PseudoRows, optional
    alphas_init, betas_init : array-like of shape (K, D), optional

    Attributes
    ----------
    alphas_, betas_ : ndarray of shape (K, D)
    """

    _parameters = ("alphas", "betas")
    _kernel = centred.BetaEmission
    _centre_range = (1e-150, BELOW_ONE)
    alphas_ = Parameter(check_positive)
    betas_ = Parameter(check_positive)

    def __init__(
        self,
        *,
        prior: PseudoRows | None = None,
        alphas_init: ArrayLike | None = None,
        betas_init: ArrayLike | None = None,
    ) -> None:
        self.prior = prior
        self.alphas_init = alphas_init
        self.betas_init = betas_init

    @classmethod
    def from_params(cls, alphas: ArrayLike, betas: ArrayLike) -> Self:
        """A fitted family with these parameters."""
        return cls._with_parameters(alphas=alphas, betas=betas)

    def draw(self, components: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        draws = rng.beta(self.alphas_[components], self.betas_[components])
        return np.clip(draws, np.finfo(float).tiny, BELOW_ONE)

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        totals = self.alphas_ + self.betas_
        means = self.alphas_ / totals
        return means, means * (self.betas_ / totals) / (totals + 1)

    def _check_support(self, data: Table) -> None:
        support = "numbers above zero (Hurdle adds zeros) and below one"
        self._refuse(data, lambda x: (x <= 0) | (x >= 1), support)

    def _offsets(self, values: np.ndarray, centres: np.ndarray) -> np.ndarray:
        return logit(values) - logit(centres)

    def _rough(self) -> tuple[np.ndarray | float, ...]:
        return 1.0, 1.0

    def _slopes(self) -> np.ndarray:
        (a, b), centres = self._arrays, self._centres
        up, down = log_shares(a, b, centres, 1 - centres)
        level = log_height(a, b) - a * up - b * down - np.log(centres) - np.log1p(-centres)
        return stack_slopes(a - 1, b - 1, level)

    def _solve(self, first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, ...]:
        centres, rests = self._centres, 1 - self._centres
        most = 1 / (self._floors() * centres * rests)

        def gradient(a: np.ndarray, b: np.ndarray) -> np.ndarray:
            gaps = log_gap(np.array([a, b, a + b]))
            return np.array([first, second]) - log_shares(a, b, centres, rests) + gaps[:2] - gaps[2]

        a, b = self._arrays
        if "alphas" in self._fixed:
            return a, find_root(lambda b: gradient(a, b)[1], b, 1e-6, 1e100)
        if "betas" in self._fixed:
            return find_root(lambda a: gradient(a, b)[0], a, 1e-6, 1e100), b
        # The start is exact if digamma(x) is log(x - 1/2). Newton's steps follow.
        means = np.array([centres * np.exp(first), rests * np.exp(second)])  # geometric
        shortfall = -(centres * np.expm1(first) + rests * np.expm1(second))
        free = shortfall > 0.5 / most
        shapes = 0.5 + means / np.where(free, 2 * shortfall, 1 / most)
        for _ in range(100):
            gaps = trigamma_gap(np.array([*shapes, shapes.sum(axis=0)]))
            inverses = shapes - gaps[:2]
            steps = inverses * gradient(*shapes)
            steps += inverses * steps.sum(axis=0) / (gaps[0] + gaps[1] - gaps[2])
            steps = np.where(free, steps / shapes, 0)
            shapes *= (1 + np.minimum(abs(steps), 10)) ** np.sign(steps)
            free &= abs(steps).max(axis=0) > 1e-7
            if not free.any():
                break
        return tuple(shapes * np.minimum(most / shapes.sum(axis=0), 1))

    def _spreads(self) -> np.ndarray:
        return 1 / ((self.alphas_ + self.betas_) * self._centres * (1 - self._centres))

    def _is_collapsed(self, weights: np.ndarray) -> bool:
        return not self._fixed and super()._is_collapsed(weights)

    def _entropy(self) -> np.ndarray:
        a, b = self._arrays
        terms = np.log(a / (a + b)) + np.log(b / (a + b)) - log_height(a, b)
        terms += (a - 1) * log_gap(a) + (b - 1) * log_gap(b) - (a + b - 2) * log_gap(a + b)
        return terms.sum(axis=1)

    def _kl_divergence(self, other: Self) -> np.ndarray:
        (a, b), (c, d) = self._arrays, other._arrays
        up, down = log_shares(a, b, c / (c + d), d / (c + d))
        terms = log_height(a, b) - log_height(c, d) - c * up - d * down
        terms += (c - a) * (log_gap(a) - log_gap(a + b)) + (d - b) * (log_gap(b) - log_gap(a + b))
        return terms.sum(axis=1)


def log_height(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The log-density of a beta variable's logit, at its mode."""
    return log_peak(a) + log_peak(b) - log_peak(a + b)


def log_shares(a: np.ndarray, b: np.ndarray, p: np.ndarray, q: np.ndarray) -> np.ndarray:
    """The logs of a / (a + b) over p, and of b / (a + b) over q, where p + q = 1."""
    up, down = a / (a + b), b / (a + b)
    step = up * q - down * p
    return np.array([log_ratio(up / p, step / p), log_ratio(down / q, -step / q)])


class VonMises(PseudoPrior, CentredFamily):
    """Independent columns of angles, in radians. Whole turns make no difference.

    The mean of an angle, in `moments` and in a cell that a model fills in, is the direction of the
    mean of its unit vector. Its variance is one minus that mean's length.

    Parameters
    ----------
    prior : PseudoRows, optional
    means_init, concentrations_init : array-like of shape (K, D), optional

    Attributes
    ----------
    means_ : ndarray of shape (K, D)
        Fitted ones, like draws, are from -pi to pi.
    concentrations_ : ndarray of shape (K, D)
        Zero is uniform. A large one is about one over the variance.
    """

    _parameters = ("means", "concentrations")
    _kernel = centred.VonMisesEmission
    _centre_range = (-np.inf, np.inf)
    means_ = Parameter(check_finite)
    concentrations_ = Parameter(check_non_negative)

    def __init__(
        self,
        *,
        prior: PseudoRows | None = None,
        means_init: ArrayLike | None = None,
        concentrations_init: ArrayLike | None = None,
    ) -> None:
        self.prior = prior
        self.means_init = means_init
        self.concentrations_init = concentrations_init

    @classmethod
    def from_params(cls, means: ArrayLike, concentrations: ArrayLike) -> Self:
        """A fitted family with these parameters."""
        return cls._with_parameters(means=means, concentrations=concentrations)

    def draw(self, components: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return wrap(self.means_[components] + rng.vonmises(0, self.concentrations_[components]))

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        return self.means_, circular_variance(self.concentrations_)

    def _find_centres(self, sample: np.ndarray, shares: np.ndarray) -> np.ndarray:
        return wrap(super()._find_centres(sample, shares))

    def _offsets(self, values: np.ndarray, centres: np.ndarray) -> np.ndarray:
        return wrap(wrap(values) - centres)

    def _rough(self) -> tuple[np.ndarray | float, ...]:
        return self._centres, 1.0

    def _slopes(self) -> np.ndarray:
        turns, pulls = self._offsets(self.means_, self._centres), self.concentrations_
        level = -pulls * versine(turns) - log_circle(pulls)
        return stack_slopes(pulls * np.sin(turns), -pulls * np.cos(turns), level)

    def _solve(self, first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, ...]:
        turns = np.arctan2(first, 1 - second)
        if "means" in self._fixed:
            turns = self._offsets(self.means_, self._centres)
        floors = self._floors()
        gaps = np.maximum(
            versine(turns) + second * np.cos(turns) - first * np.sin(turns), floors / 4
        )
        lengths = np.maximum(1 - gaps, 0)
        start = lengths * (2 - lengths**2) / (gaps * (1 + lengths))  # Banerjee and others, 2005
        pulls = find_root(lambda x: np.log(circular_variance(x) / gaps), start, 1e-12, 1 / floors)
        return wrap(self._centres + turns), np.where(lengths > 0, pulls, 0)

    def _spreads(self) -> np.ndarray:
        return 1 / np.maximum(self.concentrations_, 1e-12)

    def _n_coordinates(self) -> int:
        return 2 * self.n_features_in_

    def _coordinates(
        self, data: Table, weights: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        # An angle's two coordinates share a scale, so that the circle stays round.
        turns = self._offsets(data.floats(), self._centres)
        points = np.hstack([np.sin(turns), versine(turns)])
        standard = standardize(points, weights)
        deviations = abs(weights @ (standard * np.nan_to_num(points))).reshape(2, -1)
        lengths = np.maximum(np.hypot(*deviations), np.finfo(float).tiny)
        return standard * (deviations / lengths).ravel()

    def _impute(self, data: Table, shares: np.ndarray) -> tuple[Guesses, np.ndarray]:
        means, variances = self.moments()
        resultants = shares @ ((1 - variances) * np.exp(1j * means))
        return np.angle(resultants).T, np.maximum(1 - abs(resultants), shares @ variances)

    def _entropy(self) -> np.ndarray:
        pulls = self.concentrations_
        return (log_circle(pulls) + pulls * circular_variance(pulls)).sum(axis=1)

    def _kl_divergence(self, other: Self) -> np.ndarray:
        (means, variances), pulls = self.moments(), other.concentrations_
        gaps = variances + (1 - variances) * versine(means - other.means_)
        return (log_circle(pulls) + pulls * gaps).sum(axis=1) - self._entropy()


def wrap(angles: np.ndarray) -> np.ndarray:
    """The same angles, from -pi to pi."""
    return np.where(abs(angles) <= np.pi, angles, np.arctan2(np.sin(angles), np.cos(angles)))


def versine(angles: np.ndarray) -> np.ndarray:
    """1 - cos, with all its digits."""
    return 2 * np.sin(angles / 2) ** 2


def log_circle(concentrations: np.ndarray) -> np.ndarray:
    """The log of the integral of exp(-concentration * versine) around the circle."""
    return np.log(2 * np.pi * i0e(concentrations))
