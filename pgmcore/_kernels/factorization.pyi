import numpy as np

class Effects:
    def __init__(self, means: np.ndarray, covariances: np.ndarray) -> None: ...

def share_counts(
    offsets: np.ndarray,
    others: np.ndarray,
    counts: np.ndarray,
    own: np.ndarray,
    other: np.ndarray,
    pseudo: np.ndarray,
    exposures: np.ndarray,
    n_iter: int,
    tol: float,
    beyond: float,
    logs: np.ndarray | None,
    start: int,
    stop: int,
) -> None: ...
def condition(
    offsets: np.ndarray,
    others: np.ndarray,
    basis: np.ndarray,
    weights: np.ndarray,
    targets: np.ndarray,
    other: Effects,
    prior: np.ndarray,
    means: np.ndarray,
    covariances: np.ndarray | None,
    log_volumes: np.ndarray,
    start: int,
    stop: int,
) -> bool: ...
def cell_moments(
    rows: np.ndarray,
    columns: np.ndarray,
    basis: np.ndarray,
    left: Effects,
    right: Effects,
    out: np.ndarray,
    start: int,
    stop: int,
) -> None: ...
def solve_each(matrices: np.ndarray, vectors: np.ndarray, logs: np.ndarray) -> bool: ...
