"""A hidden Markov model on a sparse graph, with tied, silent and end states."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from pgmcore._chains.trellis import Tables
from pgmcore._checks import Seed, check_integer, check_real
from pgmcore._sequences import Sequences
from pgmcore._table import Table
from pgmcore._threads import Workers
from pgmcore.exceptions import ImpossibleEvidenceError
from pgmcore.families import Family
from pgmcore.hmm._arcs import GraphProblem, StateGraph
from pgmcore.hmm._base import Index
from pgmcore.hmm._structured import Fitted, StructuredModel


class GraphHMM(StructuredModel):
    """A hidden Markov model whose states are joined by arcs. A row costs in proportion to them.

    Paths and probabilities are of the state that emits each row, so a silent state is in no path
    and has a column of zeros. The `labels` of a fit are components.

    Parameters
    ----------
    family : Family, optional
        As for `HMM`.
    arcs : array-like of shape (n_arcs, 2), optional
        The transitions, as pairs of states counted from zero. The default is one state that loops.
    components : array-like of shape (n_states,), optional
        The family's component that each state emits from, or -1 for a silent state. States with the
        same one are tied. By default each has its own. Silent states must not form a cycle.
    start_states, end_states : array-like, optional
        Where a sequence may begin, and where it must finish. The default is anywhere.
    alpha : float
        A pseudo-count for each arc.
    startprob_init : array-like of shape (n_states,), optional
    arcprob_init : array-like of shape (n_arcs,), optional
        Starts, whose zeros stay zero. The defaults are uniform.
    fixed : collection of str
        Parameters that keep their start: "startprob", "arcprob", or the family's.
    max_iter, tol, n_init, init_params, warm_start, random_state, n_jobs, verbose
        As for `pgmcore.mixture.Mixture`.

    Attributes
    ----------
    startprob_ : ndarray of shape (n_states,)
    arcprob_ : ndarray of shape (n_arcs,)
        The probability of taking each arc from its first state.
    transmat_ : sparse array of shape (n_states, n_states)
        The same as a matrix, which is read-only.
    family_, history_, n_iter_, converged_, collapsed_
        As for `pgmcore.mixture.Mixture`.
    """

    _structure: StateGraph

    arcprob_ = Fitted()

    def __init__(
        self,
        family: Family | None = None,
        arcs: ArrayLike | None = None,
        *,
        components: ArrayLike | None = None,
        start_states: ArrayLike | None = None,
        end_states: ArrayLike | None = None,
        alpha: float = 0.0,
        max_iter: int = 1000,
        tol: float | str = "auto",
        n_init: int = 1,
        init_params: str = "auto",
        startprob_init: ArrayLike | None = None,
        arcprob_init: ArrayLike | None = None,
        fixed: Collection[str] = (),
        warm_start: bool = False,
        random_state: Seed = None,
        n_jobs: int | None = None,
        verbose: bool | int = False,
    ) -> None:
        self.family = family
        self.arcs = arcs
        self.components = components
        self.start_states = start_states
        self.end_states = end_states
        self.alpha = alpha
        self.max_iter = max_iter
        self.tol = tol
        self.n_init = n_init
        self.init_params = init_params
        self.startprob_init = startprob_init
        self.arcprob_init = arcprob_init
        self.fixed = fixed
        self.warm_start = warm_start
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    @classmethod
    def from_params(
        cls,
        *,
        startprob: ArrayLike,
        arcs: ArrayLike,
        arcprob: ArrayLike,
        family: Family,
        **settings: Any,
    ) -> Self:
        """A fitted model of a fitted family. `components` and `end_states` go in the settings."""
        settings = {"arcs": arcs} | settings
        return cls._from_params(family, settings, startprob=startprob, arcprob=arcprob)

    @property
    def transmat_(self) -> Any:
        arcprob = self.arcprob_
        return self._structure.matrix(arcprob)

    def sample(
        self, n_samples: int | None = None, *, lengths: Index = None, random_state: Seed = None
    ) -> tuple[Any, np.ndarray]:
        """Draw one sequence of `n_samples` rows, or several of `lengths`: the rows and states.

        With end states, they are drawn given that they finish there at just those lengths.
        """
        return super().sample(n_samples, lengths=lengths, random_state=random_state)

    def sample_to_end(
        self, n_sequences: int = 1, *, max_length: int = 100_000, random_state: Seed = None
    ) -> tuple[Any, np.ndarray, np.ndarray]:
        """Draw sequences that run until an end state: their rows, states and lengths.

        A length is zero if the walk met only silent states. One above `max_length` raises.
        """
        rng, n = self._generator(random_state), check_integer("n_sequences", n_sequences, 1)
        max_length = check_integer("max_length", max_length, 1)
        states, lengths = self._structure.walk(self._tables, n, max_length, rng)
        return self._emit(states, rng), states, lengths

    def _read_structure(self) -> StateGraph:
        return StateGraph(self.arcs, self.components, self.start_states, self.end_states)

    def _make_problem(self, *arguments: Any, **options: Any) -> GraphProblem:
        alpha = check_real("alpha", self.alpha)
        return GraphProblem(*arguments, **options, structure=self._read_structure(), alpha=alpha)

    def _components_of(self, states: np.ndarray) -> np.ndarray:
        return self._structure.components[states]

    def _shares(self, table: Table, lengths: Index, ids: Index) -> np.ndarray:
        return self._states(table, lengths, ids, "smoothed", by_component=True)

    def _free_tables(self) -> Tables:
        return self._tables | {"arcprob": self._structure.by_source(self.arcprob_)}

    def _derive(self, values: Tables) -> Tables:
        return values | {"arcprob": self._structure.by_arc(values["arcprob"])}

    def _walk(self, sequences: Sequences, rng: np.random.Generator) -> np.ndarray:
        try:
            return super()._walk(sequences, rng)
        except ImpossibleEvidenceError as error:
            message = f"No path reaches an end state at these lengths. {error}"
            raise ImpossibleEvidenceError(message) from None

    def _states(
        self, X: Any, lengths: Index, ids: Index, output: str, by_component: bool = False
    ) -> np.ndarray:
        with Workers(self.n_jobs) as workers:
            sweeper: Any
            sweeper, model = self._bind(X, lengths, ids, workers)
            sweeper.layout = sweeper.layout.by_component() if by_component else sweeper.layout
            out = np.empty((sweeper.sequences.n_rows, sweeper.layout.n_labels))
            sweeper.forward_backward(*model, relative=True, **{output: out})
        return sweeper.sequences.scatter(out)
