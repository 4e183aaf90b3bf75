"""The joint distribution of linear Gaussian nodes, and what follows from seeing some of them.

A covariance matrix loses a small variance that is added to a large one. Each node's own equation
keeps it: `whitener @ (x - means)` is standard normal. Conditioning is then weighted least squares,
by QR with sorted rows and pivoted columns, which is stable for any weights (Cox and Higham, 1998).
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.linalg import qr, solve_triangular

from pgmcore._table import Table
from pgmcore.families import Gaussian
from pgmcore.network._groups import groups_of

STIFF = 1e3  # a ratio of standard deviations, at which covariances have lost six digits


class Conditional(NamedTuple):
    """For rows with the same gaps. `root.T @ root` is the precision of the `hidden` nodes."""

    log_densities: np.ndarray
    means: np.ndarray
    hidden: np.ndarray
    root: np.ndarray

    def spread(self, noise: np.ndarray) -> np.ndarray:
        """Standard normal columns as the hidden nodes' deviations."""
        return solve_triangular(self.root, noise, check_finite=False) if noise.size else noise

    def variances(self) -> np.ndarray:
        variances = np.zeros(self.means.shape[1])
        variances[self.hidden] = (self.spread(np.eye(len(self.hidden))) ** 2).sum(axis=1)
        return variances


@dataclass
class Joint:
    """`loadings` is the inverse of `whitener`."""

    means: np.ndarray
    whitener: np.ndarray
    loadings: np.ndarray

    @cached_property
    def family(self) -> Gaussian:
        return Gaussian.from_params(self.means[None], (self.loadings @ self.loadings.T)[None])

    @cached_property
    def scales(self) -> np.ndarray:
        return np.linalg.norm(self.loadings, axis=1)

    def given(self, rows: np.ndarray) -> Conditional:
        gaps = np.isnan(rows[0])
        hidden, deviations = np.flatnonzero(gaps), np.where(gaps, 0, rows - self.means)
        design = self.whitener[:, hidden] * self.scales[hidden]
        order = np.argsort(-abs(design).max(axis=1, initial=0), kind="stable")
        residuals, root = self.whitener[order] @ deviations.T, np.zeros((0, 0))
        means = np.where(gaps, self.means, rows)
        if n := len(hidden):
            rotation, root, pivots = qr(design[order], pivoting=True, check_finite=False)
            hidden, residuals = hidden[pivots], rotation.T @ residuals
            root = root[:n] / self.scales[hidden]
            means[:, hidden] -= solve_triangular(root, residuals[:n], check_finite=False).T
        volume = np.log(self.whitener.diagonal()).sum() - np.log(abs(root.diagonal())).sum()
        logs = volume - 0.5 * (residuals[n:] ** 2 + np.log(2 * np.pi)).sum(axis=0)
        return Conditional(logs * (n < len(gaps)), means, hidden, root)

    def moments(self, row: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each node's mean and variance, given those that the row has."""
        conditional = self.given(row[None])
        return conditional.means[0], conditional.variances()

    def log_densities(self, rows: np.ndarray) -> np.ndarray:
        if self.suits_family(rows):
            return self.family.log_density(rows)[:, 0]
        logs = np.empty(len(rows))
        for own, conditional in self.by_gaps(rows):
            logs[own] = conditional.log_densities
        return logs

    def complete(self, rows: np.ndarray, rng: np.random.Generator | None) -> np.ndarray:
        """The rows with draws in their gaps, or else with means."""
        if not self.suits_family(rows):
            filled = np.empty_like(rows)
            for own, conditional in self.by_gaps(rows):
                if rng is not None:
                    noise = rng.standard_normal((len(conditional.hidden), len(own)))
                    conditional.means[:, conditional.hidden] += conditional.spread(noise).T
                filled[own] = conditional.means
        elif rng is None:
            filled = self.family._moments_given(Table(rows), 0)[0]
        else:
            filled = self.family._draw_given(Table(rows), np.zeros(len(rows), np.intp), rng)
        return np.where(np.isnan(rows), filled, rows)

    def suits_family(self, rows: np.ndarray) -> bool:
        """Its kernel is quicker for rows whose gaps differ, but works on the covariance."""
        gaps = np.isnan(rows)
        return bool((gaps != gaps[0]).any() and abs(self.whitener * self.scales).max() < STIFF)

    def by_gaps(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, Conditional]]:
        for own in groups_of(np.packbits(np.isnan(rows), axis=1)):
            yield own, self.given(rows[own])


@dataclass
class SparseJoint:
    """The same for a large network, as a Gaussian field, with no matrix of all pairs."""

    field: Any

    @classmethod
    def of(cls, means: np.ndarray, whitener: Any) -> Self | None:
        """None if the network is so stiff that its precision has too few digits."""
        from pgmcore.mrf import GaussianMRF

        with suppress(ValueError):
            field = GaussianMRF.from_params(
                precision=(precision := whitener.T @ whitener), mean=means
            )
            if (field.variances_ * precision.diagonal()).max() < STIFF**2:
                return cls(field)
        return None

    def moments(self, row: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        means, variances = self.field.impute(row[None], return_variance=True)
        return means[0], variances[0]

    def log_densities(self, rows: np.ndarray) -> np.ndarray:
        if is_one_case(rows):
            return self.field.score_samples(rows[:1]).repeat(len(rows))
        return self.field.score_samples(rows)

    def complete(self, rows: np.ndarray, rng: np.random.Generator | None) -> np.ndarray:
        if rng is None:
            return self.field.impute(rows)
        if not is_one_case(rows):
            return self.field.sample_missing(rows, random_state=rng)
        filled, given = rows.copy(), self.field.condition(dict(enumerate(rows[0].tolist())))
        filled[:, np.isnan(rows[0])] = given.sample(len(rows), random_state=rng)
        return filled


def is_one_case(rows: np.ndarray) -> bool:
    return np.array_equal(rows, np.broadcast_to(rows[0], rows.shape), equal_nan=True)
