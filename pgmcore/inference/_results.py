"""What engines return."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from typing import TypeVar

import numpy as np

from pgmcore.graph._variables import Variables

Value = TypeVar("Value")
SHOWN = 40  # variables in a printed result


@dataclass(frozen=True, eq=False, repr=False)
class ByVariable(Mapping[Hashable, Value]):
    _variables: Variables

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._variables.names)

    def __len__(self) -> int:
        return len(self._variables)

    def _index(self, variable: Hashable) -> int:
        try:
            return self._variables.index(variable)
        except ValueError as error:
            raise KeyError(*error.args) from None


@dataclass(frozen=True, eq=False, repr=False)
class Beliefs(ByVariable[np.ndarray]):
    """`beliefs[variable]` is the variable's marginal distribution, in the order of its states.

    Attributes
    ----------
    log_partition : float or None
        The logarithm of the total weight that agrees with the evidence. For a normalised model
        that is log P(evidence). A sampler gives None.
    exact : bool
    converged : bool
    n_iter : int
    """

    _marginals: np.ndarray
    log_partition: float | None
    exact: bool
    converged: bool
    n_iter: int

    def __getitem__(self, variable: Hashable) -> np.ndarray:
        return self._variables.own(self._marginals, self._index(variable))

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Beliefs)
            and list(self) == list(other)
            and np.array_equal(self._marginals, other._marginals)
        )

    def to_array(self) -> np.ndarray:
        """All marginals as [variable, state]. Smaller variables are padded with zeros."""
        return self._variables.spread(self._marginals)

    def __repr__(self) -> str:
        names = list(islice(self, SHOWN))
        width = max((len(str(name)) for name in names), default=0)
        lines = [f"Beliefs ({'exact' if self.exact else 'approximate'}"]
        lines[0] += ")" if self.converged else ", not converged)"
        lines += [f"  {name!s:{width}}  {self._describe(name)}" for name in names]
        return "\n".join(lines + [f"  and {len(self) - SHOWN} more"] * (len(self) > SHOWN))

    def _describe(self, variable: Hashable) -> str:
        pairs = zip(self._variables.states(self._index(variable)), self[variable])
        return "  ".join(f"{state}: {value:.4f}" for state, value in islice(pairs, SHOWN))

    def _only(self, wanted: np.ndarray) -> Beliefs:
        if (variables := self._variables.subset(wanted)) is self._variables:
            return self
        marginals = self._marginals[self._variables.places(wanted)]
        return replace(self, _variables=variables, _marginals=marginals)


@dataclass(frozen=True, eq=False, repr=False)
class Assignment(ByVariable[Hashable]):
    """`assignment[variable]` is the variable's state.

    Attributes
    ----------
    log_weight : float
        The sum of the log-potentials, soft evidence included.
    exact : bool
        Whether this is sure to be a most probable assignment.
    """

    _codes: np.ndarray
    log_weight: float
    exact: bool

    def __getitem__(self, variable: Hashable) -> Hashable:
        v = self._index(variable)
        return self._variables.states(v)[self._codes[v]]

    def to_array(self) -> np.ndarray:
        """Each variable's state number."""
        return self._codes.astype(np.intp)

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.to_array(), dtype)

    def __repr__(self) -> str:
        more = f" and {len(self) - SHOWN} more" * (len(self) > SHOWN)
        return f"Assignment({dict(islice(self.items(), SHOWN))}{more})"
