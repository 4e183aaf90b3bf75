"""Mapped rows that are rearranged a block at a time, as a kernel asks for them.

Partitions must hold whole sequences. These tables serve where that cannot be: a sequence is long,
or is interleaved with others, or each has its own file.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from pgmcore._batch import Batch
from pgmcore._dask.blocks import Blocks, Stacked
from pgmcore._dask.digest import Step
from pgmcore._dask.partitions import Partitions
from pgmcore._dask.source import Source
from pgmcore._dask.tasks import attempt, results_of
from pgmcore._kernels import mixture
from pgmcore._kernels.emission import CallbackEmission, Emission
from pgmcore._sequences import Sequences
from pgmcore._table import SERIAL, Table, read_table
from pgmcore._threads import Workers
from pgmcore.families._base import Family

BLOCK_ROWS = 2048


class Deferred(Table):
    """A table without values of its own: `make(rows)` makes some from those of `origin`.

    In a fit, `digest` is a small table with the same columns, extremes and kinds of value.
    """

    __slots__ = ("digest", "make", "origin")

    def __init__(self, origin: Mapped, make: Callable[[np.ndarray], Table], digest: Any) -> None:
        self.origin, self.make, self.digest = origin, make, digest

    def __len__(self) -> int:
        return len(self.origin.values)

    def take(self, rows: np.ndarray) -> Table:
        return self.make(rows)

    def through(self, step: Step) -> Deferred:
        return Deferred(self.origin, lambda rows: step(self.take(rows)), self.digest)

    def scan(self, workers: Workers = SERIAL) -> int:
        return self.digest.scan()

    def least_bytes(self) -> int:
        return self.digest.least_bytes()


class Mapped(Deferred):
    """The caller's rows, as yet unchecked."""

    __slots__ = ()
    is_sparse = False

    def __init__(self, X: np.memmap | Stacked) -> None:
        self.values, self.names, self.labels, self.backend = X, range(X.shape[1]), {}, None
        self.digest = None

    @property
    def origin(self) -> Mapped:  # type: ignore[override]
        return self

    def take(self, rows: np.ndarray) -> Table:
        return Table(np.asarray(self.values[rows]))

    def survey(self, weights: np.ndarray | None, n_jobs: int | None) -> Source:
        def read(rows: np.ndarray, sample_weight: np.ndarray | None = None) -> Batch:
            return Batch(read_table(rows), sample_weight)

        return Source(Partitions(self.values, {"sample_weight": weights}, False, n_jobs), read)

    def check(self, encode: Step) -> bool:
        """Raise for a bad value, with its place. True if encoding leaves the rows in place."""

        def stays(rows: np.ndarray) -> bool:
            return lies_in(encode(read_table(rows)), rows)

        blocks = Blocks(self.values, None, 1)
        found = [attempt(stays, at, own.run()) for at, own in zip(blocks.places, blocks.tasks)]
        return all(results_of(found)) and isinstance(self.values, np.memmap)

    def select(self, positions: Any) -> Table:
        """A view if the columns are evenly spaced in one file, and else a copy of them."""
        steps = set(np.diff(positions).tolist()) or {1}
        if len(steps) == 1 and isinstance(self.values, np.memmap):
            return Table(
                np.asarray(self.values)[:, positions[0] :: steps.pop()][:, : len(positions)]
            )
        return Table(np.concatenate([own.values[:, positions] for _, own in blocks_of(self)]))


def lies_in(data: Table, rows: np.ndarray) -> bool:
    return np.may_share_memory(data.values, rows) and all(lies_in(own, rows) for own in data.parts)


def blocks_of(data: Table) -> Iterator[tuple[Any, Table]]:
    """Some rows and their table, until all have been given."""
    if not isinstance(data, Deferred):
        yield slice(None), data
        return
    for start in range(0, len(data), BLOCK_ROWS):
        yield (rows := np.arange(start, min(start + BLOCK_ROWS, len(data)))), data.take(rows)


# Each of the rest takes any table, and leaves a deferred one deferred.


def digest_of(data: Table) -> Table:
    return data.digest if isinstance(data, Deferred) else data


def encoded(data: Table, encode: Step, in_order: bool = True) -> Table:
    """Mapped rows that encoding does not move are read in place, if they are wanted in order."""
    if isinstance(data, Mapped) and data.check(encode) and in_order:
        return encode(Table(np.asarray(data.values)))
    return data.through(encode) if isinstance(data, Deferred) else encode(data)


def gathered(data: Table, sequences: Sequences) -> Table:
    if (order := sequences.order) is None or not isinstance(data, Deferred):
        return sequences.gather(data)
    return Deferred(data.origin, lambda rows: data.take(order[rows]), data.digest)


def part_of(data: Table, number: int) -> Table:
    if not isinstance(data, Deferred):
        return data.parts[number]
    part = data.through(lambda own: own.parts[number])
    part.digest = data.digest.parts[number]
    return part


def emission_of(family: Family, data: Table) -> Emission:
    if not isinstance(data, Deferred):
        return family._emission(data)
    first = family._emission(data.take(np.arange(1)))

    def log_density(rows: np.ndarray) -> np.ndarray:
        out = np.empty((len(rows), first.n_components))
        mixture.log_joint(family._emission(data.take(rows)), None, out, 0, len(out))
        return out

    def statistics(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return mixture.accumulate(family._emission(data.take(rows)), weights)

    return CallbackEmission(
        len(data), first.n_components, first.n_statistics, log_density, statistics
    )
