"""The loadings W and noise variances whose covariance W'W + diag(noise) best fits a scatter matrix.

Given the noise, the loadings are the leading eigenvectors of the scatter in units of the noise
(Lawley, 1940). That leaves a search over D variances, by Newton's method, which never looks at the
rows. The scatter comes as a `root` R with R'R equal to it, so wide data needs no D by D matrix.
"""

from __future__ import annotations

from contextlib import suppress
from typing import NamedTuple

import numpy as np
import scipy.linalg

from pgmcore._arrays import blocks

MOST_COUPLED = 200  # columns. Among more, no one variance has much bearing on another.
MOST_EXACT = 32  # rows or columns. A Gram matrix is quicker for more, but has half the digits.
MOST_GRAM = 128  # rows or columns. For more, a few passes over the root are quicker still.
PRECISE, ROUGH = 1e-10, 1e-2  # errors in axes: at the end, and for each unit of a step
MOST_STEPS = 300
SETTLED, SETTLED_APART = 1e-13, 1e-10  # of the deviance per cell, up to that many and beyond


class Fit(NamedTuple):
    """The best loadings for some noise. `axes` and `strengths` are in units of that noise."""

    noise: np.ndarray
    axes: np.ndarray  # (D, factors)
    strengths: np.ndarray  # the variances along them, all above 1
    rest: np.ndarray  # each column's variance off the axes
    deviance: float  # -2 log-likelihood per row, less a constant

    def loadings(self, n_factors: int) -> np.ndarray:
        """The strongest first. Factors that the data has no use for are zero."""
        found = np.zeros((n_factors, len(self.noise)))
        found[: len(self.strengths)] = (signed(self.axes) * np.sqrt(self.strengths - 1)).T
        return found * np.sqrt(self.noise)


def signed(axes: np.ndarray) -> np.ndarray:
    """Columns whose largest entry is positive. The first of entries that nearly tie decides."""
    sizes = abs(axes)
    largest = np.argmax(sizes >= (1 - 1e-6) * sizes.max(axis=0), axis=0)
    return axes * np.where(axes[largest, np.arange(axes.shape[1])] < 0, -1, 1)


def root_of(scatter: np.ndarray) -> np.ndarray:
    with suppress(np.linalg.LinAlgError):  # unless it is singular
        return np.linalg.cholesky(scatter, upper=True)
    scales = np.sqrt(np.maximum(scatter.diagonal(), 0))
    units = np.where(scales > 0, scales, 1)
    values, vectors = np.linalg.eigh(scatter / units / units[:, None])
    return (vectors * np.sqrt(np.maximum(values, 0))).T * scales


def leading_axes(root: np.ndarray, count: int) -> np.ndarray:
    """The first right singular vectors, as columns."""
    if min(root.shape) <= MOST_EXACT:
        return np.linalg.svd(root, full_matrices=False)[2][:count].T
    is_wide = len(root) < root.shape[1]
    gram = root @ root.T if is_wide else root.T @ root
    size, count = len(gram), min(count, len(gram))
    if 0 < 4 * count < size:
        vectors = scipy.linalg.eigh(gram, subset_by_index=(size - count, size - 1))[1][:, ::-1]
    else:
        vectors = np.linalg.eigh(gram)[1][:, ::-1][:, :count]
    return np.linalg.qr(root.T @ vectors)[0] if is_wide else vectors


def dominant(
    root: np.ndarray, count: int, units: np.ndarray, near: np.ndarray | None, tol: float
) -> np.ndarray | None:
    """The same of `root / units`, by subspace iteration from `near`, or None if that is no quicker.

    It gives up unless the axes are far stronger than the rest.
    """
    if not count or min(root.shape) <= max(MOST_GRAM, 25 * count):
        return None
    # A start with some of every direction in it cannot settle on any but the strongest.
    image, last = 1e-6 * np.random.default_rng(0).standard_normal((root.shape[1], count)), np.inf
    if near is not None:
        image[:, : near.shape[1]] += near
    for step in range(20):
        axes = np.linalg.qr(image)[0]
        inward = axes / units[:, None]
        across = sum((rows @ inward).T @ rows for rows in runs(root)) / units
        values, turn = np.linalg.eigh(across @ axes)
        if not values[0] > 1e-6 * values[-1]:
            break
        turn = turn[:, ::-1]
        image = ((turn / values[::-1]).T @ across).T
        misfit = float(np.linalg.norm(image - axes @ turn))
        if misfit * (misfit / last if step > 1 else 1) < tol:  # that of the next axes
            return np.linalg.qr(image)[0]
        if step > 1 and misfit > last / 8:
            break
        last = misfit
    return None


def given_noise(
    root: np.ndarray,
    n_factors: int,
    noise: np.ndarray,
    near: Fit | None = None,
    tol: float = PRECISE,
) -> Fit:
    units, axes = np.sqrt(noise), None
    if near is None:
        axes = dominant(root, n_factors, units, None, tol)
    elif (near.strengths > 10 * near.rest.sum() / min(root.shape)).sum() == n_factors:
        axes = dominant(root, n_factors, units, (near.axes.T * near.noise**0.5 / units).T, tol)
    axes = leading_axes(root * (1 / units), n_factors) if axes is None else axes
    return given_axes(root, noise, axes)


def given_axes(root: np.ndarray, noise: np.ndarray, axes: np.ndarray) -> Fit:
    units = np.sqrt(noise)
    strengths, rest = split_variance(root, units, axes)
    if not (used := strengths > 1).all():
        axes = axes[:, used]
        strengths, rest = split_variance(root, units, axes)
    deviance = np.log(noise).sum() + (np.log(strengths) + 1).sum() + rest.sum()
    return Fit(noise, axes, strengths, rest, deviance)


def split_variance(
    root: np.ndarray, units: np.ndarray, axes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Of `root / units`: that along each axis, and that left in each column."""
    inward, outward = axes / units[:, None], np.ascontiguousarray(axes.T * units)
    strengths, rest = np.zeros(axes.shape[1]), np.zeros(len(units))
    for rows in runs(root):
        scores = rows @ inward
        gaps = scores @ outward
        gaps -= rows
        strengths += squares(scores)
        rest += squares(gaps)
    return strengths, rest / units**2


def runs(root: np.ndarray) -> list[np.ndarray]:
    """Blocks of rows that stay in cache."""
    return [root[own] for own in blocks(len(root), root.shape[1], 16)]


def squares(matrix: np.ndarray) -> np.ndarray:
    """Each column's sum of squares."""
    return np.einsum("ij,ij->j", matrix, matrix)


def fit_spherical(root: np.ndarray, n_factors: int, floor: float) -> Fit:
    """The noise is the mean variance off the leading axes (Tipping and Bishop, 1999)."""
    D = root.shape[1]
    axes = dominant(root, n_factors, np.ones(D), None, PRECISE)
    axes = leading_axes(root, n_factors) if axes is None else axes
    kept = axes[:, : D - 1]
    noise = max(split_variance(root, np.ones(D), kept)[1].sum() / (D - kept.shape[1]), floor)
    return given_axes(root, np.full(D, noise), axes)


def fit_diagonal(
    root: np.ndarray, n_factors: int, floor: np.ndarray, start: np.ndarray | None = None
) -> Fit:
    """Without a start there are two: the likelihood can have several peaks."""
    starts = [start] if start is not None else noise_starts(root, n_factors, floor)
    fits = [descend(root, n_factors, floor, np.maximum(own, floor)) for own in starts]
    return fits[-1] if fits[-1].deviance < fits[0].deviance - 1e-9 else fits[0]


def noise_starts(root: np.ndarray, n_factors: int, floor: np.ndarray) -> list[np.ndarray]:
    """Half of each variance, and most of what the other columns cannot predict of it."""
    variances, D = squares(root) + floor, root.shape[1]
    if D > MOST_COUPLED:
        return [variances / 2]
    scaled = root / np.sqrt(variances)
    unique = 1 / np.linalg.inv(scaled.T @ scaled + 1e-6 * np.eye(D)).diagonal()
    return [(1 - n_factors / (2 * D)) * unique * variances, variances / 2]


def descend(root: np.ndarray, n_factors: int, floor: np.ndarray, noise: np.ndarray) -> Fit:
    fit, D = given_noise(root, n_factors, noise, tol=ROUGH), len(noise)
    settled = D * (SETTLED if D <= MOST_COUPLED else SETTLED_APART)
    for _ in range(MOST_STEPS):
        step, gain = newton_step(root, fit, np.maximum(floor / fit.noise, 0.1) - 1)
        if gain < settled:  # too little for the deviance to show, but the step has digits to give
            last = given_noise(root, n_factors, np.maximum(fit.noise * (1 + step), floor), fit)
            return last if last.deviance < fit.deviance + settled else fit
        size = min(np.linalg.norm(step) / D**0.5, 1)
        for length in 0.5 ** np.arange(20):
            moved = np.maximum(fit.noise * (1 + length * step), floor)
            trial = given_noise(root, n_factors, moved, fit, max(PRECISE, ROUGH * length * size))
            if trial.deviance < fit.deviance:
                break
        else:
            break
        fit = trial
    return given_noise(root, n_factors, fit.noise, fit)


def newton_step(root: np.ndarray, fit: Fit, least: np.ndarray) -> tuple[np.ndarray, float]:
    """A relative change of the noise, no lower than `least`, and its gain to first order."""
    unshared = 1 - (fit.axes * fit.axes).sum(axis=1)
    gradient = unshared - fit.rest
    units = np.maximum(unshared, 1e-12)
    apart = np.maximum(-gradient / units**2, least) * (unshared > 1e-12)
    if len(least) <= MOST_COUPLED:
        for curvature in curvatures(root, fit, gradient):
            step = bounded_step(curvature / units / units[:, None], gradient / units, least * units)
            if step is not None and (gain := -gradient @ (step / units)) > 0:
                return step / units, gain
    return apart, -gradient @ apart


def curvatures(root: np.ndarray, fit: Fit, gradient: np.ndarray) -> list[np.ndarray]:
    """The Hessian (Jennrich and Robinson, 1969), and its expectation, which is never indefinite."""
    off_axes = np.eye(len(gradient)) - fit.axes @ fit.axes.T
    rest = root / np.sqrt(fit.noise)
    rest -= rest @ fit.axes @ fit.axes.T
    scatter = rest.T @ rest
    values, vectors = np.linalg.eigh(scatter + off_axes)  # the fit's own axes come first, at zero
    values, vectors = values[len(fit.strengths) :] - 1, vectors[:, len(fit.strengths) :]
    exact = scatter * off_axes - np.diag(gradient)
    for axis, strength in zip(fit.axes.T, fit.strengths):
        mixed = vectors * axis[:, None]
        gaps = np.minimum(values - strength, -1e-9)
        exact += mixed * ((values - 1) * (values + strength) / gaps) @ mixed.T
    return [exact, off_axes * off_axes]


def bounded_step(
    curvature: np.ndarray, gradient: np.ndarray, least: np.ndarray
) -> np.ndarray | None:
    """Newton's step, holding at `least` what would pass it. None if the curvature is indefinite."""
    step, free = least.copy(), (least < 0) | (gradient < 0)
    while free.any():
        own = curvature[free][:, free] + 1e-6 * np.eye(free.sum())
        pull = gradient[free] + curvature[free][:, ~free] @ step[~free]
        _, solution, failed = scipy.linalg.lapack.dposv(own, -pull)
        if failed:
            return None
        step[free] = solution
        if not (passing := step < least).any():
            break
        step, free = np.maximum(step, least), free & ~passing
    return step


def fit_noise(root: np.ndarray, loadings: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """One EM step for the noise, under loadings that stay as they are."""
    precision = np.linalg.inv(loadings.T @ loadings + np.diag(noise))
    return ((root @ precision * noise) ** 2).sum(axis=0) + noise * (
        1 - noise * precision.diagonal()
    )


def count_parameters(D: int, n_factors: int, is_spherical: bool) -> tuple[int, int]:
    """The free loadings, which a rotation does not change, and the free noise variances."""
    loadings = D * n_factors - n_factors * (n_factors - 1) // 2
    return loadings, min(1 if is_spherical else D, D * (D + 1) // 2 - loadings)
