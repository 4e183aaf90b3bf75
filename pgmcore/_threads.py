"""Threads for kernels that release the GIL.

A pool lasts for one call, so none is left over to hang a forked child. Work is split by its size
alone and results are added in order, so the number of threads never changes a result.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from itertools import count, pairwise
from typing import Any, Self, TypeVar

import numpy as np

from pgmcore._checks import is_whole

Item = TypeVar("Item")
Result = TypeVar("Result")

# Rough nanoseconds. A task must outweigh its dispatch, and end soon after Ctrl-C.
SHORTEST_TASK = 1.5e5
LONGEST_TASK = 3e7
LEAST_SHARED = 9e5  # less work in one call does not repay starting a thread


def thread_count(n_jobs: int | None) -> int:
    """`None` is the CPUs of this process, at most OMP_NUM_THREADS; -1 is all, -2 all but one."""
    if n_jobs is not None and n_jobs > 0:
        return n_jobs
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if n_jobs is not None:
        return max(1, cpus + 1 + n_jobs)
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(cpus, int(limit)) if limit.isdecimal() and int(limit) > 0 else cpus


def task_count(cost: float, result_size: int = 0) -> int:
    """Into how many tasks to split `cost` nanoseconds, if each returns `result_size` numbers."""
    duration = max(SHORTEST_TASK, min(cost / 32, LONGEST_TASK), 8.0 * result_size)
    tasks = max(1, int(cost / duration))
    return tasks if tasks < 3 else 4 * round(tasks / 4)


class Ranges(list[tuple[int, int]]):
    """Tasks whose total cost is known."""

    cost: float


def split(n: int, cost: float, result_size: int = 0) -> list[tuple[int, int]]:
    """Ranges that cover `n` items of `cost` nanoseconds each."""
    if n * cost < 2 * SHORTEST_TASK:
        return [(0, n)]
    tasks = min(n, task_count(n * cost, result_size))
    ranges = Ranges(pairwise(n * task // tasks for task in range(tasks + 1)))
    ranges.cost = n * cost
    return ranges


class Workers:
    """The caller's thread, and helpers that start when there is enough work to share."""

    __slots__ = ("_cancelled", "_n_jobs", "_pool", "_spent")

    def __init__(self, n_jobs: int | None = None) -> None:
        if n_jobs is not None and not (is_whole(n_jobs) and n_jobs):
            raise ValueError(f"n_jobs must be None or a non-zero integer; got {n_jobs!r}.")
        self._n_jobs = n_jobs
        self._pool: ThreadPoolExecutor | None = None
        self._cancelled, self._spent = False, 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._pool is not None:
            self._pool.shutdown()
            self._pool = None

    def poll(self) -> None:
        """Long tasks call this now and then. It raises after Ctrl-C."""
        if self._cancelled:
            raise CancelledError

    def map(self, task: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        if len(items) == 1:
            return [task(items[0])]
        results: list[Result] = []
        self._run(task, items, results.append)
        return results

    def sum(self, task: Callable[[Item], np.ndarray], items: Sequence[Item]) -> np.ndarray:
        """Add the tasks' arrays as they arrive, in order."""
        if len(items) == 1:
            return task(items[0])
        total: list[np.ndarray] = []

        def add(result: np.ndarray) -> None:
            if total:
                total[0] += result
            else:
                total.append(result)

        self._run(task, items, add)
        return total[0]

    def _run(self, task: Callable, items: Sequence, collect: Callable[[Any], None]) -> None:
        self._spent += items.cost if isinstance(items, Ranges) else LEAST_SHARED
        helpers = thread_count(self._n_jobs) - 1 if self._spent >= LEAST_SHARED else 0
        if helpers == 0 or not items:
            for item in items:
                collect(task(item))
            return
        tickets, lock = count(), threading.Lock()
        waiting: dict[int, Any] = {}
        errors: dict[int, Exception] = {}
        collected = 0

        def drain() -> None:
            nonlocal collected
            while not (errors or self._cancelled) and (index := next(tickets)) < len(items):
                try:
                    waiting[index] = task(items[index])
                except Exception as error:
                    errors[index] = error
                with lock:
                    while collected in waiting:
                        collect(waiting.pop(collected))
                        collected += 1

        if self._pool is None:
            self._pool = ThreadPoolExecutor(helpers, "pgmcore")
        futures = []
        try:
            futures += [self._pool.submit(drain) for _ in range(min(helpers, len(items) - 1))]
            drain()
            for future in futures:
                if not future.cancel():
                    future.result()
        except BaseException:
            self._cancelled = True
            wait([future for future in futures if not future.cancel()])
            raise
        if errors:
            raise errors[min(errors)]
