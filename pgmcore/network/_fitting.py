"""A network's parameters from rows: by counting if they are complete, and else by EM."""

from __future__ import annotations

import copy
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pgmcore._arrays import log, ratio
from pgmcore._em import Problem, Run
from pgmcore._em.starts import tournament
from pgmcore.families import Regression
from pgmcore.families._base import standardize
from pgmcore.inference._rows import RowQueries
from pgmcore.network._groups import groups_of, sort_rows
from pgmcore.network._model import Model, Rows


class ImpossibleRow(Exception):
    """The number, among those of positive weight, of a row that the given nodes rule out."""


def require_possible(logs: np.ndarray, numbers: np.ndarray | None = None) -> None:
    if len(wrong := np.flatnonzero(logs == -np.inf)):
        raise ImpossibleRow(wrong[0] if numbers is None else numbers[wrong].min())


class Parameters:
    """A model whose tables and regressions follow statistics: counts, then each one's moments.

    Moments are products of [1, the inputs, the node] with itself, about `centres`.
    """

    def __init__(self, model: Model, rows: Rows, alpha: float, sample_size: float) -> None:
        part, self.model = model.discrete, model
        self.rows, sizes = part.rows(), np.diff(part.starts)
        self.learned = np.repeat(part.learned, sizes)
        self.prior = (alpha + sample_size / sizes).repeat(sizes) * self.learned * (part.cells != 0)
        self.centres = np.ma.median(np.ma.masked_invalid(rows.values[:4096]), axis=0).filled(0)
        self.ties: list[Hashable] = [
            j if node.shares is None else (node.shares,)
            for j, node in enumerate(model.gaussian.nodes)
        ]

    def _copy(self) -> Self:
        return copy.copy(self)

    def _log_prior(self) -> float:
        return float(self.prior @ np.maximum(self.model.discrete.graph.tables, -745))

    def empty_moments(self) -> list[np.ndarray]:
        equations = self.model.gaussian.equations
        return [
            np.zeros((int(np.prod(e.shape)), len(e.inputs) + 2, len(e.inputs) + 2))
            for e in equations
        ]

    def observed(self, rows: Rows, weights: np.ndarray) -> np.ndarray:
        """The statistics of each node, from the rows in which it and its parents are all seen."""
        graph, moments = self.model.discrete.graph, self.empty_moments()
        for j, equation in enumerate(self.model.gaussian.equations):
            columns = [*equation.inputs, j]
            design = np.column_stack(
                [np.ones(len(weights)), rows.values[:, columns] - self.centres[columns]]
            )
            seen = np.flatnonzero(
                ~np.isnan(design).any(axis=1) & (rows.codes[:, equation.switches] >= 0).all(axis=1)
            )
            components = equation.components(rows.codes[seen])
            for own in groups_of(components[:, None]):
                moments[j][components[own[0]]] = (
                    design[seen[own]].T * weights[seen[own]] @ design[seen[own]]
                )
        return np.concatenate(
            [graph.count(rows.codes, weights)[len(graph.unary) :], *(m.ravel() for m in moments)]
        )

    def _update(self, statistics: np.ndarray) -> bool:
        model = self.model = copy.copy(self.model)
        part = model.discrete = copy.copy(model.discrete)
        counts, start = statistics[: len(part.cells)] + self.prior, len(part.cells)
        uniform = 1 / np.bincount(self.rows)[self.rows]
        before = np.where(np.isnan(part.cells), uniform, part.cells)
        part.cells = np.where(
            self.learned, ratio(counts, np.bincount(self.rows, counts)[self.rows], before), before
        )
        part.graph = replace(part.graph, tables=log(part.cells))
        pooled: dict[Hashable, np.ndarray] = {}
        centres: dict[Hashable, np.ndarray] = {}
        for j, (tie, moments) in enumerate(zip(self.ties, self.empty_moments())):
            own = self.centres[[*model.gaussian.equations[j].inputs, j]]
            shift = own - centres.setdefault(tie, own)
            moments = recentre(
                statistics[start : start + moments.size].reshape(moments.shape), shift
            )
            pooled[tie], start = pooled.get(tie, 0) + moments, start + moments.size
        gaussian = model.gaussian = copy.copy(model.gaussian)
        gaussian.equations = [
            e
            if node.name in model.frozen
            else replace(e, family=regression(pooled[tie], centres[tie]))
            for e, node, tie in zip(gaussian.equations, gaussian.nodes, self.ties)
        ]
        return False

    def result(self) -> Model:
        part, gaussian = self.model.discrete, self.model.gaussian
        continuous = gaussian.with_families(gaussian.nodes, [e.family for e in gaussian.equations])
        return self.model.with_nodes([*part.with_cells(part.cells), *continuous])


def recentre(moments: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """Moments of [1, x] as those of [1, x + shift]."""
    change = np.eye(len(shift) + 1)
    change[1:, 0] = shift
    return change @ moments @ change.T


def regression(moments: np.ndarray, centre: np.ndarray) -> Regression:
    family = Regression()
    family.n_components_, family.n_features_in_, family._centre = len(moments), len(centre), centre
    family.update(moments)
    return family


@dataclass
class NetworkProblem(Problem):
    start: Parameters
    rows: Rows
    weights: np.ndarray
    n_jobs: int | None

    def __post_init__(self) -> None:
        self.total_weight, self.numbers = float(self.weights.sum()), np.arange(len(self.weights))
        self.queries = RowQueries(self.start.model.discrete.graph, self.n_jobs)
        self.distinct, self.counts = self.rows, self.weights
        if not self.rows.values.size:
            order, starts = sort_rows(self.rows.codes)
            self.numbers = order[starts]
            self.distinct = self.rows.take(self.numbers)
            self.counts = np.add.reduceat(self.weights[order], starts)

    def expect(self, run: Run) -> np.ndarray:
        parameters: Parameters = run.family
        model, rows, weights = parameters.model, self.distinct, self.counts
        self.queries.set_graph(model.discrete.graph)
        moments, n_unary = parameters.empty_moments(), len(model.discrete.graph.unary)
        if not moments:
            logs, counts = self.queries.expect(rows.codes, weights)
            require_possible(logs, self.numbers)
            return np.concatenate([[weights @ logs], counts[n_unary:]])
        cases = model.split(rows, self.queries)
        require_possible(logs := cases.totals())
        shares, (codes, values) = weights[cases.origins] * cases.shares(), cases.rows
        D = values.shape[1]
        for own, setting in model.settings(codes):
            joint = model.gaussian.joint(setting)
            sums = joint.family.statistics(values[own], shares[own, None])
            products = np.zeros((D + 1, D + 1))
            products[:, 0], products[1:, 1:] = sums[: D + 1], sums[D + 1 :].reshape(D, D)
            products = recentre(
                products + np.tril(products, -1).T, joint.means - parameters.centres
            )
            for j, equation in enumerate(model.gaussian.equations):
                places = np.array([-1, *equation.inputs, j]) + 1
                moments[j][equation.components(codes[own[:1]])[0]] += products[
                    np.ix_(places, places)
                ]
        counts = self.queries.expect(codes[shares > 0], shares[shares > 0])[1]
        return np.concatenate([[weights @ logs], counts[n_unary:], *(m.ravel() for m in moments)])

    @property
    def has_hidden(self) -> bool:
        """Whether some node is never seen, so that the start matters."""
        codes = self.rows.codes[:, : len(self.start.model.discrete.nodes)]
        unseen = (
            (codes < 0).all(axis=0)
            & (np.array(self.start.model.discrete.sizes[: codes.shape[1]]) > 1)
        ).any()
        return bool(unseen or np.isnan(self.rows.values).all(axis=0).any())

    def starts(self, rng: np.random.Generator) -> list[Run]:
        n_entrants = 6 if self.has_hidden and not self.start.model.is_complete else 1
        return tournament(self, [Run(self.guess(rng), {}) for _ in range(n_entrants)])

    def guess(self, rng: np.random.Generator) -> Parameters:
        """Given parameters stay. The rest are fitted to the rows, with what is hidden made up."""
        model, parameters = self.start.model, self.start._copy()
        if model.is_complete:
            return parameters
        codes, values = self.rows.codes.copy(), self.rows.values.copy()
        seen = np.column_stack([np.where(codes < 0, np.nan, codes), values])
        for v in np.flatnonzero(codes.max(axis=0)[: len(model.discrete.nodes)] < 0):
            ranks = summary_of(seen, rng).argsort().argsort()
            codes[:, v] = ranks * model.discrete.sizes[v] // len(ranks)
        for j in np.flatnonzero(np.isnan(values).all(axis=0)):
            values[:, j] = summary_of(seen, rng)
        statistics, given = (
            parameters.observed(Rows(codes, values), self.weights),
            model.discrete.cells,
        )
        counts = statistics[: len(given)]
        means = (np.bincount(parameters.rows, counts) / np.bincount(parameters.rows))[
            parameters.rows
        ]
        counts[:] = np.where(
            np.isnan(given), counts + (0.1 if self.has_hidden else 1e-9) * means, 1e12 * given
        )
        parameters._update(statistics)
        equations = zip(model.gaussian.equations, parameters.model.gaussian.equations)
        parameters.model.gaussian.equations = [
            new if old.family is None else old for old, new in equations
        ]
        return parameters


def summary_of(seen: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A noisy random projection of each row: a stand-in for a node that is never seen."""
    points = standardize(seen, np.ones(len(seen)))
    direction = points.T @ (points @ rng.normal(size=points.shape[1]))
    scores = points @ direction
    return scores / (scores.std() or 1) + 0.3 * rng.normal(size=len(seen))
