import itertools

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp, softmax
from sklearn import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from pgmcore import io
from pgmcore.exceptions import ApproximationWarning, ImpossibleEvidenceError
from pgmcore.inference import BeliefPropagation, Gibbs
from pgmcore.mrf import GraphCRF, LinearChainCRF

LOOPS = np.array([(0, 1), (1, 2), (2, 0), (2, 3), (4, 3), (1, 4)])


def enumerated(model, X, edges=None, edge_features=None):
    """Every labelling of one sequence or graph, and its log-probability."""
    n, scores = len(X), X @ model.coef_.T + model.intercept_
    paths = np.array(list(itertools.product(range(len(model.classes_)), repeat=n)))
    logs = scores[np.arange(n), paths].sum(axis=1)
    if edges is None:
        logs += model.start_[paths[:, 0]] + model.transitions_[paths[:, :-1], paths[:, 1:]].sum(1)
    else:
        for (a, b), z in zip(edges, edge_features):
            table = model.pairwise_ + np.tensordot(z, model.edge_coef_, 1)
            logs += ((table + table.T) / 2 if model.symmetric else table)[paths[:, a], paths[:, b]]
    return paths, logs - logsumexp(logs)


def marginals(paths, logs):
    return np.einsum("p,pnk->nk", np.exp(logs), np.eye(paths.max() + 1)[paths])


def log_probability(paths, logs, labels):
    labels = np.array(labels, dtype=float)
    return logsumexp(logs[((paths == labels) | np.isnan(labels)).all(axis=1)])


def random_chain(rng, K=3, D=2, scale=1.0):
    shapes = {"coef": (K, D), "transitions": (K, K), "intercept": K, "start": K}
    return LinearChainCRF.from_params(**{n: scale * rng.normal(size=s) for n, s in shapes.items()})


def random_graph(rng, K=3, scale=1.0):
    shapes = {"coef": (K, 2), "pairwise": (K, K), "intercept": K, "edge_coef": (2, K, K)}
    return GraphCRF.from_params(**{n: scale * rng.normal(size=s) for n, s in shapes.items()})


def tagged(n=40, length=4, D=2):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, length, D)) * (rng.random((n, length, D)) < 0.7)
    return X, random_chain(rng, D=D).sample(X, random_state=0).reshape(n, length)


def assert_optimal(model, names, log_likelihood):
    """By finite differences, the likelihood's gradient is a subgradient of the penalty."""
    l1, l2 = model.alpha * model.l1_ratio, model.alpha * (1 - model.l1_ratio)
    for name in names:
        weights = getattr(model, name)
        for index in np.ndindex(weights.shape):
            own, values = weights[index], []
            for step in (1e-5, -1e-5, 0):
                weights[index] = own + step
                values += [log_likelihood()] if step else []
            slope = (values[0] - values[1]) / 2e-5
            if name == "intercept_":
                assert abs(slope) < 1e-5
            elif own == 0:
                assert abs(slope) < l1 + 1e-5
            else:
                assert slope == pytest.approx(l2 * own + l1 * np.sign(own), abs=1e-5)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(0, 999), st.integers(1, 4), st.sampled_from([1, 100]), st.booleans())
def test_a_chain_agrees_with_enumeration(seed, K, scale, sparse):
    rng = np.random.default_rng(seed)
    model, lengths = random_chain(rng, K, scale=scale), rng.integers(1, 5, size=rng.integers(1, 20))
    parts = [rng.normal(size=(n, 2)) * rng.choice([0, 1, 10], (n, 2)) for n in lengths]
    truths = [enumerated(model, own) for own in parts]
    y = [[rng.integers(K) if rng.random() < 0.7 else None for _ in own] for own in parts]
    X = list(map(scipy.sparse.csr_array, parts)) if sparse else parts
    expected = np.vstack([marginals(*own) for own in truths])
    assert_allclose(model.predict_proba(X), expected, atol=1e-10)
    for (paths, logs), best in zip(truths, np.split(model.predict(X), lengths.cumsum())):
        assert log_probability(paths, logs, best) == pytest.approx(logs.max())
    total = sum(log_probability(*own, labels) for own, labels in zip(truths, y))
    assert model.log_likelihood(X, y) == pytest.approx(total, abs=1e-9)


@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.integers(0, 999), st.integers(1, 3), st.sampled_from([1, 300]), st.booleans())
def test_a_graph_agrees_with_enumeration(seed, K, scale, symmetric):
    rng = np.random.default_rng(seed)
    model = random_graph(rng, K, scale).set_params(symmetric=symmetric)
    X, edges = rng.normal(size=(5, 2)), LOOPS[rng.random(6) < 0.8]
    layout = {"edges": edges, "edge_features": rng.normal(size=(len(edges), 2))}
    paths, logs = enumerated(model, X, **layout)
    assert_allclose(model.predict_proba(X, **layout), marginals(paths, logs), atol=1e-10)
    assert_array_equal(model.predict(X, **layout), paths[logs.argmax()])
    y = [0, None, K - 1, 0, None]
    expected = log_probability(paths, logs, y)
    assert model.log_likelihood(X, y, **layout) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(
    ("l1_ratio", "sparse", "gaps"), [(0, False, False), (1, True, False), (0.5, True, True)]
)
def test_a_chains_fit_is_optimal(l1_ratio, sparse, gaps):
    (X, y), weights = tagged(12), np.arange(12) % 3 * 0.7
    y = np.where(gaps & (X[..., 0] > 0.5), np.nan, y)
    given = list(map(scipy.sparse.csr_array, X)) if sparse else X
    model = LinearChainCRF(0.8, l1_ratio=l1_ratio, tol=1e-8).fit(given, y, sample_weight=weights)
    assert (model.transitions_ == 0).any() == (l1_ratio > 0)
    assert (np.diff(model.history_) > -1e-10).all()

    def total():
        return model.log_likelihood(X, y, sample_weight=weights)

    assert total() == pytest.approx(
        weights @ [log_probability(*enumerated(model, x), own) for x, own in zip(X, y)]
    )
    assert_optimal(model, ["coef_", "intercept_", "start_", "transitions_"], total)


@pytest.mark.parametrize(("symmetric", "gaps"), [(True, False), (False, True)])
def test_a_graphs_fit_is_optimal(tmp_path, symmetric, gaps):
    (X, y), rng = tagged(6, 5), np.random.default_rng(1)
    y = np.where(gaps & (X[..., 0] > 0.5), np.nan, y % 2)
    layout = {"edges": LOOPS, "edge_features": rng.normal(size=(6, 6, 1))}
    layout["sample_weight"] = [1, 2, 1, 0, 2, 1]
    model = GraphCRF(0.5, l1_ratio=0.2, symmetric=symmetric, tol=1e-8).fit(X, y, **layout)
    assert model.exact_ and np.allclose(model.edge_coef_, model.edge_coef_.mT) == symmetric
    names = ["coef_", "intercept_", "pairwise_", "edge_coef_"]
    assert_optimal(model, names, lambda: model.log_likelihood(X, y, **layout))
    io.save(model, tmp_path / "model")
    loaded = io.load(tmp_path / "model")
    assert loaded.log_likelihood(X, y, **layout) == model.log_likelihood(X, y, **layout)


@pytest.mark.parametrize("engine", [None, BeliefPropagation])
def test_a_graph_that_is_a_chain(engine):
    X, y = tagged()
    chain = LinearChainCRF(fixed="start", tol=1e-8).fit(X, y)
    graph = GraphCRF(symmetric=False, engine=engine, tol=1e-8)
    graph.fit(X, y, edges=[(0, 1), (1, 2), (2, 3)])
    assert_allclose(graph.pairwise_, chain.transitions_, atol=1e-6)
    assert_allclose(graph.coef_, chain.coef_, atol=1e-6)


@pytest.mark.parametrize("kind", [LinearChainCRF, GraphCRF])
def test_unlinked_rows_are_logistic_regression(kind):
    X, y = tagged(60, 1)
    weights = 1 + np.arange(60) % 3
    peer = LogisticRegression(C=0.5, tol=1e-12, solver="newton-cg").fit(X[:, 0], y[:, 0], weights)
    model = kind(2.0, tol=1e-9).fit(X, y.tolist(), sample_weight=weights)
    assert_allclose(model.predict_proba(X), peer.predict_proba(X[:, 0]), atol=1e-7)


def test_a_rows_weight_counts_its_label():
    X, y = tagged(1, 8)
    y, weights = y.ravel() % 2, np.array([1, 3, 3, 0, 1, 3, 1, 1])
    model = LinearChainCRF(tol=1e-8, alpha=1.0).fit(X, y, sample_weight=weights)
    levels = [np.where(weights >= least, y, np.nan) for least in (1, 2, 3)]
    twin = LinearChainCRF(tol=1e-8, alpha=1.0).fit(np.vstack([X] * 3), levels)
    assert_allclose(model.transitions_, twin.transitions_, atol=1e-6)


def test_every_way_to_give_the_data():
    X, y = tagged()
    names, rows = np.array(list("abc"))[y], X.reshape(-1, 2)
    mixed = np.arange(160).reshape(40, 4).T.ravel()
    ids, frame = mixed // 4, pd.DataFrame(rows[mixed], columns=["u", "v"])
    model = LinearChainCRF(tol=1e-9)
    expected, best = model.fit(list(X), names.tolist()).predict_proba(X), model.predict(X)
    model.fit(scipy.sparse.coo_matrix(rows), names.ravel(), lengths=[4] * 40)
    assert_allclose(model.predict_proba(X), expected, atol=1e-7)
    model.fit(frame, pd.Series(names.ravel()[mixed]), sequence_ids=ids)
    assert_allclose(model.predict_proba(frame, sequence_ids=ids), expected[mixed], atol=1e-7)
    assert model.score(frame, best[mixed], sequence_ids=ids) == 1
    with pytest.raises(ValueError, match="sequence_ids reached fit"):
        model.score(frame, best)
    assert cross_val_score(LinearChainCRF(), list(X), names.tolist(), cv=2).min() > 0.5


def test_units_and_origins_do_not_matter():
    X, y = tagged()
    moved = X * [1e-9, 1e7] + [3e-6, -1e10]
    first, second = (LinearChainCRF(l1_ratio=0.5, tol=1e-9).fit(own, y) for own in (X, moved))
    assert_allclose(second.predict_proba(moved), first.predict_proba(X), atol=1e-7)
    flags = X > 0
    first, second = (LinearChainCRF(alpha, tol=1e-9).fit(flags, y) for alpha in ("auto", 1))
    assert_allclose(first.coef_, second.coef_, atol=1e-7)


@pytest.mark.parametrize("K", [3, 40])
@pytest.mark.parametrize("form", [np.array, scipy.sparse.csr_array])
def test_forbidden_steps(K, form):
    y = np.arange(6 * K) // 2 % K
    X = form(np.random.default_rng(0).normal(size=(6 * K, 2)))
    allowed = np.where(np.eye(K) + np.roll(np.eye(K), 1, axis=1), 0, -np.inf)
    model = LinearChainCRF(1.0, transitions_init=allowed, tol=1e-3).fit(X, y)
    assert_array_equal(np.isinf(model.transitions_), np.isinf(allowed))
    assert set(np.diff(model.predict(X)) % K) <= {0, 1}
    first = enumerated(model, scipy.sparse.csr_array(X)[:2].toarray())
    assert model.log_likelihood(X[:2], [0, 1]) == pytest.approx(log_probability(*first, [0, 1]))
    y[2] = 2
    assert model.log_likelihood(X, y) == -np.inf
    with pytest.raises(ImpossibleEvidenceError, match="row 2"):
        model.fit(X, y)


def test_threads_and_cuts_change_nothing():
    rng = np.random.default_rng(0)
    X = scipy.sparse.random_array((6000, 60000), density=5e-5, rng=rng, format="csr")
    y = rng.integers(3, size=2000).repeat(3)
    one, two = (LinearChainCRF(1.0, max_iter=8, tol=0, n_jobs=n).fit(X, y) for n in (1, 2))
    assert_array_equal(one.coef_, two.coef_)
    scores = X @ one.coef_.T + one.intercept_
    forward = one.start_ + scores[0]
    for row in scores[1:]:
        forward = np.logaddexp.reduce(forward[:, None] + one.transitions_) + row
    path = one.start_[y[0]] + one.transitions_[y[:-1], y[1:]].sum() + scores[range(6000), y].sum()
    penalty = sum((own**2).sum() for own in (one.coef_, one.start_, one.transitions_)) / 2
    assert one.n_iter_ == 8
    assert one.history_[-1] == pytest.approx(path - logsumexp(forward) - penalty, rel=1e-10)


@pytest.mark.parametrize("chain", [True, False])
def test_samples_follow_the_joint_distribution(chain):
    rng, n = np.random.default_rng(0), 2000
    model, X = (random_chain if chain else random_graph)(rng, 2, scale=0.4), rng.normal(size=(3, 2))
    layout = {} if chain else {"edges": LOOPS[:3], "edge_features": rng.normal(size=(3, 2))}
    draws = model.sample(np.tile(X, (n, 1, 1)), random_state=0, **layout).reshape(n, 3)
    p = softmax(enumerated(model, X, **layout)[1])
    errors = np.bincount(draws @ [4, 2, 1], minlength=8) / n - p
    assert (abs(errors) < 4 * np.sqrt(p * (1 - p) / n)).all()


def test_an_approximation_is_announced():
    rng, grid = np.random.default_rng(0), np.arange(900).reshape(30, 30)
    edges = np.vstack([np.c_[g[:-1].ravel(), g[1:].ravel()] for g in (grid, grid.T)])
    truth = GraphCRF.from_params(coef=[[0], [2]], pairwise=0.4 * np.eye(2))
    X = rng.normal(size=(900, 1))
    with pytest.warns(ApproximationWarning, match="sample"):
        y = truth.sample(X, edges=edges, random_state=0)
    with pytest.warns(ApproximationWarning, match="likelihood"):
        model = GraphCRF(0.1).fit(X, y, edges=edges)
    assert model.converged_ and not model.exact_
    # The standard errors are about 0.07 and 0.15.
    assert (model.pairwise_ * [[1, -1], [-1, 1]]).sum() / 2 == pytest.approx(0.4, abs=0.21)
    assert np.diff(model.coef_[:, 0]) == pytest.approx(2, abs=0.45)
    for query in (model.predict, model.predict_proba):
        with pytest.warns(ApproximationWarning):
            query(X, edges=edges)


def test_the_cap_is_not_convergence():
    with pytest.warns(ConvergenceWarning, match="2 iterations"):
        assert not LinearChainCRF(max_iter=2).fit(*tagged()).converged_


def test_separable_data_without_a_penalty():
    y = np.arange(30) % 3
    model = LinearChainCRF(0, tol=0, max_iter=200).fit(np.eye(3)[y], y)
    assert_allclose(model.predict_proba(np.eye(3)[y]), np.eye(3)[y], atol=1e-9)


@pytest.mark.parametrize(
    ("kind", "settings", "arguments", "message"),
    [
        (LinearChainCRF, {"alpha": -1}, {}, "alpha"),
        (LinearChainCRF, {"l1_ratio": 1.1}, {}, "l1_ratio"),
        (LinearChainCRF, {"fixed": ["pairwise"]}, {}, "fixed"),
        (LinearChainCRF, {"coef_init": np.zeros((2, 2))}, {}, r"coef_init .* \(3, 2\)"),
        (LinearChainCRF, {"start_init": [0, -800, 0]}, {}, r"start_init\[1\] is -800"),
        (LinearChainCRF, {}, {"X": np.full((2, 20, 2), np.nan)}, "NaN: column 0"),
        (LinearChainCRF, {}, {"y": [[0] * 20, [1] * 19]}, r"y\[1\] must hold 20"),
        (LinearChainCRF, {}, {"sample_weight": [1, 2, 3]}, "sample_weight"),
        (GraphCRF, {}, {"edges": [(0, 20)]}, r"edges\[0\] must be from 0 to 19"),
        (GraphCRF, {}, {"edges": [(0, 1), (2, 2)]}, r"\[1\] joins a node to itself"),
        (GraphCRF, {}, {"edges": [LOOPS] * 3}, "3 graphs"),
        (GraphCRF, {}, {"edges": LOOPS, "edge_features": np.ones((5, 1))}, "edge_features"),
        (GraphCRF, {"engine": Gibbs}, {"edges": LOOPS}, "needs log Z"),
        (GraphCRF, {"engine": "exact"}, {}, "engine"),
    ],
)
def test_bad_input_leaves_the_model(kind, settings, arguments, message):
    X, y = tagged(2, 20)
    model = kind().fit(X, y)
    before = model.coef_.copy()
    with pytest.raises(ValueError, match=message):
        model.set_params(**settings).fit(**{"X": X, "y": y, **arguments})
    assert_array_equal(model.coef_, before)


def test_queries_and_assignments_are_checked():
    model, X = random_graph(np.random.default_rng(0)), np.zeros((5, 2))
    with pytest.raises(ValueError, match="needs edges"):
        model.predict(X)
    with pytest.raises(ValueError, match="2 columns"):
        model.predict(X, edges=LOOPS)
    with pytest.raises(ValueError, match="coef_ must be finite"):
        model.coef_ = np.full((3, 2), np.nan)
    with pytest.raises(ValueError, match="not one of the classes"):
        model.log_likelihood(X, [7] * 5, edges=[])
    assert_allclose(model.predict_proba(X, edges=[])[0], softmax(model.intercept_))
    with pytest.raises(ValueError, match="more than 32 values"):
        LinearChainCRF().fit(*tagged(1, 40), sample_weight=np.arange(40))


def expected_failures(estimator):
    checks = [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")]
    checks += ["check_methods_sample_order_invariance", "check_methods_subset_invariance"]
    reason = "It shuffles or splits the rows, which makes other sequences."
    return dict.fromkeys(checks if isinstance(estimator, LinearChainCRF) else [], reason)


@parametrize_with_checks(
    [LinearChainCRF(), GraphCRF(tol=1e-10)], expected_failed_checks=expected_failures
)
def test_scikit_learn_checks(estimator, check):
    if (
        getattr(check, "func", check).__name__ == "check_classifiers_train"
    ):  # it wants the argmax of predict_proba
        estimator = clone(estimator).set_params(decoding="marginal")
    check(estimator)


@pytest.mark.parametrize("K", [2, 7, 17, 31, 40])
def test_sparse_rows_give_the_fit_of_dense_rows_for_any_number_of_classes(K):
    rng = np.random.default_rng(K)
    X, y = rng.normal(size=(150, 30)) * (rng.random((150, 30)) < rng.random((150, 1))), range(150)
    dense, sparse = (
        LinearChainCRF(1.0, fixed=["intercept"], max_iter=3, tol=0).fit(
            own, np.mod(y, K), lengths=[2, 3, 5] * 15
        )
        for own in (X, scipy.sparse.csr_array(X))
    )
    assert_allclose(sparse.coef_, dense.coef_, atol=1e-6)


def test_a_fit_reports_on_its_last_inference(rng):
    limits = iter([1, 1])

    def engine(graph):
        return BeliefPropagation(graph, max_iter=next(limits, 200))

    X, y = rng.normal(size=(10, 3, 1)), rng.integers(2, size=(10, 3))
    with pytest.warns(ApproximationWarning, match=r"was not exact\. "):
        GraphCRF(engine=engine).fit(X, y, edges=[(0, 1), (1, 2), (2, 0)])


@pytest.mark.parametrize("settings", [{}, {"alpha": 0.3, "l1_ratio": 0.5}])
def test_equal_sparse_columns_are_fitted_as_dense_ones_are(settings):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(120, 3)) * (rng.random((120, 3)) < 0.5)
    y = (X[:, :2] + rng.normal(size=(120, 2)) > 0).sum(axis=1)
    X = np.column_stack([X[:, [0, 1, 0, 2, 0, 1]], X[::-1, 0], np.zeros((120, 2))])
    dense, sparse = (
        LinearChainCRF(tol=1e-9, **settings).fit(own, y, lengths=[4] * 30)
        for own in (X, scipy.sparse.csr_array(X))
    )
    assert_allclose(sparse.coef_, dense.coef_, atol=1e-6)
    assert_allclose(sparse.history_[-1], dense.history_[-1], rtol=1e-10)
