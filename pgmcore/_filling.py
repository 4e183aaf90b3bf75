"""Missing cells filled in by a family, once a model has said which components the rows have."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from pgmcore._frames import label_array, make_output
from pgmcore._table import Table
from pgmcore.families import Family

BLOCK_CELLS = 1 << 16


def impute(family: Family, X: Any, table: Table, shares: np.ndarray, return_variance: bool) -> Any:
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
    table, holes = find_holes(table)
    data = family._encode(table)
    draws = [
        family._draw_given(data.take(rows), components[rows], rng).T for rows in gappy_rows(holes)
    ]
    return merge(X, table, holes, draws)


def is_boolean(table: Table, c: int) -> bool:
    return c in table.labels and table.labels[c].dtype == bool


def find_holes(table: Table) -> tuple[Table, np.ndarray]:
    table = table.dense()
    return table, table.values != table.values


def gappy_rows(holes: np.ndarray) -> list[np.ndarray]:
    rows = np.flatnonzero(holes.any(axis=1) if holes.any() else [])
    size = max(256, BLOCK_CELLS // holes.shape[1])
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def merge(X: Any, table: Table, holes: np.ndarray, blocks: list[Any]) -> Any:
    """The caller's columns, with the values of `blocks[block][column]` in their holes."""
    if table.labels or not all(isinstance(b, np.ndarray) and b.dtype != object for b in blocks):
        return make_output(merge_columns(table, holes, blocks), table.backend, X)
    filled = table.values.astype(np.result_type(table.values, *{b.dtype for b in blocks}))
    remaining = np.flatnonzero(holes.any(axis=1) if blocks else [])
    for block in blocks:
        rows, remaining = np.split(remaining, [block.shape[1]])
        filled[rows] = np.where(holes[rows], block.T, filled[rows])
    if table.backend is None:
        return filled
    columns = zip(table.names, holes.sum(axis=0), filled.T, table.values.T)
    return make_output({c: new if n else old for c, n, new, old in columns}, table.backend, X)


def merge_columns(table: Table, holes: np.ndarray, blocks: list[Any]) -> dict[Any, np.ndarray]:
    """For columns of several types."""
    columns, gappy = {}, holes.any(axis=1)
    for c, name in enumerate(table.names):
        column, missing = table.values[:, c], holes[:, c]
        if c in table.labels:
            labels = table.labels[c] if len(table.labels[c]) else np.zeros(1)
            column = labels[np.nan_to_num(column).astype(np.intp)]
        if missing.any():
            values = np.concatenate([block[c] for block in blocks])[missing[gappy]]
            values = label_array(values) if values.dtype == object else values
            if is_boolean(table, c) and values.dtype != object:
                values = values > 0.5
            column = column.astype(np.result_type(column, values))
            column[missing] = values
        columns[name] = column
    return columns
