"""What Gaussian and Student distributions share: means, and covariances of four types."""

from __future__ import annotations

from functools import lru_cache
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from pgmcore._arrays import ratio, read_only
from pgmcore._checks import check_choice, check_finite, check_real, is_auto, locate
from pgmcore._kernels import gaussian_diagonal, gaussian_full, small
from pgmcore._table import Table
from pgmcore.families._compiled import CompiledFamily
from pgmcore.families._laws import whiteners_of
from pgmcore.families._spread import describe_columns, reach

COVARIANCE_TYPES = ("full", "tied", "diag", "spherical")
FLOOR = 1e-8  # of a column's squared spread
JITTER = 1e-12  # of a variance itself, so that singular covariances factorise
MOST_DRIFT = 1e4  # a mean that moves further, in variances, costs the variance digits
SETTLED = 1e-14  # an iteration that gains less for each row ends a fit to known components


class Elliptical(CompiledFamily):
    """The first two `_parameters` are the means and the covariances, under any names."""

    covariance_type: str
    reg_covar: float | str
    _start_blend = 0.0
    _start_passes = 4
    _most_passes = 2000

    def _place(self, means: ArrayLike, covariances: ArrayLike) -> None:
        check_choice("covariance_type", self.covariance_type, COVARIANCE_TYPES)
        self.n_components_, self.n_features_in_ = check_finite("means", means, (None, None)).shape
        for name, value in zip(self._parameters, (means, covariances)):
            self._assign(name, value, name)
        self._floor = FLOOR * self._variances().min(axis=0)

    @property
    def means_(self) -> np.ndarray:
        return self._means

    @means_.setter
    def means_(self, value: ArrayLike) -> None:
        self._assign("means", value, "means_")

    def _noise(self, components: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Gaussian deviations from the means."""
        noise = rng.standard_normal((len(components), self.n_features_in_))
        if self._is_diagonal:
            noise *= np.sqrt(self._covariances).take(components, axis=0)
            return noise
        roots = np.linalg.cholesky(self._covariances)
        if len(roots) == 1:
            return noise @ roots[0].T
        for k, root in enumerate(roots):
            rows: Any = np.flatnonzero(components == k)
            if len(rows) and rows[-1] - rows[0] < len(rows):
                rows = slice(rows[0], rows[-1] + 1)
            noise[rows] = noise[rows] @ root.T
        return noise

    def n_parameters(self) -> int:
        D = self.n_features_in_
        spread = self._covariances.size
        if not self._is_diagonal:
            spread = len(self._covariances) * D * (D + 1) // 2
        sizes = zip(self._parameters, (self._means.size, spread, self.n_components_))
        return sum(size for name, size in sizes if name not in self._fixed)

    # Inside, covariances are (K or 1, D, D) or, if diagonal, (K, D or 1).

    @property
    def _is_diagonal(self) -> bool:
        return self._covariances.ndim == 2

    def _shape(self) -> tuple[int, ...]:
        return covariance_shape(self.covariance_type, self.n_components_, self.n_features_in_)

    def _variances(self) -> np.ndarray:
        variances = self._covariances if self._is_diagonal else self._covariances.diagonal(0, 1, 2)
        return variances + np.zeros(self._means.shape)

    def _set_covariances(self, covariances: np.ndarray) -> int:
        """Returns the first that is not positive definite, and then sets nothing; else -1."""
        if covariances.ndim == 3:
            whiteners = np.empty_like(covariances)
            if (failed := gaussian_full.whiten(covariances, whiteners)) >= 0:
                return failed
            self._whiteners = whiteners
        elif not small.extremes(np.ascontiguousarray(covariances))[0] > 1e-300:
            return int(np.argmin(covariances.min(axis=1)))
        self._covariances = covariances
        return -1

    def _assign(self, name: str, value: Any, argument: str) -> None:
        K, D = self.n_components_, self.n_features_in_
        if name == "means":
            self._means = check_finite(argument, value, (K, D))
            return
        covariances = check_finite(argument, value, self._shape())
        if self.covariance_type in ("diag", "spherical"):
            covariances = covariances.reshape(K, -1)
        else:
            covariances = symmetrize(argument, covariances).reshape(-1, D, D)
        if (failed := self._set_covariances(covariances)) >= 0:
            raise ValueError(
                f"{argument} must be positive definite, but component {failed}'s is not."
            )

    def _survey(self, table: Table, weights: np.ndarray | None, previous: Self | None) -> Table:
        kind = check_choice("covariance_type", self.covariance_type, COVARIANCE_TYPES)
        data, K = self._encode(table), self.n_components_
        medians, variances, spreads, self._has_scale = describe_columns(data, weights)
        if is_auto(self.reg_covar):
            self._floor = FLOOR * (spreads * spreads)
        else:
            self._floor = np.full(len(medians), check_real("reg_covar", self.reg_covar))
        self._means = medians[None].repeat(K, 0)
        rough = np.diag(variances) if kind in ("full", "tied") else variances
        rough = variances.mean(keepdims=True) if kind == "spherical" else rough
        if self._set_covariances(rough[None].repeat(1 if kind == "tied" else K, 0)) >= 0:
            name = data.names[int(np.argmin(variances))]
            raise ValueError(f"Column {name!r} varies too little to square; rescale it.")
        return data

    def _matrices(self) -> np.ndarray:
        """The covariances as (K or 1, D, D), whatever their type."""
        if self._is_diagonal:
            return self._variances()[:, :, None] * np.eye(self.n_features_in_)
        return self._covariances

    def _full_whiteners(self) -> np.ndarray:
        return whiteners_of(self._matrices()) if self._is_diagonal else self._whiteners

    def _conditional(self, data: Table, k: int) -> np.ndarray:
        """For Gaussian component k: each cell's expected deviation given its row, and variance."""
        whiteners = self._full_whiteners()
        return gaussian_full.FullGaussian(data.columns, self._means, whiteners, True).condition(k)

    def _residuals(
        self, data: Table, components: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's expected deviation given its row, and Gaussian noise about that.

        The noise is what a free draw's holes have beyond their own expectation (Matheron's rule).
        """
        noise, values = self._noise(components, rng), data.floats()
        free = np.where(np.isnan(values), np.nan, self._means[components] + noise)
        expected = np.zeros_like(noise)
        for k in np.unique(components):
            rows = components == k
            expected[rows] = self._conditional(Table(values[rows]), k)[0]
            noise[rows] -= self._conditional(Table(free[rows]), k)[0]
        return expected, noise

    def _moved(self, means: np.ndarray, covariances: np.ndarray) -> np.ndarray:
        """About how much each component's log-likelihood per row has gained since these values."""
        variances, change = self._variances(), self._covariances - covariances
        roots = np.sqrt(variances)
        change = change / (variances if self._is_diagonal else roots[:, :, None] * roots[:, None])
        steps = ((self._means - means) ** 2 / variances).sum(axis=1)
        return steps / 2 + (change * change).reshape(len(means), -1).sum(axis=1) / 4

    def _estimate(self, statistics: np.ndarray) -> bool:
        """Update from a Gaussian kernel's statistics. True if the means moved too far to trust."""
        means, covariances = self._means.copy(), self._covariances.copy()
        fixed = self._parameters[0] in self._fixed, self._parameters[1] in self._fixed
        if covariances.ndim == 2:
            drift = gaussian_diagonal.estimate(statistics, means, covariances, self._floor, *fixed)
        else:
            jitter = JITTER if is_auto(self.reg_covar) else 0.0
            drift = gaussian_full.estimate(
                statistics, means, covariances, self._floor, jitter, *fixed
            )
        if (failed := self._set_covariances(covariances)) >= 0 and drift <= MOST_DRIFT:
            raise ValueError(
                f"Component {failed}'s covariance is singular: it has too few distinct rows. Raise "
                "reg_covar, leave it at 'auto', or use fewer components."
            )
        self._means = means
        return drift > MOST_DRIFT

    def _sums(self, statistics: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Views of the weights, the deviations' sums, and the lower triangles of their products."""
        K, D = self._means.shape
        rows = statistics[: K * (1 + D + D * D)].reshape(K, -1)
        return rows[:, :1], rows[:, 1 : 1 + D], rows[:, 1 + D :].reshape(K, D, D)

    def _restate(self, statistics: np.ndarray, step: np.ndarray) -> None:
        """Restate the statistics about means that have moved by `step`."""
        weights, first, second = self._sums(statistics)
        rest = first - weights * step
        if second.ndim == 2:
            second -= step * (first + rest)
        else:
            change = step[:, :, None] * first[:, None] + rest[:, :, None] * step[:, None]
            second -= change * lower_triangle(step.shape[1])
        first[:] = rest

    def _named(self, order: np.ndarray) -> dict[str, np.ndarray]:
        values = {name: getattr(self, f"{name}_") for name in self._parameters}
        shared = self._parameters[1] if self.covariance_type == "tied" else None
        return {name: own if name == shared else own[order] for name, own in values.items()}

    def _widen(self, table: Table, statistics: np.ndarray) -> np.ndarray:
        if is_auto(self.reg_covar) and not self._has_scale.all():
            data, flat = self._encode(table), np.flatnonzero(~self._has_scale)
            medians, _, spreads, varies = describe_columns(data, None)
            weights = self._sums(statistics)[0][:, 0]
            steps = reach(
                data, None, flat, self._means[weights.argmax()] if weights.any() else medians
            )
            spreads[flat] = np.where(varies[flat], spreads[flat], steps)
            learned = ~self._has_scale & (spreads > 0)
            self._floor = np.where(learned, FLOOR * spreads**2, self._floor)
            self._has_scale = self._has_scale | learned
        return statistics

    def _move_unseen(self, earlier: np.ndarray, batch: np.ndarray) -> bool:
        weights, first, _ = self._sums(batch)
        weights = np.where(self._sums(earlier)[0] > 0, 0, weights)
        self._means = self._means + ratio(first, weights, np.zeros(1))
        return bool(weights.any())

    def _is_collapsed(self, weights: np.ndarray) -> bool:
        if not is_auto(self.reg_covar) or self._parameters[1] in self._fixed:
            return False
        floored = small.extremes(self._floored_directions(self._covariances))[1]
        if floored < 0.5:
            return False
        # Directions in which the data itself is flat are no fault of a component's.
        shares = weights / weights.sum()
        offsets = self._means - shares @ self._means
        if self._is_diagonal:
            pooled = shares @ (self._covariances + offsets**2)
            pooled = pooled.mean(keepdims=True) if self.covariance_type == "spherical" else pooled
        else:
            pooled = (shares[:, None, None] * self._covariances).sum(axis=0)
            pooled += offsets.T * shares @ offsets
            pooled += JITTER * np.diag(np.diag(pooled))
        return bool(floored > self._floored_directions(pooled[None])[0] + 0.5)

    def _floored_directions(self, covariances: np.ndarray) -> np.ndarray:
        """The trace of floor times precision: about the number of directions that are all floor."""
        if covariances.ndim == 2:
            floor = self._floor.mean() if self.covariance_type == "spherical" else self._floor
            return (floor / covariances).sum(axis=1)
        whiteners = self._whiteners
        if covariances is not self._covariances:
            gaussian_full.whiten(covariances, whiteners := np.zeros_like(covariances))
        floors = self._floor + JITTER * covariances.diagonal(0, 1, 2)
        return np.einsum("kij,kij,kj->k", whiteners, whiteners, floors)


@lru_cache(2)
def lower_triangle(D: int) -> np.ndarray:
    return read_only(np.tri(D, dtype=bool))


def covariance_shape(kind: str, K: int, D: int) -> tuple[int, ...]:
    return {"full": (K, D, D), "tied": (D, D), "diag": (K, D), "spherical": (K,)}[kind]


def symmetrize(name: str, matrices: np.ndarray) -> np.ndarray:
    mirrored = matrices.swapaxes(-1, -2)
    if (matrices == mirrored).all():
        return matrices
    scales = np.sqrt(abs(matrices.diagonal(0, -2, -1)))
    uneven = abs(matrices - mirrored) > 1e-6 * scales[..., None] * scales[..., None, :]
    if uneven.any():
        raise ValueError(f"{name} must be symmetric, but {locate(name, matrices, uneven)}.")
    return np.ascontiguousarray((matrices + mirrored) / 2)
