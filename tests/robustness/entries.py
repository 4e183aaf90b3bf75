"""The public entries, each with arguments that are good, and ways to spoil an argument."""

import inspect
from functools import partial

import numpy as np
from scipy import sparse, stats

from pgmcore import families, graph, hmm, inference, mcmc, mrf, network, priors, statespace
from tests.io.zoo import MODELS, Y, fitted

CHANGERS = ("fit", "partial_fit", "fit_predict", "fit_transform", "initialize")
HOOKS = ("draw", "update")  # what a family implements for models, which check the arguments
VALUES = {
    "None": None,
    "text": "text",
    "-1": -1,
    "0": 0,
    "2.5": 2.5,
    "2**62": 2**62,
    "2**70": 2**70,
    "nan": np.nan,
    "inf": np.inf,
    "[]": [],
    "[-1, 25]": [-1, 25],
    "[2**62] * 4": [2**62] * 4,
    "[None]": [None],
    "ragged": [[0], [0, 1]],
    "4-d": np.ones((2, 1, 2, 1)),
    "dict": {"nothing": 0},
}


def with_entry(array, value):
    array = array.astype(float if isinstance(value, float) else object)
    array.flat[array.size // 2] = value
    return array


SPOILERS = {
    "no rows": lambda a: a[:0],
    "one row": lambda a: a[:1],
    "no columns": lambda a: a[..., :0],
    "narrow": lambda a: a[..., :-1],
    "wide": lambda a: np.concatenate([a, a], axis=-1),
    "flat": np.ravel,
    "deep": lambda a: a[..., None],
    "0-d": lambda a: np.array(a.flat[0]),
    "read-only": lambda a: np.broadcast_to(a, a.shape),
    "strided": lambda a: np.repeat(a[::-1], 2, axis=-1)[::-1][..., ::2],
    "swapped bytes": lambda a: a.astype(a.dtype.newbyteorder()),
    "all nan": lambda a: np.full(a.shape, np.nan),
    "all zero": lambda a: np.zeros(a.shape),
} | {
    f"one {value!r}": partial(with_entry, value=value)
    for value in (np.nan, np.inf, -np.inf, -7.0, 1e18, 1e300, "text", None)
}


def spoil(good, how):
    if how in VALUES:
        return VALUES[how]
    spoiled = SPOILERS[how](np.asarray(good))
    if hasattr(good, "columns") and spoiled.shape[1:] == good.shape[1:]:
        return type(good)(spoiled, columns=good.columns).infer_objects()
    return spoiled


def ways_to_spoil(good):
    is_array = (
        hasattr(good, "shape")
        and np.ndim(good) > 0
        and 0 not in good.shape
        and not sparse.issparse(good)
    )
    return [*VALUES, *SPOILERS] if is_array else list(VALUES)


def parameters(function):
    found = inspect.signature(function).parameters.values()
    return [own for own in found if own.kind not in (own.VAR_POSITIONAL, own.VAR_KEYWORD)]


def required_arguments(name):
    """A good value for each required parameter of a model's methods."""
    model, X = fitted(name), MODELS[name][1]
    known = {"X": X, "y": Y, "n_steps": 2, "n_samples": 3, "n_paths": 2, "other": model}
    known |= {"weights": np.ones((24, 1)), "covariates": np.ones((3, 1)), "shape": (3, 2)}
    known |= {"maps": np.sin(np.arange(60.0)).reshape(3, 4, 5), "evidence": {0: 1.0}}
    known |= {"variables": ["a", "c"], "name": "a" if name == "BayesianNetwork" else "mood"}
    if hasattr(model, "inverse_transform"):
        known["Z"] = model.transform(X)
    return known


def methods(name):
    """Each public method of a fitted example, with good arguments."""
    model, known = fitted(name), required_arguments(name)
    for method in dir(type(model)):
        if method.startswith(("_", "get_", "set_")) or method in HOOKS:
            continue
        if inspect.isfunction(inspect.getattr_static(model, method)) and hasattr(model, method):
            own = parameters(getattr(model, method))
            good = {each.name: known[each.name] for each in own if each.default is each.empty}
            usual = {"random_state": 0} | ({"y": Y} if method in CHANGERS else {})
            yield method, good | {each.name: usual[each.name] for each in own if each.name in usual}


UNARY = np.sin(np.arange(12.0) ** 2).reshape(6, 2)
EDGES = np.array([[0, 1], [1, 2], [3, 4], [4, 5], [0, 3], [1, 4], [2, 5]])
LATTICE = graph.FactorGraph.from_pairwise(UNARY, EDGES, np.eye(2) / 2)
SWEEPS = {"n_sweeps": 20, "burn_in": 5, "random_state": 0}
ENGINES = {
    "AnnealedImportanceSampling": {"n_steps": 10, "n_chains": 4, "random_state": 0},
    "BeliefPropagation": {},
    "Gibbs": SWEEPS,
    "GraphCut": {},
    "JunctionTree": {},
    "MeanField": {"random_state": 0},
    "ParallelTempering": SWEEPS,
    "SwendsenWang": SWEEPS,
    "TRWS": {},
    "TreeReweightedBP": {},
    "Wolff": SWEEPS,
}


def queries(name):
    return ["map"] if name in ("GraphCut", "TRWS") else ["infer", "map"]


def ask_engine(name, query, evidence=None, **options):
    return getattr(getattr(inference, name)(**options), query)(evidence)


def from_pairwise(unary, edges, pairwise):
    return inference.JunctionTree(graph.FactorGraph.from_pairwise(unary, edges, pairwise)).infer()


def add_factor(variables, scope, values):
    factors = graph.FactorGraph(variables)
    factors.add_factor(scope, values)
    return inference.JunctionTree(factors).infer()


def query_nodes(name, states, parents, probabilities, evidence):
    nodes = [
        network.Node("a", 2, (), [0.5, 0.5]),
        network.Node(name, states, parents, probabilities),
    ]
    return network.BayesianNetwork.from_params(nodes).query(evidence=evidence)


def stream(name, X, n_steps):
    rows = fitted(name).stream()
    return rows.update(X), rows.forecast(n_steps)


def filter_particles(X, n_particles, resample_below):
    return (
        statespace.ParticleFilter(
            lambda n, rng: rng.normal(size=(n, 1)),
            lambda particles, rng: rng.normal(particles),
            lambda particles, row: -abs(particles[:, 0] - row[0]),
            n_particles,
            resample_below,
        )
        .filter(X, random_state=0)
        .means
    )


def fit_with_prior(family, prior, **arguments):
    return family(prior=prior(**arguments)).fit(1 * (UNARY > 0)).score_samples(1 * (UNARY > 0))


def bell(x):
    return -0.5 * np.sum(x**2, axis=-1)


CHAIN = {
    "log_likelihoods": UNARY,
    "startprob": np.array([0.4, 0.6]),
    "transmat": np.array([[0.9, 0.1], [0.2, 0.8]]),
    "lengths": np.array([2, 4]),
}
ARCS = [("a", "b"), ("c", "b")]
SEPARATION = {"graph": ARCS, "first": "a", "second": "c", "given": ["b"]}
PROPOSAL = {
    "log_density": bell,
    "proposal": stats.multivariate_normal([0, 0]),
    "n_draws": 30,
    "random_state": 0,
}
FUNCTIONS = {
    "forward_backward": (hmm.forward_backward, CHAIN),
    "viterbi": (hmm.viterbi, CHAIN),
    "from_pairwise": (from_pairwise, {"unary": UNARY, "edges": EDGES, "pairwise": np.eye(2)}),
    "grid": (mrf.grid, {"unary": UNARY.reshape(2, 3, 2), "image": UNARY[:, 0].reshape(2, 3)}),
    "d_separated": (graph.d_separated, SEPARATION),
    "separated": (graph.separated, SEPARATION),
    "markov_blanket": (graph.markov_blanket, {"graph": ARCS, "node": "a"}),
    "moralize": (graph.moralize, {"graph": ARCS}),
    "equivalence_class": (graph.equivalence_class, {"graph": ARCS}),
    "to_networkx": (graph.to_networkx, {"graph": ARCS}),
    "from_networkx": (graph.from_networkx, {"graph": graph.to_networkx(ARCS)}),
    "sample": (
        mcmc.sample,
        {"log_density": bell, "start": np.zeros(2), "n_draws": 8, "warmup": 8, "random_state": 0},
    ),
    "importance_sample": (mcmc.importance_sample, PROPOSAL),
    "rejection_sample": (
        mcmc.rejection_sample,
        PROPOSAL | {"log_bound": 2.0, "max_proposals": 500},
    ),
    "choose": (families.choose, {"X": UNARY}),
    "compare": (
        families.compare,
        {"hypotheses": {"a": families.Gaussian(prior=priors.NormalInverseWishart())}, "X": UNARY},
    ),
    "Table": (graph.Table, {"states": {"a": [0, 1], "b": [0, 1]}, "values": np.eye(2)}),
    "add_factor": (
        add_factor,
        {"variables": {"a": 2, "b": 2}, "scope": ["a", "b"], "values": np.eye(2)},
    ),
    "Node": (
        query_nodes,
        {
            "name": "b",
            "states": 2,
            "parents": ["a"],
            "probabilities": np.eye(2),
            "evidence": {"b": 1},
        },
    ),
    "ParticleFilter": (filter_particles, {"X": UNARY, "n_particles": 20, "resample_below": 0.5}),
    "Stream": (partial(stream, "GaussianHMM"), {"X": UNARY, "n_steps": 2}),
    "KalmanStream": (partial(stream, "LocalLevel"), {"X": UNARY, "n_steps": 2}),
    "priors.Beta": (
        partial(fit_with_prior, families.Bernoulli, priors.Beta),
        {"successes": np.ones(2), "failures": 2},
    ),
    "Dirichlet": (
        partial(fit_with_prior, families.Categorical, priors.Dirichlet),
        {"concentration": np.ones(2)},
    ),
    "priors.Gamma": (
        partial(fit_with_prior, families.Poisson, priors.Gamma),
        {"shape": np.ones(2), "rate": 1},
    ),
    "NormalInverseWishart": (
        partial(fit_with_prior, families.Gaussian, priors.NormalInverseWishart),
        {"mean": np.zeros(2), "mean_precision": 1, "degrees_of_freedom": 4, "scale": np.eye(2)},
    ),
}
