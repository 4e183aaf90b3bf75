"""Modes, variational fits and marginal likelihoods, against closed forms."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import digamma
from sklearn.exceptions import ConvergenceWarning

from pgmcore.bugs import Model, ModelError
from pgmcore.exceptions import ApproximationWarning, IntractableError

LINE = """model {
  for (k in 1:2) { w[k] ~ dnorm(0, 0.01 / unit^2) }
  for (i in 1:8) { y[i] ~ dnorm(w[1] + w[2] * i, 1 / unit^2) }
  total <- sum(w)
  next ~ dnorm(w[1], 1 / unit^2)
}"""
X = np.c_[np.ones(8), np.arange(1, 9)]
Y = np.array([3.1, 4.2, 3.9, 6.5, 6.1, 8.3, 8.0, 9.9])
PRECISION = X.T @ X + 0.01 * np.eye(2)
MEAN = np.linalg.solve(PRECISION, X.T @ Y)
EVIDENCE = stats.multivariate_normal(np.zeros(8), 100 * X @ X.T + np.eye(8)).logpdf(Y)


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_a_gaussian_posterior_is_found_exactly_in_any_units(unit):
    model = Model(LINE, {"y": Y * unit, "unit": unit})
    mode = model.find_map(random_state=0)
    assert mode.converged
    assert mode.keys() == {"w", "total"}
    np.testing.assert_allclose(mode["w"], MEAN * unit, rtol=1e-5)
    fit = model.fit_variational(4000, random_state=0)
    assert fit.converged
    assert fit.bound == pytest.approx(EVIDENCE - 8 * np.log(unit), abs=1e-3)
    np.testing.assert_allclose(np.cov(fit["w"][0].T / unit), np.linalg.inv(PRECISION), rtol=0.1)
    np.testing.assert_allclose(fit["total"], fit["w"].sum(axis=2))
    assert np.std((fit["next"] - fit["w"][..., 0]) / unit) == pytest.approx(1, abs=0.05)


def test_mean_field_has_the_conditional_variances_and_warns_of_them():
    with pytest.warns(ApproximationWarning, match="misses part"):
        fit = Model(LINE, {"y": Y, "unit": 1}).fit_variational(
            4000, method="mean-field", random_state=0
        )
    gap = 0.5 * np.log(PRECISION.diagonal().prod() / np.linalg.det(PRECISION))
    assert abs(fit.bound - (EVIDENCE - gap)) < 4 * fit.bound_error
    np.testing.assert_allclose(fit["w"][0].var(axis=0), 1 / PRECISION.diagonal(), rtol=0.1)


def test_the_mode_has_no_jacobian():
    source = """model {
      p ~ dbeta(2, 3); k ~ dbin(p, 10)
      rate ~ dgamma(2, 1); n ~ dpois(rate)
      q ~ ddirch(c(2, 2, 2)); counts ~ dmulti(q, 6)
      P ~ dwish(R, 5); x ~ dmnorm(c(0, 0), P)
    }"""
    data = {"k": 7, "n": 3, "counts": [1, 0, 5], "R": np.eye(2), "x": [1, 2]}
    mode = Model(source, data).find_map(random_state=0)
    assert (mode["p"], mode["rate"]) == pytest.approx((8 / 13, 2), rel=1e-5)
    np.testing.assert_allclose(mode["q"], np.array([2, 1, 6]) / 9, rtol=1e-5)
    np.testing.assert_allclose(mode["P"], 3 * np.linalg.inv([[2, 2], [2, 5]]), rtol=1e-4)


def test_modes_at_an_edge_and_at_a_kink():
    edge = Model("model { p ~ dunif(0, 1); k ~ dbin(p, 9) }", {"k": 0}).find_map(random_state=0)
    assert (edge["p"], edge.log_density) == pytest.approx((0, 0), abs=1e-6)
    lasso = "model { for (i in 1:3) { w[i] ~ ddexp(0, 1); y[i] ~ dnorm(w[i], 1) } }"
    kink = Model(lasso, {"y": [3, 0.5, -2]}).find_map(random_state=0)
    np.testing.assert_allclose(kink["w"], [2, 0, -1], atol=1e-3)


def test_a_funnel_has_no_mode():
    source = """model {
      for (j in 1:4) { a[j] ~ dnorm(0, pow(s, -2)); y[j] ~ dnorm(a[j], 1) }
      s ~ dunif(0, 5)
    }"""
    with pytest.warns(ConvergenceWarning, match="No mode"):
        assert not Model(source, {"y": [0.1, -0.5, 0.3, 1]}).find_map(random_state=0).converged


LOGISTIC = """model {
  for (i in 1:length(y)) { y[i] ~ dbern(ilogit(a + b * x[i])) }
  a ~ dflat()
  b ~ dflat()
}"""


@pytest.mark.parametrize("unit", [1e-3, 1, 1e3])
@pytest.mark.parametrize("x", [[1, 2, 3, 4, 5, 6], [1, 2, 3, 3, 5, 6], [0, 0, 0, 0, 1, 1]])
def test_separated_outcomes_have_no_mode_under_flat_priors(x, unit):
    data = {"x": unit * np.array(x), "y": [0, 0, 0, 1, 1, 1]}
    with pytest.warns(ConvergenceWarning, match="flat priors"):
        assert not Model(LOGISTIC, data).find_map(random_state=0).converged


@pytest.mark.parametrize("unit", [1e-3, 1, 1e3])
def test_overlapping_outcomes_have_one(unit):
    data = {"x": unit * np.repeat([0, 1], 4), "y": [0, 0, 0, 1, 0, 1, 1, 1]}
    mode = Model(LOGISTIC, data).find_map(random_state=0)
    assert mode.converged
    assert [mode["a"], mode["b"] * unit] == pytest.approx(np.log([1 / 3, 9]), abs=1e-5)


def test_bounded_nodes_have_their_jacobian_in_the_bound_and_the_evidence():
    model = Model("model { p ~ dbeta(2, 3); k ~ dbin(p, 40) }", {"k": 27})
    exact = stats.betabinom(40, 2, 3).logpmf(27)
    evidence = model.marginal_likelihood(model.sample(500, random_state=0), random_state=0)
    assert abs(evidence.log - exact) < 4 * evidence.error < 0.02
    fit = model.fit_variational(4000, random_state=0)
    assert exact - 0.01 < fit.bound < exact + 4 * fit.bound_error
    assert np.log(fit["p"]).mean() == pytest.approx(digamma(29) - digamma(45), abs=0.01)


def test_the_evidence_of_unbounded_nodes():
    model = Model(LINE, {"y": Y, "unit": 1})
    evidence = model.marginal_likelihood(model.sample(500, random_state=0), random_state=0)
    assert abs(evidence.log - EVIDENCE) < 4 * evidence.error < 0.05
    with pytest.raises(ValueError, match="draws of w"):
        model.marginal_likelihood(model.sample(500, monitor="total", random_state=0))


@pytest.mark.parametrize("method", ["find_map", "fit_variational"])
def test_what_has_no_gradient_is_refused(method):
    for source, cause in {
        "z ~ dbern(0.5); y ~ dnorm(z, 1)": "z is discrete",
        "t ~ dnorm(0, 1); y ~ dnorm(step(t), 1)": "jumps with t",
        "t ~ dnorm(0, 1); y ~ dnorm(0, 1)": "only the prior",
    }.items():
        with pytest.raises(ValueError, match=cause):
            getattr(Model(f"model {{ {source} }}", {"y": 1}), method)()


def test_an_improper_prior_and_a_huge_covariance_are_refused():
    flat = Model("model { m ~ dflat(); y ~ dnorm(m, 1) }", {"y": 1})
    with pytest.raises(ModelError, match="improper"):
        flat.marginal_likelihood(flat.sample(random_state=0))
    source = "model { for (i in 1:501) { m[i] ~ dnorm(0, 1); y[i] ~ dnorm(m[i], 1) } }"
    with pytest.raises(IntractableError, match="mean-field"):
        Model(source, {"y": np.ones(501)}).fit_variational()
