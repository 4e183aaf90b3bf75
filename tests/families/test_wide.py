"""Rows so long that kernels read them a stretch at a time."""

import tracemalloc

import numpy as np
import pytest
import sklearn.discriminant_analysis
import sklearn.naive_bayes
from numpy.testing import assert_allclose
from scipy import stats
from scipy.spatial.distance import pdist

from pgmcore import naive_bayes
from pgmcore._em.starts import condense
from pgmcore._table import Table
from pgmcore.discriminant_analysis import LinearDiscriminantAnalysis
from pgmcore.families import Bernoulli, Gaussian, Multinomial

N, D, K = 23, 1031, 3
FORMS = [np.asarray, np.asfortranarray, np.int8, np.float32, lambda X: X[::-1, ::-1]]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("MultinomialNB", {}),
        ("BernoulliNB", {"binarize": 1}),
        ("GaussianNB", {"var_smoothing": 0.1}),
    ],
)
def test_classifiers_agree_with_scikit_learn(rng, name, settings, form):
    X, y = form(rng.poisson(1.5, (N, D)).astype(float)), np.arange(N) % K
    assert Table(X).columns.has_long_rows
    ours = getattr(naive_bayes, name)(**settings).fit(X, y)
    peer = getattr(sklearn.naive_bayes, name)(**settings).fit(X.astype(float), y)
    expected = peer.predict_joint_log_proba(X.astype(float))
    assert_allclose(ours.predict_joint_log_proba(X), expected, rtol=1e-11)


def test_counts_have_their_densities_and_statistics(rng):
    chances, weights = rng.dirichlet(np.ones(D), K), rng.random((N, K))
    X = rng.poisson(0.7, (N, D))
    family = Multinomial.from_params(chances)
    expected = stats.multinomial.logpmf(X[:, None], X.sum(axis=1)[:, None], chances)
    assert_allclose(family.log_density(X), expected, rtol=1e-11)
    assert_allclose(family.statistics(X, weights), (X.T @ weights).ravel())
    family, X = Bernoulli.from_params(chances), np.minimum(X, 1)
    assert_allclose(family.log_density(X), stats.bernoulli.logpmf(X[:, None], chances).sum(axis=2))
    assert_allclose(family.statistics(X, weights), (np.c_[X, 1 - X].T @ weights).ravel())


def test_an_impossible_column_rules_out_only_the_rows_that_have_it():
    family = Multinomial.from_params([np.r_[0, np.full(D - 1, 1 / (D - 1))]])
    assert_allclose(family.log_density(np.eye(2, D)), [[-np.inf], [-np.log(D - 1)]])


def test_gaussians_leave_out_missing_cells(rng):
    means, variances, weights = rng.normal(size=(K, D)), 1 + rng.random((K, D)), rng.random((N, K))
    X = np.where(rng.random((N, D)) < 0.1, np.nan, rng.normal(size=(N, D)))
    family = Gaussian.from_params(means, variances, "diag")
    expected = np.nansum(stats.norm.logpdf(X[:, None], means, variances**0.5), axis=2)
    assert_allclose(family.log_density(X), expected, rtol=1e-12)
    steps = X[:, None] - means
    powers = np.nan_to_num([0 * steps + 1, steps, steps**2])
    expected = np.einsum("pikc,ik->kpc", powers, weights)
    assert_allclose(family.statistics(X, weights), expected.ravel(), atol=1e-12)


def test_a_large_covariance_is_factorised_or_refused(rng):
    X = rng.normal(size=(1200, 515))
    mean, covariance = X.mean(axis=0), np.cov(X.T)
    found = Gaussian.from_params([mean], [covariance]).log_density(X)[:, 0]
    assert_allclose(found, stats.multivariate_normal(mean, covariance).logpdf(X))
    with pytest.raises(ValueError, match="component 1's is not"):
        Gaussian.from_params([mean, mean], [covariance, covariance - np.eye(515)])


def test_a_discriminant_of_few_rows_agrees_with_scikit_learn(rng):
    y = np.arange(N) % K
    X, new = rng.normal(size=(N, 131)) + y[:, None], rng.normal(size=(600, 131))
    ours = LinearDiscriminantAnalysis().fit(X, y)
    peer = sklearn.discriminant_analysis.LinearDiscriminantAnalysis().fit(X, y)
    assert_allclose(ours.decision_function(new), peer.decision_function(new), atol=1e-8)
    assert_allclose(abs(ours.transform(new)), abs(peer.transform(new)), atol=1e-8)


def test_condensed_points_keep_their_distances(rng):
    points = 1e6 + rng.normal(size=(N, D))
    assert condense(points).shape == (N, N)
    assert_allclose(pdist(condense(points)), pdist(points))


@pytest.mark.parametrize(("name", "tables"), [("MultinomialNB", 8), ("BernoulliNB", 12)])
def test_a_fit_takes_memory_only_for_its_parameters(rng, name, tables):
    X = rng.integers(3, size=(50, 20_000), dtype=np.int8)
    tracemalloc.start()
    getattr(naive_bayes, name)().fit(X, np.arange(50) % 2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < tables * 2 * X.shape[1] * 8


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "i4", "i8", "f4"])
@pytest.mark.parametrize("shape", [(1, 1), (3, 5), (301, 2), (5, 301)])
@pytest.mark.parametrize("order", "CF")
def test_a_scan_finds_the_highest_of_any_type(rng, dtype, shape, order):
    X = np.asarray(rng.integers(-120, 3, shape).astype(dtype), order=order)
    assert_allclose(Table(X).highest(), X.max(axis=0))
    assert Table(X).scan() == Table(X.astype(float)).scan()
