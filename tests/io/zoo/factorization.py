import numpy as np
import pandas as pd

from pgmcore import decomposition

ROWS = np.arange(24)
COUNTS = np.round(3 + 3 * np.sin(np.outer(ROWS + 1, [1.1, 2.3, 0.7, 1.9]) ** 2))
HOLED = np.where(ROWS[:, None] % 7 == [2, 5, 9, 9], np.nan, COUNTS)
CELLS = pd.DataFrame(
    {"who": np.array(["é", "b", "c"])[ROWS % 3], "what": ROWS // 4, "day": ROWS, "home": ROWS < 9}
)

MODELS = {
    "NMF": (decomposition.NMF(max_iter=20, tol=0, random_state=0), HOLED),
    "MatrixFactorization": (
        decomposition.MatrixFactorization(
            1, side=["day", "home"], n_basis=1, method="gibbs", n_draws=3, warmup=2, random_state=0
        ),
        CELLS,
    ),
}
