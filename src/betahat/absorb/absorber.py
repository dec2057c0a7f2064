"""Least squares on the dummies and slopes of the absorbed effects, from sums by level."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from betahat.absorb.effects import EPS, Effect, for_each, level_sums, reciprocal, split, tally
from betahat.absorb.layout import Islands, Layout, Solved
from betahat.absorb.links import components, is_nested
from betahat.absorb.tabulated import NULL_PIVOT, Tabulated
from betahat.errors import ConvergenceError, listing
from betahat.numerics.arrays import Codes, Floats
from betahat.numerics.threads import single_blas

if TYPE_CHECKING:
    from betahat.absorb.reduced import Reduced

_PIECE = 1 << 15  # levels
_SMALL_PRODUCT = 1 << 17  # BLAS starts no threads for less


@dataclass(frozen=True, slots=True, eq=False)
class Solution:
    """The effects' fit to m columns Z, which leaves Z - sum_p values_p * tables[p][codes_p]."""

    tables: tuple[Floats, ...]  # one (size, m) table for each of `Absorber.parts`
    error: Floats  # (m,) bounds the weighted norm of the error in each netted column
    floor: Floats  # (m,) the part of `error` that no refinement removes: the tables' last digits
    lost_links: bool  # whether some levels may be joined only by weights that vanish in rounding
    residual: Floats  # what the tables leave of the sums of the parts that were not eliminated


class Absorber:
    """The absorbed effects of one sample, ready to be fitted to any columns.

    The effect with the most parameters is eliminated exactly. What is left, the reduced system,
    is set up on first use, and is not pickled.
    """

    def __init__(self, effects: Sequence[Effect], weights: Floats | None = None) -> None:
        self.effects, self.weights = tuple(effects), weights
        self.nobs = len(effects[0].codes)
        tallies = for_each(lambda effect: tally(effect.codes, effect.size), effects, self.nobs)
        numbers = range(len(effects))
        by_effect = for_each(
            lambda e: split(effects[e], tallies[e].counts, weights), numbers, self.nobs
        )
        self.basis = [part for parts in by_effect for part in parts]
        self.parts = [(e, part.values) for e, parts in enumerate(by_effect) for part in parts]
        self.links = {
            (a, b): components(effects[a], effects[b])
            for a, b in itertools.combinations(numbers, 2)
        }
        self.largest = max(numbers, key=lambda e: effects[e].size * len(by_effect[e]))
        spanned = self._spanned()
        self._first = [p for p, (e, _) in enumerate(self.parts) if e == self.largest]
        self._rest = [
            p
            for p, (e, values) in enumerate(self.parts)
            if e != self.largest and (values is not None or e not in spanned)
        ]
        self._rest.sort(key=lambda p: -self.basis[p].size)
        islands = {
            position: self._islands(self.parts[p][0])
            for position, p in enumerate(self._rest)
            if self.basis[p].values is None
        }
        first, rest = (tuple(self.basis[p] for p in own) for own in (self._first, self._rest))
        self.layout = Layout(first, rest, weights, tallies[self.largest], islands)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_reduced"}

    def without_rows(self) -> Absorber:
        """A copy that describes the levels, but holds nothing by row, and so cannot solve."""
        light, codes, values = copy.copy(self), np.empty(0, np.int32), np.empty(0)
        light.effects = tuple(
            replace(e, codes=codes, slopes=(values,) * len(e.slopes)) for e in self.effects
        )
        light.basis = [
            replace(part, codes=codes, values=None if part.values is None else values)
            for part in self.basis
        ]
        light.parts = [(e, part.values) for (e, _), part in zip(self.parts, light.basis)]
        del light.layout, light.weights
        return light

    @cached_property
    def rank(self) -> int:
        """The parameters that the effects add to K: the dummies' rank, and one for each slope."""
        return self._dummy_rank(range(len(self.effects))) + self._slope_count()

    def rank_outside(self, clusters: Sequence[tuple[Codes, int]]) -> int:
        """The same for CR1: effects nested in a cluster variable count as one constant at most."""
        outside = [
            e
            for e, effect in enumerate(self.effects)
            if not any(
                size <= effect.size and is_nested(effect.codes, effect.size, codes)
                for codes, size in clusters
            )
        ]
        return max(self._dummy_rank(outside), 1) + self._slope_count()

    def solve(
        self, sums: Sequence[Floats], norms: Floats, start: Solution | None = None
    ) -> Solution:
        """Fit the effects to m columns Z, given `sums[p]` = D_p' W Z, (size, m), for each part.

        `norms` (m,) are the columns' weighted root sums of squares; the error aimed at is relative
        to them. To refine a solution, pass it as `start`, with the sums and norms of the columns
        net of it.
        """
        if not self._rest or self.nobs * self.layout.size * len(norms) < _SMALL_PRODUCT:
            return self._solve(sums, norms, start)
        import scipy.linalg  # noqa: F401  # its own BLAS can be limited only once it is loaded

        with single_blas():  # BLAS threads would spin between the products and slow our own
            return self._solve(sums, norms, start)

    def _solve(self, sums: Sequence[Floats], norms: Floats, start: Solution | None) -> Solution:
        sums = [np.ascontiguousarray(table, dtype=np.float64) for table in sums]
        first = [sums[p] for p in self._first]
        found: dict[int, Floats] = {}
        rounding = 4 * EPS * np.sqrt(self.nobs) * norms  # from adding up the sums
        unsolved, explained, lost = np.zeros_like(norms), np.zeros_like(norms), False
        residual = np.empty((0, len(norms)))
        if self._rest:
            right = np.concatenate([sums[p] for p in self._rest]) - self._reduced.reduce(first)
            solved = self._reduced.solve(right, norms)
            if not np.isfinite(solved.error).all():
                raise self.unconverged()
            unsolved, residual, lost = solved.error, solved.residual, self._loses_links(solved)
            explained = np.sqrt(np.abs(np.einsum("ij,ij->j", solved.x, right)))
            rounding += self._rounding(solved, explained, norms)
            ends = np.cumsum([self.basis[p].size for p in self._rest])
            found.update(zip(self._rest, np.split(solved.x, ends[:-1])))
            found.update(zip(self._first, self._reduced.substitute(first, solved.x)))
        else:
            for p in self._first:
                found[p] = sums[p] * reciprocal(self.basis[p].squares)[:, None]
        tables = [found[p] if p in found else np.zeros_like(sums[p]) for p in range(len(sums))]
        # No table is larger than the column and the other tables together.
        size = norms + 2 * sum(_norms(tables[p], self.basis[p].squares) for p in self._rest)
        floor = size * (np.sqrt(NULL_PIVOT) if lost else 2 * EPS)
        if start is not None:
            # The correction measures the error that was left, and rounding was part of that.
            for p in self._first:
                explained += _norms(sums[p], reciprocal(self.basis[p].squares))
            rounding = np.minimum(rounding, 4 * explained + 16 * EPS * norms)
            floor += start.floor
            for table, before in zip(tables, start.tables):
                table += before
        error = unsolved + rounding + floor
        return Solution(tuple(map(np.ascontiguousarray, tables)), error, floor, lost, residual)

    def explained(self, sums: Sequence[Floats], solution: Solution) -> Floats:
        """Z'W D (D'WD)^+ D'W Z, (m, m), from the sums and a first solution for them.

        With the residual's term, the solver's error enters only squared.
        """
        pieces = [
            (own[start : start + _PIECE], table[start : start + _PIECE])
            for own, table in zip(sums, solution.tables)
            for start in range(0, len(table), _PIECE)
        ]
        if self._rest:
            solved = np.concatenate([solution.tables[p] for p in self._rest])
            pieces.append((solved, solution.residual))
        cells = sums[self._first[0]].size
        with single_blas() if cells * len(solution.error) >= _SMALL_PRODUCT else nullcontext():
            total = sum(for_each(lambda two: two[0].T @ two[1], pieces, cells), np.zeros(()))
        return (total + total.T) / 2

    def sums(self, columns: Floats) -> list[Floats]:
        """D_p' W Z for each part, for columns Z (n, m) that are in memory."""
        return [
            np.column_stack(
                [level_sums(part.codes, part.size, self.weights, part.values, z) for z in columns.T]
            )
            for part in self.basis
        ]

    def norms(self, columns: Floats) -> Floats:
        """The weighted root sums of squares of columns (n, m) that are in memory."""
        return _norms(columns, self.weights)

    def fitted(self, tables: Sequence[Floats]) -> Floats:
        """D times the coefficients `tables`: (n, m)."""
        total = np.zeros((self.nobs, tables[0].shape[1]))
        for part, table in zip(self.basis, tables):
            rows = table.take(part.codes, axis=0)
            total += rows if part.values is None else rows * part.values[:, None]
        return total

    def project(self, columns: Floats) -> Floats:
        """D (D'WD)^+ D'W Z, the effects' fit to columns Z (n, m) that are in memory."""
        return self.fitted(self.solve(self.sums(columns), self.norms(columns)).tables)

    def leverage(self) -> Floats:
        """The diagonal of D (D'WD)^+ D'W, (n,): each row's leverage under the effects alone."""
        total = self._reduced.leverage() if self._rest else np.zeros(self.nobs)
        for part in (self.basis[p] for p in self._first):
            inverse = reciprocal(part.squares)[part.codes]
            total += inverse if part.values is None else inverse * part.values**2
        if self.weights is not None:
            total *= self.weights
        return np.minimum(total, 1.0, out=total)

    def _loses_links(self, solved: Solved) -> bool:
        if self.weights is None or solved.rank is None or solved.rank >= self.layout.most_rank:
            return False
        return bool(self.layout.two_way or self.weights.min() < 1e-8 * self.weights.max())

    @cached_property
    def _reduced(self) -> Tabulated | Reduced:
        if Tabulated.suits(self.layout):
            return Tabulated(self.layout)
        from betahat.absorb.reduced import Reduced

        return Reduced(self.layout)

    def _islands(self, effect: int) -> Islands:
        link = self.links[min(effect, self.largest), max(effect, self.largest)]
        return Islands(link.count, link.labels[effect > self.largest])

    def unconverged(self) -> ConvergenceError:
        """The error to raise when the effects cannot be removed accurately enough."""
        return ConvergenceError(
            f"The absorbed effects {listing(effect.name for effect in self.effects)} could not be "
            "removed to the accuracy that the estimates need: some levels are linked to the rest "
            "too weakly. Drop rows of negligible weight, keep the well-connected levels, or "
            "absorb fewer effects."
        )

    def _spanned(self) -> set[int]:
        """Effects whose dummies are sums of another effect's, as industries' are of firms'."""
        spanned: set[int] = set()
        for (a, b), link in self.links.items():
            for coarse, fine in ((b, a), (a, b)):
                covered = link.count == self.effects[coarse].size
                if covered and coarse != self.largest and fine not in spanned:
                    spanned.add(coarse)
        return spanned

    def _rounding(self, solved: Solved, explained: Floats, norms: Floats) -> Floats:
        """Rounding in the reduced system, which thin links amplify.

        A relative change of eps in the system moves the fit by eps |x| / sqrt(lambda), and the
        Rayleigh quotient of the solution x tells the lambda that matters to it. Rounding that
        varies from level to level reaches the other directions too.
        """
        size = _norms(solved.x, self.layout.squares())
        systematic = size * np.maximum(1.0, size * reciprocal(explained))
        return 16 * EPS * (systematic + (norms + size) * solved.amplification)

    def _dummy_rank(self, chosen: Sequence[int]) -> int:
        return sum(
            self.effects[b].size - max((self.links[a, b].count for a in chosen[:i]), default=0)
            for i, b in enumerate(chosen)
        )

    def _slope_count(self) -> int:
        return sum(effect.size * len(effect.slopes) for effect in self.effects)


def _norms(columns: Floats, weights: Floats | None) -> Floats:
    weighted = columns if weights is None else columns * weights[:, None]
    return np.sqrt(np.einsum("ij,ij->j", weighted, columns))
