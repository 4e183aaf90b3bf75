"""The one form in which rows of data reach families: a matrix of numbers with named columns."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.utils import check_array

from pgmcore import _frames
from pgmcore._checks import check_rectangular
from pgmcore._kernels import columns as kernel
from pgmcore._threads import Workers, split

SERIAL = Workers(1)


class Table:
    """A dense or CSR matrix. In the columns that have `labels`, it holds codes into them.

    NaN is missing. `names` are the frame's, or positions in the caller's array; `backend` names
    the frame's library. A family of families keeps a table for each member in `parts`. In a table
    of codes, `firsts` is the code of each column's first category, unless all are zero.
    """

    __slots__ = (
        "_flags",
        "_highest",
        "backend",
        "columns",
        "firsts",
        "labels",
        "names",
        "parts",
        "values",
    )
    is_digest = False  # a stand-in for rows on Dask

    def __init__(
        self,
        values: Any,
        names: Sequence[Hashable] | None = None,
        labels: dict[int, np.ndarray] | None = None,
        backend: str | None = None,
    ) -> None:
        self.columns: kernel.Columns
        if isinstance(values, np.ndarray):
            if values.dtype not in kernel.DTYPES or not values.flags.aligned:
                values = values.view(np.uint8) if values.dtype == bool else values.astype(float)
            self.columns = kernel.DenseColumns(values)
        else:
            self.columns = kernel.SparseColumns(
                np.ascontiguousarray(values.data, dtype=np.float64),
                np.ascontiguousarray(values.indices, dtype=np.int32),
                np.ascontiguousarray(values.indptr, dtype=np.int64),
                values.shape[1],
            )
        self.values = values
        self.names = range(values.shape[1]) if names is None else names
        self.labels = labels or {}
        self.backend = backend
        self.parts: Sequence[Table] = ()
        self.firsts: np.ndarray | None = None
        self._flags: int | None = None

    def __len__(self) -> int:
        return self.columns.n_rows

    def __reduce__(self) -> tuple:
        names = ("parts", "firsts", "_flags", "_highest")
        state = {name: getattr(self, name) for name in names if hasattr(self, name)}
        return Table, (self.values, self.names, self.labels, self.backend), (None, state)

    @property
    def is_sparse(self) -> bool:
        return not isinstance(self.values, np.ndarray)

    @property
    def has_missing(self) -> bool:
        return bool(self.scan() & kernel.MISSING)

    def scan(self, workers: Workers = SERIAL) -> int:
        """Flags for the kinds of value present. The data is read once."""
        if self._flags is None:
            if not self.is_sparse:
                columns: Any = self.columns
            elif self.values.nnz:
                columns = kernel.DenseColumns(self.values.data[:, None].astype(float, copy=False))
            else:
                columns = kernel.DenseColumns(np.zeros((1, 1)))
            tasks = split(columns.n_rows, 0.5 * columns.n_columns, 4 * columns.n_columns)
            parts = workers.map(columns.scan, tasks)
            flags, self._highest = parts[0]
            for more, highest in parts[1:]:
                flags |= more
                np.maximum(self._highest, highest, out=self._highest)
            self._flags = flags
        return self._flags

    def highest(self) -> np.ndarray:
        """Each column's largest value, or -inf if it has none."""
        self.scan()
        return self.dense().highest() if self.is_sparse else self._highest

    def largest(self) -> float:
        self.scan()
        return self._highest.max()

    def least_bytes(self) -> int:
        """The bytes in a row, in the narrowest type that users would hold such values in."""
        top = np.inf if self.scan() & (kernel.FRACTIONAL | kernel.MISSING) else self.largest()
        return len(self.names) * (1 if top < 2**8 else 2 if top < 2**16 else 4)

    def dense(self) -> Table:
        return Table(self.values.toarray(), self.names) if self.is_sparse else self

    def floats(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """These rows as a dense float64 array."""
        values = self.values[rows]
        return np.asarray(values.toarray() if self.is_sparse else values, dtype=np.float64)

    def take(self, rows: np.ndarray) -> Table:
        table = Table(self.values[rows], self.names, self.labels)
        table.parts, table.firsts = [part.take(rows) for part in self.parts], self.firsts
        return table

    # A family's survey may take extremes, and a `spread_sample` whose size is a power of two, up to
    # 4096. Whatever else needs all the rows goes through the next three, which reach those on Dask.

    def through(self, step: Callable[[Table], Table]) -> Table:
        """The table that a function of each row makes of this one."""
        return step(self)

    def total(self, function: Callable[..., np.ndarray], weights: np.ndarray | None) -> np.ndarray:
        """`function(table, weights)`, which must add over rows."""
        return function(self, weights)

    def tally(
        self, c: int, weights: np.ndarray | None, most: int | None = None
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """A column's values and their weights, of which only the `most` least need be there."""
        return self.dense().values[:, c], weights

    def counting_from(self, firsts: np.ndarray) -> Table:
        """The same numbers, as codes that begin at these."""
        table = Table(self.values, self.names)
        table.firsts, table._flags, table._highest = firsts, self.scan(), self._highest
        return table

    def select(self, positions: Sequence[int]) -> Table:
        run = range(positions[0], positions[0] + len(positions))
        values = (
            self.values[:, run.start : run.stop]
            if list(run) == positions
            else self.values[:, positions]
        )
        labels = {new: self.labels[old] for new, old in enumerate(positions) if old in self.labels}
        return Table(values, [self.names[position] for position in positions], labels)

    def numeric(self) -> Table:
        """The table with the numbers that its labels spell in place of their codes."""
        if all(
            labels.dtype == bool and labels.tolist() == [0, 1] for labels in self.labels.values()
        ):
            return self
        values = self.values.astype(np.float64)
        for c, labels in self.labels.items():
            try:
                numbers = np.append(labels.astype(np.float64), np.nan)
            except (TypeError, ValueError) as error:
                raise ValueError(
                    f"Column {self.names[c]!r} must hold numbers ({error}). Labels need the "
                    "Categorical family; Independent gives each column a family of its own."
                ) from None
            values[:, c] = numbers[np.nan_to_num(values[:, c], nan=-1).astype(np.intp)]
        return Table(values, self.names).checked()

    def place_of(self, wrong: Callable[[np.ndarray], np.ndarray]) -> str:
        """Describe the first value for which `wrong` holds."""
        if self.is_sparse:
            entry = np.argmax(wrong(self.values.data))
            row, c = self.values.indptr.searchsorted(entry, "right") - 1, self.values.indices[entry]
        else:
            row, c = np.unravel_index(np.argmax(wrong(self.values)), self.values.shape)
        return f"column {self.names[c]!r} holds {self.values[row, c]:.15g} in row {row}"

    def checked(self, workers: Workers = SERIAL) -> Table:
        if self.scan(workers) & kernel.HUGE:
            place = self.place_of(lambda x: abs(x) > np.float64(kernel.LARGEST))
            raise ValueError(f"X contains infinity or a value beyond {kernel.LARGEST:g}: {place}.")
        return self

    def require_counts(self, who: str, *, whole: bool = True) -> None:
        if self.scan() & kernel.NEGATIVE:
            raise ValueError(
                f"Negative values in data passed to {who}: {self.place_of(lambda x: x < 0)}."
            )
        if whole:
            self.require_whole(who)

    def require_whole(self, who: str) -> None:
        if self.scan() & kernel.FRACTIONAL:
            raise ValueError(
                f"{who} takes whole numbers, but {self.place_of(lambda x: x % 1 > 0)}."
            )


class CodedBytes(Table):
    """One column of bytes, read through 256 `codes`, so that a genome is never copied."""

    __slots__ = ("codes",)

    def __init__(self, table: Table, codes: np.ndarray) -> None:
        super().__init__(table.values, table.names)
        self.columns = kernel.CodedBytes(table.values[:, 0], codes.astype(float))
        self.codes, self._flags, self._highest = codes, 0, codes.max(keepdims=True).astype(float)

    def __reduce__(self) -> tuple:
        return CodedBytes, (Table(self.values, self.names), self.codes)

    def floats(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        return self.codes[self.values[rows]].astype(float)

    def take(self, rows: np.ndarray) -> Table:
        return Table(self.codes[self.values[rows]], self.names)


def read_table(X: Any, workers: Workers = SERIAL, who: str = "this model") -> Table:
    """Check an array, sparse matrix or frame. Arrays of the usual types are not copied."""
    if isinstance(X, Table):
        return X
    if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind in "fiu":
        return Table(X).checked(workers)
    if scipy.sparse.issparse(X):
        return _read_sparse(X).checked(workers)
    _frames.refuse_dask(X, who)
    frame = _frames.as_frame(X)
    if frame is not None:
        if 0 in frame.shape:
            raise ValueError(f"X is empty: its shape is {frame.shape}.")
        values, labels = _frames.read_frame(frame)
        return Table(values, frame.columns, labels, str(frame.implementation)).checked(workers)
    if isinstance(X, np.ma.MaskedArray):
        X = np.ma.filled(X.astype(float if X.dtype.kind in "fiub" else object), np.nan)
    if isinstance(X, list | tuple) and check_rectangular("X", X).dtype.kind in "US":
        X = np.array(X, dtype=object)  # or NumPy would spell the numbers and NaN as text
    X = check_array(X, dtype=None, ensure_all_finite=False, input_name="X")
    if X.dtype.kind in "fiub":
        return Table(np.asarray(X)).checked(workers)
    values, labels = _frames.join([_frames.read_objects(x, c) for c, x in enumerate(X.T)])
    return Table(values, None, labels).checked(workers)


def _read_sparse(X: Any) -> Table:
    if not (X.format == "csr" and X.ndim == 2 and all(X.shape) and X.dtype.kind in "fiu"):
        X = check_array(X, accept_sparse="csr", ensure_all_finite=False, input_name="X")
    if X.shape[1] >= 2**31:
        raise ValueError(f"X has {X.shape[1]} columns; the limit is 2**31 - 1.")
    table = Table(X)  # checks the indices, before SciPy trusts them
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
        return Table(X)
    return table
