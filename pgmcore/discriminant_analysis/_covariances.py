"""The classes' moments, and the covariances that shrinkage makes of them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy.linalg.lapack import dpstrf
from sklearn.base import clone

from pgmcore._checks import check_finite, is_auto
from pgmcore._kernels.gaussian_full import whiten
from pgmcore._table import Table
from pgmcore.families import Gaussian
from pgmcore.families._elliptical import FLOOR, JITTER

ROUNDING = 1e-11  # of a correlation matrix's eigenvalues
THICKNESS = 1e-6  # the variance of standardised columns in a direction that has none


@dataclass(frozen=True)
class Moments:
    """Maximum-likelihood estimates: a covariance for each class, or the pooled one alone.

    `units` are rough standard deviations, for the columns that have none.
    """

    shares: np.ndarray
    means: np.ndarray
    covariances: np.ndarray
    units: np.ndarray

    @classmethod
    def of(cls, family: Gaussian, counts: np.ndarray) -> Self:
        """Those of a fitted family, less what it added to the variances."""
        D, floor = family.n_features_in_, family._floor
        covariances = family.covariances_.reshape(-1, D, D).copy()
        variances = (covariances.diagonal(0, 1, 2) - floor) / (1 + JITTER)
        varies = variances > 1e-12 * floor
        covariances[:, np.arange(D), np.arange(D)] = variances
        covariances *= varies[:, :, None] & varies[:, None]
        return cls(counts / counts.sum(), family.means_, covariances, np.sqrt(floor / FLOOR))

    def total(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the covariance of all rows."""
        mean, offsets = centred(self.means, self.shares)
        return mean, pool(self.covariances, self.shares) + offsets.T * self.shares @ offsets


def centred(means: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean of the means, and their offsets from it: exactly zero in a constant column."""
    first = means[shares.argmax()]
    step = shares @ (means - first)
    return first + step, means - first - step


def pool(covariances: np.ndarray, shares: np.ndarray) -> np.ndarray:
    return covariances[0] if len(covariances) == 1 else np.tensordot(shares, covariances, 1)


def scales_of(covariance: np.ndarray, otherwise: np.ndarray | float = 1.0) -> np.ndarray:
    """From a matrix, or its diagonal."""
    variances = covariance.diagonal() if covariance.ndim == 2 else covariance
    return np.where(variances > 0, np.sqrt(abs(variances)), otherwise)


def decompose(
    covariance: np.ndarray, scales: np.ndarray, tol: float
) -> tuple[np.ndarray, np.ndarray]:
    """A whitener of the directions that vary, and the axes of those that are flat.

    The axes are in units of `scales`, in which their standard deviation is at most `tol`.
    """
    values, axes = spectrum(covariance / scales / scales[:, None])
    live = values > max(tol * tol, ROUNDING)
    return axes[:, live] / np.sqrt(values[live]) / scales[:, None], axes[:, ~live]


def spectrum(correlations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As `eigh`, but from a thin factor if the rank is low, as it is with few rows."""
    D = len(correlations)
    if D > 64:
        factor, pivots, rank, _ = dpstrf(correlations.T, tol=1e-3 * ROUNDING)
        if 0 < rank < D / 2:
            thin = np.triu(factor[:rank]).T[pivots.argsort()]
            axes, roots, _ = np.linalg.svd(thin)
            return np.append(np.zeros(D - rank), roots[::-1] ** 2), axes[:, ::-1]
    return np.linalg.eigh(correlations)


def are_thick(covariances: np.ndarray, tol: float) -> bool:
    """A quick proof that no direction is flat: the trace of an inverse bounds its eigenvalues."""
    whiteners = np.empty_like(covariances)
    if whiten(covariances, whiteners) >= 0:
        return False
    traces = np.einsum("kij,kij,kjj->k", whiteners, whiteners, covariances)
    return bool(traces.max() * max(tol * tol, ROUNDING) < 1)


def thicken(covariance: np.ndarray, flat: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Give a little variance to orthonormal axes in units of `scales`, and none to the rest."""
    amount = thickness(covariance.diagonal() / scales**2)
    return covariance + amount * (flat @ flat.T) * scales * scales[:, None]


def thickness(variances: np.ndarray) -> float:
    return max(THICKNESS, JITTER * variances.sum())


def shrink(covariance: np.ndarray, amount: float) -> np.ndarray:
    """Move towards the multiple of the identity that has the same trace."""
    target = covariance.diagonal().mean() * np.eye(len(covariance))
    return (1 - amount) * covariance + amount * target


@dataclass(frozen=True)
class Shrinkage:
    """scikit-learn's `shrinkage` or `covariance_estimator`, and the rows that they may need."""

    amount: float | str | None
    estimator: Any
    data: Table
    weights: np.ndarray | None

    def apply(self, mean: np.ndarray, covariance: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The estimate for the rows that a mask picks, whose moments these are."""
        if self.estimator is None and not is_auto(self.amount):
            return shrink(covariance, float(self.amount)) if self.amount else covariance
        X = self.data.floats(np.flatnonzero(rows))
        if self.estimator is None:
            weights = np.ones(len(X)) if self.weights is None else self.weights[rows]
            return ledoit_wolf(X - mean, weights, covariance) if weights.any() else covariance
        if self.weights is not None:
            raise ValueError("covariance_estimator takes no sample_weight. Use shrinkage.")
        fitted = clone(self.estimator, safe=False)
        fitted.fit(X)
        if not hasattr(fitted, "covariance_"):
            raise ValueError(f"{type(fitted).__name__} does not have a covariance_ attribute.")
        return check_finite("The estimator's covariance_", fitted.covariance_, covariance.shape)


def ledoit_wolf(deviations: np.ndarray, weights: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Shrink the correlations by their sampling variance over their distance from the target.

    A missing cell counts as having its column's variance.
    """
    scales, n = scales_of(covariance), weights.sum()
    correlations = covariance / scales / scales[:, None]
    squares = (deviations / scales) ** 2
    lengths = np.where(np.isnan(squares), correlations.diagonal(), squares).sum(axis=1)
    noise = max(weights @ lengths**2 / n - (correlations**2).sum(), 0) / n
    distance = ((correlations - shrink(correlations, 1)) ** 2).sum()
    amount = noise / distance if noise < distance else 1.0
    return shrink(correlations, amount) * scales * scales[:, None]
