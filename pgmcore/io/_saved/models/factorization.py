"""What `NMF` and `MatrixFactorization` save."""

from __future__ import annotations

from typing import Any

import numpy as np

from pgmcore._checks import check_finite, check_integer
from pgmcore.decomposition import NMF, MatrixFactorization
from pgmcore.decomposition._bilinear import NAMES, State, Term
from pgmcore.decomposition._triples import Design
from pgmcore.io._saved.fields import (
    HISTORY,
    NUMBER,
    Field,
    attribute,
    columns,
    kind,
    labels,
    maybe,
    numbers,
)
from pgmcore.io._saved.models.families import TINY
from pgmcore.mcmc import Trace


def put_design(model: Any, saved: dict[str, Any]) -> None:
    positions = [check_integer("positions", c, 0, columns(model) - 1) for c in saved["positions"]]
    names = [maybe(labels())(model, "labels", own) for own in saved["labels"]]
    if not 2 <= len(positions) == len(names) or names[0] is None or names[1] is None:
        raise ValueError("the rows and the columns need labels")
    model._design = Design(
        positions,
        [maybe(kind(np.ndarray))(model, "labels", own) for own in names],
        check_finite("ranges", saved["ranges"], (len(names), 2)),
        check_integer("n_basis", saved["n_basis"], 1),
    )


def get_posterior(model: Any) -> dict[str, Any]:
    terms = zip(NAMES, model._state.terms())
    return model._state.named() | {f"{name}_covariances": own.covariances for name, own in terms}


def put_posterior(model: Any, saved: dict[str, Any]) -> None:
    B, terms = sum(model._design.block_sizes()), []
    M = len(check_finite("row_variances", saved["row_variances"], (None, B)))
    for name, n, m in zip(NAMES, (1, *model._design.shape()), (1, M, M)):
        shapes = {"effects": (n, m, B), "variances": (m, B), "covariances": (n, m * B, m * B)}
        means, variances, covariances = (
            check_finite(f"{name}_{part}", saved[f"{name}_{part}"], shape)
            for part, shape in shapes.items()
        )
        if variances.min() <= 0 or np.linalg.eigvalsh(covariances).min() <= 0:
            raise ValueError(f"the {name} variances must be positive")
        terms.append(Term(means, variances, covariances))
    noise = numbers("", TINY)(model, "noise_variance", saved["noise_variance"])
    model._state = State(terms[0], terms[1], terms[2], noise)


def read_trace(model: Any, key: str, saved: Any) -> Trace:
    trace, draws = kind(Trace)(model, key, saved), {}
    shape = check_finite(key, trace["noise_variance"], (None, None)).shape
    for name, own in model._state.named().items():
        draws[name] = check_finite(name, trace[name], shape + own.shape)
        if "variance" in name and draws[name].min() <= 0:
            raise ValueError(f"the draws of {name} must be positive")
    return Trace(draws)


MODELS: dict[type, list[Field]] = {
    NMF: [
        attribute("components_", numbers("KD", 0)),
        attribute("activation_means_", numbers("K", 0)),
        attribute("activation_variances_", numbers("K", 0)),
        *HISTORY,
    ],
    MatrixFactorization: [
        Field("design", lambda own: dict(vars(own._design)), put_design),
        attribute("_centre", NUMBER),
        attribute("_scale", numbers("", TINY)),
        Field("posterior", get_posterior, put_posterior),
        attribute("trace_", maybe(read_trace)),
        *HISTORY,
    ],
}
