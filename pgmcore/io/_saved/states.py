"""What each fitted estimator saves beyond its arguments. With `models`, this is format 1.

A model's fields are those of its classes, the most basic first. Loading puts them in that order,
so that each can be checked against the earlier ones. Whatever derives from them is rebuilt.

Saved files must go on opening. A new field must be optional; to rename or change one, raise
`archive.VERSION` and convert the older files there.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from pgmcore._estimator import Estimator
from pgmcore.io._saved.fields import (
    ABSENT,
    Field,
    attribute,
    columns,
    kind,
    labels,
    one_of,
    whole,
)
from pgmcore.io._saved.models import (
    crf,
    discrete_fields,
    factorization,
    factors,
    families,
    gaussian_fields,
    linear,
    mixed,
    mixtures,
    networks,
    parts,
    several_chains,
    statespace,
    structured_chains,
    switching,
    topics,
    trees,
)

COLUMNS: dict[type, list[Field]] = {
    Estimator: [
        attribute("n_features_in_", whole(1)),
        attribute("feature_names_in_", labels(columns), optional=True),
        attribute("_backend", one_of(None, "pandas", "polars", "pyarrow", "modin", "cudf"), True),
        attribute("_sklearn_output_config", kind(dict), optional=True, key="output"),
    ]
}
KINDS = (
    mixtures,
    networks,
    discrete_fields,
    crf,
    parts,
    gaussian_fields,
    statespace,
    trees,
    several_chains,
    structured_chains,
    switching,
    linear,
    mixed,
    factors,
    factorization,
    topics,
)
# Classes that a saved model may hold, and that no package exports.
PRIVATE = [*families.PRIVATE, *trees.PRIVATE, *several_chains.PRIVATE, *switching.PRIVATE]


def fields_of(model: Any) -> Iterator[Field]:
    stages = families.BEFORE, families.PARAMETERS, families.AFTER
    for stage in (COLUMNS, *stages, *(own.MODELS for own in KINDS)):
        for base in reversed(type(model).__mro__):
            yield from stage.get(base, ())


def state_of(model: Any) -> dict[str, Any] | None:
    """None if the model is not fitted."""
    if not hasattr(model, "n_features_in_"):
        return None
    values = {field.key: field.get(model) for field in fields_of(model)}
    return {key: value for key, value in values.items() if value is not ABSENT}


def restore(model: Any, state: dict[str, Any]) -> None:
    for field in fields_of(model):
        if field.key in state:
            field.put(model, state[field.key])
        elif not field.optional:
            raise ValueError(f"it has no {field.key}")
