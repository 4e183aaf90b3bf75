"""Documents as sparse rows of counts, and their division into tasks."""

from __future__ import annotations

from itertools import pairwise

import numpy as np
from scipy.sparse import csr_array

from pgmcore._arrays import ratio, weighted_total
from pgmcore._checks import require_room
from pgmcore._table import Table
from pgmcore._threads import task_count

VARIATIONAL = "Use learning_method='batch' or 'online'."


def read_counts(table: Table, *, sampling: bool, whole: bool = False) -> csr_array:
    """Float counts, or NaN, with no stored zeros. They may share the caller's memory."""
    table = table.numeric()
    if sampling and table.has_missing:
        raise ValueError(
            f"learning_method='gibbs' takes no NaN count, but {table.place_of(np.isnan)}. "
            f"{VARIATIONAL}"
        )
    table.require_counts("LatentDirichletAllocation", whole=False)
    if whole:
        table.require_whole("learning_method='gibbs'")
    counts = csr_array(table.values, dtype=np.float64)
    if not counts.data.all():
        counts = counts.copy()
        counts.eliminate_zeros()
    return counts


def with_values(counts: csr_array, values: np.ndarray | None) -> csr_array:
    if values is None:
        return counts
    return csr_array((values, counts.indices, counts.indptr), counts.shape)


def recorded(counts: csr_array) -> csr_array:
    """With zero for a missing count."""
    return with_values(counts, np.nan_to_num(counts.data) if np.isnan(counts.data).any() else None)


def roughly_filled(counts: csr_array, weights: np.ndarray | None) -> csr_array:
    """A missing count becomes the word's share of the tokens in the documents that record it."""
    if not (missing := np.isnan(counts.data)).any():
        return counts
    known, holes = recorded(counts), with_values(counts, 1.0 * missing)
    weights = np.ones(counts.shape[0]) if weights is None else weights
    lengths = known.sum(axis=1)
    exposures = weights @ lengths - (weights * lengths) @ holes
    shares = np.minimum(ratio(weights @ known, exposures, np.zeros(1)), 1)
    guesses = lengths.repeat(np.diff(counts.indptr)) * shares[counts.indices]
    return with_values(counts, np.where(missing, guesses, counts.data))


def weighed(counts: csr_array, weights: np.ndarray | None) -> tuple[csr_array, np.ndarray | None]:
    """Without the documents of weight zero."""
    if weights is None or weights.all():
        return counts, weights
    return counts[np.flatnonzero(weights)], weights[weights > 0]


def shuffled(
    counts: csr_array, weights: np.ndarray | None, rng: np.random.Generator
) -> tuple[csr_array, np.ndarray | None]:
    order = rng.permutation(counts.shape[0])
    return counts[order], None if weights is None else weights[order]


def total_weight(counts: csr_array, weights: np.ndarray | None) -> float:
    return float(counts.shape[0] if weights is None else weights.sum())


def count_tokens(counts: csr_array, weights: np.ndarray | None) -> float:
    if not (total := weighted_total(recorded(counts).sum(axis=1), weights)[0]):
        raise ValueError("Every document is empty: X has no positive count with a positive weight.")
    return total


def require_topics_fit(n_topics: int, n_documents: int, n_words: int) -> None:
    require_room(
        n_topics * (n_documents + n_words),
        "The topics of the words and documents",
        "Use fewer topics or words, or pass the documents in batches.",
    )


def even_edges(offsets: np.ndarray, n_parts: int) -> np.ndarray:
    """Where to cut the rows that begin at `offsets`, for parts of about equal size."""
    inner = offsets.searchsorted(np.arange(1, n_parts) * (offsets[-1] / n_parts))
    return np.array([0, *inner, len(offsets) - 1], dtype=np.intp)


def split_rows(offsets: np.ndarray, cost: float) -> list[tuple[int, int]]:
    """Ranges of sparse rows, whose entries take `cost` nanoseconds each."""
    n_tasks = task_count(float(offsets[-1]) * cost)
    return list(pairwise(np.unique(even_edges(offsets, n_tasks)).tolist()))
