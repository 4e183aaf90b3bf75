"""What linear and quadratic discriminant analysis share."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Callable
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.metaestimators import available_if

from pgmcore._checks import (
    SUM_TOLERANCE,
    check_choice,
    check_non_negative,
    check_real,
    check_sample_weight,
    is_auto,
)
from pgmcore._table import Table
from pgmcore._targets import encode_target
from pgmcore._threads import Workers
from pgmcore.discriminant_analysis._covariances import Moments, Shrinkage
from pgmcore.families import Gaussian
from pgmcore.naive_bayes import NaiveBayes

# Gives the covariance of each class or, for True, of all rows together.
Estimate = Callable[[bool], np.ndarray]


def check_share(name: str, value: Any) -> None:
    if not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise ValueError(f"{name} must be a number from 0 to 1; got {value!r}.")


def require_two(classes: np.ndarray) -> None:
    if len(classes) < 2:
        raise ValueError(f"y needs two or more classes, but has one class: {classes}.")


class Discriminant(NaiveBayes):
    """A plain Gaussian classifier counts the rows; `family_` is its moments, regularised."""

    _solvers: ClassVar[tuple[str, ...]]

    solver: str
    shrinkage: float | str | None
    covariance_estimator: Any
    tol: float
    means_: np.ndarray
    _counter: NaiveBayes | None = None

    @property
    def priors_(self) -> np.ndarray:
        return self.class_prior_

    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit each class's Gaussian. A weight of two counts as the row twice."""
        return self._fit(X, y, sample_weight, None, afresh=True)

    @available_if(lambda self: not self._needs_rows())
    def partial_fit(
        self,
        X: Any,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Add a batch of rows to the fit. The first call needs all the `classes`.

        With complete rows this equals `fit`. It is absent if the shrinkage needs all rows at once.
        """
        afresh = not self.__sklearn_is_fitted__()
        classes = self._classes_of_batch(classes, afresh)
        return self._fit(X, y, sample_weight, classes, afresh)

    def _takes_sparse(self) -> bool:
        return False

    def _needs_rows(self) -> bool:
        return is_auto(self.shrinkage) or self.covariance_estimator is not None

    def _covariance_type(self, has_missing: bool) -> str:
        raise NotImplementedError

    def _derive(self, moments: Moments, estimate: Estimate, priors: np.ndarray) -> dict[str, Any]:
        """The fitted attributes, `family_` among them."""
        raise NotImplementedError

    def _check_settings(self) -> None:
        check_choice("solver", self.solver, self._solvers)
        check_real("tol", self.tol)
        if self.shrinkage is not None and not is_auto(self.shrinkage):
            check_share("shrinkage, unless None or 'auto',", self.shrinkage)
        if self.covariance_estimator is not None:
            if self.shrinkage:
                raise ValueError("Give covariance_estimator or shrinkage, not both.")
            if not hasattr(self.covariance_estimator, "fit"):
                raise ValueError(
                    f"covariance_estimator needs a fit method; got {self.covariance_estimator!r}."
                )

    def _priors(self, shares: np.ndarray) -> np.ndarray:
        if self.priors is None:
            return shares
        priors = check_non_negative("priors", self.priors, shares.shape)
        if not priors.any():
            raise ValueError("priors must not all be zero.")
        if abs(priors.sum() - 1) > SUM_TOLERANCE:
            warnings.warn("The priors do not sum to 1. Renormalizing.", UserWarning, stacklevel=5)
        return priors / priors.sum()

    def _fit(
        self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None, classes: Any, afresh: bool
    ) -> Self:
        self._check_settings()
        with Workers(self.n_jobs) as workers:
            table = self._read_first(X, workers) if afresh else self._read(X, workers)
        if (data := table.numeric()).backend:
            data = copy.copy(data)
            data.backend = None  # the names are this model's to check
        self._add(data, y, check_sample_weight(sample_weight, len(data)), classes, afresh)
        if afresh:
            self._remember_table(table)
        return self

    def _counted(self) -> NaiveBayes | None:
        """The counter of the rows so far."""
        return self._counter

    def _add(self, data: Table, y: Any, weights: Any, classes: Any, afresh: bool) -> None:
        counter = copy.copy(
            (None if afresh else self._counted())
            or NaiveBayes(Gaussian(self._covariance_type(data.has_missing)))
        )
        counter.n_jobs = self.n_jobs
        require_two(counter._learn(data, y, classes, weights, afresh).classes_)
        assert isinstance(counter.family_, Gaussian)
        moments = Moments.of(counter.family_, counter.class_count_)
        shrinkage = Shrinkage(self.shrinkage, self.covariance_estimator, data, weights)
        codes = encode_target(y, len(data))[1] if self._needs_rows() else np.empty(0)

        def estimate(together: bool) -> np.ndarray:
            if together:
                return shrinkage.apply(*moments.total(), codes >= 0)
            pairs = enumerate(zip(moments.means, moments.covariances))
            return np.array([shrinkage.apply(*pair, codes == k) for k, pair in pairs])

        self._adopt(counter, moments, estimate, self._priors(moments.shares))
        self.class_count_ = counter.class_count_

    def _adopt(
        self, counter: NaiveBayes, moments: Moments, estimate: Estimate, priors: np.ndarray
    ) -> None:
        self.__dict__.update(self._derive(moments, estimate, priors))
        self._counter, self.classes_ = counter, counter.classes_
        self.means_, self.class_prior_ = moments.means, priors

    @classmethod
    def _from_gaussians(cls, priors: ArrayLike, family: Gaussian, classes: Any) -> Self:
        plain = NaiveBayes.from_params(priors=priors, family=family, classes=classes)
        model, D, shares = cls(priors=priors), family.n_features_in_, plain.class_prior_
        covariances = family.covariances_.reshape(-1, D, D)
        moments = Moments(shares, family.means_, covariances, np.ones(D))
        model._adopt(plain, moments, lambda _: covariances, shares)
        model._remember_columns(D)
        return model
