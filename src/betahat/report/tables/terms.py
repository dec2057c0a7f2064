"""Terms in a table: which are shown, in what order, and under what name."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from betahat.errors import OptionError, suggestion

Pattern = str | re.Pattern[str]
_Named = dict[tuple[str, str], list[str]]

_TOKEN = re.compile(r"""`([^`]*)`|"[^"]*"|'[^']*'|(?<![\w.])([^\W\d][\w.]*)(?![\w.]*[(=])""")
_FACTOR = re.compile(r"[Ci]\((`[^`]*`|[\w.]+)(?:, (`[^`]*`|[\w.]+)(?=[,)]))?(?:,.*)?\)")


def parts(term: str) -> list[tuple[str, str | None]]:
    """An interaction's factors, each with its level: `C(g)[T.b]:x` is (C(g), b) and (x, None)."""
    found: list[tuple[str, str | None]] = []
    start = depth = at = 0
    quote = ""
    while at < len(term):
        letter = term[at]
        if quote:
            quote = "" if letter == quote else quote
        elif letter in "`'\"":
            quote = letter
        elif letter in "()":
            depth += 1 if letter == "(" else -1
        elif letter == ":" and not depth:
            found.append((term[start:at], None))
            start = at + 1
        elif letter == "[" and not depth:
            # A level is the user's text and may hold any character, so only "]:" can end it early.
            end = term.find("]:", at)
            end = len(term) - 1 if end < 0 else end
            found.append((term[start:at], term[at + 1 : end].removeprefix("T.")))
            at, start = end + 1, end + 2
        at += 1
    return [*found, (term[start:], None)] if start < len(term) else found


def _variables(expression: str) -> set[str]:
    return {quoted or bare for quoted, bare in _TOKEN.findall(expression)} | {expression}


def label(term: str, labels: Mapping[str, str]) -> str:
    """A term's own label, or its name with the labels of its variables put in."""
    if term in labels:
        return labels[term]
    pieces = parts(term)
    if not any(labels.keys() & _variables(expression) for expression, _ in pieces):
        return term
    return " × ".join(_part_label(expression, level, labels) for expression, level in pieces)


def _part_label(expression: str, level: str | None, labels: Mapping[str, str]) -> str:
    def named(text: str) -> str:
        return labels.get(text) or _TOKEN.sub(lambda m: labels.get(m[1] or m[2], m[0]), text)

    for whole in (f"{expression}[T.{level}]", f"{expression}[{level}]"):
        if level is not None and whole in labels:
            return labels[whole]
    if expression not in labels:
        if factor := _FACTOR.fullmatch(expression):
            times = f" × {named(factor[2])}" if factor[2] and expression[0] == "i" else ""
            return named(factor[1]) + ("" if level is None else f": {level}") + times
        if power := re.fullmatch(r"I\((`[^`]*`|[\w.]+) \*\* ([23])\)", expression):
            return named(power[1]) + "²³"[int(power[2]) - 2]
        if expression.startswith("I(") and expression.endswith(")"):
            expression = expression[2:-1]
    return named(expression) + ("" if level is None else f": {level}")


def effect_label(effect: str, labels: Mapping[str, str]) -> str:
    """An absorbed effect in words: `a^b` is a × b, and `a[x]` adds slopes."""
    own = labels.get(effect)
    if own and re.search(r"\b(?:[Ee]ffects?|FEs?)$", own):
        return own
    if own:
        return f"{own} effects"
    levels, _, slopes = effect.partition("[")
    words = " × ".join(labels.get(name.strip("`"), name) for name in levels.split("^"))
    return f"{words} effects" + (f" and slopes on {label(slopes[:-1], labels)}" if slopes else "")


def select(
    terms: Sequence[str],
    keep: Sequence[Pattern] | None,
    drop: Sequence[Pattern],
    order: Sequence[Pattern],
) -> list[str]:
    """The terms to show. `keep` orders them too, and those of `order` come before all others."""
    named = _by_name(terms) if keep or drop or order else {}
    shown = list(terms) if keep is None else _matching("keep", keep, terms, named)
    unwanted = set(_matching("drop", drop, terms, named))
    ranked = {term: rank for rank, term in enumerate(_matching("order", order, terms, named))}
    kept = [term for term in shown if term not in unwanted]
    return sorted(kept, key=lambda term: ranked.get(term, len(ranked)))


def _by_name(terms: Sequence[str]) -> _Named:
    """The terms under each way of naming them: in full, without spaces, and by a variable."""
    found: _Named = {}
    for term in terms:
        used = {("uses", name) for factor, _ in parts(term) for name in _variables(factor)}
        for key in (("is", term), ("spells", term.replace(" ", "")), *used):
            found.setdefault(key, []).append(term)
    return found


def _matching(
    argument: str, patterns: Sequence[Pattern], terms: Sequence[str], named: _Named
) -> list[str]:
    found: dict[str, None] = {}
    for pattern in patterns:
        matched = _matches(pattern, terms, named)
        if not matched:
            text = pattern if isinstance(pattern, str) else pattern.pattern
            raise OptionError(
                f"{argument}= has {text!r}, which is no term. {suggestion(text, terms)}"
            )
        found |= dict.fromkeys(matched)
    return list(found)


def _matches(pattern: Pattern, terms: Sequence[str], named: _Named) -> list[str]:
    """The term of that name; failing that, those that use the variable or fit the wildcards."""
    if isinstance(pattern, re.Pattern):
        return [term for term in terms if pattern.search(term)]
    if not isinstance(pattern, str):
        raise OptionError(f"Terms are chosen by name or by re.compile(...), not by {pattern!r}.")
    for key in (("is", pattern), ("spells", pattern.replace(" ", "")), ("uses", pattern)):
        if key in named:
            return named[key]
    wildcards = re.compile(".*".join(map(re.escape, re.split(r"\*+", pattern))))
    return [term for term in terms if wildcards.fullmatch(term)]
