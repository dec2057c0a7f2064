"""Splitting opened data into the groups of `by=`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from betahat.design.expressions import column
from betahat.design.factors import level_order
from betahat.design.groups import identify
from betahat.design.request import Opened
from betahat.design.survey import Survey
from betahat.errors import DataError, OptionError, listing, warn
from betahat.numerics.arrays import Mask, Positions
from betahat.numerics.threads import map_ordered
from betahat.sources.base import Rows, Source
from betahat.sources.columns import Column
from betahat.sources.memory import MemorySource, MemoryTable

MOST_GROUPS = 100_000


def split_by(opened: Opened, names: Sequence[str]) -> Iterator[tuple[list[str], Opened]]:
    """Each group's values of `names`, as text, and its rows. Groups come in sorted order."""
    for name in names:
        if name not in opened.source.kinds:  # `a^b` is an identifier, but no column
            raise OptionError(f"`by` takes columns. For {name!r}, give a list of them.")
    source, (_, absent) = opened.source.where(Survey(names, frozenset()))
    if not source.count:
        raise DataError(f"No row has a value of {listing(names)}, so there are no groups.")
    if absent:
        lost = opened.source.count - source.count
        warn(f"{lost:,} rows lack {listing(absent)}, so they are in no group and were left out.")
    group, source = identify(tuple(map(column, names)), opened.scope, source)
    levels = group.labels(source.levels[group.key])
    if len(levels) > MOST_GROUPS:
        raise DataError(
            f"by={listing(names)} makes {len(levels):,} groups; the limit is {MOST_GROUPS:,}. For "
            f"a slope in each of very many groups, absorb it: `y ~ z | {names[0]}[x]`."
        )
    if isinstance(source, MemorySource):
        subset = _memory_subsets(source, group.key)
    else:
        subset = functools.partial(_filtered, source, group.key)
    for code in _order(levels, [source.kinds[name] == "category" for name in names], source):
        values = levels[code] if len(names) > 1 else (levels[code],)
        yield list(map(str, values)), replace(opened, source=subset(code))


def _order(levels: pd.Index, categorical: list[bool], source: Source) -> list[int]:
    """Codes by their levels: a category's in its own order, others sorted."""
    keys = []
    for at, name in enumerate(levels.names):
        own = source.levels[str(name)]
        rank = np.argsort(level_order(own, categorical[at]))
        keys.append(rank[own.get_indexer(levels.get_level_values(at))])
    return np.lexsort(keys[::-1]).tolist()


def _filtered(source: Source, key: str, code: int) -> Source:
    return source.where(functools.partial(_in_group, key, code))[0]


def _in_group(key: str, code: int, rows: Rows) -> tuple[Mask, int]:
    return rows.codes[key] == code, 0


def _memory_subsets(source: MemorySource, key: str) -> Callable[[int], Source]:
    """Sort once and cut each group out, so that a group costs its own rows and not all of them."""
    codes = source.codes(key)
    order = np.argsort(codes.astype(np.min_scalar_type(len(source.levels[key]))), kind="stable")
    edges = np.append(0, np.cumsum(np.bincount(codes)))
    positions = source.narrow(np.arange(source.length))[order]
    columns = _taken(source.columns, positions, source.length)
    labels = pd.Index(positions) if source.row_labels is None else source.row_labels[positions]

    def subset(code: int) -> Source:
        span = slice(edges[code], edges[code + 1])
        chosen, own = positions[span], {name: column[span] for name, column in columns.items()}
        table = None if source.table is None else _SomeRows(source.table, chosen, source.length)
        return MemorySource(table, own, source.kinds, len(chosen), source.step, True, labels[span])

    return subset


def _taken(columns: Mapping[str, Column], chosen: Positions, length: int) -> dict[str, Column]:
    """The chosen rows of each column, with the columns shared among threads."""
    rows = Rows(columns, slice(0, length), chosen)
    return dict(zip(columns, map_ordered(rows.__getitem__, list(columns))))


class _SomeRows(MemoryTable):
    """A group's rows of a table, for the columns that `with_vcov` may ask for later."""

    owned = True

    def __init__(self, table: MemoryTable, chosen: Positions, length: int) -> None:
        self.table, self.chosen, self.length = table, chosen, length
        self.names, self.labels = table.names, table.labels

    def read(self, names: Sequence[str], identifiers: Collection[str]) -> dict[str, Column]:
        return _taken(self.table.load(names, identifiers, self.length), self.chosen, self.length)
