"""Mean field and tree-reweighted belief propagation."""

import pickle
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import brentq, minimize
from scipy.special import entr, logsumexp, softmax

from pgmcore.exceptions import ImpossibleEvidenceError
from pgmcore.graph import FactorGraph
from pgmcore.inference import JunctionTree, MeanField, TreeReweightedBP
from pgmcore.inference._reweighted import cover
from tests.oracles import lattice, random_evidence, random_graph, seeds

BOTH = pytest.mark.parametrize("kind", [MeanField, TreeReweightedBP])
NO_ROWS = (np.full((1, 9), -1), np.ones(1))


@given(seeds, st.sampled_from([0.3, 3, 1000]), st.sampled_from([0, 0.3]), st.booleans())
def test_the_bounds_bracket_log_z_at_every_stage(seed, scale, zeros, parallel):
    rng = np.random.default_rng(seed)
    model = random_graph(rng, tree=False, scale=scale, zeros=zeros)
    evidence = random_evidence(rng, model)
    logs = model.given(evidence)
    if logs.max() == -np.inf:
        with pytest.raises(ImpossibleEvidenceError):
            MeanField(model.graph).infer(evidence)
        return
    truth, rounding = logsumexp(logs), 1e-11 * (1 + scale)
    settings = {"schedule": "parallel", "damping": 0.5} if parallel else {}
    for max_iter in (1, 2, 50):
        engines = (
            MeanField(model.graph, max_iter=max_iter, n_init=2),
            TreeReweightedBP(model.graph, max_iter=max_iter, **settings),
        )
        lower, upper = (engine.infer(evidence) for engine in engines)
        assert -np.inf < lower.log_partition <= truth + rounding
        assert truth - rounding <= upper.log_partition < np.inf
        assert_allclose([lower.to_array().sum(1), upper.to_array().sum(1)], 1)
    assert all(engine.map(evidence).log_weight > -np.inf for engine in engines)


@given(seeds, st.sampled_from([1, 1000]), st.sampled_from([0, 0.1]))
def test_reweighting_is_exact_on_a_tree(seed, scale, zeros):
    model = random_graph(np.random.default_rng(seed), tree=True, scale=scale, zeros=zeros)
    if model.logs.max() == -np.inf:
        return
    engine = TreeReweightedBP(model.graph)
    beliefs, mode = engine.infer(), engine.map()
    assert beliefs.exact and mode.exact
    assert_allclose(beliefs.log_partition, logsumexp(model.logs), rtol=1e-11, atol=1e-11)
    assert_allclose(beliefs._marginals, np.concatenate(model.marginals({})), atol=1e-10)
    assert_allclose(mode.log_weight, model.logs.max(), atol=1e-11)


@pytest.mark.parametrize("settings", [{}, {"schedule": "parallel", "damping": 0.5}])
@pytest.mark.parametrize(("K", "in_logs"), [(2, False), (3, False), (3, True)])
def test_the_upper_bound_is_the_best_split_among_trees(rng, settings, K, in_logs):
    # A triangle has three spanning trees. Minimise the mean of their log Z directly.
    unary, tables = rng.normal(size=(3, K)), rng.normal(size=(3, K, K))
    edges, states = [[0, 1], [1, 2], [2, 0]], np.indices((K, K, K)).reshape(3, -1)
    pairs = np.array([table[states[a], states[b]] for table, (a, b) in zip(tables, edges)])
    marks = np.eye(K)[states.T].reshape(-1, 3 * K)

    def mean_log_partition(shifts):
        shifts = shifts.reshape(3, -1) - shifts.reshape(3, -1).mean(axis=0)
        logs = (unary.ravel() + shifts) @ marks.T + 1.5 * (pairs.sum(axis=0) - pairs)
        marginals = softmax(logs, axis=1) @ marks
        return logsumexp(logs, axis=1).mean(), (marginals - marginals.mean(axis=0)).ravel() / 3

    best = minimize(mean_log_partition, np.zeros(9 * K), jac=True, tol=1e-10)
    graph = FactorGraph.from_pairwise(unary, edges, tables)
    if in_logs:
        graph.add_variable(3, 2), graph.add_variable(4, 1)
        graph.add_factor([3, 4], potentials=[[1], [0]])
    beliefs = TreeReweightedBP(graph, n_forests=3, tol=1e-12, **settings).infer()
    assert beliefs.converged and not beliefs.exact
    assert_allclose(beliefs.log_partition, best.fun, rtol=1e-10)


def test_large_factors_converge_by_default(rng):
    graph = FactorGraph([2] * 10)
    for _ in range(8):
        table = rng.normal(0, 0.3, [2] * 6)
        table.flat[0] = -np.inf
        graph.add_factor(rng.permutation(10)[:6].tolist(), table)
    assert TreeReweightedBP(graph).infer().converged
    assert not TreeReweightedBP(graph, damping=0).infer().converged


def test_forests_hold_every_factor_and_every_bridge_always():
    edges = [*combinations(range(8), 2), (7, 8)]
    graph = FactorGraph.from_pairwise(np.zeros((9, 2)), edges, np.eye(2))
    counts, n_forests = cover(graph._flatten().structure, 1)
    assert counts.min() == 1 and counts[-1] == n_forests and counts.sum() == 8 * n_forests


@pytest.mark.parametrize("potts", [False, True])
def test_mean_field_solves_its_equations(rng, potts):
    edges, unary, triple = lattice(3), rng.normal(size=(9, 3)), rng.normal(size=(3, 3, 3))
    tables = rng.normal(size=(12, 1, 1)) * np.eye(3) + 1 if potts else rng.normal(size=(12, 3, 3))
    graph = FactorGraph.from_pairwise(unary, edges, tables)
    graph.add_factor([8, 0, 4], triple)
    beliefs = MeanField(graph, tol=1e-13).infer()
    q, fields = beliefs.to_array(), unary.copy()
    np.add.at(fields, edges[:, 0], np.einsum("eab,eb->ea", tables, q[edges[:, 1]]))
    np.add.at(fields, edges[:, 1], np.einsum("eab,ea->eb", tables, q[edges[:, 0]]))
    for axis, v in enumerate([8, 0, 4]):
        first, second = (q[u] for u in [8, 0, 4] if u != v)
        fields[v] += np.moveaxis(triple, axis, 0) @ second @ first
    assert beliefs.converged and not beliefs.exact
    assert_allclose(q, softmax(fields, axis=1), atol=1e-11)
    states = np.indices([3] * 9).reshape(9, -1).T
    energy = q[np.arange(9), states].prod(axis=1) @ graph.log_weight(states)
    assert_allclose(beliefs.log_partition, energy + entr(q).sum(), rtol=1e-12)


def test_mean_field_leaves_the_saddle_of_a_symmetric_magnet():
    edges = list(combinations(range(11), 2))
    graph = FactorGraph.from_pairwise(np.zeros((11, 2)), edges, 0.2 * (2 * np.eye(2) - 1))
    q = MeanField(graph, tol=1e-12).infer().to_array()
    assert_allclose(abs(q[:, 1] - q[:, 0]), brentq(lambda m: np.tanh(2 * m) - m, 0.1, 1))


def test_mean_field_keeps_off_a_zero_whose_probability_underflows():
    graph = FactorGraph.from_pairwise([[0, -600], [0, -600], [0, 0]], [], [])
    graph.add_factor([0, 1, 2], potentials=np.arange(8).reshape(2, 2, 2) < 7)
    beliefs = MeanField(graph).infer()
    assert beliefs.to_array()[:, 1].min() == 0
    assert_allclose(beliefs.log_partition, np.log(2))


@BOTH
def test_expected_counts_are_the_slope_of_the_bound(rng, kind):
    graph = FactorGraph.from_pairwise(
        rng.normal(size=(9, 3)), lattice(3), rng.normal(0, 0.5, (3, 3))
    )
    graph.add_factor([8, 0, 4], rng.normal(0, 0.5, (3, 3, 3)))
    flat = graph._flatten()
    potentials = np.concatenate([flat.unary, flat.tables])
    step = 1e-4 * rng.normal(size=len(potentials))
    below, above = (
        kind(flat.with_potentials(potentials + sign * step), tol=1e-13).infer().log_partition
        for sign in (-1, 1)
    )
    counts = kind(graph, tol=1e-13)._expect(*NO_ROWS).counts
    assert_allclose(counts @ step, (above - below) / 2, rtol=1e-6)


@BOTH
def test_weak_coupling_agrees_with_the_junction_tree(rng, kind):
    graph = FactorGraph.from_pairwise(
        rng.normal(size=(25, 3)), lattice(5), rng.normal(0, 0.01, (40, 3, 3))
    )
    ours, exact = pickle.loads(pickle.dumps(kind(graph))), JunctionTree(graph)
    # The errors are of second order in the coupling.
    assert_allclose(ours.infer({3: 1}).to_array(), exact.infer({3: 1}).to_array(), atol=3e-4)
    assert_allclose(ours.infer().log_partition, exact.infer().log_partition, atol=40 * 1e-4)
    assert ours.map({3: 1}) == exact.map({3: 1})


@BOTH
def test_independent_variables_are_exact(kind):
    beliefs = kind(FactorGraph.from_pairwise(np.log([[1, 3], [2, 2]]), [], [])).infer()
    assert beliefs.exact and beliefs.converged
    assert_allclose([beliefs.log_partition, beliefs[0][1]], [np.log(16), 0.75])


@BOTH
def test_impossible_evidence_raises(kind):
    graph = FactorGraph.from_pairwise(
        np.zeros((3, 2)), [[0, 1], [1, 2], [2, 0]], np.where(np.eye(2), 0, -np.inf)
    )
    with pytest.raises(ImpossibleEvidenceError, match="0=0, 1=1"):
        kind(graph).infer({0: 0, 1: 1})


@BOTH
def test_the_cap_is_not_convergence(rng, kind):
    graph = FactorGraph.from_pairwise(rng.normal(size=(64, 2)), lattice(8), np.eye(2))
    capped = kind(graph, max_iter=2).infer()
    assert (capped.n_iter, capped.converged) == (2, False)
    assert kind(graph, max_iter=300, tol=0).infer().n_iter == 300


@pytest.mark.parametrize(
    ("kind", "settings"), [(MeanField, {"n_init": 2}), (TreeReweightedBP, {"schedule": "parallel"})]
)
def test_threads_do_not_change_a_result(rng, kind, settings):
    graph = FactorGraph.from_pairwise(
        rng.normal(size=(10_000, 4)), lattice(100), rng.normal(size=(4, 4))
    )
    one, three = (kind(graph, max_iter=3, n_jobs=n, **settings).infer() for n in (1, 3))
    assert_array_equal(one.to_array(), three.to_array())


@pytest.mark.parametrize(
    ("kind", "setting"),
    [
        (MeanField, {"n_init": 0}),
        (MeanField, {"max_iter": 0}),
        (MeanField, {"tol": -1}),
        (TreeReweightedBP, {"n_forests": 0}),
        (TreeReweightedBP, {"damping": "none"}),
        (TreeReweightedBP, {"schedule": "residual"}),
    ],
)
def test_a_bad_setting_is_named(kind, setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        kind(FactorGraph([2]), **setting)


def test_mean_field_ends_at_a_fixed_point_of_every_variable(rng):
    unary, edges = rng.normal(size=(900, 3)), lattice(30)
    tables = rng.normal(size=(len(edges), 3, 3))
    beliefs = MeanField(FactorGraph.from_pairwise(unary, edges, tables), tol=1e-9).infer()
    q, logs = beliefs.to_array(), unary.copy()
    np.add.at(logs, edges[:, 0], np.einsum("eab,eb->ea", tables, q[edges[:, 1]]))
    np.add.at(logs, edges[:, 1], np.einsum("eab,ea->eb", tables, q[edges[:, 0]]))
    assert beliefs.converged
    assert_allclose(q, softmax(logs, axis=1), rtol=0, atol=1e-8)
