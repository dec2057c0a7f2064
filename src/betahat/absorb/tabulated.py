"""The reduced system of a small design, from dense tables and without numba."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from betahat.absorb.effects import KERNEL_ROWS, reciprocal
from betahat.absorb.layout import Layout, Solved
from betahat.numerics.arrays import Floats, product

# A pivot below this share of its level's own weight cannot be told from rounding.
NULL_PIVOT = 1e-13


class Pivoted:
    """A pivoted Cholesky factor of a semidefinite matrix. Calling it applies a generalised inverse.

    Pivots count as zero below `null`, relative to `squares`. A level whose square is 0 is left out.
    """

    def __init__(self, matrix: Floats, squares: Floats, null: float = NULL_PIVOT) -> None:
        from scipy.linalg import lapack

        scale = np.sqrt(reciprocal(squares))
        scaled = matrix * scale
        scaled *= scale[:, None]
        triangle, order, self.rank = scaled, np.zeros(0, np.intp), 0
        if scaled.diagonal().max(initial=0.0) > null:  # LAPACK takes any first pivot
            triangle, order, self.rank, _ = lapack.dpstrf(scaled.T, tol=null, overwrite_a=True)
        self._lapack, self._size = lapack, len(scale)
        self._kept = order[: self.rank].astype(np.intp) - 1
        self._scale = scale[self._kept, None]
        self._triangle = np.asfortranarray(triangle[: self.rank, : self.rank])

    def __call__(self, right: Floats) -> Floats:
        result = np.zeros_like(right)
        if self.rank:
            solved, _ = self._lapack.dpotrs(self._triangle, right[self._kept] * self._scale)
            result[self._kept] = solved * self._scale
        return result

    def whitener(self) -> Floats:
        """U (size, rank) such that U U' is that inverse."""
        result = np.zeros((self._size, self.rank))
        if self.rank:
            result[self._kept] = np.triu(self._lapack.dtrtri(self._triangle)[0]) * self._scale
        return result


def whitener(matrix: Floats, squares: Floats, null: float = NULL_PIVOT) -> Floats:
    """See `Pivoted.whitener`."""
    return Pivoted(matrix, squares, null).whitener()


def unexplained(residual: Floats, metric: Floats, norms: Floats) -> Floats:
    """What an exact factor left in each column; infinite if that is more than rounding explains."""
    size = np.sqrt(np.einsum("ij,ij,i->j", residual, residual, metric))
    return np.where(size <= 1e-8 * norms, size, np.inf)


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
        squares, size = layout.squares(), layout.size
        spans = [layout.span(p) for p in range(len(rest))]
        system = np.diag(squares)
        for (a, down), (b, across) in itertools.combinations(zip(rest, spans), 2):
            cells = a.codes * np.intp(b.size) + b.codes
            values = product(weights, a.values, b.values)
            block = np.bincount(cells, values, a.size * b.size).reshape(a.size, b.size)
            system[down, across], system[across, down] = block, block.T
        # For each of `first`: what makes its columns orthonormal, and their products with `rest`.
        self.roots = [np.sqrt(reciprocal(part.squares))[:, None] for part in first]
        self.crosses = []
        for part, root in zip(first, self.roots):
            starts = part.codes * np.intp(size)
            scale = product(root[:, 0].take(part.codes), weights, part.values)
            cross = np.zeros((part.size, size))
            for other, span in zip(rest, spans):
                values = product(scale, other.values)
                np.add.at(cross.ravel()[span.start :], starts + other.codes, values)
            system -= cross.T @ cross
            self.crosses.append(cross)
        self.system, self.metric = system, reciprocal(squares)
        self.invert = Pivoted(system, layout.pinned())
        self.amplification = layout.amplification(self.invert)

    def reduce(self, sums: Sequence[Floats]) -> Floats:
        """What the fit of `first` alone explains of the sums of `rest`."""
        found = [cross.T @ (t * root) for cross, root, t in zip(self.crosses, self.roots, sums)]
        return sum(found[1:], found[0])

    def solve(self, right: Floats, norms: Floats) -> Solved:
        """The coefficients of `rest`."""
        x = self.invert(right)
        residual = right - self.system @ x
        error = unexplained(residual, self.metric, norms)
        return Solved(x, residual, error, self.amplification, self.invert.rank)

    def substitute(self, sums: Sequence[Floats], solved: Floats) -> list[Floats]:
        """The coefficients of `first`, given those of `rest`."""
        return [
            (table * root - cross @ solved) * root
            for cross, root, table in zip(self.crosses, self.roots, sums)
        ]

    def leverage(self) -> Floats:
        """What `rest` adds to each row's leverage, per unit of weight."""
        whitener = self.invert.whitener()
        tables = [cross @ whitener * -root for cross, root in zip(self.crosses, self.roots)]
        tables += np.split(whitener, np.cumsum([part.size for part in self.rest])[:-1])
        result = np.empty(len(self.first[0].codes))
        for start in range(0, len(result), 2048):
            rows = slice(start, start + 2048)
            netted = sum(
                table[part.codes[rows]] * (1.0 if part.values is None else part.values[rows, None])
                for part, table in zip([*self.first, *self.rest], tables)
            )
            result[rows] = np.einsum("ij,ij->i", netted, netted)
        return result
