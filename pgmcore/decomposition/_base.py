"""What the decompositions share: sizes, weighted moments, and the names of their outputs."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from pgmcore._arrays import blocks, spread_sample
from pgmcore._categories import show
from pgmcore._checks import Seed, check_finite, check_integer, check_random_state, require_room
from pgmcore._em import Run
from pgmcore._estimator import Estimator
from pgmcore._frames import as_frame, refuse_dask
from pgmcore._table import SERIAL, Table, read_table
from pgmcore._targets import require_same_length

FLAT = 1e-11  # a variance of standardised columns below this is rounding


class Decomposition(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """A map from rows to `n_components_` hidden values."""

    n_components_: int

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def _numbers(self, X: Any) -> Table:
        return self._read(X, SERIAL).numeric()

    def _codes(self, Z: Any) -> np.ndarray:
        self._require_fitted()
        refuse_dask(Z, type(self).__name__)
        return check_finite("Z", Z, (None, self.n_components_))

    def _to_draw(self, n_samples: int, seed: Seed) -> tuple[int, np.random.Generator]:
        self._require_fitted()
        n = check_integer("n_samples", n_samples, 1)
        require_room(n * self.n_features_in_, "The sample", "Lower n_samples.")
        return n, self._generator(seed)

    def _generator(self, seed: Seed) -> np.random.Generator:
        return check_random_state(getattr(self, "random_state", None) if seed is None else seed)


def keep_history(model: Any, run: Run) -> None:
    model.history_, model.n_iter_ = np.array(run.history), len(run.history)
    model.converged_ = run.converged


def count_components(wanted: Any, D: int) -> int:
    """`None` is one for each column."""
    if wanted is not None and check_integer("n_components", wanted, 1) > D:
        raise ValueError(f"n_components is {wanted}, but X has n_features = {D}.")
    return D if wanted is None else int(wanted)


def with_weight(data: Table, weights: np.ndarray | None) -> tuple[Table, np.ndarray]:
    """The rows that count, and their weights."""
    if weights is None or weights.all():
        return data, np.ones(len(data)) if weights is None else weights
    return data.take(np.flatnonzero(weights)), weights[weights > 0]


def read_second(y: Any, n_rows: int) -> Table:
    if as_frame(y) is None and (y := np.asanyarray(y)).ndim == 1:
        y = y[:, None]
    try:
        table = read_table(y, SERIAL)
        numbers = table.numeric()
    except ValueError as error:
        raise ValueError(f"In y: {str(error).replace('X ', 'it ', 1)}") from None
    require_same_length(n_rows, len(table))
    numbers.backend = table.backend
    return numbers


def require_values(data: Table) -> None:
    if (empty := data.highest() == -np.inf).any():
        raise ValueError(f"X has no values at all in {name_columns(data.names, empty)}.")


def name_columns(names: Sequence[Hashable], chosen: np.ndarray) -> str:
    own = [names[c] for c in np.flatnonzero(chosen).tolist()]
    return f"column{'s' * (len(own) > 1)} {show(own)}"


def by_blocks(data: Table, width: int, task: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    return np.concatenate([task(data.floats(rows)) for rows in blocks(len(data), width)])


def project(data: Table, mean: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """`(rows - mean) @ matrix`, for complete rows and results of about unit size."""
    out = np.empty((matrix.shape[1], len(data)))
    is_far = (abs(mean) @ abs(matrix)).max() > 1e3  # so that centring afterwards would cost digits
    for rows in blocks(len(data), len(mean)):
        own = data.floats(rows)
        np.matmul(matrix.T, (own - mean if is_far else own).T, out=out[:, rows])
    if not is_far:
        out -= (mean @ matrix)[:, None]
    return out.T


def mean_of(data: Table, weights: np.ndarray) -> np.ndarray:
    """The mean of complete rows. That of a constant column is exact."""
    origin, runs = data.floats(slice(1))[0], blocks(len(data), len(data.names))
    shares = weights / weights.sum()
    return origin + sum(shares[rows] @ (data.floats(rows) - origin) for rows in runs)


def moments_of(data: Table, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and covariance of complete rows, in one pass about a point near the mean."""
    D, is_even = len(data.names), weights.min() == weights.max()
    require_room(D * D, "The covariance", "Use fewer columns.")
    some, shares = spread_sample(len(data), None if is_even else weights, 128)
    origin, shift, scatter = mean_of(data.take(some), shares), np.zeros(D), np.zeros((D, D))
    shares = weights / weights.sum()
    for rows in blocks(len(data), min(D, 64)):
        deviations = data.floats(rows) - origin
        shift += shares[rows] @ deviations
        if not is_even:
            deviations *= np.sqrt(shares[rows])[:, None]
        scatter += deviations.T @ deviations * (shares[0] if is_even else 1)
    return origin + shift, scatter - np.outer(shift, shift)


def standard_axes(scatter: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each column's scale, and the variances and axes of the standardised ones, largest first."""
    scales = np.sqrt(np.where(scatter.diagonal() > 0, scatter.diagonal(), 1))
    variances, axes = np.linalg.eigh(scatter / scales / scales[:, None])
    return scales, variances[::-1], axes[:, ::-1]


def too_flat(
    what: str, names: Sequence[Hashable], flat_axes: np.ndarray, wanted: int
) -> ValueError:
    rank, involved = len(names) - flat_axes.shape[1], (flat_axes**2).sum(axis=1) > 1e-8
    return ValueError(
        f"n_components is {wanted}, but {what} varies in only {rank} directions: it is constant or "
        f"collinear in {name_columns(names, involved)}."
    )
