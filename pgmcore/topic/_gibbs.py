"""A collapsed Gibbs chain over a corpus, laid out in blocks that can be sampled side by side."""

from __future__ import annotations

from functools import partial

import numpy as np
from scipy.sparse import csr_array

from pgmcore._arrays import offsets_of
from pgmcore._checks import require_room
from pgmcore._kernels.topic_gibbs import TopicSampler
from pgmcore._threads import Workers
from pgmcore.topic._corpus import (
    VARIATIONAL,
    count_tokens,
    even_edges,
    require_topics_fit,
    total_weight,
)

LEAST_BLOCK = 16_000  # tokens
MOST_PARTS = 16
SKETCH_TOKENS, SKETCH_CELLS = 1e6, 2**24


def draw_documents(
    counts: csr_array, weights: np.ndarray | None, n: int, rng: np.random.Generator
) -> csr_array:
    """`n` documents, evenly spaced by weight along a random order.

    The order depends on their content alone, so a weight of two is the same as two copies.
    """
    order = np.argsort(counts @ rng.random(counts.shape[1]), kind="stable")
    ends = np.arange(1, len(order) + 1) if weights is None else weights[order].cumsum()
    return counts[order[ends.searchsorted((np.arange(n) + 0.5) * (ends[-1] / n))]]


def repeat_documents(
    counts: csr_array, weights: np.ndarray | None, rng: np.random.Generator
) -> csr_array:
    """Each document as often as its weight."""
    if weights is not None:
        if (weights % 1).any():
            raise ValueError(
                "learning_method='gibbs' repeats each document by its weight, so sample_weight "
                f"must be whole, but it holds {weights[weights % 1 > 0][0]:g}. {VARIATIONAL}"
            )
        require_room(weights @ (counts.sum(axis=1) + 1), "The list of tokens", VARIATIONAL)
    return draw_documents(counts, weights, int(total_weight(counts, weights)), rng)


def sketch(
    counts: csr_array, weights: np.ndarray | None, n_topics: int, rng: np.random.Generator
) -> csr_array:
    """A stand-in for any corpus, with whole counts and a bounded size."""
    size = total_weight(counts, weights)
    affordable = max(SKETCH_TOKENS * size / count_tokens(counts, weights), 20 * n_topics)
    n = min(max(size, counts.shape[0]), affordable, SKETCH_CELLS / (n_topics + 8))
    drawn = draw_documents(counts, weights, max(1, int(n)), rng)
    thinned = drawn.data * (SKETCH_TOKENS / max(drawn.sum(), SKETCH_TOKENS))
    drawn.data = np.floor(thinned + rng.random(drawn.nnz))
    return drawn


def count_parts(n_tokens: float, n_documents: int, n_topics: int) -> int:
    """A block must outweigh its dispatch, and a document's share the pass over its topics."""
    parts = 1
    while (
        parts < MOST_PARTS
        and n_tokens >= LEAST_BLOCK * (2 * parts) ** 2
        and n_tokens >= parts * n_documents * n_topics / 20
    ):
        parts *= 2
    return parts


class Chain:
    """Every token's topic, from a uniform start."""

    def __init__(
        self, counts: csr_array, n_topics: int, alpha: float, eta: float, rng: np.random.Generator
    ) -> None:
        (n_documents, n_words), frequencies = counts.shape, counts.sum(axis=0)
        require_room(frequencies.sum(), "The list of tokens", VARIATIONAL)
        require_topics_fit(n_topics, n_documents, n_words)
        self._n_parts = parts = count_parts(frequencies.sum(), n_documents, n_topics)
        self._n_sweeps = 0
        # Words are dealt out by frequency. That evens the parts, and makes neighbouring tokens
        # alike in their number of topics, which the processor then predicts.
        ranked = np.argsort(-frequencies, kind="stable")
        hands = [ranked[part::parts] for part in range(parts)]
        self._places = np.concatenate(hands).argsort().astype(np.int32)
        ordered = csr_array(
            (counts.data.astype(np.int32), self._places[counts.indices], counts.indptr),
            counts.shape,
        )
        ordered.sort_indices()
        starts = offsets_of(ordered.data)[ordered.indptr].astype(np.intp)
        self._sampler = TopicSampler(
            ordered.indices.astype(np.int32, copy=False).repeat(ordered.data),
            starts,
            even_edges(starts, parts),
            offsets_of([len(hand) for hand in hands]).astype(np.intp),
            n_topics,
            alpha,
            eta,
            rng.integers(2**64, size=(parts, 4, 16), dtype=np.uint64),
        )

    def sweep(self, workers: Workers, count: int = 1) -> None:
        self._n_sweeps += count
        task = partial(self._sampler.sweep, self._n_sweeps, workers.poll)
        workers.map(task, range(self._n_parts))

    def word_counts(self) -> np.ndarray:
        """[word, topic]"""
        return self._sampler.word_counts()[self._places]

    def log_joint(self) -> float:
        return self._sampler.log_joint()
