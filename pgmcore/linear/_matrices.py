"""Dense rows, centred and factorised in ways that keep their digits."""

from __future__ import annotations

import numpy as np
from scipy.linalg import lapack

from pgmcore._arrays import blocks

MOST_CONDITION = 300  # of scaled columns, in the 1-norm, whose products may stand for them


def centred(rows: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The means, and the rows less them. A constant column comes to exactly zero."""
    deviations = rows - rows[0]
    shift = weights @ deviations / weights.sum()
    deviations -= shift
    return rows[0] + shift, deviations


def lengths_of(matrix: np.ndarray) -> np.ndarray:
    """The norm of each column, without underflow."""
    tops = abs(matrix).max(axis=0, initial=1e-300)
    return tops * np.linalg.norm(matrix / tops, axis=0)


def quick_triangle(rows: np.ndarray) -> np.ndarray | None:
    """From the rows' products, if the columns are so far from collinear that it costs nothing."""
    with np.errstate(over="ignore", invalid="ignore"):
        products = rows.T @ rows
    lengths = np.sqrt(products.diagonal())
    if not 1e-100 < lengths.min() <= lengths.max() < 1e100:
        return None
    try:
        factor = np.linalg.cholesky(products / lengths / lengths[:, None]).T
    except np.linalg.LinAlgError:
        return None
    return factor * lengths if lapack.dtrcon(factor)[0] > 1 / MOST_CONDITION else None


def triangle(rows: np.ndarray) -> np.ndarray:
    """Fewer rows with the same products, by QR, which does not square their condition."""
    n, width = rows.shape
    if 2 * n < width:
        return rows
    if n > 2 * width and (factor := quick_triangle(rows)) is not None:
        return factor
    parts = [np.asarray(np.linalg.qr(rows[own], "r")) for own in blocks(n, width, 8 * width)]
    return parts[0] if len(parts) == 1 else triangle(np.vstack(parts))


def spreads(rows: np.ndarray, centre: np.ndarray, root: np.ndarray) -> np.ndarray:
    """How predictors move with white noise, as [..., noise, row]. `root` is [..., 1 + D, noise]."""
    moves = root[..., 1:, :].swapaxes(-1, -2) @ (rows - centre).T
    moves += root[..., 0, :, None]
    return moves


def doubts(rows: np.ndarray, centre: np.ndarray, root: np.ndarray) -> np.ndarray:
    """The total variance of each row's predictors."""
    variances = np.empty(len(rows))
    for own in blocks(len(rows), 2 * root.size // (len(centre) + 1), 256):
        moves = spreads(rows[own], centre, root)
        moves = moves.reshape(-1, moves.shape[-1])
        variances[own] = np.einsum("ji,ji->i", moves, moves)
    return variances
