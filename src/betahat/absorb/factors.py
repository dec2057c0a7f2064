"""Three views of a graph of levels: an exact factor, an approximate one, and a spanning forest."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from betahat.absorb import graph_kernels, row_kernels
from betahat.absorb.effects import aligned, reciprocal
from betahat.absorb.grouped import Groups
from betahat.absorb.sparse import Sparse, positions
from betahat.absorb.tabulated import NULL_PIVOT
from betahat.numerics.arrays import Floats


class Envelope:
    """A matrix in reverse Cuthill-McKee order, and what its Cholesky factor would cost."""

    def __init__(self, matrix: Sparse) -> None:
        self.matrix = matrix
        self.order = matrix.layers()[0][::-1].copy()
        self.position = positions(self.order)
        self.first = np.empty_like(self.order)
        graph_kernels.profile(matrix.starts, matrix.columns, self.position, self.first)
        self.widths = np.arange(len(self.first)) - self.first
        self.entries = int(self.widths.sum())
        # Row j meets each row above it within its width, and each meeting is at most that long.
        above = np.cumsum(np.append(0.0, self.widths))
        self.flops = float(np.minimum(above[:-1] - above[self.first], self.widths**2 / 2).sum())

    def factorise(self, squares: Floats, shift: float) -> Exact:
        """Factor the matrix plus shift * squares. A level whose square is 0 is left out."""
        scale = np.sqrt(reciprocal(squares))
        origins = np.cumsum(self.widths) - self.widths - self.first
        factor = self.first, origins, np.empty(self.entries), np.zeros(len(scale))
        rows = aligned(self.widths.max() + 8, 4)
        graph_kernels.factor_envelope(
            tuple(self.matrix), self.order, self.position, scale, shift, NULL_PIVOT, factor, rows
        )
        return Exact(self.order, self.position, scale[self.order, None], factor)


@dataclass(frozen=True, slots=True, eq=False)
class Exact:
    """The Cholesky factor L of a reordered and scaled matrix."""

    order: NDArray[np.int64]
    position: NDArray[np.int64]
    scale: Floats
    factor: tuple[Any, ...]  # as `graph_kernels.forward` takes it

    @property
    def rank(self) -> int:
        return int(np.count_nonzero(self.factor[3]))

    def forward(self, right: Floats) -> Floats:
        """L^-1 right, for (size, 4)."""
        x = right.take(self.order, axis=0) * self.scale
        graph_kernels.forward(*self.factor, 0, len(x), x)
        return x

    def backward(self, x: Floats) -> Floats:
        """L'^-1 x; x is used up."""
        graph_kernels.backward(*self.factor, x)
        return (x * self.scale).take(self.position, axis=0)


class Approximate:
    """An approximate Cholesky factor of the Laplacian whose edges weigh |matrix[j, k]|.

    Node j stands for `signs[j]` times unknown `unknowns[j]` of the reduced system.
    """

    def __init__(self, matrix: Sparse, unknowns: NDArray[np.int64], signs: Floats) -> None:
        size, count = len(unknowns), len(matrix.columns) // 2
        # Few neighbours first, and ties at random, or a grid would be eaten from one side.
        order = np.random.default_rng(0).permutation(size)
        order = order[np.argsort(np.diff(matrix.starts)[order], kind="stable")]
        self.unknowns, self.signs = unknowns[order], signs[order]
        edges = (
            np.full(size, -1, dtype=np.int32),
            np.empty(count, dtype=np.int32),
            np.empty(count, dtype=np.uint32),
            np.empty(count),
        )
        graph_kernels.hang_edges(*matrix[:3], positions(order), edges)
        place, freed, near = np.zeros((3, size), dtype=np.uint32)
        scratch = place, freed, near, np.empty(size), np.empty(size + 1)
        starts, inverse = np.zeros(size + 1, dtype=np.uint32), np.empty(size)
        columns, values = np.empty(4 * count + size, dtype=np.uint32), np.empty(4 * count + size)
        node = 0
        while True:
            self.factor = starts, columns, values, inverse
            node = graph_kernels.eliminate(edges, scratch, node, self.factor)
            if node == size:
                break
            columns, values = np.tile(columns, 2), np.tile(values, 2)

    def add_solution(self, right: Floats, out: Floats) -> None:
        room = aligned(len(self.unknowns), 4)
        graph_kernels.add_approximate(self.factor, self.unknowns, self.signs, right, room, out)


class Forest:
    """A spanning forest of one effect's levels, whose edges are pairs of rows in one group.

    Dropping rows only weakens the reduced system A of two effects, so the forest's Laplacian T is
    below A, and r'A^+ r <= r'T^+ r (Thomson's principle). The left side is the squared error of a
    fit with residual r; the right side takes one pass over the levels, and no link can hide in it.
    """

    def __init__(self, groups: Groups, codes: NDArray[np.uint32], size: int, apart: int) -> None:
        ends, resistance = np.empty((size - apart, 2), dtype=np.int64), np.empty(size - apart)
        root, count, passes = np.arange(size, dtype=np.int32), 0, 0
        # Heavy rows first, because a light one makes the bound loose.
        shares = (0.25, 1e-2, 1e-4, 1e-6, 1e-9, 0.0) if len(groups.weights) else (0.0,)
        typical = float(groups.weights[:: len(codes) // 4096 + 1].mean()) if shares[0] else 0.0
        for share in shares:
            count = row_kernels.grow_forest(
                groups.starts, groups.weights, codes, share * typical, root, ends, resistance, count
            )
            passes += 1
            if count == len(ends):
                break
        self.children, self.parents, edges = np.empty((3, count), dtype=np.int64)
        degree, incident = np.zeros((2, size), dtype=np.int64)
        graph_kernels.peel(ends, degree, incident, self.children, self.parents, edges)
        self.resistance = resistance[edges] * (2 * passes)  # a row serves two edges in each pass

    def energy(self, residual: Floats) -> Floats:
        """r'T^+ r for each of four columns."""
        out = np.empty(4)
        graph_kernels.flow_energy(
            self.children, self.parents, self.resistance, residual.copy(), out
        )
        return out
