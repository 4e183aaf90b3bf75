"""A spoiled argument gets an answer without NaN, or a refusal that leaves the model as it was."""

import copy
import random
import zlib
from functools import partial

import numpy as np
import pytest
from sklearn import clone

from pgmcore import decomposition, inference
from pgmcore.exceptions import SearchLimitError
from tests.io.zoo import MODELS, Y, answers, fitted
from tests.robustness import entries

pytestmark = pytest.mark.filterwarnings("ignore")
REFUSALS = ValueError, TypeError, NotImplementedError, SearchLimitError
ECHOES = {"pseudo_residuals"}  # a missing cell has no residual


def spoiled(label, good, names, count):
    """Arguments with one of them spoiled: `count` choices, the same on each run."""
    ways = [(name, how) for name in names for how in entries.ways_to_spoil(good.get(name))]
    for name, how in random.Random(zlib.crc32(label.encode())).sample(ways, min(count, len(ways))):
        try:
            value = entries.spoil(good.get(name), how)
        except ValueError:  # text has no infinite version
            continue
        yield f"{label}({name}={how})", good | {name: value}


def has_nan(result):
    if isinstance(result, tuple):
        return any(map(has_nan, result))
    if isinstance(result, inference.Beliefs):
        return has_nan(tuple(result.values()))
    is_real = isinstance(result, float | np.ndarray) and np.asarray(result).dtype.kind == "f"
    return is_real and np.isnan(result).any()


def is_refused(label, function, arguments, may_be_nan=False):
    try:
        result = function(**arguments)
    except REFUSALS:
        return True
    except Exception as error:
        raise AssertionError(f"{label} raised {error!r}") from error
    assert may_be_nan or not has_nan(result), label
    return False


def names_of(function):
    return [own.name for own in entries.parameters(function)]


def brief(model):
    return model.set_params(**{"max_iter": 2} if "max_iter" in model.get_params() else {})


@pytest.mark.parametrize("name", MODELS)
def test_methods(name):
    original, X = brief(copy.deepcopy(fitted(name))), MODELS[name][1]
    model, before = copy.deepcopy(original), answers(original, X)
    for method, good in entries.methods(name):
        label, names = f"{name}.{method}", names_of(getattr(model, method))
        for case, arguments in spoiled(label, good, names, 2):
            refused = is_refused(case, getattr(model, method), arguments, method in ECHOES)
            if method in entries.CHANGERS and not refused:
                model = copy.deepcopy(original)
            elif method in entries.CHANGERS:
                np.testing.assert_array_equal(answers(model, X), before, case)
    np.testing.assert_array_equal(answers(model, X), before)


@pytest.mark.parametrize("name", MODELS)
def test_constructor_arguments(name):
    model, X = MODELS[name]

    def fit(**arguments):
        return answers(brief(clone(model)).set_params(**arguments).fit(X, Y), X)

    for case, arguments in spoiled(name, {}, model.get_params(deep=False), 2):
        is_refused(case, fit, arguments)


@pytest.mark.parametrize("name", entries.ENGINES)
def test_engines(name):
    good = entries.ENGINES[name] | {"graph": entries.LATTICE}
    names = ["evidence", *names_of(getattr(inference, name))]
    for query in entries.queries(name):
        ask = partial(entries.ask_engine, name, query)
        assert not is_refused(name, ask, good)
        for case, arguments in spoiled(f"{name}.{query}", good, names, 12):
            is_refused(case, ask, arguments)


@pytest.mark.parametrize("name", entries.FUNCTIONS)
def test_functions(name):
    function, good = entries.FUNCTIONS[name]
    assert not is_refused(name, function, good)
    for case, arguments in spoiled(name, good, dict.fromkeys([*good, *names_of(function)]), 12):
        is_refused(case, function, arguments)


@pytest.mark.parametrize(
    ("name", "method", "arguments", "message"),
    [
        ("GaussianHMM", "sample", {"lengths": np.inf}, "lengths must be finite"),
        ("GaussianHMM", "sample", {"lengths": [[1], [1, 2]]}, "lengths must have rows"),
        ("LocalLevel", "sample", {"n_samples": 2**70}, "n_samples must be at most"),
        ("IsingModel", "sample", {"n_samples": 2**70}, "n_samples must be at most"),
        ("PoissonHMM", "sample_paths", {"X": np.ones((9, 2)), "n_paths": 10**10}, "n_paths must"),
        ("GaussianNB", "fit", {"X": np.eye(2), "y": {"a": 0}}, "y "),
        ("GaussianMixture", "predict", {"X": [[0], [0, 1]]}, "same length"),
    ],
)
def test_a_refusal_names_the_argument(name, method, arguments, message):
    with pytest.raises(ValueError, match=message):
        getattr(copy.deepcopy(fitted(name)), method)(**arguments)


@pytest.mark.parametrize(
    ("name", "argument", "value"),
    [
        ("DynamicBayesianNetwork", "states", "text"),
        ("LinearGaussianSSM", "n_states", 10**9),
        ("GaussianHMM", "n_components", 2**70),
    ],
)
def test_a_refusal_names_the_constructors_argument(name, argument, value):
    model, X = MODELS[name]
    with pytest.raises(ValueError, match=f"{argument} must be"):
        clone(model).set_params(**{argument: value}).fit(X)


@pytest.mark.parametrize(
    ("name", "argument", "value"),
    [
        ("Table", "states", None),
        ("compare", "hypotheses", {"a": 0}),
        ("NormalInverseWishart", "mean", [0, 1e300]),
    ],
)
def test_a_refusal_names_the_functions_argument(name, argument, value):
    function, good = entries.FUNCTIONS[name]
    with pytest.raises(ValueError, match=argument):
        function(**good | {argument: value})


def test_loadings_whose_squares_overflow_are_refused():
    with pytest.raises(ValueError, match="within"):
        decomposition.ProbabilisticPCA.from_params(
            mean=[0, 0], components=[[1, 1e300]], noise_variance=1
        )
