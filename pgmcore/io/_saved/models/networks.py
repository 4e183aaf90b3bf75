"""What Bayesian networks save."""

from __future__ import annotations

from typing import Any

from pgmcore import network
from pgmcore.io._saved.fields import (
    HISTORY,
    Field,
    attribute,
    columns,
    fitted,
    kind,
    labels,
    maybe,
    read_columns,
)
from pgmcore.network._model import Model
from pgmcore.network._nodes import BaseNode, has_parameters


def put_nodes(model: Any, saved: dict[str, Any]) -> None:
    for node in saved["nodes"]:
        listed = isinstance(getattr(node, "states", []), list)
        if not (isinstance(node, BaseNode) and listed and has_parameters(node)):
            raise ValueError("each node needs its states and parameters")
    model._set(Model(saved["nodes"], saved["fixed"]))


MODELS: dict[type, list[Field]] = {
    network.BayesianNetwork: [
        Field(
            "network",
            lambda own: {"nodes": list(own.nodes_.values()), "fixed": own._model.frozen},
            put_nodes,
        ),
        attribute("_columns", maybe(read_columns)),
        *HISTORY,
    ],
    network.TreeAugmentedNaiveBayes: [
        attribute("network_", fitted(network.BayesianNetwork, lambda own: columns(own) + 1)),
        attribute("target_", kind(str)),
        attribute("classes_", labels(lambda own: len(own.network_.nodes_[own.target_].states))),
        attribute("_columns", read_columns),
    ],
}
