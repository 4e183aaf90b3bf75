"""Exact inference."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from pgmcore._checks import Seed, check_integer, check_random_state, check_real
from pgmcore._kernels import ordering
from pgmcore._kernels.buckets import Buckets
from pgmcore._kernels.junction_tree import Propagation
from pgmcore._threads import Workers, split
from pgmcore.exceptions import IntractableError
from pgmcore.graph._flat import FlatGraph
from pgmcore.inference._engine import Engine, Expectation
from pgmcore.inference._evidence import Evidence, clamp
from pgmcore.inference._results import Beliefs

Result = TypeVar("Result")
RULES = ordering.BY_WEIGHT, ordering.BY_COUNT, ordering.BY_SIZE
MOST_CELLS = 1e14
MOST_BATCHED = 1e5  # cells; beyond this, a row is cheaper alone, with its evidence taken out


class Order(NamedTuple):
    variables: np.ndarray | None  # None if the cells passed the limit
    cells: float


def find_order(graph: FlatGraph, stages: np.ndarray, active: np.ndarray, limit: float) -> Order:
    """The best of several greedy orders. The search costs about a third of what inference will."""
    n = len(stages)
    try_cost = 2e4 + 800 * n + 100 * graph.structure.n_factors  # nanoseconds
    best, rng, attempt = Order(None, np.inf), None, 0
    while attempt < (
        len(RULES) if best.variables is None else min(500, 1.5 * best.cells / try_cost)
    ):
        noise = np.ones(n)
        if attempt >= len(RULES):
            rng = rng or np.random.default_rng(0)
            noise += rng.random() * rng.random(n)
        trial = ordering.Elimination(graph.structure, stages, active, RULES[attempt % 3], noise)
        found = Order(*trial.run(limit if best.variables is None else best.cells))
        if found.variables is not None or (best.variables is None and found.cells < best.cells):
            best = found
        attempt += 1
    return best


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
        self._active = np.ones(self._graph.structure.n_factors, dtype=np.uint8)
        self._last: tuple[bytes, Order] | None = None

    def sample(
        self, n_samples: int = 1, evidence: Any = None, *, random_state: Seed = None
    ) -> np.ndarray:
        """Independent draws, as state numbers of shape (n_samples, n_variables)."""
        n_samples, rng = check_integer("n_samples", n_samples, 1), check_random_state(random_state)
        given = Evidence.read(self._graph, evidence)
        run, _, n_free = self._collect(given, summing=True)
        draws = np.repeat(given.codes[None], n_samples, axis=0)
        for start, stop in split(n_samples, 50 * n_free):
            uniforms = rng.random((stop - start, n_free))
            run.choose(draws[start:stop], np.zeros(stop - start, dtype=np.intp), 0, uniforms)
        return draws

    def _order(self, codes: np.ndarray, limit: float) -> Order:
        stages = np.where(codes < 0, 0, -1).astype(np.int32)
        last, key = self._last, stages.tobytes()
        if last is None or last[0] != key or last[1].variables is None:
            last = self._last = key, find_order(self._graph, stages, self._active, limit)
        return last[1]

    def _affords(self, limit: float, codes: np.ndarray | None = None) -> bool:
        """Whether a query with these observations takes at most this many table cells."""
        codes = np.full(len(self._graph.variables), -1) if codes is None else codes
        return self._order(codes, 100 * limit).cells <= limit

    def _compile(self, codes: np.ndarray) -> Buckets:
        # A table is its message times its variable's size, so more cells than this cannot fit.
        order = self._order(
            codes, min(MOST_CELLS, self.memory_limit * self._graph.structure.widest)
        )
        size = f"tables of {order.cells:.3g} cells or more, beyond memory_limit"
        if order.variables is not None:
            tree = Buckets(self._graph.structure, order.variables, codes, self._active)
            if 16 * tree.n_messages <= self.memory_limit:
                return tree
            size = f"{16 * tree.n_messages:.3g} bytes, and memory_limit is {self.memory_limit:.3g}"
        raise IntractableError(
            f"Exact inference on this graph needs {size}. BeliefPropagation or Gibbs can "
            "approximate it."
        )

    def _collect(self, evidence: Evidence, summing: bool) -> tuple[Propagation, float, int]:
        """The upward pass, its result and the number of free variables."""
        observed = evidence.codes >= 0
        n_free = len(observed) - int(np.count_nonzero(observed))
        unary = np.ascontiguousarray(evidence.unary[:, None])
        run = Propagation(self._compile(evidence.codes), unary, self._graph.tables, Workers().poll)
        result = (
            run.collect(n_free if summing else 0).item() + evidence.unary[evidence.places()].sum()
        )
        if result == -np.inf:
            raise evidence.impossible()
        return run, float(result), n_free

    def _infer(self, evidence: Evidence, counts: np.ndarray | None) -> Beliefs:
        run, log_partition, _ = self._collect(evidence, summing=True)
        marginals = np.zeros(len(evidence.unary))
        run.distribute(np.ones(1), marginals[:, None], counts)
        marginals[evidence.places()] = 1
        return Beliefs(self._graph.variables, marginals, log_partition, True, True, 1)

    def _map(self, evidence: Evidence) -> tuple[np.ndarray, bool]:
        codes = evidence.codes.copy()
        self._collect(evidence, summing=False)[0].choose(codes[None], np.zeros(1, np.intp), 0, None)
        return codes, True

    def _batched(
        self, codes: np.ndarray, task: Callable[[Propagation, slice], Result]
    ) -> list[Result]:
        """Run a task on batches of rows, which share one tree and differ in their potentials."""
        graph = self._graph
        tree = self._compile(np.full(len(graph.variables), -1, dtype=np.int32))
        size = 64 if tree.n_messages < 5000 else 16

        def run_batches(part: tuple[int, int]) -> list[Result]:
            results = []
            for start in range(part[0] * size, part[1] * size, size):
                rows = slice(start, min(start + size, len(codes)))
                unary = np.ascontiguousarray(clamp(graph.variables, graph.unary, codes[rows]))
                results.append(task(Propagation(tree, unary, graph.tables, workers.poll), rows))
            return results

        with Workers(self.n_jobs) as workers:
            parts = workers.map(run_batches, split(-(-len(codes) // size), 3 * size * tree.n_cells))
        return [result for part in parts for result in part]

    def _expect(self, codes: np.ndarray, weights: np.ndarray) -> Expectation:
        if len(codes) == 1 or not self._affords(MOST_BATCHED):
            return super()._expect(codes, weights)
        graph, logs = self._graph, np.empty(len(codes))

        def task(run: Propagation, rows: slice) -> np.ndarray:
            logs[rows] = run.collect(len(graph.variables))
            marginals = np.zeros((len(graph.unary), rows.stop - rows.start))
            counts = np.zeros(len(graph.tables))
            run.distribute(weights[rows], marginals, counts)
            return np.concatenate([marginals.sum(axis=1), counts])

        return Expectation(logs, np.sum(self._batched(codes, task), axis=0))
