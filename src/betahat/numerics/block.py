"""A block: some rows of a model's columns, described in place and not yet copied."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from betahat.numerics.arrays import Codes, Floats, Positions


@dataclass(frozen=True, slots=True, eq=False)
class Coded:
    """`size` dummy columns held as one code a row, each dummy times `values` if there are any.

    A row whose code is -1 is zero in all of them.
    """

    codes: Codes
    size: int
    values: Floats | None = None

    def cut(self, rows: slice | NDArray[Any]) -> Coded:
        """The same columns for some of the rows."""
        return Coded(
            self.codes[rows], self.size, None if self.values is None else self.values[rows]
        )


@dataclass(frozen=True, slots=True, eq=False)
class Picked:
    """Some rows of a column, which the kernel picks as it reads. `np.asarray` copies them out."""

    values: NDArray[Any]
    rows: Positions  # contiguous, and all within `values`

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the values."""
        return self.values.dtype

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: slice | Positions) -> Picked:
        return Picked(self.values, np.ascontiguousarray(self.rows[rows]))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.values[self.rows], dtype)


# One column of any numeric type and stride, or several dummies.
Piece = NDArray[Any] | Picked | Coded


@dataclass(frozen=True, slots=True, eq=False)
class Block:
    """Rows of m columns: z_i = pieces_i - centre - sum over effects of value_i * table[code_i].

    The functions of `numerics.products` read it. They never apply `weights` unasked.
    """

    pieces: tuple[Piece, ...]
    rows: int
    compiled: bool = False  # whether the whole job is large enough to repay loading numba
    start: int = 0  # the first row's position in the sample
    weights: Floats | None = None  # analytic times frequency weights
    freq: Floats | None = None
    ids: Mapping[str, Codes] = field(default_factory=dict)
    centre: Floats | None = None  # (m,), zero for dummies
    effects: tuple[tuple[Coded, Floats], ...] = ()  # a table has a row a level, a column a column

    @property
    def width(self) -> int:
        """The number of columns, m."""
        return sum(piece.size if isinstance(piece, Coded) else 1 for piece in self.pieces)

    @property
    def span(self) -> slice:
        """Where these rows lie in an array that has one entry for each row of the sample."""
        return slice(self.start, self.start + self.rows)

    def coded(self, name: str, size: int) -> Coded:
        """The dummies of one of the sample's identifiers."""
        return Coded(self.ids[name], size)

    def appended(self, columns: Iterable[NDArray[Any]]) -> Block:
        """This block with further columns, from which neither centre nor effects are taken."""
        extra = tuple(columns)
        centre = None if self.centre is None else np.append(self.centre, np.zeros(len(extra)))
        return replace(self, pieces=self.pieces + extra, centre=centre)

    def holding(self, columns: Iterable[Piece]) -> Block:
        """The same rows, weights and identifiers with other columns, taken as they are."""
        return replace(self, pieces=tuple(columns), centre=None, effects=())


_ONE = np.ones(1)
_ONE.flags.writeable = False


def ones(rows: int) -> Floats:
    """A column of ones that takes no memory."""
    return np.ndarray((rows,), np.float64, _ONE, 0, (0,))
