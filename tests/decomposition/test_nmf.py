import numpy as np
import pytest
import sklearn.decomposition
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from scipy.stats import poisson

from pgmcore.decomposition import NMF


def make(rng, n=150, D=20, K=3):
    rates = rng.gamma(0.5, 30, (n, K)) @ rng.dirichlet(np.full(D, 0.3), K)
    return rng.poisson(rates).astype(float), rates


def test_the_fit_is_as_likely_as_scikit_learns(rng):
    X, _ = make(rng)
    ours = NMF(3, tol=1e-9, random_state=0).fit(csr_array(X))
    theirs = sklearn.decomposition.NMF(3, solver="mu", beta_loss=1, tol=1e-7, max_iter=5000)
    best = poisson.logpmf(X, theirs.fit_transform(X) @ theirs.components_).sum()
    assert best - 0.01 < ours.log_likelihood(X) < best + 1
    assert_allclose(ours.history_[-1] * X.sum(), ours.log_likelihood(X), 1e-6)
    assert_allclose(ours.transform(X).sum(axis=1), X.sum(axis=1))
    drawn = ours.sample(5000)
    assert (abs(drawn.mean(axis=0) - X.mean(axis=0)) <= 4 * drawn.std(axis=0) / 5000**0.5).all()


@settings(max_examples=25)
@given(st.integers(0, 999), st.integers(1, 10), st.floats(0, 0.8), st.sampled_from([0, 1]))
def test_em_climbs_and_scores_are_poisson(seed, K, holes, alpha):
    rng = np.random.default_rng(seed)
    X = np.where(rng.random((8, 5)) < holes, np.nan, rng.poisson(1, (8, 5)))
    X[0, 0] = 1
    model = NMF(K, alpha=alpha, max_iter=15, tol=0, random_state=0).fit(X)
    assert np.diff(model.history_).min() > -1e-10
    rates = model.inverse_transform(model.transform(X))
    assert_allclose(model.score_samples(X), np.nansum(poisson.logpmf(X, rates), axis=1), atol=1e-9)
    assert_allclose(model.impute(csr_array(X)).toarray(), model.impute(X))


def test_missing_cells_are_marginalised(rng):
    X, rates = make(rng)
    holes = rng.random(X.shape) < 0.3
    X[holes] = np.nan
    model = NMF(3, alpha=0, tol=1e-10, max_iter=9000, random_state=0).fit(X)
    fitted = model.inverse_transform(model.transform(X))
    assert_allclose((fitted * ~holes).sum(axis=0), np.nansum(X, axis=0), 1e-3)
    X[holes := rng.random(X.shape) < 0.6] = np.nan
    pulled, free = (NMF(3, alpha=own, random_state=0).fit(X).impute(X) for own in (1, 0))
    errors = [abs(own - rates)[holes].mean() for own in (pulled, rates.mean(axis=0), free)]
    assert errors[0] < errors[1] < errors[2]


@pytest.mark.parametrize("kind", [np.array, csr_array])
def test_missing_counts_are_drawn_at_their_rates(rng, kind):
    X = make(rng, 30, 6)[0]
    model, X[0, 0] = NMF(1).fit(X), np.nan
    drawn = csr_array(model.sample_missing(kind(X[[0] * 2000]), random_state=0)).toarray()
    rate = model.impute(X[:1])[0, 0]
    assert (drawn[:, 1:] == X[0, 1:]).all() and not (drawn % 1).any()
    assert abs(drawn[:, 0].mean() - rate) < 4 * (rate / 2000) ** 0.5


def test_empty_rows_and_unseen_columns(rng):
    X = make(rng)[0]
    X[0], X[:, 0] = 0, 0
    model = NMF(random_state=0).fit(X)
    X[1], X[2], X[2, 0] = np.nan, X[3], 4
    assert_array_equal(model.score_samples(X[:3]), [0, 0, -np.inf])
    activations = model.transform(X[:4])
    assert_allclose(activations[:3], [[0, 0], model.activation_means_, activations[3]], atol=1e-4)
    X[5, 3] = -1
    with pytest.raises(ValueError, match="column 3 holds -1 in row 5"):
        model.fit(X)
    with pytest.raises(ValueError, match="no positive count"):
        model.fit(np.zeros((3, 3)))


def test_threads_do_not_change_a_fit(rng):
    X = make(rng, 2000, 100)[0]
    one, three = (NMF(4, max_iter=3, tol=0, n_jobs=n, random_state=0).fit(X) for n in (1, 3))
    assert_array_equal(one.components_, three.components_)
