"""What Gaussian fields save."""

from __future__ import annotations

from typing import Any

from scipy import sparse

from pgmcore._checks import check_choice
from pgmcore.io._saved.fields import HISTORY, Field, attribute, numbers
from pgmcore.mrf import GaussianMRF, LatentGaussianField
from pgmcore.mrf._laplace import OBSERVATIONS
from pgmcore.mrf._latent import Prior, check_mean, check_offset, check_scale
from pgmcore.mrf._precision import Factor, check_precision


def factor_of(model: Any, matrix: Any) -> Factor:
    n = model.n_features_in_
    if not sparse.issparse(matrix) or matrix.shape != (n, n) or matrix.nnz < n:
        raise ValueError(f"precision must be a sparse matrix of shape {(n, n)}, with a diagonal")
    return check_precision(matrix)


def put_precision(model: Any, matrix: Any) -> None:
    model._factor = factor_of(model, matrix)


def get_prior(model: Any) -> dict[str, Any]:
    return model._prior._asdict() | {"structure": model._prior.structure.matrix}


def put_prior(model: Any, saved: Any) -> None:
    if not isinstance(saved, dict) or saved.keys() != set(Prior._fields):
        raise ValueError(f"prior must hold exactly {', '.join(Prior._fields)}")
    model._prior = Prior(
        check_choice("observations", saved["observations"], OBSERVATIONS),
        factor_of(model, saved["structure"]),
        check_offset(saved["offset"], model.n_features_in_),
        check_mean("mean", saved["mean"]),
        check_scale("scale", saved["scale"]),
    )


MODELS: dict[type, list[Field]] = {
    GaussianMRF: [
        attribute("_mean", numbers("D")),
        Field("precision", lambda own: own.precision_, put_precision),
        *HISTORY,
    ],
    LatentGaussianField: [Field("prior", get_prior, put_prior), *HISTORY],
}
