"""How well each node is explained by a set of parents, on complete rows."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from pgmcore._categories import show
from pgmcore._kernels.scores import Counter
from pgmcore.families._base import standardize
from pgmcore.families._regression import FLOOR, covariances_of
from pgmcore.network._groups import groups_of

NONE = np.array([-1], dtype=np.intp)


class Scores:
    """Nodes are numbered in the order of their names, so that no result depends on the columns'.

    `sizes` is zero for a continuous node. `prior` is BDeu's sample size; at zero, scores are
    log-likelihoods less `penalty` for each parameter.
    """

    def __init__(
        self, columns: dict[Hashable, np.ndarray], sizes: dict[Hashable, int], weights: np.ndarray
    ) -> None:
        self.names = sorted(columns, key=repr)
        self.sizes = np.array([sizes[name] for name in self.names], dtype=np.intp)
        self.added_sizes = np.append(self.sizes, 1)  # by candidate, of which -1 is none
        self.weights, self.total_weight = weights, float(weights.sum())
        self.codes = np.array(
            [columns[n] if sizes[n] else np.zeros(len(weights)) for n in self.names], np.int32
        )
        self.counter = Counter(
            self.codes, np.maximum(self.sizes, 1), None if (weights == 1).all() else weights
        )
        self.continuous = np.flatnonzero(self.sizes == 0)
        if len(self.continuous):
            values = standardize(
                np.array([columns[self.names[v]] for v in self.continuous]).T, weights
            )
            self.design = np.column_stack([np.ones(len(weights)), values])
        self.penalty = self.prior = 0.0
        self.moments: dict[tuple[int, ...], np.ndarray] = {}

    def numbers(self, argument: str, arcs: Any) -> list[tuple[int, int]]:
        index = {name: v for v, name in enumerate(self.names)}
        for arc in (pairs := [tuple(arc) for arc in arcs]):
            if len(arc) != 2 or not set(arc) <= index.keys():
                raise ValueError(f"{argument} has {arc!r}, but the columns are {show(self.names)}.")
        return [(index[a], index[b]) for a, b in pairs]

    def n_parameters(self, child: int, parents: Sequence[int]) -> float:
        sizes, own = [self.sizes.item(v) for v in parents], self.sizes.item(child)
        return math.prod(size or 1.0 for size in sizes) * (
            own - 1.0 if own else 2.0 + sizes.count(0)
        )

    def local(self, child: int, parents: Sequence[int]) -> float:
        if not self.sizes[child]:
            return self.extended(child, parents, NONE).item()
        fit = self.counter.scores(child, np.array(parents, dtype=np.intp), NONE, self.prior)
        return fit.item() - self.penalty * self.n_parameters(child, parents)

    def extended(self, child: int, parents: Sequence[int], candidates: np.ndarray) -> np.ndarray:
        """The child's score with each candidate as one more parent. -1 adds none."""
        sizes = self.added_sizes[candidates]
        cost = self.penalty and self.penalty * self.n_parameters(child, parents)
        if self.sizes[child]:
            fits = self.counter.scores(
                child, np.array(parents, dtype=np.intp), candidates, self.prior
            )
            fits = fits - cost * sizes if cost else fits
            return np.where(sizes > 0, fits, -np.inf) if len(self.continuous) else fits
        switches = tuple(sorted(v for v in parents if self.sizes[v]))
        inputs = [v for v in parents if not self.sizes[v]]
        fits = self.regressions(child, inputs, switches)
        scores = np.where(candidates < 0, fits[-1] - cost, 0.0)
        lone = (sizes == 0).nonzero()[0]
        more = self.penalty * np.prod(self.sizes[list(switches)], dtype=float)
        scores[lone] = fits[self.continuous.searchsorted(candidates[lone])] - cost - more
        for i in np.flatnonzero((sizes > 0) & (candidates >= 0)):
            scores[i] = (
                self.regressions(child, inputs, tuple(sorted({*switches, candidates[i]})))[-1]
                - cost * sizes[i]
            )
        return scores

    def regressions(self, child: int, inputs: list[int], switches: tuple[int, ...]) -> np.ndarray:
        """The log-likelihood with each continuous node as one more input, and lastly with none."""
        if switches not in self.moments:
            if sum(m.size for m in self.moments.values()) > 5e7:
                self.moments.clear()
            groups = groups_of(self.codes[list(switches)].T)
            if min(max(len(g), self.weights[g].sum()) for g in groups) < 3:
                return np.full(len(self.continuous) + 1, -np.inf)
            self.moments[switches] = np.array(
                [self.design[g].T * self.weights[g] @ self.design[g] for g in groups]
            )
        counts, covariances = (
            self.moments[switches][:, :1, 0],
            covariances_of(self.moments[switches])[1],
        )
        for j in self.continuous.searchsorted(inputs):
            column = covariances[:, :, j]
            covariances = (
                covariances
                - column[:, :, None] * column[:, None] / unless_flat(column[:, j])[:, None, None]
            )
        j = self.continuous.searchsorted(child)
        left = covariances[:, j, j, None]
        explained = covariances[:, j] ** 2 / unless_flat(covariances.diagonal(0, 1, 2))
        variances = np.maximum(np.hstack([left - explained, left]), FLOOR)
        fits = -0.5 * (counts * (np.log(2 * np.pi * variances) + 1)).sum(axis=0)
        # A regression with no residual to spare fits perfectly, and says nothing.
        spare = counts.min() * max(len(self.weights) / self.total_weight, 1) - len(inputs) - 1
        return np.where(np.append(np.ones(len(fits) - 1), 0) < spare - 0.5, fits, -np.inf)


def unless_flat(variances: np.ndarray) -> np.ndarray:
    return np.where(variances > FLOOR, variances, np.inf)
