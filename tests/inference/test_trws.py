from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from pgmcore.exceptions import ImpossibleEvidenceError
from pgmcore.graph import FactorGraph
from pgmcore.inference import TRWS, GraphCut, JunctionTree, SwendsenWang
from pgmcore.network import BayesianNetwork, Node
from tests.oracles import Enumerated, lattice, random_evidence, seeds


@given(seeds, st.booleans(), st.sampled_from([1e-100, 1, 1e100]), st.sampled_from([0, 0.25]))
def test_the_mode_lies_between_the_result_and_its_bound(seed, tree, scale, zeros):
    rng = np.random.default_rng(seed)
    sizes, names = rng.integers(1, 4, 6).tolist(), rng.permutation(6).tolist()
    scopes = [[v] for v in names] + [[names[v], names[rng.integers(v)]] for v in range(1, 6)]
    scopes += [rng.choice(6, 2, replace=False).tolist() for _ in range(0 if tree else 8)]
    tables = [scale * rng.normal(size=[sizes[v] for v in scope]) for scope in scopes]
    for table in tables[6:]:
        table[rng.random(table.shape) < zeros] = -np.inf
    model = Enumerated(sizes, list(zip(scopes, tables)))
    evidence = random_evidence(rng, model) if scale == 1 else {}
    logs = model.given(evidence)
    if logs.max() == -np.inf:
        with pytest.raises(ImpossibleEvidenceError):
            TRWS(model.graph).map(evidence)
        return
    mode, slack = TRWS(model.graph).map(evidence), 1e-10 * scale
    assert_allclose(mode.log_weight, logs[tuple(mode.to_array())], atol=slack)
    assert mode.log_weight > -np.inf and mode.upper_bound >= logs.max() - slack
    assert mode.exact or not tree
    assert not mode.exact or mode.log_weight >= logs.max() - slack


def test_the_bound_never_rises():
    rng = np.random.default_rng(0)
    edges = list(combinations(range(8), 2))
    graph = FactorGraph.from_pairwise(np.zeros((8, 3)), edges, rng.normal(size=(28, 3, 3)))
    modes = [TRWS(graph, max_iter=n, tol=0).map() for n in range(1, 9)]
    assert (np.diff([mode.upper_bound for mode in modes]) < 0).all()
    assert modes[-1].upper_bound > JunctionTree(graph).map().log_weight
    assert modes[-1].n_iter == 8 and not modes[-1].converged


def test_it_agrees_with_a_cut_on_a_large_submodular_lattice():
    unary = np.random.default_rng(0).normal(size=(80 * 80, 2))
    graph = FactorGraph.from_pairwise(unary, lattice(80), np.eye(2))
    mode = TRWS(graph).map()
    assert mode.exact and mode.converged and mode == GraphCut(graph).map()


def test_potts_messages_are_the_general_ones():
    unary, table = np.random.default_rng(0).normal(size=(64, 5)), 1.5 * np.eye(5) - 1
    fast, general = (
        TRWS(FactorGraph.from_pairwise(unary, lattice(8), cells), max_iter=2).map()
        for cells in (table, table + 1e-14 * np.arange(5))
    )
    assert_allclose(fast.upper_bound, general.upper_bound, rtol=1e-11)


def test_a_frustrated_triangle_keeps_its_gap():
    graph = FactorGraph.from_pairwise(np.zeros((3, 2)), [[0, 1], [1, 2], [2, 0]], 1 - np.eye(2))
    mode = TRWS(graph).map()
    assert (mode.log_weight, mode.upper_bound, mode.exact, mode.converged) == (2, 3, False, True)


def test_pairwise_engines_count_a_networks_roots():
    network = BayesianNetwork.from_params(
        [
            Node("a", [0, 1], probabilities=[0.1, 0.9]),
            Node("b", [0, 1], ["a"], [[0.9, 0.1], [0.4, 0.6]]),
        ]
    )
    for kind in (TRWS, GraphCut):
        mode = kind(network).map({"b": 0})
        assert mode["a"] == 1 and mode.exact
        assert_allclose(mode.log_weight, np.log(0.36))
    draws = SwendsenWang(network, random_state=0).sample(2000, {"b": 0}, thin=10)
    assert abs(draws[:, 0].mean() - 0.8) < 5 * np.sqrt(0.8 * 0.2 / 2000)


def test_a_chain_in_any_numbering_is_solved_at_once(rng):
    names = rng.permutation(300)
    graph = FactorGraph.from_pairwise(
        rng.normal(size=(300, 3)), np.c_[names[:-1], names[1:]], 4 * np.eye(3)
    )
    mode = TRWS(graph, max_iter=1).map()
    assert mode.exact
    assert_allclose(mode.log_weight, JunctionTree(graph).map().log_weight)
