import numpy as np

from pgmcore._kernels.graph import Graph

BY_WEIGHT: int
BY_COUNT: int
BY_SIZE: int

class Elimination:
    effort: float
    def __init__(
        self, graph: Graph, stages: np.ndarray, active: np.ndarray, rule: int, noise: np.ndarray
    ) -> None: ...
    def run(self, limit: float) -> tuple[np.ndarray | None, float]: ...
