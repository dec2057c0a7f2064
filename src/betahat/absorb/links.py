"""How the levels of effects hang together: singletons, nesting and connected components."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from betahat.absorb.effects import Effect
from betahat.numerics.arrays import Codes, Floats, Mask


def find_singletons(
    codes: Sequence[Codes], sizes: Sequence[int], freq: Floats | None = None
) -> Mask | None:
    """The rows to keep once singletons are dropped, again and again; None if that is all of them.

    A singleton is the only row of a level of any effect, unless its frequency weight is above 1.
    Levels may be empty.
    """
    keep = np.ones(len(codes[0]), dtype=bool)
    while True:
        lone = np.zeros_like(keep)
        for column, size in zip(codes, sizes):
            lone |= (np.bincount(column[keep], minlength=size) == 1)[column]
        lone &= keep if freq is None else keep & (freq <= 1)
        if not lone.any():
            return None if keep.all() else keep
        keep &= ~lone


def is_nested(codes: Codes, size: int, outer: Codes) -> bool:
    """Whether all the rows of each level of `codes` share one level of `outer`."""
    if codes is outer:
        return True
    partner = np.empty(size, dtype=outer.dtype)
    partner[codes] = outer
    return bool((partner[codes] == outer).all())


@dataclass(frozen=True, slots=True, eq=False)
class Components:
    """The groups into which two effects fall, when a row joins its level of each."""

    count: int
    labels: tuple[Codes, Codes]  # each level's group, for the first effect and for the second


def components(first: Effect, second: Effect) -> Components:
    """The connected components of two effects, numbered in the order of the smaller one's levels."""
    large, small = (first, second) if first.size >= second.size else (second, first)
    partner, root = _join(large, small)
    is_root = root == np.arange(small.size)
    of_small = (np.cumsum(is_root, dtype=np.int32) - 1)[root]
    count = int(is_root.sum())
    of_large = of_small[partner] if count > 1 else np.broadcast_to(np.int32(0), large.size)
    return Components(count, (of_large, of_small) if large is first else (of_small, of_large))


def _join(large: Effect, small: Effect) -> tuple[Codes, Codes]:
    """A level of `small` for each level of `large`, and the least level that each one reaches."""
    partner = np.empty(large.size, dtype=np.int32)
    partner[large.codes] = small.codes
    root = np.arange(small.size, dtype=np.int32)
    left, right = partner[large.codes], small.codes
    while (apart := left != right).any():
        left, right = left[apart], right[apart]
        np.minimum.at(root, np.maximum(left, right), np.minimum(left, right))
        while ((above := root[root]) != root).any():
            root = above
        left, right = root[left], root[right]
    return partner, root
