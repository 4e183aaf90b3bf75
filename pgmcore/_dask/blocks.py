"""A `numpy.memmap` as partitions, without Dask, for models that copy the rows that they read."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import numpy as np

from pgmcore._arrays import offsets_of
from pgmcore._dask.tasks import Later
from pgmcore._sequences import find_sequences

MOST_CELLS = 2**20  # in a block, unless one sequence has more


class Stacked:
    """Memmaps with the same columns, on end. Indexing copies only the rows that it asks for."""

    ndim = 2

    def __init__(self, parts: list[np.memmap]) -> None:
        self.parts = [np.asarray(part) for part in parts]
        self.offsets = offsets_of([len(part) for part in parts])
        self.shape = (self.offsets.item(-1), parts[0].shape[1])
        self.dtype = np.result_type(*{part.dtype for part in parts})
        self.size = self.shape[0] * self.shape[1]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: np.ndarray | slice) -> np.ndarray:
        rows = np.arange(*index.indices(len(self))) if isinstance(index, slice) else index
        homes = self.offsets.searchsorted(rows, "right") - 1
        out = np.empty((len(rows), self.shape[1]), self.dtype)
        order = homes.argsort(kind="stable")
        found, firsts = np.unique(homes[order], return_index=True)
        for home, own in zip(found, np.split(order, firsts[1:])):
            out[own] = self.parts[home][rows[own] - self.offsets[home]]
        return out


def rows_of(X: np.ndarray | Stacked, start: int, stop: int) -> np.ndarray:
    return np.asarray(X[start:stop])


class Blocks:
    """As much of a Dask array as `Partitions` uses. The cuts fall between any `lengths`."""

    def __init__(self, X: np.ndarray | Stacked, lengths: Any, n_jobs: int | None) -> None:
        n = len(X)
        cuts = np.append(np.arange(0, n, max(1, min(n // 32, MOST_CELLS * n // X.size))), n)
        if lengths is not None:
            starts = find_sequences(n, lengths, None).offsets
            cuts = np.unique(starts[starts.searchsorted(cuts)])
        self.shape, self.ndim, self.chunks = X.shape, X.ndim, (np.diff(cuts).tolist(),)
        self.npartitions = len(cuts) - 1
        self.numblocks = (self.npartitions,)
        self.places = [f"the block from X[{start}]" for start in cuts[:-1]]
        self.tasks = [Later(rows_of, (X, a, b), {}, n_jobs) for a, b in pairwise(cuts)]
