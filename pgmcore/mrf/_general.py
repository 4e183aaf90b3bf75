"""A Markov random field on the user's own features."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from pgmcore._arrays import read_only
from pgmcore._categories import check_categories, check_states
from pgmcore._checks import Seed, check_finite, check_log_potentials, check_sample_weight
from pgmcore.graph._variables import Variables
from pgmcore.inference import Engine
from pgmcore.inference._rows import RowQueries
from pgmcore.mrf._base import DiscreteField
from pgmcore.mrf._cliques import Cliques, read_features
from pgmcore.mrf._layout import check_names


class FeatureField(DiscreteField):
    """An exponential family over discrete columns, with features on any cliques.

        p(x) ~ sum over hidden h of exp(sum over k of weights_[k] f_k(x, h))

    See `MarkovRandomField` for the other arguments and attributes.

    Parameters
    ----------
    features : list of pairs (cliques, values), optional
        `cliques` is a tuple of names or positions. Or it is a list of such tuples, of one shape,
        over which the feature is summed: that ties their weights. `values` is one of

        - a table with an axis for each variable, or one such table for each clique;
        - a dict from tuples of categories to numbers, the rest being zero;
        - a function of the variables' categories;
        - None, for one indicator feature for each cell of the table, last variable fastest.

        The default is the indicators of every variable and every pair.
    hidden : dict, optional
        From each hidden variable's name to its number of states, or the list of them. The fit then
        finds a local optimum, from a start that follows `random_state`.
    l1 : float or "auto"
        The L1 penalty, on the weights of features of two or more variables.
    method : {"auto", "exact", "bethe", "pseudolikelihood", "persistent", "likelihood"}
        "auto" is exact where that is affordable. Otherwise it is the pseudolikelihood, or with
        hidden variables, persistent chains.

    Attributes
    ----------
    weights_ : ndarray of shape (n_weights,)
        In the order of the features. Read-only.
    """

    def __init__(
        self,
        features: Any = None,
        *,
        hidden: Mapping[Hashable, Any] | None = None,
        categories: Any = None,
        bins: ArrayLike | None = None,
        alpha: float = 0.01,
        l1: float | str = 0.0,
        method: str = "auto",
        engine: Callable[[Any], Engine] | None = None,
        max_iter: int = 1000,
        tol: float | str = "auto",
        random_state: Seed = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.features = features
        self.hidden = hidden
        self.categories = categories
        self.bins = bins
        self.alpha = alpha
        self.l1 = l1
        self.method = method
        self.engine = engine
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    @classmethod
    def from_params(
        cls,
        *,
        features: Any,
        weights: ArrayLike,
        categories: Sequence[Sequence[Any]],
        names: Sequence[str] | None = None,
        hidden: Mapping[Hashable, Any] | None = None,
    ) -> Self:
        """A fitted field. `categories` has a list for each column."""
        model = cls(features, hidden=hidden, categories=categories)
        cliques, declared = model._declared(names)
        model._keep(cliques, declared, check_finite("weights", weights, (cliques.size,)))
        model._remember_columns(len(declared), names)
        return model

    @classmethod
    def from_moments(
        cls,
        *,
        features: Any,
        moments: ArrayLike,
        categories: Sequence[Sequence[Any]],
        names: Sequence[str] | None = None,
        **settings: Any,
    ) -> Self:
        """The distribution of greatest entropy among those whose features have these means.

        It is the fit to any rows that have them. `settings` go to the constructor; `alpha` is zero
        unless given, and the moments count as one row. Exact inference refuses impossible moments.
        """
        model = cls(features, categories=categories, **{"alpha": 0.0, **settings})
        if model.hidden or isinstance(model.l1, str):
            raise ValueError("Moments cannot fit hidden variables, or choose l1.")
        cliques, declared = model._declared(names)
        counts = cliques.counts_with(check_finite("moments", moments, (cliques.size,)))
        model._learn(cliques, declared, np.zeros((0, len(declared)), np.int32), np.zeros(0), counts)
        model._remember_columns(len(declared), names)
        return model

    @property
    def weights_(self) -> np.ndarray:
        self._require_fitted()
        return read_only(self._weights)

    def expected_features(
        self, X: Any = None, *, sample_weight: ArrayLike | None = None
    ) -> np.ndarray:
        """The features' means under the model, or else over the rows of X.

        What a row does not show is averaged over its posterior. Without a penalty, the two agree
        at the likelihood's optimum.
        """
        self._require_fitted()
        if X is None:
            codes = np.full((1, len(self._flat.variables)), -1)
            queries = RowQueries(self._flat, self.n_jobs)
        else:
            codes, queries = self._prepare_query(X)
        weights = check_sample_weight(sample_weight, len(codes))
        weights = np.ones(len(codes)) if weights is None else weights
        counts = queries.expect(codes, weights / weights.sum())[1]
        queries.warn_if_approximate("The expectation")
        return self._cliques.statistics(counts)

    def _declared(self, names: Sequence[str] | None) -> tuple[Cliques, list[np.ndarray]]:
        given = self.categories
        if not np.iterable(given) or any(isinstance(c, str) or not np.iterable(c) for c in given):
            raise ValueError(f"categories must have a list for each column; got {given!r}.")
        declared = check_categories(given, len(self.categories))
        return self._features_on(check_names(names, len(declared)), declared), declared

    def _features_on(self, names: Sequence[Hashable], categories: list[np.ndarray]) -> Cliques:
        variables = join_variables(names, categories, {} if self.hidden is None else self.hidden)
        return Cliques(variables, read_features(self.features, variables))

    def _keep(self, features: Any, categories: list[np.ndarray], weights: np.ndarray) -> None:
        check_log_potentials("The weighted features", features.potentials(weights), None)
        self._cliques, self._weights, self.categories_ = features, weights, categories
        self._flat = features.graph(weights)


def join_variables(
    names: Sequence[Hashable], categories: list[np.ndarray], hidden: Mapping[Hashable, Any]
) -> Variables:
    """The columns, and then the hidden variables."""
    if not isinstance(hidden, Mapping):
        raise ValueError(f"hidden must be a dict from names to states; got {hidden!r}.")
    for name in hidden:
        if not isinstance(name, str) or name in names:
            raise ValueError(f"hidden needs names that are text and no column's; got {name!r}.")
    states = [own.tolist() for own in categories] + [check_states(*own) for own in hidden.items()]
    sizes = np.array(list(map(len, states)), dtype=np.int32)
    return Variables([*names, *hidden], sizes, dict(enumerate(states)))
