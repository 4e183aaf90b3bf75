"""Filtering, smoothing and drawing: a system and a series, run through the kernels."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import scipy.linalg

from pgmcore._kernels.kalman import KalmanFilter, pitch_for
from pgmcore._kernels.kalman_smoother import KalmanSmoother
from pgmcore._sequences import Sequences
from pgmcore._threads import LONGEST_TASK, Workers
from pgmcore.statespace._results import Forecast, Normals
from pgmcore.statespace._series import Series
from pgmcore.statespace._statistics import noise_gains
from pgmcore.statespace._system import Belief, System, apply, inverse_root, spectrum, transposed

# With this many more columns than states, it pays to collapse the rows first.
WIDE = 12


def row_cost(system: System) -> float:
    """Rough nanoseconds, before the covariances settle."""
    n, p = system.n_states, system.n_columns
    return 50 * (n + p) + 0.15 * (n + p) * (2 * n + p) ** 2


def stride(system: System) -> int:
    """The rows between two looks for Ctrl-C."""
    return max(1, int(LONGEST_TASK / row_cost(system)))


def forward(
    system: System,
    series: Series,
    workers: Workers,
    start: Belief | None = None,
    strict: bool = True,
    **outputs: Any,
) -> KalmanFilter:
    """Fill the kernel's outputs. If `strict`, impossible data raises."""
    start, y, matrices = start or system.start, series.y, system.matrices
    system.require_steps(start.step + series.lengths.max())
    if series.inputs.size or system.transition_offset.any() or system.observation_offset.any():
        steps = series.steps + start.step
        drift = system.shift("transition", steps, series.inputs)
        if drift.any():
            outputs["drift"] = np.broadcast_to(drift, (len(y), system.n_states)).copy()
        y = y - system.shift("observation", steps, series.inputs)
    rest = None
    if can_collapse(system, y):
        matrices, y, rest = collapse(system, y)
    kernel = KalmanFilter(*matrices, *start, y, series.offsets, **outputs)
    for row in range(0, len(y), step := stride(system)):
        workers.poll()
        kernel.advance(min(row + step, len(y)))
    if kernel.overflowed >= 0:
        raise ValueError(
            f"The state of sequence {series.sequence_of(kernel.overflowed)} overflows: "
            "its mean or variance grows beyond 1e308."
        )
    if strict and kernel.impossible >= 0:
        raise series.whole.impossible(series.row_in_whole(kernel.impossible))
    if rest is not None and outputs.get("scores") is not None:
        outputs["scores"] += rest
    return kernel


def can_collapse(system: System, y: np.ndarray) -> bool:
    _, _, C, R, is_singular = system.matrices
    n, p = system.n_states, system.n_columns
    if p < 2 * n + WIDE or is_singular or len(C) > 1 or len(R) > 1 or system.diffuse.any():
        return False
    missing = np.isnan(y)
    return bool((missing == missing[:, :1]).all())


def collapse(system: System, y: np.ndarray) -> tuple[Any, np.ndarray, np.ndarray]:
    """The n columns that hold all that p say of the state, and the log-density of the rest.

    After Jungbacker and Koopman (2015). Returns the kernel's matrices first.
    """
    A, Q, C, R, _ = system.matrices
    n, p = system.n_states, system.n_columns
    whiten = inverse_root(system.observation_cov.reshape(p, p))
    whitened = whiten.T @ C[0].T
    # With the largest rows first, each column of the basis is accurate in its small entries too.
    order = np.argsort(-abs(whitened).max(axis=1), kind="stable")
    basis, loadings = scipy.linalg.qr(whitened[order], mode="economic")
    white = y @ whiten[:, order]
    kept = white @ basis
    white -= kept @ basis.T
    rest = -0.5 * (np.einsum("ti,ti->t", white, white) + (p - n) * np.log(2 * np.pi))
    rest -= np.linalg.slogdet(R[0])[1]
    matrices = A, Q, loadings.T[None].copy(), np.eye(n)[None], False
    return matrices, kept, np.where(np.isnan(y[:, 0]), 0, rest)


def forward_backward(
    system: System,
    series: Series,
    workers: Workers,
    means: np.ndarray,
    covariances: np.ndarray | None = None,
    crosses: np.ndarray | None = None,
    scores: np.ndarray | None = None,
    rng: np.random.Generator | None = None,
) -> None:
    """Smooth into the arrays. With `rng`, the `means` are a draw from the posterior."""
    rows, n = means.shape
    noise = None
    if rng is not None:
        p = n if can_collapse(system, series.y) else system.n_columns
        noise = rng.standard_normal((rows, 2 * n + p))
    trail: dict[str, Any] = {
        "records": np.empty((rows, 3, n, pitch_for(n))),  # a settled filter touches few of them
        "record_of": np.empty(rows, np.intp),
        "shifts": np.empty((rows, pitch_for(n))),
        "noise": noise,
    }
    kernel = forward(system, series, workers, None, True, means=means, scores=scores, **trail)
    if kernel.undetermined >= 0:
        raise undetermined(series.sequence_of(kernel.undetermined))
    smoother = KalmanSmoother(
        offsets=series.offsets, means=means, covariances=covariances, crosses=crosses, **trail
    )
    for row in reversed(range(0, rows, stride(system))):
        workers.poll()
        smoother.retreat(row)


def undetermined(sequence: int) -> ValueError:
    return ValueError(
        f"Sequence {sequence} does not determine the diffuse start: it has too few values, or some "
        "state never shows in them. Give those states an initial_cov instead."
    )


def infer(system: System, series: Series, workers: Workers, smooth: bool) -> Normals:
    rows, n = len(series.y), system.n_states
    means, covariances = np.empty((rows, n)), np.empty((rows, n, n))

    def task(part: Series) -> None:
        outputs: dict[str, Any] = {"means": means[part.rows], "covariances": covariances[part.rows]}
        (forward_backward if smooth else forward)(system, part, workers, **outputs)

    workers.map(task, list(series.parts(row_cost(system))))
    return Normals(means, covariances)


def score_rows(system: System, series: Series, workers: Workers) -> np.ndarray:
    scores = np.empty(len(series.y))
    workers.map(
        lambda part: forward(system, part, workers, strict=False, scores=scores[part.rows]),
        list(series.parts(row_cost(system))),
    )
    return scores


def expected_rows(system: System, series: Series, workers: Workers) -> np.ndarray:
    """The mean of every cell, given its sequence."""
    states, steps = np.empty((len(series.y), system.n_states)), series.steps
    workers.map(
        lambda part: forward_backward(system, part, workers, states[part.rows]),
        list(series.parts(row_cost(system))),
    )
    rows, missing = system.predict(states, steps, series.inputs), np.isnan(series.y)
    residuals = np.where(missing, 0, series.y - rows)
    for block, _, gains in noise_gains(system, steps, missing):
        rows[block] += apply(gains, residuals[block])
    return rows


def forecast(
    system: System, start: Belief, inputs: np.ndarray, workers: Workers, sequence: int = 0
) -> Forecast:
    """A row for each row of `inputs`."""
    if start.flat.any():
        raise undetermined(sequence)
    rows, n = len(inputs), system.n_states
    offsets = np.array([0, rows], np.intp)
    series = Series(np.full((rows, system.n_columns), np.nan), inputs, offsets, Sequences(offsets))
    states = Normals(np.empty((rows, n)), np.empty((rows, n, n)))
    forward(system, series, workers, start, means=states.means, covariances=states.covariances)
    steps = series.steps + start.step
    C = system.at("observation", steps)
    covariances = C @ states.covariances @ transposed(C) + system.at("observation_cov", steps)
    return Forecast(system.predict(states.means, steps, inputs), covariances, states)


def forecast_each(system: System, series: Series, inputs: np.ndarray, workers: Workers) -> Forecast:
    """The forecasts of all sequences, stacked as their `inputs` are."""
    found = []
    for s, own in enumerate(np.split(inputs, len(series.lengths))):
        part = series.part(s, s + 1)
        start = Belief(*forward(system, part, workers).last(), len(part.y))
        ahead = forecast(system, start, own, workers, s)
        found.append((ahead.means, ahead.covariances, ahead.states.means, ahead.states.covariances))
    means, covariances, *states = map(np.concatenate, zip(*found))
    return Forecast(means, covariances, Normals(*states))


def temper(system: System, series: Series, powers: np.ndarray) -> tuple[System, Series, float]:
    """Raise each row's density given its state to a power, in a lone sequence.

    That divides the noise by the power, and adds the number returned to the log-likelihood.
    """
    system.require_steps(len(powers))
    series = series.without(powers == 0)
    seen, powers = ~np.isnan(series.y), np.where(powers > 0, powers, 1)
    noise = system.at("observation_cov", series.steps)
    deviations, values, _ = spectrum(noise * (seen[:, None] & seen[:, :, None]))
    rank = (values > 0).sum(axis=1)
    log_volumes = rank * np.log(2 * np.pi) + sum(
        np.log(np.where(own > 0, own, 1)).sum(axis=1) for own in (values, deviations**2)
    )
    constant = 0.5 * ((1 - powers) * log_volumes - rank * np.log(powers)).sum()
    tempered = replace(system, observation_cov=noise / powers[:, None, None])
    return tempered, series, constant
