"""What all linear Gaussian state-space models share. A model supplies the `Plan` of its fit."""

from __future__ import annotations

import copy
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import DensityMixin

from pgmcore._arrays import read_only, weighted_total
from pgmcore._checks import Seed, check_integer, check_random_state, check_real, is_auto
from pgmcore._em import Run
from pgmcore._em.driver import Settings, default_tol, optimize
from pgmcore._estimator import Estimator
from pgmcore._filling import find_holes, merge
from pgmcore._sequences import (
    find_sequences,
    refuse_lengths_as_y,
    require_ids,
    sequences_to_draw,
    stack,
)
from pgmcore._threads import Workers
from pgmcore.statespace import _inference, _simulation
from pgmcore.statespace._origin import Restore, centre_inputs
from pgmcore.statespace._problem import Plan, SystemProblem
from pgmcore.statespace._results import Forecast, Normals
from pgmcore.statespace._series import Series, check_inputs, names_of
from pgmcore.statespace._steep import with_unit_noise
from pgmcore.statespace._stream import KalmanStream
from pgmcore.statespace._system import System, make_system

Index = ArrayLike | None

# Variances are weakly determined, so the likelihood is flatter at its top than a mixture's.
TIGHTER = 0.1


class Parameter:
    """A fitted matrix or vector. It is read-only, and checked when it is assigned whole."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.attribute, self.name = name, name.removesuffix("_")

    def __get__(self, model: Any, owner: type | None = None) -> Any:
        if model is None:
            return self
        model._require_fitted()
        return read_only(getattr(model._system, self.name))

    def __set__(self, model: Any, value: ArrayLike) -> None:
        model._require_settable(self.attribute)
        old = model._system
        sizes = {"n": old.n_states, "p": old.n_columns, "k": old.n_inputs}
        model._system = make_system(old.values() | {self.name: value}, sizes, "_")


class StateSpaceModel(DensityMixin, Estimator):
    max_iter: int
    tol: float | str
    n_jobs: int | None
    verbose: bool | int
    accelerate = True
    variance_floor = 1e-12

    _system: System
    _n_free: int
    _fitted_with_ids = False
    _input_names: list[str] | None = None

    __metadata_request__fit: ClassVar = {"sequence_ids": True, "inputs": True}
    __metadata_request__score: ClassVar = {"sequence_ids": True, "inputs": True}

    transition_ = Parameter()
    transition_cov_ = Parameter()
    transition_input_ = Parameter()
    transition_offset_ = Parameter()
    observation_ = Parameter()
    observation_cov_ = Parameter()
    observation_input_ = Parameter()
    observation_offset_ = Parameter()
    initial_mean_ = Parameter()
    initial_cov_ = Parameter()

    def _plan(self, series: Series, weights: np.ndarray) -> Plan:
        """`weights` has one for each row, and none is zero."""
        raise NotImplementedError

    def _centred(self, series: Series, weights: np.ndarray) -> tuple[Series, Restore]:
        """The series to fit instead, and what turns a system for that into one for this."""
        return series, lambda system: system

    def fit(
        self,
        X: Any,
        y: object = None,
        *,
        lengths: Index = None,
        sequence_ids: Index = None,
        sample_weight: ArrayLike | None = None,
        inputs: Any = None,
    ) -> Self:
        """Maximise the likelihood by EM.

        Parameters
        ----------
        X : array-like or frame of shape (n_rows, n_features), a list of those, or a 3-D array
        y : ignored
        lengths : array-like, optional
            The rows in each sequence. With neither this nor `sequence_ids`, 2-D X is one sequence.
        sequence_ids : array-like of shape (n_rows,), optional
            The sequence of each row. Sequences may be interleaved.
        sample_weight : array-like of shape (n_sequences,), optional
            A weight of two counts as the sequence twice.
        inputs : array-like of shape (n_rows, n_inputs), or split as X is, optional
            Known controls or covariates.
        """
        with Workers(self.n_jobs) as workers:
            X, lengths = stack(X, lengths, sequence_ids)
            table = self._read_first(X, workers)
            sequences = find_sequences(len(table), lengths, sequence_ids)
            refuse_lengths_as_y(y, sequences)
            series = Series.read(table, sequences, inputs, None)
            weights, powers = sequences.weights(sample_weight)
            weights = np.ones(len(sequences)) if weights is None else weights
            if not weights.all():
                series, weights = series.take(np.flatnonzero(weights)), weights[weights > 0]
            if powers is not None:
                series = series.without(powers == 0)
            by_row = weights.repeat(series.lengths)
            series, restore = self._centred(series, by_row)
            plan, series, uncentre = centre_inputs(self._plan(series, by_row), series, by_row)
            plan.start.require_steps(series.lengths.max())
            floor = check_real("variance_floor", self.variance_floor, 1e-300, 1)
            problem = SystemProblem(series, plan, by_row, powers, floor, self.accelerate, workers)
            weight = problem.total_weight
            tol = TIGHTER * default_tol(weight) if is_auto(self.tol) else self.tol
            settings = Settings.read(self.max_iter, tol, 1, weight, self.verbose)
            run, _ = optimize(problem, lambda: [Run(plan.start, {})], settings, type(self).__name__)
        system = restore(uncentre(run.family))
        self._system = with_unit_noise(system) if plan.is_steep else system
        self._n_free = plan.n_free()
        self._input_names = names_of(inputs)
        self.history_, self.n_iter_ = np.array(run.history), len(run.history)
        self.converged_ = run.converged
        self._fitted_with_ids = sequence_ids is not None and len(sequences) > 1
        self._remember_table(table)
        return self

    def filter(
        self, X: Any, *, lengths: Index = None, sequence_ids: Index = None, inputs: Any = None
    ) -> Normals:
        """Each row's state, given the rows up to it. What is still diffuse has variance inf."""
        return self._states(X, lengths, sequence_ids, inputs, smooth=False)

    def smooth(
        self, X: Any, *, lengths: Index = None, sequence_ids: Index = None, inputs: Any = None
    ) -> Normals:
        """Each row's state, given its whole sequence."""
        return self._states(X, lengths, sequence_ids, inputs, smooth=True)

    def forecast(
        self,
        X: Any,
        n_steps: int = 1,
        *,
        lengths: Index = None,
        sequence_ids: Index = None,
        inputs: Any = None,
        future_inputs: Any = None,
    ) -> Forecast:
        """The `n_steps` rows after each sequence, stacked as `future_inputs` must be."""
        n_steps = check_integer("n_steps", n_steps, 1)
        with Workers(self.n_jobs) as workers:
            series = self._series(X, lengths, sequence_ids, inputs, workers)
            n_rows, system = n_steps * len(series.whole), self._system
            future = check_inputs(
                "future_inputs", future_inputs, n_rows, system.n_inputs, self._input_names
            )
            return _inference.forecast_each(system, series, future, workers)

    def stream(self) -> KalmanStream:
        """A filter to feed a row or a block at a time."""
        self._require_fitted()
        return KalmanStream(self._system, copy.copy(self)._read, self._input_names)

    def score_samples(
        self, X: Any, *, lengths: Index = None, sequence_ids: Index = None, inputs: Any = None
    ) -> np.ndarray:
        """Each row's log-density given the rows before it: -inf from an impossible row on."""
        with Workers(self.n_jobs) as workers:
            series = self._series(X, lengths, sequence_ids, inputs, workers)
            return series.whole.scatter(_inference.score_rows(self._system, series, workers))

    def log_likelihood(
        self,
        X: Any,
        *,
        lengths: Index = None,
        sequence_ids: Index = None,
        sample_weight: ArrayLike | None = None,
        inputs: Any = None,
    ) -> float:
        """The total log-density of the sequences."""
        return self._totals(X, None, lengths, sequence_ids, sample_weight, inputs)[0]

    def score(
        self,
        X: Any,
        y: object = None,
        *,
        lengths: Index = None,
        sequence_ids: Index = None,
        sample_weight: ArrayLike | None = None,
        inputs: Any = None,
    ) -> float:
        """The mean log-density per row."""
        X, lengths = stack(X, lengths, sequence_ids)
        require_ids(self._fitted_with_ids, lengths, sequence_ids)
        total, n_rows = self._totals(X, y, lengths, sequence_ids, sample_weight, inputs)
        return total / n_rows

    def n_parameters(self) -> int:
        """The entries that the fit could move, counting a symmetric pair once."""
        self._require_fitted()
        return self._n_free

    def aic(
        self, X: Any, *, lengths: Index = None, sequence_ids: Index = None, inputs: Any = None
    ) -> float:
        """Akaike's information criterion. Lower is better."""
        total, _ = self._totals(X, None, lengths, sequence_ids, None, inputs)
        return 2 * self._n_free - 2 * total

    def bic(
        self, X: Any, *, lengths: Index = None, sequence_ids: Index = None, inputs: Any = None
    ) -> float:
        """The Bayesian information criterion. Lower is better."""
        total, n_rows = self._totals(X, None, lengths, sequence_ids, None, inputs)
        return float(np.log(n_rows) * self._n_free - 2 * total)

    def sample(
        self,
        n_samples: int | None = None,
        *,
        lengths: Index = None,
        inputs: Any = None,
        random_state: Seed = None,
    ) -> tuple[Any, np.ndarray]:
        """Draw one sequence of `n_samples` rows, or several of `lengths`: the rows and states.

        Diffuse states start at `initial_mean_`.
        """
        self._require_fitted()
        sequences = sequences_to_draw(n_samples, lengths)
        inputs = check_inputs(
            "inputs", inputs, sequences.n_rows, self._system.n_inputs, self._input_names
        )
        with Workers(self.n_jobs) as workers:
            rows, states = _simulation.simulate(
                self._system, sequences, inputs, workers, check_random_state(random_state)
            )
        return self._like_input(rows), states

    def sample_paths(
        self,
        X: Any,
        n_paths: int = 1,
        *,
        lengths: Index = None,
        sequence_ids: Index = None,
        inputs: Any = None,
        random_state: Seed = None,
    ) -> np.ndarray:
        """Paths of states drawn from their posterior, as [path, row, state]."""
        n_paths, rng = check_integer("n_paths", n_paths, 1), check_random_state(random_state)
        with Workers(self.n_jobs) as workers:
            series = self._series(X, lengths, sequence_ids, inputs, workers)
            paths = _simulation.draw_states(self._system, series, workers, n_paths, rng)
        return series.whole.scatter(paths.swapaxes(0, 1)).swapaxes(0, 1)

    def impute(
        self, X: Any, *, lengths: Index = None, sequence_ids: Index = None, inputs: Any = None
    ) -> Any:
        """X with each missing cell replaced by its mean, given its whole sequence."""
        X, lengths = stack(X, lengths, sequence_ids)
        with Workers(self.n_jobs) as workers:
            table = self._read(X, workers)
            series = self._series(table, lengths, sequence_ids, inputs, workers)
            filled = series.whole.scatter(_inference.expected_rows(self._system, series, workers))
        table, holes = find_holes(table)
        return merge(X, table, holes, [filled[holes.any(axis=1)].T])

    def _adopt(self, system: System, n_free: int) -> Self:
        self._system, self._n_free = system, n_free
        self._remember_columns(system.n_columns)
        return self

    def _series(self, X: Any, lengths: Index, ids: Index, inputs: Any, workers: Workers) -> Series:
        X, lengths = stack(X, lengths, ids)
        table = self._read(X, workers)
        sequences = find_sequences(len(table), lengths, ids)
        return Series.read(table, sequences, inputs, self._system.n_inputs, self._input_names)

    def _states(self, X: Any, lengths: Index, ids: Index, inputs: Any, smooth: bool) -> Normals:
        with Workers(self.n_jobs) as workers:
            series = self._series(X, lengths, ids, inputs, workers)
            states = _inference.infer(self._system, series, workers, smooth)
        return Normals(series.whole.scatter(states.means), series.whole.scatter(states.covariances))

    def _totals(
        self, X: Any, y: object, lengths: Index, ids: Index, sample_weight: Any, inputs: Any
    ) -> tuple[float, float]:
        with Workers(self.n_jobs) as workers:
            series = self._series(X, lengths, ids, inputs, workers)
            refuse_lengths_as_y(y, series.whole)
            weights, powers = series.whole.weights(sample_weight)
            system, constant = self._system, 0.0
            if powers is not None:
                system, series, constant = _inference.temper(system, series, powers)
            scores = _inference.score_rows(system, series, workers)
        totals = np.add.reduceat(scores, series.offsets[:-1]) + constant
        return weighted_total(totals, weights)[0], weighted_total(series.lengths, weights)[0]
