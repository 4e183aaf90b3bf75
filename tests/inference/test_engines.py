"""What every engine must get right."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import logsumexp

from pgmcore.exceptions import ImpossibleEvidenceError
from pgmcore.graph import FactorGraph
from pgmcore.inference import BeliefPropagation, Gibbs, JunctionTree
from tests.oracles import random_evidence, random_graph, seeds

PARALLEL = partial(BeliefPropagation, schedule="parallel", tol=1e-14)


@pytest.mark.parametrize(
    ("kind", "tree"), [(JunctionTree, False), (BeliefPropagation, True), (PARALLEL, True)]
)
@given(seeds, st.sampled_from([1, 10, 1000]), st.sampled_from([0, 0.3]))
def test_exact_answers_agree_with_enumeration(kind, tree, seed, scale, zeros):
    rng = np.random.default_rng(seed)
    model = random_graph(rng, tree=tree, scale=scale, zeros=zeros)
    engine, evidence = kind(model.graph), random_evidence(rng, model)
    logs = model.given(evidence)
    if logs.max() == -np.inf:
        for query in (engine.infer, engine.map):
            with pytest.raises(ImpossibleEvidenceError):
                query(evidence)
        return
    beliefs, mode = engine.infer(evidence), engine.map(evidence)
    assert beliefs.exact and beliefs.converged and mode.exact
    assert_allclose(beliefs.log_partition, logsumexp(logs), rtol=1e-11, atol=1e-11)
    assert_allclose(
        np.concatenate(list(beliefs.values())),
        np.concatenate(model.marginals(evidence)),
        atol=1e-10,
    )
    assert_allclose(
        [mode.log_weight, logs[tuple(mode.to_array())]], logs.max(), rtol=1e-11, atol=1e-11
    )


@pytest.mark.parametrize(("kind", "tree"), [(JunctionTree, False), (BeliefPropagation, True)])
@given(seeds, st.sampled_from([1, 100]))
def test_expected_counts_agree_with_enumeration(kind, tree, seed, scale):
    rng = np.random.default_rng(seed)
    model = random_graph(rng, tree=tree, scale=scale)
    sizes, flat = model.logs.shape, model.graph._flatten()
    codes = np.where(
        rng.random((3, len(sizes))) < 0.6, -1, rng.integers(sizes, size=(3, len(sizes)))
    )
    logs = np.array(
        [model.given({v: int(c) for v, c in enumerate(row) if c >= 0}).ravel() for row in codes]
    )
    totals, weights = logsumexp(logs, axis=1), rng.random(3)
    expected = flat.count(
        np.array(list(np.ndindex(sizes))), weights @ np.exp(logs - totals[:, None])
    )
    result = kind(model.graph)._expect(codes, weights)
    assert_allclose(result.log_partitions, totals, rtol=1e-10, atol=1e-10)
    assert_allclose(result.counts, expected, atol=1e-10)


def test_a_table_that_is_added_twice_counts_twice():
    graph = FactorGraph({"A": 2, "B": 2})
    for _ in range(2):
        graph.add_factor(["A", "B"], potentials=[[1, 1], [1, 3]])
    beliefs = JunctionTree(graph).infer()
    assert_allclose([np.exp(beliefs.log_partition), beliefs["A"][1]], [12, 5 / 6])
    assert_allclose(
        Gibbs(graph, n_sweeps=20_000, random_state=0).infer()["A"][1], 5 / 6, atol=0.005
    )


@pytest.mark.parametrize(
    "kind", [JunctionTree, BeliefPropagation, PARALLEL, partial(PARALLEL, damping=0.5)]
)
def test_certainty_travels_down_a_chain_of_zeros(kind):
    graph = FactorGraph([2] * 30)
    graph.add_factor([0], potentials=[0.5, 0.5])
    for v in range(29):
        graph.add_factor([v, v + 1], potentials=[[1, 0], [0.5, 0.5]])
    beliefs = kind(graph).infer({29: 1})
    assert (beliefs.to_array() == [0, 1]).all()
    assert_allclose(beliefs.log_partition, -30 * np.log(2))


@pytest.mark.parametrize("kind", [JunctionTree, BeliefPropagation])
def test_many_unlikely_observations_do_not_underflow(kind):
    graph = FactorGraph([2] * 4001)
    graph.add_factor([0], potentials=[0.7, 0.3])
    for child in range(1, 4001):
        ones = np.array([0.01, 0.02] if child <= 2000 else [0.02, 0.01])
        graph.add_factor([0, child], potentials=np.c_[1 - ones, ones])
    beliefs = kind(graph).infer(dict.fromkeys(range(1, 4001), 1))
    assert_allclose(beliefs[0], [0.7, 0.3])
    assert_allclose(beliefs.log_partition, 2000 * np.log(0.01 * 0.02))


@pytest.mark.parametrize(
    "kind", [JunctionTree, BeliefPropagation, PARALLEL, partial(Gibbs, random_state=0)]
)
def test_a_mode_is_joint_where_marginals_tie(kind):
    graph = FactorGraph.from_pairwise(np.zeros((6, 2)), np.c_[:5, 1:6], 1 - np.eye(2))
    assert kind(graph).map().log_weight == 5
