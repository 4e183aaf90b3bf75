"""What mixtures, HMMs and classifiers on a family save, and a search among them."""

from __future__ import annotations

from typing import Any

import numpy as np

from pgmcore import discriminant_analysis, hmm, mixture
from pgmcore._checks import (
    check_finite,
    check_indices,
    check_non_negative,
    check_probabilities,
    check_shape,
)
from pgmcore._em import EMEstimator
from pgmcore._em.estimator import Memory
from pgmcore._symbols import FORMS
from pgmcore.discriminant_analysis._base import Discriminant
from pgmcore.discriminant_analysis._wide import Rows
from pgmcore.families import Family
from pgmcore.hmm._base import SequenceModel
from pgmcore.io._saved.fields import (
    FLAG,
    HISTORY,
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
from pgmcore.mcmc import Trace
from pgmcore.mixture._gated import BaseExperts
from pgmcore.naive_bayes import NaiveBayes
from pgmcore.naive_bayes._naive_bayes import BaseNaiveBayes
from pgmcore.selection import ModelSearch, Results


def put_rows(model: Any, saved: Any) -> None:
    if (saved is None) == (model._counter is None or model._covariance is None):
        raise ValueError("it must have either rows or a covariance")
    if saved is not None:
        values = check_finite("rows", saved[0], (None, model.n_features_in_))
        codes = check_indices("codes", saved[1], 0, len(model.classes_) - 1)
        check_shape("codes", codes, (len(values),))
        saved = Rows(values, codes, check_non_negative("weights", saved[2], codes.shape))
    model._rows = saved


def n_states(model: Any) -> int:
    return model.family_.n_components_


def read_tables(model: Any, key: str, saved: dict[str, Any]) -> dict[str, np.ndarray]:
    if isinstance(model, BaseExperts) and len(model.family_.families_) > 1:
        return {"weights": np.ones(n_states(model))}  # the gate is in the family
    return {
        name: check_probabilities(name, saved[name], (n_states(model),) * axes)
        for name, axes in model._table_axes.items()
    }


def read_statistics(model: Any, key: str, saved: Any) -> np.ndarray:
    return numbers(lambda _: (model.family_._n_statistics(),), finite=False)(model, key, saved)


def read_memory(model: Any, key: str, saved: Any) -> Memory:
    total, counts, statistics = saved
    n_counts = sum(table.size for table in model._tables.values())
    return Memory(
        numbers("", 1e-300)(model, "total_weight", total),
        check_non_negative("counts", counts, (n_counts,)),
        read_statistics(model, "statistics", statistics),
    )


def read_posterior(model: Any, key: str, saved: Any) -> Any:
    """A table's concentrations, or a pair of vectors for sticks."""
    if isinstance(saved, tuple):
        return tuple(check_non_negative(key, saved, (2, n_states(model))))
    return check_non_negative(key, saved, (n_states(model),) * (2 if "transmat" in key else 1))


def read_trace(model: Any, key: str, trace: Any) -> Trace:
    values = model._tables | model.family_._named(np.arange(n_states(model)))
    sizes = {np.shape(draws)[:2] for draws in kind(Trace)(model, key, trace).values()}
    if len(sizes) > 1 or any(
        draws.shape[2:] != values[name].shape for name, draws in trace.items()
    ):
        raise ValueError("the trace's shapes are not those of the parameters")
    return trace


def put_best(search: Any, best: Any) -> None:
    kind(EMEstimator)(search, "best_estimator", best)._require_fitted()
    search.best_estimator_ = best


def by_state(model: Any) -> tuple[int]:
    return (n_states(model),)


def by_boundary(model: Any) -> int:
    return len(model.classes_) if len(model.classes_) > 2 else 1


MODELS: dict[type, list[Field]] = {
    EMEstimator: [
        attribute(
            "family_", fitted(Family, lambda own: columns(own) + isinstance(own, BaseExperts))
        ),
        attribute("_tables", read_tables),
        attribute("_fixed_tables", kind(set)),
        attribute("collapsed_", FLAG),
        attribute("_memory", maybe(read_memory), optional=True),
        *HISTORY,
        *(
            attribute(f"{name}_posterior_", read_posterior, True)
            for name in ("weights", "startprob", "transmat")
        ),
        attribute("trace_", read_trace, optional=True),
    ],
    SequenceModel: [attribute("_fitted_with_ids", FLAG, optional=True)],
    hmm.CategoricalHMM: [attribute("_form", one_of(None, *FORMS), optional=True)],
    mixture.BayesianGaussianMixture: [
        attribute("weight_concentration_", read_posterior),
        attribute("mean_precision_", numbers(by_state, 0)),
        attribute(
            "degrees_of_freedom_",
            lambda own, key, value: numbers(by_state if np.ndim(value) else "", 0)(own, key, value),
        ),
        attribute("mean_prior_", kind(np.ndarray)),
        attribute("covariance_prior_", kind(np.ndarray, int, float)),
        *(
            attribute(f"{name}_prior_", NUMBER)
            for name in ("weight_concentration", "mean_precision", "degrees_of_freedom")
        ),
        attribute("_total_weight", NUMBER),
    ],
    mixture.MixtureOfExpertsClassifier: [
        attribute("classes_", labels(lambda own: len(own.experts_.classes_)))
    ],
    mixture.KMeans: [
        attribute("_mixture", fitted(mixture.Mixture, columns)),
        Field(
            "n_clusters",
            lambda _: None,
            lambda own, _: setattr(own, "_n_features_out", len(own.cluster_centers_)),
        ),
        attribute(
            "_labels",
            maybe(lambda own, key, value: check_indices(key, value, 0, own._n_features_out - 1)),
        ),
        attribute("inertia_", NUMBER),
        attribute("n_iter_", whole()),
    ],
    BaseNaiveBayes: [
        attribute("family_", fitted(Family, columns)),
        attribute("classes_", labels(n_states)),
        attribute(
            "class_prior_", lambda own, key, value: check_probabilities(key, value, by_state(own))
        ),
        attribute("class_count_", numbers("K", 0), optional=True),
        attribute("_statistics", maybe(read_statistics), optional=True),
    ],
    Discriminant: [
        attribute("_counter", maybe(fitted(NaiveBayes, columns))),
        attribute("means_", numbers("KD")),
    ],
    discriminant_analysis.LinearDiscriminantAnalysis: [
        attribute("_covariance", maybe(numbers("DD"))),
        Field("rows", lambda own: own._rows and list(own._rows), put_rows, optional=True),
        attribute("coef_", numbers(lambda own: (by_boundary(own), columns(own)))),
        attribute("intercept_", numbers(lambda own: (by_boundary(own),), finite=False)),
        attribute("scalings_", numbers("Dn")),
        attribute("explained_variance_ratio_", numbers("n")),
        attribute("xbar_", numbers("D")),
        attribute("_origin", numbers("D")),
        attribute("_n_features_out", whole()),
    ],
    ModelSearch: [
        Field("best_estimator", lambda own: own.best_estimator_, put_best),
        attribute("best_params_", kind(dict)),
        attribute("table_", lambda _, key, rows: Results(map(dict, rows))),
    ],
}
