"""The parameters of a linear Gaussian state-space model, and their checks."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pgmcore._checks import check_finite, check_shape, locate

# Each parameter's axes: n states, p columns, k inputs.
AXES = {
    "transition": "nn",
    "transition_cov": "nn",
    "transition_input": "nk",
    "transition_offset": "n",
    "observation": "pn",
    "observation_cov": "pp",
    "observation_input": "pk",
    "observation_offset": "p",
    "initial_mean": "n",
    "initial_cov": "nn",
}
# Both are on the scale of correlations.
FORGIVEN = 1e-8  # asymmetry, or a negative eigenvalue
ROUNDING = 1e-15  # an eigenvalue that is zero, for each row of the matrix


class Belief(NamedTuple):
    """The state that a filter starts from: at step 0, or just before a later `step`."""

    mean: np.ndarray
    root: np.ndarray  # the covariance is root.T @ root
    flat: np.ndarray  # marks the rows of `root` that are scaled up without bound
    step: int


@dataclass(frozen=True, eq=False)
class System:
    """Checked parameters. One that varies has a further first axis, for the step."""

    transition: np.ndarray
    transition_cov: np.ndarray
    transition_input: np.ndarray
    transition_offset: np.ndarray
    observation: np.ndarray
    observation_cov: np.ndarray
    observation_input: np.ndarray
    observation_offset: np.ndarray
    initial_mean: np.ndarray
    initial_cov: np.ndarray
    diffuse: np.ndarray

    @property
    def n_states(self) -> int:
        return len(self.initial_mean)

    @property
    def n_columns(self) -> int:
        return self.observation.shape[-2]

    @property
    def n_inputs(self) -> int:
        return self.transition_input.shape[-1]

    def values(self) -> dict[str, np.ndarray]:
        return {own.name: getattr(self, own.name) for own in fields(self)}

    def varies(self, name: str) -> bool:
        return getattr(self, name).ndim > len(AXES[name])

    def at(self, name: str, steps: np.ndarray | int) -> np.ndarray:
        """A parameter at each of these steps, or just once if it does not vary."""
        return getattr(self, name)[steps] if self.varies(name) else getattr(self, name)

    def require_steps(self, needed: int) -> None:
        for name in AXES:
            if self.varies(name) and (given := len(getattr(self, name))) < needed:
                raise ValueError(f"{name} is given for {given} steps, but {needed} are needed.")

    def shift(self, equation: str, steps: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        """The offset of the "transition" or "observation" at these rows, with the inputs' part."""
        offset = self.at(f"{equation}_offset", steps)
        return (
            offset + apply(self.at(f"{equation}_input", steps), inputs) if inputs.size else offset
        )

    def predict(self, states: np.ndarray, steps: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        """The mean of each row, given its state."""
        seen = apply(self.at("observation", steps), states)
        return seen + self.shift("observation", steps, inputs)

    @cached_property
    def matrices(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, bool]:
        """The first arguments of the kernel."""
        noise, is_singular = square_root(self.observation_cov)
        A, Q, C, R = (
            np.ascontiguousarray(transposed(own if own.ndim == 3 else own[None]))
            for own in (
                self.transition,
                square_root(self.transition_cov)[0],
                self.observation,
                noise,
            )
        )
        return A, Q, C, R, is_singular

    @cached_property
    def start(self) -> Belief:
        root, known = np.eye(self.n_states), (~self.diffuse).nonzero()[0]
        if len(known):
            cells = known[:, None], known
            root[cells] = square_root(self.initial_cov[cells])[0].T
        return Belief(self.initial_mean, root, self.diffuse.astype(np.uint8), 0)

    def _log_prior(self) -> float:
        return 0.0


def transposed(matrices: np.ndarray) -> np.ndarray:
    return matrices.swapaxes(-1, -2)


def apply(matrix: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The matrix times each row. It may be a matrix for each."""
    return rows @ matrix.T if matrix.ndim == 2 else np.einsum("tij,...tj->...ti", matrix, rows)


def symmetric(matrix: np.ndarray) -> np.ndarray:
    return matrix / 2 + transposed(matrix) / 2


def is_diagonal(matrix: np.ndarray) -> bool:
    """False for a stack of matrices."""
    return matrix.ndim == 2 and np.count_nonzero(matrix) == np.count_nonzero(matrix.diagonal())


def spectrum(covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Standard deviations, and the eigenvalues and vectors of the correlations: free of units."""
    deviations = np.sqrt(np.maximum(covariance.diagonal(0, -2, -1), 0))
    scales = np.where(deviations > 0, deviations, 1)
    values, vectors = np.linalg.eigh(covariance / scales[..., None] / scales[..., None, :])
    values[abs(values) <= ROUNDING * values.shape[-1] * values[..., -1:]] = 0
    return deviations, values, vectors


def square_root(covariance: np.ndarray) -> tuple[np.ndarray, bool]:
    """L for which L L' is the covariance, and whether that is singular."""
    if is_diagonal(covariance):
        root = np.sqrt(np.maximum(covariance, 0))
        return root, int(np.count_nonzero(root)) < len(root)
    deviations, values, vectors = spectrum(covariance)
    root = deviations[..., None] * vectors * np.sqrt(np.maximum(values, 0))[..., None, :]
    return root, bool((values <= 0).any())


def inverse_root(covariance: np.ndarray, least: float = 0.0) -> np.ndarray:
    """W for which W W' is a generalised inverse, once eigenvalues are raised to `least`."""
    deviations, values, vectors = spectrum(covariance)
    vectors = vectors / np.where(deviations > 0, deviations, np.inf)[..., None]
    values = np.maximum(values, least)
    return vectors / np.sqrt(np.where(values > 0, values, np.inf))[..., None, :]


def pseudo_inverse(covariance: np.ndarray, least: float = 0.0) -> np.ndarray:
    if is_diagonal(covariance):
        return 1 / np.where(covariance > 0, covariance, np.inf)
    root = inverse_root(covariance, least)
    return root @ transposed(root)


def check_covariance(name: str, matrix: np.ndarray) -> np.ndarray:
    """One square matrix or a stack of them, made exactly symmetric."""
    problem = f"{name} must be positive semi-definite, but"
    if (negative := (matrix < 0) & np.eye(matrix.shape[-1], dtype=bool)).any():
        raise ValueError(f"{problem} {locate(name, matrix, negative)}.")
    deviations = np.sqrt(matrix.diagonal(0, -2, -1))
    most = deviations[..., None] * deviations[..., None, :]
    if (uneven := abs(matrix - transposed(matrix)) > FORGIVEN * most).any():
        raise ValueError(f"{name} must be symmetric, but {locate(name, matrix, uneven)}.")
    if (large := abs(matrix) > (1 + FORGIVEN) * most).any():
        raise ValueError(f"{problem} {locate(name, matrix, large)}, more than its variances allow.")
    matrix = symmetric(matrix)
    least = spectrum(matrix)[1][..., 0]
    if least.min() < -FORGIVEN:
        place = f" at step {least.argmin()}" if matrix.ndim == 3 else ""
        raise ValueError(f"{problem} its correlations{place} have eigenvalue {least.min():.3g}.")
    return matrix


def check_parameters(
    given: Mapping[str, Any], sizes: dict[str, int], suffix: str = ""
) -> dict[str, np.ndarray]:
    """Those that are not None. `sizes` gains each axis from the first that has it."""
    checked = {}
    for name, axes in AXES.items():
        if given.get(name) is None:
            continue
        label = name + suffix
        value = check_finite(label, given[name], None)
        if value.ndim == 0:
            value = value.reshape((1,) * len(axes))
        varies = value.ndim == len(axes) + 1 and not name.startswith("initial")
        if value.ndim == len(axes) + varies:
            for axis, size in zip(axes, value.shape[varies:]):
                if size or axis == "k":
                    sizes.setdefault(axis, size)
        value = check_shape(label, value, (None,) * varies + tuple(map(sizes.get, axes)))
        checked[name] = check_covariance(label, value) if name.endswith("_cov") else value
    return checked


def check_mask(name: str, value: Any, shape: tuple[int, ...]) -> np.ndarray:
    mask = np.asarray(value)
    if mask.dtype != bool or mask.shape not in ((), shape):
        raise ValueError(
            f"{name} must be True, False or booleans of shape {shape}; "
            f"got {mask.dtype} of shape {mask.shape}."
        )
    return np.full(shape, mask)


def make_system(
    given: Mapping[str, Any], sizes: Mapping[str, int] | None = None, suffix: str = ""
) -> System:
    """A checked system. What may be left out is zero."""
    found = dict(sizes or {})
    checked = check_parameters(given, found, suffix)
    for name in ("transition", "transition_cov", "observation", "observation_cov"):
        if name not in checked:
            raise ValueError(f"{name}{suffix} must be an array of numbers; got None.")
    diffuse = check_mask("diffuse", given.get("diffuse", False), (found["n"],))
    if "initial_cov" not in checked and not diffuse.all():
        raise ValueError("Give initial_cov, or diffuse=True for a start that is wholly unknown.")
    zeros = {name: np.zeros([found.get(axis, 0) for axis in axes]) for name, axes in AXES.items()}
    return System(**zeros | checked, diffuse=diffuse)
