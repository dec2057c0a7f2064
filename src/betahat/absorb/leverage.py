"""Exact leverage on large designs, from those entries of the reduced system's inverse it needs."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from betahat.absorb import assembly, graph_kernels, row_kernels
from betahat.absorb.grouped import Grouped
from betahat.absorb.layout import Layout
from betahat.absorb.sparse import Sparse, positions
from betahat.absorb.tabulated import whitener
from betahat.errors import OptionError
from betahat.numerics.arrays import Floats

# Any design with this many unknowns is served, and so is a thinly linked one that needs no more
# entries of the inverse than it would.
MOST_LEVELS = 10_000

_BLOCK = 32  # layers are merged up to this size, to spread the cost of a call to LAPACK
# Leverage is a difference of the inverse's entries, so a pivot of mere rounding would ruin it.
_NULL_PIVOT = 1e-11


def reduced_leverage(
    layout: Layout, rows: Grouped, border: Floats, corner: Floats, matrix: Sparse | None
) -> Floats:
    """d' S^+ d for each row, d being its columns of `layout.rest` net of the eliminated effect.

    S^+ is A^+ on the wide unknowns plus V V', where V has a column for each narrow one.
    """
    size, pinned = rows.wide_size, layout.pinned()
    if size and matrix is None:
        # Visiting a pair of levels costs about as much as 40 cells of a dense pass.
        dense = layout.size <= MOST_LEVELS
        per_level = size / 2 if dense else min(size, MOST_LEVELS**2 / size) / 8
        matrix = assembly.assemble(
            rows, per_level, 0, rows.nobs * (layout.size / 40 if dense else 1000)
        )
        if matrix is None and dense:
            rows = layout.grouped(0)
            return reduced_leverage(layout, rows, *assembly.dense_blocks(rows), None)
        if matrix is None:
            raise _refusal(layout)
    out, through = np.zeros(rows.nobs), border
    if matrix is not None:
        order, depth = matrix.layers()
        edges = _block_edges(depth[order])
        sizes = np.diff(edges)
        if sizes @ (sizes + np.append(0, sizes[:-1])) > MOST_LEVELS**2:
            raise _refusal(layout)
        position = positions(order)
        origins, entries, solved = _invert(matrix, order, edges, pinned[order], border[order])
        through = solved[position]
        parts = len(layout.first)

        def work(span: tuple[int, int]) -> None:
            scratch = rows.scratch()
            mixed = np.empty((len(scratch[1]) + parts, parts))
            row_kernels.add_leverage(
                rows.groups, rows.wide, *span, scratch, position, origins, entries, mixed, out
            )

        rows.each(work)
    root = whitener(corner - border.T @ through, pinned[size:], _NULL_PIVOT)
    rows.add_squares(np.concatenate([-through @ root, root]), out)
    return rows.ungroup(out)


def _refusal(layout: Layout) -> OptionError:
    return OptionError(
        f"Exact leverage needs the inverse of a matrix with a row for each of the {layout.size:,} "
        f"levels outside the largest absorbed effect. The limit is {MOST_LEVELS:,} levels, or more "
        "where they are thinly linked. Use vcov='HC1' or bh.Cluster(...), which need no leverage."
    )


def _block_edges(depths: NDArray[np.int64]) -> list[int]:
    """Where blocks of whole layers start, and the end."""
    edges = [0]
    while edges[-1] < len(depths):
        last = depths[min(edges[-1] + _BLOCK, len(depths)) - 1]
        edges.append(int(np.searchsorted(depths, last, side="right")))
    return edges


def _invert(
    matrix: Sparse, order: NDArray[np.int64], edges: list[int], pinned: Floats, right: Floats
) -> tuple[NDArray[np.int64], Floats, Floats]:
    """The blocks of A^+ on and just below the diagonal, and A^+ right, for A block tridiagonal.

    Everything is in the order `order`. Entry (j, k) is entries[origins[j] + k]. The recursion is
    that of Takahashi, Fagan and Chen (1973), by blocks.
    """
    sizes, before = np.diff(edges), np.array([0, *edges[:-2]])
    widths = np.repeat(edges[1:] - before, sizes)
    origins = np.cumsum(widths) - widths - np.repeat(before, sizes)
    entries = np.zeros(widths.sum())
    graph_kernels.fill_lower(*matrix, positions(order), origins, entries)

    blocks = []  # rows, the block beside the diagonal, the block on it
    for lo, hi, start in zip(edges, edges[1:], before):
        strip = entries[origins[lo] + start : origins[hi - 1] + hi].reshape(hi - lo, hi - start)
        blocks.append((slice(lo, hi), strip[:, : lo - start], strip[:, lo - start :]))

    x, root = right.copy(), np.empty((0, 0))
    for k, (own, beside, on) in enumerate(blocks):
        on += np.tril(on, -1).T
        if k:
            passed = beside @ root
            on -= passed @ passed.T
            beside[:] = passed @ root.T
            x[own] -= beside @ x[blocks[k - 1][0]]
        root = whitener(on, pinned[own], _NULL_PIVOT)
        on[:] = root @ root.T
    for k in reversed(range(len(blocks))):
        own, _, on = blocks[k]
        x[own] = on @ x[own]
        if k + 1 < len(blocks):
            later, beside, after = blocks[k + 1]
            x[own] -= beside.T @ x[later]
            below = -after @ beside
            on -= beside.T @ below
            beside[:] = below
    return origins, entries, x
