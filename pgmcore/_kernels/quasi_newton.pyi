import numpy as np

def count_blocks(n: int) -> int: ...
def new_history(n: int, n_pairs: int) -> np.ndarray: ...
def penalize(
    point: np.ndarray,
    linear: np.ndarray,
    l2: np.ndarray,
    l1: np.ndarray | None,
    gradient: np.ndarray,
    slope: np.ndarray,
    part: tuple[int, int],
) -> np.ndarray: ...
def remember(
    history: np.ndarray,
    n_rows: int,
    pair: int,
    point: np.ndarray,
    old_point: np.ndarray,
    gradient: np.ndarray,
    old_gradient: np.ndarray,
    slope: np.ndarray,
    part: tuple[int, int],
) -> np.ndarray: ...
def advance(
    history: np.ndarray,
    amounts: np.ndarray,
    rate: float,
    point: np.ndarray,
    slope: np.ndarray,
    l1: np.ndarray | None,
    out: np.ndarray,
    part: tuple[int, int],
) -> np.ndarray: ...
