"""The reduced system of a small design, from dense tables and without numba."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from betahat.absorb.effects import Part, level_sums, reciprocal
from betahat.numerics.arrays import Floats

# A pivot below this share of its level's own weight cannot be told from rounding.
NULL_PIVOT = 1e-13


def whitener(matrix: Floats, squares: Floats) -> Floats:
    """U (size, rank) such that U U' is a generalised inverse of the semidefinite `matrix`."""
    from scipy.linalg import lapack

    scale = np.sqrt(reciprocal(squares))
    scaled = matrix * scale * scale[:, None]
    if not scaled.diagonal().max(initial=0.0) > NULL_PIVOT:  # LAPACK takes any first pivot
        return np.zeros((len(scale), 0))
    triangle, order, rank, _ = lapack.dpstrf(scaled.T, tol=NULL_PIVOT, overwrite_a=True)
    inverse, _ = lapack.dtrtri(triangle[:rank, :rank])
    result = np.zeros((len(scale), rank))
    result[order[:rank] - 1] = np.triu(inverse)
    return result * scale[:, None]


def _cross(rows: Part, columns: Part, weights: Floats | None) -> Floats:
    cells = rows.codes * np.int32(columns.size) + columns.codes
    sums = level_sums(cells, rows.size * columns.size, weights, rows.values, columns.values)
    return sums.reshape(rows.size, columns.size)


class Tabulated:
    """The parts `rest` net of the parts `first`, which belong to one effect."""

    def __init__(self, first: Sequence[Part], rest: Sequence[Part], weights: Floats | None) -> None:
        self.first, self.rest, self.weights = first, rest, weights
        system = np.block([[_cross(a, b, weights) for b in rest] for a in rest])
        self.means = []  # for each of `first`, the coefficients of the columns of `rest` on it
        for part in first:
            cross = np.hstack([_cross(part, other, weights) for other in rest])
            self.means.append(cross * reciprocal(part.squares)[:, None])
            system -= cross.T @ self.means[-1]
        self.whitener = whitener(system, np.concatenate([part.squares for part in rest]))

    def reduce(self, sums: Sequence[Floats]) -> Floats:
        """What the fit of `first` alone explains of the sums of `rest`."""
        return np.sum([means.T @ table for means, table in zip(self.means, sums)], axis=0)

    def solve(self, right: Floats, norms: Floats) -> tuple[Floats, Floats]:
        """The coefficients of `rest`, and the error that is left beyond rounding."""
        return self.whitener @ (self.whitener.T @ right), np.zeros_like(norms)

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
