"""The fitted effects themselves: their values under a stated normalisation, and predictions."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from betahat.absorb.absorber import Absorber, Solution
from betahat.absorb.effects import FLAT
from betahat.numerics.arrays import Codes, Floats, Mask, Positions, product

# A prediction that moves by more than this along a unit-sized null vector is not identified.
_MOVES = 1e-6


@dataclass(frozen=True, slots=True, eq=False)
class Normalised:
    """The effects' values. The tuples have one entry for each effect, in the formula's order.

    The first effect carries the constant. Each later one is 0 at its first level in every
    component that it forms with `partners[e]`, the earlier effect that splits it the most.
    """

    intercepts: tuple[Floats, ...]  # (size,), where the slope variables are 0
    slopes: tuple[tuple[Floats, ...], ...]  # (size,) each; NaN where the variable does not vary
    components: tuple[Codes, ...]  # (size,); only values with the same label can be compared
    partners: tuple[int | None, ...]
    unique: bool  # false if effects are collinear in a further way, as age, year and cohort are


@dataclass(frozen=True, eq=False)
class EffectValues:
    """The effects of one fit."""

    absorber: Absorber
    tables: tuple[Floats, ...]  # (size,) for each part, the constant included
    lost_links: bool

    def normalised(self, orders: Sequence[Positions] | None = None) -> Normalised:
        """The values, where `orders` lists each effect's levels from first to last."""
        absorber, count = self.absorber, len(self.absorber.effects)
        orders = orders or [np.arange(effect.size) for effect in absorber.effects]
        intercepts, slopes = zip(*(_plain(absorber, self.tables, e) for e in range(count)))
        _pin_first_levels(absorber, intercepts, orders)
        partners = [_partner(absorber, e) for e in range(count)]
        labels = [np.zeros(absorber.effects[0].size, dtype=np.int32)]
        if count > 1:
            finest = max(range(1, count), key=lambda b: absorber.links[0, b].count)
            labels = [absorber.links[0, finest].labels[0]]
        labels += [absorber.links[a, b].labels[1] for b, a in enumerate(partners) if a is not None]
        components = tuple(np.array(label) for label in labels)
        return Normalised(intercepts, slopes, components, tuple(partners), self._is_settled(orders))

    def portable(self) -> EffectValues:
        """The same values with nothing by row, to send to a worker."""
        light = replace(self, absorber=self.absorber.without_rows())
        vars(light)["_null"] = self._null
        return light

    def _is_settled(self, orders: Sequence[Positions]) -> bool:
        """Whether the normalisation takes every null vector to zero."""
        null = [table / unit for table, unit in zip(self._null, _units(self.absorber))]
        if null:
            dummies = [t for t, part in zip(null, self.absorber.basis) if part.values is None]
            _pin_first_levels(self.absorber, dummies, orders)
        return all(np.abs(table).max() < _MOVES for table in null)

    def predict(self, codes: Sequence[Codes], slopes: Sequence[Sequence[Floats]]) -> Floats:
        """The sum of the effects on new rows, given each effect's codes and slope variables.

        NaN where a code is -1, and where the sample does not determine the sum: for levels from
        different components, or a new value of a slope variable that did not vary in its level.
        """
        columns, known = self.columns(codes, slopes)
        total = np.zeros(len(known))
        for table, (e, _), values in zip(self.tables, self.absorber.parts, columns):
            total += product(table.take(codes[e]), values)
        total[~known] = np.nan
        return total

    def columns(
        self, codes: Sequence[Codes], slopes: Sequence[Sequence[Floats]]
    ) -> tuple[list[Floats | None], Mask]:
        """Each part's values on new rows (None for ones), and where `predict` is not NaN."""
        absorber = self.absorber
        known = np.logical_and.reduce([column >= 0 for column in codes])
        for (a, b), link in absorber.links.items():
            if link.count > 1:
                known &= link.labels[0][codes[a]] == link.labels[1][codes[b]]
        columns: list[Floats | None] = []
        drift: Floats | float = 0.0
        earlier: list[Any] = []
        for p, (part, (e, _)) in enumerate(zip(absorber.basis, absorber.parts)):
            level = codes[e]
            if part.values is None:
                earlier = [1.0]
            else:
                terms = [loading[level] * old for loading, old in zip(part.loadings, earlier)]
                values = slopes[e][len(earlier) - 1] / part.unit - np.sum(terms, axis=0)
                flat = part.squares[level] == 0
                known &= ~flat | (np.abs(values) <= 16 * FLAT * np.abs(terms).sum(axis=0))
                earlier.append(np.where(flat, 0.0, values))
            columns.append(None if part.values is None else earlier[-1])
            if self._null:
                drift = drift + self._null[p].take(level, axis=0) * np.reshape(earlier[-1], (-1, 1))
        if self._null:
            known &= np.abs(drift).max(axis=1) < _MOVES
        return columns, known

    @cached_property
    def _null(self) -> list[Floats]:
        """Four random sets of coefficients that fit nothing; none where components tell it all.

        They are random coefficients less the solver's fit to the columns that those make.
        """
        absorber = self.absorber
        if len(absorber.effects) == 1 or (len(absorber.parts) == 2 and not self.lost_links):
            return []
        random = np.random.default_rng(0)
        tables = [
            random.standard_normal((part.size, 4)) * unit * (part.squares > 0)[:, None]
            for part, unit in zip(absorber.basis, _units(absorber))
        ]
        for _ in range(2):  # the second round removes the solver's error
            sums, norms = [], []
            for j in range(4):  # one column of rows at a time, to spare memory
                column = absorber.fitted([table[:, j : j + 1] for table in tables])
                sums.append(absorber.sums(column))
                norms.append(absorber.norms(column))
            fit = absorber.solve([np.hstack(part) for part in zip(*sums)], np.concatenate(norms))
            tables = [table - fitted for table, fitted in zip(tables, fit.tables)]
        return tables


def effect_values(
    absorber: Absorber, solution: Solution, combination: Floats, constant: float = 0.0
) -> EffectValues:
    """The effects fitted to Z @ combination + constant, where `solution` is their fit to Z."""
    tables = [table @ combination for table in solution.tables]
    tables[0] = tables[0] + constant
    return EffectValues(absorber, tuple(tables), solution.lost_links)


def _units(absorber: Absorber) -> Iterator[Floats]:
    """For each part, (size, 1): the coefficient that moves a level's rows by about 1."""
    for part in absorber.basis:
        if part.values is None:
            weight = part.squares
        yield np.sqrt(weight / np.where(part.squares > 0, part.squares, weight))[:, None]


def _partner(absorber: Absorber, effect: int) -> int | None:
    return max(range(effect), key=lambda a: absorber.links[a, effect].count, default=None)


def _plain(
    absorber: Absorber, tables: Sequence[Floats], effect: int
) -> tuple[Floats, tuple[Floats, ...]]:
    """An effect's intercepts and slopes, from the coefficients of its orthogonal parts."""
    own = [p for p, (owner, _) in enumerate(absorber.parts) if owner == effect]
    plain = [tables[p].copy() for p in own]
    for k in reversed(range(1, len(own))):
        for j, loading in enumerate(absorber.basis[own[k]].loadings):
            # Variable k is its part plus loading * part j, so part j has had that much.
            plain[j] -= loading * plain[k]
    sloped = zip(plain[1:], (absorber.basis[p] for p in own[1:]))
    return plain[0], tuple(np.where(part.squares > 0, b / part.unit, np.nan) for b, part in sloped)


def _pin_first_levels(
    absorber: Absorber, intercepts: Sequence[Floats], orders: Sequence[Positions]
) -> None:
    """Move each later effect's first value in each component to its partner, in place."""
    for b in reversed(range(len(intercepts))):
        if (a := _partner(absorber, b)) is not None:
            of_a, of_b = absorber.links[a, b].labels
            reference = intercepts[b][orders[b][np.unique(of_b[orders[b]], return_index=True)[1]]]
            intercepts[b][:] -= reference[of_b]
            intercepts[a][:] += reference[of_a]
