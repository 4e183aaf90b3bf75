"""Canonical correlation analysis, and the model of which it is the fit (Bach and Jordan, 2005)."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags

from pgmcore._arrays import weighted_total
from pgmcore._checks import Seed, check_integer, check_sample_weight, require_room
from pgmcore._table import Table
from pgmcore._threads import Workers
from pgmcore.decomposition._base import (
    FLAT,
    Decomposition,
    project,
    read_second,
    require_values,
    standard_axes,
    too_flat,
    with_weight,
)
from pgmcore.families import Gaussian
from pgmcore.families._base import Setting
from pgmcore.families._loadings import signed

FLAT_WITH_HOLES = 1e-6  # what is expected in a hole has the Gaussian's floor in it


class Paired(Gaussian):
    """A Gaussian whose first `split` columns and the rest share at most `rank` correlations."""

    split: int
    rank: int | None
    names: Sequence[Hashable]

    def __repr__(self) -> str:
        return "CCA"  # in the warning that a fit did not converge

    def _estimate(self, statistics: np.ndarray) -> bool:
        again = super()._estimate(statistics)
        (weight,), _, (lower,) = self._sums(statistics)
        scatter, p = (lower + np.tril(lower, -1).T) / weight, self.split
        left = self._whitener("X", scatter[:p, :p], self.names[:p], self._has_scale[:p])
        right = self._whitener("y", scatter[p:, p:], self.names[p:], self._has_scale[p:])
        u, correlations, v = np.linalg.svd(left.T @ scatter[:p, p:] @ right, full_matrices=False)
        weights = np.vstack([left @ u, right @ v.T])[:, : self.rank]
        scales = np.sqrt(np.where(self._has_scale, scatter.diagonal(), 1))[:, None]
        self.weights = signed(weights * scales) / scales
        self.correlations = np.minimum(correlations[: self.rank], 1)
        cross = scatter[:p, :p] @ self.weights[:p] * self.correlations
        cross = cross @ self.weights[p:].T @ scatter[p:, p:]
        covariances = self._covariances.copy()
        covariances[0, :p, p:], covariances[0, p:, :p] = cross, cross.T
        self._assign("covariances", covariances, "The covariance of X and y")
        return again

    def _whitener(
        self, what: str, scatter: np.ndarray, names: Sequence[Hashable], varies: np.ndarray
    ) -> np.ndarray:
        scales, variances, axes = standard_axes(scatter * np.outer(varies, varies))
        live = variances > (FLAT_WITH_HOLES if self._has_holes else FLAT)
        if live.sum() < (self.rank or 1):
            raise too_flat(what, names, axes[:, ~live], self.rank or 1)
        return axes[:, live] / np.sqrt(variances[live]) / scales[:, None]


class CCA(Decomposition):
    """The most correlated pairs of directions in two tables with the same rows.

    They are also the maximum-likelihood fit of a Gaussian model in which the tables share
    `n_components` hidden factors and are otherwise independent. That model gives `latent`,
    `predict`, the scores and `sample`, and marginalises missing cells.

    Parameters
    ----------
    n_components : int, optional
        The default is all the pairs that there are.
    n_jobs : int, optional

    Attributes
    ----------
    correlations_ : ndarray of shape (n_components,)
    x_weights_, y_weights_ : ndarray of shape (columns, n_components)
        From deviations to the canonical variates, which have variance 1.
    x_loadings_, y_loadings_ : ndarray of shape (columns, n_components)
        The columns' covariances with their own table's variates.
    joint_ : Gaussian
        The model, over the columns of X and then those of y.
    """

    def __init__(self, n_components: int | None = None, *, n_jobs: int | None = None) -> None:
        self.n_components = n_components
        self.n_jobs = n_jobs

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any, *, sample_weight: ArrayLike | None = None) -> Self:
        """Fit to the table X, and the table or column y."""
        if y is None:
            raise ValueError("CCA requires y to be passed, but the target y is None.")
        with Workers(self.n_jobs) as workers:
            first = self._read_first(X, workers)
            second = read_second(y, len(first))
            p, q, rank = len(first.names), len(second.names), self.n_components
            if rank is not None and check_integer("n_components", rank, 1) > min(p, q):
                raise ValueError(
                    f"n_components is {rank}, but X has n_features = {p} and y has {q}."
                )
            require_room(8 * (p + q) ** 2, "The covariances", "Use fewer columns.")
            values = np.hstack([first.numeric().floats(), second.floats()])
            data, weights = with_weight(
                Table(values, [*first.names, *second.names]),
                check_sample_weight(sample_weight, len(first)),
            )
            if len(data) == 1:
                raise ValueError("Correlations need two rows, but X has n_samples = 1.")
            require_values(data)
            family = Paired()
            family.split, family.rank, family.names = p, rank, data.names
            codes = np.zeros(len(data), np.int8)
            family = family._fit_labelled(data, Setting(1, weights), codes, workers)[0]
        self.joint_ = Gaussian.from_params(family.means_, family.covariances_.copy())
        self.n_components_, self.correlations_ = len(family.correlations), family.correlations
        self.x_weights_, self.y_weights_ = family.weights[:p], family.weights[p:]
        self._y_names = list(second.names) if second.backend else None
        self._y_is_vector = np.ndim(y) == 1 if hasattr(y, "shape") else np.asarray(y).ndim == 1
        self._remember_table(first)
        return self

    @property
    def x_loadings_(self) -> np.ndarray:
        p = len(self.x_weights_)
        return self.joint_.covariances_[0, :p, :p] @ self.x_weights_

    @property
    def y_loadings_(self) -> np.ndarray:
        p = len(self.x_weights_)
        return self.joint_.covariances_[0, p:, p:] @ self.y_weights_

    def _second(self, y: Any, n_rows: int) -> Table:
        second, q = read_second(y, n_rows), len(self.y_weights_)
        if len(second.names) != q:
            raise ValueError(f"y has {len(second.names)} columns, not the {q} of the fit.")
        if second.backend and self._y_names not in (None, list(second.names)):
            raise ValueError(f"y has the columns {list(second.names)}, not {self._y_names}.")
        return second

    def _tables(self, X: Any, y: Any) -> list[Table]:
        first = self._numbers(X)
        return [first] if y is None else [first, self._second(y, len(first))]

    def _join(self, tables: list[Table]) -> Table:
        absent = np.full((len(tables[0]), len(self.y_weights_) * (len(tables) == 1)), np.nan)
        return Table(np.hstack([*(own.floats() for own in tables), absent]))

    def _variates(self, tables: list[Table]) -> list[np.ndarray]:
        """Each table's, as expected from all the cells in the row."""
        weights, p = [self.x_weights_, self.y_weights_], self.n_features_in_
        if any(own.has_missing for own in tables):
            deviations = np.hsplit(self.joint_._conditional(self._join(tables), 0)[0], [p])
            return list(map(np.matmul, deviations[: len(tables)], weights))
        return list(map(project, tables, np.split(self.joint_.means_[0], [p]), weights))

    def transform(self, X: Any, y: Any = None) -> Any:
        """The canonical variates of X; or, given y, a pair with those of y."""
        variates = self._variates(self._tables(X, y))
        return variates[0] if y is None else tuple(variates)

    def fit_transform(self, X: Any, y: Any = None, **fit_params: Any) -> Any:
        """Fit, and give the pair of canonical variates."""
        return self.fit(X, y, **fit_params).transform(X, y)

    def inverse_transform(self, Z: ArrayLike) -> np.ndarray:
        """The expected rows of X, given its variates."""
        return self._codes(Z) @ self.x_loadings_.T + self.joint_.means_[0, : self.n_features_in_]

    def latent(self, X: Any, y: Any = None) -> np.ndarray:
        """The posterior mean of the shared factors, which are standard normal beforehand.

        Each of a pair of variates is its factor times the root of the correlation, plus noise.
        """
        variates = self._variates(self._tables(X, y))
        if y is None:
            return variates[0] * np.sqrt(self.correlations_)
        return sum(variates) * np.sqrt(self.correlations_) / (1 + self.correlations_)

    def predict(self, X: Any, *, return_std: bool = False) -> Any:
        """The mean of y given X; and, if asked, its standard deviation."""
        tables, p = self._tables(X, None), self.n_features_in_
        own = 0 if self._y_is_vector else slice(None)
        means = self._variates(tables)[0] @ (self.y_loadings_ * self.correlations_).T
        means += self.joint_.means_[0, p:]
        if not return_std:
            return means[:, own]
        variances = self.joint_._conditional(self._join(tables), 0)[1]
        return means[:, own], np.sqrt(variances[:, p:][:, own])

    def score_samples(self, X: Any, y: Any = None) -> np.ndarray:
        """The log-density of each row of X and y together, or of X alone."""
        data = self._join(self._tables(X, y))
        return self.joint_.score_samples(data.values)

    def log_likelihood(self, X: Any, y: Any = None, *, sample_weight: Any = None) -> float:
        """The total of `score_samples`."""
        scores = self.score_samples(X, y)
        return weighted_total(scores, check_sample_weight(sample_weight, len(scores)))[0]

    def score(self, X: Any, y: Any = None, *, sample_weight: Any = None) -> float:
        """The mean of `score_samples`."""
        scores = self.score_samples(X, y)
        total, weight = weighted_total(scores, check_sample_weight(sample_weight, len(scores)))
        return total / weight

    def sample(self, n_samples: int = 1, *, random_state: Seed = None) -> tuple[Any, np.ndarray]:
        """Draw rows of X and of y."""
        (n, rng), p = self._to_draw(n_samples, random_state), self.n_features_in_
        rows = self.joint_.sample(n, random_state=rng)
        return self._like_input(rows[:, :p]), rows[:, p] if self._y_is_vector else rows[:, p:]
