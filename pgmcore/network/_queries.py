"""Questions about one case."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pgmcore._checks import check_real
from pgmcore._frames import is_missing
from pgmcore.exceptions import ImpossibleEvidenceError
from pgmcore.inference import Beliefs, Engine
from pgmcore.inference._evidence import Evidence
from pgmcore.inference._rows import RowQueries
from pgmcore.network._gaussian import GaussianBelief
from pgmcore.network._model import Model, Rows


@dataclass(frozen=True, eq=False, repr=False)
class MixedBeliefs(Beliefs):
    """Beliefs in which a continuous node's entry is a `GaussianBelief`."""

    _entries: dict[Hashable, Any]

    def __getitem__(self, variable: Hashable) -> Any:
        return self._entries[variable]

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def to_array(self) -> np.ndarray:
        """The discrete nodes' marginals as [node, state], padded with zeros."""
        return super().to_array() if len(self._variables) else np.zeros((0, 0))

    def _describe(self, variable: Hashable) -> str:
        entry = self._entries[variable]
        return repr(entry) if isinstance(entry, GaussianBelief) else super()._describe(variable)


def read_settings(evidence: Any, do: Any) -> tuple[dict[Hashable, Any], dict[Hashable, Any]]:
    for own in (evidence, do):
        if own is not None and (not hasattr(own, "items") or hasattr(own, "columns")):
            raise ValueError(
                "evidence and do must be dicts from nodes to their values. For a frame of cases, "
                "use predict_proba."
            )
    given, do = ({} if own is None else dict(own.items()) for own in (evidence, do))
    for name in given.keys() & do.keys():
        raise ValueError(f"{name!r} is in both evidence and do.")
    return given, do


@dataclass
class Question:
    """A model after its interventions, the evidence on its discrete part, and the rest as a row."""

    model: Model
    evidence: Evidence
    values: np.ndarray
    queries: RowQueries
    log_shift: float  # takes the densities of intervened nodes out of log P(evidence)

    @classmethod
    def read(cls, model: Model, evidence: Any, do: Any, n_jobs: int | None) -> Question:
        given, do = read_settings(evidence, do)
        model, values, log_shift = (
            model.intervene(do),
            np.full(len(model.gaussian.position), np.nan),
            0.0,
        )
        for name, value in (given | do).items():
            node = model.require(name)
            if name in model.gaussian.position and not is_missing(value):
                values[model.gaussian.position[name]] = check_real(
                    f"The value of {name!r}", value, -1e150, 1e150
                )
                log_shift += 0.5 * np.log(2 * np.pi * node.variance) if name in do else 0.0
        graph = model.discrete.graph
        read = Evidence.read(
            graph, {n: v for n, v in (given | do).items() if n in model.discrete.position}
        )
        return cls(
            model, read, values, RowQueries(replace(graph, unary=read.unary), n_jobs), log_shift
        )

    def rows(self, n: int = 1) -> Rows:
        return Rows(
            np.repeat(self.evidence.codes[None], n, axis=0), np.repeat(self.values[None], n, axis=0)
        )

    def beliefs(self, names: list[Hashable], engine: Engine | None) -> Beliefs:
        model, variables = self.model, self.model.discrete.graph.variables
        wanted = np.array(
            [model.discrete.position[n] for n in names if n in model.discrete.position],
            dtype=np.intp,
        )
        if not model.gaussian.equations:
            engine = engine or self.queries.engine_for(self.evidence, wanted)
            return engine._infer_some(self.evidence, wanted)
        cases = model.split(self.rows(), self.queries)
        try:
            shares = cases.shares()
        except ImpossibleEvidenceError:
            raise self.evidence.impossible() from None
        codes, shares = cases.rows.codes[shares > 0], shares[shares > 0]
        marginals = shares @ self.queries.marginals(codes)
        joints = (model.gaussian.joint_for(own, self.values[None]) for own in codes)
        means, variances = np.stack([joint.moments(self.values) for joint in joints], axis=1)
        entries: Mapping[Hashable, Any] = {
            name: variables.own(marginals, model.discrete.position[name])
            if (j := model.gaussian.position.get(name)) is None
            else GaussianBelief(shares, means[:, j], variances[:, j])
            for name in names
        }
        exact, log_partition = self.queries.loopy is None, cases.totals().item() + self.log_shift
        shown = variables.subset(wanted), marginals[variables.places(wanted)]
        return MixedBeliefs(*shown, log_partition, exact, self.queries.converged, 1, dict(entries))
