"""What the factor models of dense rows save."""

from __future__ import annotations

from typing import Any

import numpy as np

from pgmcore._checks import check_finite, check_integer, check_probabilities
from pgmcore.decomposition import CCA, ICA, Autoencoder, FactorAnalysis, ProbabilisticPCA
from pgmcore.decomposition._base import Decomposition
from pgmcore.decomposition._factors import LinearFactors
from pgmcore.families import FactorAnalyzer, Gaussian
from pgmcore.io._saved.fields import (
    FLAG,
    HISTORY,
    Field,
    attribute,
    columns,
    fitted,
    kind,
    labels,
    maybe,
    numbers,
    whole,
)
from pgmcore.io._saved.models.families import TINY


def read_joint(model: Any, key: str, saved: Any) -> Gaussian:
    family = fitted(Gaussian, lambda own: columns(own) + len(own.y_weights_), lambda _: 1)
    if family(model, key, saved).covariance_type != "full":
        raise ValueError(f"{key} must have a full covariance")
    return saved


def read_correlations(model: Any, key: str, saved: Any) -> np.ndarray:
    if (values := numbers("K", 0)(model, key, saved)).max() > 1:
        raise ValueError(f"{key} must be at most 1")
    return values


def read_unmixing(model: Any, key: str, saved: Any) -> np.ndarray:
    check_integer("n_components", model.n_components_, 1, columns(model))
    if not np.linalg.slogdet(matrix := numbers("DD")(model, key, saved))[0]:
        raise ValueError(f"{key} must have an inverse")
    return matrix


def read_coefs(model: Any, key: str, saved: Any) -> list[np.ndarray]:
    layers, sizes = [], [columns(model)]
    for own in kind(list)(model, key, saved):
        layers.append(check_finite(key, own, (sizes[-1], None)))
        sizes.append(layers[-1].shape[1])
    if len(layers) % 2 or not layers or sizes != sizes[::-1]:
        raise ValueError(f"{key} must be an encoder and its mirror image")
    if sizes[len(layers) // 2] != model.n_components_:
        raise ValueError(f"{key} must have n_components units in the middle")
    return layers


def read_intercepts(model: Any, key: str, saved: Any) -> list[np.ndarray]:
    pairs = zip(kind(list)(model, key, saved), model.coefs_, strict=True)
    return [check_finite(key, own, coefs.shape[1:]) for own, coefs in pairs]


MODELS: dict[type, list[Field]] = {
    FactorAnalyzer: [attribute("_has_holes", FLAG, optional=True)],
    Decomposition: [attribute("n_components_", whole(1))],
    LinearFactors: [
        attribute("mean_", numbers("D")),
        attribute("components_", numbers("KD")),
        *HISTORY,
    ],
    FactorAnalysis: [attribute("noise_variance_", numbers("D", TINY))],
    ProbabilisticPCA: [attribute("noise_variance_", numbers("", TINY))],
    CCA: [
        attribute("correlations_", read_correlations),
        attribute("x_weights_", numbers("DK")),
        attribute("y_weights_", numbers("nK")),
        attribute("joint_", read_joint),
        attribute("_y_names", maybe(labels(lambda own: len(own.y_weights_)))),
        attribute("_y_is_vector", FLAG),
    ],
    ICA: [
        attribute("mean_", numbers("D")),
        attribute("_unmixing", read_unmixing),
        attribute("shapes_", numbers("K", 0.01)),
        attribute("scales_", numbers("K", TINY)),
        attribute("n_iter_", whole()),
    ],
    Autoencoder: [
        attribute("mean_", numbers("D")),
        attribute("scale_", numbers("D", TINY)),
        attribute("coefs_", read_coefs),
        attribute("intercepts_", read_intercepts),
        attribute("_nodes", numbers("nK")),
        attribute(
            "_node_weights",
            lambda own, key, saved: check_probabilities(key, saved, (len(own._nodes),)),
        ),
        attribute("noise_variance_", numbers("D", TINY)),
        attribute("n_iter_", whole()),
    ],
}
