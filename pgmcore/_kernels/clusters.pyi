import numpy as np

from pgmcore._kernels.graph import Graph
from pgmcore._kernels.sampler import Sampler

class ClusterChain(Sampler):
    n_clusters: int
    n_grown: int
    n_turned: int
    def __init__(
        self,
        graph: Graph,
        unary: np.ndarray,
        couplings: np.ndarray,
        single: bool,
        start: np.ndarray,
        seed: np.ndarray,
    ) -> None: ...
