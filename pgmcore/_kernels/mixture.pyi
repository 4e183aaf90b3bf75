import numpy as np

from pgmcore._kernels.emission import Emission

def expect(
    emission: Emission,
    weights: np.ndarray,
    sample_weight: np.ndarray | None,
    start: int,
    stop: int,
    hard: bool = False,
) -> tuple[int, np.ndarray]: ...
def count(
    emission: Emission, labels: np.ndarray, sample_weight: np.ndarray | None, start: int, stop: int
) -> np.ndarray: ...
def accumulate(emission: Emission, weights: np.ndarray) -> np.ndarray: ...
def log_joint(
    emission: Emission,
    weights: np.ndarray | None,
    out: np.ndarray,
    start: int,
    stop: int,
    relative: bool = False,
) -> int: ...
def log_posterior(
    emission: Emission, weights: np.ndarray | None, out: np.ndarray, start: int, stop: int
) -> int: ...
def log_marginal(
    emission: Emission, weights: np.ndarray | None, out: np.ndarray, start: int, stop: int
) -> int: ...
def posterior(
    emission: Emission, weights: np.ndarray | None, out: np.ndarray, start: int, stop: int
) -> int: ...
def most_probable(
    emission: Emission, weights: np.ndarray | None, out: np.ndarray, start: int, stop: int
) -> int: ...
def best_log_joint(
    emission: Emission, weights: np.ndarray | None, out: np.ndarray, start: int, stop: int
) -> int: ...
def draw(
    emission: Emission,
    weights: np.ndarray,
    out: np.ndarray,
    start: int,
    stop: int,
    uniforms: np.ndarray,
) -> int: ...
