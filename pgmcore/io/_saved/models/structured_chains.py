"""What semi-Markov, graph and profile models save."""

from __future__ import annotations

from typing import Any

import numpy as np

from pgmcore._checks import check_probabilities
from pgmcore.families import Categorical
from pgmcore.hmm import GraphHMM, ProfileHMM, SemiMarkovHMM
from pgmcore.hmm._arcs import StateGraph
from pgmcore.hmm._profile import architecture
from pgmcore.hmm._semi_markov import Segments
from pgmcore.hmm._strings import check_alphabet
from pgmcore.io._saved.fields import Field, attribute, columns, fitted, kind

GRAPH = "arcs", "components", "start_states", "end_states"


def read_tables(model: Any, key: str, saved: dict[str, Any]) -> dict[str, np.ndarray]:
    structure = model._structure
    return {name: structure.check(name, saved[name], name) for name in structure.default_tables()}


def get_durations(model: Any) -> dict[str, Any]:
    return {"type": model._structure.duration_type, "max": model._structure.max_duration}


def put_durations(model: Any, saved: dict[str, Any]) -> None:
    model._structure = Segments(model.family_.n_components_, saved["type"], saved["max"])


def get_graph(model: Any) -> dict[str, Any]:
    return {name: getattr(model._structure, name) for name in GRAPH}


def put_graph(model: Any, saved: dict[str, Any]) -> None:
    model._structure = StateGraph(*(saved[name] for name in GRAPH))
    if model._structure.n_components != model.family_.n_components_:
        raise ValueError("the graph's components are not the family's")


def read_profile(model: Any, key: str, graph: Any) -> GraphHMM:
    family = fitted(GraphHMM, columns)(model, key, graph).family_
    codes = np.arange(len(model.alphabet_))
    if not (isinstance(family, Categorical) and np.array_equal(family.categories_, [codes])):
        raise ValueError("the graph must emit the letters of the alphabet")
    expected, found = architecture(family.n_components_ - 1), get_graph(graph)
    if not all(np.array_equal(found[name], expected[name]) for name in GRAPH):
        raise ValueError("the graph is not that of a profile")
    return graph


# The structure checks the tables, so they are read again after it.
TABLES = attribute("_tables", read_tables)
MODELS: dict[type, list[Field]] = {
    SemiMarkovHMM: [Field("durations", get_durations, put_durations), TABLES],
    GraphHMM: [Field("graph", get_graph, put_graph), TABLES],
    ProfileHMM: [
        attribute("_wildcards", kind(str)),
        attribute("alphabet_", lambda own, _, value: check_alphabet(value, own._wildcards)),
        attribute(
            "background_",
            lambda own, key, value: check_probabilities(key, value, (len(own.alphabet_),)),
        ),
        attribute("graph_", read_profile),
    ],
}
