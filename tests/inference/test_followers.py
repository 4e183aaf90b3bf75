from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

from pgmcore.inference import Gibbs, ParallelTempering
from pgmcore.network import BayesianNetwork, Deterministic, Node, NoisyOr


def dice():
    """Children come before their parents."""
    rng = np.random.default_rng(0)
    return BayesianNetwork.from_params(
        [
            Node("report", 2, ["odd"], [[0.8, 0.2], [0.3, 0.7]]),
            Deterministic("odd", 2, ["total", "a"], lambda total, a: (total + a) % 2),
            Deterministic("total", 10, ["pair", "c"], lambda pair, c: pair + c),
            Deterministic("pair", 7, ["a", "b"], lambda a, b: a + b),
            *(Node(name, 4, [], rng.dirichlet([3] * 4)) for name in "abc"),
        ]
    )


def assert_unbiased(net, evidence, kind=Gibbs, n_sweeps=400):
    engines = (kind(net, n_sweeps=n_sweeps, n_chains=1, random_state=seed) for seed in range(25))
    found = np.array([engine.infer(evidence).to_array() for engine in engines])
    errors = found.std(axis=0, ddof=1) / 5
    assert errors.max() < 0.02
    assert (
        abs(found.mean(axis=0) - net.query(None, evidence).to_array()) <= 5 * errors + 2e-4
    ).all()


@pytest.mark.parametrize("evidence", [{}, {"report": 1}, {"pair": 3}, {"total": 5, "report": 0}])
def test_deterministic_nodes_move_with_their_parents(evidence):
    assert_unbiased(dice(), evidence, partial(Gibbs, burn_in=20))


def test_hotter_chains_follow_the_rules_too():
    assert_unbiased(dice(), {"report": 1}, partial(ParallelTempering, burn_in=20), 100)


def test_a_noisy_or_too_large_for_a_table():
    causes = [Node(i, 2, [], [0.97, 0.03]) for i in range(24)]
    net = BayesianNetwork.from_params([*causes, NoisyOr("y", dict.fromkeys(range(24), 0.6), 0.01)])
    assert_unbiased(net, {"y": 1})


def test_draws_and_modes_obey_the_rules():
    net, evidence = dice(), {"total": 4}
    engine = Gibbs(net, random_state=0)
    _, odd, total, pair, a, b, c = engine.sample(200, evidence).T
    assert_allclose([pair, pair + c, odd], [a + b, total, (4 + a) % 2])
    assert len(set(a)) == 4
    assert_allclose(engine.map(evidence).log_weight, net.map(None, evidence).log_weight)
