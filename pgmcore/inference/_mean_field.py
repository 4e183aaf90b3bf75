"""Mean-field inference."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from pgmcore._arrays import log, offsets_of
from pgmcore._checks import Seed, check_integer, check_random_state, check_real
from pgmcore._kernels.discrete import normalize_logs
from pgmcore._kernels.mean_field import Ascent
from pgmcore._progress import Progress
from pgmcore._threads import Workers, split
from pgmcore.inference._engine import Engine
from pgmcore.inference._evidence import Evidence
from pgmcore.inference._results import Beliefs

SOFT_ZERO = 5.0  # in finding a start, a zero is this far below the least finite log-potential
SOFT_SWEEPS = 30
# Among zeros, a state with any probability rules out others, so the likely ones are let in first.
CUTOFFS = (0.5, 0.1, 1e-2, 1e-4)


class Optimum(NamedTuple):
    bound: float
    marginals: np.ndarray
    ascent: Ascent
    converged: bool
    n_iter: int


class MeanField(Engine):
    """The closest distribution with independent variables, by coordinate ascent.

    `log_partition` is a lower bound on log Z, after any number of iterations and with zeros. The
    marginals tend to be too sure, and describe one mode of several. `map` moves each variable to
    its best state in turn, from those marginals.

    Parameters
    ----------
    graph : FactorGraph, or a fitted model that has one
    n_init : int
        The highest bound from this many starts is kept. The first start is each variable's own
        potential, and the others add noise to it.
    max_iter : int
        Sweeps from each start.
    tol : float
        Stop when no probability changes by this much. Zero runs all `max_iter` sweeps.
    random_state : int, Generator or RandomState, optional
    n_jobs : int, optional
        Threads, over variables that share no factor. The result does not depend on it.
    verbose : bool

    Raises
    ------
    SearchLimitError
        From a query, if a bounded search finds no possible state to start in.
    """

    def __init__(
        self,
        graph: Any,
        *,
        n_init: int = 4,
        max_iter: int = 500,
        tol: float = 1e-6,
        random_state: Seed = 0,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        super().__init__(graph)
        self.n_init = check_integer("n_init", n_init, 1)
        self.max_iter = check_integer("max_iter", max_iter, 1)
        self.tol = check_real("tol", tol)
        self.random_state, self.n_jobs, self.verbose = random_state, n_jobs, verbose
        self._stages = self._plan()

    def _plan(self) -> list[list[np.ndarray]]:
        """A sweep's stages. The parts of one can run at the same time."""
        structure = self._graph.structure
        colours, _ = structure.colour()
        order = colours.argsort(kind="stable").astype(np.int32)
        cost = (3 * structure.n_visits + 10 * structure.n_states) / len(order)
        if len(split(len(order), cost)) == 1:
            return [[order]]
        return [
            [order[first + start : first + stop] for start, stop in split(last - first, cost)]
            for first, last in pairwise(offsets_of(np.bincount(colours)).tolist())
        ]

    def _ascend(
        self, ascent: Ascent, workers: Workers, max_iter: int, cutoff: float = 0.0
    ) -> tuple[bool, int]:
        """Whether it converged, and the sweeps. These skip what has settled, but not the last."""
        skipping = False
        with Progress(self.verbose, max_iter, "Mean field") as progress:
            for n_iter in range(1, max_iter + 1):
                update = partial(ascent.update, cutoff=cutoff, tol=self.tol / 4, skipping=skipping)
                change = max(max(workers.map(update, parts)) for parts in self._stages)
                progress.advance(residual=change)
                if change < self.tol and not skipping:
                    return True, n_iter
                skipping = change >= self.tol and not cutoff
        return False, max_iter

    def _starts(self, evidence: Evidence, workers: Workers) -> Iterator[np.ndarray]:
        """Distributions that give no weight to any zero."""
        graph, rng = self._graph, check_random_state(self.random_state)
        offsets, finite = graph.variables.offsets, graph.tables > -np.inf
        for number in range(self.n_init):
            noise = 2 * rng.gumbel(size=len(graph.unary)) if number else 0
            q = normalize_logs(evidence.unary + noise, offsets)
            if not finite.all():
                floor = graph.tables.min(where=finite, initial=0) - SOFT_ZERO
                soft = Ascent(graph.structure, evidence.unary, np.maximum(graph.tables, floor), q)
                self._ascend(soft, workers, SOFT_SWEEPS)
                codes = self._find_possible(evidence, np.maximum(log(q), -1e3), rng)
                q = np.zeros(len(q))
                q[offsets[:-1] + codes] = 1
                hard = Ascent(graph.structure, evidence.unary, graph.tables, q)
                for cutoff in CUTOFFS:
                    self._ascend(hard, workers, 2, cutoff)
            yield q

    def _optima(self, evidence: Evidence, workers: Workers) -> Iterator[Optimum]:
        for q in self._starts(evidence, workers):
            ascent = Ascent(self._graph.structure, evidence.unary, self._graph.tables, q)
            converged, n_iter = self._ascend(ascent, workers, self.max_iter)
            yield Optimum(ascent.bound(), q, ascent, converged, n_iter)

    def _infer(self, evidence: Evidence, counts: np.ndarray | None) -> Beliefs:
        with Workers(self.n_jobs) as workers:
            best = max(self._optima(evidence, workers), key=lambda optimum: optimum.bound)
        if counts is not None:
            best.ascent.bound(counts)
        exact = not self._graph.structure.n_factors
        converged = exact or best.converged
        return Beliefs(
            self._graph.variables, best.marginals, best.bound, exact, converged, best.n_iter
        )

    def _map(self, evidence: Evidence) -> tuple[np.ndarray, bool]:
        graph, candidates = self._graph, []
        with Workers(self.n_jobs) as workers:
            for optimum in self._optima(evidence, workers):
                self._ascend(optimum.ascent, workers, self.max_iter, cutoff=1.0)
                candidates.append(graph.variables.best(optimum.marginals))
        log_weights = graph.log_weights(np.array(candidates), evidence.unary)
        return candidates[log_weights.argmax()], not graph.structure.n_factors
