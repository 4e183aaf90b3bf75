import tracemalloc

import numpy as np
import pytest
from sklearn.base import clone

from pgmcore import families as F
from pgmcore import hmm, mixture, naive_bayes, priors

N, D = 120_000, 16
QUICK = {"max_iter": 1, "tol": 0, "random_state": 0, "n_jobs": 1, "init_params": "random"}
Y = np.arange(N) % 2


@pytest.fixture(scope="module")
def mapped(tmp_path_factory):
    path = tmp_path_factory.mktemp("mapped") / "rows.npy"
    np.save(path, np.random.default_rng(0).integers(1, 4, (N, D)).astype(np.float32))
    return np.load(path, mmap_mode="r")


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (mixture.GaussianMixture(2, **QUICK), {}),
        (hmm.GaussianHMM(2, **QUICK), {}),
        (naive_bayes.GaussianNB(), {}),
        # These read a rearranged copy of their rows, so they are given a block at a time.
        (mixture.Mixture(F.Hurdle(F.Exponential()), 2, **QUICK), {}),
        (mixture.Mixture(F.Regression("logistic"), 1, **QUICK), {}),
        (naive_bayes.NaiveBayes(F.LogNormal(prior=priors.NormalInverseWishart()), n_jobs=1), {}),
        (
            naive_bayes.NaiveBayes(
                F.Independent({range(0, D, 2): F.Poisson(), range(1, D, 2): F.Poisson()}), n_jobs=1
            ),
            {},
        ),
        (mixture.KMeans(8, max_iter=1, tol=0, random_state=0, n_jobs=1), {}),
        (hmm.HMM(F.ZeroInflated(F.Poisson()), 2, **QUICK), {"lengths": [1000] * 120}),
        (hmm.HMM(F.Hurdle(F.Exponential()), 2, **QUICK), {"sequence_ids": -(np.arange(N) // 900)}),
    ],
    ids=lambda own: type(getattr(own, "family", own)).__name__,
)
def test_a_memmap_is_never_copied_whole(model, options, mapped):
    tracemalloc.start()
    score = model.fit(mapped, Y, **options).score(mapped, Y, **options)
    labels = model.predict(mapped, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < mapped.nbytes
    expected = clone(model).fit(rows := np.asarray(mapped), Y, **options)
    np.testing.assert_allclose(score, expected.score(rows, Y, **options), rtol=1e-9)
    assert type(labels) is np.ndarray
    np.testing.assert_array_equal(labels, model.predict(rows, **options))


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (mixture.Mixture(F.Categorical(), 1, **QUICK), {}),
        (hmm.CategoricalHMM(1, **QUICK), {"lengths": [500] * 60}),
    ],
)
def test_bytes_are_not_recoded_whole(model, options, tmp_path):
    rows = np.random.default_rng(0).integers(1, 4, (30_000, 128), np.uint8) ** 2
    np.save(tmp_path / "bytes.npy", rows)
    expected = model.fit(rows[:500]).score(rows, **options)
    tracemalloc.start()
    score = model.score(np.load(tmp_path / "bytes.npy", mmap_mode="r"), **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < rows.nbytes / 2
    np.testing.assert_allclose(score, expected, rtol=1e-9)


def in_memory(X):
    return [np.asarray(own) for own in X] if isinstance(X, list) else np.asarray(X)


def whole(X):
    return X, {}


def interleaved(X):
    return X, {"sequence_ids": (np.arange(len(X)) // 50 % 3).astype(np.int8)}


def listed(X):
    return [X[:70_000], X[70_000:70_001], X[70_001:]], {}


def halved(X):
    return X, {"lengths": [N // 2] * 2, "sample_weight": [1, 2.5]}


# A start would take a sample of the lagged rows that is as large as this small file.
LINES = {
    "intercepts_init": np.outer([1, 3], np.ones(D)),
    "coefficients_init": np.zeros((1, D, D)),
    "covariances_init": np.eye(D),
}
ALTERNATE = F.Independent({range(0, D, 2): F.Poisson(), range(1, D, 2): F.Gaussian("diag")})


@pytest.mark.parametrize(
    ("model", "arrange"),
    [
        (hmm.HMM(F.ZeroInflated(F.Poisson()), 2, **QUICK), whole),
        (hmm.HMM(ALTERNATE, 2, **QUICK), halved),
        (hmm.HMM(F.Regression("logistic"), 1, **QUICK), whole),
        (hmm.BayesianHMM(F.LogNormal(), 2, **QUICK), whole),
        (hmm.CovariateHMM(None, 2, covariates=[9, 3], **QUICK), whole),
        (hmm.AutoregressiveHMM(2, **QUICK, **LINES), halved),
        (hmm.GaussianHMM(2, **QUICK), interleaved),
        (hmm.CategoricalHMM(2, **QUICK), listed),
    ],
    ids=lambda own: getattr(own, "__name__", type(getattr(own, "family", None) or own).__name__),
)
def test_long_sequences_are_never_copied_whole(model, arrange, mapped):
    X, options = arrange(mapped)
    tracemalloc.start()
    score = model.fit(X, **options).score(X, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < mapped.nbytes
    expected = clone(model).fit(rows := in_memory(X), **options)
    np.testing.assert_allclose(model.history_, expected.history_, rtol=1e-9)
    np.testing.assert_allclose(score, expected.score(rows, **options), rtol=1e-9)


@pytest.mark.parametrize(
    "model",
    [
        hmm.CovariateHMM(None, 2, covariates=[0, 1, 3], **QUICK),
        hmm.AutoregressiveHMM(2, 2, switching=["means"], **QUICK),
        hmm.CoupledHMM(n_components=[2] * 4, max_iter=1, tol=0, random_state=0, n_jobs=1),
    ],
    ids=lambda own: type(own).__name__,
)
def test_interleaved_rows_give_the_results_in_memory(model, mapped, monkeypatch):
    monkeypatch.setattr("pgmcore.hmm._learning.LEAST_MAPPED", 0)
    results = []
    for X in (mapped[:600, :4], np.asarray(mapped[:600, :4])):
        own = clone(model).fit(X, sequence_ids=(ids := np.arange(len(X)) % 3))
        if hasattr(own, "partial_fit"):
            own.partial_fit(X, sequence_ids=ids)
        results.append(own.score_samples(X, sequence_ids=ids))
    np.testing.assert_allclose(*results, rtol=1e-9, atol=1e-12)


def test_codes_that_need_no_recoding_stay_in_place(mapped, monkeypatch):
    monkeypatch.setattr("pgmcore._dask.deferred.CallbackEmission", None)
    assert np.isfinite(hmm.CategoricalHMM(1, **QUICK).fit(mapped).score(mapped))


def test_a_bad_value_in_a_long_sequence_is_named_with_its_block(mapped):
    rows = np.load(mapped.filename, mmap_mode="c")
    model = hmm.HMM(F.Hurdle(F.Exponential()), **QUICK).fit(rows[:100])
    rows[3755, 2] = -1
    with pytest.raises(ValueError, match=r"In the block from X\[3750\]: .*2 holds -1 in row 5"):
        model.predict(rows)


def test_a_bad_value_is_named_with_its_block(mapped):
    rows = np.load(mapped.filename, mmap_mode="c")
    rows[3755, 2] = -1
    with pytest.raises(ValueError, match=r"In the block from X\[3750\]: .*2 holds -1 in row 5"):
        mixture.Mixture(F.ZeroInflated(F.Poisson())).fit(rows)
