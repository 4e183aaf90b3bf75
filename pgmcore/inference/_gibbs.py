"""Gibbs sampling."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import numpy as np

from pgmcore._arrays import offsets_of
from pgmcore._checks import Seed, check_indices, check_integer, check_random_state
from pgmcore._kernels.followers import FollowingChain
from pgmcore._kernels.gibbs import Chain, Schedule
from pgmcore._progress import Progress
from pgmcore._threads import LEAST_SHARED, LONGEST_TASK, Workers
from pgmcore.graph._flat import FlatGraph
from pgmcore.graph._structure import topological_order
from pgmcore.inference._engine import Engine
from pgmcore.inference._evidence import Evidence
from pgmcore.inference._results import Beliefs

Result = TypeVar("Result")
MOST_RHAT = 1.05
N_SCOUTS = 32


class Sweeper(Protocol):
    """What a sampler asks of a chain. `_kernels/sampler.pyx` describes each method."""

    def advance(
        self, n_sweeps: int, coldness: float = 1, marginals: np.ndarray | None = None
    ) -> None: ...
    def draw(self, out: np.ndarray, thin: int) -> None: ...
    def current(self) -> np.ndarray: ...


ChainMaker = Callable[[np.ndarray, np.random.Generator], Sweeper]  # from a start


def draw_seed(rng: np.random.Generator) -> np.ndarray:
    return rng.integers(2**64, size=(4, 16), dtype=np.uint64)


def find_rules(graph: FlatGraph) -> np.ndarray:
    """A network's factors whose parents leave the child one state, parents' factors first."""
    if graph.heads is None or graph.tables.min(initial=0) > -np.inf:
        return np.empty(0, np.intp)
    sizes, offsets, scopes, starts = graph.structure.arrays()
    n_rows = np.multiply.reduceat(sizes[scopes], offsets[:-1], dtype=np.intp) // sizes[graph.heads]
    before = offsets_of(graph.tables > -np.inf)
    # Every row has a possible state, so there is none to spare.
    is_rule = before[starts + n_rows * sizes[graph.heads]] - before[starts] == n_rows
    rules = np.flatnonzero(is_rule & (n_rows > 1) & (sizes[graph.heads] > 1))
    rule_of = dict(zip(graph.heads[rules].tolist(), rules.tolist()))
    parents = {v: scopes[offsets[f] : offsets[f + 1] - 1].tolist() for v, f in rule_of.items()}
    return np.array([rule_of[v] for v in topological_order(parents) if v in rule_of], np.intp)


class Gibbs(Engine):
    """Draws each variable in turn given the others, in several chains.

    Marginals average the conditional distributions rather than the draws (Rao-Blackwell). They
    are `converged` if the halves of all chains agree: every state's split R-hat is below 1.05.
    The chains start in different states. If the tables hold zeros, short chains from further
    starts also look for parts that the zeros cut off. `map` anneals each chain. In a network,
    deterministic nodes move together with their parents.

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
        super().__init__(graph._graph_to_sample() if hasattr(graph, "_graph_to_sample") else graph)
        self.n_sweeps = check_integer("n_sweeps", n_sweeps, 2)
        self.burn_in = check_integer("burn_in", burn_in, 0)
        self.n_chains = check_integer("n_chains", n_chains, 1)
        self.random_state, self.n_jobs, self.verbose = random_state, n_jobs, verbose

    def sample(
        self, n_samples: int = 1, evidence: Any = None, *, thin: int = 1, start: Any = None
    ) -> np.ndarray:
        """State numbers of shape (n_samples, n_variables), `thin` sweeps apart, chain by chain.

        If `start` has a state number for each variable, every chain's burn-in begins there.
        """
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

        given = Evidence.read(self._graph, evidence)
        codes = None if start is None else self._check_start(start, given)
        self._run(given, len(parts), len(parts[0]) * thin, draw, codes)
        return draws[:, : len(self._graph.visible)]

    def _check_start(self, start: Any, evidence: Evidence) -> np.ndarray:
        graph, variables = self._graph, self._graph.variables
        codes = check_indices("start", start, 0, 2**31 - 1)
        if codes.shape != graph.visible.shape:
            raise ValueError(f"start must be {len(graph.visible)} state numbers.")
        if (beyond := codes >= variables.sizes[: len(codes)]).any():
            v = int(beyond.argmax())
            raise ValueError(f"start: {variables.names[v]!r} has no state number {codes[v]}.")
        if graph.n_hidden:
            known = np.pad(codes.astype(np.int32), (0, graph.n_hidden), constant_values=-1)
            fixed = Evidence.of_codes(graph, known, evidence.unary)
            return self._find_possible(fixed, fixed.unary, np.random.default_rng(0))
        if graph.log_weights(codes[None], evidence.unary).item() == -np.inf:
            raise ValueError("start has probability zero, given the tables and the evidence.")
        return codes

    def _chain_maker(self, evidence: Evidence) -> tuple[ChainMaker, float]:
        """How to make a chain, and the nanoseconds of its sweep."""
        graph = self._graph
        if len(rules := find_rules(graph)):

            def follow(start: np.ndarray, rng: np.random.Generator) -> FollowingChain:
                own = np.random.default_rng(rng.integers(2**63))
                return FollowingChain(
                    graph.structure, evidence.unary, graph.tables, rules, start, own
                )

            return follow, 50.0 * (len(graph.unary) + len(rules) * graph.structure.widest)
        schedule = Schedule(graph.structure, graph.tables)

        def make(start: np.ndarray, rng: np.random.Generator) -> Chain:
            return Chain(schedule, evidence.unary, start, draw_seed(rng))

        return make, schedule.work

    def _burn(self, run: Runner) -> None:
        run.advance(self.burn_in)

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
        if converged and counts is None and graph.tables.min(initial=0) == -np.inf:
            converged = not self._finds_a_trap(evidence, marginals)
        return Beliefs(graph.variables, marginals, None, False, bool(converged), self.n_sweeps)

    def _finds_a_trap(self, evidence: Evidence, marginals: np.ndarray) -> bool:
        """Whether a short chain from some other start stays where these marginals do not."""
        length = min(self.n_sweeps, 100)

        def stays_away(_: int, run: Runner) -> bool:
            sums = np.zeros(len(marginals))
            for start, stop in run.slices(length):
                run.chain.advance(stop - start, 1.0, sums)
            own = sums / length
            return bool(((own - marginals) ** 2 > 10 * own * (1 - own) + 0.2).any())

        return any(self._run(evidence, N_SCOUTS, length, stays_away))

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
        start: np.ndarray | None = None,
    ) -> list[Result]:
        graph, rng = self._graph, check_random_state(self.random_state)
        make, work = self._chain_maker(evidence)
        # The two chains of a pair prefer different states of every variable.
        sizes, chains = graph.variables.sizes, []
        for number in range(n_chains):
            if number % 2 == 0:
                turns = rng.integers(2**30, size=len(sizes), dtype=np.int32)
            preferences = rng.random(len(graph.unary))
            preferences[graph.variables.offsets[:-1] + (turns + number) % sizes] = 1
            codes = self._find_possible(evidence, preferences, rng) if start is None else start
            chains.append(make(codes, rng))
        total = self.burn_in + n_sweeps
        workers = Workers(self.n_jobs if total * work > LEAST_SHARED else 1)

        def run_chain(number: int) -> Result:
            run = Runner(chains[number], work, workers, progress)
            self._burn(run)
            return task(number, run)

        with workers, Progress(self.verbose, n_chains * total, type(self).__name__) as progress:
            return workers.map(run_chain, range(n_chains))


@dataclass
class Runner:
    """Takes a chain through its sweeps in slices, short enough for Ctrl-C and a progress bar."""

    chain: Sweeper
    sweep_cost: float
    workers: Workers
    progress: Progress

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
