"""Fitting rows whose swings dwarf their noise, such as those that grow a millionfold.

Their variances say nothing of the noise, so starts and floors come from residuals. Those are found
from the rows themselves, as their products would lose half the digits.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pgmcore._arrays import spread_sample
from pgmcore.statespace._series import Series
from pgmcore.statespace._starts import NOISE_SHARE, lagged, summarize
from pgmcore.statespace._system import ROUNDING, System, inverse_root, symmetric

STEEP = 0.03  # the noise's share of a standard deviation, below which rows count as steep
EXACT = 1e-13  # and below which it is only rounding
N_LAGS, MOST_WINDOWS = 4, 256

Start = dict[str, np.ndarray]


def steep_start(series: Series, weights: np.ndarray, n: int) -> Start | None:
    """A regression of principal components on the row before. None unless the rows are steep."""
    summary, p = summarize(series, weights), series.y.shape[1]
    deviations = np.sqrt(summary.variances)
    rows = lagged((series.y - summary.means) / deviations, series.steps, n, np.nan)
    later, roots, firsts = whole_rows(rows, series, weights)
    if len(later) < 4 * (n + 1):
        return None
    middle = (roots**2 * rows[later]).sum(axis=0)
    _, sizes, axes = np.linalg.svd(roots * (rows[later] - middle), full_matrices=False)
    if sizes[n - 1] <= EXACT * max(sizes[0], 1):
        return None
    states, C = (rows - middle) @ axes[:n].T / sizes[:n], (axes[:n].T * sizes[:n])[:p]
    before = np.column_stack([states[later - 1], np.ones(len(later))])
    slopes = np.linalg.lstsq(roots * before, roots * states[later])[0]
    A, surprises = slopes[:n].T, roots * (states[later] - before @ slopes)
    _, shocks, turn = np.linalg.svd(surprises, full_matrices=False)
    if not EXACT < shocks[-1] < STEEP:
        return None
    missed = roots * (rows[later, :p] - middle[:p] - states[later] @ C.T)
    origin = np.linalg.lstsq(np.eye(n) - A, slopes[n])[0]  # from which there is no intercept
    shrink, stretch = turn / shocks[:, None], turn.T * shocks
    return {
        "transition": shrink @ A @ stretch,
        "transition_cov": np.eye(n),
        "observation": deviations[:, None] * C @ stretch,
        "observation_cov": noise_of(missed * deviations, surprises @ C.T * deviations, deviations),
        "observation_offset": summary.means + deviations * (middle[:p] + C @ origin),
    } | initial((states[firsts] - origin) @ shrink.T, weights[firsts], np.ones(n))


def steep_dynamics(series: Series, weights: np.ndarray, C: np.ndarray) -> Start | None:
    """The same for a given observation, if each row determines its state."""
    later, roots, firsts = whole_rows(series.y, series, weights)
    if C.ndim > 2 or len(later) < 4 * (C.shape[1] + 1):
        return None
    deviations = np.sqrt(summarize(series, weights).variances)
    seen = C / deviations[:, None]
    sizes = np.linalg.norm(seen, axis=0)
    if not sizes.all() or np.linalg.matrix_rank(seen / sizes) < len(sizes):
        return None
    states = series.y / deviations @ np.linalg.pinv(seen / sizes).T
    A = np.linalg.lstsq(roots * states[later - 1], roots * states[later])[0].T
    surprises = roots * (states[later] - states[later - 1] @ A.T)
    shocks = np.linalg.norm(surprises, axis=0)
    if not EXACT < shocks.min() < STEEP:
        return None
    states, surprises, variances = states / sizes, surprises / sizes, (shocks / sizes) ** 2
    missed = roots * (series.y[later] - states[later] @ C.T)
    return {
        "transition": A * sizes / sizes[:, None],
        "transition_cov": np.diag(variances),
        "observation_cov": noise_of(missed, surprises @ C.T, deviations),
    } | initial(states[firsts], weights[firsts], variances)


def whole_rows(rows: np.ndarray, series: Series, weights: np.ndarray) -> tuple[np.ndarray, ...]:
    """Of rows without holes: those after another, their weights' roots, each sequence's first."""
    whole = np.flatnonzero(~np.isnan(rows).any(axis=1))
    later = whole[1:][(np.diff(whole) == 1) & (series.steps[whole[1:]] > 0)]
    firsts = np.unique(series.offsets.searchsorted(whole, "right"), return_index=True)[1]
    return later, np.sqrt(weights[later] / weights[later].sum())[:, None], whole[firsts]


def noise_of(missed: np.ndarray, surprises: np.ndarray, deviations: np.ndarray) -> np.ndarray:
    """What the states miss of the rows, and a share of what their own noise adds to them."""
    variances = (missed**2).sum(axis=0) + NOISE_SHARE * (surprises**2).sum(axis=0)
    return np.diag(np.where(variances > (EXACT * deviations) ** 2, variances, deviations**2))


def initial(states: np.ndarray, weights: np.ndarray, variances: np.ndarray) -> Start:
    mean = np.average(states, axis=0, weights=weights)
    spread = np.average((states - mean) ** 2, axis=0, weights=weights)
    return {"initial_mean": mean, "initial_cov": np.diag(variances + spread)}


def with_unit_noise(system: System) -> System:
    """The same model, of states in whose units the transition's noise is the identity."""
    shrink = inverse_root(system.transition_cov, ROUNDING).T
    stretch = np.linalg.inv(shrink)
    return replace(
        system,
        transition=shrink @ system.transition @ stretch,
        transition_cov=np.eye(system.n_states),
        transition_input=shrink @ system.transition_input,
        observation=system.observation @ stretch,
        initial_mean=shrink @ system.initial_mean,
        initial_cov=symmetric(shrink @ system.initial_cov @ shrink.T),
    )


def noise_shares(series: Series) -> np.ndarray:
    """How much of each steep column's squared steps its last few values leave unexplained.

    For any other column, it is one.
    """
    shares, ends = np.ones(series.y.shape[1]), np.flatnonzero(series.steps >= N_LAGS)
    ends = ends[spread_sample(len(ends), None, MOST_WINDOWS)[0]]
    for c, column in enumerate(series.y.T):
        windows = column[ends[:, None] - np.arange(N_LAGS + 1)]
        windows = windows[~np.isnan(windows).any(axis=1)]
        if len(windows) >= 4 * N_LAGS:
            centred = windows - windows.mean(axis=0)
            noise = abs(np.linalg.qr(centred[:, ::-1]).R[-1, -1])
            steps = np.linalg.norm(windows[:, 0] - windows[:, 1])
            if EXACT * np.linalg.norm(windows[:, 0]) < noise < STEEP * steps:
                shares[c] = (noise / steps) ** 2
    return shares
