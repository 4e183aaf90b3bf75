import numpy as np

from pgmcore._kernels.graph import Graph
from pgmcore._kernels.sampler import Sampler

def uniforms(seed: np.ndarray, n: int) -> np.ndarray: ...

class Schedule:
    work: float
    def __init__(self, graph: Graph, tables: np.ndarray) -> None: ...

class Chain(Sampler):
    def __init__(
        self, schedule: Schedule, unary: np.ndarray, start: np.ndarray, seed: np.ndarray
    ) -> None: ...
    def cool(self, ladder: np.ndarray) -> np.ndarray: ...
