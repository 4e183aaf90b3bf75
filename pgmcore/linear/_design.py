"""From the columns of a frame to the fixed and random terms of a mixed model."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse

from pgmcore._arrays import offsets_of
from pgmcore._categories import encode, find_categories, show
from pgmcore._checks import check_ordered, is_whole
from pgmcore._frames import label_array
from pgmcore._table import Table
from pgmcore.families._predictors import require_covariates
from pgmcore.linear._base import require_few


@dataclass(frozen=True)
class Grouping:
    """A grouping factor. A level is a value of its column, or a tuple of those of its columns."""

    name: Hashable
    columns: list[int]
    slopes: list[int]
    levels: np.ndarray

    def codes(self, table: Table) -> tuple[np.ndarray, int]:
        """Each row's level, and the number of new ones, which are numbered after the known.

        A row whose label is missing is a new level of its own.
        """
        levels, codes = levels_in(table, self.columns)
        known = {level: code for code, level in enumerate(self.levels.tolist())}
        lookup = np.array([known.setdefault(own, len(known)) for own in levels.tolist()] + [-1])
        codes, missing = lookup[codes], np.flatnonzero(codes < 0)
        codes[missing] = len(known) + np.arange(len(missing))
        return codes, len(known) + len(missing) - len(self.levels)


@dataclass(frozen=True)
class Design:
    """`categories` are those of the covariates that hold labels: each but the first is a term."""

    fixed: list[int]
    groupings: list[Grouping]
    categories: dict[int, np.ndarray]

    @classmethod
    def of(cls, table: Table, used: np.ndarray, groups: Any, slopes: Any, fixed: Any) -> Self:
        """Check the model's arguments against the table, and find the levels in the `used` rows."""
        names = list(table.names)
        factors = dict(pair for own in listed("groups", groups) for pair in expand(own, names))
        if not isinstance(slopes, Mapping):
            if listed("slopes", slopes) and not factors:
                raise ValueError("slopes need groups to vary between.")
            slopes = dict.fromkeys(factors, slopes)
        for name in slopes:
            if name not in factors:
                raise ValueError(f"slopes names {name!r}, but the groups are {show([*factors])}.")
        labelling = {c for columns in factors.values() for c in columns}
        for c in sorted(labelling):
            if (missing := np.isnan(table.values[:, c]) & used).any():
                raise ValueError(
                    f"Column {names[c]!r} is missing (NaN) in row {missing.argmax()}, so that row "
                    "has no group. Give it a label or drop it."
                )
        others = [c for c in range(len(names)) if c not in labelling]
        fixed = others if fixed is None else positions("fixed_effects", fixed, names)
        rows = table if used.all() else table.take(np.flatnonzero(used))
        groupings = [
            Grouping(
                name, own, positions("slopes", slopes.get(name), names), levels_in(rows, own)[0]
            )
            for name, own in factors.items()
        ]
        covariates = sorted({*fixed, *(c for own in groupings for c in own.slopes)})
        if covariates:
            require_covariates(table.select(covariates), len(covariates), used)
        categories = {c: levels_in(rows, [c])[0] for c in covariates if c in table.labels}
        design = cls(fixed, groupings, categories)
        require_few(design.width(fixed))
        return design

    def width(self, columns: list[int]) -> int:
        """The number of terms, with the intercept."""
        return 1 + sum(len(self.categories[c]) - 1 if c in self.categories else 1 for c in columns)

    def shapes(self) -> list[tuple[int, int]]:
        """Each factor's numbers of levels and of terms."""
        return [(len(own.levels), self.width(own.slopes)) for own in self.groupings]

    def names(self, columns: list[int], names: Sequence[Hashable]) -> list[str]:
        found = ["intercept"]
        for c in columns:
            labels = self.categories[c].tolist()[1:] if c in self.categories else None
            found += [str(names[c])] if labels is None else [f"{names[c]}[{own}]" for own in labels]
        return found

    def terms(self, table: Table, columns: list[int]) -> np.ndarray:
        """As [row, term], beginning with ones."""
        parts = [np.ones((len(table), 1))]
        for c in columns:
            require_covariates(column := table.select([c]), 1)
            if (categories := self.categories.get(c)) is not None:
                parts.append(encode(column, [categories]).values == np.arange(1, len(categories)))
            elif column.labels and column.labels[0].dtype == object:
                raise ValueError(f"Column {table.names[c]!r} held numbers in the fit, not labels.")
            else:
                parts.append(column.numeric().floats())
        return np.hstack(parts)


def listed(argument: str, value: Any) -> list[Any]:
    if value is None:
        return []
    is_one = isinstance(value, str) or not np.iterable(value)
    return [value] if is_one else list(check_ordered(argument, value))


def positions(argument: str, value: Any, names: list[Hashable]) -> list[int]:
    found = []
    for column in listed(argument, value):
        if isinstance(column, str | int | np.integer) and column in names:
            found.append(names.index(column))
        elif is_whole(column) and 0 <= column < len(names):
            found.append(int(column))
        else:
            raise ValueError(f"{argument} names {column!r}, but the columns are {show(names)}.")
    return list(dict.fromkeys(found))


def expand(group: Any, names: list[Hashable]) -> list[tuple[Hashable, list[int]]]:
    """The name and columns of each factor: "a/b" is "a" and "a:b", the pairs of a and b."""
    if not isinstance(group, str) or group in names:
        columns = positions("groups", [group], names)
        return [(group, columns)]
    nests = group.split("/")
    factors = [":".join(nests[: depth + 1]) for depth in range(len(nests))]
    return [(own, positions("groups", own.split(":"), names)) for own in factors]


def levels_in(table: Table, columns: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """The levels that occur, and each row's code, which is -1 if a label is missing."""
    seen = ~np.isnan(table.values[:, columns]).any(axis=1)
    codes, keys, labels = np.full(len(table), -1), np.zeros(seen.sum(), np.intp), []
    if not seen.any():
        return np.zeros(0), codes
    for c in columns:
        column = table.select([c])
        (categories,) = find_categories(column, None)
        own = column.values[seen, 0]
        own = own.astype(np.intp) if column.labels else categories.searchsorted(own)
        _, firsts, keys = np.unique(keys * len(categories) + own, True, True)
        labels.append((categories, own))
    codes[seen], values = keys, [categories[own[firsts]] for categories, own in labels]
    if len(values) == 1:
        return values[0], codes
    return label_array(list(zip(*(own.tolist() for own in values)))), codes


def spread_over_levels(
    terms: list[np.ndarray], codes: list[np.ndarray], shapes: list[tuple[int, int]], n_rows: int
) -> Any:
    """Z: each row's terms, in the columns of its levels. New levels have none."""
    starts = offsets_of([n * k for n, k in shapes])
    values, columns = [np.zeros((n_rows, 0))], [np.zeros((n_rows, 0), np.intp)]
    for own, code, (n, k), start in zip(terms, codes, shapes, starts):
        values.append(own * (code < n)[:, None])
        columns.append(start + np.minimum(code, n - 1)[:, None] * k + np.arange(k))
    bounds = np.arange(n_rows + 1) * sum(k for _, k in shapes)
    index = np.int32 if bounds[-1] < 2**31 else np.int64
    entries = (
        np.hstack(values).ravel(),
        np.hstack(columns).ravel().astype(index),
        bounds.astype(index),
    )
    return sparse.csr_array(entries, (n_rows, starts[-1]))
