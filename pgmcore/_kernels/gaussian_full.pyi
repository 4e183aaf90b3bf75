import numpy as np

from pgmcore._kernels.columns import Columns
from pgmcore._kernels.emission import Emission

class FullGaussian(Emission):
    def __init__(
        self,
        columns: Columns,
        means: np.ndarray,
        whiteners: np.ndarray,
        holes: bool,
        offsets: np.ndarray | None = None,
    ) -> None: ...
    def condition(self, k: int) -> np.ndarray: ...

def whiten(covariances: np.ndarray, whiteners: np.ndarray) -> int: ...
def log_normal_inverse_wishart(
    steps: np.ndarray,
    covariances: np.ndarray,
    gaps: np.ndarray,
    doubts: np.ndarray,
    precisions: np.ndarray,
    freedoms: np.ndarray,
    scales: np.ndarray,
) -> float | None: ...
def estimate(
    statistics: np.ndarray,
    means: np.ndarray,
    covariances: np.ndarray,
    floor: np.ndarray,
    jitter: float,
    fix_means: bool,
    fix_covariances: bool,
) -> float: ...
