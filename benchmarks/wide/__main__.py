"""Time every public method of every model, on inputs that nothing was tuned to.

    python -m benchmarks.wide [--all] [--cpu] [pattern of a name ...]

Each method runs at three sizes, and at the middle size on each other form of X. A line is printed
if a peer is faster, if ten times the size costs over 20 times as much, or if a form of X costs over
four times the plain one. Times are the best of a few calls.
"""

import argparse
import importlib
import inspect
import pkgutil
import time
import warnings
from fnmatch import fnmatch
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl

from benchmarks.wide.subject import SUBJECTS

MOST_GROWTH, MOST_FOR_A_FORM, NOTICEABLE = 20, 4, 2e-3
LEARNERS = ("fit", "partial_fit", "fit_predict", "fit_transform")


def with_gaps(X):
    return np.where(np.random.default_rng(1).random(X.shape) < 0.07, np.nan, X)


FORMS = {
    "float32": lambda X: X.astype(np.float32),
    "fortran": np.asfortranarray,
    "pandas": lambda X: pd.DataFrame(X).add_prefix("column_"),
    "polars": lambda X: pl.DataFrame(X, orient="row"),
    "missing": with_gaps,
}


def by_name(method, model, **data):
    own = inspect.signature(getattr(model, method)).parameters
    return getattr(model, method)(**{name: data[name] for name in own if name in data})


def methods(model, data):
    """The public methods that the data has every required argument for."""
    for name, function in inspect.getmembers(type(model)):
        if name.startswith(("_", "get_", "set_")) or not inspect.isfunction(function):
            continue
        if hasattr(model, name):
            own = inspect.signature(getattr(model, name)).parameters.values()
            needed = {p.name for p in own if p.default is p.empty and "VAR" not in p.kind.name}
            if needed <= data.keys():
                yield name


def best_time(call, clock):
    times, first = [], clock()
    while clock() - first < (0.5 if len(times) < 2 else 0.03) or not times:
        start = clock()
        call()
        times.append(clock() - start)
    return min(times)


def time_model(make, own_calls, data, clock, only=None):
    """Seconds for each method. A peer (`only` those methods) may refuse the data."""
    model = make()
    names = methods(model, data) if hasattr(model, "fit") else ()
    calls = {name: partial(by_name, name) for name in names} | own_calls
    times = {}
    for name in sorted(calls, key=lambda name: name != "fit"):
        if only is None or name in only:
            own = model if name == "fit" or name not in LEARNERS else make()
            try:
                times[name] = best_time(partial(calls[name], own, **data), clock)
            except Exception:
                if only is None:
                    raise
    return times


def inputs(subject):
    for n in subject.sizes:
        yield n, subject.data(n, np.random.default_rng(n))
    data = subject.data(subject.sizes[1], np.random.default_rng(subject.sizes[1]))
    for form in subject.forms:
        yield form, data | {"X": FORMS[form](data["X"])}


def measure(subject, clock):
    """For each input and method: our time, the peer's, and what is amiss."""
    plain = {}
    for label, data in inputs(subject):
        ours = time_model(subject.model, subject.calls, data, clock)
        peers = {}
        if subject.peer:
            peers = time_model(subject.peer, subject.peer_calls, data, clock, only=ours)
        if label == subject.sizes[1]:
            plain = ours
        most = MOST_FOR_A_FORM if label in FORMS else MOST_GROWTH
        for name, seconds in ours.items():
            gaps = ["slower than the peer"] * (seconds > peers.get(name, np.inf))
            if seconds > max(NOTICEABLE, most * plain.get(name, np.inf)):
                gaps.append(f"{seconds / plain[name]:.0f} times the middle size")
            yield f"{subject.name}.{name} {label}", seconds, peers.get(name), gaps


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("patterns", nargs="*", default=["*"])
    parser.add_argument("--all", action="store_true", help="print every time")
    parser.add_argument("--cpu", action="store_true", help="count CPU time, on a busy machine")
    options = parser.parse_args()
    clock = time.process_time if options.cpu else time.perf_counter
    warnings.simplefilter("ignore")
    for module in pkgutil.iter_modules([Path(__file__).parent / "subjects"]):
        importlib.import_module(f"benchmarks.wide.subjects.{module.name}")
    n_timed, n_gaps, ratios = 0, 0, []
    for subject in SUBJECTS:
        if not any(fnmatch(subject.name, pattern) for pattern in options.patterns):
            continue
        for label, ours, peer, gaps in measure(subject, clock):
            n_timed, n_gaps = n_timed + 1, n_gaps + bool(gaps)
            ratios += [peer / ours] if peer else []
            if gaps or options.all:
                beside = f"{peer / ours:8.2f} x" if peer else " " * 10
                print(f"{label:64}{ours * 1e3:11.3f} ms{beside}  {', '.join(gaps)}", flush=True)
    print(f"{n_timed} timings, {n_gaps} amiss.")
    if ratios:
        slower, median = np.sum(np.less(ratios, 1)), np.median(ratios)
        print(f"{len(ratios)} beside a peer: {slower} slower, a median {median:.1f} times as fast.")


if __name__ == "__main__":
    main()
