"""A mixture's E-step."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pgmcore._arrays import spread_sample
from pgmcore._components import impossible_row, row_cost
from pgmcore._em import ComponentProblem, Run
from pgmcore._kernels import mixture
from pgmcore._threads import split


@dataclass
class MixtureProblem(ComponentProblem):
    sample_weight: np.ndarray | None

    def __post_init__(self) -> None:
        weights = self.sample_weight
        self.total_weight = len(self.data) if weights is None else float(weights.sum())

    def expect(self, run: Run) -> np.ndarray:
        emission, weights = run.family._emission(self.data), run.tables["weights"]

        def task(rows: tuple[int, int]) -> np.ndarray:
            impossible, sums = mixture.expect(emission, weights, self.sample_weight, *rows)
            if impossible >= 0:
                raise impossible_row(impossible)
            return sums

        tasks = split(emission.n_rows, 2 * row_cost(emission), emission.n_statistics)
        return self.workers.sum(task, tasks)

    def sample(self, n_rows: int) -> Self:
        if self.sample_weight is None and len(self.data) <= n_rows:
            return self
        rows, weights = spread_sample(len(self.data), self.sample_weight, n_rows)
        return replace(self, data=self.data.take(rows), sample_weight=weights)

    def row_weights(self) -> np.ndarray:
        return np.ones(len(self.data)) if self.sample_weight is None else self.sample_weight

    def start_tables(self, labels: np.ndarray) -> dict[str, np.ndarray]:
        counts = np.bincount(labels, self.sample_weight, self.family.n_components_)
        counts = np.where(counts > 0, counts, counts.sum() / len(labels))
        return {"weights": counts / counts.sum()}
