import numpy as np

from pgmcore import mrf

FEATURES = np.sin(np.arange(48.0).reshape(24, 2) ** 2)
MODELS = {
    "LinearChainCRF": (mrf.LinearChainCRF(l1_ratio=0.2, start_init=[0, -np.inf]), FEATURES),
    "GraphCRF": (mrf.GraphCRF(0.5, pairwise_init=np.eye(2), fixed=["pairwise"]), FEATURES),
}
