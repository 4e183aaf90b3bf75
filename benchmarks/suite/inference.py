"""Time and peak memory of the engines, and of MCMC."""

import numpy as np

from pgmcore import inference, mcmc, mrf, statespace
from pgmcore.graph import FactorGraph
from pgmcore.inference import BeliefPropagation, Gibbs, JunctionTree

ENGINES = {
    "BeliefPropagation": lambda graph: BeliefPropagation(graph, max_iter=20, tol=0),
    "Gibbs": lambda graph: Gibbs(graph, n_sweeps=100, burn_in=0, random_state=0),
    "JunctionTree": JunctionTree,
}
STEPS = {"max_iter": 20, "tol": 0}
SWEEPS = {"n_sweeps": 20, "burn_in": 0, "random_state": 0}
QUERIES = {
    "AnnealedImportanceSampling": ("infer", {"n_steps": 20, "n_chains": 8, "random_state": 0}),
    "GraphCut": ("map", {}),
    "MeanField": ("infer", STEPS | {"random_state": 0}),
    "ParallelTempering": ("infer", SWEEPS | {"temperatures": [1, 1.1, 1.2]}),
    "SwendsenWang": ("infer", SWEEPS),
    "TRWS": ("map", STEPS),
    "TreeReweightedBP": ("infer", STEPS),
    "Wolff": ("infer", SWEEPS),
}
KERNELS = {
    "EllipticalSlice": (mcmc.EllipticalSlice(np.eye(10)), 5000),
    "Gibbs": (mcmc.Gibbs([(range(5), mcmc.Metropolis()), (range(5, 10), mcmc.Slice())]), 200),
    "NUTS": (mcmc.NUTS(), 1000),
    "Slice": (mcmc.Slice(), 200),
}


class Strip:
    """A lattice that is narrow enough for exact inference."""

    params = (list(ENGINES), [2, 5])
    param_names = ["engine", "states"]

    def setup(self, name, states):
        rng, index = np.random.default_rng(0), np.arange(10_000).reshape(-1, 4)
        across, down = (
            np.c_[index[:, :-1].flat, index[:, 1:].flat],
            np.c_[index[:-1].flat, index[1:].flat],
        )
        unary, table = rng.normal(size=(index.size, states)), rng.normal(0, 0.4, (states, states))
        self.graph = FactorGraph.from_pairwise(unary, np.r_[across, down], table)

    def time_infer(self, name, states):
        ENGINES[name](self.graph).infer()

    def peakmem_infer(self, name, states):
        ENGINES[name](self.graph).infer()


class Metropolis:
    def time_sample(self):
        mcmc.sample(lambda x: -0.5 * x @ x, np.zeros(10), 5000, warmup=5000, random_state=0)


class Grid:
    params = list(QUERIES)
    param_names = ["engine"]

    def setup(self, name):
        self.graph = mrf.grid(np.random.default_rng(0).normal(size=(60, 60, 3)), np.eye(3) / 2)

    def time_query(self, name):
        query, options = QUERIES[name]
        getattr(getattr(inference, name)(self.graph, **options), query)()

    def peakmem_query(self, name):
        self.time_query(name)


class Kernel:
    params = list(KERNELS)
    param_names = ["kernel"]

    def time_sample(self, name):
        kernel, n = KERNELS[name]
        options = {"gradient": np.negative, "warmup": n, "n_chains": 1, "random_state": 0}
        mcmc.sample(lambda x: -0.5 * x @ x, np.zeros(10), n, kernel=kernel, **options)

    def peakmem_sample(self, name):
        self.time_sample(name)


class Particles:
    def time_filter(self):
        statespace.ParticleFilter(
            lambda n, rng: rng.normal(size=(n, 1)),
            lambda particles, rng: rng.normal(particles),
            lambda particles, row: -0.5 * (particles[:, 0] - row[0]) ** 2,
        ).filter(np.sin(np.arange(500.0))[:, None], random_state=0)

    def peakmem_filter(self):
        self.time_filter()
