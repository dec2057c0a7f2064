"""The fitted effects themselves: their values under a stated normalisation, and predictions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from betahat.absorb.absorber import Absorber, Solution
from betahat.absorb.effects import FLAT, reciprocal
from betahat.numerics.arrays import Codes, Floats

# A prediction that moves by more than this along a unit-sized null vector is not identified.
_MOVES = 1e-6


@dataclass(frozen=True, eq=False)
class EffectValues:
    """The effects of one fit. The tuples have one entry for each effect, in the formula's order.

    The first effect carries the constant. Each later one is 0 at its first level in every
    component that it forms with `partners[e]`, the earlier effect that splits it the most.
    """

    intercepts: tuple[Floats, ...]  # (size,), where the slope variables are 0
    slopes: tuple[tuple[Floats, ...], ...]  # (size,) each; NaN where the variable does not vary
    components: tuple[Codes, ...]  # (size,); only values with the same label can be compared
    partners: tuple[int | None, ...]
    _absorber: Absorber
    _tables: tuple[Floats, ...]  # (size,) for each part, the constant included
    _lost_links: bool

    @property
    def unique(self) -> bool:
        """Whether the normalisation settles every value.

        It does not where effects are collinear in a further way, as age, year and cohort are.
        """
        if not self._null:
            return True
        return all(
            np.ptp(_normalise(self._absorber, [table[:, j] for table in self._null])[0][e]) < _MOVES
            for j in range(self._null[0].shape[1])
            for e in range(len(self.intercepts))
        )

    def predict(self, codes: Sequence[Codes], slopes: Sequence[Sequence[Floats]]) -> Floats:
        """The sum of the effects on new rows, given each effect's codes and slope variables.

        NaN where a code is -1, and where the sample does not determine the sum: for levels from
        different components, or a new value of a slope variable that did not vary in its level.
        """
        absorber = self._absorber
        known = np.logical_and.reduce([column >= 0 for column in codes])
        for (a, b), link in absorber.links.items():
            if link.count > 1:
                known &= link.labels[0][codes[a]] == link.labels[1][codes[b]]
        total = np.zeros(len(known))
        drift: Floats | float = 0.0
        earlier: list[Floats] = []
        for p, (part, (e, _)) in enumerate(zip(absorber.basis, absorber.parts)):
            level = codes[e]
            if part.values is None:
                earlier = [np.ones(len(known))]
            else:
                terms = [loading[level] * old for loading, old in zip(part.loadings, earlier)]
                values = slopes[e][len(earlier) - 1] - np.sum(terms, axis=0)
                flat = part.squares[level] == 0
                known &= ~flat | (np.abs(values) <= 16 * FLAT * np.abs(terms).sum(axis=0))
                earlier.append(np.where(flat, 0.0, values))
            total += self._tables[p][level] * earlier[-1]
            if self._null:
                drift = drift + self._null[p][level] * earlier[-1][:, None]
        if self._null:
            known &= np.abs(drift).max(axis=1) < _MOVES
        return np.where(known, total, np.nan)

    @cached_property
    def _null(self) -> list[Floats]:
        """Four random sets of coefficients that fit nothing; none where components tell it all.

        They are random coefficients less the solver's fit to the columns that those make.
        """
        absorber = self._absorber
        if len(absorber.effects) == 1 or (len(absorber.parts) == 2 and not self._lost_links):
            return []
        random = np.random.default_rng(0)
        tables = []
        for part in absorber.basis:
            if part.values is None:
                weight = part.squares
            unit = np.sqrt(weight * reciprocal(part.squares))
            tables.append(random.standard_normal((part.size, 4)) * unit[:, None])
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
    intercepts, slopes = _normalise(absorber, tables)
    partners = [_partner(absorber, e) for e in range(len(absorber.effects))]
    labels = [absorber.links[a, b].labels[1] for b, a in enumerate(partners) if a is not None]
    own = [absorber.links[0, b] for b in range(1, len(partners))]
    labels.insert(
        0,
        max(own, key=lambda link: link.count).labels[0]
        if own
        else np.zeros(absorber.effects[0].size, dtype=np.int32),
    )
    return EffectValues(
        tuple(intercepts),
        tuple(slopes),
        tuple(np.array(label) for label in labels),
        tuple(partners),
        absorber,
        tuple(tables),
        solution.lost_links,
    )


def _partner(absorber: Absorber, effect: int) -> int | None:
    return max(range(effect), key=lambda a: absorber.links[a, effect].count, default=None)


def _normalise(
    absorber: Absorber, tables: Sequence[Floats]
) -> tuple[list[Floats], list[tuple[Floats, ...]]]:
    """Each effect's intercepts and slopes, from the coefficients of its orthogonal parts."""
    intercepts, slopes = [], []
    for e in range(len(absorber.effects)):
        own = [p for p, (owner, _) in enumerate(absorber.parts) if owner == e]
        plain = [tables[p].copy() for p in own]
        for k in reversed(range(1, len(own))):
            for j, loading in enumerate(absorber.basis[own[k]].loadings):
                # Variable k is its part plus loading * part j, so part j has had that much.
                plain[j] -= loading * plain[k]
        intercepts.append(plain[0])
        varies = [absorber.basis[p].squares > 0 for p in own]
        slopes.append(tuple(np.where(varies[k], plain[k], np.nan) for k in range(1, len(own))))
    for b in reversed(range(len(intercepts))):
        a = _partner(absorber, b)
        if a is not None:
            of_a, of_b = absorber.links[a, b].labels
            reference = intercepts[b][np.unique(of_b, return_index=True)[1]]
            intercepts[b] -= reference[of_b]
            intercepts[a] += reference[of_a]
    return intercepts, slopes
