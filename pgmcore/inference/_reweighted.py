"""Tree-reweighted belief propagation."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np

from pgmcore._arrays import offsets_of, ranges
from pgmcore._checks import check_integer, is_auto
from pgmcore._kernels.belief_propagation import Messages
from pgmcore._kernels.graph import Graph
from pgmcore._kernels.reweighted import ReweightedMessages, add_forest
from pgmcore._kernels.strips import Strips
from pgmcore._threads import Workers
from pgmcore.graph._flat import FlatGraph
from pgmcore.inference._belief_propagation import BeliefPropagation
from pgmcore.inference._evidence import Evidence


class Reweighting(NamedTuple):
    """Each factor's weight; the graph with its tables divided by them; where each cell is from."""

    weights: np.ndarray
    graph: FlatGraph
    sources: np.ndarray


class TreeReweightedBP(BeliefPropagation):
    """Convex belief propagation, whose `log_partition` is an upper bound on log Z.

    It is a bound after any number of iterations, with zeros, and with factors of any size. Before
    `converged` it is looser. On a graph without loops this is `BeliefPropagation`, and exact.

    Parameters
    ----------
    graph : FactorGraph, or a fitted model that has one
    n_forests : int
        The model is split among this many spanning forests, or more if some factor is in none yet.
        Each prefers the factors that the earlier ones used least.
    schedule : {"sequential", "parallel"}
    damping : float or "auto"
        "auto" is `1 - 1.5 / n` if the largest factor has n variables, and none without loops.
    max_iter, tol, n_jobs, verbose
        As for `BeliefPropagation`.
    """

    _SCHEDULES = ("sequential", "parallel")

    def __init__(
        self,
        graph: Any,
        *,
        n_forests: int = 16,
        schedule: str = "sequential",
        damping: float | str = "auto",
        max_iter: int = 500,
        tol: float = 1e-6,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.n_forests = check_integer("n_forests", n_forests, 1)
        super().__init__(
            graph,
            schedule=schedule,
            damping=0.0 if is_auto(damping) else cast(float, damping),
            max_iter=max_iter,
            tol=tol,
            n_jobs=n_jobs,
            verbose=verbose,
        )
        self._is_binary = False  # those maxima have no weights
        if is_auto(damping) and not self._is_forest:
            # A factor's n messages change together, and each feeds back into the n - 1 others.
            scope_offsets = self._graph.structure.arrays()[1]
            self.damping = 1 - 1.5 / int(np.diff(scope_offsets).max())

    @cached_property
    def _reweighting(self) -> Reweighting:
        return reweight(self._graph, *cover(self._graph.structure, self.n_forests))

    @property
    def _working_graph(self) -> FlatGraph:
        return self._reweighting.graph

    def _kinds(self) -> np.ndarray:
        # Factors that shared a table go on sharing one only if their weights are equal.
        values, ranks = np.unique(self._reweighting.weights, return_inverse=True)
        return super()._kinds() * len(values) + ranks

    def _sweep_order(self, levels: np.ndarray) -> np.ndarray:
        return np.lexsort((self._kinds(), levels))

    def _start(self, layout: Strips, evidence: Evidence) -> Messages:
        return ReweightedMessages(layout, evidence.unary, self._reweighting.weights)

    def _collect(self, layout: Strips, messages: Messages, workers: Workers) -> None:
        cast(ReweightedMessages, messages).collect_all()

    def _summarize(self, messages: Messages, counts: np.ndarray | None, exact: bool) -> float:
        assert isinstance(messages, ReweightedMessages)
        factors, (weights, _, sources) = self._factor_beliefs(messages), self._reweighting
        if counts is not None:
            counts += np.bincount(sources, factors.counts(), len(counts))
        if exact:
            return messages.log_partition()
        log_beliefs, log_scale = messages.stored_beliefs()
        return log_scale + factors.upper_bound(log_beliefs, weights)


def cover(structure: Graph, least: int) -> tuple[np.ndarray, int]:
    """How many spanning forests hold each factor, and how many there are."""
    counts, n_forests = np.zeros(structure.n_factors, dtype=np.intp), 0
    while n_forests < least or not counts.all():
        order = counts.astype(np.min_scalar_type(n_forests)).argsort(kind="stable")
        add_forest(structure, order, counts)
        n_forests += 1
    return counts, n_forests


def reweight(graph: FlatGraph, counts: np.ndarray, n_forests: int) -> Reweighting:
    """A shared table is copied once for each weight that it has."""
    sizes, scope_offsets, scopes, starts = graph.structure.arrays()
    _, firsts, copies = np.unique(
        starts * (n_forests + 1) + counts, return_index=True, return_inverse=True
    )
    lengths = np.multiply.reduceat(sizes[scopes], scope_offsets[:-1], dtype=np.intp)[firsts]
    weights, sources = counts / n_forests, ranges(starts[firsts], lengths)
    tables = graph.tables[sources] / weights[firsts].repeat(lengths)
    structure = Graph(sizes, scope_offsets, scopes, offsets_of(lengths)[copies], len(tables))
    return Reweighting(weights, replace(graph, structure=structure, tables=tables), sources)
