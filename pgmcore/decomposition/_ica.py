"""Independent components: scikit-learn's FastICA, with a density for each source."""

from __future__ import annotations

from itertools import count
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import digamma, gammaln, zeta
from sklearn.utils import Tags

from pgmcore._arrays import blocks
from pgmcore._checks import Seed, check_integer, check_random_state, check_real, check_sample_weight
from pgmcore._estimator import RowDensity
from pgmcore._table import SERIAL, Table
from pgmcore.decomposition._base import (
    FLAT,
    Decomposition,
    by_blocks,
    count_components,
    moments_of,
    project,
    standard_axes,
    too_flat,
    with_weight,
)
from pgmcore.families._elliptical import FLOOR
from pgmcore.families._loadings import signed

SHAPES = (0.3, 8.0)  # beyond these, ties or the ends of a bounded source would decide the score
WHOLE_STEPS = 15  # after these, each is half of Newton's, which can circle for ever


class ICA(RowDensity, Decomposition):
    """Rows as linear mixtures of independent sources.

    FastICA finds the sources. Each then gets the likeliest density of the form
    `exp(-abs(s / scale) ** shape)`, and the directions that are left over are Gaussian, so that
    scores can be compared across `n_components` and with other models. No cell may be missing.
    A direction in which the standardised columns do not vary gets a variance of 1e-8.

    Parameters
    ----------
    n_components : int, optional
        The sources, sought among the leading principal components of the standardised columns. The
        default is every direction in which X varies.
    max_iter, tol, random_state
        As in `sklearn.decomposition.FastICA`.

    Attributes
    ----------
    mean_ : ndarray of shape (D,)
    components_ : ndarray of shape (n_components, D)
        From deviations to sources of variance 1, the least Gaussian first.
    mixing_ : ndarray of shape (D, n_components)
    shapes_, scales_ : ndarray of shape (n_components,)
        A shape of 1 is Laplace's density, 2 is Gaussian, and more is flatter.
    n_iter_ : int
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        max_iter: int = 1000,
        tol: float = 1e-8,
        random_state: Seed = None,
    ) -> None:
        self.n_components = n_components
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = False
        return tags

    def fit(self, X: Any, y: object = None, *, sample_weight: ArrayLike | None = None) -> Self:
        """Find the sources, and then their densities."""
        table = self._read_first(X, SERIAL)
        data, weights = with_weight(complete(table), check_sample_weight(sample_weight, len(table)))
        k = count_components(self.n_components, len(data.names))
        if len(data) == 1:
            raise ValueError("ICA needs rows that differ, but X has n_samples = 1.")
        mean, scatter = moments_of(data, weights)
        scales, variances, axes = standard_axes(scatter)
        live = variances > FLAT
        k = max(1, int(live.sum())) if self.n_components is None else k
        if k > live.sum():
            raise too_flat("X", data.names, axes[:, ~live], k)
        unmixing = (signed(axes) / np.sqrt(np.where(live, variances, FLOOR))).T / scales
        white, shares = project(data, mean, unmixing[:k].T).T, weights / weights.sum()
        rotation, n_iter = self._rotate(white, shares)
        shapes, spreads, entropies = fit_sources(rotation @ white, shares)
        order = np.argsort(entropies, kind="stable")
        unmixing[:k] = signed((rotation[order] @ unmixing[:k] * scales).T).T / scales
        self.n_components_, self.mean_, self._unmixing = k, mean, unmixing
        self.shapes_, self.scales_, self.n_iter_ = shapes[order], spreads[order], n_iter
        self._remember_table(table)
        return self

    def _rotate(self, white: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, int]:
        """The rotation of `white`, as [direction, row], at which log cosh is most extreme."""
        from sklearn.decomposition import FastICA

        def log_cosh(sources: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            slopes = np.tanh(sources)
            weighted = slopes * weights
            bends = 1 - np.einsum("ki,ki->k", weighted, slopes) / len(weights)
            if next(steps) >= WHOLE_STEPS:
                bends += bends - np.einsum("ki,ki->k", weighted, sources) / len(weights)
            return weighted, bends

        max_iter, tol = check_integer("max_iter", self.max_iter, 1), check_real("tol", self.tol)
        start = check_random_state(self.random_state).standard_normal((len(white),) * 2)
        if len(start) == 1:
            return np.eye(1), 1
        steps, weights = count(), shares * len(shares)
        solver = FastICA(whiten=False, fun=log_cosh, max_iter=max_iter, tol=tol, w_init=start)
        return solver.fit(white.T).components_, solver.n_iter_

    @property
    def components_(self) -> np.ndarray:
        return self._unmixing[: self.n_components_]

    @property
    def mixing_(self) -> np.ndarray:
        return np.linalg.inv(self._unmixing)[:, : self.n_components_]

    def transform(self, X: Any) -> np.ndarray:
        """The sources."""
        return project(complete(self._numbers(X)), self.mean_, self.components_.T)

    def inverse_transform(self, Z: ArrayLike) -> np.ndarray:
        """The rows that these sources make."""
        return self._codes(Z) @ self.mixing_.T + self.mean_

    def _laws(self) -> tuple[np.ndarray, np.ndarray]:
        """The shapes and scales of all directions."""
        rest = np.ones(self.n_features_in_ - self.n_components_)
        return np.append(self.shapes_, 2 * rest), np.append(self.scales_, 2**0.5 * rest)

    def score_samples(self, X: Any) -> np.ndarray:
        """The log-density of each row."""
        data, (shapes, scales) = complete(self._numbers(X)), self._laws()
        peak = np.linalg.slogdet(self._unmixing)[1] + log_peak(shapes, scales).sum()

        def score(rows: np.ndarray) -> np.ndarray:
            with np.errstate(over="ignore"):
                sources = (rows - self.mean_) @ self._unmixing.T
                return peak - (abs(sources / scales) ** shapes).sum(axis=1)

        return by_blocks(data, len(shapes), score)

    def sample(self, n_samples: int = 1, *, random_state: Seed = None) -> Any:
        """Draw rows, as a frame if the fit was to one."""
        (n, rng), (shapes, scales) = self._to_draw(n_samples, random_state), self._laws()
        size = n, len(shapes)
        sources = (
            scales * rng.gamma(1 / shapes, size=size) ** (1 / shapes) * rng.choice([-1, 1], size)
        )
        return self._like_input(np.linalg.solve(self._unmixing, sources.T).T + self.mean_)


def complete(table: Table) -> Table:
    if (data := table.numeric()).has_missing:
        raise ValueError(
            f"ICA takes no missing cells (NaN), but {data.place_of(np.isnan)}. "
            "FactorAnalysis.impute can fill them in."
        )
    return data


def log_peak(shape: Any, scale: Any) -> Any:
    return -np.log(2 * scale) - gammaln(1 + 1 / shape)


def fit_sources(sources: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each row's likeliest shape and scale, and its mean negative log-density under them.

    The scale has a closed form. Newton's method finds log(shape), inside a shrinking bracket.
    """
    logs, k = np.log(np.maximum(abs(sources), 1e-300)), len(sources)
    low, high = np.log(SHAPES)[:, None].repeat(k, axis=1)
    at = np.zeros(k)
    for _ in range(40):
        shapes, sums = np.exp(at), np.zeros((3, k))
        for rows in blocks(len(shares), 2 * k):
            powers = np.exp(shapes[:, None] * logs[:, rows])
            sums[0] += powers @ shares[rows]
            for order in (1, 2):
                powers *= logs[:, rows]
                sums[order] += powers @ shares[rows]
        mean, square = sums[1:] / sums[0]
        inverse, log_size = 1 / shapes, np.log(shapes * sums[0])
        slope = mean - inverse * (log_size + digamma(1 + inverse))
        bend = shapes * (square - mean**2) - slope - inverse + inverse**2 * zeta(2, 1 + inverse)
        low, high = np.where(slope < 0, at, low), np.where(slope < 0, high, at)
        with np.errstate(divide="ignore", invalid="ignore"):
            newton = np.clip(at - slope / abs(bend), *np.log(SHAPES))
        moved = np.where((low <= newton) & (newton <= high), newton, (low + high) / 2)
        if abs(moved - at).max() < 1e-5:
            break
        at = moved
    scales = np.exp(log_size * inverse)
    return shapes, scales, inverse - log_peak(shapes, scales)
