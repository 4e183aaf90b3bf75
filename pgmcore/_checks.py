"""Checks of arguments. Each returns the clean value, or raises a ValueError that names it."""

from __future__ import annotations

from collections.abc import Collection, Iterator, KeysView, Set
from numbers import Real
from typing import Any, TypeAlias, TypeGuard

import numpy as np
from numpy.typing import ArrayLike

from pgmcore._kernels.columns import LARGEST
from pgmcore._kernels.small import extremes, worst_sum
from pgmcore.exceptions import IntractableError

Seed: TypeAlias = "int | np.random.Generator | np.random.RandomState | None"
Shape: TypeAlias = tuple[int | None, ...]

SUM_TOLERANCE = 1e-5
MOST_COUNT = 2**40  # more than any memory holds or any loop finishes, and far from overflow


def is_whole(value: object) -> TypeGuard[int]:
    return isinstance(value, int | np.integer) and not isinstance(value, bool)


def check_integer(name: str, value: Any, least: int, most: int | None = MOST_COUNT) -> int:
    if not is_whole(value) or value < least:
        raise ValueError(f"{name} must be an integer of at least {least}; got {value!r}.")
    if most is not None and value > most:
        raise ValueError(f"{name} must be at most {most:,}; got {value:,}.")
    return int(value)


def check_real(name: str, value: Any, least: float = 0.0, below: float = np.inf) -> float:
    if not isinstance(value, Real) or not least <= float(value) < below:
        raise ValueError(f"{name} must be a number in [{least:g}, {below:g}); got {value!r}.")
    return float(value)


def is_auto(value: object) -> bool:
    return isinstance(value, str) and value == "auto"


def check_choice(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")
    return value


def check_ordered(name: str, value: Any) -> Any:
    """Refuse a set, whose order can change between runs, and an iterator, which gets used up."""
    if isinstance(value, Set | Iterator) and not isinstance(value, KeysView):
        raise ValueError(f"{name} must be a list; got a {type(value).__name__}.")
    return value


def locate(name: str, values: np.ndarray, wrong: np.ndarray) -> str:
    """Describe the first wrong entry, as in `transmat[1, 0] is -0.5`."""
    index = np.unravel_index(np.argmax(wrong), wrong.shape)
    subscript = f"[{', '.join(map(str, index))}]" if index else ""
    return f"{name}{subscript} is {values[index]:.10g}"


def check_rectangular(name: str, value: ArrayLike) -> np.ndarray:
    """An array of any type."""
    try:
        return np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} must have rows of the same length: {error}") from None


def check_shape(name: str, value: ArrayLike, shape: Shape | None) -> np.ndarray:
    """A new float array. `None` in `shape` is any positive length."""
    if not isinstance(value, np.ndarray) and hasattr(value, "toarray"):  # SciPy's sparse
        value = value.toarray()
    try:
        array = np.array(value, dtype=np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from None
    if shape is not None and array.shape != shape:
        fits = (
            size == wanted or (wanted is None and size) for size, wanted in zip(array.shape, shape)
        )
        if array.ndim != len(shape) or not all(fits):
            expected = str(shape).replace("None", "any")
            raise ValueError(f"{name} must have shape {expected}; got {array.shape}.")
    return array


def check_finite(name: str, value: ArrayLike, shape: Shape | None) -> np.ndarray:
    array = check_shape(name, value, shape)
    least, greatest = extremes(array)
    if not (-np.inf < least and greatest < np.inf):
        raise ValueError(f"{name} must be finite, but {locate(name, array, ~np.isfinite(array))}.")
    return array


def check_squarable(name: str, value: ArrayLike, shape: Shape | None) -> np.ndarray:
    array = check_finite(name, value, shape)
    if (huge := abs(array) > LARGEST).any():
        raise ValueError(
            f"{name} must be within {LARGEST:g} of 0, but {locate(name, array, huge)}."
        )
    return array


def check_non_negative(name: str, value: ArrayLike, shape: Shape | None) -> np.ndarray:
    array = check_finite(name, value, shape)
    if extremes(array)[0] < 0:
        raise ValueError(f"{name} must not be negative, but {locate(name, array, array < 0)}.")
    return array


def check_probabilities(name: str, value: ArrayLike, shape: Shape) -> np.ndarray:
    """Distributions along the last axis. A sum that is off by more than rounding is rescaled."""
    array = check_non_negative(name, value, shape)
    if array.size and worst_sum(array.reshape(-1, array.shape[-1])) <= 1e-14:
        return array
    sums = array.sum(axis=-1)
    if (wrong := abs(sums - 1) > SUM_TOLERANCE).any():
        raise ValueError(f"{name} must sum to 1, but the sum of {locate(name, sums, wrong)}.")
    return array / sums[..., None]


def check_log_potentials(name: str, value: ArrayLike, shape: Shape | None) -> np.ndarray:
    """Logarithms: -inf is a zero, but NaN, +inf and sizes that would overflow a sum are refused."""
    array = check_shape(name, value, shape)
    allowed = (abs(array) < 1e290) | (array == -np.inf)
    if not allowed.all():
        raise ValueError(
            f"{name} must be -inf or within 1e290 of 0, but {locate(name, array, ~allowed)}."
        )
    return array


def check_indices(name: str, value: ArrayLike, low: int, high: int) -> np.ndarray:
    """Whole numbers from `low` to `high`, as an intp array."""
    array = check_rectangular(name, value)
    if array.dtype.kind not in "iu":
        array = check_finite(name, array, None)
        if (array % 1).any():
            raise ValueError(f"{name} must be whole, but {locate(name, array, array % 1 != 0)}.")
    if array.size and (array.min() < low or array.max() > high):
        place = locate(name, array, (array < low) | (array > high))
        raise ValueError(f"{name} must be from {low} to {high}, but {place}.")
    return array.astype(np.intp, copy=False)


def check_sample_weight(value: ArrayLike | None, n: int, unit: str = "row") -> np.ndarray | None:
    if value is None:
        return None
    weights = check_non_negative("sample_weight", value, None)
    if weights.ndim == 0:
        weights = np.full(n, weights)
    if weights.shape != (n,):
        raise ValueError(
            f"sample_weight needs one weight for each {unit}, so shape ({n},); got {weights.shape}."
        )
    if not weights.any():
        raise ValueError("Sample weights must contain at least one non-zero number.")
    return weights


def check_random_state(seed: Seed) -> np.random.Generator:
    """A generator. As in scikit-learn, `None` follows NumPy's global seed."""
    if seed is None:
        return np.random.default_rng(np.random.randint(2**31, size=4))  # noqa: NPY002
    if isinstance(seed, np.random.RandomState):
        return np.random.default_rng(seed.randint(2**31, size=4))
    if isinstance(seed, np.random.Generator):
        return seed
    return np.random.default_rng(check_integer("random_state", seed, 0, None))


def check_labels(labels: ArrayLike, n_rows: int, K: int) -> np.ndarray | None:
    known = check_indices("labels", labels, -1, K - 1)
    if known.shape != (n_rows,):
        raise ValueError(f"labels needs one for each row, so shape ({n_rows},); got {known.shape}.")
    return known.astype(np.int32) if known.max() >= 0 else None


def require_room(size: float, what: str, way_out: str, most: float = 5 * 10**8) -> None:
    """Refuse an array before it is allocated."""
    if size > most:
        raise IntractableError(
            f"{what} would hold {size:,.15g} numbers; the limit is {most:,.0f}. {way_out}"
        )
