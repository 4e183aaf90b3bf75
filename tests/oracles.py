"""Slow, plain answers to test the kernels against, and data that several tests share."""

from itertools import product

import numpy as np
from hypothesis import strategies as st
from scipy.special import logsumexp

from pgmcore.graph import FactorGraph

seeds = st.integers(0, 2**32)


def log(p):
    with np.errstate(divide="ignore"):
        return np.log(p)


def distributions(rng, shape, zeros=0.0):
    """Random distributions along the last axis, with about this share of zeros."""
    p = rng.random(shape) + 0.05
    p[(rng.random(shape) < zeros) & (p < p.max(axis=-1, keepdims=True))] = 0
    return p / p.sum(axis=-1, keepdims=True)


def path_weights(logs, start, transitions):
    """Every path of one sequence, and its log-probability with the data."""
    n, K = logs.shape
    paths = np.array(list(product(range(K), repeat=n)))
    steps = log(np.broadcast_to(transitions, (n - 1, K, K)))
    moves = steps[np.arange(n - 1), paths[:, :-1], paths[:, 1:]].sum(axis=1)
    return paths, log(start)[paths[:, 0]] + logs[np.arange(n), paths].sum(axis=1) + moves


def log_space_chain(logs, start, transitions):
    """Row log-likelihoods, filtered, smoothed, transition counts and the best path's weight."""
    steps, n = log(transitions), len(logs)
    alphas, betas, terms = np.empty_like(logs), np.zeros_like(logs), np.empty(n)
    predicted = best = log(start)
    for t in range(n):
        terms[t] = np.logaddexp.reduce(predicted + logs[t])
        alphas[t] = predicted + logs[t] - terms[t]
        predicted = np.logaddexp.reduce(alphas[t][:, None] + steps)
        top = (best + logs[t]).max()
        best = ((best + logs[t])[:, None] + steps).max(axis=0)
    counts = np.zeros_like(steps)
    for t in range(n - 1, 0, -1):
        pairs = steps + logs[t] + betas[t] - terms[t]
        betas[t - 1] = np.logaddexp.reduce(pairs, axis=1)
        counts += np.exp(alphas[t - 1][:, None] + pairs)
    return terms, np.exp(alphas), np.exp(alphas + betas), counts, top


class Enumerated:
    """A factor graph beside its full table of log-weights."""

    def __init__(self, sizes, factors):
        self.graph, self.logs = FactorGraph(sizes), np.zeros(sizes)
        states = np.indices(sizes)
        for scope, table in factors:
            self.graph.add_factor(scope, table)
            self.logs = self.logs + np.asarray(table)[tuple(states[list(scope)])]

    def given(self, evidence):
        states, logs = np.indices(self.logs.shape), self.logs
        for v, value in evidence.items():
            likelihood = np.arange(logs.shape[v]) == value if np.isscalar(value) else value
            logs = logs + log(np.asarray(likelihood, dtype=float))[states[v]]
        return logs

    def marginals(self, evidence):
        logs = self.given(evidence)
        joint = np.exp(logs - logsumexp(logs))
        return [
            np.moveaxis(joint, v, 0).reshape(size, -1).sum(1) for v, size in enumerate(joint.shape)
        ]


def random_graph(rng, *, tree=False, scale=1.0, zeros=0.0, largest=3):
    """Up to seven variables of mixed sizes, under factors of up to three."""
    n = rng.integers(1, 8)
    sizes, scopes, reached = rng.integers(1, largest + 1, n).tolist(), [[v] for v in range(n)], 1
    while reached < n:
        new = list(range(reached, min(n, reached + rng.integers(1, 3))))
        if rng.random() < 0.9:
            scopes.append(rng.permutation([rng.integers(reached), *new]).tolist())
        reached += len(new)
    for _ in range(0 if tree or n < 3 else 4):
        scopes.append(rng.choice(n, rng.integers(2, 4), replace=False).tolist())
    factors = []
    for scope in scopes:
        table = scale * rng.normal(size=[sizes[v] for v in scope])
        table[rng.random(table.shape) < zeros / (1 if scope[1:] else 4)] = -np.inf
        factors.append((scope, table))
    return Enumerated(sizes, factors)


def random_evidence(rng, model):
    """Hard evidence on some variables and soft evidence on others."""
    return {
        v: int(rng.integers(size)) if rng.random() < 0.6 else rng.random(size)
        for v, size in enumerate(model.logs.shape)
        if rng.random() < 0.25
    }


def lattice(side):
    index = np.arange(side * side).reshape(side, side)
    across, down = (index[:, :-1], index[:, 1:]), (index[:-1], index[1:])
    return np.concatenate([np.stack(pair, axis=-1).reshape(-1, 2) for pair in (across, down)])


def two_classes(rng):
    """400 rows in runs of 20: column 0 is 6 times the class plus noise, and column 1 is noise."""
    y = np.arange(400) // 20 % 2
    return rng.normal(size=(400, 2)) + np.outer(y, [6, 0]), y
