import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sklearn.naive_bayes
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits
from sklearn.metrics import accuracy_score

from pgmcore import naive_bayes
from pgmcore.families import Categorical, Gaussian, Independent, Multinomial, Poisson
from pgmcore.naive_bayes import CategoricalNB, GaussianNB, NaiveBayes
from tests.oracles import two_classes

X, Y = load_digits(return_X_y=True)
PRIOR = np.arange(1, 11) / 55
CASES = [
    ("GaussianNB", {"var_smoothing": 1e-9}, ["theta_", "var_", "epsilon_", "class_prior_"]),
    ("GaussianNB", {"var_smoothing": 0.1, "priors": PRIOR}, ["var_", "class_prior_"]),
    ("MultinomialNB", {}, ["feature_count_", "feature_log_prob_", "class_log_prior_"]),
    (
        "MultinomialNB",
        {"alpha": np.linspace(0.1, 2, 64), "fit_prior": False},
        ["feature_log_prob_"],
    ),
    ("BernoulliNB", {}, ["feature_count_", "feature_log_prob_"]),
    ("BernoulliNB", {"binarize": 7, "class_prior": PRIOR, "alpha": 0.3}, ["feature_log_prob_"]),
    ("CategoricalNB", {}, ["category_count_", "feature_log_prob_", "n_categories_"]),
    ("CategoricalNB", {"min_categories": 20}, ["n_categories_"]),
]


@pytest.mark.parametrize(("name", "settings", "attributes"), CASES)
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_agrees_with_scikit_learn(rng, name, settings, attributes, form):
    y = np.array(list("abcdefghij"))[Y]
    weights = None if name == "GaussianNB" else rng.random(len(y))
    ours = getattr(naive_bayes, name)(**settings).fit(form(X), y, weights)
    peer = getattr(sklearn.naive_bayes, name)(**settings).fit(X, y, weights)
    for attribute in [*attributes, "class_count_"]:
        pair = [getattr(model, attribute) for model in (ours, peer)]
        assert_allclose(
            *(np.hstack(v) if isinstance(v, list) else v for v in pair), rtol=1e-9, atol=1e-12
        )
    assert_array_equal(ours.predict(form(X)), peer.predict(X))
    for method in ("predict_proba", "predict_log_proba", "predict_joint_log_proba"):
        assert_allclose(
            getattr(ours, method)(form(X)), getattr(peer, method)(X), rtol=1e-7, atol=1e-8
        )


@pytest.mark.parametrize("name", ["GaussianNB", "MultinomialNB", "BernoulliNB", "CategoricalNB"])
def test_batches_add_up_to_one_fit(name):
    model, order = getattr(naive_bayes, name)(), np.argsort(Y, kind="stable")
    for rows in np.array_split(order, [1, 3, 500, 900]):
        model.partial_fit(X[rows], Y[rows], classes=range(10))
    whole = getattr(naive_bayes, name)().fit(X, Y)
    assert_allclose(model.predict_proba(X), whole.predict_proba(X), atol=1e-6)


def test_a_later_batch_may_bring_new_labels():
    frame, y = (
        pd.DataFrame({"job": list("mmzaam"), "age": [1.0, 2, 3, 4, 6, 9]}),
        [0, 1, 0, 1, 0, 1],
    )
    model = NaiveBayes(Independent({"job": Categorical(1), "age": Gaussian()}))
    whole = model.fit(frame, y).predict_proba(frame)
    model = (
        sklearn.clone(model)
        .partial_fit(frame[:3], y[:3], classes=[0, 1])
        .partial_fit(frame[3:], y[3:])
    )
    assert_allclose(model.predict_proba(frame), whole, atol=1e-6)


def test_missing_values_are_left_out(rng):
    holes = np.where(rng.random(X.shape) < 0.2, np.nan, X)
    model = GaussianNB().fit(holes, Y)
    assert_allclose(model.theta_[3], np.nanmean(holes[Y == 3], axis=0), atol=1e-12)
    assert_allclose(model.var_[3] - model.epsilon_[3], np.nanvar(holes[Y == 3], axis=0), atol=1e-6)
    assert_allclose(model.predict_proba([[np.nan] * 64])[0], model.class_prior_)


def test_missing_counts_are_not_zeros(rng):
    counts = rng.multinomial(30, [0.5, 0.3, 0.2], 3000).astype(float)
    counts[::2, 0] = np.nan
    model = NaiveBayes(Multinomial()).fit(counts, np.zeros(3000, int))
    assert_allclose(model.family_.probabilities_[0], [0.5, 0.3, 0.2], atol=0.01)


def test_classes_far_apart_keep_their_variances(rng):
    y = np.arange(300) % 3
    values = rng.normal(size=(300, 1)) + 1e9 * y[:, None]
    variances = NaiveBayes().fit(values, y).family_.covariances_[:, 0]
    assert_allclose(variances, [values[y == k].var() for k in range(3)], rtol=1e-6)


def test_from_params_and_sample():
    model = NaiveBayes.from_params(
        priors=[0.25, 0.75], family=Poisson.from_params([[1], [3]]), classes=["a", "b"]
    )
    assert_allclose(model.predict_proba([[0]])[0, 0], 1 / (1 + 3 * np.exp(-2)))
    counts, labels = model.sample(4000, random_state=0)
    assert abs(counts[labels == "b"].mean() - 3) < 4 * (3 / 3000) ** 0.5


@pytest.mark.parametrize(
    ("y", "message"),
    [
        ([0, 1], "y has 2"),
        ([0, np.inf, 1], "row 1"),
        ([None, None, None], "every row"),
        ([0.5, 1, 2], "continuous"),
    ],
)
def test_bad_labels_are_named(y, message):
    with pytest.raises(ValueError, match=message):
        CategoricalNB().fit([[0], [1], [1]], y)


@pytest.mark.parametrize("model", [GaussianNB(), NaiveBayes(), NaiveBayes(Gaussian())])
@pytest.mark.parametrize(("scale", "origin", "first"), [(1e-6, 0, 1), (1, 1e9, np.nan)])
def test_a_first_batch_of_one_row_sets_no_scale(rng, model, scale, origin, first):
    values, y = two_classes(rng)
    values = scale * values + origin
    model = sklearn.clone(model).partial_fit(first * values[:1], y[:1], classes=[0, 1])
    expected = sklearn.clone(model).fit(values, y).predict_proba(values)
    assert_allclose(model.partial_fit(values[1:], y[1:]).predict_proba(values), expected, atol=0.02)


def test_a_very_patchy_column_keeps_its_scale(rng):
    y, values = np.arange(50_000) % 2, np.full((50_000, 1), np.nan)
    values[3:43, 0] = 1e-6 * (6 * y[3:43] + rng.normal(size=40))
    assert NaiveBayes().fit(values, y).score(values[3:43], y[3:43]) == 1


def test_default_smoothing_is_no_worse_than_scikit_learns_on_digits():
    ours, peer = (
        kind().fit(X[:900], Y[:900]).score(X[900:], Y[900:])
        for kind in (GaussianNB, sklearn.naive_bayes.GaussianNB)
    )
    assert ours >= peer


def test_a_blank_batch_adds_no_category():
    frame = pd.DataFrame({"s": ["a", "b"]})
    model = CategoricalNB().partial_fit(frame, [0, 1], classes=[0, 1])
    assert model.partial_fit(frame.assign(s=np.nan), [0, 1]).categories_[0].tolist() == ["a", "b"]


def test_bagging_predicts_codes_that_a_member_gave_no_weight():
    model = CategoricalNB().fit([[0], [1], [2]], [0, 1, 1], sample_weight=[1, 1, 0])
    assert_allclose(model.predict_proba([[2]]), 0.5)


@pytest.mark.parametrize("labels", [Y, Y > 4, Y.astype(str), Y.astype(float)])
def test_score_is_the_accuracy(labels):
    model = GaussianNB().fit(X, labels)
    assert model.score(X, labels) == accuracy_score(labels, model.predict(X))
    with pytest.raises(ValueError, match="inconsistent numbers"):
        model.score(X, labels[:1])


@pytest.mark.parametrize("name", ["MultinomialNB", "BernoulliNB", "GaussianNB", "CategoricalNB"])
def test_a_sparse_matrix_is_filled_in_as_a_dense_one_is(rng, name):
    X, y = rng.binomial(1, 0.3, (40, 3000)).astype(float), np.arange(40) % 3
    model = getattr(naive_bayes, name)().fit(X, y)
    X[5:][rng.random((35, 3000)) < 0.01] = np.nan
    found = model.impute(scipy.sparse.csr_array(X), return_variance=True)
    assert_allclose([own.toarray() for own in found], model.impute(X, return_variance=True))
    drawn = model.sample_missing(scipy.sparse.csr_array(X), random_state=0).toarray()
    assert_array_equal(np.where(np.isnan(X) & np.isfinite(drawn), np.nan, drawn), X)
