"""Logistic regression with a Gaussian prior and Laplace's approximation to the posterior.

C classes have C - 1 predictors. Fixed contrasts turn those into a logit for each class, and are
orthonormal, so that the prior treats all classes alike. For two classes the predictor is the
log-odds. Slopes are (C - 1, 1 + D): the predictor at the centre, then the scaled coefficients.
"""

from __future__ import annotations

import warnings
from functools import cache
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg
from scipy.optimize import brentq
from scipy.special import log_softmax, softmax
from sklearn.base import ClassifierMixin
from sklearn.exceptions import ConvergenceWarning

from pgmcore._arrays import blocks
from pgmcore._checks import Seed, check_integer, check_random_state
from pgmcore._kernels.discrete import choose
from pgmcore._table import SERIAL
from pgmcore._targets import encode_partial_target
from pgmcore.linear._averaging import contrasts, many_classes, two_classes
from pgmcore.linear._base import (
    Conditional,
    check_flag,
    check_positive_or_auto,
    covariates,
    require_few,
    weights_of,
)
from pgmcore.linear._matrices import centred, doubts, lengths_of, spreads, triangle

TYPICAL_SLOPE = 2.5  # the mean of the exponential prior on the coefficients' standard deviation


class Mode:
    """Newton's method on the log posterior. Each search starts where the last ended.

    `design` is [term, row].
    """

    def __init__(
        self, design: np.ndarray, codes: np.ndarray, weights: np.ndarray, ridged: np.ndarray
    ) -> None:
        self.design, self.codes, self.weights = design, codes, weights
        self.contrasts = contrasts(int(codes.max()) + 1)
        self.ridged = np.tile(ridged, len(self.contrasts))
        self.slopes, self.n_iter = np.zeros(len(self.ridged)), 0
        self.log_likelihood, self.gradient, self.curvature = self.measure(self.slopes)

    def measure(self, slopes: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """The log-likelihood, its gradient, and the lower blocks of minus its Hessian."""
        (M, C), (F, n) = self.contrasts.shape, self.design.shape
        total, gradient, curvature = 0.0, np.zeros((M, F)), np.zeros((M, F, M, F))
        weigh = self.weigh_two if M == 1 else self.weigh_many
        for own in blocks(n, F + C, 256):
            rows, weights = self.design[:, own], self.weights[own]
            logs, pulls, bends = weigh(slopes.reshape(M, F) @ rows, self.codes[own])
            total += weights @ logs
            gradient -= pulls * weights @ rows.T
            for a in range(M):
                for b in range(a + 1):
                    curvature[a, :, b] += rows * (bends[a][b] * weights) @ rows.T
        return total, gradient.ravel(), curvature.reshape(M * F, -1)

    def weigh_two(self, predictors: np.ndarray, codes: np.ndarray) -> tuple[Any, Any, Any]:
        """Each row's log-probability, and minus its first and second derivatives."""
        against = (signs := 1.0 - 2 * codes) * predictors[0]
        odds = np.exp(-abs(against))
        greater = 1 / (1 + odds)
        wrong = np.maximum(odds, against > 0) * greater
        return -np.maximum(against, 0) - np.log1p(odds), signs * wrong, [[odds * greater**2]]

    def weigh_many(self, predictors: np.ndarray, codes: np.ndarray) -> tuple[Any, Any, Any]:
        logs = log_softmax(self.contrasts.T @ predictors, axis=0)
        shares = np.exp(logs)
        # Measured from the row's own class, small probabilities lose no digits.
        gaps = self.contrasts[:, :, None] - self.contrasts[:, None, codes]
        pulls = np.einsum("mci,ci->mi", gaps, shares)
        gaps -= pulls[:, None]
        bends = [np.einsum("ci,bci->bi", own * shares, gaps[: a + 1]) for a, own in enumerate(gaps)]
        return logs[codes, np.arange(len(codes))], pulls, bends

    def climb(self, precisions: np.ndarray, max_iter: int) -> bool:
        """Leaves `factor` as the Cholesky factor of the posterior precision."""
        for iteration in range(max_iter + 1):
            matrix = self.curvature + np.diag(precisions)
            # Where columns are collinear, a ridge below the rounding of the rest would be lost.
            matrix[np.diag_indices_from(matrix)] *= 1 + 1e-15 * len(matrix)
            self.factor = linalg.cholesky(matrix, lower=True, check_finite=False)
            ascent = self.gradient - precisions * self.slopes
            step = linalg.cho_solve((self.factor, True), ascent, check_finite=False)
            height = self.log_likelihood - precisions @ self.slopes**2 / 2
            if (gain := ascent @ step) <= 1e-18 * abs(height) or iteration == max_iter:
                break
            rounding = 1e-13 * abs(height) + 1e-15 * self.weights.sum()
            for share in 0.5 ** np.arange(60):
                slopes = self.slopes + share * step
                measured = self.measure(slopes)
                if measured[0] - precisions @ slopes**2 / 2 >= height - rounding:
                    break
            self.slopes, self.n_iter = slopes, self.n_iter + 1
            self.log_likelihood, self.gradient, self.curvature = measured
        return bool(gain <= 1e-12 * abs(height))

    def root(self) -> np.ndarray:
        """The posterior covariance is `root @ root.T`."""
        return linalg.lapack.dtrtri(self.factor, lower=True)[0].T

    def best_alpha(self, max_iter: int) -> float:
        """MacKay's condition for the peak of the evidence, with the prior on alpha added."""

        @cache
        def slope(log_alpha: float) -> float:
            alpha = np.exp(log_alpha)
            self.climb(alpha * self.ridged, max_iter)
            squares = self.slopes**2 + np.square(self.root()).sum(axis=1)
            return self.ridged @ (1 - alpha * squares) - 1 + alpha**-0.5 / TYPICAL_SLOPE

        near, stride = 0.0, 2.0 if slope(0.0) > 0 else -2.0
        while slope(near + stride) * stride > 0:
            near += stride
        return float(np.exp(brentq(slope, near, near + stride, xtol=1e-4)))


class BayesianLogisticRegression(ClassifierMixin, Conditional):
    """Logistic regression whose probabilities allow for the doubt in its coefficients.

    Each coefficient has the prior N(0, 1 / alpha), and the intercepts a flat one. Covariates may
    not be missing; a row whose y is missing is skipped.

    Parameters
    ----------
    alpha : float or "auto"
        A number is 1 / C of scikit-learn's `LogisticRegression`. "auto" puts the prior on
        standardised columns and fits it to the evidence, with an exponential prior of mean 2.5 on
        the coefficients' standard deviation, which keeps separable data finite.
    fit_intercept : bool
    max_iter : int
        The most Newton steps for one alpha.

    Attributes
    ----------
    classes_ : ndarray of shape (C,)
    coef_, intercept_ : ndarray of shape (C, D) and (C,)
        The posterior mode. With two classes there is one row: the log-odds of the second.
    coef_covariance_ : ndarray of shape (coef_.size, coef_.size)
        Of `coef_.ravel()`.
    alpha_ : float
    log_evidence_ : float
        Laplace's approximation to log p(y | X, alpha), up to the flat prior's constant.
    n_iter_ : int
    converged_ : bool
    """

    def __init__(
        self, alpha: float | str = "auto", *, fit_intercept: bool = True, max_iter: int = 200
    ) -> None:
        self.alpha = alpha
        self.fit_intercept = fit_intercept
        self.max_iter = max_iter

    def fit(self, X: Any, y: Any, *, sample_weight: ArrayLike | None = None) -> Self:
        given = check_positive_or_auto("alpha", self.alpha)
        has_intercept = check_flag("fit_intercept", self.fit_intercept)
        max_iter = check_integer("max_iter", self.max_iter, 1)
        table = self._read_first(X, SERIAL)
        classes, codes = encode_partial_target(y, len(table), None, None)
        weights = weights_of(sample_weight, codes >= 0)
        used = weights > 0
        present = np.bincount(codes[used], minlength=len(classes)) > 0
        codes = (present.cumsum() - 1)[codes[used]]
        classes, rows, weights = classes[present], covariates(table, used), weights[used]
        if len(classes) < 2:
            raise ValueError(f"y needs two or more classes, but has one class: {classes.item()!r}.")
        M, F = len(classes) - 1, rows.shape[1] + 1
        require_few(M * F)

        centre, rows = centred(rows, weights) if has_intercept else (np.zeros(F - 1), rows)
        scales = np.ones(F)
        if given is None:
            sizes = lengths_of(rows * np.sqrt(weights / weights.sum())[:, None])
            scales[1:] /= np.where(sizes > 0, sizes, np.inf)
        scales[0] = has_intercept  # without one, it is a coefficient of a column of zeros
        design = np.ones((F, len(rows)))
        design[1:] = rows.T
        design *= scales[:, None]
        mode = Mode(design, codes, weights, np.append(1.0 - has_intercept, np.ones(F - 1)))
        alpha = given or mode.best_alpha(max_iter)
        if not (converged := mode.climb(alpha * mode.ridged, max_iter)):
            message = f"Newton's method had not converged after max_iter={max_iter} steps."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        log_priors = np.where(
            mode.ridged, np.log(alpha) - alpha * mode.slopes**2, np.log(2 * np.pi)
        )
        log_volume = -np.log(mode.factor.diagonal()).sum()

        slopes = self._by_class(mode.slopes.reshape(M, F) * scales)
        self.classes_, self.coef_ = classes, slopes[:, 1:].copy()
        self.intercept_ = slopes[:, 0] - self.coef_ @ centre
        self._centre, self._root = centre, mode.root().reshape(M, F, -1) * scales[:, None]
        self.log_evidence_ = float(mode.log_likelihood + log_priors.sum() / 2 + log_volume)
        self.alpha_, self.n_iter_, self.converged_ = alpha, mode.n_iter, converged
        self._remember_table(table)
        return self

    @property
    def coef_covariance_(self) -> np.ndarray:
        self._require_fitted()
        root = self._by_class(self._root[:, 1:]).reshape(self.coef_.size, -1)
        return root @ root.T

    def predict_log_proba(self, X: Any) -> np.ndarray:
        return self._log_proba(covariates(self._read(X, SERIAL)))

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each class, averaged over the posterior."""
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: Any) -> np.ndarray:
        rows = covariates(self._read(X, SERIAL))
        if len(self.classes_) == 2:  # the average is on the same side of a half as the mode
            return self.classes_[1 * (rows @ self.coef_[0] + self.intercept_ > 0)]
        # Averaging moves the log-odds of two classes by at most 5/4 of the total variance.
        logits, pooled = self._logits(rows), triangle(np.hstack(list(self._root)).T).T
        reach = logits.max(axis=0) - 1.25 * doubts(rows, self._centre, pooled)
        codes, close = logits.argmax(axis=0), (logits >= reach).sum(axis=0) > 1
        codes[close] = self._log_proba(rows[close]).argmax(axis=1)
        return self.classes_[codes]

    def log_density(self, X: Any, y: Any) -> np.ndarray:
        table = self._read(X, SERIAL)
        codes = encode_partial_target(y, len(table), self.classes_, None)[1]
        scores, seen = np.zeros(len(table)), codes >= 0
        scores[seen] = self._log_proba(covariates(table, seen))[np.arange(seen.sum()), codes[seen]]
        return scores

    def sample_parameters(
        self, n_samples: int = 1, *, random_state: Seed = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Posterior draws of `intercept_` and `coef_`, along a new first axis."""
        self._require_fitted()
        shape = self._root.shape[2], check_integer("n_samples", n_samples, 1)
        noise = check_random_state(random_state).standard_normal(shape)
        moves = np.moveaxis(self._by_class(self._root @ noise), 2, 0)
        intercepts = self.intercept_ + moves[..., 0] - moves[..., 1:] @ self._centre
        return intercepts, self.coef_ + moves[..., 1:]

    def sample(self, X: Any, *, random_state: Seed = None) -> np.ndarray:
        """A class for each row, all from one draw of the parameters."""
        rows, rng = covariates(self._read(X, SERIAL)), check_random_state(random_state)
        intercepts, coefficients = self.sample_parameters(random_state=rng)
        logits = rows @ coefficients[0].T + intercepts
        shares = softmax(logits @ contrasts(2) if len(self.classes_) == 2 else logits, axis=1)
        return self.classes_[choose(shares, np.arange(len(rows)), rng.random(len(rows)))]

    @staticmethod
    def _by_class(values: np.ndarray) -> np.ndarray:
        """From a row for each predictor to the rows of `coef_`."""
        return values if (M := len(values)) == 1 else np.tensordot(contrasts(M + 1).T, values, 1)

    def _logits(self, rows: np.ndarray) -> np.ndarray:
        """At the mode, as [row of `coef_`, row]."""
        return self.coef_ @ rows.T + self.intercept_[:, None]

    def _log_proba(self, rows: np.ndarray) -> np.ndarray:
        (M, F, _), logits = self._root.shape, self._logits(rows)
        if M == 1:
            return two_classes(logits[0], doubts(rows, self._centre, self._root[0])).T
        for own in blocks(len(rows), M * M * F // 4, 256):
            moves = spreads(rows[own], self._centre, self._root).transpose(2, 0, 1).copy()
            logits[:, own] = many_classes(logits[:, own], moves @ moves.swapaxes(1, 2))
        return logits.T
