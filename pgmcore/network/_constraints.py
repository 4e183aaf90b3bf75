"""Structure by tests of independence."""

from __future__ import annotations

from functools import cache
from itertools import combinations
from typing import Any

import numpy as np
from scipy.special import chdtri

from pgmcore._checks import check_integer, check_real
from pgmcore.graph._structure import neighbours_of, orient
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
        adjacent = neighbours_of(range(len(scores.names)), edges)
        arcs = dict.fromkeys(known)
        for (a, b), separator in sorted(separators.items(), key=lambda item: (len(item[1]), item)):
            for middle in sorted((adjacent[a] & adjacent[b]).difference(separator)):
                arcs |= {(end, middle): None for end in (a, b) if (middle, end) not in arcs}
        return extend(edges, orient(edges, arcs).directed, scores.sizes)

    def _skeleton(self, scores: Scores) -> tuple[Arcs, dict[tuple[int, int], tuple[int, ...]]]:
        tests = Tests(scores, check_real("significance", self.significance, 0, 1))
        n = len(scores.names)
        most = n if self.max_given is None else check_integer("max_given", self.max_given, 0)
        adjacent, separators = [set(range(n)) - {a} for a in range(n)], {}
        for size in range(most + 1):
            before = [own.copy() for own in adjacent]
            if size >= max(map(len, before)):
                break
            for a in range(n):
                for given in combinations(sorted(before[a]), size):
                    if not adjacent[a]:
                        break
                    # An earlier node has made the tests that are given its own neighbours.
                    others = [
                        b
                        for b in adjacent[a]
                        if b not in given and (a < b or not before[b].issuperset(given))
                    ]
                    for b in tests.independent(a, others, given):
                        separators[min(a, b), max(a, b)] = given
                        adjacent[a].remove(b)
                        adjacent[b].remove(a)
        return [(a, b) for a in range(n) for b in sorted(adjacent[a]) if a < b], separators


class Tests:
    """Likelihood-ratio tests, of a node against several others at once."""

    def __init__(self, scores: Scores, significance: float) -> None:
        self.scores, self.sizes = scores, scores.sizes.tolist()
        self.least_gain = cache(lambda degrees: float(chdtri(degrees, significance)) / 2)

    def independent(self, a: int, others: list[int], given: tuple[int, ...]) -> list[int]:
        sizes = self.sizes
        if not sizes[a]:
            return self.useless_parents(a, others, given)
        # A discrete node has discrete parents, so discrete nodes suffice to separate two.
        discrete = [b for b in others if sizes[b]] if all(sizes[v] for v in given) else []
        continuous = [b for b in others if not sizes[b] and self.useless_parents(b, [a], given)]
        return self.useless_parents(a, discrete, given) + continuous

    def useless_parents(self, child: int, others: list[int], given: tuple[int, ...]) -> list[int]:
        if not others:
            return []
        scores, sizes, useless = self.scores, self.sizes, []
        *fits, without = scores.extended(child, given, np.array([*others, -1])).tolist()
        n_before = scores.n_parameters(child, given)
        for b, fit in zip(others, fits):
            n_after = n_before * sizes[b] or scores.n_parameters(child, (*given, b))
            degrees = n_after - n_before
            # With too few rows for its cells a test has no power, and must not remove an edge.
            enough = fit > -np.inf and (not given or scores.total_weight >= 5 * degrees)
            if enough and (degrees == 0 or fit - without < self.least_gain(degrees)):
                useless.append(b)
        return useless


def extend(edges: Arcs, directed: list[Any], sizes: np.ndarray) -> Arcs:
    """Direct all edges without a cycle, by taking off sinks (Dor and Tarsi, 1992).

    Tests can contradict each other. Then the sink is the node that breaks the fewest of them.
    """
    adjacent = neighbours_of(range(len(sizes)), edges)
    known, arcs, discrete = set(directed), [], (sizes > 0).tolist()

    def objections(v: int) -> tuple[int, int, int, int]:
        loose = [u for u in adjacent[v] if (u, v) not in known]
        return (
            sum(discrete[v] > discrete[u] for u in adjacent[v]),
            sum((v, u) in known for u in loose),
            sum(len(adjacent[v] - adjacent[u] - {u}) for u in loose),
            -v,
        )

    waiting = {v: objections(v) for v in range(len(sizes))}
    while waiting:
        sink = min(waiting, key=waiting.__getitem__)
        del waiting[sink]
        for parent in sorted(adjacent[sink]):
            adjacent[parent].remove(sink)
            arcs.append((parent, sink))
        waiting |= {parent: objections(parent) for parent in adjacent[sink]}
    return arcs
