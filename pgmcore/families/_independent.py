"""A family made of families, for tables with mixed columns."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from pgmcore._checks import check_choice, is_whole
from pgmcore._frames import stack_labels
from pgmcore._kernels.emission import Emission, ProductEmission
from pgmcore._table import Table
from pgmcore.families._base import Family, Guesses, Setting, check_family
from pgmcore.families._compiled import CompiledFamily


class Independent(CompiledFamily):
    """Groups of columns that are independent given the component.

    Parameters
    ----------
    families : dict
        From a column, or a tuple of columns, to its family. A column is a name or a position, and
        each must appear once.

    Attributes
    ----------
    families_ : dict
        The fitted families, under the same keys.

    Examples
    --------
    >>> family = Independent({("height", "mass"): Gaussian(), "job": Categorical()})
    """

    _parameters = ()
    _most_passes = 2000

    def __init__(self, families: Mapping[Any, Family]) -> None:
        self.families = families

    @classmethod
    def from_params(cls, families: Mapping[Any, Family]) -> Self:
        """A fitted family from fitted ones. Named columns come in the order of the keys."""
        family = cls(families)
        family.families_ = {
            key: check_family(member, fitted=True)._copy() for key, member in family._members()
        }
        names = [column for key in families for column in columns_of(key)]
        named = not all(map(is_whole, names))
        family._place(names if named else range(len(names)))
        counts = {member.n_components_ for member in family.families_.values()}
        if len(counts) > 1:
            raise ValueError(
                f"The families must have equally many components; got {sorted(counts)}."
            )
        family.n_components_, family.n_features_in_ = counts.pop(), len(names)
        for key, member in family.families_.items():
            if member.n_features_in_ != len(columns_of(key)):
                raise ValueError(f"The family for {key!r} has {member.n_features_in_} columns.")
        return family

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """With `deep`, a member's settings appear as `column__setting`, under its first column."""
        params: dict[str, Any] = {"families": self.families}
        for key, member in self._members() if deep else ():
            params |= {f"{columns_of(key)[0]}__{k}": v for k, v in member.get_params().items()}
        return params

    def set_params(self, **params: Any) -> Self:
        self.families = params.pop("families", self.families)
        members = {str(columns_of(key)[0]): member for key, member in self._members()}
        for name, value in params.items():
            column, _, setting = name.rpartition("__")
            members[check_choice(f"The column in {name!r}", column, members)].set_params(
                **{setting: value}
            )
        return self

    def draw(self, components: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        drawn = (member.draw(components, rng).T for member in self.families_.values())
        return stack_labels(self._in_order(drawn))

    def n_parameters(self) -> int:
        return sum(member.n_parameters() for member in self.families_.values())

    def _members(self) -> Iterator[tuple[Any, Family]]:
        if not isinstance(self.families, Mapping) or not self.families:
            raise ValueError(
                f"families must be a dict from columns to families; got {self.families!r}."
            )
        return ((key, check_family(member)) for key, member in self.families.items())

    def _place(self, names: Sequence[Hashable]) -> None:
        """Find each member's columns."""
        index: dict[Hashable, int] = {c: c for c in range(len(names))}
        index |= {name: c for c, name in enumerate(names)}
        unknown = [name for key in self.families for name in columns_of(key) if name not in index]
        if unknown:
            raise ValueError(f"Independent names column {unknown[0]!r}, but X has {list(names)}.")
        self._positions = [[index[name] for name in columns_of(key)] for key in self.families]
        self._names = None if isinstance(names, range) else list(names)
        uses = np.bincount(np.concatenate(self._positions), minlength=len(names))
        if (uses != 1).any():
            c = int(np.argmax(uses != 1))
            raise ValueError(
                f"Independent needs one family for column {names[c]!r}, not {uses[c]}."
            )

    def _in_order(self, groups: Iterable[Iterable[np.ndarray]]) -> list[np.ndarray]:
        """Each member's columns, as the table has them."""
        columns = [column for group in groups for column in group]
        return [columns[c] for c in np.argsort(np.concatenate(self._positions))]

    def _slices(self, statistics: np.ndarray) -> Iterator[tuple[Family, np.ndarray]]:
        start = 0
        for member in self.families_.values():
            stop = start + member._n_statistics()
            yield member, statistics[start:stop]
            start = stop

    def _encoded(self, X: ArrayLike) -> Table:
        data = super()._encoded(X)
        if self._names and data.backend and list(data.names) != self._names:
            raise ValueError(f"X must have the columns {self._names}; got {list(data.names)}.")
        return data

    def _copy(self) -> Self:
        twin = super()._copy()
        if "families_" in vars(self):
            twin.families_ = {key: member._copy() for key, member in self.families_.items()}
        return twin

    def _takes_sparse(self) -> bool:
        return any(member._takes_sparse() for _, member in self._members())

    def _copies_rows(self) -> bool:
        """Only adjacent columns are a view."""
        return any(
            member._copies_rows()
            or not all(map(is_whole, own := columns_of(key)))
            or (np.diff(own) != 1).any()
            for key, member in self._members()
        )

    def _column_names(self) -> Sequence[Hashable] | None:
        return self._names

    def _parameter_names(self) -> set[str]:
        return {name for _, member in self._members() for name in member._parameter_names()}

    def _prepare(self, table: Table, setting: Setting, previous: Self | None) -> Table:
        self.n_components_, self.n_features_in_ = setting.n_components, len(table.names)
        self.families_ = {key: member._fresh() for key, member in self._members()}
        self._place(table.names)
        if previous and [(key, type(member)) for key, member in previous.families_.items()] != [
            (key, type(member)) for key, member in self.families_.items()
        ]:
            raise ValueError("A warm start needs the same columns and kinds of family as before.")
        table.parts = [
            member._prepare(
                table.select(own), setting, previous.families_[key] if previous else None
            )
            for (key, member), own in zip(self.families_.items(), self._positions)
        ]
        self._is_placed = any(member._is_placed for member in self.families_.values())
        self._is_complete = all(member._is_complete for member in self.families_.values())
        return table

    def _encode(self, table: Table) -> Table:
        members = zip(self.families_.values(), self._positions)
        table.parts = [member._encode(table.select(own)) for member, own in members]
        return table

    def _emission(self, data: Table) -> Emission:
        members = zip(self.families_.values(), data.parts)
        return ProductEmission(tuple(member._emission(part) for member, part in members))

    def _n_statistics(self) -> int:
        return sum(member._n_statistics() for member in self.families_.values())

    def _update(self, statistics: np.ndarray) -> bool:
        return sum(member._update(own) for member, own in self._slices(statistics)) > 0

    def _start(self, data: Table, weights: np.ndarray) -> None:
        for member, part in zip(self.families_.values(), data.parts):
            member._start(part, weights)

    def _n_coordinates(self) -> int:
        return sum(member._n_coordinates() for member in self.families_.values())

    def _coordinates(
        self, data: Table, weights: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        members = zip(self.families_.values(), data.parts)
        return np.hstack([member._coordinates(part, weights, rng) for member, part in members])

    def _widen(self, table: Table, statistics: np.ndarray) -> np.ndarray:
        members = zip(list(self._slices(statistics)), self._positions)
        return np.concatenate([m._widen(table.select(own), s) for (m, s), own in members])

    def _move_unseen(self, earlier: np.ndarray, batch: np.ndarray) -> bool:
        pairs = zip(self._slices(earlier), self._slices(batch))
        return sum(member._move_unseen(old, new) for (member, old), (_, new) in pairs) > 0

    def _approach(self, earlier: np.ndarray, batch: np.ndarray) -> bool:
        pairs = zip(self._slices(earlier), self._slices(batch))
        return sum(member._approach(old, new) for (member, old), (_, new) in pairs) > 0

    def _soften(self) -> None:
        for member in self.families_.values():
            member._soften()

    def _has_given_values(self) -> bool:
        return any(member._has_given_values() for member in self.families_.values())

    def _log_prior(self) -> float:
        return sum(member._log_prior() for member in self.families_.values())

    def _needs_start(self) -> bool:
        return any(member._needs_start() for member in self.families_.values())

    def _use(self, method: str, rng: np.random.Generator | None = None) -> None:
        for member in self.families_.values():
            member._use(method, rng)

    def _require_exact_posterior(self, data: Table) -> None:
        for member, part in zip(self.families_.values(), data.parts):
            member._require_exact_posterior(part)

    def _is_exchangeable(self) -> bool:
        return all(member._is_exchangeable() for member in self.families_.values())

    def _completed(self, data: Table, components: np.ndarray, rng: np.random.Generator) -> Table:
        filled, members = Table(data.values), zip(self.families_.values(), data.parts)
        filled.parts = [member._completed(part, components, rng) for member, part in members]
        return filled

    def _named(self, order: np.ndarray) -> dict[str, np.ndarray]:
        return {
            f"{columns_of(key)[0]}.{name}": value
            for key, member in self.families_.items()
            for name, value in member._named(order).items()
        }

    def _set_named(self, values: Mapping[str, np.ndarray]) -> None:
        for key, member in self.families_.items():
            names = member._named(np.arange(self.n_components_))
            member._set_named({name: values[f"{columns_of(key)[0]}.{name}"] for name in names})

    def _impute(self, data: Table, shares: np.ndarray) -> tuple[Guesses, np.ndarray]:
        found = [
            member._impute(part, shares)
            for member, part in zip(self.families_.values(), data.parts)
        ]
        losses = np.array(self._in_order(own.T for _, own in found)).T
        return self._in_order(guesses for guesses, _ in found), losses

    def _draw_given(
        self, data: Table, components: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        members = zip(self.families_.values(), data.parts)
        return stack_labels(
            self._in_order(m._draw_given(part, components, rng).T for m, part in members)
        )

    def _entropy(self) -> np.ndarray:
        return np.sum([member.entropy() for member in self.families_.values()], axis=0)

    def _kl_divergence(self, other: Self) -> np.ndarray | None:
        if self._positions != other._positions:
            return None
        pairs = zip(self.families_.values(), other.families_.values())
        return np.sum([ours.kl_divergence(theirs) for ours, theirs in pairs], axis=0)

    def _is_collapsed(self, weights: np.ndarray) -> bool:
        return any(member._is_collapsed(weights) for member in self.families_.values())


def columns_of(key: Any) -> tuple:
    return tuple(key) if isinstance(key, tuple | range) else (key,)
