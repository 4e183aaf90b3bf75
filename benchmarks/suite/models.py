"""Time and peak memory of the main call of each model that needs data of its own kind."""

from functools import partial

import numpy as np
import pandas as pd
from scipy import sparse

from pgmcore import bugs, decomposition, hmm, linear, mrf, network, statespace, topic
from pgmcore.families import Gaussian

STEPS = {"max_iter": 5, "tol": 0}
EM = STEPS | {"random_state": 0}
ONCE = EM | {"n_init": 1}
CHAIN = [(v, v + 1) for v in range(7)]
RING = [(state, (state + step) % 6) for state in range(6) for step in (0, 1)]
SLICES = [(("h", -1), "h"), ("h", "a"), (("a", -1), "a"), ("h", "b")]
FIELD = sparse.diags_array([-1, 2.1, -1], offsets=[-1, 0, 1], shape=(8, 8))
LADDER = np.array([8, 8, 9, 10, 11, 12, 13, 14, 9, 10, 11, 12, 13, 14, -1])
GROUPS = """model {
    for (i in 1:N) { y[i] ~ dpois(exp(effect[group[i]])) }
    for (j in 1:6) { effect[j] ~ dnorm(0, precision) }
    precision ~ dgamma(1, 1)
}"""


def labelled(n):
    rng, y = np.random.default_rng(0), np.arange(n) // 20 % 6
    return rng.normal(size=(6, 8))[y] + rng.laplace(size=(n, 8)), y


def numbers(n, width=8):
    return (labelled(n)[0][:, :width],)


def counts(n):
    return (abs(labelled(n)[0]).round(),)


def bits(n):
    return (1 * (labelled(n)[0] > 0),)


def bases(n):
    return (np.digitize(labelled(n)[0], [-1, 0, 1]),)


def words(n):
    return (["".join(row) for row in np.array(list("ACGT"))[bases(n)[0]]],)


def text(n):
    return (np.random.default_rng(0).choice(np.frombuffer(b"ACGT", "S1"), n).tobytes().decode(),)


def named_bits(n):
    return (pd.DataFrame(bits(n)[0][:, :2], columns=["a", "b"]),)


def halves(n):
    X, y = labelled(n)
    return X[:, :4], X[:, 4:] + y[:, None]


def cells(n):
    X, y = labelled(n)
    return pd.DataFrame({"row": np.arange(n) % 101, "column": y}), X[:, 0]


def image(n):
    return (labelled(200 * n)[0][:, 0].reshape(n, 200),)


def positions(n):
    return (labelled(n)[0].reshape(n, 4, 2),)


series, pairs = partial(numbers, width=1), partial(numbers, width=2)

# The estimator, what makes the arguments of its fit, and their size.
FITS = [
    (statespace.LinearGaussianSSM(3, **STEPS), numbers, 5000),
    (statespace.LocalLevel(**STEPS), series, 30_000),
    (statespace.LocalLinearTrend(**STEPS), series, 30_000),
    (statespace.AutoregressiveSSM(3, **STEPS), series, 30_000),
    (linear.BayesianLinearRegression(), labelled, 100_000),
    (linear.BayesianLogisticRegression(), labelled, 5000),
    (linear.LinearMixedModel("row"), cells, 50_000),
    (decomposition.FactorAnalysis(3, **STEPS), numbers, 100_000),
    (decomposition.ProbabilisticPCA(3), numbers, 100_000),
    (decomposition.CCA(2), halves, 100_000),
    (decomposition.ICA(4, **EM), numbers, 20_000),
    (decomposition.NMF(3, **ONCE), counts, 20_000),
    (decomposition.Autoencoder(2, (8,), max_iter=5, random_state=0), numbers, 5000),
    (decomposition.MatrixFactorization(3, **EM), cells, 20_000),
    (topic.LatentDirichletAllocation(4, max_iter=5, random_state=0), counts, 2000),
    (mrf.FeatureField([(CHAIN, np.eye(2))], **EM), bits, 50_000),
    (mrf.RestrictedBoltzmannMachine(4, **EM), bits, 50_000),
    (mrf.GaussianMRF(CHAIN, **STEPS), numbers, 100_000),
    (mrf.LatentGaussianField(FIELD, **STEPS), counts, 100),
    (mrf.LinearChainCRF(**STEPS), labelled, 20_000),
    (mrf.GraphCRF(**STEPS), labelled, 5000),
    (mrf.ImageSegmenter(**ONCE), image, 25),
    (mrf.StarModel(), positions, 100_000),
    (mrf.ConstellationModel(), positions, 100_000),
    (hmm.SemiMarkovHMM(Gaussian(), 4, max_duration=30, **ONCE), pairs, 400),
    (hmm.GraphHMM(Gaussian(), RING, **ONCE), pairs, 10_000),
    (hmm.ProfileHMM(words(10)[0], **STEPS), words, 1000),
    (hmm.CovariateHMM(Gaussian(), 3, covariates=[1], **ONCE), pairs, 2000),
    (hmm.AutoregressiveHMM(3, 2, **ONCE), pairs, 10_000),
    (hmm.FactorialHMM(n_components=[2, 3], **ONCE), pairs, 1500),
    (hmm.CoupledHMM({0: Gaussian(), 1: Gaussian()}, [2, 3], **ONCE), pairs, 10_000),
    (hmm.MarkovChain(3), text, 5_000_000),
    (network.DynamicBayesianNetwork(SLICES, states={"h": 3}, **ONCE), named_bits, 1500),
    (network.TreeModel(LADDER, "HKY", n_rates=2, **EM), bases, 10_000),
]
CASES = {type(case[0]).__name__: case for case in FITS}


class Fit:
    params = list(CASES)
    param_names = ["estimator"]

    def setup(self, name):
        self.model, make, size = CASES[name]
        self.data = make(size)

    def time_fit(self, name):
        self.model.fit(*self.data)

    def peakmem_fit(self, name):
        self.time_fit(name)


class Bugs:
    def setup(self):
        self.data = {"N": 500, "y": counts(500)[0][:, 0], "group": labelled(500)[1] + 1}

    def time_sample(self):
        bugs.Model(GROUPS, self.data).sample(200, warmup=200, n_chains=1, random_state=0)

    def peakmem_sample(self):
        self.time_sample()
