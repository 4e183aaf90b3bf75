import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pgmcore.graph import FactorGraph
from pgmcore.inference import BeliefPropagation, JunctionTree
from tests.oracles import lattice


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
    "settings", [{}, {"schedule": "parallel", "damping": 0.4}, {"damping": 0.2}]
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
