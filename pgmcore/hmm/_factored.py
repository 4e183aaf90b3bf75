"""Hidden Markov models of several chains: factorial and coupled."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from math import prod
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from pgmcore._checks import Seed, is_auto
from pgmcore._estimator import FamilyAttribute
from pgmcore._frames import is_dask
from pgmcore._table import Table
from pgmcore.families import Family, Independent
from pgmcore.families._base import check_family
from pgmcore.families._choice import default_family
from pgmcore.families._joint import AdditiveGaussian, OneChain
from pgmcore.hmm._factored_base import FactoredModel, check_chains, sizes_of
from pgmcore.hmm._factored_problem import Chains, CoupledProblem, FactorialProblem

Tables = Sequence[ArrayLike]


class FactorialHMM(FactoredModel):
    """Independent hidden chains that emit together. Inference is exact.

    States have a last axis over the chains, and so do `labels` in `fit`. There may be at most
    65,536 joint states.

    Parameters
    ----------
    family : Family, optional
        It gets a component for each joint state, numbered as by `np.ravel_multi_index`. The
        default is a Gaussian whose mean is a sum of one effect from each chain.
    n_components : int or list of int
        The number of states in every chain, or in each.
    n_chains : int, optional
        The default is the length of `n_components`, or else two.
    startprob_init, transmat_init : list of array-like, optional
        A start for each chain, whose zeros stay zero.
    effects_init, covariances_init, reg_covar
        For the default family. See `pgmcore.families.Gaussian`.
    fixed : collection of str
        Parameters that keep their start: "startprob", "transmat", "effects", "covariances", or
        the family's.
    max_iter, tol, n_init, warm_start, random_state, n_jobs, verbose
        As for `pgmcore.mixture.Mixture`.

    Attributes
    ----------
    startprob_, transmat_ : tuple of ndarray
        One for each chain.
    effects_ : list of ndarray of shape (n_states, n_features)
        What each chain adds to the mean. Only differences within a chain are identified.
    covariances_ : ndarray of shape (n_features, n_features)
    family_, history_, n_iter_, converged_, collapsed_
        As for `pgmcore.mixture.Mixture`.
    """

    _problem_type = FactorialProblem
    n_components: Any

    effects_ = FamilyAttribute("effects_")
    covariances_ = FamilyAttribute("covariances_")

    def __init__(
        self,
        family: Family | None = None,
        n_components: Any = 1,
        *,
        n_chains: int | None = None,
        reg_covar: float | str = "auto",
        max_iter: int = 1000,
        tol: float | str = "auto",
        n_init: int = 1,
        startprob_init: Tables | None = None,
        transmat_init: Tables | None = None,
        effects_init: Tables | None = None,
        covariances_init: ArrayLike | None = None,
        fixed: Collection[str] = (),
        warm_start: bool = False,
        random_state: Seed = None,
        n_jobs: int | None = None,
        verbose: bool | int = False,
    ) -> None:
        self.family = family
        self.n_components = n_components
        self.n_chains = n_chains
        self.reg_covar = reg_covar
        self.max_iter = max_iter
        self.tol = tol
        self.n_init = n_init
        self.startprob_init = startprob_init
        self.transmat_init = transmat_init
        self.effects_init = effects_init
        self.covariances_init = covariances_init
        self.fixed = fixed
        self.warm_start = warm_start
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    @classmethod
    def from_params(
        cls,
        *,
        startprob: Tables,
        transmat: Tables,
        effects: Tables | None = None,
        covariances: ArrayLike | None = None,
        family: Family | None = None,
        **settings: Any,
    ) -> Self:
        """A fitted model: of `effects` and `covariances`, or of a fitted family."""
        sizes = sizes_of(startprob)
        chains = check_chains(sizes, len(sizes), "own")
        if family is None and effects is not None and covariances is not None:
            emitter: Family = AdditiveGaussian.of(chains.sizes, effects, covariances)
        elif family is not None and effects is None and covariances is None:
            emitter = check_family(family, fitted=True)
        else:
            raise ValueError("Give effects and covariances, or else a family.")
        if emitter.n_components_ != prod(sizes):
            raise ValueError(
                f"family needs a component for each of the {prod(sizes)} joint states; it has "
                f"{emitter.n_components_}."
            )
        starts: dict[str, Any] = {
            "n_components": sizes,
            "startprob_init": startprob,
            "transmat_init": transmat,
            "effects_init": effects,
            "covariances_init": covariances,
        }
        return cls(family, **starts | settings)._adopt(chains, emitter, startprob, transmat)

    def _design(self, table: Table, weights: np.ndarray | None) -> tuple[Chains, Family]:
        count = len(self.n_components) if np.ndim(self.n_components) else 2
        count = count if self.n_chains is None else self.n_chains
        chains = check_chains(self.n_components, count, "own")
        if self.family is None:
            return chains, AdditiveGaussian(
                chains.sizes,
                reg_covar=self.reg_covar,
                effects_init=self.effects_init,
                covariances_init=self.covariances_init,
            )
        has_starts = self.effects_init is not None or self.covariances_init is not None
        if has_starts or not is_auto(self.reg_covar):
            raise ValueError(
                "effects_init, covariances_init and reg_covar are for the default family. Give "
                "your family its own settings."
            )
        return chains, check_family(self.family)


class CoupledHMM(FactoredModel):
    """Hidden chains with their own columns, whose steps depend on each other. Inference is exact.

    States have a last axis over the chains, and so do `labels` in `fit`. There may be at most
    65,536 joint states, and fewer if the chains are densely coupled.

    Parameters
    ----------
    families : dict, optional
        From each chain's column, or tuple of columns, to its family. The default is a chain for
        each column, with the family that `HMM` would choose.
    n_components : int or list of int
        The number of states in every chain, or in each.
    parents : "all", "own" or list of lists of int
        For each chain, the chains whose last states its next state depends on. A chain that
        depends on its own last state lists itself.
    startprob_init, transmat_init : list of array-like, optional
        A start for each chain, whose zeros stay zero.
    fixed : collection of str
        Parameters that keep their start: "startprob", "transmat", or the families'.
    max_iter, tol, n_init, warm_start, random_state, n_jobs, verbose
        As for `pgmcore.mixture.Mixture`.

    Attributes
    ----------
    startprob_ : tuple of ndarray
    transmat_ : tuple of ndarray
        Each has an axis for each of the chain's parents, and then one for its next state.
    families_ : dict
        The fitted families, under the same keys.
    history_, n_iter_, converged_, collapsed_
        As for `pgmcore.mixture.Mixture`.
    """

    _problem_type = CoupledProblem
    family_: Any

    def __init__(
        self,
        families: Mapping[Any, Family] | None = None,
        n_components: Any = 1,
        *,
        parents: str | Sequence[Sequence[int]] = "all",
        max_iter: int = 1000,
        tol: float | str = "auto",
        n_init: int = 1,
        startprob_init: Tables | None = None,
        transmat_init: Tables | None = None,
        fixed: Collection[str] = (),
        warm_start: bool = False,
        random_state: Seed = None,
        n_jobs: int | None = None,
        verbose: bool | int = False,
    ) -> None:
        self.families = families
        self.n_components = n_components
        self.parents = parents
        self.max_iter = max_iter
        self.tol = tol
        self.n_init = n_init
        self.startprob_init = startprob_init
        self.transmat_init = transmat_init
        self.fixed = fixed
        self.warm_start = warm_start
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    @classmethod
    def from_params(
        cls,
        *,
        startprob: Tables,
        transmat: Tables,
        families: Mapping[Any, Family],
        parents: str | Sequence[Sequence[int]] = "all",
        **settings: Any,
    ) -> Self:
        """A fitted model of fitted families. Named columns come in the order of the keys."""
        members, sizes = dict(Independent(families)._members()), sizes_of(startprob)
        counts = [check_family(own, fitted=True).n_components_ for own in members.values()]
        if counts != sizes:
            raise ValueError(f"startprob has chains of {sizes} states, but the families {counts}.")
        chains = check_chains(sizes, len(sizes), parents)
        family = Independent.from_params(
            {key: OneChain.of(own, chains.sizes, m) for m, (key, own) in enumerate(members.items())}
        )
        starts: dict[str, Any] = {
            "n_components": sizes,
            "startprob_init": startprob,
            "transmat_init": transmat,
        }
        model = cls(families, parents=parents, **starts | settings)
        return model._adopt(chains, family, startprob, transmat)

    @property
    def families_(self) -> dict[Any, Family]:
        self._require_fitted()
        return {key: member.family_ for key, member in self.family_.families_.items()}

    def _copies_rows(self) -> bool:
        return self.families is not None and Independent(self.families)._copies_rows()

    def _sequences_in_parts(self, X: Any, lengths: Any, ids: Any) -> bool:
        """A memmap is not cut, as partitions would give the chains other starts."""
        return is_dask(X)

    def _takes_sparse(self) -> bool:
        members = self.families.values() if isinstance(self.families, Mapping) else ()
        return any(isinstance(own, Family) and own._takes_sparse() for own in members)

    def _design(self, table: Table, weights: np.ndarray | None) -> tuple[Chains, Family]:
        if self.families is not None:
            members = dict(Independent(self.families)._members())
        elif self._is_warm(False):
            members = self.families_
        else:
            members = {
                name: default_family(table.select([c]), weights, self._covariance_type)
                for c, name in enumerate(table.names)
            }
        chains = check_chains(self.n_components, len(members), self.parents)
        return chains, Independent(
            {key: OneChain(own, chains.sizes, m) for m, (key, own) in enumerate(members.items())}
        )
