from functools import partial

import numpy as np
import pandas as pd

from pgmcore import (
    discriminant_analysis,
    families,
    hmm,
    mixture,
    mrf,
    naive_bayes,
    network,
    priors,
    selection,
)
from pgmcore.inference import BeliefPropagation

ROWS = np.arange(24)
Y = ROWS // 6 % 2
# No generator, so that these rows are the same in every release of NumPy.
NUMBERS = np.sin(np.outer(ROWS + 1, [1.1, 2.3]) ** 2) + 4 * Y[:, None]
HOLED = np.where(ROWS[:, None] % 7 == [2, 5], np.nan, NUMBERS)
COUNTS, FLAGS = np.round(NUMBERS + 1), 1 * (np.sin(9 * NUMBERS) > 0.5 - Y[:, None])
POSITIVE = np.exp(NUMBERS)
FRAME = pd.DataFrame(
    {
        "size": HOLED[:, 0],
        "kind": np.array(["é", "b"])[FLAGS[:, 0]],
        "flag": FLAGS[:, 1] > 0,
        "visits": COUNTS[:, 1],
    }
)
NODES = [
    network.Node("a", ["no", "yes"], (), {"no": 0.3, "yes": 0.7}),
    network.Plate(2, [network.NoisyOr("b", {"a": 0.8}, leak=0.1)]),
    network.Deterministic("c", 2, ["b[0]", "b[1]"], max),
    network.GaussianNode("d", ["c"], [0, 1], (), 2.0),
]
FAMILIES = {
    "Gaussian": (families.Gaussian("tied", prior=priors.NormalInverseWishart()), HOLED),
    "StudentT": (families.StudentT("diag"), HOLED),
    "Categorical": (families.Categorical(prior=priors.Dirichlet(2)), FRAME[["kind", "flag"]]),
    "Bernoulli": (families.Bernoulli(prior=priors.Beta(2, 2)), FLAGS),
    "Multinomial": (families.Multinomial(prior=priors.Dirichlet(2)), COUNTS),
    "Poisson": (families.Poisson(prior=priors.Gamma()), COUNTS),
    "Binomial": (families.Binomial(prior=priors.Beta(2, 2)), COUNTS),
    "NegativeBinomial": (families.NegativeBinomial(), COUNTS),
    "Exponential": (families.Exponential(), POSITIVE),
    "Gamma": (families.Gamma(prior=priors.PseudoRows()), POSITIVE),
    "LogNormal": (families.LogNormal(prior=priors.NormalInverseWishart()), POSITIVE),
    "Beta": (families.Beta(), POSITIVE / (1 + POSITIVE)),
    "VonMises": (families.VonMises(), HOLED),
    "ZeroInflated": (families.ZeroInflated(families.Poisson()), COUNTS * FLAGS),
    "Hurdle": (families.Hurdle(families.Gamma()), POSITIVE * FLAGS),
    "MixtureOf": (families.MixtureOf(families.Gaussian("spherical"), 2), HOLED),
    "Regression": (families.Regression(), NUMBERS),
    "Independent": (
        families.Independent({(1,): families.Gaussian(), 0: families.VonMises()}),
        HOLED,
    ),
}
SEEDED = {"random_state": 0}
MODELS = FAMILIES | {
    "Mixture": (mixture.Mixture(None, 2, **SEEDED), FRAME),
    "GaussianMixture": (
        mixture.GaussianMixture(2, fixed={"weights"}, random_state=np.random.default_rng(0)),
        HOLED,
    ),
    "BayesianMixture": (
        mixture.BayesianMixture(None, 2, method="gibbs", n_draws=5, warmup=5, n_chains=2, **SEEDED),
        HOLED,
    ),
    "BayesianGaussianMixture": (
        mixture.BayesianGaussianMixture(2, covariance_type="diag", **SEEDED),
        HOLED,
    ),
    "KMeans": (mixture.KMeans(2, random_state=np.random.RandomState(0)), HOLED),
    "MixtureOfExpertsRegressor": (
        mixture.MixtureOfExpertsRegressor(kind="poisson", **SEEDED),
        NUMBERS,
    ),
    "MixtureOfExpertsClassifier": (
        mixture.MixtureOfExpertsClassifier(gate=None, **SEEDED),
        NUMBERS,
    ),
    "HMM": (hmm.HMM(None, 2, **SEEDED), FRAME),
    "GaussianHMM": (hmm.GaussianHMM(2, **SEEDED), HOLED),
    "CategoricalHMM": (hmm.CategoricalHMM(2, **SEEDED), FRAME[["kind"]]),
    "PoissonHMM": (hmm.PoissonHMM(2, **SEEDED), COUNTS),
    "BayesianHMM": (hmm.BayesianHMM(families.Poisson(), 2, **SEEDED), COUNTS),
    "NaiveBayes": (naive_bayes.NaiveBayes(), FRAME),
    "GaussianNB": (naive_bayes.GaussianNB(), HOLED),
    "BernoulliNB": (naive_bayes.BernoulliNB(), FLAGS),
    "MultinomialNB": (naive_bayes.MultinomialNB(), COUNTS),
    "CategoricalNB": (naive_bayes.CategoricalNB(), COUNTS),
    "LinearDiscriminantAnalysis": (discriminant_analysis.LinearDiscriminantAnalysis(), HOLED),
    "QuadraticDiscriminantAnalysis": (discriminant_analysis.QuadraticDiscriminantAnalysis(), HOLED),
    "MarkovRandomField": (mrf.MarkovRandomField([("kind", "flag")]), FRAME[["kind", "flag"]]),
    "IsingModel": (mrf.IsingModel(engine=partial(BeliefPropagation, damping=0.1)), FLAGS),
    "PottsModel": (mrf.PottsModel(bins=[0, 4]), HOLED),
    "BayesianNetwork": (
        network.BayesianNetwork(NODES),
        pd.DataFrame({"b[0]": FLAGS[:, 0], "d": HOLED[:, 0]}),
    ),
    "TreeAugmentedNaiveBayes": (
        network.TreeAugmentedNaiveBayes(**SEEDED),
        FRAME[["size", "kind", "flag"]],
    ),
    "ModelSearch": (selection.ModelSearch(None, range(1, 3), **SEEDED), HOLED),
}
