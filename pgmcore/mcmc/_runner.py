"""The one runner: warm-up, chains, seeds and the trace."""

from __future__ import annotations

from collections.abc import Callable
from time import perf_counter

import numpy as np
from numpy.typing import ArrayLike
from scipy import LowLevelCallable

from pgmcore._checks import Seed, check_finite, check_integer, check_random_state
from pgmcore._kernels.metropolis import SIGNATURES, Density
from pgmcore._progress import Progress
from pgmcore._threads import Workers
from pgmcore.mcmc._kernel import ChainState, Kernel
from pgmcore.mcmc._metropolis import Metropolis
from pgmcore.mcmc._trace import Trace

MOST_ROUNDS = 20


def sample(
    log_density: Callable[[np.ndarray], float] | LowLevelCallable,
    start: ArrayLike,
    n_draws: int = 1000,
    *,
    kernel: Kernel | None = None,
    warmup: int | None = None,
    n_chains: int = 4,
    random_state: Seed = None,
    n_jobs: int | None = None,
    verbose: bool = False,
) -> Trace:
    """Draw from a distribution, given its log-density up to a constant.

    Parameters
    ----------
    log_density : callable or scipy.LowLevelCallable
        From a vector to a number, which is -inf outside the support. A `LowLevelCallable` has the
        signature `double (int, double *)` or `double (int, double *, void *)`, as for
        `scipy.integrate.nquad`. Its chains run in threads, without the GIL.
    start : array-like of shape (n_dimensions,) or (n_chains, n_dimensions)
    n_draws : int
        The draws that each chain keeps.
    kernel : Kernel, default=Metropolis()
    warmup : int, optional
        The steps before those, in which the kernel tunes itself. The default is rounds of 1,000,
        or of 500 for each dimension if that is more, until the chain has settled: at most 20.
    n_chains : int
    random_state : int, Generator or RandomState, optional
    n_jobs : int, optional
        Threads. The result does not depend on it.
    verbose : bool

    Returns
    -------
    Trace
        `trace["x"]` has shape (n_chains, n_draws, n_dimensions).
    """
    n_draws, n_chains = check_integer("n_draws", n_draws, 1), check_integer("n_chains", n_chains, 1)
    kernel = Metropolis() if kernel is None else kernel
    if not isinstance(kernel, Kernel):
        raise ValueError(
            f"kernel must be an instance of Kernel, such as Metropolis(); got {kernel!r}."
        )
    starts = check_finite(
        "start", np.atleast_1d(start), (n_chains, None) if np.ndim(start) > 1 else (None,)
    )
    D = starts.shape[-1]
    n_rounds = MOST_ROUNDS if warmup is None else 1
    warmup = max(1000, 500 * D) if warmup is None else check_integer("warmup", warmup, 0)
    density, chains = as_density(log_density, D), []
    seeds = check_random_state(random_state).integers(2**63, size=(n_chains, 2))
    for position, seed in zip(np.broadcast_to(starts, (n_chains, D)).copy(), seeds):
        if density(position) == -np.inf:
            raise ValueError(
                f"log_density is -inf at the start, {position}. Start inside the support."
            )
        chains.append(kernel.start(density, position, warmup, np.random.default_rng(seed)))
    rows = np.empty((n_chains, n_draws, D + len(kernel.statistics)))
    workers = Workers(n_jobs if isinstance(log_density, LowLevelCallable) else 1)

    def run(number: int) -> None:
        for left in reversed(range(n_rounds)):
            advance(chains[number], np.empty((warmup, rows.shape[2])), True, workers, progress)
            if not (left and chains[number].warm_up_again()):
                break
        advance(chains[number], rows[number], False, workers, progress)

    with workers, Progress(verbose, n_chains * (warmup + n_draws), "MCMC") as progress:
        workers.map(run, range(n_chains))
    return Trace(
        {"x": rows[..., :D]}, {name: rows[..., D + i] for i, name in enumerate(kernel.statistics)}
    )


def as_density(log_density: object, size: int) -> Density:
    if isinstance(log_density, LowLevelCallable):
        if log_density.signature not in SIGNATURES:
            raise ValueError(
                f"log_density has the signature {log_density.signature!r}, not one of {SIGNATURES}."
            )
        return Density(tuple.__getitem__(log_density, 0), size, log_density)
    if not callable(log_density):
        raise ValueError(f"log_density must be callable; got {log_density!r}.")
    return Density(log_density, size, None)


def advance(
    chain: ChainState, out: np.ndarray, warming: bool, workers: Workers, progress: Progress
) -> None:
    """Fill `out` in slices, which grow only while they stay short enough for Ctrl-C."""
    start, size = 0, 1
    while start < len(out):
        workers.poll()
        began, part = perf_counter(), out[start : start + size]
        chain.advance(part, warming)
        progress.advance(len(part))
        start, size = start + size, size * (4 if perf_counter() - began < 0.02 else 1)
