"""The estimator side of EM: settings, warm starts, restarts and fitted attributes."""

from __future__ import annotations

import warnings
from collections.abc import Collection
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from pgmcore._checks import (
    Seed,
    check_choice,
    check_integer,
    check_probabilities,
    check_random_state,
    check_shape,
)
from pgmcore._dask.deferred import digest_of
from pgmcore._em.driver import Settings, optimize
from pgmcore._em.journal import Journal
from pgmcore._em.problem import ComponentProblem, Run
from pgmcore._em.starts import METHODS, find_starts
from pgmcore._estimator import Estimator
from pgmcore._table import Table
from pgmcore._threads import Workers
from pgmcore.families._base import Family, Setting, check_family, require_same_form
from pgmcore.families._choice import default_family

REVIVED = 1e-10  # a warm start's least probability, as EM can never leave a zero


STEP_DECAY = 0.7  # Liang and Klein (2009) find 0.5 to 0.8 best


class Memory(NamedTuple):
    """What `partial_fit` keeps of the rows so far."""

    total_weight: float
    counts: np.ndarray
    statistics: np.ndarray


class Probabilities:
    """A fitted table of an `EMEstimator`, such as `transmat_`, checked when it is assigned."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.attribute, self.name = name, name.removesuffix("_")

    def __get__(self, model: Any, owner: type | None = None) -> Any:
        if model is None:
            return self
        model._require_fitted()
        return model._tables[self.name]

    def __set__(self, model: Any, value: ArrayLike) -> None:
        model._require_settable(self.attribute)
        table = check_probabilities(self.attribute, value, model._tables[self.name].shape)
        model._tables = model._tables | {self.name: table}


class EMEstimator(Estimator):
    """A family, and tables that pick its component for each row."""

    # Each table's name and number of axes. It has a `name_init` argument.
    _table_axes: ClassVar[dict[str, int]]

    n_components: int
    max_iter: int
    tol: float | str
    n_init: int
    init_params: str
    fixed: Collection[str]
    warm_start: bool
    random_state: Seed
    n_jobs: int | None
    verbose: bool | int
    family: Family | None

    _covariance_type: ClassVar[str]  # of the default family
    _memory: Memory | None = None

    def _make_family(self) -> Family | None:
        return self.family

    def _method(self) -> str | None:
        """How a Bayesian fit updates."""
        return None

    def _give_priors(self, problem: ComponentProblem) -> None:
        pass

    def _finish(self, problem: ComponentProblem, run: Run) -> dict[str, Any]:
        """Put the parameters to report in the run. Returns any further fitted attributes."""
        return {}

    def _steps(self) -> bool:
        """Whether `partial_fit` exists."""
        return True

    def _tolerance(self, total_weight: float) -> float | str:
        return self.tol

    def _takes_sparse(self) -> bool:
        family = getattr(self, "family", None)
        return isinstance(family, Family) and family._takes_sparse()

    @classmethod
    def _from_params(cls, family: Family, settings: dict[str, Any], **tables: ArrayLike) -> Self:
        """A fitted model. Its parameters are also its starts, so a fit goes on from them."""
        K, starts = family.n_components_, {f"{name}_init": table for name, table in tables.items()}
        model = cls(**{"n_components": K} | starts | settings)
        model._tables = {
            name: check_probabilities(name, tables[name], (K,) * axes)
            for name, axes in cls._table_axes.items()
        }
        model.family_, model.collapsed_, model._fixed_tables = family._copy(), False, set()
        model._remember_columns(family.n_features_in_, family._column_names())
        return model

    def _is_warm(self, stepwise: bool) -> bool:
        return (self.warm_start or stepwise) and self.__sklearn_is_fitted__()

    def _read_for_fit(self, X: Any, workers: Workers, stepwise: bool = False) -> Table:
        return self._read(X, workers) if self._is_warm(stepwise) else self._read_first(X, workers)

    def _set_up(
        self, table: Table, row_weights: np.ndarray | None, workers: Workers, stepwise: bool = False
    ) -> tuple[Table, Family, dict[str, np.ndarray], set[str], set[str], Workers]:
        """Check the settings, and return the first arguments of a `ComponentProblem`."""
        K = check_integer("n_components", self.n_components, 1)
        previous = self.family_ if self._is_warm(stepwise) else None
        family = self._make_family()
        if family is None:
            family = previous or default_family(table, row_weights, self._covariance_type)
        family = check_family(family)._fresh()
        fixed = {self.fixed} if isinstance(self.fixed, str) else set(self.fixed or ())
        for name in fixed:
            check_choice(
                "Each name in fixed", name, [*self._table_axes, *sorted(family._parameter_names())]
            )
        if previous is not None and (type(previous), previous.n_components_) != (type(family), K):
            raise ValueError("To go on from the last fit needs the same family and n_components.")
        if stepwise and previous is not None and self._memory is not None:
            require_same_form(previous, family)
            family, data = previous._copy(), table  # `_step` encodes it
        else:
            data = family._prepare(table, Setting(K, row_weights, fixed, self._method()), previous)
        tables, given = {}, set()
        for name, axes in self._table_axes.items():
            start = getattr(self, f"{name}_init")
            if start is None:
                tables[name] = np.full((K,) * axes, 1 / K)
            else:
                tables[name] = check_probabilities(f"{name}_init", start, (K,) * axes)
            if previous is not None:
                least = 0.0 if name in fixed else REVIVED * (tables[name] > 0)
                tables[name] = np.maximum(self._tables[name], least)
                tables[name] /= tables[name].sum(axis=-1, keepdims=True)
            if start is not None or name in fixed:
                given.add(name)
        return data, family, tables, given, fixed, workers

    def _require_rows(self, n_rows: int, stepwise: bool) -> None:
        """Refuse too few."""

    def _journal(self, checkpoint: Any, rows: Any) -> Journal | None:
        if checkpoint is None or isinstance(checkpoint, Journal):
            return checkpoint
        warm = [self.family_, self._tables] if self._is_warm(False) else None
        return Journal(checkpoint, self, rows.fingerprint, warm, self._method())

    def _fit(
        self,
        problem: ComponentProblem,
        table: Table,
        stepwise: bool = False,
        journal: Journal | None = None,
    ) -> None:
        self._give_priors(problem)
        if stepwise and self._memory is not None:
            return self._step(problem, self._memory)
        tol = self._tolerance(problem.total_weight)
        settings = Settings.read(
            self.max_iter, tol, self.n_init, problem.total_weight, self.verbose
        )
        method = check_choice("init_params", self.init_params, METHODS)
        if settings.n_init > 1 and (problem.family._is_placed or problem.family.n_components_ == 1):
            settings = replace(settings, n_init=1)  # all starts would be the same
        rng = None if problem.family._is_complete else check_random_state(self.random_state)
        if journal is not None and rng is not None:
            rng = journal.generator(rng)

        def starts() -> list[Run]:
            return [problem.start(None)] if rng is None else find_starts(problem, method, rng)

        best, collapsed = optimize(problem, starts, settings, type(self).__name__, journal)
        self._keep(problem, best, problem.total_weight, collapsed)
        self._remember_table(table)

    def _step(self, problem: ComponentProblem, memory: Memory) -> None:
        """Stepwise EM (Cappé and Moulines, 2009): move the statistics towards a batch's.

        They always stand for all the rows so far, so that a prior keeps its proper weight.
        """
        family = problem.family
        earlier = family._widen(digest_of(problem.data), memory.statistics.copy())
        problem.encode()
        if method := self._method():
            family._use(method)
        run, weight = Run(family, dict(problem.tables)), problem.total_weight
        sums, total = problem.expect(run), memory.total_weight + weight
        run.history, step = [*self.history_, sums.item(0) / weight], (weight / total) ** STEP_DECAY
        sums *= step * total / weight
        sums[1:] += (1 - step) * total / memory.total_weight * np.append(memory.counts, earlier)
        problem.maximize(run, sums)
        self._keep(problem, run, total, problem.is_collapsed(run))

    def _keep(
        self, problem: ComponentProblem, run: Run, total_weight: float, collapsed: bool
    ) -> None:
        results = self._finish(problem, run)
        if results:  # those of another method of fitting no longer hold
            for name in [name for name in vars(self) if name.endswith(("_posterior_", "trace_"))]:
                delattr(self, name)
        self.__dict__.update(results)
        self.family_, self._tables, self._fixed_tables = run.family, run.tables, problem.fixed
        self.history_, self.n_iter_ = np.array(run.history), len(run.history)
        self.converged_, self.collapsed_, self._memory = run.converged, collapsed, None
        if run.counts is not None and run.statistics is not None:
            self._memory = Memory(total_weight, run.counts, run.statistics)

    def n_parameters(self) -> int:
        """The number of free parameters. Fixed ones and zeros in `*_init` do not count."""
        self._require_fitted()
        total = self.family_.n_parameters()
        for name, table in self._tables.items():
            start = getattr(self, f"{name}_init")
            cells = (
                table.size if start is None else np.count_nonzero(check_shape(name, start, None))
            )
            total += 0 if name in self._fixed_tables else cells - table.size // len(table)
        return int(total)

    def _criterion(self, log_likelihood: float, cost_per_parameter: float) -> float:
        if self.collapsed_:
            warnings.warn(
                "A component has collapsed onto its rows, so the likelihood has no bound and this "
                "fit cannot be compared with others. Use fewer components, or set reg_covar to "
                "the least variance that the data can resolve.",
                RuntimeWarning,
                stacklevel=3,
            )
            return np.inf
        return float(cost_per_parameter * self.n_parameters() - 2 * log_likelihood)

    def _generator(self, random_state: Seed) -> np.random.Generator:
        self._require_fitted()
        return check_random_state(self.random_state if random_state is None else random_state)
