"""What the conditional random fields save."""

from __future__ import annotations

from typing import Any

import numpy as np

from pgmcore.io._saved.fields import FLAG, HISTORY, Field, attribute, labels
from pgmcore.mrf import GraphCRF, LinearChainCRF
from pgmcore.mrf._crf import BaseCRF


def weights(name: str, axes: str) -> Field:
    """K is the classes, D the columns, and F the edge features, of which there may be none."""

    def put(model: Any, value: Any) -> None:
        sizes = {"K": len(model.classes_), "D": model.n_features_in_, "F": len(value)}
        vars(model)[f"{name}_"] = model._check(name, value, tuple(sizes[axis] for axis in axes))

    return Field(name, lambda model: np.ascontiguousarray(getattr(model, f"{name}_")), put)


MODELS: dict[type, list[Field]] = {
    BaseCRF: [
        attribute("classes_", lambda model, key, value: np.asarray(labels()(model, key, value))),
        weights("coef", "KD"),
        weights("intercept", "K"),
        *HISTORY,
    ],
    LinearChainCRF: [
        weights("start", "K"),
        weights("transitions", "KK"),
        attribute("_fitted_with_ids", FLAG),
    ],
    GraphCRF: [
        weights("pairwise", "KK"),
        weights("edge_coef", "FKK"),
        attribute("exact_", FLAG, optional=True),
        attribute("_fitted_with_edges", FLAG),
    ],
}
