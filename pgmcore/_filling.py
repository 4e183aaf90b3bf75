"""Missing cells filled in by a family, once a model has said which components the rows have."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from pgmcore._arrays import blocks
from pgmcore._frames import label_array, make_output
from pgmcore._table import Table
from pgmcore.families import Family


def impute(family: Family, X: Any, table: Table, shares: np.ndarray, return_variance: bool) -> Any:
    if table.is_sparse:
        found = fill_sparse(table, lambda own, rows: impute(family, None, own, shares[rows], True))
        return found if return_variance else found[0]
    table, holes = find_holes(table)
    data, variances, guesses = family._encode(table), np.zeros(holes.shape), []
    for rows in gappy_rows(holes):
        own, losses = family._impute(data.take(rows), shares[rows])
        for c in filter(partial(is_boolean, table), table.labels):
            if own[c].dtype.kind == "f":  # a mean, which is the chance of True
                losses[:, c] = np.minimum(own[c], 1 - own[c]).clip(0)
        guesses.append(own)
        variances[rows] = np.where(holes[rows], losses, 0)
    filled = merge(X, table, holes, guesses)
    if not return_variance:
        return filled
    return filled, make_output(
        dict(zip(table.names, variances.T)), table.backend, X, same_types=False
    )


def draw_missing(
    family: Family, X: Any, table: Table, components: np.ndarray, rng: np.random.Generator
) -> Any:
    if table.is_sparse:
        return fill_sparse(
            table, lambda own, rows: (draw_missing(family, None, own, components[rows], rng), 0)
        )[0]
    table, holes = find_holes(table)
    data = family._encode(table)
    draws = [
        family._draw_given(data.take(rows), components[rows], rng).T for rows in gappy_rows(holes)
    ]
    return merge(X, table, holes, draws)


def stored_holes(matrix: Any) -> tuple[np.ndarray, np.ndarray]:
    """The places of the NaNs in a CSR matrix's `data`, and their rows."""
    cells = np.flatnonzero(np.isnan(matrix.data))
    return cells, matrix.indptr.searchsorted(cells, "right") - 1


def fill_sparse(table: Table, fill: Callable[[Table, np.ndarray], Any]) -> tuple[Any, Any]:
    """The matrix and its variances, from those that `fill` gives for some rows as a dense table."""
    filled = table.values.astype(float)
    (cells, rows), variances = stored_holes(filled), filled.copy()
    variances.data[:] = 0
    gappy, owners = np.unique(rows, return_inverse=True)
    for block in blocks(len(gappy), len(table.names), 1):
        own = slice(*owners.searchsorted([block.start, block.stop]))
        places = owners[own] - block.start, filled.indices[cells[own]]
        for out, values in zip(
            (filled, variances), fill(table.take(gappy[block]).dense(), gappy[block])
        ):
            out.data[cells[own]] = values[places] if np.ndim(values) else values
    variances.eliminate_zeros()
    return filled, variances


def is_boolean(table: Table, c: int) -> bool:
    return c in table.labels and table.labels[c].dtype == bool


def find_holes(table: Table) -> tuple[Table, np.ndarray]:
    table = table.dense()
    return table, table.values != table.values


def gappy_rows(holes: np.ndarray) -> list[np.ndarray]:
    rows = np.flatnonzero(holes.any(axis=1) if holes.any() else [])
    return [rows[own] for own in blocks(len(rows), holes.shape[1], 256)]


def merge(X: Any, table: Table, holes: np.ndarray, parts: list[Any]) -> Any:
    """The caller's columns, with the values of `parts[block][column]` in their holes."""
    if table.labels or not all(isinstance(b, np.ndarray) and b.dtype != object for b in parts):
        return make_output(merge_columns(table, holes, parts), table.backend, X)
    filled = table.values.astype(np.result_type(table.values, *{b.dtype for b in parts}))
    remaining = np.flatnonzero(holes.any(axis=1) if parts else [])
    for block in parts:
        rows, remaining = np.split(remaining, [block.shape[1]])
        filled[rows] = np.where(holes[rows], block.T, filled[rows])
    if table.backend is None:
        return filled
    columns = zip(table.names, holes.sum(axis=0), filled.T, table.values.T)
    return make_output({c: new if n else old for c, n, new, old in columns}, table.backend, X)


def merge_columns(table: Table, holes: np.ndarray, parts: list[Any]) -> dict[Any, np.ndarray]:
    """For columns of several types."""
    columns, gappy = {}, holes.any(axis=1)
    for c, name in enumerate(table.names):
        column, missing = table.values[:, c], holes[:, c]
        if c in table.labels:
            labels = table.labels[c] if len(table.labels[c]) else np.zeros(1)
            column = labels[np.nan_to_num(column).astype(np.intp)]
        if missing.any():
            values = np.concatenate([block[c] for block in parts])[missing[gappy]]
            values = label_array(values) if values.dtype == object else values
            if is_boolean(table, c) and values.dtype != object:
                values = values > 0.5
            column = column.astype(np.result_type(column, values))
            column[missing] = values
        columns[name] = column
    return columns
