"""What fitted families save."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

import numpy as np

from pgmcore import families, priors
from pgmcore._categories import check_categories
from pgmcore._checks import check_finite, check_shape
from pgmcore.discriminant_analysis._linear import TiedGaussian
from pgmcore.discriminant_analysis._wide import WideGaussian
from pgmcore.families._centred import CentredFamily
from pgmcore.families._columns import ColumnFamily, check_chances, check_positive
from pgmcore.families._compiled import CompiledFamily
from pgmcore.families._conjugate import ConjugateFamily, Predictive
from pgmcore.families._counts import CountFamily
from pgmcore.families._elliptical import Elliptical
from pgmcore.families._gate import Gate, Overlapping
from pgmcore.families._independent import columns_of
from pgmcore.families._laws import Coins, Normals, Rates, Simplices, whiteners_of
from pgmcore.families._least_squares import Lines
from pgmcore.families._low_rank import LowRank
from pgmcore.families._predictors import LinearPredictors
from pgmcore.families._pseudo import PseudoPrior
from pgmcore.families._smoothed import SmoothedGaussian
from pgmcore.families._wrapper import Wrapper
from pgmcore.io._saved.fields import (
    FLAG,
    NUMBER,
    Field,
    attribute,
    columns,
    fitted,
    kind,
    labels,
    maybe,
    numbers,
    one_of,
    whole,
)
from pgmcore.mixture._bayesian import EmpiricalGaussian
from pgmcore.mixture._kmeans import Spheres
from pgmcore.naive_bayes._named import FlooringCategorical

TINY = 1e-300


def put_parameters(family: Any, values: dict[str, Any]) -> None:
    if list(values) != list(family._parameters):
        raise ValueError(f"the parameters must be {family._parameters}")
    if isinstance(family, families.Categorical):
        sizes = [(family.n_components_, len(own)) for own in family.categories_]
        if list(map(np.shape, values["probabilities"])) != sizes:
            raise ValueError("probabilities must have a table to match each column's categories")
        family._set_categories(family.categories_)
    elif isinstance(family, LinearPredictors):
        shape = np.shape(check_finite("coefficients", values["coefficients"], None))
        is_gate, K = isinstance(family, Gate), family.n_components_
        if shape[0] != K - is_gate or shape[-1] != family.n_features_in_ - (not is_gate):
            raise ValueError(f"coefficients cannot have shape {shape}")
        M = len(family.classes_) - 1 if getattr(family, "kind", "") == "logistic" else 1
        family._reset(*((1, K - 1) if is_gate else (K, M)), shape[-1])
    for name, value in values.items():
        family._assign(name, value, name)


def put_members(family: Any, saved: dict[str, Any]) -> None:
    members, D = saved["families"], family.n_features_in_
    if list(members) != list(family.families):
        raise ValueError("the fitted families are not those of the settings")
    for key, member in members.items():
        size = len(columns_of(key))
        fitted(families.Family, lambda _, size=size: size, components)(family, f"{key!r}", member)  # type: ignore[misc]
    if sum(member.n_features_in_ for member in members.values()) < D:
        raise ValueError("some columns have no family")
    family.families_ = members
    names = range(D) if saved["names"] is None else labels(columns)(family, "names", saved["names"])
    family._place(names)
    if not all(0 <= c < D for own in family._positions for c in own):
        raise ValueError("a family is for a column that there is not")


def get_law(name: str) -> Any:
    def get(family: Any) -> Any:
        law = getattr(family, name)
        return law and {key: own for key, own in asdict(law).items() if key != "offsets"}

    return get


def read_law(family: Any, saved: dict[str, Any] | None) -> Any:
    """A prior or posterior, whose arrays must have the shapes that the parameters imply."""
    K, D = family.n_components_, family.n_features_in_
    if saved is None:
        return None
    if family._prior_type is priors.Beta:
        return Coins(check_positive("counts", saved["counts"], (2, K, D)))
    if family._prior_type is priors.Gamma:
        return Rates(*(check_positive(name, saved[name], (K, D)) for name in ("shape", "rate")))
    if family._prior_type is priors.Dirichlet:
        concentration = check_positive("concentration", saved["concentration"], family._logs.shape)
        return Simplices(concentration, getattr(family, "_offsets", np.array([0, D])))
    means, covariances = (own.shape for own in family._point()[:2])
    law = Normals(
        check_finite("mean", saved["mean"], means),
        check_positive("precision", saved["precision"], means[:2]),
        numbers(lambda _: covariances[:2], means[2] - 1 + 1e-12)(
            family, "freedom", saved["freedom"]
        ),
        check_finite("scale", saved["scale"], covariances),
    )
    whiteners_of(law.scale)
    return law


def read_pseudo_rows(family: Any, key: str, saved: Any) -> tuple[np.ndarray, np.ndarray]:
    rows = check_shape(key, saved[0], (None, family.n_features_in_))
    family._encoded(rows)
    return rows, check_positive("the prior's weights", saved[1], (len(rows),))


def read_lines(family: Any, key: str, saved: Any) -> Lines:
    K, D = family.n_components_, family.n_features_in_
    anchors = check_finite("anchors", saved.anchors, (K, D))
    return Lines(anchors, check_finite("tilts", saved.tilts, (K, D - 1)))


def put_shared(family: Any, saved: dict[str, Any]) -> None:
    checks = {"mean": numbers("D"), "loadings": numbers("nD"), "noise": numbers("D", TINY)}
    family._shared = LowRank(*(check(family, key, saved[key]) for key, check in checks.items()))


def components(family: Any) -> int:
    return family.n_components_


def parameter_names(family: Any, key: str, value: Any) -> frozenset[str]:
    if not (isinstance(value, frozenset) and value <= set(family._parameters)):
        raise ValueError(f"{key} must name parameters")
    return value


def mark_as_fitted(family: Any, was_fitted: bool) -> None:
    if was_fitted:
        family._is_placed = family._is_complete = False


def step(key: str, method: str) -> Field:
    """No value: a point in the order at which the family checks its settings."""
    return Field(key, lambda _: None, lambda family, _: getattr(family, method)())


# A family's fields are those of `BEFORE`, then its parameters, then those of `AFTER`.
BEFORE: dict[type, list[Field]] = {
    families.Family: [attribute("n_components_", whole(1))],
    families.Categorical: [
        attribute("categories_", lambda family, key, own: check_categories(own, columns(family))),
        attribute("_aliases", kind(dict), optional=True),
    ],
    families.Regression: [
        step("settings", "_check_settings"),
        attribute("classes_", labels(), True),
    ],
    families.Independent: [
        Field("members", lambda own: {"families": own.families_, "names": own._names}, put_members)
    ],
    Wrapper: [
        attribute(
            "family_",
            fitted(families.Family, columns, lambda own: own._inner_count(own.n_components_)),
        ),
        step("settings", "_reset"),
    ],
}
PARAMETERS: dict[type, list[Field]] = {
    CompiledFamily: [
        Field(
            "parameters",
            lambda own: {name: getattr(own, f"{name}_") for name in own._parameters},
            put_parameters,
        ),
        attribute("_given", parameter_names, optional=True),
        attribute("_fixed", parameter_names, optional=True),
        Field("was_fitted", lambda own: "_is_placed" in vars(own), mark_as_fitted),
    ]
}
AFTER: dict[type, list[Field]] = {
    ConjugateFamily: [
        Field(
            "prior", get_law("_prior"), lambda own, law: setattr(own, "_prior", read_law(own, law))
        ),
        Field(
            "posterior",
            get_law("_posterior"),
            lambda own, law: setattr(own, "_posterior", read_law(own, law)),
        ),
        attribute("_method", one_of("map", "mean"), optional=True),
    ],
    PseudoPrior: [attribute("_pseudo", maybe(read_pseudo_rows), optional=True, key="prior_rows")],
    Elliptical: [
        attribute("_floor", numbers("D", 0)),
        attribute("_has_scale", lambda *own: numbers("D")(*own) > 0, optional=True),
    ],
    families.Gaussian: [attribute("_has_holes", FLAG, optional=True)],
    SmoothedGaussian: [
        attribute(
            "epsilon_",
            lambda own, key, value: numbers("KD" if np.ndim(value) else "", 0)(own, key, value),
        )
    ],
    EmpiricalGaussian: [attribute("given_", kind(priors.NormalInverseWishart), key="given_prior")],
    TiedGaussian: [attribute("_slopes", maybe(numbers("KD")), optional=True)],
    WideGaussian: [
        attribute("_means", numbers("KD")),
        attribute("_slopes", numbers("KD")),
        Field("shared", lambda own: asdict(own._shared), put_shared),
    ],
    Spheres: [attribute("_centre", numbers("D"))],
    FlooringCategorical: [attribute("_floors", FLAG)],
    CountFamily: [step("settings", "_check_alpha")],
    families.Bernoulli: [
        Field(
            "complements",
            lambda own: own._zeros,
            lambda own, zeros: own._set(own._ones, check_chances("complements", zeros, own._shape)),
        )
    ],
    families.Multinomial: [attribute("n_trials_", whole()), attribute("_has_holes", FLAG)],
    ColumnFamily: [step("settings", "_check_settings")],
    families.Binomial: [attribute("_trials", numbers("D", 1))],
    families.NegativeBinomial: [
        Field(
            "largest",
            lambda own: own._nodes[-1],
            lambda own, top: own._cover(numbers("", 0)(own, "largest", top)),
        )
    ],
    families.Exponential: [attribute("_least", numbers("D", 0, finite=False))],
    CentredFamily: [attribute("_centres", numbers("D")), attribute("_reaches", numbers("D", 0))],
    families.Gamma: [attribute("_origins", numbers("D", 0))],
    families.MixtureOf: [attribute("_objective", numbers("", finite=False))],
    LinearPredictors: [
        attribute("_centre", numbers("D")),
        attribute("_scale", numbers("D", TINY)),
        attribute("_reach", numbers(lambda own: own._slopes().shape[2:], 0)),
        attribute("_trial", maybe(numbers(lambda own: own._slopes().shape))),
        attribute(
            "_strides",
            lambda own, key, value: numbers(lambda _: own._slopes().shape[: np.ndim(value)], 0)(
                own, key, value
            ),
        ),
    ],
    families.Regression: [
        attribute("_lines", maybe(read_lines), optional=True),
        attribute("_spread", NUMBER, optional=True),
        attribute("_is_floored", FLAG, optional=True),
    ],
}
PRIVATE = [
    EmpiricalGaussian,
    FlooringCategorical,
    Gate,
    Overlapping,
    Predictive,
    SmoothedGaussian,
    Spheres,
    TiedGaussian,
    WideGaussian,
]
