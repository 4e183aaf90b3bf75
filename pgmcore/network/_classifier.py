"""Tree-augmented naive Bayes (Friedman, Geiger and Goldszmidt, 1997)."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin

from pgmcore._checks import Seed
from pgmcore._estimator import Estimator
from pgmcore._table import Table
from pgmcore._targets import encode_target
from pgmcore._threads import Workers
from pgmcore.network._network import BayesianNetwork
from pgmcore.network._search import ChowLiu


class TreeAugmentedNaiveBayes(ClassifierMixin, Estimator):
    """A classifier in which each column depends on the class and on at most one other column.

    Parameters
    ----------
    alpha : float
        A pseudo-count for each cell.
    root, states, continuous, random_state, n_jobs
        As for `ChowLiu` and `BayesianNetwork`.

    Attributes
    ----------
    classes_ : ndarray
    network_ : BayesianNetwork
        Over the columns and `target_`, whose states are the classes' numbers.
    """

    def __init__(
        self,
        *,
        alpha: float = 1.0,
        root: Hashable | None = None,
        states: Mapping[Any, Any] | None = None,
        continuous: Collection[Hashable] = (),
        random_state: Seed = None,
        n_jobs: int | None = None,
    ) -> None:
        self.alpha = alpha
        self.root = root
        self.states = states
        self.continuous = continuous
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        with Workers(self.n_jobs) as workers:
            table = self._read_first(X, workers)
        classes, codes = encode_target(y, len(table))
        target = "class"
        while target in table.names:
            target += "_"
        network = BayesianNetwork(
            ChowLiu(self.root, given=target),
            states={**(self.states or {}), target: len(classes)},
            continuous=self.continuous,
            alpha=self.alpha,
            random_state=self.random_state,
            n_jobs=self.n_jobs,
        )
        joined = Table(np.column_stack([table.values, codes]), [*table.names, target], table.labels)
        self.network_ = network.fit(joined, sample_weight=sample_weight)
        self.network_._remember_columns(len(joined.names), joined.names)
        self.network_._backend = table.backend
        self.classes_, self.target_, self._columns = classes, target, list(table.names)
        self._remember_table(table)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each class, with missing cells marginalised."""
        with Workers(self.n_jobs) as workers:
            table = self._read(X, workers)
        return self.network_.predict_proba(
            Table(table.values, self._columns, table.labels), self.target_
        )

    def predict(self, X: Any) -> np.ndarray:
        probabilities = self.predict_proba(X)
        return self.classes_[probabilities.argmax(axis=1)]
