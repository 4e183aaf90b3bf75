"""Probabilities of classes, averaged over Gaussian predictors. Arrays have the row innermost.

The less doubt a row's predictors have, the fewer points its average needs.
"""

from __future__ import annotations

from functools import cache

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy import linalg, stats
from scipy.special import log_ndtr, log_softmax, logsumexp, ndtri

from pgmcore._arrays import blocks

N_POINTS = 1024
HERMITE_NODES = {0.01: 3, 0.1: 5, 1.0: 20}  # by the most variance for which they give six digits
SLIGHT = 0.4  # a total variance, below which the rule of degree five is as good as Sobol's points


@cache
def contrasts(n_classes: int) -> np.ndarray:
    """As [predictor, class]."""
    return np.array([[-0.5, 0.5]]) if n_classes == 2 else linalg.helmert(n_classes)


@cache
def probit_mixture() -> tuple[np.ndarray, np.ndarray]:
    """Variances and log-weights: a logistic variable is a Gaussian times twice a Kolmogorov one."""
    nodes = np.geomspace(0.25, 6.0, 28)
    weights = nodes * stats.kstwobign.pdf(nodes)
    return 4 * nodes**2, np.log(weights / weights.sum())


@cache
def normal_points(n_dimensions: int) -> np.ndarray:
    """Evenly spread points, as [dimension, point], with exactly a standard Gaussian's moments."""
    cube = stats.qmc.Sobol(n_dimensions, scramble=False).random(N_POINTS)
    points = ndtri(cube + 0.5 / N_POINTS)
    left, _, right = np.linalg.svd(points, full_matrices=False)
    return np.sqrt(N_POINTS) * (left @ right).T


@cache
def hermite_rule(n_nodes: int) -> tuple[np.ndarray, np.ndarray]:
    nodes, weights = hermegauss(n_nodes)
    return nodes[:, None], weights / weights.sum()


@cache
def quintic_rule(M: int) -> tuple[np.ndarray, np.ndarray]:
    """2 M^2 + 1 points and their weights, exact for polynomials of degree five."""
    axes, (a, b) = np.sqrt(3) * np.eye(M), np.triu_indices(M, 1)
    half = np.vstack([axes, axes[a] + axes[b], axes[a] - axes[b]])
    weights = np.repeat([(4 - M) / 18, 1 / 36], [M, 2 * len(a)])
    half, weights = half[weights != 0], weights[weights != 0]
    return np.vstack([half, -half, np.zeros(M)]).T, np.r_[weights, weights, 1 - 2 * weights.sum()]


def log_lesser(margins: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """The log of the mean of 1 / (1 + exp(x)), for Gaussian x whose means are not negative."""
    rules = [(most, n) for most, n in HERMITE_NODES.items() if most >= variances.min()]
    if not rules:
        mixed, log_weights = probit_mixture()
        tails = log_ndtr(-margins[:, None] / np.sqrt(variances[:, None] + mixed))
        return logsumexp(tails + log_weights, axis=1)
    (most, n_nodes), *_ = rules
    nodes, weights = hermite_rule(n_nodes)
    terms = np.exp(nodes * np.sqrt(np.minimum(variances, most)))
    terms += np.exp(-margins)
    logs = np.log(weights @ np.reciprocal(terms, out=terms)) - margins
    if (wider := np.flatnonzero(variances > most)).size:
        logs[wider] = log_lesser(margins[wider], variances[wider])
    return logs


def two_classes(means: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Log-probabilities, as [class, row], from the law of the log-odds."""
    logs = np.empty((2, len(means)))
    for own in blocks(len(means), 16):
        lesser = log_lesser(abs(means[own]), variances[own])
        greater = np.log1p(-np.exp(lesser))
        # Multiplying picks without a branch. Both are finite.
        second = 1.0 * (means[own] > 0)
        logs[0, own] = second * lesser + (1 - second) * greater
        logs[1, own] = second * greater + (1 - second) * lesser
    return logs


def many_classes(means: np.ndarray, covariances: np.ndarray) -> np.ndarray:
    """The same, from logits as [class, row] and the covariances as [row, predictor, predictor]."""
    M, totals, logs = len(means) - 1, np.einsum("imm->i", covariances), np.empty(means.shape)
    is_slight = (totals <= SLIGHT) & (2 * M * M < N_POINTS)
    if (rows := np.flatnonzero(is_slight)).size:
        jitter = (1e-14 * totals[rows, None, None] + 1e-300) * np.eye(M)
        roots = np.linalg.cholesky(covariances[rows] + jitter)
        logs[:, rows] = averaged(means[:, rows], roots, *quintic_rule(M))
    if (rows := np.flatnonzero(~is_slight)).size:
        values, axes = np.linalg.eigh(covariances[rows])
        roots = axes * np.sqrt(np.maximum(values, 0))[:, None] @ axes.swapaxes(1, 2)
        even = np.full(N_POINTS, 1 / N_POINTS)
        logs[:, rows] = averaged(means[:, rows], roots, normal_points(M), even)
    return logs


def averaged(
    means: np.ndarray, roots: np.ndarray, points: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    C, logs = len(means), np.empty(means.shape)
    moves = np.tensordot(contrasts(C), roots, (0, 1))  # [class, row, dimension]
    is_vast = abs(moves).max() * abs(points).sum(axis=0).max() > 300
    moves = np.dstack([moves, means - means.max(axis=0)])
    points = np.vstack([points, np.ones(len(weights))])
    for own in blocks(len(roots), C * len(weights), 1):
        logits = (moves[:, own].reshape(-1, C) @ points).reshape(C, -1, len(weights))
        if is_vast:
            logits -= logits.max(axis=0)
        shares = np.exp(logits)
        shares = np.einsum("cip,ip->ci", shares, weights / shares.sum(axis=0))
        logs[:, own] = np.log(np.maximum(shares, 1e-150))
        if (faint := shares.min(axis=0) < 1e-150).any():
            logs[:, own][:, faint] = logsumexp(log_softmax(logits[:, faint], 0), 2, weights)
    return logs
