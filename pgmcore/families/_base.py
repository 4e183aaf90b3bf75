"""The contract between a family and the models built on it.

Users implement the public methods in NumPy. Models call the underscored ones, which work on
checked tables and compiled emissions. `Family` derives the second set from the first, and
`CompiledFamily` the first from the second.
"""

from __future__ import annotations

import copy
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from pgmcore._arrays import ratio, spread_sample
from pgmcore._checks import check_log_potentials
from pgmcore._kernels import mixture
from pgmcore._kernels.emission import CallbackEmission, Emission
from pgmcore._table import SERIAL, Table
from pgmcore._threads import Workers, split
from pgmcore.families._alone import Alone, Setting

SOFTENING = 1e-6
LABELLED_ROWS = 4096  # of each component, in a sample
MOST_COORDINATES = 32  # for labels and counts, which are projected down to this

Guesses: TypeAlias = np.ndarray | list[np.ndarray]  # [column][row]


class Family(Alone, ABC):
    """`n_components_` distributions of one kind, over `n_features_in_` columns.

    A subclass implements the five abstract methods. `X` is a float array in which NaN is missing.
    Methods may be called from several threads at once, and only `initialize` and `update` may
    change the family.
    """

    n_components_: int
    n_features_in_: int

    # The share of each row that all components get at the start, so that none begins at a zero.
    _start_blend: ClassVar[float] = 1e-3
    _most_passes: ClassVar[int] = 200
    _start_passes: ClassVar[int | None] = None  # if a start needs fewer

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
    def draw(self, components: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draw one row from each of the given components."""

    @abstractmethod
    def n_parameters(self) -> int:
        """The number of free parameters in all components."""

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Each column's mean and variance, both of shape (n_components, n_features).

        Defining this says that the columns are independent, and lets models fill in missing cells.
        """
        raise NotImplementedError(f"{type(self).__name__} needs a moments method to fill in cells.")

    def _fresh(self) -> Self:
        return clone(self)

    def _copy(self) -> Self:
        return copy.deepcopy(self)

    def _column_names(self) -> Sequence[Hashable] | None:
        """The columns of a family from `from_params`, if it names them."""
        return self.feature_names_in_.tolist() if "feature_names_in_" in vars(self) else None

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
            return check_log_potentials(name, self._log_density_of(data, rows), shape)

        def statistics(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
            return np.asarray(self.statistics(data.floats(rows), weights), dtype=float).ravel()

        return CallbackEmission(
            len(data), self.n_components_, self._n_statistics(), log_density, statistics
        )

    def _log_densities(self, data: Table) -> np.ndarray:
        emission = self._emission(data)
        out = np.empty((emission.n_rows, self.n_components_))
        mixture.log_joint(emission, None, out, 0, len(out))
        return out

    def _log_density_of(self, data: Table, rows: np.ndarray) -> np.ndarray:
        return self.log_density(data.floats(rows))

    def _n_statistics(self) -> int:
        return int(np.prod(getattr(self, "_statistics_shape", 0)))

    def _update(self, statistics: np.ndarray) -> bool:
        return bool(self.update(statistics.reshape(self._statistics_shape)))

    def _has_given_values(self) -> bool:
        return False

    def _settle(self, find_statistics: Callable[[], np.ndarray], most: int) -> bool:
        """Update on the same weights until the family has had enough passes."""
        return any(not self._update(find_statistics()) for _ in range(most))

    def _start(self, data: Table, weights: np.ndarray) -> None:
        """Fit the parameters that were not given to `weights[row, component]`."""
        if not self._is_complete:
            blend = self._start_blend
            if blend:
                weights = (1 - blend) * weights + blend * weights.mean(axis=1, keepdims=True)
            passes = self._start_passes or self._most_passes
            self._settle(lambda: mixture.accumulate(self._emission(data), weights), passes)

    def _needs_start(self) -> bool:
        """Whether even a fit to known components needs `_start`, to break a symmetry."""
        return False

    def _count(
        self, data: Table, codes: np.ndarray, weights: np.ndarray | None, workers: Workers
    ) -> np.ndarray:
        """The weight of each component, then the statistics, of rows with known components."""
        emission = self._emission(data)
        tasks = split(len(data), 2 + 0.7 * emission.cost, emission.n_statistics)
        return workers.sum(lambda rows: mixture.count(emission, codes, weights, *rows), tasks)

    def _count_as_one(self, data: Table, weights: np.ndarray | None) -> np.ndarray:
        """`_count`, with every row in the first component."""
        return self._count(data, np.zeros(len(data), np.int8), weights, SERIAL)

    def _fit_as_one(self, data: Table, weights: np.ndarray | None) -> Self:
        """A copy with one component, fitted to a table of numbers."""
        family = self._fresh()
        family._prepare(data, Setting(1, weights), None)
        family._fit_counts(lambda: data.total(family._count_as_one, weights))
        return family

    def _fit_labelled(
        self,
        table: Table,
        setting: Setting,
        codes: np.ndarray,
        workers: Workers,
        source: Any = None,
    ) -> tuple[Self, np.ndarray]:
        """A copy fitted to rows with known components, and their `_count`. -1 skips a row.

        If the rows are on Dask, `table` is the digest of their `source`.
        """
        family = self._fresh()
        data = family._prepare(table, setting, None)
        K, weights = setting.n_components, setting.sample_weight
        if family._needs_start():
            if source is not None:
                sample = source.labelled_sample(K)
                data, codes, weights = family._encode(sample.table), sample.known, sample.weights
            rows, memberships = labelled_sample(K, codes, weights)
            family._start(data.take(rows), memberships)
        if source is not None:
            return family, family._fit_counts(lambda: source.count(family))
        return family, family._fit_counts(lambda: family._count(data, codes, weights, workers))

    def _fit_counts(self, count: Callable[[], np.ndarray]) -> np.ndarray:
        """Update from a `_count` until the family has had enough passes. Returns the last."""
        sums = np.empty(0)

        def find_statistics() -> np.ndarray:
            nonlocal sums
            sums = count()
            return sums[self.n_components_ :]

        if not self._settle(find_statistics, self._most_passes):
            warnings.warn(f"{self!r} did not converge.", ConvergenceWarning, stacklevel=5)
        return sums

    def _moments_given(self, data: Table, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's mean and variance under a component, given the rest of its row."""
        means, variances = self.moments()
        return means[k], variances[k]

    def _impute(self, data: Table, shares: np.ndarray) -> tuple[Guesses, np.ndarray]:
        """The best guess for each column, and its expected loss, from `shares[row, component]`.

        For numbers they are the mean and the variance. Only the missing cells' are used.
        """
        holes = np.isnan(data.floats())
        rows, columns = cells = np.divmod(np.flatnonzero(holes), holes.shape[1])

        def in_holes(values: np.ndarray) -> np.ndarray:
            whole = np.broadcast_to(values, holes.shape)
            return whole[0][columns] if values.ndim == 1 else whole[cells]

        means, scatter, seen = np.zeros((3, len(rows)))
        for k, column in enumerate(shares.T):
            share, (own, variances) = column[rows], map(in_holes, self._moments_given(data, k))
            step = (own - means) * ratio(share, seen + share, np.zeros(1))
            scatter += share * np.where(share > 0, variances, 0) + seen * step * (own - means)
            means, seen = means + step, seen + share
        guesses, losses = np.zeros((2, *holes.shape))
        guesses[cells], losses[cells] = means, scatter
        return guesses.T, losses

    def _draw_given(
        self, data: Table, components: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Like `draw`, but given the cells that are present. Only the missing cells' are used."""
        self.moments()  # which promises independent columns
        return self.draw(components, rng)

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

    def _approach(self, earlier: np.ndarray, batch: np.ndarray) -> bool:
        """Step towards the fit to both, if a batch counted this far from it would mislead.

        `earlier` is restated about the new values. True if the batch must be recounted.
        """
        return False

    def _soften(self) -> None:
        """Make possible again what a fit to a sample of the rows has ruled out."""

    def _log_prior(self) -> float:
        return 0.0

    def _use(self, method: str, rng: np.random.Generator | None = None) -> None:
        """Take parameters from the posterior in this way, now and in later updates."""
        if method == "gibbs":
            raise ValueError(
                f"Gibbs sampling needs conjugate families, and {type(self).__name__} is not one. "
                "Use method='variational' or 'map'."
            )

    def _require_exact_posterior(self, data: Table) -> None:
        raise ValueError(
            f"{type(self).__name__} has no conjugate prior, so no marginal likelihood."
        )

    def _is_exchangeable(self) -> bool:
        """Whether the prior is the same under any numbering of the components."""
        return False

    def _completed(self, data: Table, components: np.ndarray, rng: np.random.Generator) -> Table:
        """The rows, with draws in any holes whose statistics would be expectations."""
        return data

    def _named(self, order: np.ndarray) -> dict[str, np.ndarray]:
        """The parameters by name, with their components in this order."""
        return {}

    def _set_named(self, values: Mapping[str, np.ndarray]) -> None:
        """The reverse of `_named`."""

    def _is_collapsed(self, weights: np.ndarray) -> bool:
        """Whether a component has shrunk onto its rows, so that the likelihood has no bound."""
        return False


def check_family(family: object, *, fitted: bool = False) -> Family:
    if not isinstance(family, Family):
        raise ValueError(
            f"family must be an instance of Family, such as Gaussian(); got {family!r}."
        )
    if fitted and not (hasattr(family, "n_components_") and hasattr(family, "n_features_in_")):
        raise ValueError(f"{family!r} has no parameters yet; make it with its from_params.")
    return family


def require_same_form(fitted: Family, given: Family) -> None:
    """Refuse new settings under which a fitted family's statistics would mean something else."""

    def form(family: Family) -> list[object]:
        shaping = ("covariance_type", "kind", "n_components")
        settings = family.get_params().items()
        return [type(family), {key: own for key, own in settings if key.endswith(shaping)}]

    if form(fitted) != form(given):
        raise ValueError(f"partial_fit cannot go from {fitted!r} to {given!r}. Call fit.")


def labelled_sample(
    K: int, codes: np.ndarray, weights: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Some rows of each component, and the weights[row, component] that they stand for."""
    members = [np.flatnonzero(codes == k) for k in range(K)]
    samples = [
        spread_sample(len(m), None if weights is None else weights[m], LABELLED_ROWS)
        for m in members
    ]
    rows = np.concatenate([own[chosen] for own, (chosen, _) in zip(members, samples)])
    memberships = np.zeros((len(rows), K))
    memberships[np.arange(len(rows)), codes[rows]] = np.concatenate([s for _, s in samples])
    return rows, memberships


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
