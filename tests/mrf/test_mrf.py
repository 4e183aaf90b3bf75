from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp
from sklearn import clone
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression

from pgmcore.exceptions import ApproximationWarning, ImpossibleEvidenceError
from pgmcore.inference import BeliefPropagation, Gibbs, JunctionTree
from pgmcore.mrf import IsingModel, MarkovRandomField, PottsModel
from tests.oracles import lattice

PAIRS = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
LOOP = [(0, 1), (1, 2), (2, 3), (3, 0), (0, 2)]


def ising(rng):
    return IsingModel.from_params(
        fields=rng.normal(0, 0.4, 4), edges=LOOP, couplings=rng.normal(0, 0.5, 5)
    )


@pytest.mark.parametrize("kind", [MarkovRandomField, IsingModel, PottsModel])
@pytest.mark.parametrize(
    "settings", [{}, {"method": "pseudolikelihood"}, {"engine": BeliefPropagation}]
)
def test_one_edge_without_a_penalty_is_the_table_of_counts(kind, settings):
    model = kind([(0, 1)], alpha=0, **settings)
    for fitted in (
        clone(model).fit(PAIRS.repeat([4, 1, 2, 3], axis=0)),
        model.fit(PAIRS, sample_weight=[4, 1, 2, 3]),
    ):
        assert_allclose(np.exp(fitted.score_samples(PAIRS)), [0.4, 0.1, 0.2, 0.3], atol=1e-6)


def test_on_a_loop_the_fit_matches_every_edges_marginal(rng):
    X, sizes = rng.integers([2, 3, 4, 2], size=(500, 4)), (2, 3, 4, 2)
    model = MarkovRandomField(LOOP, alpha=0).fit(X)
    joint = np.exp(model.score_samples(list(np.ndindex(sizes)))).reshape(sizes)
    assert model.method_ == "likelihood" and model.converged_
    for a, b in LOOP:
        assert_allclose(
            np.einsum(joint, range(4), [a, b]), pd.crosstab(X[:, a], X[:, b]) / 500, atol=1e-6
        )


def test_ising_and_potts_parameters_mean_what_they_say(rng):
    model, states = ising(rng), np.array(list(np.ndindex((2,) * 4)))
    spins, (a, b) = 2 * states - 1, np.transpose(LOOP)
    logs = spins @ model.fields_ + spins[:, a] * spins[:, b] @ model.couplings_
    assert_allclose(model.score_samples(states), logs - logsumexp(logs))
    potts = PottsModel.from_params(
        fields=np.outer(model.fields_, [-1, 1]), edges=LOOP, couplings=2 * model.couplings_
    )
    assert_allclose(potts.score_samples(states), logs - logsumexp(logs))
    assert_allclose(
        JunctionTree(potts).infer().to_array()[:, 1], np.exp(logs - logsumexp(logs)) @ states
    )


@pytest.mark.parametrize("holes", [0, 0.15])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"method": "pseudolikelihood"},
        {"engine": partial(Gibbs, n_sweeps=300, burn_in=20, random_state=np.random.default_rng(0))},
    ],
)
def test_weights_are_recovered(rng, settings, holes):
    truth = ising(rng)
    X = np.where(
        rng.random((6000, 4)) < [holes, 0, 0, 0], np.nan, truth.sample(6000, random_state=0)
    )
    model = IsingModel(LOOP, random_state=0, max_iter=60, **settings).fit(X)
    assert_allclose(
        np.r_[model.fields_, model.couplings_], np.r_[truth.fields_, truth.couplings_], atol=0.08
    )


def test_pseudolikelihood_is_a_stacked_logistic_regression(rng):
    X = ising(rng).sample(400, random_state=0)
    spins, design = 2 * X - 1, np.zeros((4, 400, 9))
    for v in range(4):
        design[v, :, v] = 2
        for e, edge in enumerate(LOOP):
            design[v, :, 4 + e] = 2 * spins[:, sum(edge) - v] if v in edge else 0
    peer = LogisticRegression(C=1 / 3, fit_intercept=False, tol=1e-10).fit(
        design.reshape(-1, 9), X.T.ravel()
    )
    model = IsingModel(LOOP, alpha=3, method="pseudolikelihood").fit(X)
    assert_allclose(np.r_[model.fields_, model.couplings_], peer.coef_[0], atol=1e-5)


def test_a_tied_coupling_is_recovered():
    X = PottsModel.from_params(fields=np.zeros((16, 3)), edges=lattice(4), couplings=0.6).sample(
        2000, random_state=0
    )
    assert_allclose(PottsModel(lattice(4), tied=True).fit(X).couplings_, 0.6, atol=0.04)


@pytest.mark.parametrize("n_rows", [1, 150])
def test_missing_cells_are_filled_and_marginalised(rng, n_rows):
    model, states = ising(rng), np.array(list(np.ndindex((2,) * 4)))
    X = np.where(rng.random((n_rows, 4)) < 0.5, np.nan, rng.integers(2, size=(n_rows, 4)))
    weights = np.exp(model.score_samples(states)) * (
        (X[:, None] == states) | np.isnan(X[:, None])
    ).all(axis=2)
    assert_allclose(np.exp(model.score_samples(X)), weights.sum(axis=1))
    assert_array_equal(model.predict(X), states[weights.argmax(axis=1)])
    assert_allclose(
        model.predict_proba(X)[..., 1], weights @ states / weights.sum(axis=1, keepdims=True)
    )


def test_a_frame_keeps_its_names_and_labels():
    frame = pd.DataFrame({"sky": ["sun", "rain"] * 10, "hat": pd.Categorical(["on", "off"] * 10)})
    model = MarkovRandomField([("sky", "hat")]).fit(frame)
    filled = model.predict(pd.DataFrame({"sky": [None, "sun"], "hat": ["off", None]}))
    assert filled.to_dict("list") == {"sky": ["rain", "sun"], "hat": ["off", "on"]}
    assert BeliefPropagation(model).map({"hat": "on"})["sky"] == "sun"
    assert list(model.sample(3)) == ["sky", "hat"]


def test_a_dense_graph_says_what_is_approximate(rng):
    X = rng.integers(2, size=(300, 40)).astype(float)
    model = IsingModel(alpha=300).fit(X)
    assert model.method_ == "pseudolikelihood"
    with pytest.warns(ApproximationWarning, match="log Z"):
        assert_allclose(model.score(X), -40 * np.log(2), rtol=0.1)
    with pytest.warns(ApproximationWarning, match="Gibbs"):
        assert model.sample(5).shape == (5, 40)
    X[:, :3] = np.nan
    assert_array_equal(model.predict(X[:5])[:, 3:], X[:5, 3:])  # exact, as few cells are missing


def test_an_impossible_row_is_named():
    model = MarkovRandomField.from_params(
        unary=np.zeros((3, 2)), edges=[(0, 1)], pairwise=[[[0, -np.inf], [0, 0]]]
    )
    X = [[0, 0, 0], [0, 0, None], [0, 1, None]]
    assert model.score_samples(X)[2] == -np.inf
    with pytest.raises(ImpossibleEvidenceError, match="Row 2 "):
        model.predict(X)
    with pytest.raises(ImpossibleEvidenceError, match="Row 0 "):
        model.predict([[0, 1, 0]])


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (MarkovRandomField([(0, 5)]), "names 5, not one of the 2 columns"),
        (MarkovRandomField([(0, "b")]), "names 'b'"),
        (MarkovRandomField([(1, 1)]), "itself"),
        (MarkovRandomField([(0, 1), (1, 0)]), "repeats"),
        (MarkovRandomField(zip([0], [1])), "list of pairs"),
        (MarkovRandomField(alpha=-1), "alpha"),
        (IsingModel(), "two values in each column"),
    ],
)
def test_a_bad_setting_is_named(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit([[0, 0], [1, 1], [2, 0]])


def test_a_binarized_model_reads_its_own_rows(rng):
    model = IsingModel(bins=[5]).fit(10 * rng.integers(2, size=(100, 3)))
    drawn = model.sample(50, random_state=0)
    assert_allclose(model.score_samples(drawn), model.score_samples(10 * (drawn > 5)))
    assert (drawn > 5).any()


def test_rare_and_constant_columns_converge_by_default():
    assert IsingModel(lattice(8)).fit(load_digits().data > 7).converged_


def test_a_sampler_follows_the_models_seed(rng):
    X = ising(rng).sample(200, random_state=0)
    model = IsingModel(LOOP, engine=partial(Gibbs, n_sweeps=50), max_iter=50, tol=0, random_state=0)
    assert_array_equal(clone(model).fit(X).couplings_, model.fit(X).couplings_)


@pytest.mark.parametrize("names", [["a", "a", "b"], {"a", "b"}])
def test_names_are_one_for_each_column_in_order(names):
    with pytest.raises(ValueError, match="names must"):
        IsingModel.from_params(fields=[0, 1], edges=[], couplings=0, names=names)


def test_complete_rows_among_gappy_ones_are_certain(rng):
    X = rng.integers(3, size=(60, 4)).astype(float)
    model = MarkovRandomField().fit(X)
    X[::2, 3] = np.nan
    found = model.predict_proba(X)
    assert (found[1::2] == np.eye(3)[X[1::2].astype(int)]).all()
    for row, own in zip(X[::2, :3].astype(int), found[::2]):
        assert_allclose(own, JunctionTree(model).infer(dict(enumerate(row))).to_array())


def test_scores_follow_a_refit(rng):
    model, rows = IsingModel(), list(np.ndindex(2, 2, 2))
    for share in (0.2, 0.5):
        model.fit((rng.random((100, 3)) < share).astype(int))
        for _ in range(2):
            assert_allclose(np.exp(model.score_samples(rows)).sum(), 1)
