"""What the Bayesian regressions save."""

from __future__ import annotations

from typing import Any

from pgmcore._checks import check_finite
from pgmcore.io._saved.fields import FLAG, NUMBER, Field, attribute, columns, labels, numbers, whole
from pgmcore.linear import BayesianLinearRegression, BayesianLogisticRegression
from pgmcore.linear._regression import Moments, OffAxes

POSITIVE = numbers("", 5e-324)


def put_moments(model: Any, saved: Any) -> None:
    width = columns(model) + 1
    model._moments = Moments(
        POSITIVE(model, "weight", saved["weight"]),
        check_finite("means", saved["means"], (width,)),
        check_finite("factor", saved["factor"], (None, width)),
    )


def put_off_axes(model: Any, saved: Any) -> None:
    D, n_axes = columns(model), model._root.shape[1] - 1
    if saved is None:
        check_finite("root", model._root, (D + 1, D + 1))
    else:
        saved = OffAxes(
            check_finite("axes", saved[0], (n_axes, D)), check_finite("scales", saved[1], (D,))
        )
    model._off_axes = saved


def read_classes(model: Any, key: str, saved: Any) -> Any:
    return labels(lambda _: max(len(saved), 2))(model, key, saved)


def n_rows(model: Any) -> int:
    return len(model.classes_) if len(model.classes_) > 2 else 1


def root_shape(model: Any) -> tuple[int, int, int]:
    M, F = len(model.classes_) - 1, columns(model) + 1
    return M, F, M * F


MODELS: dict[type, list[Field]] = {
    BayesianLinearRegression: [
        Field("moments", lambda own: own._moments._asdict(), put_moments),
        attribute("coef_", numbers("D")),
        attribute("intercept_", NUMBER),
        attribute("_centre", numbers("D")),
        attribute("_root", numbers(lambda own: (columns(own) + 1, None))),
        Field("off_axes", lambda own: own._off_axes and list(own._off_axes), put_off_axes, True),
        attribute("noise_variance_", POSITIVE),
        attribute("degrees_of_freedom_", numbers("", 0, finite=False)),
        attribute("alpha_", numbers("", 0)),
        attribute("log_evidence_", numbers("", finite=False), optional=True),
    ],
    BayesianLogisticRegression: [
        attribute("classes_", read_classes),
        attribute("coef_", numbers(lambda own: (n_rows(own), columns(own)))),
        attribute("intercept_", numbers(lambda own: (n_rows(own),))),
        attribute("_centre", numbers("D")),
        attribute("_root", numbers(root_shape)),
        attribute("alpha_", POSITIVE),
        attribute("log_evidence_", NUMBER),
        attribute("n_iter_", whole()),
        attribute("converged_", FLAG),
    ],
}
