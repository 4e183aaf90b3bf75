"""What state-space models save."""

from __future__ import annotations

from typing import Any

from pgmcore.io._saved.fields import FLAG, HISTORY, Field, attribute, labels, maybe, whole
from pgmcore.statespace._base import StateSpaceModel
from pgmcore.statespace._system import AXES, make_system


def put_parameters(model: Any, saved: Any) -> None:
    names = [*AXES, "diffuse"]
    if not isinstance(saved, dict) or saved.keys() != set(names):
        raise ValueError(f"parameters must hold exactly {', '.join(names)}")
    model._system = make_system(saved, {"p": model.n_features_in_})


MODELS: dict[type, list[Field]] = {
    StateSpaceModel: [
        Field("parameters", lambda own: own._system.values(), put_parameters),
        attribute("_n_free", whole(), key="n_parameters"),
        attribute("_fitted_with_ids", FLAG, optional=True),
        attribute("_input_names", maybe(labels(lambda own: own._system.n_inputs)), optional=True),
        *HISTORY,
    ]
}
