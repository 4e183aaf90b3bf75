"""EM for factor models with missing cells, with no D by D matrix."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pgmcore._arrays import blocks
from pgmcore._em import Problem, Run
from pgmcore._table import Table
from pgmcore.families._low_rank import LowRank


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
