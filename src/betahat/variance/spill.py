"""How absorbed effects that cross the clusters carry one cluster's residuals into another's."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from betahat.absorb import Absorber
from betahat.numerics.arrays import Codes, Floats
from betahat.variance.dummies import Spread, Table, arrange, filled, table
from betahat.variance.grouping import TooLarge

_SMALL = 2_000  # up to this many rows and columns the whole matrix is cheaper than its factors
_MOST_SOLVES = 4_000
_SOLVES_AT_ONCE = 16


@dataclass(frozen=True, slots=True, eq=False)
class Spill:
    """K[(a, h), (b, g)] = x_a' W H z_b, with x_a cut to cluster h and z_b to cluster g.

    H is the effects' hat matrix. K is the sum over `chains` of each chain's product.
    """

    chains: tuple[tuple[Table, ...], ...]

    def __matmul__(self, right: Floats) -> Floats:
        total: Any = 0.0
        for chain in self.chains:
            product = right
            for factor in reversed(chain):
                product = factor @ product
            total = total + product
        return total


def spill(
    absorber: Absorber,
    nested: Sequence[bool],
    cluster: Codes,
    count: int,
    left: Floats,
    right: Floats,
) -> Spill:
    """For columns x, `left` (a, n), and z, `right` (b, n), that are net of the effects."""
    try:
        dummies = arrange(absorber, nested)
    except TooLarge:
        if count * len(right) > _MOST_SOLVES:
            raise
        return Spill(((_by_solving(absorber, cluster, count, left, right),),))

    def sums(spread: Spread, columns: Floats) -> Table:
        weighted = columns if absorber.weights is None else columns * absorber.weights
        tables = [
            table(cluster[:, None], spread.index, spread.values * x[:, None], (count, spread.size))
            for x in weighted
        ]
        return sparse.vstack(tables, "csr") if sparse.issparse(tables[0]) else np.vstack(tables)

    chains: list[tuple[Table, ...]] = []
    rest = [sums(dummies.rest, columns) for columns in (left, right)]
    if dummies.crosses:
        first = [sums(dummies.first, columns) for columns in (left, right)]
        rest = [own - other @ dummies.means for own, other in zip(rest, first)]
        chains.append((first[0], first[1].T))
    chains.append((rest[0], dummies.inverse, rest[1].T))
    narrow = not dummies.crosses and 2 * dummies.rest.size < count * len(left)
    if narrow or count * max(len(left), len(right)) > _SMALL:
        return Spill(tuple(chains))
    whole = rest[0] @ (rest[1] @ dummies.inverse).T
    if dummies.crosses:
        whole += filled(first[0] @ first[1].T)
    return Spill(((whole,),))


def _by_solving(
    absorber: Absorber, cluster: Codes, count: int, left: Floats, right: Floats
) -> Floats:
    """K from the effects' own solver, a column for each cluster and each of `right`."""
    weighted = left if absorber.weights is None else left * absorber.weights
    summing = sparse.vstack(
        [Spread(cluster[:, None], x[:, None], count).matrix().T for x in weighted]
    )
    blocks = []
    for column in right:
        for start in range(0, count, _SOLVES_AT_ONCE):
            some = np.arange(start, min(start + _SOLVES_AT_ONCE, count))
            blocks.append(summing @ absorber.project((cluster[:, None] == some) * column[:, None]))
    return np.hstack(blocks)
