"""From the arguments of `fit` to a problem for EM, on sequences in memory or in partitions."""

from __future__ import annotations

from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from pgmcore import _dask
from pgmcore._batch import Batch
from pgmcore._chains.sweeper import Sweeper
from pgmcore._checks import check_integer, check_labels
from pgmcore._dask.blocks import Stacked
from pgmcore._dask.deferred import Deferred, Mapped, encoded, gathered
from pgmcore._em import EMEstimator
from pgmcore._estimator import LEAST_MAPPED
from pgmcore._frames import is_dask
from pgmcore._sequences import (
    Sequences,
    find_sequences,
    refuse_lengths_as_y,
    row_weights,
    stack,
)
from pgmcore._table import SERIAL, Table
from pgmcore._threads import Workers
from pgmcore.hmm._problem import ChainProblem

Index = ArrayLike | None

LEAST_BLOCKS = 16  # a memmap is cut only if no sequence is longer than such a share of it


def read_states(labels: Any, n_rows: int, K: int) -> np.ndarray | None:
    """`labels`, stacked or one array for each sequence."""
    if isinstance(labels, list | tuple) and labels and np.ndim(labels[0]):
        labels = np.concatenate(labels)
    return None if labels is None else check_labels(np.ravel(labels), n_rows, K)


class SequenceLearner(EMEstimator):
    _fitted_with_ids = False

    def _sequences_in_parts(self, X: Any, lengths: Index, ids: Index) -> bool:
        """As `_in_parts`. A memmap can be cut only between short sequences that lie on end."""
        if type(X) is np.ndarray or not self._in_parts(X):
            return False
        if is_dask(X) or X.ndim == 3:
            return is_dask(X) or len(X) >= LEAST_BLOCKS
        sequences = find_sequences(len(X), lengths, ids)
        return sequences.order is None and LEAST_BLOCKS * sequences.lengths.max() <= len(X)

    def _partitions(self, X: Any, lengths: Index, ids: Index, **arguments: Any) -> Any:
        if isinstance(X, np.memmap) and X.ndim == 2:
            lengths, ids = find_sequences(len(X), lengths, ids).lengths, None
        return _dask.partitions_of(self, X, lengths=lengths, sequence_ids=ids, **arguments)

    def _stack(self, X: Any, lengths: Index, sequence_ids: Index) -> tuple[Any, Any]:
        return stack(X, lengths, sequence_ids)

    def _stack_lazily(self, X: Any, lengths: Index, ids: Index) -> tuple[Any, Any]:
        """As `_stack`, but memmaps that would be copied become a `Mapped` table."""
        if type(X) is not np.ndarray:
            X, lengths = self._map(X, lengths, ids, is_new=False)
        elif X.ndim == 2:
            return X, lengths
        return self._stack(X, lengths, ids)

    def _map(self, X: Any, lengths: Index, ids: Index, is_new: bool) -> tuple[Any, Any]:
        """A `Mapped` table and its lengths, or else X and `lengths` as they are."""
        parts = X if isinstance(X, list | tuple) else [X]
        if not all(isinstance(own, np.memmap) and own.dtype.kind in "fiu" for own in parts):
            return X, lengths
        if sum(own.nbytes for own in parts) <= LEAST_MAPPED or self._is_stand_in:
            return X, lengths
        rows: Any
        if parts is X:
            is_alike = all(own.ndim == 2 and own.shape[1] == X[0].shape[1] for own in X)
            if not is_alike or lengths is not None or ids is not None:
                return X, lengths  # for `_stack` to refuse
            rows, sizes = Stacked(list(X)), np.array([len(own) for own in X])
        elif X.ndim > 1:
            rows, sizes = self._stack(X, lengths, ids)
            if not isinstance(rows, np.memmap) or rows.ndim != 2:
                return X, lengths
            if not self._copies_rows() and find_sequences(len(rows), sizes, ids).order is None:
                return X, lengths
        else:
            return X, lengths
        if not is_new:
            self._read(rows[:1], SERIAL)  # which checks the columns
        return Mapped(rows), sizes

    def _reads_in_order(self, sequences: Sequences) -> bool:
        """Whether the kernels take the encoded rows as they lie."""
        return sequences.order is None

    def _make_sweeper(self, sequences: Sequences, workers: Workers) -> Any:
        return Sweeper(sequences, workers)

    def _make_problem(self, *arguments: Any, **options: Any) -> ChainProblem:
        return ChainProblem(*arguments, **options)

    def _learn(
        self,
        X: Any,
        y: object,
        lengths: Index,
        sequence_ids: Index,
        sample_weight: Any,
        labels: Any,
        stepwise: bool,
        checkpoint: Any = None,
    ) -> Self:
        if self._sequences_in_parts(X, lengths, sequence_ids):
            partitions = self._partitions(
                X, lengths, sequence_ids, sample_weight=sample_weight, labels=labels
            )
            source = _dask.Source(partitions, _dask.reader_of(self, stepwise))
            sequences, form = source.sequences[0], source.first.form
            assert sequences is not None
            refuse_lengths_as_y(None if is_dask(y) else y, sequences)
            _dask.fit(self, source, stepwise, checkpoint)
        else:
            if type(X) is not np.ndarray and getattr(self, "method", None) != "gibbs":
                X, lengths = self._map(X, lengths, sequence_ids, not self._is_warm(stepwise))
            with Workers(self.n_jobs) as workers:
                batch = self._read_batch(
                    X, workers, stepwise, lengths, sequence_ids, sample_weight, labels
                )
                sequences, form = batch.sequences, batch.form
                assert sequences is not None
                refuse_lengths_as_y(y, sequences)
                if isinstance(batch.table, Mapped):
                    parts = self._set_up_mapped(batch.table, batch, workers, stepwise)
                else:
                    parts = self._set_up(batch.table, batch.weights, workers, stepwise)
                problem = self._pose(batch, *parts)
                self._fit(problem, batch.table, stepwise, self._journal(checkpoint, batch))
        self._fitted_with_ids = sequence_ids is not None and len(sequences) > 1
        self._remember_form(form)
        return self

    def _set_up_mapped(self, table: Mapped, batch: Batch, workers: Workers, stepwise: bool) -> Any:
        """As `_set_up`, with the family prepared on a digest."""
        assert batch.sequences is not None
        source = table.survey(batch.weights, self.n_jobs)
        with source.locating(partial(_dask.set_up, self, stepwise)):
            small = source.digest
            digest, family, *rest = self._set_up(small.table, small.weights, workers, stepwise)
        if stepwise and self._memory is not None:  # `_step` encodes the rows
            table.digest = digest
            return table, family, *rest
        try:
            data = encoded(table, family._encode, self._reads_in_order(batch.sequences))
        except ValueError:
            if batch.weights is None or batch.weights.all():
                raise
            # Only a survey of the rows themselves passes over a label that has no weight.
            return self._set_up(
                Table(np.asarray(table.values[:])), batch.weights, workers, stepwise
            )
        if isinstance(data, Deferred):
            data.digest = digest
        return data, family, *rest

    def _read_batch(
        self,
        X: Any,
        workers: Workers,
        stepwise: bool,
        lengths: Index = None,
        sequence_ids: Index = None,
        sample_weight: Any = None,
        labels: Any = None,
    ) -> Batch:
        X, lengths, form = self._stack_for_fit(X, lengths, sequence_ids, stepwise)
        table = self._read_for_fit(X, workers, stepwise)
        sequences = find_sequences(len(table), lengths, sequence_ids)
        batch = Batch(table, None, None, sequences, form)
        if sample_weight is not None:
            by_step = row_weights(sequences, *sequences.weights(sample_weight))
            batch.weights = sequences.scatter(by_step)
        if labels is not None:
            batch.known = self._read_labels(labels, table)
        return batch

    def _stack_for_fit(self, X: Any, lengths: Index, ids: Index, stepwise: bool) -> tuple:
        """As `_stack`, and then the form of X, if it is symbols."""
        return *self._stack(X, lengths, ids), None

    def _remember_form(self, form: Any) -> None:
        pass

    def _read_labels(self, labels: Any, table: Table) -> np.ndarray | None:
        return read_states(labels, len(table), check_integer("n_components", self.n_components, 1))

    def _pose(self, batch: Batch, data: Table, *parts: Any) -> ChainProblem:
        sequences = batch.sequences
        assert sequences is not None
        return self._make_problem(
            gathered(data, sequences),
            *parts,
            sequences,
            *sequences.weights(batch.weights),
            self._make_sweeper,
            known=sequences.arrange(batch.known),
        )
