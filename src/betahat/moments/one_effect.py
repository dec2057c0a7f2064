"""One absorbed effect in a stream, in memory that is set by its levels: no row's code is kept."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from betahat.absorb import Absorber, Effect
from betahat.design.sample import Sample
from betahat.moments.absorbing import Effects, Measured, absorb
from betahat.numerics.arrays import Codes, Floats
from betahat.numerics.block import Block
from betahat.sources.base import Rows


def suits(sample: Sample) -> bool:
    """Whether the sample is streamed, and has one effect, without slopes."""
    return sample.source.streamed and len(sample.effects) == 1 and not sample.effects[0].slopes


def absorb_by_level(sample: Sample, centre: Floats) -> Measured:
    """`absorb`, on one row for each level that weighs as much as all of the level's rows."""
    name = sample.effects[0].name
    size, weights = sample.size(name), _level_weights(sample, name)
    levels = Absorber([Effect(name, np.arange(size, dtype=np.int32), size)], weights)
    levels.nobs = sample.rows  # the sums carry the rounding of all the rows
    measured = absorb(sample, centre, levels)
    levels.nobs = size
    if (found := measured.effects) is None:
        return measured
    effects = OneEffect(_ByRow(sample, size), found.solution, found.gross, levels, name, weights)
    return replace(measured, effects=effects)


def _level_weights(sample: Sample, name: str) -> Floats:
    key, size, encoder = sample.groups[name].key, sample.size(name), sample.encoder
    if encoder.weights is None and encoder.freq is None:
        return sample.source.tally(key).astype(np.float64)

    def summarise(run: Iterable[Rows]) -> Floats:
        totals = np.zeros(size)
        for rows in run:
            np.add.at(totals, rows.codes[key], encoder.weights_of(rows)[0])  # type: ignore[arg-type]
        return totals

    return sample.source.fold(summarise, least_rows=size)


@dataclass(frozen=True, eq=False)
class OneEffect(Effects):
    """See `Effects`. Its `absorber` loads the codes, so what a plain fit needs does without it."""

    levels: Absorber
    name: str
    weights: Floats  # by level

    @property
    def by_level(self) -> Absorber:
        return self.levels

    def rank_outside(self, sample: Sample, names: Sequence[str]) -> int:
        nested = any(_is_nested(sample, self.name, outer) for outer in names)
        return 1 if nested else len(self.weights)

    def leverage_of(self) -> Callable[[Block], Floats]:
        name, inverse = self.name, 1 / self.weights

        def leverage(block: Block) -> Floats:
            own = inverse.take(block.ids[name])
            return own if block.weights is None else np.minimum(own * block.weights, 1.0)

        return leverage


@dataclass(eq=False)
class _Partners:
    """The outer level that each inner one has been seen with, or -1; None after a second one."""

    outer: Codes | None

    def __iadd__(self, other: _Partners) -> _Partners:
        ours, theirs = self.outer, other.outer
        if ours is None or theirs is None or ((ours != theirs) & (ours | theirs >= 0)).any():
            return _Partners(None)
        return _Partners(np.maximum(ours, theirs))


def _is_nested(sample: Sample, inner: str, outer: str) -> bool:
    first, second, size = sample.groups[inner].key, sample.groups[outer].key, sample.size(inner)
    if first == second or sample.size(outer) > size:
        return first == second

    def summarise(run: Iterable[Rows]) -> _Partners:
        partners = np.full(size, -1, np.int32)
        for rows in run:
            codes, wanted = rows.codes[first], rows.codes[second]
            before = partners.take(codes)
            partners[codes] = wanted
            if ((before >= 0) & (before != wanted)).any() or (partners.take(codes) != wanted).any():
                return _Partners(None)
        return _Partners(partners)

    # Crossed identifiers nearly always show it at once, which saves the pass.
    if sample.source.probe(4096, lambda rows: summarise([rows]).outer is None):
        return False
    return sample.source.fold(summarise, least_rows=8 * size).outer is not None


class _ByRow(Absorber):
    """The absorber of a stream's rows, which is made only if something asks for it, as CR2 does."""

    def __init__(self, sample: Sample, size: int) -> None:
        self._sample, self._size = sample, size

    @property
    def rank(self) -> int:
        return self._size

    def __getattr__(self, name: str) -> Any:
        if "_sample" not in vars(self) or "effects" in vars(self) or name.startswith("__"):
            raise AttributeError(name)
        sample, effect = self._sample, self._sample.effects[0].name
        real = Absorber([Effect(effect, sample.codes(effect), self._size)], sample.weights())
        vars(self).update(vars(real))
        return getattr(self, name)
