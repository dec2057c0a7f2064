"""How many digits a number gets."""

from __future__ import annotations

import math
from collections.abc import Iterable

MOST_DECIMALS = 7  # beyond this, zeros are harder to count than an exponent is to read
_LARGEST = 1e12


def _exponent(value: float) -> int:
    return int(f"{value:.1e}".partition("e")[2])


def decimals(sizes: Iterable[float], digits: int | None) -> int:
    """The decimals for numbers that stand together, from their sizes or their standard errors.

    The least keeps two significant digits. By default there are otherwise three decimals, or fewer
    where they would be false precision; a given `digits` is raised only to avoid a printed zero.
    """
    usable = [abs(size) for size in sizes if math.isfinite(size) and size]
    if not usable:
        return 3 if digits is None else digits
    exponent = _exponent(min(usable))
    if digits is None:
        return max(1 - exponent, min(3, 3 - exponent), 0)
    return digits if round(min(usable), digits) else max(digits, 1 - exponent)


def number(value: float, places: int) -> str:
    """`value` to `places` decimals, or with an exponent where that would be unreadable."""
    if math.isnan(value):
        return "n/a"
    if math.isinf(value):
        return "∞" if value > 0 else "-∞"
    if places > MOST_DECIMALS and not value:
        return "0"
    if places > MOST_DECIMALS or abs(value) >= _LARGEST:
        return f"{value:.{min(max(_exponent(value) + places, 2), 5)}e}"
    return f"{value:z,.{places}f}"


def probability(value: float, digits: int | None) -> str:
    """A p-value, which is never shown as zero."""
    places = max(digits or 3, 2)
    return f"<{10**-places:.{places}f}" if value < 10**-places else number(value, places)
