"""Families whose components are the joint states of several chains, the last chain fastest."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from pgmcore._arrays import ratio, read_only
from pgmcore._checks import check_finite, check_indices, check_integer
from pgmcore._kernels.emission import Emission
from pgmcore._kernels.one_chain import OneChainEmission
from pgmcore._table import Table
from pgmcore.families._base import Family, Guesses, Setting
from pgmcore.families._elliptical import MOST_DRIFT
from pgmcore.families._gaussian import Gaussian
from pgmcore.families._wrapper import Wrapper


def joint_strides(sizes: Sequence[int]) -> np.ndarray:
    """What each chain's state is multiplied by, in the number of a joint state."""
    return np.array([prod(sizes[m + 1 :]) for m in range(len(sizes))], dtype=np.intp)


def chain_states(joint: np.ndarray, sizes: Sequence[int]) -> np.ndarray:
    """Each chain's state, on a new last axis."""
    return joint[..., None] // joint_strides(sizes) % np.array(sizes)


def check_sizes(sizes: Sequence[int], n_components: int) -> None:
    if prod(check_indices("sizes", sizes, 1, n_components).tolist()) != n_components:
        raise ValueError(f"Chains of {sizes} states do not have {n_components} joint states.")


class AdditiveGaussian(Gaussian):
    """A mean that is a sum of one effect from each chain, and one covariance for all states.

    This is the emission of Ghahramani and Jordan's (1997) factorial HMM. `effects_[m]` has shape
    (sizes[m], D). A shift that is added to one chain and taken from another changes nothing.
    """

    _parameters = ("effects", "covariances")
    covariance_type = "tied"
    precisions_init = None

    def __init__(
        self,
        sizes: Sequence[int],
        *,
        reg_covar: float | str = "auto",
        effects_init: Sequence[ArrayLike] | None = None,
        covariances_init: ArrayLike | None = None,
    ) -> None:
        self.sizes = sizes
        self.reg_covar = reg_covar
        self.effects_init = effects_init
        self.covariances_init = covariances_init

    @classmethod
    def of(cls, sizes: Sequence[int], effects: Any, covariances: ArrayLike) -> Self:
        """A fitted family with these parameters."""
        family = cls(sizes, effects_init=effects, covariances_init=covariances)
        D = len(check_finite("covariances", covariances, (None, None)))
        family.n_components_, family.n_features_in_ = prod(sizes), D
        family._assign("covariances", covariances, "covariances")
        family._assign("effects", effects, "effects")
        family._floor = np.zeros(D)
        return family

    @property
    def effects_(self) -> list[np.ndarray]:
        return np.split(read_only(self._effects), np.cumsum(self.sizes[:-1], dtype=int))

    @effects_.setter
    def effects_(self, value: Any) -> None:
        self._assign("effects", value, "effects_")

    @property
    def means_(self) -> np.ndarray:
        return read_only(self._means)

    @means_.setter
    def means_(self, value: ArrayLike) -> None:
        raise AttributeError("The means are sums of effects_. Assign those.")

    def n_parameters(self) -> int:
        D = self.n_features_in_
        counts = (sum(self.sizes) - len(self.sizes) + 1) * D, D * (D + 1) // 2
        return sum(n for name, n in zip(self._parameters, counts) if name not in self._fixed)

    def _rows(self) -> np.ndarray:
        """The rows of `_effects` that each joint state adds up."""
        states = chain_states(np.arange(self.n_components_), self.sizes)
        return states + np.cumsum([0, *self.sizes[:-1]])

    def _set_effects(self, effects: np.ndarray) -> None:
        self._effects, self._means = effects, np.zeros((self.n_components_, effects.shape[1]))
        for rows in self._rows().T:
            self._means += effects[rows]

    def _assign(self, name: str, value: Any, argument: str) -> None:
        if name != "effects":
            return super()._assign(name, value, argument)
        check_sizes(self.sizes, self.n_components_)
        if not hasattr(value, "__len__") or len(value) != len(self.sizes):
            raise ValueError(f"{argument} needs an array for each of {len(self.sizes)} chains.")
        parts = [
            check_finite(f"{argument}[{m}]", own, (size, self.n_features_in_))
            for m, (own, size) in enumerate(zip(value, self.sizes))
        ]
        self._set_effects(np.concatenate(parts))

    def _survey(self, table: Table, weights: np.ndarray | None, previous: Self | None) -> Table:
        data = super()._survey(table, weights, previous)
        effects = np.zeros((sum(self.sizes), self.n_features_in_))
        effects[: self.sizes[0]] = self._means[0]
        self._set_effects(effects)
        return data

    def _estimate(self, statistics: np.ndarray) -> bool:
        """Weighted least squares for the effects' step, and then the covariance about them."""
        fixed, before = self._fixed, self._means
        if "effects" not in fixed:
            weights, first, second = self._sums(statistics)
            self._set_effects(self._effects + self._best_step(weights, first))
            step = self._means - before
            self._restate(statistics, step)
            scatter = second.diagonal(0, 1, 2).sum(axis=0).clip(0) + weights.sum() * self._floor
            if ((weights * step**2).sum(axis=0) > MOST_DRIFT * scatter).any():
                return True  # rounding has spoilt the scatter
        self._fixed = fixed | {"effects"}
        super()._estimate(statistics)
        self._fixed = fixed
        return False

    def _best_step(self, weights: np.ndarray, deviations: np.ndarray) -> np.ndarray:
        design = np.zeros((self.n_components_, len(self._effects)))
        np.put_along_axis(design, self._rows(), 1, axis=1)
        roots = np.sqrt(design.T @ weights)
        design *= ratio(np.ones_like(roots), roots, np.zeros(1)).T  # rare states count as much
        inverse = np.linalg.pinv(design.T @ (weights * design), 1e-11, hermitian=True)
        return ratio(inverse @ (design.T @ deviations), roots, np.zeros(1))


class OneChain(Wrapper):
    """A family with a component for each state of one chain, which ignores the other chains."""

    _parameters = ()

    def __init__(self, family: Family, sizes: Sequence[int], chain: int) -> None:
        self.family = family
        self.sizes = sizes
        self.chain = chain

    @classmethod
    def of(cls, family: Family, sizes: Sequence[int], chain: int) -> Self:
        """The fitted wrapper of a fitted family."""
        own = cls(family, sizes, chain)
        own.family_ = family._copy()
        own.n_components_, own.n_features_in_ = prod(sizes), family.n_features_in_
        own._reset()
        return own

    def draw(self, components: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self.family_.draw(self._states[components], rng)

    def _reset(self) -> None:
        check_sizes(self.sizes, self.n_components_)
        joint, stride = np.arange(self.n_components_), joint_strides(self.sizes)[self.chain]
        self._states = joint // stride % self.family_.n_components_

    def _inner_count(self, n_components: int) -> int:
        return self.sizes[check_integer("chain", self.chain, 0, len(self.sizes) - 1)]

    def _prepare(self, table: Table, setting: Setting, previous: Self | None) -> Table:
        self.n_components_, self.n_features_in_ = setting.n_components, len(table.names)
        inner, before = self.family._fresh(), previous and previous.family_
        if before and type(before) is not type(inner):
            raise ValueError("A warm start needs the same kinds of family as before.")
        own = replace(setting, n_components=self._inner_count(setting.n_components))
        self.family_, data = inner, inner._prepare(table, own, before)
        self._is_placed, self._is_complete = inner._is_placed, inner._is_complete
        self._reset()
        return data

    def _own_weights(self, weights: np.ndarray) -> np.ndarray:
        """Sum the other chains out of the last axis."""
        return weights @ (self._states[:, None] == np.arange(self.family_.n_components_))

    def _takes_sparse(self) -> bool:
        return self.family._takes_sparse()

    def _n_own_statistics(self) -> int:
        return 0

    def _emission(self, data: Table) -> Emission:
        return OneChainEmission(self.family_._emission(data), self._states)

    def _update(self, statistics: np.ndarray) -> bool:
        return self.family_._update(statistics)

    def _start(self, data: Table, weights: np.ndarray) -> None:
        self.family_._start(data, self._own_weights(weights))

    def _soften(self) -> None:
        self.family_._soften()

    def _is_collapsed(self, weights: np.ndarray) -> bool:
        return self.family_._is_collapsed(self._own_weights(weights))

    def _impute(self, data: Table, shares: np.ndarray) -> tuple[Guesses, np.ndarray]:
        return self.family_._impute(data, self._own_weights(shares))

    def _draw_given(
        self, data: Table, components: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        return self.family_._draw_given(data, self._states[components], rng)
