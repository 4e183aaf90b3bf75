"""Regressions, decompositions and topic models."""

from functools import partial

import numpy as np
import scipy.sparse
import sklearn.cross_decomposition
import sklearn.decomposition
import sklearn.linear_model
import sklearn.neural_network

from benchmarks.wide.subject import Subject
from pgmcore import decomposition, linear, topic

COMPLETE = ("float32", "fortran", "pandas", "polars")
N_FACTORS, N_TOPICS, N_SWEEPS = 3, 7, 60


def lines(n, rng, D=13):
    X = rng.normal(size=(n, D))
    return {"X": X, "y": X @ rng.normal(size=D) + rng.normal(size=n), "n_samples": n}


def labelled(n, rng, D=13, C=2):
    X = rng.normal(size=(n, D))
    logits = X @ rng.normal(0, 2 / D**0.5, (D, C)) + rng.gumbel(size=(n, C))
    return {"X": X, "y": logits.argmax(axis=1), "n_samples": n}


def grouped(n, rng, crossed=False):
    """Columns 0 and 1 are groups, if they are crossed; otherwise only the first is."""
    X, sizes = rng.normal(size=(n, 5)), [n // 11, 37][: 1 + crossed]
    y = X[:, 2:].sum(axis=1) + rng.normal(size=n)
    for c, size in enumerate(sizes):
        X[:, c] = codes = rng.integers(size, size=n)
        y += rng.normal(size=size)[codes] + rng.normal(0, 0.5, size)[codes] * X[:, 2]
    return {"X": X, "y": y}


def factors(n, rng, D=13):
    Z = rng.laplace(size=(n, N_FACTORS))
    X = Z @ rng.normal(size=(N_FACTORS, D)) + rng.normal(size=(n, D)) * rng.uniform(0.5, 2, D)
    return {"X": X, "Z": Z, "n_samples": n}


def wide_factors(D, rng):
    return factors(151, rng, D)


def two_tables(n, rng):
    data = factors(n, rng, 20)
    return data | {"X": data["X"][:, :13].copy(), "y": data["X"][:, 13:].copy()}


def sources(n, rng):
    Z = rng.laplace(size=(n, 7))
    return {"X": Z @ rng.normal(size=(7, 7)), "Z": Z, "n_samples": n}


def counts(n, rng, D=37, length=90):
    Z = rng.dirichlet(np.full(N_TOPICS, 0.3), n) * length
    X = rng.poisson(Z @ rng.dirichlet(np.full(D, 0.1), N_TOPICS))
    return {"X": X.astype(float), "Z": Z, "n_samples": n}


def documents(n, rng):
    data = counts(n, rng, 1_709, 43)
    return data | {"X": scipy.sparse.csr_array(data["X"])}


def ratings(n, rng):
    sizes = n // 29 + 3, n // 97 + 3
    rows, columns = (rng.integers(size, size=n) for size in sizes)
    left, right = (rng.normal(size=(size, N_FACTORS)) for size in sizes)
    y = (left[rows] * right[columns]).sum(axis=1) + rng.normal(size=n)
    return {"X": np.column_stack([rows, columns, rng.random(n)]), "y": y}


def with_std(model, X, **_):
    return model.predict(X, return_std=True)


def from_codes(model, Z, **_):
    return model.inverse_transform(Z)


def fit_statsmodels(_, X, y):
    from statsmodels.regression.mixed_linear_model import MixedLM

    fixed = np.column_stack([np.ones(len(y)), np.asarray(X)[:, 1:]])
    return MixedLM(y, fixed, np.asarray(X)[:, 0], fixed[:, [0, 2]]).fit()


def fit_tomotopy(_, X, **__):
    import tomotopy

    model = tomotopy.LDAModel(k=N_TOPICS, alpha=1 / N_TOPICS, eta=1 / N_TOPICS, seed=0)
    model.optim_interval = 0
    for start, stop in zip(X.indptr, X.indptr[1:]):
        words = X.indices[start:stop].repeat(X.data[start:stop].astype(int))
        model.add_doc(list(map(str, words)))
    model.train(N_SWEEPS)


STD, CODES = {"predict_std": with_std}, {"inverse_transform": from_codes}
FEW, WIDE = (211, 1_013, 10_130), (211, 307, 3_070)

# Regressions

regression = partial(
    Subject,
    model=linear.BayesianLinearRegression,
    peer=sklearn.linear_model.BayesianRidge,
    calls=STD,
    peer_calls=STD,
)
regression("BayesianLinearRegression", data=lines, forms=COMPLETE)
regression(
    "BayesianLinearRegression/wide",
    data=lambda D, rng: lines(151, rng, D),
    sizes=WIDE,
    forms=(),
)
Subject(
    "BayesianLinearRegression/lasso",
    partial(linear.BayesianLinearRegression, 0.1, prior="laplace"),
    lines,
    partial(sklearn.linear_model.Lasso, 0.1),
    forms=(),
)

# By default the penalty is learned, which scikit-learn does by cross-validation.
logistic = partial(
    Subject, model=linear.BayesianLogisticRegression, peer=sklearn.linear_model.LogisticRegressionCV
)
logistic("BayesianLogisticRegression", data=labelled, forms=COMPLETE)
logistic("BayesianLogisticRegression/classes", data=partial(labelled, C=5), sizes=FEW, forms=())
Subject(
    "BayesianLogisticRegression/given",
    partial(linear.BayesianLogisticRegression, 1.0),
    labelled,
    sklearn.linear_model.LogisticRegression,
    forms=(),
)

Subject(
    "LinearMixedModel",
    partial(linear.LinearMixedModel, 0, 2),
    grouped,
    object,
    sizes=(211, 701, 7_010),
    forms=COMPLETE,
    calls=STD,
    peer_calls={"fit": fit_statsmodels},
)
Subject(
    "LinearMixedModel/crossed",
    partial(linear.LinearMixedModel, [0, 1], 2),
    partial(grouped, crossed=True),
    sizes=(211, 3_019, 30_190),
    forms=(),
    calls=STD,
)

# Decompositions

MATRICES = {
    "get_covariance": lambda model, **_: model.get_covariance(),
    "get_precision": lambda model, **_: model.get_precision(),
}
for ours, theirs in [("FactorAnalysis", "FactorAnalysis"), ("ProbabilisticPCA", "PCA")]:
    gaussian = partial(
        Subject,
        model=partial(getattr(decomposition, ours), N_FACTORS),
        peer=partial(getattr(sklearn.decomposition, theirs), N_FACTORS),
        calls=CODES | MATRICES,
        peer_calls=CODES | MATRICES,
    )
    gaussian(ours, data=factors)
    gaussian(f"{ours}/wide", data=wide_factors, sizes=WIDE, forms=("missing",))

Subject(
    "CCA",
    partial(decomposition.CCA, N_FACTORS),
    two_tables,
    partial(sklearn.cross_decomposition.CCA, N_FACTORS),
    calls=CODES,
    peer_calls=CODES,
)
Subject(
    "ICA",
    partial(decomposition.ICA, random_state=0),
    sources,
    partial(sklearn.decomposition.FastICA, random_state=0),
    forms=COMPLETE,
    calls=CODES,
    peer_calls=CODES,
)
Subject(
    "Autoencoder",
    partial(decomposition.Autoencoder, N_FACTORS, random_state=0),
    factors,
    sizes=(101, 211, 2_110),
    forms=("pandas", "missing"),
)

nmf = partial(
    Subject,
    model=partial(decomposition.NMF, N_TOPICS, random_state=0),
    peer=partial(
        sklearn.decomposition.NMF,
        N_TOPICS,
        solver="mu",
        beta_loss="kullback-leibler",
        random_state=0,
    ),
    sizes=(101, 401, 4_010),
    calls=CODES,
    peer_calls=CODES,
)
nmf("NMF", data=counts)
nmf("NMF/sparse", data=documents, forms=())

EFFECTS = STD | {"effects": lambda model, X, **_: model.effects(X)}
for name, arguments, sizes in [
    ("", {}, (211, 3_019, 30_190)),
    ("/side", {"side": [2], "max_iter": 10, "tol": 0}, FEW),
    ("/gibbs", {"method": "gibbs", "n_draws": 30, "warmup": 10}, FEW),
]:
    Subject(
        f"MatrixFactorization{name}",
        partial(decomposition.MatrixFactorization, random_state=0, **arguments),
        ratings,
        sizes=sizes,
        forms=() if name else COMPLETE,
        calls=EFFECTS,
    )

# Topics

for name, data, method, forms in [
    ("", counts, "batch", (*COMPLETE, "missing")),
    ("/sparse", documents, "batch", ()),
    ("/online", documents, "online", ()),
]:
    arguments = {"n_components": N_TOPICS, "learning_method": method, "random_state": 0}
    Subject(
        f"LatentDirichletAllocation{name}",
        partial(topic.LatentDirichletAllocation, **arguments),
        data,
        partial(sklearn.decomposition.LatentDirichletAllocation, **arguments),
        sizes=(53, 67, 670),
        forms=forms,
    )
Subject(
    "LatentDirichletAllocation/gibbs",
    partial(
        topic.LatentDirichletAllocation,
        N_TOPICS,
        learning_method="gibbs",
        max_iter=N_SWEEPS,
        random_state=0,
    ),
    documents,
    object,
    sizes=(101, 401, 4_010),
    forms=(),
    peer_calls={"fit": fit_tomotopy},
)
