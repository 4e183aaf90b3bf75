"""The contract between a family and the models built on it.

Users implement the public methods in NumPy. Models call the underscored ones, which work on
checked tables and compiled emissions. `Family` derives the second set from the first, and
`CompiledFamily` the first from the second.
"""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone

from pgmcore._arrays import spread_sample
from pgmcore._checks import check_log_potentials, check_non_negative
from pgmcore._kernels import mixture
from pgmcore._kernels.emission import CallbackEmission, Emission
from pgmcore._table import Table, read_table

MOST_PASSES = 200
SOFTENING = 1e-6
MOST_COORDINATES = 32  # for labels and counts, which are projected down to this


@dataclass(frozen=True)
class Setting:
    """What a model tells a family before a fit."""

    n_components: int
    sample_weight: np.ndarray | None = None
    fixed: Collection[str] = ()


class Family(BaseEstimator, ABC):
    """`n_components_` distributions of one kind, over `n_features_in_` columns.

    A subclass implements the five abstract methods. `X` is a float array in which NaN is missing.
    Methods may be called from several threads at once, and only `initialize` and `update` may
    change the family.
    """

    n_components_: int
    n_features_in_: int

    # The share of each row that all components get at the start, so that none begins at a zero.
    _start_blend: ClassVar[float] = 1e-3

    def initialize(self, X: np.ndarray) -> None:
        """Learn what a fit does not change, such as a scale, from a sample of the rows."""

    @abstractmethod
    def log_density(self, X: np.ndarray) -> np.ndarray:
        """The log-density of each row under each component, of shape (n_rows, n_components)."""

    @abstractmethod
    def statistics(self, X: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Sufficient statistics for `weights[row, component]`: an array that adds over rows."""

    @abstractmethod
    def update(self, statistics: np.ndarray) -> bool | None:
        """Set the parameters from summed statistics. Return True to ask for another pass.

        A component may have no weight at all, and must still get valid parameters.
        """

    @abstractmethod
    def sample(self, components: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draw one row from each of the given components."""

    @abstractmethod
    def n_parameters(self) -> int:
        """The number of free parameters in all components."""

    def _fresh(self) -> Self:
        return clone(self)

    def _copy(self) -> Self:
        return copy.deepcopy(self)

    def _takes_sparse(self) -> bool:
        return False

    def _column_names(self) -> Sequence[Hashable] | None:
        """The columns of a family from `from_params`, if it names them."""
        return None

    def _parameter_names(self) -> set[str]:
        """What `fixed=` may name."""
        return set()

    def _prepare(self, table: Table, setting: Setting, previous: Self | None) -> Table:
        """Get ready to fit, from `previous` if that is a warm start. Returns the encoded table."""
        data = self._encode(table)
        if previous is not None:
            self.__dict__.update(previous._copy().__dict__ | self.get_params(deep=False))
        self.n_components_, self.n_features_in_ = setting.n_components, len(table.names)
        self._is_placed = self._is_complete = previous is not None
        sample = data.floats(spread_sample(len(data), setting.sample_weight, 4096)[0])
        if previous is None:
            self.initialize(sample)
        weights = np.ones((len(sample), self.n_components_))
        self._statistics_shape = np.shape(self.statistics(sample, weights))
        return data

    # After `_prepare`: whether start values tell the components apart, and whether all were given.
    _is_placed: bool
    _is_complete: bool

    def _encode(self, table: Table) -> Table:
        """The table as the emission reads it, checked against the family's support."""
        return table.numeric()

    def _emission(self, data: Table) -> Emission:
        def log_density(rows: np.ndarray) -> np.ndarray:
            name, shape = f"{type(self).__name__}.log_density(X)", (len(rows), self.n_components_)
            return check_log_potentials(name, self.log_density(data.floats(rows)), shape)

        def statistics(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
            return np.asarray(self.statistics(data.floats(rows), weights), dtype=float).ravel()

        return CallbackEmission(
            len(data), self.n_components_, self._n_statistics(), log_density, statistics
        )

    def _n_statistics(self) -> int:
        return int(np.prod(getattr(self, "_statistics_shape", 0)))

    def _update(self, statistics: np.ndarray) -> bool:
        return bool(self.update(statistics.reshape(self._statistics_shape)))

    def _has_given_values(self) -> bool:
        return False

    def _settle(self, find_statistics: Callable[[], np.ndarray]) -> bool:
        """Update on the same weights until the family has had enough passes."""
        return any(not self._update(find_statistics()) for _ in range(MOST_PASSES))

    def _start(self, data: Table, weights: np.ndarray) -> None:
        """Fit the parameters that were not given to `weights[row, component]`."""
        if not self._is_complete:
            blend = self._start_blend
            if blend:
                weights = (1 - blend) * weights + blend * weights.mean(axis=1, keepdims=True)
            self._settle(lambda: mixture.accumulate(self._emission(data), weights))

    def _n_coordinates(self) -> int:
        """The most columns that `_coordinates` gives."""
        return self.n_features_in_

    def _coordinates(
        self, data: Table, weights: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """A point for each row, in which similar rows are near: starts come from their clusters."""
        return standardize(data.floats(), weights)

    def _widen(self, table: Table, statistics: np.ndarray) -> np.ndarray:
        """Make room, in the family and in earlier statistics, for what a new batch holds."""
        return statistics

    def _move_unseen(self, earlier: np.ndarray, batch: np.ndarray) -> bool:
        """Move what has no earlier statistics onto a batch. True if the batch must be recounted."""
        return False

    def _soften(self) -> None:
        """Make possible again what a fit to a sample of the rows has ruled out."""

    def _log_prior(self) -> float:
        return 0.0

    def _is_collapsed(self, weights: np.ndarray) -> bool:
        """Whether a component has shrunk onto its rows, so that the likelihood has no bound."""
        return False


class CompiledFamily(Family):
    """A family with a kernel. `_update` rebinds parameter arrays and never writes into them."""

    # The first one tells the components apart. Each `name` has `name_init` and `name_`.
    _parameters: ClassVar[tuple[str, ...]]
    _aliases: Mapping[str, str] = MappingProxyType({})  # what a model calls them instead
    _fixed: frozenset[str] = frozenset()
    _given: frozenset[str] = frozenset()

    def log_density(self, X: ArrayLike) -> np.ndarray:
        emission = self._emission(self._read(X))
        out = np.empty((emission.n_rows, self.n_components_))
        mixture.log_joint(emission, None, out, 0, len(out))
        return out

    def statistics(self, X: ArrayLike, weights: ArrayLike) -> np.ndarray:
        data = self._read(X)
        weights = check_non_negative("weights", weights, (len(data), self.n_components_))
        return mixture.accumulate(self._emission(data), weights)

    def update(self, statistics: ArrayLike) -> bool:
        statistics = np.array(statistics, dtype=np.float64)
        if statistics.shape != (self._n_statistics(),):
            raise ValueError(f"statistics must have shape ({self._n_statistics()},).")
        return self._update(statistics)

    def _read(self, X: ArrayLike) -> Table:
        table = read_table(X)
        if len(table.names) != self.n_features_in_:
            raise ValueError(f"X has {len(table.names)} columns, not {self.n_features_in_}.")
        return self._encode(table)

    def _copy(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__)
        return twin

    def _fresh(self) -> Self:
        return self._copy()  # `_prepare` replaces all fitted state

    def _parameter_names(self) -> set[str]:
        return {self._aliases.get(name, name) for name in self._parameters}

    def _has_given_values(self) -> bool:
        return bool(self._given)

    def _init_name(self, name: str) -> str:
        return f"{self._aliases.get(name, name)}_init"

    def _start_value(self, name: str) -> Any:
        return getattr(self, f"{name}_init")

    def _prepare(self, table: Table, setting: Setting, previous: Self | None) -> Table:
        self.n_components_, self.n_features_in_ = setting.n_components, len(table.names)
        data = self._survey(table, setting.sample_weight, previous)
        given, fixed = set(), set()
        for name in self._parameters:
            value = getattr(previous, f"{name}_") if previous else self._start_value(name)
            if value is not None:
                self._assign(name, value, f"{name}_" if previous else self._init_name(name))
                given.add(name)
            if self._aliases.get(name, name) in setting.fixed:
                if value is None:
                    raise ValueError(
                        f"A fixed parameter needs a value: give {self._init_name(name)}."
                    )
                fixed.add(name)
        self._given, self._fixed = frozenset(given), frozenset(fixed)
        self._is_placed = self._parameters[0] in given
        self._is_complete = len(given) == len(self._parameters)
        return data

    def _survey(self, table: Table, weights: np.ndarray | None, previous: Self | None) -> Table:
        """Check the settings, give all components the same rough parameters, encode the table."""
        raise NotImplementedError

    def _assign(self, name: str, value: Any, argument: str) -> None:
        """Check a parameter and set it. Errors call it `argument`."""
        raise NotImplementedError

    def _start(self, data: Table, weights: np.ndarray) -> None:
        fixed, self._fixed = self._fixed, self._given
        super()._start(data, weights)
        self._fixed = fixed


def check_family(family: object, *, fitted: bool = False) -> Family:
    if not isinstance(family, Family):
        raise ValueError(
            f"family must be an instance of Family, such as Gaussian(); got {family!r}."
        )
    if fitted and not (hasattr(family, "n_components_") and hasattr(family, "n_features_in_")):
        raise ValueError(f"{family!r} has no parameters yet; make it with its from_params.")
    return family


def standardize(points: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Columns of mean zero and variance one, with missing values at zero."""
    missing = np.isnan(points)
    if not missing.any():
        shares = weights / weights.sum()
        points = points - points[0]  # a constant column is then exactly zero
        points -= shares @ points
        variances = shares @ (points * points)
    else:
        totals = np.maximum(weights @ ~missing, np.finfo(float).tiny)
        points = np.where(missing, 0.0, points - np.fmax.reduce(points, axis=0))
        points = np.where(missing, 0.0, points - weights @ points / totals)
        variances = weights @ (points * points) / totals
    points /= np.sqrt(np.where(variances > 0, variances, 1.0))
    return points


def projection(n_columns: int, rng: np.random.Generator) -> np.ndarray:
    """A matrix that roughly keeps distances, with at most `MOST_COORDINATES` columns."""
    if n_columns <= MOST_COORDINATES:
        return np.eye(n_columns)
    return (2.0 * rng.integers(2, size=(n_columns, MOST_COORDINATES)) - 1) / MOST_COORDINATES**0.5
