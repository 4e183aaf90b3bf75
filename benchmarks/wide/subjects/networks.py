"""Bayesian networks, their searches, the junction tree, and what a graph's shape says."""

from functools import cache, partial

import networkx as nx
import numpy as np
import pandas as pd
import pyagrum as gum

from benchmarks.wide.subject import Subject
from pgmcore import graph, network
from pgmcore.inference import JunctionTree
from pgmcore.network import BayesianNetwork, GaussianNode, Node

ROWS = (211, 3_019, 30_190)


def draw_parents(v, rng, reach=9):
    near = np.arange(max(v - reach, 0), v)
    return rng.permutation(near)[: rng.integers(1, 4)].tolist()


@cache
def discrete(n_nodes, most_states=4):
    rng, nodes = np.random.default_rng(n_nodes), []
    sizes = rng.integers(2, most_states + 1, size=n_nodes).tolist()
    for v, size in enumerate(sizes):
        parents = draw_parents(v, rng)
        table = rng.dirichlet(np.full(size, 0.6), [sizes[u] for u in parents])
        nodes.append(Node(f"column_{v}", size, [f"column_{u}" for u in parents], table))
    return BayesianNetwork.from_params(nodes)


@cache
def gaussian(n_nodes, n_switches=0):
    rng = np.random.default_rng(n_nodes)
    nodes = [Node(f"column_{v}", 2, [], [0.4, 0.6]) for v in range(n_switches)]
    for v in range(n_nodes):
        parents = [u + n_switches for u in draw_parents(v, rng)]
        slopes, intercept = rng.uniform(-0.7, 0.7, len(parents)), rng.normal()
        if n_switches:
            parents, intercept = [*parents, v % n_switches], rng.normal(size=2)
        names = [f"column_{u}" for u in parents]
        nodes.append(GaussianNode(f"column_{v + n_switches}", names, intercept, slopes, 1.0))
    return BayesianNetwork.from_params(nodes)


def in_agrum(net):
    peer = gum.BayesNet()
    for name, node in net.nodes_.items():
        peer.add(name, len(node.states))
    for name, node in net.nodes_.items():
        for parent in reversed(node.parents):
            peer.addArc(parent, name)
        peer.cpt(name).fillWith(node.probabilities.ravel().tolist())
    return peer


def rows_of(net, n, rng):
    return {"X": net.sample(n, random_state=rng).to_numpy(float), "n_samples": n}


def named(X):
    return pd.DataFrame(X).add_prefix("column_") if isinstance(X, np.ndarray) else X


def fit_named(model, X, **_):
    return model.fit(named(X))


def agrum_learn(learn, _, X, **__):
    learner = gum.BNLearner(named(X).astype(int))
    learner.useSmoothingPrior(1e-6)
    return learn(learner)


agrum_parameters = partial(agrum_learn, lambda own: own.learnParameters(agrum_dag()))
agrum_climb = partial(agrum_learn, lambda own: own.useGreedyHillClimbing().useScoreBIC().learnBN())
agrum_pc = partial(agrum_learn, lambda own: own.usePC().learnBN())


@cache
def agrum_dag():
    return in_agrum(discrete(23)).dag()


def add_network(name, truth, without, peer=None, **calls):
    """`without` names the methods that refuse such a network, or some form of its rows."""
    Subject(
        name,
        lambda: type("Network", (BayesianNetwork,), dict.fromkeys(without))(truth().edges_),
        lambda n, rng: rows_of(truth(), n, rng),
        peer and object,
        ROWS,
        calls={"fit": fit_named, **calls},
        peer_calls={"fit": peer},
    )


def add_search(name, search, data, peer=None, **options):
    def fit(_, X, **__):
        return fit_named(BayesianNetwork(search(), random_state=0), X)

    calls = {"calls": {"fit": fit}, "peer_calls": {"fit": peer}}
    Subject(name, object, data, peer and object, **({"sizes": ROWS} | options), **calls)


def rows_from(truth, *shape):
    return lambda n, rng: rows_of(truth(*shape), n, rng)


def pairs_of_columns(n, rng):
    return rows_of(discrete(round(n**0.5)), 1_013, rng)


add_network(
    "BayesianNetwork",
    partial(discrete, 23),
    ["bdeu"],
    agrum_parameters,
    predict_proba_of_one=lambda model, X, **_: model.predict_proba(X, "column_0"),
)
add_network("BayesianNetwork/gaussian", partial(gaussian, 17), ["bdeu", "map", "predict_proba"])
add_network("BayesianNetwork/mixed", partial(gaussian, 11, 3), ["bdeu", "map"])
add_search("ChowLiu", network.ChowLiu, rows_from(discrete, 23))
for search, peer in [(network.HillClimb, agrum_climb), (network.PC, agrum_pc)]:
    name = search.__name__
    add_search(name, search, rows_from(discrete, 23), peer)
    add_search(f"{name}/gaussian", search, rows_from(gaussian, 17), forms=())
    add_search(f"{name}/wide", search, pairs_of_columns, peer, sizes=(49, 1_000, 10_000), forms=())


def labelled(n, rng):
    X = rows_of(discrete(23), n, rng)["X"]
    return {"X": X[:, 1:], "y": X[:, 0].astype(int)}


Subject("TreeAugmentedNaiveBayes", network.TreeAugmentedNaiveBayes, labelled, sizes=ROWS)


def one_case(net, rng):
    case = net.sample(1, random_state=rng).to_dict("records")[0]
    return {name: case[name] for name in list(case)[3::7]}


def question(n, rng):
    net = discrete(n)
    evidence, X = one_case(net, rng), net.sample(307, random_state=rng)
    return {"net": net, "peer": in_agrum(net), "evidence": evidence, "X": X}


def lazy(peer, evidence):
    engine = gum.LazyPropagation(peer)
    engine.setEvidence(evidence)
    return engine


def peer_marginals(_, peer, evidence, **__):
    engine = lazy(peer, evidence)
    return [engine.posterior(v) for v in peer.nodes()]


def peer_joint(_, peer, evidence, **__):
    engine = lazy(peer, evidence)
    engine.addJointTarget(set(PAIR))
    return engine.jointPosterior(set(PAIR))


def peer_draws(_, peer, **__):
    generator = gum.BNDatabaseGenerator(peer)
    generator.drawSamples(307)
    return generator.to_pandas(with_labels=False)


PAIR = ["column_1", "column_8"]
NODES = (11, 53, 530)
Subject(
    "BayesianNetwork/questions",
    object,
    question,
    object,
    NODES,
    forms=(),
    calls={
        "from_params": lambda _, net, **__: BayesianNetwork.from_params(net.nodes_.values()),
        "bdeu": lambda _, net, X, **__: net.bdeu(X),
        "query": lambda _, net, evidence, **__: net.query(evidence=evidence),
        "query_one": lambda _, net, evidence, **__: net.query(PAIR[0], evidence),
        "query_do": lambda _, net, evidence, **__: net.query(PAIR[1], evidence, {PAIR[0]: 0}),
        "joint": lambda _, net, evidence, **__: net.joint(PAIR, evidence),
        "map": lambda _, net, evidence, **__: net.map(evidence=evidence),
        "sample": lambda _, net, **__: net.sample(307),
        "sample_given": lambda _, net, evidence, **__: net.sample(307, evidence),
        "log_partition": lambda _, net, evidence, **__: JunctionTree(net).log_partition(evidence),
    },
    peer_calls={
        "from_params": lambda _, net, **__: in_agrum(net),
        "query": peer_marginals,
        "query_one": lambda _, peer, evidence, **__: lazy(peer, evidence).posterior(PAIR[0]),
        "joint": peer_joint,
        "map": lambda _, peer, evidence, **__: lazy(peer, evidence).mpe(),
        "sample": peer_draws,
        "log_partition": lambda _, peer, evidence, **__: lazy(peer, evidence).evidenceProbability(),
    },
)
Subject(
    "BayesianNetwork/gaussian questions",
    object,
    lambda n, rng: {"net": gaussian(n), "evidence": one_case(gaussian(n), rng)},
    sizes=(11, 101, 1_010),
    forms=(),
    calls={
        "query": lambda _, net, evidence: net.query(evidence=evidence),
        "sample_given": lambda _, net, evidence: net.sample(307, evidence),
    },
)


def cases(n, rng):
    net = discrete(41, 9)
    frame = net.sample(n, random_state=rng)
    gappy = frame.where(rng.random(frame.shape) < 0.45).drop(columns=PAIR[0])
    seen = [row.dropna().astype(int).to_dict() for _, row in gappy.iterrows()]
    return {"net": net, "peer": in_agrum(net), "gappy": gappy, "seen": seen}


def peer_rows(answer, _, peer, seen, **__):
    engine = gum.LazyPropagation(peer)
    engine.addTarget(PAIR[0])
    for evidence in seen:
        engine.setEvidence(evidence)
        answer(engine)


Subject(
    "BayesianNetwork/large tables",
    object,
    cases,
    object,
    (3, 23, 230),
    forms=(),
    calls={
        "predict_proba": lambda _, net, gappy, **__: net.predict_proba(gappy),
        "score_samples": lambda _, net, gappy, **__: net.score_samples(gappy),
        "predict": lambda _, net, gappy, **__: net.predict(gappy),
    },
    peer_calls={
        "predict_proba": partial(peer_rows, lambda engine: engine.posterior(PAIR[0])),
        "score_samples": partial(peer_rows, lambda engine: engine.evidenceProbability()),
    },
)


def ladder(n, rng):
    edges = [(v, v + step) for step in (1, 3) for v in range(n - step)]
    unary, tables = rng.normal(size=(n, 3)), rng.normal(size=(len(edges), 3, 3))
    parts = unary, np.array(edges), tables
    return {"parts": parts, "field": graph.FactorGraph.from_pairwise(*parts)}


def factor_by_factor(_, parts, **__):
    field = graph.FactorGraph(dict.fromkeys(range(len(parts[0])), 3))
    for edge, table in zip(parts[1].tolist(), parts[2]):
        field.add_factor(edge, table)
    return JunctionTree(field)


Subject(
    "JunctionTree",
    object,
    ladder,
    sizes=(13, 1_009, 10_090),
    forms=(),
    calls={
        "from_pairwise": lambda _, parts, **__: graph.FactorGraph.from_pairwise(*parts),
        "add_factor": factor_by_factor,
        "infer": lambda _, field, **__: JunctionTree(field).infer(),
        "map": lambda _, field, **__: JunctionTree(field).map(),
        "sample": lambda _, field, **__: JunctionTree(field).sample(37),
        "joint": lambda _, field, **__: JunctionTree(field).joint([2, 11]),
    },
)


def agrum_separated(_, dag, ends):
    peer = gum.DAG()
    peer.addNodes(len(dag))
    for arc in dag.edges:
        peer.addArc(*arc)
    return peer.dSeparation(*ends)


def arcs_of(n, rng):
    arcs = [(u, v) for v in range(n) for u in draw_parents(v, rng)]
    arcs = [arcs[i] for i in rng.permutation(len(arcs))]
    return {"dag": nx.DiGraph(arcs), "ends": (0, n - 1, set(range(3, n - 1, 7)))}


Subject(
    "structure",
    object,
    arcs_of,
    object,
    (13, 307, 3_070),
    forms=(),
    calls={
        "d_separated": lambda _, dag, ends: graph.d_separated(dag, *ends),
        "moralize": lambda _, dag, ends: graph.moralize(dag),
        "markov_blanket": lambda _, dag, ends: graph.markov_blanket(dag, 5),
        "equivalence_class": lambda _, dag, ends: graph.equivalence_class(dag),
    },
    peer_calls={
        "d_separated": agrum_separated,
        "moralize": lambda _, dag, ends: nx.moral_graph(dag),
    },
)

SLICE = [((0, -1), 0), ((1, -1), 1), (0, 1), (0, 2), (1, 3), (2, 4), (3, 4)]


def slices(length, n, rng):
    states = np.cumsum(rng.random((n, 2)) < 0.1, axis=0) % 3
    X = np.column_stack([states, states, states.sum(axis=1)]) + (rng.random((n, 5)) < 0.1)
    lengths = np.diff([*range(0, n, length or n), n])
    return {"X": X % 3.0, "lengths": lengths, "n_samples": n}


for name, length in [("DynamicBayesianNetwork", None), ("DynamicBayesianNetwork/short", 7)]:
    model = partial(network.DynamicBayesianNetwork, SLICE)
    Subject(name, model, partial(slices, length), sizes=ROWS, forms=("float32", "missing"))

TREE = [*(13 + np.arange(24) // 2), -1]  # of 13 leaves


def sites(n, rng):
    truth = network.TreeModel.from_params(TREE, branch_lengths=rng.uniform(0.02, 0.3, 25), kappa=3)
    letters = np.array([list(row) for row in truth.sample(n, random_state=rng).values()])
    return {"X": np.searchsorted(list("ACGT"), letters.T).astype(float), "n_samples": n}


Subject("TreeModel", partial(network.TreeModel, TREE), sites, sizes=ROWS)
