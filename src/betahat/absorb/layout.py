"""Which parts are eliminated and which are solved for, and what is known of the null space."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from betahat.absorb.effects import Part, Tally
from betahat.numerics.arrays import Codes, Floats

if TYPE_CHECKING:
    from betahat.absorb.grouped import Grouped

_NARROW = 256  # the most levels that border a sparse system as dense columns


@dataclass(frozen=True, slots=True, eq=False)
class Islands:
    """The components that one effect forms with the eliminated one. Each is a null vector."""

    count: int
    labels: Codes


@dataclass(frozen=True, slots=True, eq=False)
class Solved:
    """A solution of the reduced system."""

    x: Floats  # (unknowns, m)
    residual: Floats  # b - S x
    error: Floats  # (m,), beyond rounding
    amplification: float  # see `Layout.amplification`
    rank: int | None  # of the system, if the method found it


@dataclass(frozen=True, slots=True, eq=False)
class Layout:
    """The eliminated effect's parts, and the rest, whose levels in turn are the unknowns."""

    first: tuple[Part, ...]
    rest: tuple[Part, ...]  # the largest first
    weights: Floats | None
    tally: Tally  # of the eliminated effect
    islands: dict[int, Islands]  # for each set of dummies in `rest`

    @property
    def size(self) -> int:
        return sum(part.size for part in self.rest)

    @property
    def two_way(self) -> bool:
        """Whether there are just two sets of dummies, so that the reduced system is a Laplacian."""
        return len(self.first) == len(self.rest) == len(self.islands) == 1

    @property
    def most_rank(self) -> int:
        """The reduced system's rank, unless effects are collinear in a way that we cannot see."""
        used = sum(np.count_nonzero(part.squares) for part in self.rest)
        return int(used - sum(islands.count for islands in self.islands.values()))

    def span(self, p: int) -> slice:
        """Where the levels of rest[p] lie among the unknowns."""
        start = sum(part.size for part in self.rest[:p])
        return slice(start, start + self.rest[p].size)

    def squares(self) -> Floats:
        """The diagonal of D2'W D2."""
        return np.concatenate([part.squares for part in self.rest])

    def pinned(self) -> Floats:
        """The same with 0 for the heaviest level of each island, which a factor leaves out."""
        pinned = self.squares()
        for p, islands in self.islands.items():
            squares = self.rest[p].squares
            if islands.count == 1:
                pinned[self.span(p)][squares.argmax()] = 0.0
                continue
            heaviest, chosen = np.zeros(islands.count), np.empty(islands.count, dtype=np.intp)
            np.maximum.at(heaviest, islands.labels, squares)
            levels = np.flatnonzero(squares == heaviest[islands.labels])
            chosen[islands.labels[levels]] = levels
            pinned[self.span(p)][chosen] = 0.0
        return pinned

    def amplification(self, invert: Callable[[Floats], Floats]) -> float:
        """The error in the fit per unit of relative rounding in the sums, given x = invert(b).

        It is measured on four made-up roundings, each level's in proportion to its weight.
        """
        sizes = [part.squares / math.sqrt(part.squares.sum() or 1.0) for part in self.rest]
        noise = np.random.default_rng(0).random((self.size, 4)) - 0.5
        noise *= np.concatenate(sizes)[:, None]
        return math.sqrt(3 * abs(np.vdot(noise, invert(noise))))

    def wide_count(self) -> int:
        """How many of `rest` are wide. The dense blocks may cost about as much as a few passes."""
        nobs, groups = len(self.first[0].codes), self.first[0].size * len(self.first)
        for count in range(len(self.rest)):
            narrow = sum(part.size for part in self.rest[count:])
            cheap = groups * narrow * (narrow + 32) + narrow**3 <= 600 * nobs + 1e7
            if cheap and (count == 0 or (narrow <= _NARROW and self.size * narrow <= nobs + 1e6)):
                return count
        return len(self.rest)

    def grouped(self, wide: int) -> Grouped:
        from betahat.absorb.grouped import Grouped

        return Grouped(self.first, self.rest, self.weights, self.tally, wide)
