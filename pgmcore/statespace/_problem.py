"""A state-space model bound to its data, for the EM driver."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.optimize import OptimizeResult, minimize

from pgmcore._em import Problem, Run
from pgmcore._em.problem import QUIET
from pgmcore._progress import Progress
from pgmcore._threads import Workers
from pgmcore.statespace._chart import Chart
from pgmcore.statespace._inference import forward_backward, row_cost, temper
from pgmcore.statespace._series import Series
from pgmcore.statespace._statistics import (
    Smoothed,
    initial_moments,
    observation_moments,
    transition_moments,
)
from pgmcore.statespace._steep import noise_shares
from pgmcore.statespace._system import System
from pgmcore.statespace._updates import EQUATIONS, Regression

WARM_UP = 5  # steps of EM before the first climb
CLIMB = 100  # the most quasi-Newton iterations in one set of coordinates
PATIENCE = 5  # a climb ends when this many iterations together gain less than tol


class Plan(NamedTuple):
    """Where a fit starts, which entries it may move, and each covariance's typical variances.

    If `is_steep`, the transition's noise moves in the fit and is then scaled back to the identity.
    Holding it there would make the states' scale creep.
    """

    start: System
    free: Mapping[str, np.ndarray]
    scales: Mapping[str, np.ndarray]
    is_steep: bool = False

    def n_free(self) -> int:
        masks = (np.triu(own) if name.endswith("_cov") else own for name, own in self.free.items())
        return sum(int(own.sum()) for own in masks)


class SystemProblem(Problem):
    """A run's `family` is a `System`. `weights` has each row's sequence's, and `powers` its own."""

    fixed = ()

    def __init__(
        self,
        series: Series,
        plan: Plan,
        weights: np.ndarray,
        powers: np.ndarray | None,
        variance_floor: float,
        accelerate: bool,
        workers: Workers,
    ) -> None:
        self.weights = weights
        self.total_weight = float(self.weights.sum())
        self.parts = list(series.parts(row_cost(plan.start) / 8))  # each has its own overhead
        self.powers, self.workers, self.accelerate = powers, workers, accelerate
        free, scales = dict(plan.free), dict(plan.scales)
        if plan.is_steep:
            free["transition_cov"] = np.ones_like(free["transition_cov"])
        else:
            shares = noise_shares(series)
            for name, own in plan.scales.items():
                scales[name] = own * (shares if name == "observation_cov" else shares.min())
        self.regressions = [
            Regression(own, plan.start, free, variance_floor * scales[own.noise])
            for own in EQUATIONS
        ]

    def expect(self, run: Run) -> np.ndarray:
        return self.sums(run.family)

    def sums(self, system: System) -> np.ndarray:
        return self.workers.sum(lambda part: self.part_sums(system, part), self.parts)

    def part_sums(self, system: System, part: Series) -> np.ndarray:
        rows, n = len(part.y), system.n_states
        states = Smoothed(np.empty((rows, n)), np.empty((rows, n, n)), np.empty((rows, n, n)))
        scores, weights = np.empty(rows), self.weights[part.rows]
        seen_by, constant, powers = system, 0.0, self.powers
        if powers is not None:
            seen_by, part, constant = temper(system, part, powers)
        forward_backward(seen_by, part, self.workers, *states, scores)
        sums = [np.array([np.einsum("t,t", weights, scores) + weights[0] * constant])]
        moving, seeing, starting = self.regressions
        if moving.is_needed:
            sums.append(transition_moments(system, part, states, weights, moving.centre))
        if seeing.is_needed:
            by_row = weights if powers is None else weights * powers
            sums.append(observation_moments(system, part, states, by_row, seeing.centre))
        if starting.is_needed:
            sums.append(initial_moments(system, part, states, weights))
        return np.concatenate(sums, axis=None)

    def unpack(self, sums: np.ndarray) -> list[tuple[Regression, np.ndarray]]:
        start, pairs = 1, []
        for own in self.regressions:
            if own.is_needed:
                pairs.append((own, sums[start : start + own.size**2].reshape(own.size, own.size)))
                start += own.size**2
        return pairs

    def maximize(self, run: Run, sums: np.ndarray) -> None:
        new: dict[str, np.ndarray] = {}
        for regression, moments in self.unpack(sums):
            new |= regression.update(run.family, moments)
        run.family = replace(run.family, **new)

    def iterate(
        self, run: Run, n_iter: int, tol: float, lenient: bool = True, progress: Progress = QUIET
    ) -> None:
        """If accelerated, climbs alternate with steps of EM until a pair gains less than `tol`."""
        if not self.accelerate:
            return super().iterate(run, n_iter, tol, lenient, progress)
        history, end = run.history, len(run.history) + n_iter
        super().iterate(run, min(n_iter, WARM_UP), 0, False, progress)
        while len(history) < end and not run.converged:
            before = history[-1]
            self.climb(run, min(CLIMB, end - len(history)), tol, progress)
            if len(history) < end:
                super().iterate(run, 1, 0, False, progress)
                run.converged = tol > 0 and history[-1] - before < tol

    def climb(self, run: Run, n_iter: int, tol: float, progress: Progress) -> None:
        """Iterations of L-BFGS. Each raises the likelihood."""
        origin, first = run.family, self.sums(run.family)
        charts = {own: Chart(own, origin, moments) for own, moments in self.unpack(first)}
        ends = np.cumsum([0, *(chart.size for chart in charts.values())])
        places = {own: slice(*pair) for own, pair in zip(charts, pairwise(ends))}
        gains = [0.0]

        @lru_cache(maxsize=1)  # an iteration ends at its line search's last point
        def system_at(key: bytes) -> System:
            point = np.frombuffer(key)
            new: dict[str, np.ndarray] = {}
            for own, chart in charts.items():
                new |= chart.values(point[places[own]])
            return replace(origin, **new)

        def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
            system, gradient = system_at(point.tobytes()), np.zeros(len(point))
            sums = self.try_sums(system) if point.any() else first
            if sums is None:
                return self.total_weight, gradient
            for own, moments in self.unpack(sums):
                gradient[places[own]] = charts[own].gradient(point[places[own]], system, moments)
            return first[0] - sums[0], -gradient

        def record(intermediate_result: OptimizeResult) -> None:
            if not -intermediate_result.fun > gains[-1]:
                raise StopIteration
            run.history.append((first[0] + gains[-1]) / self.total_weight)
            progress.advance(objective=run.history[-1])
            run.family = system_at(intermediate_result.x.tobytes())
            gains.append(-intermediate_result.fun)
            if len(gains) > PATIENCE and gains[-1] - gains[-1 - PATIENCE] < tol * self.total_weight:
                raise StopIteration

        if ends[-1]:
            options = {"maxiter": n_iter, "maxcor": 30, "maxls": 8, "ftol": 0, "gtol": 0}
            start = np.zeros(ends[-1])
            minimize(loss, start, jac=True, method="L-BFGS-B", callback=record, options=options)

    def try_sums(self, system: System) -> np.ndarray | None:
        """A line search may land where the state overflows, or the data is impossible."""
        try:
            with np.errstate(over="ignore", invalid="ignore"):
                sums = self.sums(system)
        except ValueError:
            return None
        return sums if np.isfinite(sums).all() else None
