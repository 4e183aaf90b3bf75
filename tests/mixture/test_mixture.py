import tracemalloc

import numpy as np
import pytest
import sklearn.mixture
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.metrics import adjusted_rand_score

from pgmcore._em import starts
from pgmcore.exceptions import ImpossibleEvidenceError
from pgmcore.families import Bernoulli, Categorical, Gaussian, Poisson
from pgmcore.mixture import GaussianMixture, Mixture
from pgmcore.naive_bayes import GaussianNB
from tests.oracles import two_classes

TYPES = ["full", "tied", "diag", "spherical"]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("covariance_type", TYPES)
@pytest.mark.parametrize(("D", "K"), [(1, 2), (3, 5), (6, 3), (13, 7), (40, 9)])
def test_em_agrees_with_scikit_learn(rng, covariance_type, D, K):
    X = rng.normal(size=(3001, D)) @ (np.eye(D) + rng.normal(size=(D, D)) / (2 * D))
    precisions = {
        "full": [np.eye(D)] * K,
        "tied": np.eye(D),
        "diag": np.ones((K, D)),
        "spherical": np.ones(K),
    }
    settings = {
        "covariance_type": covariance_type,
        "max_iter": 4,
        "tol": 0,
        "reg_covar": 1e-3,
        "init_params": "random",
        "weights_init": np.full(K, 1 / K),
        "means_init": X[:K] / 3,
        "precisions_init": 0.5 * np.array(precisions[covariance_type]),
    }
    ours, peer = (
        kind(K, **settings).fit(X) for kind in (GaussianMixture, sklearn.mixture.GaussianMixture)
    )
    parameters = ["weights", "means", "covariances", "precisions", "precisions_cholesky"]
    for name in [*parameters, "lower_bounds", "lower_bound", "n_iter"]:
        assert_allclose(
            getattr(ours, f"{name}_"),
            getattr(peer, f"{name}_"),
            rtol=1e-8,
            atol=1e-10,
            err_msg=name,
        )
    for name in ("predict", "predict_proba", "score_samples", "score", "aic", "bic"):
        assert_allclose(
            getattr(ours, name)(X), getattr(peer, name)(X), rtol=1e-8, atol=1e-10, err_msg=name
        )


def test_a_missing_value_is_marginalised():
    model = GaussianMixture.from_params(
        weights=[0.5, 0.5],
        means=[[0, 0], [3, 5]],
        covariances=[[1, 1], [4, 1]],
        covariance_type="diag",
    )
    X = [[1, np.nan], [None, None]]
    assert_allclose(model.score_samples(X), [-1.7066206, 0], atol=1e-7)
    assert_allclose(model.predict_proba(X)[:, 0], [2 / 3, 0.5])


def test_em_with_holes_reaches_the_closed_form(rng):
    """If only column 1 has holes, the likelihood factors into a marginal and a regression."""
    X = rng.normal(size=(300, 2)) @ [[1, 0.8], [0, 0.6]]
    seen = X[:, 0] < 0.5
    slope, intercept = np.polyfit(*X[seen].T, 1)
    noise, (mean, variance) = np.var(X[seen] @ [-slope, 1]), (X[:, 0].mean(), X[:, 0].var())
    X[~seen, 1] = np.nan
    model = GaussianMixture(tol=0, max_iter=400, reg_covar=0).fit(X)
    assert_allclose(model.means_[0], [mean, intercept + slope * mean])
    assert_allclose(
        model.covariances_[0], variance * np.outer([1, slope], [1, slope]) + np.diag([0, noise])
    )


@pytest.mark.parametrize("covariance_type", TYPES)
@pytest.mark.parametrize("n", [60, 5000])
def test_whole_weights_are_repeated_rows(rng, covariance_type, n):
    X = rng.normal(size=(n, 2)) + 3 * rng.integers(2, size=(n, 1))
    weights = rng.integers(4, size=n)
    X[weights == 0] = 1e6
    model = GaussianMixture(2, covariance_type=covariance_type, random_state=0, tol=0, max_iter=300)
    weighted, repeated = (
        sklearn.clone(model).fit(X, sample_weight=weights),
        model.fit(X.repeat(weights, axis=0)),
    )
    assert_allclose(np.sort(weighted.means_, axis=0), np.sort(repeated.means_, axis=0), atol=1e-8)
    assert_allclose(weighted.bic(X, sample_weight=weights), repeated.bic(X.repeat(weights, axis=0)))


@pytest.mark.parametrize("covariance_type", TYPES)
@pytest.mark.parametrize(
    "kind", ["constant", "duplicates", "lone point", "wide", "one value", "collinear"]
)
def test_degenerate_data_gives_a_valid_model(rng, covariance_type, kind):
    X = two_classes(rng)[0]
    X = {
        "constant": np.c_[X, np.full(400, 0.1)],
        "duplicates": X[:3].repeat(30, axis=0),
        "lone point": np.r_[X, [[1e7, 1e7]]],
        "wide": rng.normal(size=(8, 30)),
        "one value": np.ones((10, 2)),
        "collinear": np.c_[X, X @ [1e3, -2]],
    }[kind]
    model = GaussianMixture(3, covariance_type=covariance_type, random_state=0).fit(X)
    covariances = model.covariances_
    spread = (
        np.linalg.cholesky(covariances).diagonal(0, -2, -1)
        if covariance_type in TYPES[:2]
        else covariances
    )
    assert spread.min() > 0
    assert np.isfinite(model.score(X))


def test_a_collapsed_fit_wins_no_restart_and_no_choice_of_k(rng):
    X = np.r_[rng.normal(size=(150, 2)), np.full((6, 2), 1.5)]
    spike = GaussianMixture(
        2, means_init=[[0, 0], [1.5, 1.5]], covariances_init=[np.eye(2), 1e-4 * np.eye(2)]
    ).fit(X)
    best = GaussianMixture(2, n_init=20, random_state=0).fit(X)
    assert spike.collapsed_ and not best.collapsed_
    assert spike.score(X) > best.score(X)
    with pytest.warns(RuntimeWarning, match="collapsed"):
        assert spike.bic(X) == np.inf


@pytest.mark.parametrize("covariance_type", TYPES)
def test_a_column_that_is_flat_for_all_is_no_collapse(rng, covariance_type):
    X = np.c_[two_classes(rng)[0], np.ones(400)]
    assert np.isfinite(
        GaussianMixture(2, covariance_type=covariance_type, random_state=0).fit(X).bic(X)
    )


def test_a_distant_cluster_does_not_blur_the_others(rng):
    X, y = two_classes(rng)
    model = GaussianMixture(2, random_state=0).fit(X + 1e8 * np.outer(y, [1, 0]))
    assert_allclose(model.covariances_, [np.eye(2)] * 2, atol=0.3)


@pytest.mark.parametrize("degrees", [0, 45, 20])
def test_default_settings_find_thin_parallel_clusters(degrees):
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    for seed in range(10):
        rng, y = np.random.default_rng(seed), np.arange(900) % 3
        X = np.c_[rng.normal(0, 10, 900), 4 * y + rng.normal(0, 0.4, 900)] @ [
            [cos, sin],
            [-sin, cos],
        ]
        assert adjusted_rand_score(GaussianMixture(3, random_state=seed).fit_predict(X), y) > 0.99


@pytest.mark.parametrize("method", ["kmeans", "k-means++", "random", "random_from_data"])
def test_scikit_learns_starts(rng, method):
    X, y = two_classes(rng)
    model = GaussianMixture(2, covariance_type="diag", init_params=method, n_init=5, random_state=0)
    assert adjusted_rand_score(model.fit_predict(X), y) > 0.95


def test_a_warm_start_goes_on_from_the_last_fit(rng):
    X = rng.normal(size=(200, 2))
    twice = GaussianMixture(3, max_iter=5, tol=0, warm_start=True, random_state=0).fit(X).fit(X)
    assert_allclose(
        twice.means_, GaussianMixture(3, max_iter=10, tol=0, random_state=0).fit(X).means_
    )


def test_an_impossible_row():
    model = Mixture.from_params(
        weights=[0.5, 0.5], family=Bernoulli.from_params([[1, 0], [0.5, 0]])
    )
    X = [[0, 0], [1, 1]]
    assert_allclose(model.score_samples(X), [np.log(0.25), -np.inf])
    assert_array_equal(model.predict_log_proba(X[:1]), [[-np.inf, 0]])
    for method in (model.predict, model.predict_proba, model.predict_log_proba, model.fit):
        with pytest.raises(ImpossibleEvidenceError, match="Row 1 "):
            method(X)


@pytest.mark.parametrize("covariance_type", TYPES)
def test_samples_follow_the_model(covariance_type):
    matrix = np.array([[2, 1], [1, 3]])
    covariances = {
        "full": [np.eye(2), matrix],
        "tied": matrix,
        "diag": [[1, 1], [2, 3]],
        "spherical": [1, 2],
    }
    family = Gaussian.from_params([[0, 0], [5, 1]], covariances[covariance_type], covariance_type)
    X, components = Mixture.from_params(weights=[0.3, 0.7], family=family).sample(
        5000, random_state=0
    )
    assert stats.binomtest(int(components.sum()), 5000, 0.7).pvalue > 1e-3
    distances = 2 * (family.log_density([[5, 1]]) - family.log_density(X[components == 1]))[:, 1]
    assert stats.kstest(distances, stats.chi2(2).cdf).pvalue > 1e-3


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(
    "model", [GaussianMixture(12, max_iter=2, tol=0, random_state=0), GaussianNB()]
)
def test_a_fit_needs_less_than_a_copy_of_the_data(rng, model, dtype):
    X, y = rng.normal(size=(1_000_000, 4)).astype(dtype), rng.integers(3, size=1_000_000)
    tracemalloc.start()
    model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes


@pytest.mark.parametrize("family", [Bernoulli(0), Categorical(0), Poisson(0)])
def test_a_value_that_the_starting_sample_misses(family):
    X = (np.arange(50_000) == 40_001)[:, None].astype(int)
    assert np.isfinite(Mixture(family, 2, random_state=0).fit(X).score(X))


def test_given_covariances_find_their_clusters(rng):
    X = np.r_[rng.normal(0, 0.1, 500), rng.normal(5, 2, 500)][:, None]
    for seed in range(20):
        model = GaussianMixture(
            2, covariances_init=[[[0.01]], [[4]]], fixed=["covariances"], random_state=seed
        )
        assert_allclose(model.fit(X).means_[:, 0], [0, 5], atol=0.3)


def test_an_edit_that_would_go_stale_is_refused(rng):
    model = GaussianMixture(2, random_state=0).fit(two_classes(rng)[0])
    with pytest.raises(ValueError, match="read-only"):
        model.covariances_[0] *= 4
    model.precisions_cholesky_ = [2 * np.eye(2)] * 2
    assert_allclose(model.covariances_, [np.eye(2) / 4] * 2)


@pytest.mark.parametrize(("gap", "is_contested"), [(30, False), (1, True)])
def test_random_starts_join_only_where_clusters_overlap(rng, monkeypatch, gap, is_contested):
    entrants, tournament = [], starts.tournament
    monkeypatch.setattr(
        starts, "tournament", lambda *own: entrants.append(len(own[1])) or tournament(*own)
    )
    X = gap * np.eye(4)[np.arange(400) % 4] + rng.normal(size=(400, 4))
    GaussianMixture(4, random_state=0).fit(X)
    assert (entrants[0] > 3) == is_contested
