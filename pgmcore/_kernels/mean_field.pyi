import numpy as np

from pgmcore._kernels.graph import Graph

class Ascent:
    def __init__(
        self, graph: Graph, unary: np.ndarray, tables: np.ndarray, q: np.ndarray
    ) -> None: ...
    def update(self, variables: np.ndarray, cutoff: float, tol: float, skipping: bool) -> float: ...
    def bound(self, counts: np.ndarray | None = None) -> float: ...
