"""Fields on the pixels of an image or the voxels of a volume."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pgmcore._checks import (
    check_finite,
    check_integer,
    check_log_potentials,
    check_real,
    check_shape,
    locate,
    require_room,
)
from pgmcore.graph import FactorGraph
from pgmcore.graph._factor_graph import MOST_STATES, Batch

MOST_CELLS = 5e8  # in all tables: 4 GB


class Direction(NamedTuple):
    """The edges that join `image[first]` to `image[second]`, and their place among all edges."""

    first: tuple[slice, ...]
    second: tuple[slice, ...]
    step: tuple[int, ...]
    shape: tuple[int, ...]
    edges: slice


def grid(
    unary: ArrayLike,
    pairwise: ArrayLike = 1.0,
    *,
    image: ArrayLike | None = None,
    contrast: float = 1.0,
    diagonal: bool = False,
    spacing: ArrayLike | None = None,
    levels: int | None = 256,
) -> FactorGraph:
    """A factor graph with a variable for each pixel, in the order of `ravel`.

    Neighbours i and j have the log-potentials `pairwise` times the weight

        (1 - contrast + contrast * exp(-d / (2 * mean d))) / length

    where d is the squared distance between `image[i]` and `image[j]` (Boykov and Jolly, 2001).

    Parameters
    ----------
    unary : array-like of shape (height, width, n_states) or (depth, height, width, n_states)
        Each pixel's log-potentials.
    pairwise : float or array-like of shape (n_states, n_states)
        What neighbours lose by differing (the Potts model), or a table of log-potentials whose
        rows are the earlier pixel. A cell of -inf stays so at any weight.
    image : array-like, optional
        The grid's shape, and perhaps a last axis of channels. Edges are weaker where it changes.
        NaN is missing, and shows no change.
    contrast : float
        The share of an edge's weight that a change in `image` can take away, from 0 to 1.
    diagonal : bool
        Join each pixel to 8 neighbours, not 4, or each voxel to 26, not 6.
    spacing : array-like with a length for each axis, optional
        The sides of a pixel. Lengths are measured in the shortest.
    levels : int or None
        The exponential is rounded to this many levels, so that edges share their tables. With
        None it is exact, and each edge has its own.
    """
    unary = check_log_potentials("unary", unary, None)
    if unary.ndim not in (3, 4) or not unary.size:
        raise ValueError(
            "unary must have shape (height, width, n_states) or (depth, height, width, n_states); "
            f"got {unary.shape}."
        )
    shape, K = unary.shape[:-1], unary.shape[-1]
    table = check_pairwise(pairwise, K)
    contrast = check_contrast(contrast)
    if levels is not None:
        levels = check_integer("levels", levels, 2, 2**16)
    pixels = None if image is None else check_image(image, shape)
    directions = list(find_directions(shape, bool(diagonal)))
    n_edges = directions[-1].edges.stop
    if max(n_edges, unary.size) > MOST_STATES:
        raise ValueError(f"A grid may have at most {MOST_STATES:,} edges, and as many states.")

    lengths = find_lengths(directions, spacing)
    kinds, kind_of = np.unique(lengths, return_inverse=True)
    counts = [prod(own.shape) for own in directions]
    if pixels is None or not contrast or not n_edges:
        weights, which = 1 / kinds, kind_of.repeat(counts) if len(kinds) > 1 else None
    elif levels is None:
        weights = 1 - contrast + contrast * likeness(pixels, directions)
        weights, which = weights / np.repeat(lengths, counts), None
    else:
        weights = np.outer(1 / kinds, np.linspace(1 - contrast, 1, levels)).ravel()
        alike = likeness(pixels, directions)
        which = np.rint(np.multiply(alike, levels - 1, out=alike), out=alike).astype(np.int32)
        for own, kind in zip(directions, kind_of.tolist()):
            which[own.edges] += kind * levels
    batch = Batch.of(find_edges(shape, directions), scale(table, weights), which)
    return FactorGraph._of_batch(unary.reshape(-1, K), batch)


def check_pairwise(pairwise: ArrayLike, K: int) -> np.ndarray:
    table = check_shape("pairwise", pairwise, None)
    if not table.ndim:
        require_tables_fit(1, K)
        table = np.where(np.eye(K, dtype=bool), 0.0, -table)
    return check_log_potentials("pairwise", table, (K, K))


def check_contrast(contrast: float) -> float:
    if check_real("contrast", contrast) > 1:
        raise ValueError(f"contrast must be from 0 to 1; got {contrast!r}.")
    return float(contrast)


def unmask(values: Any) -> Any:
    """Masked cells as NaN."""
    return np.ma.filled(values.astype(float), np.nan) if np.ma.isMaskedArray(values) else values


def check_image(image: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    """A new array with a last axis of channels, whose largest value has size at most 1."""
    pixels = check_shape("image", unmask(image), None)
    if shape not in (pixels.shape, pixels.shape[:-1]) or not pixels.size:
        raise ValueError(
            f"image must have shape {shape}, and perhaps a last axis of channels; "
            f"got {pixels.shape}."
        )
    if (infinite := np.isinf(pixels)).any():
        raise ValueError(f"image must be finite or NaN, but {locate('image', pixels, infinite)}.")
    _, exponent = np.frexp(np.fmax.reduce(abs(pixels), axis=None, initial=0))
    return np.ldexp(pixels, -exponent, out=pixels).reshape(*shape, -1)


def find_directions(shape: tuple[int, ...], diagonal: bool) -> Iterator[Direction]:
    start = 0
    for step in product((-1, 0, 1), repeat=len(shape)):
        if step > (0,) * len(shape) and (diagonal or np.count_nonzero(step) == 1):
            first = tuple(slice(max(-s, 0), n - max(s, 0)) for s, n in zip(step, shape))
            second = tuple(slice(max(s, 0), n - max(-s, 0)) for s, n in zip(step, shape))
            own = tuple(n - abs(s) for s, n in zip(step, shape))
            yield Direction(first, second, step, own, slice(start, start := start + prod(own)))


def find_lengths(directions: list[Direction], spacing: ArrayLike | None) -> np.ndarray:
    steps = np.array([own.step for own in directions])
    sides = check_finite(
        "spacing", np.ones(steps.shape[1]) if spacing is None else spacing, steps[0].shape
    )
    if sides.min() <= 0:
        raise ValueError(f"spacing must be positive, but {locate('spacing', sides, sides <= 0)}.")
    return np.linalg.norm(steps * sides / sides.min(), axis=1)


def find_edges(shape: tuple[int, ...], directions: list[Direction]) -> np.ndarray:
    numbers = np.arange(prod(shape), dtype=np.int32).reshape(shape)
    edges = np.empty((directions[-1].edges.stop, 2), np.int32)
    for own in directions:
        pairs = edges[own.edges].reshape(*own.shape, 2)
        pairs[..., 0], pairs[..., 1] = numbers[own.first], numbers[own.second]
    return edges


def likeness(pixels: np.ndarray, directions: list[Direction]) -> np.ndarray:
    """exp(-d / (2 * mean d)) for each edge. The mean is over what is present, in each channel."""
    distances, mean = np.zeros(directions[-1].edges.stop), 0.0
    for channel in np.moveaxis(pixels, -1, 0):
        total, count = 0.0, 0
        for own in directions:
            squares = np.square(channel[own.first] - channel[own.second]).ravel()
            squares[missing := np.isnan(squares)] = 0
            total, count = total + squares.sum(), count + len(squares) - int(missing.sum())
            distances[own.edges] += squares
        mean += total / max(count, 1)
    distances /= -2 * (mean or 1)
    return np.exp(distances, out=distances)


def require_tables_fit(n_tables: int, K: int) -> None:
    what = f"{n_tables:,} tables of {K} by {K}"
    require_room(n_tables * K * K, what, "Use fewer levels, or fewer states.", MOST_CELLS)


def scale(table: np.ndarray, weights: np.ndarray) -> np.ndarray:
    require_tables_fit(len(weights), len(table))
    forbidden = table == -np.inf
    tables = np.multiply.outer(weights, np.where(forbidden, 0, table))
    tables[:, forbidden] = -np.inf
    return tables
