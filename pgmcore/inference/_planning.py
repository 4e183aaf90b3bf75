"""Which variables and factors an exact query needs, and in what order to eliminate them."""

from __future__ import annotations

from typing import NamedTuple, Self

import numpy as np

from pgmcore._kernels import ordering
from pgmcore.graph._flat import FlatGraph

RULES = ordering.BY_WEIGHT, ordering.BY_COUNT, ordering.BY_SIZE
MOST_TRIES = 5000


class Goal(NamedTuple):
    """What a query on rows asks for. `wanted` and `last` are as for `Scope.of`.

    If it `is_local`, what the evidence cuts off from the wanted variables may be left out.
    """

    wanted: np.ndarray | None = None
    last: np.ndarray | None = None
    is_local: bool = False


class Scope(NamedTuple):
    """Variables of stage 0 go before those of stage 1, and -1 is absent. `active` marks factors."""

    stages: np.ndarray
    active: np.ndarray

    @property
    def n_summed(self) -> int:
        return int(np.count_nonzero(self.stages == 0))

    @classmethod
    def of(
        cls,
        graph: FlatGraph,
        clamped: np.ndarray,
        informed: np.ndarray,
        wanted: np.ndarray | None = None,
        last: np.ndarray | None = None,
    ) -> Self:
        """`informed` marks the variables with any evidence. `wanted` is all, if it is None.

        In a directed graph, a variable with no wanted or informed descendant sums to one, and is
        left out. All evidence stays in, so none that is impossible is hidden.
        """
        stages = np.where(clamped, -1, 0).astype(np.int32)
        active = np.ones(graph.structure.n_factors, dtype=np.uint8)
        if last is not None:
            stages[last] = 2 * stages[last] + 1
        if wanted is not None and graph.heads is not None:
            needed = informed.astype(np.uint8)
            needed[wanted] = 1
            graph.structure.mark_ancestors(graph.heads, needed)
            stages[needed == 0], active = -1, needed[graph.heads]
        return cls(stages, active)


class Order(NamedTuple):
    variables: np.ndarray | None  # None if the cells passed the limit
    cells: float


def find_order(graph: FlatGraph, scope: Scope, limit: float, n_uses: int = 1) -> Order:
    """The best of many greedy orders. The search costs about a quarter of what inference will.

    It goes on a little past `limit`, as a better order can be far smaller than the first.
    """
    best, rng, spent = Order(None, np.inf), None, 0.0
    for attempt in range(MOST_TRIES):
        noise = np.ones(len(scope.stages))
        if attempt >= len(RULES):
            rng = rng or np.random.default_rng(0)
            noise += rng.random() * rng.random(len(noise))
        trial = ordering.Elimination(graph.structure, *scope, RULES[attempt % 3], noise)
        found = Order(*trial.run(1e4 * limit if best.variables is None else best.cells))
        if found.variables is not None or (best.variables is None and found.cells < best.cells):
            best = found
        spent += 2e4 + trial.effort + 100 * graph.structure.n_factors
        hopeless = best.variables is None and attempt + 1 >= len(RULES)
        if hopeless or spent > 0.6 * n_uses * min(best.cells, limit):
            break
    return best if best.cells <= limit else Order(None, best.cells)
