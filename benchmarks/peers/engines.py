"""The approximate engines: their errors on a folder of UAI instances, and their cost per entry.

    python benchmarks/peers/engines.py ../shared/data/uai/mar_pr

Errors are against the published answers, where those have marginals. Everything runs on one thread.
"""

import sys
import time
from functools import partial
from pathlib import Path

import numpy as np

from pgmcore.exceptions import ImpossibleEvidenceError, SearchLimitError
from pgmcore.graph import FactorGraph
from pgmcore.inference import BeliefPropagation, Gibbs, MeanField, TreeReweightedBP
from pgmcore.io import read

ENGINES = {
    "BP": BeliefPropagation,
    "BP, damping 0.5": partial(BeliefPropagation, damping=0.5),
    "BP, residual": partial(BeliefPropagation, schedule="residual"),
    "Tree-reweighted BP": TreeReweightedBP,
    "Mean field": MeanField,
    "Gibbs, 500 sweeps": partial(Gibbs, n_sweeps=500, burn_in=100, random_state=0),
}
SIDE, TARGET = 100, 3
SWEEPS = {"BP": 40, "Gibbs": 2000}  # enough to outweigh the noise in setting up


def print_table(header, rows):
    for row in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
    print()


def published(stem):
    """log Z and each variable's marginal."""
    numbers, marginals = iter(Path(f"{stem}.MAR").read_text().split()[2:]), []
    for size in numbers:
        marginals.append(np.array([next(numbers) for _ in range(int(size))], float))
    return float(Path(f"{stem}.PR").read_text().split()[1]) * np.log(10), marginals


def attempt(kind, model, evidence, log_partition, marginals):
    """Whether it converged, its two errors and its seconds; None if it had no answer."""
    start = time.perf_counter()
    try:
        beliefs = kind(model, n_jobs=1).infer(evidence)
    except (ImpossibleEvidenceError, SearchLimitError):
        return None
    seconds = time.perf_counter() - start
    distance = np.mean([abs(a - b).sum() / 2 for a, b in zip(beliefs.values(), marginals)])
    excess = np.nan if beliefs.log_partition is None else beliefs.log_partition - log_partition
    return beliefs.converged, distance, excess, seconds


def errors(folder):
    instances = []
    for path in sorted(Path(folder).glob("*.uai.MAR")):
        stem = str(path).removesuffix(".MAR")
        instances.append((read(f"{stem}.gz"), read(f"{stem}.evid"), *published(stem)))
    if not instances:
        sys.exit(f"There is no .uai.MAR file in {folder}.")
    for name, kind in ENGINES.items():
        results = [found for instance in instances if (found := attempt(kind, *instance))]
        converged, distances, excesses, seconds = np.array(results).T
        sampled = np.isnan(excesses).all()
        yield (
            name,
            f"{len(results)} of {len(instances)}",
            int(converged.sum()),
            f"{np.median(distances):.3f}",
            f"{distances.max():.3f}",
            "" if sampled else f"{np.median(abs(excesses)):.2f}",
            "" if sampled else f"{excesses.min():+.2f} to {excesses.max():+.2f}",
            f"{1e3 * np.median(seconds):.1f}",
            f"{seconds.sum():.2f}",
        )


def fields():
    """Each one's name and graph, and the entries that one BP message and one conditional touch.

    A conditional reads one entry of each factor for each state. Unary entries are not counted.
    """
    rng, cells = np.random.default_rng(0), np.arange(SIDE**2).reshape(SIDE, SIDE)
    corner, right, below = cells[:-1, :-1].ravel(), cells[:-1, 1:].ravel(), cells[1:, :-1].ravel()
    pairs, triples = np.r_[np.c_[corner, right], np.c_[corner, below]], np.c_[corner, right, below]
    inner = cells[1:-1, 1:-1].reshape(-1, 1)
    crosses = inner + np.array([0, -1, 1, -SIDE, SIDE])
    for name, scopes, table, touched in [
        ("Binary", pairs, 0.4 * np.eye(2), 4),
        ("10-state Potts", pairs, 0.4 * np.eye(10), 20),  # two entries for each state, not ten
        ("Three binary variables", triples, rng.normal(0, 0.3, (2, 2, 2)), 8),
        ("Three 4-state variables", triples, rng.normal(0, 0.3, (4, 4, 4)), 64),
        ("Five binary variables", crosses, rng.normal(0, 0.3, (2,) * 5), 32),
    ]:
        graph = FactorGraph.from_pairwise(rng.normal(size=(SIDE**2, len(table))), [], [])
        graph.add_factors(scopes, table)
        yield name, graph, scopes.size * touched, scopes.size * len(table)


def seconds_per_sweep(run, sweeps):
    """The best of three, less what a short run costs."""

    def seconds(n_sweeps):
        start = time.perf_counter()
        run(n_sweeps)
        return time.perf_counter() - start

    short, long = (min(seconds(n) for _ in range(3)) for n in (2, 2 + sweeps))
    return (long - short) / sweeps


def propagate(graph, n_sweeps):
    BeliefPropagation(graph, schedule="parallel", max_iter=n_sweeps, tol=0, n_jobs=1).infer()


def sample(graph, n_sweeps):
    Gibbs(graph, burn_in=n_sweeps, n_chains=1, random_state=0, n_jobs=1).sample()


def costs():
    binary = {}
    for name, graph, *entries in fields():
        for engine, run, touched in zip(["BP", "Gibbs"], [propagate, sample], entries):
            cost = 1e9 * seconds_per_sweep(partial(run, graph), SWEEPS[engine]) / touched
            ratio = cost / binary.setdefault(engine, cost)
            yield engine, name, f"{cost:.2f}", f"{ratio:.1f}", "yes" if ratio <= TARGET else "no"


if __name__ == "__main__":
    print_table(
        [
            "Engine",
            "Answered",
            "Converged",
            "Marginals' mean total variation: median",
            "Worst",
            "Error in log Z: median size",
            "Range",
            "Median ms",
            "Total s",
        ],
        errors(sys.argv[1] if sys.argv[1:] else "../shared/data/uai/mar_pr"),
    )
    print_table(["Engine", "Field", "ns an entry", "Over binary", f"Within {TARGET}"], costs())
