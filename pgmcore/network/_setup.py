"""From a frame's columns and a list of arcs to nodes without parameters."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pgmcore._categories import find_categories, kind_of_numbers, show
from pgmcore._kernels.columns import FRACTIONAL
from pgmcore._table import Table
from pgmcore.graph._structure import parents_of
from pgmcore.network._model import Model, Rows
from pgmcore.network._nodes import BaseNode, GaussianNode, Node, Plate
from pgmcore.network._scores import Scores

MANY_STATES = 30


def is_nodes(structure: Any) -> bool:
    return isinstance(structure, list | tuple) and any(
        isinstance(s, BaseNode | Plate) for s in structure
    )


def describe_columns(
    table: Table,
    weights: np.ndarray,
    states: Mapping[Hashable, Any],
    continuous: Collection[Hashable],
) -> list[Any]:
    if not isinstance(states, Mapping):
        raise ValueError(f"states must be a dict from each name to its states; got {states!r}.")
    continuous = [continuous] if isinstance(continuous, str) else continuous
    nodes: dict[Hashable, Any] = dict.fromkeys(table.names)
    nodes |= {name: GaussianNode(name) for name in continuous}
    nodes |= {name: Node(name, own) for name, own in states.items()}
    for c, name in enumerate(table.names if table.scan() & FRACTIONAL else ()):
        if nodes[name] is None and (table.values[:, c] % 1 > 0).any():
            nodes[name] = GaussianNode(name)
    if columns := [c for c, name in enumerate(table.names) if nodes[name] is None]:
        for c, found in zip(columns, find_categories(table.select(columns), weights)):
            name = table.names[c]
            nodes[name] = Node(name, found.tolist())
            if c in table.labels or len(found) <= MANY_STATES:
                continue
            if kind_of_numbers(table.values[:, c], weights) == "measures":
                nodes[name] = GaussianNode(name)
            else:  # codes and counts look alike
                warnings.warn(
                    f"Column {name!r} holds {len(found)} different whole numbers, and each becomes "
                    "a state. Name it in continuous= if it is a measurement, or else in states=.",
                    stacklevel=3,
                )
    return list(nodes.values())


def connect(nodes: Sequence[Any], arcs: Any) -> list[BaseNode]:
    if isinstance(arcs, str | type):
        raise ValueError(
            f"structure must be arcs, nodes, or a search like HillClimb(); got {arcs!r}."
        )
    parents, names = parents_of(arcs), [node.name for node in nodes]
    for name in parents.keys() - set(names):
        raise ValueError(
            f"An arc names {name!r}, but the columns are {show(names)}. Declare a hidden node in "
            "states= or continuous=."
        )
    return [replace(node, parents=parents.get(node.name, [])) for node in nodes]


def require_connected(nodes: Sequence[Any], columns: Sequence[Hashable], search: Any) -> None:
    """Rows say nothing of a node with no column and no arc, which is most likely a misspelling."""
    arcs = [(parent, node.name) for node in nodes for parent in node.parents]
    arcs += list(getattr(search, "required", ()))
    known = {*columns, *(end for arc in arcs for end in arc), getattr(search, "given", None)}
    for name in (node.name for node in nodes):
        if name not in known:
            raise ValueError(
                f"states= or continuous= names {name!r}, which has no column and no arc. The "
                f"columns are {show(columns)}."
            )


def scores_of(model: Model, rows: Rows, weights: np.ndarray) -> Scores:
    discrete = {name: v for name, v in model.discrete.position.items() if name in model.nodes}
    columns = {name: rows.codes[:, v] for name, v in discrete.items()}
    columns |= {name: rows.values[:, j] for name, j in model.gaussian.position.items()}
    sizes = {
        name: model.discrete.sizes[discrete[name]] if name in discrete else 0 for name in columns
    }
    return Scores(columns, sizes, weights)
