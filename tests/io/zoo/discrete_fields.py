import numpy as np

from pgmcore import mrf

BITS = (np.arange(60)[:, None] * [1, 3, 7] % 11 > 4).astype(int)
FEATURES = [([(0, 1), (1, 2)], np.eye(2)), ((2, "h", 0), None)]
MODELS = {
    "FeatureField": (mrf.FeatureField(FEATURES, hidden={"h": 2}, alpha=1, random_state=0), BITS),
    "RestrictedBoltzmannMachine": (mrf.RestrictedBoltzmannMachine(2, random_state=0), BITS),
}
