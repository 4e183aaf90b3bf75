"""Loopy belief propagation."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from pgmcore._checks import check_choice, check_integer, check_real
from pgmcore._kernels.belief_propagation import Messages
from pgmcore._kernels.discrete import normalize_logs
from pgmcore._kernels.factor_beliefs import FactorBeliefs
from pgmcore._kernels.strips import Strips
from pgmcore._progress import Progress
from pgmcore._threads import Workers, split
from pgmcore.inference._engine import Engine
from pgmcore.inference._evidence import Evidence
from pgmcore.inference._results import Beliefs


class BeliefPropagation(Engine):
    """Sum-product for `infer` and max-product for `map`. Exact on a graph without loops.

    Potts tables, which only tell equal states from unequal ones, are recognised and cost O(K).
    `log_partition` is Bethe's estimate.

    Parameters
    ----------
    graph : FactorGraph, or a fitted model that has one
    schedule : {"sequential", "parallel"}
        A sequential iteration sweeps in to a root and out again, using each new message at once.
        It converges more often, and on a tree in one iteration. A parallel one renews all
        messages together, in threads.
    damping : float
        The share of its old value that a message keeps, from 0 up to 1.
    max_iter : int
    tol : float
        Stop when no message changes by this fraction. Zero runs all `max_iter` iterations.
    n_jobs : int, optional
    verbose : bool
    """

    def __init__(
        self,
        graph: Any,
        *,
        schedule: str = "sequential",
        damping: float = 0.0,
        max_iter: int = 200,
        tol: float = 1e-8,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        super().__init__(graph)
        self.schedule = check_choice("schedule", schedule, ("sequential", "parallel"))
        self.damping = check_real("damping", damping, 0, 1)
        self.max_iter = check_integer("max_iter", max_iter, 1)
        self.tol = check_real("tol", tol)
        self.n_jobs, self.verbose = n_jobs, verbose
        self._outward, self._levels, self._is_forest = self._graph.structure.breadth_first()
        self._sum_layout = self._lay_out(maximize=False)

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if not isinstance(v, Strips)}

    @cached_property
    def _sum_layout(self) -> Strips:
        return self._lay_out(maximize=False)

    @cached_property
    def _max_layout(self) -> Strips:
        return self._lay_out(maximize=True)

    def _lay_out(self, maximize: bool) -> Strips:
        graph = self._graph
        order, bounds = np.arange(graph.runs[-1], dtype=np.int32), graph.runs
        if self.schedule == "sequential" and len(order):
            levels = self._levels.astype(np.min_scalar_type(self._levels.max()))
            order = levels.argsort(kind="stable").astype(np.int32)
            runs = np.arange(len(graph.runs) - 1).repeat(np.diff(graph.runs))
            changes = np.flatnonzero(np.diff(levels[order]) | np.diff(runs[order])) + 1
            bounds = np.concatenate([[0], changes, [len(order)]])
        return Strips(graph.structure, graph.tables, order, bounds, maximize)

    def _propagate(
        self, layout: Strips, evidence: Evidence
    ) -> tuple[Messages, np.ndarray, int, bool, bool]:
        """The messages and log-beliefs; the iterations; whether they converged, and are exact."""
        messages, damping = Messages(layout, evidence.unary), self.damping
        strips = split(layout.n_strips, layout.work / max(layout.n_strips, 1))
        n_variables = len(self._graph.variables)
        variables = split(n_variables, layout.work / n_variables / 3)
        with (
            Workers(self.n_jobs) as workers,
            Progress(self.verbose, self.max_iter, "BP") as progress,
        ):
            for n_iter in range(1, self.max_iter + 1):  # noqa: B007
                if self.schedule == "parallel":
                    residuals = workers.map(lambda part: messages.send(*part, damping), strips)
                else:
                    residuals = [messages.send(*part, damping, True, True) for part in strips[::-1]]
                    residuals += [messages.send(*part, damping, True) for part in strips]
                workers.map(lambda part: messages.collect(*part), variables)
                residual = max(residuals) / (1 - damping)
                progress.advance(residual=residual)
                if residual < self.tol:
                    break
        log_beliefs = messages.log_beliefs()
        if log_beliefs.min() == -np.inf:
            evidence.require_states(log_beliefs)
        settled = residual < 1e-12 or (self.schedule == "sequential" and not damping)
        exact = self._is_forest and settled
        return messages, log_beliefs, n_iter, exact or residual < self.tol, exact

    def _factor_beliefs(self, messages: Messages) -> FactorBeliefs:
        return FactorBeliefs(self._graph.structure, self._graph.tables, *messages.log_cavities())

    def _infer(self, evidence: Evidence, counts: np.ndarray | None) -> Beliefs:
        messages, log_beliefs, n_iter, converged, exact = self._propagate(
            self._sum_layout, evidence
        )
        log_partition = messages.log_partition()
        if log_partition == -np.inf:
            raise evidence.impossible()
        if counts is not None:
            counts += self._factor_beliefs(messages).counts()
        variables = self._graph.variables
        marginals = normalize_logs(log_beliefs, variables.offsets)
        return Beliefs(variables, marginals, log_partition, exact, converged, n_iter)

    def _map(self, evidence: Evidence) -> tuple[np.ndarray, bool]:
        messages, log_beliefs, _, _, exact = self._propagate(self._max_layout, evidence)
        graph, own_best = self._graph, self._graph.variables.best(log_beliefs)
        joint = self._factor_beliefs(messages).decode(self._outward)
        candidates = np.array([np.where(joint < 0, own_best, joint), own_best])
        log_weights = graph.log_weights(candidates, evidence.unary)
        if log_weights.max() == -np.inf:
            return self._find_possible(evidence, log_beliefs, np.random.default_rng(0)), False
        return candidates[log_weights.argmax()], exact
