import numpy as np
import pandas as pd

from pgmcore import linear

ROWS = np.arange(24)
FRAME = pd.DataFrame(
    {
        "dose": np.sin(ROWS**2.0),
        "drug": np.array(["a", "b"])[ROWS % 2],
        "site": np.array(["north", "south", "west"])[ROWS // 8],
        "ward": ROWS // 4 % 2,
    }
)
MODELS = {"LinearMixedModel": (linear.LinearMixedModel("site/ward", {"site": "dose"}), FRAME)}
