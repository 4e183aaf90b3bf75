"""The regression family."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax

from pgmcore._categories import check_categories, encode, find_categories
from pgmcore._checks import check_choice, check_finite, locate
from pgmcore._frames import stack_labels
from pgmcore._kernels import regression
from pgmcore._kernels.discrete import choose
from pgmcore._kernels.emission import Emission
from pgmcore._table import Table, read_table
from pgmcore.families._base import Guesses, Setting, standardize
from pgmcore.families._least_squares import FLOOR, MOST_DRIFT, Lines, covariances_of, mirror
from pgmcore.families._predictors import ALPHA, LinearPredictors, require_covariates
from pgmcore.families._spread import describe_columns

KINDS = ("linear", "logistic", "poisson")
MOST_DIRECTIONS = 3  # of the covariates, in which a start looks for differing slopes


class Regression(LinearPredictors):
    """The last column, given a linear function of the others.

    A row whose response is missing is skipped. In any other, no covariate may be missing.
    Collinear covariates share their coefficient.

    Parameters
    ----------
    kind : {"linear", "logistic", "poisson"}
        The response is a number with Gaussian noise, one of two or more classes, or a count.
    shared_variance : bool
        For "linear": all components have one variance.
    alpha : float
        For the other kinds: a ridge on the coefficients of standardised covariates, and on the
        predictor at their medians. The default only keeps separable data finite.
    classes : array-like, optional
        For "logistic". The default is those that a frame declares, else those seen.
    intercepts_init, coefficients_init, variances_init : array-like, optional
        Start values.

    Attributes
    ----------
    intercepts_, coefficients_ : ndarray of shape (K,) and (K, D - 1)
        They give the mean, the log-odds of the second class, or the log-rate. With C > 2 classes
        they are (K, C - 1) and (K, C - 1, D - 1): the log-odds of each against the first.
    variances_ : ndarray of shape (K,)
        For "linear".
    classes_ : ndarray
        For "logistic".
    """

    _start_blend = 0.02
    _is_floored = False
    _spread = 0.0  # the response's robust variance, if it is known
    _lines: Lines | None = None  # about which statistics are taken, if not flat through `_centre`

    classes_: np.ndarray

    def __init__(
        self,
        kind: str = "linear",
        *,
        shared_variance: bool = False,
        alpha: float = ALPHA,
        classes: ArrayLike | None = None,
        intercepts_init: ArrayLike | None = None,
        coefficients_init: ArrayLike | None = None,
        variances_init: ArrayLike | None = None,
    ) -> None:
        self.kind = kind
        self.shared_variance = shared_variance
        self.alpha = alpha
        self.classes = classes
        self.intercepts_init = intercepts_init
        self.coefficients_init = coefficients_init
        self.variances_init = variances_init

    @classmethod
    def from_params(
        cls,
        intercepts: ArrayLike,
        coefficients: ArrayLike,
        variances: ArrayLike | None = None,
        *,
        kind: str = "linear",
        classes: ArrayLike | None = None,
    ) -> Self:
        """A fitted family. One variance is shared; the default classes are 0, 1, and so on."""
        values = {"intercepts": intercepts, "coefficients": coefficients, "variances": variances}
        starts: dict[str, Any] = {f"{name}_init": value for name, value in values.items()}
        shared = variances is not None and not np.iterable(variances)
        family = cls(kind, shared_variance=shared, classes=classes, **starts)
        family._check_settings()
        shape = check_finite("coefficients", coefficients, None).shape
        if len(shape) not in (2, 2 + (kind == "logistic")) or 0 in shape[:-1]:
            raise ValueError(f"coefficients needs a row for each component; got shape {shape}.")
        K, M, P = shape if len(shape) == 3 else (shape[0], 1, shape[1])
        family.n_components_, family.n_features_in_ = K, P + 1
        family._reset(K, M, P)
        if kind == "logistic":
            family.classes = np.arange(M + 1) if classes is None else classes
            (family.classes_,) = check_categories([family.classes], 1, "classes")
            if len(family.classes_) != M + 1:
                raise ValueError(f"classes must list {M + 1} labels; got {classes!r}.")
        if kind == "linear" and variances is None:
            raise ValueError("A linear regression needs variances.")
        for name, value in values.items():
            if value is not None:
                family._assign(name, value, name)
        return family

    @property
    def variances_(self) -> np.ndarray:
        if self.kind != "linear":
            raise AttributeError(f"A {self.kind} regression has no variances_.")
        return self._variances

    @variances_.setter
    def variances_(self, value: ArrayLike) -> None:
        self._assign("variances", value, "variances_")

    def means(self, covariates: Any) -> np.ndarray:
        """The expected response, as [row, component]. Classes add an axis of probabilities."""
        P = self.n_features_in_ - 1
        if not P and np.shape(covariates)[1:] == (0,):
            return self._means(np.asarray(covariates))
        table = read_table(covariates).dense().numeric()
        if len(table.names) != P:
            raise ValueError(f"There are {P} covariates; got {len(table.names)} columns.")
        return self._means(self._covariates(table))

    def update(self, statistics: ArrayLike) -> bool:
        return super().update(np.ravel(statistics))

    def draw(self, components: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if self.n_features_in_ > 1:
            raise ValueError(
                "A regression has no model of its covariates, so it cannot draw whole rows."
            )
        return self._draw_given(Table(np.zeros((len(components), 1))), components, rng)

    def n_parameters(self) -> int:
        is_free = self.kind == "linear" and "variances" not in self._fixed
        n_variances = 1 if self.shared_variance else self.n_components_
        return super().n_parameters() + is_free * n_variances

    def _check_settings(self) -> None:
        check_choice("kind", self.kind, KINDS)
        if not isinstance(self.shared_variance, bool | np.bool_):
            raise ValueError(f"shared_variance must be a boolean; got {self.shared_variance!r}.")
        if self.kind != "linear" and (self.variances_init is not None or self.shared_variance):
            raise ValueError(f"A {self.kind} regression has no variances to give or to share.")
        if self.kind != "logistic" and self.classes is not None:
            raise ValueError(f"A {self.kind} regression has no classes; use kind='logistic'.")

    def _assign(self, name: str, value: Any, argument: str) -> None:
        if name != "variances":
            return super()._assign(name, value, argument)
        K = self.n_components_
        value = value if np.iterable(value) else [value] * K
        variances = check_finite(argument, value, (K,))
        if (wrong := variances < 1e-300).any():
            raise ValueError(
                f"Variances must be positive, but {locate(argument, variances, wrong)}."
            )
        if self.shared_variance and np.ptp(variances):
            raise ValueError(f"With shared_variance, {argument} must be equal; got {variances}.")
        self._variances = variances

    @property
    def _parameters(self) -> tuple[str, ...]:  # type: ignore[override]
        return ("coefficients", "intercepts", "variances")[: 2 + (self.kind == "linear")]

    def _copies_rows(self) -> bool:
        return self.kind == "logistic"

    def _prepare(self, table: Table, setting: Setting, previous: Self | None) -> Table:
        self._check_settings()
        if previous is not None and previous.kind != self.kind:
            raise ValueError("A warm start needs the same kind of regression as the last fit.")
        data = super()._prepare(table, setting, previous)
        if "intercepts" not in self._given:  # given coefficients turn about the middle of the data
            self._intercepts = self._intercepts - self._coefficients @ self._centre[:-1]
        return data

    def _survey(self, table: Table, weights: np.ndarray | None, previous: Self | None) -> Table:
        K, P = self.n_components_, self.n_features_in_ - 1
        self.__dict__.pop("classes_", None)
        if self.kind == "logistic":
            self.classes_ = previous.classes_ if previous else self._find_classes(table, weights)
        data = self._encode(table, weights)
        self._reset(K, len(self.classes_) - 1 if self.kind == "logistic" else 1, P)
        if self.kind == "linear":
            self._centre, variances, spreads, varies = describe_columns(data, weights)
            if variances[-1] < 1e-280:
                raise ValueError(
                    f"Column {data.names[P]!r} varies too little to square; rescale it."
                )
            self._intercepts += self._centre[-1]
            self._variances, self._is_floored = np.full(K, variances[-1]), False
            self._lines, self._spread = None, spreads[-1] ** 2 * varies[-1]
        else:
            typical = self._prepare_newton(data, weights)[-1]
            self._intercepts += np.log(typical + 0.5) if self.kind == "poisson" else 0
        return data

    def _find_classes(self, table: Table, weights: np.ndarray | None) -> np.ndarray:
        if self.classes is None:
            response = table.dense().select([self.n_features_in_ - 1])
            response.require_whole("Without classes=, a logistic regression")
            (classes,) = find_categories(response, weights)
        else:
            (classes,) = check_categories([self.classes], 1, "classes")
        if len(classes) < 2:
            raise ValueError(
                f"A logistic regression needs two or more classes, but column {table.names[-1]!r} "
                f"has one class: {classes.tolist()[0]!r}."
            )
        return classes

    def _encode(self, table: Table, weights: np.ndarray | None = None) -> Table:
        table, P = table.dense(), self.n_features_in_ - 1
        labels = {c: own for c, own in table.labels.items() if c < P or self.kind != "logistic"}
        data = Table(table.values, table.names, labels).numeric() if table.labels else table
        if self.kind == "poisson":
            data.select([P]).require_counts("a Poisson regression")
        if self.kind == "logistic":
            response = table.select([P])
            if (coded := encode(response, [self.classes_], weights)) is not response:
                values = data.values.astype(np.float64)
                values[:, P] = np.where(coded.values[:, 0] < 0, np.nan, coded.values[:, 0])
                data = Table(values, table.names)
        if data.has_missing:
            require_covariates(data, P, ~np.isnan(data.values[:, P]))
        return data

    def _emission(self, data: Table) -> Emission:
        columns, centre, scale, slopes = self._kernel_arguments(data)
        if self.kind == "logistic":
            return regression.LogisticRegression(columns, centre, scale, slopes)
        if self.kind == "poisson":
            return regression.PoissonRegression(columns, centre, scale, slopes)
        slopes[..., 0] -= centre[-1]
        lines = self._lines or Lines.flat(self.n_components_, self.n_features_in_)
        return regression.LinearRegression(
            columns, centre, scale, slopes, self._variances, lines.anchors, lines.tilts
        )

    def _n_statistics(self) -> int:
        if self.kind == "linear":
            return self.n_components_ * (self.n_features_in_ + 1) ** 2
        return super()._n_statistics()

    def _log_prior(self) -> float:
        return 0.0 if self.kind == "linear" else super()._log_prior()

    def _widen(self, table: Table, statistics: np.ndarray) -> np.ndarray:
        return statistics if self.kind == "linear" else super()._widen(table, statistics)

    def _approach(self, earlier: np.ndarray, batch: np.ndarray) -> bool:
        return self.kind != "linear" and super()._approach(earlier, batch)

    def _update(self, statistics: np.ndarray) -> bool:
        return self._regress(statistics) if self.kind == "linear" else super()._update(statistics)

    def _regress(self, statistics: np.ndarray) -> bool:
        """Least squares. `statistics` are restated about the new lines, to be added to."""
        K, D, centre = self.n_components_, self.n_features_in_, self._centre
        flat, moments = Lines.flat(K, D), mirror(statistics.reshape(K, D + 1, D + 1))
        old, weights = self._lines or flat, moments[:, 0, 0]
        pooled = old.restate(moments, flat).sum(axis=0, keepdims=True)
        # A component without weight is given the regression of all rows.
        seen = weights[:, None] > 1e-200
        pooled = pooled if seen.any() else np.eye(D + 1)[None]
        pivots = given = None
        if "intercepts" in self._fixed:
            pivots = np.column_stack([np.zeros((K, D - 1)), self._intercepts]) - centre
        if "coefficients" in self._fixed:
            given = self._coefficients[:, 0]
        lines, variances, rounding = Lines(old.anchors * seen, old.tilts * seen).fit(
            np.where(seen[:, :, None], moments, pooled), pivots, given
        )
        statistics[:] = old.restate(moments, lines).ravel()
        self._lines, self._coefficients = lines, lines.tilts[:, None].copy()
        if pivots is None:
            self._intercepts = -lines.deviations(-centre)[:, -1:]
        total = covariances_of(pooled)[1][0, -1, -1]
        floor = FLOOR * (self._spread or (total if total > 0 else 1))
        has_drifted = bool((rounding > MOST_DRIFT * (variances + floor))[seen[:, 0]].any())
        self._is_floored = False
        if "variances" not in self._fixed:
            if self.shared_variance and seen.any():
                variances = np.full(K, weights @ variances / weights.sum())
            self._variances = variances + floor
            if variances.min() < floor:  # which is no component's fault if one line has all rows
                self._is_floored = bool(Lines.flat(1, D).fit(pooled)[1][0] > FLOOR * total + floor)
        return has_drifted

    def _is_collapsed(self, weights: np.ndarray) -> bool:
        return self._is_floored

    def _covariates(self, data: Table) -> np.ndarray:
        require_covariates(data, self.n_features_in_ - 1)
        return data.floats()[:, : self.n_features_in_ - 1]

    def _means(self, covariates: np.ndarray, components: slice = slice(None)) -> np.ndarray:
        predictors = np.tensordot(covariates, self._coefficients[components], (1, 2))
        predictors += self._intercepts[components]
        if self.kind == "logistic":
            return softmax(np.pad(predictors, [(0, 0), (0, 0), (1, 0)]), axis=2)
        if self.kind == "poisson":
            return np.exp(np.minimum(predictors[..., 0], 350))  # so that its square is finite
        return predictors[..., 0]

    def _moments_given(self, data: Table, k: int) -> tuple[np.ndarray, np.ndarray]:
        if self.kind == "logistic":
            raise ValueError("The classes of a logistic regression have no mean or variance.")
        covariates = self._covariates(data)
        means = np.hstack([covariates, self._means(covariates, slice(k, k + 1))])
        variances = np.zeros_like(means)
        variances[:, -1] = self._variances[k] if self.kind == "linear" else means[:, -1]
        return means, variances

    def _impute(self, data: Table, shares: np.ndarray) -> tuple[Guesses, np.ndarray]:
        if self.kind != "logistic":
            return super()._impute(data, shares)
        covariates = self._covariates(data)
        probabilities = np.einsum("ik,ikc->ic", shares, self._means(covariates))
        losses = np.column_stack([np.zeros_like(covariates), 1 - probabilities.max(axis=1)])
        return [*covariates.T, self.classes_[probabilities.argmax(axis=1)]], losses

    def _draw_given(
        self, data: Table, components: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        covariates, rows = self._covariates(data), np.arange(len(data))
        means = self._means(covariates)[rows, components]
        if self.kind == "logistic":
            responses = self.classes_[choose(means, rows, rng.random(len(rows)))]
        elif self.kind == "poisson":
            responses = rng.poisson(means)
        else:
            responses = rng.normal(means, np.sqrt(self._variances)[components])
        return stack_labels([*covariates.T, responses])

    def _n_coordinates(self) -> int:
        return 1 + min(self.n_features_in_ - 1, MOST_DIRECTIONS)

    def _coordinates(
        self, data: Table, weights: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Each row's residual r from one line through all, and r times some of its covariates.

        The residual separates parallel lines. Lines that cross differ in the sign of the product,
        along the directions of the covariates in which large residuals lie.
        """
        rows = data.floats().copy()
        rows[np.isnan(rows[:, -1])] = np.nan
        if self.kind == "poisson":
            rows[:, -1] = np.sqrt(rows[:, -1])
        rows, shares = standardize(rows, weights), weights / weights.sum()
        variances, axes = np.linalg.eigh(rows[:, :-1].T * shares @ rows[:, :-1])
        live = variances > 1e-10
        white = rows[:, :-1] @ (axes[:, live] / np.sqrt(variances[live]))
        residuals = standardize(rows[:, -1:] - white @ (white.T * shares @ rows[:, -1:]), weights)
        strengths, axes = np.linalg.eigh(white.T * (shares * residuals[:, 0] ** 2) @ white)
        products = residuals * (white @ axes[:, : -MOST_DIRECTIONS - 1 : -1])
        turns = standardize(np.sign(products) * np.sqrt(abs(products)), weights)
        return np.hstack([residuals, turns * strengths[: -MOST_DIRECTIONS - 1 : -1] ** 0.5])
