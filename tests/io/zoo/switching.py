import numpy as np

from pgmcore import hmm

ROWS = np.arange(48)
SERIES = np.sin(np.outer(ROWS + 1, [1.1, 2.3]) ** 2) + np.outer(ROWS // 6 % 2, [4, 1])
MODELS = {
    "CovariateHMM": (hmm.CovariateHMM(None, 2, covariates=[1], random_state=0), SERIES),
    "AutoregressiveHMM": (
        hmm.AutoregressiveHMM(2, 2, switching=("means", "covariances"), random_state=0),
        SERIES,
    ),
}
