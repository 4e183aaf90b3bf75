"""A hidden Markov model whose rows follow a vector autoregression in each regime."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.metaestimators import available_if

from pgmcore._chains.results import BestPath
from pgmcore._chains.sweeper import Sweeper
from pgmcore._checks import Seed, check_finite, check_integer, check_probabilities, is_auto
from pgmcore._dask.deferred import blocks_of, encoded, gathered
from pgmcore._estimator import FamilyAttribute
from pgmcore._information import Values
from pgmcore._kernels.autoregression import add_lags
from pgmcore._kernels.emission import Emission
from pgmcore._sequences import Sequences, sequences_to_draw
from pgmcore._table import SERIAL, Table
from pgmcore._threads import Workers
from pgmcore.families._autoregression import MOST_CELLS, NAMES, Autoregression
from pgmcore.hmm._base import Index, SequenceModel
from pgmcore.hmm._errors import SingleChainModel
from pgmcore.hmm._regimes import (
    RegimeForecast,
    RegimeProblem,
    RegimeSweeper,
    StationaryRegimeProblem,
    given_regimes,
    look_ahead,
    places_in,
    widened,
    windows_of,
)
from pgmcore.hmm._stationary import stationary as stationary_of
from pgmcore.hmm._stationary import with_stationary_start


class AutoregressiveHMM(SingleChainModel):
    """A Markov-switching autoregression of one or several columns.

    The chain starts at each sequence's first row. The first `order` rows are conditioned on, and
    have log-density zero. So do a row with a missing cell and the `order` rows after it.

    Parameters
    ----------
    n_components : int
        The number of regimes.
    order : int
        The number of lags.
    switching : collection of {"intercepts", "means", "coefficients", "covariances"}
        What differs between the regimes. A row is its regime's intercept plus a linear function of
        the lags. With "means", the autoregression is instead of each row less its regime's mean:
        Hamilton's model, which takes K ** (order + 1) states. If the coefficients switch and
        neither of those does, the regimes share a mean.
    stationary : bool or "auto"
        Whether the start is the stationary distribution of the transitions, and not a parameter.
        "auto" is true for switching means.
    startprob_init, transmat_init : array-like, optional
        Starts, whose zeros stay zero.
    means_init, intercepts_init, coefficients_init, covariances_init : array-like, optional
        Starts. Equal ones need no axis of regimes, and one column needs no axes of columns.
    fixed : collection of str
        Parameters that keep their start.
    max_iter, tol, n_init, init_params, warm_start, random_state, n_jobs, verbose
        As for `pgmcore.mixture.Mixture`.

    Attributes
    ----------
    startprob_, transmat_ : ndarray of shape (K,) and (K, K)
    intercepts_ or means_ : ndarray of shape (K, D)
    coefficients_ : ndarray of shape (K, order, D, D)
        `coefficients_[k, lag - 1] @ row` is what the row that many steps back adds.
    covariances_ : ndarray of shape (K, D, D)
    history_, n_iter_, converged_, collapsed_
        As for `pgmcore.mixture.Mixture`.
    """

    family_: Autoregression

    means_, intercepts_ = FamilyAttribute("means_"), FamilyAttribute("intercepts_")
    coefficients_, covariances_ = FamilyAttribute("coefficients_"), FamilyAttribute("covariances_")

    # A missing cell is a lag of later rows, so filling it in is not a question about one row.
    impute = available_if(lambda _: False)(SequenceModel.impute)
    sample_missing = available_if(lambda _: False)(SequenceModel.sample_missing)

    def __init__(
        self,
        n_components: int = 1,
        order: int = 1,
        *,
        switching: Collection[str] = NAMES[1:],
        stationary: bool | str = "auto",
        max_iter: int = 1000,
        tol: float | str = "auto",
        n_init: int = 1,
        init_params: str = "auto",
        startprob_init: ArrayLike | None = None,
        transmat_init: ArrayLike | None = None,
        means_init: ArrayLike | None = None,
        intercepts_init: ArrayLike | None = None,
        coefficients_init: ArrayLike | None = None,
        covariances_init: ArrayLike | None = None,
        fixed: Collection[str] = (),
        warm_start: bool = False,
        random_state: Seed = None,
        n_jobs: int | None = None,
        verbose: bool | int = False,
    ) -> None:
        self.n_components = n_components
        self.order = order
        self.switching = switching
        self.stationary = stationary
        self.max_iter = max_iter
        self.tol = tol
        self.n_init = n_init
        self.init_params = init_params
        self.startprob_init = startprob_init
        self.transmat_init = transmat_init
        self.means_init = means_init
        self.intercepts_init = intercepts_init
        self.coefficients_init = coefficients_init
        self.covariances_init = covariances_init
        self.fixed = fixed
        self.warm_start = warm_start
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    @classmethod
    def from_params(
        cls,
        *,
        transmat: ArrayLike,
        coefficients: ArrayLike,
        covariances: ArrayLike,
        intercepts: ArrayLike | None = None,
        means: ArrayLike | None = None,
        startprob: ArrayLike | None = None,
        **settings: Any,
    ) -> Self:
        """A fitted model, with either intercepts or means. Without a start, it is stationary.

        Shapes are as for the `*_init` arguments. By default, what has an axis of regimes switches.
        """
        if (intercepts is None) == (means is None):
            raise ValueError("Give either intercepts or means.")
        K, level = (
            len(check_probabilities("transmat", transmat, (None, None))),
            NAMES[means is None],
        )
        given: Any = {level: intercepts if means is None else means}
        given |= {"coefficients": coefficients, "covariances": covariances}
        levels, slopes, noise = (check_finite(name, own, None) for name, own in given.items())
        if not slopes.size or slopes.ndim not in (1, 2, 3, 4):
            raise ValueError(f"coefficients needs an entry for each lag; got shape {slopes.shape}.")
        is_flat = slopes.ndim < 3
        order, D = (slopes.shape[-1], 1) if is_flat else (slopes.shape[-3], slopes.shape[-1])
        differ = [
            levels.ndim > (D > 1),
            slopes.ndim in (2, 4),
            noise.ndim in (1, 3),
        ]
        arguments = {
            "order": order,
            "switching": tuple(name for name, own in zip(given, differ) if own) or (level,),
            "stationary": startprob is None,
            "startprob_init": startprob,
        }
        settings = arguments | {f"{name}_init": own for name, own in given.items()} | settings
        family = cls(**settings)._make_family().adopt_starts(K, D)
        start = stationary_of(transmat) if startprob is None else startprob
        model = cls._from_params(family, settings, startprob=start, transmat=transmat)
        model._is_stationary = model._wants_stationary()
        model._fixed_tables = {"startprob"} if model._is_stationary else set()
        return model

    @property
    def transmat_(self) -> np.ndarray:
        self._require_fitted()
        return self._tables["transmat"]

    @transmat_.setter
    def transmat_(self, value: ArrayLike) -> None:
        SequenceModel.transmat_.__set__(self, value)
        if self._is_stationary:
            self.startprob_ = stationary_of(self.transmat_)

    def forecast(self, X: Any, n_steps: int = 1) -> RegimeForecast:
        """The regimes' probabilities, and the exact mean and covariance, of the rows after X.

        X is one sequence, whose last `order` rows must have no missing cell.
        """
        self._require_fitted()
        n_steps = check_integer("n_steps", n_steps, 1, MOST_CELLS // self.covariances_.size)
        with Workers(self.n_jobs) as workers:
            table = self._one_sequence(X)
            recent = self._last_rows(table, "X")
            sweeper, model = self._bind(
                X if isinstance(X, np.memmap) else table, None, None, workers
            )
            emission, start, moves = widened(*model)
            filtered = np.empty((len(table), len(start)))
            sweeper.forward_backward(emission, start, moves, relative=True, filtered=filtered)
        return look_ahead(self.family_, moves, filtered[-1], recent, n_steps)

    def best_paths(self, X: Any, n_paths: int, *, emission_weight: float = 1.0) -> list[BestPath]:
        """One sequence's most probable paths, best first. Impossible ones are left out."""
        sweeper, chain = self._bind(self._one_sequence(X), None, None, SERIAL, emission_weight)
        return sweeper.best_paths(*chain, n_paths=n_paths)

    def sample(
        self,
        n_samples: int | None = None,
        *,
        lengths: Index = None,
        initial: Any = None,
        random_state: Seed = None,
    ) -> tuple[Any, np.ndarray]:
        """Draw one sequence of `n_samples` rows, or several of `lengths`: the rows and regimes.

        Each begins with the last `order` rows of `initial`. By default, each of its first `order`
        rows is the level at which its regime would rest without noise.
        """
        rng, family = self._generator(random_state), self.family_
        sequences = sequences_to_draw(n_samples, lengths)
        regimes, places = self._walk(sequences, rng), places_in(sequences)
        rows = rng.standard_normal((sequences.n_rows, self.n_features_in_))
        first = places < family.order
        for k, root in enumerate(np.linalg.cholesky(self.covariances_)):
            rows[regimes == k] = rows[regimes == k] @ root.T
        if "means" in family._parameters:
            means, resting = self.means_[regimes], self.means_
        else:
            rows += self.intercepts_[regimes]
            gaps = np.eye(self.n_features_in_) - self.coefficients_.sum(axis=1)
            means = np.zeros_like(rows)
            resting = (np.linalg.pinv(gaps) @ self.intercepts_[..., None])[..., 0]
        if initial is None:
            rows[first] = resting[regimes[first]]
        else:
            rows[first] = self._last_rows(self._read(initial, Workers(1)), "initial")[places[first]]
        rows[first] -= means[first]
        add_lags(rows, self.coefficients_, regimes, places)
        if not (finite := np.isfinite(rows).all(axis=1)).all():
            raise ValueError(f"The model is explosive: row {finite.argmin()} overflows.")
        return self._like_input(rows + means), regimes

    def _last_rows(self, table: Table, name: str) -> np.ndarray:
        order = self.family_.order
        rows = table.numeric().floats(slice(-order, None))
        if len(rows) < order or np.isnan(rows).any():
            raise ValueError(f"{name} must end in {order} row(s) without a missing cell, as lags.")
        return rows

    def _make_family(self) -> Autoregression:
        starts = {f"{name}_init": getattr(self, f"{name}_init") for name in NAMES}
        return Autoregression(self.order, self.switching, **starts)._check_settings()

    def _wants_stationary(self) -> bool:
        if not (is_auto(self.stationary) or isinstance(self.stationary, bool | np.bool_)):
            raise ValueError(f"stationary must be a boolean or 'auto'; got {self.stationary!r}.")
        is_default = is_auto(self.stationary)
        wanted = self._make_family()._switches("means") if is_default else bool(self.stationary)
        if wanted and self.startprob_init is not None:
            raise ValueError("A stationary start takes no startprob_init. Pass stationary=False.")
        return wanted

    def _copies_rows(self) -> bool:
        return True

    def _reads_in_order(self, sequences: Sequences) -> bool:
        return False

    def _make_sweeper(self, sequences: Sequences, workers: Workers) -> Sweeper:
        return RegimeSweeper(sequences, workers)

    def _make_problem(self, *arguments: Any, **options: Any) -> RegimeProblem:
        is_stationary = self._wants_stationary()
        problem = (StationaryRegimeProblem if is_stationary else RegimeProblem)(
            *arguments, **options
        )
        order = arguments[1].order
        is_part = self._is_stand_in and not problem.data.is_digest  # which may be too short alone
        data = encoded(problem.data, Table.numeric, in_order=False)
        problem.data = windows_of(data, problem.sequences, order)
        weights, blocks = problem.row_weights(), blocks_of(problem.data)
        if not (is_part or any(weights[at] @ ~np.isnan(own.values[:, 0]) for at, own in blocks)):
            size = "" if self._is_stand_in else f", with n_samples = {len(problem.data)},"
            raise ValueError(
                f"Order {order} needs {order + 1} complete rows in succession, but X{size} has no "
                "sequence with those."
            )
        if is_stationary:
            problem.fixed = {"startprob", *problem.fixed}
        return problem

    def _keep(self, problem: Any, *arguments: Any) -> None:
        super()._keep(problem, *arguments)
        self._is_stationary = isinstance(problem, StationaryRegimeProblem)

    def _rows(self, table: Table, sequences: Sequences) -> Table:
        data = gathered(encoded(table, Table.numeric, in_order=False), sequences)
        return windows_of(data, sequences, self.family_.order)

    def _free_emissions(self) -> Values:
        switches = self.family_._switches
        named = super()._free_emissions().items()
        return {name: own if switches(name) else own[:1] for name, own in named}

    def _derive(self, values: Values) -> Values:
        K, names = self.family_.n_components_, self.family_._parameters
        shared = {name: values[name].repeat(K, 0) for name in names if len(values[name]) < K}
        return (with_stationary_start(values) if self._is_stationary else values) | shared

    def _labelled(self, emission: Emission, known: np.ndarray) -> Emission:
        return given_regimes(emission, known, self.family_.n_components_)
