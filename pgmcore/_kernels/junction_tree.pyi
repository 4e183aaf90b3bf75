from collections.abc import Callable

import numpy as np

from pgmcore._kernels.buckets import Buckets

class Propagation:
    def __init__(
        self, tree: Buckets, unary: np.ndarray, tables: np.ndarray, poll: Callable[[], None]
    ) -> None: ...
    def collect(self, n_summed: int) -> np.ndarray: ...
    def roots(self) -> np.ndarray: ...
    def distribute(
        self,
        weights: np.ndarray,
        marginals: np.ndarray,
        counts: np.ndarray | None,
        n_last: int = 0,
        scales: np.ndarray | None = None,
    ) -> None: ...
    def choose(
        self, states: np.ndarray, sets: np.ndarray, n_summed: int, uniforms: np.ndarray | None
    ) -> None: ...
