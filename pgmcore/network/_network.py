"""The Bayesian network estimator."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from pgmcore._checks import Seed, check_integer, check_random_state, check_real, check_sample_weight
from pgmcore._em.driver import Settings, optimize
from pgmcore._estimator import Estimator, RowDensity
from pgmcore._frames import make_output
from pgmcore._table import Table as Data
from pgmcore._threads import Workers
from pgmcore.exceptions import ImpossibleEvidenceError
from pgmcore.graph import Table
from pgmcore.graph._flat import FlatGraph
from pgmcore.graph._structure import Shape
from pgmcore.inference import Assignment, Beliefs, Engine, Gibbs, JunctionTree
from pgmcore.inference._engine import check_engine
from pgmcore.inference._rows import RowQueries
from pgmcore.network._fitting import ImpossibleRow, NetworkProblem, Parameters, require_possible
from pgmcore.network._model import Model, Rows
from pgmcore.network._nodes import BaseNode, GaussianNode, Plate, has_parameters
from pgmcore.network._queries import Question, read_settings
from pgmcore.network._scores import Scores
from pgmcore.network._search import Search
from pgmcore.network._setup import connect, describe_columns, is_nodes, require_connected, scores_of
from pgmcore.network._tables import full_table

Names = Hashable | Sequence[Hashable] | None
STRUCTURAL_ROUNDS = 6


class NoGraphError(ValueError, AttributeError):
    """As an `AttributeError`, it lets `dir` and tab completion pass over `graph_`."""


class BayesianNetwork(RowDensity, Estimator):
    """A directed model of a frame's columns: discrete, linear Gaussian, or both.

    Text, booleans, categories and whole numbers are discrete nodes, and other numbers continuous.

    Parameters
    ----------
    structure : list of arcs, networkx.DiGraph, HillClimb, ChowLiu, PC, or list of nodes
        The default is no arcs. Nodes bring their states, and any parameters as a start.
    states : dict, optional
        The states of discrete nodes, or their number. A node that has no column is hidden.
    continuous : list, optional
        Nodes that are continuous although their values are whole, or although they are hidden.
    alpha : float
        A Dirichlet pseudo-count for each cell. The default only keeps unseen cases possible.
    sample_size : float
        Further pseudo-counts, of this total in each table (the BDeu prior).
    fixed : list
        Nodes that keep their given parameters. In a plate, that holds for all copies.
    max_iter, tol, n_init, random_state, n_jobs, verbose
        For EM, which runs if anything is missing or hidden. See `pgmcore.mixture.Mixture`.

    Attributes
    ----------
    nodes_ : dict
        From each name to its node, with its states and parameters.
    edges_ : list of (parent, child)
    history_, n_iter_, converged_
    """

    nodes_: dict[Hashable, Any]
    _columns: list[Hashable] | None

    def __init__(
        self,
        structure: Any = None,
        *,
        states: Mapping[Any, Any] | None = None,
        continuous: Collection[Hashable] = (),
        alpha: float = 1e-6,
        sample_size: float = 0.0,
        fixed: Collection[Hashable] = (),
        max_iter: int = 1000,
        tol: float | str = "auto",
        n_init: int = 1,
        random_state: Seed = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.structure = structure
        self.states = states
        self.continuous = continuous
        self.alpha = alpha
        self.sample_size = sample_size
        self.fixed = fixed
        self.max_iter = max_iter
        self.tol = tol
        self.n_init = n_init
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    @classmethod
    def from_params(cls, nodes: Sequence[BaseNode | Plate], **settings: Any) -> Self:
        """A fitted network from nodes that all have their parameters, in any order."""
        network, model = cls(list(nodes), **settings), Model(nodes)
        for name, node in model.nodes.items():
            if not has_parameters(node):
                raise ValueError(
                    f"{name!r} has no parameters. Give them, or fit BayesianNetwork(nodes)."
                )
        network._set(model)
        network._columns = None
        network._remember_columns(len(model.nodes), list(model.nodes))
        return network

    def _set(self, model: Model) -> None:
        self._model, self.nodes_ = model, model.nodes
        self.edges_ = [
            (parent, name) for name, node in model.nodes.items() for parent in node.parents
        ]

    def fit(self, X: Any, y: object = None, *, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the parameters, and the arcs if `structure` is a search. `y` is ignored."""
        with Workers(self.n_jobs) as workers:
            table = self._read_first(X, workers)
        rng = check_random_state(self.random_state)
        weights = check_sample_weight(sample_weight, len(table))
        weights = np.ones(len(table)) if weights is None else weights
        if is_nodes(self.structure):
            if self.states or len(self.continuous):
                raise ValueError("Nodes bring their own kinds. Leave out states= and continuous=.")
            nodes, search = self.structure, None
        else:
            search = self.structure if isinstance(self.structure, Search) else None
            nodes = describe_columns(table, weights, self.states or {}, self.continuous)
            nodes = connect(nodes, () if search or self.structure is None else self.structure)
            require_connected(nodes, table.names, search)
        model = Model(nodes, self.fixed)
        kept = np.flatnonzero(weights)
        rows, weights = model.read(table, weights).take(kept), weights[kept]
        if search is not None:
            model = self._search(search, model, rows, weights, rng)
        try:
            model, self.history_, self.converged_ = self._estimate(
                model, rows, weights, rng, self.tol
            )
        except ImpossibleRow as error:
            raise ImpossibleEvidenceError(
                f"Row {kept[error.args[0]]} has probability zero under the given nodes. A fit does "
                "not change a fixed or deterministic node, and EM does not move a zero, such as a "
                "leak of 0."
            ) from None
        self._set(model)
        self.n_iter_ = max(len(self.history_), 1)
        self._remember_table(table)
        self._columns = list(table.names) if set(table.names) <= model.nodes.keys() else None
        return self

    def _search(
        self,
        search: Search,
        empty: Model,
        rows: Rows,
        weights: np.ndarray,
        rng: np.random.Generator,
    ) -> Model:
        """With gaps this is stochastic structural EM: draw them from the last fit, and search."""
        model, gappy = empty, not is_complete(empty, rows)
        for _ in range(STRUCTURAL_ROUNDS if gappy else 1):
            filled = rows
            if gappy:
                fitted = self._estimate(model, rows, weights, rng, 1e-2, least_alpha=0.1)[0]
                filled = fitted.complete(rows, RowQueries(fitted.discrete.graph, self.n_jobs), rng)
            scores: Scores = scores_of(empty, filled, weights)
            arcs = [(scores.names[a], scores.names[b]) for a, b in search._find(scores, rng)]
            model = Model(connect(list(empty.nodes.values()), arcs))
        return model

    def _estimate(
        self,
        model: Model,
        rows: Rows,
        weights: np.ndarray,
        rng: np.random.Generator,
        tol: float | str,
        least_alpha: float = 0.0,
    ) -> tuple[Model, np.ndarray, bool]:
        alpha = max(check_real("alpha", self.alpha), least_alpha)
        parameters = Parameters(model, rows, alpha, check_real("sample_size", self.sample_size))
        settings = Settings.read(
            self.max_iter, tol, self.n_init, float(weights.sum()), self.verbose
        )
        if is_complete(model, rows):
            parameters._update(parameters.observed(rows, weights))
            if model.frozen:
                require_possible(parameters.model.discrete.graph.log_weights(rows.codes.clip(0)))
            return parameters.result(), np.empty(0), True
        problem = NetworkProblem(parameters, rows, weights, self.n_jobs)
        settings = settings if problem.has_hidden else replace(settings, n_init=1)
        best, _ = optimize(problem, lambda: problem.starts(rng), settings, type(self).__name__)
        problem.queries.warn_if_approximate("The fit")
        return best.family.result(), np.array(best.history), best.converged

    @property
    def graph_(self) -> FlatGraph:
        """What engines run on: pass the network itself to any of them."""
        self._require_fitted()
        for name in self._model.gaussian.position:
            raise NoGraphError(
                f"Engines need discrete nodes, but {name!r} is continuous. Use query."
            )
        return self._model.discrete.graph

    def _graph_to_sample(self) -> FlatGraph:
        return self._model.without_chains().discrete.graph if self.graph_.n_hidden else self.graph_

    def _shape(self) -> Shape:
        self._require_fitted()
        return Shape(list(self.nodes_), self.edges_, True)

    def table(self, name: Hashable) -> Table:
        """A discrete node's distribution given its parents, whose axes come first."""
        self._require_fitted()
        if isinstance(node := self._model.require(name), GaussianNode):
            raise ValueError(f"{name!r} is continuous; its parameters are in nodes_.")
        return Table({n: self.nodes_[n].states for n in [*node.parents, name]}, full_table(node))

    def query(
        self,
        variables: Names = None,
        evidence: Mapping[Any, Any] | None = None,
        do: Mapping[Any, Any] | None = None,
        *,
        engine: Callable[[Any], Engine] | None = None,
    ) -> Beliefs:
        """The marginals of these nodes, or of all.

        `evidence` gives nodes their values, or a likelihood for each state. `do` sets nodes by
        intervention. The answer is exact if that is affordable; if not, it warns and its `exact`
        is False. Its `log_partition` is log P(evidence).
        """
        engine = check_engine(engine)
        question, chosen = self._ask(evidence, do), None
        if engine is not None:
            if question.model.gaussian.equations:
                raise ValueError("A network with continuous nodes takes no engine.")
            chosen = engine(graph := question.model.discrete.graph)
            if isinstance(chosen, Gibbs) and graph.n_hidden:
                question = Question.read(self._model.without_chains(), evidence, do, self.n_jobs)
                chosen = engine(question.model.discrete.graph)
        beliefs = question.beliefs(self._names(variables), chosen)
        question.queries.warn_if_approximate("This answer")
        return beliefs

    def joint(
        self,
        variables: Names,
        evidence: Mapping[Any, Any] | None = None,
        do: Mapping[Any, Any] | None = None,
    ) -> Table:
        """The exact joint distribution of some nodes of a discrete network."""
        return self._exact(evidence, do).joint(self._names(variables), evidence)

    def map(
        self,
        variables: Names = None,
        evidence: Mapping[Any, Any] | None = None,
        do: Mapping[Any, Any] | None = None,
    ) -> Assignment:
        """The most probable joint states of a discrete network's nodes. Others are summed out."""
        return self._exact(evidence, do).map(evidence, self._names(variables))

    def predict(self, X: Any) -> Any:
        """X with every node filled in: by the most probable states, then the continuous means."""
        table, rows, queries = self._bind(X)
        filled = self._model.complete(rows, queries, None)
        queries.warn_if_approximate("The completion")
        columns = self._model.columns(filled)
        if table.backend:
            columns = {name: columns[name] for name in table.names} | columns
        return make_output(columns, table.backend, X)

    def predict_proba(self, X: Any, target: Hashable | None = None) -> np.ndarray:
        """For each row, a discrete node's distribution given the other columns.

        The target defaults to the one node that has no column in X. If there is no such node, the
        result has every discrete node, as [row, node, state], padded with zeros.
        """
        table, rows, queries = self._bind(X)
        model = self._model
        absent = [name for name in model.nodes if name not in table.names]
        target, v = absent[0] if target is None and len(absent) == 1 else target, None
        if target is not None:
            if isinstance(model.require(target), GaussianNode):
                raise ValueError(f"{target!r} is continuous. Use predict for its means, or query.")
            v = model.discrete.position[target]
            rows.codes[:, v] = -1
        if model.gaussian.switches:
            cases = model.split(rows, queries)
            live = (shares := cases.shares()) > 0
            posteriors = shares[live, None] * queries.marginals(cases.rows.codes[live], v)
            result = np.zeros((len(table), posteriors.shape[1]))
            np.add.at(result, cases.origins[live], posteriors)
        else:
            result = queries.marginals(rows.codes, v)
        if v is None:
            n_discrete = len(model.nodes) - len(model.gaussian.nodes)
            result = model.discrete.graph.variables.spread(result)[:, :n_discrete]
        queries.warn_if_approximate("The posterior")
        return result

    def score_samples(self, X: Any) -> np.ndarray:
        """The log-probability of each row's observed cells."""
        _, rows, queries = self._bind(X)
        scores = self._model.split(rows, queries).totals()
        queries.warn_if_approximate("The score")
        return scores

    def n_parameters(self) -> int:
        """The number of free parameters. Shared ones count once; fixed ones do not count."""
        self._require_fitted()
        part, gaussian = self._model.discrete, self._model.gaussian
        shared = {
            (n.shares,) if n.shares else j: j
            for j, n in enumerate(gaussian.nodes)
            if n.name not in self._model.frozen
        }
        return part.n_parameters() + sum(gaussian.fitted(j).n_parameters() for j in shared.values())

    def bic(self, X: Any) -> float:
        """The Bayesian information criterion, as for mixtures: lower is better."""
        scores = self.score_samples(X)
        return float(self.n_parameters() * np.log(len(scores)) - 2 * scores.sum())

    def bdeu(self, X: Any, sample_size: float = 1.0) -> float:
        """The arcs' log marginal likelihood under the BDeu prior, for complete discrete rows."""
        _, rows, _ = self._bind(X)
        if self._model.gaussian.equations or (rows.codes[:, : len(self.nodes_)] < 0).any():
            raise ValueError("BDeu needs discrete nodes, and no missing values.")
        scores = scores_of(self._model, rows, np.ones(len(rows.codes)))
        scores.prior, index = check_real("sample_size", sample_size, 1e-100), scores.names.index
        return sum(
            scores.local(index(n), list(map(index, node.parents)))
            for n, node in self.nodes_.items()
        )

    def sample(
        self,
        n_samples: int = 1,
        evidence: Mapping[Any, Any] | None = None,
        do: Mapping[Any, Any] | None = None,
        *,
        random_state: Seed = None,
    ) -> Any:
        """Exact draws: a frame, if the nodes have names and pandas or Polars is installed."""
        n_samples, question = check_integer("n_samples", n_samples, 1), self._ask(evidence, do)
        rng = check_random_state(self.random_state if random_state is None else random_state)
        model = question.model
        if evidence is None and not np.isfinite(question.values).any():
            rows = model.draw(n_samples, rng)
        elif model.gaussian.equations:
            rows = model.complete(question.rows(n_samples), question.queries, rng)
        else:
            codes = question.queries.exact._sample(question.evidence, n_samples, rng)
            rows = Rows(codes, np.empty((n_samples, 0)))
        named = self._backend or ("any" if hasattr(self, "feature_names_in_") else None)
        return make_output(model.columns(rows), named)

    def _ask(self, evidence: Any, do: Any) -> Question:
        self._require_fitted()
        return Question.read(self._model, evidence, do, self.n_jobs)

    def _exact(self, evidence: Any, do: Any) -> JunctionTree:
        graph, do = self.graph_, read_settings(evidence, do)[1]
        return JunctionTree(
            self._model.intervene(do).discrete.graph if do else graph, n_jobs=self.n_jobs
        )

    def _names(self, variables: Any) -> list[Hashable]:
        if variables is None:
            return list(self.nodes_)
        if isinstance(variables, Mapping):
            raise ValueError("variables must name nodes, but is a dict. Pass that as evidence=.")
        alone = isinstance(variables, str) or not np.iterable(variables)
        alone = alone or (isinstance(variables, tuple) and variables in self.nodes_)
        return list(
            dict.fromkeys(
                self._model.require(name).name for name in ([variables] if alone else variables)
            )
        )

    def _bind(self, X: Any) -> tuple[Data, Rows, RowQueries]:
        self._require_fitted()
        with Workers(self.n_jobs) as workers:
            table = self._read_any(X, workers)
        if isinstance(table.names, range):  # no names, so the columns are those of the fit
            if len(table.names) != self.n_features_in_:
                self._read(X, workers)
            table.names = list(self.nodes_ if self._columns is None else self._columns)
        return table, self._model.read(table), RowQueries(self._model.discrete.graph, self.n_jobs)


def is_complete(model: Model, rows: Rows) -> bool:
    unknown = (rows.codes < 0).any(axis=0) & (np.array(model.discrete.sizes) > 1)
    return not (unknown.any() or np.isnan(rows.values).any())
