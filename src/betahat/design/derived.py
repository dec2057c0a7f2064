"""Variables that need whole columns: lags, leads and differences, and the caller's functions.

Each is computed once, before any row is dropped, and then stands beside the data's own columns.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from betahat.design.expressions import Node
from betahat.design.values import Scope, not_finite
from betahat.errors import DataError, FormulaError
from betahat.numerics.arrays import Codes, Positions
from betahat.numerics.periods import Periods, check_step, periods, time_order
from betahat.sources.base import Rows
from betahat.sources.columns import Column, kind_of
from betahat.sources.frames import as_column
from betahat.sources.identifiers import factorise


def derive(node: Node, scope: Scope, rows: Rows) -> Column:
    """The column that `node` gives on `rows`, which are all the rows of the data."""
    return (_called if node.kind == "context" else _shifted)(node, scope, rows)


def _called(node: Node, scope: Scope, rows: Rows) -> Column:
    def argument(part: Node) -> Any:
        value = scope.value(part, rows)
        if not hasattr(value, "dtype") or not np.ndim(value):
            return value
        # Copies, since the function might write to what it is given.
        if kind_of(value) == "number":
            return np.array(scope.floats(part, rows).T)
        return pd.Series(value, copy=True)

    function = scope.context[node.name]
    if not callable(function):
        raise FormulaError(f"context[{node.name!r}] is not a function, so {node.text!r} fails.")
    options = {name: argument(option) for name, option in node.options.items()}
    result = as_column(node.text, function(*map(argument, node.args), **options))
    if len(result) != rows.count:
        raise DataError(
            f"{node.text!r} gave {len(result):,} values for {rows.count:,} rows. "
            "It must return one value a row."
        )
    return result.copy()


def _shifted(node: Node, scope: Scope, rows: Rows) -> Column:
    variable = node.args[0]
    distance = scope.constant(node.options["n"]) if "n" in node.options else 1
    if not isinstance(distance, int | np.integer) or abs(int(distance)) > 2**31:
        raise FormulaError(f"In {node.text!r}, the number of periods must be one whole number.")
    earlier = _rows_before(node, int(distance) * (-1 if node.name == "lead" else 1), scope, rows)
    absent = scope.absent([variable], rows)
    if absent.any():
        earlier[absent[earlier]] = -1
    value = scope.value(variable, rows)
    if node.name != "diff" and hasattr(value, "dtype") and kind_of(value) != "number":
        return pd.api.extensions.take(pd.array(value), earlier, allow_fill=True)
    value = scope.variable(variable, rows).astype(np.float64, copy=False)
    bad = ~(np.atleast_2d(np.isfinite(value)).all(axis=0) | absent)
    if bad.any():
        used = np.zeros(rows.count, bool)
        used[earlier[earlier >= 0]] = True
        bad &= used | (earlier >= 0) if node.name == "diff" else used
        if bad.any():
            raise not_finite(variable, scope, rows, int(bad.argmax()))
    lagged = value.take(earlier, axis=-1)
    lagged[..., (earlier < 0) | absent if node.name == "diff" else earlier < 0] = np.nan
    return (value - lagged if node.name == "diff" else lagged).T


def _rows_before(node: Node, distance: int, scope: Scope, rows: Rows) -> Positions:
    """For each row, the row of its unit that is `distance` periods earlier; -1 if there is none."""
    time, by = node.options["time"], node.options.get("by")
    units = () if by is None else by.args if by.calls("list") else (by,)
    step = scope.constant(node.options["step"]) if "step" in node.options else None
    check_step(step)
    period = periods(time.text, scope.labels(time, rows), step)
    lacking = (period < 0) | scope.absent(units, rows)
    known: Any = np.flatnonzero(~lacking) if lacking.any() else slice(None)
    period, unit = period[known], None
    earlier = np.full(rows.count, -1, np.intp)
    if not len(period):
        return earlier
    for part in units:
        own = factorise(scope.labels(part, rows)[known])
        pairs = None if unit is None else unit.astype(np.int64) * len(own.levels) + own.codes
        unit = own.codes if pairs is None else factorise(pairs).codes
    advice = "" if units else f"In a panel, name the unit: {node.text[:-1]}, by=firm)."
    order = time_order(time.text, period, unit, advice=advice)
    places = np.arange(rows.count)[known]
    earlier[known] = _matching(places, period, unit, distance, order)
    return earlier


def _matching(
    places: Positions, period: Periods, unit: Codes | None, distance: int, order: Positions
) -> Positions:
    """The place of the same unit's row `distance` periods earlier, or -1. `order` sorts rows."""
    unit = np.zeros(len(period), np.int32) if unit is None else unit
    span = int(period.max()) + 1 + abs(distance)  # so that no lag reaches another unit's periods
    if (size := span * (int(unit.max()) + 1) + abs(distance)) <= 4 * len(period):
        slots, keys = np.full(size, -1, np.intp), np.multiply(unit, span, dtype=np.int64)
        keys += period
        slots[keys] = places
        keys -= distance  # those below zero wrap into the room at the end
        return slots[keys]
    # Periods that are far apart are numbered closer, so that unit and period fit one key.
    distinct, period, unit = np.unique(period), period[order], unit[order].astype(np.int64)
    wanted = np.searchsorted(distinct, period - distance).clip(max=len(distinct) - 1)
    keys = unit * len(distinct) + np.searchsorted(distinct, period)
    found = np.searchsorted(keys, unit * len(distinct) + wanted).clip(max=len(keys) - 1)
    there = (unit[found] == unit) & (period[found] == period - distance)
    earlier = np.full(len(period), -1, np.intp)
    earlier[order[there]] = places[order[found[there]]]
    return earlier
