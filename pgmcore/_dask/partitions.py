"""A Dask collection and the arguments that go with its rows, cut alike and between sequences."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from pgmcore._arrays import offsets_of
from pgmcore._dask.blocks import Blocks, Stacked
from pgmcore._dask.tasks import Constant, Later, attempt, compute, size_of, task, tree_reduce
from pgmcore._frames import is_dask, is_missing
from pgmcore._sequences import find_sequences

WHOLE = "Each sequence must lie in one partition"


class Partitions:
    """`chunks` are X's partitions, and `arguments` have each one's share of the others.

    An item is what X's first axis counts: a row, or a sequence of a bag or a 3-D array.
    """

    def __init__(
        self, X: Any, arguments: dict[str, Any], sequential: bool = False, n_jobs: Any = None
    ) -> None:
        given = {name: own for name, own in arguments.items() if own is not None}
        self.is_local = isinstance(X, np.memmap | Stacked)
        if self.is_local:
            X = Blocks(X, given.get("lengths"), n_jobs)
            given = {name: np.asarray(own) if is_dask(own) else own for name, own in given.items()}
        self.is_array, is_bag = hasattr(X, "numblocks"), not hasattr(X, "shape")
        if not (self.is_local or has_partitions(X)) or (is_bag and not sequential):
            raise ValueError(
                f"X is a Dask {type(X).__name__}, but this model takes a Dask array or frame."
            )
        if self.is_array and X.ndim not in (2, 2 + sequential):
            raise ValueError(f"X must have an axis of rows and one of columns; got {X.shape}.")
        self.holds_sequences = is_bag or X.ndim == 3
        if {"lengths", "sequence_ids"} <= given.keys():
            raise ValueError("Give lengths or sequence_ids, not both.")
        if self.holds_sequences and given.keys() & {"lengths", "sequence_ids"}:
            raise ValueError(
                "X is already split into sequences, so give no lengths or sequence_ids."
            )
        self._adopt(X)
        self.firsts: np.ndarray | None = None  # the number of each partition's first sequence
        self.verdict: Any = None  # a task that gives what is wrong with the sequence_ids
        shares = {}
        if "lengths" in given:
            shares["lengths"] = self._cut_lengths(np.asarray(given.pop("lengths")))
        elif sequential and not self.holds_sequences and "sequence_ids" not in given:
            self._require_one_partition()
        shares |= {name: self._cut(name, own) for name, own in given.items()}
        if "sequence_ids" in shares:
            self.verdict = task(check_ids, *(task(ids_in, own) for own in shares["sequence_ids"]))
        self.arguments = [
            {name: own[number] for name, own in shares.items()} for number in range(len(self))
        ]

    def __len__(self) -> int:
        return len(self.chunks)

    def map(self, function: Callable[..., Any]) -> list[Any]:
        """A task for each partition, which calls `function(chunk, **arguments)`."""
        sent = Constant(function)
        return [
            task(attempt, sent, self.places[number], chunk, **self.arguments[number])
            for number, chunk in enumerate(self.chunks)
        ]

    def reduce(self, name: str, function: Callable[[Any], Any], combine: Callable) -> Any:
        """A function of one argument's partitions, for which X is not read."""
        shares = zip(self.places, (own[name] for own in self.arguments))
        if self.is_local:
            return tree_reduce([Later(attempt, (function, *own), {}, 1) for own in shares], combine)
        return tree_reduce([task(attempt, function, *own) for own in shares], combine)

    def check(self) -> None:
        if self.verdict is not None:
            compute([self.verdict])

    def known_rows(self) -> list[float]:
        """The rows in each partition, or NaN if they would have to be counted."""
        if not self.is_array:
            return [np.nan] * len(self)
        return [n * (self.X.shape[1] if self.holds_sequences else 1) for n in self.X.chunks[0]]

    @cached_property
    def offsets(self) -> np.ndarray:
        """The number of each partition's first item, and then of all items."""
        if self.is_array and not np.isnan(self.X.shape[0]):
            return offsets_of(list(self.X.chunks[0]))
        return offsets_of(compute([task(size_of, chunk) for chunk in self.chunks]))

    def _adopt(self, X: Any) -> None:
        self.X, self.chunks = X, X.tasks if self.is_local else chunks_of(X)
        self.places = X.places if self.is_local else [f"partition {n}" for n in range(len(self))]
        self.__dict__.pop("offsets", None)

    def _require_one_partition(self) -> None:
        if len(self) > 1 and np.count_nonzero(np.diff(self.offsets)) > 1:
            raise ValueError(
                f"Without lengths or sequence_ids X is one sequence, but it has {len(self)} "
                f"partitions. {WHOLE}."
            )

    def _cut_lengths(self, lengths: np.ndarray) -> list[Any]:
        """An array's cuts move to the start of a sequence, if that at most doubles a chunk."""
        cuts = self.offsets
        starts = find_sequences(cuts[-1], lengths, None).offsets
        self.firsts = firsts = starts.searchsorted(cuts, "right") - 1
        if (crossing := starts[firsts] != cuts).any():
            if self.is_array and not np.isnan(self.X.shape[0]):
                crossing[:-1] &= lengths[firsts[:-1].clip(0, len(lengths) - 1)] > max(np.diff(cuts))
            if crossing.any():
                number = int(crossing.argmax())
                raise ValueError(
                    f"Sequence {firsts[number]} crosses from partition {number - 1} into "
                    f"partition {number}. {WHOLE}."
                )
            self._adopt(self.X.rechunk({0: tuple(np.diff(starts[firsts]).tolist())}))
        return [lengths[start:stop] for start, stop in pairwise(firsts)]

    def _cut(self, name: str, value: Any) -> list[Any]:
        if is_dask(value):
            if not hasattr(type(value), "numblocks") or np.isnan(value.shape[0]):
                if len(chunks := chunks_of(value)) != len(self):
                    raise ValueError(f"{name} has {len(chunks)} partitions, but X has {len(self)}.")
                return chunks
            sizes = np.diff(self._offsets_for(name, value.shape[0]))
            return chunks_of(value.rechunk({0: tuple(sizes.tolist())}))
        if np.isscalar(value):
            return [value] * len(self)
        if not hasattr(value, "__getitem__"):
            raise ValueError(f"{name} must be an array or a Dask collection; got {value!r}.")
        offsets, value = self._offsets_for(name, len(value)), getattr(value, "iloc", value)
        return [Constant(value[start:stop]) for start, stop in pairwise(offsets.tolist())]

    def _offsets_for(self, name: str, size: int) -> np.ndarray:
        """Where to cut an argument that has a value for each item, sequence or row."""
        if size == self.offsets[-1]:
            return self.offsets
        if self.firsts is not None and size == self.firsts[-1]:
            return self.firsts
        if self.holds_sequences:
            rows = offsets_of(compute([task(rows_in, chunk) for chunk in self.chunks]))
            if size == rows[-1]:
                return rows
        unit = "sequences" if self.holds_sequences else "rows"
        raise ValueError(f"X has {self.offsets[-1]} {unit}, but {name} has {size} values.")


def has_partitions(collection: Any) -> bool:
    """A `Delayed` has every attribute, but its class does not."""
    return hasattr(type(collection), "to_delayed") and hasattr(collection, "npartitions")


def chunks_of(collection: Any) -> list[Any]:
    """A task for each partition of the first axis."""
    if not has_partitions(collection):
        raise ValueError(f"A Dask {type(collection).__name__} has no partitions of rows.")
    if not hasattr(collection, "shape"):
        return collection.map_partitions(list).to_delayed()
    if not hasattr(collection, "numblocks"):
        # A whole optimisation would join partitions of Parquet, and not alike for X and for y.
        return collection.simplify().to_delayed(optimize_graph=False)
    cut = {axis: -1 for axis, count in enumerate(collection.numblocks) if axis and count > 1}
    return (collection.rechunk(cut) if cut else collection).to_delayed().ravel().tolist()


def rows_in(sequences: Any) -> int:
    return sum(map(size_of, sequences))


def ids_in(chunk: Any) -> list[Any]:
    ids = np.asarray(chunk).ravel()
    distinct = dict.fromkeys(ids.tolist()) if ids.dtype == object else np.unique(ids).tolist()
    return [own for own in distinct if not is_missing(own)]


def check_ids(*ids: list[Any]) -> ValueError | None:
    homes: dict[Any, int] = {}
    for number, own in enumerate(ids):
        for name in own:
            if homes.setdefault(name, number) != number:
                return ValueError(
                    f"Sequence {name!r} has rows in partitions {homes[name]} and {number}. "
                    f"{WHOLE}: set_index on the ids puts it there."
                )
    return None
