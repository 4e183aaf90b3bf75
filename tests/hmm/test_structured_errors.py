"""Standard errors and best paths of the structured chains, against plain HMMs and closed forms."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import norm

from pgmcore.families import Poisson
from pgmcore.hmm import HMM, AutoregressiveHMM, CovariateHMM, GraphHMM, SemiMarkovHMM

RATES = Poisson.from_params([[2], [9]])
TRUTH = HMM.from_params(startprob=[1, 0], transmat=[[0.8, 0.2], [0.3, 0.7]], family=RATES)


def test_a_full_graph_has_a_plain_chains_errors():
    X = TRUTH.sample(300, random_state=0)[0]
    plain = HMM(Poisson(), 2, startprob_init=[1, 0], random_state=0).fit(X)
    arcs = np.array([(1, 1), (0, 0), (1, 0), (0, 1)])
    graph = GraphHMM.from_params(
        startprob=[1, 0], arcs=arcs, arcprob=plain.transmat_[*arcs.T], family=plain.family_
    )
    found, expected = graph.standard_errors(X), plain.standard_errors(X)
    assert_allclose(found["arcprob"], expected["transmat"][*arcs.T], rtol=1e-3)
    assert_allclose(found["rates"], expected["rates"], rtol=1e-3)


def test_known_segments_give_the_errors_of_poisson_means():
    truth = SemiMarkovHMM.from_params(
        startprob=[1, 0], transmat=[[0, 1], [1, 0]], duration_means=[4, 7], family=RATES
    )
    X, states = truth.sample(400, random_state=0)
    firsts = np.flatnonzero(np.diff(states, prepend=1))
    X, states = X[: firsts[-1] + 1], states[: firsts[-1] + 1]  # a last segment of 1 says nothing
    model = SemiMarkovHMM(Poisson(), 2, duration_type="poisson", max_duration=25)
    found = model.fit(X, labels=states).standard_errors(X, labels=states)
    counts = np.bincount(states[firsts[:-1]])
    assert_allclose(found["duration_means"] ** 2, (model.duration_means_ - 1) / counts, rtol=1e-2)
    rates = model.family_.rates_[:, 0]
    assert_allclose(found["rates"][:, 0] ** 2, rates / np.bincount(states), rtol=1e-2)
    assert not found["transmat"].any()


def test_known_states_give_the_errors_of_logistic_regressions(rng):
    truth = CovariateHMM.from_params(
        startprob=[1, 0],
        transition_intercepts=[[0, -1], [-1, 0]],
        transition_coefficients=[[[0], [1]], [[-1], [0]]],
        family=RATES,
    )
    X, states = truth.sample(rng.normal(size=(400, 1)), random_state=0)
    model = CovariateHMM(Poisson(), 2, covariates=[1], startprob_init=[1, 0]).fit(X, labels=states)
    found = model.standard_errors(X, labels=states)
    for k in range(2):
        heat = X[1:, 1:][states[:-1] == k]
        design, chances = np.hstack([heat**0, heat]), model.transmat_at(heat)[:, k]
        variances = np.linalg.inv(design.T * chances.prod(axis=1) @ design).diagonal()
        own = found["transition_intercepts"][k], found["transition_coefficients"][k, :, 0]
        assert_allclose(np.transpose(own)[1 - k] ** 2, variances, rtol=1e-2)
        assert not np.transpose(own)[k].any()


def test_known_regimes_give_the_errors_of_least_squares():
    truth = AutoregressiveHMM.from_params(
        transmat=TRUTH.transmat_, intercepts=[0, 3], coefficients=[0.5], covariances=1
    )
    y, regimes = truth.sample(300, random_state=0)
    model = AutoregressiveHMM(2, switching=["intercepts"]).fit(y, labels=regimes)
    found = model.standard_errors(y, labels=regimes)
    design = np.hstack([np.eye(2)[regimes[1:]], y[:-1]])
    errors = np.sqrt(model.covariances_[0, 0] * np.linalg.inv(design.T @ design).diagonal())
    assert_allclose(found["intercepts"][:, 0], errors[:2], rtol=1e-2)
    assert_allclose(found["coefficients"], np.full((2, 1, 1, 1), errors[2]), rtol=1e-2)


@pytest.mark.parametrize("level", ["means", "intercepts"])
def test_an_autoregressions_best_paths_are_those_of_enumeration(rng, level):
    levels, start, y = np.array([-1, 1]), np.array([0.3, 0.7]), rng.normal(size=5)
    model = AutoregressiveHMM.from_params(
        startprob=start,
        transmat=TRUTH.transmat_,
        coefficients=[0.4],
        covariances=1,
        **{level: levels},
    )
    paths = np.array(list(product(range(2), repeat=5)))
    lags = y[:-1] - (level == "means") * levels[paths[:, :-1]]
    steps = norm.logpdf(y[1:], levels[paths[:, 1:]] + 0.4 * lags)
    steps += np.log(TRUTH.transmat_[paths[:, :-1], paths[:, 1:]])
    totals = np.log(start[paths[:, 0]]) + steps.sum(axis=1)
    scores, found = zip(*model.best_paths(y[:, None], 40))
    assert_allclose(scores, np.sort(totals)[::-1])
    assert_array_equal(found, paths[np.argsort(-totals)])
