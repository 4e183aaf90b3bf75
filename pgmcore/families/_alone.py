"""What a family does on its own, outside any model."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax

from pgmcore._arrays import log
from pgmcore._checks import (
    Seed,
    check_integer,
    check_probabilities,
    check_random_state,
    check_sample_weight,
)
from pgmcore._estimator import Estimator, RowDensity
from pgmcore._kernels import mixture
from pgmcore._table import Table, read_table
from pgmcore._threads import Workers, split
from pgmcore.exceptions import ApproximationWarning, ImpossibleEvidenceError, UnknownCategoryError

if TYPE_CHECKING:
    from pgmcore.families._base import Family

N_DRAWS = 100_000


@dataclass(frozen=True)
class Setting:
    """What a model tells a family before a fit."""

    n_components: int
    sample_weight: np.ndarray | None = None
    fixed: Collection[str] = ()
    method: str | None = None  # of a Bayesian fit, which gives a default prior to all that take one


class Alone(RowDensity, Estimator):
    """A family of one component is a density estimator."""

    # What it uses of `Family`.
    n_components_: int
    log_density: Any
    draw: Any
    _encode: Any
    _emission: Any
    _fit_labelled: Any

    def fit(self, X: Any, y: object = None, *, sample_weight: ArrayLike | None = None) -> Self:
        """Fit one component: by maximum likelihood or, if it has a `prior`, the posterior mode."""
        fitted, table = self._fit_copy(X, sample_weight, None)
        self.__dict__.update(fitted.__dict__ | self.get_params(deep=False))
        self._remember_table(table)
        return self

    def log_marginal_likelihood(self, X: Any, *, sample_weight: ArrayLike | None = None) -> float:
        """log p(X), with the parameters integrated over `prior`, or else over the default prior.

        It needs no fit and changes nothing. A family from `from_params` is a fixed hypothesis, so
        its result is its log-likelihood; a category that it lacks is impossible.
        """
        if self.__sklearn_is_fitted__() and "_is_placed" not in self.__dict__:
            try:
                return self.log_likelihood(X, sample_weight=sample_weight)
            except UnknownCategoryError:
                return -np.inf
        # The variational bound is exact when the posterior is.
        fitted, table = self._fit_copy(X, sample_weight, "variational")
        fitted._require_exact_posterior(fitted._encode(table))
        fitted._remember_table(table)
        return fitted.log_likelihood(table, sample_weight=sample_weight) + fitted._log_prior()

    def _fit_copy(self, X: Any, weights: Any, method: str | None) -> tuple[Family, Table]:
        with Workers() as workers:
            table = self._read_first(X, workers)
            setting = Setting(1, check_sample_weight(weights, len(table)), method=method)
            codes = np.zeros(len(table), np.int8)
            return self._fit_labelled(table, setting, codes, workers)[0], table

    def score_samples(self, X: Any) -> np.ndarray:
        """The log-density of each row."""
        self._require_alone()
        with Workers() as workers:
            emission = self._emission(self._encode(self._read(X, workers)))
            out = np.empty((emission.n_rows, 1))
            tasks = split(len(out), emission.cost)
            workers.map(lambda rows: mixture.log_joint(emission, None, out, *rows), tasks)
        return out[:, 0]

    def sample(self, n_samples: int = 1, *, random_state: Seed = None) -> Any:
        """Draw rows, as a frame if the fit was to one."""
        self._require_alone()
        components = np.zeros(check_integer("n_samples", n_samples, 1), dtype=np.intp)
        return self._like_input(self.draw(components, check_random_state(random_state)))

    def entropy(self) -> np.ndarray:
        """Each component's entropy, in nats. Without a formula it is sampled, with a warning."""
        self._require_fitted()
        exact = self._entropy()
        return self._sampled_gap(None) if exact is None else exact

    def kl_divergence(self, other: Family) -> np.ndarray:
        """KL(self, other) for each component, in nats. Without a formula it is sampled, as above.

        `other` has as many components, or one.
        """
        self._require_fitted()
        shape = getattr(other, "n_components_", None), getattr(other, "n_features_in_", None)
        if shape[0] not in (1, self.n_components_) or shape[1] != self.n_features_in_:
            raise ValueError(
                f"other must be a fitted family over {self.n_features_in_} columns, with one "
                f"component or {self.n_components_}; got {other!r}."
            )
        exact = self._kl_divergence(other) if type(other) is type(self) else None
        return self._sampled_gap(other) if exact is None else np.maximum(exact, 0)

    def _entropy(self) -> np.ndarray | None:
        return None

    def _kl_divergence(self, other: Any) -> np.ndarray | None:
        """`other` has the same class."""
        return None

    def _sampled_gap(self, other: Family | None) -> np.ndarray:
        rng, means, errors = np.random.default_rng(0), [], []
        for k in range(self.n_components_):
            X = self.draw(np.full(N_DRAWS, k), rng)
            gaps = -self.log_density(X)[:, k]
            if other is not None:
                gaps = -gaps - other._log_density_anywhere(X)[:, k % other.n_components_]
            means.append(gaps.mean())
            errors.append(gaps.std() / N_DRAWS**0.5 if np.isfinite(means[-1]) else 0.0)
        message = f"This is a mean over {N_DRAWS:,} draws, with standard error {max(errors):.2g}."
        if np.isfinite(means).any():
            warnings.warn(message, ApproximationWarning, stacklevel=3)
        return np.array(means)

    def _log_density_anywhere(self, X: np.ndarray) -> np.ndarray:
        """As `log_density`, but -inf throughout if some row is outside the support."""
        table = read_table(X)
        try:
            self._encode(table)
        except ValueError:
            return np.full((len(X), self.n_components_), -np.inf)
        return self.log_density(X)

    def _require_alone(self) -> None:
        self._require_fitted()
        if self.n_components_ > 1:
            raise ValueError(
                f"This family has {self.n_components_} components and no weights for them. Use "
                "log_density and draw, or the model that it belongs to."
            )


def compare(
    hypotheses: Mapping[Any, Family], X: Any, priors: ArrayLike | None = None
) -> dict[Hashable, float]:
    """The posterior probability of each hypothesis, from its `log_marginal_likelihood` of X.

    `priors` are in the order of `hypotheses`, and equal by default.
    """
    families = list(hypotheses.values()) if isinstance(hypotheses, Mapping) else []
    if not families or not all(hasattr(own, "log_marginal_likelihood") for own in families):
        raise ValueError(f"hypotheses must be a dict from names to families; got {hypotheses!r}.")
    logs = np.array([family.log_marginal_likelihood(X) for family in families])
    if priors is not None:
        logs += log(check_probabilities("priors", priors, logs.shape))
    if logs.max() == -np.inf:
        raise ImpossibleEvidenceError("X has probability zero under every hypothesis.")
    return dict(zip(hypotheses, softmax(logs).tolist()))
