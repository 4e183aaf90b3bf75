"""Queries on many rows of evidence, exact where that is affordable.

Rows are state numbers, with -1 for what is not observed.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable

import numpy as np

from pgmcore._kernels.junction_tree import Propagation
from pgmcore.exceptions import ApproximationWarning, ImpossibleEvidenceError
from pgmcore.graph._flat import FlatGraph
from pgmcore.inference._belief_propagation import BeliefPropagation
from pgmcore.inference._engine import Engine
from pgmcore.inference._evidence import Evidence
from pgmcore.inference._junction_tree import MOST_BATCHED, JunctionTree
from pgmcore.inference._planning import Scope
from pgmcore.inference._results import Beliefs

DAMPING = 0.3
MOST_CELLS = 2e8  # for one query, and ten times that for all the rows of a call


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

    def set_graph(self, graph: FlatGraph) -> None:
        """Other potentials on the same structure, for which the elimination orders still hold."""
        self.graph = self.exact._graph = graph
        self.loopy = self.loopy and BeliefPropagation(graph, damping=DAMPING)

    def engine_for(
        self,
        evidence: Evidence,
        wanted: np.ndarray | None,
        last: np.ndarray | None = None,
        n_rows: int = 1,
    ) -> Engine:
        limit = max(min(MOST_CELLS, 10 * MOST_CELLS / n_rows), 1e6)
        if self.exact._affords(limit, self.exact._scope(evidence, wanted, last)):
            return self.exact
        self.loopy = self.loopy or BeliefPropagation(self.graph, damping=DAMPING)
        return self.loopy

    def log_partitions(self, codes: np.ndarray) -> np.ndarray:
        """The logarithm of the total weight that agrees with each row."""
        codes, nothing = self._known(codes), np.zeros(0, dtype=np.intp)
        out, gappy = np.empty(len(codes)), (codes < 0).any(axis=1)
        out[~gappy] = self.graph.log_weights(codes[~gappy])
        if not gappy.any():
            return out
        codes = codes[gappy]
        if scope := self._shared_scope(codes, nothing):
            out[gappy] = np.concatenate(
                self.exact._batched(codes, scope, lambda run, _: run.collect(codes.shape[1]))
            )
            return out
        for row, own in zip(np.flatnonzero(gappy), codes):
            try:
                out[row] = self._beliefs(own, nothing, len(codes)).log_partition
            except ImpossibleEvidenceError:
                out[row] = -np.inf
        return out

    def marginals(self, codes: np.ndarray, target: int | None = None) -> np.ndarray:
        """[row, state], for one variable or for them all."""
        variables, last = self.graph.variables, None if target is None else np.array([target])
        wanted = np.arange(len(variables)) if last is None else last
        if not (scope := self._shared_scope(codes, wanted, last)):
            return self._each(
                codes,
                np.arange(len(codes)),
                lambda own: self._beliefs(own, wanted, len(codes))._marginals,
            )

        def task(run: Propagation, rows: slice) -> np.ndarray:
            logs = possible(run.collect(len(variables)), np.arange(rows.start, rows.stop))
            marginals = np.zeros((len(self.graph.unary), len(logs)))
            run.distribute(np.ones(len(logs)), marginals, None, only_last=target is not None)
            return marginals.T if target is None else variables.own(marginals.T, target)

        return np.concatenate(self.exact._batched(codes, scope, task))

    def complete(self, codes: np.ndarray, rng: np.random.Generator | None = None) -> np.ndarray:
        """Each row, completed in the most probable way, or else by a draw from its posterior."""
        out = self._known(codes)
        gappy = (out < 0).any(axis=1)
        possible(self.graph.log_weights(out[~gappy]), np.flatnonzero(~gappy))
        if not gappy.any():
            return out
        numbers, codes, n = np.flatnonzero(gappy), out[gappy], len(self.graph.variables)
        last = self.graph.visible if rng is None else None

        def alone(own: np.ndarray) -> np.ndarray:
            evidence = Evidence.of_codes(self.graph, own, self.graph.unary)
            engine = self.engine_for(evidence, last, last, len(codes))
            if rng is None:
                return engine._map(evidence)[0]
            return self.exact._sample(evidence, 1, rng)[0]

        def task(run: Propagation, rows: slice) -> np.ndarray:
            n_summed = self.graph.n_hidden if rng is None else 0
            logs = possible(run.collect(n_summed if rng is None else n), numbers[rows])
            states = np.zeros((len(logs), n), dtype=np.int32)
            run.choose(
                states, np.arange(len(logs)), n_summed, None if rng is None else uniforms[rows]
            )
            return states

        if scope := self._shared_scope(codes, None, last):
            uniforms = np.empty(0) if rng is None else rng.random(codes.shape)
            out[gappy] = np.concatenate(self.exact._batched(codes, scope, task))
        else:
            out[gappy] = self._each(codes, numbers, alone)
        return out

    def expect(self, codes: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's log-partition, and the weighted expected count of each potential."""
        codes, logs = self._known(codes), np.empty(len(codes))
        gappy = (codes < 0).any(axis=1)
        logs[~gappy], counts = (
            self.graph.log_weights(codes[~gappy]),
            self.graph.count(codes[~gappy], weights[~gappy]),
        )
        numbers = np.flatnonzero(gappy)
        for rows in [numbers] if self._shared_scope(codes[gappy], None) else numbers[:, None]:
            evidence = Evidence.of_codes(self.graph, codes[rows[0]], self.graph.unary)
            engine = (
                self.exact if len(rows) > 1 else self.engine_for(evidence, None, None, len(numbers))
            )
            logs[rows], more = engine._expect(codes[rows], weights[rows])
            counts += more
        return logs, counts

    def _known(self, codes: np.ndarray) -> np.ndarray:
        """A copy in which variables of one state count as observed."""
        return np.where(self.graph.variables.sizes == 1, 0, codes).astype(np.int32, order="C")

    def _shared_scope(
        self, codes: np.ndarray, wanted: np.ndarray | None, last: np.ndarray | None = None
    ) -> Scope | None:
        """One scope for all the rows, if running them side by side is cheaper."""
        scope = self.exact._batch_scope(codes, wanted, last)
        return (
            scope
            if len(codes) > 1 and self.exact._affords(MOST_BATCHED, scope, len(codes) // 8)
            else None
        )

    def _beliefs(self, codes: np.ndarray, wanted: np.ndarray, n_rows: int) -> Beliefs:
        evidence = Evidence.of_codes(self.graph, codes, self.graph.unary)
        beliefs = self.engine_for(evidence, wanted, None, n_rows)._infer_some(evidence, wanted)
        self.converged &= beliefs.converged
        return beliefs

    def _each(
        self, codes: np.ndarray, numbers: np.ndarray, answer: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        answers = []
        for row, own in zip(numbers, np.ascontiguousarray(codes, dtype=np.int32)):
            try:
                answers.append(answer(own))
            except ImpossibleEvidenceError:
                raise impossible(row) from None
        return np.array(answers)


def possible(logs: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    if logs.min(initial=0) == -np.inf:
        raise impossible(numbers[logs.argmin()])
    return logs


def impossible(row: int) -> ImpossibleEvidenceError:
    return ImpossibleEvidenceError(f"Row {row} has probability zero.")
