"""The Gaussian family."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from pgmcore._arrays import read_only
from pgmcore._checks import check_finite, check_squarable, is_auto
from pgmcore._kernels.emission import Emission
from pgmcore._kernels.gaussian_diagonal import DiagonalGaussian
from pgmcore._kernels.gaussian_full import FullGaussian
from pgmcore._table import Table
from pgmcore.families._conjugate import ConjugateFamily
from pgmcore.families._elliptical import MOST_DRIFT, SETTLED, Elliptical, lower_triangle, symmetrize
from pgmcore.families._laws import NormalPoint, Normals, log_determinant, spread_to, whiteners_of
from pgmcore.families._student import StudentT
from pgmcore.priors import NormalInverseWishart


class Gaussian(Elliptical, ConjugateFamily):
    """Multivariate normal distributions.

    Parameters
    ----------
    covariance_type : {"full", "tied", "diag", "spherical"}
        `covariances_` then has shape (K, D, D), (D, D), (K, D) or (K,).
    reg_covar : "auto" or float
        Added to every variance. A number is absolute; "auto" is 1e-8 of each column's squared
        spread, measured so that outliers and distant clusters do not inflate it.
    prior : NormalInverseWishart, optional
        With one, fits give the posterior mode, and "auto" adds nothing.
    means_init, covariances_init, precisions_init : array-like, optional
        Start values. Precisions are the inverses of covariances, and stand in for them.

    Attributes
    ----------
    means_ : ndarray of shape (K, D)
    covariances_, precisions_, precisions_cholesky_ : ndarray
        As in `sklearn.mixture.GaussianMixture`.
    """

    _parameters = ("means", "covariances")
    _prior_type = NormalInverseWishart
    _has_holes = False
    _gap = _doubt = 0.0  # as in `NormalPoint`

    def __init__(
        self,
        covariance_type: str = "full",
        *,
        reg_covar: float | str = "auto",
        prior: NormalInverseWishart | None = None,
        means_init: ArrayLike | None = None,
        covariances_init: ArrayLike | None = None,
        precisions_init: ArrayLike | None = None,
    ) -> None:
        self.covariance_type = covariance_type
        self.reg_covar = reg_covar
        self.prior = prior
        self.means_init = means_init
        self.covariances_init = covariances_init
        self.precisions_init = precisions_init

    @classmethod
    def from_params(
        cls, means: ArrayLike, covariances: ArrayLike, covariance_type: str = "full"
    ) -> Self:
        """A fitted family with these parameters."""
        family = cls(covariance_type, means_init=means, covariances_init=covariances)
        family._place(means, covariances)
        return family

    @property
    def covariances_(self) -> np.ndarray:
        return read_only(self._covariances.reshape(self._shape()))

    @covariances_.setter
    def covariances_(self, value: ArrayLike) -> None:
        self._assign("covariances", value, "covariances_")

    @property
    def precisions_cholesky_(self) -> np.ndarray:
        if self._is_diagonal:
            return self.covariances_**-0.5
        return self._whiteners.swapaxes(1, 2).reshape(self._shape())

    @precisions_cholesky_.setter
    def precisions_cholesky_(self, value: ArrayLike) -> None:
        factors = check_finite("precisions_cholesky_", value, self._shape())
        precisions = factors**2 if self._is_diagonal else factors @ factors.swapaxes(-1, -2)
        self._assign(
            "covariances", self._invert(precisions, "precisions_cholesky_"), "covariances_"
        )

    @property
    def precisions_(self) -> np.ndarray:
        factors = self.precisions_cholesky_
        return factors**2 if self._is_diagonal else factors @ factors.swapaxes(-1, -2)

    def draw(self, components: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        rows = self._noise(components, rng)
        rows += self._means.take(components, axis=0)
        return rows

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        return self._means, self._variances()

    def _start_value(self, name: str) -> Any:
        if name == "means" or self.precisions_init is None:
            return super()._start_value(name)
        if self.covariances_init is not None:
            raise ValueError("Give covariances_init or precisions_init, not both.")
        return self._invert(self.precisions_init, "precisions_init")

    def _invert(self, precisions: ArrayLike, argument: str) -> np.ndarray:
        inverse = self._copy()
        inverse._assign("covariances", precisions, argument)
        return inverse.precisions_

    def _survey(self, table: Table, weights: np.ndarray | None, previous: Self | None) -> Table:
        data = super()._survey(table, weights, previous)
        self._has_holes, self._gap, self._doubt = data.has_missing, 0.0, 0.0
        return data

    def _emission(self, data: Table) -> Emission:
        offsets = self._offsets() if self._method == "variational" and self._posterior else None
        if self._is_diagonal:
            return DiagonalGaussian(data.columns, self._means, self._covariances, offsets)
        offsets = None if offsets is None else offsets[:, 0]
        return FullGaussian(data.columns, self._means, self._whiteners, data.has_missing, offsets)

    def _n_statistics(self) -> int:
        D = self.n_features_in_
        return self.n_components_ * (3 * D if self._is_diagonal else 1 + D + D * D)

    def _sums(self, statistics: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        if not self._is_diagonal:
            return super()._sums(statistics)
        weights, first, second = statistics.reshape(self.n_components_, 3, -1).swapaxes(0, 1)
        return weights, first, second

    def _update(self, statistics: np.ndarray) -> bool:
        if self._prior is None and not self._has_holes:
            return self._estimate(statistics)
        before = self._means, self._covariances
        again = super()._update(statistics)
        # What a full covariance expects in the holes depends on the parameters.
        return again or (self._is_expecting() and bool(self._moved(*before).max() > SETTLED))

    def _is_expecting(self) -> bool:
        return self._has_holes and not self._is_diagonal and self.n_features_in_ > 1

    def _maximize(self, statistics: np.ndarray) -> bool:
        return self._estimate(statistics)

    def _is_collapsed(self, weights: np.ndarray) -> bool:
        return self._prior is None and super()._is_collapsed(weights)

    def _moments_given(self, data: Table, k: int) -> tuple[np.ndarray, np.ndarray]:
        if self._is_diagonal:
            return super()._moments_given(data, k)
        deviations, variances = self._conditional(data, k)
        return self._means[k] + deviations, variances

    def _draw_given(
        self, data: Table, components: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        if self._is_diagonal:
            return self.draw(components, rng)
        expected, noise = self._residuals(data, components, rng)
        return self._means[components] + expected + noise

    def _entropy(self) -> np.ndarray:
        return (self._log_determinants() + self.n_features_in_ * (1 + np.log(2 * np.pi))) / 2

    def _kl_divergence(self, other: Self) -> np.ndarray:
        steps = self._means - other._means
        if other._is_diagonal:
            spread = ((self._variances() + steps**2) / other._variances()).sum(axis=1)
        else:
            second = self._matrices() + steps[:, :, None] * steps[:, None]
            spread = (other._whiteners @ second * other._whiteners).sum(axis=(1, 2))
        volumes = other._log_determinants() - self._log_determinants()
        return (spread - self.n_features_in_ + volumes) / 2

    def _log_determinants(self) -> np.ndarray:
        if self._is_diagonal:
            return np.log(self._variances()).sum(axis=1)
        return np.broadcast_to(log_determinant(self._whiteners), self.n_components_)

    # The prior. `Normals` sees the columns as groups, so its arrays have more axes than these.

    def _grouped(self, means: np.ndarray, covariances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self._is_diagonal:
            return means[:, :, None], covariances[:, :, None, None]
        return means[:, None], covariances[:, None]

    def _law(self, prior: NormalInverseWishart, data: Table, weights: np.ndarray | None) -> Normals:
        (K, D), mean, scale = self._means.shape, prior.mean, prior.scale
        if mean is None or scale is None:
            whole = Gaussian("diag")._fit_as_one(data, weights)
            mean = whole._means if mean is None else mean
            if scale is None:
                scale = np.where(whole._has_scale, whole._covariances[0], 1) / K ** (2 / D)
                scale = scale.mean() if self.covariance_type == "spherical" else scale
        if self._is_diagonal:
            scale = spread_to("scale", scale, self._shape()).reshape(K, -1)
        else:
            scale = scale if np.ndim(scale) > 1 else np.diag(spread_to("scale", scale, (D,)))
            scale = symmetrize("scale", spread_to("scale", scale, self._covariances.shape, -np.inf))
        mean = check_squarable("mean", spread_to("mean", mean, (K, D), -np.inf), None)
        mean, scale = self._grouped(mean, scale)
        whiteners_of(scale)
        d, freedom = mean.shape[2], prior.degrees_of_freedom
        return Normals(
            mean,
            per_group("mean_precision", prior.mean_precision, mean.shape[:2], 0),
            per_group(
                "degrees_of_freedom", d + 2 if freedom is None else freedom, scale.shape[:2], d - 1
            ),
            scale,
        )

    def _describe(self, law: Normals) -> NormalInverseWishart:
        return law.describe(self._shape())

    def _condition(self, statistics: np.ndarray) -> tuple[Normals, bool]:
        weights, first, second = self._sums(statistics)
        shape, ridge = self._prior.mean.shape, self._ridge() * weights
        centre = self._prior.centre(weights, first.reshape(shape), self._means.reshape(shape))
        step = centre.reshape(first.shape) - self._means
        self._restate(statistics, step)
        if self._is_diagonal:
            scatter = np.maximum(second, 0) + ridge
        else:
            D = self.n_features_in_
            scatter = np.where(lower_triangle(D), second, second.swapaxes(1, 2))
            scatter = scatter + ridge[:, :, None] * np.eye(D) if self._ridge() else scatter
        posterior = self._prior.after(weights, centre, self._grouped(step, scatter)[1])
        spreads = posterior.scale.diagonal(0, 2, 3) / posterior.freedom[..., None]
        return posterior, bool((step.reshape(shape) ** 2 > MOST_DRIFT * spreads).any())

    def _ridge(self) -> float:
        return 0.0 if is_auto(self.reg_covar) else float(self.reg_covar)

    def _offsets(self) -> np.ndarray:
        """What the expected log-density of each group has beyond that at the posterior mean."""
        twice = np.zeros(self._prior.precision.shape) + self._gap - self._doubt
        if (ridge := self._ridge()) and self._is_diagonal:
            twice -= ridge / self._covariances
        elif ridge:
            twice -= ridge * (self._whiteners**2).sum(axis=(1, 2))[:, None]
        return twice / 2

    def _take(self, estimate: NormalPoint) -> None:
        if self._set_covariances(estimate.covariances.reshape(self._covariances.shape)) >= 0:
            raise ValueError(
                "A covariance is singular even with its prior. Raise the prior's scale."
            )
        self._means = np.ascontiguousarray(estimate.means).reshape(self._means.shape)
        self._gap, self._doubt = estimate.gap, estimate.doubt

    def _point(self) -> NormalPoint:
        return NormalPoint(*self._grouped(self._means, self._covariances), self._gap, self._doubt)

    def _require_exact_posterior(self, data: Table) -> None:
        if self._is_expecting():
            raise ValueError(
                "With missing cells, only diagonal covariances have an exact posterior."
            )
        if self._ridge():
            raise ValueError("A marginal likelihood needs reg_covar at 0 or 'auto'.")

    def _completed(self, data: Table, components: np.ndarray, rng: np.random.Generator) -> Table:
        if not self._is_expecting():
            return data
        values = data.floats()
        return Table(np.where(np.isnan(values), self._draw_given(data, components, rng), values))

    def _students(self) -> list[tuple[Any, StudentT]]:
        """The posterior predictive: Student's t over each set of columns that vary together."""
        law, D = self._posterior, self.n_features_in_
        freedom, scales = law.predictive()
        if self.covariance_type == "spherical":
            whole = StudentT.from_params(law.mean[..., 0], scales[..., 0, 0], freedom[:, 0], "diag")
            return [(slice(None), whole)]
        return [
            (columns, StudentT.from_params(law.mean[:, g], scales[:, g], freedom[:, g]))
            for g, columns in enumerate(np.arange(D).reshape(law.mean.shape[1:]))
        ]

    def _predictive_log_density(self, data: Table) -> np.ndarray:
        values = data.floats()
        return np.sum([own.log_density(values[:, columns]) for columns, own in self._students()], 0)

    def _predictive_draw(self, components: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return np.hstack([own.draw(components, rng) for _, own in self._students()])


def per_group(name: str, value: Any, shape: tuple[int, ...], above: float) -> np.ndarray:
    """A number, a vector over the components, or a table over the components and groups."""
    return spread_to(
        name, np.reshape(value, (-1, 1)) if np.ndim(value) == 1 else value, shape, above
    )
