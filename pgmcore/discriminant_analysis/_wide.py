"""Linear discriminant analysis of far more columns than rows, with no D by D matrix.

The pooled covariance is R'R, where R holds the rows' deviations from their classes' means. Its axes
come from R R', and the Gaussians keep it as loadings and a thin noise.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple, NoReturn, Self

import numpy as np

from pgmcore._arrays import ratio, read_only
from pgmcore._kernels.discriminant import LinearDiscriminant
from pgmcore._kernels.emission import Emission
from pgmcore._table import SERIAL, Table
from pgmcore.discriminant_analysis._covariances import ROUNDING
from pgmcore.families import Family
from pgmcore.families._low_rank import LowRank, Posterior
from pgmcore.families._spread import describe_columns

LEAST_COLUMNS = 64


def is_wide(n_rows: int, n_columns: int) -> bool:
    return n_columns > max(2 * n_rows, LEAST_COLUMNS)


class Rows(NamedTuple):
    """Complete rows, which here are smaller than their moments. `codes` number their classes."""

    values: np.ndarray
    codes: np.ndarray
    weights: np.ndarray

    def moments(self, K: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each class's weight and mean, and R, which is exactly zero where no class varies."""
        members = (self.codes == np.arange(K)[:, None]) * self.weights
        counts, means = members.sum(axis=1), self.values[members.argmax(axis=1)]
        root = self.values - means[self.codes]
        steps = ratio(members, counts[:, None], np.zeros(1)) @ root
        root -= steps[self.codes]
        root *= np.sqrt(self.weights / counts.sum())[:, None]
        means += steps
        if not counts.all():
            means[counts == 0] = describe_columns(Table(self.values), self.weights)[0]
        return counts, means, root

    def units(self, columns: np.ndarray) -> np.ndarray:
        """As in `Moments`."""
        return describe_columns(Table(self.values[:, columns]), self.weights)[2]


def live_axes(root: np.ndarray, tol: float) -> tuple[np.ndarray, np.ndarray]:
    """The variances of R'R above `tol` squared, and their axes as rows."""
    values, turn = np.linalg.eigh(root @ root.T)
    live = values > max(tol * tol, ROUNDING, 1e-14 * values[-1])
    return values[live], (turn[:, live] / np.sqrt(values[live])).T @ root


class WideGaussian(Family):
    """Gaussians that share the covariance of `_shared`, and differ from it by linear functions."""

    _means: np.ndarray
    _shared: LowRank
    _slopes: np.ndarray  # each mean's offset from the shared one, times the precision

    @classmethod
    def of(cls, means: np.ndarray, shared: LowRank, slopes: np.ndarray) -> Self:
        family = cls()
        family.n_components_, family.n_features_in_ = means.shape
        family._means, family._shared, family._slopes = means, shared, slopes
        return family

    @property
    def means_(self) -> np.ndarray:
        return read_only(self._means)

    @property
    def covariances_(self) -> np.ndarray:
        return self._shared.covariance()

    def log_density(self, X: np.ndarray) -> np.ndarray:
        table = self._read(X, SERIAL).numeric().floats()
        out = np.empty((len(table), self.n_components_))
        whole = ~np.isnan(table).any(axis=1)
        rows = table[whole]
        out[whole] = (rows - self._shared.mean) @ self._slopes.T + self._levels()
        out[whole] += self._shared.posterior(rows, False).log_densities[:, None]
        for i, _, posterior in self._given(table, self._means):
            out[i] = posterior.log_densities
        return out

    def statistics(self, X: np.ndarray, weights: np.ndarray) -> NoReturn:
        raise ValueError("This family cannot be fitted again. Fit the classifier that made it.")

    def update(self, statistics: np.ndarray) -> NoReturn:
        self.statistics(statistics, statistics)

    def draw(self, components: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self._shared.draw(len(components), rng) + self._offsets()[components]

    def n_parameters(self) -> int:
        D = self.n_features_in_
        return self._means.size + D * (D + 1) // 2

    def _offsets(self) -> np.ndarray:
        return self._means - self._shared.mean

    def _levels(self) -> np.ndarray:
        return -0.5 * np.einsum("kd,kd->k", self._offsets(), self._slopes)

    def _emission(self, data: Table) -> Emission:
        centre = self._shared.mean
        return LinearDiscriminant(
            super()._emission(data), data.columns, centre, self._slopes, self._levels()
        )

    def _given(
        self, X: np.ndarray, means: np.ndarray
    ) -> Iterator[tuple[int, np.ndarray, Posterior]]:
        """Each row that has holes, those holes, and its factors under each of `means`."""
        for i in np.flatnonzero(np.isnan(X).any(axis=1)).tolist():
            holes = np.isnan(X[i])
            yield (
                i,
                holes,
                self._shared.of_columns(~holes).posterior(
                    (X[i] - means + self._shared.mean)[:, ~holes], False
                ),
            )

    def _moments_given(self, data: Table, k: int) -> tuple[np.ndarray, np.ndarray]:
        X = data.floats()
        means, variances = np.zeros((2, *X.shape))
        for i, holes, posterior in self._given(X, self._means[[k]]):
            missing = self._shared.of_columns(holes)
            means[i, holes] = self._means[k, holes] + posterior.means[0] @ missing.loadings
            variances[i, holes] = missing.cell_variances(posterior.covariances[:1])[0]
        return means, variances

    def _draw_given(
        self, data: Table, components: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """A free draw, moved by what its gaps from the present cells imply (Matheron's rule)."""
        draws = self.draw(components, rng)
        for i, _, posterior in self._given(data.floats() - draws, np.zeros((1, 1))):
            draws[i] += posterior.means[0] @ self._shared.loadings
        return draws
