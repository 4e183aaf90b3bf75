"""What `MarkovChain` and `TreeModel` save."""

from __future__ import annotations

from typing import Any

from pgmcore._categories import check_categories
from pgmcore._checks import check_finite, check_integer, check_probabilities
from pgmcore._symbols import FORMS
from pgmcore.hmm import MarkovChain
from pgmcore.hmm._contexts import MOST_ORDER, Chain, count_contexts
from pgmcore.io._saved.fields import FLAG, HISTORY, Field, attribute, maybe, one_of, whole
from pgmcore.network import TreeModel
from pgmcore.network._alignment import Alphabet
from pgmcore.network._substitution import Process, make_structure
from pgmcore.network._topology import Topology, Tree

SETTINGS = "substitution", "n_rates", "rate_method", "invariant"


def get_chains(model: Any) -> list[dict[str, Any]]:
    return [
        {"categories": chain.categories, "order": chain.order, "table": chain.table}
        for chain in model._chains
    ]


def put_chains(model: Any, saved: Any) -> None:
    alphabets = check_categories([own["categories"] for own in saved], model.n_features_in_)
    model._chains = []
    for alphabet, own in zip(alphabets, saved, strict=True):
        K, order = len(alphabet), check_integer("order", own["order"], 0, MOST_ORDER)
        table = check_probabilities("table", own["table"], (count_contexts(K, order), K))
        model._chains.append(Chain(alphabet, order, table))


def read_criteria(model: Any, key: str, saved: Any) -> Any:
    return [check_finite(key, own, (None,)) for own, _ in zip(saved, model._chains, strict=True)]


def get_process(model: Any) -> dict[str, Any]:
    structure = model._process.structure
    return {
        "parents": model.parents_,
        "names": model.names_,
        "states": model.states_.tolist(),
        **{name: getattr(structure, name) for name in SETTINGS},
        **model._process.values,
    }


def put_process(model: Any, saved: dict[str, Any]) -> None:
    topology = Topology(saved["parents"], saved["names"])
    if len(topology.leaves) != model.n_features_in_:
        raise ValueError(f"the tree must have {model.n_features_in_} leaves")
    settings = (saved[name] for name in SETTINGS)
    structure = make_structure(topology, Alphabet(saved["states"]), *settings)
    values = {name: structure.check(name, saved[name], name) for name in structure.parameters}
    model._process = Process(structure, values)


MODELS: dict[type, list[Field]] = {
    MarkovChain: [
        Field("chains", get_chains, put_chains),
        attribute("_criteria", maybe(read_criteria), key="bic_by_order"),
        attribute("_form", one_of(None, *FORMS)),
        attribute("_fitted_with_ids", FLAG),
    ],
    TreeModel: [
        Field("process", get_process, put_process),
        attribute("_n_parameters", whole()),
        *HISTORY,
    ],
}
PRIVATE: list[type] = [Tree]
