"""The features of each kind of field: a linear map from weights to log-potentials, and back.

Potentials are centred, which removes the directions that leave the distribution unchanged. The
weights are then identified, and the penalty treats all states alike.
"""

from __future__ import annotations

from abc import ABC, abstractmethod

import numpy as np

from pgmcore._arrays import offsets_of
from pgmcore.mrf._layout import Layout


def centre(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    return (
        values - (np.bincount(groups, values) / np.bincount(groups))[groups]
        if len(groups)
        else values
    )


class Features(ABC):
    size: int

    def __init__(self, layout: Layout) -> None:
        self.layout, self.owners = layout, layout.variables.owners()

    @abstractmethod
    def potentials(self, weights: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def statistics(self, counts: np.ndarray) -> np.ndarray:
        """The transpose of `potentials`: the features' totals, from a count for each potential."""


class Tables(Features):
    """A weight for every state and every pair of states."""

    def __init__(self, layout: Layout) -> None:
        super().__init__(layout)
        self.size = layout.n_unary + len(layout.edge)
        self.rows = offsets_of(layout.shapes[:, 0])[layout.edge] + layout.row
        self.columns = offsets_of(layout.shapes[:, 1])[layout.edge] + layout.column

    def potentials(self, weights: np.ndarray) -> np.ndarray:
        unary, tables = np.split(weights, [self.layout.n_unary])
        return np.concatenate(
            [centre(unary, self.owners), centre(centre(tables, self.rows), self.columns)]
        )

    def statistics(self, counts: np.ndarray) -> np.ndarray:
        return self.potentials(counts)  # centring is its own transpose


class Agreements(Features):
    """A weight for every state, then one on each edge's states being equal, or one for all edges."""

    def __init__(self, layout: Layout, tied: bool) -> None:
        super().__init__(layout)
        self.coupling = np.zeros_like(layout.edge) if tied else layout.edge
        self.n_couplings = 1 if tied else len(layout.edges)
        self.size = layout.n_unary + self.n_couplings
        self.equal = (layout.row == layout.column).astype(float)

    def potentials(self, weights: np.ndarray) -> np.ndarray:
        unary, couplings = np.split(weights, [self.layout.n_unary])
        return np.concatenate([centre(unary, self.owners), couplings[self.coupling] * self.equal])

    def statistics(self, counts: np.ndarray) -> np.ndarray:
        unary, tables = np.split(counts, [self.layout.n_unary])
        agreements = np.bincount(self.coupling, tables * self.equal, self.n_couplings)
        return np.concatenate([centre(unary, self.owners), agreements])


class Spins(Features):
    """A weight for each spin of -1 or 1, then one for the product along each edge."""

    def __init__(self, layout: Layout) -> None:
        super().__init__(layout)
        n = len(layout.variables)
        self.size = n + len(layout.edges)
        self.weight = np.concatenate([self.owners, n + layout.edge])
        self.signs = np.concatenate(
            [np.tile([-1.0, 1.0], n), np.tile([1.0, -1, -1, 1], len(layout.edges))]
        )

    def potentials(self, weights: np.ndarray) -> np.ndarray:
        return weights[self.weight] * self.signs

    def statistics(self, counts: np.ndarray) -> np.ndarray:
        return np.bincount(self.weight, counts * self.signs)
