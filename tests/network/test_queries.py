from fractions import Fraction
from functools import partial
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

from pgmcore.exceptions import ApproximationWarning, ImpossibleEvidenceError, IntractableError
from pgmcore.graph import Table
from pgmcore.inference import BeliefPropagation, Gibbs, JunctionTree, _junction_tree, _rows
from pgmcore.network import Deterministic, GaussianNode, Node, NoisyMax, NoisyOr, Plate
from tests.network.models import binary, hybrid, network, random_network
from tests.oracles import distributions, seeds


def restricted(joint, row):
    return joint * np.all(
        [np.isnan(x) | (axis == x) for x, axis in zip(row, np.indices(joint.shape))], axis=0
    )


@given(seeds, st.sampled_from([0, 0.4]))
def test_queries_agree_with_enumeration(seed, zeros):
    rng = np.random.default_rng(seed)
    net, joint = random_network(rng, zeros=zeros)
    row = np.where(rng.random(6) < 0.3, rng.integers(joint.shape), np.nan)
    evidence, table, asked = (
        {str(v): x for v, x in enumerate(row)},
        restricted(joint, row),
        rng.permutation(6)[:2].tolist(),
    )
    names = list(map(str, asked))
    if not table.any():
        assert JunctionTree(net).log_partition(evidence) == -np.inf
        for query in (net.query, net.joint, net.map):
            with pytest.raises(ImpossibleEvidenceError):
                query(names, evidence)
        return
    pair, beliefs = np.einsum(table, range(6), asked), net.query(names, evidence)
    assert list(beliefs) == names
    assert_allclose(
        np.exp([beliefs.log_partition, JunctionTree(net).log_partition(evidence)]), table.sum()
    )
    assert_allclose(beliefs[names[0]], pair.sum(axis=1) / pair.sum(), atol=1e-12)
    assert_allclose(net.joint(names, evidence).values, pair / pair.sum(), atol=1e-12)
    mode = net.map(names, evidence)
    assert_allclose([pair[tuple(mode.to_array())], np.exp(mode.log_weight)], pair.max())


@pytest.fixture(params=["one tree", "copies", "alone"])
def batching(request, monkeypatch):
    if request.param != "one tree":
        monkeypatch.setattr(_junction_tree, "MOST_BATCHED", 0)
    if request.param == "alone":
        monkeypatch.setattr(_junction_tree, "MOST_COPIED", 1e-9)


@pytest.mark.parametrize("seed", range(4))
def test_rows_agree_with_enumeration(seed, batching):
    rng = np.random.default_rng(seed)
    net, joint = random_network(rng)
    X = net.sample(140, random_state=0).mask(rng.random((140, 6)) < 0.5).assign(**{"2": np.nan})
    tables, shuffled = (
        np.array([restricted(joint, row) for row in X.to_numpy()]),
        X[X.columns[::-1]],
    )
    totals = tables.reshape(140, -1).sum(axis=1)
    assert_allclose(np.exp(net.score_samples(shuffled)), totals)
    assert_allclose(
        net.predict_proba(shuffled.drop(columns="2")),
        np.einsum(tables, range(7), [0, 3]) / totals[:, None],
    )
    assert_allclose(joint[tuple(net.predict(X).to_numpy().T)], tables.reshape(140, -1).max(axis=1))


@pytest.mark.parametrize("zeros", [0, 0.3])
def test_counts_and_draws_for_rows_agree_with_enumeration(zeros, batching):
    rng = np.random.default_rng(3)
    net, joint = random_network(rng, zeros=zeros)
    X = net.sample(9, random_state=0).mask(rng.random((9, 6)) < 0.5).to_numpy(float)
    codes, weights = np.nan_to_num(X, nan=-1).astype(np.int32), rng.random(9)
    posteriors = np.array([own / own.sum() for own in (restricted(joint, row) for row in X)])
    cells = np.indices(joint.shape).reshape(6, -1).T
    queries = _rows.RowQueries(net.graph_, None)
    expected = net.graph_.count(cells, weights @ posteriors.reshape(9, -1))
    assert_allclose(queries.expect(codes, weights)[1], expected, atol=1e-12)
    for v, size in enumerate(joint.shape):
        own = np.einsum(posteriors, range(7), [0, v + 1])
        assert_allclose(net.predict_proba(X)[:, v, :size], own, atol=1e-12)
    draws = queries.complete(codes.repeat(100, axis=0), rng)
    assert posteriors[np.arange(900) // 100, *draws.T].min() > 0
    means = posteriors.reshape(9, -1) @ cells
    assert_allclose(draws.mean(axis=0), means.mean(axis=0), atol=0.1)


def test_pruning_hides_no_conflict(batching):
    net = network(binary("A", "", 0.3), binary("B", "A", 0, 1), binary("C", "B", 0.2, 0.6))
    with pytest.raises(ImpossibleEvidenceError, match="A=0, B=1"):
        net.query("C", {"A": 0, "B": 1})
    with pytest.raises(ImpossibleEvidenceError, match="Row 1 "):
        net.predict_proba(pd.DataFrame({"A": [1, 0], "B": [1, 1]}), target="C")


def test_four_hundred_unlikely_children():
    children = [
        Plate(200, [binary(name, "H", *p)])
        for name, p in (("x", (0.01, 0.02)), ("y", (0.02, 0.01)))
    ]
    net = network(binary("H", "", 0.3), *children)
    beliefs = net.query("H", {f"{name}[{i}]": 1 for name in "xy" for i in range(200)})
    assert_allclose([*beliefs["H"], beliefs.log_partition], [0.7, 0.3, -1703.438638])


@pytest.mark.parametrize(
    "engine", [JunctionTree, BeliefPropagation, partial(Gibbs, n_sweeps=50_000, random_state=0)]
)
def test_a_lone_node_from_every_engine(engine):
    net = network(binary("A", "", 0.3), binary("B", "A", 0.2, 0.9), binary("C", "", 0.6))
    assert_allclose(engine(net).infer({"B": 1}).to_array()[:, 1], [27 / 41, 1, 0.6])


def test_tables_are_matched_by_name():
    sky = Node("sky", ["sun", "rain"], [], {"rain": 0.2, "sun": 0.8})
    by_rows = {"rain": {"wet": 0.9, "dry": 0.1}, "sun": [1, 0]}
    by_table = Table({"grass": ["wet", "dry"], "sky": ["rain", "sun"]}, [[0.9, 0], [0.1, 1]])
    for table in (by_rows, by_table):
        assert_allclose(
            network(Node("grass", ["dry", "wet"], ["sky"], table), sky).query()["grass"],
            [0.82, 0.18],
        )


def test_the_default_is_exact_on_a_deterministic_loop():
    copies = binary("B", "A", 0, 1), binary("C", "A", 0, 1)
    net = network(
        binary("A", "", 0.5), *copies, Deterministic("D", 2, ["B", "C"], lambda b, c: b ^ c)
    )
    exact, loopy = net.query(), net.query(engine=BeliefPropagation)
    assert (exact["D"][1], exact.exact, loopy["D"][1], loopy.exact) == (0, True, 0.5, False)


def test_an_unaffordable_query_says_so():
    pairs = [
        Node(f"{a}-{b}", 2, [a, b], np.full((2, 2, 2), 0.5)) for a, b in combinations(range(45), 2)
    ]
    net = network(*(Node(v, 2, [], [0.5, 0.5]) for v in range(45)), *pairs)
    assert net.query("0-1", {"2-3": 1}).exact  # the rest is pruned
    with pytest.warns(ApproximationWarning):
        assert not net.query().exact
    with pytest.raises(IntractableError):
        JunctionTree(net).infer()


def test_soft_evidence_does_not_linger():
    net = network(binary("A", "", 0.2), binary("B", "A", 0.1, 0.7))
    assert_allclose(net.query(evidence={"A": [0.25, 0.75]}).to_array()[:, 1], [3 / 7, 5 / 14])
    assert_allclose(net.query("A", {"B": {1: 2.0}})["A"][1], 0.14 / 0.22)
    assert_allclose(net.query()["A"][1], 0.2)


def test_the_joint_mode_is_not_the_marginal_one():
    net = network(binary("A", "", 0.6), binary("B", "A", 0.05, 0.55))
    assert (dict(net.map()), dict(net.map("A"))) == ({"A": 0, "B": 0}, {"A": 1})
    assert_allclose(np.exp(net.map().log_weight), 0.38)


def test_doing_is_not_seeing():
    net = network(binary("A", "", 0.2), binary("B", "A", 0.1, 0.7), binary("C", "B", 0.3, 0.9))
    assert_allclose(net.query(do={"B": 1}).to_array()[:, 1], [0.2, 1, 0.9])
    drawn = net.sample(4000, do={"B": 1}, random_state=0)
    assert stats.binomtest(drawn["A"].sum(), 4000, 0.2).pvalue > 1e-3
    drawn = net.sample(4000, {"B": 1}, random_state=0)
    assert stats.binomtest(drawn["A"].sum(), 4000, 0.14 / 0.22).pvalue > 1e-3


def test_three_cards():
    net = network(
        Node("card", ["bb", "ww", "bw"], [], [1 / 3] * 3),
        Node("side", 2, [], [0.5, 0.5]),
        Deterministic("shown", ["b", "w"], ["card", "side"], lambda card, side: card[side]),
        Deterministic("other", ["b", "w"], ["card", "side"], lambda card, side: card[1 - side]),
    )
    assert_allclose(net.query("other", {"shown": "b"})["other"], [2 / 3, 1 / 3])


def test_monty_hall():
    allowed = 1.0 * (np.arange(3) != np.indices((3, 3, 1))[:2]).all(axis=0)
    doors = (Node(name, 3, [], [1 / 3] * 3) for name in ("car", "pick"))
    net = network(
        *doors, Node("opens", 3, ["car", "pick"], allowed / allowed.sum(axis=2, keepdims=True))
    )
    assert_allclose(net.query("car", {"pick": 0, "opens": 2})["car"], [1 / 3, 2 / 3, 0])


def test_a_noisy_or_of_forty_parents():
    causes = {f"d{i}": 0.1 + i / 100 for i in range(40)}
    net = network(*(binary(name, "", 0.05) for name in causes), NoisyOr("fever", causes, leak=0.01))
    off = 0.99 * np.prod(1 - 0.05 * np.array(list(causes.values())))
    assert_allclose(net.query("fever")["fever"], [off, 1 - off])
    assert_allclose(
        net.query(evidence={"fever": 1})["d0"][1], 0.05 * (1 - off * 0.9 / 0.995) / (1 - off)
    )
    assert list(net.query()) == list(net.sample(3)) == [*causes, "fever"]


def test_a_noisy_max_equals_its_definition(rng):
    effects, leak = (
        {"a": distributions(rng, (2, 3)), "b": distributions(rng, (4, 3))},
        distributions(rng, 3),
    )
    roots = Node("a", 2, [], distributions(rng, 2)), Node("b", 4, [], distributions(rng, 4))
    table = np.einsum(
        "ai,bj,k,ijkm->abm", *effects.values(), leak, np.eye(3)[np.indices((3, 3, 3)).max(axis=0)]
    )
    noisy, plain = (
        network(*roots, NoisyMax("y", 3, effects, leak)),
        network(*roots, Node("y", 3, ["a", "b"], table)),
    )
    X = plain.sample(30, random_state=0).mask(rng.random((30, 3)) < 0.5)
    assert_allclose(noisy.table("y").values, table)
    assert_allclose(
        noisy.query(evidence={"y": 1}).to_array(), plain.query(evidence={"y": 1}).to_array()
    )
    assert_allclose(noisy.score_samples(X), plain.score_samples(X), atol=1e-12)
    assert noisy.map() == plain.map() and noisy.predict(X).equals(plain.predict(X))


def test_plates_nest():
    net = network(
        Plate(2, [binary("coin", "", 0.5), Plate(3, [binary("toss", ["coin"], 0.1, 0.9)])])
    )
    assert ("coin[1]", "toss[1][2]") in net.edges_ and net.n_parameters() == 3


def test_a_linear_gaussian_query():
    net = network(GaussianNode("x", [], 1, (), 4), GaussianNode("y", ["x"], 2, [3], 1))
    beliefs = net.query(evidence={"y": 8})
    assert_allclose([beliefs["x"].mean, beliefs["x"].variance], [1 + 36 / 37, 4 / 37])
    assert_allclose(beliefs.log_partition, stats.norm.logpdf(8, 5, 37**0.5))
    assert_allclose(net.query(do={"y": 8})["x"].mean, 1)
    forced = net.query(do={"x": 0})
    assert_allclose(
        [forced["y"].mean, forced["y"].variance, forced.log_partition], [2, 1, 0], atol=1e-12
    )


def test_a_conditional_gaussian_query():
    net, evidence = hybrid(), {"v": -1.0, "tag": "x"}
    weights = [0.3 * 0.9, 0.7 * 0.2] * stats.norm.pdf(-1, [1, -2], np.sqrt([4.5, 0.75]))
    shares, means = weights / weights.sum(), np.array([2 * -2 / 4.5, 3 - 0.25 / 0.75])
    beliefs, row = net.query(evidence=evidence), pd.DataFrame([evidence])
    assert_allclose([*beliefs["kind"], beliefs["u"].mean], [*shares, shares @ means])
    assert_allclose([beliefs.log_partition, net.score(row)], np.log(weights.sum()))
    assert_allclose(net.predict_proba(row, target="kind")[0], shares)
    assert_allclose(net.predict(row)["u"], means[shares.argmax()])
    drawn = net.sample(4000, evidence, random_state=0)["u"]
    assert abs(drawn.mean() - beliefs["u"].mean) < 4 * (beliefs["u"].variance / 4000) ** 0.5
    assert "u     mean" in repr(beliefs)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([binary("A", "B", 0, 1), binary("B", "A", 0, 1)], "cycle"),
        ([binary("A", "B", 0, 1)], "parent 'B'"),
        ([binary("A", "", 0), binary("A", "", 1)], "two nodes"),
        ([Node("A", 2, [], [0.5, 0.6])], "table of 'A' must sum to 1"),
        ([Node("A", 3, [], [0.5, 0.5])], r"shape \(3,\)"),
        ([Node("A")], "no parameters"),
        ([binary("A", "", 0), Node("B", 2, ["A"], {0: [1, 0]})], r"no row for \(1,\)"),
        ([binary("A", "", 0), Deterministic("B", 2, ["A"], lambda a: 5)], "gives 5"),
        ([GaussianNode("x", variance=1), binary("A", "x", 0)], "continuous parent"),
        ([GaussianNode("x", variance=0)], "variance of 'x'"),
        (
            [*(Node(v, 2, [], [1, 0]) for v in range(40)), Deterministic("B", 2, range(40), max)],
            "cells",
        ),
    ],
)
def test_a_bad_network_is_named(nodes, message):
    with pytest.raises(ValueError, match=message):
        network(*nodes)


def test_pandas_labels_are_matched_by_name():
    sky = Node("sky", ["sun", "rain"], [], pd.Series({"rain": 0.2, "sun": 0.8}))
    rows = pd.DataFrame([[0.9, 0.1], [0, 1]], index=["rain", "sun"], columns=["wet", "dry"])
    for grass in (
        Node("grass", ["dry", "wet"], ["sky"], rows),
        NoisyMax("grass", ["dry", "wet"], {"sky": rows}, {"dry": 1}),
    ):
        net = network(sky, grass)
        assert_allclose(net.query()["grass"], [0.82, 0.18])
    for likelihood in (pd.Series({"rain": 4, "sun": 1}), pd.Series([1, 4])):
        assert_allclose(net.query(evidence={"sky": likelihood})["sky"], 0.5)
    shares = pd.Series([1, 1, 1, 0]).value_counts(normalize=True)
    assert_allclose(network(Node("x", 2, [], shares)).query()["x"], [0.25, 0.75])


@pytest.mark.parametrize("method", ["query", "joint", "map"])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (({"B": 1},), "Pass that as evidence="),
        (("A", {"B": 1}, {"B": 0}), "both evidence and do"),
        (("A", pd.DataFrame({"B": [1, 0]})), "use predict_proba"),
        (("A", None, {"B": np.array([0.5, 0.5])}), "'B' has no state"),
    ],
)
def test_a_bad_question_is_named(method, arguments, message):
    net = network(binary("A", "", 0.2), binary("B", "A", 0.1, 0.7))
    with pytest.raises(ValueError, match=message):
        getattr(net, method)(*arguments)


def test_a_bad_engine_target_or_intervention_is_named():
    with pytest.raises(ValueError, match="engine must"):
        hybrid().query(engine="gibbs")
    with pytest.raises(ValueError, match="value of 'u'"):
        hybrid().query(do={"u": None})
    with pytest.raises(ValueError, match="no node"):
        hybrid().predict_proba(pd.DataFrame({"u": [0.5]}), target=["kind", "tag"])


def test_a_tuple_may_name_a_node_and_continuous_beliefs_have_no_rows():
    assert list(network(Node(("x", 1), 2, [], [0.3, 0.7])).query(("x", 1))) == [("x", 1)]
    assert hybrid().query("u").to_array().shape == (0, 0)


def test_a_table_cannot_be_edited_behind_the_queries():
    with pytest.raises(ValueError, match="read-only"):
        network(binary("A", "", 0.2)).nodes_["A"].probabilities[:] = 0.5


def exact_posterior(nodes, row):
    """Means, variances and the log-density, from the covariance matrix in rational numbers."""
    n, log_density = len(nodes), 0.0
    means, covariance = np.full(n, Fraction(0)), np.full((n, n), Fraction(0))
    for j, node in enumerate(nodes):
        slopes = np.full(n, Fraction(0))
        slopes[node.parents] = [*map(Fraction, node.coefficients)]
        means[j] = Fraction(node.intercept) + slopes @ means
        covariance[j] = covariance[:, j] = covariance @ slopes
        covariance[j, j] = slopes @ covariance[j] + Fraction(node.variance)
    for j in np.flatnonzero(~np.isnan(row)):
        surprise, variance = Fraction(row[j]) - means[j], covariance[j, j]
        log_density -= float(np.log(2 * np.pi * float(variance)) + surprise**2 / variance) / 2
        means = means + covariance[j] * surprise / variance
        covariance = covariance - np.outer(covariance[j], covariance[j]) / variance
    return means.astype(float), covariance.diagonal().astype(float), log_density


@pytest.mark.parametrize("reach", [0, 8, 12])
@pytest.mark.parametrize("seed", range(4))
def test_gaussian_nodes_of_very_different_variances(seed, reach):
    rng, nodes = np.random.default_rng(seed), []
    for j in range(7):
        parents = rng.permutation(j)[: rng.integers(3)].tolist()
        variance = 10.0 ** (reach * rng.integers(-1, 2))
        nodes.append(GaussianNode(j, parents, 1.0, rng.normal(size=len(parents)), variance))
    net = network(*nodes)
    X = np.where(rng.random((4, 7)) < 0.5, np.nan, net.sample(4, random_state=0))
    for row, filled, score in zip(X, net.predict(X), net.score_samples(X)):
        means, variances, log_density = exact_posterior(nodes, row)
        beliefs = net.query(evidence=dict(enumerate(row)))
        assert_allclose([beliefs[j].variance for j in range(7)], variances, rtol=1e-6)
        for found in (filled, [beliefs[j].mean for j in range(7)]):
            assert (abs(found - means) <= 1e-2 * variances**0.5).all()
        assert_allclose([score, beliefs.log_partition], log_density, atol=1e-2)


def test_a_vague_prior_with_a_precise_measurement():
    net = network(GaussianNode("x", variance=1e20), GaussianNode("y", ["x"], 0, [1], 1e-10))
    belief = net.query("x", {"y": 3})["x"]
    assert_allclose([belief.mean, belief.variance], [3, 1e-10], rtol=1e-12)
    draws = net.sample(2000, {"y": 3}, random_state=0)["x"]
    assert_allclose([(draws - 3).mean(), draws.std()], [0, 1e-5], atol=1e-6)


@pytest.mark.parametrize("evidence", [{}, {"effect": 1}, {"sign": 1, 0: 0}])
def test_gibbs_moves_between_the_causes_of_a_noisy_or(evidence):
    causes = [Node(i, 2, [], [0.95, 0.05]) for i in range(8)]
    effect = NoisyOr("effect", dict.fromkeys(range(8), 0.7), leak=0.01)
    net = network(*causes, effect, Node("sign", 2, ["effect"], [[0.9, 0.1], [0.2, 0.8]]))
    found = net.query(evidence=evidence, engine=partial(Gibbs, n_sweeps=20_000, random_state=0))
    assert found.converged
    assert_allclose(found.to_array(), net.query(evidence=evidence).to_array(), atol=0.02)
    direct = Gibbs(net, n_sweeps=20_000, random_state=0).infer(evidence)
    assert_allclose(direct.to_array(), found.to_array())


def walk(n, noise=1.0):
    steps = [GaussianNode(t, [t - 1], 0.5, [1.0], noise if t % 2 else 1.0) for t in range(1, n)]
    return network(GaussianNode(0, [], 0.0, [], 1.0), *steps)


def test_a_long_walk_is_a_brownian_bridge():
    n, end = 2100, 900.0
    net, steps = walk(n), np.arange(1, n + 1)
    means = 0.5 * (steps - 1) + steps / n * (end - 0.5 * (n - 1))
    variances = steps * (n - steps) / n
    found = net.query(evidence={n - 1: end})
    assert_allclose([own.mean for own in found.values()], means, atol=1e-7)
    assert_allclose([own.variance for own in found.values()], variances, atol=1e-7)
    assert_allclose(found.log_partition, stats.norm.logpdf(end, 0.5 * (n - 1), n**0.5))
    draws = np.asarray(net.sample(200, {n - 1: end}, random_state=0))[:, n // 2]
    assert abs(draws.mean() - means[n // 2]) < 4 * (variances[n // 2] / 200) ** 0.5
    assert abs(draws.var() / variances[n // 2] - 1) < 4 * (2 / 200) ** 0.5
    rows = np.full((2, n), np.nan)
    rows[0, -1], rows[1, 0] = end, 1.0
    assert_allclose(net.predict(rows), [means, 1 + 0.5 * (steps - 1)], atol=1e-7)
    assert_allclose(net.score_samples(rows), [found.log_partition, stats.norm.logpdf(1)])


def test_a_large_stiff_network_keeps_its_digits():
    assert_allclose(walk(200, 1e-14).query([199], {0: 0.0})[199].variance, 99, rtol=1e-6)
