"""Naive Bayes on any family."""

from __future__ import annotations

from contextlib import nullcontext
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score

from pgmcore import _dask
from pgmcore._arrays import log
from pgmcore._batch import Batch
from pgmcore._checks import (
    Seed,
    check_integer,
    check_log_potentials,
    check_probabilities,
    check_random_state,
    check_sample_weight,
)
from pgmcore._components import ComponentQueries
from pgmcore._em import MixtureProblem
from pgmcore._em.driver import Settings, optimize
from pgmcore._table import SERIAL, Table
from pgmcore._targets import encode_partial_target
from pgmcore._threads import Workers
from pgmcore.families import Family
from pgmcore.families._base import Setting, check_family, require_same_form
from pgmcore.families._choice import default_family


class BaseNaiveBayes(ClassifierMixin, ComponentQueries):
    classes_: np.ndarray
    class_count_: np.ndarray
    class_prior_: np.ndarray
    _statistics: np.ndarray | None = None

    unlabelled: Any = None

    def _make_family(self) -> Family | None:
        raise NotImplementedError

    def _given_prior(self, n_classes: int) -> np.ndarray | None:
        raise NotImplementedError

    def _takes_sparse(self) -> bool:
        return True

    def _component_weights(self) -> np.ndarray:
        return self.class_prior_

    @property
    def class_log_prior_(self) -> np.ndarray:
        return log(self.class_prior_)

    @class_log_prior_.setter
    def class_log_prior_(self, value: ArrayLike) -> None:
        self.class_prior_ = softmax(
            check_log_potentials("class_log_prior_", value, self.classes_.shape)
        )

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit each class's component. A weight of two counts as the row twice.

        Rows whose label is missing are used too, by EM.
        """
        return self._learn(X, y, None, sample_weight, afresh=True)

    def partial_fit(
        self,
        X: Any,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Add a batch of rows to the fit. The first call needs all the `classes`.

        This equals `fit` for a family with a closed form, and else comes near it.
        """
        afresh = not self.__sklearn_is_fitted__()
        classes = self._classes_of_batch(classes, afresh)
        return self._learn(X, y, classes, sample_weight, afresh)

    def _classes_of_batch(self, classes: Any, afresh: bool) -> Any:
        if afresh:
            if classes is None:
                raise ValueError("classes must be passed on the first call to partial_fit.")
            return classes
        if "class_count_" not in vars(self):
            raise ValueError("A model made by from_params has no counts to add to. Call fit.")
        if classes is not None and not np.array_equal(np.unique(classes), self.classes_):
            raise ValueError(f"classes={classes!r} is not the same as before: {self.classes_!r}.")
        return self.classes_

    def predict(self, X: Any) -> np.ndarray:
        """The most probable class of each row."""
        if self._in_parts(X):
            self._require_fitted()
            return _dask.lazily(
                self, type(self).predict, _dask.partitions_of(self, X), self.classes_[:0]
            )
        codes = self._most_probable(X)
        return self.classes_[codes]

    def score(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The share of rows whose class is predicted rightly."""
        if self._in_parts(X):
            return _dask.accuracy(self, X, y, sample_weight)
        found = self.predict(X)
        if sample_weight is None and isinstance(y, np.ndarray) and are_alike(y, found):
            return float(np.mean(found == y))  # scikit-learn's checks would outlast `predict`
        return accuracy_score(y, found, sample_weight=sample_weight)

    def sample(self, n_samples: int = 1, *, random_state: Seed = None) -> tuple[Any, np.ndarray]:
        """Draw rows, as a frame if the fit was to one, and their classes."""
        self._require_fitted()
        n_samples = check_integer("n_samples", n_samples, 1)
        X, codes = self._draw(n_samples, check_random_state(random_state))
        return self._like_input(X), self.classes_[codes]

    def _learn(
        self, X: Any, y: ArrayLike, classes: Any, sample_weight: ArrayLike | None, afresh: bool
    ) -> Self:
        source = None
        with Workers(self.n_jobs) as workers:
            if self._in_parts(X):
                classes, source = self._read_source(X, y, classes, sample_weight, afresh)
                batch = source.digest
            else:
                classes, batch = self._read_batch(X, workers, afresh, classes, y, sample_weight)
            table, K = batch.table, len(classes)
            prior, given = self._given_prior(K), self._make_family()
            if afresh:
                family = check_family(
                    default_family(table, batch.weights, "diag", 1.0) if given is None else given
                )
            else:
                family = self.family_._copy()
                if given is not None:
                    require_same_form(family, check_family(given))
                    family.__dict__.update(given.get_params(deep=False))
            with source.locating(partial(survey, family, K)) if source else nullcontext():
                if afresh:
                    family, sums = self._fit_afresh(family, batch, K, prior, workers, source)
                else:
                    sums = self._add_batch(family, batch, workers, source)
        self.family_, self.classes_ = family, classes
        self.class_count_, self._statistics = sums[:K], sums[K:]
        self.class_prior_ = sums[:K] / sums[:K].sum() if prior is None else prior
        if afresh:
            self._remember_table(table)
        return self

    def _read_batch(
        self,
        X: Any,
        workers: Workers,
        afresh: bool,
        classes: Any,
        y: Any = None,
        sample_weight: Any = None,
    ) -> tuple[np.ndarray, Batch]:
        table = self._read_first(X, workers) if afresh else self._read(X, workers)
        classes, codes = encode_partial_target(y, len(table), classes, self.unlabelled)
        return classes, Batch(table, check_sample_weight(sample_weight, len(table)), codes)

    def _read_source(
        self, X: Any, y: Any, classes: Any, sample_weight: Any, afresh: bool
    ) -> tuple[np.ndarray, _dask.Source]:
        partitions = _dask.labelled(self, X, y, sample_weight)
        classes = _dask.find_classes(partitions, self.unlabelled) if classes is None else classes
        reader = partial(read_partition, _dask.stand_in(self), afresh, classes)
        return np.unique(classes), _dask.Source(partitions, reader)

    def _fit_afresh(
        self, family: Family, batch: Batch, K: int, prior: Any, workers: Workers, source: Any
    ) -> tuple[Family, np.ndarray]:
        setting, codes = Setting(K, batch.weights), batch.known
        assert codes is not None
        if codes.min() >= 0:
            return family._fit_labelled(batch.table, setting, codes, workers, source)
        family = family._fresh()
        data = family._prepare(batch.table, setting, None)
        return self._fit_by_em(problem_of(family, prior, workers, batch, data, source))

    def _fit_by_em(self, problem: MixtureProblem) -> tuple[Family, np.ndarray]:
        """EM starts from the labelled rows alone, so that the components stay the classes."""
        start = next(problem.sample(4096).own_starts(), None)
        if start is None:
            raise ValueError("To learn from unlabelled rows, each class needs a labelled one.")
        problem.soften(start)
        settings = Settings.read(1000, "auto", 1, problem.total_weight, False)
        run, _ = optimize(problem, lambda: [start], settings, type(self).__name__)
        assert run.counts is not None and run.statistics is not None
        return run.family, np.append(run.counts, run.statistics)

    def _add_batch(self, family: Family, batch: Batch, workers: Workers, source: Any) -> np.ndarray:
        """Update the family, and return the sums of all rows so far."""
        table, codes, K = batch.table, batch.known, family.n_components_
        assert self._statistics is not None and codes is not None
        earlier, data = family._widen(table, self._statistics.copy()), family._encode(table)

        def count() -> np.ndarray:
            if source is not None:
                return source.count(family)
            return family._count(data, codes, batch.weights, workers)

        if codes.min() < 0:
            problem = problem_of(family, self.class_prior_, workers, batch, data, source)
            sums = problem.expect(problem.start(None))[1:]
        else:
            sums = count()
            if family._move_unseen(earlier, sums[K:]):
                sums = count()
            for _ in range(family._most_passes):
                if not family._approach(earlier, sums[K:]):
                    break
                sums = count()
        sums += np.concatenate([self.class_count_, earlier])
        family._update(sums[K:])
        return sums


def are_alike(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two arrays have one shape, and one type that can only hold labels."""
    kinds = {first.dtype.kind, second.dtype.kind}
    return first.shape == second.shape and len(kinds) == 1 and kinds <= set("iubU")


def problem_of(
    family: Family, prior: Any, workers: Workers, batch: Batch, data: Table, source: Any = None
) -> MixtureProblem:
    if source is not None:
        return _dask.problem_on(source, data, partial(problem_of, family, prior, SERIAL))
    K, fixed = family.n_components_, () if prior is None else ("weights",)
    tables = {"weights": np.full(K, 1 / K) if prior is None else prior}
    return MixtureProblem(
        data, family, tables, fixed, fixed, workers, batch.weights, known=batch.known
    )


def read_partition(model: Any, afresh: bool, classes: Any, X: Any, **arguments: Any) -> Batch:
    return model._read_batch(X, SERIAL, afresh, classes, **arguments)[1]


def survey(family: Family, K: int, batch: Batch) -> None:
    family._fresh()._prepare(batch.table, Setting(K, batch.weights), None)


def check_prior(name: str, prior: ArrayLike | None, n_classes: int) -> np.ndarray | None:
    return None if prior is None else check_probabilities(name, prior, (n_classes,))


class NaiveBayes(BaseNaiveBayes):
    """A classifier with one component of a family for each class.

    Missing values are left out, in fitting and in prediction.

    Parameters
    ----------
    family : Family, optional
        The default is `Gaussian("diag")` for an array, and `families.choose(X, "diag", alpha=1)`
        for a frame.
    priors : array-like of shape (n_classes,), optional
        The class probabilities. The default is their shares of the data.
    unlabelled : optional
        A label, such as -1, that marks a row whose class is unknown. Missing labels always do.
    n_jobs : int, optional
        Threads. The result does not depend on it.

    Attributes
    ----------
    classes_, class_count_, class_prior_, class_log_prior_ : ndarray of shape (n_classes,)
    family_ : Family
        The fitted components, in the order of `classes_`.
    """

    def __init__(
        self,
        family: Family | None = None,
        *,
        priors: ArrayLike | None = None,
        unlabelled: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.family = family
        self.priors = priors
        self.unlabelled = unlabelled
        self.n_jobs = n_jobs

    @classmethod
    def from_params(
        cls, *, priors: ArrayLike, family: Family, classes: ArrayLike | None = None
    ) -> Self:
        """A fitted classifier of a fitted family. The default classes are 0, 1, and so on."""
        model, K = cls(family, priors=priors), check_family(family, fitted=True).n_components_
        model.class_prior_ = check_probabilities("priors", priors, (K,))
        model.classes_ = np.arange(K) if classes is None else np.array(classes)
        if model.classes_.shape != (K,) or len(np.unique(model.classes_)) < K:
            raise ValueError(f"classes must list {K} distinct labels; got {classes!r}.")
        model.family_ = family._copy()
        model._remember_columns(family.n_features_in_, family._column_names())
        return model

    def _make_family(self) -> Family | None:
        return self.family

    def _given_prior(self, n_classes: int) -> np.ndarray | None:
        return check_prior("priors", self.priors, n_classes)
