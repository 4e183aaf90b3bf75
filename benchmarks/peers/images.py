"""A 3,000 by 3,000 binary image: the time to build it against 10 BP iterations, and the memory."""

import resource
import sys
import time

import numpy as np

from pgmcore import mrf
from pgmcore.inference import BeliefPropagation


def timed(name, call):
    start = time.perf_counter()
    result = call()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024e-9
    print(f"{name:24}{time.perf_counter() - start:8.2f} s{peak:8.2f} GB at most so far", flush=True)
    return result


side = int(sys.argv[1]) if sys.argv[1:] else 3000
held = [np.random.default_rng(0).normal(size=(side, side, 2))]  # freed once the graph has its copy
graph = timed("grid", lambda: mrf.grid(held.pop(), 1.0))
engine = timed("BeliefPropagation", lambda: BeliefPropagation(graph, max_iter=10, tol=0))
timed("10 iterations", engine.infer)
timed("10 iterations of map", engine.map)
