import numpy as np
import pandas as pd

from pgmcore import families, hmm, network

ROWS = np.arange(36)
SLOW, FAST = ROWS // 12 % 2, ROWS // 4 % 3
NUMBERS = np.sin(np.outer(ROWS + 1, [1.1, 2.3]) ** 2) + np.c_[6 * SLOW + FAST, 4 * FAST]
HOLED = np.where(ROWS[:, None] % 11 == [2, 5], np.nan, NUMBERS)
FRAME = pd.DataFrame({"size": HOLED[:, 0], "kind": np.array(["a", "b", "c"])[FAST]})

MODELS = {
    "FactorialHMM": (hmm.FactorialHMM(n_components=[2, 3], max_iter=5, random_state=0), HOLED),
    "CoupledHMM": (
        hmm.CoupledHMM(
            {"size": families.Gaussian(), "kind": families.Categorical()},
            [2, 3],
            parents=[[0], [1, 0]],
            max_iter=5,
            random_state=0,
        ),
        FRAME,
    ),
    "DynamicBayesianNetwork": (
        network.DynamicBayesianNetwork(
            [(("mood", -1), "mood"), ("mood", "kind"), (("kind", -1), "kind"), ("mood", "big")],
            states={"mood": ["low", "high"]},
            max_iter=5,
            random_state=0,
        ),
        FRAME[["kind"]].assign(big=np.where(ROWS % 7 == 3, np.nan, SLOW)),
    ),
}
