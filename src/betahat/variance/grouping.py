"""Codes of groups: sorting by them, crossing them, and what is nested in them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd

from betahat.absorb import Absorber, is_nested
from betahat.numerics.arrays import Codes, Positions


class TooLarge(Exception):
    """Effects cross clusters too widely for dense algebra. The message ends a sentence on them."""


class Unsettled(Exception):
    """An iteration met a cluster whose leverage is too near 1 for it to be quick."""


def nested_effects(absorber: Absorber, cluster: Codes) -> list[bool]:
    """For each effect, whether each of its levels lies within one cluster."""
    return [is_nested(effect.codes, effect.size, cluster) for effect in absorber.effects]


def order_by(codes: Codes) -> Positions | None:
    """The stable order that sorts `codes`; None if they are sorted already."""
    if (codes[1:] >= codes[:-1]).all():
        return None
    # Sorting values is several times faster than argsort, so each carries its position along.
    keys = codes.astype(np.int64) << 32
    keys |= np.arange(len(codes))
    keys.sort()
    keys &= 2**32 - 1
    return keys


def intersection(factors: Sequence[tuple[Codes, int]]) -> tuple[Codes | None, int]:
    """Codes for the combinations of several (codes, size) that two rows or more share.

    A row that is alone in its combination has the code -1; if every row is, there are no codes.
    """
    keys, span = factors[0][0].astype(np.int64), factors[0][1]
    shift = len(keys).bit_length()
    for codes, size in factors[1:]:
        keys *= size
        keys += codes
        span *= size
        if span.bit_length() > 63 - shift:
            keys, distinct = pd.factorize(keys)
            span = len(distinct)
    if (keys[1:] > keys[:-1]).all():
        return None, 0
    keys <<= shift
    keys |= np.arange(len(keys))
    keys.sort()
    repeats = np.zeros(len(keys) + 1, bool)  # whether a sorted row repeats the one before
    np.less(keys[1:] ^ keys[:-1], 1 << shift, out=repeats[1:-1])
    shared = np.flatnonzero(repeats[:-1] | repeats[1:])
    if not len(shared):
        return None, 0
    numbers = np.cumsum(~repeats[shared], dtype=np.int32) - 1
    found = np.full(len(keys), -1, np.int32)
    found[keys[shared] & ((1 << shift) - 1)] = numbers
    return found, int(numbers[-1]) + 1
