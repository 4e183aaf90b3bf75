"""Mixtures on Dask: Parquet beyond the workers' memory, speed beside threads, and traffic.

    python benchmarks/peers/larger_than_memory.py [gigabytes of Parquet] [--folder DIR]

The cluster is two one-thread workers of 1.5 GB each, on 127.0.0.1. The last lines work out, from
the measured costs, where a larger cluster would stop scaling: see docs/large_data.md.
"""

import argparse
import os
import resource
import tempfile
import time
from functools import partial
from pathlib import Path

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from distributed import Client, LocalCluster, wait
from distributed.comm.tcp import TCP

from pgmcore.mixture import GaussianMixture

D, K, FILE_ROWS, LIMIT, WORKERS = 16, 16, 500_000, 1.5e9, 100
MEANS = 3 * np.random.default_rng(0).normal(size=(K, D))


def rows(n, seed):
    rng = np.random.default_rng(seed)
    return rng.standard_normal((n, D)) + MEANS[rng.integers(K, size=n)]


def write(number, folder):
    frame = pd.DataFrame(rows(FILE_ROWS, number), columns=[f"x{c}" for c in range(D)])
    frame.to_parquet(Path(folder, f"{number:05}.parquet"), compression=None, use_dictionary=False)


def on_workers(n, n_partitions):
    sizes = (n // n_partitions,) * n_partitions
    X = da.map_blocks(
        lambda block_id: rows(sizes[0], block_id[0]), chunks=(sizes, (D,)), meta=np.empty((0, D))
    ).persist()
    wait(X)
    return X


def count_traffic():
    """From now on this process adds up the bytes that it sends, other than heartbeats."""
    write = TCP.write

    async def counted(self, message, *arguments, **options):
        size = await write(self, message, *arguments, **options)
        if not (
            isinstance(message, dict) and "heartbeat" in str(message.get("op", message.keys()))
        ):
            TCP.sent += size
        return size

    TCP.write, TCP.sent = counted, 0


def sent():
    from distributed.comm.tcp import TCP

    return TCP.sent


def timed(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def model(n_iter, components=K, n_jobs=2):
    """With every parameter given, so that all runs take the same steps."""
    return GaussianMixture(
        components,
        means_init=MEANS[:components],
        covariances_init=np.array([4 * np.eye(D)] * components),
        max_iter=n_iter,
        tol=0,
        n_jobs=n_jobs,
    )


def per_iteration(X, n_iter, meter=time.perf_counter, **settings):
    """What an iteration adds to a meter, beyond the passes that come before the first."""
    readings = [meter()]
    for own in (1, 1 + n_iter):
        model(own, **settings).fit(X)
        readings.append(meter())
    return np.diff(readings, 2).item() / n_iter


def parquet(client, gigabytes, parent):
    n_files = max(1, round(gigabytes * 1e9 / (8 * D * FILE_ROWS)))
    pids = client.run(os.getpid)
    with tempfile.TemporaryDirectory(dir=parent) as folder:
        client.gather(client.map(write, range(n_files), folder=folder))
        size = sum(file.stat().st_size for file in Path(folder).iterdir())
        frame, fit = dd.read_parquet(folder), GaussianMixture(K, max_iter=2, tol=0, random_state=0)
        seconds = timed(lambda: fit.fit(frame))
        some = frame.partitions[: min(n_files, 8)].map_partitions(lambda own: own.iloc[:1] + 0)
        per_byte = 2 * timed(some.compute) / (size * some.npartitions / n_files)
    usage = client.run(lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    error = abs(fit.means_[:, None] - MEANS).max(axis=2).min(axis=0).max()
    print(
        f"Parquet: {size / 1e9:.2f} GB, start and {fit.n_iter_} iterations in {seconds:.1f} s; "
        f"peak worker {max(usage.values()) * 1024 / 1e9:.2f} GB of {LIMIT / 1e9}; "
        f"{'no worker' if pids == client.run(os.getpid) else 'A WORKER'} restarted; "
        f"worst error in a mean {error:.4f}"
    )
    return per_byte


def speed(n):
    X, n_iter = on_workers(n, 4), 20
    local = np.concatenate([block.compute() for block in X.blocks])  # too much for one worker
    times = [[timed(partial(model(n_iter).fit, own)) for own in (local, X)] for _ in range(3)]
    threads, workers = np.min(times, axis=0)
    print(
        f"In memory: {n:,} rows, {n_iter} iterations; two threads {threads:.2f} s, "
        f"two workers {workers:.2f} s: {threads / workers:.0%} of the local speed"
    )
    return np.median([per_iteration(local, 8, n_jobs=1) for _ in range(3)]) / n


def traffic(client, n):
    count_traffic()
    client.run(count_traffic)
    for own in (n // 100, n // 10, n):
        size = per_iteration(on_workers(own, 4), 4, lambda: sent() + sum(client.run(sent).values()))
        print(f"Traffic: {own:,} rows in 4 partitions, {size / 1e3:.0f} kB an iteration")
    return size / 4


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("gigabytes", type=float, nargs="?", default=0.25)
    parser.add_argument("--folder", help="for the Parquet files; the default is the temporary one")
    arguments = parser.parse_args()
    n = int(min(2_000_000, arguments.gigabytes * 1e9 / (8 * D)))
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            memory_limit=int(LIMIT),
            processes=True,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        Client(cluster) as client,
    ):
        per_read = parquet(client, arguments.gigabytes, arguments.folder)
        per_row = [speed(own) for own in (n, 2 * n)][-1]
        few, many = (per_iteration(on_workers(20 * P, P), 8, components=1) for P in (2, 50))
        per_task = (many - few) / 48
        latency = max(few - 2 * per_task, 0)
        moved = traffic(client, n)
        payload = client.submit(lambda: np.random.default_rng(0).random(4_000_000))
        wait(payload)
        per_byte = timed(payload.result) / 32e6
    print(
        f"Costs: {1e3 * latency:.1f} ms an iteration, {1e3 * per_task:.2f} ms a partition's task, "
        f"{1e9 * per_byte:.2f} ns a byte sent, {moved / 1e3:.0f} kB sent a partition, "
        f"{1e9 * per_row:.0f} ns a row, {1e9 * per_read:.2f} ns a byte of Parquet"
    )
    serial = latency + WORKERS * (per_task + moved * per_byte)
    for name, cost in [("in memory", per_row), ("in Parquet", per_row + 8 * D * per_read)]:
        even = WORKERS * serial / cost
        print(
            f"{WORKERS} workers, data {name}: more workers stop helping below "
            f"{WORKERS * (serial - latency) / cost:,.0f} rows; half of their speed needs "
            f"{even:,.0f}, and 80% needs {4 * even:,.0f}"
        )


if __name__ == "__main__":
    main()
