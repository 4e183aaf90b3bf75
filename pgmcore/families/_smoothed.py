"""The diagonal Gaussian of `GaussianNB`, whose floor comes from the statistics themselves."""

from __future__ import annotations

import numpy as np

from pgmcore._arrays import ratio
from pgmcore._kernels import gaussian_diagonal
from pgmcore.families._gaussian import MOST_DRIFT, Gaussian


class SmoothedGaussian(Gaussian):
    """Adds `smoothing` times the largest column variance, or else a share of each column's own.

    As the floor is a function of the summed statistics, a fit in batches equals a fit at once.
    """

    def __init__(self, smoothing: float | None) -> None:
        super().__init__("diag")
        self.smoothing = smoothing

    def _update(self, statistics: np.ndarray) -> bool:
        means, variances = self._means.copy(), np.zeros_like(self._means)
        drift = gaussian_diagonal.estimate(
            statistics, means, variances, 0 * self._floor, False, False
        )
        weights = statistics.reshape(len(means), 3, -1)[:, 0]
        shares = ratio(weights, weights.sum(axis=0), np.full(1, 1 / len(means)))
        centre = means[0] + (shares * (means - means[0])).sum(axis=0)
        within = (shares * variances).sum(axis=0)
        total = within + (shares * (means - centre) ** 2).sum(axis=0)
        self.epsilon_ = (
            1e-9 * np.where(total > 0, within + 1e-6 * total, 1.0)
            if self.smoothing is None
            else self.smoothing * total.max()
        )
        # A class with no value in a column is given the column as a whole.
        self._means = np.where(weights > 0, means, centre)
        failed = self._set_covariances(np.where(weights > 0, variances, total) + self.epsilon_)
        if failed >= 0 and drift <= MOST_DRIFT:
            raise ValueError(f"Class {failed} has a column of zero variance; raise var_smoothing.")
        return drift > MOST_DRIFT
