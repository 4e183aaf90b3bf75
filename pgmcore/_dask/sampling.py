"""`spread_sample` over partitions: it chooses the rows that it would choose in memory."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pgmcore._arrays import spread_sample
from pgmcore._batch import Batch

FINE = 2**62


class Mass(NamedTuple):
    """Some rows' total weight, how many have any, and how many of those have a fraction."""

    total: float
    n_weighted: int
    fractions: int

    @classmethod
    def of(cls, weights: np.ndarray) -> Mass:
        n_weighted, fractions = map(np.count_nonzero, (weights > 0, weights != np.floor(weights)))
        return cls(weights.sum(), int(n_weighted), int(fractions))

    def is_kept_whole(self, limit: int) -> bool:
        return self.n_weighted <= limit and (self.total <= limit or self.fractions > 0)

    def marks(self, limit: int, phase: float = 0.0) -> np.ndarray:
        """The places along the weight at which rows are chosen."""
        return spread_sample(FINE, None, limit, phase)[0] / FINE * self.total


def weights_of(batch: Batch, component: int | None) -> np.ndarray:
    """The weights of the rows known to be of this component, or -1. None is all rows."""
    weights = batch.row_weights()
    if component is None:
        return weights
    return weights * ((-1 if batch.known is None else batch.known) == component)


def masses(components: list[int], batch: Batch) -> list[Mass]:
    return [Mass.of(weights_of(batch, own)) for own in components]


def share_marks(marks: np.ndarray, totals: np.ndarray) -> list[np.ndarray]:
    """Each partition's marks, measured from its start."""
    ends = np.cumsum(totals)
    homes = ends.searchsorted(marks, "right").clip(0, np.flatnonzero(totals)[-1])
    own = marks - np.append(0, ends)[homes]
    return np.split(own, homes.searchsorted(np.arange(1, len(totals))))


def pick(
    batch: Batch, marks: dict[int | None, np.ndarray | None]
) -> list[tuple[Batch, np.ndarray]]:
    """For each component, its rows at the marks or else all, and the weight before each row."""
    found = []
    for component, own in marks.items():
        if own is not None and component is None and batch.weights is None:
            chosen = np.minimum(own.astype(np.intp), len(batch) - 1)
            found.append((batch.take(chosen), chosen.astype(float)))
            continue
        weights = weights_of(batch, component)
        rows = np.flatnonzero(weights)
        ends = np.cumsum(weights[rows])
        chosen = np.arange(len(rows))
        if own is not None:
            chosen = np.minimum(ends.searchsorted(own, "right"), len(rows) - 1)
        found.append((batch.take(rows[chosen]), np.append(0, ends)[chosen]))
    return found


def take_steps(batch: Batch, steps: np.ndarray) -> Batch:
    """Rows by their number once the sequences are on end."""
    order = None if batch.sequences is None else batch.sequences.order
    return batch.take(steps if order is None else order[steps])
