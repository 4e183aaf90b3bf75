"""Mixtures, classifiers and families."""

from functools import partial

import numpy as np
import pandas as pd
import scipy.sparse
import sklearn.cluster
import sklearn.discriminant_analysis
import sklearn.mixture
import sklearn.naive_bayes
from stepmix import StepMix

from benchmarks.wide.subject import Subject
from pgmcore import discriminant_analysis, families, mixture, naive_bayes, selection

K = 5
COMPLETE = ("float32", "fortran", "pandas", "polars")
SLOW = (211, 1_709, 17_090)
WIDE = (503, 5_003, 50_030)  # columns, for 53 rows


def rows_of(draw, n_columns=13):
    """Data from `draw(rng, levels)`, where each class has a level in (0, 1) for each column."""

    def data(n, rng, n_columns=n_columns):
        y = rng.permutation(n) % K
        X = draw(rng, rng.uniform(0.05, 0.95, (K, n_columns))[y])
        return {"X": X, "y": y, "classes": range(K), "n_samples": n}

    return data


def wide(data):
    return lambda n, rng: data(53, rng, n)


blobs = rows_of(lambda rng, levels: rng.normal(10 * levels))
counts = rows_of(lambda rng, levels: rng.poisson(6 * levels).astype(float), 37)
bits = rows_of(lambda rng, levels: rng.binomial(1, levels).astype(float), 37)
codes = rows_of(lambda rng, levels: rng.binomial(4, levels).astype(float))
positives = rows_of(lambda rng, levels: rng.gamma(9, np.exp(3 * levels)))
shares = rows_of(lambda rng, levels: rng.beta(1 + 20 * levels, 21 - 20 * levels))
angles = rows_of(lambda rng, levels: rng.vonmises(6 * levels, 4))
bursts = rows_of(lambda rng, levels: rng.negative_binomial(4, levels).astype(float))
zeros = rows_of(lambda rng, levels: rng.poisson(9 * levels) * rng.binomial(1, 0.7, levels.shape))
small_counts = rows_of(lambda rng, levels: rng.poisson(levels).astype(np.int8))


def documents(n, rng):
    y, shape = rng.integers(K, size=n), (n, 20_011)
    words = (rng.zipf(1.3, (n, 41)) * (1 + y[:, None])) % shape[1]
    X = scipy.sparse.csr_array((np.ones(words.size), (np.arange(n).repeat(41), words.flat)), shape)
    return {"X": X, "y": y, "classes": range(K)}


def messy(n, rng):
    data = blobs(n, rng, 4)
    X, y = pd.DataFrame(data["X"]).add_prefix("size_"), data["y"]
    X["visits"] = rng.poisson(1 + 2 * y)
    X["job"] = np.array(list("abcdefg"))[y + rng.integers(3, size=n)]
    X["town"] = pd.Categorical(np.array(list("uvwxyz"))[y + rng.integers(2, size=n)])
    return data | {"X": X.mask(rng.random(X.shape) < 0.07)}


def lines(n, rng):
    X = rng.normal(size=(n, 7))
    return {"X": X, "y": np.where(X[:, 0] > 0, X[:, 1], 3 - X[:, 2]) + 0.3 * rng.normal(size=n)}


def sides(n, rng):
    data = lines(n, rng)
    return data | {"y": data["y"] > 1}


def twins(ours, theirs, name, data, shape="", sizes=Subject.sizes, forms=Subject.forms, **settings):
    """A subject beside scikit-learn's class of the same name."""
    model, peer = (partial(getattr(module, name), **settings) for module in (ours, theirs))
    Subject(f"{name}/{shape}".rstrip("/"), model, data, peer, sizes, forms)


bayes = partial(twins, naive_bayes, sklearn.naive_bayes)
for name, data in {
    "GaussianNB": blobs,
    "MultinomialNB": counts,
    "BernoulliNB": bits,
    "CategoricalNB": codes,
}.items():
    bayes(name, data)
    bayes(name, wide(data), "wide", WIDE, ("float32", "fortran"))
for name in ("MultinomialNB", "BernoulliNB"):
    bayes(name, wide(small_counts), "wide int8", WIDE, ())
    bayes(name, documents, "sparse", (53, 211, 2_110), ())
Subject("NaiveBayes/messy", naive_bayes.NaiveBayes, messy, forms=())

discriminant = partial(twins, discriminant_analysis, sklearn.discriminant_analysis)
for name in ("LinearDiscriminantAnalysis", "QuadraticDiscriminantAnalysis"):
    discriminant(name, blobs)
    discriminant(name, partial(blobs, n_columns=151), "151 columns", (1_009, 1_709, 17_090), ())
discriminant("LinearDiscriminantAnalysis", wide(blobs), "wide", (53, 307, 3_070), ())

gaussian = partial(twins, mixture, sklearn.mixture, n_components=K, random_state=0)
for name in ("GaussianMixture", "BayesianGaussianMixture"):
    gaussian(name, blobs)
    gaussian(name, partial(blobs, n_columns=2), "2 columns", SLOW, ())
    gaussian(name, partial(blobs, n_columns=67), "67 columns", (709, 1_009, 10_090), ())
    for kind in ("tied", "diag", "spherical"):
        gaussian(name, blobs, kind, SLOW, (), covariance_type=kind)
gaussian("GaussianMixture", wide(blobs), "wide", WIDE, (), covariance_type="diag")
twins(mixture, sklearn.cluster, "KMeans", blobs, random_state=0)
twins(mixture, sklearn.cluster, "KMeans", wide(blobs), "wide", WIDE, (), random_state=0)


def mixture_of(name, family, data, measurement=None, forms=("missing",)):
    model = partial(mixture.Mixture, family, K, random_state=0)
    peer = partial(StepMix, K, measurement=measurement, random_state=0, progress_bar=0)
    calls = {"fit": lambda model, X, **_: model.fit(X)}
    sizes = (101, 307, 3_070) if measurement else SLOW
    Subject(f"Mixture/{name}", model, data, measurement and peer, sizes, forms, peer_calls=calls)


mixture_of("Bernoulli", families.Bernoulli(), bits, "binary_nan")
mixture_of("Categorical", families.Categorical(), codes, "categorical_nan")
mixture_of("Gaussian", families.Gaussian("diag"), blobs, "gaussian_diag_nan")
for family, data in [
    (families.Beta(), shares),
    (families.Binomial(4), codes),
    (families.Exponential(), positives),
    (families.FactorAnalyzer(2), blobs),
    (families.Gamma(), positives),
    (families.Hurdle(families.Poisson()), zeros),
    (families.LogNormal(), positives),
    (families.MixtureOf(families.Gaussian("diag")), blobs),
    (families.Multinomial(), counts),
    (families.NegativeBinomial(), bursts),
    (families.Poisson(), counts),
    (families.StudentT(), blobs),
    (families.VonMises(), angles),
    (families.ZeroInflated(families.Poisson()), zeros),
]:
    mixture_of(type(family).__name__, family, data)
mixture_of("messy", None, messy, forms=())

for method, sizes in {"variational": SLOW, "map": SLOW, "gibbs": (53, 211, 2_110)}.items():
    draws = {"n_draws": 101, "warmup": 53, "n_chains": 2}
    model = partial(mixture.BayesianMixture, None, K, method=method, random_state=0, **draws)
    Subject(f"BayesianMixture/{method}", model, blobs, sizes=sizes, forms=("missing",))
for experts, data in [
    (mixture.MixtureOfExpertsRegressor, lines),
    (mixture.MixtureOfExpertsClassifier, sides),
]:
    Subject(experts.__name__, partial(experts, random_state=0), data, sizes=SLOW, forms=COMPLETE)
Subject("ModelSearch", partial(selection.ModelSearch, random_state=0), blobs, None, SLOW, ())
