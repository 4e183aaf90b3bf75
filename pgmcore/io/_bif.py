"""The Bayesian Interchange Format, as bnlearn and JavaBayes write it."""

from __future__ import annotations

import re
from functools import cache
from itertools import product
from math import prod

import numpy as np

from pgmcore.io._blocks import STRING, blank_comments, blocks, labels_in
from pgmcore.io._entries import (
    PROPERTY,
    Catalogue,
    Entry,
    decode,
    fail,
    line_at,
    numbers,
    respell,
    shaped,
    words,
)

COMMENT = r"//[^\n]*|/\*[\s\S]*?(?:\*/|\Z)"
HEADING = re.compile(r"(network|variable|probability)\b\s*(.*)", re.DOTALL)
TYPE = re.compile(
    rf'\s*type\s+discrete\s*\[\s*(\d{{1,18}})\s*\]\s*\{{((?:{STRING}|[^}}"])*+)\}}[\s;]*'
)
PROPERTIES = re.compile(rf'{STRING}|(?<![^\s;])(property\s(?:{STRING}|[^;"])*+;)')
ORIGINAL = re.compile(rf'property\s+"{PROPERTY} = ([^"]*)"')
ROW = re.compile(rf'\s*+(?:\(((?:[^";)]++|{STRING}|\))*?)\)|(table|default)\b)([^;"()]*+);')
BARE = re.compile(r"(?!property$)(?:[^\s,;|(){}\"/\x00-\x1f\ud800-\udfff]|/(?![/*]))+")


def parse(data: bytes) -> Catalogue:
    text, catalogue, tables = decode(data), Catalogue(), []
    if "//" in text or "/*" in text:
        text = blank_comments(text, COMMENT)
    for heading, at, start, stop in blocks(text):
        line, body = line_at(text, at), text[start:stop]
        if not (match := HEADING.fullmatch(heading)):
            raise fail(line, f"expected network, variable or probability, not {heading[:40]!r}")
        original = None
        if "property" in body and match[1] != "network":
            original = found[1] if (found := ORIGINAL.search(body)) else None
            body = PROPERTIES.sub(lambda m: re.sub(r"[^\n]", " ", m[0]) if m[1] else m[0], body)
        if match[1] == "variable":
            names, declared = labels_in(match[2]), TYPE.fullmatch(body)
            if len(names) != 1 or not declared:
                raise fail(line, "expected variable NAME { type discrete [ SIZE ] { STATES }; }")
            states = labels_in(declared[2])
            if len(states) != int(declared[1]):
                raise fail(
                    line, f"{names[0]!r} declares {declared[1]} states but lists {len(states)}"
                )
            catalogue.declare(Entry(names[0], states, line, original))
        elif match[1] == "probability":
            tables.append(
                (labels_in(match[2].removeprefix("(").removesuffix(")")), line, body, start)
            )
    row_numbers = cache(RowNumbers)
    for names, line, body, start in tables:
        entry, shape = catalogue.open_table(names, line)
        rows = row_numbers(*(tuple(catalogue[parent].states) for parent in entry.parents))
        entry.table = read_table(rows, entry, shape, body, text, start)
    return catalogue


class RowNumbers(dict[str, int]):
    """From a row's label to its number. Tables whose parents have the same states share one."""

    def __init__(self, *states: tuple[str, ...]) -> None:
        self.codes = [{state: s for s, state in enumerate(own)} for own in states]

    def __missing__(self, text: str) -> int:
        labels, number = labels_in(text), 0
        if len(labels) != len(self.codes):
            raise ValueError(f"expected the states of {len(self.codes)} parents")
        for own, label in zip(self.codes, labels):
            if label not in own:
                raise ValueError(f"no parent in that place has the state {label!r}")
            number = number * len(own) + own[label]
        self[text] = number
        return number


def read_table(
    rows: RowNumbers, entry: Entry, shape: tuple[int, ...], body: str, text: str, start: int
) -> np.ndarray:
    cells: list[float] = []
    places, default, at, end = [], None, 0, len(body.rstrip())
    while at < end:
        row = ROW.match(body, at)
        try:
            if row is None:
                raise ValueError(
                    "expected (STATES), table or default, then numbers and a semicolon"
                )
            values = row[3].replace(",", " ").split()
            if row[2] == "table":
                if at or body[row.end() :].strip():
                    raise ValueError("table must stand alone")
                # Here the node itself changes slowest.
                table = shaped(entry, numbers(values, entry.table_line), (shape[-1], *shape[:-1]))
                return np.moveaxis(table, 0, -1)
            if len(values) != shape[-1]:
                raise ValueError(f"expected {shape[-1]} numbers, not {len(values)}")
            if row[2]:
                default = values
            else:
                places.append(rows[row[1]])
                cells += map(float, values)
        except ValueError as cause:
            line = line_at(text, start + len(body) - len(body[at:].lstrip()))
            raise fail(line, f"in the table of {entry.name!r}, {cause}") from None
        at = row.end()
    n_rows = prod(shape[:-1])
    if len(set(places)) < len(places) or (default is None and len(places) < n_rows):
        raise fail(
            entry.table_line, f"the table of {entry.name!r} needs each of its {n_rows} rows once"
        )
    table = np.empty((n_rows, shape[-1]))
    if default is not None:
        table[:] = numbers(default, entry.table_line)
    table[places] = np.array(cells).reshape(-1, shape[-1])
    return table.reshape(shape)


def render(entries: list[Entry]) -> str:
    entries, lines = respell(entries, BARE, BARE), ["network unknown {", "}"]
    states = {entry.name: entry.states for entry in entries}
    for e in entries:
        lines += [
            f"variable {e.name} {{",
            f"  type discrete [ {len(e.states)} ] {{ {', '.join(e.states)} }};",
        ]
        lines += [f'  property "{PROPERTY} = {e.original}";'] * bool(e.original) + ["}"]
    for e in entries:
        lines.append(f"probability ( {e.name}{' | ' * bool(e.parents)}{', '.join(e.parents)} ) {{")
        for key, row in zip(
            product(*map(states.__getitem__, e.parents)), np.reshape(e.table, (-1, len(e.states)))
        ):
            label = f"({', '.join(key)})" if key else "table"
            lines.append(f"  {label} {', '.join(words(row))};")
        lines.append("}")
    return "\n".join([*lines, ""])
