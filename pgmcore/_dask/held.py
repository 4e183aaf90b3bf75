"""Partitions that a cluster keeps in memory, each at one worker.

Left to itself, Dask would move rows to whichever worker is idle, in every iteration. So each task
is tied to its partition's home. Such a task would wait for ever for a worker that has died, so a
pass begins again if the workers change.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from typing import Any

from pgmcore._dask.tasks import poll, results_of

PATIENCE = 0.5  # seconds between looks at the workers


class Held:
    def __init__(self, client: Any, tasks: Sequence[Any], sizes: Sequence[int]) -> None:
        self.client, self.sizes, self.lock = client, sizes, threading.Lock()
        self.futures = client.compute(list(tasks), optimize_graph=False)
        self.homes: list[str] = []
        self.threads: dict[str, int] = {}  # of the workers that the homes were chosen among
        self.looked = 0.0  # when those were last asked for
        self.last: list[Any] = []  # the futures of the latest pass

    def at_home(self, number: int) -> AbstractContextManager:
        import dask

        return dask.annotate(workers=[self.homes[number]])

    def compute(self, make_tasks: Callable[[], Sequence[Any]]) -> list[Any]:
        while True:
            with self.lock:
                while not self.homes or self.workers_changed():
                    self.settle()
                workers, tasks = set(self.threads), make_tasks()
            futures = self.client.compute(list(tasks), optimize_graph=False)
            # Dask sends messages in batches. Letting go of the last pass any sooner would start
            # one, and this pass would wait for the next.
            self.last = futures
            if self.finish(futures, workers):
                return results_of(self.client.gather(futures))
            self.client.cancel(futures)
            self.homes = []

    def workers_changed(self) -> bool:
        if time.monotonic() < self.looked + PATIENCE:
            return False
        self.looked = time.monotonic()
        return self.threads != self.client.nthreads()

    def finish(self, futures: list[Any], needed: set[str]) -> bool:
        """Wait, unless one of these workers leaves first."""
        from distributed import wait

        while True:
            poll()
            with suppress(TimeoutError):
                wait(futures, PATIENCE)
                return True
            if needed - self.client.nthreads().keys():
                return False

    def settle(self) -> None:
        """Find the homes, after moving what evens out the workers' loads."""
        self.homes = []
        self.finish(self.futures, set())
        threads = self.client.nthreads()
        if not (homes := self.holders(threads)):
            return
        for number, home in enumerate(balanced(homes, self.sizes, threads)):
            if home != homes[number]:
                self.futures[number] = self.client.submit(
                    same, self.futures[number], workers=[home], allow_other_workers=True, pure=False
                )
        self.finish(self.futures, set())
        self.homes, self.threads = self.holders(threads), threads

    def holders(self, workers: dict[str, int]) -> list[str]:
        """A worker that has each partition. Empty if any is lost for now."""
        for future in self.futures:
            if future.status == "error":
                future.result()
        held = self.client.who_has(self.futures)
        found = [sorted(workers.keys() & held[future.key]) for future in self.futures]
        return [own[0] for own in found] if all(found) else []


def same(batch: Any) -> Any:
    return batch


def balanced(homes: list[str], sizes: Sequence[int], threads: dict[str, int]) -> list[str]:
    """A partition moves only if that leaves its new worker less to do than its old one had."""
    homes, loads = list(homes), dict.fromkeys(threads, 0.0)
    for home, size in zip(homes, sizes):
        loads[home] += size / threads[home]
    for number in sorted(range(len(homes)), key=lambda own: -sizes[own]):
        old, size = homes[number], sizes[number]
        new = min(loads, key=lambda own: loads[own] + size / threads[own])
        if size and loads[new] + size / threads[new] < loads[old]:
            loads[old] -= size / threads[old]
            loads[new] += size / threads[new]
            homes[number] = new
    return homes
