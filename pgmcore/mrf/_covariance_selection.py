"""The sparse precision matrix that best explains some standardised rows."""

from __future__ import annotations

import warnings
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg
from sklearn.covariance import graphical_lasso
from sklearn.exceptions import ConvergenceWarning

from pgmcore._em import Problem, Run
from pgmcore._em.problem import QUIET
from pgmcore._progress import Progress
from pgmcore._table import SERIAL
from pgmcore._threads import Workers
from pgmcore.mrf._precision import (
    Factor,
    Holes,
    NotPositiveDefinite,
    batches,
    is_dense,
    rows_of,
    with_values,
)

MOST_DENSE = 1000  # variables whose covariance matrix is formed to take a Newton step
MOST_PRECISION = 1e11  # in standard units; past this a column is a function of others


class Solution(NamedTuple):
    factor: Factor
    n_iter: int
    converged: bool


def identity_on(edges: np.ndarray, n: int) -> Any:
    """The identity matrix, with zeros stored at the edges."""
    ends = np.concatenate([np.arange(n).repeat(2).reshape(n, 2), edges, edges[:, ::-1]]).T
    return sparse.csr_array(((ends[0] == ends[1]).astype(float), tuple(ends)), (n, n))


@dataclass
class Selection:
    """With `alpha`, the graphical lasso. Without, the likelihood's maximum on the start's graph.

    `mean` and `found` are the parameters so far, and `progress` counts Newton's steps.
    """

    names: Sequence[Hashable]
    alpha: float
    max_iter: int
    tol: float
    mean: np.ndarray
    found: Solution
    progress: Progress = QUIET

    def fit(
        self, values: np.ndarray, shares: np.ndarray, workers: Workers, progress: Progress
    ) -> None:
        """Complete rows need one update, and others EM."""
        if not np.isnan(values).any():
            self.progress, matrix = progress, self.found.factor.matrix
            entries = min(8 * len(self.mean), 1024) if is_dense(matrix) else matrix.nnz
            parts, workers = batches(len(values), entries), SERIAL if is_dense(matrix) else workers
            return self._update(
                workers.sum(lambda rows: Holes(matrix, values[rows]).moments(shares[rows]), parts)
            )
        problem, run = MomentProblem(values, shares, workers), Run(self, {})
        # Near the top, a step of tol gains about its square.
        problem.iterate(run, self.max_iter, self.tol**2, self.tol > 0, progress)
        converged = run.converged and self.found.converged
        self.found = Solution(self.found.factor, len(run.history), converged)

    def _update(self, sums: np.ndarray) -> None:
        start, (shift, products) = self.found.factor, np.split(sums, [len(self.mean)])
        target = products - shift[rows_of(start.matrix)] * shift[start.matrix.indices]
        self.mean = self.mean + shift
        self.found = (self.lasso if self.alpha else self.newton)(start, target)

    def _log_prior(self) -> float:
        matrix = self.found.factor.matrix
        return -self.alpha * (abs(matrix.data).sum() - matrix.trace()) / 2

    def lasso(self, start: Factor, target: np.ndarray) -> Solution:
        """`start` stores every pair."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # the gap below decides
            try:
                _, precision, costs, n_iter = graphical_lasso(
                    target.reshape(start.matrix.shape),
                    self.alpha,
                    tol=self.tol,
                    enet_tol=1e-12,
                    max_iter=self.max_iter,
                    return_costs=True,
                    return_n_iter=True,
                )
                factor = Factor(with_values(start.matrix, precision.ravel()))
            except (FloatingPointError, NotPositiveDefinite):
                raise ValueError(
                    f"The columns are too nearly dependent for the graphical lasso at alpha="
                    f"{self.alpha:.3g}: its precision is not positive definite. Raise alpha."
                ) from None
        return Solution(factor, n_iter, bool(abs(costs[-1][1]) < self.tol))

    def newton(self, factor: Factor, target: np.ndarray) -> Solution:
        """Raise log det Q - <target, Q>. Its gradient is the covariance less the target.

        The Hessian is V -> C V C on the graph, for the covariance C. On a complete graph its
        inverse is V -> Q V Q, which on any other is a good preconditioner.
        """
        mirror = np.lexsort((rows_of(factor.matrix), factor.matrix.indices))
        shape = (len(mirror), len(mirror))
        for n_iter in range(1, self.max_iter + 1):
            gradient, matrix = factor.covariances - target, factor.matrix
            if (diagonal := matrix.diagonal()).max() > MOST_PRECISION:
                raise self.unbounded(diagonal)
            if len(diagonal) <= MOST_DENSE:
                curve = partial(sandwich, factor.solve(np.eye(len(diagonal))), matrix)
            else:
                curve = partial(covariance_slope, factor)
            hessian = LinearOperator(shape, curve, dtype=float)
            guess = LinearOperator(shape, partial(sandwich, matrix, matrix), dtype=float)
            step = cg(hessian, gradient, rtol=1e-3, maxiter=100, M=guess)[0]
            step = (step + step[mirror]) / 2
            decrement = np.sqrt(abs(step @ gradient))
            if (better := climb(factor, step, target, decrement)) is None:
                raise self.unbounded(diagonal)
            factor = better
            self.progress.advance(decrement=decrement)
            if decrement < self.tol:
                return Solution(factor, n_iter, True)
        return Solution(factor, self.max_iter, False)

    def unbounded(self, diagonal: np.ndarray) -> ValueError:
        worst = int(diagonal.argmax())
        return ValueError(
            f"The likelihood has no maximum: column {self.names[worst]!r} is all but a "
            "linear function of its neighbours. Use more rows, fewer edges, or the graphical lasso."
        )


@dataclass
class MomentProblem(Problem):
    """The E-step for a `Selection`. `shares` sum to one."""

    values: np.ndarray
    shares: np.ndarray
    workers: Workers
    total_weight, fixed = 1.0, ()

    def expect(self, run: Run) -> np.ndarray:
        factor, mean = run.family.found.factor, run.family.mean

        def moments(batch: slice) -> np.ndarray:
            holes, shares = Holes(factor.matrix, self.values[batch] - mean), self.shares[batch]
            total = shares @ holes.log_densities(factor.log_pivots.sum())
            return np.append(total, holes.moments(shares))

        return self.workers.sum(moments, batches(len(self.values), factor.matrix.nnz))


def climb(factor: Factor, step: np.ndarray, target: np.ndarray, decrement: float) -> Factor | None:
    """Halve a step until it gains. A short one must, though rounding may hide that."""
    for size in 0.5 ** np.arange(40):
        with suppress(NotPositiveDefinite):
            trial = Factor(with_values(factor.matrix, factor.matrix.data + size * step))
            gain = (trial.log_pivots - factor.log_pivots).sum() - size * (step @ target)
            if decrement < 0.1 or gain > 0.1 * size * decrement**2:
                return trial
    return None


def sandwich(outer: Any, pattern: Any, values: np.ndarray) -> np.ndarray:
    """`outer @ V @ outer`, where V and the result are the entries of `pattern`."""
    product = outer @ (with_values(pattern, values) @ outer)
    return product[rows_of(pattern), pattern.indices]


def covariance_slope(factor: Factor, values: np.ndarray) -> np.ndarray:
    """C V C without C, by a difference. The trace of C bounds how far the matrix can move."""
    change = with_values(factor.matrix, values)
    values = (values + change[change.indices, rows_of(change)]) / 2
    size = 1e-3 / (factor.variances.sum() * abs(change).sum(axis=1).max())
    moved = Factor(with_values(change, factor.matrix.data + size * values))
    return (factor.covariances - moved.covariances) / size
