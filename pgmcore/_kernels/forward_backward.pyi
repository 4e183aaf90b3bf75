from collections.abc import Callable

import numpy as np

from pgmcore._kernels.chain import Chain, Sweep
from pgmcore._kernels.pieces import Plan

class ForwardBackward(Sweep):
    sums: np.ndarray
    def __init__(
        self,
        chain: Chain,
        plan: Plan,
        poll: Callable[[], None],
        *,
        weights: np.ndarray | None = None,
        log_likelihoods: np.ndarray | None = None,
        filtered: np.ndarray | None = None,
        smoothed: np.ndarray | None = None,
        counting: bool = False,
        relative: bool = False,
    ) -> None: ...
