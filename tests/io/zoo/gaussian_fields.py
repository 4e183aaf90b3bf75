import numpy as np
from scipy import sparse

from pgmcore import mrf

ROWS = np.arange(24)
WALKS = np.sin(np.outer(ROWS + 1, [1.1, 2.3, 0.7]) ** 2).cumsum(axis=1)
HOLED = np.where(ROWS[:, None] % 7 == [2, 5, 3], np.nan, WALKS)
CHAIN = sparse.csr_array([[2.0, -1, 0], [-1, 2, -1], [0, -1, 2]])

MODELS = {
    "GaussianMRF": (mrf.GaussianMRF([(0, 1), (1, 2)], max_iter=3), HOLED),
    "LatentGaussianField": (mrf.LatentGaussianField(CHAIN, max_iter=3), np.exp(HOLED + 1).round()),
}
