"""Repeated calls hold on to nothing. `benchmarks/leaks.py` repeats more calls, for longer."""

import gc
import sys
import tracemalloc
from contextlib import suppress

import pytest

from tests.io.zoo import MODELS, fitted
from tests.robustness.entries import FUNCTIONS, LATTICE, ask_engine

REPEATS = 50


def traced():
    """The bytes in use, less those that Python's cache of attribute names holds."""
    (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
    gc.collect(1)
    return tracemalloc.get_traced_memory()[0]


def bytes_kept(call):
    """The least growth in three rounds: a cache stops growing, and a leak does not."""
    call()
    growths = []
    tracemalloc.start()
    try:
        for _ in range(3):
            before = traced()
            for _ in range(REPEATS):
                call()
            growths.append(traced() - before)
    finally:
        tracemalloc.stop()
    return min(growths) / REPEATS


def refusal():
    with suppress(ValueError):
        fitted("PoissonHMM").predict([[-1, 0]])


def scoring(name):
    return lambda: fitted(name).score_samples(MODELS[name][1])


CALLS = {name: scoring(name) for name in ("GaussianMixture", "GaussianHMM", "LocalLevel")} | {
    "viterbi": lambda: FUNCTIONS["viterbi"][0](**FUNCTIONS["viterbi"][1]),
    "JunctionTree": lambda: ask_engine("JunctionTree", "infer", graph=LATTICE),
    "refusal": refusal,
}


@pytest.mark.parametrize("name", CALLS)
def test_calls_keep_nothing(name):
    assert bytes_kept(CALLS[name]) < 16  # the smallest object


def test_a_leak_would_show():
    kept = []
    assert bytes_kept(lambda: kept.append(object())) >= 16
