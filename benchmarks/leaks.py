"""Repeat calls, and report any that hold on to memory. Needs Linux.

    python -m benchmarks.leaks [--seconds 10] [--repeats 100000] [part of a name ...]

A call is repeated fewer times if its seconds run out. Resident memory shows what kernels keep, and
the count of Python's blocks shows objects that are too few to fill a page.
Caches in Python and pandas take about a thousand calls to fill, so very short runs seem to grow.
"""

import argparse
import gc
import mmap
import sys
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
from sklearn import clone

from tests.io.zoo import MODELS, Y, fitted
from tests.robustness import entries

ROUNDS = 4
MOST_BYTES, MOST_BLOCKS = 8, 0.5  # for each call


def fit(name):
    clone(MODELS[name][0]).fit(MODELS[name][1], Y)


def calls():
    for name in MODELS:
        yield f"{name}.fit", partial(fit, name)
        for method, good in entries.methods(name):
            if method not in entries.CHANGERS:
                yield f"{name}.{method}", partial(getattr(fitted(name), method), **good)
    for name, options in entries.ENGINES.items():
        for query in entries.queries(name):
            ask = partial(entries.ask_engine, name, query, graph=entries.LATTICE, **options)
            yield f"{name}.{query}", ask
    for name, (function, good) in entries.FUNCTIONS.items():
        yield name, partial(function, **good)


def held():
    gc.collect()
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return pages * mmap.PAGESIZE, sys.getallocatedblocks()


def growth(call, repeats, seconds):
    """The calls made, and the bytes and blocks kept by each in the round that kept least."""
    total, rates = 0, []
    for _ in range(ROUNDS):
        before, end, count = held(), time.process_time() + seconds / ROUNDS, 0
        while not count or (count < repeats / ROUNDS and time.process_time() < end):
            call()
            count += 1
        rates.append(np.subtract(held(), before) / count)
        total += count
    return total, *np.min(rates, axis=0)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=[""])
    parser.add_argument("--repeats", type=int, default=100_000)
    parser.add_argument("--seconds", type=float, default=10, help="of CPU, for each call")
    options, leaks = parser.parse_args(), []
    warnings.simplefilter("ignore")
    chosen = [own for own in calls() if any(part in own[0] for part in options.names)]
    gc.collect()
    gc.freeze()
    for name, call in chosen:
        try:
            call()
        except (ValueError, TypeError, NotImplementedError):  # this example has no answer
            continue
        count, size, blocks = growth(call, options.repeats, options.seconds)
        print(f"{name:55} {count:7,} calls {size:9.1f} bytes {blocks:7.2f} blocks", flush=True)
        if size > MOST_BYTES or blocks > MOST_BLOCKS:
            leaks.append(name)
    sys.exit(f"These grow: {', '.join(leaks)}" if leaks else 0)


if __name__ == "__main__":
    main()
