import numpy as np

from pgmcore.topic import LatentDirichletAllocation

COUNTS = np.outer(np.arange(24) + 1, [1, 2, 3, 5, 8]) % 7

MODELS = {
    "LatentDirichletAllocation": (LatentDirichletAllocation(2, max_iter=5, random_state=0), COUNTS)
}
