"""Which rows are used: those with nothing missing and a weight above zero."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from betahat.design.expressions import column
from betahat.design.values import Scope, not_finite
from betahat.errors import DataError
from betahat.numerics.arrays import Floats, Mask, frozen, kernels_repay
from betahat.sources.base import Rows
from betahat.sources.columns import Column, missing, numbers


@dataclass(frozen=True, slots=True, eq=False)
class SampleCounts:
    """How many rows a fit read, used and dropped. With frequency weights a row still counts once.

    `dropped` maps each reason ("missing", "zero weight", "singleton") that applied to its rows.
    `missing` maps each column that has missing values to their number; a row may lack several.
    """

    read: int
    used: int
    dropped: Mapping[str, int]
    missing: Mapping[str, int]

    def __str__(self) -> str:
        if not self.dropped:
            return f"All {self.used:,} rows were used."
        worst = sorted(self.missing.items(), key=lambda item: -item[1])
        columns = ", ".join(f"{name} {count:,}" for name, count in worst[:5])
        wording = {
            "missing": f"with missing values ({columns}{', ...' if len(worst) > 5 else ''})",
            "zero weight": "with a weight of zero",
            "singleton": "alone in a level of an effect (singletons)",
        }
        reasons = "; ".join(f"{n:,} {wording.get(why, why)}" for why, n in self.dropped.items())
        return f"Used {self.used:,} of {self.read:,} rows. Dropped {reasons}."


@dataclass(frozen=True, eq=False)
class Survey:
    """Marks the usable rows of a block, and counts the others by reason and by column."""

    names: Sequence[str]
    numeric: frozenset[str]  # those of `names` that hold numbers
    weights: str | None = None
    freq: str | None = None

    def __call__(self, rows: Rows) -> tuple[Mask | None, tuple[Counter[str], Counter[str]]]:
        reasons: Counter[str] = Counter()
        columns: Counter[str] = Counter()
        absent, infinite = np.zeros(rows.count, bool), {}
        for name in self.names:
            count, broken = _mark_missing(rows[name], name in self.numeric, absent)
            if count:
                columns[name.lstrip("\0")] = count
            if broken is not None:
                infinite[name] = broken
        reasons["missing"] = int(np.count_nonzero(absent))
        for name in filter(None, (self.weights, self.freq)):
            weights = weight_values(name, rows)
            _check_weights(name, np.where(absent, 1.0, weights), rows, whole=name == self.freq)
            zero = (weights == 0) & ~absent
            reasons["zero weight"] += int(np.count_nonzero(zero))
            absent |= zero
        for name, marked in infinite.items():
            if (used := marked & ~absent).any():
                raise not_finite(column(name), Scope(), rows, int(used.argmax()))
        return ~absent if reasons.total() else None, (reasons, columns)


def _mark_missing(cells: Column, numeric: bool, absent: Mask) -> tuple[int, Mask | None]:
    """Mark missing cells in `absent`, and count them. If one is infinite, gives all not finite."""
    broken = None
    if numeric and cells.dtype.kind in "fO":
        cells = numbers(cells)
        if kernels_repay(len(cells)) and cells.strides == (8,) and cells.dtype == np.float64:
            from betahat.design.survey_kernels import mark_missing

            count, infinities = mark_missing(frozen(cells), absent)
            if not infinities:
                return count, None
        finite = np.isfinite(cells)
        if np.count_nonzero(finite) == finite.size:
            return 0, None
        found: Mask | None = ~np.asarray(finite if finite.ndim == 1 else finite.all(axis=1))
        if np.isinf(cells[found]).any():
            broken, found = found, missing(cells)
    else:
        found = missing(cells)
    if found is None:
        return 0, None
    absent |= found
    return int(np.count_nonzero(found)), broken


def weight_values(name: str, rows: Rows) -> Floats:
    """A column of weights as float64."""
    weights = Scope().floats(column(name), rows)
    if weights.ndim != 1:
        raise DataError(f"Weights column {name!r} is a 2-D array. Give one weight a row.")
    return weights


def _check_weights(name: str, weights: Floats, rows: Rows, whole: bool) -> None:
    if (negative := weights < 0).any():
        row = int(negative.argmax())
        raise DataError(
            f"Weights column {name!r} is negative ({weights[row]:g}) at {rows.place(row)}. "
            "Correct the value, or set it to 0 to leave the row out."
        )
    if whole and (broken := weights != np.rint(weights)).any():
        row = int(broken.argmax())
        raise DataError(
            f"Frequency column {name!r} is {weights[row]} at {rows.place(row)}, but it must count "
            f"rows. For weights that are not counts, pass weights={name!r}."
        )
