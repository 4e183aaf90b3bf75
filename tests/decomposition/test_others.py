"""CCA, ICA and the autoencoder."""

import numpy as np
import pandas as pd
import pytest
import scipy.linalg
from numpy.testing import assert_allclose
from scipy.integrate import trapezoid
from scipy.optimize import minimize
from scipy.special import softmax
from scipy.stats import gennorm
from sklearn.decomposition import FastICA
from sklearn.exceptions import ConvergenceWarning

from pgmcore.decomposition import CCA, ICA, Autoencoder, FactorAnalysis
from pgmcore.families import Gaussian


@pytest.fixture
def views(rng):
    both = rng.normal(size=(300, 2)) @ rng.normal(size=(2, 5)) + rng.normal(size=(300, 5)) + 7
    return both[:, :3], both[:, 3:]


def test_canonical_correlations_are_cosines_of_principal_angles(views):
    model = CCA().fit(*views)
    angles = scipy.linalg.subspace_angles(*(own - own.mean(axis=0) for own in views))
    assert_allclose(model.correlations_, np.cos(angles)[::-1])
    cross = np.diag(model.correlations_)
    expected = np.block([[np.eye(2), cross], [cross, np.eye(2)]])
    assert_allclose(np.cov(np.hstack(model.transform(*views)).T, ddof=0), expected, atol=1e-9)
    design = np.column_stack([np.ones(300), views[0]])
    lines = design @ np.linalg.lstsq(design, views[1])[0]
    means, deviations = model.predict(views[0], return_std=True)
    assert_allclose(means, lines, 1e-6)
    assert_allclose(deviations[0], (views[1] - lines).std(axis=0), 1e-6)


def test_the_shared_factors_are_those_of_the_gaussian_model(views):
    model, both = CCA(1).fit(*views), np.hstack(views)
    loadings = np.vstack([model.x_loadings_, model.y_loadings_]) * model.correlations_**0.5
    gain = np.linalg.solve(model.joint_.covariances_[0], loadings)
    assert_allclose(model.latent(*views), (both - both.mean(axis=0)) @ gain, atol=1e-6)
    alone = np.linalg.solve(model.joint_.covariances_[0, :3, :3], loadings[:3])
    assert_allclose(model.latent(views[0]), (views[0] - views[0].mean(axis=0)) @ alone, atol=1e-6)
    apart = sum(Gaussian().fit(own).score(own) for own in views)
    assert_allclose(model.score(*views), apart - np.log1p(-(model.correlations_[0] ** 2)) / 2)
    refitted = CCA(1).fit(*model.sample(10_000, random_state=0))
    assert (
        abs(refitted.correlations_ - model.correlations_) < 4 * (1 - model.correlations_**2) / 100
    )


def test_cca_with_holes_is_a_peak(rng, views):
    X, Y = (np.where(rng.random(own.shape) < 0.2, np.nan, own) for own in views)
    model, both = CCA(1).fit(X, Y), np.hstack([X, Y])

    def loss(values):
        covariance = model.joint_.covariances_[0].copy()
        covariance[:3, 3:] = np.outer(values[5:8], values[8:])
        covariance[3:, :3] = covariance[:3, 3:].T
        return -Gaussian.from_params([values[:5]], [covariance]).score(both)

    cross = model.x_loadings_[:, 0] * model.correlations_, model.y_loadings_[:, 0]
    best = minimize(loss, np.concatenate([model.joint_.means_[0], *cross]))
    assert_allclose(model.score(X, Y), -best.fun, 0, 1e-9)


def test_a_masked_y_is_missing(views):
    X, y = views[0][:40], np.ma.masked_less(views[1][:40, 0], 6)
    assert_allclose(CCA().fit(X, y).correlations_, CCA().fit(X, y.filled(np.nan)).correlations_)


def test_collinear_columns_change_nothing_or_are_named(views):
    X, Y = pd.DataFrame(views[0], columns=list("abc")), pd.DataFrame(views[1], columns=list("uv"))
    padded = CCA().fit(X.assign(total=X.a + X.b, level=0.1), Y)
    assert_allclose(padded.correlations_, CCA().fit(X, Y).correlations_)
    with pytest.raises(ValueError, match="y varies in only 1 .* columns 'u', 'v'"):
        CCA(2).fit(X, Y.assign(v=3 * Y.u))
    with pytest.raises(ValueError, match="X varies in only 2 .* column 'c'"):
        ICA(3).fit(X.assign(c=0.1))
    with pytest.raises(ValueError, match=r"\['v', 'u'\], not \['u', 'v'\]"):
        CCA().fit(X, Y).score(X, Y[["v", "u"]])


def test_ica_finds_sources_and_their_shapes(rng):
    sources = np.column_stack([rng.uniform(-1, 1, 4000), rng.laplace(size=4000)])
    X = sources @ [[1, 2, 0], [1, -1, 3]]
    model = ICA(random_state=0).fit(X)
    assert abs(np.corrcoef(model.transform(X).T, sources.T).diagonal(2)).min() > 0.995
    assert model.shapes_[0] > 7 and abs(model.shapes_[1] - 1) < 0.1
    assert_allclose(model.inverse_transform(model.transform(X)), X, atol=1e-9)
    with pytest.raises(ValueError, match="column 0 holds nan in row 0"):
        model.transform([[np.nan, 0, 0]])


def test_ica_is_scikit_learns_with_scipys_densities(rng):
    shapes = [0.5, 1.2, 4]
    X = gennorm.rvs(shapes, size=(12_000, 3), random_state=rng) @ rng.normal(size=(3, 3))
    model = ICA(tol=1e-13, random_state=0).fit(X)
    sources, theirs = model.transform(X), FastICA(tol=1e-13, random_state=0).fit_transform(X)
    assert_allclose(abs(sources.T @ theirs).max(axis=1), len(X), 1e-9)
    for own, shape, scale in zip(sources.T, model.shapes_, model.scales_):
        assert_allclose([shape, 0, scale], gennorm.fit(own, floc=0), 1e-3)
    with pytest.warns(ConvergenceWarning):
        ICA(max_iter=1, random_state=0).fit(X)


def test_ica_settles_where_whole_steps_circle():
    for seed in range(5):
        X = np.random.default_rng(seed).normal(size=(40, 3))
        assert ICA(random_state=0).fit(X).n_iter_ < 1000


@pytest.mark.parametrize("model", [ICA(1), ICA(2), Autoencoder(1, (3,), max_iter=20)])
def test_a_density_sums_to_one_and_matches_its_draws(rng, model):
    X = np.column_stack([rng.laplace(size=200), rng.normal(size=200)]) @ [[2, 1], [0, 1]]
    model.set_params(random_state=0).fit(X)
    axis = np.linspace(-30, 30, 300)
    logs = model.score_samples(np.dstack(np.meshgrid(axis, axis)).reshape(-1, 2)).reshape(300, 300)
    mass, mean = trapezoid(trapezoid([np.exp(logs), np.exp(logs) * logs], axis), axis)
    assert_allclose(mass, 1, atol=1e-3)
    drawn = model.score_samples(model.sample(10_000))
    assert abs(drawn.mean() - mean) < 4 * drawn.std() / 100


@pytest.mark.parametrize("holes", [0, 0.1])
def test_an_autoencoder_follows_a_curve(rng, holes):
    t = rng.uniform(-1, 1, 400)
    X = np.column_stack([t, t * t, np.sin(3 * t), t**3]) + rng.normal(0, 0.03, (400, 4))
    holed = np.where(rng.random(X.shape) < holes, np.nan, X)
    model = Autoencoder(1, random_state=0).fit(holed[:300])
    assert np.std(model.inverse_transform(model.transform(X[300:])) - X[300:]) < 0.04
    assert model.score(holed[300:]) > FactorAnalysis(1).fit(X).score(holed[300:]) + 3
    assert model.reconstruction_error([[0, 1, 0, 0]]) > 50 * np.median(
        model.reconstruction_error(holed)
    )


def test_an_autoencoder_fills_holes_from_its_density(rng):
    X = pd.DataFrame(rng.normal(size=(60, 2)) @ [[2, 1], [0, 1]], columns=["a", "b"])
    model = Autoencoder(1, (3,), max_iter=5, random_state=0).fit(X)
    line = pd.DataFrame({"a": 1.0, "b": np.linspace(-12, 12, 400)})
    shares = softmax(model.score_samples(line))
    mean, holed = shares @ line.b, pd.DataFrame({"a": np.ones(2000), "b": np.nan})
    variance = shares @ (line.b - mean) ** 2
    found = model.impute(holed[:1], return_variance=True)
    assert_allclose([own.b[0] for own in found], [mean, variance])
    assert abs(model.sample_missing(holed).b.mean() - mean) < 4 * (variance / 2000) ** 0.5
