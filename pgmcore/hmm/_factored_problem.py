"""The E-step of several hidden chains, and where their EM starts."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import combinations
from math import prod
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import xlogy

from pgmcore._arrays import offsets_of, ratio
from pgmcore._dask.deferred import part_of
from pgmcore._em import Run
from pgmcore._em.problem import best_match
from pgmcore._em.starts import cluster, find_starts, tournament
from pgmcore._kernels import mixture
from pgmcore._kernels.kmeans import KMeans
from pgmcore.families._joint import chain_states, joint_strides
from pgmcore.hmm._problem import ChainProblem, moving_average
from pgmcore.inference._slices import Factor, Plan, SliceSweeper, Template

SAMPLE_ROWS = 4096
SAMPLE_CELLS = 1 << 23  # rows times joint states
MOST_ARRANGED = 27  # joint states


class Chains(NamedTuple):
    """Each chain's number of states, and the chains whose last states its next depends on."""

    sizes: tuple[int, ...]
    parents: tuple[tuple[int, ...], ...]

    def shapes(self, kind: str) -> dict[str, tuple[int, ...]]:
        """The name and shape of each chain's "startprob" or "transmat"."""
        return {
            f"{kind}[{m}]": tuple(self.sizes[p] for p in (*own * (kind == "transmat"), m))
            for m, own in enumerate(self.parents)
        }

    def template(self) -> Template:
        shapes = self.shapes("startprob") | self.shapes("transmat")
        starts = [0]
        for shape in shapes.values():
            starts.append(starts[-1] + prod(shape))
        first = [Factor((), start) for start in starts[: len(self.sizes)]]
        later = [
            Factor([(p, 1) for p in own], start)
            for own, start in zip(self.parents, starts[len(self.sizes) :])
        ]
        return Template(self.sizes, first, later, starts[-1])

    @lru_cache(maxsize=8)  # noqa: B019  (it takes longer than a query of a short sequence)
    def plan(self) -> Plan:
        return self.template().plan(range(len(self.sizes)), range(len(self.sizes)))


@dataclass(kw_only=True)
class FactoredProblem(ChainProblem):
    """The family's components are joint states. `codes[row, chain]` is a known state, or -1."""

    travels = False

    chains: Chains
    plan: Plan = field(repr=False)
    codes: np.ndarray | None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.sweeper = SliceSweeper(self.plan, self.sequences, self.workers, self.codes)

    def maximize(self, run: Run, sums: np.ndarray) -> None:
        K = self.family.n_components_
        super().maximize(run, sums[:-K])
        run.counts = sums[-K:]  # of the joint states, by which a collapse is judged

    def subset(self, rows: np.ndarray, lengths: np.ndarray, weights: np.ndarray | None) -> Self:
        unlabelled = super().subset(rows, lengths, weights)
        return unlabelled if self.codes is None else replace(unlabelled, codes=self.codes[rows])

    def starts(self, rng: np.random.Generator) -> list[Run]:
        """As `find_starts`, whose clusters would not say which chain each difference is due to."""
        raise NotImplementedError


class FactorialProblem(FactoredProblem):
    def starts(self, rng: np.random.Generator) -> list[Run]:
        affordable = max(64, SAMPLE_CELLS // self.family.n_components_)
        sample = self.sample(min(SAMPLE_ROWS, affordable))
        if len(sample.data) > 4 * affordable:  # whole sequences, too long for dense memberships
            lengths = sample.sequences.lengths.clip(1, 1 + 4 * affordable // len(sample.sequences))
            sample = sample.subset(sample.sequences.offsets[:-1], lengths, sample.weights)
        runs = tournament(sample, list(sample.entrants(rng)))
        for run in () if self.is_all(sample) else runs:
            self.soften(run)
        return runs

    def start_tables(self, labels: np.ndarray) -> dict[str, np.ndarray]:
        states, weights = chain_states(labels, self.chains.sizes), self.step_weights()
        tables = dict(self.tables)
        for m, (name, shape) in enumerate(self.chains.shapes("transmat").items()):
            cells = states[:-1, self.chains.parents[m]] @ joint_strides(shape)[:-1] + states[1:, m]
            counts = np.bincount(cells, weights, prod(shape)).reshape(shape)
            means = counts.mean(axis=-1, keepdims=True)
            counts = counts + 0.1 * means + (means == 0)
            tables[name] = counts / counts.sum(axis=-1, keepdims=True)
        return tables

    def step_weights(self) -> np.ndarray:
        """The weight of the step into each row after the first."""
        weights = self.row_weights().copy()
        weights[self.sequences.offsets[:-1]] = 0
        return weights[1:]

    def start_at(self, states: np.ndarray) -> Run:
        """A run fitted to `states[row, chain]`, numbered as known states or given zeros expect."""
        for m, size in enumerate(self.chains.sizes):
            own = states[:, m]
            if self.codes is not None and (seen := self.codes[:, m] >= 0).any():
                order = best_match(own[seen], self.codes[seen, m], size)
                own[:] = np.where(seen, self.codes[:, m], order.argsort()[own])
            elif not self.tables[f"transmat[{m}]"].all():
                counts = np.bincount(own, None, size).clip(1)
                own[:] = (np.bincount(own, self.progress(), size) / counts).argsort().argsort()[own]
        return self.start(states @ joint_strides(self.chains.sizes))

    def entrants(self, rng: np.random.Generator) -> Iterator[Run]:
        sizes, K = self.chains.sizes, self.family.n_components_
        if self.family._is_placed or K == 1:
            labels = np.zeros(len(self.data), dtype=np.intp)
            mixture.most_probable(self.family._emission(self.data), None, labels, 0, len(labels))
            yield self.start(np.maximum(labels, 0))
            return
        weights = self.row_weights()
        points = self.family._coordinates(self.data, weights, rng)
        for reach in (0, 2) if K <= MOST_ARRANGED else ():
            labels = cluster(KMeans(moving_average(points, reach), weights, K), "kmeans", rng)
            yield self.start_at(self.factorize(labels, rng))
        white = whiten(points - np.average(points, 0, weights), weights, sum(sizes) - len(sizes))
        views = [(white, 0), (points, 0), (white, 2), (points, 2), (white, 0), (points, 8)]
        for attempt, (view, reach) in enumerate(views):
            order = np.roll(np.argsort(sizes)[::-1], attempt // 2)
            yield self.start_at(self.peel(view, order, reach, rng))

    def peel(
        self, points: np.ndarray, order: np.ndarray, reach: int, rng: np.random.Generator
    ) -> np.ndarray:
        """States for one chain after another, from clusters of what the earlier ones leave."""
        weights, states = self.row_weights(), np.empty((len(points), len(order)), dtype=np.intp)
        for m in order:
            size = self.chains.sizes[m]
            kmeans = KMeans(moving_average(points, reach), weights, size)
            tries = [
                (cluster(kmeans, "kmeans", rng), kmeans.inertia()) for _ in range(min(2 * size, 8))
            ]
            states[:, m] = labels = min(tries, key=lambda pair: pair[1])[0]
            members = (labels == np.arange(size)[:, None]) * weights
            totals = members.sum(axis=1, keepdims=True)
            points = points - ratio(members @ points, totals, np.zeros(1))[labels]
        return states

    def factorize(self, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A joint state for each cluster, by swaps that make the chains' own steps more likely."""
        K, sizes = self.family.n_components_, self.chains.sizes
        steps = np.bincount(labels[:-1] * K + labels[1:], self.step_weights(), K * K).reshape(K, K)
        states, edges = chain_states(np.arange(K), sizes), offsets_of(list(sizes))
        flags = np.eye(edges[-1])[states + edges[:-1]].sum(axis=1)
        chain = np.arange(len(sizes)).repeat(sizes)
        pairs = np.array([(0, 0), *combinations(range(K), 2)])
        place = rng.permutation(K)
        for _ in range(2 * K):
            trials, each = np.tile(place, (len(pairs), 1)), np.arange(len(pairs))[:, None]
            trials[each, pairs] = place[pairs[:, ::-1]]
            counts = (
                flags[trials].swapaxes(1, 2) @ steps @ flags[trials] * (chain[:, None] == chain)
            )
            totals = counts.sum(axis=2)
            scores = xlogy(counts, counts).sum(axis=(1, 2)) - xlogy(totals, totals).sum(axis=1)
            if scores.max() <= scores[0] + 1e-9 * steps.sum():
                break
            place = trials[scores.argmax()]
        return states[place[labels]]


class CoupledProblem(FactoredProblem):
    def starts(self, rng: np.random.Generator) -> list[Run]:
        """Each chain starts as a plain HMM of its own columns would."""
        family: Any = self.family._copy()
        rows = self.at_hand()
        tables, shapes = dict(self.tables), self.chains.shapes("transmat")
        for m, (member, name) in enumerate(zip(family.families_.values(), shapes)):
            run = find_starts(rows.alone(m, member.family_), "auto", rng)[0]
            member.family_, parents = run.family, self.chains.parents[m]
            member._soften()
            if name not in self.given and m in parents:
                own = run.tables["transmat"].reshape(*own_axis(parents, m, shapes[name]), -1)
                tables[name] = 0.9 * own + 0.1 * tables[name]
        return [Run(family, tables)]

    def alone(self, m: int, family: Any) -> ChainProblem:
        """Chain m by itself. Any given transitions are averaged over the other chains."""
        size, parents = self.chains.sizes[m], self.chains.parents[m]
        tables = {name: self.tables[f"{name}[{m}]"] for name in ("startprob", "transmat")}
        others = tuple(axis for axis, parent in enumerate(parents) if parent != m)
        tables["transmat"] = tables["transmat"].mean(axis=others) + np.zeros((size, size))
        given = [name for name in tables if f"{name}[{m}]" in self.given]
        known = None if self.codes is None else self.codes[:, m].copy()
        return ChainProblem(
            part_of(self.data, m),
            family,
            tables,
            given,
            (),
            self.workers,
            self.sequences,
            self.weights,
            self.powers,
            known=known if known is not None and known.max() >= 0 else None,
        )


def own_axis(parents: Sequence[int], m: int, shape: tuple[int, ...]) -> list[int]:
    return [size if parent == m else 1 for parent, size in zip(parents, shape)]


def whiten(points: np.ndarray, weights: np.ndarray, most: int) -> np.ndarray:
    """The leading principal components of centred points, each with unit variance.

    Independent chains are at right angles there, and the tightest clusters are those of one chain.
    """
    _, spreads, axes = np.linalg.svd(points * np.sqrt(weights)[:, None], full_matrices=False)
    live = min(most, np.count_nonzero(spreads > 1e-6 * spreads[0]))
    return points @ (axes[:live].T / spreads[:live]) * weights.sum() ** 0.5 if live else points
