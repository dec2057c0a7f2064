"""Numbers and lists as a sentence would give them."""

from __future__ import annotations

import math
from collections.abc import Sequence


def figure(value: float, digits: int = 3) -> str:
    """`value` to so many significant digits; whole digits are never rounded away."""
    if not math.isfinite(value):
        return "undefined" if math.isnan(value) else "∞" if value > 0 else "-∞"
    if value == 0:
        return "0"
    rounded = f"{value:.{digits - 1}e}"
    exponent = int(rounded.partition("e")[2])
    if not -5 < exponent < 12:
        return rounded
    return f"{value:,.{max(0, digits - 1 - exponent)}f}"


def brief(value: float, digits: int = 4) -> str:
    """As `figure`, without zeros at the end: for counts, and values that may well be round."""
    text = figure(value, digits)
    return text.rstrip("0").rstrip(".") if "." in text and "e" not in text else text


def percent(share: float, digits: int = 3) -> str:
    """A proportion as a percentage."""
    return f"{figure(100 * share, digits)}%" if math.isfinite(share) else figure(share)


def chance(pvalue: float) -> str:
    """A p-value as a clause."""
    if math.isnan(pvalue):
        return "p undefined"
    return "p < 0.001" if pvalue < 0.001 else f"p = {pvalue:.3f}"


def counted(count: float, noun: str) -> str:
    """A count with its noun, singular or plural."""
    return f"{brief(count)} {noun}{'' if count == 1 else 's'}"


def series(items: Sequence[str], most: int = 5, word: str = "and") -> str:
    """'a, b and c', or the first few and how many more."""
    if len(items) > most:
        return f"{', '.join(items[: most - 1])} {word} {len(items) - most + 1:,} more"
    return f" {word} ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))
