"""A Gaussian whose precision matrix is sparse."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from pgmcore._arrays import read_only
from pgmcore._checks import (
    Seed,
    check_finite,
    check_integer,
    check_ordered,
    check_random_state,
    check_real,
    check_sample_weight,
    is_auto,
)
from pgmcore._estimator import Estimator, RowDensity
from pgmcore._frames import make_output
from pgmcore._progress import Progress
from pgmcore._table import SERIAL, Table
from pgmcore._threads import Workers
from pgmcore.mrf._covariance_selection import Selection, Solution, identity_on
from pgmcore.mrf._layout import check_edges
from pgmcore.mrf._precision import (
    Factor,
    Holes,
    batches,
    check_precision,
    is_dense,
    rows_of,
    with_values,
)


def check_sites(name: str, value: ArrayLike, n: int) -> np.ndarray:
    """One number for all the variables, or one for each."""
    return np.broadcast_to(check_finite(name, value, (n,) if np.ndim(value) else ()), n).copy()


def like(X: Any, table: Table, values: np.ndarray) -> Any:
    """Numbers for the cells of X, as a frame if it is one."""
    if table.backend is None:
        return values
    return make_output(dict(zip(table.names, values.T)), table.backend, X, same_types=False)


class GaussianMRF(RowDensity, Estimator):
    """A Gaussian Markov random field: columns with no edge are independent given the others.

    Parameters
    ----------
    edges : list of pairs of column names or positions, optional
        The graph, on which the likelihood is maximised. Without it the graphical lasso finds one.
    alpha : float or "auto"
        The lasso's penalty, for standardised columns. "auto" is `sqrt(log(columns) / rows)`, and
        none if `edges` is given.
    max_iter, tol
        The limits of the solver, and of EM around it if cells are missing.
    n_jobs : int, optional
        Threads, which share batches of rows.
    verbose : bool

    Attributes
    ----------
    mean_, variances_ : arrays of shape (n_features,)
    precision_ : sparse array of shape (n_features, n_features)
    edges_ : array of shape (n_edges, 2)
    n_iter_, converged_
    """

    _factor: Factor
    _mean: np.ndarray

    def __init__(
        self,
        edges: Any = None,
        *,
        alpha: float | str = "auto",
        max_iter: int = 500,
        tol: float = 1e-6,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.edges = edges
        self.alpha = alpha
        self.max_iter = max_iter
        self.tol = tol
        self.n_jobs = n_jobs
        self.verbose = verbose

    @classmethod
    def from_params(
        cls,
        *,
        precision: Any,
        mean: ArrayLike | None = None,
        information: ArrayLike | None = None,
        names: Sequence[str] | None = None,
        **settings: Any,
    ) -> Self:
        """A fitted field. Give its `mean`, its `information` (`precision @ mean`), or neither."""
        if mean is not None and information is not None:
            raise ValueError("Give mean or information, not both.")
        if names is not None:
            names = list(check_ordered("names", names))
            texts = {name for name in names if isinstance(name, str)}
            if (len(texts),) != np.shape(precision)[:1] or len(texts) < len(names):
                raise ValueError("names must be distinct strings, one for each row of precision.")
        model, factor = cls(**settings), check_precision(precision, names)
        n = len(factor.order)
        if information is not None:
            mean = factor.solve(check_sites("information", information, n))
        model._factor, model._mean = factor, check_sites("mean", 0 if mean is None else mean, n)
        model._remember_columns(n, names)
        return model

    @property
    def mean_(self) -> np.ndarray:
        self._require_fitted()
        return read_only(self._mean)

    @mean_.setter
    def mean_(self, value: ArrayLike) -> None:
        self._require_settable("mean_")
        self._mean = check_sites("mean", value, self.n_features_in_)

    @property
    def precision_(self) -> Any:
        """A copy: assign it whole."""
        self._require_fitted()
        return self._factor.matrix.copy()

    @precision_.setter
    def precision_(self, value: Any) -> None:
        self._require_settable("precision_")
        if np.shape(value) != (shape := (self.n_features_in_,) * 2):
            raise ValueError(f"precision must have shape {shape}; got {np.shape(value)}.")
        self._factor = check_precision(value, self._names())

    @property
    def variances_(self) -> np.ndarray:
        """The marginal variances, worked out on the sparse factor when first asked for."""
        self._require_fitted()
        return self._factor.variances

    @property
    def edges_(self) -> np.ndarray:
        """The pairs of positions at which the precision is not zero."""
        return np.transpose(sparse.triu(self.precision_, 1).nonzero())

    def _names(self) -> Sequence[Hashable]:
        names = getattr(self, "feature_names_in_", None)
        return range(self.n_features_in_) if names is None else names.tolist()

    def fit(self, X: Any, y: object = None, *, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the mean and the precision. `y` is ignored; a weight of two counts a row twice."""
        max_iter, tol = check_integer("max_iter", self.max_iter, 1), check_real("tol", self.tol)
        with Workers(self.n_jobs) as workers:
            table = self._read_first(X, workers)
            values, names = table.numeric().floats(), table.names
            weights = check_sample_weight(sample_weight, len(table))
            weights = np.ones(len(table)) if weights is None else weights
            if table.has_missing or not weights.all():
                kept = (weights > 0) & ~np.isnan(values).all(axis=1)
                values, weights = values[kept], weights[kept]
            values, centres, spreads = standardize(values, weights, names)
            alpha = self._penalty(len(names), weights.sum())
            start = identity_on(check_edges(self.edges, names), len(names))
            first = Solution(Factor(start), 0, False)
            selection = Selection(names, alpha, max_iter, tol, np.zeros(len(names)), first)
            with Progress(self.verbose, max_iter, type(self).__name__) as bar:
                selection.fit(values, weights / weights.sum(), workers, bar)
        shift, found = selection.mean, selection.found
        entries = found.factor.matrix.data / spreads[rows_of(start)] / spreads[start.indices]
        factor = check_precision(with_values(start, entries), names)
        if not found.converged and tol:
            message = f"GaussianMRF did not converge in {found.n_iter} iterations."
            warnings.warn(f"{message} Raise max_iter or tol.", ConvergenceWarning, stacklevel=2)
        self._factor, self._mean = factor, centres + shift * spreads
        self.n_iter_, self.converged_ = found.n_iter, found.converged
        self._remember_table(table)
        return self

    def _penalty(self, n_columns: int, n_rows: float) -> float:
        if is_auto(self.alpha):
            return float(np.sqrt(np.log(n_columns) / n_rows)) if self.edges is None else 0.0
        alpha = check_real("alpha", self.alpha)
        if alpha and self.edges is not None:
            raise ValueError("Give edges, or an alpha for the lasso to find them, not both.")
        return alpha if n_columns > 1 else 0.0

    def _query(self, X: Any, ask: Callable[[Holes], Any], in_order: bool = False) -> Any:
        """The table, its numbers, and the answers for its rows, joined."""
        with Workers(1 if in_order else self.n_jobs) as workers:
            table = self._read(X, workers)
            values, matrix = table.numeric().floats(), self._factor.matrix
            # Complete rows of a dense field are one product, for which BLAS has its own threads.
            parts = (SERIAL if is_dense(matrix) and not table.has_missing else workers).map(
                lambda rows: ask(Holes(matrix, values[rows] - self._mean)),
                batches(len(values), matrix.nnz if table.has_missing else 8 * matrix.shape[0]),
            )
        return table, values, np.concatenate(parts)

    def score_samples(self, X: Any) -> np.ndarray:
        """Each row's log-density, with its missing cells marginalised."""
        self._require_fitted()
        log_determinant = self._factor.log_pivots.sum()
        return self._query(X, lambda holes: holes.log_densities(log_determinant))[2]

    def impute(self, X: Any, *, return_variance: bool = False) -> Any:
        """X with each missing cell's mean given the rest of its row, and perhaps its variance."""

        def ask(holes: Holes) -> np.ndarray:
            return np.stack([holes.filled, *([holes.variances()] if return_variance else [])], 1)

        table, values, found = self._query(X, ask)
        filled = like(X, table, np.where(np.isnan(values), found[:, 0] + self._mean, values))
        return (filled, like(X, table, found[:, 1])) if return_variance else filled

    def sample_missing(self, X: Any, *, random_state: Seed = None) -> Any:
        """X with its missing cells drawn, jointly, given the rest of each row."""
        rng = check_random_state(random_state)
        table, values, drawn = self._query(X, lambda holes: holes.draw(rng), in_order=True)
        return like(X, table, np.where(np.isnan(values), drawn + self._mean, values))

    def sample(self, n_samples: int = 1, *, random_state: Seed = None) -> Any:
        """Exact, independent rows."""
        self._require_fitted()
        n, rng = check_integer("n_samples", n_samples, 1), check_random_state(random_state)
        return self._like_input(self._factor.draw(n, rng) + self._mean)

    def condition(self, evidence: Mapping[Any, float]) -> Self:
        """The field of the other variables, in order, given values by name or position."""
        self._require_fitted()
        if not isinstance(evidence, Mapping):
            raise ValueError(f"evidence must be a dict; got a {type(evidence).__name__}.")
        names, row = self._names(), np.full(self.n_features_in_, np.nan)
        index = {key: c for c, name in enumerate(names) for key in (c, name)}
        for key, value in evidence.items():
            if key not in index:
                raise ValueError(f"evidence names {key!r}, not one of the {len(row)} variables.")
            if value is not None and value == value:
                row[index[key]] = check_real(f"evidence[{key!r}]", value, -1e150, 1e150)
        holes = Holes(self._factor.matrix, (row - self._mean)[None])
        if holes.factor is None:
            raise ValueError("evidence leaves no variable free. Use score_samples for a full row.")
        model, free = type(self)(n_jobs=self.n_jobs), np.flatnonzero(holes.missing)
        model._factor, model._mean = holes.factor, (holes.filled[0] + self._mean)[free]
        model._remember_columns(len(free), [names[int(c)] for c in free])
        model._backend = self._backend
        return model


def standardize(
    values: np.ndarray, weights: np.ndarray, names: Sequence[Hashable]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The values in standard units; and the mean and standard deviation of the observed cells."""
    values = np.array(values, order="F")  # for fast passes over narrow tables
    lowest = np.fmin.reduce(values, initial=np.inf)
    widths = np.fmax.reduce(values, initial=-np.inf) - lowest
    if not (widths > 1e-140).all():
        raise ValueError(
            f"Column {names[int(np.argmin(widths > 1e-140))]!r} does not vary in {len(values)} "
            "sample(s), so its precision would be infinite."
        )
    missing = np.isnan(values)
    totals = weights @ ~missing if missing.any() else weights.sum()
    values -= lowest
    values /= widths
    np.copyto(values, 0, where=missing)
    centres = weights @ values / totals
    values -= centres
    np.copyto(values, 0, where=missing)
    spreads = np.sqrt(np.einsum("i,ij,ij->j", weights, values, values) / totals)
    values /= spreads
    np.copyto(values, np.nan, where=missing)
    return values, lowest + centres * widths, spreads * widths
