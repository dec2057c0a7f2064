"""Taking the absorbed effects out of the columns: sums by level, a solve, and cross-products."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from betahat.absorb import Absorber, Effect, Solution
from betahat.design.sample import Sample
from betahat.errors import ConvergenceError, listing
from betahat.moments.columns import Columns, Netting
from betahat.numerics import products
from betahat.numerics.arrays import Floats
from betahat.numerics.block import Block

_TOLERANCE = 1e-9  # of a netted column's error, relative to its size
_MOST_SOLVES = 4


@dataclass(frozen=True, eq=False)
class Effects:
    """The absorbed effects of a problem, fitted to each of its centred columns."""

    absorber: Absorber
    solution: Solution
    gross: Floats  # (m,): each column's weighted sum of squares about its mean, before netting

    @property
    def by_level(self) -> Absorber:
        """An absorber for work on tables by level (rank, the effects' values), never on rows."""
        return self.absorber

    def rank_outside(self, sample: Sample, names: Sequence[str]) -> int:
        """The effects' parameters under CR1, when the identifiers `names` are the clusters."""
        return self.absorber.rank_outside([(sample.codes(n), sample.size(n)) for n in names])

    def leverage_of(self) -> Callable[[Block], Floats]:
        """The function that gives a block's leverages under the effects alone."""
        whole = self.absorber.leverage()
        return lambda block: whole[block.span]


@dataclass(frozen=True, eq=False)
class Measured:
    """What the first passes over the data give."""

    netting: Netting
    gram: Floats  # (m, m), net of the effects; not finite if the data is not
    squares: Floats  # (m,): the centred columns' sums of squares before netting
    fingerprint: int
    effects: Effects | None = None


def absorb(sample: Sample, centre: Floats, absorber: Absorber | None = None) -> Measured:
    """Fit the sample's effects to its columns, until the error is small beside what is left.

    Of an `absorber` that is given, only `parts` and `solve` are used.
    """
    absorber = absorber or Absorber(
        [
            Effect(
                e.name,
                sample.codes(e.name),
                sample.size(e.name),
                tuple(map(sample.numbers, e.slopes)),
            )
            for e in sample.effects
        ],
        sample.weights(),
    )
    names = [effect.name for effect in sample.effects]
    parts = tuple((names[e], sample.size(names[e]), values) for e, values in absorber.parts)
    netting = Netting(centre, parts)
    sums, gram, fingerprint = _level_sums(Columns(sample, netting))
    squares = gram.diagonal().copy()
    if not np.isfinite(squares).all():
        return Measured(netting, gram, squares, fingerprint)
    gross = squares - sums[0].sum(axis=0) ** 2 / sample.weight_total
    solution = None
    for _ in range(_MOST_SOLVES):
        solution = absorber.solve(sums, np.sqrt(gram.diagonal()), solution)
        del sums
        netting = replace(netting, tables=solution.tables)
        gram, _ = Columns(sample, netting).gram()
        allowed = np.maximum(_TOLERANCE * np.sqrt(gram.diagonal()), 2 * solution.floor)
        if (solution.error <= allowed).all():
            return Measured(netting, gram, squares, fingerprint, Effects(absorber, solution, gross))
        sums, _, _ = _level_sums(Columns(sample, netting))
    raise ConvergenceError(
        f"The effects {listing(names)} could not be taken out of the columns accurately. "
        "Drop an effect that nearly repeats another, or rescale weights that differ enormously."
    )


def _level_sums(columns: Columns) -> tuple[tuple[Floats, ...], Floats, int]:
    """Each part's weighted sums by level, the cross-products and the data's fingerprint."""
    netting, width = columns.netting, len(columns.names)

    def summarise(run: Iterable[Block]) -> tuple[tuple[Floats, ...], Floats, int]:
        tables = tuple(np.zeros((size, width)) for _, size, _ in netting.parts)
        gram, mark = np.zeros((width, width)), 0
        for block in run:
            with np.errstate(all="ignore"):
                products.add_group_sums(
                    block, list(zip(netting.dummies(block), tables)), block.weights
                )
                seen = products.add_gram(block, gram, block.weights, watch=True)
            mark += products.fingerprint(block, seen)
        return tables, gram, mark

    with np.errstate(all="ignore"):
        return columns.fold(summarise, least_rows=8 * sum(size for _, size, _ in netting.parts))
