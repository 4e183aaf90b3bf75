"""Limited-memory BFGS with L2 and L1 penalties: what fits the weights of every discrete field.

SciPy's L-BFGS-B spends several times a tagger's gradient on its own vectors, and has no L1 penalty.
Here the two-loop recursion runs on the inner products of the past steps alone (Chen, Wang and Zhou,
2014), and `_kernels/quasi_newton.pyx` does the rest.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from pgmcore._kernels import quasi_newton as kernel
from pgmcore._threads import Workers, split

MEMORY = 6  # pairs of a step and its change of gradient
SHORTEST = 1e-9  # of a full step
SUFFICIENT = 1e-4  # of the decrease that the slope promises
ROUNDING = 1e-13


class Point(NamedTuple):
    weights: np.ndarray
    value: float
    noise: float  # the rounding error in the value
    gradient: np.ndarray
    slope: np.ndarray
    steepness: float  # the length of the slope


@dataclass
class Loss:
    """smooth(x) - linear @ x + l2 @ x**2 / 2 + l1 @ abs(x), with curvatures of about one.

    `smooth` gives its value and a new array of its gradient, or None where it cannot go.
    """

    smooth: Callable[[np.ndarray], tuple[float, np.ndarray] | None]
    linear: np.ndarray
    l2: np.ndarray
    l1: np.ndarray | None
    workers: Workers

    def __post_init__(self) -> None:
        n_blocks = kernel.count_blocks(len(self.linear))
        self.parts = split(n_blocks, 2 * len(self.linear) / n_blocks)

    def over_parts(self, function: Callable[..., np.ndarray], *arguments: Any) -> np.ndarray:
        return self.workers.sum(partial(function, *arguments), self.parts)

    def at(self, weights: np.ndarray) -> Point | None:
        if (found := self.smooth(weights)) is None:
            return None
        value, gradient = found
        slope = gradient if self.l1 is None else np.empty_like(gradient)
        penalty, gain, square = self.over_parts(
            kernel.penalize, weights, self.linear, self.l2, self.l1, gradient, slope
        )
        noise = ROUNDING * (1 + abs(value) + abs(gain))
        return Point(weights, value - gain + penalty, noise, gradient, slope, square**0.5)


class Curvature:
    """The last few steps, and the inverse Hessian that they imply."""

    def __init__(self, loss: Loss) -> None:
        self.loss = loss
        self.history = kernel.new_history(len(loss.linear), MEMORY)
        self.pairs: list[int] = []  # oldest first
        self.on_changes = np.zeros((MEMORY, 2 * MEMORY))  # [pair, row of the history]
        self.on_slope = np.zeros(2 * MEMORY)

    def update(self, old: Point, new: Point) -> None:
        pair = self.pairs.pop(0) if len(self.pairs) == MEMORY else len(self.pairs)
        self.pairs.append(pair)
        vectors, n = (new.weights, old.weights, new.gradient, old.gradient), 2 * len(self.pairs)
        self.on_changes[pair, :n], self.on_slope[:n] = self.loss.over_parts(
            kernel.remember, self.history, n, pair, *vectors, new.slope
        )
        self.on_changes[:, 2 * pair + 1] = self.on_changes[pair, 1::2]
        bend, square = self.on_changes[pair, 2 * pair : 2 * pair + 2]
        if not bend > 1e-12 * square > 0:
            self.pairs.clear()

    def direction(self, here: Point) -> tuple[np.ndarray, float]:
        """The quasi-Newton step, as amounts of the history's rows and of the downhill slope."""
        amounts, products = np.zeros(2 * MEMORY), self.on_changes
        if not self.pairs:
            return amounts[:0], 1 / max(1, 3 * here.steepness)
        bends = products[:, ::2].diagonal()
        for p in reversed(self.pairs):
            along = amounts[1::2] @ products[:, 2 * p] - self.on_slope[2 * p]
            amounts[2 * p + 1] = -along / bends[p]
        firsts, last = -amounts[1::2], self.pairs[-1]
        rate = bends[last] / products[last, 2 * last + 1]
        amounts *= rate
        for p in self.pairs:
            along = amounts @ products[p] - rate * self.on_slope[2 * p + 1]
            amounts[2 * p] = firsts[p] - along / bends[p]
        return amounts[: 2 * len(self.pairs)], rate

    def search(self, here: Point) -> Point | None:
        """Backtrack along the direction until the value falls enough."""
        loss, (amounts, rate), length = self.loss, self.direction(here), 1.0
        while length > SHORTEST:
            weights = np.empty_like(here.weights)
            move = self.history, length * amounts, length * rate
            descent = loss.over_parts(
                kernel.advance, *move, here.weights, here.slope, loss.l1, weights
            ).item()
            if descent >= 0 or (there := loss.at(weights)) is None:
                length /= 4
                continue
            rise = there.value - here.value
            if rise <= SUFFICIENT * descent + here.noise:
                return there
            length *= min(0.5, max(0.1, descent / (descent - rise) / 2))
        return None


def descend(loss: Loss, start: np.ndarray) -> Iterator[Point]:
    """The start and then each iteration's point, until not even the slope leads down."""
    here, curvature = loss.at(start), Curvature(loss)
    while here is not None:
        yield here
        there = curvature.search(here)
        if there is None and curvature.pairs:
            curvature.pairs.clear()
            there = curvature.search(here)
        if there is not None:
            curvature.update(here, there)
        here = there
