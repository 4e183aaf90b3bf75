"""The dynamic Bayesian network estimator."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import DensityMixin
from sklearn.utils import Tags

from pgmcore._checks import Seed, check_random_state, check_real
from pgmcore._em.driver import Settings, optimize
from pgmcore._estimator import Estimator
from pgmcore._frames import make_output
from pgmcore._sequences import (
    Sequences,
    find_sequences,
    refuse_lengths_as_y,
    require_ids,
    row_weights,
    sequences_to_draw,
    stack,
)
from pgmcore._table import Table as Data
from pgmcore._threads import Workers
from pgmcore.graph import Table
from pgmcore.inference._slices import SliceSweeper
from pgmcore.network._fitting import Parameters
from pgmcore.network._model import Model, Rows
from pgmcore.network._nodes import BaseNode, Plate, has_parameters
from pgmcore.network._setup import is_nodes
from pgmcore.network._two_slices import (
    DynamicProblem,
    check_row_weights,
    join_slices,
    make_sweeper,
    nodes_of_arcs,
    split_slices,
    template_of,
)

Index = ArrayLike | None


class Decoded(NamedTuple):
    """The most probable states of all that is unseen, and their log-probability with the rest."""

    log_probability: float
    path: Any


class DynamicBayesianNetwork(DensityMixin, Estimator):
    """Discrete nodes that repeat in every row of a sequence. Inference is exact.

    A parent `(name, -1)` is that node in the row before. The nodes that are such parents, and are
    not seen in every row, may have at most 65,536 joint states.

    Parameters
    ----------
    structure : list of arcs, networkx.DiGraph, or list of nodes
        The default is no arcs. Nodes bring their states, and any tables as a start.
    initial : list of nodes, optional
        Nodes as they are in a sequence's first row. By default, a node with a parent in the row
        before has a table of its own there, given its other parents. Any other has the same table.
    states : dict, optional
        With arcs: the states of nodes, or their number. A node that has no column is hidden.
    alpha, sample_size
        Pseudo-counts, as for `BayesianNetwork`.
    fixed : list
        Nodes that keep their given tables, in the first row too.
    max_iter, tol, n_init, random_state, n_jobs, verbose
        For EM, which runs if anything is missing or hidden. See `pgmcore.mixture.Mixture`.

    Attributes
    ----------
    nodes_, initial_ : dict
        From each name to its node with its table: in later rows, and in the first.
    edges_ : list of (parent, child)
    history_, n_iter_, converged_
    """

    __metadata_request__fit: ClassVar = {"sequence_ids": True}
    __metadata_request__score: ClassVar = {"sequence_ids": True}
    __metadata_request__predict: ClassVar = {"sequence_ids": True}
    __metadata_request__predict_proba: ClassVar = {"sequence_ids": True}

    _columns: list[Hashable] | None
    _fitted_with_ids = False

    def __init__(
        self,
        structure: Any = None,
        *,
        initial: Sequence[BaseNode | Plate] = (),
        states: Mapping[Any, Any] | None = None,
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
        self.initial = initial
        self.states = states
        self.alpha = alpha
        self.sample_size = sample_size
        self.fixed = fixed
        self.max_iter = max_iter
        self.tol = tol
        self.n_init = n_init
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.categorical = True
        return tags

    @classmethod
    def from_params(
        cls,
        nodes: Sequence[BaseNode | Plate],
        initial: Sequence[BaseNode | Plate] = (),
        **settings: Any,
    ) -> Self:
        """A fitted network. `initial` needs each node that has a parent in the row before."""
        network = cls(nodes, initial=initial, **settings)
        network._set(join_slices(nodes, initial)[1])
        network._columns = None
        network._remember_columns(len(network.nodes_), list(network.nodes_))
        return network

    def _set(self, both: Model) -> None:
        first, later = split_slices(both)
        for where, nodes in [("", later), (" in initial", first)]:
            for node in nodes:
                if not has_parameters(node):
                    raise ValueError(f"{node.name!r} has no table{where}. Give one, or use fit.")
        self._first, self._both = Model(first), both
        self.initial_, self.nodes_ = self._first.nodes, {node.name: node for node in later}
        self.edges_ = [(parent, node.name) for node in later for parent in node.parents]

    def fit(
        self,
        X: Any,
        y: object = None,
        *,
        lengths: Index = None,
        sequence_ids: Index = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Fit the tables. Sequences and their weights are given as to `pgmcore.hmm.HMM.fit`."""
        with Workers(self.n_jobs) as workers:
            X, lengths = stack(X, lengths, sequence_ids)
            table = self._read_first(X, workers)
            sequences = find_sequences(len(table), lengths, sequence_ids)
            weights = read_weights(sequences, y, sample_weight)
            by_row = sequences.scatter(weights)
            first, both = join_slices(self._nodes(table, by_row), self.initial, self.fixed)
            rows = first.read(table, by_row)
            alpha, size = (
                check_real("alpha", self.alpha),
                check_real("sample_size", self.sample_size),
            )
            problem = DynamicProblem(
                Parameters(both, rows, alpha, size),
                gather(rows, sequences),
                sequences,
                weights,
                workers,
            )
            parameters, history, converged = self._estimate(problem)
        self._set(parameters.result())
        self.history_, self.converged_ = np.array(history, dtype=float), converged
        self.n_iter_ = max(len(history), 1)
        self._remember_table(table)
        self._columns = list(table.names) if set(table.names) <= self.nodes_.keys() else None
        self._fitted_with_ids = sequence_ids is not None and len(sequences) > 1
        return self

    def _nodes(self, table: Data, weights: np.ndarray) -> list[Any]:
        if is_nodes(self.structure):
            if self.states:
                raise ValueError("Nodes bring their own states. Leave out states=.")
            return self.structure
        arcs = () if self.structure is None else self.structure
        return nodes_of_arcs(arcs, self.states or {}, table, weights)

    def _estimate(self, problem: DynamicProblem) -> tuple[Parameters, list[float], bool]:
        rng = check_random_state(self.random_state)
        settings = Settings.read(
            self.max_iter, self.tol, self.n_init, problem.total_weight, self.verbose
        )
        if problem.is_complete:
            return problem.counted(), [], True
        settings = settings if problem.is_random else replace(settings, n_init=1)
        best, _ = optimize(problem, lambda: problem.starts(rng), settings, type(self).__name__)
        return best.family, best.history, best.converged

    def table(self, name: Hashable, *, initial: bool = False) -> Table:
        """A node's distribution given its parents, whose axes come first."""
        self._require_fitted()
        self._first.require(name)
        node = (self.initial_ if initial else self.nodes_)[name]
        axes = {own: self._both.nodes[own].states for own in [*node.parents, name]}
        return Table(axes, node.probabilities)

    def filter(
        self,
        X: Any,
        target: Hashable | None = None,
        *,
        lengths: Index = None,
        sequence_ids: Index = None,
    ) -> np.ndarray:
        """As `smooth`, but given only the rows up to each. Rows of missing cells get a forecast."""
        return self._marginals(X, target, lengths, sequence_ids, filtering=True)

    def smooth(
        self,
        X: Any,
        target: Hashable | None = None,
        *,
        lengths: Index = None,
        sequence_ids: Index = None,
    ) -> np.ndarray:
        """A node's distribution in each row, given the whole sequence, as [row, state].

        Without a target it is every node's, as [row, node, state], padded with zeros.
        """
        return self._marginals(X, target, lengths, sequence_ids, filtering=False)

    def predict_proba(
        self, X: Any, *, lengths: Index = None, sequence_ids: Index = None
    ) -> np.ndarray:
        """`smooth` of every node."""
        return self.smooth(X, lengths=lengths, sequence_ids=sequence_ids)

    def decode(self, X: Any, *, lengths: Index = None, sequence_ids: Index = None) -> Decoded:
        """X with the jointly most probable states of all that is unseen, and its score."""
        X, lengths = stack(X, lengths, sequence_ids)
        with Workers(self.n_jobs) as workers:
            table, sweeper = self._bind(X, lengths, sequence_ids, workers)
            total, codes = sweeper.viterbi(None, self._cells)
        return Decoded(total, self._filled(X, table, codes))

    def predict(self, X: Any, *, lengths: Index = None, sequence_ids: Index = None) -> Any:
        """The path of `decode`."""
        return self.decode(X, lengths=lengths, sequence_ids=sequence_ids).path

    def sample_missing(
        self,
        X: Any,
        *,
        lengths: Index = None,
        sequence_ids: Index = None,
        random_state: Seed = None,
    ) -> Any:
        """X with its hidden nodes and missing cells drawn jointly from their posterior."""
        X, lengths = stack(X, lengths, sequence_ids)
        with Workers(self.n_jobs) as workers:
            table, sweeper = self._bind(X, lengths, sequence_ids, workers)
            codes = sweeper.draw(None, self._cells, rng=check_random_state(random_state))
        return self._filled(X, table, sweeper.sequences.scatter(codes))

    def sample(
        self, n_samples: int | None = None, *, lengths: Index = None, random_state: Seed = None
    ) -> Any:
        """Draw every node, for one sequence of `n_samples` rows or several of `lengths`."""
        self._require_fitted()
        rng = check_random_state(self.random_state if random_state is None else random_state)
        sequences = sequences_to_draw(n_samples, lengths)
        codes = template_of(self._both).walk(self._cells, sequences, rng)
        named = self._backend or ("any" if hasattr(self, "feature_names_in_") else None)
        return make_output(self._first.columns(Rows(codes, codes[:, :0])), named)

    def score_samples(
        self, X: Any, *, lengths: Index = None, sequence_ids: Index = None
    ) -> np.ndarray:
        """Each row's log-probability given the rows before it: -inf from an impossible row on."""
        with Workers(self.n_jobs) as workers:
            sweeper = self._bind(X, lengths, sequence_ids, workers)[1]
            out = np.empty((sweeper.sequences.n_rows, 1))
            sweeper.forward_backward(None, self._cells, strict=False, log_likelihoods=out)
        return sweeper.sequences.scatter(out[:, 0])

    def log_likelihood(
        self,
        X: Any,
        *,
        lengths: Index = None,
        sequence_ids: Index = None,
        sample_weight: ArrayLike | None = None,
    ) -> float:
        """The total log-probability of the sequences."""
        return self._totals(X, None, lengths, sequence_ids, sample_weight)[0]

    def score(
        self,
        X: Any,
        y: object = None,
        *,
        lengths: Index = None,
        sequence_ids: Index = None,
        sample_weight: ArrayLike | None = None,
    ) -> float:
        """The mean log-probability per row."""
        X, lengths = stack(X, lengths, sequence_ids)
        require_ids(self._fitted_with_ids, lengths, sequence_ids)
        total, n_rows = self._totals(X, y, lengths, sequence_ids, sample_weight)
        return total / n_rows

    def n_parameters(self) -> int:
        """The number of free parameters. Shared ones count once; fixed ones do not count."""
        self._require_fitted()
        return self._both.discrete.n_parameters()

    def bic(self, X: Any, *, lengths: Index = None, sequence_ids: Index = None) -> float:
        """The Bayesian information criterion. Lower is better."""
        total, n_rows = self._totals(X, None, lengths, sequence_ids, None)
        return float(self.n_parameters() * np.log(n_rows) - 2 * total)

    @property
    def _cells(self) -> np.ndarray:
        return self._both.discrete.cells

    def _bind(
        self, X: Any, lengths: Index, ids: Index, workers: Workers
    ) -> tuple[Data, SliceSweeper]:
        self._require_fitted()
        X, lengths = stack(X, lengths, ids)
        table = self._read_any(X, workers)
        if isinstance(table.names, range):  # no names: the columns of the fit, or all the nodes
            is_as_fitted = len(table.names) == self.n_features_in_
            if not is_as_fitted and len(table.names) != len(self.nodes_):
                self._read(X, workers)
            table.names = list((is_as_fitted and self._columns) or self.nodes_)
        sequences = find_sequences(len(table), lengths, ids)
        codes = gather(self._first.read(table), sequences)
        return table, make_sweeper(self._both, codes, sequences, workers)

    def _marginals(
        self, X: Any, target: Hashable | None, lengths: Index, ids: Index, filtering: bool
    ) -> np.ndarray:
        with Workers(self.n_jobs) as workers:
            sweeper = self._bind(X, lengths, ids, workers)[1]
            part = self._first.discrete
            v = None if target is None else part.position[self._first.require(target).name]
            out = sweeper.marginals(None, self._cells, filtering=filtering)
        variables = part.graph.variables
        return variables.spread(out) if v is None else variables.own(out, v).copy()

    def _filled(self, X: Any, table: Data, codes: np.ndarray) -> Any:
        columns = self._first.columns(Rows(codes, codes[:, :0]))
        if table.backend:
            columns = {name: columns[name] for name in table.names} | columns
        return make_output(columns, table.backend, X)

    def _totals(
        self, X: Any, y: object, lengths: Index, ids: Index, sample_weight: ArrayLike | None
    ) -> tuple[float, float]:
        with Workers(self.n_jobs) as workers:
            sweeper = self._bind(X, lengths, ids, workers)[1]
            weights = read_weights(sweeper.sequences, y, sample_weight)
            check_row_weights(weights, sweeper.codes, sweeper.sequences)
            total = sweeper.forward_backward(None, self._cells, strict=False, weights=weights)
        return total.item(), float(weights.sum())


def gather(rows: Rows, sequences: Sequences) -> np.ndarray:
    return rows.codes if sequences.order is None else rows.codes[sequences.order]


def read_weights(sequences: Sequences, y: object, sample_weight: ArrayLike | None) -> np.ndarray:
    """Each row's weight, in the kernel's order. A `y` that is meant as lengths is refused."""
    refuse_lengths_as_y(y, sequences)
    return row_weights(sequences, *sequences.weights(sample_weight))
