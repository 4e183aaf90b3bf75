"""Structure by tests of independence."""

from __future__ import annotations

from functools import cache
from itertools import combinations, count
from typing import Any

import numpy as np
from scipy.special import chdtrc

from pgmcore._checks import check_integer, check_real
from pgmcore.graph._structure import orient
from pgmcore.network._scores import Scores
from pgmcore.network._search import Arcs, Search


class PC(Search):
    """The order-independent PC algorithm (Colombo and Maathuis, 2014), with likelihood-ratio tests.

    The arcs are one network of the class that it finds; `graph.equivalence_class` tells which of
    their directions the data decides.

    Parameters
    ----------
    significance : float
        An edge goes once some test's p-value is above this.
    max_given : int, optional
        The most columns to condition on.
    """

    def __init__(self, significance: float = 0.01, *, max_given: int | None = None) -> None:
        self.significance = significance
        self.max_given = max_given

    def _find(self, scores: Scores, rng: np.random.Generator) -> Arcs:
        edges, separators = self._skeleton(scores)
        known = [
            (a, b) for e in edges for a, b in (e, e[::-1]) if scores.sizes[a] > scores.sizes[b] == 0
        ]
        adjacent = {frozenset(edge) for edge in edges}
        for (a, b), separator in separators.items():
            for middle in set(range(len(scores.names))) - set(separator):
                if {frozenset((a, middle)), frozenset((b, middle))} <= adjacent:
                    known += [(end, middle) for end in (a, b) if (middle, end) not in known]
        return extend(edges, orient(edges, known).directed, scores.sizes)

    def _skeleton(self, scores: Scores) -> tuple[Arcs, dict[tuple[int, int], tuple[int, ...]]]:
        level, n = check_real("significance", self.significance, 0, 1), len(scores.names)
        most = n if self.max_given is None else check_integer("max_given", self.max_given, 0)

        @cache
        def fit(child: int, parents: frozenset[int]) -> np.ndarray:
            own = sorted(parents)
            return np.array([scores.local(child, own), scores.n_parameters(child, own)])

        def are_independent(a: int, b: int, given: tuple[int, ...]) -> bool:
            # A discrete node has discrete parents, so discrete nodes suffice to separate two.
            child, other = (b, a) if scores.sizes[a] else (a, b)
            if scores.sizes[child] and not scores.sizes[list(given)].all():
                return False
            if (both := fit(child, frozenset((*given, other))))[0] == -np.inf:
                return False
            gain, degrees = both - fit(child, frozenset(given))
            # With too few rows for its cells a test has no power, and must not remove an edge.
            enough = not given or scores.total_weight >= 5 * degrees
            return enough and (degrees == 0 or chdtrc(degrees, max(2 * gain, 0)) > level)

        edges, separators = list(combinations(range(n), 2)), {}
        for size in count():
            neighbours: list[list[int]] = [[] for _ in range(n)]
            for a, b in edges:
                neighbours[a].append(b)
                neighbours[b].append(a)
            if size > most or size >= max(map(len, neighbours)):
                break
            for a, b in edges:
                sets = (
                    s
                    for u, v in ((a, b), (b, a))
                    for s in combinations([w for w in neighbours[u] if w != v], size)
                )
                if (found := next((s for s in sets if are_independent(a, b, s)), None)) is not None:
                    separators[a, b] = found
            edges = [edge for edge in edges if edge not in separators]
        return edges, separators


def extend(edges: Arcs, directed: list[Any], sizes: np.ndarray) -> Arcs:
    """Direct all edges without a cycle, by taking off sinks (Dor and Tarsi, 1992).

    Tests can contradict each other. Then the sink is the node that breaks the fewest of them.
    """
    adjacent: dict[int, set[int]] = {v: set() for v in range(len(sizes))}
    for a, b in edges:
        adjacent[a].add(b)
        adjacent[b].add(a)
    known, arcs = set(directed), []

    def objections(v: int) -> tuple[int, int, int, int]:
        loose = [u for u in adjacent[v] if (u, v) not in known]
        return (
            sum(sizes[v] > sizes[u] == 0 for u in adjacent[v]),
            sum((v, u) in known for u in loose),
            sum(len(adjacent[v] - adjacent[u] - {u}) for u in loose),
            -v,
        )

    while adjacent:
        sink = min(adjacent, key=objections)
        for parent in sorted(adjacent.pop(sink)):
            adjacent[parent].remove(sink)
            arcs.append((parent, sink))
    return arcs
