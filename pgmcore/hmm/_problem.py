"""A hidden Markov model's E-step, and what its starts make of time."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.special import xlogy

from pgmcore._arrays import offsets_of, ranges, ratio, spread_sample
from pgmcore._chains.sweeper import Sweeper
from pgmcore._dask.deferred import Deferred
from pgmcore._em import ComponentProblem, Run
from pgmcore._em.problem import repeats
from pgmcore._kernels.emission import TemperedEmission
from pgmcore._sequences import Sequences, row_weights
from pgmcore._threads import Workers
from pgmcore.families._base import standardize
from pgmcore.hmm._stationary import stationary


@dataclass
class ChainProblem(ComponentProblem):
    travels = True
    looks_back = False  # whether a row of `data` holds some of the rows before it

    sequences: Sequences
    weights: np.ndarray | None
    powers: np.ndarray | None
    make_sweeper: Callable[[Sequences, Workers], Any] = Sweeper

    def __post_init__(self) -> None:
        self.sweeper = self.make_sweeper(self.sequences, self.workers)
        weights = self.weights
        self.total_weight = len(self.data) if weights is None else weights @ self.sequences.lengths

    def expect(self, run: Run) -> np.ndarray:
        emission = self.emission(run.family)
        if self.powers is not None:
            emission = TemperedEmission(emission, self.powers)
        return self.sweeper.forward_backward(
            emission, *run.tables.values(), weights=self.weights, counting=True
        )

    def draw(self, run: Run, rng: np.random.Generator) -> np.ndarray:
        return self.sweeper.draw(self.emission(run.family), *run.tables.values(), rng=rng)

    def tally(self, components: np.ndarray) -> np.ndarray:
        K, firsts = self.family.n_components_, self.sequences.offsets[:-1]
        cells = K + K * np.roll(components, 1) + components
        cells[firsts] = components[firsts]
        return np.bincount(cells, None, K + K * K)

    def unweighted(self) -> Self:
        if self.weights is None:
            return self
        if self.powers is not None:
            raise ValueError("Gibbs sampling needs one weight for each sequence, not for each row.")
        chosen = np.arange(len(self.sequences)).repeat(repeats(self.weights))
        lengths = self.sequences.lengths[chosen]
        return self.subset(ranges(self.sequences.offsets[chosen], lengths), lengths, None)

    def subset(self, rows: np.ndarray, lengths: np.ndarray, weights: np.ndarray | None) -> Self:
        """Some of the rows, as sequences of these lengths."""
        return replace(
            self,
            data=self.data.take(rows),
            sequences=Sequences(offsets_of(lengths)),
            weights=weights,
            powers=None if self.powers is None else self.powers[rows],
            known=None if self.known is None else self.known[rows],
        )

    @property
    def is_ordered(self) -> bool:
        """Whether zeros in the given tables tie the states to places in a sequence."""
        return any(not self.tables[name].all() for name in self.given)

    def sample(self, n_rows: int, phase: float = 0.0) -> Self:
        if len(self.data) <= 2 * n_rows:
            if isinstance(self.data, Deferred):
                self.data = self.data.take(np.arange(len(self.data)))
            return self
        firsts = None
        if self.known is not None:
            firsts = [np.argmax(self.known == k) for k in range(self.family.n_components_)]
        return self.subset(*self.choose_steps(self.sequences, self.weights, firsts, n_rows, phase))

    def choose_steps(
        self, sequences: Sequences, weights: Any, firsts: Any, n_rows: int, phase: float
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A sample's rows, lengths and weights. `firsts` are known rows that it must have."""
        # Stretches of the sequences, or whole ones where the place in a sequence matters.
        lengths = sequences.lengths
        size = lengths.max() if self.is_ordered else max(n_rows // 16, 1)
        counts = -(-lengths // size)
        owners = np.arange(len(lengths)).repeat(counts)
        starts = sequences.offsets[owners] + size * ranges(np.zeros_like(counts), counts)
        sizes = np.minimum(size, sequences.offsets[owners + 1] - starts)
        weights = None if weights is None else weights[owners]
        chosen, shares = spread_sample(
            len(starts), weights, max(1, int(n_rows / sizes.mean())), phase
        )
        if firsts is not None:  # the few known rows would be missed by a sample of all
            more = np.setdiff1d(starts.searchsorted(firsts, "right") - 1, chosen)
            chosen = np.append(chosen, more)
            shares = np.append(shares, np.ones(len(more)) if weights is None else weights[more])
        step = max(1, size // (4 * n_rows))  # a long sequence that must stay whole is thinned
        lengths = -(-sizes[chosen] // step)
        rows = starts[chosen].repeat(lengths) + step * ranges(0 * lengths, lengths)
        return rows, lengths, shares

    def row_weights(self) -> np.ndarray:
        return row_weights(self.sequences, self.weights, self.powers)

    def start_tables(self, labels: np.ndarray) -> dict[str, np.ndarray]:
        K, weights = self.family.n_components_, self.row_weights().copy()
        weights[self.sequences.offsets[:-1]] = 0
        counts = np.bincount(labels[:-1] * K + labels[1:], weights[1:], K * K).reshape(K, K)
        counts = (
            counts + 0.1 * counts.mean(axis=1, keepdims=True) + (counts.sum(1, keepdims=True) == 0)
        )
        return self.tables | {"transmat": counts / counts.sum(axis=1, keepdims=True)}

    def progress(self) -> np.ndarray:
        """How far through its sequence each row is."""
        lengths = self.sequences.lengths
        return (ranges(np.zeros_like(lengths), lengths) + 0.5) / lengths.repeat(lengths)

    def views(self, points: np.ndarray) -> Iterator[np.ndarray]:
        if self.is_ordered:
            yield self.progress()[:, None]
        # A state that lasts shows in moving averages, of the values or of their sizes.
        sizes = standardize(abs(points), np.ones(len(points)))
        yield moving_average(points, 2)
        yield moving_average(np.hstack([points, sizes]), 8)
        if len(points) > 400 * self.family.n_components_:
            yield moving_average(points, 50)

    def arrange(self, labels: np.ndarray) -> np.ndarray:
        if self.known is not None or not self.is_ordered:
            return super().arrange(labels)
        K = self.family.n_components_
        times = np.bincount(labels, self.progress(), K) / np.maximum(
            np.bincount(labels, None, K), 1
        )
        return times.argsort().argsort()[labels]


class StationaryProblem(ChainProblem):
    """A chain that starts from its stationary distribution."""

    def expect(self, run: Run) -> np.ndarray:
        run.tables["startprob"] = stationary(run.tables["transmat"])
        return super().expect(run)

    def maximize(self, run: Run, sums: np.ndarray) -> None:
        transmat, K = run.tables["transmat"], self.family.n_components_
        super().maximize(run, sums)
        if "transmat" not in self.fixed:
            transmat = improve_stationary(
                transmat, sums[1 : 1 + K], sums[1 + K : 1 + K + K * K].reshape(K, K)
            )
        run.tables |= {"startprob": stationary(transmat), "transmat": transmat}


def improve_stationary(transmat: np.ndarray, starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """A matrix under which these counts are no less likely, when the starts are stationary.

    The starts' gradient, through the chain's fundamental matrix, acts as further counts.
    """

    def objective(own: np.ndarray) -> float:
        return xlogy(counts, own).sum() + xlogy(starts, stationary(own)).sum()

    shares = stationary(transmat)
    pulls = np.linalg.lstsq(
        np.eye(len(shares)) - transmat + shares, ratio(starts, shares, 0 * shares)
    )[0]
    target = counts + shares[:, None] * transmat * (pulls - (transmat @ pulls)[:, None])
    target = np.maximum(target, 0.1 * transmat * counts.sum(axis=1, keepdims=True))
    target, before = ratio(target, target.sum(axis=1, keepdims=True), transmat), objective(transmat)
    for _ in range(20):
        if objective(target) >= before:
            return target
        target = (target + transmat) / 2
    return transmat


def moving_average(points: np.ndarray, reach: int) -> np.ndarray:
    sums = np.cumsum(
        points[np.arange(-reach - 1, len(points) + reach).clip(0, len(points) - 1)], axis=0
    )
    return sums[2 * reach + 1 :] - sums[: len(points)]
