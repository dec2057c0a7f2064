"""Each cluster's cross-products, in one pass over the data."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from betahat.moments.problem import Problem
from betahat.numerics import products
from betahat.numerics.arrays import Codes, Floats, Positions
from betahat.numerics.block import Block, Coded, Piece
from betahat.numerics.reader import reader
from betahat.variance.grouping import order_by

# Cross-products of the columns as they are lose this factor at most, when turned afterwards.
_STEADY = 2.0**13
_FEW_DUMMIES = 6
_NARROW = 12  # past this many columns it pays to sort a block's rows and call BLAS
_BLAS_ROWS = 64  # if a cluster has about this many rows in it

Scales = Sequence[Floats | None]


def sums_cheaply(problem: Problem, matrix: Floats, count: int, further: int = 0) -> bool:
    """Whether `cluster_grams`, widened by `further` columns, is better than holding the rows."""
    c, rows = matrix.shape[1], problem.sample.rows
    if count * (c + 4 * further) > 2 * rows or count * (c + further) ** 2 > 2**25:
        return False
    return c <= 2 * _NARROW or count * _BLAS_ROWS <= min(rows, 2**16)


def weight_powers(weights: Floats | None, freq: Floats | None, separate: bool) -> Scales:
    """The weights; if `separate`, the frequencies times the analytic weights to 0, 1 and 2."""
    if not separate or weights is None:
        return [weights]
    return [freq, weights, weights * (weights if freq is None else weights / freq)]


def cluster_grams(
    problem: Problem,
    name: str,
    matrix: Floats,
    separate: bool = False,
    dummies: Sequence[Coded] = (),
) -> tuple[Floats, Floats]:
    """Cross-products (p, G, c, c) of the columns times `matrix`, under each of `weight_powers`.

    The same pass gives the columns' products (p, size, c) with the sum of `dummies`, which have a
    row for each of the sample's.
    """
    count, powers = problem.sample.size(name), 3 if separate else 1
    raw = _sums_raw(problem, matrix, count)
    width, size = matrix.shape[0 if raw else 1], dummies[0].size if dummies else 0

    def summarise(run: Iterable[Block]) -> tuple[Floats, Floats]:
        packed = np.zeros((powers, count, width * (width + 1) // 2))
        sums = np.zeros((powers, size, width))
        for block in run:
            scales = weight_powers(block.weights, block.freq, separate)
            if not raw:
                block = block.holding(products.combine(block, matrix))
            elif dummies:  # take the effects out once, not on each reading
                block = block.holding(products.dense(block))
            _add_grams(block, block.ids[name], scales, packed)
            for scale, table in zip(scales if dummies else (), sums):
                groups = [(coded.cut(block.span), table) for coded in dummies]
                products.add_group_sums(block, groups, scale)
        return packed, sums

    packed, sums = problem.fold(summarise, least_rows=4 * powers * (count * width + size))
    index = np.arange(width)
    high = np.maximum(index[:, None], index)
    grams = packed.take(high * (high + 1) // 2 + np.minimum(index[:, None], index), axis=2)
    return (matrix.T @ grams @ matrix, sums @ matrix) if raw else (grams, sums)


def _sums_raw(problem: Problem, matrix: Floats, count: int) -> bool:
    """Whether to sum the columns as they are, and turn each cluster's cross-products afterwards."""
    m, c = matrix.shape
    if m > c + 4 or 20 * count * m > problem.sample.rows:
        return False
    triangle = problem.factor.triangle
    growth = np.square(triangle).sum(axis=0) @ np.square(matrix)
    return bool((growth <= _STEADY * np.square(triangle @ matrix).sum(axis=0)).all())


def _add_grams(block: Block, codes: Codes, scales: Scales, tables: Floats) -> None:
    """Add each row's outer product, times each scale, to its cluster's row of that table.

    A table's row is a lower triangle, read by rows.
    """
    # A wide factor's dummies stay codes: a row has one of them, so it is one column that moves.
    wide = {
        j: piece
        for j, piece in enumerate(block.pieces)
        if isinstance(piece, Coded) and piece.size > _FEW_DUMMIES
    }
    moving = wide if block.compiled and not block.effects else {}
    read = block.width - sum(piece.size - 1 for piece in moving.values())
    if read > _NARROW and tables.shape[1] * _BLAS_ROWS <= block.rows and block.width < 4 * read:
        _add_by_blas(block, codes, scales, tables)
    elif block.compiled:
        _add_by_kernel(block, moving, np.require(codes, np.int32, ["C", "W"]), scales, tables)
    else:
        a, b = _triangle(block.width)
        for rows, slab in reader(block).slabs():
            cells = (codes[rows].astype(np.intp) * len(a) + np.arange(len(a))[:, None]).ravel()
            pairs = slab[a] * slab[b]
            for scale, table in zip(scales, tables):
                values = pairs if scale is None else pairs * scale[rows]
                np.add.at(table.ravel(), cells, values.ravel())


def _triangle(width: int) -> tuple[Positions, ...]:
    return np.tri(width, dtype=bool).nonzero()


def _add_by_blas(block: Block, codes: Codes, scales: Scales, tables: Floats) -> None:
    values, order = products.dense(block), order_by(codes)
    if order is not None:
        for line in values:
            line[:] = line.take(order, mode="clip")
    picked = slice(None) if order is None else order
    roots = [None if scale is None else np.sqrt(scale[picked]) for scale in scales]
    sizes, lower = np.bincount(codes), _triangle(block.width)
    ends = np.cumsum(sizes)
    for cluster in np.flatnonzero(sizes):
        rows = slice(ends[cluster] - sizes[cluster], ends[cluster])
        for root, table in zip(roots, tables):
            part = values[:, rows] if root is None else values[:, rows] * root[rows]
            table[cluster] += (part @ part.T)[lower]


def _add_by_kernel(
    block: Block, moving: dict[int, Coded], codes: Codes, scales: Scales, tables: Floats
) -> None:
    from betahat.variance import sum_kernels

    pieces: list[Piece] = []
    places: list[int] = []  # where each column that is read belongs, before its shift
    which, shifts, start = [], [], 0
    for j, piece in enumerate(block.pieces):
        size = piece.size if isinstance(piece, Coded) else 1
        if coded := moving.get(j):
            which.append(len(places))
            shifts.append(np.maximum(coded.codes, 0))
            piece = coded.codes >= 0 if coded.values is None else (coded.codes >= 0) * coded.values
        pieces.append(piece)
        places += range(start, start + (1 if coded else size))
        start += size
    centre = None if block.centre is None else block.centre[places]
    for rows, slab in reader(replace(block, pieces=tuple(pieces), centre=centre)).slabs():
        for scale, table in zip(scales, tables):
            factor = np.ones(slab.shape[1]) if scale is None else np.array(scale[rows], np.float64)
            if moving:
                moves = (
                    np.array(places),
                    np.array(which),
                    np.array([s[rows] for s in shifts], np.int32),
                )
                sum_kernels.add_moving(slab, factor, codes[rows], *moves, table)
            else:
                sum_kernels.add_products(slab, factor, codes[rows], table)
