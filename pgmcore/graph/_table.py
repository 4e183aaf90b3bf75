"""Small tables whose axes and states are matched by name."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from itertools import islice, product
from math import prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import entr, rel_entr

from pgmcore._arrays import ratio
from pgmcore._categories import check_states, show
from pgmcore._checks import check_non_negative
from pgmcore.exceptions import ImpossibleEvidenceError, IntractableError

MOST_CELLS = 100_000_000


def check_cells(sizes: Iterable[int], what: str) -> int:
    cells = prod(map(float, sizes))
    if cells > MOST_CELLS:
        raise IntractableError(f"{what} would have {cells:.3g} cells; the limit is {MOST_CELLS:,}.")
    return int(cells)


def by_label(values: Any, states: Iterable[Hashable]) -> Any:
    """A pandas Series or frame as a dict by its index, unless that only counts the rows.

    Anything else is returned as it is.
    """
    if not hasattr(values, "iloc"):
        return values
    labels = values.index.tolist()
    if labels == list(range(len(labels))) and not set(labels) <= set(states):
        return values
    return dict(values.iterrows() if values.ndim == 2 else values.items())


class Table:
    """Non-negative values over some discrete variables. Information is in nats.

    Parameters
    ----------
    states : dict
        From each variable, in the order of the axes, to its states or their number.
    values : array-like

    Examples
    --------
    >>> joint = Table({"a": 2}, [0.3, 0.7]) * Table({"a": 2, "b": ["x", "y"]}, [[1, 0], [0.5, 0.5]])
    >>> joint.conditional({"b": "x"}).values
    array([0.46153846, 0.53846154])
    """

    def __init__(self, states: Mapping[Any, Any], values: ArrayLike) -> None:
        if not isinstance(states, Mapping):
            raise ValueError(f"states must be a dict from each name to its states; got {states!r}.")
        self.states = {name: check_states(name, own) for name, own in states.items()}
        self.values = check_non_negative("values", values, tuple(map(len, self.states.values())))

    @property
    def variables(self) -> list[Hashable]:
        return list(self.states)

    def __getitem__(self, assignment: Mapping[Any, Any]) -> float:
        """The value at a state of every variable."""
        return self.values[tuple(self._code(name, assignment[name]) for name in self.states)].item()

    def __repr__(self) -> str:
        cells = islice(zip(product(*self.states.values()), self.values.flat), 64)
        rows = [
            [*map(str, self.states), ""],
            *([*map(str, states), f"{value:.6g}"] for states, value in cells),
        ]
        widths = [max(map(len, column)) for column in zip(*rows)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        return "\n".join(lines + ["..."] * (self.values.size > 64))

    def __mul__(self, other: Table) -> Table:
        states = self.states | {
            name: own for name, own in other.states.items() if name not in self.states
        }
        check_cells(map(len, states.values()), "The product")
        return Table(states, self.arrange(states) * other.arrange(states))

    def arrange(self, states: Mapping[Any, Any]) -> np.ndarray:
        """The values with these axes and orders of states. An axis that it lacks has length one."""
        values = self.values
        for axis, (name, own) in enumerate(self.states.items()):
            if name not in states or set(own) != set(states[name]):
                wanted = show(states[name]) if name in states else "no such variable"
                raise ValueError(
                    f"A table gives {name!r} the states {show(own)}; expected {wanted}."
                )
            values = values.take([own.index(state) for state in states[name]], axis)
        order = [self.variables.index(name) for name in states if name in self.states]
        return values.transpose(order).reshape(
            [len(own) if name in self.states else 1 for name, own in states.items()]
        )

    def normalize(self) -> Table:
        if not self.values.any():
            raise ImpossibleEvidenceError("The table is all zeros, so it is no distribution.")
        scaled = self.values / self.values.max()
        return Table(self.states, scaled / scaled.sum())

    def marginal(self, *variables: Hashable) -> Table:
        """Sum out all other variables."""
        kept = {name: self._states_of(name) for name in variables}
        values = self.arrange(kept | self.states)
        return Table(kept, values.sum(axis=tuple(range(len(kept), values.ndim))))

    def conditional(self, given: Mapping[Any, Any] | Iterable[Hashable]) -> Table:
        """The distribution of the rest, given a dict of states or each state of some variables.

        In the second form, a combination of probability zero gets zeros.
        """
        if not isinstance(given, Mapping):
            totals = self.marginal(*([given] if isinstance(given, str) else given)).arrange(
                self.states
            )
            return Table(self.states, ratio(self.values, totals, np.zeros(())))
        codes = {name: self._code(name, state) for name, state in given.items()}
        values = self.values[tuple(codes.get(name, slice(None)) for name in self.states)]
        if not values.any():
            raise ImpossibleEvidenceError(f"The evidence {dict(given)} has probability zero.")
        return Table(
            {n: own for n, own in self.states.items() if n not in given}, values
        ).normalize()

    def entropy(self, *variables: Hashable) -> float:
        """The entropy of these variables, or of all."""
        return float(
            entr((self.marginal(*variables) if variables else self).normalize().values).sum()
        )

    def mutual_information(
        self, first: Hashable, second: Hashable, given: Iterable[Hashable] = ()
    ) -> float:
        rest = [given] if isinstance(given, str) else list(given)
        apart = self.entropy(first, *rest) + self.entropy(second, *rest)
        return max(apart - self.entropy(first, second, *rest) - self.marginal(*rest).entropy(), 0.0)

    def kl_divergence(self, other: Table) -> float:
        """KL(self || other), over the same variables."""
        if self.states.keys() != other.states.keys():
            raise ValueError(
                f"The tables have different variables: {self.variables} and {other.variables}."
            )
        return float(
            rel_entr(self.normalize().values, other.normalize().arrange(self.states)).sum()
        )

    def _states_of(self, name: Hashable) -> list[Hashable]:
        if name not in self.states:
            raise ValueError(f"The table has no variable {name!r}. It has {show(self.variables)}.")
        return self.states[name]

    def _code(self, name: Hashable, state: Hashable) -> int:
        if state not in (states := self._states_of(name)):
            raise ValueError(f"{name!r} has no state {state!r}. It has {show(states)}.")
        return states.index(state)
