import copy

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import parametrize_with_checks

from pgmcore import io
from pgmcore.statespace import AutoregressiveSSM, LinearGaussianSSM, LocalLevel, LocalLinearTrend
from tests.statespace.oracle import condition, holed, random_params

make = LinearGaussianSSM.from_params
BRIEF = {"max_iter": 2, "tol": 0}
REORDERS = "It {} the rows, which makes another sequence."


@parametrize_with_checks(
    [own(**BRIEF) for own in (LinearGaussianSSM, LocalLevel, LocalLinearTrend, AutoregressiveSSM)],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": REORDERS.format("shuffles"),
        "check_methods_sample_order_invariance": REORDERS.format("shuffles"),
        "check_methods_subset_invariance": REORDERS.format("splits"),
    },
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def slopes(model, name, mask, X, **options):
    """The likelihood's derivative in each marked entry."""
    found = []
    for index in zip(*mask.nonzero()):
        step = np.zeros(mask.shape)
        step[index] = 1e-5
        step = (step + step.T) / 2 if name.endswith("_cov") else step
        ends = []
        for sign in (1, -1):
            setattr(moved := copy.copy(model), f"{name}_", getattr(model, f"{name}_") + sign * step)
            ends.append(moved.score(X, **options))
        found.append((ends[0] - ends[1]) / 2e-5)
    return np.array(found)


def test_one_step_is_the_textbooks(rng):
    params = random_params(rng, 2, 3)
    del params["transition_offset"], params["observation_offset"]
    model, X = make(**params, accelerate=False, max_iter=1, tol=0), rng.normal(size=(30, 3))
    known = condition(model, X)
    second = known.joint.reshape(30, 2, 30, 2) + np.multiply.outer(known.means, known.means)
    own, lagged = np.einsum("titj->tij", second), np.einsum("titj->ij", second[1:, :, :-1])
    A, C = lagged @ np.linalg.inv(own[:-1].sum(0)), X.T @ known.means @ np.linalg.inv(own.sum(0))
    model.fit(X)
    assert_allclose(model.transition_, A)
    assert_allclose(model.observation_, C)
    assert_allclose(model.transition_cov_, (own[1:].sum(0) - A @ lagged.T) / 29)
    assert_allclose(model.observation_cov_, (X.T @ X - C @ known.means.T @ X) / 30)
    assert_allclose(model.initial_mean_, known.means[0])
    assert_allclose(model.history_, [known.log_likelihood / 30])


@pytest.mark.parametrize("varying", [False, True])
def test_free_entries_reach_a_maximum_and_fixed_ones_stay(rng, varying):
    params = random_params(rng, 2, 3, 1)
    params["observation_cov"] = np.array([[1, 0.5, 0], [0.5, 1, 0], [0, 0, 1]])
    fixed = {
        "transition": np.array([[False, True], [False, False]]),
        "observation": np.array([[True, True], [True, True], [False, True]]),
        "observation_cov": params["observation_cov"] == 0,
        "observation_offset": np.array([True, True, False]),
    }
    if varying:
        others = random_params(rng, 2, 3, steps=(8,))
        params |= {name: others[name] for name in ("transition", "observation")}
    model = make(**params, fixed=fixed, tol=1e-12)
    options = {"lengths": [8] * 100, "inputs": rng.normal(size=(800, 1))}
    X = holed(rng, model.sample(**options, random_state=0)[0], 0.15)
    model.fit(X, **options, sample_weight=(weights := rng.uniform(0.5, 2, 100)))
    assert np.diff(model.history_).min() > -1e-13
    for name, start in params.items():
        held = np.broadcast_to(fixed.get(name, False) | (start.ndim == 3), start.shape)
        assert_array_equal(getattr(model, f"{name}_")[held], start[held])
        assert_allclose(slopes(model, name, ~held, X, **options, sample_weight=weights), 0, 0, 2e-5)


def test_a_default_fit_beats_the_truth_in_any_units(rng):
    truth = make(**random_params(rng, 2, 4))
    X = holed(rng, truth.sample(400, random_state=0)[0], 0.05)
    assert LinearGaussianSSM(2).fit(X).score(X) > truth.score(X)
    units = np.array([1e-6, 1, 1e7, 3])
    moved = (X + [0, 1e6, 5, 0]) * units  # noqa: RUF005
    plain, other = (LinearGaussianSSM(2, max_iter=10, tol=0).fit(own) for own in (X, moved))
    assert_allclose(other.smooth(moved).means, plain.smooth(X).means, 0, 1e-6)


def test_a_weight_is_a_repeat(rng):
    a, b, c = (rng.normal(size=(size, 2)).cumsum(axis=0) for size in (20, 30, 1))
    for model in (LinearGaussianSSM(3, max_iter=8, tol=0), LocalLinearTrend(**BRIEF)):
        repeated = model.fit([a, b, a]).score_samples(b)
        assert_allclose(model.fit([a, b, c], sample_weight=[2, 1, 0]).score_samples(b), repeated)


def test_a_lone_sequences_weights_are_powers(rng):
    X, powers = rng.normal(size=(6, 1)), np.array([0, 2, 1, 0.5, 1.5, 1])
    still = {"transition": 1, "transition_cov": 0, "observation": 1, "initial_cov": 0}
    model = make(**still, observation_cov=4, fixed=[*still, "initial_mean"])
    expected = powers @ norm.logpdf(X[:, 0], 0, 2)
    assert_allclose(model.log_likelihood(X, sample_weight=powers), expected)
    model.fit(X, sample_weight=powers)
    assert_allclose(model.observation_cov_[0], powers @ X**2 / 6)
    assert_allclose(model.history_[0], expected / 6)


@pytest.mark.parametrize("origin", [0, 1e7])
def test_an_autoregression_is_least_squares(origin):
    truth = AutoregressiveSSM.from_params(
        coefficients=[[0.5, -0.3, 0.1], [1.2, -0.5, 0]], innovation_variance=[1, 4]
    )
    X = truth.sample(300, random_state=0)[0]
    model = AutoregressiveSSM(3, tol=1e-12).fit(X + origin)
    for c, y in enumerate(X.T):
        design = np.column_stack([y[2:-1], y[1:-2], y[:-3], np.ones(297)])
        solution, squares = np.linalg.lstsq(design, y[3:], rcond=None)[:2]
        assert_allclose(model.coefficients_[c], solution[:3], 0, 1e-6)
        assert_allclose(model.innovation_variance_[c], squares / 297, 1e-6)
        mean = model.intercept_[c] / (1 - model.coefficients_[c].sum())
        assert_allclose(mean - origin, solution[3] / (1 - solution[:3].sum()), 0, 1e-5)
    assert model.n_parameters() == 10


@pytest.mark.parametrize(
    "truth",
    [
        LocalLevel.from_params(level_variance=0.3, observation_variance=1),
        LocalLinearTrend.from_params(level_variance=1, slope_variance=0.1, observation_variance=1),
        AutoregressiveSSM.from_params(
            coefficients=[1.4, -0.7], innovation_variance=1, observation_variance=1
        ),
    ],
)
def test_ready_made_models_reach_a_maximum(rng, truth):
    X = holed(rng, truth.sample(600, random_state=0)[0], 0.1)
    model = copy.copy(truth).set_params(tol=1e-12).fit(X)
    assert model.score(X) > truth.score(X)
    for name in ("transition_cov", "observation_cov"):
        assert_allclose(slopes(model, name, getattr(model, f"{name}_") > 0, X), 0, 0, 2e-5)


def test_a_late_start_does_not_bias_an_autoregression():
    truth = AutoregressiveSSM.from_params(coefficients=[0.5, 0.2], innovation_variance=1)
    X = truth.sample(500, random_state=0)[0]
    late = AutoregressiveSSM(2).fit(np.vstack([np.full((200, 1), np.nan), X]))
    assert_allclose(late.coefficients_, AutoregressiveSSM(2).fit(X).coefficients_, 0, 0.01)


def test_inputs_are_a_regression_beside_the_level(rng):
    inputs = rng.normal(size=(500, 1))
    X = 0.1 * rng.normal(size=(500, 1)).cumsum(axis=0) + 3 * inputs + rng.normal(size=(500, 1))
    assert_allclose(LocalLevel().fit(X, inputs=inputs).observation_input_, 3, 0, 4 / 500**0.5)


@pytest.mark.parametrize(
    "kind", [LinearGaussianSSM, LocalLevel, LocalLinearTrend, AutoregressiveSSM]
)
@pytest.mark.parametrize("column", [np.zeros(20), np.full(20, 0.1), np.arange(20.0)])
def test_data_without_noise_is_fitted_and_scored(kind, column):
    model = kind(max_iter=30, tol=0).fit(column[:, None])
    assert np.isfinite(model.score(column[:, None]))
    if kind in (LocalLinearTrend, AutoregressiveSSM) or column[0] == column[1]:
        assert_allclose(model.forecast(column[:, None]).means, 2 * column[-1] - column[-2], 0, 1e-6)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"fixed": ["noise"]}, "Each name in fixed"),
        ({"fixed": {"transition": [True]}}, r"fixed\['transition'\] must be"),
        ({"fixed": {"observation_cov": np.eye(2) > 0}}, "whole symmetric blocks"),
        ({"observation_init": np.ones((3, 2))}, r"observation_init must have shape \(2, 2\)"),
        ({"transition_cov_init": [np.eye(2)] * 9}, "varies in time, so transition must"),
        ({"transition_input_init": np.ones((2, 1))}, "for 1 inputs, but there are 0"),
        ({"n_states": 0}, "n_states"),
    ],
)
def test_a_wrong_setting_is_named_and_changes_nothing(rng, settings, message):
    X = rng.normal(size=(9, 2))
    model = LinearGaussianSSM(**BRIEF).fit(X)
    before = model.score(X)
    with pytest.raises(ValueError, match=message):
        model.set_params(**settings).fit(X)
    assert model.score(X) == before


def test_a_variance_of_zero_is_reached():
    """A series that alternates has no room for a moving level, and EM alone only creeps there."""
    X = (-1.0) ** np.arange(50)[:, None]
    model = LocalLevel().fit(X)
    assert model.level_variance_ < 1e-9 and model.n_iter_ < 50
    assert_allclose(model.observation_variance_, X.var(ddof=1), 1e-6)


def test_no_tolerance_runs_every_iteration(rng):
    model = LocalLevel(max_iter=40, tol=0).fit(rng.normal(size=(30, 1)))
    assert (model.n_iter_, model.converged_) == (40, False)


def test_a_short_sequence_is_named_by_its_own_number():
    with pytest.raises(ValueError, match="Sequence 2 has 1 sample"):
        LocalLinearTrend().fit(np.eye(7, 1), lengths=[1, 5, 1], sample_weight=[0, 1, 1])


def test_the_cap_warns(rng):
    with pytest.warns(ConvergenceWarning):
        assert not LocalLevel(max_iter=1).fit(rng.normal(size=(9, 1))).converged_


@pytest.mark.parametrize(
    "model", [LocalLevel(), LocalLinearTrend(), AutoregressiveSSM(2, noisy=True)]
)
@pytest.mark.parametrize(("origin", "effect"), [(2000, 0), (1e6, 0), (0, 1e7)])
def test_the_origin_and_the_strength_of_inputs_do_not_matter(rng, model, origin, effect):
    inputs = rng.normal(size=(200, 1))
    X = holed(rng, rng.normal(size=(200, 1)).cumsum(axis=0) + rng.normal(size=(200, 1)), 0.1)
    plain = copy.copy(model).fit(X + inputs, inputs=inputs)
    moved = X + inputs + effect * inputs
    other = copy.copy(model).fit(moved, inputs=inputs + origin)
    assert_allclose(other.observation_input_ - effect, plain.observation_input_, 0, 1e-3)
    assert_allclose(other.score(moved, inputs=inputs + origin), plain.history_[-1], 0, 1e-6)


@pytest.mark.parametrize("diffuse", [True, False])
def test_a_general_model_absorbs_the_origin_of_inputs(rng, diffuse):
    inputs = rng.normal(size=(200, 1))
    X = rng.normal(size=(200, 1)).cumsum(axis=0) + rng.normal(size=(200, 1)) + inputs
    walk = {"transition_init": [[1]], "observation_init": [[1]], "observation_input_init": [[0]]}
    settings = walk | {"diffuse": True, "fixed": ["transition", "observation"]} if diffuse else {}
    plain, other = (LinearGaussianSSM(**settings).fit(X, inputs=inputs + own) for own in (20, 1e6))
    assert_allclose(other.observation_input_, 1, 0, 0.4)
    assert_allclose(other.observation_input_, plain.observation_input_, 0, 1e-3)
    assert_allclose(other.score(X, inputs=inputs + 1e6), plain.history_[-1], 0, 1e-6)


def test_a_steep_trend_does_not_hide_the_noise(rng):
    X = holed(rng, rng.normal(size=(200, 1)).cumsum(axis=0) + rng.normal(size=(200, 1)), 0.1)
    plain, steep = (LocalLinearTrend().fit(X + own * np.arange(200)[:, None]) for own in (0, 1e8))
    assert_allclose(steep.observation_variance_, plain.observation_variance_, 1e-3)
    assert_allclose(steep.level_variance_, plain.level_variance_, 1e-3)


@pytest.mark.parametrize("model", [AutoregressiveSSM(), LinearGaussianSSM()])
def test_a_series_without_two_values_in_a_row_is_fitted(model):
    truth = AutoregressiveSSM.from_params(coefficients=0.95, innovation_variance=1)
    X = truth.sample(600, random_state=0)[0]
    X[np.arange(600) % 3 > 0] = np.nan
    assert_allclose(model.fit(X).transition_, 0.95, 0, 0.04)


def test_inputs_in_another_order_are_refused(rng, tmp_path):
    X, inputs = rng.normal(size=(9, 1)), pd.DataFrame(rng.normal(size=(9, 2)), columns=["a", "b"])
    io.save(LocalLevel(**BRIEF).fit(X, inputs=inputs), tmp_path / "model")
    model, turned = io.load(tmp_path / "model"), inputs[["b", "a"]]
    assert model.score(X, inputs=inputs) == model.score(X, inputs=inputs.to_numpy())
    for call in (
        lambda: model.smooth(X, inputs=turned),
        lambda: model.sample(9, inputs=turned),
        lambda: model.forecast(X, 9, inputs=inputs, future_inputs=turned),
        lambda: model.stream().update(X[0], inputs=turned.iloc[0]),
        lambda: model.stream().forecast(9, future_inputs=turned),
    ):
        with pytest.raises(ValueError, match=r"the fit's inputs were \['a', 'b'\]"):
            call()


def growing(growth, observation, observation_cov):
    n = len(observation[0])
    return make(
        transition=np.diag([growth ** (1 / 200), 0.7][:n]),
        transition_cov=np.eye(n),
        observation=observation,
        observation_cov=observation_cov,
        initial_mean=[10, 0][:n],
        initial_cov=np.eye(n),
    )


@pytest.mark.parametrize(("growth", "holes"), [(1e3, 0), (1e6, 0.05), (1e9, 0)])
def test_the_default_start_suits_rows_that_dwarf_their_noise(rng, growth, holes):
    truth = growing(growth, [[1, 1], [2, -1], [-1, 0.5]], np.eye(3))
    X = np.where(rng.random((200, 3)) < holes, np.nan, truth.sample(200, random_state=0)[0])
    model = LinearGaussianSSM(2, max_iter=40, tol=0).fit(X)
    assert model.log_likelihood(X) > truth.log_likelihood(X)
    assert_allclose(model.score(X), model.history_[-1], atol=0.01)
    assert_array_equal(model.transition_cov_, np.eye(2))
    assert model.n_parameters() == 4 + 6 + 6 + 3 + 2
    model.set_params(observation_init=truth.observation_).fit(X)
    assert model.log_likelihood(X) > truth.log_likelihood(X) - 10


def test_the_floor_is_below_the_noise_of_a_steep_series():
    y = growing(1e9, [[1]], 0).sample(200, random_state=0)[0]
    lags = np.column_stack([y[:-1], np.ones(199)])
    residuals = y[1:] - lags @ np.linalg.lstsq(lags, y[1:])[0]
    assert_allclose(AutoregressiveSSM().fit(y).innovation_variance_, residuals.var(), rtol=1e-3)
