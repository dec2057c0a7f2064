"""The reduced system of a small design, from dense tables and without numba."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from betahat.absorb.effects import KERNEL_ROWS, Part, level_sums, reciprocal
from betahat.absorb.layout import Layout, Solved
from betahat.numerics.arrays import Floats

# A pivot below this share of its level's own weight cannot be told from rounding.
NULL_PIVOT = 1e-13


def whitener(matrix: Floats, squares: Floats, null: float = NULL_PIVOT) -> Floats:
    """U (size, rank) such that U U' is a generalised inverse of the semidefinite `matrix`.

    Pivots count as zero below `null`, relative to `squares`. A level whose square is 0 is left out.
    """
    from scipy.linalg import lapack

    scale = np.sqrt(reciprocal(squares))
    scaled = matrix * scale * scale[:, None]
    if not scaled.diagonal().max(initial=0.0) > null:  # LAPACK takes any first pivot
        return np.zeros((len(scale), 0))
    triangle, order, rank, _ = lapack.dpstrf(scaled.T, tol=null, overwrite_a=True)
    inverse, _ = lapack.dtrtri(triangle[:rank, :rank])
    result = np.zeros((len(scale), rank))
    result[order[:rank] - 1] = np.triu(inverse)
    return result * scale[:, None]


def unexplained(residual: Floats, metric: Floats, norms: Floats) -> Floats:
    """What an exact factor left in each column; infinite if that is more than rounding explains."""
    size = np.sqrt(np.einsum("ij,ij,i->j", residual, residual, metric))
    return np.where(size <= 1e-8 * norms, size, np.inf)


def _cross(rows: Part, columns: Part, weights: Floats | None) -> Floats:
    cells = rows.codes * np.int32(columns.size) + columns.codes
    sums = level_sums(cells, rows.size * columns.size, weights, rows.values, columns.values)
    return sums.reshape(rows.size, columns.size)


class Tabulated:
    """Solves for the parts `layout.rest` net of the eliminated effect."""

    @staticmethod
    def suits(layout: Layout) -> bool:
        """Whether the tables are so small that the kernels would gain nothing."""
        nobs, groups = len(layout.first[0].codes), layout.first[0].size * len(layout.first)
        return nobs < KERNEL_ROWS and layout.size <= 400 and groups * layout.size <= 500_000

    def __init__(self, layout: Layout) -> None:
        first, rest, weights = layout.first, layout.rest, layout.weights
        self.first, self.rest = first, rest
        system = np.block([[_cross(a, b, weights) for b in rest] for a in rest])
        self.means = []  # for each of `first`, the coefficients of the columns of `rest` on it
        for part in first:
            cross = np.hstack([_cross(part, other, weights) for other in rest])
            self.means.append(cross * reciprocal(part.squares)[:, None])
            system -= cross.T @ self.means[-1]
        self.system, self.metric = system, reciprocal(layout.squares())
        self.whitener = whitener(system, layout.pinned())
        self.amplification = layout.amplification(self._invert)

    def reduce(self, sums: Sequence[Floats]) -> Floats:
        """What the fit of `first` alone explains of the sums of `rest`."""
        return np.sum([means.T @ table for means, table in zip(self.means, sums)], axis=0)

    def solve(self, right: Floats, norms: Floats) -> Solved:
        """The coefficients of `rest`."""
        x = self._invert(right)
        residual = right - self.system @ x
        error = unexplained(residual, self.metric, norms)
        return Solved(x, residual, error, self.amplification, self.whitener.shape[1])

    def _invert(self, right: Floats) -> Floats:
        return self.whitener @ (self.whitener.T @ right)

    def substitute(self, sums: Sequence[Floats], solved: Floats) -> list[Floats]:
        """The coefficients of `first`, given those of `rest`."""
        return [
            table * reciprocal(part.squares)[:, None] - means @ solved
            for part, means, table in zip(self.first, self.means, sums)
        ]

    def leverage(self) -> Floats:
        """What `rest` adds to each row's leverage, per unit of weight."""
        tables = [-means @ self.whitener for means in self.means]
        tables += np.split(self.whitener, np.cumsum([part.size for part in self.rest])[:-1])
        result = np.empty(len(self.first[0].codes))
        for start in range(0, len(result), 2048):
            rows = slice(start, start + 2048)
            netted = sum(
                table[part.codes[rows]] * (1.0 if part.values is None else part.values[rows, None])
                for part, table in zip([*self.first, *self.rest], tables)
            )
            result[rows] = np.einsum("ij,ij->i", netted, netted)
        return result
