import ctypes

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import LowLevelCallable

from pgmcore.mcmc import Metropolis, Trace, sample
from tests.mcmc.judging import Gaussian, assert_mean


def gamma(x):
    return 2 * np.log(x[0]) - x[0] if x[0] > 0 else -np.inf


@pytest.mark.parametrize("seed", range(3))
def test_a_correlated_gaussian_in_mixed_units(seed):
    root = np.diag([1e-5, 1, 1e4]) @ [[1, 0, 0], [0.95, 0.3, 0], [-0.5, 0.5, 0.7]]
    whitener, mean = np.linalg.inv(root), np.array([1e-4, -3, 0])
    trace = sample(
        lambda x: -0.5 * np.sum((whitener @ (x - mean)) ** 2), np.zeros(3), 4000, random_state=seed
    )
    white = (trace["x"] - mean) @ whitener.T
    assert trace["x"].shape == (4, 4000, 3)
    assert_mean(white, 0)
    assert_mean(white[..., None] * white[..., None, :], np.eye(3))
    assert trace.rhat()["x"].max() < 1.02


def test_twenty_correlated_dimensions_mix():
    density = Gaussian(np.tril(np.random.default_rng(0).normal(size=(20, 20))) + 4 * np.eye(20), 3)
    trace = sample(density, np.zeros(20), 6000, n_chains=2, warmup=10_000, random_state=0)
    white = (trace["x"] - 3) @ density.whitener.T
    assert_mean(np.concatenate([white, white**2], axis=2), np.repeat([0, 1], 20))
    assert trace.ess()["x"].min() > 1000


def test_a_quadratic_that_ignores_a_wall_does_no_harm():
    def slab(x):
        return -0.5 * x @ x if abs(x[0]) < 0.01 else -np.inf

    x = sample(slab, np.zeros(6), 4000, n_chains=2, random_state=0)["x"]
    assert_mean(x**2, [1e-4 / 3, 1, 1, 1, 1, 1])


@pytest.mark.parametrize("kernel", [Metropolis(), Metropolis(scale=3, adapt=False)])
def test_a_skewed_density_with_a_boundary(kernel):
    x = sample(gamma, 1.0, 8000, kernel=kernel, random_state=0)["x"]
    assert_mean(np.concatenate([x, x**2, x > 8], axis=2), [3, 12, 41 * np.exp(-8)])


def test_an_asymmetric_proposal_is_corrected():
    def stretch(x, rng):
        step = rng.normal()
        return x * np.exp(step), step

    assert_mean(
        sample(gamma, [1.0], 4000, kernel=Metropolis(proposal=stretch), random_state=0)["x"], 3
    )


def test_a_c_function_gives_the_same_draws_in_any_number_of_threads():
    kind = ctypes.CFUNCTYPE(
        ctypes.c_double, ctypes.c_int, ctypes.POINTER(ctypes.c_double), ctypes.c_void_p
    )
    function = kind(lambda n, x, data: -abs(x[n - 1] - ctypes.c_double.from_address(data).value))
    centre = ctypes.c_double(2.0)
    compiled = LowLevelCallable(function, ctypes.cast(ctypes.pointer(centre), ctypes.c_void_p))
    expected = sample(lambda x: -abs(x[0] - 2.0), [0.0], 500, random_state=0)["x"]
    for n_jobs in (1, 3):
        assert_array_equal(
            sample(compiled, [0.0], 500, random_state=0, n_jobs=n_jobs)["x"], expected
        )


def test_the_function_may_keep_or_change_its_argument():
    def vandal(x):
        value, x[:] = -x @ x, 99
        return value

    assert_array_equal(
        *(sample(f, [0.0], 50, random_state=0)["x"] for f in (vandal, lambda x: -x @ x))
    )


def test_diagnostics_against_an_autoregression(rng):
    x = rng.normal(size=(4, 20_000))
    for t in range(1, 20_000):
        x[:, t] += 0.8 * x[:, t - 1]
    row = Trace({"a": x}).summary()["a"]
    assert_allclose(
        [row["ess"], row["sd"], row["mcse"]], [80_000 / 9, 1 / 0.6, 5 / 80_000**0.5], rtol=0.1
    )
    assert row["rhat"] < 1.01 < 1.1 < Trace({"a": x + np.arange(4)[:, None]}).rhat()["a"]
    assert Trace({"a": x[:1]}).rhat()["a"] < 1.01
    assert Trace({"a": np.zeros((4, 100))}).rhat()["a"] == np.inf
    assert "a[1]" in repr(Trace({"a": x.reshape(4, -1, 2)}).summary())


@pytest.mark.parametrize(
    ("function", "start", "options", "message"),
    [
        (gamma, [-1.0], {}, "-inf at the start"),
        (lambda x: np.nan, [0.0], {}, "gave nan"),
        (lambda x: x, [0.0, 0.0], {}, "one number"),
        (gamma, [np.inf], {}, r"start\[0\] is inf"),
        (gamma, [], {}, "start must have shape"),
        (gamma, [[1.0]] * 3, {}, r"shape \(4, any\)"),
        (gamma, [1.0], {"kernel": Metropolis(scale=0)}, "scale"),
        (gamma, [1.0], {"kernel": Metropolis(proposal=lambda x, rng: x)}, "proposal must return"),
        (gamma, [1.0], {"n_chains": 0}, "n_chains"),
    ],
)
def test_bad_input_is_named(function, start, options, message):
    with pytest.raises(ValueError, match=message):
        sample(function, start, 10, **options)


@pytest.mark.parametrize("seed", range(3))
def test_the_default_warm_up_lasts_until_a_distant_start_is_forgotten(seed):
    x = sample(lambda x: -0.5 * (x - 1e4) @ (x - 1e4), [0.0, 0], 2000, random_state=seed)["x"] - 1e4
    assert_mean(np.concatenate([x, x**2], axis=2), [0, 0, 1, 1])


@pytest.mark.parametrize("seed", range(3))
def test_a_regression_on_an_uncentred_predictor(rng, seed):
    year = rng.uniform(1990, 2020, 200)
    y = 3 + 0.5 * year + rng.normal(size=200)

    def log_density(p):
        return -200 * p[2] - 0.5 * np.sum((y - p[0] - p[1] * year) ** 2) * np.exp(-2 * p[2])

    draws = sample(log_density, np.zeros(3), 2000, random_state=seed)["x"]
    assert_mean(draws[..., :2], np.polyfit(year, y, 1)[::-1])
