"""Threads that share a model or an engine get the answers that one thread would."""

import copy
import sys
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import is_dataclass
from functools import partial
from threading import Barrier

import numpy as np
import pytest

from pgmcore import inference
from tests.io.zoo import MODELS, fitted
from tests.robustness import entries

pytestmark = pytest.mark.filterwarnings("ignore")
N_THREADS = 3
TOTALS = {"aic", "bic", "icl", "score", "standard_errors"}  # made of the other methods


@pytest.fixture(autouse=True)
def eager_switching():
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(usual)


def plain(result):
    """Its values, as lists and numbers."""
    if isinstance(result, Mapping):
        return plain(list(result.values()))
    if is_dataclass(result):
        return plain(vars(result))
    if isinstance(result, tuple | list):
        return [plain(own) for own in result]
    if hasattr(result, "__array__"):
        return np.asarray(result).tolist()
    return result if isinstance(result, int | float | str) else type(result)


def outcome(call):
    try:
        return repr(plain(call()))
    except (ValueError, NotImplementedError) as error:  # this example has no answer
        return repr(error)


def check_sharing(alone, shared, calls_of):
    """Each thread has its own arguments, so that any scratch space in common would show."""
    expected = [[outcome(call) for call in calls_of(alone, k)] for k in range(N_THREADS)]
    start = Barrier(N_THREADS)

    def work(k):
        calls = calls_of(shared, k)
        start.wait(60)
        return [outcome(call) for call in calls]

    with ThreadPoolExecutor(N_THREADS) as pool:
        assert list(pool.map(work, range(N_THREADS))) == expected


@pytest.mark.parametrize("name", MODELS)
def test_models(name):
    queries = [own for own in entries.methods(name) if own[0] not in {*entries.CHANGERS, *TOTALS}]

    def varied(good, k):
        seed = {"random_state": k} if "random_state" in good else {}
        rows = [key for key in ("X", "y") if key in good and not isinstance(good[key], dict)]
        return good | seed | {key: good[key][k:] for key in rows}

    def calls_of(model, k):
        return [partial(getattr(model, method), **varied(good, k)) for method, good in queries]

    check_sharing(copy.deepcopy(fitted(name)), copy.deepcopy(fitted(name)), calls_of)


@pytest.mark.parametrize("name", entries.ENGINES)
def test_engines(name):
    def calls_of(engine, k):
        return [partial(getattr(engine, query), {k: k % 2}) for query in entries.queries(name)] * 3

    build = partial(getattr(inference, name), entries.LATTICE, **entries.ENGINES[name])
    check_sharing(build(), build(), calls_of)
