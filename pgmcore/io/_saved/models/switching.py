"""What `CovariateHMM` and `AutoregressiveHMM` save."""

from typing import Any

import numpy as np

from pgmcore import hmm
from pgmcore.families._autoregression import Autoregression
from pgmcore.families._gate import Gate, Overlapping
from pgmcore.families._transitions import TransitionGates
from pgmcore.io._saved.fields import FLAG, Field, attribute, columns, fitted, kind, numbers
from pgmcore.io._saved.models.families import TINY, step


def read_allowed(family: Any, key: str, allowed: Any) -> np.ndarray:
    allowed = numbers("KK", 0)(family, key, allowed) > 0
    if not allowed.any(axis=1).all():
        raise ValueError("each state needs a move that is allowed")
    return allowed


def read_gates(family: Any, key: str, gates: Any) -> dict[int, Gate]:
    ways = family.allowed_.sum(axis=1)
    if list(kind(dict)(family, key, gates)) != np.flatnonzero(ways > 1).tolist():
        raise ValueError("each state with a choice of moves needs a gate")
    for i, gate in gates.items():
        fitted(Gate, columns, lambda _, i=i: ways[i])(family, f"gate {i}", gate)
    return gates


def check_members(model: Any, _: None) -> None:
    members = list(kind(Overlapping)(model, "family", model.family_).families_.values())
    if len(members) != 2 or not isinstance(members[0], TransitionGates):
        raise ValueError("the family must be one of transitions and emissions")
    if sorted(np.concatenate(model.family_._positions)) != list(range(columns(model))):
        raise ValueError("each column must be either a covariate or emitted")


def check_autoregression(model: Any, _: None) -> None:
    kind(Autoregression)(model, "family", model.family_)


MODELS: dict[type, list[Field]] = {
    TransitionGates: [attribute("allowed_", read_allowed), attribute("gates_", read_gates)],
    Autoregression: [
        step("settings", "_check_size"),
        attribute("_centre", numbers("D")),
        attribute("_spreads", numbers("D", TINY)),
        attribute("_is_floored", FLAG, optional=True),
    ],
    hmm.CovariateHMM: [Field("members", lambda _: None, check_members)],
    hmm.AutoregressiveHMM: [
        Field("form", lambda _: None, check_autoregression),
        attribute("_is_stationary", FLAG),
    ],
}
PRIVATE: list[type] = [Autoregression, TransitionGates]
