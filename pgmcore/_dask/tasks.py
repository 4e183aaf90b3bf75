"""Running a function on each partition, and several fits at once.

A task returns its complaint about the data rather than raising it, so that the first bad partition
is the one reported, whichever worker is quickest.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import add
from typing import Any, TypeAlias

from pgmcore._threads import Workers

Share: TypeAlias = Callable[[Callable[[Any], Any], Sequence[Any]], list[Any]]  # like `map`

FAN_IN = 8  # results that one task of a reduction adds
MOST_AT_ONCE = 16  # fits
POOLS: ContextVar[tuple[Workers, ...]] = ContextVar("pools", default=())


@dataclass
class Later:
    """A task that needs no Dask. Its arguments may be tasks too, and none keeps its result."""

    function: Callable[..., Any]
    arguments: tuple
    options: dict[str, Any]
    n_jobs: int | None

    def run(self) -> Any:
        options = {name: resolve(own) for name, own in self.options.items()}
        return self.function(*map(resolve, self.arguments), **options)


@dataclass
class Constant:
    """An argument that is sent once for all its tasks, and that Dask does not look into."""

    value: Any

    @cached_property
    def delayed(self) -> Any:
        from dask import delayed

        return delayed(self.value, pure=False, traverse=False)


def resolve(own: Any) -> Any:
    return own.run() if isinstance(own, Later) else own.value if isinstance(own, Constant) else own


def task(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    for own in arguments:
        if isinstance(own, Later):
            return Later(function, arguments, options, own.n_jobs)
    from dask import delayed

    def sent(own: Any) -> Any:
        return own.delayed if isinstance(own, Constant) else own

    options = {name: sent(own) for name, own in options.items()}
    return delayed(function, pure=False)(*map(sent, arguments), **options)


def attempt(function: Callable[..., Any], place: str, item: Any, /, **arguments: Any) -> Any:
    """The result for one partition, None if that is empty, or else what is wrong with it."""
    if item is None or isinstance(item, Exception):
        return item
    if not size_of(item):
        return None
    try:
        return function(item, **arguments)
    except (ValueError, TypeError) as error:
        ours = type(error).__module__.startswith("pgmcore")
        kind = type(error) if ours else TypeError if isinstance(error, TypeError) else ValueError
        return kind(f"In {place}: {error}")


def size_of(item: Any) -> int:
    return item.shape[0] if hasattr(item, "shape") else len(item)


def merge(combine: Callable[[Any, Any], Any], *results: Any) -> Any:
    present = [own for own in results if own is not None]
    for own in present:
        if isinstance(own, Exception):
            return own
    return reduce(combine, present) if present else None


def poll() -> None:
    """In the thread of a fit that runs beside others, this raises after Ctrl-C."""
    for pool in POOLS.get():
        pool.poll()


def results_of(results: list[Any]) -> list[Any]:
    for result in results:
        if isinstance(result, Exception):
            raise result
    return results


def compute(tasks: Sequence[Any]) -> list[Any]:
    poll()
    if isinstance(tasks[0], Later):
        with Workers(tasks[0].n_jobs) as workers:
            return results_of(workers.map(Later.run, tasks))
    import dask

    return results_of(dask.compute(list(tasks), optimize_graph=False)[0])


def tree(tasks: Sequence[Any], combine: Callable[[Any, Any], Any]) -> Sequence[Any]:
    """Tasks that leave a few results to `merge`. Their shape depends only on how many there are."""
    while len(tasks) > FAN_IN and not isinstance(tasks[0], Later):
        groups = (tasks[start : start + FAN_IN] for start in range(0, len(tasks), FAN_IN))
        tasks = [task(merge, combine, *group) for group in groups]
    return tasks


def tree_reduce(tasks: Sequence[Any], combine: Callable[[Any, Any], Any] = add) -> Any:
    return merge(combine, *compute(tree(tasks, combine)))


def active_client() -> Any:
    """The `distributed.Client` that Dask would compute on, if any."""
    from dask.base import get_scheduler

    owner = getattr(get_scheduler(), "__self__", None)
    return owner if hasattr(owner, "scheduler_info") else None


def cluster_memory(client: Any) -> int:
    workers = client.scheduler_info(n_workers=-1)["workers"].values()
    return sum(worker["memory_limit"] or 0 for worker in workers)


def side_by_side() -> Share | None:
    """For fits to a collection: each in a thread, so that a cluster has the tasks of them all."""

    def share(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        with Workers(min(len(items), MOST_AT_ONCE)) as pool:
            context = copy_context()
            context.run(POOLS.set, (*POOLS.get(), pool))
            return pool.map(lambda item: context.copy().run(function, item), items)

    return None if active_client() is None else share


def joblib_cluster() -> Share | None:
    """For fits to data in memory: each on a worker, under `joblib.parallel_config("dask")`."""
    if "joblib._dask" not in sys.modules:
        return None
    from joblib.parallel import Parallel, delayed, get_active_backend

    def share(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        return Parallel(n_jobs=-1, batch_size=1)(delayed(function)(item) for item in items)

    return share if hasattr(get_active_backend()[0], "client") else None
