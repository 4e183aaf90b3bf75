"""Modes with a bound, by sequential tree-reweighted message passing."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import reverse_cuthill_mckee

from pgmcore._checks import check_integer, check_real
from pgmcore._kernels.trws import Passes
from pgmcore._progress import Progress
from pgmcore._threads import split
from pgmcore.inference._evidence import Evidence
from pgmcore.inference._pair_factors import ModeEngine, is_potts
from pgmcore.inference._results import Assignment

CLOSED = 1e-12  # the share of the bound that rounding may explain
PATIENCE = 10  # iterations, since a bound may rest before it falls again


@dataclass(frozen=True, eq=False, repr=False)
class BoundedAssignment(Assignment):
    """An assignment, and how much better the best one can be.

    Attributes
    ----------
    upper_bound : float
        No assignment has a higher log-weight. `exact` says that this one reaches it.
    converged : bool
    n_iter : int
    """

    upper_bound: float
    converged: bool
    n_iter: int


class TRWS(ModeEngine):
    """`map` for any pairwise tables, with an upper bound on the best log-weight.

    An iteration passes over the variables, and back. The bound never rises, and
    the result is the best assignment of any pass. Potts tables cost O(K) a message.

    Parameters
    ----------
    graph : FactorGraph, or a fitted model that has one
    max_iter : int
    tol : float
        Stop when the assignment reaches the bound, or ten iterations close less than this fraction
        of the gap between them. Zero runs all `max_iter` iterations.
    verbose : bool
    """

    def __init__(
        self, graph: Any, *, max_iter: int = 500, tol: float = 1e-3, verbose: bool = False
    ) -> None:
        super().__init__(graph)
        self.max_iter = check_integer("max_iter", max_iter, 1)
        self.tol, self.verbose = check_real("tol", tol), verbose
        self._potts = np.zeros(len(self._edges), dtype=np.uint8)
        for run, tables, which in self._tables():
            self._potts[run] = is_potts(tables)[which]
        self._order = pass_order(self._edges, len(self._pairs.variables))

    def map(self, evidence: Any = None) -> BoundedAssignment:
        """The best assignment found, with `upper_bound`, `converged` and `n_iter`."""
        graph = self._graph
        found, shown = self._solve(Evidence.read(graph, evidence)), graph.visible
        return replace(
            found,
            _variables=graph.variables.subset(shown),
            _codes=found._codes[shown],
            exact=found.exact and not graph.n_hidden,
        )

    def _map(self, evidence: Evidence) -> tuple[np.ndarray, bool]:
        found = self._solve(evidence)
        return found._codes, found.exact

    def _solve(self, evidence: Evidence) -> BoundedAssignment:
        graph, unary, n = self._pairs, self._unary(evidence), len(self._pairs.variables)
        passes = Passes(graph.structure, unary, graph.tables, self._potts, self._order)
        parts = split(n, 20 + graph.structure.n_visits / n)  # short enough for Ctrl-C
        codes, best, bounds = passes.current(), -np.inf, []
        with Progress(self.verbose, self.max_iter, "TRW-S") as progress:
            for _ in range(self.max_iter):
                for backward, ranges in [(False, parts), (True, parts[::-1])]:
                    bound = sum(passes.run(*part, backward) for part in ranges)
                    if bound == -np.inf:
                        raise evidence.impossible()
                    candidate = passes.current()
                    if (log_weight := graph.log_weights(candidate[None], unary).item()) > best:
                        codes, best = candidate, log_weight
                if best == -np.inf:
                    codes = self._find_possible(evidence, unary, np.random.default_rng(0))
                    best = graph.log_weights(codes[None], unary).item()
                bounds.append(bound)
                progress.advance(log_weight=best, upper_bound=bound)
                exact = bound - best <= CLOSED * abs(bound)
                fall = bounds[-1 - PATIENCE] - bound if len(bounds) > PATIENCE else np.inf
                converged = exact or fall < self.tol * (bound - best)
                if converged and self.tol:
                    break
        return BoundedAssignment(
            graph.variables, codes, best, exact, max(bound, best), converged, len(bounds)
        )


def pass_order(edges: np.ndarray, n: int) -> np.ndarray:
    """The variables' own order or a breadth-first one, whichever covers the edges in fewer chains.

    A pass carries news to the end of a chain that rises in the order, and no further.
    """

    def count_chains(order: np.ndarray) -> int:
        ends = np.sort(order.argsort()[edges], axis=1)
        return abs(
            np.bincount(ends[:, 0], minlength=n) - np.bincount(ends[:, 1], minlength=n)
        ).sum()

    joined = csr_array((np.ones(len(edges), dtype=bool), tuple(edges.T)), (n, n))
    orders = np.arange(n), reverse_cuthill_mckee(joined)
    return min(orders, key=count_chains).astype(np.int32)
