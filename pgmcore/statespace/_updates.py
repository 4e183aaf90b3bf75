"""The M-step: one regression for each equation, in which any entries may be fixed."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from pgmcore._arrays import offsets_of
from pgmcore._checks import locate
from pgmcore.statespace._system import System, pseudo_inverse, symmetric

FIRM = 1e-10  # the correlation-scale variance that stands for none in a weighted regression
RESOLVED = 1e-13  # the least share of a variance that a correlation can leave unexplained


@dataclass(frozen=True)
class Equation:
    """The names of its coefficients, in the order of the regressors, and of its noise."""

    coefficients: tuple[str, ...]
    noise: str


EQUATIONS = (
    Equation(("transition", "transition_input", "transition_offset"), "transition_cov"),
    Equation(("observation", "observation_input", "observation_offset"), "observation_cov"),
    Equation(("initial_mean",), "initial_cov"),
)


class Regression:
    """An equation, and which of its entries are free. `floor` is each variance's least value."""

    def __init__(
        self, equation: Equation, start: System, free: Mapping[str, np.ndarray], floor: np.ndarray
    ) -> None:
        self.equation, self.floor = equation, floor
        self.free = np.column_stack([free[name] for name in equation.coefficients])
        widths = [free[name].size // len(self.free) for name in equation.coefficients]
        self.columns = [slice(*pair) for pair in pairwise(offsets_of(widths))]
        self.free_noise = free[equation.noise]
        self.is_needed = bool(self.free.any() or self.free_noise.any())
        self.size = sum(self.free.shape)
        self.moving = self.free.any(axis=1)
        # The rows that share their free regressors: their cells, and the regressors.
        masks = {own.tobytes(): own for own in self.free[self.moving]}.values()
        self.groups = [(np.ix_((self.free == own).all(axis=1), own), own) for own in masks]
        # Regressors can be centred only if a free offset takes up the difference.
        self.centre = start.initial_mean * self.free[self.moving, -1].all()
        if not start.varies(equation.noise):
            check_blocks(equation.noise, self.free_noise, getattr(start, equation.noise))
        elif self.free.any():
            names = ", ".join(name for name in equation.coefficients if free[name].any())
            raise ValueError(f"{equation.noise} varies in time, so {names} must be in fixed.")

    def update(self, system: System, moments: np.ndarray) -> dict[str, np.ndarray]:
        """The new values of the parameters that have free entries."""
        d, count = len(self.free), moments[-1, -1]
        if count == 0:
            return {}
        noise, new = getattr(system, self.equation.noise), {}
        change = np.zeros(self.free.shape)
        if self.moving.any():
            change = self.solve(moments[:d, d:], moments[d:, d:], noise)
        if self.free_noise.any():
            residual = np.hstack([np.eye(d), -change])
            fitted = self.repair(residual @ moments @ residual.T / count)
            new[self.equation.noise] = np.where(self.free_noise, fitted, noise)
        return new | self.moved(system, change)

    def moved(self, system: System, change: np.ndarray) -> dict[str, np.ndarray]:
        """The coefficients after a change in those of the centred regressors."""
        parts = [change[:, own] for own in self.columns]
        if len(parts) > 1:
            parts[-1] = parts[-1] - parts[0] @ self.centre[:, None]
        return {
            name: getattr(system, name) + part.reshape(getattr(system, name).shape)
            for name, part in zip(self.equation.coefficients, parts)
            if np.count_nonzero(part)
        }

    def solve(self, cross: np.ndarray, gram: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """Least squares row by row, unless correlated noise ties rows with other regressors."""
        change = np.zeros(self.free.shape)
        tied = (noise != 0) & ~np.eye(len(noise), dtype=bool)
        if not (tied & (self.free[:, None] != self.free).any(axis=2)).any():
            for cells, mask in self.groups:
                change[cells] = cross[cells] @ pseudo_inverse(gram[np.ix_(mask, mask)])
            return change
        precision = pseudo_inverse(noise, FIRM)
        rows, columns = self.free.nonzero()
        normal = precision[np.ix_(rows, rows)] * gram[np.ix_(columns, columns)]
        change[self.free] = pseudo_inverse(normal) @ (precision @ cross)[self.free]
        return change

    def repair(self, covariance: np.ndarray) -> np.ndarray:
        """The free blocks, with no eigenvalue below the floor. A floor of zero keeps a zero."""
        covariance = symmetric(covariance) * self.free_noise
        least = self.floor * self.free_noise.diagonal()
        least = np.maximum(least, RESOLVED * covariance.diagonal() * (least > 0))
        covariance *= np.outer(least > 0, least > 0)
        excess = covariance - np.diag(least)
        scales = np.sqrt(np.maximum(abs(excess.diagonal()), least) + (least == 0))
        values, vectors = np.linalg.eigh(excess / np.outer(scales, scales))
        if values[0] >= 0:
            return covariance
        root = (scales * (least > 0))[:, None] * vectors * np.sqrt(np.maximum(values, 0))
        return root @ root.T + np.diag(least)


def check_blocks(name: str, free: np.ndarray, start: np.ndarray) -> None:
    """A covariance has a closed-form update only in blocks that are independent of the rest."""
    touched = free.any(axis=1, keepdims=True)
    closed = (free.astype(float) @ free.T > 0) | free.T
    if (wrong := closed & ~free).any() or (wrong := (start != 0) & ~free & touched).any():
        raise ValueError(
            f"The free entries of {name} must form whole symmetric blocks, with zeros beside "
            f"them, but {locate(name, start, wrong)} and is fixed."
        )
