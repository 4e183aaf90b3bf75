"""Annealed importance sampling (Neal, 2001).

Each chain starts at a uniform draw and is cooled through p(x)^b, for b from 0 to 1, by a Gibbs
sweep at each b. With E the sum of the log-potentials, its weight

    log w = log(number of assignments) + sum over steps t of (b[t] - b[t - 1]) E(x[t - 1])

has mean Z however badly the chain mixes.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from pgmcore._checks import Seed, check_integer, check_random_state
from pgmcore._kernels.gibbs import Chain, Schedule
from pgmcore._progress import Progress
from pgmcore._threads import LEAST_SHARED, SHORTEST_TASK, Workers, split
from pgmcore.exceptions import SearchLimitError
from pgmcore.inference._engine import Engine
from pgmcore.inference._evidence import Evidence
from pgmcore.inference._gibbs import draw_seed
from pgmcore.inference._results import Beliefs

LEAST_EFFECTIVE = 10


class LogPartition(NamedTuple):
    """log Z. Unless `converged`, a few chains hold all the weight, and the error may be larger."""

    value: float
    standard_error: float
    converged: bool


class AnnealedImportanceSampling(Engine):
    """Estimates log Z, with a standard error.

    The estimate of Z is unbiased, so that of log Z leans low. It is `converged` if the weights
    amount to ten equal chains or more; if not, raise `n_steps`. `infer` gives the weighted
    frequencies of the chains' last states, and `map` the best of those states.

    Parameters
    ----------
    graph : FactorGraph, or a fitted model that has one
    n_steps : int
        The temperatures, with a sweep at each.
    n_chains : int
    random_state : int, Generator or RandomState, optional
    n_jobs : int, optional
        Threads, over the chains. The result does not depend on it.
    verbose : bool

    Raises
    ------
    SearchLimitError
        From a query, if zeros in the tables rule out every chain's uniform start.
    """

    def __init__(
        self,
        graph: Any,
        *,
        n_steps: int = 1000,
        n_chains: int = 100,
        random_state: Seed = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        super().__init__(graph)
        self.n_steps = check_integer("n_steps", n_steps, 1, 10**8)
        self.n_chains = check_integer("n_chains", n_chains, 2)
        self.random_state, self.n_jobs, self.verbose = random_state, n_jobs, verbose

    def estimate(self, evidence: Any = None) -> LogPartition:
        """The logarithm of the total weight that agrees with the evidence."""
        return self._anneal(Evidence.read(self._graph, evidence))[0]

    def _infer(self, evidence: Evidence, counts: np.ndarray | None) -> Beliefs:
        estimate, states, shares = self._anneal(evidence)
        marginals, cells = np.split(self._graph.count(states, shares), [len(evidence.unary)])
        if counts is not None:
            counts += cells
        return Beliefs(
            evidence.variables, marginals, estimate.value, False, estimate.converged, self.n_steps
        )

    def _map(self, evidence: Evidence) -> tuple[np.ndarray, bool]:
        states = self._anneal(evidence)[1]
        return states[self._graph.log_weights(states, evidence.unary).argmax()], False

    def _anneal(self, evidence: Evidence) -> tuple[LogPartition, np.ndarray, np.ndarray]:
        """The estimate, each chain's last states, and its share of the weight."""
        graph, rng = self._graph, check_random_state(self.random_state)
        schedule, allowed = Schedule(graph.structure, graph.tables), evidence.unary > -np.inf
        ladder = np.linspace(0, 1, self.n_steps + 1)
        states = np.array(
            [
                graph.variables.best(np.where(allowed, rng.random(len(allowed)), -1))
                for _ in range(self.n_chains)
            ],
            dtype=np.int32,
        )
        seeds = [draw_seed(rng) for _ in states]
        cost = schedule.work + 4 * (graph.structure.n_factors + len(graph.variables))

        def cool(number: int) -> float:
            if graph.log_weights(states[number, None]).item() == -np.inf:
                return -np.inf
            chain, total = Chain(schedule, evidence.unary, states[number], seeds[number]), 0.0
            for start, stop in split(self.n_steps, cost, int(SHORTEST_TASK)):
                workers.poll()
                visited = chain.cool(ladder[start + 1 : stop + 1])
                total += graph.log_weights(visited, evidence.unary).sum() / self.n_steps
            states[number] = chain.current()
            progress.advance()
            return total

        with (
            Workers(self.n_jobs if cost * self.n_steps > LEAST_SHARED else 1) as workers,
            Progress(self.verbose, self.n_chains, "Annealing") as progress,
        ):
            log_weights = np.array(workers.map(cool, range(self.n_chains)))
        if (top := log_weights.max()) == -np.inf:
            raise SearchLimitError(
                f"All {self.n_chains} uniform starts have probability zero. Raise n_chains, or use "
                "JunctionTree or BeliefPropagation."
            )
        weights = np.exp(log_weights - top)
        shares = weights / weights.sum()
        log_count = np.log(np.bincount(graph.variables.owners(), allowed)).sum()
        estimate = LogPartition(
            float(log_count + top + np.log(weights.mean())),
            float(shares.std(ddof=1) * self.n_chains**0.5),
            bool(shares @ shares * LEAST_EFFECTIVE <= 1 + 1e-9),
        )
        return estimate, states, shares
