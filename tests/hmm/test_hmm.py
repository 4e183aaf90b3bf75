import hmmlearn.hmm
import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import GridSearchCV, GroupKFold

from pgmcore.exceptions import ImpossibleEvidenceError
from pgmcore.hmm import CategoricalHMM, GaussianHMM, PoissonHMM
from tests.oracles import distributions

W = {"startprob": [0.6, 0.4], "transmat": [[0.7, 0.3], [0.2, 0.8]]}


def column(*values):
    return np.array(values, dtype=float)[:, None]


def model_w():
    return CategoricalHMM.from_params(**W, emissionprob=[[0.9, 0.1], [0.3, 0.7]])


def sticky(K, stay=0.95):
    return {"startprob": np.full(K, 1 / K), "transmat": stay * np.eye(K) + (1 - stay) / K}


def gaussian_chain(K=3, gap=8.0):
    return GaussianHMM.from_params(
        **sticky(K), means=gap * np.arange(K)[:, None], covariances=np.ones((K, 1))
    )


def test_a_state_that_underflows_comes_back():
    model = GaussianHMM.from_params(
        startprob=[1, 0], transmat=[[0.9, 0.1], [0, 1]], means=[[0], [30]], covariances=[[1], [1]]
    )
    X = column(0, 30, 30, 0, 0, 0, 0)
    assert_allclose(model.log_likelihood(X), -907.0647328, atol=1e-7)
    assert_allclose(model.log_likelihood([X] * 40), -907.0647328 * 40, atol=1e-5)
    assert_allclose(model.predict_proba(X)[:, 0], 1)
    assert not model.predict(X).any()


def test_a_missing_symbol_is_marginalised():
    X = column(0, np.nan, 1)
    assert_allclose(np.exp(model_w().log_likelihood(X)), 0.2622)
    assert_allclose(model_w().predict_proba(X)[1, 1], 0.5707094, atol=1e-7)


def test_filter_decode_and_row_scores():
    model, X = model_w(), column(0, 1, 1)
    assert_allclose(model.filter(X)[:, 1], [0.1818182, 0.8179348, 0.9446054], atol=1e-7)
    log_probability, path = model.decode(X)
    assert path.tolist() == [0, 1, 1]
    assert_allclose(np.exp(log_probability), 0.063504)
    assert_allclose(
        model.score_samples(X).cumsum(), [model.log_likelihood(X[:n]) for n in (1, 2, 3)]
    )
    assert_allclose(model.score(X), model.log_likelihood(X) / 3)


@pytest.mark.parametrize("kind", [GaussianHMM, PoissonHMM, CategoricalHMM])
@pytest.mark.parametrize(
    ("X", "lengths"),
    [
        (column(0, 0, 1, 0, 1, 50), None),
        (column(0, 1, 5, 6), [1] * 4),
        (column(*[1, 2] * 9), None),
        (column(3), None),
    ],
)
def test_states_without_data_leave_a_valid_model(kind, X, lengths):
    model = kind(4, random_state=0).fit(X, lengths=lengths)
    assert_allclose([*model.transmat_.sum(axis=1), model.startprob_.sum()], 1)
    assert np.isfinite(model.score(X, lengths=lengths))


def test_forbidden_data():
    model = CategoricalHMM.from_params(
        startprob=[1, 0], transmat=[[0.5, 0.5], [0, 1]], emissionprob=np.eye(2)
    )
    X = column(0, 1, 0, 1, 0, 0)
    assert model.log_likelihood(X) == -np.inf
    assert np.isneginf(model.score_samples(X, lengths=[4, 2])).tolist() == [0, 0, 1, 1, 0, 0]
    assert np.isfinite(model.log_likelihood(X, lengths=[4, 2], sample_weight=[0, 1]))
    for method in (model.predict, model.predict_proba, model.filter):
        with pytest.raises(ImpossibleEvidenceError, match="row 2 "):
            method(X)


@pytest.mark.parametrize("symbol", [-1, 2.5, 2])
def test_a_symbol_outside_the_alphabet_is_named(symbol):
    with pytest.raises(ValueError, match=f"holds {symbol}"):
        model_w().predict(column(0, symbol))
    with pytest.raises(ValueError, match=f"holds {symbol}"):
        CategoricalHMM(2, n_symbols=2).fit(column(0, symbol))


@pytest.mark.parametrize(
    ("lengths", "message"),
    [([1, 1], "add up to 2"), ([3, 0], r"lengths\[1\] is 0"), ([1.5, 1.5], "whole")],
)
def test_wrong_lengths_are_named(lengths, message):
    with pytest.raises(ValueError, match=message):
        model_w().score(column(0, 1, 1), lengths=lengths)


def test_lengths_in_the_place_of_y_are_refused():
    with pytest.raises(ValueError, match="lengths="):
        GaussianHMM().fit(column(0, 1, 2, 3, 4), [2, 3])


def test_declared_but_unseen_symbols_work():
    model = CategoricalHMM(2, n_symbols=4, random_state=0).fit(column(0, 1, 1, 0, 0, 1))
    assert model.emissionprob_.shape == (2, 4)
    assert np.isfinite(model.score(column(0, 3)))


def test_text_symbols():
    X = pd.DataFrame({"base": list("aaaacgcgcgaaaa")})
    model = CategoricalHMM(2, random_state=0).fit(X)
    assert model.categories_.tolist() == ["a", "c", "g"]
    assert set(model.sample(30)[0]["base"]) <= set("acg")


@pytest.mark.parametrize(
    "truth",
    [
        gaussian_chain(3),
        gaussian_chain(8),
        PoissonHMM.from_params(**sticky(3), rates=[[2], [15], [50]]),
        CategoricalHMM.from_params(
            **sticky(3), emissionprob=0.3 * np.eye(3).repeat(3, axis=1) + 0.1 / 9
        ),
        GaussianHMM.from_params(**sticky(2, 0.98), means=[[0], [0]], covariances=[[1], [16]]),
    ],
)
def test_default_starts_reach_the_best_optimum_on_twenty_seeds(truth):
    X, _ = truth.sample(1500, random_state=0)
    best = sklearn.clone(truth).fit(X).score(X)
    for seed in range(20):
        assert type(truth)(truth.n_components, random_state=seed).fit(X).score(X) > best - 1e-3


def test_a_left_to_right_model_finds_its_order():
    transmat = [[0.9, 0.1, 0], [0, 0.9, 0.1], [0, 0, 1]]
    truth = GaussianHMM.from_params(
        startprob=[1, 0, 0], transmat=transmat, means=[[5], [-5], [0]], covariances=np.ones((3, 1))
    )
    X, _ = truth.sample(lengths=[40] * 30, random_state=0)
    for seed in range(5):
        model = GaussianHMM(3, startprob_init=[1, 0, 0], transmat_init=transmat, random_state=seed)
        assert_allclose(model.fit(X, lengths=[40] * 30).means_, truth.means_, atol=0.3)
        assert_array_equal(model.transmat_ == 0, np.equal(transmat, 0))
    assert model.n_parameters() == 2 + 6


def test_fixed_parameters_stay_and_tol_counts():
    X, _ = gaussian_chain(2, 2).sample(500, random_state=0)
    model = GaussianHMM(
        2, transmat_init=W["transmat"], means_init=[[-1], [1]], fixed=["transmat", "means"]
    )
    assert_array_equal(model.fit(X).transmat_, W["transmat"])
    assert_array_equal(model.means_, [[-1], [1]])
    assert model.n_iter_ > model.set_params(tol=0.1).fit(X).n_iter_ == 2
    assert (model.set_params(tol=0, max_iter=7).fit(X).n_iter_, model.converged_) == (7, False)
    with pytest.warns(ConvergenceWarning):
        assert not model.set_params(tol=1e-12, max_iter=2).fit(X).converged_
    with pytest.raises(ValueError, match="'mean'"):
        model.set_params(fixed=["mean"]).fit(X)


@pytest.mark.parametrize("lengths", [[6000], [25] * 80, [700, 1, 1299]])
@pytest.mark.parametrize("covariance_type", ["diag", "full", "tied"])
def test_em_agrees_with_hmmlearn(rng, covariance_type, lengths):
    X, start, transitions = (
        rng.normal(size=(sum(lengths), 2)),
        distributions(rng, 3),
        distributions(rng, (3, 3)),
    )
    means = rng.normal(size=(3, 2))
    covariances = {"diag": np.ones((3, 2)), "full": np.array([np.eye(2)] * 3), "tied": np.eye(2)}[
        covariance_type
    ]
    peer = hmmlearn.hmm.GaussianHMM(
        3, covariance_type, n_iter=4, tol=-np.inf, init_params="", covars_prior=0
    )
    peer.startprob_, peer.transmat_, peer.means_, peer.covars_ = (
        start,
        transitions,
        means,
        covariances,
    )
    model = GaussianHMM.from_params(
        startprob=start, transmat=transitions, means=means, covariances=covariances,
        covariance_type=covariance_type, max_iter=4, tol=0, reg_covar=0,
    )  # fmt: skip
    model.fit(X, lengths=lengths), peer.fit(X, lengths)
    assert_allclose(model.history_ * len(X), peer.monitor_.history, rtol=1e-10)
    assert_allclose(model.transmat_, peer.transmat_, atol=1e-9)
    assert_allclose(model.startprob_, peer.startprob_, atol=1e-9)
    assert_allclose(model.means_, peer.means_, atol=1e-9)
    assert_array_equal(model.predict(X, lengths=lengths), peer.predict(X, lengths))


def test_every_way_to_give_sequences_is_the_same():
    model = gaussian_chain(2, 2)
    X, _ = model.sample(lengths=[10] * 6, random_state=0)
    expected, ids = model.predict_proba(X, lengths=[10] * 6), np.array(list("qwerty")).repeat(10)
    assert_allclose(model.predict_proba(X.reshape(6, 10, 1)), expected)
    assert_allclose(model.predict_proba(np.split(X, 6)), expected)
    assert_allclose(model.predict_proba(X, sequence_ids=ids), expected)
    by_time = np.arange(60).reshape(6, 10).T.ravel()
    assert_allclose(model.predict_proba(X[by_time], sequence_ids=ids[by_time]), expected[by_time])
    frames = [pd.DataFrame(part, columns=["x"]) for part in np.split(X, 6)]
    assert_allclose(sklearn.clone(model).fit(frames).means_, model.fit(X, sequence_ids=ids).means_)


def test_a_weight_repeats_its_sequence():
    model = gaussian_chain(2, 2).set_params(max_iter=10, tol=0, reg_covar=0)
    X, weights = (
        model.sample(lengths=[15] * 40, random_state=0)[0].reshape(40, 15, 1),
        np.arange(40) % 4,
    )
    repeated = sklearn.clone(model).fit(X.repeat(weights, axis=0))
    for given in (weights, weights.repeat(15)):
        model.fit(X, sample_weight=given)
        assert_allclose(model.transmat_, repeated.transmat_, rtol=1e-9)
        assert_allclose(model.covariances_, repeated.covariances_, rtol=1e-9)
    with pytest.raises(ValueError, match="each of the 40 sequences"):
        model.fit(X, sample_weight=np.arange(600))


def test_a_lone_sequence_may_weight_its_rows():
    model = gaussian_chain(2, 2).set_params(max_iter=5, tol=0, reg_covar=0)
    X, weights = model.sample(100, random_state=0)[0], np.arange(100) % 2 * 2.0
    tempered = sklearn.clone(model).set_params(n_components=2).fit(X, sample_weight=weights)
    X[::2] = 1e3
    assert_allclose(model.fit(X, sample_weight=weights).means_, tempered.means_)


def test_a_warm_start_keeps_the_labels_and_may_start_anywhere():
    X, _ = gaussian_chain(3, 30).sample(3000, random_state=0)
    model = GaussianHMM(3, warm_start=True, random_state=0).fit(X[:1000])
    means = model.means_
    for start in range(100, 2000, 300):
        model.set_params(random_state=start).fit(X[start : start + 1000])
        assert_allclose(model.means_, means, atol=0.5)
        assert model.covariances_.max() < 1.5


def test_samples_follow_the_model():
    model, n = model_w(), 40_000
    X, states = model.sample(n, random_state=0)
    after_zero = states[1:][states[:-1] == 0]
    assert abs(after_zero.mean() - 0.3) < 4 * (0.21 / len(after_zero)) ** 0.5
    assert abs(X[states == 1].mean() - 0.7) < 4 * (0.21 / states.sum()) ** 0.5
    assert (
        abs(model.sample(lengths=[1] * n, random_state=0)[1].mean() - 0.4) < 4 * (0.24 / n) ** 0.5
    )


class TestGridSearch:
    X, states = gaussian_chain(2).sample(lengths=[30] * 12, random_state=0)
    ids = np.arange(12).repeat(30)

    def search(self, **options):
        return GridSearchCV(
            GaussianHMM(random_state=0), {"n_components": [1, 2]}, error_score="raise", **options
        )

    def test_lists_and_routed_ids_keep_sequences_whole(self):
        folds = list(GroupKFold(3).split(range(12), groups=range(12)))
        by_list = self.search(cv=folds).fit(np.split(self.X, 12))
        rows = [[np.flatnonzero(np.isin(self.ids, side)) for side in fold] for fold in folds]
        with sklearn.config_context(enable_metadata_routing=True):
            by_ids = self.search(cv=rows).fit(self.X, sequence_ids=self.ids)
            grouped = self.search(cv=GroupKFold(3)).fit(
                self.X, groups=self.ids, sequence_ids=self.ids
            )
        assert_allclose(
            by_ids.cv_results_["mean_test_score"], by_list.cv_results_["mean_test_score"]
        )
        assert adjusted_rand_score(grouped.predict(self.X), self.states) == 1

    @pytest.mark.parametrize("metadata", [{"lengths": [30] * 12}, {"sequence_ids": ids}])
    def test_sequences_are_never_joined_silently(self, metadata):
        with pytest.raises(ValueError, match="enable_metadata_routing"):
            self.search(cv=3).fit(self.X, **metadata)


@pytest.mark.parametrize("ids", [[2**60, 2**60 + 1], pd.date_range("2020", periods=2).date])
def test_ids_may_be_any_objects(ids):
    X, ids = column(0, 1, 1, 0), np.array(ids, dtype=object).repeat(2)
    assert model_w().score(X, sequence_ids=ids) == model_w().score(X, lengths=[2, 2])
