"""Markov chains, hidden Markov models and state-space models."""

import logging
from functools import partial

import dask.array as da
import numpy as np
import pykalman
import scipy.signal
import statsmodels.api as sm
from hmmlearn import hmm as hmmlearn
from hmmlearn import vhmm

from benchmarks.wide.subject import Subject
from pgmcore import hmm, statespace
from pgmcore.families import Gaussian

logging.getLogger("hmmlearn").setLevel(logging.ERROR)  # it remarks on every refit

SMALL = (211, 1_103, 11_030)
FEW = (113, 311, 3_110)
GAPS = ("missing",)


def path(n, K, rng):
    """States that last about 12 rows."""
    jumps = np.maximum.accumulate(np.where(rng.random(n) < 0.08, np.arange(n), 0))
    return rng.integers(K, size=n)[jumps]


def rows(X, longest=None):
    """As one sequence, or as many of about `longest` rows."""
    n = len(X)
    cuts = np.unique(
        [0, n, *np.random.default_rng(0).integers(n, size=2 * n // (longest or 3 * n))]
    )
    return {"X": X, "lengths": np.diff(cuts), "n_samples": n}


def levels(n, rng, K, width=3, longest=None):
    means = np.random.default_rng(K).normal(0, 3, (K, width))
    return rows(means[path(n, K, rng)] + rng.normal(size=(n, width)), longest)


def counts(n, rng):
    return rows(rng.poisson(np.array([[1, 9], [6, 2], [14, 11]])[path(n, 3, rng)]).astype(float))


def symbols(n, rng):
    return rows(((13 * path(n, 3, rng) + rng.geometric(0.15, n)) % 41)[:, None])


def follow(model, X, **_):
    stream = model.stream()
    for row in np.asarray(X)[:50]:
        stream.update(row)
    stream.update(X)


def hmmlearns(kind, *arguments):
    """With its faster recursion, and more than its default of ten iterations."""
    return partial(kind, *arguments, n_iter=100, implementation="scaling", random_state=0)


def chain(name, model, data, peer=None, forms=GAPS, sizes=SMALL, **calls):
    peer_calls = {"log_likelihood": lambda model, X, lengths, **_: model.score(X, lengths)}
    peer_calls = {} if getattr(peer, "func", None) is Statsmodels else peer_calls
    Subject(name, partial(model, random_state=0), data, peer, sizes, forms, calls, peer_calls)


def best_paths(model, X, lengths, **_):
    return model.best_paths(X[: lengths[0]], 3)


def skip(model, **_):
    """For a method that this model refuses."""


def to_an_end(n, rng):
    """Many walks through seven states in order."""
    lengths = rng.geometric(0.2, (n // 35 + 1, 7))
    states = np.tile(np.arange(7), len(lengths)).repeat(lengths.ravel())
    X = np.random.default_rng(7).normal(0, 3, (7, 3))[states] + rng.normal(size=(len(states), 3))
    return {"X": X, "lengths": lengths.sum(axis=1), "n_sequences": len(lengths)}


def with_covariate(n, rng):
    data = levels(n, rng, K=3)
    heat = rng.normal(size=(n, 1))
    return data | {"X": np.hstack([data["X"], heat]), "covariates": heat}


def regimes(n, rng):
    shocks = 3.0 * path(n, 2, rng) + rng.normal(size=n)
    return rows(scipy.signal.lfilter([1], [1, -0.5, 0.2], shocks)[:, None])


def switching_regression(X):
    lags = np.hstack([X[1:-1], X[:-2]])
    return sm.tsa.MarkovRegression(X[2:], 2, exog=lags, switching_variance=True)


class Statsmodels:
    """Its models are made from the data."""

    def __init__(self, make):
        self.make = make

    def fit(self, X):
        self.params = self.make(np.asarray(X)).fit(disp=False).params

    def filter(self, X):
        return self.make(np.asarray(X)).filter(self.params, cov_type="none")

    def smooth(self, X):
        return self.make(np.asarray(X)).smooth(self.params, cov_type="none")

    predict_proba = smooth

    def log_likelihood(self, X):
        return self.make(np.asarray(X)).loglike(self.params)

    def forecast(self, X):
        return self.filter(X).forecast(1)


ONE = {"stream": follow, "best_paths": best_paths}
THREE = partial(levels, K=3)
chain(
    "GaussianHMM",
    partial(hmm.GaussianHMM, 4),
    partial(levels, K=4, width=2),
    hmmlearns(hmmlearn.GaussianHMM, 4),
    Subject.forms,
    **ONE,
)
chain(
    "GaussianHMM/short",
    partial(hmm.GaussianHMM, 3, "full"),
    partial(THREE, width=2, longest=14),
    hmmlearns(hmmlearn.GaussianHMM, 3, "full"),
    (),
)
chain(
    "GaussianHMM/wide",
    partial(hmm.GaussianHMM, 3),
    partial(THREE, width=67),
    hmmlearns(hmmlearn.GaussianHMM, 3),
    (),
    (809, 1_103, 11_030),  # standard errors need more rows than parameters
    **ONE,
)
chain("PoissonHMM", partial(hmm.PoissonHMM, 3), counts, hmmlearns(hmmlearn.PoissonHMM, 3), **ONE)
chain(
    "CategoricalHMM",
    partial(hmm.CategoricalHMM, 3),
    symbols,
    hmmlearns(hmmlearn.CategoricalHMM, 3),
    ("pandas", "missing"),
    **ONE,
)
chain("HMM", partial(hmm.HMM, None, 3, stationary=True), THREE, **ONE)
chain(
    "BayesianHMM",
    partial(hmm.BayesianHMM, None, 3),
    THREE,
    hmmlearns(vhmm.VariationalGaussianHMM, 3, "diag"),
    standard_errors=skip,
)
chain("SemiMarkovHMM", partial(hmm.SemiMarkovHMM, None, 2), partial(levels, K=2, width=1))
chain(
    "GraphHMM",
    partial(
        hmm.GraphHMM,
        arcs=[(k, j) for k in range(7) for j in (k, k + 1)],
        components=[*range(7), -1],
        start_states=[0],
        end_states=[7],
    ),
    to_an_end,
)
chain("FactorialHMM", partial(hmm.FactorialHMM, None, 2, n_chains=3), partial(levels, K=8))
chain("CoupledHMM", partial(hmm.CoupledHMM, dict.fromkeys(range(3), Gaussian("diag")), 2), THREE)
chain(
    "CovariateHMM",
    partial(hmm.CovariateHMM, None, 3, covariates=[3]),
    with_covariate,
    forms=("fortran",),
)
chain(
    "AutoregressiveHMM",
    partial(hmm.AutoregressiveHMM, 2, 2),
    regimes,
    partial(Statsmodels, switching_regression),
    best_paths=best_paths,
)
Subject("MarkovChain", partial(hmm.MarkovChain, 2), symbols, forms=("pandas", "missing"))


def strings(n, rng):
    letters = np.array(list("ACGT"))
    shown = np.where(rng.random((n, 37)) < 0.2, rng.choice(letters, (n, 37)), MOTIF)
    return {"X": ["".join(own[rng.random(37) < 0.93]) for own in shown], "n_samples": n}


MOTIF = np.random.default_rng(0).choice(list("ACGT"), 37)
Subject(
    "ProfileHMM", partial(hmm.ProfileHMM, ["".join(MOTIF)]), strings, sizes=(7, 31, 310), forms=()
)


def scored(n, rng):
    start, transmat = np.full(11, 1 / 11), rng.dirichlet(np.ones(11), 11)
    return {"log_likelihoods": rng.normal(size=(n, 11)), "startprob": start, "transmat": transmat}


Subject(
    "hmm.functions",
    lambda: hmm,
    scored,
    forms=(),
    calls={
        "forward_backward": lambda module, **data: module.forward_backward(**data),
        "viterbi": lambda module, **data: module.viterbi(**data),
    },
)


def in_partitions(n, rng):
    X = levels(50 * n, rng, K=3)["X"].reshape(n, 50, 3)
    return {"X": da.from_array(X, (n // 7 + 1, -1, -1))}


class OnDask:
    def fit(self, X):
        self.model = hmm.GaussianHMM(3, random_state=0).fit(X)

    def predict(self, X):
        return self.model.predict(X).compute()

    def log_likelihood(self, X):
        return self.model.log_likelihood(X)


Subject("GaussianHMM/dask", OnDask, in_partitions, sizes=(23, 701, 7_010), forms=())


def drifting(n, rng, order=1):
    level = rng.normal(0, 0.3**order, (n, 1))
    for _ in range(order):
        level = level.cumsum(axis=0)
    return rows(level + rng.normal(size=(n, 1)))


def factors(n, rng, width=5, longest=None):
    states = scipy.signal.lfilter([1], [1, -0.9], rng.normal(size=(n, 2)), axis=0)
    loadings = np.random.default_rng(0).normal(size=(2, width))
    return rows(states @ loadings + rng.normal(size=(n, width)), longest)


class Pykalman:
    def __init__(self):
        self.model = pykalman.KalmanFilter(*TRACK.values())

    def filter(self, X):
        return self.model.filter(X)

    def smooth(self, X):
        return self.model.smooth(X)

    def log_likelihood(self, X):
        return self.model.loglikelihood(X)


TRACK = {
    "transition": 0.9 * np.eye(3) + 0.1 * np.eye(3, k=1),
    "observation": np.random.default_rng(0).normal(size=(5, 3)),
    "transition_cov": np.eye(3),
    "observation_cov": np.eye(5),
}
QUERIES = {
    name: lambda model, X, name=name, **_: getattr(model, name)(X)
    for name in ("filter", "smooth", "log_likelihood")
}
Subject(
    "LinearGaussianSSM/known",
    partial(statespace.LinearGaussianSSM.from_params, **TRACK, initial_cov=np.eye(3), max_iter=1),
    factors,
    Pykalman,
    FEW,
    (),
    peer_calls=QUERIES,
)
for name, ours, data, theirs in [
    (
        "LocalLevel",
        statespace.LocalLevel,
        drifting,
        partial(sm.tsa.UnobservedComponents, level="llevel"),
    ),
    (
        "LocalLinearTrend",
        statespace.LocalLinearTrend,
        partial(drifting, order=2),
        partial(sm.tsa.UnobservedComponents, level="lltrend"),
    ),
    (
        "AutoregressiveSSM",
        partial(statespace.AutoregressiveSSM, 3),
        regimes,
        partial(sm.tsa.SARIMAX, order=(3, 0, 0), trend="c"),
    ),
]:
    Subject(name, ours, data, partial(Statsmodels, theirs), SMALL, GAPS, {"stream": follow})
Subject(
    "LinearGaussianSSM",
    partial(statespace.LinearGaussianSSM, 2),
    factors,
    partial(Statsmodels, partial(sm.tsa.DynamicFactorMQ, factors=2, idiosyncratic_ar1=False)),
    FEW,
    calls={"stream": follow},
)
for shape, data in [("short", partial(factors, longest=14)), ("wide", partial(factors, width=31))]:
    Subject(
        f"LinearGaussianSSM/{shape}",
        partial(statespace.LinearGaussianSSM, 2),
        data,
        sizes=FEW,
        forms=GAPS,
    )
Subject(
    "ParticleFilter",
    partial(
        statespace.ParticleFilter,
        lambda n, rng: rng.normal(size=(n, 1)),
        lambda x, rng: x + rng.normal(0, 0.3, x.shape),
        lambda x, row: -0.5 * (x[:, 0] - row[0]) ** 2,
    ),
    drifting,
    sizes=(23, 211, 2_110),
    forms=(),
    calls={
        "filter": lambda model, X, **_: model.filter(X),
        "log_likelihood": lambda model, X, **_: model.log_likelihood(X),
    },
)
