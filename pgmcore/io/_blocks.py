"""The text formats are blocks, `heading { body }`, with quoted strings and comments."""

from __future__ import annotations

import re
from collections.abc import Iterator

from pgmcore.io._entries import fail, line_at

STRING = r'"[^"\n]*"'
WORD = re.compile(r'"([^"\n]*)"|([^\s,|"]+)')
DELIMITER = re.compile(rf'{STRING}|[{{}}"]')


def blank_comments(text: str, comment: str) -> str:
    """Comments become spaces, so that lines keep their numbers."""
    return re.sub(rf"({STRING})|{comment}", lambda m: m[1] or re.sub(r"[^\n]", " ", m[0]), text)


def labels_in(text: str) -> list[str]:
    if '"' not in text:
        return text.replace(",", " ").replace("|", " ").split()
    return [quoted or bare for quoted, bare in WORD.findall(text)]


def blocks(text: str) -> Iterator[tuple[str, int, int, int]]:
    """Each block's heading, where that begins, and where its body begins and ends."""
    depth = last = opened = 0
    for match in DELIMITER.finditer(text):
        if match[0] == "{":
            depth += 1
            opened = match.end() if depth == 1 else opened
        elif match[0] == "}":
            depth -= 1
            if depth == 0:
                heading = text[last : opened - 1].lstrip("; \t\r\n")
                yield heading.rstrip(), opened - 1 - len(heading), opened, match.start()
                last = match.end()
        if match[0] == '"' or not 0 <= depth <= 2:
            cause = (
                "a quotation is not closed"
                if match[0] == '"'
                else "the braces do not match, or nest too deeply"
            )
            raise fail(line_at(text, match.start()), cause)
    if rest := text[last:].lstrip("; \t\r\n"):
        raise fail(line_at(text, len(text) - len(rest)), "the file ends inside this block")
