"""The UAI competition's model and evidence files.

The format has no names. Those of a model that has some go in a second file, with a digest of the
first, and are used only while that still matches.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Callable, Mapping
from itertools import islice
from math import prod
from typing import Any

import numpy as np

from pgmcore._checks import check_integer
from pgmcore.graph import FactorGraph
from pgmcore.graph._table import MOST_CELLS
from pgmcore.io._entries import (
    MOST_PARENTS,
    Catalogue,
    Entry,
    assemble,
    decode,
    entries_of,
    fail,
    numbers,
    record,
    restore,
    words,
)
from pgmcore.network import BayesianNetwork

MOST_STATES = 10_000_000


class Tokens:
    def __init__(self, data: bytes) -> None:
        self.text = re.sub(r"#[^\n]*", "", decode(data))
        self.words, self.used = self.text.split(), 0

    def line(self, back: int = 1) -> Callable[[], int]:
        index = max(0, min(self.used - back, len(self.words) - 1))

        def find() -> int:
            match = next(islice(re.finditer(r"\S+", self.text), index, None), None)
            return self.text.count("\n", 0, match.start() if match else 0) + 1

        return find

    def take(self, count: int, what: str) -> list[str]:
        self.used += count
        if self.used > len(self.words):
            raise fail(self.line(), f"the file ends before {what}")
        return self.words[self.used - count : self.used]

    def whole(self, what: str, least: int, most: int) -> int:
        word = self.take(1, what)[0]
        if not (
            word.isascii() and word.isdigit() and len(word) < 19 and least <= int(word) <= most
        ):
            wanted = f"from {least} to {most:,}" if least < most else least
            raise fail(self.line(), f"{what} must be {wanted}, not {word[:30]!r}")
        return int(word)

    def finish(self) -> None:
        if self.used < len(self.words):
            raise fail(self.line(0), f"unexpected {self.words[self.used][:30]!r} after the end")


def parse(data: bytes, names: bytes | None) -> BayesianNetwork | FactorGraph:
    tokens = Tokens(data)
    if (kind := tokens.take(1, "BAYES or MARKOV")[0].upper()) not in ("BAYES", "MARKOV"):
        raise fail(tokens.line(), f"expected BAYES or MARKOV, not {kind[:30]!r}")
    n, most = tokens.whole("the number of variables", 1, len(tokens.words)), len(tokens.words)
    sizes = [tokens.whole("a variable's size", 1, MOST_STATES) for _ in range(n)]
    if sum(sizes) > MOST_STATES:
        raise fail(tokens.line(), f"the variables have over {MOST_STATES:,} states in all")
    scopes = []
    for _ in range(tokens.whole("the number of factors", 0, most)):
        arity = tokens.whole(
            "a factor's number of variables", kind == "BAYES", min(n, MOST_PARENTS)
        )
        scopes.append([tokens.whole("a factor's variable", 0, n - 1) for _ in range(arity)])
        if len(set(scopes[-1])) < arity or prod(sizes[v] for v in scopes[-1]) > MOST_CELLS:
            raise fail(
                tokens.line(), f"a factor repeats a variable, or has over {MOST_CELLS:,} cells"
            )
    tables = []
    for scope in scopes:
        count = prod(sizes[v] for v in scope)
        line = (tokens.whole("this table's size", count, count), tokens.line())[1]
        table = numbers(tokens.take(count, "the end of a table"), line).reshape(
            [sizes[v] for v in scope]
        )
        if not (table.min() >= 0 and table.max() < np.inf):
            raise fail(line, "this table holds a negative or non-finite number")
        tables.append((scope, table, line))
    tokens.finish()
    digest, *records = decode(names or b"").split() or [""]
    if digest != digest_of(tokens.text) or len(records) != n:
        records = []
    if kind == "MARKOV":
        labels = [
            restore(Entry(str(v), [""] * sizes[v], None, own)) for v, own in enumerate(records)
        ]
        graph = FactorGraph(dict(labels) or sizes)
        variables = graph.variables
        for scope, table, _ in tables:
            graph.add_factor(
                [variables[v] for v in scope or [0]],
                potentials=table if scope else np.full(sizes[0], table),
            )
        return graph
    catalogue = Catalogue()
    for v, size in enumerate(sizes):
        original = records[v] if records else record(v, range(size))
        catalogue.declare(Entry(str(v), list(map(str, range(size))), 1, original))
    for scope, table, line in tables:
        catalogue.open_table(list(map(str, scope[-1:] + scope[:-1])), line)[0].table = table
    return assemble(catalogue)


def digest_of(text: str) -> str:
    return hashlib.sha256(" ".join(text.split()).encode()).hexdigest()


def render(model: Any) -> tuple[str, str | None]:
    """The file, and that of its names if they are not just numbers."""
    if isinstance(model, BayesianNetwork):
        kind, entries = "BAYES", entries_of(model)
        labels: list[Any] = [(e.name, e.states) for e in entries]
        position = {e.name: v for v, e in enumerate(entries)}
        factors: list[Any] = [
            ([position[name] for name in [*e.parents, e.name]], e.table) for e in entries
        ]
    else:
        graph = getattr(model, "graph_", model)
        if not isinstance(graph, FactorGraph):
            raise ValueError(
                f"UAI holds a network, a field or a FactorGraph; got {type(model).__name__}."
            )
        kind, labels, factors = (
            "MARKOV",
            [(name, graph.states(name)) for name in graph.variables],
            [],
        )
        for scope, logs in graph._factors():
            if abs(logs[np.isfinite(logs)]).max(initial=0) > 700:
                raise ValueError(
                    f"UAI cannot hold logarithms past 700, as on {[labels[v][0] for v in scope]}."
                )
            factors.append((scope, np.exp(logs)))
    lines = [
        kind,
        str(len(labels)),
        " ".join(str(len(states)) for _, states in labels),
        str(len(factors)),
    ]
    lines += [" ".join(map(str, [len(scope), *scope])) for scope, _ in factors]
    lines += [f"\n{table.size}\n{' '.join(words(table))}" for _, table in factors]
    text, records = "\n".join([*lines, ""]), [record(*own) for own in labels]
    numbered = all(own == record(v, range(len(labels[v][1]))) for v, own in enumerate(records))
    return text, None if numbered else "\n".join([digest_of(text), *records, ""])


def parse_evidence(data: bytes) -> dict[int, int]:
    """`n` and n pairs of variable and state, perhaps after a count of samples, which must be 1."""
    tokens = Tokens(data)
    evidence: dict[int, int] = {}
    if tokens.words and len(tokens.words) % 2 == 0:
        tokens.whole("the number of samples", 1, 1)
    for _ in range(tokens.whole("the number of observed variables", 0, len(tokens.words))):
        v, state = tokens.whole("a variable", 0, 2**31), tokens.whole("a state", 0, 2**31)
        if v in evidence and evidence[v] != state:
            raise fail(tokens.line(), f"variable {v} is given two states")
        evidence[v] = state
    tokens.finish()
    return evidence


def render_evidence(evidence: Any) -> str:
    if not isinstance(evidence, Mapping):
        raise ValueError(
            f"An evidence file holds a dict of numbers; got {type(evidence).__name__}."
        )
    flat = [
        check_integer("A variable or state in an evidence file", own, 0)
        for pair in evidence.items()
        for own in pair
    ]
    return " ".join(map(str, [len(evidence), *flat])) + "\n"
