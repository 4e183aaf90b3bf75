"""The ways to say where sequences begin and end, reduced to stacked rows with offsets."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike

from pgmcore._arrays import offsets_of
from pgmcore._checks import (
    MOST_COUNT,
    check_indices,
    check_integer,
    check_rectangular,
    check_sample_weight,
)
from pgmcore._frames import as_frame, is_missing
from pgmcore._table import Table
from pgmcore.exceptions import ImpossibleEvidenceError

FEW = 32
RECIPE = (
    "To cross-validate, pass X as a list of sequences. Or call "
    "sklearn.set_config(enable_metadata_routing=True), use cv=GroupKFold(), and pass each row's "
    "sequence as both groups= and sequence_ids=."
)


@dataclass
class Sequences:
    """Sequence s is rows `offsets[s]` to `offsets[s + 1]`, after the rows are put in `order`."""

    offsets: np.ndarray
    order: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def n_rows(self) -> int:
        return self.offsets.item(-1)

    @property
    def lengths(self) -> np.ndarray:
        return self.offsets[1:] - self.offsets[:-1]

    def gather(self, data: Table) -> Table:
        return data if self.order is None else data.take(self.order)

    def arrange(self, values: np.ndarray | None) -> np.ndarray | None:
        """Any value for each row, in the kernels' order."""
        return values if values is None or self.order is None else values[self.order]

    def scatter(self, values: np.ndarray) -> np.ndarray:
        """A value for each row, back in the caller's order."""
        if self.order is None:
            return values
        restored = np.empty_like(values)
        restored[self.order] = values
        return restored

    def weights(
        self, sample_weight: ArrayLike | None
    ) -> tuple[np.ndarray | None, np.ndarray | None]:
        """A weight for each sequence and, if a lone sequence's rows differ, a power for each row.

        Cross-validation can only slice weights that are given per row, so those serve as well.
        """
        if sample_weight is None or np.asarray(sample_weight).shape != (self.n_rows,):
            return check_sample_weight(sample_weight, len(self), "sequence"), None
        by_row = check_sample_weight(sample_weight, self.n_rows)
        assert by_row is not None
        by_row = by_row if self.order is None else by_row[self.order]
        weights = by_row[self.offsets[:-1]]
        if (by_row == weights.repeat(self.lengths)).all():
            return weights, None
        if len(self) > 1:
            raise ValueError(
                f"sample_weight needs one weight for each of the {len(self)} sequences. Given "
                "per row, it must be the same throughout a sequence."
            )
        return by_row.mean(keepdims=True), by_row / by_row.mean()

    def impossible(self, row: int) -> ImpossibleEvidenceError:
        given = row if self.order is None else self.order[row]
        sequence = self.offsets.searchsorted(row, "right") - 1
        return ImpossibleEvidenceError(
            f"The data has probability zero from row {given} "
            f"(step {row - self.offsets[sequence]} of sequence {sequence})."
        )


def stack(X: Any, lengths: ArrayLike | None, sequence_ids: ArrayLike | None) -> tuple[Any, Any]:
    """A list of 2-D arrays or frames, or a 3-D array, as stacked rows and their lengths."""
    if type(X) is np.ndarray and X.ndim == 2:
        return X, lengths
    if isinstance(X, str | bytes | bytearray):
        raise ValueError(
            "X is text, but this model takes rows. For a row for each character, pass "
            "np.array(list(X))[:, None]. CategoricalHMM and MarkovChain take text as it is."
        )
    if isinstance(X, np.ndarray) and X.ndim == 3:
        rows, own = X.reshape(len(X) * X.shape[1], X.shape[2]), np.full(len(X), X.shape[1])
    elif (
        (isinstance(X, list | tuple) or (isinstance(X, np.ndarray) and X.ndim == 1))
        and len(X)
        and np.ndim(X[0]) == 2
    ):
        rows, own = _concatenate(list(X)), np.array([np.shape(part)[0] for part in X])
    else:
        if isinstance(X, list) and X and np.ndim(X[0]) == 1 and len(set(map(np.size, X))) > 1:
            raise ValueError(
                "X's rows differ in length. If they are sequences, give each shape (n, 1)."
            )
        return X, lengths
    if lengths is not None or sequence_ids is not None:
        raise ValueError("X is already split into sequences, so give no lengths or sequence_ids.")
    return rows, own


def _concatenate(parts: list[Any]) -> Any:
    first = as_frame(parts[0])
    layouts = (
        [np.shape(part)[1:] for part in parts]
        if first is None
        else [getattr(as_frame(part), "columns", None) for part in parts]
    )
    for s, layout in enumerate(layouts):
        if layout != layouts[0]:
            raise ValueError(f"Sequence {s} has columns {layout}, but sequence 0 has {layouts[0]}.")
    if first is not None:
        if first.implementation.is_polars():
            return nw.get_native_namespace(first).concat(parts, how="vertical_relaxed")
        return nw.concat([nw.from_native(part) for part in parts]).to_native()
    if scipy.sparse.issparse(parts[0]):
        return scipy.sparse.vstack(parts)
    if any(isinstance(part, np.ma.MaskedArray) for part in parts):
        return np.ma.concatenate(parts)
    rows = np.concatenate(parts)
    return (
        np.concatenate([np.array(p, dtype=object) for p in parts])
        if rows.dtype.kind in "US"
        else rows
    )


def find_sequences(
    n_rows: int, lengths: ArrayLike | None, sequence_ids: ArrayLike | None
) -> Sequences:
    if lengths is not None and sequence_ids is not None:
        raise ValueError("Give lengths or sequence_ids, not both.")
    if sequence_ids is not None:
        return _from_ids(n_rows, sequence_ids)
    if lengths is None:
        offsets = np.empty(2, np.intp)
        offsets[0], offsets[1] = 0, n_rows
        return Sequences(offsets)
    if (few := _few_offsets(lengths, n_rows)) is not None:
        return Sequences(few)
    offsets = offsets_of(_check_lengths(lengths))
    if offsets[-1] != n_rows:
        raise ValueError(f"lengths add up to {offsets[-1]}, but X has {n_rows} rows. {RECIPE}")
    return Sequences(offsets)


def sequences_to_draw(n_samples: int | None, lengths: ArrayLike | None) -> Sequences:
    """The sequences that a call of `sample` asks for: one row, if it gives neither size."""
    if n_samples is None:
        n_samples = 1 if lengths is None else int(_check_lengths(lengths).sum())
    return find_sequences(check_integer("n_samples", n_samples, 1), lengths, None)


def _few_offsets(lengths: Any, n_rows: int) -> np.ndarray | None:
    """Of valid lengths, if so few that NumPy's checks and sums would be much of a call's time."""
    if type(lengths) is np.ndarray and lengths.size <= FEW:
        lengths = lengths.tolist()
    if type(lengths) is not list or len(lengths) > FEW:
        return None
    offsets = np.empty(len(lengths) + 1, np.intp)
    offsets[0] = total = 0
    for s, length in enumerate(lengths, 1):
        if type(length) is not int or not 0 < length <= n_rows - total:
            return None
        offsets[s] = total = total + length
    return offsets if total == n_rows else None


def _check_lengths(lengths: ArrayLike) -> np.ndarray:
    counts = check_indices("lengths", lengths, 1, MOST_COUNT)
    if counts.ndim != 1:
        raise ValueError(f"lengths must be a list of integers; got shape {counts.shape}.")
    return counts


def _from_ids(n_rows: int, sequence_ids: ArrayLike) -> Sequences:
    ids = check_rectangular("sequence_ids", sequence_ids)
    if ids.shape != (n_rows,):
        raise ValueError(
            f"sequence_ids needs shape ({n_rows},), one for each row; got {ids.shape}."
        )
    if ids.dtype == object:
        codes: dict[Any, int] = {}
        ids = np.array(
            [np.nan if is_missing(own) else codes.setdefault(own, len(codes)) for own in ids]
        )
    if (missing := ids != ids).any():
        raise ValueError(f"sequence_ids is missing in row {missing.argmax()}.")
    starts = np.flatnonzero(np.concatenate([[True], ids[1:] != ids[:-1], [True]]))
    _, firsts, runs = np.unique(ids[starts[:-1]], return_index=True, return_inverse=True)
    if len(firsts) == len(runs):
        return Sequences(starts)
    # Interleaved sequences are numbered as they first appear.
    numbers = firsts.argsort().argsort()[runs].repeat(np.diff(starts))
    return Sequences(offsets_of(np.bincount(numbers)), numbers.argsort(kind="stable"))


def refuse_lengths_as_y(y: object, sequences: Sequences) -> None:
    """hmmlearn takes lengths in this place, and ignoring them would join the sequences."""
    if y is None or len(sequences) > 1:
        return
    values, n_rows = np.asarray(y), sequences.n_rows
    if values.dtype.kind in "iuf" and 1 < values.size < n_rows and values.sum() == n_rows:
        raise ValueError("y is ignored, but this one holds lengths. Pass them as lengths=.")


def row_weights(
    sequences: Sequences, weights: np.ndarray | None, powers: np.ndarray | None
) -> np.ndarray:
    if weights is None:
        return np.ones(sequences.n_rows)
    return weights.repeat(sequences.lengths) * (1.0 if powers is None else powers)


def require_ids(fitted_with_ids: bool, lengths: Any, sequence_ids: Any) -> None:
    if fitted_with_ids and lengths is None and sequence_ids is None:
        raise ValueError(
            "sequence_ids reached fit but not score, which would join the sequences. "
            f"For a single sequence, pass lengths=[len(X)]. {RECIPE}"
        )
