"""Priors on the tables that pick a component: mixture weights, start and transition rows."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pgmcore._arrays import log
from pgmcore.families._laws import PAIR, Simplices


@dataclass(frozen=True)
class TablePrior:
    """A Dirichlet prior on each row, in which zeros stay zero. `method` is as in `_laws`.

    A variational fit's E-step takes exp(E log p) for the table, which sums to less than one.
    """

    concentration: np.ndarray
    method: str

    def update(self, counts: np.ndarray, rng: Any) -> tuple[np.ndarray, Simplices]:
        """The table for the next E-step, and the posterior."""
        posterior = self.law.after(self.arrange(counts))
        logs = posterior.estimate(self.method, rng)[1]
        table = np.exp(self.compose(np.where(logs > -np.inf, np.maximum(logs, -600), logs)))
        return table, posterior

    def objective(self, posterior: Simplices) -> float:
        logs = posterior.estimate(self.method, None)[1]
        spent = posterior.log_density(logs) if self.method == "variational" else 0.0
        return self.law.log_density(logs) - spent

    def mean(self, posterior: Simplices) -> np.ndarray:
        table = np.exp(self.compose(log(posterior.estimate("mean", None)[0])))
        return table / table.sum(axis=-1, keepdims=True)

    def describe(self, posterior: Simplices) -> Any:
        return posterior.concentration.T.reshape(self.concentration.shape)

    def is_exchangeable(self) -> bool:
        own, K = self.concentration, len(self.concentration)
        cycle, swap = np.roll(np.arange(K), 1), np.r_[np.arange(K)[1::-1], 2:K]
        return all((reorder(own, order) == own).all() for order in (cycle, swap))

    @cached_property
    def law(self) -> Simplices:
        return Simplices(self.arrange(self.concentration), np.array([0, len(self.concentration)]))

    def arrange(self, counts: np.ndarray) -> np.ndarray:
        return counts.reshape(-1, len(counts)).T

    def compose(self, logs: np.ndarray) -> np.ndarray:
        """The table's logarithms, from those of the law."""
        return np.ascontiguousarray(logs.T).reshape(self.concentration.shape)


class StickPrior(TablePrior):
    """A Dirichlet process, truncated: each component takes a Beta(1, concentration) share of the
    weight that is left, and the last takes all of it (Blei and Jordan, 2006).
    """

    def describe(self, posterior: Simplices) -> Any:
        return tuple(posterior.concentration)

    def is_exchangeable(self) -> bool:
        return False

    @cached_property
    def law(self) -> Simplices:
        rest = np.append(self.concentration[:-1], 0)
        return Simplices(np.array([np.ones(len(rest)), rest]), PAIR)

    def arrange(self, counts: np.ndarray) -> np.ndarray:
        pairs = np.zeros((2, len(counts)))
        pairs[0], pairs[1, :-1] = counts, counts[:0:-1].cumsum()[::-1]
        return pairs

    def compose(self, logs: np.ndarray) -> np.ndarray:
        table = logs[0].copy()
        table[1:] += logs[1, :-1].cumsum()
        return table


def reorder(table: np.ndarray, order: np.ndarray) -> np.ndarray:
    return table[np.ix_(*[order] * table.ndim)]
