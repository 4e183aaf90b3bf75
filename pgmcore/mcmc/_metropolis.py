"""Adaptive Metropolis (Haario, Saksman and Tamminen, 2001), or a user's own proposal."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import LinAlgError, cho_factor, cho_solve, solve_triangular

from pgmcore._checks import check_finite, locate
from pgmcore._kernels.density import Density
from pgmcore._kernels.metropolis import DEGREES, Walker
from pgmcore.mcmc._kernel import BlockState, Kernel

Proposal = Callable[[np.ndarray, np.random.Generator], tuple[ArrayLike, float]]
BATCH = 1024  # steps drawn at a time, after warm-up
QUADRATIC_SIZES = range(5, 51)  # below, the draws tell the shape; above, the fit is too costly


@dataclass(frozen=True)
class Metropolis(Kernel):
    """Metropolis-Hastings. By default, Gaussian steps whose size and shape warm-up tunes.

    Warm-up also tries leaps: independent draws from a Student t fitted to the chain. Where they
    are often accepted, as in any roughly Gaussian posterior, half of the moves are leaps.

    Parameters
    ----------
    scale : float or array-like, optional
        The first steps' standard deviation. The default comes from the density around the start.
        A coordinate with bounds steps on its log or logit scale.
    adapt : bool
        Tune during warm-up. The kernel is always fixed afterwards.
    proposal : callable, optional
        `proposal(x, rng)` returns a new point and log q(x | new) - log q(new | x), which is zero
        if the proposal is symmetric. It replaces the Gaussian steps, and is not tuned.
    """

    scale: ArrayLike | None = None
    adapt: bool = True
    proposal: Proposal | None = None

    statistics = ("log_density", "acceptance")

    @property
    def transforms_bounds(self) -> bool:
        return self.proposal is None

    def default_warmup(self, size: int) -> int:
        return max(1000, 500 * size)

    def start(
        self, density: Density, position: np.ndarray, warmup: int, rng: np.random.Generator
    ) -> BlockState:
        if self.proposal is not None:
            if not callable(self.proposal):
                raise ValueError(f"proposal must be callable; got {self.proposal!r}.")
            return OwnProposal(Walker(density, position), self.proposal, rng)
        if self.scale is None:
            scales = probe(density, position) * 2.38 / len(position) ** 0.5
        else:
            scales = check_finite(
                "scale", self.scale, position.shape if np.ndim(self.scale) else ()
            )
            if scales.min() <= 0:
                raise ValueError(
                    f"scale must be positive, but {locate('scale', scales, scales <= 0)}."
                )
        root = np.diag(np.broadcast_to(scales, position.shape))
        return RandomWalk(Walker(density, position), root, warmup if self.adapt else 0, rng)


def probe(density: Density, position: np.ndarray) -> np.ndarray:
    """For each coordinate, a step that changes the log-density by about a half."""
    centre, scales = density(position), np.maximum(abs(position) / 16, 1.0)

    def too_far(axis: int) -> bool:
        step = scales[axis] * (np.arange(len(position)) == axis)
        return min(abs(density(position + sign * step) - centre) for sign in (1, -1)) > 0.5

    for axis in range(len(position)):
        shrinking = too_far(axis)
        for _ in range(60):
            scales[axis] *= 0.5 if shrinking else 2.0
            if too_far(axis) != shrinking:
                break
    return scales


class RandomWalk:
    """`root` shapes the steps. `leap_share` of the moves are leaps, from `centre` by `spread`."""

    batch: list[np.ndarray]  # the moves, log-uniforms and kinds that are drawn but not yet used

    def __init__(
        self, walker: Walker, root: np.ndarray, n_tuned: int, rng: np.random.Generator
    ) -> None:
        self.walker, self.root, self.rng = walker, root, rng
        self.history, self.age = np.empty((n_tuned, len(root) + 2)), 0
        self.leapt = np.zeros(n_tuned, dtype=bool)
        self.centre, self.spread, self.leap_share = np.zeros(len(root)), 0.0, 0.0
        self.next_fit = n_tuned / 8
        self.before_fit: tuple | None = None  # the shape that a quadratic has replaced
        self.target = 0.234 + 0.206 / len(root)  # from 0.44 in one dimension
        self.draw_batch()

    def place(self, position: np.ndarray) -> None:
        self.walker.place(position)

    def advance(self, out: np.ndarray, warming: bool) -> None:
        while len(out):
            if not len(self.batch[0]):
                self.draw_batch()
            n, tuning = min(len(out), len(self.batch[0])), self.age < len(self.history)
            moves, log_uniforms, leaps = (part[:n] for part in self.batch)
            target = self.target if tuning else 0.0
            self.walker.walk(moves, log_uniforms, leaps.view(np.uint8), out[:n], target, self.age)
            if tuning:
                self.history[self.age : self.age + n] = out[:n]
                self.leapt[self.age : self.age + n] = leaps
                self.age += n
            out, self.batch = out[n:], [part[n:] for part in self.batch]

    def draw_batch(self) -> None:
        n_tuned, D, size = len(self.history), len(self.root), BATCH
        if self.age < n_tuned:
            size = min(n_tuned - self.age, max(20 + 5 * D, self.age // 10))
            if 0 < self.age < 0.9 * n_tuned:  # the last tenth tunes the scale and judges the leaps
                self.reshape()
            is_ready = self.before_fit or (self.spread and self.age > n_tuned / 2)
            self.leap_share = 0.3 if is_ready else 0.0
        elif self.leap_share:
            late = slice(int(0.8 * n_tuned), None)
            accepted = self.history[late, -1][self.leapt[late]]
            self.leap_share = 0.5 if accepted.sum() > 0.2 / D**0.5 * len(accepted) else 0.0
        moves = self.rng.standard_normal((size, D)) @ self.root.T
        leaps = self.rng.random(size) < self.leap_share
        stretches = self.spread * np.sqrt(DEGREES / self.rng.chisquare(DEGREES, (leaps.sum(), 1)))
        moves[leaps] = self.centre + stretches * moves[leaps]
        self.batch = [moves, -self.rng.standard_exponential(size), leaps]

    def warm_up_again(self) -> bool:
        n, D = len(self.history), len(self.root)
        if not n:
            return False
        middle, late = self.history[n // 3 : n // 2], self.history[n // 2 :]
        rise = late[len(late) // 2 :, D].mean() - middle[:, D].mean()
        whitened = late[:, :D] @ invert(self.root).T
        sizes = np.linalg.eigvalsh(np.atleast_2d(np.cov(whitened.T)))
        step = self.walker.scale**2 * D  # about 5 times the variance, once the shape is right
        if rise < 1 + D**0.5 and sizes[-1] < 5 * D**0.5 * sizes[0] and sizes[-1] < 3 * step:
            return False
        self.age, self.leap_share, self.spread = 0, 0.0, 0.0
        self.next_fit, self.before_fit = n / 8, None
        self.draw_batch()
        return True

    def reshape(self) -> None:
        """Learn from the later two thirds of the draws so far.

        In many dimensions their log-densities tell the shape long before their spread does. A
        quadratic fitted to those is kept for as long as its leaps are often accepted.
        """
        if self.before_fit:
            last = np.flatnonzero(self.leapt[: self.age])[-max(30, self.age // 40) :]
            if self.history[last, -1].mean() < 0.35:
                self.root, self.walker.scale = self.before_fit
                self.before_fit, self.spread = None, 0.0
        recent, D = self.history[self.age // 3 : self.age], len(self.root)
        centre = recent[:, :D].mean(axis=0)
        # In the current steps' own coordinates, where the target is already about round.
        deviations = (recent[:, :D] - centre) @ invert(self.root).T
        if D in QUADRATIC_SIZES and self.next_fit <= self.age < 0.75 * len(self.history):
            self.next_fit = 1.6 * self.age
            if fit := fit_quadratic(deviations, recent[:, D]):
                self.before_fit = self.before_fit or (self.root, self.walker.scale)
                self.adopt(centre + self.root @ fit[0], fit[1], 1.0)
                self.walker.scale = 2.38 * self.spread / D**0.5
        if not self.before_fit and (n_moves := recent[:, -1].sum()) > 2:
            covariance = deviations.T @ deviations / len(recent)
            self.adopt(centre, covariance, n_moves / (n_moves + 5 * D * D))

    def adopt(self, centre: np.ndarray, covariance: np.ndarray, trust: float) -> None:
        """Move the shape toward a covariance, which is in the current steps' coordinates."""
        if 0 < (size := np.trace(covariance) / len(centre)) < np.inf:
            self.root = self.root @ np.linalg.cholesky(
                trust * covariance / size + (1 - trust) * np.eye(len(centre))
            )
            self.centre, self.spread = centre, size**0.5
            self.walker.aim(centre, invert(self.spread * self.root))


def fit_quadratic(points: np.ndarray, logs: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """The mean and covariance of the Gaussian whose log-density is closest to `logs`, if any is."""
    D, moved = points.shape[1], np.flatnonzero(np.diff(logs))
    rows, columns = np.tril_indices(D)
    n_terms = 1 + D + len(rows)
    if len(moved) < 2 * n_terms:
        return None
    chosen = moved[:: len(moved) // (8 * n_terms) + 1]
    points, logs = points[chosen], logs[chosen] - logs[chosen].mean()
    with np.errstate(all="ignore"), suppress(LinAlgError, ValueError):
        design = np.column_stack([np.ones(len(logs)), points, points[:, rows] * points[:, columns]])
        terms = cho_solve(cho_factor(design.T @ design), logs @ design)
        if ((logs - design @ terms) ** 2).sum() < 0.1 * (len(logs) - n_terms):
            half = np.zeros((D, D))
            half[rows, columns] = -terms[1 + D :]
            covariance = cho_solve(cho_factor(half + half.T), np.eye(D))
            if np.linalg.cond(covariance) < 1e10:
                return covariance @ terms[1 : 1 + D], covariance
    return None


def invert(root: np.ndarray) -> np.ndarray:
    return solve_triangular(root, np.eye(len(root)), lower=True, check_finite=False)


@dataclass
class OwnProposal:
    walker: Walker
    proposal: Proposal
    rng: np.random.Generator

    def __post_init__(self) -> None:
        self.judge = self.rng.spawn(1)[0]

    def place(self, position: np.ndarray) -> None:
        self.walker.place(position)

    def advance(self, out: np.ndarray, warming: bool) -> None:
        self.walker.follow(self.propose, self.rng, -self.judge.standard_exponential(len(out)), out)

    def warm_up_again(self) -> bool:
        return False

    def propose(self, position: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, float]:
        result = self.proposal(position, rng)
        if not isinstance(result, tuple) or len(result) != 2:
            raise ValueError("proposal must return (new point, log q(x | new) - log q(new | x)).")
        log_ratio = np.asarray(result[1], dtype=float)
        if log_ratio.size != 1 or not log_ratio < np.inf:
            raise ValueError(
                f"The proposal's log-ratio must be one number, finite or -inf; got {result[1]}."
            )
        return check_finite(
            "The proposed point", np.atleast_1d(result[0]), position.shape
        ), log_ratio.item()
