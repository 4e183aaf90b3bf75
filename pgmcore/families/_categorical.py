"""The categorical family."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import entr, rel_entr

from pgmcore._arrays import log, offsets_of, ratio, read_only
from pgmcore._categories import check_categories, encode, find_categories, merge_categories, runs_of
from pgmcore._checks import check_indices, check_probabilities, check_real, check_shape
from pgmcore._frames import stack_labels
from pgmcore._kernels.discrete import choose
from pgmcore._kernels.emission import Emission
from pgmcore._kernels.lookup import CategoricalEmission
from pgmcore._table import Table
from pgmcore.families._base import MOST_COORDINATES, SOFTENING, Guesses, projection
from pgmcore.families._conjugate import ConjugateFamily
from pgmcore.families._laws import Simplices, spread_to
from pgmcore.priors import Dirichlet

MOST_CELLS = 200_000_000


class Categorical(ConjugateFamily):
    """Independent columns of labels: text, booleans, a frame's categories or whole numbers.

    Parameters
    ----------
    alpha : float
        A pseudo-count for each category. The default only keeps unseen ones possible.
    prior : Dirichlet, optional
        In place of `alpha`. For several columns its concentration may be a list with an entry for
        each, as the posterior's is.
    categories : list of array-like, optional
        Each column's categories, or one list for all. The default is those that a frame declares,
        else those seen.
    min_categories : int or array-like of shape (D,), optional
        Read numbers as codes from zero, with at least this many, whether all are seen or not.
    probabilities_init : list of array-like of shape (K, n_categories), optional
        One for each column. For a single column, the array alone will do.

    Attributes
    ----------
    categories_ : list of ndarray
    probabilities_ : list of ndarray of shape (K, n_categories)
    """

    _parameters = ("probabilities",)
    _prior_type = Dirichlet
    _start_blend = 0.2

    def __init__(
        self,
        alpha: float = 1e-6,
        *,
        prior: Dirichlet | None = None,
        categories: Any = None,
        min_categories: int | ArrayLike | None = None,
        probabilities_init: Any = None,
    ) -> None:
        self.alpha = alpha
        self.prior = prior
        self.categories = categories
        self.min_categories = min_categories
        self.probabilities_init = probabilities_init

    @classmethod
    def from_params(cls, probabilities: Any, categories: Any = None) -> Self:
        """A fitted family with these parameters. The default categories are 0, 1, and so on."""
        family = cls(categories=categories, probabilities_init=probabilities)
        tables = as_tables(probabilities, "probabilities")
        family.n_components_, family.n_features_in_ = len(tables[0]), len(tables)
        declared = [np.arange(table.shape[1]) for table in tables]
        family._set_categories(
            check_categories(declared if categories is None else categories, len(tables))
        )
        family._assign("probabilities", tables, "probabilities")
        return family

    @property
    def probabilities_(self) -> list[np.ndarray]:
        return self._by_column(read_only(self._probabilities))

    @probabilities_.setter
    def probabilities_(self, value: Any) -> None:
        self._assign("probabilities", value, "probabilities_")

    def draw(self, components: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        components = np.asarray(components, dtype=np.intp)
        return stack_labels(
            [
                categories[choose(table, components, rng.random(len(components)))]
                for categories, table in zip(self.categories_, self.probabilities_)
            ]
        )

    def n_parameters(self) -> int:
        free = len(self._probabilities) - self.n_features_in_
        return 0 if self._fixed else self.n_components_ * free

    # Inside, the columns' tables are stacked as [category, component].

    def _by_column(self, stacked: np.ndarray) -> list[np.ndarray]:
        stacked = stacked.reshape(-1, self.n_components_)
        return [table.T for table in np.split(stacked, self._offsets[1:-1])]

    def _set(self, probabilities: np.ndarray) -> None:
        self._probabilities, self._logs = probabilities, log(probabilities)

    def _set_categories(self, categories: list[np.ndarray]) -> None:
        sizes = np.array([len(column) for column in categories])
        if (cells := sizes.sum() * self.n_components_) > MOST_CELLS:
            raise ValueError(
                f"The categories need {cells:,} parameters; the limit is {MOST_CELLS:,}."
            )
        self.categories_, self._sizes, self._offsets = categories, sizes, offsets_of(sizes)
        self._runs = runs_of(categories, shifted=True)
        self._set(np.repeat(1 / sizes, sizes)[:, None].repeat(self.n_components_, axis=1))

    def _assign(self, name: str, value: Any, argument: str) -> None:
        tables = as_tables(value, argument)
        if len(tables) != self.n_features_in_:
            raise ValueError(
                f"{argument} has {len(tables)} tables for {self.n_features_in_} columns."
            )
        names = [f"{argument}[{c}]" for c in range(len(tables))] if tables[1:] else [argument]
        shapes = [(self.n_components_, size) for size in self._sizes.tolist()]
        self._set(np.concatenate([t.T for t in map(check_probabilities, names, tables, shapes)]))

    def _find_categories(self, table: Table, weights: np.ndarray | None) -> list[np.ndarray]:
        D = self.n_features_in_
        if self.categories is not None:
            return check_categories(self.categories, D)
        if self.min_categories is None:
            table.require_whole("Without categories=, Categorical")
            return find_categories(table, weights)
        least = check_indices("min_categories", self.min_categories, 1, MOST_CELLS)
        if least.shape not in ((), (D,)):
            raise ValueError(f"min_categories must be one number or {D}; got shape {least.shape}.")
        return find_categories(table, weights, np.broadcast_to(least, D))

    def _survey(self, table: Table, weights: np.ndarray | None, previous: Self | None) -> Table:
        check_real("alpha", self.alpha)
        table = table.dense()
        categories = previous.categories_ if previous else self._find_categories(table, weights)
        if self.probabilities_init is not None and self.categories is None and not previous:
            # A start says how many codes there are, even if some are never seen.
            for c, start in enumerate(
                as_tables(self.probabilities_init, self._init_name("probabilities"))
            ):
                if c >= len(categories) or c in table.labels:
                    continue
                if self.min_categories is not None or start.shape[1] != len(categories[c]):
                    categories[c] = np.arange(start.shape[1])
        self._set_categories(categories)
        return encode(table, categories, weights, runs=self._runs)

    def _copies_rows(self) -> bool:
        """Values that are not their own codes are recoded."""
        return True

    def _encode(self, table: Table) -> Table:
        return encode(table.dense(), self.categories_, runs=self._runs)

    def _emission(self, data: Table) -> Emission:
        firsts = np.zeros(self.n_features_in_, np.intp) if data.firsts is None else data.firsts
        return CategoricalEmission(data.columns, self._logs, self._offsets, firsts)

    def _n_statistics(self) -> int:
        return self._probabilities.size

    def _maximize(self, statistics: np.ndarray) -> bool:
        if not self._fixed:
            counts = statistics.reshape(self._probabilities.shape) + self.alpha
            totals = np.add.reduceat(counts, self._offsets[:-1])
            totals = totals.repeat(self._sizes, axis=0) if len(totals) > 1 else totals
            self._set(ratio(counts, totals, self._probabilities))
        return False

    def _widen(self, table: Table, statistics: np.ndarray) -> np.ndarray:
        before, counts = self.categories_, self._by_column(statistics)
        table = table.dense()
        blank = np.flatnonzero(table.highest() == -np.inf).tolist()
        table = Table(table.values, table.names, table.labels | {c: before[c] for c in blank})
        merged = list(map(merge_categories, before, self._find_categories(table, None)))
        if all(positions == list(range(len(own))) for own, positions in merged):
            return statistics
        self._set_categories([categories for categories, _ in merged])
        self._prior = self._prior and self._law(self._chosen_prior(), table, None)
        widened = np.zeros_like(self._probabilities)
        for new, old, (_, positions) in zip(self._by_column(widened), counts, merged):
            new[:, positions] = old
        self._update(widened.ravel())
        self._soften()
        return widened.ravel()

    def _soften(self) -> None:
        if not self._given:
            uniform = np.repeat(1 / self._sizes, self._sizes)[:, None]
            self._set((1 - SOFTENING) * self._probabilities + SOFTENING * uniform)

    def _smoothing(self) -> float:
        return self.alpha * float(np.add.reduce(np.maximum(self._logs, -745), None))

    def _law(self, prior: Dirichlet, data: Table, weights: np.ndarray | None) -> Simplices:
        given, K, D = prior.concentration, self.n_components_, self.n_features_in_
        by_column = isinstance(given, list | tuple) and len(given) == D and np.ndim(given[0]) > 0
        tables = [
            spread_to("concentration", own, (K, size)).T
            for own, size in zip(given if by_column else [given] * D, self._sizes.tolist())
        ]
        return Simplices(np.concatenate(tables), self._offsets)

    def _describe(self, law: Simplices) -> Dirichlet:
        tables = self._by_column(law.concentration)
        return Dirichlet(tables if tables[1:] else tables[0])

    def _condition(self, statistics: np.ndarray) -> tuple[Simplices, bool]:
        return self._prior.after(statistics.reshape(self._logs.shape)), False

    def _take(self, estimate: tuple[np.ndarray, np.ndarray]) -> None:
        self._probabilities, self._logs = estimate

    def _point(self) -> np.ndarray:
        return self._logs

    def _value_names(self) -> list[str]:
        D = self.n_features_in_
        return [f"probabilities.{c}" for c in range(D)] if D > 1 else ["probabilities"]

    def _named(self, order: np.ndarray) -> dict[str, np.ndarray]:
        return dict(zip(self._value_names(), self._by_column(self._probabilities[:, order])))

    def _set_named(self, values: Mapping[str, np.ndarray]) -> None:
        self.probabilities_ = [values[name] for name in self._value_names()]

    def _impute(self, data: Table, shares: np.ndarray) -> tuple[Guesses, np.ndarray]:
        """The most probable categories, and the chances that they are wrong."""
        guesses, losses = [], np.empty((len(shares), self.n_features_in_))
        for c, table in enumerate(self.probabilities_):
            chances = shares @ table
            guesses.append(self.categories_[c][chances.argmax(axis=1)])
            losses[:, c] = np.maximum(1 - chances.max(axis=1), 0)
        return guesses, losses

    def _draw_given(
        self, data: Table, components: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        return self.draw(components, rng)

    def _entropy(self) -> np.ndarray:
        return entr(self._probabilities).sum(axis=0)

    def _kl_divergence(self, other: Self) -> np.ndarray:
        """Categories are matched by value. One that `other` lacks is impossible there."""
        total = np.zeros(self.n_components_)
        pairs = zip(self.categories_, self.probabilities_, other.categories_, other.probabilities_)
        for ours, table, theirs, rival in pairs:
            places = {label: j for j, label in enumerate(theirs.tolist())}
            rival = np.pad(rival, ((0, 0), (0, 1)))[:, [places.get(c, -1) for c in ours.tolist()]]
            total += rel_entr(table, rival).sum(axis=1)
        return total

    def _n_coordinates(self) -> int:
        return min(len(self._probabilities), MOST_COORDINATES)

    def _coordinates(
        self, data: Table, weights: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        corners = 2**0.5 * projection(len(self._probabilities), rng)
        points = np.zeros((len(data), corners.shape[1]))
        for codes, own in zip(
            (data.floats() - (0 if data.firsts is None else data.firsts)).T,
            np.split(corners, self._offsets[1:-1]),
        ):
            points += np.vstack([own, own.mean(axis=0)])[
                np.nan_to_num(codes, nan=-1).astype(np.intp)
            ]
        return points


def as_tables(value: Any, name: str) -> list[np.ndarray]:
    """A list of (K, n_categories) arrays, from such a list or from one array."""
    nested = (
        isinstance(value, list | tuple | np.ndarray)
        and np.size(value[:1])
        and np.ndim(value[0]) == 2
    )
    return [check_shape(name, table, (None, None)) for table in (value if nested else [value])]
