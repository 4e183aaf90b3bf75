"""The E-step: what the smoothed states say of each equation, as a regression.

An equation's residual r is its left side less its current prediction, and its regressors z are the
state about a centre, the inputs, and 1. Its statistics are the expected sum of [r, z] [r, z]'.
Residuals keep their digits where the data's own second moments would cancel.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pgmcore.statespace._series import Series
from pgmcore.statespace._system import System, apply, pseudo_inverse, spectrum, transposed

BLOCK = 2**19  # numbers in a temporary array with a matrix for each row
REGULAR = 1e-4  # the least eigenvalue of correlations whose inverse keeps enough digits


class Smoothed(NamedTuple):
    means: np.ndarray
    covariances: np.ndarray
    crosses: np.ndarray  # of each state with the one before


def total(weights: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    return np.einsum("t,tij->ij", weights, matrices)


def product_sum(
    weights: np.ndarray, left: np.ndarray, matrices: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The weighted sums of L M and of L M L'. There is one L, or one for each M."""
    if left.ndim == 2:
        half = left @ total(weights, matrices)
        return half, half @ left.T
    halves = left @ matrices
    return total(weights, halves), total(weights, halves @ transposed(left))


def assemble(
    weights: np.ndarray,
    residuals: np.ndarray,
    regressors: tuple[np.ndarray, np.ndarray],
    doubt: tuple[np.ndarray, np.ndarray, np.ndarray],
) -> np.ndarray:
    """`doubt` is the summed covariance of r, of r with the state, and of the state."""
    rows = np.concatenate([residuals, *regressors, np.ones((len(weights), 1))], axis=1)
    moments = (rows.T * weights) @ rows
    d, n = doubt[1].shape
    moments[:d, :d] += doubt[0]
    moments[:d, d : d + n] += doubt[1]
    moments[d : d + n, :d] += doubt[1].T
    moments[d : d + n, d : d + n] += doubt[2]
    return moments


def transition_moments(
    system: System, series: Series, states: Smoothed, weights: np.ndarray, centre: np.ndarray
) -> np.ndarray:
    steps, inputs = series.steps[1:], series.inputs[1:]
    weights, A = weights[1:] * (steps > 0), system.at("transition", steps)
    before, spread = states.means[:-1], states.covariances[:-1]
    residuals = states.means[1:] - apply(A, before) - system.shift("transition", steps, inputs)
    carried, twice_carried = product_sum(weights, A, spread)
    crosses = total(weights, states.crosses[1:])
    shared = A @ crosses.T if A.ndim == 2 else total(weights, A @ transposed(states.crosses[1:]))
    own = total(weights, states.covariances[1:]) - shared - shared.T + twice_carried
    doubt = own, crosses - carried, total(weights, spread)
    return assemble(weights, residuals, (before - centre, inputs), doubt)


def observation_moments(
    system: System, series: Series, states: Smoothed, weights: np.ndarray, centre: np.ndarray
) -> np.ndarray:
    """Wholly missing rows are left out. In the others, missing noise is regressed on the rest."""
    steps, p = series.steps, system.n_columns
    C, missing = system.at("observation", steps), np.isnan(series.y)
    residuals = series.y - system.predict(states.means, steps, series.inputs)
    residuals[missing] = 0
    n_missing = missing @ np.ones(p)
    weights = weights * (n_missing < p)
    loaded, own = product_sum(weights * (n_missing == 0), C, states.covariances)
    for rows, R, gains in noise_gains(system, steps, missing):
        residuals[rows] = apply(gains, residuals[rows])
        loadings = gains @ system.at("observation", steps[rows])
        half, whole = product_sum(weights[rows], loadings, states.covariances[rows])
        loaded, own = loaded + half, own + whole + noise_left(weights[rows], R, gains)
    doubt = own, -loaded, total(weights, states.covariances)
    return assemble(weights, residuals, (states.means - centre, series.inputs), doubt)


def noise_left(weights: np.ndarray, R: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """The weighted sum of the noise's covariances, given its observed entries."""
    if R.ndim == 2:
        return weights.sum() * R - total(weights, gains) @ R
    return total(weights, R - gains @ R)


def noise_gains(
    system: System, steps: np.ndarray, missing: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Blocks of partly missing rows, with their noise covariance and their gains.

    A row's gain takes the noise of its observed entries to the mean of all its noise.
    """
    if not np.count_nonzero(missing):
        return
    p = system.n_columns
    holed, size = np.flatnonzero(missing @ np.ones(p) % p), BLOCK // p**2 + 1
    for rows in (holed[start : start + size] for start in range(0, len(holed), size)):
        R, seen = system.at("observation_cov", steps[rows]), ~missing[rows]
        if not (R * (1 - np.eye(p))).any():
            yield rows, R, seen[:, None] * np.eye(p)
            continue
        patterns = np.arange(len(rows))
        if R.ndim == 2:
            deviations, values, _ = spectrum(R)
            if values[0] > REGULAR:
                yield rows, R, regular_gains(R, deviations, missing[rows])
                continue
            seen, patterns = np.unique(seen, axis=0, return_inverse=True)
        gains = R @ pseudo_inverse(R * (seen[:, None] & seen[:, :, None]))
        yield rows, R, gains[patterns.ravel()]


def regular_gains(R: np.ndarray, deviations: np.ndarray, missing: np.ndarray) -> np.ndarray:
    """From the precision, of which each row inverts only its missing entries' block."""
    precision = np.linalg.inv(R / deviations / deviations[:, None])
    gains, counts = ~missing[:, None] * np.eye(len(R)), missing.sum(axis=1)
    for count in np.unique(counts):
        rows = np.flatnonzero(counts == count)
        holes = missing[rows].nonzero()[1].reshape(-1, count)
        slopes = np.linalg.solve(precision[holes[..., None], holes[:, None]], -precision[holes])
        units = deviations[holes, None] * ~missing[rows, None] / deviations
        gains[rows[:, None], holes] = slopes * units
    return gains


def initial_moments(
    system: System, series: Series, states: Smoothed, weights: np.ndarray
) -> np.ndarray:
    """Here the only regressor is 1."""
    rows, n = series.offsets[:-1], system.n_states
    nothing = np.empty((len(rows), 0))
    doubt = total(weights[rows], states.covariances[rows]), np.empty((n, 0)), np.empty((0, 0))
    residuals = states.means[rows] - system.initial_mean
    return assemble(weights[rows], residuals, (nothing, nothing), doubt)
