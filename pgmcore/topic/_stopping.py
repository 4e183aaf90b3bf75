"""When a fit is evaluated, and when it stops."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from pgmcore._checks import check_integer, check_real, is_auto, is_whole
from pgmcore._progress import Progress

SWEEPS, MOST_PASSES = 1000, 1000
RELATIVE_TOL = 1e-4  # of the perplexity
STRIDE_TOKENS = 5e6  # between two moves of the progress bar


def perplexity_of(log_probability: float, n_tokens: float) -> float:
    with np.errstate(over="ignore"):
        return float(np.exp(-log_probability / n_tokens))


class Schedule:
    """Runs the iterations of one fit, and keeps the objective whenever it is evaluated."""

    def __init__(self, max_iter: Any, evaluate_every: Any, tol: Any, sampling: bool) -> None:
        if not is_whole(evaluate_every):
            raise ValueError(f"evaluate_every must be an integer; got {evaluate_every!r}.")
        self.every, self.sampling = max(evaluate_every, 0), sampling
        if is_auto(max_iter):
            self.max_iter = SWEEPS if sampling else MOST_PASSES
            self.every = self.every or int(not sampling)
        else:
            self.max_iter = check_integer("max_iter", max_iter, 1)
        self.tol = None if is_auto(tol) else check_real("perp_tol", tol)
        self.stops = bool(self.every) and not sampling and self.tol != 0
        self.history: list[float] = []
        self.n_iter, self.converged = 0, False

    def run(
        self,
        iterate: Callable[[int], None],
        objective: Callable[[], float],
        n_tokens: float,
        verbose: bool | int,
    ) -> None:
        """`iterate(count)` makes that many iterations, which is one unless they are sweeps."""
        stride = 1 + int(STRIDE_TOKENS / n_tokens) if self.sampling else 1
        with Progress(verbose, self.max_iter, "Topics") as progress:
            while self.n_iter < self.max_iter and not self.converged:
                due = self.every - self.n_iter % self.every if self.every else stride
                iterate(count := min(stride, due, self.max_iter - self.n_iter))
                self.n_iter += count
                if self.n_iter == self.max_iter or (self.every and self.n_iter % self.every == 0):
                    self.history.append(objective())
                    self.converged = self.stops and self._has_settled(n_tokens)
                    progress.advance(count, objective=self.history[-1])
                else:
                    progress.advance(count)
        if self.stops and not self.converged:
            warnings.warn(
                f"The perplexity had not settled after {self.max_iter} passes. Raise max_iter or "
                "perp_tol.",
                ConvergenceWarning,
                stacklevel=4,
            )

    def _has_settled(self, n_tokens: float) -> bool:
        """The last change is small, and is not growing as it does while topics are still alike."""
        if len(self.history) < 4:  # the first is of the start
            return False
        before, change = abs(np.diff(self.history[-3:])) / n_tokens
        if change > max(before, 1e-12):
            return False
        if self.tol is None:
            return bool(change < RELATIVE_TOL)
        older, newer = (perplexity_of(own, n_tokens) for own in self.history[-2:])
        return abs(older - newer) < self.tol
