"""A model bound to its data, and EM iterations on it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from scipy.optimize import linear_sum_assignment

from pgmcore._arrays import ratio
from pgmcore._dask import Share, joblib_cluster
from pgmcore._dask.deferred import Deferred, emission_of, encoded
from pgmcore._em.tables import TablePrior
from pgmcore._kernels.discrete import normalize
from pgmcore._kernels.emission import Emission, LabelledEmission
from pgmcore._progress import Progress
from pgmcore._table import SERIAL, Table
from pgmcore._threads import Workers
from pgmcore.families._base import SOFTENING, Family

QUIET = Progress(False, 0, "")


@dataclass
class Run:
    """Parameters on their way to an optimum.

    `tables` are the distributions that pick the component, such as "weights" or "transmat".
    `history` has the objective per row before each update: the log-likelihood plus the log-prior.
    """

    family: Any  # a Family, or other parameters with `_update` and `_log_prior`
    tables: dict[str, np.ndarray]
    history: list[float] = field(default_factory=list)
    converged: bool = False
    counts: np.ndarray | None = None  # the last E-step's, for all tables
    statistics: np.ndarray | None = None  # and the family's, as its update left them
    rng: np.random.Generator | None = None  # of a Gibbs chain
    posteriors: dict[str, Any] = field(default_factory=dict)  # of the tables that have priors
    watcher: Callable[[], None] | None = None  # called between iterations


class Problem(ABC):
    total_weight: float
    fixed: Collection[str]  # the tables that keep their values
    priors: Mapping[str, TablePrior] | None = None  # of the tables, in a Bayesian fit

    @abstractmethod
    def expect(self, run: Run) -> np.ndarray:
        """One vector: the log-likelihood, the counts of each table, the family's statistics."""

    def maximize(self, run: Run, sums: np.ndarray) -> None:
        """Update the tables and the family from the vector that `expect` gives."""
        start = 1
        for name, table in run.tables.items():
            if self.priors and name in self.priors:
                counts = sums[start : start + table.size].reshape(table.shape)
                run.tables[name], run.posteriors[name] = self.priors[name].update(counts, run.rng)
            elif name not in self.fixed:
                run.tables[name] = normalize(sums, start, table)
            start += table.size
        run.counts, run.statistics = sums[1:start], sums[start:]
        run.family._update(sums[start:])

    def log_prior(self, run: Run) -> float:
        total = run.family._log_prior()
        for name, prior in self.priors.items() if self.priors else ():
            total += prior.objective(run.posteriors[name])
        return total

    def iterate(
        self, run: Run, n_iter: int, tol: float, lenient: bool = True, progress: Progress = QUIET
    ) -> None:
        """Go on for `n_iter` iterations, or until one changes the objective by less than `tol`.

        If `lenient`, a slight fall also ends the run: only rounding can make EM descend.
        """
        fall = max(tol, 1e-3) if lenient else tol
        history = run.history
        if self.priors is not None and run.counts is None:  # a start has no posteriors yet
            self.maximize(run, self.expect(run))
        for _ in range(0 if run.converged else n_iter):
            sums = self.expect(run)
            history.append((sums.item(0) + self.log_prior(run)) / self.total_weight)
            self.maximize(run, sums)
            progress.advance(objective=history[-1])
            if len(history) > 1 and -fall < history[-1] - history[-2] < tol:
                run.converged = True
                break
            if run.watcher is not None:
                run.watcher()

    def sharing(self) -> Share | None:
        """A way to run restarts at the same time, if there is a cluster for them."""
        return None

    def is_collapsed(self, run: Run) -> bool:
        return False

    def rank(self, run: Run) -> tuple[bool, float]:
        """A key that sorts runs best first. A collapsed run comes after all others."""
        return self.is_collapsed(run), -run.history[-1] if run.history else 0.0


@dataclass
class ComponentProblem(Problem):
    """`family` is prepared and `tables` are starts; `given` names those that the user chose."""

    travels: ClassVar[bool] = False  # whether its fields alone rebuild it in another process

    data: Table
    family: Family
    tables: dict[str, np.ndarray]
    given: Collection[str]
    fixed: Collection[str]
    workers: Workers
    priors: Mapping[str, TablePrior] | None = field(default=None, kw_only=True)
    known: np.ndarray | None = field(default=None, kw_only=True)  # each row's component, or -1

    def __reduce__(self) -> tuple:
        values = {own.name: getattr(self, own.name) for own in fields(self)}
        values["workers"] = SERIAL
        return partial(type(self), **values), ()

    def sharing(self) -> Share | None:
        return joblib_cluster() if self.travels and not isinstance(self.data, Deferred) else None

    def encode(self) -> None:
        """For a step of `partial_fit`, whose rows are encoded once the family has room for them."""
        data = self.data
        if isinstance(data, Deferred) and data.origin is not data:
            data.origin.check(self.family._encode)
        self.data = encoded(data, self.family._encode)

    def emission(self, family: Family) -> Emission:
        emission = emission_of(family, self.data)
        return emission if self.known is None else LabelledEmission(emission, self.known)

    @abstractmethod
    def sample(self, n_rows: int, phase: float = 0.0) -> Self:
        """The same problem on about this many rows, weighted to stand for them all."""

    def is_all(self, sample: Self) -> bool:
        """Whether a `sample` is the whole problem."""
        return sample is self

    def at_hand(self) -> Self:
        """The problem if its rows are in memory, and else a large sample."""
        return self

    @abstractmethod
    def row_weights(self) -> np.ndarray: ...

    @abstractmethod
    def start_tables(self, labels: np.ndarray) -> dict[str, np.ndarray]:
        """Tables without zeros that suit this component for each row."""

    def draw(self, run: Run, rng: np.random.Generator) -> np.ndarray:
        """A component for each row, from their joint posterior."""
        raise NotImplementedError

    def tally(self, components: np.ndarray) -> np.ndarray:
        """The counts of all tables, end to end, for unweighted rows with these components."""
        raise NotImplementedError

    def unweighted(self) -> Self:
        """The same problem, with repeats in place of whole weights."""
        raise NotImplementedError

    def is_exchangeable(self) -> bool:
        """Whether a Bayesian fit is the same under any numbering of the components."""
        priors = (self.priors or {}).values()
        return (
            not self.fixed
            and self.known is None
            and all(own.is_exchangeable() for own in priors)
            and self.family._is_exchangeable()
        )

    def own_starts(self) -> Iterator[Run]:
        """The known rows, with one more row for each component that stands for all the others."""
        if self.known is None:
            return
        K, weights, seen = self.family.n_components_, self.row_weights(), self.known >= 0
        if len(np.unique(self.known[seen & (weights > 0)])) == K:
            unknown = weights * ~seen
            memberships = np.outer(ratio(unknown, unknown.sum(), unknown), np.ones(K))
            memberships *= min(1, weights[seen].mean())
            memberships[seen, self.known[seen]] = weights[seen]
            yield self.start_from(memberships, dict(self.tables))

    def views(self, points: np.ndarray) -> Iterator[np.ndarray]:
        """Further arrangements of the rows' points whose clusters make good starts."""
        return iter(())

    def arrange(self, labels: np.ndarray) -> np.ndarray:
        """Number arbitrary clusters as the known rows, or the given tables, expect."""
        if self.known is None:
            return labels
        seen = self.known >= 0
        order = best_match(
            labels[seen], self.known[seen], self.family.n_components_, self.row_weights()[seen]
        )
        return np.where(seen, self.known, order.argsort()[labels])

    def start(self, labels: np.ndarray | None) -> Run:
        """A run whose parameters, where not given, are fitted to a component for each row."""
        if labels is None:
            return Run(self.family._copy(), dict(self.tables))
        memberships = np.zeros((len(labels), self.family.n_components_))
        memberships[np.arange(len(labels)), labels] = self.row_weights()
        return self.start_from(memberships, self.start_tables(labels))

    def start_from(self, memberships: np.ndarray, tables: dict[str, np.ndarray]) -> Run:
        family = self.family._copy()
        family._start(self.data, memberships)
        return Run(family, tables | {name: self.tables[name] for name in self.given})

    def soften(self, run: Run) -> None:
        """Make possible again what a fit to a sample of the rows has ruled out."""
        run.family._soften()
        for name, start in self.tables.items():
            if name not in self.fixed:
                run.tables[name] = run.tables[name] + SOFTENING * (start - run.tables[name])

    def is_collapsed(self, run: Run) -> bool:
        if run.counts is None:
            return False
        return run.family._is_collapsed(
            run.counts.reshape(-1, run.family.n_components_).sum(axis=0)
        )


def best_match(
    labels: np.ndarray, pivot: np.ndarray, K: int, weights: np.ndarray | None = None
) -> np.ndarray:
    """For each component of `pivot`, the one of `labels` that best stands for it."""
    overlap = np.bincount(pivot * K + labels, weights, K * K).reshape(K, K)
    return linear_sum_assignment(overlap, maximize=True)[1]


def repeats(weights: np.ndarray) -> np.ndarray:
    """Whole weights as integers. One that is lost in the rounding of the largest counts as zero."""
    if (weights % 1 > 1e-16 * weights.max()).any() or weights.sum() > 1e9:
        raise ValueError("Gibbs sampling needs whole sample weights, with a total of at most 1e9.")
    return weights.astype(np.intp)
