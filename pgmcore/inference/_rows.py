"""Queries on many rows of evidence, exact where that is affordable.

Rows are state numbers, with -1 for what is not observed.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable

import numpy as np

from pgmcore.exceptions import ApproximationWarning, ImpossibleEvidenceError
from pgmcore.graph._flat import FlatGraph
from pgmcore.inference._belief_propagation import BeliefPropagation
from pgmcore.inference._engine import Engine, Expectation
from pgmcore.inference._evidence import Evidence
from pgmcore.inference._junction_tree import Batch, JunctionTree
from pgmcore.inference._planning import Goal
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

        def alone(own: np.ndarray) -> float:
            try:
                return self._beliefs(own, nothing, len(codes)).log_partition  # type: ignore[return-value]
            except ImpossibleEvidenceError:
                return -np.inf

        out[gappy] = self._answer(
            codes, Goal(nothing), lambda run, _: run.collect(codes.shape[1]), alone
        )
        return out

    def marginals(self, codes: np.ndarray, target: int | None = None) -> np.ndarray:
        """[row, state], for one variable or for them all."""
        graph, variables = self.graph, self.graph.variables
        wanted = np.arange(len(variables)) if target is None else np.array([target])
        goal = Goal(wanted)
        if target is not None:  # zeros could make a far part of a row impossible
            goal = Goal(
                wanted, wanted, min(graph.tables.min(initial=0), graph.unary.min()) > -np.inf
            )

        def task(run: Batch, rows: slice) -> np.ndarray:
            logs = possible(run.collect(len(variables)), np.arange(rows.start, rows.stop))
            marginals = np.zeros((len(graph.unary), len(logs)))
            run.distribute(np.ones(len(logs)), marginals, None, n_last=int(target is not None))
            return marginals.T if target is None else variables.own(marginals.T, target).copy()

        return self._answer(
            codes, goal, task, lambda own: self._beliefs(own, wanted, len(codes))._marginals
        )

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

        def task(run: Batch, rows: slice) -> np.ndarray:
            n_summed = self.graph.n_hidden if rng is None else 0
            logs = possible(run.collect(n_summed if rng is None else n), numbers[rows])
            states = np.zeros((len(logs), n), dtype=np.int32)
            run.choose(
                states, np.arange(len(logs)), n_summed, None if rng is None else uniforms[rows]
            )
            return states

        uniforms = np.empty(0) if rng is None else rng.random(codes.shape)
        out[gappy] = self._answer(codes, Goal(None, last), task, alone, numbers)
        return out

    def expect(self, codes: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's log-partition, and the weighted expected count of each potential."""
        codes, logs = self._known(codes), np.empty(len(codes))
        gappy = (codes < 0).any(axis=1)
        logs[~gappy], counts = (
            self.graph.log_weights(codes[~gappy]),
            self.graph.count(codes[~gappy], weights[~gappy]),
        )
        n_gappy = int(gappy.sum())

        def costly(own: np.ndarray, shares: np.ndarray) -> Expectation:
            found, total = np.empty(len(own)), np.zeros(len(counts))
            for i, evidence in enumerate(self.exact._each_row(own)):
                engine, row = self.engine_for(evidence, None, None, n_gappy), slice(i, i + 1)
                found[row], more = engine._expect(own[row], shares[row])
                total += more
            return Expectation(found, total)

        if n_gappy:
            logs[gappy], more = self.exact._expect(codes[gappy], weights[gappy], costly)
            counts += more
        return logs, counts

    def _known(self, codes: np.ndarray) -> np.ndarray:
        """A copy in which variables of one state count as observed."""
        return np.where(self.graph.variables.sizes == 1, 0, codes).astype(np.int32, order="C")

    def _beliefs(self, codes: np.ndarray, wanted: np.ndarray, n_rows: int) -> Beliefs:
        evidence = Evidence.of_codes(self.graph, codes, self.graph.unary)
        beliefs = self.engine_for(evidence, wanted, None, n_rows)._infer_some(evidence, wanted)
        self.converged &= beliefs.converged
        return beliefs

    def _answer(
        self,
        codes: np.ndarray,
        goal: Goal,
        task: Callable[[Batch, slice], np.ndarray],
        alone: Callable[[np.ndarray], np.ndarray | float],
        numbers: np.ndarray | None = None,
    ) -> np.ndarray:
        """By `task` for batches, or else by `alone` for each row. Errors name rows by `numbers`."""

        def each(rows: slice) -> np.ndarray:
            answers = []
            for row in range(rows.start, rows.stop):
                try:
                    answers.append(alone(np.ascontiguousarray(codes[row], dtype=np.int32)))
                except ImpossibleEvidenceError:
                    raise impossible(row if numbers is None else numbers[row]) from None
            return np.array(answers)

        return np.concatenate(self.exact._over_rows(codes, goal, task, each))


def possible(logs: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    if logs.min(initial=0) == -np.inf:
        raise impossible(numbers[logs.argmin()])
    return logs


def impossible(row: int) -> ImpossibleEvidenceError:
    return ImpossibleEvidenceError(f"Row {row} has probability zero.")
