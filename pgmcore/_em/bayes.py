"""Bayesian fits of any model on the EM driver: the mode, variational Bayes and Gibbs sampling.

The first two are EM with another update. A Gibbs sweep is the same update, on components that are
drawn rather than expected, with parameters that are drawn too.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from pgmcore._checks import check_choice, check_integer, check_random_state
from pgmcore._em.estimator import EMEstimator
from pgmcore._em.problem import ComponentProblem, Run, best_match
from pgmcore._em.tables import TablePrior, reorder
from pgmcore._progress import Progress
from pgmcore._table import SERIAL
from pgmcore.families._laws import spread_to
from pgmcore.mcmc import Trace
from pgmcore.mcmc._mixing import warn_unless_mixed

METHODS = ("variational", "map", "gibbs")
MOST_DRAWN = 500_000_000  # numbers in a trace


class BayesianEstimator(EMEstimator):
    method: str
    n_draws: int
    warmup: int
    n_chains: int

    def _table_prior(self, name: str, start: np.ndarray, method: str) -> TablePrior:
        argument = f"{name}_prior"
        return TablePrior(
            spread_to(argument, getattr(self, argument), start.shape) * (start > 0), method
        )

    def _method(self) -> str:
        """Gibbs chains start from the variational fit."""
        return "map" if check_choice("method", self.method, METHODS) == "map" else "variational"

    def _steps(self) -> bool:
        return self.method != "gibbs"

    def _copies_rows(self) -> bool:
        """A default prior may be measured on a copy. Gibbs sampling needs all rows at once."""
        return self.method != "gibbs" and getattr(self, "family", None) is not None

    def _give_priors(self, problem: ComponentProblem) -> None:
        problem.priors = {
            name: self._table_prior(name, start, self._method())
            for name, start in problem.tables.items()
            if name not in problem.fixed
        }
        if self.method == "gibbs":  # fail before the fit, if it cannot be sampled
            problem.family._copy()._use("gibbs", np.random.default_rng(0))
        if self.method == "variational" and self.warm_start and self._memory is not None:
            self._resume(problem, self._memory.counts)

    def _resume(self, problem: ComponentProblem, counts: np.ndarray) -> None:
        """Go on from each table's posterior, unless the table has since been assigned.

        A start at the posterior's mean would lower the bound.
        """
        for name, table in problem.tables.items():
            own, counts = counts[: table.size].reshape(table.shape), counts[table.size :]
            if problem.priors and (prior := problem.priors.get(name)):
                expected, posterior = prior.update(own, None)
                if np.allclose(prior.mean(posterior), self._tables[name], 1e-9, 0):
                    problem.tables[name] = expected

    def _finish(self, problem: ComponentProblem, run: Run) -> dict[str, Any]:
        assert problem.priors is not None
        if run.counts is None:
            problem.maximize(run, problem.expect(run))
        results = {
            f"{name}_posterior_": prior.describe(run.posteriors[name])
            for name, prior in problem.priors.items()
        }
        if self.method == "gibbs":
            trace = self._sample_chains(problem.unweighted(), run)
            means = {name: draws.mean(axis=(0, 1)) for name, draws in trace.items()}
            run.family._use("mean")
            run.family._set_named(means)
            run.tables = {name: means.get(name, table) for name, table in run.tables.items()}
            return {"trace_": trace}
        if self.method == "variational":
            run.family._use("mean")
            run.tables |= {
                name: own.mean(run.posteriors[name]) for name, own in problem.priors.items()
            }
        return results

    def _sample_chains(self, problem: ComponentProblem, start: Run) -> Trace:
        n_draws, n_chains = (check_integer(n, getattr(self, n), 1) for n in ("n_draws", "n_chains"))
        warmup, rng = check_integer("warmup", self.warmup, 0), check_random_state(self.random_state)
        assert problem.priors is not None
        priors = {name: replace(own, method="gibbs") for name, own in problem.priors.items()}
        workers, problem = problem.workers, replace(problem, priors=priors, workers=SERIAL)
        K, relabel = start.family.n_components_, problem.is_exchangeable()
        pivot = problem.draw(start, rng)

        def values(run: Run, order: np.ndarray) -> dict[str, np.ndarray]:
            tables = {name: reorder(run.tables[name], order) for name in priors}
            return tables | run.family._named(order)

        shapes = {name: own.shape for name, own in values(start, np.arange(K)).items()}
        if (size := n_chains * n_draws * sum(map(np.prod, shapes.values()))) > MOST_DRAWN:
            raise ValueError(
                f"The trace would hold {size:,} numbers, over {MOST_DRAWN:,}. Lower n_draws."
            )
        draws = {name: np.empty((n_chains, n_draws, *shape)) for name, shape in shapes.items()}
        seeds = rng.integers(2**63, size=(n_chains, 2))

        def chain(number: int) -> None:
            run = Run(
                start.family._copy(), dict(start.tables), rng=np.random.default_rng(seeds[number])
            )
            run.family._use("gibbs", run.rng)
            for step in range(-warmup, n_draws):
                workers.poll()
                components = sweep(problem, run)
                if step >= 0:
                    order = best_match(components, pivot, K) if relabel else np.arange(K)
                    for name, value in values(run, order).items():
                        draws[name][number, step] = value
                progress.advance()

        with Progress(self.verbose, n_chains * (warmup + n_draws), "Gibbs") as progress:
            # Short sweeps are mostly Python, and threads would only queue for it.
            shared = len(problem.data) * K > 50_000
            (workers if shared else SERIAL).map(chain, range(n_chains))
        warn_unless_mixed(trace := Trace(draws), stacklevel=6)
        return trace


def sweep(problem: ComponentProblem, run: Run) -> np.ndarray:
    """Draw the components and then the parameters, and return the first."""
    assert run.rng is not None
    family, components = run.family, problem.draw(run, run.rng)
    data = family._completed(problem.data, components, run.rng)
    statistics = family._count(data, components, None, problem.workers)[family.n_components_ :]
    problem.maximize(run, np.concatenate([[0], problem.tally(components), statistics]))
    return components
