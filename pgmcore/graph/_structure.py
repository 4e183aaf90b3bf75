"""What a graph's shape says about independence.

A graph here is a list of pairs, a networkx graph, a `FactorGraph`, or a fitted network or field.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import combinations
from typing import Any, NamedTuple, TypeAlias

Pair: TypeAlias = tuple[Hashable, Hashable]


class Shape(NamedTuple):
    nodes: list[Hashable]
    edges: list[Pair]
    directed: bool


class EquivalenceClass(NamedTuple):
    """The arcs that all equivalent networks share, and the edges that may point either way."""

    directed: list[Pair]
    undirected: list[Pair]


def shape_of(graph: Any, directed: bool = True) -> Shape:
    """`directed` is how to read a plain list of pairs."""
    if hasattr(graph, "_shape"):
        return graph._shape()
    if hasattr(graph, "is_directed"):
        return Shape(list(graph.nodes), list(graph.edges()), graph.is_directed())
    edges = []
    for edge in graph:
        if isinstance(edge, str) or not isinstance(edge, Iterable) or len(pair := tuple(edge)) != 2:
            raise ValueError(f"An edge must be a pair of nodes; got {edge!r}.")
        edges.append((pair[0], pair[1]))
    return Shape(list(dict.fromkeys(end for edge in edges for end in edge)), edges, directed)


def topological_order(parents: Mapping[Any, Sequence[Any]]) -> list[Any]:
    children: dict[Any, list[Any]] = {}
    for child, own in parents.items():
        children.setdefault(child, [])
        for parent in own:
            children.setdefault(parent, []).append(child)
    waiting = {node: len(parents.get(node, ())) for node in children}
    order = [node for node, count in waiting.items() if not count]
    for node in order:
        for child in children[node]:
            waiting[child] -= 1
            if not waiting[child]:
                order.append(child)
    if len(order) < len(children):
        try:
            TopologicalSorter(parents).prepare()  # which is slower, but finds the cycle
        except CycleError as error:
            cycle = " -> ".join(map(repr, error.args[1]))
            raise ValueError(f"The arcs form a cycle: {cycle}.") from None
    return order


def parents_of(graph: Any) -> dict[Hashable, list[Hashable]]:
    shape = shape_of(graph)
    if not shape.directed:
        raise ValueError("This needs a directed graph.")
    parents: dict[Hashable, list[Hashable]] = {node: [] for node in shape.nodes}
    for parent, child in dict.fromkeys(shape.edges):
        parents[child].append(parent)
    topological_order(parents)
    return parents


def neighbours_of(nodes: Iterable[Any], edges: Iterable[tuple[Any, Any]]) -> dict[Any, set[Any]]:
    neighbours: dict[Any, set[Any]] = {node: set() for node in nodes}
    for a, b in edges:
        neighbours[a].add(b)
        neighbours[b].add(a)
    return neighbours


def _node_sets(nodes: Mapping[Hashable, Any], *groups: Any) -> list[set[Hashable]]:
    sets = []
    for group in groups:
        alone = isinstance(group, Hashable) and group in nodes
        sets.append(
            {group}
            if alone or isinstance(group, str) or not isinstance(group, Iterable)
            else set(group)
        )
        for node in sets[-1] - nodes.keys():
            raise ValueError(f"The graph has no node {node!r}.")
    return sets


def d_separated(graph: Any, first: Any, second: Any, given: Any = ()) -> bool:
    """Whether `given` blocks every path between two nodes, or sets of them (Bayes Ball)."""
    parents = parents_of(graph)
    sources, targets, observed = _node_sets(parents, first, second, given)
    children: dict[Hashable, list[Hashable]] = {node: [] for node in parents}
    for child, own in parents.items():
        for parent in own:
            children[parent].append(child)
    waiting = [(node, True) for node in sources - observed]
    visited = set(waiting)
    while waiting:
        node, from_child = waiting.pop()
        moves = []
        if node not in observed:
            if node in targets:
                return False
            moves += [(child, False) for child in children[node]]
        if from_child != (node in observed):
            moves += [(parent, True) for parent in parents[node]]
        waiting += set(moves) - visited
        visited.update(moves)
    return True


def separated(graph: Any, first: Any, second: Any, given: Any = ()) -> bool:
    """Whether every undirected path between two nodes, or sets of them, meets `given`."""
    if (shape := shape_of(graph, False)).directed:
        raise ValueError("This needs an undirected graph. Use d_separated, or moralize it.")
    neighbours = neighbours_of(shape.nodes, shape.edges)
    sources, targets, observed = _node_sets(neighbours, first, second, given)
    reached = frontier = sources - observed
    while frontier:
        frontier = {other for node in frontier for other in neighbours[node]} - reached - observed
        reached |= frontier
    return not reached & targets


def moralize(graph: Any) -> list[Pair]:
    """The undirected edges of a directed graph, once the parents of each node are joined."""
    edges: dict[Pair, None] = {}
    for child, parents in parents_of(graph).items():
        for a, b in combinations([*parents, child], 2):
            if (b, a) not in edges:
                edges[a, b] = None
    return list(edges)


def markov_blanket(graph: Any, node: Hashable, *, directed: bool = True) -> set[Hashable]:
    """The nodes that shield this one from all others. `directed` is how to read a list of pairs."""
    shape = shape_of(graph, directed)
    _node_sets(dict.fromkeys(shape.nodes), [node])
    groups: Iterable[Sequence[Hashable]] = shape.edges
    if shape.directed:
        groups = ([*own, child] for child, own in parents_of(shape.edges).items())
    return {other for group in groups if node in group for other in group} - {node}


def orient(edges: Sequence[Pair], known: Iterable[Pair]) -> EquivalenceClass:
    """Direct the edges that follow from the `known` arcs, by Meek's first three rules."""
    directed = dict.fromkeys(known)
    adjacent = neighbours_of((end for edge in edges for end in edge), edges)

    def is_open(a: Hashable, b: Hashable) -> bool:
        return (a, b) not in directed and (b, a) not in directed

    def is_forced(a: Hashable, b: Hashable) -> bool:
        into_b = [c for c in adjacent[a] if (c, b) in directed]
        return (
            any((c, a) in directed and c not in adjacent[b] for c in adjacent[a])
            or any((a, c) in directed for c in into_b)
            or any(
                d not in adjacent[c]
                for c, d in combinations([c for c in into_b if is_open(a, c)], 2)
            )
        )

    count = -1
    while count < len(directed):
        count = len(directed)
        for a, b in [pair for edge in edges for pair in (edge, edge[::-1])]:
            if is_open(a, b) and is_forced(a, b):
                directed[a, b] = None
    return EquivalenceClass(list(directed), [edge for edge in edges if is_open(*edge)])


def equivalence_class(graph: Any) -> EquivalenceClass:
    """What all directed graphs with this one's independences have in common (its CPDAG)."""
    parents = parents_of(graph)
    colliders = [
        (parent, child)
        for child, own in parents.items()
        for a, b in combinations(own, 2)
        if a not in parents[b] and b not in parents[a]
        for parent in (a, b)
    ]
    return orient([(parent, child) for child, own in parents.items() for parent in own], colliders)


def to_networkx(graph: Any, *, directed: bool = True) -> Any:
    """A `networkx.DiGraph` or `Graph`. `directed` is how to read a list of pairs."""
    import networkx

    shape = shape_of(graph, directed)
    result = networkx.DiGraph() if shape.directed else networkx.Graph()
    result.add_nodes_from(shape.nodes)
    result.add_edges_from(shape.edges)
    return result


def from_networkx(graph: Any) -> list[Pair]:
    """A networkx graph's edges, as `structure=` and `edges=` take them."""
    return shape_of(graph).edges
