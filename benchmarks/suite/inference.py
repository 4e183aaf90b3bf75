"""Time and peak memory of the engines, and of MCMC."""

import numpy as np

from pgmcore.graph import FactorGraph
from pgmcore.inference import BeliefPropagation, Gibbs, JunctionTree
from pgmcore.mcmc import sample

ENGINES = {
    "BeliefPropagation": lambda graph: BeliefPropagation(graph, max_iter=20, tol=0),
    "Gibbs": lambda graph: Gibbs(graph, n_sweeps=100, burn_in=0, random_state=0),
    "JunctionTree": JunctionTree,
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
        sample(lambda x: -0.5 * x @ x, np.zeros(10), 5000, warmup=5000, random_state=0)
