from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import logsumexp, softmax
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import BernoulliRBM
from sklearn.utils.estimator_checks import parametrize_with_checks

from pgmcore.inference import (
    AnnealedImportanceSampling,
    JunctionTree,
    ParallelTempering,
    SwendsenWang,
    TreeReweightedBP,
    Wolff,
)
from pgmcore.mrf import (
    FeatureField,
    IsingModel,
    MarkovRandomField,
    PottsModel,
    RestrictedBoltzmannMachine,
)
from tests.oracles import lattice

STATES = np.array(list(np.ndindex(2, 3, 2)))
FEATURES = [
    ((1, 2, 0), lambda b, c, a: b * c * (1 + a)),
    ([(0, 1), (2, 1)], {(1, 2): 1}),
    (1, [0, 1, 2]),
]
A, B, C = STATES.T
DESIGN = np.column_stack([B * C * (1 + A), (A + C) * (B == 2), B])
P = softmax(DESIGN @ [0.4, -0.7, 0.2])
CATEGORIES = [[0, 1], [0, 1, 2], [0, 1]]


@settings(max_examples=10)
@given(st.integers(0, 1000))
def test_expected_features_equal_the_datas(seed):
    shares = np.random.default_rng(seed).dirichlet(np.full(12, 3))
    model = FeatureField(FEATURES, alpha=0).fit(STATES, sample_weight=shares)
    assert_allclose(softmax(DESIGN @ model.weights_) @ DESIGN, shares @ DESIGN, atol=1e-6)
    assert_allclose(model.expected_features(), shares @ DESIGN, atol=1e-6)
    same = FeatureField.from_moments(
        features=FEATURES, moments=shares @ DESIGN, categories=CATEGORIES
    )
    assert_allclose(same.weights_, model.weights_, atol=1e-5)


@pytest.mark.parametrize("method", ["exact", "persistent"])
def test_moments_give_their_weights(method):
    model = FeatureField.from_moments(
        features=FEATURES, moments=P @ DESIGN, categories=CATEGORIES, method=method, random_state=0
    )
    assert_allclose(model.weights_, [0.4, -0.7, 0.2], atol=0.03)


@pytest.mark.parametrize(
    ("method", "error"), [("exact", 1e-5), ("pseudolikelihood", 1e-5), ("persistent", 0.03)]
)
def test_a_population_gives_its_weights(method, error):
    model = FeatureField(FEATURES, alpha=0, method=method, random_state=0)
    assert_allclose(model.fit(STATES, sample_weight=P).weights_, [0.4, -0.7, 0.2], atol=error)


def test_l1_meets_its_optimality_conditions():
    model = FeatureField(FEATURES, alpha=0, l1=0.08).fit(STATES, sample_weight=P)
    gradient = (P - softmax(DESIGN @ model.weights_)) @ DESIGN
    assert model.weights_[0] > 0 == model.weights_[1] and abs(gradient[1]) < 0.08
    assert_allclose(gradient[[0, 2]], [0.08, 0], atol=1e-6)


def test_impossible_moments_are_refused():
    with pytest.raises(ValueError, match="No distribution"):
        FeatureField.from_moments(features=FEATURES, moments=[0, 0, 3], categories=CATEGORIES)


def test_a_hidden_cause_explains_a_mixture():
    rows = np.array(list(np.ndindex(2, 2, 2)))
    p = sum(np.where(rows, q, 1 - q).prod(axis=1) / 2 for q in (0.2, 0.9))
    features = [((v, "h"), None) for v in range(3)]
    model = FeatureField(features, hidden={"h": 2}, alpha=0, random_state=0)
    assert_allclose(np.exp(model.fit(rows, sample_weight=p).score_samples(rows)), p, atol=1e-5)
    assert model.predict([[1, 1, None]]).tolist() == [[1, 1, 1]]


@pytest.mark.parametrize("method", ["exact", "persistent"])
def test_a_boltzmann_machine_learns_a_distribution(method):
    rows, w = np.array(list(np.ndindex(2, 2, 2, 2))), np.array([3, 3, -3, 2])
    logs = np.logaddexp(0, rows @ w) - rows @ w / 2
    logs -= logsumexp(logs)
    truth = RestrictedBoltzmannMachine.from_params(
        components=[w], intercept_visible=-w / 2, intercept_hidden=[0]
    )
    assert_allclose(truth.score_samples(rows), logs)
    assert_allclose(truth.score_samples([[0, 0, 0, None]]), logsumexp(logs[:2]))
    model = RestrictedBoltzmannMachine(2, method=method, max_iter=600, random_state=0)
    model.fit(rows, sample_weight=1e4 * np.exp(logs))
    assert np.exp(logs) @ (logs - model.score_samples(rows)) < 0.005


def test_a_lattices_graph_and_weights_are_recovered(rng):
    couplings = rng.choice([-1, 1], 180) * rng.uniform(0.25, 0.45, 180)
    truth = IsingModel.from_params(fields=np.zeros(100), edges=lattice(10), couplings=couplings)
    model = IsingModel(l1="auto").fit(truth.sample(3000, random_state=0))
    found = dict(zip(map(frozenset, model.edges_.tolist()), model.couplings_))
    assert found.keys() == set(map(frozenset, truth.edges_.tolist()))
    assert_allclose([found[frozenset(edge)] for edge in truth.edges_], couplings, atol=0.09)


@pytest.mark.parametrize("evidence", [None, {0: 1}])
def test_annealing_is_within_its_standard_error(rng, evidence):
    model = IsingModel.from_params(fields=rng.normal(size=25), edges=lattice(5), couplings=0.4)
    found = AnnealedImportanceSampling(model, n_steps=200, random_state=0).estimate(evidence)
    error = abs(found.value - JunctionTree(model).log_partition(evidence))
    assert found.converged and error < 4 * found.standard_error < 0.3


@pytest.mark.filterwarnings("ignore::UserWarning")
@parametrize_with_checks(
    [
        FeatureField([(0, None)], bins=[0.3, 0.7]),
        RestrictedBoltzmannMachine(1, bins=[0.5], alpha=10, random_state=0),
    ]
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_bethe_is_exact_on_a_tree():
    fits = [
        FeatureField(FEATURES[1:], method=method).fit(STATES, sample_weight=P).weights_
        for method in ("bethe", "exact")
    ]
    assert_allclose(*fits, atol=1e-4)


def test_independent_columns_get_no_edges(rng):
    model = IsingModel(l1="auto").fit(X := rng.integers(2, size=(500, 4)))
    assert len(model.edges_) == len(model.couplings_) == 0
    assert_allclose(model.score(X), -4 * np.log(2), rtol=0.01)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"features": [((0, 7), None)]}, r"features\[0\] names 7"),
        ({"features": [((0, 0), None)]}, "distinct"),
        ({"features": [([(0, 1), (0, 2)], None)]}, "one shape"),
        ({"features": [((0, 1), np.eye(2))]}, r"shape \(2, 3\)"),
        ({"features": [(0, [0, np.nan])]}, "finite"),
        ({"hidden": {"h": 2}, "method": "pseudolikelihood"}, "hidden"),
        ({"l1": 1, "method": "persistent"}, "l1 needs"),
    ],
)
def test_a_bad_argument_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        FeatureField(**arguments).fit(STATES)


def test_a_default_machine_beats_scikit_learns_and_a_short_fit_warns():
    X = (load_digits().data > 7).astype(int)
    peer = BernoulliRBM(12, learning_rate=0.05, random_state=0).fit(X[:1400])
    theirs = RestrictedBoltzmannMachine.from_params(
        components=peer.components_,
        intercept_visible=peer.intercept_visible_,
        intercept_hidden=peer.intercept_hidden_,
    )
    ours = RestrictedBoltzmannMachine(12, random_state=0).fit(X[:1400])
    assert ours.converged_ and ours.score(X[1400:]) > theirs.score(X[1400:]) + 1
    with pytest.warns(ConvergenceWarning):
        assert not ours.set_params(max_iter=100).fit(X[:1400]).converged_


@pytest.mark.parametrize(
    "engine",
    [
        TreeReweightedBP,
        partial(SwendsenWang, n_sweeps=100),
        partial(Wolff, n_sweeps=100),
        partial(ParallelTempering, temperatures=2, n_sweeps=100, burn_in=10, n_chains=1),
        partial(AnnealedImportanceSampling, n_steps=4, n_chains=50),
    ],
)
def test_any_engine_fits_a_chain(engine):
    rows, edges = np.array(list(np.ndindex(2, 2, 2))), [(0, 1), (1, 2)]
    truth = IsingModel.from_params(fields=[0.2, 0, 0], edges=edges, couplings=[0.5, -0.3])
    model = IsingModel(edges, alpha=0, engine=engine, random_state=0)
    model.fit(rows, sample_weight=np.exp(truth.score_samples(rows)))
    assert_allclose(model.couplings_, [0.5, -0.3], atol=0.05)


@pytest.mark.parametrize("kind", [PottsModel, MarkovRandomField])
@pytest.mark.parametrize("method", ["exact", "pseudolikelihood"])
def test_a_graph_is_found_despite_missing_cells(rng, kind, method):
    truth = PottsModel.from_params(fields=np.zeros((4, 3)), edges=[(0, 1), (1, 3)], couplings=0.9)
    X = np.where(rng.random((1000, 4)) < 0.1, np.nan, truth.sample(1000, random_state=0))
    model = kind(l1="auto", method=method, random_state=0).fit(X)
    assert model.edges_.tolist() == [[0, 1], [1, 3]]


def test_annealing_gives_marginals_and_a_mode(rng):
    model = IsingModel.from_params(fields=rng.normal(size=4), edges=lattice(2), couplings=0.4)
    ours = AnnealedImportanceSampling(model, n_steps=5, n_chains=1000, random_state=0)
    exact = JunctionTree(model)
    assert_allclose(ours.infer({0: 1}).to_array(), exact.infer({0: 1}).to_array(), atol=0.07)
    assert ours.map({0: 1}) == exact.map({0: 1})


def test_a_machines_queries_are_its_graphs(rng):
    model = RestrictedBoltzmannMachine.from_params(
        components=rng.normal(size=(3, 5)),
        intercept_visible=rng.normal(size=5),
        intercept_hidden=rng.normal(size=3),
    )
    X, exact = rng.integers(2, size=(6, 5)).astype(float), JunctionTree(model)
    X[::2, 1:3] = np.nan
    for row, marginals, filled in zip(X, model.predict_proba(X), model.predict(X)):
        evidence = np.append(row, [np.nan] * 3)
        assert_allclose(marginals, exact.infer(evidence).to_array(), atol=1e-14)
        assert (filled == exact.map(evidence, range(5)).to_array()).all()
