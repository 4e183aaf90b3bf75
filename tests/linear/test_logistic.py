from itertools import product

import numpy as np
import pytest
from numpy.polynomial.hermite_e import hermegauss
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats
from scipy.special import expit, log_expit, log_softmax, logsumexp, softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from pgmcore import io
from pgmcore.linear import BayesianLogisticRegression
from pgmcore.linear._averaging import contrasts, many_classes, two_classes


def simulate(C, n=60, D=2):
    rng = np.random.default_rng(0)
    X = rng.normal(1, 1, (n, D))
    return X, ((X - 1) @ rng.normal(size=(D, C)) + rng.gumbel(size=(n, C))).argmax(axis=1)


@pytest.mark.parametrize("C", [2, 4])
@pytest.mark.parametrize("intercept", [True, False])
def test_the_mode_is_scikit_learns(C, intercept):
    X, y = simulate(C)
    model = BayesianLogisticRegression(0.5, fit_intercept=intercept).fit(X, y)
    peer = LogisticRegression(C=2, fit_intercept=intercept, solver="newton-cg", tol=1e-10).fit(X, y)
    assert_allclose(model.coef_, peer.coef_, atol=1e-7)
    assert_allclose(model.intercept_, peer.intercept_, atol=1e-7)


def test_the_covariance_inverts_the_hessian():
    X, y = simulate(3)
    model = BayesianLogisticRegression(0.5, fit_intercept=False).fit(X, y)
    shares = softmax(X @ model.coef_.T, axis=1)
    hessian = sum(np.kron(np.diag(p) - np.outer(p, p), np.outer(x, x)) for p, x in zip(shares, X))
    centring = np.kron(np.eye(3) - 1 / 3, np.eye(2))
    assert_allclose(model.coef_covariance_, centring @ np.linalg.inv(hessian + np.eye(6) / 2))


def test_the_evidence_is_near_the_integral():
    X, y = simulate(2, 300, 1)
    model, grid = BayesianLogisticRegression(0.5).fit(X, y), np.linspace(-1.5, 1.5, 61)
    levels, slopes = np.meshgrid(model.intercept_ + grid, model.coef_[0] + grid)
    logs = log_expit((levels[..., None] + slopes[..., None] * X[:, 0]) * (2 * y - 1)).sum(axis=2)
    exact = logsumexp(logs + stats.norm.logpdf(slopes, 0, 2**0.5)) + 2 * np.log(0.05)
    assert abs(model.log_evidence_ - exact) < 5 / len(y)  # Laplace's error is of order 1 / n


def test_two_classes_are_averaged_exactly():
    def integrand(z, mean, deviation):
        return expit(mean + deviation * z) * np.exp(-z * z / 2) / np.sqrt(2 * np.pi)

    deviations = [1e-9, 0.0999, 0.316, 0.6, 1, 2, 30]
    laws = np.array(list(product([-25, -5, -2, -0.7, 0.3, 2], deviations)))
    exact = [integrate.quad(integrand, -12, 12, tuple(own), epsabs=0)[0] for own in laws]
    assert_allclose(np.exp(two_classes(laws[:, 0], laws[:, 1] ** 2)[1]), exact, rtol=1e-6)


@pytest.mark.parametrize(("C", "n_nodes"), [(3, 20), (5, 8), (7, 4)])
def test_many_classes_are_averaged_as_on_a_full_grid(C, n_nodes):
    rng, (nodes, weights) = np.random.default_rng(C), hermegauss(n_nodes)
    grid = np.array(list(product(range(n_nodes), repeat=C - 1)))
    totals = np.repeat([0, 0.01, 0.2, 0.39, 0.6], 4)
    roots = rng.normal(size=(20, C - 1, C - 1)) * rng.exponential(size=(20, 1, C - 1))
    roots *= np.sqrt(totals / np.square(roots).sum(axis=(1, 2)))[:, None, None]
    means = rng.normal(0, 2, (C, 20))
    means[0, ::4] = -1000
    logs = log_softmax(means.T[:, :, None] + contrasts(C).T @ roots @ nodes[grid].T, axis=1)
    exact = logsumexp(logs, 2, (weights / weights.sum())[grid].prod(axis=1)).T
    errors = abs(many_classes(means, roots @ roots.swapaxes(1, 2)) - exact).max(axis=0)
    # On exp(x) of variance 2 v, a rule of degree five errs by (15 - 9) (2 v)^3 / 720.
    assert (errors < np.minimum(1e-12 + totals**3 / 15, 3e-3)).all()


def test_the_predicted_class_is_the_most_probable():
    model = BayesianLogisticRegression().fit(*simulate(4, 20))
    new = np.random.default_rng(1).normal(1, 2, (500, 2))
    likeliest = model.predict_proba(new).argmax(axis=1)
    assert (likeliest != (new @ model.coef_.T + model.intercept_).argmax(axis=1)).any()
    assert_array_equal(model.predict(new), likeliest)


@pytest.mark.parametrize("C", [2, 4])
def test_probabilities_average_over_the_posterior(C, tmp_path):
    X, y = simulate(C, 30)
    model, new, n = BayesianLogisticRegression().fit(X, y), np.array([[4.0, -2.0]]), 20_000
    intercepts, coefficients = model.sample_parameters(n, random_state=0)
    logits = intercepts + coefficients @ new[0]
    shares = softmax(np.pad(logits, [(0, 0), (int(C == 2), 0)]), axis=1)
    assert (abs(model.predict_proba(new) - shares.mean(0)) < 4 * shares.std(0) / np.sqrt(n)).all()
    io.save(model, tmp_path / "model")
    assert_array_equal(io.load(tmp_path / "model").predict_proba(X), model.predict_proba(X))


@pytest.mark.parametrize("C", [2, 3])
def test_separable_and_collinear_data_stays_finite(C):
    x = np.arange(30.0)
    X, y = np.column_stack([x, 2 * x, np.ones(30)]), np.array(list("abc"))[np.arange(30) * C // 30]
    model = BayesianLogisticRegression().fit(X, y)
    assert model.converged_ and model.score(X, y) == 1
    assert 0.9 < model.predict_proba(X)[0, 0] < 1
    assert_allclose(model.coef_[:, 0], 2 * model.coef_[:, 1], atol=1e-10)
    assert np.isfinite(model.predict_log_proba(1e6 * X)).all()
    assert np.mean(model.sample(X, random_state=0) == y) > 0.7
    assert BayesianLogisticRegression(1e-12).fit(X, y).converged_


def test_units_origin_and_unlabelled_rows_do_not_matter():
    X, y = simulate(3)
    expected = BayesianLogisticRegression().fit(X[1:], y[1:]).log_density(X[1:], y[1:])
    moved, holed = (X + 1e5) * [1e-50, 1e50], np.append(np.nan, y[1:])
    moved[0] = np.nan
    model = BayesianLogisticRegression().fit(moved, holed)
    assert_allclose(model.log_density(moved, holed), [0, *expected], atol=1e-7)


def test_the_cap_warns():
    with pytest.warns(ConvergenceWarning):
        assert not BayesianLogisticRegression(1.0, max_iter=1).fit(*simulate(2)).converged_
