"""What the models that run on a trellis share: tables of any shape, which a `Structure` checks."""

from __future__ import annotations

import copy
from abc import abstractmethod
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np

from pgmcore._chains.trellis import Structure, Tables, TrellisSweeper
from pgmcore._checks import check_choice
from pgmcore._em import ComponentProblem, Run
from pgmcore._em.estimator import REVIVED
from pgmcore._sequences import Sequences
from pgmcore._table import Table
from pgmcore._threads import Workers
from pgmcore.families._base import Family, check_family
from pgmcore.families._choice import default_family
from pgmcore.hmm._base import SequenceModel
from pgmcore.hmm._errors import SingleChainModel
from pgmcore.hmm._learning import read_states
from pgmcore.hmm._problem import ChainProblem


@dataclass
class StructuredProblem(ChainProblem):
    structure: Any = field(kw_only=True)

    def __post_init__(self) -> None:
        self.make_sweeper = partial(TrellisSweeper, self.structure)
        super().__post_init__()

    @abstractmethod
    def estimate(self, tables: Tables, counts: np.ndarray) -> Tables:
        """The next tables, from the counts of the starts and then of the arcs."""

    def maximize(self, run: Run, sums: np.ndarray) -> None:
        stop = 1 + len(self.structure.layout.order) + self.structure.n_components
        estimates = self.estimate(run.tables, sums[1:stop])
        run.tables |= {name: own for name, own in estimates.items() if name not in self.fixed}
        run.counts = sums[1:stop]
        run.family._update(sums[stop:])

    def is_collapsed(self, run: Run) -> bool:
        K = self.structure.n_components
        return run.counts is not None and run.family._is_collapsed(run.counts[-K:])


class Fitted:
    """A table of a `StructuredModel`, checked when it is assigned, or a value derived from them."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.attribute, self.name = name, name.removesuffix("_")

    def __get__(self, model: Any, owner: type | None = None) -> Any:
        if model is None:
            return self
        model._require_fitted()
        values = model._structure.describe(model._tables)
        if self.name not in values:
            raise AttributeError(f"This {type(model).__name__} has no {self.attribute}.")
        return values[self.name]

    def __set__(self, model: Any, value: Any) -> None:
        model._require_settable(self.attribute)
        if self.name not in model._tables:
            names = ", ".join(f"{name}_" for name in model._tables)
            raise AttributeError(f"{self.attribute} cannot be set here. These can: {names}.")
        table = model._structure.check(self.name, value, self.attribute)
        model._tables = model._tables | {self.name: table}


class StructuredModel(SingleChainModel):
    _table_axes: ClassVar = {}  # the structure knows the tables
    _structure: Any

    startprob_: Any = Fitted()
    transmat_: Any = Fitted()

    def n_parameters(self) -> int:
        """The number of free parameters. Fixed ones and zeros in `*_init` do not count."""
        self._require_fitted()
        return self.family_.n_parameters() + sum(
            self._structure.n_free(name, start)
            for name, start in self._start_tables(self._structure).items()
            if name not in self._fixed_tables
        )

    def _read_structure(self) -> Structure:
        """The structure that the arguments describe."""
        raise NotImplementedError

    def _start_tables(self, structure: Structure) -> Tables:
        tables = structure.default_tables()
        for name in tables:
            if (start := getattr(self, f"{name}_init")) is not None:
                tables[name] = structure.check(name, start, f"{name}_init")
        return tables

    @classmethod
    def _from_params(cls, family: Family, settings: dict[str, Any], **tables: Any) -> Self:
        starts = {f"{name}_init": table for name, table in tables.items()}
        model = cls(**{"family": check_family(family, fitted=True)} | starts | settings)
        structure = model._structure = model._read_structure()
        if structure.n_components != family.n_components_:
            raise ValueError(
                f"The states use {structure.n_components} components, "
                f"but the family has {family.n_components_}."
            )
        model._tables = {
            name: structure.check(name, tables.get(name), name)
            for name in structure.default_tables()
        }
        model.family_, model.collapsed_, model._fixed_tables = family._copy(), False, set()
        model._remember_columns(family.n_features_in_, family._column_names())
        return model

    def _check_table(self, name: str, value: np.ndarray) -> np.ndarray:
        return self._structure.check(name, value, name)

    def _read_labels(self, labels: Any, table: Table) -> np.ndarray | None:
        return read_states(labels, len(table), self._read_structure().n_components)

    def _steps(self) -> bool:
        return False

    def _set_up(
        self, table: Table, row_weights: np.ndarray | None, workers: Workers, stepwise: bool = False
    ) -> tuple[Table, Family, Tables, set[str], set[str], Workers]:
        structure = self._read_structure()
        tables = self._start_tables(structure)
        fixed = {self.fixed} if isinstance(self.fixed, str) else set(self.fixed or ())
        for name in fixed - tables.keys():
            own = self.family or default_family(table, row_weights, self._covariance_type)
            names = [*tables, *sorted(check_family(own)._parameter_names())]
            check_choice("Each name in fixed", name, names)
        # To `EMEstimator` this is a family with no tables.
        bare = copy.copy(self)
        bare.n_components, bare.fixed = structure.n_components, fixed - tables.keys()
        data, family, *_ = SequenceModel._set_up(bare, table, row_weights, workers)
        given = {
            name for name in tables if name in fixed or getattr(self, f"{name}_init") is not None
        }
        if self._is_warm(stepwise):
            parts: Any = zip(structure.layout, self._structure.layout)
            alike = all(np.array_equal(*pair) for pair in parts)
            if not alike or tables.keys() != self._tables.keys():
                raise ValueError("To go on from the last fit needs the same states and arcs.")
            tables = {
                name: last + (0 if name in fixed else REVIVED) * (tables[name] - last)
                for name, last in self._tables.items()
            }
        return data, family, tables, given, fixed, workers

    def _finish(self, problem: ComponentProblem, run: Run) -> dict[str, Any]:
        assert isinstance(problem, StructuredProblem)
        return {"_structure": problem.structure}

    def _make_sweeper(self, sequences: Sequences, workers: Workers) -> TrellisSweeper:
        return TrellisSweeper(self._structure, sequences, workers)

    def _walk(self, sequences: Sequences, rng: np.random.Generator) -> np.ndarray:
        with Workers(self.n_jobs) as workers:
            sweeper = self._make_sweeper(sequences, workers)
            return sweeper.draw(sweeper.blank(), *self._tables.values(), rng=rng)
