"""A mixture of any family."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.metaestimators import available_if

from pgmcore import _dask
from pgmcore._arrays import weighted_total
from pgmcore._batch import Batch
from pgmcore._checks import Seed, check_integer, check_labels, check_sample_weight
from pgmcore._components import ComponentQueries
from pgmcore._em import EMEstimator, MixtureProblem, Probabilities
from pgmcore._estimator import RowDensity
from pgmcore._frames import is_dask
from pgmcore._kernels import mixture
from pgmcore._threads import Workers
from pgmcore.families import Family
from pgmcore.families._base import check_family


class BaseMixture(RowDensity, EMEstimator, ComponentQueries):
    _table_axes: ClassVar = {"weights": 1}
    _covariance_type = "full"
    hard = False

    weights_ = Probabilities()

    def _component_weights(self) -> np.ndarray:
        return self._tables["weights"]

    def fit(
        self,
        X: Any,
        y: object = None,
        *,
        sample_weight: ArrayLike | None = None,
        labels: ArrayLike | None = None,
        checkpoint: Any = None,
    ) -> Self:
        """Fit by EM. `y` is ignored; a weight of two counts as the row twice.

        `labels` has each row's component where that is known, and -1 elsewhere. With a
        `pgmcore.io.Checkpoint`, the fit records its progress and resumes from it.
        """
        return self._learn(X, sample_weight, labels, False, checkpoint)

    @available_if(lambda model: model._steps())
    def partial_fit(
        self,
        X: Any,
        y: object = None,
        *,
        sample_weight: ArrayLike | None = None,
        labels: ArrayLike | None = None,
    ) -> Self:
        """Take one step of stepwise EM on a batch. The first batch gets a whole `fit`."""
        return self._learn(X, sample_weight, labels, stepwise=True)

    def fit_predict(
        self,
        X: Any,
        y: object = None,
        *,
        sample_weight: ArrayLike | None = None,
        labels: ArrayLike | None = None,
    ) -> np.ndarray:
        """Fit, then give each row's most probable component, or else its label."""
        found = self.fit(X, sample_weight=sample_weight, labels=labels).predict(X)
        if labels is None:
            return found
        if is_dask(X):
            raise ValueError("On Dask, fit_predict takes no labels. Call fit, and then predict.")
        return np.where(np.less(labels, 0), found, labels).astype(np.intp)

    def predict(self, X: Any) -> np.ndarray:
        """The most probable component of each row."""
        return self._most_probable(X)

    def aic(self, X: Any, *, sample_weight: ArrayLike | None = None) -> float:
        """Akaike's information criterion. Lower is better; a collapsed fit gets infinity."""
        return self._criterion(self._totals(X, sample_weight)[0], 2)

    def bic(self, X: Any, *, sample_weight: ArrayLike | None = None) -> float:
        """The Bayesian information criterion. Lower is better; a collapsed fit gets infinity."""
        total, n_rows = self._totals(X, sample_weight)
        return self._criterion(total, np.log(n_rows))

    def icl(self, X: Any, *, sample_weight: ArrayLike | None = None) -> float:
        """The integrated completed likelihood: BIC, plus a cost for components that overlap."""
        total, n_rows = self._best_totals(X, sample_weight)
        return self._criterion(total, np.log(n_rows))

    def sample(self, n_samples: int = 1, *, random_state: Seed = None) -> tuple[Any, np.ndarray]:
        """Draw rows, as a frame if the fit was to one, and their components."""
        rng = self._generator(random_state)
        X, components = self._draw(check_integer("n_samples", n_samples, 1), rng)
        return self._like_input(X), components

    def _totals(self, X: Any, sample_weight: ArrayLike | None = None) -> tuple[float, float]:
        if self._in_parts(X):
            partitions = _dask.partitions_of(self, X, sample_weight=sample_weight)
            return _dask.totals(self, BaseMixture._totals, partitions)
        return RowDensity._totals(self, X, sample_weight)

    def _best_totals(self, X: Any, sample_weight: ArrayLike | None = None) -> tuple[float, float]:
        """As `_totals`, with each row in its most probable component."""
        if self._in_parts(X):
            partitions = _dask.partitions_of(self, X, sample_weight=sample_weight)
            return _dask.totals(self, BaseMixture._best_totals, partitions)
        best = self._query(mixture.best_log_joint, X, columns=False)
        return weighted_total(best, check_sample_weight(sample_weight, len(best)))

    def _learn(
        self, X: Any, sample_weight: Any, labels: Any, stepwise: bool, checkpoint: Any = None
    ) -> Self:
        if self._in_parts(X):
            partitions = _dask.partitions_of(self, X, sample_weight=sample_weight, labels=labels)
            source = _dask.Source(partitions, _dask.reader_of(self, stepwise))
            _dask.fit(self, source, stepwise, checkpoint)
            return self
        with Workers(self.n_jobs) as workers:
            batch = self._read_batch(X, workers, stepwise, sample_weight, labels)
            self._require_rows(len(batch), stepwise)
            parts = self._set_up(batch.table, batch.weights, workers, stepwise)
            problem = self._pose(batch, *parts)
            self._fit(problem, batch.table, stepwise, self._journal(checkpoint, batch))
        return self

    def _read_batch(
        self,
        X: Any,
        workers: Workers,
        stepwise: bool,
        sample_weight: Any = None,
        labels: Any = None,
    ) -> Batch:
        table = self._read_for_fit(X, workers, stepwise)
        batch = Batch(table, check_sample_weight(sample_weight, len(table)))
        if labels is not None:
            K = check_integer("n_components", self.n_components, 1)
            batch.known = check_labels(labels, len(table), K)
        return batch

    def _require_rows(self, n_rows: int, stepwise: bool) -> None:
        K = check_integer("n_components", self.n_components, 1)
        if n_rows < K and not (stepwise and self._memory):
            raise ValueError(f"X has n_samples = {n_rows}, but n_components = {K}.")

    def _pose(self, batch: Batch, *parts: Any) -> MixtureProblem:
        arguments: Any = (*parts, batch.weights, bool(self.hard))
        return MixtureProblem(*arguments, known=batch.known)


class Mixture(BaseMixture):
    """A mixture of the components of any family.

    Parameters
    ----------
    family : Family, optional
        The default is `Gaussian()` for an array, and `families.choose(X)` for a frame.
    n_components : int
    max_iter : int
        The most EM iterations for each start. Reaching it warns, unless `tol` is zero.
    tol : "auto" or float
        Stop when the objective per row changes by less. "auto" runs from 1e-7 for a few hundred
        rows to 1e-4 for ten thousand or more.
    n_init : int
        Starts to run to the end. The best is kept; a collapsed one never beats another.
    init_params : {"auto", "kmeans", "k-means++", "random", "random_from_data"}
        How to start. "auto" tries several clusterings of a sample for a few iterations each.
    weights_init : array-like of shape (n_components,), optional
        A start. The family has `*_init` arguments of its own.
    fixed : collection of str
        Parameters that keep their start: "weights", or the family's, such as "means".
    hard : bool
        Give each row wholly to its most probable component, as k-means does.
    warm_start : bool
        Start from the last fit, so that the components keep their numbers.
    random_state : int, Generator or RandomState, optional
    n_jobs : int, optional
        Threads. The result does not depend on it.
    verbose : bool
        Show a progress bar.

    Attributes
    ----------
    weights_ : ndarray of shape (n_components,)
    family_ : Family
        The fitted components.
    history_ : ndarray of shape (n_iter_,)
        The log-likelihood plus the log-prior, per row, before each update.
    n_iter_ : int
    converged_ : bool
    collapsed_ : bool
        Whether a component has shrunk onto its rows, in a direction in which the data varies.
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
        weights_init: ArrayLike | None = None,
        fixed: Collection[str] = (),
        hard: bool = False,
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
        self.weights_init = weights_init
        self.fixed = fixed
        self.hard = hard
        self.warm_start = warm_start
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    @classmethod
    def from_params(cls, *, weights: ArrayLike, family: Family, **settings: Any) -> Self:
        """A fitted mixture of a fitted family, such as `Poisson.from_params(rates)`."""
        check_family(family, fitted=True)
        return cls._from_params(family, {"family": family} | settings, weights=weights)
