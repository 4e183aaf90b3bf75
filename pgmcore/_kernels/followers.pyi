import numpy as np

from pgmcore._kernels.graph import Graph

class FollowingChain:
    def __init__(
        self,
        graph: Graph,
        unary: np.ndarray,
        tables: np.ndarray,
        rules: np.ndarray,
        start: np.ndarray,
        generator: np.random.Generator,
    ) -> None: ...
    def advance(
        self, n_sweeps: int, coldness: float = 1, marginals: np.ndarray | None = None
    ) -> None: ...
    def draw(self, out: np.ndarray, thin: int) -> None: ...
    def current(self) -> np.ndarray: ...
