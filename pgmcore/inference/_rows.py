"""Queries on many rows of evidence, exact where that is affordable.

Rows are state numbers, with -1 for what is not observed.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterator

import numpy as np

from pgmcore._kernels.junction_tree import Propagation
from pgmcore.exceptions import ApproximationWarning, ImpossibleEvidenceError
from pgmcore.graph._flat import FlatGraph
from pgmcore.inference._belief_propagation import BeliefPropagation
from pgmcore.inference._engine import Engine
from pgmcore.inference._evidence import Evidence
from pgmcore.inference._junction_tree import MOST_BATCHED, JunctionTree

MOST_CELLS = 1e8  # for one query, and ten times that for all the rows of a call


class RowQueries:
    """One call's engines. `loopy` is made only if some answer cannot be exact."""

    def __init__(self, graph: FlatGraph, n_jobs: int | None) -> None:
        self.graph, self.exact = graph, JunctionTree(graph, n_jobs=n_jobs)
        self.loopy: BeliefPropagation | None = None
        self.converged = True

    def warn_if_approximate(self, what: str) -> None:
        if self.loopy is not None:
            warnings.warn(
                f"{what} is approximate: exact inference on this graph is too costly, so it comes "
                f"from belief propagation{'' if self.converged else ', which did not converge'}.",
                ApproximationWarning,
                stacklevel=3,
            )

    def log_partitions(self, codes: np.ndarray) -> np.ndarray:
        """The logarithm of the total weight that agrees with each row."""
        out, gappy = np.empty(len(codes)), (codes < 0).any(axis=1)
        out[~gappy] = self.graph.log_weights(codes[~gappy])
        if gappy.any():
            out[gappy] = self._solve(codes, "log_partition", np.flatnonzero(gappy))
        return out

    def marginals(self, codes: np.ndarray) -> np.ndarray:
        """[row, state of any variable]."""
        return self._solve(codes, "marginals", np.arange(len(codes)))

    def modes(self, codes: np.ndarray) -> np.ndarray:
        """Each row, completed in the most probable way."""
        out, rows = codes.copy(), np.flatnonzero((codes < 0).any(axis=1))
        if len(rows):
            out[rows] = self._solve(codes, "mode", rows)
        if (logs := self.graph.log_weights(out)).min() == -np.inf:
            raise impossible(int(logs.argmin()))
        return out

    def _solve(self, codes: np.ndarray, query: str, numbers: np.ndarray) -> np.ndarray:
        codes = codes[numbers]
        if len(codes) == 1 or not self.exact._affords(MOST_BATCHED):
            return np.array(list(self._each(codes, query, numbers)))
        n = len(self.graph.variables)

        def task(run: Propagation, rows: slice) -> np.ndarray:
            logs = run.collect(0 if query == "mode" else n)
            if query == "log_partition":
                return logs
            if logs.min() == -np.inf:
                raise impossible(numbers[rows][logs.argmin()])
            if query == "mode":
                states = np.empty((len(logs), n), dtype=np.int32)
                run.choose(states, np.arange(len(logs)), 0, None)
                return states
            marginals = np.zeros((len(self.graph.unary), len(logs)))
            run.distribute(np.ones(len(logs)), marginals, None)
            return marginals.T

        return np.concatenate(self.exact._batched(codes, task))

    def _each(
        self, codes: np.ndarray, query: str, numbers: np.ndarray
    ) -> Iterator[np.ndarray | float | None]:
        limit = min(MOST_CELLS, max(10 * MOST_CELLS / len(codes), 1e6))
        for row, own in zip(numbers, np.ascontiguousarray(codes, dtype=np.int32)):
            engine: Engine = self.exact
            if not self.exact._affords(limit, own):
                engine = self.loopy = self.loopy or BeliefPropagation(self.graph, damping=0.3)
            try:
                evidence = Evidence.of_codes(self.graph, own, self.graph.unary)
                if query == "mode":
                    yield engine._map(evidence)[0]
                else:
                    beliefs = engine._infer(evidence, None)
                    self.converged &= beliefs.converged
                    yield beliefs._marginals if query == "marginals" else beliefs.log_partition
            except ImpossibleEvidenceError:
                if query != "log_partition":
                    raise impossible(row) from None
                yield -np.inf


def impossible(row: int) -> ImpossibleEvidenceError:
    return ImpossibleEvidenceError(f"Row {row} has probability zero.")
