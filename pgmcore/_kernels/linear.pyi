import numpy as np

from pgmcore._kernels.columns import Columns
from pgmcore._kernels.emission import Emission

class LinearEmission(Emission): ...

class BernoulliEmission(LinearEmission):
    def __init__(self, columns: Columns, slopes: np.ndarray, cut: float) -> None: ...

class PoissonEmission(LinearEmission):
    def __init__(self, columns: Columns, slopes: np.ndarray) -> None: ...

class ExponentialEmission(LinearEmission):
    def __init__(self, columns: Columns, slopes: np.ndarray) -> None: ...

class BinomialEmission(LinearEmission):
    def __init__(self, columns: Columns, slopes: np.ndarray, trials: np.ndarray) -> None: ...

class MultinomialEmission(LinearEmission):
    def __init__(self, columns: Columns, slopes: np.ndarray, holes: bool) -> None: ...

class LongRowEmission(Emission):
    def __init__(self, columns: Columns, slopes: np.ndarray, cut: float | None) -> None: ...
