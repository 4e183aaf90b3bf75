import numpy as np

from pgmcore import decomposition, families

WAVES = np.sin(np.outer(np.arange(1, 25), [1.1, 2.3, 0.7, 1.9, 3.1]) ** 2)
ROWS = WAVES[:, :4] + WAVES[:, 4:] * [1, 2, -1, 1.5]
HOLED = np.where(np.arange(24)[:, None] % 7 == [2, 5, 9, 9], np.nan, ROWS)

MODELS = {
    "FactorAnalyzer": (families.FactorAnalyzer(), HOLED),
    "FactorAnalysis": (decomposition.FactorAnalysis(1), HOLED),
    "ProbabilisticPCA": (decomposition.ProbabilisticPCA(2), HOLED),
    "CCA": (decomposition.CCA(), HOLED),
    "ICA": (decomposition.ICA(2, random_state=0), ROWS),
    "Autoencoder": (decomposition.Autoencoder(1, (3,), max_iter=8, random_state=0), HOLED),
}
