import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.linear_model import Lasso, Ridge
from sklearn.metrics import r2_score
from sklearn.preprocessing import PolynomialFeatures

from pgmcore import io
from pgmcore.exceptions import IntractableError
from pgmcore.linear import BayesianLinearRegression


def simulate(seed=0, n=30, D=4):
    rng = np.random.default_rng(seed)
    X = rng.normal(2, 1, (n, D))
    return X, 1 + X[:, 0] - 2 * X[:, -1] + rng.normal(size=n)


@settings(max_examples=20)
@given(st.integers(0, 99), st.integers(1, 40), st.floats(0.01, 100), st.booleans())
def test_the_mode_is_ridge_or_lasso(seed, D, alpha, intercept):
    X, y = simulate(seed, D=D)
    peers = {
        "gaussian": Ridge(alpha, fit_intercept=intercept),
        "laplace": Lasso(alpha**0.5 / 10, fit_intercept=intercept, tol=1e-12, max_iter=10**6),
    }
    for prior, peer in peers.items():
        model = BayesianLinearRegression(peer.alpha, prior=prior, fit_intercept=intercept).fit(X, y)
        assert_allclose(model.coef_, peer.fit(X, y).coef_, atol=1e-6)
        assert_allclose(model.intercept_, peer.intercept_, atol=1e-5)


@pytest.mark.parametrize("noise", ["auto", 0.8])
@pytest.mark.parametrize("intercept", [True, False])
def test_evidence_and_predictions_obey_the_chain_rule(noise, intercept):
    X, y = simulate()
    model = BayesianLinearRegression(2.0, noise_variance=noise, fit_intercept=intercept)
    before, step = model.fit(X[1:], y[1:]).log_evidence_, model.log_likelihood(X[:1], y[:1])
    assert_allclose(model.fit(X, y).log_evidence_, before + step)


def test_known_noise_gives_a_gaussian_marginal():
    X, y = simulate()
    model = BayesianLinearRegression(2.0, noise_variance=0.8, fit_intercept=False).fit(X, y)
    marginal = stats.multivariate_normal(cov=0.8 * (np.eye(30) + X @ X.T / 2))
    assert_allclose(model.log_evidence_, marginal.logpdf(y))
    assert_allclose(model.coef_covariance_, 0.8 * np.linalg.inv(X.T @ X + 2 * np.eye(4)))


def test_a_faint_prior_gives_the_classical_intervals():
    X, y = simulate(D=1)
    line, model = stats.linregress(X[:, 0], y), BayesianLinearRegression(1e-12).fit(X, y)
    # The slope's prior is proper, so it costs no degree of freedom.
    half = stats.t.ppf(0.95, 29) * line.intercept_stderr * np.sqrt(28 / 29)
    expected = [[line.intercept - half, line.intercept + half]]
    assert_allclose(model.predict_interval([[0]], 0.9, noise=False), expected)


@pytest.mark.parametrize("noise", ["auto", 0.8])
def test_auto_maximises_the_evidence(noise):
    X, y = simulate()
    model = BayesianLinearRegression(noise_variance=noise).fit(X, y)
    others = [
        BayesianLinearRegression(model.alpha_ * step, noise_variance=noise).fit(X / X.std(0), y)
        for step in (1, 0.99, 1.01, 1e-3, 1e3)
    ]
    assert_allclose(others[0].log_evidence_, model.log_evidence_)
    assert max(own.log_evidence_ for own in others[1:]) < model.log_evidence_


@pytest.mark.parametrize("degree", [1, 2, 3, 5])
def test_the_evidence_picks_the_degree(rng, degree):
    x = rng.uniform(-1, 1, (200, 1))
    y = np.cos(degree * np.arccos(x[:, 0])) + rng.normal(0, 0.1, 200)
    fits = [
        BayesianLinearRegression().fit(PolynomialFeatures(own).fit_transform(x), y)
        for own in range(10)
    ]
    assert np.argmax([own.log_evidence_ for own in fits]) == degree


@pytest.mark.parametrize("prior", ["gaussian", "laplace"])
def test_batches_units_and_origin_do_not_matter(prior):
    X, y = simulate()
    expected = BayesianLinearRegression(prior=prior).fit(X, y).predict(X, True)
    model, moved = BayesianLinearRegression(prior=prior), (X + 1e5) * [1e-30, 1, 1e30, 5]
    for rows in np.split(np.arange(30), [1, 2, 11]):
        model.partial_fit(moved[rows], 1e40 * y[rows])
        assert not np.isnan(model.predict_interval(moved)).any()
    assert_allclose(np.array(model.predict(moved, True)) / 1e40, expected, atol=1e-7)


def test_collinear_columns_share_and_a_perfect_fit_is_exact():
    X, y = simulate(D=1)
    wide = np.column_stack([X, 3 * X, np.full(30, 0.1)])
    model = BayesianLinearRegression().fit(wide, y)
    assert_allclose(model.coef_, model.coef_[0] * np.array([1, 1 / 3, 0]))
    assert_allclose(
        model.predict(wide, True), BayesianLinearRegression().fit(X, y).predict(X, True)
    )
    for exact in (2 * X[:, 0], np.full(30, 7.0)):
        assert_allclose(model.fit(wide, exact).predict_interval(wide).T, [exact, exact], atol=1e-9)


def test_draws_follow_the_predictive_law():
    X, y = simulate(n=8)
    model, n = BayesianLinearRegression(1.0).fit(X, y), 20_000
    intercepts, coefficients, _ = model.sample_parameters(n, random_state=0)
    low, high = model.predict_interval(X[:1] + 1, 0.9, noise=False)[0]
    means = intercepts + coefficients @ (X[0] + 1)
    assert abs(np.mean((low < means) & (means < high)) - 0.9) < 4 * np.sqrt(0.09 / n)
    assert model.sample(X, random_state=0).shape == (8,)


def test_a_missing_y_is_skipped_and_a_missing_x_named():
    X, y = simulate()
    expected = BayesianLinearRegression().fit(X[1:], y[1:])
    X[0, 1] = y[0] = np.nan
    model = BayesianLinearRegression().fit(X, y)
    assert_allclose(model.log_density(X, y), [0, *expected.log_density(X[1:], y[1:])])
    X[3, 2] = np.nan
    for call in (model.partial_fit, model.log_density):
        with pytest.raises(ValueError, match="Column 2 is missing.*row 3"):
            call(X, y)
    assert_allclose(model.coef_, expected.coef_)


@pytest.mark.parametrize(("n", "D", "apart"), [(40_003, 3, 1.0), (40_003, 3, 1e-6), (9, 30, 1.0)])
def test_the_posterior_is_that_of_least_squares_with_the_prior_as_rows(rng, n, D, apart):
    X, y = simulate(n=n, D=D)
    X[:, 1] = X[:, 0] + apart * X[:, 1]
    weights, alpha = rng.exponential(size=n), 1e-12 if n > D else 0.3
    model = BayesianLinearRegression(alpha, noise_variance=1).fit(X, y, sample_weight=weights)
    rows = np.column_stack([np.ones(n), X]) * np.sqrt(weights)[:, None]
    root = np.linalg.pinv(np.vstack([rows, alpha**0.5 * np.eye(D + 1)[1:]]))
    assert_allclose(model.coef_, root[1:, :n] @ (y * np.sqrt(weights)), 1e-6)
    assert_allclose(model.coef_covariance_, root[1:] @ root[1:].T, 1e-6)
    variances = np.square(root[0] + X[-5:] @ root[1:]).sum(axis=1)
    assert_allclose(model.predict(X, return_std=True)[1][-5:] ** 2 - 1, variances, 1e-6)


def test_the_score_is_r_squared_over_the_rows_with_a_y(rng):
    (X, y), weights = simulate(), rng.exponential(size=30)
    model = BayesianLinearRegression().fit(X, y)
    expected = r2_score(y[1:], model.predict(X[1:]), sample_weight=weights[1:])
    assert model.score(X, np.full(30, 0.1)) == 0
    X[0], y[0] = np.nan, np.nan
    assert_allclose(model.score(X, y, weights), expected)


def test_few_rows_of_many_columns(tmp_path, rng):
    X, y = simulate(n=12, D=40)
    model = BayesianLinearRegression(2.0, noise_variance=0.8, fit_intercept=False)
    io.save(model.partial_fit(X[:3], y[:3]).partial_fit(X[3:8], y[3:8]), tmp_path / "model")
    model, new = io.load(tmp_path / "model"), X[8:]
    covariance = 0.8 * np.linalg.inv(X[:8].T @ X[:8] + 2 * np.eye(40))
    assert_allclose(model.coef_covariance_, covariance, atol=1e-12)
    variances = (new @ covariance @ new.T).diagonal()
    assert_allclose(model.predict(new, return_std=True)[1] ** 2, variances + 0.8)
    draws = model.sample_parameters(4000, random_state=0)[1] @ new.T
    assert abs(draws.var(axis=0) / variances - 1).max() < 4 * (2 / 4000) ** 0.5
    model.fit(rng.normal(size=(12, 50_000)), y)
    with pytest.raises(IntractableError, match="covariance of 50,000 coefficients"):
        _ = model.coef_covariance_
