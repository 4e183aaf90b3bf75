import numpy as np

from pgmcore import linear

ROWS = np.sin(np.arange(48.0).reshape(24, 2) ** 2) + np.arange(24)[:, None] // 6 % 2
MODELS = {
    "BayesianLinearRegression": (linear.BayesianLinearRegression(), ROWS),
    "BayesianLogisticRegression": (linear.BayesianLogisticRegression(), ROWS),
}
