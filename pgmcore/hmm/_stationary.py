"""Where a Markov chain spends its time in the long run.

States are eliminated one at a time, each passing its inflow on to where it leads (the method of
Grassmann, Taksar and Heyman). Nothing is subtracted, so even the smallest probabilities keep their
digits. If a product underflows, the elimination is redone in logarithms.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse.csgraph import connected_components

from pgmcore._arrays import log
from pgmcore._checks import check_probabilities


class Arithmetic(NamedTuple):
    plus: np.ufunc
    times: np.ufunc
    over: np.ufunc
    enter: Callable[[np.ndarray], np.ndarray]
    leave: Callable[[np.ndarray], np.ndarray]


PLAIN = Arithmetic(np.add, np.multiply, np.divide, np.copy, np.asarray)
LOGS = Arithmetic(np.logaddexp, np.add, np.subtract, log, np.exp)


def stationary(transmat: ArrayLike, startprob: ArrayLike | None = None) -> np.ndarray:
    """The long-run share of time in each state: a distribution that `transmat` leaves unchanged.

    A periodic chain gets its average over a period. If the chain can end up in several closed sets
    of states, each counts by the chance of reaching it from `startprob`, by default uniform.
    """
    matrix = check_probabilities("transmat", transmat, (None, None))
    K = len(matrix)
    if matrix.shape != (K, K):
        raise ValueError(f"transmat must be square; got shape {matrix.shape}.")
    given = np.full(K, 1 / K) if startprob is None else startprob
    start = check_probabilities("startprob", given, (K,))
    classes = closed_classes(matrix > 0)
    try:
        with np.errstate(under="raise", over="raise"):
            return long_run(matrix, start, classes, PLAIN)
    except FloatingPointError:
        with np.errstate(under="ignore"):
            return long_run(matrix, start, classes, LOGS)


def with_stationary_start(tables: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    return tables | {"startprob": stationary(tables["transmat"])}


def closed_classes(moves: np.ndarray) -> list[np.ndarray]:
    """The sets of states that reach one another, and nothing else."""
    if moves.all():
        return [np.arange(len(moves))]
    count, labels = connected_components(moves, connection="strong")
    leaky = labels[(moves & (labels[:, None] != labels)).any(axis=1)]
    return [np.flatnonzero(labels == own) for own in np.setdiff1d(np.arange(count), leaky)]


def long_run(
    matrix: np.ndarray, start: np.ndarray, classes: list[np.ndarray], rules: Arithmetic
) -> np.ndarray:
    shares = np.zeros(len(matrix))
    reached = absorption(matrix, start, classes, rules) if classes[1:] else np.ones(1)
    for states, chance in zip(classes, reached):
        shares[states] = chance * balance(matrix[np.ix_(states, states)], rules)
    return shares / shares.sum()


def eliminate(flows: np.ndarray, n_kept: int, rules: Arithmetic) -> None:
    """Remove states from the last down. Each one's diagonal becomes its chance of leaving."""
    for k in range(len(flows) - 1, n_kept - 1, -1):
        flows[k, k] = rules.plus.reduce(flows[k, :k])
        detours = rules.times.outer(flows[:k, k], rules.over(flows[k, :k], flows[k, k]))
        rules.plus(flows[:k, :k], detours, out=flows[:k, :k])


def balance(matrix: np.ndarray, rules: Arithmetic) -> np.ndarray:
    """The stationary distribution of states that all reach one another."""
    flows, shares = rules.enter(matrix), rules.enter(np.ones(len(matrix)))
    eliminate(flows, 1, rules)
    for k in range(1, len(flows)):
        inflow = rules.plus.reduce(rules.times(shares[:k], flows[:k, k]))
        shares[k] = rules.over(inflow, flows[k, k])
    return rules.leave(rules.over(shares, rules.plus.reduce(shares)))


def absorption(
    matrix: np.ndarray, start: np.ndarray, classes: list[np.ndarray], rules: Arithmetic
) -> np.ndarray:
    """The chance of ending in each class."""
    passing, n = np.setdiff1d(np.arange(len(matrix)), np.concatenate(classes)), len(classes)
    rows = np.vstack([start, matrix[passing]])
    # The states are each class as a whole, then the start, then those that are left for good.
    flows = np.zeros((n + len(rows),) * 2)
    flows[n:, :n] = np.column_stack([rows[:, states].sum(axis=1) for states in classes])
    flows[n:, n + 1 :] = rows[:, passing]
    flows = rules.enter(flows)
    eliminate(flows, n + 1, rules)
    return rules.leave(flows[n, :n])
