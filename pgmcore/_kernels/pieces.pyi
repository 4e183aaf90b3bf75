from collections.abc import Sequence

import numpy as np

class Plan:
    n_seams: int
    groups: Sequence[int]
    steps: Sequence[float]
    def __init__(
        self, offsets: np.ndarray, n_states: int, overlap: int, side_by_side: bool
    ) -> None: ...
    def seams_agree(self) -> bool: ...
