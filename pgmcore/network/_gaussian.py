"""The continuous nodes of a network. Given their discrete parents, they are Gaussian."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack
from scipy.sparse import csr_array

from pgmcore._arrays import offsets_of
from pgmcore._checks import check_finite
from pgmcore.families import Regression
from pgmcore.graph._structure import topological_order
from pgmcore.graph._table import check_cells
from pgmcore.network._joint import Joint, SparseJoint, is_one_case
from pgmcore.network._nodes import GaussianNode

MOST_DENSE, MOST_DENSE_FOR_ONE = 2000, 150  # nodes, for any rows and for one case


class GaussianBelief(NamedTuple):
    """A continuous node's posterior: a mixture over the states of the discrete parents."""

    weights: np.ndarray
    means: np.ndarray
    variances: np.ndarray

    @property
    def mean(self) -> float:
        return float(self.weights @ self.means)

    @property
    def variance(self) -> float:
        return float(self.weights @ (self.variances + (self.means - self.mean) ** 2))

    def __repr__(self) -> str:
        return f"mean {self.mean:.6g}, sd {self.variance**0.5:.6g}"


@dataclass
class Equation:
    """A regression on the continuous `inputs`, with a component for each state of `switches`."""

    inputs: list[int]
    switches: list[int]
    shape: tuple[int, ...]
    family: Regression | None

    def components(self, codes: np.ndarray) -> np.ndarray:
        if not self.switches:
            return np.zeros(len(codes), dtype=np.intp)
        return np.ravel_multi_index(tuple(codes[:, self.switches].T), self.shape)


class GaussianPart:
    """`switches` are the discrete variables that are a parent of any of these nodes."""

    def __init__(
        self, nodes: Sequence[GaussianNode], discrete: Mapping[Hashable, int], sizes: Sequence[int]
    ) -> None:
        self.position = {node.name: j for j, node in enumerate(nodes)}
        self.equations = []
        for node in nodes:
            inputs = [self.position[p] for p in node._parents() if p in self.position]
            switches = [discrete[p] for p in node._parents() if p in discrete]
            shape = tuple(sizes[v] for v in switches)
            check_cells(
                [*shape, len(inputs) + 2, len(inputs) + 2], f"The regressions of {node.name!r}"
            )
            self.equations.append(
                Equation(inputs, switches, shape, family_of(node, shape, len(inputs)))
            )
        self.nodes = self.with_families(nodes, [e.family for e in self.equations])
        self.switches = sorted({v for equation in self.equations for v in equation.switches})
        self.order = topological_order({j: e.inputs for j, e in enumerate(self.equations)})

    def with_families(
        self, nodes: Sequence[GaussianNode], families: Sequence[Regression | None]
    ) -> list[GaussianNode]:
        return [
            replace(node, parents=node._parents())
            if family is None
            else replace(
                node,
                parents=node._parents(),
                intercept=family.intercepts_.reshape(e.shape),
                coefficients=family.coefficients_.reshape(*e.shape, len(e.inputs)),
                variance=family.variances_.reshape(e.shape),
            )
            for node, e, family in zip(nodes, self.equations, families)
        ]

    def fitted(self, j: int) -> Regression:
        family = self.equations[j].family
        assert family is not None
        return family

    def log_densities(self, codes: np.ndarray, values: np.ndarray) -> np.ndarray:
        """For rows in which the switches and all continuous nodes are observed."""
        total, values = np.zeros(len(values)), np.asfortranarray(values)
        for j in range(len(self.equations) if len(values) else 0):
            means, variances = self.predict(j, codes, values)
            total -= 0.5 * (np.log(2 * np.pi * variances) + (values[:, j] - means) ** 2 / variances)
        return total

    def predict(
        self, j: int, codes: np.ndarray, values: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        equation, family = self.equations[j], self.fitted(j)
        k = equation.components(codes) if equation.switches else 0
        means = np.zeros(len(values)) + family.intercepts_[k]
        for slopes, i in zip(family.coefficients_.T, equation.inputs):
            means += slopes[k] * values[:, i]
        return means, family.variances_[k]

    def draw(self, codes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        values = np.zeros((len(codes), len(self.equations)), order="F")
        for j in self.order:
            means, variances = self.predict(j, codes, values)
            values[:, j] = rng.normal(means, variances**0.5)
        return values

    def joint(self, codes: np.ndarray) -> Joint:
        """The nodes' joint distribution, given one row's switches."""
        means, whitener = self.whitened(codes)
        order, loadings = np.array(self.order), np.empty(whitener.shape)
        cells, whitener = np.ix_(order, order), whitener.toarray()
        loadings[cells] = lapack.dtrtri(whitener[cells], lower=True)[0]
        return Joint(means, whitener, loadings)

    def joint_for(self, codes: np.ndarray, rows: np.ndarray) -> Joint | SparseJoint:
        """The form of it that suits these rows. A sparse one factorises anew for each case."""
        n = len(self.equations)
        if n > MOST_DENSE or (n > MOST_DENSE_FOR_ONE and is_one_case(rows)):
            return SparseJoint.of(*self.whitened(codes)) or self.joint(codes)
        return self.joint(codes)

    def whitened(self, codes: np.ndarray) -> tuple[np.ndarray, Any]:
        """The means, and the sparse matrix that makes the deviations standard normal."""
        means, entries = np.zeros(n := len(self.equations)), [np.empty(0)] * n
        for j in self.order:
            equation, family = self.equations[j], self.fitted(j)
            k = equation.components(codes[None])[0] if equation.switches else 0
            slopes = family.coefficients_[k]
            means[j] = family.intercepts_[k] + slopes @ means[equation.inputs]
            entries[j] = np.array([*-slopes, 1]) / family.variances_[k] ** 0.5
        columns = [i for j, equation in enumerate(self.equations) for i in [*equation.inputs, j]]
        starts = offsets_of(list(map(len, entries)))
        return means, csr_array((np.concatenate(entries), columns, starts), (n, n))


def family_of(node: GaussianNode, shape: tuple[int, ...], n_inputs: int) -> Regression | None:
    if node.variance is None:
        return None
    parameters, count = [], int(np.prod(shape))
    for name, tail in (("intercept", ()), ("coefficients", (n_inputs,)), ("variance", ())):
        value = check_finite(f"The {name} of {node.name!r}", getattr(node, name), None)
        if value.shape not in (tail, shape + tail):
            raise ValueError(
                f"The {name} of {node.name!r} must have shape {shape + tail}; got {value.shape}."
            )
        parameters.append(np.broadcast_to(value, shape + tail).reshape(count, *tail))
    if parameters[2].min() <= 0:
        raise ValueError(f"The variance of {node.name!r} must be positive.")
    return Regression.from_params(*parameters)
