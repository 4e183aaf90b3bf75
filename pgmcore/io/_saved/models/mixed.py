"""What `LinearMixedModel` saves."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np

from pgmcore._checks import check_finite, check_indices, check_integer
from pgmcore.io._saved.fields import (
    FLAG,
    NUMBER,
    Field,
    attribute,
    columns,
    kind,
    labels,
    numbers,
    one_of,
    whole,
)
from pgmcore.io._saved.models.linear import POSITIVE
from pgmcore.linear import LinearMixedModel
from pgmcore.linear._design import Design, Grouping
from pgmcore.linear._mixed_fit import Effects


def get_design(model: Any) -> dict[str, Any]:
    return vars(model._design) | {"groupings": [vars(own) for own in model._design.groupings]}


def put_design(model: Any, saved: Any) -> None:
    def positions(values: Any) -> list[int]:
        return [check_integer("a column", own, 0, columns(model) - 1) for own in values]

    def distinct(key: str, values: Any) -> np.ndarray:
        return labels()(model, key, kind(np.ndarray)(model, key, values))

    groupings = [
        Grouping(
            kind(Hashable)(model, "name", own["name"]),
            positions(labels()(model, "columns", own["columns"])),
            positions(own["slopes"]),
            distinct("levels", own["levels"]),
        )
        for own in saved["groupings"]
    ]
    categories = {
        c: distinct("categories", saved["categories"][c]) for c in positions(saved["categories"])
    }
    model._design = Design(positions(saved["fixed"]), groupings, categories)


def put_effects(model: Any, saved: Any) -> None:
    width, shapes = model._design.width(model._design.fixed), model._design.shapes()
    size, root = sum(n * k for n, k in shapes), check_finite("root", saved["root"], (width, None))
    entries = numbers("n")(model, "entries", saved["entries"])
    places = check_indices("places", saved["places"], 0, size - 1)
    if places.shape != (2, len(entries)):
        raise ValueError("each entry needs a row and a column")
    pairs = zip(saved["roots"], shapes, strict=True)
    model._effects = Effects(
        check_finite("centre", saved["centre"], (width,)),
        root,
        [check_finite("roots", own, (k, k)) for own, (_, k) in pairs],
        check_finite("means", saved["means"], (size,)),
        check_finite("coupling", saved["coupling"], (size, root.shape[1])),
        places,
        entries,
    )


MODELS: dict[type, list[Field]] = {
    LinearMixedModel: [
        Field("design", get_design, put_design),
        Field("effects", lambda own: vars(own._effects), put_effects),
        attribute("intercept_", NUMBER),
        attribute("coef_", numbers(lambda own: (len(own._effects.centre) - 1,))),
        attribute("noise_variance_", POSITIVE),
        attribute("method_", one_of("REML", "ML")),
        attribute("deviance_", NUMBER),
        attribute("n_samples_", POSITIVE),
        attribute("n_parameters_", whole(1)),
        attribute("n_iter_", whole()),
        attribute("converged_", FLAG),
    ]
}
