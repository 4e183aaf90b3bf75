"""Counts as Poisson draws whose rates are a product of non-negative matrices.

EM on this model is the multiplicative update of Lee and Seung (2001), here with longer steps that
still climb. It visits only the cells that are not zero: what the zeros contribute is a sum over all
cells, less the missing ones.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import scipy.linalg
import scipy.sparse
from numpy.typing import ArrayLike
from scipy.special import gammaln
from sklearn.utils import Tags
from sklearn.utils.extmath import randomized_svd

from pgmcore._arrays import log, ratio
from pgmcore._checks import (
    Seed,
    check_integer,
    check_random_state,
    check_real,
    check_sample_weight,
    require_room,
)
from pgmcore._em import Problem, Run
from pgmcore._em.driver import Settings, optimize
from pgmcore._estimator import RowDensity
from pgmcore._filling import find_holes, gappy_rows, merge, stored_holes
from pgmcore._kernels.factorization import share_counts
from pgmcore._table import Table
from pgmcore._threads import Workers, split
from pgmcore.decomposition._base import Decomposition, keep_history, with_weight

ZERO = np.zeros(1)
BLEND = 0.1  # of a random start in the spectral one, as EM can never leave a zero
BEYOND = 0.7  # how far a fit's steps pass EM's, as a share of what is sure to climb
ROW_STEPS, ROW_TOL = 2000, 1e-7  # for new rows, each of which stops by itself


class Counts:
    """A matrix of counts, seen from its rows: the positive cells, and the missing ones."""

    def __init__(self, positive: Any, missing: Any) -> None:
        self.positive, self.missing = positive.tocsr(), missing.tocsr()
        self.cells = (
            self.positive.indptr.astype(np.int64),
            self.positive.indices.astype(np.int32, copy=False),
            self.positive.data,
        )
        self.pattern = self.positive.sign() if missing.nnz else None

    @classmethod
    def read(cls, data: Table) -> Self:
        data.require_counts("NMF", whole=False)
        values = data.values if data.is_sparse else data.floats()
        positive = scipy.sparse.csr_array(values, dtype=float, copy=True)
        missing = positive.copy()
        missing.data, positive.data = 1.0 * np.isnan(positive.data), np.nan_to_num(positive.data)
        missing.eliminate_zeros()
        positive.eliminate_zeros()
        return cls(positive, missing)

    def exposures(self, other: np.ndarray) -> np.ndarray:
        """For each row, the sum of `other` over the columns that it has."""
        totals = np.einsum("ik->k", other)
        if self.pattern is None:
            return totals[None].repeat(self.positive.shape[0], axis=0)
        rest = totals - self.missing @ other
        return np.maximum(np.where(rest > 1e-12 * totals, rest, 0), self.pattern @ other)

    def typical(self, other: np.ndarray) -> np.ndarray:
        """For each row, the best multiple of the vector `other`."""
        return ratio(self.positive.sum(axis=1), self.exposures(other[:, None])[:, 0], ZERO)

    def log_factorials(self) -> np.ndarray:
        logs = self.positive.copy()
        logs.data = gammaln(logs.data + 1)
        return logs.sum(axis=1)


@dataclass
class Side:
    """The rows or the columns. Each has `pseudo` counts that pull its values towards its mode."""

    counts: Counts
    modes: np.ndarray
    pseudo: np.ndarray
    beyond: float

    @classmethod
    def of(
        cls,
        counts: Counts,
        modes: np.ndarray,
        alpha: float,
        weights: np.ndarray,
        beyond: float = 0.0,
    ) -> Self:
        pseudo = alpha * (counts.missing @ weights) / weights.sum() * (modes > 0)
        return cls(counts, modes, pseudo, beyond)

    def update(
        self,
        own: np.ndarray,
        other: np.ndarray,
        workers: Workers,
        n_iter: int = 1,
        logs: np.ndarray | None = None,
    ) -> None:
        """EM steps on `own`. `logs` gets each one's log-likelihood before a single step."""
        exposures = self.counts.exposures(other)
        rates = None if logs is None else np.einsum("ik,ik->i", exposures, own)
        if self.pseudo.any():
            exposures = exposures + ratio(self.pseudo, self.modes, ZERO)[:, None]
        arguments = *self.counts.cells, own, other, self.pseudo, exposures
        steps = n_iter, ROW_TOL, self.beyond, logs
        cost = n_iter * (3 + own.shape[1]) * (1 + self.counts.positive.nnz / len(own))
        workers.map(lambda rows: share_counts(*arguments, *steps, *rows), split(len(own), cost))
        if logs is not None:
            logs -= rates

    def log_prior(self, own: np.ndarray) -> np.ndarray:
        logs, pulled = np.zeros(len(own)), self.pseudo > 0
        if not pulled.any():
            return logs
        relative = own[pulled] / self.modes[pulled, None]
        logs[pulled] = self.pseudo[pulled] * (log(relative) - relative + 1).sum(axis=1)
        return logs


class CountProblem(Problem):
    """A run's `family` is the activations (rows, K) and the components (columns, K)."""

    def __init__(
        self, counts: Counts, weights: np.ndarray, K: int, alpha: float, workers: Workers
    ) -> None:
        self.weights, self.K, self.workers, self.is_first = weights, K, workers, True
        flipped = Counts((counts.positive * weights[:, None]).T, counts.missing.T)
        self.total_weight = float(flipped.positive.sum())
        if not self.total_weight > 0:
            raise ValueError("X has no positive count, so there is nothing to factorise.")
        shares = flipped.typical(weights)
        shares /= shares.sum()
        self.rows = Side.of(counts, counts.typical(shares) / K, alpha, np.ones(len(shares)), BEYOND)
        self.columns = Side.of(flipped, shares, alpha, weights, BEYOND)
        self.constant = weights @ counts.log_factorials()

    def start(self, rng: np.random.Generator) -> list[Run]:
        """The first start is spectral, and the others random."""
        shares = self.columns.modes[:, None]
        components = shares * rng.exponential(size=(len(shares), self.K))
        if self.is_first:
            found, self.is_first = self.spectral(rng), False
            components[:, : found.shape[1]] = found + BLEND * components[:, : found.shape[1]]
        activations = np.repeat(self.rows.modes[:, None], self.K, axis=1)
        return [Run((activations, components / components.sum(axis=0)), {})]

    def spectral(self, rng: np.random.Generator) -> np.ndarray:
        """Axes of the counts in units of their noise, turned so that each has a column to itself.

        Pivoted QR picks those columns (Damle, Minden and Ying, 2019).
        """
        roots, counts = np.sqrt(self.columns.modes), self.rows.counts.positive
        scaled = counts * np.sqrt(ratio(self.weights, self.rows.modes, ZERO))[:, None]
        scaled, seed = (scaled * ratio(np.ones(1), roots, ZERO)).tocsr(), int(rng.integers(2**31))
        rank = min(self.K, *scaled.shape)
        _, sizes, axes = randomized_svd(scaled, rank, n_iter=7, transpose=False, random_state=seed)
        axes = axes[sizes > 1e-8 * sizes[0]]
        pivots = scipy.linalg.qr(axes, mode="r", pivoting=True)[1][: len(axes)]
        found = np.maximum(np.linalg.solve(axes[:, pivots], axes), 0).T * roots[:, None]
        return found / found.sum(axis=0)

    def log_prior(self, run: Run) -> float:
        return 0.0  # `expect` has it

    def expect(self, run: Run) -> np.ndarray:
        """The objective, and then the activations' update: one pass gives both."""
        activations, components = run.family
        sums, logs = np.concatenate([ZERO, activations.ravel()]), np.empty(len(activations))
        self.rows.update(sums[1:].reshape(-1, self.K), components, self.workers, logs=logs)
        sums[0] = self.weights @ (logs + self.rows.log_prior(activations)) - self.constant
        sums[0] += self.columns.log_prior(components).sum()
        return sums

    def maximize(self, run: Run, sums: np.ndarray) -> None:
        activations, components = sums[1:].reshape(-1, self.K), run.family[1]
        self.columns.update(components, activations * self.weights[:, None], self.workers)
        run.family = activations, components


class NMF(RowDensity, Decomposition):
    """Counts as Poisson draws with rates `transform(X) @ components_`.

    X may be sparse. NaN is missing, and in a sparse matrix it is stored like any other value.

    Parameters
    ----------
    n_components : int
    alpha : float
        Missing cells can leave a value that nothing bounds. So each row and column gets, for each
        component, this many pseudo-counts times the share of it that is missing, which pull it
        towards independence. Complete data gets none, and the fit is the maximum likelihood.
    max_iter, n_init, random_state, n_jobs, verbose
        As in `Mixture`.
    tol : float
        Stop when the objective per count changes by less.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, D)
        Each sums to 1, so an activation is an expected count. The most used comes first.
    activation_means_, activation_variances_ : ndarray of shape (n_components,)
        Over the rows of the fit. `sample` draws from the gamma distributions that have them.
    history_, n_iter_, converged_
    """

    def __init__(
        self,
        n_components: int = 2,
        *,
        alpha: float = 1.0,
        max_iter: int = 2000,
        tol: float = 1e-6,
        n_init: int = 1,
        random_state: Seed = None,
        n_jobs: int | None = None,
        verbose: bool | int = False,
    ) -> None:
        self.n_components = n_components
        self.alpha = alpha
        self.max_iter = max_iter
        self.tol = tol
        self.n_init = n_init
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.positive_only = True
        return tags

    def _takes_sparse(self) -> bool:
        return True

    def fit(self, X: Any, y: object = None, *, sample_weight: ArrayLike | None = None) -> Self:
        """Fit by EM."""
        K, alpha = check_integer("n_components", self.n_components, 1), self._alpha()
        with Workers(self.n_jobs) as workers:
            table = self._read_first(X, workers)
            require_room(K * sum(table.values.shape), "The factors", "Lower n_components.")
            (data := table.numeric()).require_counts("NMF", whole=False)
            data, weights = with_weight(data, check_sample_weight(sample_weight, len(table)))
            settings = Settings.read(self.max_iter, self.tol, self.n_init, len(data), self.verbose)
            problem = CountProblem(Counts.read(data), weights, K, alpha, workers)
            rng = check_random_state(self.random_state)
            run = optimize(problem, lambda: problem.start(rng), settings, "NMF")[0]
        sizes = run.family[1].sum(axis=0)
        activations, components = run.family[0] * sizes, ratio(run.family[1], sizes, ZERO).T
        means = np.average(activations, 0, weights)
        order, variances = np.argsort(-means), np.average((activations - means) ** 2, 0, weights)
        self.n_components_, self.components_ = K, components[order]
        self.activation_means_, self.activation_variances_ = means[order], variances[order]
        keep_history(self, run)
        self._remember_table(table)
        return self

    def _alpha(self) -> float:
        return check_real("alpha", self.alpha)

    def _activate(self, data: Table, scoring: bool = False) -> np.ndarray:
        K, components = self.n_components_, np.ascontiguousarray(self.components_.T)
        require_room(K * len(data), "The activations", "Pass fewer rows at a time.")
        counts, shares = Counts.read(data), components @ self.activation_means_
        modes = counts.typical(shares / shares.sum()) / K
        side = Side.of(counts, modes, self._alpha(), np.ones(len(shares)))
        activations, logs = np.repeat(modes[:, None], K, axis=1), np.empty(len(data))
        with Workers(self.n_jobs) as workers:
            side.update(activations, components, workers, ROW_STEPS)
            if scoring:
                side.update(activations, components, workers, logs=logs)
                return logs - counts.log_factorials()
        activations[np.diff(counts.missing.indptr) == len(shares)] = self.activation_means_
        return activations

    def transform(self, X: Any) -> np.ndarray:
        """Each row's best activations. Columns in which the fit saw no count have no say."""
        return self._activate(self._numbers(X))

    def inverse_transform(self, Z: ArrayLike) -> np.ndarray:
        """The rates that these activations give."""
        activations = self._codes(Z)
        require_room(len(activations) * self.n_features_in_, "The rates", "Pass fewer rows.")
        return activations @ self.components_

    def score_samples(self, X: Any) -> np.ndarray:
        """The log-probability of each row's cells, at its best activations.

        That favours more components. To choose their number, hide some cells and `impute` them.
        """
        return self._activate(self._numbers(X), scoring=True)

    def impute(self, X: Any) -> Any:
        """X with its rate in each missing cell. A sparse matrix stays sparse."""
        return self._fill(X, lambda rates: rates)

    def sample_missing(self, X: Any, *, random_state: Seed = None) -> Any:
        """X with a Poisson draw in each missing cell, at the rate that `impute` gives."""
        return self._fill(X, self._generator(random_state).poisson)

    def _fill(self, X: Any, from_rates: Callable[[np.ndarray], np.ndarray]) -> Any:
        data = self._numbers(X)
        activations = self._activate(data)
        if data.is_sparse:
            filled = data.values.astype(float)
            cells, rows = stored_holes(filled)
            rates = (activations[rows] * self.components_.T[filled.indices[cells]]).sum(axis=1)
            filled.data[cells] = from_rates(rates)
            return filled
        holes = find_holes(data)[1]
        values = [from_rates(activations[rows] @ self.components_).T for rows in gappy_rows(holes)]
        return merge(X, data, holes, values)

    def sample(self, n_samples: int = 1, *, random_state: Seed = None) -> Any:
        """Draw rows, as a frame if the fit was to one."""
        (n, rng), means = self._to_draw(n_samples, random_state), self.activation_means_
        scales = np.maximum(ratio(self.activation_variances_, means, ZERO), 1e-30)
        activations = rng.gamma(means / scales, scales, (n, len(means)))
        return self._like_input(rng.poisson(activations @ self.components_))
