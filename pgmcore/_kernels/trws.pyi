import numpy as np

from pgmcore._kernels.graph import Graph

class Passes:
    def __init__(
        self,
        graph: Graph,
        unary: np.ndarray,
        tables: np.ndarray,
        potts: np.ndarray,
        order: np.ndarray,
    ) -> None: ...
    def run(self, start: int, stop: int, backward: bool) -> float: ...
    def current(self) -> np.ndarray: ...
