import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal
from sklearn import discriminant_analysis as peers

from pgmcore import io
from pgmcore.discriminant_analysis import LinearDiscriminantAnalysis as LDA
from pgmcore.discriminant_analysis import _wide
from tests.discriminant_analysis.test_discriminants import assert_same, classes

ATTRIBUTES = "coef_ intercept_ means_ xbar_ priors_ covariance_ explained_variance_ratio_"


@pytest.fixture
def data(rng):
    X, y = classes(rng, n=50, D=70)
    X[:, 0], X[:, 1] = 3.3, y
    return X[:20], y[:20], X[20:], y[20:]


@pytest.fixture
def dense(monkeypatch):
    def fit(X, y, weights=None):
        with monkeypatch.context() as patch:
            patch.setattr(_wide, "LEAST_COLUMNS", np.inf)
            return LDA().fit(X, y, weights)

    return fit


@pytest.mark.parametrize("K", [2, 4])
def test_it_has_scikit_learns_numbers(rng, K):
    X, y = classes(rng, K, 60, 90)
    theirs = peers.LinearDiscriminantAnalysis(store_covariance=True).fit(X[:30], y[:30])
    ours = LDA().fit(X[:30], y[:30])
    assert_same(ours, theirs, X, ATTRIBUTES)
    assert_allclose(abs(ours.transform(X)), abs(theirs.transform(X)), atol=1e-8)


def test_it_is_the_dense_model(rng, data, dense):
    X, y, new, _ = data
    weights = rng.integers(3, size=len(X))
    ours, theirs = LDA().fit(X, y, weights), dense(X, y, weights)
    assert type(ours.family_) is not type(theirs.family_)
    assert_same(ours, theirs, new, f"{ATTRIBUTES} scalings_ class_count_")
    covariance = ours.family_.covariances_
    assert_allclose(covariance, theirs.family_.covariances_, 1e-7, 1e-9)
    new[rng.random(new.shape) < 0.02] = np.nan
    assert_allclose(ours.predict_joint_log_proba(new), theirs.predict_joint_log_proba(new), 1e-6)
    filled = (own.impute(new, return_variance=True) for own in (ours, theirs))
    assert_allclose(*filled, 1e-4, 1e-5)


def test_draws_have_the_familys_distribution(rng):
    X, y = classes(rng, n=20, D=70)
    model, n = LDA().fit(X, y), 1000
    family = model.family_
    draws = family.draw(np.ones(n, int), rng)
    scales = np.sqrt(family.covariances_.diagonal())
    normal = multivariate_normal(
        family.means_[1] / scales, family.covariances_ / scales / scales[:, None]
    )
    logs = normal.logpdf(draws / scales)
    assert_allclose(family.log_density(draws)[:, 1], logs - np.log(scales).sum(), 1e-6)
    assert abs(logs.mean() + normal.entropy()) < 4 * logs.std() / n**0.5
    rows = np.where(np.arange(70) < 60, np.nan, draws[[0] * n])
    means, variances = model.impute(rows[:1], return_variance=True)
    errors = (model.sample_missing(rows, random_state=0) - means)[:, :60] / variances[0, :60] ** 0.5
    assert abs(errors.mean(axis=0)).max() < 4.5 / n**0.5
    assert abs(errors.var(axis=0) - 1).max() < 4.5 * errors.var(axis=0).mean() * (2 / n) ** 0.5


def test_batches_add_up_and_survive_a_file(tmp_path, data, dense):
    X, y, more, labels = data
    model = LDA().partial_fit(X[y < 2], y[y < 2], [0, 1, 2]).partial_fit(X[y == 2], y[y == 2])
    io.save(model, tmp_path / "model")
    model = io.load(tmp_path / "model")
    assert_same(model, dense(X, y), more, ATTRIBUTES)
    whole = dense(np.vstack([X, more]), np.append(y, labels))
    assert_same(model.partial_fit(more, labels), whole, more, ATTRIBUTES)


def test_memory_grows_in_step_with_the_columns(rng):
    X, y = rng.normal(size=(30, 20_000)), np.arange(30) % 3
    tracemalloc.start()
    model = LDA().fit(X, y)
    X[0, 0] = np.nan
    model.score_samples(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * X.nbytes


@pytest.mark.parametrize("D", [30, 100])
def test_a_far_origin_costs_only_its_digits(rng, D):
    X, y = classes(rng, n=40, D=D)
    near, far = (LDA().fit(X[:20] + shift, y[:20]).predict_proba(X + shift) for shift in (0, 1e9))
    assert_allclose(far, near, atol=1e-4)
    with pytest.raises(ValueError, match="varies too little"):
        LDA().fit(X[:20] * 1e-200, y[:20])
