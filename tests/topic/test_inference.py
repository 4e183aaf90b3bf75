"""Both kinds of inference, against enumeration, a NumPy twin and scikit-learn."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.sparse import csr_array
from scipy.special import digamma, gammaln, logsumexp
from sklearn import decomposition

from pgmcore._kernels.topic_gibbs import TopicSampler
from pgmcore._threads import Workers
from pgmcore.topic import LatentDirichletAllocation, _gibbs


def log_polya(counts, prior):
    """The probability of sequences with these counts, along the last axis."""
    size = prior * counts.shape[-1]
    cells = (gammaln(counts + prior) - gammaln(prior)).sum(axis=-1)
    return cells + gammaln(size) - gammaln(size + counts.sum(axis=-1))


def every_assignment(X, K):
    """Counts of [assignment, document, topic] and of [assignment, topic, word]."""
    documents, words = (own.repeat(X[X > 0]) for own in X.nonzero())
    chosen = np.eye(K)[list(product(range(K), repeat=X.sum()))].swapaxes(1, 2)
    return (chosen @ np.eye(len(X))[documents]).swapaxes(1, 2), chosen @ np.eye(X.shape[1])[words]


@pytest.mark.parametrize(
    ("X", "K", "alpha", "eta"),
    [([[2, 1, 0], [0, 0, 0], [1, 1, 2]], 3, 0.4, 0.15), ([[3, 0], [2, 1]], 6, 1.5, 1.0)],
)
def test_gibbs_visits_states_as_enumeration_says(X, K, alpha, eta):
    by_document, by_topic = every_assignment(X := np.array(X), K)
    logs = log_polya(by_document, alpha).sum(axis=1) + log_polya(by_topic, eta).sum(axis=1)
    posterior = np.exp(logs - logsumexp(logs))
    chain = _gibbs.Chain(csr_array(X * 1.0), K, alpha, eta, np.random.default_rng(0))
    workers, draws = Workers(1), []
    for _ in range(15_000):
        chain.sweep(workers)
        draws.append([chain.log_joint(), *chain.word_counts()[0] ** 2])
    means = np.reshape(draws, (100, 150, -1)).mean(axis=1)
    expected = posterior @ np.column_stack([logs, by_topic[:, :, 0] ** 2])
    assert (abs(means.mean(axis=0) - expected) < 4 * means.std(axis=0) / 10).all()


def test_blocks_sample_as_one_chain_does(monkeypatch):
    rng = np.random.default_rng(0)
    X, means = csr_array(rng.poisson(0.7, (40, 30)) * 1.0), []
    for parts in (1, 4):
        monkeypatch.setattr(_gibbs, "count_parts", lambda *_, parts=parts: parts)
        chain, workers = _gibbs.Chain(X, 3, 1.0, 1.0, rng), Workers(1)
        draws = [chain.sweep(workers) or chain.log_joint() for _ in range(4100)]
        assert_allclose(chain.word_counts().sum(axis=1), X.sum(axis=0))
        means.append(np.reshape(draws[100:], (40, -1)).mean(axis=1))
    assert abs(np.diff(np.mean(means, axis=1))) < 4 * np.sqrt(np.var(means, axis=1).sum() / 40)


def test_sweeps_in_one_call_on_any_threads_are_those_made_singly(monkeypatch):
    monkeypatch.setattr(_gibbs, "count_parts", lambda *_: 4)
    X = csr_array(np.random.default_rng(0).poisson(2, (80, 60)) * 1.0)
    singly, together = (_gibbs.Chain(X, 5, 0.1, 0.1, np.random.default_rng(1)) for _ in range(2))
    for _ in range(40):
        singly.sweep(Workers(1))
    with Workers(3) as workers:
        together.sweep(workers, 40)
    assert (singly.word_counts() == together.word_counts()).all()


@pytest.mark.parametrize("tokens", [[0, 2], [-1, 0], [1, 0]])
def test_the_sampler_refuses_tokens_outside_their_part(tokens):
    edges = [np.array(own, dtype=np.intp) for own in ([0, 2], [0, 1, 1], [0, 1, 2])]
    with pytest.raises(ValueError, match="order of tokens"):
        TopicSampler(np.int32(tokens), *edges, 2, 1, 1, np.ones((2, 4, 16), np.uint64))


def mean_field(counts, log_topics, alpha, n_iter):
    """One document's gamma, expected counts and bound, in logarithms throughout."""
    gamma = np.ones(len(log_topics))
    for step in range(n_iter + 1):
        expected = digamma(gamma) - digamma(gamma.sum())
        norms = logsumexp(logs := expected[:, None] + log_topics, axis=0)
        shares = np.exp(logs - norms) * counts
        gamma = alpha + shares.sum(axis=1) if step < n_iter else gamma
    entropy = (alpha - gamma) @ expected + log_polya(gamma - alpha, alpha)
    return gamma, shares, counts @ norms + entropy


@settings(max_examples=20)
@given(
    st.integers(0, 99),
    st.sampled_from([1, 3, 8, 37]),
    st.sampled_from([1e-4, 0.02, 3.0]),
    st.sampled_from([1e-4, 1.0, 1e4]),
)
def test_a_variational_step_is_the_textbook_one(seed, K, alpha, unit):
    """Small counts and concentrations make products that only logarithms can hold."""
    rng = np.random.default_rng(seed)
    X = rng.poisson(1.0, (3, 19)) * np.where(np.arange(19) % 2, unit, 1)
    topics = 10 ** rng.uniform(-4, 1, (K, 19))
    model = LatentDirichletAllocation.from_params(
        topics, doc_topic_prior=alpha, max_doc_update_iter=4, mean_change_tol=0, learning_decay=0
    )
    logs = np.log(topics / topics.sum(axis=1, keepdims=True))
    gamma, _, bounds = zip(*(mean_field(row, logs, alpha, 4) for row in X))
    assert_allclose(model.transform(X, normalize=False), gamma, 1e-8)
    assert_allclose(model.score_samples(X), bounds, 1e-8)
    logs = digamma(topics) - digamma(topics.sum(axis=1, keepdims=True))
    shares = sum(mean_field(row, logs, alpha, 4)[1] for row in X)
    assert_allclose(model.partial_fit(X).components_, 1 / K + shares, 1e-7)


def test_the_score_is_a_close_lower_bound():
    X, topics = np.array([[3, 1, 0, 2]]), np.array([[0.6, 0.3, 0.05, 0.05], [0.1, 0.1, 0.3, 0.5]])
    by_document, by_topic = every_assignment(X, 2)
    exact = logsumexp(log_polya(by_document[:, 0], 5) + (by_topic * np.log(topics)).sum((1, 2)))
    model = LatentDirichletAllocation.from_params(topics, doc_topic_prior=5)
    assert exact - 0.2 < model.score(X) < exact
    assert model.perplexity(X) == pytest.approx(np.exp(-model.score(X) / 6))


def test_online_updates_and_the_objective_are_scikit_learns():
    X = np.random.default_rng(0).poisson(1.0, (20, 12))
    shared = {"doc_topic_prior": 1.0, "topic_word_prior": 0.3, "batch_size": 7}
    shared |= {"mean_change_tol": 1e-12, "max_doc_update_iter": 1000, "total_samples": 50}
    theirs = decomposition.LatentDirichletAllocation(3, max_iter=0, random_state=0, **shared).fit(X)
    ours = LatentDirichletAllocation.from_params(theirs.components_, **shared)
    assert_allclose(ours.partial_fit(X).components_, theirs.partial_fit(X).components_, 1e-6)

    ours = LatentDirichletAllocation(3, perp_tol=1e-9, random_state=0, **shared).fit(X)
    theirs.components_ = topics = ours.components_
    theirs.exp_dirichlet_component_ = np.exp(digamma(topics) - digamma(topics.sum(1))[:, None])
    assert ours.history_[-1] == pytest.approx(theirs.score(X), rel=1e-6)
    assert (np.diff(ours.history_[1:]) > -1e-9).all()
