"""Linear discriminant analysis, and Fisher's projection."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from pgmcore._arrays import blocks, log, ratio
from pgmcore._checks import check_integer
from pgmcore._kernels.discriminant import LinearDiscriminant
from pgmcore._kernels.emission import Emission
from pgmcore._table import Table
from pgmcore._targets import encode_partial_target
from pgmcore._threads import Workers
from pgmcore.discriminant_analysis._base import Discriminant, Estimate, require_two
from pgmcore.discriminant_analysis._covariances import (
    Moments,
    centred,
    decompose,
    pool,
    scales_of,
    thicken,
    thickness,
)
from pgmcore.discriminant_analysis._wide import Rows, WideGaussian, is_wide, live_axes
from pgmcore.families import Gaussian
from pgmcore.families._loadings import squares
from pgmcore.families._low_rank import LowRank
from pgmcore.naive_bayes import NaiveBayes


class TiedGaussian(Gaussian):
    """Gaussians with one covariance, which compare complete rows by one linear map.

    `_slopes` are as in `WideGaussian`, if they are known. In flat directions, those worked out from
    the parameters would magnify the rounding of the means.
    """

    _slopes: np.ndarray | None = None

    def _assign(self, name: str, value: Any, argument: str) -> None:
        super()._assign(name, value, argument)
        self._slopes = None

    def _set_covariances(self, covariances: np.ndarray) -> int:
        self._slopes = None
        return super()._set_covariances(covariances)

    def _emission(self, data: Table) -> Emission:
        centre, offsets = centred(self._means, np.full(self.n_components_, 1 / self.n_components_))
        if self._slopes is None:
            slopes = offsets @ self._whiteners[0].T @ self._whiteners[0]
        else:
            slopes = self._slopes - self._slopes.mean(axis=0)
        levels = -0.5 * np.einsum("kd,kd->k", offsets, slopes)
        return LinearDiscriminant(super()._emission(data), data.columns, centre, slopes, levels)


class LinearDiscriminantAnalysis(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Discriminant):
    """Gaussian classes with one covariance, as a replacement for scikit-learn's.

    Missing values are marginalised. Directions in which no class varies are left out.

    Parameters
    ----------
    solver : {"svd", "lsqr", "eigen"}
        Whose conventions to follow. "svd" pools the classes by their sizes, and centres `coef_`
        and `transform` on `xbar_`; the others pool by `priors`, and do not centre.
    shrinkage : "auto" or float, optional
        How far to move the covariance towards a multiple of the identity. "auto" is Ledoit and
        Wolf's amount, for each class's standardised columns.
    priors : array-like of shape (n_classes,), optional
        The default is the classes' shares of the data.
    n_components : int, optional
        The columns of `transform`: at most n_classes - 1 and n_features.
    store_covariance : bool
        Under "svd", makes `covariance_` weigh the classes by `priors`. It is always stored.
    tol : float
        Under "svd", the least standard deviation of a direction of the standardised columns.
    covariance_estimator : estimator, optional
        One from `sklearn.covariance`, in place of `shrinkage`.
    n_jobs : int, optional
        Threads. The result does not depend on it.

    Attributes
    ----------
    coef_, intercept_ : ndarray of shape (n_classes, n_features) and (n_classes,)
        Those of `decision_function`. Two classes have one row.
    scalings_ : ndarray of shape (n_features, rank)
        Fisher's directions. Their signs put the first class on the positive side.
    explained_variance_ratio_ : ndarray of shape (n_components,)
    classes_, priors_, means_, xbar_, covariance_ : ndarray
    family_ : Family
        The Gaussians, with `means_` and `covariances_`.
    """

    _solvers = ("svd", "lsqr", "eigen")

    coef_: np.ndarray
    intercept_: np.ndarray
    scalings_: np.ndarray
    family_: TiedGaussian | WideGaussian
    _covariance: np.ndarray | None
    _rows: Rows | None = None  # in place of `_counter` and `_covariance`, while the data is wide
    _origin: np.ndarray
    _n_features_out: int

    def __init__(
        self,
        solver: str = "svd",
        shrinkage: float | str | None = None,
        priors: ArrayLike | None = None,
        n_components: int | None = None,
        store_covariance: bool = False,
        tol: float = 1e-4,
        covariance_estimator: Any = None,
        *,
        n_jobs: int | None = None,
    ) -> None:
        self.solver = solver
        self.shrinkage = shrinkage
        self.priors = priors
        self.n_components = n_components
        self.store_covariance = store_covariance
        self.tol = tol
        self.covariance_estimator = covariance_estimator
        self.n_jobs = n_jobs

    @classmethod
    def from_params(  # type: ignore[override]
        cls,
        *,
        priors: ArrayLike,
        means: ArrayLike,
        covariance: ArrayLike,
        classes: ArrayLike | None = None,
    ) -> Self:
        """A fitted classifier with these parameters. The default classes are 0, 1, and so on."""
        return cls._from_gaussians(priors, Gaussian.from_params(means, covariance, "tied"), classes)

    @property
    def covariance_(self) -> np.ndarray:
        if self._rows is None:
            return self._covariance  # type: ignore[return-value]
        root = self._rows.moments(len(self.classes_))[2]
        return root.T @ root

    def decision_function(self, X: Any) -> np.ndarray:
        """`X @ coef_.T + intercept_`: log-probabilities up to a constant for each row.

        For two classes it is the log-odds of the second.
        """
        values, holes = self._values(X)
        scores = values @ self.coef_.T + self.intercept_
        if len(holes):
            logs = self.predict_log_proba(Table(values[holes]))
            scores[holes] = np.diff(logs) if len(self.classes_) == 2 else logs
        return scores[:, 0] if len(self.classes_) == 2 else scores

    def transform(self, X: Any) -> np.ndarray:
        """Project onto the directions that best separate the classes.

        A row with missing values gets its expected projection, given the rest.
        """
        values, holes = self._values(X)
        scalings = np.ascontiguousarray(self.scalings_[:, : self._n_features_out])
        out = np.empty((len(values), scalings.shape[1]))
        for rows in blocks(*values.shape):
            np.matmul(values[rows] - self._origin, scalings, out[rows])
        if len(holes):
            out[holes] = (self.impute(Table(values[holes])) - self._origin) @ scalings
        return out

    def _values(self, X: Any) -> tuple[np.ndarray, np.ndarray]:
        """The rows, and the numbers of those that have missing values."""
        with Workers(self.n_jobs) as workers:
            data = self._read(X, workers).numeric()
        values = data.floats()
        return values, np.flatnonzero(np.isnan(values).any(axis=1) if data.has_missing else [])

    def _covariance_type(self, has_missing: bool) -> str:
        by_priors = self.priors is not None and (self.solver != "svd" or self.store_covariance)
        return "full" if self._needs_rows() or (by_priors and not has_missing) else "tied"

    def _counted(self) -> NaiveBayes | None:
        if self._rows is None:
            return self._counter
        values, codes, weights = self._rows
        counter = NaiveBayes(Gaussian("tied"), n_jobs=self.n_jobs)
        return counter.partial_fit(values, self.classes_[codes], self.classes_, weights)

    def _add(self, data: Table, y: Any, weights: Any, classes: Any, afresh: bool) -> None:
        earlier = None if afresh else self._rows
        is_plain = self.solver == "svd" and not self.shrinkage and not data.has_missing
        if (
            (afresh or earlier is not None)
            and is_wide(len(data) + (len(earlier.codes) if earlier else 0), len(data.names))
            and is_plain
            and self._covariance_type(False) == "tied"
        ):
            found, codes = encode_partial_target(y, len(data), classes, None)
            if codes.min() >= 0:
                rows = data.floats(), codes, np.ones(len(data)) if weights is None else weights
                parts = zip(earlier, rows) if earlier else zip(rows)
                return self._fit_wide(Rows(*map(np.concatenate, parts)), found, data.names)
        return super()._add(data, y, weights, classes, afresh)

    def _fit_wide(self, rows: Rows, classes: np.ndarray, names: Sequence[Hashable]) -> None:
        require_two(classes)
        counts, means, root = rows.moments(len(classes))
        priors = self._priors(counts / counts.sum())
        centre, offsets = centred(means, priors)
        scales = scales_of(squares(root), scales_of(priors @ offsets**2, 0))
        if not scales.all():
            scales[scales == 0] = rows.units(scales == 0)
        if scales.min() < 1e-145:
            name = names[int(scales.argmin())]
            raise ValueError(f"Column {name!r} varies too little to square; rescale it.")
        root /= scales
        values, axes = live_axes(root, self.tol)
        whitener = (axes / np.sqrt(values)[:, None] / scales).T
        fitted = self._discriminate(means, priors, whitener, None)

        apart = offsets / scales - (offsets / scales) @ axes.T @ axes
        noise = thickness(np.append(values, priors @ apart**2))
        noise = min(noise, values.min(initial=noise))
        loadings = np.vstack(
            [np.sqrt(values - noise)[:, None] * axes, np.sqrt(priors)[:, None] * apart]
        )
        shared = LowRank(centre, loadings * scales, noise * scales**2)
        family = WideGaussian.of(means - apart * scales, shared, offsets @ whitener @ whitener.T)
        self.__dict__.update(fitted, family_=family, _rows=rows, _counter=None, _covariance=None)
        self.classes_, self.class_count_ = classes, counts
        self.means_, self.class_prior_ = means, priors

    def _derive(self, moments: Moments, estimate: Estimate, priors: np.ndarray) -> dict[str, Any]:
        is_svd, covariances = self.solver == "svd", estimate(False)
        within = pool(covariances, moments.shares if is_svd else priors)
        offsets = centred(moments.means, priors)[1]
        scales = scales_of(within, scales_of(priors @ offsets**2, moments.units))
        whitener, flat = decompose(within, scales, self.tol if is_svd else 0)
        between = None if is_svd else estimate(True) - within

        means, covariance = moments.means, within
        if flat.size:
            # Where the classes do not vary, they all get the distribution of their means.
            apart = (offsets / scales) @ flat @ flat.T * scales
            means = means - apart
            covariance = thicken(within + apart.T * priors @ apart, flat, scales)
        family = TiedGaussian.from_params(means, (covariance + covariance.T) / 2, "tied")
        family._slopes = offsets @ whitener @ whitener.T
        return self._discriminate(moments.means, priors, whitener, between) | {
            "family_": family,
            "_covariance": pool(covariances, priors),
            "_rows": None,
        }

    def _discriminate(
        self, means: np.ndarray, priors: np.ndarray, whitener: np.ndarray, between: Any
    ) -> dict[str, Any]:
        """The attributes of the linear functions and the projection. "svd" has no `between`."""
        K, D = means.shape
        n_components = min(K - 1, D)
        if self.n_components is not None:
            if check_integer("n_components", self.n_components, 1) > n_components:
                raise ValueError(
                    "n_components cannot be larger than min(n_features, n_classes - 1), which is "
                    f"{n_components}; got {self.n_components}."
                )
            n_components = self.n_components
        centre, offsets = centred(means, priors)
        white = offsets @ whitener
        if between is None:
            _, roots, turn = np.linalg.svd(np.sqrt(priors)[:, None] * white, full_matrices=False)
            strengths, turn = roots**2, turn[roots > self.tol * roots.max(initial=0)].T
        else:
            strengths, turn = np.linalg.eigh(whitener.T @ between @ whitener)
            strengths, turn = strengths[::-1], turn[:, ::-1]
        scalings = whitener @ (turn * np.where(white[0] @ turn < 0, -1, 1))

        origin = centre if between is None else np.zeros(D)
        white = white if between is None else means @ whitener
        coef = white @ whitener.T
        intercept = log(priors) - 0.5 * (white * white).sum(axis=1) - coef @ origin
        if K == 2:
            coef, intercept = np.diff(coef, axis=0), np.diff(intercept)
        shares = ratio(strengths, strengths.sum(), strengths)
        return {
            "coef_": coef,
            "intercept_": intercept,
            "scalings_": scalings,
            "explained_variance_ratio_": shares[:n_components],
            "xbar_": centre,
            "_origin": origin,
            "_n_features_out": min(n_components, scalings.shape[1]),
        }
