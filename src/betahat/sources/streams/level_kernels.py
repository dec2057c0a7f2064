"""A hash table of labels that grows a block at a time, and lets other threads run."""

from __future__ import annotations

from typing import Any

import numpy as np

from betahat.numerics.jit import kernel

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_FNV_PRIME = np.uint64(0x100000001B3)


@kernel
def hash_texts(bounds: Any, letters: Any, keys: Any) -> None:
    """FNV-1a of each text, letters[bounds[i]:bounds[i + 1]]."""
    for i in range(len(keys)):
        key = _GOLDEN
        for at in range(bounds[i], bounds[i + 1]):
            key = (key ^ np.uint64(letters[np.uint64(at)])) * _FNV_PRIME
        keys[i] = np.int64(key)


@kernel
def find(labels: Any, known: Any, slots: Any, size: int, fresh: Any, codes: Any) -> int:
    """Give each of `labels` its position among the first `size` of `known`; return the new size.

    Both are (keys, bounds, letters), with no bounds for numbers, whose keys say it all. If `fresh`
    has room, a label that is not known is added and its row is listed there; else its code is -1.
    The caller leaves room for all the labels. `slots` has a power of two entries.
    """
    keys, bounds, letters = labels
    own_keys, own_bounds, own_letters = known
    mask, before, text = np.uint64(len(slots) - 1), size, len(bounds) > 0
    for i in range(len(keys)):
        key = keys[i]
        mixed = np.uint64(key) * _GOLDEN
        slot = ((mixed ^ (mixed >> np.uint64(32))) * _GOLDEN >> np.uint64(32)) & mask
        while True:
            code = slots[slot]
            if code < 0:
                break
            if own_keys[np.uint32(code)] == key:
                if not text:
                    break
                start, own = bounds[i], own_bounds[code]
                length = bounds[i + 1] - start
                same = length == own_bounds[code + 1] - own
                for at in range(length if same else 0):
                    same &= letters[np.uint64(start + at)] == own_letters[np.uint64(own + at)]
                if same:
                    break
            slot = (slot + np.uint64(1)) & mask
        if code < 0 and len(fresh):
            code = slots[slot] = size
            own_keys[size], fresh[size - before] = key, i
            if text:
                start, own = bounds[i], own_bounds[size]
                own_bounds[size + 1] = own + bounds[i + 1] - start
                for at in range(bounds[i + 1] - start):
                    own_letters[own + at] = letters[start + at]
            size += 1
        codes[i] = code
    return size


@kernel
def find_in_range(keys: Any, low: int, span: int, table: Any, codes: Any) -> None:
    """codes = table[keys - low], and -1 outside `span`. An empty table changes nothing."""
    for i in range(len(keys)):
        at = np.uint64(np.int64(keys[i]) - low)
        codes[i] = np.int32(at) if at < np.uint64(span) else np.int32(-1)
    if len(table):
        for i in range(len(keys)):
            if codes[i] >= 0:
                codes[i] = table[np.uint32(codes[i])]


@kernel
def count(keys: Any, low: int, counts: Any) -> None:
    """counts[keys - low] += 1, for keys that the caller knows to be in range."""
    for i in range(len(keys)):
        counts[np.uint64(np.int64(keys[i]) - low)] += 1
