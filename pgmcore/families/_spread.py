"""Robust measures of each column's centre and spread, from which floors and starts are made."""

from __future__ import annotations

import numpy as np

from pgmcore._arrays import spread_sample
from pgmcore._kernels import small
from pgmcore._table import Table


def sample_size(cells: int, n_columns: int, least: int) -> int:
    """A power of two: rows that hold no more than these cells, from `least` to 512 of them."""
    return 512 if 512 * n_columns <= cells else 1 << max(least, cells // n_columns).bit_length() - 1


def describe_columns(data: Table, weights: np.ndarray | None) -> tuple[np.ndarray, ...]:
    """Each column's median, rough variance and robust spread, and whether it varies.

    The spread is four times the least gap between deciles, which for normal data is the standard
    deviation. It comes from a bounded sample. A column that never varies gets 1.
    """
    rows, shares = spread_sample(len(data), weights, sample_size(2**19, len(data.names), 64))
    sample = data.floats(rows)
    if weights is None:
        found = small.deciles(np.sort(sample, axis=0), None)
    else:
        order = np.argsort(sample, axis=0)
        found = small.deciles(np.take_along_axis(sample, order, axis=0), shares[order])
    medians, extents = found[0], found[1]
    if not small.extremes(extents)[0] > 0:
        # A column may be so patchy that the sample has none of it.
        medians = np.where(np.isnan(medians), np.nan_to_num(data.highest(), neginf=0), medians)
        flat = np.flatnonzero(~(extents > 0))
        extents[flat] = reach(data, weights, flat, medians)
    return medians, *small.spreads(extents, found[2], found[3])


def reach(
    data: Table, weights: np.ndarray | None, columns: np.ndarray, centres: np.ndarray
) -> np.ndarray:
    """How far any row with weight lies from the centre, in each of these columns."""
    farthest, size = np.zeros(len(columns)), max(1, 2**17 // len(centres))
    for start in range(0, len(data), size):
        distances = abs(data.floats(slice(start, start + size))[:, columns] - centres[columns])
        kept = distances if weights is None else distances[weights[start : start + size] > 0]
        farthest = np.fmax(farthest, np.fmax.reduce(kept, axis=0, initial=0))
    return farthest
