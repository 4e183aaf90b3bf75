"""Linear regression with the conjugate prior.

Rows are kept as their weight, their means and the triangular factor of their centred [X, y]. With s
the singular values of its X part, c the parts of y along them and e what is left, a ridge a leaves

    r = e + sum(c^2 a / (s^2 + a)),
    log evidence = log Gamma(v / 2) - v / 2 log(pi r) - sum(log(1 + s^2 / a)) / 2 - log(n) / 2,

for n rows and v = n - 1 degrees of freedom. Without an intercept, v = n and the last term goes.
"""

from __future__ import annotations

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import brentq
from scipy.special import gammaln
from sklearn import config_context
from sklearn.linear_model import lasso_path

from pgmcore._arrays import blocks
from pgmcore._checks import Seed, check_choice, check_integer, check_random_state
from pgmcore._table import SERIAL, Table
from pgmcore._targets import read_response
from pgmcore.families._low_rank import plus_diagonal
from pgmcore.linear._base import (
    Regressor,
    check_flag,
    check_positive_or_auto,
    covariates,
    require_few,
    weights_of,
)
from pgmcore.linear._matrices import centred, doubts, lengths_of, triangle

ROUNDING = 1e-14  # of the largest singular value, or of the length of y


class Moments(NamedTuple):
    """Of [X, y]. `factor.T @ factor` is the scatter about the means."""

    weight: float
    means: np.ndarray
    factor: np.ndarray

    @classmethod
    def of(cls, X: np.ndarray, y: np.ndarray, weights: np.ndarray) -> Moments:
        parts, width = [], X.shape[1] + 1
        origin = np.append(X[0], y[0])  # taken out first, so that the parts' means keep digits
        for own in blocks(len(y), width, 32 * width):
            rows, shares = np.empty((width, len(y[own]))).T, weights[own]
            rows[:, :-1], rows[:, -1] = X[own], y[own]
            rows -= origin
            means = shares @ rows / shares.sum()
            rows -= means
            if (shares != 1).any():
                rows *= np.sqrt(shares)[:, None]
            parts.append(cls(float(shares.sum()), means, triangle(rows)))
        whole = parts[0] if len(parts) == 1 else cls.merged(parts)
        return whole._replace(means=origin + whole.means)

    @classmethod
    def merged(cls, parts: list[Self]) -> Self:
        weights = np.array([own.weight for own in parts])
        means, gaps = centred(np.array([own.means for own in parts]), weights)
        stacked = np.vstack([*(own.factor for own in parts), np.sqrt(weights)[:, None] * gaps])
        return cls(float(weights.sum()), means, triangle(stacked))


class OffAxes(NamedTuple):
    """With fewer rows than columns, the prior's spread is left off the rows' orthonormal axes."""

    axes: np.ndarray
    scales: np.ndarray

    def project(self, rows: np.ndarray) -> np.ndarray:
        return rows - rows @ self.axes.T @ self.axes

    def variances(self, deviations: np.ndarray) -> np.ndarray:
        return np.square(self.project(deviations * self.scales)).sum(axis=1)

    def scaled(self, noise: np.ndarray) -> np.ndarray:
        """Rows with this covariance, from white ones."""
        return self.project(noise) * self.scales


class Spectrum:
    """The evidence as a function of the ridge. `noise` is the variance, if it is known."""

    def __init__(self, X: np.ndarray, y: np.ndarray, degrees: float, noise: float | None) -> None:
        if len(X) > X.shape[1]:
            left, values, self.axes = np.linalg.svd(X)
        else:  # LAPACK is quicker on the tall one
            self.axes, values, left = (own.T for own in np.linalg.svd(X.T, full_matrices=False))
        rank = np.count_nonzero(values > ROUNDING * values[0])
        self.values, self.along = np.zeros((2, len(values)))
        self.values[:rank], self.along[:rank] = values[:rank], y @ left[:, :rank]
        self.rest = np.square(y @ left[:, rank:]).sum() + ROUNDING**2
        self.degrees, self.noise = degrees, noise

    def squares(self, alpha: Any) -> Any:
        return self.rest + alpha / (self.values**2 + alpha) @ self.along**2

    def root(self, alpha: float, scales: np.ndarray) -> tuple[np.ndarray, OffAxes | None]:
        """A root of the coefficients' covariance along the axes, in `scales`, and what is left."""
        along = (self.axes * scales).T * (self.values**2 + alpha) ** -0.5
        is_whole = len(self.axes) == len(scales)
        return along, None if is_whole else OffAxes(self.axes, scales * alpha**-0.5)

    def log_evidence(self, alpha: float) -> float:
        half, squares = self.degrees / 2, self.squares(alpha)
        volume = (np.log(self.values**2 + alpha) - np.log(alpha)).sum() / 2
        if self.noise is not None:
            return -half * np.log(2 * np.pi * self.noise) - squares / self.noise / 2 - volume
        return gammaln(half) - half * np.log(np.pi * squares) - volume if half else 0.0

    def slope(self, log_alpha: Any) -> Any:
        """Twice the derivative of the log evidence, at one point or several."""
        alpha = np.exp(log_alpha)[..., None]
        totals = self.values**2 + alpha
        learnt = self.values**2 / totals
        precision = 1 / self.noise if self.noise else self.degrees / self.squares(alpha)
        return learnt.sum(axis=-1) - precision * (learnt * alpha / totals @ self.along**2)

    def best_alpha(self) -> float:
        """The evidence can have several peaks, so a grid finds them and each is refined."""
        if not (self.degrees and self.values[0]):
            return 1.0
        grid = 2 * np.log(self.values[0]) + np.arange(-70.0, 25.0)
        rises = self.slope(grid) > 0
        peaks = [
            brentq(self.slope, low, high) if self.slope(low) > 0 >= self.slope(high) else low
            for low, high in grid[np.flatnonzero(rises[:-1] > rises[1:])[:, None] + [0, 1]]
        ]
        return float(max(np.exp([*peaks, grid[0], grid[-1]]), key=self.log_evidence))


def lasso(X: np.ndarray, y: np.ndarray, penalty: float, start: np.ndarray) -> np.ndarray:
    """The minimum of |y - X b|^2 / 2 + penalty |b|."""
    options = {"tol": 1e-10, "max_iter": 1_000_000, "coef_init": start, "precompute": False}
    X, alphas = np.asfortranarray(X), [penalty / len(X)]
    with config_context(skip_parameter_validation=True):
        return lasso_path(X, y, alphas=alphas, check_input=False, **options)[1][:, 0]


class BayesianLinearRegression(Regressor):
    """Linear regression with a posterior over the coefficients and the noise.

    Given the noise variance s, each coefficient has the prior N(0, s / alpha). The intercept and
    log s have flat priors. Covariates may not be missing; a row whose y is missing is skipped.

    Parameters
    ----------
    alpha : float or "auto"
        A number means what it does in scikit-learn's `Ridge`, or with the Laplace prior `Lasso`.
        "auto" puts the prior on standardised columns and maximises the evidence.
    prior : {"gaussian", "laplace"}
        "laplace" makes `coef_` the lasso's, the mode under that prior; "auto" then gives the prior
        the variance of the best Gaussian one. The spread about the mode is an approximation: that
        Gaussian posterior's, with the lasso's larger residuals.
    noise_variance : float or "auto"
        A known variance. "auto" integrates over it, so predictions follow Student's t.
    fit_intercept : bool

    Attributes
    ----------
    coef_ : ndarray of shape (D,)
    intercept_ : float
    coef_covariance_ : ndarray of shape (D, D)
        The scale matrix of the posterior. Its covariance is that times v / (v - 2).
    degrees_of_freedom_ : float
        v, which is infinite if the noise is known.
    noise_variance_ : float
        The reciprocal of the posterior mean of the precision.
    alpha_ : float
    log_evidence_ : float
        log p(y | X), for the Gaussian prior. The flat priors leave it a constant that is shared by
        models with the same y, `fit_intercept` and `noise_variance`.
    """

    _moments: Moments
    _off_axes: OffAxes | None = None

    def __init__(
        self,
        alpha: float | str = "auto",
        *,
        prior: str = "gaussian",
        noise_variance: float | str = "auto",
        fit_intercept: bool = True,
    ) -> None:
        self.alpha = alpha
        self.prior = prior
        self.noise_variance = noise_variance
        self.fit_intercept = fit_intercept

    def fit(self, X: Any, y: Any, *, sample_weight: ArrayLike | None = None) -> Self:
        table = self._read_first(X, SERIAL)
        moments = self._count(table, y, sample_weight)
        if moments.weight <= 1 + 1e-9 and self.fit_intercept:
            raise ValueError(
                f"A fit needs more than 1 sample, but the rows that have a y weigh "
                f"{moments.weight:g} in all. A weight of two counts as the row twice."
            )
        self._solve(moments)
        self._remember_table(table)
        return self

    def partial_fit(self, X: Any, y: Any, *, sample_weight: ArrayLike | None = None) -> Self:
        """Add rows. The result is that of one fit to all the rows so far."""
        if self.__sklearn_is_fitted__():
            more = self._count(self._read(X, SERIAL), y, sample_weight, len(self._moments.factor))
            self._solve(Moments.merged([self._moments, more]))
        else:
            table = self._read_first(X, SERIAL)
            self._solve(self._count(table, y, sample_weight))
            self._remember_table(table)
        return self

    @property
    def coef_covariance_(self) -> np.ndarray:
        self._require_fitted()
        require_few(self.n_features_in_)
        covariance = self._root[1:] @ self._root[1:].T
        if self._off_axes is not None:
            axes, scales = self._off_axes.axes, self._off_axes.scales
            covariance += plus_diagonal(-(axes * scales).T, axes * scales, scales**2)
        return covariance

    def sample_parameters(
        self, n_samples: int = 1, *, random_state: Seed = None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Posterior draws of the intercept, the coefficients and the noise variance."""
        self._require_fitted()
        n, rng = check_integer("n_samples", n_samples, 1), check_random_state(random_state)
        if not (degrees := self._degrees()):
            raise ValueError("The posterior is improper until there is more than one row.")
        ratios = np.ones(n) if degrees == np.inf else degrees / rng.chisquare(degrees, n)
        moves = rng.standard_normal((n, len(self._root.T))) @ self._root.T
        if self._off_axes is not None:
            moves[:, 1:] += self._off_axes.scaled(rng.standard_normal((n, self.n_features_in_)))
        moves *= np.sqrt(ratios)[:, None]
        intercepts = self.intercept_ + moves[:, 0] - moves[:, 1:] @ self._centre
        return intercepts, self.coef_ + moves[:, 1:], self.noise_variance_ * ratios

    def sample(self, X: Any, *, random_state: Seed = None) -> np.ndarray:
        """A y for each row, all from one draw of the parameters."""
        rows, rng = covariates(self._read(X, SERIAL)), check_random_state(random_state)
        intercepts, coefficients, variances = self.sample_parameters(random_state=rng)
        return rng.normal(intercepts[0] + rows @ coefficients[0], np.sqrt(variances[0]))

    def _count(
        self, table: Table, y: Any, sample_weight: ArrayLike | None, n_earlier: int = 0
    ) -> Moments:
        require_few(len(table.names), n_earlier + len(table))
        y = read_response(y, len(table))
        weights = weights_of(sample_weight, ~np.isnan(y))
        used = weights > 0
        rows = slice(None) if used.all() else used
        return Moments.of(covariates(table, used), y[rows], weights[rows])

    def _solve(self, moments: Moments) -> None:
        given = check_positive_or_auto("alpha", self.alpha)
        noise = check_positive_or_auto("noise_variance", self.noise_variance)
        is_lasso = check_choice("prior", self.prior, ("gaussian", "laplace")) == "laplace"
        n, means, factor = moments
        if not (has_intercept := check_flag("fit_intercept", self.fit_intercept)):
            means, factor = np.zeros_like(means), np.vstack([factor, np.sqrt(n) * means])
        lengths, degrees = lengths_of(factor), max(n - has_intercept, 0.0)
        unit = lengths[-1] or abs(means[-1]) or 1.0
        X, y = factor[:, :-1], factor[:, -1] / unit
        ridge = None if is_lasso else given
        scales = np.ones(X.shape[1])
        if ridge is None:
            scales = np.sqrt(n) / np.where(lengths[:-1] > 0, lengths[:-1], np.inf)

        spectrum = Spectrum(X * scales, y, degrees, noise and noise / unit**2)
        alpha = ridge = ridge or spectrum.best_alpha()
        totals, squares = spectrum.values**2 + ridge, spectrum.squares(ridge)
        slopes = spectrum.values * spectrum.along / totals @ spectrum.axes
        coef = slopes * scales
        if is_lasso:
            misfit = np.square(y - X @ coef).sum()
            if given is None:
                penalty = np.sqrt(2 * ridge * (spectrum.noise or squares / (degrees or 1)))
                alpha, coef = penalty * unit / n, scales * lasso(X * scales, y, penalty, slopes)
            else:
                alpha, coef = given, lasso(X, y, given * n / unit, coef)
            squares += max(np.square(y - X @ coef).sum() - misfit, 0)
        deviation = np.sqrt(noise) if noise else unit * np.sqrt(squares / (degrees or 1))

        # The posterior of the mean at the centre, and of the coefficients, is root @ noise,
        # with any part that is off the axes.
        along, self._off_axes = spectrum.root(ridge, deviation * scales)
        root = np.zeros(np.add(along.shape, 1))
        root[0, 0], root[1:, 1:] = deviation * has_intercept / np.sqrt(n), along
        self._moments, self._centre, self._root = moments, means[:-1], root
        self.coef_, self.alpha_ = unit * coef, float(alpha)
        self.intercept_ = float(means[-1] - means[:-1] @ self.coef_)
        self.noise_variance_ = noise or max(float(deviation**2), 1e-300)
        self.degrees_of_freedom_ = np.inf if noise else degrees
        self.__dict__.pop("log_evidence_", None)
        if not is_lasso:
            constant = degrees * np.log(unit) + has_intercept * np.log(n) / 2
            self.log_evidence_ = float(spectrum.log_evidence(ridge) - constant)

    def _degrees(self) -> float:
        return self.degrees_of_freedom_

    def _means(self, table: Table) -> np.ndarray:
        return covariates(table) @ self.coef_ + self.intercept_

    def _scales(self, table: Table, noise: bool) -> np.ndarray:
        variances = doubts(rows := covariates(table), self._centre, self._root)
        if self._off_axes is not None:
            for own in blocks(*rows.shape):
                variances[own] += self._off_axes.variances(rows[own] - self._centre)
        return np.sqrt(variances + noise * self.noise_variance_)
