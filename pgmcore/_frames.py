"""Data frames and arrays of objects, to and from one matrix of numbers.

A column of labels becomes codes, with NaN for a missing value, beside the labels in code order.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from importlib.util import find_spec
from numbers import Number
from typing import Any, TypeAlias

import narwhals.stable.v2 as nw
import numpy as np

Column: TypeAlias = tuple[np.ndarray, np.ndarray | None]  # values or codes, and any labels
Matrix: TypeAlias = tuple[np.ndarray, dict[int, np.ndarray]]
MISSING_TYPES = ("NoneType", "NAType", "NaTType")
POLARS_FLOATS = ("Float64", "Float32")


def is_missing(value: object) -> bool:
    return type(value).__name__ in MISSING_TYPES or value != value


def label_array(labels: Sequence[Any] | np.ndarray) -> np.ndarray:
    """Numbers and booleans keep a numeric type. Anything else is held as objects, unchanged."""
    items = labels.tolist() if isinstance(labels, np.ndarray) else list(labels)
    numeric = all(isinstance(item, int | float | np.number | np.bool_) for item in items)
    return np.array(items) if numeric else np.fromiter(items, object, len(items))


def stack_labels(columns: Sequence[np.ndarray]) -> np.ndarray:
    """Columns side by side: as objects, unless one type holds them all unchanged."""
    kinds = {column.dtype.kind for column in columns}
    return np.array(columns, dtype=None if len(kinds) == 1 or kinds <= set("fiu") else object).T


def _coded(codes: np.ndarray, labels: Sequence[Any]) -> Column:
    values = codes.astype(np.float32 if len(labels) < 2**24 else np.float64)
    values[codes < 0] = np.nan
    return values, label_array(labels)


def is_label(kind: type) -> bool:
    if issubclass(kind, bool) or kind.__name__ in MISSING_TYPES:
        return kind is bool
    return issubclass(kind, Hashable) and not issubclass(kind, Number)


def read_objects(column: np.ndarray, name: Hashable) -> Column:
    items = column.tolist()
    kinds = set(map(type, items))
    if not any(map(is_label, kinds)):
        return np.array([np.nan if is_missing(item) else float(item) for item in items]), None
    distinct = [item for item in dict.fromkeys(items) if not is_missing(item)]
    try:
        labels = sorted(distinct)
    except TypeError:
        examples = " and ".join(map(repr, {type(item): item for item in distinct}.values()))
        raise ValueError(f"Column {name!r} mixes kinds of value, such as {examples}.") from None
    index = {label: code for code, label in enumerate(labels)}
    return _coded(np.array([index.get(item, -1) for item in items]), labels)


def _read_pandas_labels(series: Any) -> Column:
    array = series.array
    if series.dtype.name == "category":
        return _coded(array.codes, array.categories.tolist())
    codes, distinct = array.factorize()
    values, labels = read_objects(np.asarray(distinct, dtype=object), series.name)
    return np.append(values, values.dtype.type(np.nan))[codes], labels


def _read_series(series: Any) -> Column:
    dtype = series.dtype
    if dtype == nw.Boolean:
        return series.cast(nw.Float32).to_numpy(), np.array([False, True])
    if dtype.is_numeric():
        plain = dtype not in (nw.Decimal, nw.Int128, nw.UInt128) and not series.null_count()
        return (series if plain else series.cast(nw.Float64)).to_numpy(), None
    if dtype.is_temporal() or dtype.is_nested():
        raise ValueError(
            f"Column {series.name!r} has type {dtype}; give numbers, text or categories."
        )
    if series.implementation.is_pandas_like():
        return _read_pandas_labels(series.to_native())
    if dtype not in (nw.String, nw.Categorical, nw.Enum):
        return read_objects(np.fromiter(series.to_list(), object), series.name)
    text = series.cast(nw.String)
    names = dtype.categories if isinstance(dtype, nw.Enum) else sorted(text.drop_nulls().unique())
    if not names:
        return _coded(np.full(len(text), -1), [])
    codes = text.replace_strict(names, range(len(names)), return_dtype=nw.Int32).fill_null(-1)
    return _coded(codes.to_numpy(), names)


def join(columns: list[Column]) -> Matrix:
    dtype = np.result_type(*{values.dtype for values, _ in columns})
    matrix = np.array([values for values, _ in columns], dtype=dtype).T
    return matrix, {c: labels for c, (_, labels) in enumerate(columns) if labels is not None}


def read_frame(frame: nw.DataFrame) -> Matrix:
    if frame.implementation.is_pandas_like():
        native = frame.to_native()
        if all(isinstance(dtype, np.dtype) and dtype.kind in "fiu" for dtype in set(native.dtypes)):
            return native.to_numpy(), {}
        if set(native.dtypes) == {np.dtype(bool)}:
            return native.to_numpy(), dict.fromkeys(range(native.shape[1]), np.array([False, True]))
        return join(
            [
                _read_pandas_labels(series)
                if series.dtype.name in ("category", "str", "string", "object")
                else _read_series(nw.from_native(series, series_only=True))
                for _, series in native.items()
            ]
        )
    if frame.implementation.is_polars():
        native = frame.to_native()
        dtype, *others = set(native.dtypes)
        if not others and str(dtype) in POLARS_FLOATS:
            return native.to_numpy(), {}
    return join([_read_series(series) for series in frame.iter_columns()])


def is_dask(X: object) -> bool:
    kind = type(X)
    return (
        kind is not np.ndarray
        and hasattr(kind, "__dask_graph__")
        and kind.__module__.startswith("dask")
    )


def refuse_dask(X: Any, who: str) -> None:
    """NumPy would compute a collection, or a list or xarray of them, into memory without a word."""
    X = X[0] if isinstance(X, list | tuple) and X else X
    if hasattr(type(X), "__dask_graph__") and (is_dask(X) or is_dask(getattr(X, "data", None))):
        raise ValueError(
            f"X is a Dask collection, which {who} does not take here. If it fits in memory, pass "
            "X.compute(). Mixtures, naive Bayes and HMMs fit, score and predict on Dask."
        )


def as_frame(X: object) -> nw.DataFrame | None:
    return nw.from_native(X, eager_only=True) if nw.dependencies.is_into_dataframe(X) else None


def holds_integers(y: Any) -> bool:
    """Whether this is a series of integers, which NumPy turns to floats if some are missing."""
    return (
        nw.dependencies.is_into_series(y) and nw.from_native(y, series_only=True).dtype.is_integer()
    )


def make_output(
    columns: dict[Any, np.ndarray], backend: Any, like: Any = None, *, same_types: bool = True
) -> Any:
    """A frame, with the index and types of `like` if that is one; with no backend, an array.

    The backend "any" is the first library that is installed.
    """
    if backend == "any":
        backend = next((name for name in ("pandas", "polars") if find_spec(name)), None)
    if backend is None:
        return stack_labels(list(columns.values()))
    library, model = nw.Implementation.from_backend(backend), as_frame(like)
    is_alike = model is not None and model.implementation == library
    types = {}
    if (
        model is not None
        and is_alike
        and same_types
        and (library.is_polars() or library.is_pandas_like())
    ):
        types = {
            name: native
            for (name, dtype), native in zip(model.schema.items(), like.dtypes)
            if name in columns and _holds(dtype, columns[name])
        }
    plain = {name: types.pop(name) for name in list(types) if isinstance(types[name], np.dtype)}
    result = _build_frame(columns | {n: columns[n].astype(t) for n, t in plain.items()}, library)
    if not (is_alike and library.is_pandas_like()):
        return result.cast(types) if types else result
    for name, dtype in types.items():
        # In pandas, even an unordered type lists its categories.
        if dtype.name != "category" or result[name].isin(dtype.categories).all():
            result[name] = result[name].astype(dtype)
    result.index = like.index
    return result


def _build_frame(columns: dict[Any, np.ndarray], library: Any) -> Any:
    data = {name: own.tolist() if own.dtype == object else own for name, own in columns.items()}
    if not library.is_pandas():
        return nw.from_dict(data, backend=library).to_native()
    build, types = library.to_native_namespace().DataFrame, {own.dtype for own in columns.values()}
    if len(types) == 1 and types.pop().kind in "biuf":  # one block costs less than many columns
        return build(np.array(list(data.values())).T, columns=list(data), copy=False)
    return build(data)


def _holds(dtype: Any, values: np.ndarray) -> bool:
    """Whether this is a type of labels or of whole numbers, and these values fit it."""
    if dtype == nw.Boolean:
        return values.dtype == bool
    if dtype == nw.Categorical:
        return values.dtype == object
    if isinstance(dtype, nw.Enum):
        return set(values.tolist()) <= set(dtype.categories)
    if not dtype.is_integer() or dtype in (nw.Int128, nw.UInt128) or values.dtype == object:
        return False
    limits = np.iinfo(str(dtype).lower())
    return bool(
        limits.min <= values.min() and values.max() <= limits.max and not (values % 1).any()
    )
