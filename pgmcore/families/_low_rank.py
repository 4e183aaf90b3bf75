"""The factors of a row given the cells that it has, with no D by D matrix.

A row is mean + z @ loadings + noise, with z standard normal. Given the cells o, z has precision
I + W_o diag(1 / noise_o) W_o'. For a block of rows, all such sums are one matrix product.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pgmcore._checks import require_room
from pgmcore._kernels.factorization import solve_each
from pgmcore.families._loadings import signed


class Posterior(NamedTuple):
    means: np.ndarray  # (rows, factors)
    covariances: np.ndarray  # (rows, factors, factors)
    log_densities: np.ndarray
    residuals: np.ndarray  # of the cells from their expectation, and zero in holes


def plus_diagonal(left: np.ndarray, right: np.ndarray, diagonal: np.ndarray) -> np.ndarray:
    product = left.copy() @ right
    product.flat[:: len(product) + 1] += diagonal
    return product


@dataclass
class LowRank:
    mean: np.ndarray
    loadings: np.ndarray
    noise: np.ndarray

    def width(self, has_holes: bool) -> int:
        """The numbers that `posterior` holds for each row."""
        k, D = self.loadings.shape
        require_room(
            has_holes * k * k * max(D, 64), "With missing cells, a row", "Lower n_components."
        )
        return D + has_holes * k * k

    @cached_property
    def _precision(self) -> np.ndarray:
        """Of the factors of a complete row."""
        return self.loadings / self.noise @ self.loadings.T + np.eye(len(self.loadings))

    @cached_property
    def _pairs(self) -> np.ndarray:
        """What each cell adds to that precision."""
        return (self.loadings[:, None] / self.noise * self.loadings).reshape(-1, len(self.noise)).T

    @cached_property
    def _covariance(self) -> np.ndarray:
        return np.linalg.inv(self._precision)

    @cached_property
    def gain(self) -> np.ndarray:
        """From a complete row's deviations to the means of its factors."""
        return np.linalg.solve(self._precision, self.loadings / self.noise).T

    def posterior(self, X: np.ndarray, has_holes: bool = True) -> Posterior:
        k, gaps, logs = len(self.loadings), X - self.mean, np.log(2 * np.pi * self.noise)
        if has_holes:
            holes = np.isnan(X)
            seen = 1.0 - holes
            np.putmask(gaps, holes, 0)
            means, volumes = gaps @ (self.loadings / self.noise).T, seen @ logs
            covariances = (seen @ self._pairs).reshape(-1, k, k)
            if not solve_each(covariances, means, volumes):
                raise ValueError("The noise is so small that rounding swamps it. Raise min_noise.")
            gaps -= means @ self.loadings
            gaps *= seen
        else:
            means, volumes = gaps @ self.gain, logs.sum() + np.linalg.slogdet(self._precision)[1]
            covariances = np.broadcast_to(self._covariance, (len(X), k, k))
            gaps -= means @ self.loadings
        # As a sum of squares, the distance keeps its digits however small the noise is.
        with np.errstate(over="ignore"):
            distances = np.square(gaps) @ (1 / self.noise) + np.square(means) @ np.ones(k)
        return Posterior(means, covariances, -0.5 * (distances + volumes), gaps)

    def of_columns(self, columns: np.ndarray) -> LowRank:
        return LowRank(self.mean[columns], self.loadings[:, columns], self.noise[columns])

    def covariance(self) -> np.ndarray:
        """Of the columns."""
        return plus_diagonal(self.loadings.T, self.loadings, self.noise)

    def precision(self) -> np.ndarray:
        """Woodbury's identity, unless a column's factors leave too few digits of its noise."""
        pulls = self.loadings / self.noise
        if (pulls * self.loadings).sum(axis=0).max() > 1e4:
            return np.linalg.inv(self.covariance())
        return plus_diagonal(-self.gain, pulls, 1 / self.noise)

    def draw(self, n: int, rng: np.random.Generator) -> np.ndarray:
        k, D = self.loadings.shape
        noise = rng.standard_normal((n, D)) * np.sqrt(self.noise)
        return self.mean + rng.standard_normal((n, k)) @ self.loadings + noise

    def cell_variances(self, covariances: np.ndarray) -> np.ndarray:
        return ((covariances @ self.loadings) * self.loadings).sum(axis=1) + self.noise

    def rotated(self) -> LowRank:
        """The same distribution, with independent factors in order of strength."""
        roots = np.sqrt(self.noise)
        _, strengths, axes = np.linalg.svd(self.loadings / roots, full_matrices=False)
        return LowRank(self.mean, (signed(axes.T) * strengths).T * roots, self.noise)
