import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp

from pgmcore.graph import FactorGraph
from pgmcore.inference import BeliefPropagation, JunctionTree
from pgmcore.inference._evidence import Evidence
from tests.oracles import lattice, random_graph, seeds


def plain_bp(unary, edges, tables):
    """The marginals and Bethe's log Z, from his free energy."""
    tables, messages = np.exp(tables), np.ones((len(edges), 2, unary.shape[1]))
    for _ in range(200):
        beliefs = np.exp(unary)
        np.multiply.at(beliefs, edges, messages)
        cavities = beliefs[edges] / messages
        pairs = tables * cavities[:, 0, :, None] * cavities[:, 1, None]
        messages = np.stack([pairs.sum(axis=2), pairs.sum(axis=1)], axis=1) / cavities
        messages /= messages.sum(axis=2, keepdims=True)
    beliefs, pairs = (
        beliefs / beliefs.sum(1, keepdims=True),
        pairs / pairs.sum((1, 2), keepdims=True),
    )
    degrees = np.bincount(edges.ravel())[:, None]
    return beliefs, (pairs * np.log(tables / pairs)).sum() + (
        beliefs * (unary + (degrees - 1) * np.log(beliefs))
    ).sum()


@pytest.mark.parametrize(
    "settings",
    [{}, {"schedule": "parallel", "damping": 0.4}, {"damping": 0.2}, {"schedule": "residual"}],
)
@pytest.mark.parametrize("potts", [False, True])
@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize(("K", "in_logs"), [(2, False), (5, False), (2, True), (5, True)])
def test_loopy_fixed_point(rng, settings, potts, shared, K, in_logs):
    edges, unary = lattice(12), rng.normal(size=(144, K))
    shape = () if shared else (len(edges),)
    tables = (
        rng.normal(0, 0.4, (*shape, 1, 1)) * np.eye(K) + 1
        if potts
        else rng.normal(0, 0.4, (*shape, K, K))
    )
    graph = FactorGraph.from_pairwise(unary, edges, tables)
    if in_logs:  # a zero anywhere takes the graph to logarithms
        graph.add_variable(144, 2), graph.add_variable(145, 1)
        graph.add_factor([144, 145], potentials=[[1], [0]])
    beliefs = BeliefPropagation(graph, tol=1e-12, **settings).infer()
    marginals, log_partition = plain_bp(unary, edges, tables)
    assert beliefs.converged and not beliefs.exact
    assert_allclose(beliefs.to_array()[:144], marginals, atol=1e-10)
    assert_allclose(beliefs.log_partition, log_partition, rtol=1e-11)


@pytest.mark.parametrize("coupling", [-np.inf, -40, 40, 900])
def test_strong_potts_tables_on_a_tree(rng, coupling):
    table = np.where(np.eye(4), coupling, 0)
    graph = FactorGraph.from_pairwise(30 * rng.normal(size=(3, 4)), [[0, 1], [1, 2]], table)
    ours, exact = BeliefPropagation(graph), JunctionTree(graph)
    assert_allclose(ours.infer().to_array(), exact.infer().to_array(), rtol=1e-9, atol=1e-200)
    assert ours.map() == exact.map()


PROFILES = {
    "linear": lambda d, cut: -np.minimum(d, cut),
    "quadratic": lambda d, cut: -(np.minimum(d, cut) ** 2) / cut,
    "repulsive": lambda d, cut: np.minimum(d, cut),
    "nearly linear": lambda d, cut: -np.minimum(d, cut) + 1e-5 * (d == 2),
    "cliff": lambda d, cut: np.where(d < cut, -(d**2) / cut, -3 * cut),
    "forbidden": lambda d, cut: np.where(d < cut, -d, -np.inf),
}


@pytest.mark.parametrize("profile", PROFILES)
@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("strength", [0.3, 30])
@pytest.mark.parametrize(("K", "cut"), [(3, 2), (11, 2.5), (17, 5), (30, 13.5), (20, 99)])
def test_tables_of_distance_agree_with_the_junction_tree(rng, profile, shared, strength, K, cut):
    distances = abs(np.arange(K) - np.arange(K)[:, None])
    slopes = strength * rng.uniform(0.2, 1, () if shared else (9, 1, 1))
    tables = slopes * PROFILES[profile](distances, cut) + 0.7
    unary = 10 * strength * rng.normal(size=(12, K))
    unary[:, 1:][rng.random((12, K - 1)) < 0.2] = -np.inf
    graph = FactorGraph.from_pairwise(unary, np.c_[:9, 3:12], tables)
    ours, exact = BeliefPropagation(graph), JunctionTree(graph)
    assert_allclose(ours.infer().to_array(), exact.infer().to_array(), rtol=1e-9, atol=1e-90)
    assert_allclose(ours.infer().log_partition, exact.infer().log_partition, rtol=1e-12)
    # Max-marginals show every entry of the messages, which a mode does not.
    maxima = unary[:3]
    for step in range(3):
        own = np.broadcast_to(tables, (9, K, K))[3 * step : 3 * step + 3]
        maxima = (maxima[:, :, None] + own).max(axis=1) + unary[3 * step + 3 : 3 * step + 6]
    messages = ours._start(layout := ours._layout(True), Evidence.read(ours._graph, None))
    ours._propagate(layout, messages)
    found = messages.log_beliefs()
    found = found.reshape(12, K)[9:]
    assert_allclose(found - found[:, :1], maxima - maxima[:, :1], atol=1e-9)
    assert_allclose(ours.map().log_weight, exact.map().log_weight, rtol=1e-12)


@pytest.mark.parametrize(
    ("profile", "cut", "maximize"),
    [
        ("linear", 150, False),
        ("linear", 150, True),
        ("quadratic", 150, True),
        ("quadratic", 4, False),
    ],
)
def test_the_work_of_a_truncated_table_is_linear_in_its_states(profile, cut, maximize):
    def work(K):
        table = 0.1 * PROFILES[profile](abs(np.arange(K) - np.arange(K)[:, None]), cut)
        graph = FactorGraph.from_pairwise(np.zeros((2, K)), [[0, 1]], table)
        return BeliefPropagation(graph)._lay_out(maximize).work

    assert_allclose(work(200) / work(100), 2)


@given(seeds, st.sampled_from([1, 1000]), st.sampled_from([0, 0.1]), st.sampled_from([0, 0.3]))
def test_the_residual_schedule_agrees_with_enumeration_on_a_tree(seed, scale, zeros, damping):
    model = random_graph(np.random.default_rng(seed), tree=True, scale=scale, zeros=zeros)
    if model.logs.max() == -np.inf:
        return
    engine = BeliefPropagation(model.graph, schedule="residual", damping=damping, tol=1e-13)
    beliefs = engine.infer()
    assert_allclose(beliefs._marginals, np.concatenate(model.marginals({})), atol=1e-9)
    assert_allclose(beliefs.log_partition, logsumexp(model.logs), rtol=1e-10, atol=1e-10)
    assert_allclose(engine.map().log_weight, model.logs.max(), atol=1e-10)


def test_the_residual_schedule_works_where_the_change_is(rng):
    unary = np.zeros((900, 2))
    unary[0, 0] = 1
    graph = FactorGraph.from_pairwise(unary, lattice(30), 0.3 * np.eye(2))
    residual, parallel = (
        BeliefPropagation(graph, schedule=schedule).infer() for schedule in ("residual", "parallel")
    )
    assert residual.converged and 3 * residual.n_iter < parallel.n_iter
    assert_allclose(residual.to_array(), parallel.to_array(), atol=1e-7)
    assert not BeliefPropagation(graph, schedule="residual", max_iter=1, tol=0).infer().converged


def test_iterations_and_convergence_are_reported(rng):
    graph = FactorGraph.from_pairwise(
        rng.normal(size=(64, 2)), lattice(8), rng.normal(0, 5, (112, 2, 2))
    )
    capped = BeliefPropagation(graph, max_iter=2).infer()
    assert (capped.n_iter, capped.converged) == (2, False)
    assert "not converged" in repr(capped)
    assert BeliefPropagation(graph, max_iter=300, tol=0).infer().n_iter == 300


def test_threads_do_not_change_a_result(rng):
    graph = FactorGraph.from_pairwise(
        rng.normal(size=(22_500, 4)), lattice(150), rng.normal(size=(4, 4))
    )
    one, three = (
        BeliefPropagation(graph, schedule="parallel", max_iter=4, n_jobs=n).infer() for n in (1, 3)
    )
    assert_array_equal(one.to_array(), three.to_array())


def test_a_loopy_mode_respects_zeros():
    graph = FactorGraph.from_pairwise(
        np.zeros((5, 3)), np.c_[:5, [1, 2, 3, 4, 0]], np.where(np.eye(3), -np.inf, 0)
    )
    mode = BeliefPropagation(graph).map()
    assert (mode.log_weight, mode.exact) == (0, False)


@pytest.mark.parametrize(
    "setting", [{"damping": 1}, {"schedule": "random"}, {"max_iter": 0}, {"tol": -1}]
)
def test_a_bad_setting_is_named(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        BeliefPropagation(FactorGraph([2]), **setting)


def test_a_large_graph_keeps_one_layout(monkeypatch, rng):
    graph = FactorGraph.from_pairwise(rng.normal(size=(9, 3)), lattice(3), 0.3 * np.eye(3))
    monkeypatch.setattr("pgmcore.inference._belief_propagation.MOST_TWICE", 5)
    engine = BeliefPropagation(graph)
    beliefs, mode = engine.infer(), engine.map()
    assert list(engine._layouts) == [True]
    assert engine.infer() == beliefs and engine.map() == mode == JunctionTree(graph).map()


@pytest.mark.parametrize("schedule", ["sequential", "parallel", "residual"])
@given(seeds, st.booleans())
def test_a_binary_forest_gets_its_mode(schedule, seed, ties):
    rng = np.random.default_rng(seed)
    edges = np.column_stack([rng.integers(np.arange(1, 30)), np.arange(1, 30)])
    edges = rng.permutation(30)[rng.permuted(edges[rng.random(29) < 0.9], axis=1)]
    unary, tables = rng.normal(size=(30, 2)), rng.normal(size=(len(edges), 2, 2))
    if ties:
        unary, tables = 0 * unary, tables.round()
    unary[0, 1] = 1e4
    graph, evidence = FactorGraph.from_pairwise(unary, edges, tables), {1: 0, 2: 1}
    mode = BeliefPropagation(graph, schedule=schedule, tol=1e-13).map(evidence)
    assert_allclose(mode.log_weight, JunctionTree(graph).map(evidence).log_weight, rtol=1e-13)
    assert mode.exact


def test_a_binary_mode_takes_no_more_memory_than_the_marginals(rng):
    graph = FactorGraph.from_pairwise(rng.normal(size=(10_000, 2)), lattice(100), np.eye(2))
    engine, peaks = BeliefPropagation(graph, max_iter=2), []
    for query in (engine.map, engine.infer):
        tracemalloc.start()
        query()
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[0] <= peaks[1]
