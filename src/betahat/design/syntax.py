"""The words and brackets of a formula: enough to cut it into parts before anything is parsed."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from betahat.errors import FormulaError

MOST_CHARACTERS = 200_000
MOST_BRACKETS = 40  # open at one time

_TOKEN = re.compile(
    r"""(?P<space>\s+)
      | (?P<quoted>`[^`]+`)
      | (?P<string>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')
      | (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?(?![\w.]))
      | (?P<name>\.*\w[\w.]*)
      | (?P<open>[(\[{])
      | (?P<close>[)\]}])
      | (?P<operator>%in%|\*\*|[^`"'])
      | (?P<unclosed>.)""",
    re.VERBOSE | re.DOTALL,
)
_CLOSER = {"(": ")", "[": "]", "{": "}"}


class Token(NamedTuple):
    """A piece of text, and how many brackets are open around it. A bracket is outside itself."""

    kind: str
    text: str
    depth: int


def tokens(text: str) -> Iterator[Token]:
    """The tokens of `text`, spaces too, with its quotes and brackets checked."""
    if len(text) > MOST_CHARACTERS:
        raise FormulaError(
            f"The formula has {len(text):,} characters; the limit is {MOST_CHARACTERS:,}. "
            "Write `y ~ .` for all columns, or pass them as one 2-D array."
        )
    opened: list[str] = []
    for match in _TOKEN.finditer(text):
        kind, word = str(match.lastgroup), match.group()
        if kind == "unclosed":
            raise FormulaError(
                f"A {word} in {brief(text)} opens a quote that is empty or unclosed."
            )
        if kind == "close" and (not opened or _CLOSER[opened.pop()] != word):
            raise FormulaError(f"A {word!r} in {brief(text)} closes no bracket. Check the pairs.")
        yield Token(kind, word, len(opened))
        if kind == "open":
            opened.append(word)
            if len(opened) > MOST_BRACKETS:
                raise FormulaError(
                    f"Brackets are nested more than {MOST_BRACKETS} deep in {brief(text)}. "
                    "Compute that part as a column first."
                )
    if opened:
        raise FormulaError(
            f"A {opened[-1]!r} in {brief(text)} is never closed. Add {_CLOSER[opened[-1]]!r}."
        )


def split(text: str, separator: str) -> list[str]:
    """`text` cut at each `separator` that is outside all brackets and quotes."""
    parts: list[list[str]] = [[]]
    for token in tokens(text):
        if token.depth == 0 and token.kind == "operator" and token.text == separator:
            parts.append([])
        else:
            parts[-1].append(token.text)
    return ["".join(part).strip() for part in parts]


def quoted(name: str) -> str:
    """A column's name as a formula must spell it."""
    return name if name.isidentifier() else f"`{name}`"


def brief(text: str) -> str:
    """`text` quoted for a message, and cut short if it is long."""
    return repr(text if len(text) <= 80 else text[:77] + "...")
