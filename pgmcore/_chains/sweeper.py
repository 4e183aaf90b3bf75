"""Forward-backward and Viterbi over many sequences, in threads."""

from __future__ import annotations

from itertools import pairwise
from threading import get_ident
from typing import Any

import numpy as np
from scipy.sparse.csgraph import connected_components

from pgmcore._arrays import log
from pgmcore._chains.results import BestPath
from pgmcore._chains.sparse import SparseSweeper, is_sparse
from pgmcore._checks import check_integer
from pgmcore._kernels import mixture
from pgmcore._kernels.chain import Chain, Sweep
from pgmcore._kernels.emission import Emission
from pgmcore._kernels.forward_backward_lanes import LanesForwardBackward
from pgmcore._kernels.log_filter import Moves
from pgmcore._kernels.paths import best_paths, draw_paths
from pgmcore._kernels.pieces import Plan
from pgmcore._kernels.viterbi import Viterbi
from pgmcore._sequences import Sequences
from pgmcore._threads import Workers, task_count

FIRST_OVERLAP = 48
MOST_POINTERS = 500_000_000


class SeamError(Exception):
    """Two pieces of a sequence disagree where they meet."""


class Sweeper:
    """Runs a kernel over all sequences, and remembers the overlap that cutting them needs."""

    def __init__(self, sequences: Sequences, workers: Workers) -> None:
        self.sequences, self.workers = sequences, workers
        self.overlap = FIRST_OVERLAP
        self.plan: Plan | None = None

    def forward_backward(self, *model: Any, strict: bool = True, **options: Any) -> np.ndarray:
        """The kernel's sums. Impossible data raises, if `strict`."""
        if is_sparse(model[2]):
            return self._sparse(model[2]).forward_backward(*model, strict=strict, **options)
        return self._run(LanesForwardBackward, *model, strict=strict, options=options)

    def viterbi(self, *model: Any, relative: bool = False) -> BestPath:
        if is_sparse(model[2]):
            return self._sparse(model[2]).viterbi(*model, relative=relative)
        path = np.empty(self.sequences.n_rows, dtype=np.intp)
        sums = self._run(Viterbi, *model, strict=True, options={"path": path, "relative": relative})
        return BestPath(sums.item(), self.sequences.scatter(path))

    def draw(
        self,
        emission: Emission,
        startprob: np.ndarray,
        transmat: np.ndarray,
        *,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """A path from the posterior, in the kernel's order of the rows."""
        if is_sparse(transmat):
            return self._sparse(transmat).draw(emission, startprob, transmat, rng=rng)
        n = emission.n_rows
        chain, out = (log(startprob), Moves(transmat)), np.empty(n, np.intp)
        row = draw_paths(
            log_densities(emission), *chain, self.sequences.offsets, rng.random(n), out
        )
        if row >= 0:
            raise self.sequences.impossible(row)
        return out

    def best_paths(
        self, emission: Emission, startprob: np.ndarray, transmat: np.ndarray, *, n_paths: int
    ) -> list[BestPath]:
        """Of a lone sequence, best first. Impossible ones are left out."""
        most = MOST_POINTERS // (emission.n_rows * len(startprob))
        n_paths = check_integer("n_paths", n_paths, 1, most)
        found = best_paths(log_densities(emission), log(startprob), Moves(transmat), n_paths)
        if found[0][0] == -np.inf:
            Sweeper.viterbi(self, emission, startprob, transmat)  # which names the row
        return [BestPath(float(score), path) for score, path in zip(*found) if score > -np.inf]

    def _sparse(self, transmat: np.ndarray) -> SparseSweeper:
        return SparseSweeper(transmat, self.sequences, self.workers)

    def _run(
        self,
        kernel: type[LanesForwardBackward | Viterbi],
        emission: Emission,
        startprob: np.ndarray,
        transmat: np.ndarray,
        *,
        strict: bool,
        options: dict[str, Any],
    ) -> np.ndarray:
        K = len(startprob)
        chain = Chain(emission, startprob, transmat.reshape(-1, K, K))
        impossible: list[int] = []
        latest: dict[int, Sweep] = {}  # of each thread
        counting = options.get("counting", False)
        growth = 2 if counting else 4  # a fit's many passes repay finding a short overlap

        def task(groups: tuple[int, int]) -> np.ndarray:
            sweep = kernel(chain, plan, self.workers.poll, **options)
            if done := latest.get(thread := get_ident()):
                sweep.inherit(done)
            latest[thread] = sweep
            agreed = sweep.run(*groups)
            if sweep.impossible >= 0:
                impossible.append(sweep.impossible)
            if not agreed:
                raise SeamError
            return sweep.sums

        while True:
            if self.plan is None:
                if (
                    self.overlap > FIRST_OVERLAP
                    and transmat.ndim == 2
                    and not is_irreducible(transmat)
                ):
                    self.overlap = 0  # it never forgets its start, so no overlap would do
                self.plan = Plan(self.sequences.offsets, K, self.overlap, transmat.ndim == 2)
                self.tasks = split_groups(self.plan, emission, counting)
            plan = self.plan
            try:
                sums = self.workers.sum(task, self.tasks)
                if not plan.n_seams or (not impossible and plan.seams_agree()):
                    break
                # Only a whole sequence shows the first row at which it fails.
                self.overlap = 0 if impossible else growth * self.overlap
            except SeamError:
                self.overlap *= growth
            self.plan = None
            impossible.clear()
        if impossible and strict:
            raise self.sequences.impossible(min(impossible))
        return sums


def is_irreducible(transmat: np.ndarray) -> bool:
    return connected_components(transmat > 0, connection="strong")[0] == 1


def log_densities(emission: Emission) -> np.ndarray:
    logs = np.empty((emission.n_rows, emission.n_components))
    mixture.log_joint(emission, None, logs, 0, len(logs))
    return logs


def split_groups(plan: Plan, emission: Emission, counting: bool) -> list[tuple[int, int]]:
    """Ranges of the plan's groups with about equal work."""
    if (n_groups := len(plan.groups) - 1) == 1:
        return [(0, 1)]
    K, result_size = emission.n_components, emission.n_statistics if counting else 0
    cost = 2 * emission.cost + K * (2 + K / 16)  # nanoseconds a step
    n_tasks = min(n_groups, task_count(plan.steps[n_groups] * cost, result_size))
    if n_tasks == 1:
        return [(0, n_groups)]
    steps = np.asarray(plan.steps)
    cuts = ((steps[1:] + steps[:-1]) / 2).searchsorted(np.arange(n_tasks + 1) * steps[-1] / n_tasks)
    return list(pairwise(dict.fromkeys(cuts.tolist())))
