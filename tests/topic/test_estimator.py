import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    check_set_output_transform,
    parametrize_with_checks,
)

from pgmcore.exceptions import ImpossibleEvidenceError, IntractableError
from pgmcore.topic import LatentDirichletAllocation as LDA

METHODS = ["batch", "online", "gibbs"]
TOPICS = np.random.default_rng(0).dirichlet(np.full(60, 0.1), 4)
TRUTH = LDA.from_params(TOPICS, doc_topic_prior=0.25)
X, SHARES = TRUTH.sample(300, n_words=50, random_state=0)


def expected_failures(model):
    reason = "It ignores the categorical tag, and passes fractional counts."
    names = [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")]
    return dict.fromkeys(names if model.learning_method == "gibbs" else [], reason)


@parametrize_with_checks(
    [LDA(3, learning_method=method, max_iter=3) for method in METHODS],
    expected_failed_checks=expected_failures,
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "check", [check_dataframe_column_names_consistency, check_set_output_transform]
)
def test_frames_pass_scikit_learns_checks(check):
    check("LatentDirichletAllocation", LDA(2, max_iter=2))


@pytest.mark.parametrize("method", METHODS)
def test_defaults_recover_known_topics(method):
    model = LDA(4, learning_method=method, random_state=0)
    shares = model.fit_transform(X)
    found = model.components_ / model.components_.sum(axis=1, keepdims=True)
    distances = abs(TOPICS[:, None] - found).sum(axis=2) / 2
    assert distances.min(axis=1).max() < 0.06
    assert abs(shares[:, distances.argmin(axis=1)] - SHARES).mean() < 0.05
    held_out = TRUTH.sample(100, n_words=50, random_state=1)[0]
    assert model.perplexity(held_out) == pytest.approx(TRUTH.perplexity(held_out), rel=0.02)
    assert model.bound_ == model.perplexity(X)


def test_variational_fits_keep_many_topics_apart():
    topics = np.random.default_rng(0).dirichlet(np.full(500, 0.05), 15)
    truth = LDA.from_params(topics, doc_topic_prior=0.1)
    counts = truth.sample(400, n_words=60, random_state=0)[0]
    found = LDA(15, random_state=0).fit(counts).components_
    distances = abs(topics[:, None] - found / found.sum(axis=1, keepdims=True)).sum(axis=2) / 2
    assert distances.min(axis=1).max() < 0.25


@pytest.mark.parametrize(("unit", "weight"), [(1e-9, 1), (1e12, 1), (1, 1e-9), (1, 1e12)])
def test_counts_and_weights_of_any_size_are_shared_out(unit, weight):
    model = LDA(3, max_iter=1, random_state=0).fit(X[:20] * unit, sample_weight=weight)
    shared = (model.components_ - 1 / 3).sum(axis=0) / (unit * weight)
    assert_allclose(shared, X[:20].sum(axis=0), atol=1e-5)


@pytest.mark.parametrize("method", METHODS[:2])
def test_missing_counts_are_marginalised(method):
    """Half of the documents do not record each topic's commonest word."""
    holed, common = X.toarray().astype(float), TOPICS.argmax(axis=1)
    holed[::2, common], holed[0] = np.nan, np.nan
    model = LDA(4, learning_method=method, batch_size=60, random_state=0)
    errors = []
    for counts in (np.nan_to_num(holed), csr_array(holed)):
        found = model.fit(counts).components_ / model.components_.sum(axis=1, keepdims=True)
        errors.append(abs(TOPICS[:, None] - found).sum(axis=2).min(axis=1).max() / 2)
    assert errors[1] < 0.06 < errors[0] / 2
    assert model.score_samples(holed[:1]) == 0 and np.isfinite(model.bound_)
    assert method == "online" or np.diff(model.history_).min() > 0


def test_a_stream_learns_the_topics():
    model = LDA(4, random_state=0)
    for seed in range(40):
        model.partial_fit(TRUTH.sample(50, n_words=50, random_state=seed + 1)[0])
    assert model.perplexity(X) < 1.03 * TRUTH.perplexity(X)
    assert (model.n_documents_seen_, model.n_batch_iter_) == (2000, 41)


def test_the_first_piece_of_a_stream_separates_the_topics():
    assert LDA(4, random_state=0).partial_fit(X).perplexity(X) < 1.05 * TRUTH.perplexity(X)
    assert LDA(4).partial_fit(np.zeros((2, 60))).n_documents_seen_ == 2


def test_an_online_fit_does_not_favour_the_last_documents():
    halves = np.repeat([[9, 0], [0, 9]], 200, axis=0)
    model = LDA(1, learning_method="online", batch_size=20, max_iter=3, random_state=0).fit(halves)
    assert_allclose(model.components_[0], 1800, 0.1)


@pytest.mark.parametrize("method", METHODS)
def test_threads_do_not_change_the_fit(method):
    counts = TRUTH.sample(700, n_words=100, random_state=0)[0]
    one, three = (
        LDA(9, learning_method=method, max_iter=3, n_jobs=jobs, random_state=0).fit(counts)
        for jobs in (1, 3)
    )
    assert_array_equal(one.components_, three.components_)
    assert_array_equal(one.transform(counts), three.transform(counts))


@pytest.mark.parametrize("method", METHODS)
def test_a_weight_repeats_a_document(method):
    weights, model = np.arange(30) % 3, LDA(3, learning_method=method, max_iter=4, random_state=0)
    expected = model.fit(X[np.arange(30).repeat(weights)]).components_, model.history_, model.bound_
    model.fit(X[:30], sample_weight=weights)
    for found, wanted in zip((model.components_, model.history_, model.bound_), expected):
        assert_allclose(found, wanted, 1e-9)


@pytest.mark.parametrize("method", METHODS)
def test_a_pipeline_takes_text_and_empty_documents(method):
    texts = ["cat dog cat pet", "", "bond stock bond bank"] * 10
    words, model = CountVectorizer(), LDA(2, learning_method=method, batch_size=1, max_iter=20)
    pipeline = make_pipeline(words, model.set_params(random_state=0)).fit(texts)
    assert set(model.top_words(1, words.get_feature_names_out()).ravel()) == {"cat", "bond"}
    assert_array_equal(pipeline.transform(["", "unheard"]), 0.5)
    assert_array_equal(pipeline.score_samples([""]), 0)


def test_one_topic_is_the_word_frequencies():
    for method in ("batch", "gibbs"):
        model = LDA(1, learning_method=method, max_iter=2).fit(X)
        assert_allclose(model.components_[0], X.sum(axis=0) + 1)
        assert_allclose(model.score_samples(X), X @ np.log(model.components_[0] / (15_000 + 60)))


def test_recorded_counts_are_scored_given_their_own_total():
    one = LDA.from_params([[0.5, 0.3, 0.2]]).score_samples([[2, np.nan, 1]])
    assert_allclose(one, np.log(0.5**2 * 0.2 / 0.7**3))
    topics, counts = np.array([[0.7, 0.1, 0.2], [0.1, 0.6, 0.3]]), np.array([30, np.nan, 25])
    model, share = LDA.from_params(topics, doc_topic_prior=1), np.linspace(0, 1, 2001)
    chances = (np.column_stack([share, 1 - share]) @ topics)[:, [0, 2]]
    likelihoods = ((chances / chances.sum(axis=1, keepdims=True)) ** counts[[0, 2]]).prod(axis=1)
    assert 0 < np.log(likelihoods.mean()) - model.score([counts]) < 1.5
    assert abs(model.transform([counts])[0, 0] - np.average(share, weights=likelihoods)) < 0.02


def test_samples_have_the_models_moments():
    counts, shares = TRUTH.sample(4000, n_words=np.arange(4000) % 40, random_state=0)
    assert_array_equal(counts.sum(axis=1), np.arange(4000) % 40)
    expected = (shares.T * counts.sum(axis=1)) @ shares @ TOPICS
    assert (abs(shares.T @ counts - expected) < 4.5 * np.sqrt(expected) + 1).all()
    assert shares.var() == pytest.approx(0.25 * 0.75 / 2, rel=0.05)


def test_a_frame_names_the_words():
    model = LDA(1).fit(pd.DataFrame({"rare": [1, 0], "common": [3, 4]}))
    assert model.top_words().tolist() == [["common", "rare"]]
    assert list(model.sample(2)[0]) == ["rare", "common"]


def test_an_impossible_word():
    model = LDA.from_params([[1, 0, 0], [0, 1, 0]], doc_topic_prior=1)
    assert_allclose(model.score_samples([[1, 1, 0], [1, 0, 1]]), [np.log(1 / 6), -np.inf])
    stored_zero = csr_array(([2.0, 0.0], [0, 2], [0, 2]))
    assert_allclose(model.transform(stored_zero), [[0.75, 0.25]])
    assert stored_zero.nnz == 2 and model.perplexity([[1, 0, 1]]) == np.inf
    with pytest.raises(ImpossibleEvidenceError, match="Row 1"):
        model.transform([[1, 1, 0], [1, 0, 1]])


def test_the_cap_warns_only_if_the_fit_was_meant_to_settle():
    with pytest.warns(ConvergenceWarning):
        assert not LDA(4, max_iter=3, evaluate_every=1).fit(X).converged_
    assert len(LDA(4, max_iter=5, evaluate_every=2, perp_tol=0).fit(X).history_) == 3


@pytest.mark.parametrize(
    ("arguments", "counts", "weights", "message"),
    [
        ({}, [[1, -2]], None, "column 1 holds -2 in row 0"),
        ({"learning_method": "gibbs"}, [[1, np.nan]], None, "column 1 holds nan in row 0"),
        ({}, [[0, 0], [1, 1]], [1, 0], "Every document is empty"),
        ({"learning_method": "gibbs"}, [[1, 0.5]], None, "whole numbers, but column 1"),
        ({"learning_method": "gibbs"}, [[1, 1]], [0.5], "sample_weight must be whole"),
        ({"learning_method": "em"}, [[1, 1]], None, "learning_method"),
        ({"doc_topic_prior": 0}, [[1, 1]], None, "doc_topic_prior"),
        ({"learning_method": "online", "learning_decay": 2}, [[1, 1]], None, "learning_decay"),
    ],
)
def test_bad_input_leaves_the_model(arguments, counts, weights, message):
    model = LDA.from_params(TOPICS).set_params(**arguments)
    with pytest.raises(ValueError, match=message):
        model.fit(counts, sample_weight=weights)
    assert_array_equal(model.components_, TOPICS)


def test_huge_work_is_refused():
    with pytest.raises(IntractableError, match="tokens would hold 1,000,000,000,000"):
        LDA(learning_method="gibbs").fit([[1e12]])
    with pytest.raises(IntractableError, match="fewer topics"):
        LDA(10**7).partial_fit(X)
    with pytest.raises(IntractableError, match="shorter documents"):
        TRUTH.sample(n_words=10**12)


def test_the_example_finds_the_number_of_topics():
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "topics.py"))
    perplexities = example["compare"](example["write"](400), [2, 4, 12])
    assert min(perplexities, key=perplexities.get) == 4
