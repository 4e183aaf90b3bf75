"""Exact inference."""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable, Sequence
from functools import cache
from typing import Any, Self, TypeAlias

import numpy as np

from pgmcore._checks import Seed, check_integer, check_random_state, check_real
from pgmcore._kernels.buckets import Buckets
from pgmcore._kernels.junction_tree import Propagation
from pgmcore._threads import Workers, split
from pgmcore.exceptions import IntractableError
from pgmcore.graph._flat import FlatGraph
from pgmcore.graph._table import Table, check_cells
from pgmcore.inference._copies import Copies
from pgmcore.inference._engine import Engine, Expectation
from pgmcore.inference._evidence import Evidence, clamp
from pgmcore.inference._planning import Goal, Order, Scope, find_order
from pgmcore.inference._results import Assignment, Beliefs

Batch: TypeAlias = Propagation | Copies
MOST_CELLS = 1e12
MOST_BATCHED = 1e5  # cells of a tree that rows share
MOST_COPIED = 3e5  # cells for each row; beyond this, the calls of a lone query cost nothing
COPIED_VARIABLES = 4000  # in all the copies of one batch


class JunctionTree(Engine):
    """Exact marginals, modes and samples, at a cost that is exponential in the treewidth.

    Observed variables are taken out first. All sums are in logarithms, so nothing underflows.

    Parameters
    ----------
    graph : FactorGraph, or a fitted model that has one
    memory_limit : float
        Bytes. A query that needs more raises `IntractableError` before it allocates.
    n_jobs : int, optional
        Threads, for queries on many rows.
    """

    def __init__(self, graph: Any, *, memory_limit: float = 4e9, n_jobs: int | None = None) -> None:
        super().__init__(graph)
        self.memory_limit = check_real("memory_limit", memory_limit)
        self.n_jobs = n_jobs
        self._orders: dict[bytes, tuple[Order, float]] = {}

    def log_partition(self, evidence: Any = None) -> float:
        """log Z, or a network's log P(evidence), by the upward pass alone. It may be -inf."""
        given = Evidence.read(self._graph, evidence, checked=False)
        return self._collect(given, self._scope(given, np.zeros(0, np.intp)), strict=False)[1]

    def joint(self, variables: Sequence[Hashable], evidence: Any = None) -> Table:
        """The joint distribution of some variables, given the evidence."""
        graph, wanted = self._graph, self._positions(variables)
        shape = graph.variables.sizes[wanted].tolist()
        size = check_cells(shape, "The joint distribution")
        # The marginal of a further factor, of ones.
        engine = JunctionTree(graph.with_ones_on(wanted), memory_limit=self.memory_limit)
        given = Evidence.read(graph, evidence)
        stages, active = self._scope(given, wanted)
        counts = np.zeros(len(graph.tables) + size)
        engine._distribute(given, Scope(stages, np.append(active, np.uint8(1))), counts)
        states = {graph.variables.names[v]: graph.variables.states(v) for v in wanted.tolist()}
        return Table(states, counts[-size:].reshape(shape))

    def map(self, evidence: Any = None, variables: Sequence[Hashable] | None = None) -> Assignment:
        """The most probable joint states of these variables, or of all. Others are summed out."""
        given = Evidence.read(self._graph, evidence)
        wanted = self._graph.visible if variables is None else self._positions(variables)
        codes, log_weight = self._maximize(given, wanted)
        return Assignment(self._graph.variables.subset(wanted), codes[wanted], log_weight, True)

    def sample(
        self, n_samples: int = 1, evidence: Any = None, *, random_state: Seed = None
    ) -> np.ndarray:
        """Independent draws, as state numbers of shape (n_samples, n_variables)."""
        n_samples, rng = check_integer("n_samples", n_samples, 1), check_random_state(random_state)
        return self._sample(Evidence.read(self._graph, evidence), n_samples, rng)[
            :, : len(self._graph.visible)
        ]

    def _sample(self, evidence: Evidence, n_samples: int, rng: np.random.Generator) -> np.ndarray:
        run, n_free = (
            self._collect(evidence, self._scope(evidence))[0],
            np.count_nonzero(evidence.codes < 0),
        )
        draws = np.repeat(evidence.codes[None], n_samples, axis=0)
        for start, stop in split(n_samples, 50.0 * n_free):
            uniforms = rng.random((stop - start, n_free))
            run.choose(draws[start:stop], np.zeros(stop - start, dtype=np.intp), 0, uniforms)
        return draws

    def _scope(
        self, evidence: Evidence, wanted: np.ndarray | None = None, last: np.ndarray | None = None
    ) -> Scope:
        informed = evidence.codes >= 0
        if wanted is not None:
            informed = informed | self._graph.variables.maxima(evidence.unary != 0)
        return Scope.of(self._graph, evidence.codes >= 0, informed, wanted, last)

    def _batch_scope(self, codes: np.ndarray, goal: Goal) -> Scope:
        informed = (codes >= 0).any(axis=0) | self._graph.variables.maxima(self._graph.unary != 0)
        scope = Scope.of(self._graph, np.zeros_like(informed), informed, goal.wanted, goal.last)
        if goal.is_local:  # no path crosses a variable that every row has, but it stays in the tree
            walls = (codes >= 0).all(axis=0) & (scope.stages == 0)
            scope.stages[walls] = -1
            self._graph.structure.keep_connected(goal.wanted, *scope)
            scope.stages[walls] = 0
        return scope

    def _order(self, scope: Scope, limit: float, n_uses: int = 1) -> Order:
        key = scope.stages.tobytes() + scope.active.tobytes()
        order, searched = self._orders.get(key, (None, 0.0))
        if order is None or (order.variables is None and searched < limit):
            if len(self._orders) > 8:
                self._orders.clear()
            order = find_order(self._graph, scope, limit, n_uses)
            self._orders[key] = order, limit
        return order

    def _on(self, graph: FlatGraph) -> Self:
        """An engine for other potentials on the same structure, with this one's orders."""
        engine = copy.copy(self)
        engine._graph = graph
        return engine

    def _affords(self, limit: float, scope: Scope | None = None, n_uses: int = 1) -> bool:
        """Whether a query takes at most this many table cells. The default scope is everything."""
        scope = scope or self._batch_scope(np.full((1, len(self._graph.variables)), -1), Goal())
        return self._order(scope, limit, n_uses).cells <= limit

    def _compile(self, codes: np.ndarray, scope: Scope) -> Buckets:
        # A table is its message times its variable's size, so more cells than this cannot fit.
        order = self._order(
            scope, min(MOST_CELLS, self.memory_limit * self._graph.structure.widest)
        )
        size = f"tables of {order.cells:.3g} cells or more, beyond memory_limit"
        if order.variables is not None:
            tree = Buckets(self._graph.structure, order.variables, codes, scope.active)
            if tree.n_bytes <= self.memory_limit:
                return tree
            size = f"{tree.n_bytes:.3g} bytes, and memory_limit is {self.memory_limit:.3g}"
        raise IntractableError(
            f"Exact inference on this graph needs {size}. "
            "BeliefPropagation or Gibbs can approximate it."
        )

    def _collect(
        self, evidence: Evidence, scope: Scope, strict: bool = True
    ) -> tuple[Propagation, float]:
        """The upward pass, which sums out stage 0 and maximises stage 1, and its result."""
        unary = np.ascontiguousarray(evidence.unary[:, None])
        run = Propagation(
            self._compile(evidence.codes, scope), unary, self._graph.tables, Workers().poll
        )
        result = run.collect(scope.n_summed).item() + evidence.unary[evidence.places()].sum()
        if strict and result == -np.inf:
            raise evidence.impossible()
        return run, float(result)

    def _distribute(self, evidence: Evidence, scope: Scope, counts: np.ndarray | None) -> Beliefs:
        run, log_partition = self._collect(evidence, scope)
        marginals = np.zeros(len(evidence.unary))
        run.distribute(np.ones(1), marginals[:, None], counts)
        marginals[evidence.places()] = 1
        return Beliefs(self._graph.variables, marginals, log_partition, True, True, 1)

    def _infer(self, evidence: Evidence, counts: np.ndarray | None) -> Beliefs:
        return self._distribute(evidence, self._scope(evidence), counts)

    def _infer_some(self, evidence: Evidence, wanted: np.ndarray | None) -> Beliefs:
        wanted = self._graph.visible if wanted is None else wanted
        everything = len(wanted) == len(evidence.codes)
        return self._distribute(
            evidence, self._scope(evidence, None if everything else wanted), None
        )._only(wanted)

    def _maximize(self, evidence: Evidence, wanted: np.ndarray) -> tuple[np.ndarray, float]:
        scope, codes = self._scope(evidence, wanted, wanted), np.maximum(evidence.codes, 0)
        run, log_weight = self._collect(evidence, scope)
        run.choose(codes[None], np.zeros(1, np.intp), scope.n_summed, None)
        return codes, log_weight

    def _map(self, evidence: Evidence) -> tuple[np.ndarray, bool]:
        return self._maximize(evidence, self._graph.visible)[0], True

    def _over_rows(
        self,
        codes: np.ndarray,
        goal: Goal,
        task: Callable[[Batch, slice], np.ndarray],
        alone: Callable[[slice], np.ndarray],
    ) -> list[np.ndarray]:
        """The results of `task` on batches of rows, or of `alone` on rows that are too costly.

        Rows share one tree and differ in their potentials, unless `Copies` are cheaper.
        """
        if len(codes) == 1:
            return [alone(slice(0, 1))]
        graph, n, repeated = self._graph, codes.shape[1], cache(self._graph.repeated)

        def copy_for(own: np.ndarray) -> Copies:
            limit = min(MOST_COPIED * len(own), self.memory_limit / 16)
            return Copies(graph, repeated(len(own)), own, goal, limit)

        def run_copies(rows: slice) -> np.ndarray | None:
            if (batch := copy_for(codes[rows])).order.variables is None:
                return None
            batch.start(workers.poll)
            return task(batch, rows)

        scope = self._batch_scope(codes, goal)
        cells = self._order(scope, MOST_BATCHED, len(codes) // 8).cells
        if cells <= MOST_BATCHED and (
            cells < 300 * n or 2 * cells < copy_for(codes[:: len(codes) // 16 + 1]).cost
        ):
            return self._on_one_tree(codes, scope, task)
        batches = slices_of(0, len(codes), min(COPIED_VARIABLES // n + 1, 128))
        with Workers(self.n_jobs) as workers:
            results = workers.map(run_copies, batches)
        return [alone(rows) if own is None else own for rows, own in zip(batches, results)]

    def _on_one_tree(
        self, codes: np.ndarray, scope: Scope, task: Callable[[Batch, slice], np.ndarray]
    ) -> list[np.ndarray]:
        graph = self._graph
        tree = self._compile(np.full(len(graph.variables), -1, dtype=np.int32), scope)
        size = 128 if tree.n_messages < 1000 else 32

        def run_batches(part: tuple[int, int]) -> list[np.ndarray]:
            results = []
            for rows in slices_of(part[0] * size, min(part[1] * size, len(codes)), size):
                unary = clamp(graph, graph.unary, codes[rows])
                results.append(task(Propagation(tree, unary, graph.tables, workers.poll), rows))
            return results

        with Workers(self.n_jobs) as workers:
            parts = workers.map(run_batches, split(-(-len(codes) // size), size * tree.n_cells))
        return [result for part in parts for result in part]

    def _expect(
        self,
        codes: np.ndarray,
        weights: np.ndarray,
        costly: Callable[[np.ndarray, np.ndarray], Expectation] | None = None,
    ) -> Expectation:
        """`costly` takes the rows that no batch can afford. By default they are exact too."""
        graph, logs, each = self._graph, np.empty(len(codes)), costly or super()._expect
        # Every batch gives a count for each potential, so only so many rows run at once.
        if len(codes) > (most := 32 + 20_000_000 // (len(graph.unary) + len(graph.tables))):
            total = np.zeros(len(graph.unary) + len(graph.tables))
            for rows in slices_of(0, len(codes), most):
                logs[rows], counts = self._expect(codes[rows], weights[rows], costly)
                total += counts
            return Expectation(logs, total)

        def task(run: Batch, rows: slice) -> np.ndarray:
            logs[rows] = run.collect(len(graph.variables))
            marginals = np.zeros((len(graph.unary), rows.stop - rows.start))
            counts = np.zeros(len(graph.tables))
            run.distribute(np.ascontiguousarray(weights[rows]), marginals, counts)
            return np.concatenate([marginals.sum(axis=1), counts])

        def alone(rows: slice) -> np.ndarray:
            logs[rows], counts = each(codes[rows], weights[rows])
            return counts

        return Expectation(logs, np.sum(self._over_rows(codes, Goal(), task, alone), axis=0))


def slices_of(start: int, stop: int, size: int) -> list[slice]:
    return [slice(first, min(first + size, stop)) for first in range(start, stop, size)]
