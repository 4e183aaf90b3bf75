"""Undirected models, and the approximate engines."""

import tempfile
from functools import partial

import numpy as np
import sklearn.covariance
import sklearn.neural_network
from scipy import sparse

from benchmarks.wide.subject import Subject
from pgmcore import inference, mrf
from pgmcore.graph import FactorGraph

ROWS = (211, 1_901, 19_010)
WHOLE = ("float32", "fortran", "pandas", "polars")


def path(n):
    return np.column_stack([np.arange(n - 1), np.arange(1, n)])


def lattice(n):
    """The shape and the edges of a grid of about n sites."""
    height = round((0.7 * n) ** 0.5)
    sites = np.arange(height * (n // height)).reshape(height, -1)
    ends = [(sites[:-1], sites[1:]), (sites[:, :-1], sites[:, 1:])]
    return sites.shape, np.vstack([np.c_[a.ravel(), b.ravel()] for a, b in ends])


def walks(n, rng, width=13):
    X = rng.normal(size=(n, width))
    for column in range(1, width):
        X[:, column] += 0.6 * X[:, column - 1]
    return {"X": X, "n_samples": n}


def letters(n, rng, width=7, cuts=(0,)):
    return {"X": np.searchsorted(cuts, walks(n, rng, width)["X"]), "n_samples": n}


def wide(source):
    """The size is the number of columns."""
    return lambda n, rng: source(1_003, rng, width=n)


def seeded(kind, *arguments, **settings):
    return partial(kind, *arguments, random_state=0, **settings)


three_letters = partial(letters, cuts=(-0.5, 0.5))
features = [(path(7).tolist(), np.eye(3)), ((0, 2, 4), None)]
Subject("IsingModel", seeded(mrf.IsingModel), letters, sizes=ROWS)
Subject("PottsModel", seeded(mrf.PottsModel), three_letters, sizes=ROWS)
Subject("MarkovRandomField", seeded(mrf.MarkovRandomField), three_letters, sizes=ROWS)
Subject(
    "FeatureField",
    seeded(mrf.FeatureField, features),
    three_letters,
    sizes=ROWS,
    calls={"expected_features": lambda model, X, **_: model.expected_features(X)},
)
Subject(
    "IsingModel/dense",
    seeded(mrf.IsingModel),
    lambda n, rng: letters(n, rng, 37) | {"n_samples": n // 10},
    sizes=ROWS,
    forms=(),
)
Subject(
    "RestrictedBoltzmannMachine",
    seeded(mrf.RestrictedBoltzmannMachine),
    lambda n, rng: letters(n, rng, 37) | {"n_samples": n // 10},
    seeded(sklearn.neural_network.BernoulliRBM, 16),
    sizes=ROWS,
    forms=("float32", "pandas"),
)

lasso, their_lasso = (
    partial(kind, alpha=0.1) for kind in (mrf.GaussianMRF, sklearn.covariance.GraphicalLasso)
)
scoring = {"score": lambda model, X, **_: model.score(X)}
Subject("GaussianMRF", lasso, walks, their_lasso, peer_calls=scoring)
Subject("GaussianMRF/wide", lasso, wide(walks), their_lasso, (5, 31, 97), (), peer_calls=scoring)
Subject("GaussianMRF/path", partial(mrf.GaussianMRF, path(13)), walks, forms=("missing",))


def precision_of(n):
    shape, _ = lattice(n)
    lines = [sparse.diags_array([-1, 2.05, -1], offsets=[-1, 0, 1], shape=(m, m)) for m in shape]
    return sparse.kronsum(*lines)


def surfaces(n, rng):
    precision = precision_of(n)
    field = mrf.GaussianMRF.from_params(precision=precision)
    X = field.sample(3, random_state=rng)
    X[rng.random(X.shape) < 0.07] = np.nan
    return {"precision": precision, "field": field, "X": X}


Subject(
    "GaussianMRF/lattice",
    object,
    surfaces,
    sizes=ROWS,
    forms=(),
    calls={
        "variances_": lambda _, precision, **__: (
            mrf.GaussianMRF.from_params(precision=precision).variances_
        ),
        "condition": lambda _, field, **__: field.condition({7: 1.0}),
        "impute": lambda _, field, X, **__: field.impute(X, return_variance=True),
        "score_samples": lambda _, field, X, **__: field.score_samples(X),
        "sample": lambda _, field, **__: field.sample(3),
    },
)


def counts(n, rng):
    precision = precision_of(n)
    truth = mrf.LatentGaussianField.from_params(precision=precision, mean=1.5, scale=0.8)
    return {"X": truth.sample(random_state=rng), "precision": precision}


Subject(
    "LatentGaussianField",
    mrf.LatentGaussianField,
    counts,
    sizes=(53, 701, 7_010),
    forms=("float32", "pandas", "missing"),
    calls={"fit": lambda model, X, precision: model.set_params(precision=precision).fit(X)},
)


def tagged(n, rng, length=11):
    y = np.where(rng.random(n) < 0.7, np.arange(n) // 3 % 5, rng.integers(5, size=n))
    X = rng.normal(size=(5, 13))[y] + 2 * rng.normal(size=(n, 13))
    return {"X": X, "y": y, "lengths": np.diff([*range(0, n, length), n])}


def words(n, rng):
    data = tagged(n, rng)
    columns = (rng.zipf(1.3, (n, 7)) * 5 + data["y"][:, None] * (rng.random((n, 7)) < 0.3)) % 3_001
    X = sparse.csr_array((np.ones(7 * n), (np.arange(n).repeat(7), columns.ravel())), (n, 3_001))
    return data | {"X": X}


class CRFsuite:
    """With the same penalty and features. Its own form of the data is made once, and not timed."""

    def __init__(self):
        import pycrfsuite

        self.library, self.file, self.items = pycrfsuite, tempfile.NamedTemporaryFile(), []  # noqa: SIM115

    def read(self, X, lengths):
        if not self.items:
            X = sparse.lil_array(X)
            rows = [dict(zip(map(str, names), values)) for names, values in zip(X.rows, X.data)]
            parts = zip(lengths.cumsum(), lengths)
            self.items = [self.library.ItemSequence(rows[end - n : end]) for end, n in parts]
        return self.items

    def fit(self, X, y, lengths):
        every = {"feature.possible_states": True, "feature.possible_transitions": True}
        trainer = self.library.Trainer(params={"c2": 0.5, **every}, verbose=False)
        for items, tags in zip(self.read(X, lengths), np.split(y.astype(str), lengths.cumsum())):
            trainer.append(items, tags)
        trainer.train(self.file.name)
        self.tagger = self.library.Tagger()
        self.tagger.open(self.file.name)

    def predict(self, X, lengths):
        return [self.tagger.tag(items) for items in self.read(X, lengths)]


chain_crf = partial(mrf.LinearChainCRF, 1.0)
Subject("LinearChainCRF", chain_crf, tagged, CRFsuite, ROWS, WHOLE)
Subject("LinearChainCRF/sparse", chain_crf, words, CRFsuite, ROWS, ())
Subject("LinearChainCRF/short", chain_crf, partial(tagged, length=2), CRFsuite, ROWS, ())
Subject("LinearChainCRF/long", chain_crf, lambda n, rng: tagged(n, rng, n), CRFsuite, ROWS, ())


def linked(n, rng, small_graphs=False):
    (height, width), edges = lattice(n)
    data = tagged(height * width, rng, 7)
    if small_graphs:
        starts = np.arange(0, height * width - 7, 7)[:, None, None]
        edges = (starts + np.vstack([path(7), [0, 6]])).reshape(-1, 2)
    return {"X": data["X"], "y": data["y"], "edges": edges}


Subject("GraphCRF/grid", mrf.GraphCRF, linked, sizes=(19, 401, 4_010), forms=())
Subject(
    "GraphCRF/rings", mrf.GraphCRF, partial(linked, small_graphs=True), None, (53, 701, 7_010), ()
)


def picture(n, rng):
    shape, _ = lattice(n)
    rows, columns = np.indices(shape)
    labels = (rows // 9 + columns // 13) % 3
    return {"X": labels + rng.normal(0, 0.5, shape), "shape": shape}


Subject(
    "ImageSegmenter",
    seeded(mrf.ImageSegmenter, n_components=3),
    picture,
    sizes=ROWS,
    forms=("float32", "fortran", "missing"),
)


def faces(n, rng):
    X = rng.integers(-5, 6, (5, 2)) + rng.normal(size=(n, 5, 2))
    return {"X": X, "maps": rng.normal(size=(5, *lattice(n)[0])), "n_samples": n}


for kind in (mrf.StarModel, mrf.ConstellationModel):
    Subject(kind.__name__, kind, faces, forms=("float32", "fortran", "missing"))


def potts(n, rng, n_states=3):
    shape, _ = lattice(n)
    unary = rng.normal(size=(*shape, n_states))
    return {"unary": unary, "graph": mrf.grid(unary, 0.7)}


def tangle(n, rng):
    """A random graph, with a table of its own on each factor of three variables."""
    graph = FactorGraph.from_pairwise(rng.normal(size=(n, 3)), [], [])
    scopes = (rng.integers(n, size=(n, 1)) + rng.integers(1, n // 3, (n, 3)).cumsum(axis=1)) % n
    graph.add_factors(scopes, rng.normal(0, 0.3, (n, 3, 3, 3)))
    return {"graph": graph}


def query(kind, method):
    return lambda _, graph, **__: getattr(kind(graph), method)()


def engine(name, kind, methods, sources, sizes=(53, 701, 7_010)):
    """Each time includes making the engine."""
    calls = {method: query(kind, method) for method in methods.split()}
    for label, source in sources.items():
        Subject(f"{name}/{label}", object, source, sizes=sizes, forms=(), calls=calls)


grids = {"binary": partial(potts, n_states=2), "potts": potts}
graphs = grids | {"tangle": tangle}
Subject(
    "grid",
    object,
    potts,
    forms=(),
    calls={
        "plain": lambda _, unary, **__: mrf.grid(unary),
        "contrast": lambda _, unary, **__: mrf.grid(unary, image=unary, diagonal=True),
    },
)
for kind in (inference.BeliefPropagation, inference.TreeReweightedBP, inference.MeanField):
    engine(kind.__name__, kind, "infer map", graphs)
for schedule in ("parallel", "residual"):
    scheduled = partial(inference.BeliefPropagation, schedule=schedule)
    engine(f"BeliefPropagation/{schedule}", scheduled, "infer map", {"potts": potts})
for kind in (inference.GraphCut, inference.TRWS):
    engine(kind.__name__, kind, "map", grids, ROWS)
for kind, methods, sources in [
    (inference.Gibbs, "infer map sample", graphs),
    (inference.SwendsenWang, "infer map sample", {"potts": potts}),
    (inference.Wolff, "infer map sample", {"potts": potts}),
    (inference.ParallelTempering, "infer map sample ladder", {"binary": grids["binary"]}),
    (inference.AnnealedImportanceSampling, "infer map estimate", {"binary": grids["binary"]}),
]:
    engine(kind.__name__, seeded(kind), methods, sources, (19, 101, 1_010))
