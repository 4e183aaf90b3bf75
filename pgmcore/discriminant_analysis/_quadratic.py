"""Quadratic discriminant analysis."""

from __future__ import annotations

import warnings
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from pgmcore.discriminant_analysis._base import Discriminant, Estimate, check_share
from pgmcore.discriminant_analysis._covariances import (
    Moments,
    are_thick,
    decompose,
    pool,
    scales_of,
    thicken,
)
from pgmcore.families import Gaussian


class QuadraticDiscriminantAnalysis(Discriminant):
    """Gaussian classes with a covariance each, as a replacement for scikit-learn's.

    Missing values are marginalised. Where a class is flat it gets a millionth of the pooled
    variance: with a warning, unless all classes are flat in the same directions.

    Parameters
    ----------
    solver : {"svd", "eigen"}
        As in scikit-learn, "eigen" ignores `reg_param`. They are otherwise the same.
    shrinkage, covariance_estimator, priors, n_jobs
        As in `LinearDiscriminantAnalysis`.
    reg_param : float
        Each covariance S becomes (1 - reg_param) S + reg_param I.
    store_covariance : bool
        Has no effect, as `covariance_` is always stored.
    tol : float
        A class is flat where its standardised columns have a smaller standard deviation.

    Attributes
    ----------
    classes_, priors_, means_ : ndarray
    covariance_, scalings_, rotations_ : list of ndarray
        Each class's covariance, its eigenvalues from the largest down, and its eigenvectors.
    family_ : Gaussian
    """

    _solvers = ("svd", "eigen")

    family_: Gaussian

    def __init__(
        self,
        *,
        solver: str = "svd",
        shrinkage: float | str | None = None,
        priors: ArrayLike | None = None,
        reg_param: float = 0.0,
        store_covariance: bool = False,
        tol: float = 1e-4,
        covariance_estimator: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.solver = solver
        self.shrinkage = shrinkage
        self.priors = priors
        self.reg_param = reg_param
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
        covariances: ArrayLike,
        classes: ArrayLike | None = None,
    ) -> Self:
        """A fitted classifier with these parameters. The default classes are 0, 1, and so on."""
        return cls._from_gaussians(priors, Gaussian.from_params(means, covariances), classes)

    @property
    def covariance_(self) -> list[np.ndarray]:
        return list(self.family_.covariances_)

    @property
    def scalings_(self) -> list[np.ndarray]:
        return list(np.linalg.eigvalsh(self.family_.covariances_)[:, ::-1])

    @property
    def rotations_(self) -> list[np.ndarray]:
        return list(np.linalg.eigh(self.family_.covariances_)[1][:, :, ::-1])

    def decision_function(self, X: Any) -> np.ndarray:
        """Log-probabilities up to a constant for each row; for two classes, the log-odds."""
        scores = self.predict_joint_log_proba(X)
        if len(self.classes_) == 2:
            return scores[:, 1] - scores[:, 0]
        return scores + 0.5 * self.n_features_in_ * np.log(2 * np.pi)

    def _check_settings(self) -> None:
        super()._check_settings()
        check_share("reg_param", self.reg_param)

    def _covariance_type(self, has_missing: bool) -> str:
        return "full"

    def _derive(self, moments: Moments, estimate: Estimate, priors: np.ndarray) -> dict[str, Any]:
        D, amount = len(moments.units), self.reg_param if self.solver == "svd" else 0
        covariances = (1 - amount) * estimate(False) + amount * np.eye(D)
        if are_thick(covariances, self.tol):
            return {"family_": Gaussian.from_params(moments.means, covariances)}
        pooled = pool(covariances, moments.shares)
        units = scales_of(pooled, moments.units)
        for k, covariance in enumerate(covariances):
            scales = scales_of(covariance, units)
            if not (flat := decompose(covariance, scales, self.tol)[1]).size:
                continue
            if moments.shares[k] and flat.size > decompose(pooled, units, self.tol)[1].size:
                warnings.warn(
                    f"The covariance of classes_[{k}] is singular, so that class is all but ruled "
                    "out beyond the span of its rows. Set reg_param or shrinkage.",
                    UserWarning,
                    stacklevel=6,
                )
            # In common units, a direction in which all classes are flat favours none of them.
            axes = np.linalg.qr(flat * (units / scales)[:, None])[0]
            covariances[k] = thicken(covariance, axes, units)
        return {"family_": Gaussian.from_params(moments.means, covariances)}
