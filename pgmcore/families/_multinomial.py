"""The multinomial family."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import entr, gammaln, rel_entr
from scipy.stats import binom

from pgmcore._arrays import log, ratio, read_only, spread_sample
from pgmcore._checks import (
    check_integer,
    check_probabilities,
)
from pgmcore._kernels import linear
from pgmcore._kernels.emission import Emission
from pgmcore._kernels.lookup import SparseEmission
from pgmcore._table import Table
from pgmcore.families._base import SOFTENING, projection
from pgmcore.families._columns import smoothing
from pgmcore.families._counts import CountFamily
from pgmcore.families._laws import Simplices, spread_to
from pgmcore.families._spread import sample_size
from pgmcore.priors import Dirichlet


class Multinomial(CountFamily):
    """Counts over the columns, given each row's total. Sparse input stays sparse.

    Fractional counts, such as tf-idf, are allowed. In a row with missing counts, the others are
    multinomial given their own total.

    Parameters
    ----------
    alpha : float or array-like of shape (D,)
        A pseudo-count for each column.
    prior : Dirichlet, optional
        In place of `alpha`.
    n_trials : int, optional
        The total of a sampled row. The default is the mean total of the fitted rows.
    probabilities_init : array-like of shape (K, D), optional

    Attributes
    ----------
    probabilities_ : ndarray of shape (K, D)
    n_trials_ : int
    """

    _parameters = ("probabilities",)
    _prior_type = Dirichlet

    def __init__(
        self,
        alpha: float | ArrayLike = 1.0,
        *,
        prior: Dirichlet | None = None,
        n_trials: int | None = None,
        probabilities_init: ArrayLike | None = None,
    ) -> None:
        self.alpha = alpha
        self.prior = prior
        self.n_trials = n_trials
        self.probabilities_init = probabilities_init

    @classmethod
    def from_params(cls, probabilities: ArrayLike, n_trials: int = 1) -> Self:
        """A fitted family with these parameters."""
        family = cls._with_parameter(probabilities, n_trials=n_trials)
        family.n_trials_, family._has_holes = check_integer("n_trials", n_trials, 0), False
        return family

    @property
    def probabilities_(self) -> np.ndarray:
        return read_only(self._probabilities.T)

    @probabilities_.setter
    def probabilities_(self, value: ArrayLike) -> None:
        self._assign("probabilities", value, "probabilities_")

    def draw(self, components: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return rng.multinomial(self.n_trials_, self.probabilities_[components])

    def n_parameters(self) -> int:
        return 0 if self._fixed else self.n_components_ * (self.n_features_in_ - 1)

    def _set(self, probabilities: np.ndarray) -> None:
        self._probabilities, self._logs = probabilities, log(probabilities)

    def _assign(self, name: str, value: Any, argument: str) -> None:
        self._set(check_probabilities(argument, value, self._shape).T.copy())

    def _survey(self, table: Table, weights: np.ndarray | None, previous: Self | None) -> Table:
        self._check_alpha()
        data = self._encode(table)
        self._has_holes = data.has_missing
        if self.n_trials is None:
            rows, shares = spread_sample(
                len(data), weights, sample_size(2**18, self.n_features_in_, 16)
            )
            totals = np.nan_to_num(np.ravel(data.values[rows].sum(axis=1, dtype=float)))
            self.n_trials_ = max(1, round(np.average(totals, weights=shares)))
        else:
            self.n_trials_ = check_integer("n_trials", self.n_trials, 0)
        shape = self.n_features_in_, self.n_components_
        self._probabilities = np.broadcast_to(1 / shape[0], shape)
        self._logs = np.full(shape, -np.log(shape[0]))
        return data

    def _encode(self, table: Table) -> Table:
        data = table.numeric()
        data.require_counts("Multinomial", whole=False)
        return data

    def _emission(self, data: Table) -> Emission:
        if data.is_sparse and not data.has_missing:
            return SparseEmission(data.columns, self._logs, None)
        if self._goes_by_rows(data):
            return linear.LongRowEmission(data.columns, self._logs, None)
        return linear.MultinomialEmission(data.columns, self._logs, data.has_missing)

    def _n_statistics(self) -> int:
        return self.n_components_ * self.n_features_in_

    def _update(self, statistics: np.ndarray) -> bool:
        before = self._probabilities
        super()._update(statistics)
        # The counts expected in holes depend on the parameters.
        return self._has_holes and not np.allclose(self._probabilities, before, 1e-9, 1e-15)

    def _maximize(self, statistics: np.ndarray) -> bool:
        if not self._fixed:
            counts = statistics.reshape(self._logs.shape) + self._alpha[..., None]
            self._set(ratio(counts, np.einsum("ck->k", counts), self._probabilities))
        return False

    def _smoothing(self) -> float:
        return smoothing(self._alpha, self._logs.T)

    def _law(self, prior: Dirichlet, data: Table, weights: np.ndarray | None) -> Simplices:
        if self._has_holes and self._method != "map":
            raise ValueError("A multinomial with missing counts has no conjugate posterior.")
        concentration = spread_to("concentration", prior.concentration, self._shape)
        return Simplices(concentration.T, np.array([0, self.n_features_in_]))

    def _describe(self, law: Simplices) -> Dirichlet:
        return Dirichlet(law.concentration.T)

    def _condition(self, statistics: np.ndarray) -> tuple[Simplices, bool]:
        return self._prior.after(statistics.reshape(self._logs.shape)), False

    def _take(self, estimate: tuple[np.ndarray, np.ndarray]) -> None:
        self._probabilities, self._logs = map(np.ascontiguousarray, estimate)

    def _point(self) -> np.ndarray:
        return self._logs

    def _predictive_log_density(self, data: Table) -> np.ndarray:
        """The Dirichlet-multinomial."""
        values = data.floats()
        counts, present = np.nan_to_num(values), ~np.isnan(values)
        totals = counts.sum(axis=1)
        out = np.empty((len(data), self.n_components_))
        for k, own in enumerate(self._posterior.concentration.T):
            mass = np.where(totals > 0, present @ own, 1)
            cells = (gammaln(own + counts) - gammaln(own)).sum(axis=1)
            out[:, k] = cells + gammaln(mass) - gammaln(mass + totals)
        return out + (gammaln(totals + 1) - gammaln(counts + 1).sum(axis=1))[:, None]

    def _predictive_draw(self, components: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        each = Simplices(self._posterior.concentration[:, components], self._posterior.offsets)
        return rng.multinomial(self.n_trials_, each.estimate("gibbs", rng)[0].T)

    def _given_total(self, data: Table, components: Any) -> tuple[np.ndarray, np.ndarray]:
        """Each row's total, and each column's odds against those that are present."""
        values, own = data.floats(), self.probabilities_[components]
        mass = (~np.isnan(values) * own).sum(axis=1, keepdims=True)
        return np.nansum(values, axis=1, keepdims=True), ratio(own, mass, np.zeros(1))

    def _moments_given(self, data: Table, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Missing counts are those met on the way to the total that is present."""
        totals, odds = self._given_total(data, k)
        return totals * odds, totals * odds * (1 + odds)

    def _draw_given(
        self, data: Table, components: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        totals, odds = self._given_total(data, components)
        return rng.poisson(rng.gamma(totals) * odds)

    def _entropy(self) -> np.ndarray:
        n, counts = self.n_trials_, np.arange(self.n_trials_ + 1)
        factorials = [
            sum(gammaln(counts + 1) @ binom.pmf(counts, n, p) for p in own)
            for own in self.probabilities_
        ]
        return n * entr(self._probabilities).sum(axis=0) - gammaln(n + 1) + np.array(factorials)

    def _kl_divergence(self, other: Self) -> np.ndarray:
        """For rows with this family's total."""
        return self.n_trials_ * rel_entr(self._probabilities, other._probabilities).sum(axis=0)

    def _soften(self) -> None:
        if not self._given:
            self._set((1 - SOFTENING) * self._probabilities + SOFTENING / self.n_features_in_)

    def _coordinates(
        self, data: Table, weights: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        if data.is_sparse:
            roots = data.values.astype(np.float64).sqrt()
            roots.data = np.nan_to_num(roots.data)
        else:
            roots = np.sqrt(np.nan_to_num(data.floats()))
        points = roots @ projection(self.n_features_in_, rng)
        lengths = np.linalg.norm(points, axis=1, keepdims=True)
        return ratio(2 * points, lengths, points)
