"""What all fields over discrete columns share: the fit, and the queries."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any, Self
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags

from pgmcore._categories import check_categories, encode, find_categories
from pgmcore._checks import (
    Seed,
    check_choice,
    check_finite,
    check_integer,
    check_random_state,
    check_real,
    check_sample_weight,
    is_auto,
)
from pgmcore._estimator import Estimator, RowDensity
from pgmcore._frames import make_output
from pgmcore._progress import Progress
from pgmcore._table import Table
from pgmcore._threads import Workers
from pgmcore.exceptions import ApproximationWarning
from pgmcore.graph import FactorGraph
from pgmcore.graph._flat import FlatGraph
from pgmcore.graph._structure import Shape
from pgmcore.inference import (
    AnnealedImportanceSampling,
    BeliefPropagation,
    Engine,
    Gibbs,
    JunctionTree,
    LogPartition,
)
from pgmcore.inference._engine import check_engine
from pgmcore.inference._rows import MOST_CELLS, RowQueries
from pgmcore.mrf._features import Features
from pgmcore.mrf._learning import Fit, Learner

METHODS = ("auto", "exact", "bethe", "pseudolikelihood", "persistent", "likelihood")
# Kept beside the models, which a query must leave as they are.
LOG_PARTITIONS: WeakKeyDictionary[FlatGraph, float | LogPartition] = WeakKeyDictionary()


class DiscreteField(RowDensity, Estimator):
    """The variables of `_flat` are the columns, and then any hidden ones."""

    _flat: FlatGraph
    categories_: list[np.ndarray]
    _most_fit_cells = 3e6  # in one exact gradient
    categories: Any
    bins: ArrayLike | None
    alpha: float
    l1: float | str
    method: str
    engine: Callable[[Any], Engine] | None
    max_iter: int
    tol: float | str
    random_state: Seed
    n_jobs: int | None
    verbose: bool

    def _find_categories(self, table: Table, weights: np.ndarray | None) -> list[np.ndarray]:
        if self.categories is None:
            return find_categories(table, weights)
        return check_categories(self.categories, len(table.names))

    def _features_on(self, names: Sequence[Hashable], categories: list[np.ndarray]) -> Features:
        raise NotImplementedError

    def _keep(self, features: Any, categories: list[np.ndarray], weights: np.ndarray) -> None:
        """Set the fitted attributes."""
        raise NotImplementedError

    def _discretize(self, table: Table) -> Table:
        if self.bins is None:
            return table.dense()
        edges, values = check_bins(self.bins), table.numeric().floats()
        binned = middles(edges)[edges.searchsorted(values)]
        return Table(np.where(np.isnan(values), np.nan, binned), table.names)

    def _categories(self, table: Table, weights: np.ndarray | None) -> list[np.ndarray]:
        if self.bins is None:
            return self._find_categories(table, weights)
        if self.categories is not None:
            raise ValueError("Give bins or categories, not both.")
        return [middles(check_bins(self.bins))] * len(table.names)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = True
        return tags

    def fit(self, X: Any, y: object = None, *, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the weights. `y` is ignored; a weight of two counts as the row twice."""
        with Workers(self.n_jobs) as workers:
            table = self._read_first(X, workers)
        data, weights = self._discretize(table), check_sample_weight(sample_weight, len(table))
        categories = self._categories(data, weights)
        features = self._features_on(table.names, categories)
        codes = as_codes(encode(data, categories, weights), features.template)
        if weights is None:
            weights = np.ones(len(codes))
        else:
            codes, weights = codes[weights > 0], weights[weights > 0]
        self._learn(features, categories, codes, weights)
        self._remember_table(table)
        return self

    def _learn(
        self,
        features: Features,
        categories: list[np.ndarray],
        codes: np.ndarray,
        weights: np.ndarray,
        counts: np.ndarray | None = None,
    ) -> None:
        """From weighted rows; or from none, and one row's worth of counts of the potentials."""
        max_iter, total = check_integer("max_iter", self.max_iter, 1), weights.sum() or 1.0
        tols = (1e-7, 1e-4) if is_auto(self.tol) else (check_real("tol", self.tol), float(self.tol))
        penalty, rng = (
            check_real("alpha", self.alpha) / total,
            check_random_state(self.random_state),
        )
        l1 = None if is_auto(self.l1) else check_real("l1", self.l1) / total
        needs_likelihood = counts is not None or codes.shape[1] > len(categories)
        inference, engine = self._choose_inference(features.template, codes, needs_likelihood)
        with (
            Workers(self.n_jobs) as workers,
            Progress(self.verbose, max_iter, type(self).__name__) as bar,
        ):
            learner = Learner(
                features, codes, weights / total, penalty, max_iter, tols, workers, bar, rng, counts
            )

            def run() -> Fit:
                if engine is not None:
                    return learner.fit_likelihood(engine)
                return learner.fit_persistent() if inference else learner.fit_pseudolikelihood()

            if l1 is None:
                fit = learner.select(run, total, 1 if inference else 2)
            else:
                learner.l1 = l1 * features.joins
                fit = run()
        if not fit.converged and any(tols):
            message = f"{type(self).__name__} did not converge in {fit.n_iter} iterations."
            warnings.warn(
                f"{message} Raise tol or alpha, or max_iter if it was reached.",
                ConvergenceWarning,
                stacklevel=3,
            )
        self._keep(features, categories, fit.weights)
        self.method_ = "likelihood" if inference else "pseudolikelihood"
        self.inference_, self.n_iter_, self.converged_ = inference, fit.n_iter, fit.converged

    def _choose_inference(
        self, graph: FlatGraph, codes: np.ndarray, needs_likelihood: bool
    ) -> tuple[str | None, Callable[[FlatGraph], Engine] | None]:
        """Its name, which is None for the pseudolikelihood, and the engine if it takes one."""
        method = check_choice("method", self.method, METHODS)
        make_engine = check_engine(self.engine)
        if method == "pseudolikelihood":
            if needs_likelihood:
                raise ValueError("The pseudolikelihood needs rows, and no hidden variables.")
            return None, None
        if make_engine is not None:
            if method not in ("auto", "likelihood"):
                raise ValueError(f"Give method={method!r} or an engine, not both.")
            return "engine", make_engine
        if method in ("bethe", "persistent"):
            return method, BeliefPropagation if method == "bethe" else None
        exact = JunctionTree(graph, n_jobs=self.n_jobs)
        budget = self._most_fit_cells * (1 if method == "auto" else 30)
        n_gappy = np.count_nonzero((codes < 0).any(axis=1))
        if method == "exact" or exact._affords(min(budget, 10 * budget / (1 + n_gappy))):
            return "exact", exact._on
        if method == "auto":
            return "persistent" if needs_likelihood else None, None
        message = "The exact likelihood is too costly on this graph, so the fit maximises Bethe's."
        warnings.warn(message, ApproximationWarning, stacklevel=4)
        return "bethe", BeliefPropagation

    @property
    def graph_(self) -> FactorGraph:
        """The fitted field as a new factor graph, for any engine. Its variables are the columns."""
        self._require_fitted()
        variables = self._flat.variables
        graph = FactorGraph({name: variables.states(v) for v, name in enumerate(variables.names)})
        for v, name in enumerate(variables.names):
            graph.add_factor([name], variables.own(self._flat.unary, v))
        for scope, table in self._factors():
            graph.add_factor([variables.names[v] for v in scope], table)
        return graph

    def _factors(self) -> Iterator[tuple[list[int], np.ndarray]]:
        """Each table and its variables, in the order of the potentials."""
        sizes, offsets, scopes, starts = self._flat.structure.arrays()
        for f in starts.argsort():
            scope = scopes[offsets[f] : offsets[f + 1]]
            table = self._flat.tables[starts[f] :][: sizes[scope].prod()]
            yield scope.tolist(), table.reshape(sizes[scope])

    def _shape(self) -> Shape:
        self._require_fitted()
        names = list(self._flat.variables.names)
        pairs = dict.fromkeys(
            pair for scope, _ in self._factors() for pair in combinations(scope, 2)
        )
        return Shape(names, [(names[a], names[b]) for a, b in pairs], False)

    def predict(self, X: Any) -> Any:
        """X with its missing cells filled in, by each row's most probable completion."""
        codes, queries = self._prepare_query(X)
        queries.set_graph(replace(self._flat, n_hidden=codes.shape[1] - self.n_features_in_))
        codes = self._complete(codes, queries)
        queries.warn_if_approximate("The completion")
        return self._decode(codes, X)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each cell's distribution given its row, as [row, column, category], padded with zeros.

        Hidden variables follow the columns.
        """
        codes, queries = self._prepare_query(X)
        marginals = self._marginals(codes, queries)
        queries.warn_if_approximate("The posterior")
        return self._flat.variables.spread(marginals)

    def score_samples(self, X: Any) -> np.ndarray:
        """Each row's log-probability. An `ApproximationWarning` says if log Z is an estimate."""
        codes, queries = self._prepare_query(X)
        log_partition = self._log_partition(queries)
        scores = self._log_weights(codes, queries) - log_partition
        queries.warn_if_approximate("The score")
        return scores

    def _complete(self, codes: np.ndarray, queries: RowQueries) -> np.ndarray:
        return queries.complete(codes)

    def _marginals(self, codes: np.ndarray, queries: RowQueries) -> np.ndarray:
        gappy = (codes < 0).any(axis=1)
        if gappy.all() or min(self._flat.unary.min(), self._flat.tables.min(initial=0)) == -np.inf:
            return queries.marginals(codes)  # which names a row that is impossible
        marginals = np.zeros((len(codes), len(self._flat.unary)))
        np.put_along_axis(marginals, self._flat.variables.offsets[:-1] + codes, 1, axis=1)
        if gappy.any():
            marginals[gappy] = queries.marginals(codes[gappy])
        return marginals

    def _log_weights(self, codes: np.ndarray, queries: RowQueries) -> np.ndarray:
        return queries.log_partitions(codes)

    def _log_partition(self, queries: RowQueries) -> float:
        graph = self._flat
        if (known := LOG_PARTITIONS.get(graph)) is None:
            known = self._find_log_partition(queries)
            if queries.loopy is None:  # or else the next call must also hear that it was used
                LOG_PARTITIONS[graph] = known
        if isinstance(known, float):
            return known
        doubt = "" if known.converged else " or more, as a few chains hold all the weight"
        warnings.warn(
            "Exact inference on this graph is too costly, so log Z is estimated by annealed "
            f"importance sampling: {known.value:.6g}. It and every score have a standard "
            f"error of {known.standard_error:.2g}{doubt}.",
            ApproximationWarning,
            stacklevel=3,
        )
        return known.value

    def _find_log_partition(self, queries: RowQueries) -> float | LogPartition:
        graph = self._flat
        if not queries.exact._affords(MOST_CELLS) and graph.tables.min(initial=0) > -np.inf:
            # The seed is fixed so that scores from separate calls can be compared.
            n_steps = int(np.clip(2e7 / graph.structure.n_factors, 200, 1000))
            return AnnealedImportanceSampling(
                graph, n_steps=n_steps, n_chains=48, random_state=0, n_jobs=self.n_jobs
            ).estimate()
        log_partition = queries.log_partitions(np.full((1, len(graph.variables)), -1)).item()
        if log_partition == -np.inf:
            raise ValueError("The potentials give every assignment probability zero.")
        return log_partition

    def sample(self, n_samples: int = 1, *, random_state: Seed = None) -> Any:
        """Draw rows: exactly if that is affordable, and else by Gibbs sampling, with a warning."""
        self._require_fitted()
        seed = self.random_state if random_state is None else random_state
        exact = JunctionTree(self._flat)
        if exact._affords(MOST_CELLS):
            return self._decode(exact.sample(n_samples, random_state=seed))
        message = "Exact sampling is too costly on this graph, so the rows come from Gibbs chains."
        warnings.warn(message, ApproximationWarning, stacklevel=2)
        sampler = Gibbs(
            self._flat, burn_in=1000, n_chains=16, random_state=seed, n_jobs=self.n_jobs
        )
        return self._decode(sampler.sample(n_samples, thin=10))

    def _prepare_query(self, X: Any) -> tuple[np.ndarray, RowQueries]:
        with Workers(self.n_jobs) as workers:
            data = self._discretize(self._read(X, workers))
        return as_codes(encode(data, self.categories_), self._flat), RowQueries(
            self._flat, self.n_jobs
        )

    def _decode(self, codes: np.ndarray, like: Any = None) -> Any:
        columns = (categories[own] for categories, own in zip(self.categories_, codes.T))
        return make_output(dict(zip(self._flat.variables.names, columns)), self._backend, like)


def check_bins(bins: ArrayLike) -> np.ndarray:
    edges = check_finite("bins", bins, (None,))
    if (np.diff(edges) <= 0).any():
        raise ValueError(f"bins must be rising edges; got {edges.tolist()}.")
    return edges


def middles(edges: np.ndarray) -> np.ndarray:
    """The outer bins count as wide as their neighbours, or as one."""
    widths = np.diff(edges) if len(edges) > 1 else np.ones(1)
    return np.append(edges - np.append(widths[0], np.diff(edges)) / 2, edges[-1] + widths[-1] / 2)


def as_codes(data: Table, graph: FlatGraph) -> np.ndarray:
    """State numbers, with -1 for missing cells and hidden variables."""
    codes = np.full((len(data), len(graph.variables)), -1, dtype=np.int32)
    codes[:, : len(data.names)] = np.nan_to_num(data.values, nan=-1)
    return codes
