import numpy as np

from pgmcore._kernels.graph import Graph

class FactorBeliefs:
    def __init__(
        self, graph: Graph, tables: np.ndarray, cavities: np.ndarray, starts: np.ndarray
    ) -> None: ...
    def counts(self) -> np.ndarray: ...
    def decode(self, order: np.ndarray) -> np.ndarray: ...
