"""Taking the absorbed effects out of the columns: sums by level, a solve, and cross-products."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from betahat.absorb import Absorber, Effect, Solution
from betahat.design.sample import Sample
from betahat.moments.columns import Columns, Netting
from betahat.moments.windows import has_windows, window
from betahat.numerics import products
from betahat.numerics.arrays import Floats
from betahat.numerics.block import Block
from betahat.numerics.extended import Extended
from betahat.sources.base import ByRow

_TOLERANCE = 1e-9  # of a netted column's error, relative to its size
_MOST_SOLVES = 6
# What is accepted where rounding allows no better. A coefficient's error is the square of this.
_LOOSEST = 1e-6
_SHORT_PASS = 2**11  # rows from which it is worth trying to save a pass
_LONG_PASS = 2**17
_MOST_CANCELLED = 2.0**10
_MOST_NETTED = 2.0**5  # the part of that which netting may cause, unless the pass is long

_Firsts = list[tuple[int, int, Floats]]  # part, level, and sums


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
        whole = ByRow(self.absorber.leverage())
        return lambda block: whole[block.span]


@dataclass(frozen=True, eq=False)
class Measured:
    """What the first passes over the data give."""

    netting: Netting
    gram: Floats  # (m, m), net of the effects; not finite if the data is not
    squares: Floats  # (m,): the centred columns' sums of squares before netting
    fingerprint: int
    effects: Effects | None = None
    fine: Extended | None = None  # `gram` with further digits


def absorb(sample: Sample, centre: Floats, absorber: Absorber | None = None) -> Measured:
    """Fit the sample's effects to its columns, until the error is small beside what is left.

    Of an `absorber` that is given, nothing is used that needs its rows.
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
    dummies = [table for table, (_, _, values) in zip(sums, parts) if values is None]
    gross = squares - np.einsum("ij->j", min(dummies, key=len)) ** 2 / sample.weight_total
    del dummies
    solution, before = None, np.full(len(squares), np.inf)
    for count in range(_MOST_SOLVES):
        # What is left of an absorbed column is rounding, whose square may come out as 0.
        norms = np.maximum(np.sqrt(gram.diagonal()), 0.0 if solution is None else solution.floor)
        solution = absorber.solve(sums, norms, solution)
        netting = replace(netting, tables=solution.tables)
        if not count and sample.rows >= _SHORT_PASS:
            netted = _by_difference(gram, absorber.explained(sums, solution), solution, sample.rows)
            if netted is not None:
                effects = Effects(absorber, solution, gross)
                return Measured(netting, netted, squares, fingerprint, effects)
        sums = ()  # as large as the tables
        gram, _ = Columns(sample, netting).gram()
        left, error = np.sqrt(gram.diagonal()), solution.error
        short = error > np.maximum(_TOLERANCE * left, 2 * solution.floor)
        if not (short & (error < before / 4)).any():
            break
        before = error
        sums = _level_sums(Columns(sample, netting))[0]
    assert solution is not None
    # A column of which nothing is left but error is absorbed, if that error is small enough to say.
    scale = np.where(left > 2 * error, left, 1e-2 * np.sqrt(squares))
    if (short & (error > _LOOSEST * scale)).any():
        raise absorber.unconverged()
    return Measured(netting, gram, squares, fingerprint, Effects(absorber, solution, gross))


def _by_difference(gram: Floats, explained: Floats, solution: Solution, rows: int) -> Floats | None:
    """The netted cross-products without another pass, or None where too much would cancel."""
    netted, norms = gram - explained, np.sqrt(gram.diagonal())
    left = np.sqrt(np.maximum(netted.diagonal(), 0.0))
    if not (solution.error < _TOLERANCE * left).all():
        return None
    if rows < _LONG_PASS and (norms**2 > _MOST_NETTED * left**2).any():
        return None
    # The most that any combination of the columns shrinks, by netting and by collinearity.
    least = np.linalg.eigvalsh(netted / norms / norms[:, None])[0]
    return netted if least * _MOST_CANCELLED > 1 else None


def _level_sums(columns: Columns) -> tuple[tuple[Floats, ...], Floats, int]:
    """Each part's weighted sums by level, the cross-products and the data's fingerprint."""
    sample, netting, width = columns.sample, columns.portable, len(columns.names)
    # Parts with windows are in memory, and each block writes its own levels of one shared table.
    shared = {
        p: np.zeros((size, width))
        for p, (name, size, _) in enumerate(netting.parts)
        if has_windows(sample, name)
    }
    sizes = [0 if p in shared else size for p, (_, size, _) in enumerate(netting.parts)]
    watch = not sample.source.private

    def summarise(run: Iterable[Block]) -> tuple[tuple[Floats, ...], _Firsts, Floats, int]:
        tables = tuple(np.zeros((size, width)) for size in sizes)
        firsts: _Firsts = []
        gram, mark = np.zeros((width, width)), 0
        for block in run:
            groups = list(zip(netting.dummies(block), tables))
            windows = {p: window(groups[p][0], width) for p in shared}
            for p, own in windows.items():
                groups[p] = own.coded, own.table
            with np.errstate(all="ignore"):
                seen = products.add_sums_and_gram(block, groups, gram, block.weights, watch)
            mark += products.fingerprint(block, seen) if watch else 0
            for p, own in windows.items():
                shared[p][own.first + 1 : own.first + len(own.table)] = own.table[1:]
                firsts.append((p, own.first, own.table[0].copy()))
        return tables, firsts, gram, mark

    with np.errstate(all="ignore"):
        tables, firsts, gram, mark = columns.fold(summarise, least_rows=16 * sum(sizes))
        for p, level, row in firsts:
            shared[p][level] += row
    return tuple(shared.get(p, table) for p, table in enumerate(tables)), gram, mark
