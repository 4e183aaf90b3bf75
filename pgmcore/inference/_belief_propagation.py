"""Loopy belief propagation."""

from __future__ import annotations

from typing import Any

import numpy as np

from pgmcore._checks import check_choice, check_integer, check_real
from pgmcore._kernels.belief_propagation import Agenda, BinaryMaxima, Messages, has_binary_ratios
from pgmcore._kernels.discrete import normalize_logs
from pgmcore._kernels.factor_beliefs import FactorBeliefs
from pgmcore._kernels.strips import Strips
from pgmcore._progress import Progress
from pgmcore._threads import Workers, split
from pgmcore.graph._flat import FlatGraph
from pgmcore.inference._engine import Engine
from pgmcore.inference._evidence import Evidence
from pgmcore.inference._results import Beliefs

MOST_TWICE = 1_000_000  # factors of a graph that is kept laid out for both sums and maxima


class BeliefPropagation(Engine):
    """Sum-product for `infer` and max-product for `map`. Exact on a graph without loops.

    Potts tables, and others that depend only on the distance between two states, such as truncated
    linear and quadratic ones, are recognised and cost less. `log_partition` is Bethe's estimate.

    Parameters
    ----------
    graph : FactorGraph, or a fitted model that has one
    schedule : {"sequential", "parallel", "residual"}
        A sequential iteration sweeps in to a root and out again, using each new message at once.
        It converges more often, and on a tree in one iteration. A parallel one renews all
        messages together, in threads. A residual one renews as many factors as there are, each time
        the one whose inputs have changed most.
    damping : float
        The share of its old value that a message keeps, from 0 up to 1.
    max_iter : int
    tol : float
        Stop when no message changes by this fraction. Zero runs all `max_iter` iterations.
    n_jobs : int, optional
    verbose : bool
    """

    _SCHEDULES: tuple[str, ...] = ("sequential", "parallel", "residual")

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
        self.schedule = check_choice("schedule", schedule, self._SCHEDULES)
        self.damping = check_real("damping", damping, 0, 1)
        self.max_iter = check_integer("max_iter", max_iter, 1)
        self.tol = check_real("tol", tol)
        self.n_jobs, self.verbose = n_jobs, verbose
        self._layouts = {False: self._lay_out(maximize=False)}
        self._is_binary = has_binary_ratios(self._layouts[False])

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_layouts": {}}

    def _layout(self, maximize: bool) -> Strips:
        if (layout := self._layouts.get(maximize)) is None:
            if self._graph.structure.n_factors > MOST_TWICE:
                self._layouts.clear()
            layout = self._layouts[maximize] = self._lay_out(maximize)
        return layout

    @property
    def _working_graph(self) -> FlatGraph:
        """The graph whose tables the messages pass through."""
        return self._graph

    def _kinds(self) -> np.ndarray:
        """A number for each factor. Those with the same one can be renewed side by side."""
        runs = self._graph.runs
        return np.arange(len(runs) - 1, dtype=np.int32).repeat(np.diff(runs))

    def _sweep_order(self, levels: np.ndarray) -> np.ndarray:
        return levels.astype(np.min_scalar_type(levels.max())).argsort(kind="stable")

    def _lay_out(self, maximize: bool) -> Strips:
        graph = self._working_graph
        levels, self._is_forest = graph.structure.breadth_first()[1:]
        order, bounds = np.arange(graph.runs[-1], dtype=np.int32), graph.runs
        if self.schedule == "residual":
            bounds = np.arange(len(order) + 1)
        elif self.schedule == "sequential" and len(order):
            order = self._sweep_order(levels).astype(np.int32)
            ends = np.flatnonzero(np.diff(levels[order]) | np.diff(self._kinds()[order])) + 1
            bounds = np.concatenate([[0], ends, [len(order)]])
        return Strips(graph.structure, graph.tables, order, bounds, maximize)

    def _start(self, layout: Strips, evidence: Evidence) -> Messages:
        return Messages(layout, evidence.unary)

    def _collect(self, layout: Strips, messages: Messages, workers: Workers) -> None:
        """Renew all beliefs from the messages."""
        n = len(self._graph.variables)
        workers.map(lambda part: messages.collect(*part), split(n, layout.work / n / 3))

    def _propagate(self, layout: Strips, messages: Messages) -> tuple[bool, bool, int]:
        """Whether the messages end exact, and converged; and the iterations."""
        strips = split(layout.n_strips, layout.work / max(layout.n_strips, 1))
        damping = self.damping
        with (
            Workers(self.n_jobs) as workers,
            Progress(self.verbose, self.max_iter, "BP") as progress,
        ):
            agenda = Agenda(messages) if self.schedule == "residual" else None
            for n_iter in range(1, self.max_iter + 1):  # noqa: B007
                if agenda:
                    for start, stop in strips:
                        residuals = [agenda.send(stop - start, damping, self.tol * (1 - damping))]
                elif self.schedule == "parallel":
                    residuals = workers.map(lambda part: messages.send(*part, damping), strips)
                else:
                    residuals = [messages.send(*part, damping, True, True) for part in strips[::-1]]
                    residuals += [messages.send(*part, damping, True) for part in strips]
                self._collect(layout, messages, workers)
                residual = max(residuals) / (1 - damping)
                progress.advance(residual=residual)
                if residual < self.tol:
                    break
        settled = residual < 1e-12 or (self.schedule == "sequential" and not damping)
        exact = self._is_forest and settled
        return exact, exact or residual < self.tol, n_iter

    def _factor_beliefs(self, messages: Messages, last: bool = False) -> FactorBeliefs:
        """If this is the `last` use of the messages, it may take their memory."""
        graph = self._working_graph
        return FactorBeliefs(graph.structure, graph.tables, *messages.log_cavities(last))

    def _summarize(self, messages: Messages, counts: np.ndarray | None, exact: bool) -> float:
        """Add the factors' marginals to any `counts`, and give log Z."""
        if counts is not None:
            counts += self._factor_beliefs(messages).counts()
        return messages.log_partition()

    def _infer(self, evidence: Evidence, counts: np.ndarray | None) -> Beliefs:
        messages = self._start(layout := self._layout(maximize=False), evidence)
        exact, converged, n_iter = self._propagate(layout, messages)
        log_beliefs = possible_beliefs(messages, evidence)
        log_partition = self._summarize(messages, counts, exact)
        if log_partition == -np.inf:
            raise evidence.impossible()
        del messages  # before normalising takes memory of its own
        variables = self._graph.variables
        marginals = normalize_logs(log_beliefs, variables.offsets)
        return Beliefs(variables, marginals, log_partition, exact, converged, n_iter)

    def _decode(self, messages: Messages, evidence: Evidence) -> np.ndarray:
        """A joint choice of states, and each variable's own best."""
        if isinstance(messages, BinaryMaxima):
            return messages.decode()
        own_best = self._graph.variables.best(possible_beliefs(messages, evidence))
        factors = self._factor_beliefs(messages, last=True)
        joint = factors.decode(self._graph.structure.breadth_first()[0])
        return np.array([np.where(joint < 0, own_best, joint), own_best])

    def _map(self, evidence: Evidence) -> tuple[np.ndarray, bool]:
        graph, layout = self._graph, self._layout(maximize=not self._is_binary)
        messages = (
            BinaryMaxima(layout, evidence.unary)
            if self._is_binary
            else self._start(layout, evidence)
        )
        exact = self._propagate(layout, messages)[0]
        candidates = self._decode(messages, evidence)
        log_weights = graph.log_weights(candidates, evidence.unary)
        if log_weights.max() == -np.inf:
            rng = np.random.default_rng(0)
            return self._find_possible(evidence, messages.log_beliefs(), rng), False
        return candidates[log_weights.argmax()], exact


def possible_beliefs(messages: Messages, evidence: Evidence) -> np.ndarray:
    """The log-beliefs, if they leave each variable a state."""
    log_beliefs = messages.log_beliefs()
    if log_beliefs.min() == -np.inf:
        evidence.require_states(log_beliefs)
    return log_beliefs
