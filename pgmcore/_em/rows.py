"""The E-step of rows that each come from one component, of which some may be known."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pgmcore._arrays import spread_sample
from pgmcore._components import impossible_row, row_ranges
from pgmcore._em.problem import ComponentProblem, Run, repeats
from pgmcore._kernels import mixture
from pgmcore.families._base import labelled_sample


@dataclass
class MixtureProblem(ComponentProblem):
    """If `hard`, a row goes wholly to its best one."""

    travels = True

    sample_weight: np.ndarray | None
    hard: bool = False

    def __post_init__(self) -> None:
        weights = self.sample_weight
        self.total_weight = len(self.data) if weights is None else float(weights.sum())

    def expect(self, run: Run) -> np.ndarray:
        emission, weights = self.emission(run.family), run.tables["weights"]

        def task(rows: tuple[int, int]) -> np.ndarray:
            impossible, sums = mixture.expect(
                emission, weights, self.sample_weight, *rows, self.hard
            )
            if impossible >= 0:
                raise impossible_row(impossible)
            return sums

        tasks = row_ranges(emission, 2, emission.n_statistics)
        return self.workers.sum(task, tasks)

    def sample(self, n_rows: int, phase: float = 0.0) -> Self:
        if self.sample_weight is None and len(self.data) <= n_rows:
            return self
        if self.known is None:
            rows, weights = spread_sample(len(self.data), self.sample_weight, n_rows, phase)
            return replace(self, data=self.data.take(rows), sample_weight=weights)
        # The few known rows would be missed by a sample of all.
        rows, weights = spread_sample(
            len(self.data), self.row_weights() * (self.known < 0), n_rows, phase
        )
        more, shares = labelled_sample(self.family.n_components_, self.known, self.sample_weight)
        rows, weights = np.append(rows, more), np.append(weights, shares.sum(axis=1))
        return replace(
            self, data=self.data.take(rows), sample_weight=weights, known=self.known[rows]
        )

    def draw(self, run: Run, rng: np.random.Generator) -> np.ndarray:
        n, emission = len(self.data), self.emission(run.family)
        out, uniforms = np.empty(n, np.intp), rng.random(n)
        if (impossible := mixture.draw(emission, run.tables["weights"], out, 0, n, uniforms)) >= 0:
            raise impossible_row(impossible)
        return out

    def tally(self, components: np.ndarray) -> np.ndarray:
        return np.bincount(components, None, self.family.n_components_)

    def unweighted(self) -> Self:
        if self.sample_weight is None:
            return self
        rows = np.arange(len(self.data)).repeat(repeats(self.sample_weight))
        known = None if self.known is None else self.known[rows]
        return replace(self, data=self.data.take(rows), sample_weight=None, known=known)

    def row_weights(self) -> np.ndarray:
        return np.ones(len(self.data)) if self.sample_weight is None else self.sample_weight

    def start_tables(self, labels: np.ndarray) -> dict[str, np.ndarray]:
        counts = np.bincount(labels, self.sample_weight, self.family.n_components_)
        counts = np.where(counts > 0, counts, counts.sum() / len(labels))
        return {"weights": counts / counts.sum()}
