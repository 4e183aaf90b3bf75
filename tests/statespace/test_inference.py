import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm

from pgmcore._kernels.kalman import KalmanFilter
from pgmcore.exceptions import ImpossibleEvidenceError
from pgmcore.statespace import AutoregressiveSSM, LinearGaussianSSM, LocalLevel, LocalLinearTrend
from pgmcore.statespace import _inference as inference
from tests.statespace.oracle import condition, holed, random_params

make = LinearGaussianSSM.from_params
CONSTANT = {"transition": 1, "transition_cov": 0, "observation": 1}


def assert_agrees(model, X, inputs=None, atol=1e-9):
    expected, found = condition(model, X, inputs), model.smooth(X, inputs=inputs)
    assert_allclose(found.means, expected.means, 1e-8, atol)
    assert_allclose(found.covariances, expected.covariances, 1e-8, atol)
    assert_allclose(model.log_likelihood(X, inputs=inputs), expected.log_likelihood, 1e-9, atol)
    assert_allclose(model.impute(X, inputs=inputs), expected.rows, 1e-8, atol)
    filtered = model.filter(X, inputs=inputs)
    assert_allclose(filtered.means[-1], expected.means[-1], 1e-8, atol)
    assert_allclose(filtered.covariances[-1], expected.covariances[-1], 1e-8, atol)


@given(
    seed=st.integers(0, 2**32),
    n=st.integers(1, 10),
    p=st.integers(1, 10),
    T=st.integers(1, 8),
    k=st.integers(0, 2),
    varying=st.booleans(),
    rank=st.sampled_from([None, 0, 1]),
    share=st.sampled_from([0, 0.3, 1]),
)
def test_agrees_with_the_dense_gaussian(seed, n, p, T, k, varying, rank, share):
    rng = np.random.default_rng(seed)
    model = make(**random_params(rng, n, p, k, (T,) * varying, rank))
    X = holed(rng, rng.normal(size=(T, p)), share)
    assert_agrees(model, X, rng.normal(size=(T, k)) if k else None)


@given(st.integers(0, 2**32), st.lists(st.booleans(), min_size=1, max_size=5), st.integers(1, 3))
def test_a_diffuse_start_is_generalised_least_squares(seed, diffuse, p):
    rng = np.random.default_rng(seed)
    model = make(**random_params(rng, len(diffuse), p), diffuse=diffuse)
    assert_agrees(model, holed(rng, rng.normal(size=(20, p)), 0.2))


@pytest.mark.parametrize(("n", "p"), [(13, 5), (19, 7), (33, 18)])
@pytest.mark.parametrize("n_diffuse", [0, 5])
def test_arrays_of_several_tiles(rng, n, p, n_diffuse):
    model = make(**random_params(rng, n, p), diffuse=np.arange(n) < n_diffuse)
    assert_agrees(model, holed(rng, rng.normal(size=(8, p)), 0.2))


@pytest.mark.parametrize("n", [3, 13, 19])
def test_a_fit_gets_each_states_covariance_with_the_one_before(rng, n, monkeypatch):
    model, X = make(**random_params(rng, n, 4)), holed(rng, rng.normal(size=(8, 4)), 0.2)
    crosses = np.empty((8, n, n))
    monkeypatch.setattr(
        inference, "forward_backward", partial(inference.forward_backward, crosses=crosses)
    )
    model.smooth(X)
    joint, steps = condition(model, X).joint.reshape(8, n, 8, n), np.arange(1, 8)
    assert_allclose(crosses[1:], joint[steps, :, steps - 1], 1e-8, 1e-9)


@pytest.mark.parametrize(("n", "p"), [(4, 2), (2, 3), (6, 3), (2, 20)])
def test_settled_covariances_are_reused_and_left_at_gaps(rng, n, p):
    params = random_params(rng, n, p)
    model = make(**params | {"transition": params["transition"] / 2})
    X = rng.normal(size=(40 if p > 3 else 150, p))
    X[20] = X[-20] = np.nan
    X[len(X) // 2 + 1, : 1 if p < 20 else p] = np.nan
    assert_agrees(model, X, atol=1e-11)


def test_a_settled_filter_stops_recording(rng):
    model, X = make(**random_params(rng, 24, 12)), rng.normal(size=(600, 12))
    filtered, smoothed = model.filter(X).covariances, model.smooth(X).covariances
    assert len(np.unique(filtered[200:], axis=0)) == len(np.unique(smoothed[200:400], axis=0)) == 1


def test_a_huge_prior_does_not_freeze_the_filter():
    """S10."""
    model = make(**CONSTANT, observation_cov=1e-6, initial_cov=1e20)
    X = [[1], [1], [4], [6]]
    assert_allclose(model.filter(X).means[:, 0], [1, 1, 2, 3], 1e-13)
    assert_allclose(model.filter(X).variances[:, 0], 1e-6 / np.arange(1, 5), 1e-13)
    assert_allclose(model.smooth(X).means, 3, 1e-13)


def test_a_huge_prior_approaches_the_diffuse_start(rng):
    params, X = random_params(rng, 3, 1), rng.normal(size=(12, 1))
    vague = make(**params | {"initial_cov": 1e24 * np.eye(3)}).smooth(X)
    exact = make(**params, diffuse=True).smooth(X)
    assert_allclose(vague.means, exact.means, 1e-9)
    assert_allclose(vague.covariances, exact.covariances, 1e-9)


@pytest.mark.parametrize("unit", [1e-6, 1e-100, 1e100])
def test_one_sensor_still_counts_in_any_units(rng, unit):
    """S11."""

    def model(scale):
        covariances = {"transition_cov": 0.01, "observation_cov": np.eye(2), "initial_cov": 1}
        scaled = {name: scale**2 * own for name, own in covariances.items()}
        return make(transition=1, observation=[[1], [1]], **scaled)

    X = rng.normal(size=(500, 2))
    X[0], X[300, 1] = [np.nan, 3], np.nan
    assert_allclose(model(1).filter(X).means[0], 1.5)
    plain, scaled = model(1).smooth(X), model(unit).smooth(unit * X)
    assert_allclose(scaled.means / unit, plain.means, 0, 1e-13)
    assert_allclose(scaled.covariances / unit**2, plain.covariances, 1e-12)


def test_a_moving_average_without_noise_is_smoothed_stably(rng):
    """Its predicted covariance tends to a singular one, whose inverse the usual smoother needs."""
    loading = np.array([1, 0.3])
    model = make(
        transition=[[0.5, 1], [0, 0]],
        transition_cov=np.outer(loading, loading),
        observation=[[1, 0]],
        observation_cov=0,
        initial_cov=np.eye(2),
    )
    assert_agrees(model, rng.normal(size=(80, 1)), atol=1e-12)


def test_what_is_certain_adds_nothing_or_is_impossible():
    model = make(
        **CONSTANT | {"observation": [[0.3], [0.7]]},
        observation_cov=np.zeros((2, 2)),
        initial_cov=2,
    )
    X = np.array([[0.3, 0.7], [0.3, np.nan], [0.3, 0.8], [0.3, 0.7]])
    first = norm.logpdf(0.3, 0, 0.3 * 2**0.5)
    assert_allclose(model.score_samples(X), [first, 0, -np.inf, -np.inf])
    assert_allclose(model.smooth(X[:2]).means, 1)
    with pytest.raises(ImpossibleEvidenceError, match=r"row 2 \(step 1 of sequence 1"):
        model.smooth(X, lengths=[1, 3])
    stream = model.stream()
    stream.update(X[0])
    with pytest.raises(ImpossibleEvidenceError, match="step 2"):
        stream.update(X[1:])
    assert (stream.n_rows, stream.log_likelihood) == (1, pytest.approx(first))


def test_an_undetermined_start_has_infinite_variance():
    model = LocalLinearTrend.from_params(level_variance=1, slope_variance=1, observation_variance=2)
    variances = model.filter([[np.nan], [1], [3]]).variances
    assert_allclose(variances, [[np.inf, np.inf], [2, np.inf], [2, 6]])
    for method in (model.smooth, model.forecast, model.sample_paths):
        with pytest.raises(ValueError, match="Sequence 1 does not determine"):
            method([[1], [2], [3]], lengths=[2, 1])


def test_rounding_does_not_resolve_a_state_that_never_shows(rng):
    turn = np.linalg.qr(rng.normal(size=(2, 2)))[0]
    model = make(
        transition=turn @ np.diag([0.9, 1]) @ turn.T,
        transition_cov=np.eye(2),
        observation=turn.T[:1],
        observation_cov=1,
        diffuse=True,
    )
    X = rng.normal(size=(30, 1))
    seen = make(transition=0.9, transition_cov=1, observation=1, observation_cov=1, diffuse=True)
    assert_allclose(model.score_samples(X), seen.score_samples(X), 1e-10)


def test_overflow_is_refused():
    model = make(transition=10, transition_cov=1, observation=1, observation_cov=1, initial_cov=1)
    with pytest.raises(ValueError, match="overflows"):
        model.forecast([[1]], 400)
    with pytest.raises(ValueError, match="overflows"):
        model.smooth(np.r_[np.full(200, np.nan), 1, 2][:, None])


@pytest.mark.parametrize("steps", [(), (12,)])
def test_forecasts_and_streams(rng, steps):
    model = make(**random_params(rng, 3, 2, 1, steps), diffuse=[True, False, True])
    X, inputs = holed(rng, rng.normal(size=(8, 2)), 0.2), rng.normal(size=(12, 1))
    expected = condition(model, np.vstack([X, np.full((4, 2), np.nan)]), inputs)
    stream, filtered = model.stream(), model.filter(X, inputs=inputs[:8])
    for t in range(5):
        state = stream.update(X[t], inputs=inputs[t])
        assert_allclose(state.covariances, filtered.covariances[t])
    stream = pickle.loads(pickle.dumps(stream))
    assert_allclose(stream.update(X[5:], inputs=inputs[5:8]).means, filtered.means[5:])
    assert_allclose(stream.log_likelihood, expected.log_likelihood)
    twice = model.forecast([X, X], 4, inputs=[inputs[:8]] * 2, future_inputs=[inputs[8:]] * 2)
    for ahead in (stream.forecast(4, future_inputs=inputs[8:]), twice):
        assert_allclose(ahead.means[-4:], expected.rows[8:])
        assert_allclose(ahead.covariances[-4:], expected.row_covariances[8:])
        assert_allclose(ahead.states.means[-4:], expected.means[8:])
    assert_allclose(twice.interval(0.9), norm.interval(0.9, twice.means, twice.variances**0.5))


def assert_drawn_from(draws, mean, covariance):
    n, variances = len(draws), covariance.diagonal()
    assert (abs(draws.mean(axis=0) - mean) < 4.5 * np.sqrt(variances / n)).all()
    errors = np.sqrt((np.outer(variances, variances) + covariance**2) / n)
    assert (abs(np.cov(draws.T) - covariance) < 4.5 * errors).all()


@pytest.mark.parametrize("diffuse", [False, True])
def test_posterior_paths_have_the_joint_covariance(rng, diffuse):
    model = make(**random_params(rng, 2, 2, noise_rank=1), diffuse=diffuse)
    X = holed(rng, rng.normal(size=(5, 2)), 0.3)
    paths, expected = model.sample_paths([X] * 1000, 8, random_state=0), condition(model, X)
    assert_drawn_from(paths.reshape(8000, 10), expected.means.ravel(), expected.joint)


def test_posterior_paths_of_many_columns(rng):
    model, X = make(**random_params(rng, 2, 17)), rng.normal(size=(3, 17))
    paths, expected = model.sample_paths([X] * 1000, 8, random_state=0), condition(model, X)
    assert_drawn_from(paths.reshape(8000, 6), expected.means.ravel(), expected.joint)


def test_samples_follow_the_prior(rng):
    model, inputs = make(**random_params(rng, 2, 2, 1, (4,))), rng.normal(size=(4, 1))
    X, states = model.sample(lengths=[4] * 8000, inputs=[inputs] * 8000, random_state=0)
    prior = condition(model, np.full((4, 2), np.nan), inputs)
    assert_drawn_from(states.reshape(8000, 8), prior.means.ravel(), prior.joint)
    assert_drawn_from(X[3::4], prior.rows[3], prior.row_covariances[3])


def test_sequences_threads_and_strides_change_nothing(rng, monkeypatch):
    model = make(**random_params(rng, 2, 2, 1), n_jobs=1)
    X, inputs = holed(rng, rng.normal(size=(6000, 2)), 0.01), rng.normal(size=(6000, 1))
    options = {"sequence_ids": rng.integers(30, size=6000), "inputs": inputs}
    rows = options["sequence_ids"] == 7
    whole, paths = model.smooth(X, **options), model.sample_paths(X, **options, random_state=0)
    assert_array_equal(whole.means[rows], model.smooth(X[rows], inputs=inputs[rows]).means)
    assert_array_equal(model.set_params(n_jobs=3).sample_paths(X, **options, random_state=0), paths)
    monkeypatch.setattr(inference, "stride", lambda _: 7)
    assert_array_equal(model.smooth(X, **options).covariances, whole.covariances)


def test_an_autoregression_starts_stationary_if_it_can(rng):
    model = AutoregressiveSSM.from_params(coefficients=[0.5, 0], intercept=1, innovation_variance=4)
    y = rng.normal(size=30)
    expected = norm.logpdf(y[2:], 1 + 0.5 * y[1:-1], 2)
    assert_allclose(model.score_samples(y[:, None])[2:], expected)
    assert_allclose(model.score_samples(y[:, None])[0], norm.logpdf(y[0], 2, (16 / 3) ** 0.5))
    assert_allclose(model.forecast(y[:, None], 2).variances[:, 0], [4, 5])
    mixed = AutoregressiveSSM.from_params(coefficients=[[1], [0.5]], innovation_variance=[1, 3])
    assert_allclose(mixed.filter([[np.nan, np.nan]]).variances, [[np.inf, 4]])


def test_frames_come_back_as_frames():
    frame = pd.DataFrame({"flow": [1, np.nan, 3, 2]}, index=list("abcd"))
    model = LocalLevel(max_iter=2, tol=0).fit(frame)
    assert model.impute(frame).index.tolist() == list("abcd")
    assert model.sample(3)[0].columns.tolist() == ["flow"]
    stream = model.stream()
    means = [stream.update(row).means for row in (1, None, frame.iloc[2], [2])]
    assert_allclose(means, model.filter(frame).means)
    with pytest.raises(ValueError, match="feature names should match"):
        stream.update(pd.Series({"depth": 1}))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"transition": np.ones((2, 3))}, r"transition must have shape \(2, 2\); got \(2, 3\)"),
        ({"observation": np.ones((3, 3))}, r"observation must have shape \(3, 2\)"),
        ({"observation_cov": 1}, r"observation_cov must have shape \(3, 3\)"),
        ({"initial_mean": [0, np.nan]}, r"initial_mean\[1\] is nan"),
        ({"initial_cov": None}, "Give initial_cov"),
        ({"initial_cov": [[1, 0], [0, -1e-30]]}, r"semi-definite, but initial_cov\[1, 1\]"),
        ({"transition_cov": [[1, 0.5], [0, 1]]}, "transition_cov must be symmetric"),
        ({"transition_cov": [[0, 1e-9], [1e-9, 1]]}, r"semi-definite, but transition_cov\[0, 1\]"),
        (
            {"observation_cov": [np.eye(3), 1e-20 * (1.9 * np.eye(3) - 0.9)]},
            "observation_cov must be positive semi-definite.* at step 1",
        ),
        ({"diffuse": [0, 1]}, "diffuse must be True, False or booleans"),
    ],
)
def test_a_wrong_parameter_is_named(rng, change, message):
    with pytest.raises(ValueError, match=message):
        make(**random_params(rng, 2, 3) | change)


def test_wrong_calls_are_named(rng):
    model, X = make(**random_params(rng, 2, 1, 2, (3,))), np.zeros((4, 1))
    with pytest.raises(ValueError, match=r"needs inputs of shape \(4, 2\)"):
        model.smooth(X)
    with pytest.raises(ValueError, match="transition is given for 3 steps, but 4 are needed"):
        model.smooth(X, inputs=np.zeros((4, 2)))
    with pytest.raises(ValueError, match="transition_cov_ must be positive semi-definite"):
        model.transition_cov_ = -np.eye(2)
    assert model.transition_cov_.shape == (3, 2, 2)
    model.transition_cov_ = np.eye(2)
    assert_agrees(model, X[:3], np.ones((3, 2)))


def test_the_kernel_checks_its_arrays(rng):
    system = make(**random_params(rng, 2, 1))._system
    arguments = *system.matrices, *system.start, np.zeros((4, 1))
    with pytest.raises(ValueError, match="offsets"):
        KalmanFilter(*arguments, np.array([0, 9, 4]))
    with pytest.raises(ValueError, match="rows"):
        KalmanFilter(*arguments, np.array([0, 4]), means=np.empty((3, 2)))
