"""The penalised conditional likelihood of a field, for any structure that links its rows.

    log p(y | X) = log Z(X, y) - log Z(X)

The gradient of each term is its expected statistics. If no label is missing, the first is linear.
The weights are one vector: those of the `links` between labels, then [column, class].
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pgmcore._checks import check_sample_weight
from pgmcore._kernels.emission import Emission, LabelledEmission
from pgmcore._progress import Progress
from pgmcore._sequences import Sequences
from pgmcore._threads import Workers
from pgmcore.mrf._crf_design import LEAST_VARIANCE, Columns
from pgmcore.mrf._quasi_newton import Loss, descend

MOST_LEVELS = 32
TYPICAL_VARIANCE = 0.1  # of a label given its features, shared between the classes


class Structure(ABC):
    """How rows are linked. `groups` numbers the independent part that each row is in.

    Arrays over rows are in the order of `rows`, and `weights` are for the groups.
    """

    rows: Sequences
    groups: np.ndarray
    workers: Workers
    exact = settled = True  # whether every answer so far was exact, and converged

    @abstractmethod
    def shapes(self, n_classes: int) -> dict[str, tuple[int, ...]]:
        """The parameters that make up the links."""

    @abstractmethod
    def sizes(self, n_classes: int, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each link, about the sum of its squared feature for one class, and its unit."""

    @abstractmethod
    def count(self, labels: np.ndarray, n_classes: int, weights: np.ndarray) -> np.ndarray:
        """The links' statistics, if every label is known."""

    @abstractmethod
    def expect(
        self, emission: Emission, links: np.ndarray, weights: np.ndarray, counting: bool = True
    ) -> np.ndarray:
        """log Z and, if `counting`, the expected statistics of the links and of the emission."""

    @abstractmethod
    def marginals(self, emission: Emission, links: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def decode(self, emission: Emission, links: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def draw(self, emission: Emission, links: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Labels from their joint distribution."""

    def reaches(self, links: np.ndarray, n_classes: int) -> bool:
        """Whether the kernels can hold these links."""
        return True

    def gather(self, values: Any) -> Any:
        return values if self.rows.order is None else values[self.rows.order]

    def row_weights(self, sample_weight: ArrayLike | None) -> np.ndarray:
        """From one for each row, or for each sequence or graph."""
        per_row = np.asarray(sample_weight).shape == (self.rows.n_rows,)
        n = self.rows.n_rows if per_row else len(self.rows)
        weights = check_sample_weight(sample_weight, n, "row, or for each sequence or graph")
        if weights is None:
            return np.ones(self.rows.n_rows)
        return self.gather(weights) if per_row else weights.repeat(self.rows.lengths)


class Term(NamedTuple):
    labels: np.ndarray  # -1 where not known
    weights: np.ndarray


def find_terms(groups: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> list[Term]:
    """Where the weights in a group differ, each level of weight counts the labels that reach it."""
    terms: list[Term] = []
    left = np.where(labels >= 0, weights, 0)
    while (present := left > 0).any():
        if len(terms) == MOST_LEVELS:
            raise ValueError(
                f"sample_weight has more than {MOST_LEVELS} values on rows that are linked, and "
                "each costs a pass. Round them, or give one for each sequence or graph."
            )
        least = np.full(groups.max() + 1, np.inf)
        np.minimum.at(least, groups[present], left[present])
        least[least == np.inf] = 0
        terms.append(Term(np.where(present, labels, -1).astype(np.int32), least))
        left = np.where(present, left - least[groups], 0)
    return terms


class Penalty(NamedTuple):
    alpha: float | None  # None is one, in each feature's own unit
    l1_ratio: float


class Solution(NamedTuple):
    weights: np.ndarray  # in the data's units
    history: np.ndarray  # the penalised log-likelihood after each iteration
    converged: bool


class Problem:
    """The mean loss for a unit of weight, in coordinates where each curvature is about one.

    `start` has the weights to begin from. Those that are `fixed`, or are -inf, never move.
    """

    def __init__(
        self,
        structure: Structure,
        values: Any,
        labels: np.ndarray,
        weights: np.ndarray,
        start: np.ndarray,
        fixed: np.ndarray,
        n_classes: int,
        penalty: Penalty,
    ) -> None:
        self.structure, self.K = structure, n_classes
        self.n_links = len(start) - (values.shape[1] + 1) * n_classes
        self.total = weights[labels >= 0].sum()
        self.terms = [
            Term(own, levels / self.total)
            for own, levels in find_terms(structure.groups, labels, weights)
        ]
        self.shares = np.sum([term.weights for term in self.terms], axis=0)
        columns = Columns(values, weights / weights.sum(), centre=not fixed[-1])
        links, coef = slice(self.n_links), slice(self.n_links, -n_classes)
        if not start[coef].any():
            columns.merge_copies()
            kept = np.append(columns.kept, -1)
            start, fixed = (
                np.append(own[links], own[coef.start :].reshape(-1, n_classes)[kept])
                for own in (start, fixed)
            )
        self.columns, self.forbidden = columns, np.flatnonzero(start == -np.inf)
        self.frozen = np.flatnonzero(fixed | (start == -np.inf))
        self.find_scales(columns, penalty)
        self.design = columns.design(self.scales[self.n_links :: n_classes])
        self.start = self.shift(np.where(start == -np.inf, 0, start), 1) / self.scales
        self.linear = self.observe()

    def find_scales(self, columns: Columns, penalty: Penalty) -> None:
        link_squares, link_units = self.structure.sizes(self.K, self.shares)
        squares = np.append(link_squares, np.append(columns.squares, 1))
        units = np.append(link_units, np.append(columns.units, 0))  # intercepts are not penalised
        strength = (1 if penalty.alpha is None else penalty.alpha) / self.total
        if penalty.alpha is not None:
            units[:-1] = 1
        copies = np.concatenate([np.ones(self.n_links), columns.copies, [1]])
        strength *= copies
        curvatures = TYPICAL_VARIANCE / self.K * squares * copies**2 + strength * units**2
        scales = np.where(curvatures > LEAST_VARIANCE, curvatures, 1) ** -0.5
        repeats = np.where(np.arange(len(units)) < self.n_links, 1, self.K)
        self.scales, self.l1 = scales.repeat(repeats), None
        self.l2 = ((1 - penalty.l1_ratio) * strength * (units * scales) ** 2).repeat(repeats)
        self.l2[self.frozen] = 0
        if penalty.l1_ratio and strength.any():
            self.l1 = (penalty.l1_ratio * strength * units * scales).repeat(repeats)
            self.l1[self.frozen] = 0

    def shift(self, weights: np.ndarray, sign: int) -> np.ndarray:
        """Move the intercepts to the columns' origins, or back."""
        coef = weights[self.n_links : -self.K].reshape(-1, self.K)
        weights[-self.K :] += sign * np.einsum("j,jk", self.columns.origins, coef)
        return weights

    def observe(self) -> np.ndarray:
        """Take out a term whose labels are all known, as its statistics."""
        (labels, shares), structure = self.terms[0], self.structure
        by_row, (emission, links) = shares[structure.groups], self.unpack(self.start)
        if len(self.forbidden):  # this names the place, if the labels are impossible
            structure.expect(LabelledEmission(emission, labels), links, shares)
        if (by_row[labels < 0] > 0).any():
            return np.zeros(len(self.start))
        del self.terms[0]
        labels = np.maximum(labels, 0)
        counts = structure.count(labels, self.K, shares) * self.scales[: self.n_links]
        return np.append(counts, self.design.totals(labels, by_row, self.K))

    def unpack(self, point: np.ndarray) -> tuple[Emission, np.ndarray]:
        links = point[: self.n_links] * self.scales[: self.n_links]
        links[self.forbidden] = -np.inf
        return self.design.emission(point[self.n_links :].reshape(-1, self.K)), links

    def smooth(self, point: np.ndarray) -> tuple[float, np.ndarray] | None:
        emission, links = self.unpack(point)
        if not self.structure.reaches(links, self.K):
            return None
        self.structure.settled = True  # an earlier trial, perhaps far out, says nothing of the fit
        sums = self.structure.expect(emission, links, self.shares)
        for labels, shares in self.terms:
            sums -= self.structure.expect(LabelledEmission(emission, labels), links, shares)
        gradient = self.design.fold(sums, self.K)[1:]
        gradient[: self.n_links] *= self.scales[: self.n_links]
        gradient[self.frozen] = self.linear[self.frozen]
        return sums.item(0), gradient

    def solve(self, max_iter: int, tol: float, progress: Progress) -> Solution:
        loss = Loss(self.smooth, self.linear, self.l2, self.l1, self.structure.workers)
        values = []
        for n_iter, point in enumerate(descend(loss, self.start)):
            values.append(point.value)
            if point.steepness <= tol or n_iter == max_iter:
                break
            progress.advance(slope=point.steepness)
        links, coef = np.split(self.shift(point.weights * self.scales, -1), [self.n_links])
        weights = np.append(links, coef.reshape(-1, self.K)[np.append(self.columns.places, -1)])
        history = -self.total * np.array(values[1:] or values)
        return Solution(weights, history, bool(point.steepness <= tol))
