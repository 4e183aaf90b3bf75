"""A Markov chain whose states are seen."""

from __future__ import annotations

from itertools import pairwise
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import DensityMixin
from sklearn.utils import Tags

from pgmcore._arrays import read_only, weighted_total
from pgmcore._categories import check_categories
from pgmcore._checks import (
    Seed,
    check_choice,
    check_integer,
    check_random_state,
    check_real,
    check_shape,
)
from pgmcore._estimator import Estimator, counting_tags
from pgmcore._frames import is_missing, stack_labels
from pgmcore._sequences import (
    find_sequences,
    refuse_lengths_as_y,
    require_ids,
    sequences_to_draw,
    stack,
)
from pgmcore._symbols import Form, are_characters, is_symbols, listed, read_symbols, spell
from pgmcore._table import Table
from pgmcore._threads import Workers
from pgmcore.hmm._base import Index
from pgmcore.hmm._contexts import (
    MOST_ORDER,
    Chain,
    Column,
    compare_orders,
    find_alphabets,
    normalize,
)


class MarkovChain(DensityMixin, Estimator):
    """Symbols that each depend on the `order` symbols before them.

    X is text, bytes or a vector of uint8, a list of those, or a column of labels in any form that
    an `HMM` takes. Further columns get chains of their own, and each attribute is then a list.

    Parameters
    ----------
    order : int or "bic"
    max_order : int, optional
        The highest order that "bic" tries. The default is what the data can support, up to 10.
    alpha : float
        A pseudo-count for each symbol after each context. The default only keeps unseen ones
        possible. A context that is never seen is followed by any symbol equally.
    categories : str or array-like, optional
        The alphabet. The default is the symbols seen.
    missing : str or array-like, optional
        Other symbols, which stand for a gap as NaN and None do. In a fit to text or bytes, each
        character of a str is one.
    random_state : int, Generator or RandomState, optional
        For `sample`.
    n_jobs : int, optional

    Attributes
    ----------
    order_ : int
    categories_ : ndarray of shape (n_symbols,)
    transmat_ : ndarray of shape (n_symbols,) * (order + 1)
        The probability of the last index, after the others from oldest to latest.
    startprob_ : ndarray of shape (n_symbols,) * order
        The joint probability of a sequence's first symbols.
    bic_by_order_ : ndarray
        With `order="bic"`, the criterion of each order from zero.
    """

    __metadata_request__fit: ClassVar = {"sequence_ids": True}
    __metadata_request__score: ClassVar = {"sequence_ids": True}

    _chains: list[Chain]
    _criteria: list[np.ndarray] | None
    _form: Form | None
    _fitted_with_ids: bool

    def __init__(
        self,
        order: int | str = 1,
        *,
        max_order: int | None = None,
        alpha: float = 1e-6,
        categories: Any = None,
        missing: Any = None,
        random_state: Seed = None,
        n_jobs: int | None = None,
    ) -> None:
        self.order = order
        self.max_order = max_order
        self.alpha = alpha
        self.categories = categories
        self.missing = missing
        self.random_state = random_state
        self.n_jobs = n_jobs

    @classmethod
    def from_params(
        cls,
        *,
        transmat: ArrayLike,
        startprob: ArrayLike | None = None,
        categories: Any = None,
        **settings: Any,
    ) -> Self:
        """A fitted chain, whose order is one less than `transmat`'s axes.

        The default start is stationary, and the default categories are 0, 1, and so on.
        """
        shape = check_shape("transmat", transmat, None).shape
        if not shape or 0 in shape:
            raise ValueError(f"transmat needs an axis of symbols; got shape {shape}.")
        order = check_integer("The order", len(shape) - 1, 0, MOST_ORDER)
        model = cls(order, categories=categories, **settings)
        alphabet = (model._declared(1) or [np.arange(shape[-1])])[0]
        model._chains = [Chain.from_params(alphabet, order, transmat, startprob)]
        model._form = "text" if are_characters(alphabet) else None
        model._criteria, model._fitted_with_ids = None, False
        model._remember_columns(1)
        return model

    def fit(
        self,
        X: Any,
        y: object = None,
        *,
        lengths: Index = None,
        sequence_ids: Index = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Count the symbols whose context has no gap. The arguments are as for `HMM.fit`."""
        alpha, highest = check_real("alpha", self.alpha), self.max_order
        order = None
        if isinstance(self.order, str):
            check_choice("order, if not a number,", self.order, ["bic"])
        else:
            order = check_integer("order", self.order, 0, MOST_ORDER)
        if highest is not None:
            highest = check_integer("max_order", highest, 0, MOST_ORDER)
        with Workers(self.n_jobs) as workers:
            declared = self._declared(1) if is_symbols(X) else []
            symbols = read_symbols(X, lengths, sequence_ids, *declared)
            rows, lengths = (None, symbols.lengths) if symbols else stack(X, lengths, sequence_ids)
            table = symbols.table if symbols else self._read_first(rows, workers)
            form = symbols.form if symbols else None
            columns = self._split(table, form, lengths, sequence_ids, sample_weight, workers)
            refuse_lengths_as_y(y, columns[0].sequences)
            alphabets = self._declared(len(columns)) or find_alphabets(columns)
            chains, criteria = [], []
            for column, alphabet in zip(columns, alphabets):
                if order is None:
                    criteria.append(compare_orders(column, alphabet, highest))
                chosen = int(criteria[-1].argmin()) if order is None else order
                counts = column.count(alphabet, chosen) + alpha
                chains.append(Chain(alphabet, chosen, normalize(counts)))
        self._chains, self._criteria = chains, criteria or None
        self._form = form
        self._fitted_with_ids = sequence_ids is not None and len(columns[0].sequences) > 1
        self._remember_table(table)
        return self

    @property
    def order_(self) -> Any:
        return unwrap([chain.order for chain in self._chains])

    @property
    def categories_(self) -> Any:
        return unwrap([chain.categories for chain in self._chains])

    @property
    def bic_by_order_(self) -> Any:
        if self._criteria is None:
            raise AttributeError("Only a fit with order='bic' has bic_by_order_.")
        return unwrap(self._criteria)

    @property
    def transmat_(self) -> Any:
        return unwrap([read_only(chain.transmat) for chain in self._chains])

    @transmat_.setter
    def transmat_(self, value: Any) -> None:
        self._require_settable("transmat_")
        self._assign(value, self.startprob_)

    @property
    def startprob_(self) -> Any:
        return unwrap([read_only(chain.startprob) for chain in self._chains])

    @startprob_.setter
    def startprob_(self, value: Any) -> None:
        self._require_settable("startprob_")
        self._assign(self.transmat_, value)

    def stationary(self) -> Any:
        """Each symbol's long-run share of a sequence, from `startprob_` if the start matters."""
        self._require_fitted()
        return unwrap([chain.stationary() for chain in self._chains])

    def predict_next_proba(
        self, X: Any, *, lengths: Index = None, sequence_ids: Index = None
    ) -> Any:
        """The probabilities of the symbol after each sequence, as [sequence, symbol]."""
        return unwrap(self._following(X, lengths, sequence_ids))

    def predict_next(self, X: Any, *, lengths: Index = None, sequence_ids: Index = None) -> Any:
        """The most probable symbol after each sequence."""
        tables = self._following(X, lengths, sequence_ids)
        return unwrap(
            [chain.categories[own.argmax(axis=1)] for chain, own in zip(self._chains, tables)]
        )

    def score_samples(
        self, X: Any, *, lengths: Index = None, sequence_ids: Index = None
    ) -> np.ndarray:
        """Each row's log-probability given the rows before it: -inf from an impossible row on."""
        with Workers(self.n_jobs) as workers:
            columns = self._bind(X, lengths, sequence_ids, workers)
            return columns[0].sequences.scatter(self._scores(columns))

    def log_likelihood(
        self,
        X: Any,
        *,
        lengths: Index = None,
        sequence_ids: Index = None,
        sample_weight: ArrayLike | None = None,
    ) -> float:
        """The total log-probability of the sequences, summed over whatever fills their gaps."""
        return self._totals(X, None, lengths, sequence_ids, sample_weight)[0]

    def score(
        self,
        X: Any,
        y: object = None,
        *,
        lengths: Index = None,
        sequence_ids: Index = None,
        sample_weight: ArrayLike | None = None,
    ) -> float:
        """The mean log-probability per row."""
        total, n_rows, is_split = self._totals(X, y, lengths, sequence_ids, sample_weight)
        require_ids(self._fitted_with_ids and not is_split, None, None)
        return total / n_rows

    def n_parameters(self) -> int:
        """The number of free parameters, with those of the start."""
        self._require_fitted()
        return sum(chain.table.size - len(chain.table) for chain in self._chains)

    def aic(self, X: Any, *, lengths: Index = None, sequence_ids: Index = None) -> float:
        """Akaike's information criterion. Lower is better."""
        total = self._totals(X, None, lengths, sequence_ids, None)[0]
        return 2 * self.n_parameters() - 2 * total

    def bic(self, X: Any, *, lengths: Index = None, sequence_ids: Index = None) -> float:
        """The Bayesian information criterion. Lower is better."""
        total, n_rows, _ = self._totals(X, None, lengths, sequence_ids, None)
        return float(self.n_parameters() * np.log(n_rows) - 2 * total)

    def sample(
        self, n_samples: int | None = None, *, lengths: Index = None, random_state: Seed = None
    ) -> Any:
        """One sequence of `n_samples` symbols, or several of `lengths`, in the form of the fit.

        Several texts, bytes or vectors come as a list. Rows are stacked.
        """
        self._require_fitted()
        rng = check_random_state(self.random_state if random_state is None else random_state)
        offsets = sequences_to_draw(n_samples, lengths).offsets
        drawn = [(chain.draw(offsets, rng), chain.categories) for chain in self._chains]
        if self._form is None:
            return self._like_input(stack_labels([labels[codes] for codes, labels in drawn]))
        whole = spell(*drawn[0], self._form)
        return whole if lengths is None else [whole[a:b] for a, b in pairwise(offsets)]

    def __sklearn_tags__(self) -> Tags:
        return counting_tags(super().__sklearn_tags__())

    def _declared(self, n_columns: int) -> list[np.ndarray]:
        given = listed(self.categories)
        return [] if given is None else check_categories(given, n_columns)

    def _assign(self, transmat: Any, startprob: Any) -> None:
        n = len(self._chains)
        transmats, starts = (transmat, startprob) if n > 1 else ([transmat], [startprob])
        if not len(transmats) == len(starts) == n:
            raise ValueError(f"Give a list with a table for each of the {n} columns.")
        self._chains = [
            Chain.from_params(chain.categories, chain.order, *tables)
            for chain, *tables in zip(self._chains, transmats, starts)
        ]

    def _split(
        self,
        table: Table,
        form: Form | None,
        lengths: Index,
        ids: Index,
        sample_weight: Any,
        workers: Workers,
    ) -> list[Column]:
        sequences = find_sequences(len(table), lengths, ids)
        gaps = listed(self.missing) if form else self.missing
        missing = [gaps] if isinstance(gaps, str) or not np.iterable(gaps) else list(gaps)
        missing = [own for own in missing if not is_missing(own)]
        weights, table = sequences.weights(sample_weight), sequences.gather(table)
        return [
            Column(table.select([c]), missing, sequences, *weights, workers)
            for c in range(len(table.names))
        ]

    def _rows(self, X: Any, lengths: Index, ids: Index, workers: Workers) -> tuple[Table, Index]:
        self._require_fitted()
        symbols = read_symbols(X, lengths, ids, self._chains[0].categories)
        if symbols is None:
            X, lengths = stack(X, lengths, ids)
            return self._read(X, workers), lengths
        if self.n_features_in_ > 1:
            raise ValueError(f"X is one column, but the fit was to {self.n_features_in_}.")
        return symbols.table, symbols.lengths

    def _bind(self, X: Any, lengths: Index, ids: Index, workers: Workers) -> list[Column]:
        table, lengths = self._rows(X, lengths, ids, workers)
        return self._split(table, self._form, lengths, ids, None, workers)

    def _totals(
        self, X: Any, y: object, lengths: Index, ids: Index, sample_weight: Any
    ) -> tuple[float, float, bool]:
        """The log-likelihood, the rows' weight, and whether the caller marked any sequences."""
        with Workers(self.n_jobs) as workers:
            table, lengths = self._rows(X, lengths, ids, workers)
            columns = self._split(table, self._form, lengths, ids, sample_weight, workers)
            refuse_lengths_as_y(y, columns[0].sequences)
            total = sum(chain.score(column) for chain, column in zip(self._chains, columns))
        n_rows = weighted_total(columns[0].sequences.lengths, columns[0].weights)[0]
        return total, n_rows, lengths is not None or ids is not None

    def _scores(self, columns: list[Column]) -> np.ndarray:
        sequences = columns[0].sequences
        scores = np.empty((len(columns), sequences.n_rows))
        total = sum(map(Chain.score, self._chains, columns, scores))
        result = scores.sum(axis=0) if columns[1:] else scores[0]
        if total == -np.inf:
            zeros = np.cumsum(np.append(False, result == -np.inf))
            result[zeros[1:] > zeros[sequences.offsets[:-1]].repeat(sequences.lengths)] = -np.inf
        return result

    def _following(self, X: Any, lengths: Index, ids: Index) -> list[np.ndarray]:
        with Workers(self.n_jobs) as workers:
            columns, tables = self._bind(X, lengths, ids, workers), []
            for chain, column in zip(self._chains, columns):
                tables.append(np.empty((len(column.sequences), len(chain.categories))))
                if chain.score(column, following=tables[-1]) == -np.inf:
                    raise column.sequences.impossible(int(self._scores(columns).argmin()))
        return tables


def unwrap(by_column: list[Any]) -> Any:
    return list(by_column) if by_column[1:] else by_column[0]
