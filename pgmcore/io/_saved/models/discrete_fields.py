"""What the fields over discrete columns save."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pgmcore._categories import check_categories
from pgmcore._checks import check_finite, check_log_potentials
from pgmcore.io._saved.fields import HISTORY, Field, attribute, columns, labels, one_of
from pgmcore.mrf import FeatureField, RestrictedBoltzmannMachine
from pgmcore.mrf._base import DiscreteField
from pgmcore.mrf._boltzmann import Layers
from pgmcore.mrf._cliques import Cliques, read_features
from pgmcore.mrf._field import BaseField
from pgmcore.mrf._general import join_variables
from pgmcore.mrf._layout import Layout, check_edges


def get_columns(model: Any) -> dict[str, Any]:
    names = list(model._flat.variables.names)[: model.n_features_in_]
    return {"names": names, "categories": model.categories_}


def check_columns(model: Any, saved: dict[str, Any]) -> tuple[Sequence[Hashable], list[np.ndarray]]:
    names = labels(columns)(model, "names", saved["names"])
    if len(saved["categories"]) != len(names):
        raise ValueError("each column needs its categories")
    return names, check_categories(saved["categories"], len(names))


def get_potentials(model: Any) -> dict[str, Any]:
    return {
        "names": model._flat.variables.names,
        "categories": model.categories_,
        "edges": model.edges_,
        "potentials": np.concatenate([*model.unary_, *map(np.ravel, model.pairwise_)]),
    }


def put_potentials(model: Any, saved: dict[str, Any]) -> None:
    names, categories = check_columns(model, saved)
    edges = check_edges(np.asarray(saved["edges"]), range(len(names)))
    sizes = np.array([len(own) for own in categories])
    size = sizes.sum() + sizes[edges].prod(axis=1).sum()
    potentials = check_log_potentials("potentials", saved["potentials"], (size,))
    layout = Layout(names, categories, edges)
    model._set(layout, categories, layout.graph.with_potentials(potentials))


def get_features(model: Any) -> dict[str, Any]:
    variables = model._flat.variables
    hidden = range(model.n_features_in_, len(variables))
    return get_columns(model) | {
        "hidden": {variables.names[v]: list(variables.states(v)) for v in hidden},
        "features": [
            [cliques.tolist(), None if values is None else np.array(values)]
            for cliques, values in model._cliques.features
        ],
        "weights": model._weights,
    }


def put_features(model: Any, saved: dict[str, Any]) -> None:
    names, categories = check_columns(model, saved)
    variables = join_variables(names, categories, saved["hidden"])
    by_position = replace(variables, names=range(len(variables)))
    cliques = Cliques(variables, read_features(list(saved["features"]), by_position))
    model._keep(cliques, categories, check_finite("weights", saved["weights"], (cliques.size,)))


def get_layers(model: Any) -> dict[str, Any]:
    return get_columns(model) | dict(zip(("visible", "hidden", "components"), model._parts()))


def put_layers(model: Any, saved: dict[str, Any]) -> None:
    names, categories = check_columns(model, saved)
    visible = check_finite("visible", saved["visible"], (len(names),))
    hidden = check_finite("hidden", saved["hidden"], (None,))
    components = check_finite("components", saved["components"], (len(hidden), len(names)))
    weights = np.concatenate([visible, hidden, components.ravel()])
    model._keep(Layers(names, categories, len(hidden)), categories, weights)


FIT = [attribute("method_", one_of("likelihood", "pseudolikelihood"), optional=True), *HISTORY]
MODELS: dict[type, list[Field]] = {
    DiscreteField: [
        attribute("inference_", one_of(None, "exact", "bethe", "persistent", "engine"), True)
    ],
    BaseField: [Field("graph", get_potentials, put_potentials), *FIT],
    FeatureField: [Field("field", get_features, put_features), *FIT],
    RestrictedBoltzmannMachine: [Field("layers", get_layers, put_layers), *FIT],
}
