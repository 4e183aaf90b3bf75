"""k-means: hard EM on spherical Gaussians of equal weight and size."""

from __future__ import annotations

import copy
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin

from pgmcore import _dask
from pgmcore._arrays import weighted_total
from pgmcore._batch import Batch
from pgmcore._checks import (
    Seed,
    check_choice,
    check_finite,
    check_integer,
    check_random_state,
    check_sample_weight,
    is_auto,
)
from pgmcore._components import run_query
from pgmcore._em.journal import Journal
from pgmcore._estimator import Estimator
from pgmcore._frames import is_dask
from pgmcore._kernels import mixture
from pgmcore._kernels.gaussian_diagonal import DiagonalGaussian
from pgmcore._table import SERIAL, Table
from pgmcore._threads import Workers
from pgmcore.families import Gaussian
from pgmcore.mixture._mixture import Mixture


class Spheres(Gaussian):
    """One variance for all, which only sets the units of the objective."""

    def _survey(self, table: Table, weights: np.ndarray | None, previous: Self | None) -> Table:
        data = super()._survey(table, weights, previous)
        self._centre = self._means[0]
        return data

    def _estimate(self, statistics: np.ndarray) -> bool:
        self._fixed |= {"covariances"}
        return super()._estimate(statistics)

    def _offsets(self) -> np.ndarray:
        return np.broadcast_to(np.log(2 * np.pi * self._covariances) / 2, self._means.shape)

    def _emission(self, data: Table) -> DiagonalGaussian:
        """Minus half the squared distance, in units of the variance."""
        return DiagonalGaussian(data.columns, self._means, self._covariances, self._offsets())

    def _squared_distances(self, log_densities: np.ndarray) -> np.ndarray:
        return abs(log_densities) * (2 * self._covariances[0])

    def _coordinates(
        self, data: Table, weights: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        points = data.floats() - self._centre
        points /= self._covariances[0] ** 0.5
        return np.where(np.isnan(points), 0, points) if data.has_missing else points


class KMeans(ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin, Estimator):
    """k-means clustering. Distances leave out missing cells.

    Parameters
    ----------
    n_clusters : int
    init : "k-means++", "random", callable or array-like of shape (n_clusters, n_features)
        "k-means++" is refined by local search, on a sample if X is large. A callable takes X,
        n_clusters and a `random_state`, and gives the centres.
    n_init : "auto" or int
        Starts to run to the end. "auto" is 10 for "random" or a callable, and else 1.
    tol : float
        Stop when the inertia per row falls by less than about this share of a column's variance.
    max_iter, random_state, n_jobs, verbose
        As for `Mixture`.
    algorithm, copy_x
        Have no effect: scikit-learn's two algorithms agree, and X is never changed.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
    labels_ : ndarray of shape (n_rows,)
        Absent after a fit on Dask, where `predict` gives them lazily.
    inertia_ : float
        The weighted sum of squared distances to the nearest centres.
    n_iter_ : int
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 1000,
        tol: float = 1e-5,
        random_state: Seed = None,
        n_jobs: int | None = None,
        verbose: bool | int = False,
        algorithm: str = "lloyd",
        copy_x: bool = True,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.algorithm = algorithm
        self.copy_x = copy_x

    def fit(
        self,
        X: Any,
        y: object = None,
        sample_weight: ArrayLike | None = None,
        *,
        checkpoint: Any = None,
    ) -> Self:
        """Find the centres. `y` is ignored; a weight of two counts as the row twice.

        With a `pgmcore.io.Checkpoint`, the fit records its progress and resumes from it.
        """
        if callable(self.init) and checkpoint is not None:
            raise ValueError("A checkpoint holds no code, so init must not be a callable.")
        source, K = None, check_integer("n_clusters", self.n_clusters, 1)
        if is_dask(X) or (self._in_parts(X) and not callable(self.init)):
            if callable(self.init):
                raise ValueError("A callable init needs all of X, so it takes no Dask collection.")
            partitions = _dask.partitions_of(self, X, sample_weight=sample_weight)
            source = _dask.Source(partitions, _dask.stand_in(self)._read_batch)
        batch = source.digest if source else self._read_batch(X, sample_weight)
        table, n_rows = batch.table, source.n_rows if source else len(batch)
        if n_rows < K:
            raise ValueError(f"X has n_samples = {n_rows}, but n_clusters = {K}.")
        check_choice("algorithm", self.algorithm, ("lloyd", "elkan"))
        named = None
        if isinstance(self.init, str):
            named = check_choice("init", self.init, ("k-means++", "random"))
        automatic = 10 if named == "random" or callable(self.init) else 1
        n_init = automatic if is_auto(self.n_init) else check_integer("n_init", self.n_init, 1)
        model = Mixture(
            None,
            K,
            n_init=n_init,
            init_params="random_from_data" if named == "random" else "kmeans",
            fixed=["weights"],
            hard=True,
            **{
                name: getattr(self, name)
                for name in ("max_iter", "tol", "random_state", "n_jobs", "verbose")
            },
        )
        starts = [None] if named else self._given_centres(table, n_init)
        rows = source or batch
        journal = None if checkpoint is None else Journal(checkpoint, self, rows.fingerprint)
        found = (cluster(model, batch, source, own, journal) for own in starts)
        best, labels, inertia = min(found, key=lambda own: own[2])
        if source is not None and source.is_local:
            blocks = _dask.partitions_of(self, X)
            labels = _dask.lazily(best, Mixture.predict, blocks, np.empty(0, np.intp))
        self._mixture, self._labels, self.inertia_ = best, labels, inertia
        self.n_iter_, self._n_features_out = best.n_iter_, K
        self._remember_table(table)
        return self

    def fit_predict(self, X: Any, y: object = None, sample_weight: ArrayLike | None = None) -> Any:
        """Fit, then give each row's nearest centre."""
        self.fit(X, sample_weight=sample_weight)
        return self.predict(X) if is_dask(X) else self.labels_

    def _copies_rows(self) -> bool:
        """Not quite, but each row's distances from all the centres can be larger."""
        return True

    def _read_batch(self, X: Any, sample_weight: ArrayLike | None = None) -> Batch:
        table = self._read_first(X, SERIAL)
        return Batch(table, check_sample_weight(sample_weight, len(table)))

    def _given_centres(self, table: Table, n_init: int) -> list[Any]:
        starts, K = [self.init], self.n_clusters
        if callable(self.init):
            X = table.numeric().floats()
            state = np.random.RandomState(check_random_state(self.random_state).integers(2**32))
            starts = [self.init(X, K, random_state=state) for _ in range(n_init)]
        return [check_finite("init", own, (K, len(table.names))) for own in starts]

    @property
    def labels_(self) -> np.ndarray:
        self._require_fitted()
        if self._labels is None:
            raise AttributeError("A fit on Dask keeps no labels_. predict(X) gives them lazily.")
        return self._labels

    @property
    def cluster_centers_(self) -> np.ndarray:
        self._require_fitted()
        return self._mixture.family_.means_

    @cluster_centers_.setter
    def cluster_centers_(self, value: ArrayLike) -> None:
        self._require_settable("cluster_centers_")
        spheres: Any = self._mixture.family_
        spheres._assign("means", value, "cluster_centers_")

    def predict(self, X: Any) -> np.ndarray:
        """Each row's nearest centre."""
        if self._in_parts(X):
            self._require_fitted()
            return _dask.lazily(
                self, KMeans.predict, _dask.partitions_of(self, X), np.empty(0, np.intp)
            )
        table = self._read(X, SERIAL)
        return self._mixture.predict(table)

    def transform(self, X: Any) -> np.ndarray:
        """Each row's distance from each centre."""
        if self._in_parts(X):
            like = np.empty((0, len(self.cluster_centers_)))
            return (
                _dask.lazily(self, KMeans._squared_distances, _dask.partitions_of(self, X), like)
                ** 0.5
            )
        return np.sqrt(self._squared_distances(X))

    def score(self, X: Any, y: object = None, sample_weight: ArrayLike | None = None) -> float:
        """Minus the inertia of these rows."""
        return -self._totals(X, sample_weight)[0]

    def _totals(self, X: Any, sample_weight: ArrayLike | None = None) -> tuple[float, float]:
        if self._in_parts(X):
            partitions = _dask.partitions_of(self, X, sample_weight=sample_weight)
            return _dask.totals(self, KMeans._totals, partitions)
        table = self._read(X, SERIAL)
        nearest = nearest_squared_distances(self._mixture, table)
        return weighted_total(nearest, check_sample_weight(sample_weight, len(nearest)))

    def _squared_distances(self, X: Any) -> np.ndarray:
        table = self._read(X, SERIAL)
        spheres: Any = self._mixture.family_
        return spheres._squared_distances(spheres._log_densities(table.numeric()))


def nearest_squared_distances(model: Any, table: Table) -> np.ndarray:
    emission, best = model.family_._emission(table.numeric()), np.empty(len(table))
    with Workers(model.n_jobs) as workers:
        run_query(mixture.best_log_joint, emission, None, best, workers)
    return model.family_._squared_distances(best)


def assign(model: Mixture, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
    """Each row's nearest centre, and its squared distance from it if it has weight."""
    gaps = nearest_squared_distances(model, batch.table)
    return model.predict(batch.table), gaps if batch.weights is None else gaps * (batch.weights > 0)


def sizes(model: Mixture, batch: Batch, assigned: Any = None) -> np.ndarray:
    """The weight of each cluster, and then the inertia."""
    labels, gaps = assigned or assign(model, batch)
    inertia = weighted_total(gaps, batch.weights)[0]
    return np.append(np.bincount(labels, batch.weights, model.n_components), inertia)


def furthest(model: Any, n: int, batch: Batch) -> np.ndarray:
    """The rows furthest from their centres, each after its squared distance, with no holes."""
    labels, gaps = assign(model, batch)
    rows = np.argsort(-gaps)[:n]
    values = batch.table.numeric().floats(rows)
    return np.c_[gaps[rows], np.where(np.isnan(values), model.family_.means_[labels[rows]], values)]


def furthest_of_both(n: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    rows = np.vstack([first, second])
    return rows[np.argsort(-rows[:, 0])[:n]]


def cluster(
    template: Mixture,
    batch: Batch,
    source: _dask.Source | None,
    start: np.ndarray | None,
    journal: Journal | None,
) -> tuple[Mixture, np.ndarray | None, float]:
    """A fitted mixture, its labels if the rows are in memory, and its inertia.

    Centres that end without rows move to the rows furthest from theirs, and the fit goes on.
    """
    model, labels = copy.copy(template), None
    for number in range(template.n_components):
        checkpoint = journal and journal.within(number)
        model.family = Spheres("spherical", means_init=start)
        if source is None:
            model.fit(batch.table, sample_weight=batch.weights, checkpoint=checkpoint)
            assigned = assign(model, batch)
            labels, sums = assigned[0], sizes(model, batch, assigned)
        else:
            _dask.fit(model, source, checkpoint=checkpoint)
            sums = source.reduce(partial(sizes, _dask.stand_in(model)))
        spheres: Any = model.family_
        if not (n := len(empty := np.flatnonzero(sums[:-1] == 0))) or not template.max_iter:
            break
        find = partial(furthest, model, n)
        rows = find(batch) if source is None else source.reduce(find, partial(furthest_of_both, n))
        if rows[0, 0] <= spheres._floor.sum():
            break
        start = spheres.means_.copy()
        start[empty] = rows[:, 1:]
    return model, labels, sums.item(-1)
