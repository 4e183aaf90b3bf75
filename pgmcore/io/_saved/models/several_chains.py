"""What factorial and coupled HMMs and dynamic networks save."""

from __future__ import annotations

from math import prod
from typing import Any

from pgmcore import families, hmm, network
from pgmcore._checks import check_probabilities
from pgmcore.families._joint import AdditiveGaussian, OneChain
from pgmcore.hmm._factored_base import KINDS, FactoredModel, check_chains
from pgmcore.io._saved.fields import (
    FLAG,
    HISTORY,
    Field,
    attribute,
    maybe,
    read_columns,
)
from pgmcore.network._model import Model
from pgmcore.network._two_slices import join_slices


def put_chains(model: Any, saved: dict[str, Any]) -> None:
    is_coupled = isinstance(model, hmm.CoupledHMM)
    chains = check_chains(saved["sizes"], len(saved["sizes"]), saved["parents"])
    if prod(chains.sizes) != model.family_.n_components_:
        raise ValueError("the family must have a component for each joint state")
    if is_coupled and not (
        isinstance(model.family_, families.Independent)
        and [
            isinstance(own, OneChain) and (tuple(own.sizes), own.chain)
            for own in model.family_.families_.values()
        ]
        == [(chains.sizes, m) for m in range(len(chains.sizes))]
    ):
        raise ValueError("each chain needs its own family")
    model._chains = chains


def read_tables(model: Any, key: str, saved: dict[str, Any]) -> dict[str, Any]:
    return {
        name: check_probabilities(name, saved[name], shape)
        for kind in KINDS
        for name, shape in model._chains.shapes(kind).items()
    }


def get_slices(model: Any) -> dict[str, Any]:
    return {
        "nodes": list(model.nodes_.values()),
        "initial": list(model.initial_.values()),
        "fixed": model._both.frozen,
    }


def put_slices(model: Any, saved: dict[str, Any]) -> None:
    for node in [*saved["nodes"], *saved["initial"]]:
        if not (isinstance(node, network.Node) and isinstance(node.states, list)):
            raise ValueError("each node needs its states and table")
    both = join_slices(saved["nodes"], saved["initial"])[1]
    model._set(Model(list(both.nodes.values()), saved["fixed"]))


MODELS: dict[type, list[Field]] = {
    FactoredModel: [
        Field("chains", lambda own: own._chains._asdict(), put_chains),
        attribute("_tables", read_tables),  # again, now that their shapes are known
    ],
    network.DynamicBayesianNetwork: [
        Field("slices", get_slices, put_slices),
        attribute("_columns", maybe(read_columns)),
        attribute("_fitted_with_ids", FLAG, optional=True),
        *HISTORY,
    ],
}
PRIVATE: list[type] = [AdditiveGaussian, OneChain]
