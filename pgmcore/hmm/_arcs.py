"""A user's graph of states: its checks, its M-step and starts, and walks on it."""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

import numpy as np
import scipy.sparse

from pgmcore._arrays import log, offsets_of, ratio, read_only
from pgmcore._chains.trellis import Structure, Tables, TrellisSweeper, lay_out
from pgmcore._checks import (
    SUM_TOLERANCE,
    check_indices,
    check_non_negative,
    check_ordered,
    check_probabilities,
    check_shape,
    locate,
)
from pgmcore._em import Run
from pgmcore._kernels.discrete import choose
from pgmcore.hmm._structured import StructuredProblem

MOST_STATES = 10_000_000
MOST_SWAPPED = 16  # components


def check_states(name: str, value: Any, shape: tuple, least: int, most: int) -> np.ndarray:
    return check_indices(name, check_shape(name, check_ordered(name, value), shape), least, most)


class StateGraph(Structure):
    """The arguments are those of `GraphHMM`."""

    def __init__(self, arcs: Any, components: Any, start_states: Any, end_states: Any) -> None:
        if components is not None:
            components = check_states("components", components, (None,), -1, MOST_STATES)
        most = MOST_STATES if components is None else len(components) - 1
        self.arcs = check_states("arcs", [(0, 0)] if arcs is None else arcs, (None, 2), 0, most)
        self.components = np.arange(self.arcs.max() + 1) if components is None else components
        self.n_states, self.n_components = len(self.components), int(self.components.max()) + 1
        self.sources = self.arcs[:, 0]
        self.degrees = np.bincount(self.sources, None, self.n_states)
        self.start_states = self.read_states("start_states", start_states)
        self.end_states = self.read_states("end_states", end_states)
        self.check_graph()
        self.starts = np.arange(self.n_states) if self.start_states is None else self.start_states
        ends = np.flatnonzero(self.components >= 0) if self.end_states is None else self.end_states
        self.layout = lay_out(self.components, self.starts, self.arcs, ends)

    def read_states(self, name: str, value: Any) -> np.ndarray | None:
        if value is None:
            return None
        states = check_states(name, value, (None,), 0, self.n_states - 1)
        if (repeated := np.bincount(states) > 1).any():
            raise ValueError(f"{name} has state {repeated.argmax()} twice.")
        return states

    def check_graph(self) -> None:
        uses = np.bincount(self.components + 1, None, 2)[1:]
        if not uses.all():
            raise ValueError(
                f"components must count from 0 without a gap, but no state has {uses.argmin()}."
            )
        pairs, counts = np.unique(self.arcs @ [self.n_states, 1], return_counts=True)
        if counts.max() > 1:
            raise ValueError(
                f"arcs has {divmod(int(pairs[counts.argmax()]), self.n_states)} twice."
            )
        is_end = np.isin(
            np.arange(self.n_states), [] if self.end_states is None else self.end_states
        )
        if (stuck := (self.degrees == 0) & ~is_end).any():
            raise ValueError(
                f"No arc leaves state {stuck.argmax()}. Add one, or make it an end state."
            )
        if (passed := (self.degrees > 0) & is_end & (self.components < 0)).any():
            raise ValueError(
                f"State {passed.argmax()} is a silent end state, so no arc may leave it."
            )

    def leaving(self, values: np.ndarray) -> np.ndarray:
        """For each arc, the sum of `values` over the arcs with its source."""
        return np.bincount(self.sources, values)[self.sources]

    def default_tables(self) -> Tables:
        startprob = np.bincount(self.starts, None, self.n_states) / len(self.starts)
        return {"startprob": startprob, "arcprob": 1 / self.degrees[self.sources]}

    def check(self, name: str, value: Any, argument: str) -> np.ndarray:
        if name == "startprob":
            table = check_probabilities(argument, value, (self.n_states,))
            if (wrong := (table > 0) & ~np.isin(np.arange(self.n_states), self.starts)).any():
                place = locate(argument, table, wrong)
                raise ValueError(f"{argument} must be zero outside start_states, but {place}.")
            return table
        table = check_non_negative(argument, value, (len(self.arcs),))
        sums = self.leaving(table)
        worst = abs(sums - 1).argmax()
        if abs(sums[worst] - 1) > SUM_TOLERANCE:
            raise ValueError(
                f"{argument} must sum to 1 over the arcs from each state, "
                f"but those from state {self.sources[worst]} have {sums[worst]:.10g}."
            )
        return table / sums if abs(sums[worst] - 1) > 1e-14 else table

    def log_weights(self, *tables: np.ndarray) -> np.ndarray:
        return log(np.append(tables[0][self.starts], tables[1]))

    def n_free(self, name: str, start: np.ndarray) -> int:
        sums = 1 if name == "startprob" else np.count_nonzero(self.degrees)
        return int(np.count_nonzero(start) - sums)

    def matrix(self, arcprob: np.ndarray) -> Any:
        matrix = scipy.sparse.csr_array((arcprob, self.arcs.T), (self.n_states,) * 2)
        matrix.data = read_only(matrix.data)
        return matrix

    def places(self) -> tuple[np.ndarray, np.ndarray]:
        """Each arc's row and column, in a matrix with a row for each state that arcs leave."""
        rows = np.unique(self.sources, return_inverse=True)[1]
        return rows, rows.argsort(kind="stable").argsort() - offsets_of(np.bincount(rows))[rows]

    def by_source(self, values: np.ndarray) -> np.ndarray:
        matrix = np.zeros((np.count_nonzero(self.degrees), self.degrees.max()))
        matrix[self.places()] = values
        return matrix

    def by_arc(self, matrix: np.ndarray) -> np.ndarray:
        return matrix[self.places()]

    def estimate_arcs(self, counts: np.ndarray, otherwise: np.ndarray) -> np.ndarray:
        return ratio(counts, self.leaving(counts), otherwise)

    def walk(
        self, tables: Tables, n_walks: int, max_length: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """The emitting states of walks that go on until they end, and how many each has."""
        if self.end_states is None or self.degrees[self.end_states].any():
            raise ValueError(
                "Sequences only end by themselves if there are end states that no arc leaves. "
                "Use sample(lengths=...)."
            )
        arcs = np.flatnonzero(tables["arcprob"])
        arcs = arcs[self.sources[arcs].argsort(kind="stable")]
        firsts = offsets_of(np.bincount(self.sources[arcs], None, self.n_states))
        cumulative = np.append(0, np.cumsum(tables["arcprob"][arcs]))
        walks, lengths = np.arange(n_walks), np.zeros(n_walks, np.intp)
        states = choose(tables["startprob"][None], np.zeros_like(walks), rng.random(n_walks))
        steps = []
        while len(walks):
            emits, goes_on = self.components[states] >= 0, self.degrees[states] > 0
            steps.append(np.array([walks[emits], states[emits]]))
            lengths[walks] += emits
            if lengths[walks].max() > max_length:
                raise ValueError(f"A sequence has not ended within max_length={max_length:,} rows.")
            walks, states = walks[goes_on], states[goes_on]
            points = cumulative[firsts[states]] + rng.random(len(walks))
            chosen = np.minimum(cumulative.searchsorted(points, "right"), firsts[states + 1]) - 1
            states = self.arcs[arcs[chosen], 1]
        walks, states = np.hstack(steps)
        return states[walks.argsort(kind="stable")], lengths


@dataclass
class GraphProblem(StructuredProblem):
    alpha: float = field(kw_only=True)

    def estimate(self, tables: Tables, counts: np.ndarray) -> Tables:
        graph = self.structure
        starts = np.bincount(graph.starts, counts[: len(graph.starts)], graph.n_states)
        arcs = counts[len(graph.starts) :][: len(graph.arcs)] + self.pseudocounts()
        return {
            "startprob": starts / starts.sum(),
            "arcprob": graph.estimate_arcs(arcs, tables["arcprob"]),
        }

    def pseudocounts(self) -> np.ndarray:
        return (0.0 if "arcprob" in self.fixed else self.alpha) * (self.tables["arcprob"] > 0)

    def log_prior(self, run: Run) -> float:
        logs = np.maximum(log(run.tables["arcprob"]), -745)
        return super().log_prior(run) + float(self.pseudocounts() @ logs)

    @property
    def is_ordered(self) -> bool:
        return self.structure.end_states is not None or not self.tables["startprob"].all()

    def start_tables(self, labels: np.ndarray) -> Tables:
        return dict(self.tables)

    def arrange(self, labels: np.ndarray) -> np.ndarray:
        """Number the clusters as the components come in time, and so that arcs join neighbours."""
        graph, K = self.structure, self.structure.n_components
        if self.known is not None or K == 1 or self.family._is_placed:
            return labels if self.known is None else super().arrange(labels)
        sweeper = TrellisSweeper(graph, self.sequences, self.workers, graph.layout.by_component())
        prior = sweeper.draw(sweeper.blank(), *self.tables.values(), rng=np.random.default_rng(0))
        numbers = self.times(prior).argsort()[self.times(labels).argsort().argsort()]
        if K <= MOST_SWAPPED:
            changes, barred = self.steps(labels) * (1 - np.eye(K)), self.steps(prior) == 0
            numbers = swap_down(numbers, changes, barred)
        return numbers[labels]

    def times(self, labels: np.ndarray) -> np.ndarray:
        K = self.structure.n_components
        return ratio(
            np.bincount(labels, self.progress(), K), np.bincount(labels, None, K), np.ones(K)
        )

    def steps(self, labels: np.ndarray) -> np.ndarray:
        """How often each label follows each."""
        K = self.structure.n_components
        return self.tally(labels)[K:].reshape(K, K)


def swap_down(numbers: np.ndarray, changes: np.ndarray, barred: np.ndarray) -> np.ndarray:
    """Swap pairs of the clusters' numbers for as long as that bars fewer of their changes."""
    while True:
        trials = [numbers]
        for pair in map(list, combinations(range(len(numbers)), 2)):
            trials.append(numbers.copy())
            trials[-1][pair] = numbers[pair[::-1]]
        best = min(trials, key=lambda own: (changes * barred[own][:, own]).sum())
        if best is numbers:
            return numbers
        numbers = best
