"""What the models of parts save. `ImageSegmenter` has only an EM estimator's."""

from __future__ import annotations

from typing import Any

from pgmcore._checks import check_integer
from pgmcore.families import Gaussian
from pgmcore.io._saved.fields import Field, attribute, columns, fitted
from pgmcore.mrf._parts import BaseParts, check_root


def read_n_parts(model: Any, key: str, saved: Any) -> int:
    if columns(model) % check_integer(key, saved, 2):
        raise ValueError(f"{key} must divide the {columns(model)} coordinates")
    return saved


def n_offsets(model: Any) -> int:
    return columns(model) - columns(model) // model.n_parts_


def read_family(model: Any, key: str, saved: Any) -> Gaussian:
    family = fitted(Gaussian, n_offsets, lambda _: 1)(model, key, saved)
    if family.covariance_type != model._covariance_type:
        raise ValueError(f"{key} must have {model._covariance_type} covariances")
    return family


MODELS: dict[type, list[Field]] = {
    BaseParts: [
        attribute("n_parts_", read_n_parts),
        attribute("root_", lambda own, _, saved: check_root(saved, own.n_parts_)),
        attribute("family_", read_family),
    ]
}
