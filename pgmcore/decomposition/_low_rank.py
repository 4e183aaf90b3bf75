"""The factors of a row given the cells that it has, and EM on that, with no D by D matrix.

A row is mean + z @ loadings + noise, with z standard normal. Given the cells o, z has precision
I + W_o diag(1 / noise_o) W_o'. For a block of rows, all such sums are one matrix product.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pgmcore._arrays import blocks
from pgmcore._checks import require_room
from pgmcore._em import Problem, Run
from pgmcore._kernels.factorization import solve_each
from pgmcore._table import Table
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


@dataclass
class HoledProblem(Problem):
    """Each column is a regression on the factors, over the rows that have it.

    The factors' own mean and covariance are estimated too, and folded into the loadings (Liu, Rubin
    and Wu, 1998). Plain EM crawls when the noise is small. It also crawls towards a weak factor
    or a noise of zero, so steps gather momentum, and drop it when the likelihood would fall.
    """

    data: Table
    weights: np.ndarray
    floor: np.ndarray
    is_spherical: bool

    def __post_init__(self) -> None:
        self.total_weight = float(self.weights.sum())
        self.plain: LowRank | None = None  # the last update, without its momentum
        self.best, self.streak = -np.inf, 0

    def log_prior(self, run: Run) -> float:
        return 0.0

    def expect(self, run: Run) -> np.ndarray:
        sums = self.statistics(run.family)
        if self.plain is not None and self.streak > 1 and not sums[0] > self.best:
            run.family, self.streak = self.plain, 0
            sums = self.statistics(self.plain)
        self.best = sums[0]
        return sums

    def maximize(self, run: Run, sums: np.ndarray) -> None:
        new = self.updated(run.family, sums)
        old, push = self.plain or new, self.streak / (self.streak + 3)
        self.plain, self.streak = new, self.streak + 1
        run.family = LowRank(
            new.mean + push * (new.mean - old.mean),
            new.loadings + push * (new.loadings - old.loadings),
            np.maximum(new.noise * (new.noise / old.noise) ** push, self.floor),
        )

    def statistics(self, model: LowRank) -> np.ndarray:
        k, D = model.loadings.shape
        total, squares = 0.0, np.zeros(D)
        pulls, moments = np.zeros((D, k + 1)), np.zeros((D + 1, 2 * (k + 1) ** 2))
        for rows in blocks(len(self.data), model.width(True)):
            values, weights = self.data.floats(rows), self.weights[rows]
            own, seen = model.posterior(values), values == values
            z = np.column_stack([np.ones(len(weights)), own.means])
            second = np.zeros((len(z), 2, k + 1, k + 1))
            second[:, 0], second[:, 1, 1:, 1:] = z[:, :, None] * z[:, None], own.covariances
            seen = np.column_stack([seen, seen.any(axis=1)]) * weights[:, None]
            moments += seen.T @ second.reshape(len(z), -1)
            pulls += own.residuals.T @ (z * weights[:, None])
            squares += weights @ own.residuals**2
            total += weights @ own.log_densities
        return np.concatenate([[total], squares, pulls.ravel(), moments.ravel()])

    def updated(self, model: LowRank, sums: np.ndarray) -> LowRank:
        k, D = model.loadings.shape
        _, squares, pulls, moments = np.split(sums, [1, 1 + D, 1 + D + D * (k + 1)])
        moments = moments.reshape(D + 1, 2, k + 1, k + 1)
        second, slopes = moments.sum(axis=1), model.loadings.T
        doubt = np.einsum("dij,dj->di", moments[:D, 1, :, 1:], slopes)
        pulls = pulls.reshape(D, -1) - doubt
        steps = np.linalg.solve(second[:D], pulls[:, :, None])[:, :, 0]
        squares = squares + (doubt[:, 1:] * slopes).sum(axis=1) - (steps * pulls).sum(axis=1)
        counts = second[:D, 0, 0]
        noise = squares.sum() / counts.sum() if self.is_spherical else squares / counts
        loadings, overall = (slopes + steps[:, 1:]).T, second[D] / second[D, 0, 0]
        centre = overall[0, 1:]
        root = np.linalg.cholesky(overall[1:, 1:] - np.outer(centre, centre))
        mean = model.mean + steps[:, 0] + centre @ loadings
        return LowRank(mean, root.T @ loadings, np.maximum(noise, self.floor))
