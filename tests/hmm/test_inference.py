import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import logsumexp

from pgmcore.exceptions import ImpossibleEvidenceError
from pgmcore.hmm import forward_backward, viterbi
from tests.oracles import distributions, log, log_space_chain, path_weights, seeds


@given(seeds, st.sampled_from([1, 30, 2000]), st.sampled_from([0, 0.5]), st.booleans())
def test_short_chains_agree_with_enumeration(seed, scale, zeros, per_step):
    rng = np.random.default_rng(seed)
    n, K = rng.integers(1, 6), rng.integers(1, 6)
    logs = np.where(rng.random((n, K)) < zeros / 3, -np.inf, scale * rng.normal(size=(n, K)))
    shape = (n - 1, K, K) if per_step else (K, K)
    model = logs, distributions(rng, K, zeros), distributions(rng, shape, zeros)
    paths, weights = path_weights(*model)
    if weights.max() == -np.inf:
        for function in (forward_backward, viterbi):
            with pytest.raises(ImpossibleEvidenceError):
                function(*model)
        return
    posterior, best = forward_backward(*model), viterbi(*model)
    shares, visits = np.exp(weights - logsumexp(weights)), np.eye(K)[paths]
    assert_allclose(posterior.log_likelihood, logsumexp(weights), rtol=1e-12, atol=1e-12)
    assert_allclose(posterior.smoothed, np.einsum("p,ptk->tk", shares, visits), atol=1e-10)
    pairs = np.einsum("p,pti,ptj->ij", shares, visits[:, :-1], visits[:, 1:])
    assert_allclose(posterior.transition_counts, pairs, atol=1e-10)
    assert_allclose(posterior.filtered[-1], posterior.smoothed[-1], atol=1e-12)
    assert_allclose(best.log_probability, weights.max(), rtol=1e-12, atol=1e-12)
    assert_allclose(weights[(paths == best.path).all(axis=1)], weights.max(), rtol=1e-12)


def transitions_of(kind, rng, K):
    if kind == "left to right":
        matrix = 0.95 * np.eye(K) + 0.05 * np.eye(K, k=1)
        return matrix / matrix.sum(axis=1, keepdims=True)
    leak = {"mixing": 0.5, "sticky": 1e-3, "tiny": 1e-120, "frozen": 0.0}[kind]
    return (1 - leak) * np.eye(K) + leak * distributions(rng, (K, K))


@pytest.mark.parametrize("kind", ["mixing", "sticky", "tiny", "frozen", "left to right"])
@pytest.mark.parametrize(
    ("K", "scale", "lengths"),
    [
        (2, 0.3, [9000]),
        (3, 3, [2500, 1, 40, 1300]),
        (4, 400, [30] * 40),
        (7, 1, list(range(1, 60))),
        (19, 5, [1500, 20]),
        (70, 2, [1300]),
    ],
)
def test_cut_and_ragged_sequences_agree_with_log_space(rng, kind, K, scale, lengths):
    logs = scale * rng.normal(size=(sum(lengths), K))
    start = np.eye(K)[0] if kind == "left to right" else distributions(rng, K)
    transitions = transitions_of(kind, rng, K)
    parts = np.split(logs, np.cumsum(lengths)[:-1])
    terms, filtered, smoothed, counts, tops = zip(
        *(log_space_chain(p, start, transitions) for p in parts)
    )
    posterior = forward_backward(logs, start, transitions, lengths=lengths)
    assert_allclose(posterior.log_likelihood, np.concatenate(terms).sum(), rtol=1e-11)
    assert_allclose(posterior.filtered, np.concatenate(filtered), atol=1e-9)
    assert_allclose(posterior.smoothed, np.concatenate(smoothed), atol=1e-9)
    assert_allclose(posterior.transition_counts, sum(counts), rtol=1e-8, atol=1e-8)

    best = viterbi(logs, start, transitions, lengths=lengths)
    weight = logs[np.arange(len(logs)), best.path].sum()
    for path in np.split(best.path, np.cumsum(lengths)[:-1]):
        weight += log(start[path[0]]) + log(transitions[path[:-1], path[1:]]).sum()
    assert_allclose([best.log_probability, weight], sum(tops), rtol=1e-11)


def test_per_step_transitions_follow_the_sequences(rng):
    logs, start, steps = (
        rng.normal(size=(7, 3)),
        distributions(rng, 3),
        distributions(rng, (5, 3, 3)),
    )
    together = forward_backward(logs, start, steps, lengths=[3, 4])
    apart = (
        forward_backward(logs[:3], start, steps[:2]),
        forward_backward(logs[3:], start, steps[2:]),
    )
    assert_allclose(together.smoothed, np.concatenate([part.smoothed for part in apart]))


def test_more_states_than_a_byte_holds(rng):
    logs = np.where(np.eye(300)[[299, 280, 3]] == 1, 0.0, -50)
    assert viterbi(logs, np.full(300, 1 / 300), distributions(rng, (300, 300))).path.tolist() == [
        299,
        280,
        3,
    ]


@pytest.mark.parametrize("function", [forward_backward, viterbi])
def test_the_first_impossible_row_of_a_long_sequence_is_named(function):
    logs = np.zeros((20_000, 2))
    logs[100, 0] = logs[15_000, 1] = -np.inf
    logs[19_000] = -np.inf
    with pytest.raises(ImpossibleEvidenceError, match="row 15000 "):
        function(logs, [0.5, 0.5], [[0.9, 0.1], [0, 1]])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[np.nan, 0]], [1, 0], np.eye(2)), r"log_likelihoods\[0, 0\] is nan"),
        (([[np.inf, 0]], [1, 0], np.eye(2)), r"log_likelihoods\[0, 0\] is inf"),
        ((np.empty((0, 2)), [1, 0], np.eye(2)), "log_likelihoods must have shape"),
        (([[0, 0]], [0.6, 0.6], np.eye(2)), "startprob must sum to 1"),
        (([[0, 0]], [1, 0], [[1, 0], [1.5, -0.5]]), r"transmat\[1, 1\] is -0.5"),
        ((np.zeros((4, 2)), [1, 0], [np.eye(2)] * 4), r"transmat must have shape \(3, 2, 2\)"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        forward_backward(*arguments)
