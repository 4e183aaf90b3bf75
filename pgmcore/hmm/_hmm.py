"""A hidden Markov model of any family."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from pgmcore._chains.results import BestPath
from pgmcore._checks import Seed, check_choice
from pgmcore._em import Probabilities
from pgmcore._frames import make_output
from pgmcore._information import Values
from pgmcore._sequences import find_sequences
from pgmcore._table import SERIAL
from pgmcore.families import Family
from pgmcore.families._base import check_family
from pgmcore.hmm._base import Index
from pgmcore.hmm._errors import SingleChainModel
from pgmcore.hmm._problem import ChainProblem, StationaryProblem
from pgmcore.hmm._residuals import residuals
from pgmcore.hmm._stationary import stationary, with_stationary_start
from pgmcore.hmm._stream import Forecast, Stream, snapshot


class Transitions(Probabilities):
    """A `transmat_` that takes a stationary start along with it."""

    def __set__(self, model: Any, value: ArrayLike) -> None:
        super().__set__(model, value)
        if model.stationary:
            model.startprob_ = stationary(model.transmat_)


class BaseHMM(SingleChainModel):
    """One chain, with one matrix of transitions."""

    stationary = False
    transmat_ = Transitions()

    @property
    def stationary_distribution_(self) -> np.ndarray:
        """The share of its time that the chain spends in each state, in the long run."""
        return stationary(self.transmat_, self.startprob_)

    def stream(self, lag: int = 0) -> Stream:
        """A filter to feed rows as they arrive. With a `lag`, it smooths by that many rows."""
        return Stream(self, lag)

    def forecast(self, X: Any, n_steps: int = 1) -> Forecast:
        """The states and observations of the rows after one sequence."""
        predicted = self.filter(self._one_sequence(X))[-1] @ self.transmat_
        return Forecast(snapshot(self), predicted, n_steps)

    def best_paths(self, X: Any, n_paths: int, *, emission_weight: float = 1.0) -> list[BestPath]:
        """One sequence's most probable paths, best first. Impossible ones are left out."""
        sweeper, chain = self._bind(self._one_sequence(X), None, None, SERIAL, emission_weight)
        return sweeper.best_paths(*chain, n_paths=n_paths)

    def pseudo_residuals(
        self, X: Any, *, lengths: Index = None, sequence_ids: Index = None, given: str = "past"
    ) -> Any:
        """Each cell as a normal quantile of its distribution, given the "past" or all "other" rows.

        If the model is right they are standard normal and, given the past, independent in time. A
        discrete value stands at the middle of its probability. A missing cell stays missing.
        """
        check_choice("given", given, ("past", "other"))
        X, lengths = self._stack(X, lengths, sequence_ids)
        table = self._read(X, SERIAL)
        found = residuals(self, table, find_sequences(len(table), lengths, sequence_ids), given)
        return make_output(dict(zip(table.names, found.T)), table.backend, X, same_types=False)

    @classmethod
    def _from_params(cls, family: Family, settings: dict[str, Any], **tables: Any) -> Self:
        given = tables["startprob"]
        if not settings.get("stationary", given is None):
            if given is None:
                raise ValueError("A chain that is not stationary needs a startprob.")
            return super()._from_params(family, settings, **tables)
        shares = stationary(tables["transmat"])
        settings = {"stationary": True, "startprob_init": None} | settings
        K = family.n_components_
        tables["startprob"] = np.full(K, 1 / K) if given is None else given
        model = super()._from_params(family, settings, **tables)
        if given is not None and not np.allclose(model.startprob_, shares, 0, 1e-5):
            raise ValueError("A stationary chain takes its start from transmat: give no startprob.")
        model.startprob_, model._fixed_tables = shares, {"startprob"}
        return model

    def _is_symbols(self, X: Any) -> bool:
        """Whether X is a run of symbols, such as text, with a row for each."""
        return False

    def _derive(self, values: Values) -> Values:
        return with_stationary_start(values) if self.stationary else values

    def _make_problem(self, *arguments: Any, **options: Any) -> ChainProblem:
        if not self.stationary:
            return ChainProblem(*arguments, **options)
        if self.startprob_init is not None:
            raise ValueError(
                "A stationary chain takes its start from transmat_: give no startprob_init."
            )
        problem = StationaryProblem(*arguments, **options)
        problem.fixed = {*problem.fixed, "startprob"}
        return problem


class HMM(BaseHMM):
    """A hidden Markov model whose states emit from any family.

    Parameters
    ----------
    family : Family, optional
        The default is `Gaussian("diag")` for an array, and `families.choose(X, "diag")` for a
        frame.
    n_components : int
        The number of states.
    startprob_init : array-like of shape (n_components,), optional
    transmat_init : array-like of shape (n_components, n_components), optional
        Starts, whose zeros stay zero. The family has `*_init` arguments of its own.
    stationary : bool
        Start each sequence from the stationary distribution of `transmat_`.
    fixed : collection of str
        Parameters that keep their start: "startprob", "transmat", or the family's.
    max_iter, tol, n_init, init_params, warm_start, random_state, n_jobs, verbose
        As for `pgmcore.mixture.Mixture`.

    Attributes
    ----------
    startprob_ : ndarray of shape (n_components,)
    transmat_ : ndarray of shape (n_components, n_components)
        The probability of moving from the row's state to the column's.
    family_, history_, n_iter_, converged_, collapsed_
        As for `pgmcore.mixture.Mixture`.
    """

    def __init__(
        self,
        family: Family | None = None,
        n_components: int = 1,
        *,
        max_iter: int = 1000,
        tol: float | str = "auto",
        n_init: int = 1,
        init_params: str = "auto",
        startprob_init: ArrayLike | None = None,
        transmat_init: ArrayLike | None = None,
        stationary: bool = False,
        fixed: Collection[str] = (),
        warm_start: bool = False,
        random_state: Seed = None,
        n_jobs: int | None = None,
        verbose: bool | int = False,
    ) -> None:
        self.family = family
        self.n_components = n_components
        self.max_iter = max_iter
        self.tol = tol
        self.n_init = n_init
        self.init_params = init_params
        self.startprob_init = startprob_init
        self.transmat_init = transmat_init
        self.stationary = stationary
        self.fixed = fixed
        self.warm_start = warm_start
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    @classmethod
    def from_params(
        cls,
        *,
        startprob: ArrayLike | None = None,
        transmat: ArrayLike,
        family: Family,
        **settings: Any,
    ) -> Self:
        """A fitted model of a fitted family, such as `Poisson.from_params(rates)`.

        Without a start, it is stationary.
        """
        check_family(family, fitted=True)
        return cls._from_params(
            family, {"family": family} | settings, startprob=startprob, transmat=transmat
        )
