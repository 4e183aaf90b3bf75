from itertools import combinations, permutations

import networkx
import numpy as np
import pytest
from hypothesis import given
from numpy.testing import assert_allclose

from pgmcore import graph
from pgmcore.graph import FactorGraph, Table
from tests.oracles import seeds

COLLIDER = [("A", "C"), ("B", "C"), ("C", "D")]


def random_dag(rng, n):
    dag = networkx.DiGraph([pair for pair in combinations(range(n), 2) if rng.random() < 0.4])
    dag.add_nodes_from(range(n))
    return dag


def test_a_collider_and_its_descendant_open_a_path():
    assert [graph.d_separated(COLLIDER, "A", "B", given) for given in ((), "C", ["D"])] == [
        True,
        False,
        False,
    ]
    assert graph.markov_blanket(COLLIDER, "A") == {"B", "C"}
    assert graph.separated(COLLIDER, "A", ["B", "D"], "C") and not graph.separated(
        COLLIDER, "A", "B"
    )


@given(seeds)
def test_separation_and_moralisation_agree_with_networkx(seed):
    rng = np.random.default_rng(seed)
    dag, (a, b, *rest) = random_dag(rng, 7), rng.permutation(7).tolist()
    observed = set(rest[: rng.integers(4)])
    assert graph.d_separated(dag, a, b, observed) == networkx.is_d_separator(dag, a, b, observed)
    moral = networkx.moral_graph(dag)
    assert set(map(frozenset, graph.moralize(dag))) == set(map(frozenset, moral.edges))
    assert graph.markov_blanket(dag, a) == set(moral[a])
    assert graph.separated(moral, a, b, observed) != networkx.has_path(
        moral.subgraph(set(dag) - observed), a, b
    )
    assert set(graph.to_networkx(graph.from_networkx(dag)).edges) == set(dag.edges)


@given(seeds)
def test_the_equivalence_class_agrees_with_enumeration(seed):
    def colliders(arcs):
        return {
            (a, b, c)
            for (a, c), (b, d) in permutations(arcs, 2)
            if c == d and not {(a, b), (b, a)} & arcs
        }

    arcs = set(random_dag(np.random.default_rng(seed), 5).edges)
    orientations = [
        {(a, b) if rank[a] < rank[b] else (b, a) for a, b in arcs}
        for rank in permutations(range(5))
    ]
    shared = set.intersection(*(own for own in orientations if colliders(own) == colliders(arcs)))
    found = graph.equivalence_class(list(arcs))
    assert (set(found.directed), set(found.undirected)) == (shared, arcs - shared)


@pytest.mark.parametrize(
    ("arcs", "message"),
    [([("A", "B"), ("B", "A")], "cycle"), ([("A", "C")], "no node 'B'"), (["AB"], "pair")],
)
def test_a_bad_graph_is_named(arcs, message):
    with pytest.raises(ValueError, match=message):
        graph.d_separated(arcs, "A", "B")


def test_tables_match_states_by_name():
    prior = Table({"a": ["no", "yes"]}, [0.3, 0.7])
    given = Table({"b": 2, "a": ["yes", "no"]}, [[0.5, 1], [0.5, 0]])
    joint = prior * given
    assert_allclose(joint.values, [[0.3, 0], [0.35, 0.35]])
    assert_allclose(joint.marginal("b").values, [0.65, 0.35])
    assert_allclose(joint.conditional({"b": 0})[{"a": "no"}], 6 / 13)
    assert_allclose(joint.conditional(["a"]).arrange(given.states), given.values)
    field = FactorGraph({"a": ["no", "yes"], "b": 2})
    field.add_factor(["a", "b"], potentials=given)
    assert field.log_weight([0, 1]) == -np.inf
    with pytest.raises(ValueError, match="states"):
        prior * Table({"a": ["no", "maybe"]}, [1, 1])


def test_information():
    xor = Table(dict.fromkeys("abc", 2), [[[1, 0], [0, 1]], [[0, 1], [1, 0]]])
    assert_allclose([xor.entropy(), xor.entropy("c")], np.log([4, 2]))
    assert_allclose(
        [xor.mutual_information("a", "b"), xor.mutual_information("a", "b", ["c"])],
        [0, np.log(2)],
        atol=1e-15,
    )
    uniform = Table(dict.fromkeys("cba", 2), np.ones((2, 2, 2)))
    assert_allclose([xor.kl_divergence(uniform), uniform.kl_divergence(xor)], [np.log(2), np.inf])
