"""Queries on rows that each come from one component, shared by mixtures and classifiers."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from pgmcore._checks import Seed, check_random_state
from pgmcore._dask import lazily, partitions_of
from pgmcore._estimator import Estimator
from pgmcore._filling import draw_missing, impute
from pgmcore._kernels import mixture
from pgmcore._kernels.discrete import choose
from pgmcore._kernels.emission import Emission
from pgmcore._table import SERIAL
from pgmcore._threads import Workers, split
from pgmcore.exceptions import ImpossibleEvidenceError
from pgmcore.families import Family


def row_cost(emission: Emission) -> float:
    return emission.cost + 2 + emission.n_components


def row_ranges(emission: Emission, passes: int = 1, result_size: int = 0) -> list[tuple[int, int]]:
    """The rows of each task. A block of a few costs as much as one of dozens, so it has dozens."""
    cost = passes * row_cost(emission)
    return split(emission.n_rows, cost, max(result_size, int(6 * cost)))


def impossible_row(row: int) -> ImpossibleEvidenceError:
    return ImpossibleEvidenceError(f"Row {row} has probability zero under every component.")


def run_query(
    kernel: Callable[..., int],
    emission: Emission,
    weights: np.ndarray | None,
    out: np.ndarray,
    workers: Workers,
) -> np.ndarray:
    """Fill `out` by one of `_kernels.mixture`'s queries."""
    tasks = row_ranges(emission)
    for row in workers.map(lambda rows: kernel(emission, weights, out, *rows), tasks):
        if row >= 0:
            raise impossible_row(row)
    return out


def query_partition(kernel: Any, columns: bool, dtype: type, model: Any, X: Any) -> np.ndarray:
    return model._query(kernel, X, columns=columns, dtype=dtype)


class ComponentQueries(Estimator):
    """For estimators with a `family_` and a weight for each of its components."""

    family_: Family
    n_jobs: int | None

    def _component_weights(self) -> np.ndarray:
        raise NotImplementedError

    def _query(
        self, kernel: Callable[..., int], X: Any, *, columns: bool = True, dtype: type = float
    ) -> np.ndarray:
        if self._in_parts(X):
            self._require_fitted()
            like: np.ndarray = np.empty((0, self.family_.n_components_) if columns else 0, dtype)
            query = partial(query_partition, kernel, columns, dtype)
            return lazily(self, query, partitions_of(self, X), like)
        with Workers(self.n_jobs) as workers:
            data = self._read(X, workers)
            emission = self.family_._emission(self.family_._encode(data))
            n, weights = emission.n_rows, np.asarray(self._component_weights(), dtype=float)
            out: np.ndarray = np.empty((n, len(weights)) if columns else n, dtype)
            return run_query(kernel, emission, weights, out, workers)

    def predict_proba(self, X: Any) -> np.ndarray:
        """The posterior probability of each component, for each row."""
        return self._query(mixture.posterior, X)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The logarithm of `predict_proba`, without its underflow."""
        return self._query(mixture.log_posterior, X)

    def predict_joint_log_proba(self, X: Any) -> np.ndarray:
        """log p(row, component)."""
        return self._query(mixture.log_joint, X)

    def score_samples(self, X: Any) -> np.ndarray:
        """The log-density of each row."""
        return self._query(mixture.log_marginal, X, columns=False)

    def impute(self, X: Any, *, return_variance: bool = False) -> Any:
        """X with each missing number's conditional mean, and each label's most probable value.

        With `return_variance`, a second table has the numbers' conditional variances, and the
        chance that each label is wrong. It is zero where a cell is present. A sparse matrix stays
        sparse.
        """
        table = self._read(X, SERIAL)
        shares = self._query(mixture.posterior, table)
        return impute(self.family_, X, table, shares, return_variance)

    def sample_missing(self, X: Any, *, random_state: Seed = None) -> Any:
        """X with its missing cells drawn jointly, given the rest of each row."""
        table, rng = self._read(X, SERIAL), check_random_state(random_state)
        kernel = partial(mixture.draw, uniforms=rng.random(len(table)))
        components = self._query(kernel, table, columns=False, dtype=np.intp)
        return draw_missing(self.family_, X, table, components, rng)

    def _most_probable(self, X: Any) -> np.ndarray:
        return self._query(mixture.most_probable, X, columns=False, dtype=np.intp)

    def _draw(self, n_samples: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        weights = self._component_weights()[None]
        components = choose(weights, np.zeros(n_samples, dtype=np.intp), rng.random(n_samples))
        return self.family_.draw(components, rng), components
