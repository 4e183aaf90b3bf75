"""A mixture as a family."""

from __future__ import annotations

from types import MappingProxyType
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from pgmcore._arrays import log, ratio
from pgmcore._checks import check_integer, check_probabilities, check_real, check_shape
from pgmcore._kernels import mixture
from pgmcore._kernels.discrete import choose
from pgmcore._kernels.emission import Emission
from pgmcore._kernels.kmeans import KMeans
from pgmcore._kernels.nested import NestedEmission
from pgmcore._table import Table
from pgmcore.families._base import SOFTENING, Family, Guesses, check_family
from pgmcore.families._columns import Parameter
from pgmcore.families._wrapper import Wrapper


class MixtureOf(Wrapper):
    """Each of the K components is a mixture of M components of another family.

    Parameters
    ----------
    family : Family
    n_components : int
        M.
    tol : float
        A fit to known components, as in a classifier, stops when a pass changes the mean
        log-likelihood by less than this. Within EM, the model's own rule applies.
    weights_init : array-like of shape (K, M), optional
        A model's `fixed=` calls these "inner_weights", as a mixture has weights of its own.

    Attributes
    ----------
    weights_ : ndarray of shape (K, M)
    family_ : Family
        Its component `k * M + m` is component k's m-th.

    Examples
    --------
    >>> emissions = MixtureOf(Gaussian("diag"), 3)
    """

    _parameters = ("weights",)
    _aliases = MappingProxyType({"weights": "inner_weights"})
    _most_passes = 2000
    weights_ = Parameter(check_probabilities)

    def __init__(
        self,
        family: Family,
        n_components: int = 2,
        *,
        tol: float = 1e-6,
        weights_init: ArrayLike | None = None,
    ) -> None:
        self.family = family
        self.n_components = n_components
        self.tol = tol
        self.weights_init = weights_init

    @classmethod
    def from_params(cls, family: Family, weights: ArrayLike) -> Self:
        """A fitted family, from a fitted one with a component for each weight."""
        count = check_family(family, fitted=True).n_components_
        K, M = check_shape("weights", weights, (None, None)).shape
        if count != K * M:
            raise ValueError(f"weights of shape {K, M} need {K * M} components; got {count}.")
        return cls(family, M, weights_init=weights)._adopt(K, weights)

    def draw(self, components: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        components = np.ascontiguousarray(components, dtype=np.intp)
        picks = choose(self.weights_, components, rng.random(len(components)))
        return self.family_.draw(components * self._shape[1] + picks, rng)

    def n_parameters(self) -> int:
        return super().n_parameters() - (0 if self._fixed else self.n_components_)

    @property
    def _shape(self) -> tuple[int, int]:
        return self.n_components_, self.family_.n_components_ // self.n_components_

    def _init_name(self, name: str) -> str:
        return f"{name}_init"

    def _takes_sparse(self) -> bool:
        return isinstance(self.family, Family) and self.family._takes_sparse()

    def _inner_count(self, n_components: int) -> int:
        return n_components * check_integer("n_components", self.n_components, 1)

    def _reset(self) -> None:
        self._tol = check_real("tol", self.tol)
        self._set_alike(1 / self._shape[1])
        self._objective = -np.inf

    def _emission(self, data: Table) -> Emission:
        return NestedEmission(self.family_._emission(data), log(self.weights_))

    def _n_own_statistics(self) -> int:
        return 1 + self.family_.n_components_

    def _update(self, statistics: np.ndarray) -> bool:
        own, inner = self._split(statistics)
        counts, before = own[1:].reshape(self._shape), self._objective
        self._objective = (own[0] + self._log_prior()) / (counts.sum() or 1.0)
        self._set(ratio(counts, counts.sum(axis=1, keepdims=True), self.weights_))
        self.family_._update(inner)
        return not abs(self._objective - before) <= self._tol

    def _use(self, method: str, rng: np.random.Generator | None = None) -> None:
        super()._use(method, rng)
        self.family_._use(method, rng)

    def _needs_start(self) -> bool:
        return True

    def _start(self, data: Table, weights: np.ndarray) -> None:
        if self._is_complete:
            return
        K, M = self._shape
        if self.family_._is_placed:
            parts = weights[:, :, None] * self._inner_shares(data)
        else:
            parts = np.stack([self._partition(data, own) for own in weights.T], axis=1)
            if (empty := ~weights.any(axis=0)).any():
                # Broad and unequal, so that rows which come later can tell them apart.
                pooled = self._partition(data, weights.sum(axis=1))
                parts[:, empty] = 1e-3 * (pooled + pooled.mean(axis=1, keepdims=True))[:, None]
        self.family_._start(data, parts.reshape(len(data), K * M))
        if not self._given:
            counts = parts.sum(axis=0)
            shares = ratio(counts, counts.sum(axis=1, keepdims=True), self.weights_)
            self._set((1 - self._start_blend) * shares + self._start_blend / M)

    def _partition(self, data: Table, weights: np.ndarray) -> np.ndarray:
        """Give each row's weight to one of M clusters: the best of a few runs of k-means."""
        rows, M, rng = np.flatnonzero(weights), self._shape[1], np.random.default_rng(0)
        parts = np.zeros((len(data), M))
        if len(rows):
            points = self.family_._coordinates(data.take(rows), weights[rows], rng)
            kmeans, runs = KMeans(points, weights[rows], M), []
            for _ in range(3):
                kmeans.seed(rng)
                kmeans.refine(40)
                runs.append((kmeans.clusters(), kmeans.inertia()))
            parts[rows, min(runs, key=lambda run: run[1])[0]] = weights[rows]
        return parts

    def _inner_shares(self, data: Table) -> np.ndarray:
        """P(m | row, k), as [row, k, m]. A row that is impossible under k gets k's weights."""
        logs = np.empty((len(data), self.family_.n_components_))
        weights = self.weights_
        mixture.log_joint(self.family_._emission(data), weights.ravel(), logs, 0, len(logs), True)
        logs = logs.reshape(len(logs), *self._shape)
        joint = np.exp(logs - logs.max(axis=2, keepdims=True, initial=-np.finfo(float).max))
        return ratio(joint, joint.sum(axis=2, keepdims=True), weights)

    def _impute(self, data: Table, shares: np.ndarray) -> tuple[Guesses, np.ndarray]:
        joint = shares[:, :, None] * self._inner_shares(data)
        return self.family_._impute(data, joint.reshape(len(data), -1))

    def _draw_given(
        self, data: Table, components: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        rows = np.arange(len(data))
        picks = choose(self._inner_shares(data)[rows, components], rows, rng.random(len(rows)))
        return self.family_._draw_given(data, components * self._shape[1] + picks, rng)

    def _n_coordinates(self) -> int:
        return self.family_._n_coordinates()

    def _coordinates(
        self, data: Table, weights: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        return self.family_._coordinates(data, weights, rng)

    def _soften(self) -> None:
        self.family_._soften()
        if not self._given:
            self._set((1 - SOFTENING) * self.weights_ + SOFTENING / self._shape[1])

    def _is_collapsed(self, weights: np.ndarray) -> bool:
        return self.family_._is_collapsed((weights[:, None] * self.weights_).ravel())
