"""The Bernoulli family, and what it shares with the multinomial."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import entr, rel_entr

from pgmcore._arrays import log, read_only
from pgmcore._checks import (
    check_real,
    check_shape,
)
from pgmcore._kernels import linear
from pgmcore._kernels.emission import Emission
from pgmcore._kernels.lookup import SparseEmission
from pgmcore._table import Table
from pgmcore.families._base import SOFTENING, projection
from pgmcore.families._columns import check_alpha, check_chances, smoothing
from pgmcore.families._conjugate import ConjugateFamily
from pgmcore.families._laws import Coins
from pgmcore.priors import Beta


class CountFamily(ConjugateFamily):
    """One parameter for each component and column, smoothed by the pseudo-count `alpha`."""

    alpha: Any
    _logs: np.ndarray
    _start_blend = 0.1

    @classmethod
    def _with_parameter(cls, value: ArrayLike, **settings: Any) -> Self:
        name = cls._parameters[0]
        family = cls(**settings, **{f"{name}_init": value})
        family.n_components_, family.n_features_in_ = check_shape(name, value, (None, None)).shape
        family._check_alpha()
        family._assign(name, value, name)
        return family

    @property
    def _shape(self) -> tuple[int, int]:
        return self.n_components_, self.n_features_in_

    def _takes_sparse(self) -> bool:
        return True

    def _goes_by_rows(self, data: Table) -> bool:
        return data.columns.has_long_rows and not data.has_missing and self._logs.min() > -np.inf

    def _check_alpha(self) -> None:
        self._alpha = check_alpha(self.alpha, self.n_features_in_)

    def n_parameters(self) -> int:
        return 0 if self._fixed else self.n_components_ * self.n_features_in_

    def _n_statistics(self) -> int:
        return 2 * self.n_components_ * self.n_features_in_

    def _halves(self, statistics: np.ndarray) -> np.ndarray:
        """The two sums that the statistics hold for each component and column."""
        return statistics.reshape(2, self.n_features_in_, -1).swapaxes(1, 2)

    def _widen(self, table: Table, statistics: np.ndarray) -> np.ndarray:
        self._check_alpha()
        return statistics


class Bernoulli(CountFamily):
    """Independent columns of zeros and ones. Sparse input stays sparse.

    Parameters
    ----------
    alpha : float or array-like of shape (D,)
        A pseudo-count for each outcome. The default only keeps unseen outcomes possible.
    prior : Beta, optional
        In place of `alpha`.
    binarize : float, optional
        Take any number, and count it as one if it is above this.
    probabilities_init : array-like of shape (K, D), optional

    Attributes
    ----------
    probabilities_ : ndarray of shape (K, D)
        The probability of a one.
    """

    _parameters = ("probabilities",)
    _prior_type = Beta

    def __init__(
        self,
        alpha: float | ArrayLike = 1e-6,
        *,
        prior: Beta | None = None,
        binarize: float | None = None,
        probabilities_init: ArrayLike | None = None,
    ) -> None:
        self.alpha = alpha
        self.prior = prior
        self.binarize = binarize
        self.probabilities_init = probabilities_init

    @classmethod
    def from_params(cls, probabilities: ArrayLike) -> Self:
        """A fitted family with these parameters."""
        return cls._with_parameter(probabilities)

    @property
    def probabilities_(self) -> np.ndarray:
        return read_only(self._ones)

    @probabilities_.setter
    def probabilities_(self, value: ArrayLike) -> None:
        self._assign("probabilities", value, "probabilities_")

    def draw(self, components: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        chances = self._ones[components]
        return (rng.random(chances.shape) < chances).astype(np.int64)

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        return self._ones, self._ones * self._zeros

    def _entropy(self) -> np.ndarray:
        return (entr(self._ones) + entr(self._zeros)).sum(axis=1)

    def _kl_divergence(self, other: Self) -> np.ndarray:
        return (rel_entr(self._ones, other._ones) + rel_entr(self._zeros, other._zeros)).sum(axis=1)

    def _set(self, ones: np.ndarray, zeros: np.ndarray) -> None:
        # Each is kept apart: near certainty, one minus the other has no digits.
        self._ones, self._zeros = ones, zeros
        self._logs = log(np.concatenate([ones.T, zeros.T]))

    def _assign(self, name: str, value: Any, argument: str) -> None:
        ones = check_chances(argument, value, self._shape)
        self._set(ones, 1 - ones)

    def _survey(self, table: Table, weights: np.ndarray | None, previous: Self | None) -> Table:
        self._check_alpha()
        if self.binarize is not None:
            check_real("binarize", self.binarize, -np.inf)
        self._ones = self._zeros = np.broadcast_to(0.5, self._shape)
        self._logs = np.full((2 * self.n_features_in_, self.n_components_), np.log(0.5))
        return self._encode(table)

    def _encode(self, table: Table) -> Table:
        data = table.numeric()
        if self.binarize is None:
            data.require_counts("Bernoulli")
            if data.largest() > 1:
                place = data.place_of(lambda x: x > 1)
                raise ValueError(f"Bernoulli takes zeros and ones, but {place}.")
        return data

    @property
    def _cut(self) -> float:
        return 0.5 if self.binarize is None else self.binarize

    def _emission(self, data: Table) -> Emission:
        if data.is_sparse and not data.has_missing and self._cut >= 0 and self._zeros.min() > 0:
            return SparseEmission(data.columns, self._logs, self._cut)
        if self._goes_by_rows(data):
            return linear.LongRowEmission(data.columns, self._logs, self._cut)
        return linear.BernoulliEmission(data.columns, self._logs, self._cut)

    def _maximize(self, statistics: np.ndarray) -> bool:
        if not self._fixed:
            shares = statistics.reshape(2, self.n_features_in_, -1) + self._alpha[..., None]
            totals = shares[0] + shares[1]
            if not totals.min() > 0:
                shares = np.where(totals > 0, shares, [self._ones.T, self._zeros.T])
                totals[totals <= 0] = 1
            shares /= totals
            self._ones, self._zeros = shares.swapaxes(1, 2)
            self._logs = log(shares.reshape(self._logs.shape))
        return False

    def _smoothing(self) -> float:
        return smoothing(self._alpha, self._halves(self._logs))

    def _law(self, prior: Beta, data: Table, weights: np.ndarray | None) -> Coins:
        return Coins.of(prior, self._shape)

    def _condition(self, statistics: np.ndarray) -> tuple[Coins, bool]:
        return self._prior.after(*self._halves(statistics)), False

    def _take(self, estimate: tuple[np.ndarray, np.ndarray]) -> None:
        (self._ones, self._zeros), logs = estimate
        self._logs = np.concatenate([logs[0].T, logs[1].T])

    def _point(self) -> np.ndarray:
        return self._halves(self._logs)

    def _soften(self) -> None:
        if not self._given:
            self._set(*((1 - SOFTENING) * p + SOFTENING / 2 for p in (self._ones, self._zeros)))

    def _coordinates(
        self, data: Table, weights: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        if data.is_sparse:
            return (data.values > max(self._cut, 0)) @ projection(self.n_features_in_, rng)
        values = data.floats()
        return np.where(np.isnan(values), 0.0, np.where(values > self._cut, 1.0, -1.0))
