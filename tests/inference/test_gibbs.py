from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

from pgmcore._kernels.gibbs import Chain, Schedule
from pgmcore._kernels.graph import Graph
from pgmcore.exceptions import ImpossibleEvidenceError, SearchLimitError
from pgmcore.graph import FactorGraph
from pgmcore.inference import Gibbs, JunctionTree, _engine
from pgmcore.inference._gibbs import draw_seed
from tests.oracles import lattice, random_graph, seeds

DIFFERENT = np.where(np.eye(9), -np.inf, 0)


def graphs():
    rng, dense = np.random.default_rng(0), np.array(list(combinations(range(8), 2)))
    yield FactorGraph.from_pairwise(
        rng.normal(size=(49, 2)), lattice(7), rng.normal(0, 0.5, (84, 2, 2))
    )
    yield FactorGraph.from_pairwise(rng.normal(size=(8, 2)), dense, rng.normal(0, 0.4, (28, 2, 2)))
    yield FactorGraph.from_pairwise(
        rng.normal(size=(25, 4)), lattice(5), rng.normal(0, 0.5, (4, 4))
    )
    yield from (random_graph(rng, scale=0.5, largest=4).graph for _ in range(3))


@pytest.mark.parametrize("graph", list(graphs()))
def test_marginals_and_draws_are_within_monte_carlo_error(graph):
    exact = JunctionTree(graph).infer({0: 0}).to_array()
    engines = [Gibbs(graph, n_sweeps=500, n_chains=1, random_state=seed) for seed in range(40)]
    averaged = np.array([engine.infer({0: 0}).to_array() for engine in engines])
    counted = np.array(
        [np.eye(exact.shape[1])[engine.sample(500, {0: 0})].mean(axis=0) for engine in engines]
    )
    for estimates in (averaged, counted):
        assert (
            abs(estimates.mean(axis=0) - exact) <= 5 * estimates.std(axis=0) / 40**0.5 + 1e-12
        ).all()
    assert averaged.var(axis=0).sum() <= counted.var(axis=0).sum()


@pytest.mark.parametrize(
    ("choices", "arities"),
    [((2,), (1, 5)), ((2,), (3, 8)), ((1, 2, 3), (1, 5)), ((2, 4, 5, 9), (1, 5))],
)
@settings(max_examples=10, derandomize=True, deadline=None)
@given(seeds, st.sampled_from([1, 1e3, 1e100]))
def test_a_sweep_draws_from_the_exact_conditionals(choices, arities, seed, scale):
    """Tables overlap and hold zeros, and the one over 13 variables is too wide to be copied."""
    rng = np.random.default_rng(seed)
    n = rng.choice([16, 40, 400])
    sizes = np.append([2] * 12 + [choices[-1]], rng.choice(choices, n - 13)).astype(np.int32)
    scopes = [rng.choice(n, k, replace=False) for k in rng.integers(*arities, 40)]
    scopes.append(np.arange(13))
    starts, offsets = rng.integers(3, size=len(scopes)), np.append(0, sizes.cumsum())
    tables, unary = scale * rng.normal(size=40_000), scale * rng.normal(size=sizes.sum())
    ends = np.cumsum([0, *map(len, scopes)])
    graph = Graph(sizes, ends, np.concatenate(scopes).astype(np.int32), starts, len(tables))
    old = rng.integers(sizes).astype(np.int32)
    unused = graph.count(old[None], np.ones(1)) == 0
    for logs, free in zip((unary, tables), np.split(unused, [len(unary)])):
        logs[free & (rng.random(len(logs)) < 0.1)] = -np.inf

    chain, found = Chain(Schedule(graph, tables), unary, old, draw_seed(rng)), np.zeros(len(unary))
    chain.advance(1, 0.7, found)
    new, colours = chain.current(), graph.colour()[0]
    for v in range(n):
        states = np.tile(np.where(colours < colours[v], new, old), (sizes[v], 1))
        states[:, v], own = range(sizes[v]), slice(offsets[v], offsets[v + 1])
        logits = unary[own] + sum(
            tables[start + np.ravel_multi_index(states[:, scope].T, sizes[scope])]
            for scope, start in zip(scopes, starts)
            if v in scope
        )
        assert_allclose(found[own], softmax(0.7 * logits), atol=1e-10)
        assert found[own][new[v]] > 0


def test_two_positive_tests():
    graph = FactorGraph({"H": 2, "first": 2, "second": 2})
    graph.add_factor(["H"], potentials=[0.9, 0.1])
    for test in ("first", "second"):
        graph.add_factor(["H", test], potentials=[[0.8, 0.2], [0.2, 0.8]])
    beliefs = Gibbs(graph, random_state=0).infer({"first": 1, "second": 1})
    assert_allclose(beliefs["H"][1], 0.64)
    assert beliefs.converged and not beliefs.exact and beliefs.log_partition is None


@pytest.mark.parametrize("table", [[[0, -np.inf], [-np.inf, 0]], 60 * np.eye(2)])
def test_chains_that_are_stuck_apart_have_not_converged(table):
    graph = FactorGraph.from_pairwise(np.zeros((2, 2)), [[0, 1]], table)
    assert not any(
        Gibbs(graph, n_sweeps=50, random_state=seed).infer().converged for seed in range(30)
    )


@given(seeds)
def test_a_start_is_found_exactly_when_there_is_one(seed):
    model = random_graph(np.random.default_rng(seed), zeros=0.45)
    engine = Gibbs(model.graph, burn_in=0, random_state=0)
    if model.logs.max() == -np.inf:
        with pytest.raises(ImpossibleEvidenceError):
            engine.sample()
    else:
        assert np.isfinite(model.graph.log_weight(engine.sample(20))).all()


def test_a_hopeless_search_stops_and_says_so(monkeypatch):
    monkeypatch.setattr(_engine, "SEARCH_BUDGET", 1e4)
    pigeons = FactorGraph.from_pairwise(
        np.zeros((10, 9)), list(combinations(range(10), 2)), DIFFERENT
    )
    with pytest.raises(SearchLimitError, match="bounded search"):
        Gibbs(pigeons).infer()


def test_threads_do_not_change_a_result():
    graph = next(graphs())
    assert_array_equal(*(Gibbs(graph, random_state=0, n_jobs=n).sample(3000) for n in (1, 3)))


def test_a_state_that_zeros_cut_off_is_noticed():
    graph = FactorGraph([2] * 3)
    graph.add_factor([0, 1, 2], potentials=[[[1, 1], [1, 0]], [[1, 0], [0, 100]]])
    assert not any(Gibbs(graph, random_state=seed).infer().converged for seed in range(30))


def test_zeros_that_cut_nothing_off_converge():
    graph = FactorGraph.from_pairwise(np.zeros((16, 2)), lattice(4), [[0, 0], [0, -np.inf]])
    assert Gibbs(graph, random_state=0).infer().converged
