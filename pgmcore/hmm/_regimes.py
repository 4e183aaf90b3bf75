"""Recursions, EM and forecasts for the regimes of an autoregression.

Where the emission's states are histories of regimes, the recursions run over those, with tables
that are copies of the regimes', and their results are added up by regime.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from pgmcore._arrays import log, ranges
from pgmcore._chains.results import BestPath
from pgmcore._chains.sweeper import Sweeper
from pgmcore._dask.deferred import Deferred, emission_of
from pgmcore._em import Run
from pgmcore._kernels.columns import DenseColumns
from pgmcore._kernels.emission import Emission, GivenEmission, ProductEmission
from pgmcore._sequences import Sequences
from pgmcore._table import Table
from pgmcore.families import Family
from pgmcore.families._autoregression import Autoregression
from pgmcore.hmm._patient import PatientProblem
from pgmcore.hmm._problem import StationaryProblem
from pgmcore.hmm._stationary import stationary


class RegimeForecast(NamedTuple):
    """The result of `AutoregressiveHMM.forecast`. The first axis is the step."""

    states: np.ndarray  #: the probability of each regime
    values: np.ndarray  #: the expected rows
    covariances: np.ndarray


def places_in(sequences: Sequences) -> np.ndarray:
    """How many rows of its sequence come before each."""
    return ranges(np.zeros_like(sequences.lengths), sequences.lengths)


def windows_of(data: Table, sequences: Sequences, order: int) -> Table:
    """Each row after its lags. If any of those cells is absent or missing, all are missing."""
    if isinstance(data, Deferred):
        digest = data.digest
        if digest is not None:
            digest = windows_of(digest, Sequences(np.array([0, len(digest)])), order)
        return Deferred(data.origin, partial(windows_at, data, sequences.offsets, order), digest)
    n, D = data.values.shape
    windows = np.full((n, order + 1, D), np.nan)
    for lag in range(min(order + 1, n)):
        windows[lag:, order - lag] = data.values[: n - lag]
    windows[places_in(sequences) < order] = np.nan
    if data.has_missing:
        windows[np.isnan(windows).any(axis=(1, 2))] = np.nan
    return Table(windows.reshape(n, -1))


def windows_at(data: Table, offsets: np.ndarray, order: int, rows: np.ndarray) -> Table:
    """Only these rows of `windows_of`."""
    lagged = np.maximum(rows[:, None] + np.arange(-order, 1), 0)
    windows = data.take(lagged.ravel()).floats().reshape(len(rows), -1)
    places = rows - offsets[offsets.searchsorted(rows, "right") - 1]
    windows[(places < order) | np.isnan(windows).any(axis=1)] = np.nan
    return Table(windows)


def over_histories(
    n_states: int, startprob: np.ndarray, transmat: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The tables of the states. Regimes before a start are uniform: no density reads them."""
    K, states = len(startprob), np.arange(n_states)[:, None]
    moves = np.zeros((n_states, n_states))
    moves[states, (states * K + np.arange(K)) % n_states] = np.tile(transmat, (n_states // K, 1))
    return np.tile(startprob, n_states // K) * (K / n_states), moves


class RegimeSweeper(Sweeper):
    """Takes and gives regimes, for an emission of their histories."""

    def forward_backward(self, *model: Any, strict: bool = True, **options: Any) -> np.ndarray:
        n, S, K = model[0].n_rows, model[0].n_components, len(model[1])
        if S == K:
            return super().forward_backward(*model, strict=strict, **options)
        wide = {name: np.empty((n, S)) for name in ("filtered", "smoothed") if name in options}
        sums = super().forward_backward(*widened(*model), strict=strict, **options | wide)
        for name, values in wide.items():
            values.reshape(n, -1, K).sum(axis=1, out=options[name])
        if not options.get("counting"):
            return sums
        total, starts, steps, rest = np.split(sums, [1, 1 + S, 1 + S + S * S])
        starts, steps = starts.reshape(-1, K), steps.reshape(-1, K, S // K, K)
        return np.concatenate([total, starts.sum(axis=0), steps.sum(axis=(0, 2)).ravel(), rest])

    def viterbi(self, *model: Any, relative: bool = False) -> BestPath:
        best, K = super().viterbi(*widened(*model), relative=relative), len(model[1])
        before = len(self.sequences) * np.log(model[0].n_components // K)
        return BestPath(best.log_probability + float(before), best.path % K)

    def draw(self, *model: Any, rng: np.random.Generator) -> np.ndarray:
        return super().draw(*widened(*model), rng=rng) % len(model[1])

    def best_paths(self, *model: Any, n_paths: int) -> list[BestPath]:
        emission, start, moves = widened(*model)
        # With one history before the start, no two paths of states have the same regimes.
        start = np.append(model[1], np.zeros(len(start) - len(model[1])))
        found = super().best_paths(emission, start, moves, n_paths=n_paths)
        return [BestPath(total, path % len(model[1])) for total, path in found]


def widened(emission: Emission, *tables: np.ndarray) -> tuple[Emission, np.ndarray, np.ndarray]:
    return emission, *over_histories(emission.n_components, *tables)


def given_regimes(emission: Emission, known: np.ndarray, K: int) -> Emission:
    # The last row, for unknown regimes, rules no state out.
    allowed = np.tile(np.vstack([np.eye(K), np.ones(K)]), emission.n_components // K)
    masks = log(allowed).astype(np.float32)[known]
    return ProductEmission((emission, GivenEmission(DenseColumns(masks))))


@dataclass
class RegimeProblem(PatientProblem):
    """`data` holds windows."""

    looks_back = True

    def emission(self, family: Family) -> Emission:
        emission, K = emission_of(family, self.data), family.n_components_
        return emission if self.known is None else given_regimes(emission, self.known, K)

    def arrange(self, labels: np.ndarray) -> np.ndarray:
        return super().arrange(labels % self.family.n_components_)

    def start(self, labels: np.ndarray | None) -> Run:
        return super().start(None if labels is None else labels % self.family.n_components_)


class StationaryRegimeProblem(StationaryProblem, RegimeProblem):
    def start(self, labels: np.ndarray | None) -> Run:
        run = super().start(labels)
        run.tables["startprob"] = stationary(run.tables["transmat"])
        return run


def look_ahead(
    family: Autoregression, moves: np.ndarray, belief: np.ndarray, recent: np.ndarray, n_steps: int
) -> RegimeForecast:
    """Exact moments after the `recent` rows, from the states' `belief` and `moves`.

    Each state carries E[z z'; state], where z is [1, the lags less the last row].
    """
    K, D, origin = family.n_components_, family.n_features_in_, recent[-1]
    lines, z = family.lines(origin), np.append(1, recent - origin)
    S, F = len(lines), len(z)
    kept = np.delete(np.eye(F), np.s_[1 : 1 + D], axis=0)
    advance = np.concatenate([np.broadcast_to(kept, (S, F - D, F)), lines], axis=1)
    noise, moments = np.tile(family.covariances_, (S // K, 1, 1)), np.outer(belief, np.outer(z, z))
    result = RegimeForecast(*(np.empty((n_steps, *own)) for own in ((K,), (D,), (D, D))))
    for step in range(n_steps):
        with np.errstate(over="ignore", invalid="ignore"):
            moments = (moves.T @ moments.reshape(S, -1)).reshape(S, F, F)
            moments = advance @ moments @ advance.swapaxes(1, 2)
            moments[:, -D:, -D:] += moments[:, :1, :1] * noise
            total = moments.sum(axis=0)
        if not np.isfinite(total).all():
            raise ValueError(f"The model is explosive: its forecast overflows at step {step + 1}.")
        result.states[step] = moments[:, 0, 0].reshape(-1, K).sum(axis=0)
        result.values[step] = origin + total[0, -D:]
        result.covariances[step] = total[-D:, -D:] - np.outer(total[0, -D:], total[0, -D:])
    return result
