"""Fitting the weights of a field.

The gradient of the log-likelihood is the data's statistics less the model's expected ones. An
engine gives the second, and the first too for rows with missing cells.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from pgmcore._kernels import pseudolikelihood
from pgmcore._progress import Progress
from pgmcore._threads import Workers, split
from pgmcore.graph._flat import FlatGraph
from pgmcore.inference import Engine, Gibbs
from pgmcore.mrf._features import Basis, Features

# A mean over the rows, or None if there is only its gradient: a count for each potential.
Objective = Callable[[FlatGraph], tuple[float | None, np.ndarray]]

PATIENCE = 100
IMPUTATIONS = 12
STOCHASTIC_STEPS = 200


class Fit(NamedTuple):
    weights: np.ndarray
    n_iter: int
    converged: bool


@dataclass
class Learner:
    """`codes` has -1 in missing cells, `shares` sum to one, and `penalty` is per unit of share."""

    features: Features
    codes: np.ndarray
    shares: np.ndarray
    penalty: float
    max_iter: int
    tols: tuple[float, float]  # at first, and after PATIENCE iterations
    workers: Workers
    progress: Progress

    def __post_init__(self) -> None:
        self.basis = Basis(self.features, self.codes, self.shares, self.penalty)

    def graph(self, weights: np.ndarray) -> FlatGraph:
        return self.features.layout.graph.with_potentials(self.features.potentials(weights))

    def maximize(self, objective: Objective, start: np.ndarray, least_tol: float = 0.0) -> Fit:
        tight, loose = (max(tol, least_tol) for tol in self.tols)
        steepness, n_iter = np.inf, 0

        def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
            nonlocal steepness
            weights = self.basis.weights(point)
            value, counts = objective(self.graph(weights))
            assert value is not None
            gradient = self.basis.gradient(
                self.penalty * weights - self.features.statistics(counts)
            )
            steepness = abs(gradient).max()
            return self.penalty * (weights * weights).sum() / 2 - value, gradient

        def after_iteration(_: np.ndarray) -> None:
            nonlocal n_iter
            n_iter += 1
            self.progress.advance()
            if n_iter >= PATIENCE and steepness < loose:
                raise StopIteration

        options = {"maxiter": self.max_iter, "maxfun": 20 * self.max_iter, "gtol": tight, "ftol": 0}
        point = self.basis.point(start)
        result = minimize(
            loss, point, jac=True, method="L-BFGS-B", callback=after_iteration, options=options
        )
        # Short of the cap, a line search on an exact objective fails only at rounding's limit.
        converged = result.status != 1 and abs(result.jac).max() <= max(loose, 1e-5)
        return Fit(self.basis.weights(result.x), max(n_iter, 1), bool(converged))

    def pseudolikelihood(self, graph: FlatGraph, states: np.ndarray) -> tuple[float, np.ndarray]:
        def task(rows: tuple[int, int]) -> np.ndarray:
            part = slice(*rows)
            return pseudolikelihood.gradient(
                graph.structure, graph.unary, graph.tables, states[part], self.shares[part]
            )

        cost = 3 * len(graph.unary) + 0.2 * len(graph.tables)
        sums = self.workers.sum(task, split(len(states), cost, len(graph.tables)))
        return sums.item(0), sums[1:]

    def fit_pseudolikelihood(self, rng: np.random.Generator) -> Fit:
        """With missing cells this is stochastic EM: draw them, refit, average the later fits."""
        states, missing = np.maximum(self.codes, 0), self.codes < 0
        objective = partial(self.pseudolikelihood, states=states)
        fits = [Fit(np.zeros(self.features.size), 0, False)]
        if not missing.any():
            return self.maximize(objective, fits[0].weights)
        for _ in range(IMPUTATIONS + round(3 * IMPUTATIONS * missing.mean())):
            graph = self.graph(fits[-1].weights)
            for _ in range(3):
                for start, stop in split(len(states), 40 * graph.structure.n_factors):
                    free = missing[start:stop].view(np.uint8)
                    pseudolikelihood.redraw(
                        graph.structure, graph.unary, graph.tables, states[start:stop], free, rng
                    )
            fits.append(self.maximize(objective, fits[-1].weights, 1e-3))
        weights = np.mean([fit.weights for fit in fits[-IMPUTATIONS // 2 :]], axis=0)
        return Fit(weights, sum(fit.n_iter for fit in fits), fits[-1].converged)

    def fit_likelihood(
        self, make_engine: Callable[[FlatGraph], Engine], rng: np.random.Generator
    ) -> Fit:
        gappy = (self.codes < 0).any(axis=1)
        seen = self.features.layout.graph.count(self.codes[~gappy], self.shares[~gappy])
        patterns, which = np.unique(self.codes[gappy], axis=0, return_inverse=True)
        shares = np.bincount(which.ravel(), self.shares[gappy])
        nothing = np.full((1, self.codes.shape[1]), -1)

        def objective(graph: FlatGraph) -> tuple[float | None, np.ndarray]:
            engine = make_engine(graph)
            if not isinstance(engine, Engine):
                raise ValueError(f"engine must make an Engine from a graph; it made {engine!r}.")
            if isinstance(engine, Gibbs):
                engine.random_state = rng  # new noise at each step
            prior = engine._expect(nothing, np.ones(1))
            given = engine._expect(patterns, shares) if len(patterns) else (np.zeros(0), 0.0)
            counts = seen + given[1] - prior.counts
            if prior.log_partitions is None or given[0] is None:
                return None, counts
            complete = (seen * np.concatenate([graph.unary, graph.tables])).sum()
            return complete + (shares * given[0]).sum() - prior.log_partitions.item(), counts

        start = np.zeros(self.features.size)
        if objective(self.graph(start))[0] is None:
            return self.ascend(objective, self.fit_pseudolikelihood(rng))
        fit = self.maximize(objective, start)
        if fit.converged or fit.n_iter >= self.max_iter or not any(self.tols):
            return fit
        # An approximate log Z can jump between fixed points, which defeats a line search.
        return self.ascend(objective, self.fit_pseudolikelihood(rng))

    def ascend(self, objective: Objective, start: Fit) -> Fit:
        """By gradients alone: steps that shrink as each sign flips, then an average."""
        weights, n_steps = start.weights.copy(), min(self.max_iter, STOCHASTIC_STEPS)
        rates, before = np.full(len(weights), 0.3), np.zeros(len(weights))
        history, gradients = [], []
        for _ in range(n_steps):
            gradient = (
                self.features.statistics(objective(self.graph(weights))[1]) - self.penalty * weights
            )
            rates = np.clip(rates * np.where(gradient * before > 0, 1.1, 0.8), 0.01, 3)
            weights, before = weights + rates * gradient, gradient
            history.append(weights)
            gradients.append(gradient)
            self.progress.advance()
        late = np.array(gradients[n_steps // 2 :])
        converged = (
            abs(late.mean(axis=0)) <= self.tols[1] + 5 * late.std(axis=0) / len(late) ** 0.5
        ).all()
        return Fit(
            np.mean(history[n_steps // 2 :], axis=0), n_steps, bool(converged) and len(late) >= 20
        )
