import numpy as np
import pandas as pd
import pytest
import sklearn.decomposition
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from scipy.stats import multivariate_normal

from pgmcore.decomposition import FactorAnalysis, ProbabilisticPCA
from pgmcore.families import FactorAnalyzer, Gaussian
from pgmcore.families._loadings import PRECISE, dominant
from pgmcore.mixture import Mixture


def make(rng, n=200, D=6, k=2, holes=0.0):
    X = rng.normal(size=(n, k)) @ rng.normal(size=(k, D)) + 3
    X += rng.normal(size=(n, D)) * rng.uniform(0.5, 1, D)
    return np.where(rng.random(X.shape) < holes, np.nan, X)


def dense(mean, components, noise):
    covariance = components.T @ components + np.diag(noise * np.ones(len(mean)))
    return Mixture.from_params(weights=[1], family=Gaussian.from_params([mean], [covariance]))


@pytest.mark.parametrize("shape", [(200, 6), (30, 50), (30, 210)])
def test_factor_analysis_is_scikit_learns_run_to_the_end(rng, shape):
    X = make(rng, *shape)
    ours = FactorAnalysis(2).fit(X)
    theirs = sklearn.decomposition.FactorAnalysis(2, tol=1e-9, svd_method="lapack").fit(X)
    assert_allclose(ours.noise_variance_, theirs.noise_variance_, 1e-3)
    assert_allclose(abs(ours.transform(X)), abs(theirs.transform(X)), atol=1e-3)
    assert_allclose([ours.score(X), ours.history_[-1]], theirs.score(X), 0, 1e-7)


def test_probabilistic_pca_has_a_closed_form(rng):
    model = ProbabilisticPCA(2).fit(X := make(rng))
    values, axes = np.linalg.eigh(np.cov(X.T, ddof=0))
    values[:4] = values[:4].mean()
    assert_allclose(model.noise_variance_, values[0])
    assert_allclose(model.get_covariance(), axes * values @ axes.T)
    normal = multivariate_normal(X.mean(axis=0), axes * values @ axes.T)
    assert_allclose(model.score_samples(X), normal.logpdf(X))


@pytest.mark.parametrize("holes", [0.15, 0.5])
@pytest.mark.parametrize("kind", [FactorAnalysis, ProbabilisticPCA])
def test_a_fit_with_holes_is_a_peak(rng, kind, holes):
    X = make(rng, 300, 5, 1, holes)
    model = kind(1, tol=1e-10).fit(X)
    assert model.converged_ and np.diff(model.history_).min() > -1e-12
    start = [*model.mean_, *model.components_[0], *np.log(np.ravel(model.noise_variance_))]
    best = minimize(lambda v: -dense(v[:5], v[None, 5:10], np.exp(v[10:])).score(X), start)
    assert_allclose(model.score(X), -best.fun, 0, 1e-8)


@settings(max_examples=25)
@given(st.integers(0, 999), st.integers(1, 6), st.integers(1, 4), st.floats(0, 1))
def test_queries_are_those_of_the_whole_gaussian(seed, D, k, holes):
    rng = np.random.default_rng(seed)
    mean, loadings, noise = rng.normal(size=D), rng.normal(size=(k, D)), rng.uniform(0.01, 1, D)
    model = FactorAnalysis.from_params(mean=mean, components=loadings, noise_variance=noise)
    X, whole = make(rng, 9, D, holes=holes), dense(mean, loadings, noise)
    assert_allclose(model.score_samples(X), whole.score_samples(X), atol=1e-9)
    assert_allclose(*(own.impute(X, return_variance=True) for own in (model, whole)), atol=1e-9)
    seen = X[0] == X[0]
    gain = np.linalg.solve(model.get_covariance()[seen][:, seen], loadings.T[seen])
    assert_allclose(model.transform(X)[0], (X[0] - mean)[seen] @ gain, atol=1e-9)
    spread = np.eye(k) - loadings[:, seen] @ gain
    assert_allclose(model.posterior_covariances(X)[0], spread, atol=1e-9)


def test_draws_have_the_models_moments(rng):
    model, n = FactorAnalysis(2).fit(X := make(rng)), 20_000
    white = (model.sample(n, random_state=0) - model.mean_) @ np.linalg.cholesky(
        model.get_precision()
    )
    assert abs(white.T @ white / n - np.eye(6)).max() < 4 * (2 / n) ** 0.5
    X[0, :2] = np.nan
    means, variances = (own[0, :2] for own in model.impute(X[:1], return_variance=True))
    errors = (model.sample_missing(X[[0] * n], random_state=0)[:, :2] - means) / variances**0.5
    assert abs(errors.mean(axis=0)).max() < 4 / n**0.5
    assert abs(errors.var(axis=0) - 1).max() < 4 * (2 / n) ** 0.5


@pytest.mark.parametrize("holes", [0, 0.1, 0.45])
def test_constant_and_collinear_columns_are_named(rng, holes):
    frame = pd.DataFrame(make(rng, 400), columns=list("abcdef"))
    frame = frame.assign(twin=2 * frame.a + 1, level=0.1).mask(rng.random((400, 8)) < holes)
    with pytest.warns(RuntimeWarning, match="columns 'a', 'twin', 'level', so"):
        model = FactorAnalysis(3).fit(frame)
    assert_allclose(
        model.impute(frame.assign(twin=np.nan)).twin[frame.a > 0],
        2 * frame.a[frame.a > 0] + 1,
        atol=1e-4,
    )
    assert np.isfinite(ProbabilisticPCA(2).fit(frame).score(frame))
    with pytest.raises(ValueError, match="no values at all in column 'b'"):
        model.fit(frame.assign(b=np.nan))


def test_a_noise_of_zero_can_be_the_peak(rng):
    """One factor would need 0.8 * 0.8 / 0.5 of the first column's variance."""
    white = np.linalg.qr(np.column_stack([np.ones(50), rng.normal(size=(50, 3))]))[0][:, 1:]
    X = white @ np.linalg.cholesky([[1, 0.8, 0.8], [0.8, 1, 0.5], [0.8, 0.5, 1]]).T
    assert_allclose(FactorAnalysis(1).fit(X).uniquenesses_, [0, 0.36, 0.36], atol=1e-6)


def test_threads_do_not_change_a_fit(rng):
    X = make(rng, 20_000, holes=0.1)
    one, three = (FactorAnalysis(2, n_jobs=n, max_iter=2, tol=0).fit(X) for n in (1, 3))
    assert_array_equal(one.components_, three.components_)


@pytest.mark.parametrize(
    ("noise_type", "kind"), [("diag", FactorAnalysis), ("spherical", ProbabilisticPCA)]
)
def test_the_family_finds_crossing_lines(rng, noise_type, kind):
    lines = np.array([[3.0, 3, 3, 3, 3], [3, -3, 3, -3, 0]])
    y = np.arange(600) % 2
    X = rng.normal(size=(600, 1)) * lines[y] + 0.2 * rng.normal(size=(600, 5))
    model = Mixture(FactorAnalyzer(1, noise_type), 2, random_state=0).fit(X)
    assert abs((model.predict(X) == y).mean() - 0.5) > 0.43
    alone, same = FactorAnalyzer(1, noise_type).fit(X[::2]), kind(1).fit(X[::2])
    assert_allclose(alone.score_samples(X), same.score_samples(X), 1e-6)
    assert alone.n_parameters() == same.n_parameters() == (15 if noise_type == "diag" else 11)


@pytest.mark.parametrize("name", ["means", "loadings", "noise"])
def test_fixing_a_parameter_at_its_peak_gives_the_peak(rng, name):
    free = FactorAnalyzer(2).fit(X := make(rng))
    family = FactorAnalyzer(2, **{f"{name}_init": getattr(free, f"{name}_")})
    model = Mixture(family, fixed=[name], tol=1e-11).fit(X)
    assert_array_equal(getattr(model.family_, f"{name}_"), getattr(free, f"{name}_"))
    assert_allclose(model.family_.covariances_, free.covariances_, atol=1e-3)
    known = FactorAnalyzer.from_params(free.means_, free.loadings_, free.noise_)
    assert_allclose(known.score_samples(X), free.score_samples(X))


@pytest.mark.parametrize("third", [100, 1.01, 0])
def test_subspace_iteration_finds_the_strongest_axes_or_gives_up(rng, third):
    left, right = (np.linalg.qr(rng.normal(size=(n, 9)))[0] for n in (210, 250))
    values = np.r_[900, 500, third, np.linspace(1, 0.5, 6) * (third > 0)]
    units = rng.uniform(1, 9, 250)
    for near in (None, right[:, [0, 1, 3]]):
        axes = dominant(left * values @ right.T * units, 3, units, near, PRECISE)
        assert axes is not None or near is not None or third < 2
        if axes is not None:
            assert_allclose(abs(right[:, :3].T @ axes), np.eye(3), atol=1e-9)


@pytest.mark.parametrize("kind", [FactorAnalysis, ProbabilisticPCA])
@pytest.mark.parametrize("k", [2, 3])
def test_subspace_iteration_does_not_change_a_fit(rng, monkeypatch, kind, k):
    X = make(rng, 140, 300)
    quick = kind(k).fit(X)
    monkeypatch.setattr("pgmcore.families._loadings.MOST_GRAM", 1000)
    exact = kind(k).fit(X)
    assert_allclose(quick.components_, exact.components_, atol=1e-6)
    assert_allclose(quick.noise_variance_, exact.noise_variance_, 1e-6)


@pytest.mark.parametrize(("origin", "least"), [(0, 0.5), (1e9, 0.5), (0, 1e-7)])
def test_complete_rows_follow_the_dense_covariance(rng, origin, least):
    loadings, noise = rng.normal(size=(2, 6)), np.linspace(least, 1, 6)
    model = FactorAnalysis.from_params(mean=[origin] * 6, components=loadings, noise_variance=noise)
    covariance, X = loadings.T @ loadings + np.diag(noise), model.sample(12_000, random_state=0)
    precision, gaps = np.linalg.inv(covariance), X - origin
    assert_allclose(model.get_covariance(), covariance)
    assert_allclose(model.get_precision(), precision, atol=1e-12)
    assert_allclose(model.transform(X), gaps @ precision @ loadings.T, atol=1e-12 / least)
    assert_allclose(model.score_samples(X), multivariate_normal(cov=covariance).logpdf(gaps))
    weights = rng.exponential(size=len(X))
    fit = ProbabilisticPCA(5).fit(X, sample_weight=weights)
    assert_allclose(fit.get_covariance(), np.cov(gaps.T, ddof=0, aweights=weights), atol=1e-11)
