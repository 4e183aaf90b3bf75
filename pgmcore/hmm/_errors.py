"""Standard errors of any model with one hidden chain."""

from __future__ import annotations

import copy
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from pgmcore._checks import check_probabilities
from pgmcore._information import Likelihood, Values, standard_errors
from pgmcore._kernels.emission import Emission, LabelledEmission, TemperedEmission
from pgmcore._sequences import find_sequences, row_weights
from pgmcore._threads import Workers
from pgmcore.hmm._base import SequenceModel
from pgmcore.hmm._learning import Index, read_states


class SingleChainModel(SequenceModel):
    """It lists its free parameters in forms whose constraints `Likelihood` can find."""

    def standard_errors(
        self,
        X: Any,
        *,
        lengths: Index = None,
        sequence_ids: Index = None,
        sample_weight: ArrayLike | None = None,
        labels: Index = None,
    ) -> dict[str, np.ndarray]:
        """Each parameter's, by name and in its shape, for a model fitted to these arguments.

        They come from the curvature of the log-likelihood or, above 60 free parameters, from the
        outer products of the rows' scores. A parameter that is fixed or on a boundary gets zero.
        """
        with Workers(self.n_jobs) as workers:
            X, lengths = self._stack(X, lengths, sequence_ids)
            table = self._read(X, workers)
            sequences = find_sequences(len(table), lengths, sequence_ids)
            known = sequences.arrange(read_states(labels, len(table), self.family_.n_components_))
            data, sweeper = self._rows(table, sequences), self._make_sweeper(sequences, workers)
            weights, powers = sequences.weights(sample_weight)
            by_row = row_weights(sequences, weights, None)
            counted = by_row > 0

            def terms(values: Values) -> np.ndarray:
                emission, *tables = self._moved_to(values)._chain(data)
                emission = emission if known is None else self._labelled(emission, known)
                emission = emission if powers is None else TemperedEmission(emission, powers)
                out = np.empty((len(table), 1))
                sweeper.forward_backward(emission, *tables, weights=weights, log_likelihoods=out)
                return out[counted, 0] * by_row[counted]

            values, family = self._free_tables() | self._free_emissions(), self._emitting_family()
            aliases = getattr(family, "_aliases", {})
            fixed = {self.fixed} if isinstance(self.fixed, str) else set(self.fixed or ())
            fixed |= getattr(family, "_fixed", set()) | set(self._fixed_tables)
            held = {name for name in values if fixed & {aliases.get(name), *name.split(".")}}
            errors = standard_errors(Likelihood(values, terms, by_row[counted]), held, self._derive)
        return {aliases.get(name, name): error for name, error in errors.items()}

    def _emitting_family(self) -> Any:
        return self.family_

    def _free_tables(self) -> Values:
        return self._tables

    def _free_emissions(self) -> Values:
        family = self._emitting_family()
        named = family._named(np.arange(family.n_components_))
        if family.n_parameters() and not named:
            raise ValueError(f"{type(family).__name__} does not name its parameters.")
        return named

    def _derive(self, values: Values) -> Values:
        """All the parameters as the model has them, from the free ones."""
        return values

    def _check_table(self, name: str, value: np.ndarray) -> np.ndarray:
        return check_probabilities(name, value, self._tables[name].shape)

    def _moved_to(self, values: Values) -> Self:
        """A copy with these free parameters. It raises if they are out of bounds."""
        trial, values = copy.copy(self), self._derive(values)
        trial._tables = {name: self._check_table(name, values[name]) for name in self._tables}
        trial.family_ = self.family_._copy()
        trial._emitting_family()._set_named(values)
        return trial

    def _labelled(self, emission: Emission, known: np.ndarray) -> Emission:
        return LabelledEmission(emission, known)
