"""Draws with replacement, as the number of times that each unit is drawn.

Units are taken a stretch at a time: first the draws are shared out among the stretches, then
placed within each. That is the same multinomial, but the counting stays in cache, and any part of
it can be made again from the seed, on any thread.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from betahat.numerics.arrays import Floats
from betahat.numerics.threads import map_ordered, single_blas

_STRETCH = 4096
_GROUP_CELLS = 2**16


class Resamples:
    """`reps` resamples of `units` units. With `freq`, a unit stands for that many copies."""

    def __init__(self, units: int, reps: int, seed: int, freq: Floats | None = None) -> None:
        self.units, self.reps, self.seed, self.freq = units, reps, seed, freq
        starts = np.arange(0, units, _STRETCH)
        self.stretches: list[slice] = [slice(s, min(s + _STRETCH, units)) for s in starts.tolist()]
        mass = np.diff(starts, append=units) if freq is None else np.add.reduceat(freq, starts)
        total = round(mass.sum())
        self.shares = np.random.default_rng(seed).multinomial(total, mass / mass.sum(), reps)
        self.group = _GROUP_CELLS // min(units, _STRETCH)

    def _counts(self, stretch: int, first: int) -> Floats:
        """(reps, units) for one stretch and the group of resamples from `first` on."""
        random = np.random.default_rng([self.seed, stretch + 1, first])
        shares, rows = self.shares[first : first + self.group, stretch], self.stretches[stretch]
        if self.freq is not None:
            chances = self.freq[rows] / self.freq[rows].sum()
            return random.multinomial(shares, chances).astype(np.float64)
        size = rows.stop - rows.start
        # A group has at most 2^16 cells, so that its cells are numbered in 16 bits.
        drawn = random.integers(size, size=shares.sum(), dtype=np.uint16)
        drawn += np.repeat((np.arange(len(shares)) * size).astype(np.uint16), shares)
        return np.bincount(drawn, minlength=len(shares) * size).reshape(-1, size).astype(float)

    def __iter__(self) -> Iterator[Floats]:
        """Each resample's counts, (units,)."""
        for first in range(0, self.reps, self.group):
            yield from np.hstack([self._counts(s, first) for s in range(len(self.stretches))])

    def sums(self, features: Callable[[slice], Floats]) -> Floats:
        """(reps, f): each resample's total of `features`, which gives (units, f) for a slice."""

        def summed(stretch: int) -> Floats:
            values = features(self.stretches[stretch])
            firsts = range(0, self.reps, self.group)
            return np.vstack([self._counts(stretch, first) @ values for first in firsts])

        if len(self.stretches) == 1:
            return summed(0)
        with single_blas():
            return sum(map_ordered(summed, range(len(self.stretches))), np.zeros((1, 1)))
