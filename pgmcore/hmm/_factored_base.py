"""What factorial and coupled models share: several chains, and a family over their joint state."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np

from pgmcore._batch import Batch
from pgmcore._chains.results import BestPath
from pgmcore._checks import (
    check_choice,
    check_indices,
    check_integer,
    check_probabilities,
    check_random_state,
)
from pgmcore._dask.deferred import gathered
from pgmcore._em.driver import Settings, optimize
from pgmcore._em.estimator import REVIVED
from pgmcore._em.journal import Journal
from pgmcore._sequences import Sequences, stack
from pgmcore._table import Table
from pgmcore._threads import Workers
from pgmcore.families._base import Family, Setting
from pgmcore.families._joint import joint_strides
from pgmcore.graph._variables import Variables
from pgmcore.hmm._base import Index, SequenceModel
from pgmcore.hmm._factored_problem import Chains, FactoredProblem
from pgmcore.inference._slices import SliceSweeper, count_states

KINDS = "startprob", "transmat"
MOST_CHAINS = 31  # a table may have an axis for each, and its own


class ChainTables:
    """A fitted table for each chain, such as `transmat_`, checked when the list is assigned."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.attribute, self.kind = name, name.removesuffix("_")

    def __get__(self, model: Any, owner: type | None = None) -> Any:
        if model is None:
            return self
        model._require_fitted()
        return tuple(model._tables[name] for name in model._chains.shapes(self.kind))

    def __set__(self, model: Any, value: Any) -> None:
        model._require_settable(self.attribute)
        tables = check_tables(model._chains, self.kind, value, self.attribute)
        model._tables = model._tables | tables


def check_list(name: str, value: Any, count: int | None) -> list[Any]:
    """An entry for each chain."""
    is_list = isinstance(value, Sequence) or (isinstance(value, np.ndarray) and value.ndim)
    if not is_list or len(value) != (count or max(len(value), 1)):
        chains = "chain" if count is None else f"of the {count} chains"
        raise ValueError(f"{name} must be a list with an entry for each {chains}.")
    return list(value)


def check_tables(chains: Chains, kind: str, value: Any, argument: str) -> dict[str, np.ndarray]:
    given = check_list(argument, value, len(chains.sizes))
    return {
        name: check_probabilities(f"{argument}[{m}]", given[m], shape)
        for m, (name, shape) in enumerate(chains.shapes(kind).items())
    }


def check_chains(n_components: Any, count: int, parents: Any) -> Chains:
    """`parents` is "own", "all", or a list. Too many joint states are refused here."""
    check_integer("The number of chains", count, 1, 10**4)
    listed = [n_components] * count if np.ndim(n_components) == 0 else n_components
    sizes = tuple(check_integer("n_components", size, 1) for size in listed)
    count_states(sizes)
    check_integer("The number of chains", count, 1, MOST_CHAINS)
    check_list("n_components", sizes, count)
    if isinstance(parents, str):
        alone = check_choice("parents", parents, ("own", "all")) == "own"
        parents = [[m] if alone else range(count) for m in range(count)]
    found = []
    for m, own in enumerate(check_list("parents", parents, count)):
        numbers = check_indices(f"parents[{m}]", own, 0, count - 1)
        if numbers.ndim != 1 or len(set(numbers.tolist())) < len(numbers):
            raise ValueError(f"parents[{m}] must be a list of different chains; got {own!r}.")
        found.append(tuple(numbers.tolist()))
    return Chains(sizes, tuple(found))


def sizes_of(startprob: Any) -> list[int]:
    return [
        len(check_probabilities(f"startprob[{m}]", own, (None,)))
        for m, own in enumerate(check_list("startprob", startprob, None))
    ]


class FactoredModel(SequenceModel):
    """States have a last axis over the chains. The family's components are joint states."""

    _table_axes: ClassVar = {}
    _problem_type: ClassVar[type[FactoredProblem]]
    _chains: Chains

    startprob_: Any = ChainTables()
    transmat_: Any = ChainTables()

    def predict_proba(
        self, X: Any, *, lengths: Index = None, sequence_ids: Index = None
    ) -> np.ndarray:
        """P(state | the whole sequence) as [row, chain, state], padded with zeros."""
        if self._sequences_in_parts(X, lengths, sequence_ids):
            return super().predict_proba(X, lengths=lengths, sequence_ids=sequence_ids)
        return self._marginals(X, lengths, sequence_ids, filtering=False)

    def filter(self, X: Any, *, lengths: Index = None, sequence_ids: Index = None) -> np.ndarray:
        """P(state | the rows up to this one) as [row, chain, state], padded with zeros."""
        if self._sequences_in_parts(X, lengths, sequence_ids):
            return super().filter(X, lengths=lengths, sequence_ids=sequence_ids)
        return self._marginals(X, lengths, sequence_ids, filtering=True)

    def predict_joint_proba(
        self, X: Any, *, lengths: Index = None, sequence_ids: Index = None
    ) -> np.ndarray:
        """P(all chains' states | the whole sequence): an axis for the row, then one for each."""
        return self._states(X, lengths, sequence_ids, "smoothed").reshape(-1, *self._chains.sizes)

    def n_parameters(self) -> int:
        """The number of free parameters. Fixed ones and zeros in `*_init` do not count."""
        self._require_fitted()
        total = self.family_.n_parameters()
        for kind in KINDS:
            starts = getattr(self, f"{kind}_init")
            for m, table in enumerate(getattr(self, f"{kind}_")):
                cells = table.size if starts is None else np.count_nonzero(starts[m])
                if f"{kind}[{m}]" not in self._fixed_tables:
                    total += cells - table.size // table.shape[-1]
        return int(total)

    def _design(self, table: Table, weights: np.ndarray | None) -> tuple[Chains, Family]:
        """The chains and the unfitted family that the settings ask for."""
        raise NotImplementedError

    def _adopt(self, chains: Chains, family: Family, startprob: Any, transmat: Any) -> Self:
        """Become fitted, with these parameters."""
        chains.plan()
        self._tables = check_tables(chains, "startprob", startprob, "startprob")
        self._tables |= check_tables(chains, "transmat", transmat, "transmat")
        self.family_, self._chains = family._copy(), chains
        self.collapsed_, self._fixed_tables = False, set()
        self._remember_columns(family.n_features_in_, family._column_names())
        return self

    def _steps(self) -> bool:
        return False

    def _make_sweeper(self, sequences: Sequences, workers: Workers) -> SliceSweeper:
        return SliceSweeper(self._chains.plan(), sequences, workers)

    def _walk(self, sequences: Sequences, rng: np.random.Generator) -> np.ndarray:
        cells = np.concatenate([table.ravel() for table in self._tables.values()])
        return self._chains.template().walk(cells, sequences, rng).astype(np.intp)

    def _components_of(self, states: np.ndarray) -> np.ndarray:
        return states @ joint_strides(self._chains.sizes)

    def _decode(
        self, X: Any, lengths: Index, ids: Index, relative: bool, weight: float = 1.0
    ) -> BestPath:
        total, path = super()._decode(X, lengths, ids, relative, weight)
        return BestPath(total, path.astype(np.intp))

    def _marginals(self, X: Any, lengths: Index, ids: Index, filtering: bool) -> np.ndarray:
        with Workers(self.n_jobs) as workers:
            bound: tuple[Any, tuple] = self._bind(X, lengths, ids, workers)
            marginals = bound[0].marginals(*bound[1], filtering=filtering)
        sizes = np.array(self._chains.sizes)
        return Variables(range(len(sizes)), sizes).spread(marginals)

    def _no_rows(self, result: str) -> np.ndarray:
        sizes = self._chains.sizes
        shape = {"path": (0, len(sizes)), "states": (0, len(sizes), max(sizes)), "scores": (0,)}
        return np.empty(shape[result], np.intp if result == "path" else float)

    def _fit(
        self, problem: Any, table: Table, stepwise: bool = False, journal: Journal | None = None
    ) -> None:
        family, rng = problem.family, check_random_state(self.random_state)
        rng = rng if journal is None else journal.generator(rng)
        settings = Settings.read(
            self.max_iter, self.tol, self.n_init, problem.total_weight, self.verbose
        )
        best, collapsed = optimize(
            problem,
            lambda: [problem.start(None)] if family._is_complete else problem.starts(rng),
            replace(settings, n_init=1) if family._is_complete else settings,
            type(self).__name__,
            journal,
        )
        self._keep(problem, best, problem.total_weight, collapsed)
        self._chains, self._memory = problem.chains, None
        self._remember_table(table)

    def _read_labels(self, labels: Any, table: Table) -> np.ndarray:
        return check_known(labels, self._design(table, None)[0], len(table))

    def _set_up(
        self, table: Table, row_weights: np.ndarray | None, workers: Workers, stepwise: bool = False
    ) -> Any:
        chains, family = self._design(table, row_weights)
        chains.plan()  # which refuses chains that are too large
        family = family._fresh()
        fixed = {self.fixed} if isinstance(self.fixed, str) else set(self.fixed or ())
        for name in fixed:
            check_choice("Each name in fixed", name, [*KINDS, *sorted(family._parameter_names())])
        previous = self.family_ if self._is_warm(False) else None
        if previous is not None and (type(previous), self._chains) != (type(family), chains):
            raise ValueError("To go on from the last fit needs the same family and chains.")
        data = family._prepare(
            table, Setting(count_states(chains.sizes), row_weights, fixed), previous
        )
        tables, given = self._start_tables(chains, fixed, previous is not None)
        held = {name for name in tables if name.partition("[")[0] in fixed}
        return data, family, tables, given, held, workers, chains

    def _pose(self, batch: Batch, data: Table, *parts: Any) -> FactoredProblem:
        sequences, chains = batch.sequences, parts[-1]
        assert sequences is not None
        arguments: Any = (*parts[:-1], sequences, *sequences.weights(batch.weights))
        return self._problem_type(
            gathered(data, sequences),
            *arguments,
            chains=chains,
            plan=chains.plan(),
            codes=sequences.arrange(batch.known),
        )

    def _start_tables(
        self, chains: Chains, fixed: set[str], is_warm: bool
    ) -> tuple[dict[str, np.ndarray], set[str]]:
        """The tables to start from, and the names of those that a start must leave alone."""
        tables: dict[str, np.ndarray] = {}
        given: set[str] = set()
        for kind in KINDS:
            start, shapes = getattr(self, f"{kind}_init"), chains.shapes(kind)
            if start is None:
                own = {name: np.full(shape, 1 / shape[-1]) for name, shape in shapes.items()}
            else:
                own = check_tables(chains, kind, start, f"{kind}_init")
            for name, table in own.items() if is_warm else ():
                table = np.maximum(self._tables[name], REVIVED * (table > 0) * (kind not in fixed))
                own[name] = table / table.sum(axis=-1, keepdims=True)
            tables |= own
            given |= set(own if start is not None or kind in fixed or is_warm else ())
        return tables, given


def check_known(labels: Any, chains: Chains, n_rows: int) -> np.ndarray:
    """Known states as [row, chain]."""
    shape, labels = (n_rows, len(chains.sizes)), np.asarray(stack(labels, None, None)[0])
    if labels.shape != shape:
        raise ValueError(
            f"labels needs one for each row and chain, so shape {shape}; got {labels.shape}."
        )
    codes = np.empty(shape, dtype=np.int32)
    for m, size in enumerate(chains.sizes):
        codes[:, m] = check_indices(f"labels[:, {m}]", labels[:, m], -1, size - 1)
    return codes
