"""Rows of evidence as one query, on a graph that has a separate copy of the model for each.

Each row's observed variables are taken out, as if it were alone, but the rows share the cost of
the calls.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from pgmcore._kernels.buckets import Buckets
from pgmcore._kernels.junction_tree import Propagation
from pgmcore.graph._flat import FlatGraph
from pgmcore.inference._planning import Goal, Scope, find_order


class Copies:
    """Once started, it answers as a `Propagation` with a set for each row would.

    `copies` is `graph` repeated for each row. If they need over `limit` cells, it cannot start.
    """

    def __init__(
        self, graph: FlatGraph, copies: FlatGraph, codes: np.ndarray, goal: Goal, limit: float
    ) -> None:
        self.graph, self.copies = graph, copies
        self.codes = np.ascontiguousarray(codes, dtype=np.int32)
        firsts = len(graph.variables) * np.arange(len(codes))[:, None]
        wanted, last = (None if own is None else (firsts + own).ravel() for own in goal[:2])
        seen = self.codes >= 0
        informed = seen | graph.variables.maxima(graph.unary != 0)
        self.scope = Scope.of(copies, seen.ravel(), informed.ravel(), wanted, last)
        if goal.is_local:
            copies.structure.keep_connected(wanted, *self.scope)
        self.order = find_order(copies, self.scope, limit)

    @property
    def cost(self) -> float:
        """Rough nanoseconds for each row."""
        n_free = np.count_nonzero(self.scope.stages >= 0)
        return (100 * self.codes.size + 1000 * n_free + 5 * self.order.cells) / len(self.codes)

    def start(self, poll: Callable[[], None]) -> None:
        copies, order = self.copies, self.order.variables
        assert order is not None
        tree = Buckets(copies.structure, order, self.codes.ravel(), self.scope.active)
        self.run, self.n_free = (
            Propagation(tree, copies.unary[:, None], copies.tables, poll),
            len(order),
        )

    def count_summed(self, n_summed: int) -> int:
        """In a row, that is none of the variables, all of them, or those of the first stage."""
        return self.n_free if n_summed >= self.codes.shape[1] else n_summed and self.scope.n_summed

    def collect(self, n_summed: int) -> np.ndarray:
        self.run.collect(self.count_summed(n_summed))
        parts = self.run.roots().reshape(self.codes.shape)
        return parts.sum(axis=1) + self.graph.log_weights(self.codes)

    def distribute(
        self,
        weights: np.ndarray,
        marginals: np.ndarray,
        counts: np.ndarray | None,
        n_last: int = 0,
    ) -> None:
        found = np.zeros((len(self.copies.unary), 1))
        n_last = n_last and self.n_free - self.scope.n_summed
        self.run.distribute(np.ones(1), found, counts, n_last, weights.repeat(self.codes.shape[1]))
        seen = np.flatnonzero(self.codes >= 0)
        places = self.copies.variables.offsets[seen] + self.codes.take(seen)
        found[places, 0] = weights[seen // self.codes.shape[1]]
        marginals += found.reshape(len(weights), -1).T
        if counts is not None:
            counts += self.graph.count(self.codes, weights)[len(marginals) :]

    def choose(
        self, states: np.ndarray, sets: np.ndarray, n_summed: int, uniforms: np.ndarray | None
    ) -> None:
        """`sets` must be each row once, in order."""
        states[:] = np.maximum(self.codes, 0)
        uniforms = None if uniforms is None else uniforms.reshape(1, -1)[:, : self.n_free]
        self.run.choose(states.reshape(1, -1), sets[:1], self.count_summed(n_summed), uniforms)
