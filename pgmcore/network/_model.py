"""A network's nodes, checked and compiled, and what follows for rows of observations."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from pgmcore._arrays import ranges
from pgmcore._categories import check_states, encode, show
from pgmcore._checks import check_ordered, check_real
from pgmcore._frames import label_array
from pgmcore._kernels.discrete import choose
from pgmcore._table import Table
from pgmcore.exceptions import IntractableError
from pgmcore.graph._structure import topological_order
from pgmcore.inference._rows import RowQueries, impossible
from pgmcore.network._discrete import DiscretePart
from pgmcore.network._gaussian import GaussianPart
from pgmcore.network._groups import groups_of
from pgmcore.network._nodes import (
    BaseNode,
    Deterministic,
    GaussianNode,
    Node,
    NoisyMax,
    Plate,
    has_parameters,
    unroll,
)
from pgmcore.network._tables import check_discrete, full_table

MOST_CASES = 2_000_000
MOST_EXPANDED = 5_000_000  # cells
NOTHING = ("no discrete node",)  # a variable of one state, so that there is always a discrete part


class Rows(NamedTuple):
    """The discrete variables' codes, with -1 for missing, and the continuous ones' values."""

    codes: np.ndarray
    values: np.ndarray

    def take(self, rows: np.ndarray) -> Rows:
        return Rows(self.codes[rows], self.values[rows])


class Cases(NamedTuple):
    """Rows split by the settings of their unobserved switches, with each one's log-probability."""

    origins: np.ndarray
    rows: Rows
    logs: np.ndarray

    def totals(self) -> np.ndarray:
        return np.logaddexp.reduceat(self.logs, np.flatnonzero(np.diff(self.origins, prepend=-1)))

    def shares(self) -> np.ndarray:
        """Each case's posterior probability, given its row."""
        totals = self.totals()
        if totals.min() == -np.inf:
            raise impossible(int(totals.argmin()))
        return np.exp(self.logs - totals[self.origins])


class Model:
    def __init__(self, nodes: Iterable[BaseNode | Plate], frozen: Iterable[Hashable] = ()) -> None:
        given: dict[Hashable, Any] = {}
        for node in unroll(check_ordered("nodes", nodes) if isinstance(nodes, set) else nodes):
            if given.setdefault(node.name, node) is not node:
                raise ValueError(f"There are two nodes called {node.name!r}.")
        if not given:
            raise ValueError("A network needs at least one node.")
        parents = {name: node._parents() for name, node in given.items()}
        for name, own in parents.items():
            for parent in own:
                if parent not in given or own.count(parent) > 1:
                    raise ValueError(
                        f"{name!r} has the parent {parent!r}, which is unknown or repeated."
                    )
        topological_order(parents)
        continuous = [node for node in given.values() if isinstance(node, GaussianNode)]
        states = {
            n: check_states(n, node.states)
            for n, node in given.items()
            if not isinstance(node, GaussianNode)
        }
        discrete = [check_discrete(given[name], states) for name in states]
        self.frozen = {
            *find_fixed(given, frozen),
            *(n for n, node in given.items() if isinstance(node, Deterministic)),
        }
        self.discrete = DiscretePart(discrete or [Node(NOTHING, [0], [], np.ones(1))], self.frozen)
        self.gaussian = GaussianPart(continuous, self.discrete.position, self.discrete.sizes)
        self.nodes: dict[Hashable, Any] = given | {
            node.name: node for node in [*discrete, *self.gaussian.nodes]
        }

    @property
    def is_complete(self) -> bool:
        equations = self.gaussian.equations
        return not np.isnan(self.discrete.cells).any() and all(
            e.family is not None for e in equations
        )

    def with_nodes(self, changed: Iterable[BaseNode]) -> Model:
        nodes = self.nodes | {node.name: node for node in changed if node.name in self.nodes}
        return Model(list(nodes.values()), self.frozen)

    def without_chains(self) -> Model:
        """With full tables for as many noisy maxima as is affordable, smallest first.

        A sampler mixes far better without the hidden chain of such a node.
        """
        cells = {
            name: math.prod(len(self.nodes[own].states) for own in [*node.parents, name])
            for name, node in self.nodes.items()
            if isinstance(node, NoisyMax)
        }
        names = sorted(cells, key=cells.__getitem__)
        totals = accumulate(map(cells.__getitem__, names))
        noisy = [self.nodes[name] for name, total in zip(names, totals) if total <= MOST_EXPANDED]
        return self.with_nodes(Node(n.name, n.states, n.parents, full_table(n)) for n in noisy)

    def require(self, name: Hashable) -> Any:
        if not isinstance(name, Hashable) or name not in self.nodes:
            raise ValueError(f"The network has no node {name!r}. It has {show(list(self.nodes))}.")
        return self.nodes[name]

    def read(self, table: Table, weights: np.ndarray | None = None) -> Rows:
        """Match columns to nodes by name. A node without a column is missing."""
        names = list(table.names)
        if table.backend is None and not set(names) <= self.nodes.keys():
            if len(names) != len(self.nodes):
                raise ValueError(f"X has {len(names)} unnamed columns for {len(self.nodes)} nodes.")
            names = list(self.nodes)
        codes = np.full((len(table), len(self.discrete.sizes)), -1, dtype=np.int32)
        values = np.full((len(table), len(self.gaussian.equations)), np.nan)
        nodes = [self.require(name) for name in names]
        columns = [c for c, node in enumerate(nodes) if not isinstance(node, GaussianNode)]
        if columns:
            states = [np.fromiter(nodes[c].states, object) for c in columns]
            found = encode(table.select(columns), states, weights).values
            codes[:, [self.discrete.position[names[c]] for c in columns]] = found
        if columns := [c for c, node in enumerate(nodes) if isinstance(node, GaussianNode)]:
            values[:, [self.gaussian.position[names[c]] for c in columns]] = (
                table.select(columns).numeric().floats()
            )
        return Rows(codes, values)

    def columns(self, rows: Rows) -> dict[Hashable, np.ndarray]:
        """Complete rows, as each node's values or labels."""
        return {
            name: rows.values[:, self.gaussian.position[name]]
            if isinstance(node, GaussianNode)
            else label_array(node.states)[rows.codes[:, self.discrete.position[name]]]
            for name, node in self.nodes.items()
        }

    def settings(self, codes: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The rows with each setting of the switches, and the codes of one of them."""
        for rows in groups_of(codes[:, self.gaussian.switches]):
            yield rows, codes[rows[0]]

    def split(self, rows: Rows, queries: RowQueries) -> Cases:
        origins, codes = np.arange(len(rows.codes)), rows.codes
        sizes = np.array(self.discrete.sizes, dtype=float)[self.gaussian.switches]
        count = np.where(codes[:, self.gaussian.switches] < 0, sizes, 1).prod(axis=1).sum()
        if count > max(MOST_CASES, len(codes)):
            raise IntractableError(
                f"The unobserved discrete parents of continuous nodes have {count:.3g} settings in "
                f"all; the limit is {MOST_CASES:,}. Observe more of them, or query fewer rows."
            )
        for v in self.gaussian.switches:
            counts = np.where(codes[:, v] < 0, self.discrete.sizes[v], 1)
            states = ranges(np.maximum(codes[:, v], 0), counts)
            origins, codes = origins.repeat(counts), codes.repeat(counts, axis=0)
            codes[:, v] = states
        values, logs = rows.values[origins], queries.log_partitions(codes)
        gappy = np.isnan(values).any(axis=1)
        logs[~gappy] += self.gaussian.log_densities(codes[~gappy], values[~gappy])
        for own, setting in self.settings(codes[gappy]):
            seen = values[places := np.flatnonzero(gappy)[own]]
            logs[places] += self.gaussian.joint_for(setting, seen).log_densities(seen)
        return Cases(origins, Rows(codes, values), logs)

    def complete(self, rows: Rows, queries: RowQueries, rng: np.random.Generator | None) -> Rows:
        """Fill in the rows: by a draw, or else by the most probable states and then the means."""
        if self.gaussian.switches:
            cases = self.split(rows, queries)
            cases.shares()
            scores = cases.logs + (0 if rng is None else rng.gumbel(size=len(cases.logs)))
            best = np.lexsort((-scores, cases.origins))
            rows = cases.rows.take(best[np.flatnonzero(np.diff(cases.origins, prepend=-1))])
        codes, values = queries.complete(rows.codes, rng), rows.values.copy()
        gappy = np.flatnonzero(np.isnan(values).any(axis=1))
        for own, setting in self.settings(codes[gappy]):
            seen = values[gappy[own]]
            values[gappy[own]] = self.gaussian.joint_for(setting, seen).complete(seen, rng)
        return Rows(codes, values)

    def draw(self, n: int, rng: np.random.Generator) -> Rows:
        """Ancestral samples."""
        part, codes = (
            self.discrete,
            np.zeros((n, len(self.discrete.sizes)), dtype=np.int32, order="F"),
        )
        for v in topological_order(dict(enumerate(part.parents))):
            table, parents = part.tables[part.table_of[v]], part.parents[v]
            rows = (
                np.ravel_multi_index(tuple(codes[:, parents].T), table.shape[:-1])
                if parents
                else np.zeros(n, np.intp)
            )
            codes[:, v] = choose(table.reshape(-1, table.shape[-1]), rows, rng.random(n))
        return Rows(codes, self.gaussian.draw(codes, rng))

    def intervene(self, do: dict[Hashable, Any]) -> Model:
        """Cut these nodes from their parents. A continuous one must then be observed."""
        changed: list[BaseNode] = []
        for name, value in do.items():
            node = self.require(name)
            if name in self.gaussian.position:
                value = check_real(f"The value of {name!r}", value, -1e150, 1e150)
                changed.append(GaussianNode(name, (), value, (), float(np.min(node.variance))))
            elif isinstance(value, Hashable) and value in node.states:
                changed.append(Node(name, node.states, (), {value: 1}))
            else:
                raise ValueError(f"{name!r} has no state {value!r}. It has {show(node.states)}.")
        return self.with_nodes(replace(node, shares=None) for node in changed) if do else self


def find_fixed(nodes: dict[Hashable, Any], names: Iterable[Hashable]) -> set[Hashable]:
    """These nodes, and all that share their parameters. A plate's copies have a name in common."""
    copies: dict[Hashable, list[Hashable]] = {}
    for name, node in nodes.items():
        if node.shares is not None:
            copies.setdefault(node.shares, []).append(name)
    groups = copies | {name: copies.get(node.shares, [name]) for name, node in nodes.items()}
    fixed: set[Hashable] = set()
    for name in [names] if isinstance(names, str) else names:
        if name not in groups or not has_parameters(nodes[groups[name][0]]):
            raise ValueError(f"fixed names {name!r}, which is no node with parameters to keep.")
        if name not in fixed:
            fixed.update(groups[name])
    return fixed
