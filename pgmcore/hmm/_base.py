"""What all models of sequences with hidden states share.

A kind of chain supplies a sweeper, which runs its recursions on an emission and its tables, and a
problem, which gives EM its E-step and starts.
"""

from __future__ import annotations

from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import DensityMixin
from sklearn.utils.metaestimators import available_if

from pgmcore import _dask
from pgmcore._arrays import weighted_total
from pgmcore._chains.results import BestPath
from pgmcore._chains.sweeper import Sweeper
from pgmcore._checks import Seed, check_integer, check_random_state, check_real
from pgmcore._dask.deferred import emission_of, encoded, gathered
from pgmcore._em import Probabilities
from pgmcore._filling import draw_missing, impute
from pgmcore._kernels.discrete import walk
from pgmcore._kernels.emission import TemperedEmission
from pgmcore._sequences import (
    Sequences,
    find_sequences,
    refuse_lengths_as_y,
    require_ids,
    sequences_to_draw,
)
from pgmcore._table import SERIAL, Table
from pgmcore._threads import Workers
from pgmcore.hmm._learning import Index, SequenceLearner

MOST_DRAWN = 10**9  # states, in all the paths of one call


class SequenceModel(DensityMixin, SequenceLearner):
    _table_axes: ClassVar = {"startprob": 1, "transmat": 2}
    _covariance_type = "diag"

    # With metadata routing on, the ids reach every method without being asked for.
    __metadata_request__fit: ClassVar = {"sequence_ids": True}
    __metadata_request__partial_fit: ClassVar = {"sequence_ids": True}
    __metadata_request__score: ClassVar = {"sequence_ids": True}
    __metadata_request__predict: ClassVar = {"sequence_ids": True}
    __metadata_request__predict_proba: ClassVar = {"sequence_ids": True}

    startprob_ = Probabilities()
    transmat_ = Probabilities()

    def fit(
        self,
        X: Any,
        y: object = None,
        *,
        lengths: Index = None,
        sequence_ids: Index = None,
        sample_weight: ArrayLike | None = None,
        labels: Index = None,
        checkpoint: Any = None,
    ) -> Self:
        """Fit by EM (Baum-Welch).

        Parameters
        ----------
        X : array-like or frame of shape (n_rows, n_features), a list of those, or a 3-D array
        y : ignored
        lengths : array-like, optional
            The rows in each sequence. With neither this nor `sequence_ids`, 2-D X is one sequence.
        sequence_ids : array-like of shape (n_rows,), optional
            The sequence of each row. Sequences may be interleaved.
        sample_weight : array-like of shape (n_sequences,), optional
            A weight of two counts as the sequence twice.
        labels : array-like of shape (n_rows,), optional
            Each row's state where that is known, and -1 elsewhere.
        checkpoint : pgmcore.io.Checkpoint, optional
            Where the fit records its progress, and resumes from.
        """
        return self._learn(X, y, lengths, sequence_ids, sample_weight, labels, False, checkpoint)

    @available_if(lambda model: model._steps())
    def partial_fit(
        self,
        X: Any,
        y: object = None,
        *,
        lengths: Index = None,
        sequence_ids: Index = None,
        sample_weight: ArrayLike | None = None,
        labels: Index = None,
    ) -> Self:
        """Take one step of stepwise EM on whole sequences. The first batch gets a whole `fit`."""
        return self._learn(X, y, lengths, sequence_ids, sample_weight, labels, stepwise=True)

    def predict(
        self,
        X: Any,
        *,
        lengths: Index = None,
        sequence_ids: Index = None,
        emission_weight: float = 1.0,
    ) -> np.ndarray:
        """The most probable path of states (Viterbi).

        `emission_weight` multiplies the rows' log-densities, against the transitions'.
        """
        if self._sequences_in_parts(X, lengths, sequence_ids):
            query = partial(type(self).predict, emission_weight=emission_weight)
            return self._lazily(query, X, lengths, sequence_ids, "path")
        return self._decode(X, lengths, sequence_ids, True, emission_weight).path

    def decode(
        self,
        X: Any,
        *,
        lengths: Index = None,
        sequence_ids: Index = None,
        emission_weight: float = 1.0,
    ) -> BestPath:
        """The joint log-probability of the data and the most probable path, and that path.

        On Dask the first is computed at once, and the path is lazy.
        """
        if self._sequences_in_parts(X, lengths, sequence_ids):
            path = self.predict(
                X, lengths=lengths, sequence_ids=sequence_ids, emission_weight=emission_weight
            )
            return BestPath(self._best_totals(X, lengths, sequence_ids, emission_weight)[0], path)
        return self._decode(X, lengths, sequence_ids, False, emission_weight)

    def predict_proba(
        self, X: Any, *, lengths: Index = None, sequence_ids: Index = None
    ) -> np.ndarray:
        """Each row's state probabilities, given its whole sequence."""
        if self._sequences_in_parts(X, lengths, sequence_ids):
            return self._lazily(type(self).predict_proba, X, lengths, sequence_ids, "states")
        return self._states(X, lengths, sequence_ids, "smoothed")

    def filter(self, X: Any, *, lengths: Index = None, sequence_ids: Index = None) -> np.ndarray:
        """Each row's state probabilities, given only the rows up to it."""
        if self._sequences_in_parts(X, lengths, sequence_ids):
            return self._lazily(type(self).filter, X, lengths, sequence_ids, "states")
        return self._states(X, lengths, sequence_ids, "filtered")

    def score_samples(
        self, X: Any, *, lengths: Index = None, sequence_ids: Index = None
    ) -> np.ndarray:
        """Each row's log-density given the rows before it: -inf from an impossible row on."""
        if self._sequences_in_parts(X, lengths, sequence_ids):
            return self._lazily(type(self).score_samples, X, lengths, sequence_ids, "scores")
        with Workers(self.n_jobs) as workers:
            sweeper, model = self._bind(X, lengths, sequence_ids, workers)
            out = np.empty((sweeper.sequences.n_rows, 1))
            sweeper.forward_backward(*model, strict=False, log_likelihoods=out)
        return sweeper.sequences.scatter(out[:, 0])

    def log_likelihood(
        self,
        X: Any,
        *,
        lengths: Index = None,
        sequence_ids: Index = None,
        sample_weight: ArrayLike | None = None,
    ) -> float:
        """The total log-density of the sequences."""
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
        """The mean log-density per row."""
        if not (in_parts := self._sequences_in_parts(X, lengths, sequence_ids)):
            X, lengths = self._stack_lazily(X, lengths, sequence_ids)
        if not in_parts or getattr(X, "ndim", None) == 2:
            require_ids(self._fitted_with_ids, lengths, sequence_ids)
        total, n_rows = self._totals(X, y, lengths, sequence_ids, sample_weight)
        return total / n_rows

    def aic(self, X: Any, *, lengths: Index = None, sequence_ids: Index = None) -> float:
        """Akaike's information criterion. Lower is better; a collapsed fit gets infinity."""
        return self._criterion(self._totals(X, None, lengths, sequence_ids, None)[0], 2)

    def bic(self, X: Any, *, lengths: Index = None, sequence_ids: Index = None) -> float:
        """The Bayesian information criterion. Lower is better; a collapsed fit gets infinity."""
        total, n_rows = self._totals(X, None, lengths, sequence_ids, None)
        return self._criterion(total, np.log(n_rows))

    def icl(self, X: Any, *, lengths: Index = None, sequence_ids: Index = None) -> float:
        """The integrated completed likelihood: BIC, plus a cost for doubt about the states."""
        total, n_rows = self._best_totals(X, lengths, sequence_ids)
        return self._criterion(total, np.log(n_rows))

    def sample(
        self, n_samples: int | None = None, *, lengths: Index = None, random_state: Seed = None
    ) -> tuple[Any, np.ndarray]:
        """Draw one sequence of `n_samples` rows, or several of `lengths`: the rows and states."""
        rng = self._generator(random_state)
        sequences = sequences_to_draw(n_samples, lengths)
        states = self._walk(sequences, rng)
        return self._emit(states, rng), states

    def sample_paths(
        self,
        X: Any,
        n_paths: int = 1,
        *,
        lengths: Index = None,
        sequence_ids: Index = None,
        random_state: Seed = None,
    ) -> np.ndarray:
        """Paths of states drawn from their posterior, as [path, row]."""
        rng = check_random_state(random_state)
        sweeper, model = self._bind(X, lengths, sequence_ids, Workers(1))
        most = max(1, MOST_DRAWN // sweeper.sequences.n_rows)
        n_paths = check_integer("n_paths", n_paths, 1, most)
        return np.array(
            [sweeper.sequences.scatter(sweeper.draw(*model, rng=rng)) for _ in range(n_paths)]
        )

    def impute(
        self,
        X: Any,
        *,
        lengths: Index = None,
        sequence_ids: Index = None,
        return_variance: bool = False,
    ) -> Any:
        """As for a mixture, but each missing cell is inferred from its whole sequence."""
        X, lengths = self._stack(X, lengths, sequence_ids)
        table = self._read(X, Workers(1))
        shares = self._shares(table, lengths, sequence_ids)
        return impute(self.family_, X, table, shares, return_variance)

    def sample_missing(
        self,
        X: Any,
        *,
        lengths: Index = None,
        sequence_ids: Index = None,
        random_state: Seed = None,
    ) -> Any:
        """X with its missing cells drawn jointly, given the rest of each sequence."""
        X, lengths = self._stack(X, lengths, sequence_ids)
        table, rng = self._read(X, Workers(1)), check_random_state(random_state)
        states = self.sample_paths(
            table, lengths=lengths, sequence_ids=sequence_ids, random_state=rng
        )[0]
        return draw_missing(self.family_, X, table, self._components_of(states), rng)

    def _rows(self, table: Table, sequences: Sequences) -> Table:
        """What the fitted family reads in a query, in the kernels' order."""
        if type(table) is Table and sequences.order is None:
            return self.family_._encode(table)
        return gathered(encoded(table, self.family_._encode, sequences.order is None), sequences)

    def _chain(self, data: Table) -> tuple:
        """A sweeper's arguments for these `_rows`: the emission, and then the tables."""
        return emission_of(self.family_, data), *self._tables.values()

    def _one_sequence(self, X: Any) -> Table:
        X, lengths = self._stack(X, None, None)
        if lengths is not None and len(lengths) > 1:
            raise ValueError(f"This takes one sequence, but X has {len(lengths)}.")
        return self._read(X, SERIAL)

    def _components_of(self, states: np.ndarray) -> np.ndarray:
        """The family's component that each of these states emits from."""
        return states

    def _emit(self, states: np.ndarray, rng: np.random.Generator) -> Any:
        return self._like_input(self.family_.draw(self._components_of(states), rng))

    def _shares(self, table: Table, lengths: Index, ids: Index) -> np.ndarray:
        """Each row's probability of each component, given its whole sequence."""
        return self._states(table, lengths, ids, "smoothed")

    def _walk(self, sequences: Sequences, rng: np.random.Generator) -> np.ndarray:
        """States from the prior."""
        return walk(
            self.startprob_, self.transmat_, sequences.offsets, rng.random(sequences.n_rows)
        )

    def _lazily(self, query: Any, X: Any, lengths: Index, ids: Index, result: str) -> Any:
        self._require_fitted()
        return _dask.lazily(self, query, self._partitions(X, lengths, ids), self._no_rows(result))

    def _no_rows(self, result: str) -> np.ndarray:
        """A "path", "states" or "scores" of length zero."""
        shape = (0, len(self.startprob_)) if result == "states" else 0
        return np.empty(shape, np.intp if result == "path" else float)

    def _bind(
        self, X: Any, lengths: Index, ids: Index, workers: Workers, weight: float = 1.0
    ) -> tuple[Sweeper, tuple]:
        X, lengths = self._stack_lazily(X, lengths, ids)
        table = self._read(X, workers)
        sequences = find_sequences(len(table), lengths, ids)
        chain = self._chain(self._rows(table, sequences))
        if type(weight) is not float or weight != 1:
            powers = np.full(len(table), check_real("emission_weight", weight, 0, 1e100))
            chain = TemperedEmission(chain[0], powers), *chain[1:]
        return self._make_sweeper(sequences, workers), chain

    def _decode(
        self, X: Any, lengths: Index, ids: Index, relative: bool, weight: float = 1.0
    ) -> BestPath:
        with Workers(self.n_jobs) as workers:
            sweeper, model = self._bind(X, lengths, ids, workers, weight)
            return sweeper.viterbi(*model, relative=relative)

    def _states(self, X: Any, lengths: Index, ids: Index, output: str) -> np.ndarray:
        with Workers(self.n_jobs) as workers:
            sweeper, model = self._bind(X, lengths, ids, workers)
            out = np.empty((sweeper.sequences.n_rows, self.family_.n_components_))
            sweeper.forward_backward(*model, strict=True, relative=True, **{output: out})
        return sweeper.sequences.scatter(out)

    def _best_totals(
        self, X: Any, lengths: Index = None, sequence_ids: Index = None, weight: float = 1.0
    ) -> tuple[float, float]:
        """The log-probability of the best path, and its length."""
        if self._sequences_in_parts(X, lengths, sequence_ids):
            partitions = self._partitions(X, lengths, sequence_ids)
            query = partial(SequenceModel._best_totals, weight=weight)
            return _dask.totals(self, query, partitions)
        best = self._decode(X, lengths, sequence_ids, False, weight)
        return best.log_probability, len(best.path)

    def _totals(
        self,
        X: Any,
        y: object = None,
        lengths: Index = None,
        sequence_ids: Index = None,
        sample_weight: ArrayLike | None = None,
    ) -> tuple[float, float]:
        if self._sequences_in_parts(X, lengths, sequence_ids):
            partitions = self._partitions(X, lengths, sequence_ids, sample_weight=sample_weight)
            return _dask.totals(self, SequenceModel._totals, partitions)
        with Workers(self.n_jobs) as workers:
            sweeper, (emission, *tables) = self._bind(X, lengths, sequence_ids, workers)
            refuse_lengths_as_y(y, sweeper.sequences)
            weights, powers = sweeper.sequences.weights(sample_weight)
            if powers is not None:
                emission = TemperedEmission(emission, powers)
            sums = sweeper.forward_backward(emission, *tables, strict=False, weights=weights)
        return sums.item(), weighted_total(sweeper.sequences.lengths, weights)[0]
