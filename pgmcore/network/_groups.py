"""Rows that are alike."""

import numpy as np


def groups_of(keys: np.ndarray) -> list[np.ndarray]:
    """The rows that have each distinct row of `keys`."""
    if not keys.size:
        return [np.arange(len(keys))] * bool(len(keys))
    order, starts = sort_rows(keys)
    return np.split(order, starts[1:])


def sort_rows(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A stable order in which equal rows are together, and where each run of them starts."""
    order = np.lexsort(keys.T)
    ordered = keys[order]
    return order, np.flatnonzero(np.append(True, (ordered[1:] != ordered[:-1]).any(axis=1)))
