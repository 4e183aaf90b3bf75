from collections.abc import Callable

import numpy as np

from pgmcore._kernels.emission import Emission
from pgmcore._kernels.pieces import Plan

class Chain:
    def __init__(self, emission: Emission, start: np.ndarray, transitions: np.ndarray) -> None: ...

class Sweep:
    impossible: int
    def __init__(self, chain: Chain, plan: Plan, poll: Callable[[], None]) -> None: ...
    def inherit(self, done: Sweep) -> None: ...
    def run(self, first: int, last: int) -> bool: ...
