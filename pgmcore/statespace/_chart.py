"""Coordinates around a system, for a quasi-Newton method.

Their scale is that of the information with the states known, so units do not matter. A covariance
is the square of a free matrix, which makes a variance of zero an ordinary maximum: EM alone creeps
towards those. Gradients come from the E-step's statistics, by Fisher's identity.
"""

from __future__ import annotations

import numpy as np

from pgmcore.statespace._system import System, inverse_root, pseudo_inverse, spectrum
from pgmcore.statespace._updates import Regression


class Chart:
    """One equation's free coefficients, and then its free noise. The origin is `system`."""

    def __init__(self, regression: Regression, system: System, moments: np.ndarray) -> None:
        self.regression, self.system = regression, system
        self.noise = getattr(system, regression.equation.noise)
        d, count = len(regression.free), moments[-1, -1]
        self.deviations, values, _ = spectrum(self.noise)
        # Where noise is singular other than by a zero variance, the identity does not hold.
        is_regular = count > 0 and (values > 0).sum() == (self.deviations > 0).sum()
        self.groups = [
            (cells, inverse_root(moments[d:, d:][np.ix_(mask, mask)]))
            for cells, mask in (regression.groups if is_regular else ())
        ]
        self.free = regression.free & is_regular
        self.least = np.diag(regression.floor * regression.free_noise.diagonal())
        noisy = (self.deviations > 0) & is_regular
        self.free_noise = regression.free_noise & np.outer(noisy, noisy)
        deviations, values, vectors = spectrum(self.noise - self.least)
        self.root = deviations[:, None] * (vectors * np.sqrt(np.maximum(values, 0)) @ vectors.T)
        self.root *= self.free_noise
        self.identity = np.eye(d)
        self.unit = (2 * count) ** -0.5 if count else 0.0
        self.cut = int(self.free.sum())
        self.size = self.cut + int(self.free_noise.sum())

    def factor(self, point: np.ndarray) -> np.ndarray:
        mixing = self.identity.copy()
        mixing[self.free_noise] += self.unit * point[self.cut :]
        return self.root @ mixing

    def values(self, point: np.ndarray) -> dict[str, np.ndarray]:
        new = {}
        if self.cut:
            change = np.zeros(self.free.shape)
            change[self.free] = point[: self.cut]
            for cells, whitener in self.groups:
                change[cells] = change[cells] @ whitener.T
            new = self.regression.moved(self.system, self.deviations[:, None] * change)
        factor = self.factor(point)
        noise = np.where(self.free_noise, factor @ factor.T + self.least, self.noise)
        return new | {self.regression.equation.noise: noise}

    def gradient(self, point: np.ndarray, system: System, moments: np.ndarray) -> np.ndarray:
        """Of the log-likelihood at `point`, where the system and the statistics are these."""
        noise = getattr(system, self.regression.equation.noise)
        d, precision = len(noise), pseudo_inverse(noise)
        slopes = self.deviations[:, None] * (precision @ moments[:d, d:])
        for cells, whitener in self.groups:
            slopes[cells] = slopes[cells] @ whitener
        excess = (precision @ self.root).T @ (moments[:d, :d] - moments[-1, -1] * noise)
        spreads = self.unit * excess @ (precision @ self.factor(point))
        return np.concatenate([slopes[self.free], spreads[self.free_noise]])
