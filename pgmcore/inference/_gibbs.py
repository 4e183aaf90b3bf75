"""Gibbs sampling."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from pgmcore._checks import Seed, check_integer, check_random_state
from pgmcore._kernels.gibbs import Chain, Schedule
from pgmcore._progress import Progress
from pgmcore._threads import LONGEST_TASK, SHORTEST_TASK, Workers
from pgmcore.inference._engine import Engine
from pgmcore.inference._evidence import Evidence
from pgmcore.inference._results import Beliefs

Result = TypeVar("Result")
MOST_RHAT = 1.05


class Gibbs(Engine):
    """Draws each variable in turn given the others, in several chains.

    Marginals average the conditional distributions rather than the draws (Rao-Blackwell). They
    are `converged` if the halves of all chains agree: every state's split R-hat is below 1.05.
    The chains start in states as different as the zeros in the tables allow, so chains that zeros
    keep apart show. `map` anneals each chain.

    Parameters
    ----------
    graph : FactorGraph, or a fitted model that has one
    n_sweeps : int
        The sweeps of each chain that `infer` and `map` use.
    burn_in : int
        The sweeps before any is used.
    n_chains : int
    random_state : int, Generator or RandomState, optional
    n_jobs : int, optional
        Threads, over the chains. The result does not depend on it.
    verbose : bool

    Raises
    ------
    SearchLimitError
        From a query, if a bounded search finds no possible state to start in.
    """

    def __init__(
        self,
        graph: Any,
        *,
        n_sweeps: int = 2000,
        burn_in: int = 200,
        n_chains: int = 4,
        random_state: Seed = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        super().__init__(graph)
        self.n_sweeps = check_integer("n_sweeps", n_sweeps, 2)
        self.burn_in = check_integer("burn_in", burn_in, 0)
        self.n_chains = check_integer("n_chains", n_chains, 1)
        self.random_state, self.n_jobs, self.verbose = random_state, n_jobs, verbose

    def sample(self, n_samples: int = 1, evidence: Any = None, *, thin: int = 1) -> np.ndarray:
        """State numbers of shape (n_samples, n_variables), `thin` sweeps apart, chain by chain."""
        n_samples, thin = check_integer("n_samples", n_samples, 1), check_integer("thin", thin, 1)
        draws = np.empty((n_samples, len(self._graph.variables)), dtype=np.int32)
        parts = np.array_split(draws, min(self.n_chains, n_samples))

        def draw(number: int, run: Runner) -> None:
            if thin <= run.slice_size(1):
                for start, stop in run.slices(len(parts[number]), thin):
                    run.chain.draw(parts[number][start:stop], thin)
                return
            for row in parts[number]:
                run.advance(thin)
                row[:] = run.chain.current()

        self._run(Evidence.read(self._graph, evidence), len(parts), len(parts[0]) * thin, draw)
        return draws

    def _infer(self, evidence: Evidence, counts: np.ndarray | None) -> Beliefs:
        graph = self._graph
        lengths = self.n_sweeps // 2, self.n_sweeps - self.n_sweeps // 2

        def average(_: int, run: Runner) -> tuple[np.ndarray, np.ndarray]:
            halves, cells = np.zeros((2, len(graph.unary))), np.zeros(len(graph.tables))
            for half, length in zip(halves, lengths):
                for start, stop in run.slices(length):
                    if counts is None:
                        run.chain.advance(stop - start, 1.0, half)
                        continue
                    draws = np.empty((stop - start, len(graph.variables)), dtype=np.int32)
                    run.chain.draw(draws, 1)
                    found = graph.count(draws, np.ones(len(draws)))
                    half += found[: len(half)]
                    cells += found[len(half) :]
                half /= length
            return halves, cells

        results = self._run(evidence, self.n_chains, self.n_sweeps, average)
        halves = np.concatenate([halves for halves, _ in results])
        if counts is not None:
            counts += sum(cells for _, cells in results) / (self.n_chains * self.n_sweeps)
        marginals = np.average(halves, axis=0, weights=lengths * self.n_chains)
        within = (halves * (1 - halves)).mean(axis=0)
        converged = (halves.var(axis=0, ddof=1) <= (MOST_RHAT**2 - 1) * within + 1e-6).all()
        return Beliefs(graph.variables, marginals, None, False, bool(converged), self.n_sweeps)

    def _map(self, evidence: Evidence) -> tuple[np.ndarray, bool]:
        stages = np.geomspace(0.3, 30, min(self.n_sweeps, 50))
        lengths = np.diff(np.linspace(0, self.n_sweeps, len(stages) + 1).astype(int))

        def anneal(_: int, run: Runner) -> np.ndarray:
            for coldness, length in zip([*stages, 1e9], [*lengths, 5]):
                run.advance(length, coldness)
            return run.chain.current()

        candidates = np.array(self._run(evidence, self.n_chains, self.n_sweeps + 5, anneal))
        return candidates[self._graph.log_weights(candidates, evidence.unary).argmax()], False

    def _run(
        self,
        evidence: Evidence,
        n_chains: int,
        n_sweeps: int,
        task: Callable[[int, Runner], Result],
    ) -> list[Result]:
        graph, rng = self._graph, check_random_state(self.random_state)
        schedule = Schedule(graph.structure, graph.tables)
        # A variable's states take turns, from a random one, to be a chain's first choice.
        sizes, chains = graph.variables.sizes, []
        turns = rng.integers(2**30, size=len(sizes), dtype=np.int32)
        for number in range(n_chains):
            preferences = rng.random(len(graph.unary))
            preferences[graph.variables.offsets[:-1] + (turns + number) % sizes] = 1
            start = self._find_possible(evidence, preferences, rng)
            seed = rng.integers(2**64, size=(4, 16), dtype=np.uint64)
            chains.append(Chain(schedule, evidence.unary, start, seed))
        total = self.burn_in + n_sweeps
        workers = Workers(self.n_jobs if total * schedule.work > SHORTEST_TASK else 1)

        def run_chain(number: int) -> Result:
            run = Runner(chains[number], schedule.work, workers, progress)
            run.advance(self.burn_in)
            return task(number, run)

        with workers, Progress(self.verbose, n_chains * total, "Gibbs") as progress:
            return workers.map(run_chain, range(n_chains))


class Runner:
    """Takes a chain through its sweeps in slices, short enough for Ctrl-C and a progress bar."""

    def __init__(
        self, chain: Chain, sweep_cost: float, workers: Workers, progress: Progress
    ) -> None:
        self.chain, self.sweep_cost, self.workers, self.progress = (
            chain,
            sweep_cost,
            workers,
            progress,
        )

    def advance(self, n_sweeps: int, coldness: float = 1.0) -> None:
        for start, stop in self.slices(n_sweeps):
            self.chain.advance(stop - start, coldness)

    def slice_size(self, sweeps_each: int) -> int:
        return max(1, int(LONGEST_TASK / 4 / (self.sweep_cost * sweeps_each)))

    def slices(self, n: int, sweeps_each: int = 1) -> Iterator[tuple[int, int]]:
        size = self.slice_size(sweeps_each)
        for start in range(0, n, size):
            self.workers.poll()
            yield start, min(start + size, n)
            self.progress.advance(min(size, n - start) * sweeps_each)
