"""Fitting the weights of a field: the penalties, the optimisers and the starts."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pgmcore._progress import Progress
from pgmcore._threads import Workers
from pgmcore.graph._flat import FlatGraph
from pgmcore.inference import Engine
from pgmcore.mrf._features import Features
from pgmcore.mrf._objectives import (
    Objective,
    likelihood,
    persistent_likelihood,
    pseudolikelihood_of,
)
from pgmcore.mrf._quasi_newton import Loss, descend

PATIENCE = 100
IMPUTATIONS = 12
STOCHASTIC_STEPS = 200
# Persistent chains' first step, in log-potential: from the pseudolikelihood's fit, and from afar.
NEAR_STEP, FAR_STEP = 0.01, 0.5
LEAST_NOISY_TOL = 0.02


class Fit(NamedTuple):
    weights: np.ndarray
    n_iter: int
    converged: bool


@dataclass
class Learner:
    """`codes` has -1 in missing cells, `shares` sum to one, and penalties are per unit of share.

    `counts`, one for each potential, can stand in for the rows.
    """

    features: Features
    codes: np.ndarray
    shares: np.ndarray
    penalty: float
    max_iter: int
    tols: tuple[float, float]  # at first, and after PATIENCE iterations
    workers: Workers
    progress: Progress
    rng: np.random.Generator
    counts: np.ndarray | None = None

    def __post_init__(self) -> None:
        self.basis = self.features.basis(self.codes, self.shares, self.penalty)
        self.l1 = np.zeros(self.features.size)  # for each weight; infinity holds it at zero
        self.has_hidden = len(self.codes) > 0 and bool((self.codes.max(axis=0) < 0).any())
        self.start = np.zeros(self.features.size)
        if self.has_hidden:  # zero is a saddle
            noise = self.rng.normal(0, 0.1, self.features.size) * self.features.joins
            self.start = self.basis.weights(noise * self.features.units / self.basis.scales)

    def maximize(self, objective: Objective, start: np.ndarray, least_tol: float = 0.0) -> Fit:
        """By L-BFGS, in the coordinates of the basis."""
        tight, loose = (max(tol, least_tol) for tol in self.tols)
        basis, held, sparse = self.basis, self.l1 == np.inf, self.l1 > 0
        start, zeros = np.where(held, 0, start), np.zeros(len(start))
        first = np.where(sparse, start / basis.scales, 0)

        def weights_at(point: np.ndarray) -> np.ndarray:
            weights = start + basis.weights(point - first)
            return np.where(sparse, basis.scales * point, weights)  # zero stays exact

        def smooth(point: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = objective(weights := weights_at(point))
            assert value is not None
            own = np.where(held, 0, basis.gradient(self.penalty * weights - gradient))
            return self.penalty * (weights * weights).sum() / 2 - value, own

        if not len(start):
            return Fit(start, 1, True)
        l1 = np.where(held, 0, self.l1) * basis.scales
        loss = Loss(smooth, zeros, zeros, l1 if l1.any() else None, self.workers)
        for n_iter, point in enumerate(descend(loss, first)):
            steepness = abs(point.slope).max()
            converged = steepness <= (tight if n_iter < PATIENCE else loose)
            if converged or n_iter == self.max_iter:
                break
            self.progress.advance()
        else:  # a line search on an exact objective fails only at rounding's limit
            converged = steepness <= max(loose, 1e-5)
        return Fit(weights_at(point.weights), max(n_iter, 1), bool(converged))

    def select(self, fit: Callable[[], Fit], n_rows: float, repeats: int) -> Fit:
        """The adaptive lasso (Zou, 2006), and then a fit of what it keeps, without L1.

        The first pass shrinks each weight by two standard errors. The second drops those whose
        z-score z has about z (z - 2) < 2 log(number of candidates). The objective counts each
        clique `repeats` times.
        """
        joins = self.features.joins
        self.l1 = joins * 2 * repeats / (self.basis.scales * n_rows**0.5)
        self.start = (rough := fit()).weights
        with np.errstate(divide="ignore"):
            level = 2 * np.log(max(joins.sum(), 10)) * repeats / n_rows
            self.l1 = np.where(joins, level / abs(rough.weights), 0)
        self.start = (sharp := fit()).weights
        self.l1 = np.where(joins & (sharp.weights == 0), np.inf, 0)
        last = fit()
        n_iter = rough.n_iter + sharp.n_iter + last.n_iter
        return Fit(last.weights, n_iter, rough.converged and sharp.converged and last.converged)

    def fit_pseudolikelihood(self) -> Fit:
        """With missing cells this is stochastic EM: draw them, refit, average the later fits."""
        states, missing = np.maximum(self.codes, 0), self.codes < 0
        fits = [Fit(self.start, 0, False)]

        def refit(least_tol: float) -> Fit:
            objective = pseudolikelihood_of(self.features, states, self.shares, self.workers)
            return self.maximize(objective, fits[-1].weights, least_tol)

        if not missing.any():
            return refit(0)
        for _ in range(IMPUTATIONS + round(3 * IMPUTATIONS * missing.mean())):
            for _ in range(3):
                self.features.redraw(fits[-1].weights, states, missing, self.rng)
            fits.append(refit(1e-3))
        late = np.array([fit.weights for fit in fits[-IMPUTATIONS // 2 :]])
        weights = np.where((late == 0).mean(axis=0) >= 0.5, 0, late.mean(axis=0))
        return Fit(weights, sum(fit.n_iter for fit in fits), fits[-1].converged)

    def fit_likelihood(self, make_engine: Callable[[FlatGraph], Engine]) -> Fit:
        objective = likelihood(self.features, *self.parted(), make_engine, self.rng)
        if objective(self.start)[0] is None:
            return self.ascend(objective)
        fit = self.maximize(objective, self.start)
        if fit.converged or fit.n_iter >= self.max_iter or not any(self.tols) or self.l1.any():
            return fit
        # An approximate log Z can jump between fixed points, which defeats a line search.
        return self.ascend(objective)

    def fit_persistent(self) -> Fit:
        """Steps of a falling size, each over its gradient's running magnitude."""
        objective = persistent_likelihood(self.features, *self.parted(), self.rng)
        basis, squares = self.basis, np.zeros(self.features.size)
        far = min(FAR_STEP, 10 / self.features.size**0.5)  # many weights' noise adds up
        first = far if self.has_hidden or not len(self.codes) else NEAR_STEP

        def step(number: int, gradient: np.ndarray) -> np.ndarray:
            own = basis.gradient(gradient)
            squares[:] += (own * own - squares) / min(number + 1, 100)
            size = first * (1 - number / self.max_iter) ** 2 * self.features.units
            return basis.weights(size * own / (np.sqrt(squares) + LEAST_NOISY_TOL) / basis.scales)

        return self.follow(objective, step, self.max_iter, LEAST_NOISY_TOL)

    def ascend(self, objective: Objective) -> Fit:
        """Steps that shrink as each sign flips."""
        rates, before = np.full(self.features.size, 0.3), np.zeros(self.features.size)

        def step(_: int, gradient: np.ndarray) -> np.ndarray:
            rates[:] = np.clip(rates * np.where(gradient * before > 0, 1.1, 0.8), 0.01, 3)
            before[:] = gradient
            return rates * gradient * self.features.units**2

        return self.follow(objective, step, min(self.max_iter, STOCHASTIC_STEPS))

    def follow(
        self,
        objective: Objective,
        step: Callable[[int, np.ndarray], np.ndarray],
        n_steps: int,
        least_tol: float = 0.0,
    ) -> Fit:
        """By gradients alone, from the pseudolikelihood's fit if there is one.

        The result is the second half's average. It has converged if the gradient's is only noise:
        for each weight, and along the way that the first half came, where small slopes add up.
        """
        if self.l1.any():
            raise ValueError("l1 needs the exact, Bethe or pseudolikelihood method, not a sampler.")
        usable = len(self.codes) and not self.has_hidden
        start = weights = self.fit_pseudolikelihood().weights if usable else self.start
        total, means, n_late = 0 * start, np.zeros((2, len(start) + 1)), n_steps - n_steps // 2
        for number in range(n_steps):
            if number == n_steps // 2:
                way = weights - start
            gradient = objective(weights)[1] - self.penalty * weights
            weights = weights + step(number, gradient)
            if number >= n_steps // 2:
                slopes = np.append(gradient * self.features.units, (gradient * way).sum())
                total += weights
                means += np.array([slopes, slopes * slopes]) / n_late
            self.progress.advance()
        errors = np.sqrt(np.maximum(means[1] - means[0] ** 2, 0) / n_late)
        # Noise in the first half's end makes the way seem too long, so only a rise counts there.
        slopes = np.append(abs(means[0, :-1]), means[0, -1])
        converged = (slopes <= max(self.tols[1], least_tol) + 5 * errors).all()
        return Fit(total / n_late, n_steps, bool(converged) and n_late >= 20)

    def parted(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The incomplete rows and their shares, and the others' count of each potential."""
        gappy, seen = (self.codes < 0).any(axis=1), self.counts
        if seen is None:
            seen = self.features.template.count(self.codes[~gappy], self.shares[~gappy])
        return self.codes[gappy], self.shares[gappy], seen
