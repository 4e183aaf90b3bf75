import numpy as np

from pgmcore._kernels.graph import Graph
from pgmcore._kernels.sampler import Sampler

class FollowingChain(Sampler):
    def __init__(
        self,
        graph: Graph,
        unary: np.ndarray,
        tables: np.ndarray,
        rules: np.ndarray,
        start: np.ndarray,
        generator: np.random.Generator,
    ) -> None: ...
