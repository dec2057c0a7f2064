"""The sample: the rows that a fit uses, handed out as blocks of numbers."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from betahat.absorb.effects import KERNEL_ROWS
from betahat.design.design import Design, build_design, check_finite
from betahat.design.expressions import Node, column
from betahat.design.formula import Absorbed
from betahat.design.groups import Group, identify
from betahat.design.request import Needs, Opened, identifier_variables
from betahat.design.sifting import Weighed, labelled, without_singletons
from betahat.design.survey import SampleCounts, Survey, weight_values
from betahat.errors import DataError, listing
from betahat.numerics.arrays import Codes, Floats
from betahat.numerics.block import Block, Coded
from betahat.numerics.periods import Periods, Step, periods
from betahat.sources.base import Lazy, Rows, Source, total
from betahat.sources.columns import Column

COMPILED_CELLS = 2**18  # past this many numbers the kernels are several times as fast as NumPy
_MANY_DUMMIES = 64  # past this many, NumPy too leaves them as codes in every pass
_QUANTILES = 9
_HELD_ROWS = 2**15
_COMPUTED_CELLS = 2**20  # the most numbers that one block's transforms make


@dataclass(frozen=True, eq=False)
class Encoder:
    """Turns raw rows into blocks. It holds no data, so it is cheap to send to a worker."""

    design: Design
    weights: str | None
    freq: str | None
    keys: Mapping[str, str]  # an identifier's name -> where the source keeps its codes
    compiled: bool

    def weights_of(self, rows: Rows) -> tuple[Floats | None, Floats | None]:
        """The rows' analytic times frequency weights, and their frequency weights."""
        weights = None if self.weights is None else weight_values(self.weights, rows)
        freq = None if self.freq is None else weight_values(self.freq, rows)
        if freq is not None:
            weights = freq if weights is None else weights * freq
        return weights, freq

    def block(self, rows: Rows) -> Block:
        """The rows as one block, not centred."""
        weights, freq = self.weights_of(rows)
        codes, keys = rows.codes, self.keys
        if isinstance(codes, Lazy):  # a stream reads an identifier only in a pass that uses it
            ids: Mapping[str, Codes] = Lazy(keys, lambda name: codes[keys[name]])
        else:
            ids = {name: codes[key] for name, key in keys.items()}
        in_place = self.compiled and rows.chosen is not None
        pieces = self.design.encode_in_place(rows) if in_place else self.design.encode(rows)
        return Block(pieces, rows.count, self.compiled, rows.start, weights, freq, ids)

    def blocks(self, run: Iterable[Rows]) -> Iterator[Block]:
        """The blocks of a run of rows."""
        parts = (part for rows in run for part in pieces_of(rows, self.design, self.compiled))
        return map(self.block, parts)


def pieces_of(rows: Rows, design: Design, in_place: bool = False) -> Iterator[Rows]:
    """`rows` in pieces that are short enough for the design's computed columns to stay small."""
    copied = 0 if rows.chosen is None else len(rows.columns)
    if in_place:  # only what the computed columns are made of is copied
        copied = min(copied, 2 * design.computed_width)
    step = max(_COMPUTED_CELLS // max(design.computed_width + copied, 1), 4096)
    if rows.count <= step:
        return iter([rows])
    return (rows.part(slice(start, start + step)) for start in range(0, rows.count, step))


@dataclass(frozen=True, eq=False)
class Sample:
    """The rows in use. What is passed to `fold`, `reduce` or `collect` may run on any worker."""

    source: Source
    encoder: Encoder
    groups: Mapping[str, Group]  # the effects, clusters and other identifiers, by name
    counts: SampleCounts
    nobs: int  # rows, each counted as often as its frequency weight says
    weight_total: float
    log_weights: float  # the sum over those rows of the log of the analytic weight
    labels: Mapping[str, str]  # descriptions of the data's columns, where it has them
    names: Sequence[str]  # of all the data's columns
    trusted: bool  # whether some columns are yet to be checked for missing values

    @property
    def design(self) -> Design:
        """The columns."""
        return self.encoder.design

    @property
    def effects(self) -> tuple[Absorbed, ...]:
        """The absorbed effects. Each one's `name` is an identifier."""
        return self.design.models[0].formula.effects

    @property
    def rows(self) -> int:
        """The number of rows in use."""
        return self.counts.used

    @functools.cached_property
    def _only(self) -> Block | None:
        """A small sample's one block, which is kept: to make it again costs more than a pass."""
        if self.encoder.compiled or self.source.streamed or self.rows > _HELD_ROWS:
            return None
        return self.encoder.block(self.source.whole("a small sample"))

    def head(self, count: int) -> Block:
        """Some early rows. From a cluster, which keeps its rows, each column's quantiles."""
        encoder = self.encoder
        if self._only is not None and self.rows <= count:
            return self._only
        if not self.source.remote:
            return encoder.block(self.source.head(count))
        return self.source.probe(count, lambda rows: _quantiles(encoder.block(rows)))

    def fold[S](self, summarise: Callable[[Iterable[Block]], S], least_rows: int = 0) -> S:
        """Summarise runs of blocks and add the summaries; see `Source.fold`."""
        if self._only is not None:
            return summarise((self._only,))
        encoder = self.encoder
        return self.source.fold(lambda run: summarise(encoder.blocks(run)), least_rows)

    def reduce[S](self, summarise: Callable[[Block], S]) -> S:
        """Summarise each block, and add the summaries in order."""
        return self.fold(lambda run: total(map(summarise, run)))

    def collect(self, compute: Callable[[Block], NDArray[Any]]) -> NDArray[Any]:
        """Join an array from each block along its last axis, which has an entry a row."""
        encoder = self.encoder
        return self.source.collect(
            lambda rows: np.concatenate([compute(b) for b in encoder.blocks([rows])], axis=-1)
        )

    def size(self, name: str) -> int:
        """The number of an identifier's levels."""
        return len(self.source.levels[self.groups[name].key])

    def levels(self, name: str) -> pd.Index:
        """What an identifier's codes stand for. They are in no particular order."""
        group = self.groups[name]
        return group.labels(self.source.levels[group.key])

    def codes(self, name: str) -> Codes:
        """An identifier's code for each row."""
        return self.source.codes(self.groups[name].key)

    def values(self, name: str) -> Column:
        """A raw column that the formula or an option's `Needs` names. Do not write to it."""
        return self.source.whole(name)[name]

    def numbers(self, variable: str | Node) -> Floats:
        """Such a column, or a variable of the formula, as new finite float64 for each row."""
        node, scope = column(variable) if isinstance(variable, str) else variable, self.design.scope
        values = self.source.collect(lambda rows: check_finite(node, scope, rows).astype(float))
        if values.ndim != 1:
            raise DataError(f"{node.text!r} has several columns where one is needed. Pick one.")
        return values

    def weights(self) -> Floats | None:
        """Each row's analytic weight times its frequency weight, or None if there are neither."""
        names = filter(None, (self.encoder.weights, self.encoder.freq))
        found = [self.numbers(name) for name in names]
        return functools.reduce(np.multiply, found) if found else None

    def periods(self, name: str, step: Step = None) -> Periods:
        """Each row's period, numbered from the time column as it was before rows were dropped."""
        times = self.source.unfiltered().whole(name)[name]
        return self.source.narrow(periods(name, times, step))

    def series(self, values: NDArray[Any], name: str | None = None) -> pd.Series:
        """One value a row, on the caller's index."""
        return pd.Series(values, self.source.index.view(), name=name, copy=False)

    def extended(self, needs: Needs) -> Sample:
        """The same rows, with what `needs` asks for. Refuses if a row lacks any of it."""
        new = {
            n: identifier_variables(n, self.names)
            for n in needs.identifiers
            if n not in self.groups
        }
        labels = [name for nodes in new.values() for node in nodes for name in node.columns]
        names = [*labels, *needs.values]
        if not names:
            return self
        source = self.source.widen(names, set(labels) - set(needs.values))
        scope, nodes = self.design.scope, (node for own in new.values() for node in own)
        wanted = {node.text: functools.partial(scope.labels, node) for node in nodes}
        source, (_, absent) = source.where(Survey(names, _numeric(source, names)), wanted)
        if absent:
            raise DataError(
                f"{listing(absent)} is missing in {max(absent.values()):,} of the rows that the "
                "fit used, and leaving them out would change the estimates. Pass the option when "
                "you fit the model, which drops those rows."
            )
        groups = dict(self.groups)
        for name, variables in new.items():
            groups[name], source = identify(variables, self.design.scope, source)
        encoder = replace(self.encoder, keys={name: group.key for name, group in groups.items()})
        return replace(self, source=source, encoder=encoder, groups=groups)


def draw(opened: Opened, trusting: bool = False) -> Sample:
    """Drop the rows that cannot be used, and code the rest.

    If `trusting`, large numeric columns that are terms as they stand, and that begin without a
    missing value, are not searched for one: the first cross-products will show it.
    """
    asked, scope, source = opened.request, opened.scope, opened.source
    names = scope.inputs(opened.variables())
    # A cluster's workers read whole partitions, so there the search costs no more reading.
    large = (
        not source.remote if source.streamed else not source.private or source.count > _HELD_ROWS
    )
    trusted = _trusted(opened) if trusting and large else set()
    searched = [name for name in names if name not in trusted]
    reasons: Counter[str] = Counter()
    absent: Counter[str] = Counter()
    wanted = labelled(opened) if source.streamed else None
    if searched or wanted or source.remote:
        survey = Survey(searched, _numeric(source, searched), asked.weights, asked.freq)
        choose = Weighed(survey, asked.weights, asked.freq)
        source, ((reasons, absent), totals) = source.where(choose, wanted)
    else:
        totals = np.array([source.count, source.count, 0.0])
    read = opened.source.count
    groups: dict[str, Group] = {}
    effects = asked.formulas[0].effects
    if effects and (complete := source.count):
        for effect in effects:
            groups[effect.name], source = identify(effect.variables, scope, source)
        keys = [group.key for group in groups.values()]
        with source.working(f"Absorbing {' + '.join(map(str, effects))}"):
            source, left = without_singletons(source, keys, asked.weights, asked.freq)
        if left is not None:
            reasons["singleton"], totals = complete - source.count, left
    dropped = {reason: int(count) for reason, count in reasons.items() if count}
    counts = SampleCounts(read, source.count, dropped, {k: int(n) for k, n in absent.items()})
    if not source.count:
        if trusted:
            return draw(opened)
        raise DataError(_nothing_left(counts, effects, asked.weight_columns))
    for name, variables in opened.identifiers.items():
        if name not in groups:
            groups[name], source = identify(variables, scope, source)
    design, source = build_design(asked.formulas, scope, source)
    compiled = _compiles(source, design, bool(effects))
    keys_by_name = {name: group.key for name, group in groups.items()}
    encoder = Encoder(design, asked.weights, asked.freq, keys_by_name, compiled)
    nobs, weight_total, log_weights = int(totals[0]), float(totals[1]), float(totals[2])
    return Sample(
        source, encoder, groups, counts, nobs, weight_total, log_weights,
        opened.labels, opened.names, bool(trusted),
    )  # fmt: skip


def _compiles(source: Source, design: Design, effects: bool) -> bool:
    """Whether to use the kernels, whose loading takes half a second once in a process.

    The choice rests on the data alone, so that a fit's digits never depend on what ran before it.
    """
    if not source.private or (effects and source.count >= KERNEL_ROWS):
        return True
    cells = source.count * len(design.names)
    if cells <= COMPILED_CELLS:
        return False
    dummies = sum(len(product.names) for product in design.products if product.is_coded)
    if dummies > _MANY_DUMMIES:
        cells -= source.count * dummies * 3 // 4
    # A file is often fitted once in a process, and reading it costs more than NumPy's passes.
    return cells > COMPILED_CELLS * (8 if source.from_file else 1)


def _quantiles(block: Block) -> Block:
    ranks = (np.arange(_QUANTILES) * 2 + 1) * block.rows // (2 * _QUANTILES)
    pieces = [
        Coded(np.sort(piece.codes)[ranks], piece.size)
        if isinstance(piece, Coded)
        else np.sort(piece)[ranks]
        for piece in block.pieces
    ]
    return Block(tuple(pieces), _QUANTILES, block.compiled)


def _numeric(source: Source, names: Iterable[str]) -> frozenset[str]:
    return frozenset(name for name in names if source.kinds[name] == "number")


def _trusted(opened: Opened) -> set[str]:
    """The columns that need no search: integers, and floats whose NaN would reach the products."""
    head, formulas = opened.source.head(4096), opened.request.formulas
    terms = [t for f in formulas for t in (*f.exog, *f.endog, *f.instruments) if len(t) == 1]
    roots = {*(term[0] for term in terms), *(y for formula in formulas for y in formula.outcomes)}
    variables = opened.variables()
    bare = {node.name for node in roots if node.kind == "column"}
    # A comparison, a factor or an effect would stumble over a NaN before the products saw it.
    bare -= {n for v in variables if v not in roots or v.kind != "column" for n in v.columns}
    source = opened.source
    trusted: set[str] = set()
    if any(source.gaps.get(name) for name in bare):
        return trusted
    for name in opened.scope.inputs(variables):
        # In a stream, integers may have a gap later on, which then comes as NaN.
        cells, gap = head[name], source.gaps.get(name, source.streamed)
        if cells.dtype.kind in ("fiub" if source.streamed else "f") and name in bare:
            if not np.isfinite(opened.scope.native(column(name), head)).all():
                return set()
            trusted.add(name)
        elif isinstance(cells, np.ndarray) and cells.dtype.kind in "iub" and not gap:
            trusted.add(name)
    return trusted - set(opened.request.weight_columns)


def _nothing_left(counts: SampleCounts, effects: Sequence[Absorbed], weights: list[str]) -> str:
    if not counts.read:
        return "The data has no rows. Check the file, or the filter that made it."
    if "singleton" in counts.dropped:
        return (
            f"No row is left once the singletons of {listing(e.name for e in effects)} are "
            "dropped. An absorbed effect needs levels with two rows or more; choose a coarser one."
        )
    if "zero weight" in counts.dropped:
        return f"Every complete row has a weight of zero in {listing(weights)}. Check the weights."
    empty = [name for name, count in counts.missing.items() if count == counts.read]
    if empty:
        return f"No row is complete: {listing(empty)} is missing in every row. Leave it out."
    worst = sorted(counts.missing, key=lambda name: -counts.missing[name])
    return f"No row is complete: each lacks one of {listing(worst)}. Leave one of them out."
