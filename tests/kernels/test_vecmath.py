import numpy as np
from numpy.testing import assert_array_equal, assert_array_max_ulp

from pgmcore._kernels.gibbs import uniforms
from pgmcore._kernels.vecmath import exp_of, log_of


def test_exp_is_within_two_ulp(rng):
    x = np.concatenate(
        [rng.uniform(-708, 709.78, 100_000), rng.normal(size=100_000), [-708, 709.78]]
    )
    assert_array_max_ulp(exp_of(x), np.exp(x), 2)


def test_exp_at_the_edges():
    x = np.array([-np.inf, -1e300, -745, -708.1, 0, 5e-324, 709.79, 1e300, np.inf])
    assert_array_equal(exp_of(x), [0, 0, 0, 0, 1, 1, np.inf, np.inf, np.inf])


def test_log_is_within_three_ulp_subnormals_included(rng):
    x = np.concatenate(
        [np.exp(rng.uniform(-744, 709, 100_000)), rng.uniform(0.5, 2, 100_000), [5e-324]]
    )
    assert_array_max_ulp(log_of(x), np.log(x), 3)


def test_log_at_the_edges():
    assert_array_equal(log_of(np.array([0, 1, np.inf])), [-np.inf, 0, np.inf])


def test_each_lane_of_the_generator_is_numpys_sfc64():
    generators = [np.random.SFC64(seed) for seed in range(16)]
    states = np.array([generator.state["state"]["state"] for generator in generators]).T
    expected = np.array([generator.random_raw(10) for generator in generators]).T >> 12
    assert_array_equal(uniforms(states, 160), expected.ravel() / 2**52)
