import numpy as np

from pgmcore._kernels.graph import Graph

class Strips:
    n_strips: int
    work: float
    def __init__(
        self,
        graph: Graph,
        tables: np.ndarray,
        order: np.ndarray,
        bounds: np.ndarray,
        maximize: bool,
    ) -> None: ...
