import numpy as np

class Counter:
    def __init__(
        self, codes: np.ndarray, sizes: np.ndarray, weights: np.ndarray | None
    ) -> None: ...
    def scores(
        self, child: int, parents: np.ndarray, candidates: np.ndarray, prior: float
    ) -> np.ndarray: ...
