"""Discrete variables: their names, sizes and states."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from pgmcore._arrays import offsets_of, ranges
from pgmcore._categories import show
from pgmcore._checks import is_whole
from pgmcore._kernels.discrete import first_best


@dataclass(frozen=True, eq=False)
class Variables:
    """Numbered variables cost no Python object each: `names` is a range, and `labels` is sparse."""

    names: Sequence[Hashable]
    sizes: np.ndarray
    labels: Mapping[int, Sequence[Hashable]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.sizes)

    @cached_property
    def offsets(self) -> np.ndarray:
        """Where each variable's states begin, in an array over all states."""
        return offsets_of(self.sizes)

    @cached_property
    def _positions(self) -> dict[Hashable, int]:
        return {name: v for v, name in enumerate(self.names)}

    def index(self, name: Hashable) -> int:
        if isinstance(self.names, range):
            found = int(name) if is_whole(name) and 0 <= name < len(self) else None
        else:
            found = self._positions.get(name)
        if found is None:
            raise ValueError(
                f"There is no variable {name!r}. The variables are {show(self.names)}."
            )
        return found

    def states(self, v: int) -> Sequence[Hashable]:
        return self.labels.get(v) or range(self.sizes[v])

    def code(self, v: int, state: Hashable) -> int:
        states = self.states(v)
        if state not in states:
            raise ValueError(f"{self.names[v]!r} has no state {state!r}. It has {show(states)}.")
        return states.index(state)

    def own(self, values: np.ndarray, v: int) -> np.ndarray:
        """Variable v's part of an array over all states."""
        return values[..., self.offsets[v] : self.offsets[v + 1]]

    def places(self, chosen: np.ndarray) -> np.ndarray:
        """Where these variables' states are, in an array over all states."""
        return ranges(self.offsets[chosen], self.sizes[chosen])

    def subset(self, chosen: np.ndarray) -> Variables:
        if len(chosen) == len(self) and (chosen == np.arange(len(self))).all():
            return self
        labels = {new: self.labels[v] for new, v in enumerate(chosen.tolist()) if v in self.labels}
        return Variables([self.names[v] for v in chosen.tolist()], self.sizes[chosen], labels)

    def owners(self) -> np.ndarray:
        """The variable of each state."""
        return np.arange(len(self)).repeat(self.sizes)

    def spread(self, values: np.ndarray, padding: float = 0.0) -> np.ndarray:
        """The last axis, over all states, as [variable, state]."""
        shape = (*values.shape[:-1], len(self), self.sizes.max())
        if values.shape[-1] == shape[-2] * shape[-1]:
            return values.reshape(shape)
        out = np.full(shape, padding)
        out[..., np.arange(shape[-1]) < self.sizes[:, None]] = values
        return out

    def maxima(self, values: np.ndarray) -> np.ndarray:
        return np.maximum.reduceat(values, self.offsets[:-1])

    def best(self, values: np.ndarray) -> np.ndarray:
        """Each variable's first state of the highest value."""
        return first_best(values, self.offsets)
