"""A sparse precision matrix: its checks, its factors, and the law of missing cells under it.

Matrices here are symmetric CSR arrays with sorted indices. Zeros that are stored count as entries,
so vectors that run over the entries of one matrix line up with each other.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from pgmcore._arrays import offsets_of, ranges
from pgmcore._checks import check_finite
from pgmcore._kernels.takahashi import Inverse

BATCH_ENTRIES = 1 << 19
LOG_2PI = np.log(2 * np.pi)


class NotPositiveDefinite(ValueError):
    """Its argument is the variable at which elimination broke down."""


def rows_of(matrix: Any) -> np.ndarray:
    """The row of each entry."""
    return np.arange(matrix.shape[0]).repeat(np.diff(matrix.indptr))


def with_values(matrix: Any, values: np.ndarray) -> Any:
    return sparse.csr_array((values, matrix.indices, matrix.indptr), matrix.shape)


def is_dense(matrix: Any) -> bool:
    """Whether a product with all its cells, by BLAS, beats one with only its entries."""
    return matrix.shape[0] ** 2 <= 30 * matrix.nnz


def batches(n_rows: int, entries: int) -> list[slice]:
    """Runs of rows that are few enough to factorise together, at `entries` for each."""
    size = max(1, BATCH_ENTRIES // entries)
    return [slice(start, start + size) for start in range(0, n_rows, size)]


def check_precision(value: Any, names: Sequence[Hashable] | None = None) -> Factor:
    """The factors of a copy of the user's matrix, dense or sparse."""
    if not sparse.issparse(value):
        value = check_finite("precision", value, (None, None))
    if value.ndim != 2 or not 0 < value.shape[0] == value.shape[1] or value.dtype.kind == "c":
        raise ValueError(f"precision must be real and square; got {value.dtype} {value.shape}.")
    matrix = sparse.csr_array(value, dtype=np.float64, copy=True)
    matrix.check_format()
    matrix.sum_duplicates()
    if not (finite := np.isfinite(matrix.data)).all():
        i, j = rows_of(matrix)[finite.argmin()], matrix.indices[finite.argmin()]
        raise ValueError(f"precision must be finite, but precision[{i}, {j}] is {matrix[i, j]}.")
    skew, roots = (matrix - matrix.T).tocoo(), np.sqrt(abs(matrix.diagonal()))
    if (wrong := abs(skew.data) > 1e-8 * roots[skew.row] * roots[skew.col]).any():
        i, j = skew.row[wrong.argmax()], skew.col[wrong.argmax()]
        raise ValueError(
            f"precision must be symmetric, but precision[{i}, {j}] is {matrix[i, j]:.10g} and "
            f"precision[{j}, {i}] is {matrix[j, i]:.10g}."
        )
    try:
        return Factor(matrix / 2 + matrix.T / 2, 4 * np.finfo(float).eps * len(roots))
    except NotPositiveDefinite as error:
        name = error.args[0] if names is None else names[error.args[0]]
        message = "precision is not positive definite: it is singular or indefinite at "
        message += f"variable {name!r}."
        if roots.any() and (abs(matrix.sum(axis=1)) <= 1e-8 * roots**2).all():
            message += (
                " Its rows sum to zero, as a graph's Laplacian's do, so the field's level is free. "
                "Add a little to the diagonal: precision + "
                f"{1e-6 * np.mean(roots**2):.0e} * scipy.sparse.eye_array({len(roots)})."
            )
        raise ValueError(message) from None


def decompose(matrix: Any) -> Any:
    """SuperLU in a symmetric order, pivoting on the diagonal, so that U is D L'."""
    return splu(matrix.T, "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True, "Equil": False})


class Factor:
    """L D L' of a matrix that is scaled to a unit diagonal, so that units do not matter.

    Variable `i` is eliminated at step `order[i]`. Each pivot must exceed `floor`.
    """

    def __init__(self, matrix: Any, floor: float = 0.0) -> None:
        self.matrix, diagonal = matrix, matrix.diagonal()
        if not (diagonal > 0).all():
            raise NotPositiveDefinite(int(np.argmin(diagonal > 0)))
        self.scales = scales = diagonal**-0.5
        unit = with_values(matrix, matrix.data * scales[rows_of(matrix)] * scales[matrix.indices])
        try:
            self.lu = decompose(unit)
        except RuntimeError:  # Exactly singular, and SuperLU does not say where.
            near = decompose(unit + 2.0**-30 * sparse.eye_array(len(scales), format="csr"))
            raise NotPositiveDefinite(int(near.U.diagonal()[near.perm_c].argmin())) from None
        self.order, self.pivots = self.lu.perm_c.astype(np.intp), self.lu.U.diagonal()
        broken = np.flatnonzero((self.lu.perm_r != self.order) | ~(self.pivots[self.order] > floor))
        if len(broken):
            raise NotPositiveDefinite(int(broken[self.order[broken].argmin()]))
        # They add up to the log-determinant, in each diagonal block as well.
        self.log_pivots = np.log(self.pivots[self.order]) + np.log(diagonal)

    def __reduce__(self) -> tuple:
        return Factor, (self.matrix,)

    def solve(self, right: np.ndarray) -> np.ndarray:
        """The inverse times a vector, or times each row of a matrix."""
        return self.lu.solve((right * self.scales).T).T * self.scales

    def draw(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """Centred rows: the inverse times noise whose covariance is the matrix."""
        noise = rng.standard_normal((n, size := len(self.order)))
        if n > size and is_dense(self.matrix):
            return noise @ self.colour(np.eye(size))
        return self.colour(noise)

    def colour(self, noise: np.ndarray) -> np.ndarray:
        """The linear map from rows of standard normal noise to centred draws."""
        pulls = self.lu.L @ (noise * np.sqrt(self.pivots)).T
        return self.lu.solve(pulls[self.order]).T * self.scales

    @cached_property
    def covariances(self) -> np.ndarray:
        """The inverse, at each entry of the matrix."""
        rows, columns, lower = rows_of(self.matrix), self.matrix.indices, self.lu.L
        first, second = self.order[rows], self.order[columns]
        inverse = Inverse(offsets_of(np.bincount(first)), second[first.argsort(kind="stable")])
        inverse.load(
            lower.indptr.astype(np.intp), lower.indices.astype(np.intp), lower.data, self.pivots
        )
        while not inverse.advance(3e7):  # Ctrl-C is heard between calls
            pass
        return inverse.at(first, second) * self.scales[rows] * self.scales[columns]

    @property
    def variances(self) -> np.ndarray:
        return self.covariances[rows_of(self.matrix) == self.matrix.indices]


class Holes:
    """The missing cells of some centred rows, given the rest.

    All rows' cells make one Gaussian whose precision is block diagonal, so one factorisation serves
    any mix of patterns. `sources` is the entry of `matrix` behind each entry of that precision.
    The rows are filled in where they lie.
    """

    def __init__(self, matrix: Any, centred: np.ndarray) -> None:
        self.matrix, self.missing = matrix, np.isnan(centred)
        self.filled = centred
        self.factor: Factor | None = None
        if not self.missing.any():
            return
        self.rows, columns = np.nonzero(self.missing)
        self.filled[self.missing], n = 0, len(columns)
        numbers = np.full(centred.shape, -1)
        numbers[self.missing] = np.arange(n)
        degrees = np.diff(matrix.indptr)[columns]
        entries, cells = ranges(matrix.indptr[columns], degrees), np.arange(n).repeat(degrees)
        others = numbers[self.rows[cells], matrix.indices[entries]]
        inside = others >= 0
        self.sources, self.owners = entries[inside], self.rows[cells[inside]]
        starts = offsets_of(np.bincount(cells[inside]))
        block = sparse.csr_array((matrix.data[self.sources], others[inside], starts), (n, n))
        self.factor = Factor(block)
        self.filled[self.missing] = -self.factor.solve(self.pulls()[self.missing])

    def pulls(self) -> np.ndarray:
        """The rows times the matrix."""
        worth_copying = len(self.filled) >= 16 and is_dense(self.matrix)
        return self.filled @ (self.matrix.toarray() if worth_copying else self.matrix)

    def log_densities(self, log_determinant: float) -> np.ndarray:
        """Of each row's observed cells: the filled row's density over that of its filling."""
        n_rows, n = self.filled.shape
        twice = log_determinant - n * LOG_2PI - np.einsum("ij,ij->i", self.pulls(), self.filled)
        if self.factor:
            twice -= np.bincount(self.rows, self.factor.log_pivots - LOG_2PI, n_rows)
            twice[self.missing.all(axis=1)] = 0
        return twice / 2

    def variances(self) -> np.ndarray:
        variances = np.zeros(self.filled.shape)
        if self.factor:
            variances[self.missing] = self.factor.variances
        return variances

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        drawn = self.filled.copy()
        if self.factor:
            drawn[self.missing] += self.factor.draw(1, rng)[0]
        return drawn

    def moments(self, weights: np.ndarray) -> np.ndarray:
        """Weighted sums of the expected cells, then of their products at the matrix's entries."""
        matrix, weighted = self.matrix, self.filled * weights[:, None]
        rows, columns = rows_of(matrix), matrix.indices
        if is_dense(matrix):
            products = (weighted.T @ self.filled)[rows, columns]
        else:
            products = np.einsum("ij,ij->j", weighted[:, rows], self.filled[:, columns])
        if self.factor:
            spread = weights[self.owners] * self.factor.covariances
            products += np.bincount(self.sources, spread, matrix.nnz)
        return np.concatenate([weights @ self.filled, products])
