"""The mode of a density, by L-BFGS in coordinates that are rescaled to its curvature."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy.optimize import OptimizeResult, minimize

from pgmcore._kernels.density import Density

MOST_PROBES = 128  # beyond it, coordinates share the differences that measure curvature
MOST_RESTARTS = 20


def climb(
    objective: Callable[[np.ndarray], tuple[float, np.ndarray]], size: int, n_steps: int, tol: float
) -> OptimizeResult:
    """Maximise from the origin. `fun` is minus the gain. Steps to impossible points shrink."""

    def loss(step: np.ndarray) -> tuple[float, np.ndarray]:
        value, slope = objective(step)
        if np.isfinite(value) and np.isfinite(slope).all() and base - value < wall:
            return base - value, -slope
        return wall, np.zeros(size)

    with np.errstate(all="ignore"):
        base, slope = objective(np.zeros(size))
        wall = 10 + 10 * np.linalg.norm(slope)
        options = {"maxiter": n_steps, "gtol": tol, "ftol": 1e-13, "maxcor": 20}
        return minimize(loss, np.zeros(size), jac=True, method="L-BFGS-B", options=options)


def widths(density: Density, point: np.ndarray, guess: np.ndarray) -> np.ndarray:
    """One over the root of each coordinate's curvature; `guess` where there is none."""
    curvature, steps = np.zeros(len(point)), np.maximum(1e-4 * guess, 1e-12 * abs(point))
    with np.errstate(all="ignore"):
        for first in range(min(len(point), MOST_PROBES)):
            some, step = slice(first, None, MOST_PROBES), np.zeros(len(point))
            step[some] = steps[some]
            change = density.differentiate(point - step)[1] - density.differentiate(point + step)[1]
            curvature[some] = change[some] / (2 * step[some])
        found = abs(curvature) ** -0.5
    return np.where((found > 0) & (found < np.inf), np.minimum(found, 1e3 * guess), guess)


def runs_away(density: Density, point: np.ndarray, free: np.ndarray) -> bool:
    """Whether the density never falls along some ray from a point at which it seems level.

    Only the coordinates `free` move. The rays tried are the curvature's axes, and that from zero.
    """
    top, scale = density(point), np.maximum(1e-4 * abs(point[free]), 1e-8)

    def moved(step: np.ndarray) -> np.ndarray:
        new = point.copy()
        new[free] += step
        return new

    def slope(step: np.ndarray) -> np.ndarray:
        return scale * density.differentiate(moved(step))[1][free]

    def is_endless(ray: np.ndarray) -> bool:
        for length in 4.0 ** np.arange(30):
            for step in (length * ray, -length * ray):
                if top - density(moved(-step)) > 1:
                    return all(top - density(moved(far * step)) < 1e-3 for far in (1, 10))
        return False

    rays = [1e-4 * point[free]]
    if len(free) <= MOST_PROBES:
        curvature = np.nan_to_num([slope(-step) - slope(step) for step in np.diag(scale)])
        rays += list(np.linalg.eigh(curvature + curvature.T)[1].T * scale)
    return any(map(is_endless, rays))


def find_mode(density: Density, point: np.ndarray) -> tuple[np.ndarray, bool]:
    """The point that was reached, and whether it is a mode."""
    scale = np.ones(len(point))

    def objective(step: np.ndarray) -> tuple[float, np.ndarray]:
        value, slope = density.differentiate(point + scale * step)
        return value, scale * slope

    for _ in range(MOST_RESTARTS):
        scale = widths(density, point, scale)
        result = climb(objective, len(point), 200, 1e-7)
        point = point + scale * result.x
        if -result.fun < 1e-9 and abs(result.jac).max() < 0.01:
            return point, True
    return point, False
