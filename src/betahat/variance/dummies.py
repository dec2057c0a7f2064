"""The hat matrix of the absorbed effects, in a form that can be cut up by cluster.

One effect is eliminated exactly. With A its orthonormal dummies and slopes, D the columns of the
other effects, M = A'WD and S = D'WD - M'M, the hat matrix is (AA' + (D - AM) S^+ (D - AM)') W.
Only S^+ is dense, so the eliminated effect may have any number of levels.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from betahat.absorb import Absorber, is_nested
from betahat.absorb.effects import Part, reciprocal
from betahat.absorb.tabulated import whitener
from betahat.numerics.arrays import Codes, Floats
from betahat.variance.grouping import TooLarge

Table = Any  # a dense array, or a sparse one where most cells are empty

MOST_LEVELS = 4_000  # of the effects that are not eliminated: S^+ is their square
# An effect that crosses the clusters is cheaper as plain columns, up to about this many.
_FEW_LEVELS = 40
_SMALL_TABLE = 2**16
_NULL_PIVOT = 1e-11  # clear of the rounding in sums over millions of rows


@dataclass(frozen=True, slots=True, eq=False)
class Spread:
    """A matrix of `size` columns with the same few entries in each row."""

    index: Codes  # (n, entries) their columns
    values: Floats  # (n, entries)
    size: int

    def matrix(self, weights: Floats | None = None) -> Any:
        """As a sparse array, with each row times its weight."""
        n, entries = self.index.shape
        values = self.values if weights is None else self.values * weights[:, None]
        starts = np.arange(n + 1, dtype=np.int32 if n * entries < 2**31 else np.int64) * entries
        return sparse.csr_array((values.ravel(), self.index.ravel(), starts), (n, self.size))


def table(rows: Any, columns: Any, values: Floats, shape: tuple[int, int]) -> Table:
    """`values` added up by row and column. The three arrays are broadcast together."""
    rows, columns, values = np.broadcast_arrays(rows, columns, values)
    if not values.size:
        return np.zeros(shape)
    if shape[0] * shape[1] <= max(6 * values.size, _SMALL_TABLE):
        cells = rows.astype(np.int64) * shape[1] + columns
        return np.bincount(cells.ravel(), values.ravel(), shape[0] * shape[1]).reshape(shape)
    return sparse.csr_array((values.ravel(), (rows.ravel(), columns.ravel())), shape)


def filled(matrix: Table) -> Floats:
    """A table as a dense array."""
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def cross(left: Spread, right: Spread, weights: Floats | None) -> Table:
    """left' diag(weights) right."""
    scaled = left.values if weights is None else left.values * weights[:, None]
    return table(
        left.index[:, :, None],
        right.index[:, None, :],
        scaled[:, :, None] * right.values[:, None, :],
        (left.size, right.size),
    )


@dataclass(frozen=True, slots=True, eq=False)
class Dummies:
    """The effects of a sample, arranged for one cluster variable."""

    first: Spread  # A: entry j of a row is in column j * levels + its level; perhaps no entries
    crosses: bool  # whether a level of A lies in more than one cluster
    rest: Spread  # D, each column of norm 1; a last, empty column stands for padding
    means: Table  # M
    inverse: Floats  # S^+
    weights: Floats | None  # of the rows, as the absorber has them


def arrange(
    absorber: Absorber, nested: Sequence[bool], unit: float = 1.0, joined: int | None = None
) -> Dummies:
    """Choose the effect to eliminate, and invert the system of the others.

    The columns are normalised under the absorber's weights divided by `unit`. With `joined`, only
    a nested effect is eliminated, and the others may have that many levels.
    """
    effects = absorber.effects
    by_effect = [
        [part for part, (owner, _) in zip(absorber.basis, absorber.parts) if owner == e]
        for e in range(len(effects))
    ]
    widths = [sum(part.size for part in parts) for parts in by_effect]
    inside, width = max(
        ((e, widths[e]) for e in range(len(effects)) if nested[e]),
        key=lambda pair: pair[1],
        default=(None, 0),
    )
    chosen = (
        inside
        if joined is not None or width + _FEW_LEVELS >= max(widths)
        else int(np.argmax(widths))
    )
    others = []
    for e, parts in enumerate(by_effect):
        if e != chosen:
            spanned = (
                chosen is not None
                and widths[e] > _FEW_LEVELS
                and is_nested(effects[chosen].codes, effects[chosen].size, effects[e].codes)
            )
            others += parts[1:] if spanned else parts
    count = sum(part.size for part in others)
    if count > (MOST_LEVELS if joined is None else joined):
        raise TooLarge(
            f"have {count:,} levels beyond the largest effect's, and the limit is {MOST_LEVELS:,}"
        )
    weights = absorber.weights
    if weights is not None and unit != 1:
        weights = weights / unit
    first = _spread([] if chosen is None else by_effect[chosen], absorber.nobs, unit, 0)
    rest = _spread(others, absorber.nobs, unit, 1)
    means = cross(first, rest, weights)
    system = filled(cross(rest, rest, weights)) - filled(means.T @ means)
    root = whitener(system, np.ones(rest.size), _NULL_PIVOT)
    crosses = chosen is not None and not nested[chosen]
    return Dummies(first, crosses, rest, means, root @ root.T, absorber.weights)


def _spread(parts: Sequence[Part], nobs: int, unit: float, spare: int) -> Spread:
    index, values = np.empty((nobs, len(parts)), np.int32), np.empty((nobs, len(parts)))
    start = 0
    for j, part in enumerate(parts):
        np.add(part.codes, start, out=index[:, j])
        scale = np.sqrt(unit * reciprocal(part.squares)).take(part.codes)
        values[:, j] = scale if part.values is None else scale * part.values
        start += part.size
    return Spread(index, values, start + spare)
