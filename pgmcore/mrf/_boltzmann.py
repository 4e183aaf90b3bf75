"""The restricted Boltzmann machine."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from pgmcore._arrays import read_only
from pgmcore._categories import check_categories
from pgmcore._checks import Seed, check_finite, check_integer, check_log_potentials
from pgmcore._table import Table
from pgmcore.inference._rows import RowQueries
from pgmcore.mrf._base import DiscreteField
from pgmcore.mrf._cliques import check_size
from pgmcore.mrf._features import Basis, Features
from pgmcore.mrf._layout import Layout, check_names
from pgmcore.mrf._named import find_two_categories, require_two


def chance(log_odds: np.ndarray) -> np.ndarray:
    """The logistic function. SciPy's does not use vector instructions."""
    return 1 / (1 + np.exp(np.minimum(-log_odds, 709)))


class Layers(Features):
    """A weight for each visible unit, each hidden one, and each [hidden, visible] product."""

    def __init__(self, names: Sequence[Hashable], categories: list[np.ndarray], K: int) -> None:
        self.D, self.K = D, K = len(names), K
        check_size(4.0 * D * K)
        units = [f"hidden{k}" for k in range(K)]
        for name in set(units) & set(names):
            raise ValueError(f"The column {name!r} has the name of a hidden unit. Rename it.")
        edges = np.column_stack([np.tile(np.arange(D), K), D + np.arange(K).repeat(D)])
        layout = Layout([*names, *units], categories + [np.arange(2)] * K, edges)
        require_two(layout, "A restricted Boltzmann machine")
        self.template, self.size = layout.graph, D + K + D * K
        self.joins = np.arange(self.size) >= D + K
        self.ones = np.append(2 * np.arange(D + K) + 1, layout.n_unary + 4 * np.arange(D * K) + 3)

    def split(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        D, K = self.D, self.K
        return weights[:D], weights[D : D + K], weights[D + K :].reshape(K, D)

    def potentials(self, weights: np.ndarray) -> np.ndarray:
        return np.bincount(self.ones, weights)

    def statistics(self, counts: np.ndarray) -> np.ndarray:
        return counts[self.ones]

    def basis(self, codes: np.ndarray, shares: np.ndarray, penalty: float) -> Basis:
        visible = codes[:, : self.D]
        ones, seen = (np.einsum("i,ij->j", shares, own) for own in (visible == 1, visible >= 0))
        return CentredLayers(self, (ones + 0.005) / (seen + 0.01), penalty)

    def sweep(
        self,
        weights: np.ndarray,
        states: np.ndarray,
        free: np.ndarray,
        shares: np.ndarray,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """A layer at a time. The totals use the hidden units' probabilities, not their draws."""
        (a, b, W), visible, hidden = self.split(weights), states[:, : self.D], states[:, self.D :]
        if free[:, : self.D].any():
            drawn = rng.random(visible.shape) < chance(a + hidden.astype(float) @ W)
            visible[:] = drawn if free.all() else np.where(free[:, : self.D], drawn, visible)
        values = visible.astype(float)
        means = chance(b + values @ W.T)
        hidden[:] = rng.random(hidden.shape) < means
        products = (means.T * shares) @ values
        return np.concatenate([shares @ values, shares @ means, products.ravel()])


class CentredLayers(Basis):
    """Coordinates in which the products are of units less their means, a hidden one's being 1/2."""

    def __init__(self, layers: Layers, means: np.ndarray, penalty: float) -> None:
        self.layers, self.means, variances = layers, means, means * (1 - means)
        parts = [variances, np.full(layers.K, 0.25), np.tile(variances / 4, layers.K)]
        super().__init__((np.concatenate(parts) + penalty) ** -0.5)

    def weights(self, point: np.ndarray) -> np.ndarray:
        a, b, W = self.layers.split(self.scales * point)
        return np.concatenate([a - W.sum(axis=0) / 2, b - W @ self.means, W.ravel()])

    def gradient(self, by_weight: np.ndarray) -> np.ndarray:
        a, b, W = self.layers.split(by_weight)
        return self.scales * np.concatenate([a, b, (W - a / 2 - np.outer(b, self.means)).ravel()])


class RestrictedBoltzmannMachine(ClassNamePrefixFeaturesOutMixin, TransformerMixin, DiscreteField):
    """Two-valued columns v, read as 0 and 1, each joined to every unit of a hidden layer h.

        p(v) ~ sum over h of exp(intercept_visible_ v + intercept_hidden_ h + h components_ v)

    `score_samples` is the log-probability, where scikit-learn's `BernoulliRBM` gives a
    pseudolikelihood. Missing cells are marginalised. See `MarkovRandomField` for the other
    arguments and attributes.

    Parameters
    ----------
    n_components : int
        The hidden units. In `graph_` they are "hidden0", "hidden1", and so on.
    method : {"auto", "exact", "bethe", "persistent"}
        "auto" is the exact likelihood where that is affordable, and else persistent chains.
    max_iter : int
        For persistent chains, the steps. Each takes 128 rows and 128 chains.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_columns)
    intercept_visible_ : ndarray of shape (n_columns,)
    intercept_hidden_ : ndarray of shape (n_components,)
    """

    l1, engine, _most_fit_cells = 0.0, None, 1e5

    def __init__(
        self,
        n_components: int = 16,
        *,
        categories: Any = None,
        bins: ArrayLike | None = None,
        alpha: float = 1.0,
        method: str = "auto",
        max_iter: int = 2000,
        tol: float | str = "auto",
        random_state: Seed = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.n_components = n_components
        self.categories = categories
        self.bins = bins
        self.alpha = alpha
        self.method = method
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    @classmethod
    def from_params(
        cls,
        *,
        components: ArrayLike,
        intercept_visible: ArrayLike,
        intercept_hidden: ArrayLike,
        categories: Sequence[Any] = (0, 1),
        names: Sequence[str] | None = None,
    ) -> Self:
        """A fitted machine."""
        K, D = (W := check_finite("components", components, (None, None))).shape
        a = check_finite("intercept_visible", intercept_visible, (D,))
        b = check_finite("intercept_hidden", intercept_hidden, (K,))
        columns = check_names(names, D)
        model, declared = cls(K, categories=categories), check_categories(categories, D)
        model._keep(Layers(columns, declared, K), declared, np.concatenate([a, b, W.ravel()]))
        model._remember_columns(D, names)
        return model

    @property
    def intercept_visible_(self) -> np.ndarray:
        return self._parts()[0]

    @property
    def intercept_hidden_(self) -> np.ndarray:
        return self._parts()[1]

    @property
    def components_(self) -> np.ndarray:
        return self._parts()[2]

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def transform(self, X: Any) -> np.ndarray:
        """The probability that each hidden unit is on, given each row."""
        codes, queries = self._prepare_query(X)
        means, gappy = self._hidden_given(codes[:, : self.n_features_in_])
        if gappy.any():
            means[gappy] = queries.marginals(codes[gappy])[:, 2 * self.n_features_in_ + 1 :: 2]
        queries.warn_if_approximate("The posterior")
        return means

    def _hidden_given(self, visible: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The hidden units' chances; and the rows with missing cells, for which they are wrong."""
        _, b, W = self._parts()
        return chance(b + visible.astype(float) @ W.T), visible.min(axis=1) < 0

    def _complete(self, codes: np.ndarray, queries: RowQueries) -> np.ndarray:
        if (gappy := (codes[:, : self.n_features_in_] < 0).any(axis=1)).any():
            codes[gappy] = queries.complete(codes[gappy])
        return codes

    def _marginals(self, codes: np.ndarray, queries: RowQueries) -> np.ndarray:
        means, gappy = self._hidden_given(visible := codes[:, : self.n_features_in_])
        ones = np.hstack([visible, means])
        marginals = np.stack([1 - ones, ones], axis=2).reshape(len(codes), -1)
        if gappy.any():
            marginals[gappy] = queries.marginals(codes[gappy])
        return marginals

    def _log_weights(self, codes: np.ndarray, queries: RowQueries) -> np.ndarray:
        (a, b, W), visible = self._parts(), codes[:, : self.n_features_in_]
        odds = b + (values := visible.astype(float)) @ W.T
        logs = values @ a + (np.maximum(odds, 0) + np.log1p(np.exp(-abs(odds)))).sum(axis=1)
        if (gappy := (visible < 0).any(axis=1)).any():
            logs[gappy] = queries.log_partitions(codes[gappy])
        return logs

    def _parts(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        self._require_fitted()
        return self._layers.split(read_only(self._weights))

    def _find_categories(self, table: Table, weights: np.ndarray | None) -> list[np.ndarray]:
        return find_two_categories(self.categories, table, weights)

    def _features_on(self, names: Sequence[Hashable], categories: list[np.ndarray]) -> Features:
        return Layers(names, categories, check_integer("n_components", self.n_components, 1))

    def _keep(self, features: Any, categories: list[np.ndarray], weights: np.ndarray) -> None:
        self._weights = check_log_potentials("weights", weights, (features.size,))
        self._layers, self.categories_, self._flat = features, categories, features.graph(weights)
