"""Cross-products to about 75 or 95 bits, from ordinary matrix products.

Each column is cut into slices so short that products of slices, and their sums, are exact in
float64 (the error-free splitting of Ozaki, Ogita, Oishi and Rump).
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from betahat.numerics.arrays import Floats

_ROWS = 2**11  # summed at once, which leaves 21 bits for a slice


@dataclass(frozen=True, slots=True, eq=False)
class Extended:
    """An array in double-double precision: its value is high + low."""

    high: Floats
    low: Floats

    @classmethod
    def zeros(cls, width: int) -> Extended:
        """The cross-products of no rows."""
        return cls(np.zeros((width, width)), np.zeros((width, width)))

    def __add__(self, other: Extended) -> Extended:
        high, error = two_sum(self.high, other.high)
        return Extended(*two_sum(high, error + self.low + other.low))


def two_sum(a: Floats, b: Floats) -> tuple[Floats, Floats]:
    """a + b rounded, and what the rounding lost (Knuth)."""
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def two_product(a: Floats, b: Floats) -> tuple[Floats, Floats]:
    """a * b rounded, and what the rounding lost (Dekker)."""
    product = a * b
    (a1, a2), (b1, b2) = _halves(a), _halves(b)
    return product, ((a1 * b1 - product) + a1 * b2 + a2 * b1) + a2 * b2


def _halves(a: Floats) -> tuple[Floats, Floats]:
    spread = a * (2.0**27 + 1)
    high = spread - (spread - a)
    return high, a - high


def leading(values: Floats, bound: Floats, bits: int) -> Floats:
    """`values` rounded to a multiple of 2^-bits times the power of two above `bound`."""
    shift = np.ldexp(1.5, np.frexp(bound)[1] + 52 - bits)
    rounded = values + shift
    rounded -= shift
    return rounded


def sharp_product(high: Floats, low: Floats, right: Floats) -> Floats:
    """(high + low) @ right, with some 22 more bits to cancel than float64 has."""
    bits = (53 - len(right).bit_length()) // 2
    top = leading(high, np.abs(high).max(axis=1, keepdims=True), bits)
    front = leading(right, np.abs(right).max(axis=0), bits)
    return top @ front + (top @ (right - front) + ((high - top) + low) @ right)


def sharp_gram(values: Floats, room: Floats) -> Extended:
    """values @ values.T to about 75 bits. `values` and `room`, of twice its shape, are overwritten.

    Cut to 26 bits of the rows' norms, the leading slices have products whose sum is exact.
    """
    first, rest = room
    shift = np.sqrt(np.vecdot(values, values))[:, None] * 2.0**28
    np.add(values, shift, first)
    first -= shift
    np.subtract(values, first, rest)
    values += first
    mixed = values @ rest.T
    same = first
    if len(first) <= 16:  # on so few rows BLAS's general product is faster than its symmetric one
        rest[:], same = first, rest
    return Extended(first @ same.T, (mixed + mixed.T) / 2)


def extended_gram(high: Floats, low: Floats) -> Extended:
    """The same for high + low, to about 95 bits."""
    total, *others = (
        _products(high[:, start : start + _ROWS], low[:, start : start + _ROWS])
        for start in range(0, high.shape[1], _ROWS)
    )
    return sum(others, total)


def _products(high: Floats, low: Floats) -> Extended:
    bits = (53 - (high.shape[1] - 1).bit_length()) // 2
    largest = np.abs(high).max(axis=1, keepdims=True)
    first = leading(high, largest, bits)
    rest = high - first
    second = leading(rest, largest, 2 * bits)
    third = (rest - second) + low
    tail = second + third
    mixed, small = first @ second.T, first @ third.T
    exact = Extended(*two_sum(first @ first.T, mixed))
    return exact + Extended(mixed.T, small + small.T + tail @ tail.T)
