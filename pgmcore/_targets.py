"""Targets: a classifier's labels, as codes into its classes, and a regressor's responses."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from pgmcore._arrays import code_type
from pgmcore._categories import SHORT_RANGE, show
from pgmcore._checks import locate
from pgmcore._frames import holds_integers, is_missing, label_array, read_objects
from pgmcore._kernels.columns import LARGEST


def require_same_length(n_rows: int, n_targets: int) -> None:
    if n_targets != n_rows:
        raise ValueError(
            f"X has {n_rows} rows, but y has {n_targets}: inconsistent numbers of samples."
        )


def encode_partial_target(
    y: Any, n_rows: int, classes: Any, marker: Any
) -> tuple[np.ndarray, np.ndarray]:
    """As `encode_target`, with -1 for a row whose label is missing or is the `marker`."""
    if y is None or (marker is None and type(y) is np.ndarray and y.dtype.kind in "iubU"):
        return encode_target(y, n_rows, classes)
    labels = (
        np.array(y, dtype=object)
        if isinstance(y, list) and np.asarray(y).dtype.kind == "U"
        else np.asarray(y)
    )
    unknown = (
        labels != labels
        if labels.dtype != object
        else np.asarray(np.frompyfunc(is_missing, 1, 1)(labels), dtype=bool)
    )
    if marker is not None:
        unknown[~unknown] = labels[~unknown] == marker
    if not unknown.any() or labels.size != n_rows:
        return encode_target(y, n_rows, classes)
    codes, seen = np.full(n_rows, -1, np.int32), ~unknown.ravel()
    if seen.any():
        present = labels.ravel()[seen]
        present = label_array(present) if present.dtype == object else present
        present = present.astype(np.int64) if holds_integers(y) else present
        classes, codes[seen] = encode_target(present, len(present), classes)
    elif classes is None:
        raise ValueError("y is NaN or missing in every row, so there are no classes.")
    return classes if seen.any() else np.unique(classes), codes


def encode_target(y: Any, n_rows: int, classes: Any = None) -> tuple[np.ndarray, np.ndarray]:
    """The sorted classes, which are those in `y` unless given, and each row's code."""
    if y is None:
        raise ValueError("This classifier requires y to be passed, but the target y is None.")
    if not (type(y) is np.ndarray and y.ndim == 1 and y.dtype.kind in "iu"):
        y = column_or_1d(y, warn=True)
    require_same_length(n_rows, len(y))
    seen, codes = _distinct(y)
    if classes is None:
        return seen, codes
    classes = np.unique(classes)
    position = {label: code for code, label in enumerate(classes.tolist())}
    for label in seen.tolist():
        if label not in position:
            raise ValueError(
                f"y holds {label!r}, which is not one of the classes: {show(classes)}."
            )
    lookup = np.array([position[label] for label in seen.tolist()], code_type(len(classes)))
    return classes, lookup[codes]


def _distinct(y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if y.dtype.kind in "iu" and y.min() >= 0 and (top := y.max()) < SHORT_RANGE:
        present = np.zeros(int(top) + 1, dtype=bool)
        present[y] = True
        seen = present.nonzero()[0].astype(y.dtype)
        dtype = code_type(len(seen))
        return seen, y.astype(dtype) if len(seen) > top else (present.cumsum() - 1).astype(dtype)[y]
    values, labels = read_objects(y, "y") if y.dtype == object else (y, None)
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        raise ValueError(f"y is NaN, missing or infinite in row {np.isfinite(values).argmin()}.")
    seen, codes = np.unique(y if labels is None else values, return_inverse=True)
    if labels is None:
        check_classification_targets(seen[:2] if seen.dtype.kind != "f" else seen.repeat(3))
    return seen if labels is None else labels, codes.astype(code_type(len(seen)))


def read_response(y: Any, n_rows: int) -> np.ndarray:
    """Floats, with NaN for a missing one."""
    if y is None:
        raise ValueError("This regressor requires y to be passed, but the target y is None.")
    if not (type(y) is np.ndarray and y.ndim == 1 and y.dtype.kind == "f"):
        y = column_or_1d(np.ma.filled(y.astype(float), np.nan) if np.ma.isMA(y) else y, warn=True)
    require_same_length(n_rows, len(y))
    values, labels = (y, None) if y.dtype.kind in "fiub" else read_objects(y, "y")
    if labels is not None:
        raise ValueError(f"y must hold numbers, but holds {labels.tolist()[0]!r}.")
    values = values.astype(np.float64, copy=False)
    if (huge := abs(values) > LARGEST).any():
        raise ValueError(
            f"y holds infinity or a value beyond {LARGEST:g}: {locate('y', values, huge)}."
        )
    return values
