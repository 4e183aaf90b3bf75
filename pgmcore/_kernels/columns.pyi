import numpy as np

DTYPES: dict[np.dtype, int]
MISSING: int
HUGE: int
NEGATIVE: int
FRACTIONAL: int
LARGEST: float

class Columns:
    n_rows: int
    n_columns: int
    @property
    def has_long_rows(self) -> bool: ...

class DenseColumns(Columns):
    def __init__(self, array: np.ndarray) -> None: ...
    def scan(self, rows: tuple[int, int]) -> tuple[int, np.ndarray]: ...

class CodedBytes(Columns):
    def __init__(self, values: np.ndarray, codes: np.ndarray) -> None: ...

class SparseColumns(Columns):
    def __init__(
        self, values: np.ndarray, columns: np.ndarray, offsets: np.ndarray, n_columns: int
    ) -> None: ...
