from collections.abc import Sequence

import numpy as np

from pgmcore._kernels.graph import Graph

FOUND: int
IMPOSSIBLE: int
UNFINISHED: int

class Search:
    blame: Sequence[float]
    def __init__(self, graph: Graph, unary: np.ndarray, tables: np.ndarray) -> None: ...
    def run(
        self, order: np.ndarray, preferences: np.ndarray, budget: float
    ) -> tuple[int, np.ndarray]: ...
