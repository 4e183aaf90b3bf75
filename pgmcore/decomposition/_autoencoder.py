"""A small nonlinear factor model, trained by scikit-learn's multilayer perceptron."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist
from sklearn.exceptions import ConvergenceWarning

from pgmcore._arrays import spread_sample
from pgmcore._checks import (
    Seed,
    check_integer,
    check_random_state,
    check_real,
    check_sample_weight,
    require_room,
)
from pgmcore._estimator import RowDensity
from pgmcore._filling import draw_missing, impute
from pgmcore._kernels.discrete import choose
from pgmcore._table import SERIAL, Table
from pgmcore.decomposition._base import (
    Decomposition,
    count_components,
    mean_of,
    require_values,
    with_weight,
)
from pgmcore.decomposition._factors import ProbabilisticPCA
from pgmcore.families import Gaussian
from pgmcore.families._elliptical import FLOOR
from pgmcore.families._loadings import leading_axes, signed
from pgmcore.mixture import Mixture

N_NODES = 256
N_FILLINGS = 4
GAIN = 0.3  # of the start, which keeps tanh nearly linear


class Autoencoder(RowDensity, Decomposition):
    """Standardised rows squeezed through `n_components` values, by a network of tanh layers.

    Training starts from principal components, and takes L-BFGS steps on the squared error. Missing
    cells are filled in, and refilled from the reconstruction as it improves. The density puts
    Gaussian noise about the decoded codes of up to 256 training rows.

    Parameters
    ----------
    n_components : int
    hidden_layer_sizes : sequence of int
        The encoder's layers, none narrower than `n_components`. The decoder has them in reverse.
    alpha : float
        The penalty on squared weights, as in `MLPRegressor`.
    max_iter : int
        The steps of training. It is a budget, so using it up does not warn.
    random_state : int, Generator or RandomState, optional

    Attributes
    ----------
    mean_, scale_ : ndarray of shape (D,)
    coefs_, intercepts_ : list of ndarray
        The encoder's layers and then the decoder's.
    noise_variance_ : ndarray of shape (D,)
        Of the density. It is at least 1e-8 of each column's variance.
    n_iter_ : int
    """

    def __init__(
        self,
        n_components: int = 2,
        hidden_layer_sizes: Sequence[int] = (16,),
        *,
        alpha: float = 0.01,
        max_iter: int = 500,
        random_state: Seed = None,
    ) -> None:
        self.n_components = n_components
        self.hidden_layer_sizes = hidden_layer_sizes
        self.alpha = alpha
        self.max_iter = max_iter
        self.random_state = random_state

    def fit(self, X: Any, y: object = None, *, sample_weight: ArrayLike | None = None) -> Self:
        """Train the network to reproduce X."""
        table = self._read_first(X, SERIAL)
        data, weights = with_weight(table.numeric(), check_sample_weight(sample_weight, len(table)))
        require_values(data)
        D, rng = len(data.names), check_random_state(self.random_state)
        k = count_components(check_integer("n_components", self.n_components, 1), D)
        sizes = np.ravel(self.hidden_layer_sizes).tolist()
        sizes = [check_integer("Each of hidden_layer_sizes", own, k) for own in sizes]
        sizes = [D, *sizes, k, *sizes[::-1], D]
        needed = 25 * sum(a * b for a, b in pairwise(sizes)) + 2 * len(data) * sum(sizes[1:-1])
        require_room(needed, "Training", "Use smaller layers or fewer rows.")
        rows, mean, scale = standardize(data, weights)
        holes = np.isnan(rows)
        if holes.any():
            with warnings.catch_warnings(action="ignore"):
                linear = ProbabilisticPCA(k, max_iter=20, tol=0).fit(rows, sample_weight=weights)
            rows = linear.impute(rows)
        axes = signed(leading_axes(rows * np.sqrt(weights)[:, None], k))
        layers = linear_start(axes, sizes, rng)
        layers, n_iter = self._train(rows, holes, weights, layers)
        chosen, shares = spread_sample(len(rows), weights, N_NODES)
        self.n_components_, self.mean_, self.scale_, self.n_iter_ = k, mean, scale, n_iter
        self.coefs_, self.intercepts_ = layers
        self._nodes, self._node_weights = self._encode(rows[chosen]), shares / shares.sum()
        self.noise_variance_ = self._noise_about_nodes(rows, holes, weights, chosen) * scale**2
        self._remember_table(table)
        return self

    def _train(
        self, rows: np.ndarray, holes: np.ndarray, weights: np.ndarray, layers: tuple
    ) -> tuple[tuple, int]:
        """This refills the holes of `rows`."""
        from sklearn.neural_network import MLPRegressor

        budget, n_iter = check_integer("max_iter", self.max_iter, 1), 0
        n_rounds = min(budget, N_FILLINGS) if holes.any() else 1
        network = MLPRegressor(
            hidden_layer_sizes=[len(own) for own in layers[1][:-1]],
            activation="tanh",
            solver="lbfgs",
            alpha=check_real("alpha", self.alpha),
            tol=1e-7,
            max_iter=1,
            max_fun=20 * budget,
            warm_start=True,
            random_state=0,
        )
        targets = rows[:, 0] if rows.shape[1] == 1 else rows
        uneven = None if (weights == 1).all() else weights
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            network.fit(rows[:1], targets[:1])  # only a fitted network takes a start
            network.coefs_, network.intercepts_ = layers
            for _ in range(n_rounds):
                network.set_params(max_iter=budget // n_rounds).fit(rows, targets, uneven)
                rows[holes] = network.predict(rows).reshape(rows.shape)[holes]
                n_iter += network.n_iter_
        return (network.coefs_, network.intercepts_), n_iter

    def _noise_about_nodes(
        self, rows: np.ndarray, holes: np.ndarray, weights: np.ndarray, chosen: np.ndarray
    ) -> np.ndarray:
        """The mean squared gap from a row to the nearest node that is not its own."""
        own, shares = spread_sample(len(rows), weights, 16 * N_NODES, 0.5)
        nodes = self._decode(self._nodes)
        distances = np.where(own[:, None] == chosen, np.inf, cdist(rows[own], nodes))
        gaps, seen = rows[own] - nodes[distances.argmin(axis=1)], shares[:, None] * ~holes[own]
        totals = seen.sum(axis=0)
        variances = np.divide(
            (seen * gaps**2).sum(axis=0), totals, np.ones(len(totals)), where=totals > 0
        )
        return np.maximum(variances, FLOOR)

    def _encode(self, rows: np.ndarray) -> np.ndarray:
        for coefs, intercepts in zip(self.coefs_[: len(self.coefs_) // 2], self.intercepts_):
            rows = np.tanh(rows @ coefs + intercepts)
        return rows

    def _decode(self, codes: np.ndarray) -> np.ndarray:
        middle = len(self.coefs_) // 2
        for coefs, intercepts in zip(self.coefs_[middle:-1], self.intercepts_[middle:]):
            codes = np.tanh(codes @ coefs + intercepts)
        return codes @ self.coefs_[-1] + self.intercepts_[-1]

    def _density(self) -> Mixture:
        means = self.inverse_transform(self._nodes)
        family = Gaussian.from_params(means, self.noise_variance_ + 0 * means, "diag")
        return Mixture.from_params(weights=self._node_weights, family=family)

    def transform(self, X: Any) -> np.ndarray:
        """The codes, between -1 and 1. A missing cell counts as its mean under the density."""
        data = self._numbers(X)
        rows = self._density().impute(data.floats()) if data.has_missing else data.floats()
        return self._encode((rows - self.mean_) / self.scale_)

    def inverse_transform(self, Z: ArrayLike) -> np.ndarray:
        """The rows that these codes stand for."""
        return self._decode(self._codes(Z)) * self.scale_ + self.mean_

    def reconstruction_error(self, X: Any) -> np.ndarray:
        """Each row's mean squared error over the cells that it has, in standardised units."""
        data = self._numbers(X)
        gaps = (data.floats() - self.inverse_transform(self.transform(X))) / self.scale_
        return np.nansum(gaps * gaps, axis=1) / np.maximum((gaps == gaps).sum(axis=1), 1)

    def score_samples(self, X: Any) -> np.ndarray:
        """The log-density of the cells that each row has."""
        rows = self._numbers(X).floats()
        return self._density().score_samples(rows)

    def impute(self, X: Any, *, return_variance: bool = False) -> Any:
        """X with each missing cell's mean under the density; and, if asked, their variances."""
        data, density = self._numbers(X), self._density()
        shares = density.predict_proba(data.floats())
        return impute(density.family_, X, data, shares, return_variance)

    def sample_missing(self, X: Any, *, random_state: Seed = None) -> Any:
        """X with its missing cells drawn jointly, given the rest of each row."""
        data, density = self._numbers(X), self._density()
        shares, rng = density.predict_proba(data.floats()), self._generator(random_state)
        nodes = choose(shares, np.arange(len(data)), rng.random(len(data)))
        return draw_missing(density.family_, X, data, nodes, rng)

    def sample(self, n_samples: int = 1, *, random_state: Seed = None) -> Any:
        """Draw rows, as a frame if the fit was to one."""
        n, rng = self._to_draw(n_samples, random_state)
        return self._like_input(self._density().sample(n, random_state=rng)[0])


def standardize(data: Table, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows, with NaN in their holes, and each column's mean and scale."""
    values, top = data.floats(), data.highest()
    holes = np.isnan(values)
    seen = weights @ ~holes / weights.sum()
    mean = top + mean_of(Table(np.where(holes, 0, values - top)), weights) / seen
    variances = mean_of(Table(np.where(holes, 0, values - mean) ** 2), weights) / seen
    scale = np.sqrt(np.where(variances > 0, variances, 1))
    return (values - mean) / scale, mean, scale


def linear_start(axes: np.ndarray, sizes: list[int], rng: np.random.Generator) -> tuple[list, list]:
    """Layers whose first units carry the principal components through. The rest are random."""
    k, middle = axes.shape[1], len(sizes) // 2
    gain = GAIN * np.sqrt(sizes[middle] / sizes[0])
    coefs = [rng.normal(0, a**-0.5, (a, b)) for a, b in pairwise(sizes)]
    intercepts = [rng.normal(0, 0.5, size) for size in sizes[1:]]
    for own, offsets in zip(coefs, intercepts):
        own[:, :k], offsets[:k] = np.eye(len(own), k), 0
    coefs[0][:, :k] = gain * axes
    coefs[-1][:], intercepts[-1][:] = 0, 0
    coefs[-1][:k] = axes.T / gain
    return coefs, intercepts
