import numpy as np

from pgmcore import statespace

ROWS = np.arange(24)
SERIES = np.sin(np.outer(ROWS + 1, [1.1, 2.3]) ** 2) + np.sin(ROWS / 4)[:, None]
HOLED = np.where(ROWS[:, None] % 7 == [2, 5], np.nan, SERIES)

MODELS = {
    "LinearGaussianSSM": (statespace.LinearGaussianSSM(1, max_iter=3), HOLED),
    "LocalLevel": (statespace.LocalLevel(max_iter=3), HOLED),
    "LocalLinearTrend": (statespace.LocalLinearTrend(max_iter=3), HOLED),
    "AutoregressiveSSM": (statespace.AutoregressiveSSM(2, max_iter=3), HOLED),
}
