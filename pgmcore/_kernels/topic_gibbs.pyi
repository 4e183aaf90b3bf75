from collections.abc import Callable

import numpy as np

class TopicSampler:
    def __init__(
        self,
        tokens: np.ndarray,
        starts: np.ndarray,
        document_edges: np.ndarray,
        word_edges: np.ndarray,
        K: int,
        alpha: float,
        eta: float,
        seeds: np.ndarray,
    ) -> None: ...
    def sweep(self, n_sweeps: int, poll: Callable[[], None], home: int) -> None: ...
    def word_counts(self) -> np.ndarray: ...
    def log_joint(self) -> float: ...
