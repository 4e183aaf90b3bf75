"""One visible chain: its table of next symbols by context, and the column that it is read from.

`_kernels.contexts` says how contexts are numbered. The short ones give the start of a sequence.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import xlogy
from sklearn.exceptions import ConvergenceWarning

from pgmcore._arrays import code_type, log, ratio
from pgmcore._categories import encode, find_categories, show
from pgmcore._checks import check_probabilities, require_room
from pgmcore._frames import label_array
from pgmcore._kernels import contexts as kernel
from pgmcore._sequences import Sequences
from pgmcore._table import Table
from pgmcore._threads import Workers, split
from pgmcore.exceptions import UnknownCategoryError
from pgmcore.hmm._stationary import stationary

MOST_ORDER = 30
MOST_CELLS = 100_000_000
MOST_SEARCHED = 10  # unless the user asks for more
MOST_SOLVED = 1024  # contexts whose stationary distribution is found by elimination
MOST_STEPS = 10_000
ROW_COST = 2.0
DRAWS = 1 << 20  # at a time


def count_contexts(K: int, order: int) -> int:
    """Of every length up to `order`."""
    return sum(K**length for length in range(order + 1))


def require_order_fits(K: int, order: int) -> None:
    what, way_out = (
        f"A chain of order {order} on {K:,} symbols",
        "Lower the order, or merge rare symbols.",
    )
    require_room(K * count_contexts(K, order), what, way_out, MOST_CELLS)


@dataclass(frozen=True)
class Column:
    """A one-column table in sequence order. The values in `missing` are gaps."""

    table: Table
    missing: list[Any]
    sequences: Sequences
    weights: np.ndarray | None
    powers: np.ndarray | None
    workers: Workers

    def find_categories(self) -> np.ndarray:
        table = self.table
        if (names := self._byte_names()) is not None:
            codes, offsets = np.arange(256, dtype=np.int32), np.array([0, len(table)])
            counter = kernel.Reader(table.values[:, 0], codes, 256, 0, offsets, None, None)
            found = [names[byte] for byte in np.flatnonzero(self._count(counter, 256))]
        else:
            found = find_categories(table, None)[0].tolist()
        found = [own for own in found if own not in self.missing]
        if not found:
            raise ValueError(f"Column {table.names[0]!r} has only gaps to learn categories from.")
        return label_array(found)

    def count(self, categories: np.ndarray, order: int) -> np.ndarray:
        require_order_fits(len(categories), order)
        with self.reading(categories, order) as reader:
            return self._count(reader, len(categories))

    @contextmanager
    def reading(self, categories: np.ndarray, order: int) -> Iterator[kernel.Reader]:
        K, known = len(categories), categories.tolist()
        gaps = [own for own in dict.fromkeys(self.missing) if own not in known]
        values, lookup = self.table.values[:, 0], np.full(256, kernel.UNKNOWN, np.int32)
        if (names := self._byte_names()) is not None:
            codes = dict.fromkeys(gaps, kernel.GAP) | {own: x for x, own in enumerate(known)}
            lookup[: len(names)] = [codes.get(own, kernel.UNKNOWN) for own in names]
            reader = self._reader(values, lookup, K, order)
        else:
            values = encode(self.table, [label_array(known + gaps)]).values[:, 0]
            if values.dtype == np.int8:
                lookup[:] = np.where(np.arange(256) < min(K, 128), np.arange(256), kernel.GAP)
                reader = self._reader(values.view(np.uint8), lookup, K, order)
            else:
                values = np.where(values < K, values, kernel.GAP).astype(np.int32, copy=False)
                reader = self._reader(values, None, K, order)
        try:
            yield reader
        except kernel.UnknownSymbol as error:
            assert names is not None  # `encode` has checked the others
            row, places = error.args[0], self.sequences.order
            raise UnknownCategoryError(
                f"Column {self.table.names[0]!r} holds {names[values[row]]!r} in row "
                f"{row if places is None else places[row]}, which is not one of its categories: "
                f"{show(categories)}."
            ) from None

    def _byte_names(self) -> list[Any] | None:
        """What each byte stands for, if the column is bytes."""
        if self.table.values.dtype != np.uint8:
            return None
        return self.table.labels.get(0, np.arange(256)).tolist()[:256]

    def _reader(self, values: np.ndarray, codes: Any, K: int, order: int) -> kernel.Reader:
        offsets = self.sequences.offsets
        return kernel.Reader(values, codes, K, order, offsets, self.weights, self.powers)

    def _count(self, reader: kernel.Reader, K: int) -> np.ndarray:
        return self.workers.sum(reader.count, split(reader.n_rows, ROW_COST, reader.n_contexts * K))


def find_alphabets(columns: list[Column]) -> list[np.ndarray]:
    """Each column's symbols. Undeclared numbers must be whole and not negative."""
    alphabets = [column.find_categories() for column in columns]
    tests = {"Negative values": lambda x: x < 0, "Fractions": lambda x: x % 1 > 0}
    for (cause, is_odd), (column, found) in product(tests.items(), zip(columns, alphabets)):
        if not column.table.labels and len(odd := found[is_odd(found)]):
            place = column.table.place_of(partial(np.equal, odd[0]))
            raise ValueError(
                f"{cause} in data passed to MarkovChain: {place}. If that is meant, list it in "
                "missing= or categories=."
            )
    return alphabets


def compare_orders(column: Column, categories: np.ndarray, highest: int | None) -> np.ndarray:
    """The BIC of orders from zero, all on the symbols whose longest context is known.

    By default, the highest order is the last that keeps half of the symbols, and has a symbol for
    each parameter.
    """
    K, order = len(categories), highest
    if order is None:
        n_symbols = column.count(categories, 0).sum()
        affordable = min(n_symbols * K / max(K - 1, 1), MOST_CELLS / 16)
        order = max(k for k in range(MOST_SEARCHED + 1) if k == 0 or K ** (k + 1) <= affordable)
    counts = column.count(categories, order)[-(K**order) :]
    while highest is None and order and counts.sum() < n_symbols / 2:
        order -= 1
        counts = column.count(categories, order)[-(K**order) :]
    if not (n := counts.sum()):
        raise ValueError(f"max_order is {order}, but X has no {order + 1} symbols in a row.")
    criteria = []
    for _ in range(order + 1):
        totals = counts.sum(axis=1)
        log_likelihood = xlogy(counts, counts).sum() - xlogy(totals, totals).sum()
        criteria.append(len(counts) * (K - 1) * np.log(max(n, 1)) - 2 * log_likelihood)
        counts = counts.reshape(min(K, len(counts)), -1, K).sum(axis=0)
    return np.array(criteria[::-1])


def normalize(counts: np.ndarray) -> np.ndarray:
    """Rows that sum to one. An empty one becomes uniform."""
    return ratio(counts, counts.sum(axis=1, keepdims=True), np.array(1 / counts.shape[1]))


@dataclass(frozen=True)
class Chain:
    categories: np.ndarray
    order: int
    table: np.ndarray

    @classmethod
    def from_params(
        cls, categories: np.ndarray, order: int, transmat: ArrayLike, startprob: ArrayLike | None
    ) -> Chain:
        """With no `startprob`, the chain starts in its stationary distribution."""
        K = len(categories)
        moves = check_probabilities("transmat", transmat, (K,) * (order + 1)).reshape(-1, K)
        if startprob is None:
            joint = settle(moves, np.full(len(moves), 1 / len(moves)))
        elif np.shape(startprob) != (K,) * order:
            raise ValueError(
                f"startprob is over the first {order} symbols, so it must have shape "
                f"{(K,) * order}; got {np.shape(startprob)}."
            )
        else:
            joint = check_probabilities("startprob", np.ravel(startprob), (None,))
        levels = [moves]
        for _ in range(order):
            levels.append(normalize(joint.reshape(-1, K)))
            joint = joint.reshape(-1, K).sum(axis=1)
        return cls(categories, order, np.concatenate(levels[::-1]))

    @cached_property
    def logs(self) -> np.ndarray:
        return log(self.table)

    @property
    def transmat(self) -> np.ndarray:
        K = len(self.categories)
        return self.table[-(K**self.order) :].reshape((K,) * (self.order + 1))

    @property
    def startprob(self) -> np.ndarray:
        joint, first = np.ones(1), 0
        for _ in range(self.order):
            level = self.table[first : first + len(joint)]
            joint, first = (joint[:, None] * level).ravel(), first + len(joint)
        return joint.reshape((len(self.categories),) * self.order)

    def stationary(self) -> np.ndarray:
        moves = self.transmat.reshape(-1, len(self.categories))
        return settle(moves, self.startprob.ravel()) @ moves

    def score(
        self, column: Column, scores: np.ndarray | None = None, following: np.ndarray | None = None
    ) -> float:
        workers = column.workers
        with column.reading(self.categories, self.order) as reader:
            task = partial(reader.score, self.logs, scores, following, workers.poll)
            return sum(workers.map(task, split(reader.n_rows, ROW_COST, reader.n_contexts)))

    def draw(self, offsets: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        cumulative, n, context = self.table.cumsum(axis=1), offsets[-1], 0
        codes, restarts = np.empty(n, code_type(len(self.categories))), np.zeros(n, np.uint8)
        restarts[offsets[:-1]] = 1
        for start in range(0, n, DRAWS):
            rows, out = slice(start, start + DRAWS), np.empty(min(DRAWS, n - start), np.int32)
            uniforms = rng.random(len(out))
            context = kernel.walk(cumulative, self.order, context, restarts[rows], uniforms, out)
            codes[rows] = out
        return codes


def settle(moves: np.ndarray, start: np.ndarray) -> np.ndarray:
    """The long-run distribution of contexts, from each one's distribution of the next symbol."""
    n, K = moves.shape
    if n <= MOST_SOLVED:
        matrix = np.zeros((n, n))
        np.add.at(matrix, (np.arange(n).repeat(K), np.arange(n * K) % n), moves.ravel())
        return stationary(matrix, start)
    shares = start
    for _ in range(MOST_STEPS):
        # Staying put a part of the time leaves the limit as it is, and removes any period.
        change = (shares[:, None] * moves).reshape(K, n).sum(axis=0) - shares
        shares = shares + 0.75 * change
        if abs(change).sum() < 1e-14:
            break
    else:
        warnings.warn(
            f"The stationary distribution of {n:,} contexts still moves by "
            f"{abs(change).sum():.2g} after {MOST_STEPS:,} steps.",
            ConvergenceWarning,
            stacklevel=4,
        )
    return shares / shares.sum()
