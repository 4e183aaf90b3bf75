import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

from pgmcore.graph import FactorGraph
from pgmcore.inference import BeliefPropagation, Gibbs, JunctionTree


def weather():
    graph = FactorGraph({"rain": ["no", "yes"], "traffic": 3})
    graph.add_factor(["rain", "traffic"], potentials=[[6, 3, 1], [1, 3, 6]])
    return graph


def test_names_and_states():
    engine = JunctionTree(weather())
    assert_allclose(engine.infer({"rain": "yes"})["traffic"], [0.1, 0.3, 0.6])
    assert dict(engine.map({"traffic": 2})) == {"rain": "yes", "traffic": 2}
    assert_allclose(engine.infer([-1, 0]).to_array(), [[6 / 7, 1 / 7, 0], [1, 0, 0]])
    assert "rain     no: 0.5000  yes: 0.5000" in repr(engine.infer())


def test_pairwise_tables_have_the_first_variable_in_rows(rng):
    unary, tables = rng.normal(size=(3, 2)), rng.normal(size=(2, 2, 2))
    graph = FactorGraph.from_pairwise(unary, [[2, 0], [0, 1]], tables)
    assert_allclose(
        graph.log_weight([0, 1, 1]),
        unary[[0, 1, 2], [0, 1, 1]].sum() + tables[0, 1, 0] + tables[1, 0, 1],
    )


def test_equal_tables_are_stored_once():
    graph = FactorGraph([2] * 50)
    for v in range(49):
        graph.add_factor([v, v + 1], np.eye(2))
    assert (graph.n_factors, graph._flatten().tables.size) == (49, 4)


@pytest.mark.parametrize("kind", [JunctionTree, BeliefPropagation, Gibbs])
def test_an_engine_keeps_the_graph_as_it_was_and_pickles(kind):
    graph = weather()
    engine = kind(graph)
    graph.add_factor("rain", potentials=[0, 1])
    assert_allclose(pickle.loads(pickle.dumps(engine)).infer({"traffic": 1})["rain"], 0.5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: FactorGraph.from_pairwise(np.zeros((2, 2)), [[0, 2]], np.eye(2)),
            r"edges\[0, 1\] is 2",
        ),
        (
            lambda: FactorGraph.from_pairwise(np.zeros((2, 2)), [[0, -1]], np.eye(2)),
            r"edges\[0, 1\] is -1",
        ),
        (lambda: FactorGraph.from_pairwise(np.zeros((2, 2)), [[1, 1]], np.eye(2)), "twice"),
        (
            lambda: FactorGraph.from_pairwise(np.zeros((2, 2)), [[0, 1]], np.eye(3)),
            "pairwise must have shape",
        ),
        (lambda: FactorGraph.from_pairwise([[0, np.inf]], [], np.eye(2)), r"unary\[0, 1\] is inf"),
        (
            lambda: FactorGraph.from_pairwise(np.empty((0, 2)), [], np.eye(2)),
            "unary must have shape",
        ),
        (lambda: weather().add_factor(["snow"], [0, 0]), "no variable 'snow'"),
        (lambda: weather().add_factor(["rain"], potentials=[1, -1]), "negative"),
        (lambda: weather().add_factor(["traffic", "rain"], np.zeros((2, 3))), r"shape \(3, 2\)"),
        (lambda: weather().add_variable("rain"), "already"),
        (lambda: weather().add_variable("x", ["a", "a"]), "distinct"),
        (lambda: JunctionTree(weather()).infer({"rain": "maybe"}), "It has 'no', 'yes'"),
        (lambda: JunctionTree(weather()).infer({"traffic": -1}), "no state -1"),
        (lambda: JunctionTree(weather()).infer([2, 0]), "no state number 2"),
        (lambda: JunctionTree(weather()).infer({"rain": [1, 2, 3]}), "likelihood of 'rain'"),
        (lambda: JunctionTree(FactorGraph()), "states in all"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
