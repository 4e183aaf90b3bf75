from collections.abc import Callable

import numpy as np

from pgmcore._kernels.chain import Chain, Sweep
from pgmcore._kernels.pieces import Plan

class Viterbi(Sweep):
    sums: np.ndarray
    def __init__(
        self, chain: Chain, plan: Plan, poll: Callable[[], None], path: np.ndarray, relative: bool
    ) -> None: ...
