"""What the regressions share: reading rows, and the queries that follow from a predictive law."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaln, stdtrit
from sklearn.base import RegressorMixin
from sklearn.utils import Tags

from pgmcore._arrays import weighted_total
from pgmcore._checks import check_real, check_sample_weight, is_auto, require_room
from pgmcore._estimator import Estimator
from pgmcore._table import SERIAL, Table
from pgmcore._targets import read_response
from pgmcore.families._predictors import MOST_CELLS, require_covariates
from pgmcore.linear._matrices import centred


def check_flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False; got {value!r}.")
    return bool(value)


def check_positive_or_auto(name: str, value: Any) -> float | None:
    """None stands for "auto"."""
    return None if is_auto(value) else check_real(f"{name}, unless 'auto',", value, 1e-300)


def require_few(n_coefficients: int, rank: float = np.inf) -> None:
    what = f"The covariance of {n_coefficients:,} coefficients"
    require_room(min(n_coefficients, rank) ** 2, what, "Use fewer columns.", MOST_CELLS)


def covariates(table: Table, needed: np.ndarray | None = None) -> np.ndarray:
    """The numbers in the rows that are `needed`, where none may be missing."""
    try:
        table = table.numeric()
    except ValueError as error:
        raise ValueError(f"{str(error).partition(' Labels')[0]} One-hot encode it.") from None
    require_covariates(table, len(table.names), True if needed is None else needed)
    return table.floats() if needed is None or needed.all() else table.floats(needed)


def weights_of(sample_weight: ArrayLike | None, seen: np.ndarray) -> np.ndarray:
    """Each row's weight, which is zero unless its response is `seen`."""
    given = check_sample_weight(sample_weight, len(seen))
    weights = seen * (1.0 if given is None else given)
    if not weights.any():
        raise ValueError("y is missing (NaN) in every row that has weight.")
    return weights


def lent_cells(table: Table, seen: np.ndarray) -> Table:
    """Rows without a y borrow another's cells, so that errors name rows truly."""
    return table if seen.all() else table.take(np.where(seen, np.arange(len(seen)), seen.argmax()))


def r_squared(y: np.ndarray, means: np.ndarray, weights: np.ndarray) -> float:
    """As in scikit-learn, a constant y gives 1 if it is met exactly, and otherwise 0."""
    if not (used := weights > 0).all():
        y, means, weights = y[used], means[used], weights[used]
    missed, total = weights @ np.square(y - means), weights @ np.square(centred(y, weights)[1])
    return float(1 - missed / total if total else not missed)


def log_student(gaps: np.ndarray, scales: np.ndarray, degrees: float) -> np.ndarray:
    with np.errstate(over="ignore"):
        squares = np.square(gaps / scales)
    if degrees == np.inf:
        return -0.5 * (squares + np.log(2 * np.pi)) - np.log(scales)
    peak = -betaln(0.5, degrees / 2) - np.log(degrees) / 2
    return peak - (degrees + 1) / 2 * np.log1p(squares / degrees) - np.log(scales)


class Conditional(Estimator, ABC):
    """A model of y given the rows of X."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = False
        return tags

    @abstractmethod
    def log_density(self, X: Any, y: Any) -> np.ndarray:
        """The predictive log-density of each y on its own, or zero where it is missing."""

    def log_likelihood(self, X: Any, y: Any, *, sample_weight: ArrayLike | None = None) -> float:
        """The total of `log_density`."""
        scores = self.log_density(X, y)
        return weighted_total(scores, check_sample_weight(sample_weight, len(scores)))[0]


class Regressor(RegressorMixin, Conditional):
    """A regression whose predictive law is Student's t, or in the limit Gaussian."""

    @abstractmethod
    def _means(self, table: Table) -> np.ndarray: ...

    @abstractmethod
    def _scales(self, table: Table, noise: bool) -> np.ndarray: ...

    def _degrees(self) -> float:
        return np.inf

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The mean of y given each row and, if asked, the standard deviation of a new y."""
        table = self._read(X, SERIAL)
        means, degrees = self._means(table), self._degrees()
        if not return_std:
            return means
        if degrees <= 2:
            return means, np.full(len(means), np.inf)
        return means, self._scales(table, True) / np.sqrt(1 - 2 / degrees)

    def score(self, X: Any, y: Any, sample_weight: ArrayLike | None = None) -> float:
        """R², over the rows that have a y."""
        table = self._read(X, SERIAL)
        y = read_response(y, len(table))
        weights = weights_of(sample_weight, seen := ~np.isnan(y))
        return r_squared(y, self._means(lent_cells(table, seen)), weights)

    def predict_interval(self, X: Any, level: float = 0.95, *, noise: bool = True) -> np.ndarray:
        """Central intervals, as [row, (low, high)], for a new y; without `noise`, for its mean."""
        table, tail = self._read(X, SERIAL), (1 - check_real("level", level, 0, 1)) / 2
        means, scales = self._means(table), self._scales(table, check_flag("noise", noise))
        degrees = self._degrees()
        widths = -stdtrit(degrees, tail) * scales if degrees else np.inf
        return np.column_stack([means - widths, means + widths])

    def log_density(self, X: Any, y: Any) -> np.ndarray:
        table = self._read(X, SERIAL)
        y = read_response(y, len(table))
        if not (seen := ~np.isnan(y)).any():
            return np.zeros(len(y))
        table = lent_cells(table, seen)
        means, scales, degrees = self._means(table), self._scales(table, True), self._degrees()
        return np.where(seen, log_student(y - means, scales, degrees) if degrees else -np.inf, 0)
