"""Where EM starts.

No one clustering suits all data: k-means cuts across long thin clusters, and a regime may show
only in a moving average. So the default start is the winner of a tournament. Clusterings from
several views of a sample each get a few EM iterations, and the best third get more. Random
ones fill the spare places, unless the first clusters already stand well apart.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain, islice

import numpy as np

from pgmcore._em.problem import ComponentProblem, Problem, Run
from pgmcore._kernels import mixture
from pgmcore._kernels.kmeans import KMeans

METHODS = ("auto", "kmeans", "k-means++", "random", "random_from_data")
MOST_WHITENED = 32  # columns
SETTLED = 1e-5  # a run in the tournament stops when an iteration gains less for each row


def find_starts(problem: ComponentProblem, method: str, rng: np.random.Generator) -> list[Run]:
    """The start to use, then any to try if that one collapses."""
    family = problem.family
    K, size = family.n_components_, problem.total_weight
    per_component = family._n_statistics() / K
    rows_each = min(20 + 10 * per_component / family.n_features_in_, 3000)
    # The copies of the sample's points, whitened ones too, must stay smaller than the data.
    width = family._n_coordinates()
    copies = 12 if problem.data.has_missing else 9 if width <= MOST_WHITENED else 4
    affordable = 0.9 * size * problem.data.least_bytes() / (8 * (copies * width + K + 16))
    limit = int(max(min(affordable, 32768), 2048, K * rows_each))
    sample = problem.sample(limit)
    if family._is_placed or K == 1:
        labels = np.zeros(len(sample.data), dtype=np.intp)
        if K > 1:
            mixture.most_probable(family._emission(sample.data), None, labels, 0, len(labels))
        runs = [sample.start(np.maximum(labels, 0))]
    else:
        entrants = int(max(1, min(2000 / per_component * max(size / limit, 1), 2 * K, 8)))
        partitions = find_partitions(sample, method, entrants, rng)
        runs = [sample.start(sample.arrange(labels)) for labels in partitions]
    runs[:0] = sample.own_starts()
    overfits = runs[1:] and not problem.is_all(sample) and family._n_statistics() > limit / 10
    runs = tournament(sample, runs, problem.sample(4 * limit, 0.5) if overfits else None)
    for run in () if problem.is_all(sample) else runs:
        problem.soften(run)
    return runs


def find_partitions(
    problem: ComponentProblem, method: str, most: int, rng: np.random.Generator
) -> list[np.ndarray]:
    family, weights = problem.family, problem.row_weights()
    K, points = family.n_components_, condense(family._coordinates(problem.data, weights, rng))
    kmeans = KMeans(points, weights, K)
    if method != "auto":
        return [cluster(kmeans, method, rng)]
    planned, spare = planned_clusters(problem, kmeans, points, rng), spare_clusters(kmeans, rng)
    if family._has_given_values():
        # Clusters have no numbers, so each pairing with the given values is a start too.
        first = islice(chain(planned, spare), 4)
        return [(labels + shift) % K for labels in first for shift in range(min(K, 4))]
    found = list(islice(planned, most))
    if len(found) < most and not stands_apart(problem, found[0]):
        found += islice(spare, most - len(found))
    return distinct(found)


def stands_apart(problem: ComponentProblem, labels: np.ndarray) -> bool:
    """Whether these clusters are so far apart that EM has nothing to change."""
    run = problem.start(problem.arrange(labels))
    problem.iterate(run, 2, SETTLED)
    return run.converged and not problem.is_collapsed(run)


def condense(points: np.ndarray) -> np.ndarray:
    """A few points in very many dimensions, with the same distances in fewer."""
    n, D = points.shape
    if not n <= 1000 <= D or 2 * n > D:
        return points
    centred = points - points[0]
    squares, axes = np.linalg.eigh(centred @ centred.T)
    return axes * np.sqrt(np.where(squares > 1e-14 * squares[-1], squares, 0))


def tournament(
    problem: Problem, runs: list[Run], larger: ComponentProblem | None = None
) -> list[Run]:
    """After the first round the runs move to any `larger` sample, and are ranked there.

    On the first, a component that fits a few rows closely would win.
    """
    n_iter = 6
    reserves: list[Run] = []
    while len(runs) > 1:
        for run in runs:
            problem.iterate(run, n_iter, SETTLED)
        if larger is not None:
            runs = [Run(run.family, run.tables) for run in runs]
            for run in runs:
                larger.soften(run)
                larger.iterate(run, 2, SETTLED)
            problem, larger, n_iter = larger, None, 3
        ranked = sorted(((problem.rank(run), run) for run in runs), key=lambda pair: pair[0])
        kept = max(1, (len(runs) + 1) // 3)
        runs = [run for _, run in ranked[:kept]]
        reserves[:0] = [run for (collapsed, _), run in ranked[kept:] if not collapsed]
        n_iter *= 2
    return [Run(run.family, run.tables) for run in runs + reserves]


def cluster(kmeans: KMeans, method: str, rng: np.random.Generator) -> np.ndarray:
    if method == "random":
        return rng.integers(kmeans.K, size=kmeans.n)
    kmeans.seed(rng, spread=method != "random_from_data")
    if method == "kmeans":
        kmeans.refine(2)
        kmeans.swap(rng.random(2 * kmeans.K))
        kmeans.refine(40)
    return kmeans.clusters()


def planned_clusters(
    problem: ComponentProblem, kmeans: KMeans, points: np.ndarray, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    K, weights = kmeans.K, problem.row_weights()
    n_tries = 3 if points.shape[1] > 12 else 1  # seeding says little in many dimensions
    tries = [(cluster(kmeans, "kmeans", rng), kmeans.inertia()) for _ in range(n_tries)]
    yield min(tries, key=lambda pair: pair[1])[0]
    for view in chain(problem.views(points), least_normal(points, weights)):
        yield cluster(KMeans(view, weights, K), "kmeans", rng)


def spare_clusters(kmeans: KMeans, rng: np.random.Generator) -> Iterator[np.ndarray]:
    while True:
        yield cluster(kmeans, "k-means++", rng)
        yield cluster(kmeans, "random_from_data", rng)
        yield cluster(kmeans, "kmeans", rng)


def least_normal(points: np.ndarray, weights: np.ndarray) -> Iterator[np.ndarray]:
    """Whitened points along the directions whose kurtosis is furthest from a normal's.

    Clusters show there however little of the variance lies between them. The directions are the
    eigenvectors of the fourth moments (Cardoso's FOBI).
    """
    if not 1 < points.shape[1] <= MOST_WHITENED:
        return
    shares = weights / weights.sum()
    points = points - shares @ points
    variances, axes = np.linalg.eigh(points.T * shares @ points)
    live = variances > 1e-10 * variances[-1]
    if live.sum() < 2:
        return
    white = points @ (axes[:, live] / np.sqrt(variances[live]))
    white = (
        white @ np.linalg.eigh(white.T * (shares * np.einsum("ij,ij->i", white, white)) @ white)[1]
    )
    squares = white * white
    kurtosis = shares @ (squares * squares)
    yield white[:, [np.argmin(kurtosis)]]
    yield white * np.minimum(abs(kurtosis - 3), 2)


def distinct(partitions: list[np.ndarray]) -> list[np.ndarray]:
    """The partitions that differ by more than the numbering of their clusters."""
    found: dict[bytes, np.ndarray] = {}
    for labels in partitions:
        sums = np.bincount(labels, np.arange(len(labels)))
        found.setdefault(np.sort(sums).tobytes(), labels)
    return list(found.values())
