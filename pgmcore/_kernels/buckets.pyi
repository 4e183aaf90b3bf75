import numpy as np

from pgmcore._kernels.graph import Graph

class Buckets:
    n_messages: float
    n_cells: float
    n_bytes: float
    def __init__(
        self, graph: Graph, order: np.ndarray, clamped: np.ndarray, active: np.ndarray
    ) -> None: ...
