"""One step of EM on a column of symbols, for each count of states with a kernel of its own."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from pgmcore.hmm import CategoricalHMM


def rabiner(start, moves, likelihoods):
    """One sequence's log-likelihood, posteriors and transition counts."""
    filtered, scales = likelihoods.copy(), np.empty(len(likelihoods))
    for t, row in enumerate(filtered):
        row *= filtered[t - 1] @ moves if t else start
        scales[t] = row.sum()
        row /= scales[t]
    betas, scaled = np.ones_like(filtered), likelihoods / scales[:, None]
    for t in range(len(betas) - 1, 0, -1):
        betas[t - 1] = moves @ (scaled[t] * betas[t])
    return np.log(scales).sum(), filtered * betas, moves * (filtered[:-1].T @ (scaled * betas)[1:])


@pytest.mark.parametrize("lengths", [[9001], [*range(40, 73)]], ids=["long", "many"])
@pytest.mark.parametrize("K", [2, 3, 4, 5])
def test_a_step_is_the_textbooks(rng, K, lengths):
    start, moves = rng.dirichlet(np.ones(K)), (np.eye(K) + rng.dirichlet(np.ones(K), K)) / 2
    table, codes = rng.dirichlet(np.ones(13), K), rng.integers(14, size=sum(lengths))
    likelihoods = np.vstack([table.T, np.ones(K)])[codes]  # 13 is missing
    parts = np.split(likelihoods, np.cumsum(lengths)[:-1])
    totals, smoothed, counts = zip(*(rabiner(start, moves, own) for own in parts))
    X, smoothed = np.where(codes < 13, codes, np.nan)[:, None], np.vstack(smoothed)
    model = CategoricalHMM.from_params(
        startprob=start, transmat=moves, emissionprob=table, alpha=0, max_iter=1, tol=0
    )
    assert_allclose(model.log_likelihood(X, lengths=lengths), sum(totals), rtol=1e-12)
    assert_allclose(model.predict_proba(X, lengths=lengths), smoothed, rtol=1e-9)
    model.fit(X, lengths=lengths)
    expected = sum(counts), smoothed.T @ (codes[:, None] == np.arange(13))
    for found, own in zip((model.transmat_, model.emissionprob_), expected):
        assert_allclose(found, own / own.sum(axis=1, keepdims=True), rtol=1e-9)
