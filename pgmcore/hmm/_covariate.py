"""A hidden Markov model whose transitions depend on covariates.

P(state j at t | state i at t - 1) ~ exp(intercepts[i, j] + coefficients[i, j] . covariates[t])
"""

from __future__ import annotations

import copy
from collections.abc import Collection, Hashable, Sequence
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax
from sklearn.utils import Tags

from pgmcore._checks import Seed, check_ordered, check_probabilities, is_whole
from pgmcore._dask.deferred import Deferred, digest_of
from pgmcore._frames import stack_labels
from pgmcore._information import Values
from pgmcore._kernels.gated_chain import Silent
from pgmcore._sequences import Sequences, find_sequences, stack
from pgmcore._table import Table, read_table
from pgmcore._threads import Workers
from pgmcore.families import Family
from pgmcore.families._base import check_family
from pgmcore.families._choice import default_family
from pgmcore.families._gate import Overlapping
from pgmcore.families._predictors import ALPHA
from pgmcore.families._transitions import TransitionGates
from pgmcore.hmm._base import Index, SequenceModel
from pgmcore.hmm._covariate_problem import GatedProblem, GatedSweeper, transitions_of
from pgmcore.hmm._errors import SingleChainModel

GATED = "transition_intercepts", "transition_coefficients"


class CovariateHMM(SingleChainModel):
    """An HMM whose transitions are a softmax of covariates in the row that they arrive at.

    Parameters
    ----------
    family : Family, optional
        Of the columns that are not covariates. The default is as for `HMM`.
    n_components : int
        The number of states.
    covariates : list of names or positions
        These columns of X hold numbers, none missing. They are given, and not modelled.
    alpha : float
        A ridge on the coefficients of standardised covariates, and on the log-odds at their
        medians. The default only keeps a move that is never seen finite. It is part of `history_`.
    startprob_init, transition_intercepts_init, transition_coefficients_init : array-like, optional
        Starts. An intercept of -inf forbids that move for good.
    fixed : collection of str
        Parameters that keep their start: those three, or the family's.
    max_iter, tol, n_init, init_params, warm_start, random_state, n_jobs, verbose
        As for `pgmcore.mixture.Mixture`.

    Attributes
    ----------
    startprob_ : ndarray of shape (K,)
    transition_intercepts_, transition_coefficients_ : ndarray of shape (K, K) and (K, K, P)
        The log-odds of moving from the row's state to the column's, against staying. Where staying
        is forbidden, they are against the first move that is not.
    emissions_ : Family
        The fitted `family`.
    history_, n_iter_, converged_, collapsed_
        As for `pgmcore.mixture.Mixture`.
    """

    _table_axes: ClassVar = {"startprob": 1}

    def __init__(
        self,
        family: Family | None = None,
        n_components: int = 1,
        *,
        covariates: Sequence[Hashable] = (),
        alpha: float = ALPHA,
        max_iter: int = 1000,
        tol: float | str = "auto",
        n_init: int = 1,
        init_params: str = "auto",
        startprob_init: ArrayLike | None = None,
        transition_intercepts_init: ArrayLike | None = None,
        transition_coefficients_init: ArrayLike | None = None,
        fixed: Collection[str] = (),
        warm_start: bool = False,
        random_state: Seed = None,
        n_jobs: int | None = None,
        verbose: bool | int = False,
    ) -> None:
        self.family = family
        self.n_components = n_components
        self.covariates = covariates
        self.alpha = alpha
        self.max_iter = max_iter
        self.tol = tol
        self.n_init = n_init
        self.init_params = init_params
        self.startprob_init = startprob_init
        self.transition_intercepts_init = transition_intercepts_init
        self.transition_coefficients_init = transition_coefficients_init
        self.fixed = fixed
        self.warm_start = warm_start
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    @classmethod
    def from_params(
        cls,
        *,
        startprob: ArrayLike,
        transition_intercepts: ArrayLike,
        transition_coefficients: ArrayLike,
        family: Family,
        covariates: Sequence[Hashable] | None = None,
        **settings: Any,
    ) -> Self:
        """A fitted model of a fitted family.

        The covariates are the last columns, unless `covariates` gives their positions. If the
        family names its columns, `covariates` must name these.
        """
        K, D = check_family(family, fitted=True).n_components_, family.n_features_in_
        transitions = TransitionGates.from_params(transition_intercepts, transition_coefficients, K)
        P, own = transitions.n_features_in_, family._column_names()
        covariates = list(range(D, D + P)) if covariates is None else covariates
        names = range(D + P) if own is None else [*own, *covariates]
        if own is not None and not all(isinstance(name, str) for name in covariates):
            raise ValueError("The family names its columns, so covariates= must be names too.")
        given, emitted = split_columns(covariates, names)
        if len(given) != P:
            raise ValueError(f"There are coefficients for {P} covariates; got {covariates!r}.")
        starts: dict[str, Any] = {
            "n_components": K,
            "startprob_init": startprob,
            "transition_intercepts_init": transition_intercepts,
            "transition_coefficients_init": transition_coefficients,
        }
        model = cls(family, covariates=covariates, **starts | settings)
        model.family_ = Overlapping.from_params({given: transitions, emitted: family})
        model.family_.n_features_in_ = D + P
        model._tables = {"startprob": check_probabilities("startprob", startprob, (K,))}
        model.collapsed_, model._fixed_tables = False, set()
        model._remember_columns(D + P, names)
        return model

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = False  # in the covariates
        return tags

    @property
    def emissions_(self) -> Family:
        return self._members()[1]

    @property
    def transmat_(self) -> np.ndarray:
        raise AttributeError("The transitions depend on the row: call transmat_at(covariates).")

    @property
    def transition_intercepts_(self) -> np.ndarray:
        return self._members()[0].intercepts_

    @transition_intercepts_.setter
    def transition_intercepts_(self, value: ArrayLike) -> None:
        self._require_settable("transition_intercepts_")
        self._members()[0].intercepts_ = value

    @property
    def transition_coefficients_(self) -> np.ndarray:
        return self._members()[0].coefficients_

    @transition_coefficients_.setter
    def transition_coefficients_(self, value: ArrayLike) -> None:
        self._require_settable("transition_coefficients_")
        self._members()[0].coefficients_ = value

    def transmat_at(self, covariates: Any) -> np.ndarray:
        """The transitions into rows with these covariates, as [row, from, to].

        `covariates` has a column for each, in order, or is a frame that has them by name.
        """
        rows = self._read_covariates(covariates).floats()
        odds = np.tensordot(rows, self.transition_coefficients_, (1, 2))
        return softmax(odds + self.transition_intercepts_, axis=2)

    def sample(  # type: ignore[override]
        self,
        covariates: Any,
        *,
        lengths: Index = None,
        sequence_ids: Index = None,
        random_state: Seed = None,
    ) -> tuple[Any, np.ndarray]:
        """Draw given covariates, as for `transmat_at`: whole rows of X, and their states."""
        rng = self._generator(random_state)
        covariates, lengths = stack(covariates, lengths, sequence_ids)
        data, transitions = self._read_covariates(covariates), self._members()[0]
        sequences = find_sequences(len(data), lengths, sequence_ids)
        # With nothing observed, the posterior is the prior.
        nothing = Silent(len(data), len(self.startprob_), 0, 0)
        gates, sweeper = (
            transitions.bind(sequences.gather(data)),
            GatedSweeper(sequences, Workers(1)),
        )
        states = sequences.scatter(sweeper.draw(nothing, self.startprob_, gates, rng=rng))
        columns = self._product()._in_order([data.floats().T, self.emissions_.draw(states, rng).T])
        return self._like_input(stack_labels(columns)), states

    def _product(self) -> Any:
        self._require_fitted()
        return self.family_

    def _members(self) -> list[Any]:
        """The transitions and the emissions."""
        return list(self._product().families_.values())

    def _read_covariates(self, covariates: Any) -> Table:
        positions, table = self._product()._positions[0], read_table(covariates).dense()
        if table.backend and hasattr(self, "feature_names_in_"):
            names = list(table.names)
            if absent := [name for name in self.feature_names_in_[positions] if name not in names]:
                raise ValueError(f"covariates has no column {absent[0]!r}.")
            table = table.select([names.index(name) for name in self.feature_names_in_[positions]])
        if len(table.names) != len(positions):
            raise ValueError(
                f"There are {len(positions)} covariates; got {len(table.names)} columns."
            )
        return self._members()[0]._encode(table)

    def _copies_rows(self) -> bool:
        return True

    def _takes_sparse(self) -> bool:
        return False

    def _set_up(
        self, table: Table, row_weights: np.ndarray | None, workers: Workers, stepwise: bool = False
    ) -> tuple[Table, Family, dict[str, np.ndarray], set[str], set[str], Workers]:
        given, emitted = split_columns(self.covariates, table.names)
        family = self.family
        if family is None and self._is_warm(stepwise):
            family = self.emissions_
        elif family is None:
            family = default_family(table.select(list(emitted)), row_weights, self._covariance_type)
        transitions = TransitionGates(
            alpha=self.alpha,
            intercepts_init=self.transition_intercepts_init,
            coefficients_init=self.transition_coefficients_init,
        )
        # A stand-in holds the product, so that this model's own arguments never change.
        stand_in = copy.copy(self)
        stand_in.family = Overlapping({given: transitions, emitted: check_family(family)})
        return SequenceModel._set_up(stand_in, table, row_weights, workers, stepwise)

    def _make_sweeper(self, sequences: Sequences, workers: Workers) -> GatedSweeper:
        return GatedSweeper(sequences, workers)

    def _make_problem(self, *arguments: Any, **options: Any) -> GatedProblem:
        problem = GatedProblem(*arguments, **options)
        product: Any = problem.family
        data, given = problem.data, product._positions[0]
        if isinstance(data, Deferred):  # the gates cannot call Python for their rows
            data.parts = [problem.sequences.gather(data.origin.select(given))]
        if problem.powers is not None:  # a row without weight still takes its step
            transitions_of(product)._widen(digest_of(data).select(given), np.empty(0))
        return problem

    def _rows(self, table: Table, sequences: Sequences) -> Table:
        data = super()._rows(table, sequences)
        if isinstance(data, Deferred):  # the gates cannot call Python for their rows
            data.parts = [sequences.gather(table.select(self._product()._positions[0]))]
        return data

    def _chain(self, data: Table) -> tuple:
        return *super()._chain(data), self._members()[0].bind(data.parts[0])

    def _emitting_family(self) -> Family:
        return self.emissions_

    def _free_tables(self) -> Values:
        free = self._free_moves()
        return self._tables | {name: getattr(self, f"{name}_")[free] for name in GATED}

    def _derive(self, values: Values) -> Values:
        free = self._free_moves()
        tables = {name: np.zeros(getattr(self, f"{name}_").shape) for name in GATED}
        for name, table in tables.items():
            table[free] = values[name]
        return values | tables

    def _moved_to(self, values: Values) -> Self:
        trial, tables = super()._moved_to(values), self._derive(values)
        for name in GATED:
            trial._members()[0]._assign(name.removeprefix("transition_"), tables[name], name)
        return trial

    def _free_moves(self) -> np.ndarray:
        """The allowed ones, but for those that the odds are against."""
        transitions = self._members()[0]
        free = transitions.allowed_.copy()
        free[range(len(free)), [ways[0] for ways in transitions.destinations()]] = False
        return free


def split_columns(
    covariates: Any, names: Sequence[Hashable]
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The positions of the covariates, and of the other columns."""
    names, given = list(names), []
    if isinstance(covariates, str) or not np.iterable(covariates):
        raise ValueError(f"covariates must be a list of columns; got {covariates!r}.")
    for column in check_ordered("covariates", covariates):
        if column not in names and not (is_whole(column) and 0 <= column < len(names)):
            raise ValueError(f"covariates names column {column!r}, but X has {names}.")
        given.append(names.index(column) if column in names else int(column))
    if not given:
        raise ValueError("covariates must name one or more columns of X. Without any, use HMM.")
    if len(set(given)) < len(given):
        raise ValueError(f"covariates repeats a column: {list(covariates)}.")
    if len(given) == len(names):
        raise ValueError(f"X has {len(names)} feature(s), and all are covariates: none is emitted.")
    return tuple(given), tuple(c for c in range(len(names)) if c not in given)
