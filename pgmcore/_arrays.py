"""Small array routines that several layers need."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from pgmcore._kernels.small import jittered

GOLDEN = (5**0.5 - 1) / 2
CACHED_CELLS = 1 << 16


def blocks(n_rows: int, width: int, least: int = 64) -> Iterator[slice]:
    """Runs of rows whose temporary arrays, of this width, stay near the cache."""
    size = max(least, CACHED_CELLS // max(width, 1))
    return (slice(start, start + size) for start in range(0, n_rows, size))


def log(probabilities: np.ndarray) -> np.ndarray:
    """The logarithm, for which zero is ordinary input."""
    if probabilities.size < 1000 and np.count_nonzero(probabilities) == probabilities.size:
        return np.log(probabilities)  # errstate costs more than a small array does
    with np.errstate(divide="ignore"):
        return np.log(probabilities)


def ratio(counts: np.ndarray, totals: np.ndarray, otherwise: np.ndarray) -> np.ndarray:
    """`counts / totals`, and `otherwise` where there is nothing to divide by."""
    if np.count_nonzero(totals) == totals.size:
        return counts / totals
    return np.where(totals > 0, counts / np.where(totals > 0, totals, 1.0), otherwise)


def offsets_of(lengths: np.ndarray | list[int]) -> np.ndarray:
    """Where each of some consecutive runs begins, and where the last ends."""
    offsets = np.zeros(len(lengths) + 1, dtype=np.intp)
    np.add.accumulate(lengths, out=offsets[1:], dtype=np.intp)
    return offsets


def ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """`arange(start, start + length)` for each pair, end to end."""
    offsets = offsets_of(lengths)
    return np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])


def code_type(n_codes: int) -> np.dtype:
    """The smallest integer type for this many codes and -1."""
    return np.min_scalar_type(-max(n_codes, 1))


def spread_sample(
    n: int, weights: np.ndarray | None, limit: int, phase: float = 0.0
) -> tuple[np.ndarray, np.ndarray]:
    """At most `limit` rows spread evenly through the weight, and the weights that they stand for.

    Whole weights give the same sample as repeated rows. The steps are jittered, so that data with
    a period cannot fall in step with them. A `phase` of a half gives other rows.
    """
    if weights is None and n <= limit:
        return np.arange(n), np.ones(n)
    if weights is not None and np.count_nonzero(weights) <= limit:
        rows = np.flatnonzero(weights)
        if weights.sum() <= limit or (weights % 1).any():
            return rows, weights[rows]
    positions = jittered(limit, GOLDEN, phase)
    if weights is None:
        total, rows = n, (positions * n).astype(np.intp)
    else:
        cumulative = np.cumsum(weights)
        total, rows = cumulative[-1], cumulative.searchsorted(positions * cumulative[-1], "right")
    return rows, np.full(limit, total / limit)


def weighted_total(values: np.ndarray, weights: np.ndarray | None) -> tuple[float, float]:
    """The weighted sum, in which what has no weight may be infinite, and the total weight."""
    if weights is None:
        return float(values.sum()), len(values)
    return float((np.where(weights > 0, values, 0) * weights).sum()), float(weights.sum())


def read_only(array: np.ndarray) -> np.ndarray:
    """A view for users of a parameter that other values derive from: it must be assigned whole."""
    view = array.view()
    view.flags.writeable = False
    return view
