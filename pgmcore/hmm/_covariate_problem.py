"""Recursions and EM for a chain whose transitions are gates."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pgmcore._chains.sweeper import Sweeper
from pgmcore._dask.deferred import Deferred
from pgmcore._em import Run
from pgmcore._kernels.chain import Chain, Sweep
from pgmcore._kernels.emission import Emission, TemperedEmission
from pgmcore._kernels.gated_chain import DrawPaths, GatedForwardBackward, Gates, gate
from pgmcore.families._transitions import TransitionGates
from pgmcore.hmm._patient import PatientProblem


class GatedSweeper(Sweeper):
    """Takes `Gates` in place of a matrix of transitions."""

    def forward_backward(self, *model: Any, strict: bool = True, **options: Any) -> np.ndarray:
        return self._run(GatedForwardBackward, *model, strict=strict, options=options)

    def draw(
        self, emission: Emission, startprob: np.ndarray, transmat: Any, *, rng: np.random.Generator
    ) -> np.ndarray:
        uncut, path = GatedSweeper(self.sequences, self.workers), np.empty(emission.n_rows, np.intp)
        uncut.overlap, options = 0, {"path": path, "uniforms": rng.random(len(path))}
        uncut._run(DrawPaths, emission, startprob, transmat, strict=True, options=options)
        return path

    def _run(
        self,
        kernel: Callable[..., Sweep],
        emission: Emission,
        startprob: np.ndarray,
        transmat: Gates | Any,
        *,
        strict: bool,
        options: dict[str, Any],
    ) -> np.ndarray:
        def gated(chain: Chain, *arguments: Any, **options: Any) -> Sweep:
            return gate(kernel(chain, *arguments, **options), transmat, self.sequences.offsets)

        # The gates take the place of this matrix. Its first axis says that each step has its own.
        blank = np.zeros((1, len(startprob), len(startprob)))
        return super()._run(gated, emission, startprob, blank, strict=strict, options=options)  # type: ignore[arg-type]


@dataclass
class GatedProblem(PatientProblem):
    """The family is a product of `TransitionGates` and the emissions, in that order."""

    def expect(self, run: Run) -> np.ndarray:
        emission = self.emission(run.family)
        if self.powers is not None:
            emission = TemperedEmission(emission, self.powers)
        gates = transitions_of(run.family).bind(self.data.parts[0])
        return self.sweeper.forward_backward(
            emission, run.tables["startprob"], gates, weights=self.weights, counting=True
        )

    def encode(self) -> None:
        before = self.data
        super().encode()
        if isinstance(before, Deferred):
            self.data.parts = before.parts

    @property
    def is_ordered(self) -> bool:
        return super().is_ordered or not transitions_of(self.family).allowed_.all()

    def start_from(self, memberships: np.ndarray, tables: dict[str, np.ndarray]) -> Run:
        run, K = super().start_from(memberships, tables), self.family.n_components_
        transitions_of(run.family).begin_at(run.tables.pop("transmat", np.ones((K, K))))
        return run

    def is_collapsed(self, run: Run) -> bool:
        if run.counts is None or run.statistics is None:
            return False
        K = len(run.counts)
        return run.family._is_collapsed(run.counts + run.statistics[: K * K].reshape(K, K).sum(0))


def transitions_of(family: Any) -> TransitionGates:
    return next(iter(family.families_.values()))
