"""Starting values that follow the data's units and origin."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pgmcore.statespace._series import Series
from pgmcore.statespace._system import pseudo_inverse

NOISE_SHARE = 0.1  # of a variance, which a start always leaves to noise


class Summary(NamedTuple):
    """Of each column. Variances are positive, even for a constant column."""

    means: np.ndarray
    variances: np.ndarray
    step_variances: np.ndarray  # half the mean squared change per step, from one value to the next


def weighted_mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Of each column's numbers, or 0 if it has none."""
    totals = weights @ ~np.isnan(values)
    return weights @ np.nan_to_num(values) / np.where(totals > 0, totals, 1)


def summarize(series: Series, weights: np.ndarray) -> Summary:
    y = series.y
    first = np.nan_to_num(y[np.isnan(y).argmin(axis=0), np.arange(y.shape[1])])
    means = first + weighted_mean(y - first, weights)  # exact for a constant column
    variances = weighted_mean((y - means) ** 2, weights)
    variances = np.where(variances > 0, variances, np.where(means**2 > 0, means**2, 1))
    changes = weighted_mean(np.diff(y, axis=0) ** 2, weights[1:] * (series.steps[1:] > 0)) / 2
    if not changes.all():  # a column may never have two values in a row
        changes = np.where(
            changes > 0, changes, weighted_mean(series.changes().y ** 2, weights) / 2
        )
    return Summary(means, variances, np.where(changes > 0, changes, variances))


def rough_slopes(series: Series, weights: np.ndarray) -> np.ndarray:
    """Each column's regression on the inputs, in changes, so that a drifting level drops out."""
    slopes = []
    for column in series.y.T:
        both = np.column_stack([column, series.inputs])
        both[np.isnan(column)] = np.nan
        changes = np.nan_to_num(replace(series, y=both).changes().y)
        gram = (changes.T * weights) @ changes
        slopes.append(pseudo_inverse(gram[1:, 1:]) @ gram[0, 1:])
    return np.array(slopes)


def default_start(
    series: Series, weights: np.ndarray, n: int, given: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """Regressions on rough states: principal components, or what a given observation implies."""
    summary, weights = summarize(series, weights), weights / weights.sum()
    if "observation" in given:
        return start_from_observation(summary, n, given)
    centred = np.nan_to_num(series.carried - summary.means)
    states = components(centred / np.sqrt(summary.variances), series.steps, weights, n)
    C = (centred.T * weights) @ states
    later = weights[1:] * (series.steps[1:] > 0)
    A = (1 - NOISE_SHARE) * (states[1:].T * later) @ states[:-1]
    unexplained = summary.variances - (1 - NOISE_SHARE) * (C**2).sum(axis=1)
    shocks = np.sqrt(np.maximum(1 - (A**2).sum(axis=1), NOISE_SHARE))
    return {
        "transition": A * shocks / shocks[:, None],
        "transition_cov": np.eye(n),
        "observation": C * shocks,
        "observation_cov": np.diag(np.maximum(unexplained, NOISE_SHARE * summary.variances)),
        "observation_offset": summary.means,
        "initial_cov": np.diag(shocks**-2),
    }


def lagged(rows: np.ndarray, steps: np.ndarray, n: int, absent: float) -> np.ndarray:
    """Each row, beside enough earlier ones to make n columns."""
    lags = range(-(-n // rows.shape[1]))
    return np.hstack(
        [np.where((steps >= lag)[:, None], np.roll(rows, lag, axis=0), absent) for lag in lags]
    )


def components(rows: np.ndarray, steps: np.ndarray, weights: np.ndarray, n: int) -> np.ndarray:
    """Whitened principal components of the rows, beside enough earlier rows to give n."""
    rows = lagged(rows, steps, n, 0)
    gram = (rows.T * weights) @ rows
    # Two standardised columns always have tied loadings, so a slight tilt picks the signs.
    tilt = 1 + 1e-3 / np.arange(1, len(gram) + 1)
    values, vectors = np.linalg.eigh(gram)
    values, vectors = values[: -n - 1 : -1], vectors[:, : -n - 1 : -1]
    vectors = vectors * np.sign(vectors[abs(vectors.T * tilt).argmax(axis=1), np.arange(n)])
    return rows @ vectors / np.sqrt(np.where(values > 1e-12, values, np.inf))


def start_from_observation(
    summary: Summary, n: int, given: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """Each state takes the scale at which it would account for the columns that show it."""
    C = given["observation"].reshape(-1, len(summary.means), n)

    def state_variances(variances: np.ndarray) -> np.ndarray:
        precisions = (1 / variances) @ (C**2).mean(axis=0)
        shown = precisions > 0
        return 1 / np.where(shown, precisions, precisions[shown].mean() if shown.any() else 1)

    offset = given.get("observation_offset", np.zeros(len(summary.means)))
    offset, weighted = offset.reshape(-1, C.shape[1]).mean(axis=0), C.mean(0).T / summary.variances
    mean = pseudo_inverse(weighted @ C.mean(0)) @ weighted @ (summary.means - offset)
    return {
        "transition": (1 - NOISE_SHARE) * np.eye(n),
        "transition_cov": np.diag(state_variances(summary.step_variances)),
        "observation_cov": np.diag(summary.step_variances / 2),
        "initial_mean": mean,
        "initial_cov": np.diag(state_variances(summary.variances)),
    }
