import numpy as np

class Graph:
    n_variables: int
    n_factors: int
    n_states: int
    n_cells: int
    widest: int
    n_visits: float
    def __init__(
        self,
        sizes: np.ndarray,
        scope_offsets: np.ndarray,
        scopes: np.ndarray,
        table_starts: np.ndarray,
        n_cells: int,
    ) -> None: ...
    def log_weights(
        self, unary: np.ndarray, tables: np.ndarray, states: np.ndarray
    ) -> np.ndarray: ...
    def count(self, states: np.ndarray, weights: np.ndarray) -> np.ndarray: ...
    def breadth_first(self) -> tuple[np.ndarray, np.ndarray, bool]: ...
    def colour(self) -> tuple[np.ndarray, np.ndarray]: ...
