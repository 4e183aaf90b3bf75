"""A factor graph as engines take it: flat arrays that do not change."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pgmcore._arrays import offsets_of
from pgmcore._kernels.graph import Graph
from pgmcore.graph._variables import Variables


def join(parts: Sequence[np.ndarray], dtype: type) -> np.ndarray:
    """The arrays end to end. A lone one is not copied."""
    if len(parts) == 1:
        return np.ascontiguousarray(parts[0], dtype).ravel()
    return np.concatenate([np.empty(0, dtype), *map(np.ravel, parts)], dtype=dtype)


@dataclass(frozen=True, eq=False)
class FlatGraph:
    """See `_kernels/graph.pyx` for the layout. Factors between two of `runs` have one shape.

    If the factors are a network's conditionals, `heads` has the variable of each. The last
    `n_hidden` variables are internal, and no result shows them.
    """

    variables: Variables
    structure: Graph
    runs: np.ndarray
    unary: np.ndarray
    tables: np.ndarray
    heads: np.ndarray | None = None
    n_hidden: int = 0

    @property
    def visible(self) -> np.ndarray:
        return np.arange(len(self.variables) - self.n_hidden)

    @classmethod
    def build(
        cls,
        variables: Variables,
        unary: np.ndarray,
        tables: np.ndarray,
        runs: Sequence[tuple[np.ndarray, np.ndarray]],
    ) -> Self:
        """Each run is its factors' variables, a row each, and where their tables start.

        The arrays of a lone run are kept, not copied.
        """
        counts = [len(scopes) for scopes, _ in runs]
        arities = [scopes.shape[1] for scopes, _ in runs]
        if len(set(arities)) == 1:
            scope_offsets = np.arange(0, sum(counts) * arities[0] + 1, arities[0], dtype=np.intp)
        else:
            scope_offsets = offsets_of(np.array(arities, dtype=np.intp).repeat(counts))
        structure = Graph(
            variables.sizes,
            scope_offsets,
            join([scopes for scopes, _ in runs], np.int32),
            join([starts for _, starts in runs], np.intp),
            len(tables),
        )
        vars(variables)["offsets"] = structure.state_offsets()  # one copy serves both
        return cls(variables, structure, offsets_of(np.array(counts, dtype=np.intp)), unary, tables)

    def with_potentials(self, potentials: np.ndarray) -> Self:
        """The same structure with other unary potentials and tables, given end to end."""
        return replace(
            self, unary=potentials[: len(self.unary)], tables=potentials[len(self.unary) :]
        )

    def with_ones_on(self, scope: np.ndarray) -> Self:
        """The graph with a last factor that changes nothing."""
        sizes, scope_offsets, scopes, starts = self.structure.arrays()
        tables = np.append(self.tables, np.zeros(np.prod(sizes[scope], dtype=np.intp)))
        structure = Graph(
            sizes,
            np.append(scope_offsets, len(scopes) + len(scope)),
            np.concatenate([scopes, scope], dtype=np.int32),
            np.append(starts, len(self.tables)),
            len(tables),
        )
        return replace(
            self,
            structure=structure,
            runs=np.append(self.runs, len(starts) + 1),
            tables=tables,
            heads=None,
        )

    def repeated(self, n: int) -> FlatGraph:
        """`n` separate copies, one after another, with the same tables and no names."""

        def tile(values: np.ndarray, step: int = 0) -> np.ndarray:
            return (values + step * np.arange(n, dtype=values.dtype)[:, None]).ravel()

        def tile_offsets(offsets: np.ndarray) -> np.ndarray:
            return np.append(0, tile(offsets[1:], offsets[-1]))

        sizes, scope_offsets, scopes, starts = self.structure.arrays()
        variables = Variables(range(n * len(sizes)), tile(sizes))
        factors = tile_offsets(scope_offsets), tile(scopes, len(sizes)), tile(starts)
        structure = Graph(variables.sizes, *factors, len(self.tables))
        heads = None if self.heads is None else tile(self.heads, len(sizes))
        runs = tile_offsets(self.runs)
        return FlatGraph(variables, structure, runs, tile(self.unary), self.tables, heads)

    def log_weights(self, states: np.ndarray, unary: np.ndarray | None = None) -> np.ndarray:
        states = np.ascontiguousarray(states, dtype=np.int32)
        return self.structure.log_weights(
            self.unary if unary is None else unary, self.tables, states
        )

    def count(self, states: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The weight of the rows on each potential: the unary ones, then the cells. -1 skips."""
        return self.structure.count(np.ascontiguousarray(states, dtype=np.int32), weights)
