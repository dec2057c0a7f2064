"""Rows as the quantile solvers hold them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from betahat.estimators.quantile import arrow
from betahat.numerics.arrays import Codes, Floats, Positions

LEAST_REACH = 1e-150  # that of a row of zeros, so that residual / reach stays a number
WHOLE = 20_000  # rows up to which a fit works on all of them at once


def uniform(position: NDArray[np.integer], stream: int) -> Floats:
    """A draw from (0, 1) for each position: SplitMix64, so that it does not depend on blocks."""
    z = position.astype(np.uint64)
    z *= np.uint64(0x9E3779B97F4A7C15)
    z += np.uint64((stream + 1) * 0xD1B54A32D192ED03 % 2**64)
    z ^= z >> np.uint64(30)
    z *= np.uint64(0xBF58476D1CE4E5B9)
    z ^= z >> np.uint64(27)
    z *= np.uint64(0x94D049BB133111EB)
    z >>= np.uint64(12)
    return (z.view(np.int64) + 0.5) * 2.0**-52


def ranked(sizes: Floats, rank: int) -> float:
    """About the value at this rank in rising order, or the largest."""
    stride = 1 + rank // 200
    some = sizes[::stride].copy()
    rank = min(rank // stride, len(some) - 1)
    some.partition(rank)
    return some.item(rank)


@dataclass(frozen=True, eq=False)
class Regressors:
    """A (k, m) matrix, one column for each row of data, in which large factors stay codes.

    `dense` is its first p rows. Data row i also has `values[f, i]` at place `places[f, i]`, for
    each factor f. Most models have no such factor.
    """

    dense: Floats  # (p, m)
    places: Codes  # (factors, m), each in p..k-1
    values: Floats  # (factors, m)
    width: int  # k
    split: int  # the first place of the last factor, which is the largest; k if there is none

    @classmethod
    def of(cls, dense: Floats) -> Regressors:
        """From a (k, m) array."""
        none = (0, dense.shape[1])
        return cls(dense, np.empty(none, np.int32), np.empty(none), len(dense), len(dense))

    @property
    def arrays(self) -> tuple[Floats, Codes, Floats]:
        """What the kernels take as `x`."""
        return self.dense, self.places, self.values

    def fitted(self, coef: Floats) -> Floats:
        """x_i'b for each row, (m,)."""
        if not len(self.places):
            return coef.dot(self.dense)
        from betahat.estimators.quantile import kernels

        fitted = np.empty(self.dense.shape[1])
        kernels.fill_fitted(self.arrays, coef, 1.0, 0, fitted)
        return fitted

    def total(self, weight: Floats) -> Floats:
        """The sum of weight_i x_i, (k,)."""
        if not len(self.places):
            return self.dense.dot(weight)
        from betahat.estimators.quantile import kernels

        total = np.zeros(self.width)
        kernels.add_rows(self.arrays, weight, 0, total)
        return total

    def gram(self, weight: Floats) -> Floats:
        """The sum of weight_i x_i x_i' in the dense places, (p, p). No weight is negative."""
        if len(self.dense) <= 16:  # BLAS's general product is then faster than its symmetric one
            return (self.dense * weight).dot(self.dense.T)
        scaled = self.dense * np.sqrt(weight)
        return scaled @ scaled.T

    def solver(self, weight: Floats, ridge: float) -> Callable[[Floats], Floats]:
        """Multiplication by the inverse of the sum of weight_i x_i x_i', plus `ridge` times I."""
        p, q = len(self.dense), self.split
        products, diagonal = self.gram(weight), np.zeros(self.width - q)
        if len(self.places):
            from betahat.estimators.quantile import kernels

            head, products = products, np.zeros((self.width, q))
            kernels.add_factor_products(self.arrays, weight, products, diagonal)
            products[:p, :p], products[:p, p:] = head, products[p:q, :p].T
        return arrow.solver(products, diagonal, ridge)

    def take(self, index: Positions) -> Regressors:
        """Some of the rows."""
        places, values = self.places.take(index, 1), self.values.take(index, 1)
        return Regressors(self.dense.take(index, 1), places, values, self.width, self.split)

    def pick(self, index: Positions) -> Floats:
        """A few rows written out in full, (len(index), k)."""
        if not len(self.places):
            return self.dense.take(index, 1).T
        full = np.zeros((len(index), self.width))
        full[:, : len(self.dense)] = self.dense.T[index]
        for places, values in zip(self.places, self.values):
            full[np.arange(len(index)), places[index]] += values[index]
        return full


@dataclass(frozen=True, eq=False)
class Rows:
    """Some rows of a problem, in coordinates where the regressors are near to orthonormal."""

    x: Regressors
    y: Floats
    cost: Floats  # what multiplies the row's check function: weight times frequency
    reach: Floats  # the length of x_i were they orthonormal: how far a unit step moves the fit
    position: NDArray[np.int64]  # in the sample

    @classmethod
    def of(
        cls, x: Regressors, y: Floats, cost: Floats, start: int = 0, squares: Floats | None = None
    ) -> Rows:
        """From consecutive rows, the first at `start`. `squares` is reach^2, if not |x_i|^2."""
        if squares is None:
            squares = np.einsum("ji,ji->i", x.dense, x.dense)
        reach = np.sqrt(np.maximum(squares, LEAST_REACH**2, out=squares), out=squares)
        return cls(x, y, cost, reach, np.arange(start, start + len(y), dtype=np.int64))

    def __len__(self) -> int:
        return len(self.y)

    @cached_property
    def jitter(self) -> Floats:
        """The direction in which y is nudged to break ties. It belongs to the row for good."""
        return (uniform(self.position, 0) - 0.5) * self.reach

    @cached_property
    def total(self) -> Floats:
        """The sum of cost_i x_i."""
        return self.x.total(self.cost)

    @cached_property
    def push(self) -> float:
        """The sum of cost_i reach_i, which bounds the force of the rows."""
        return float(self.cost.dot(self.reach))

    def jitter_of(self, index: Positions) -> Floats:
        """`jitter` for a few rows, without working it out for all."""
        if len(self) <= 1000 or "jitter" in vars(self):
            return self.jitter.take(index)
        return (uniform(self.position[index], 0) - 0.5) * self.reach[index]

    def take(self, index: Positions) -> Rows:
        """Some of the rows."""
        y, cost, reach, position = (part.take(index) for part in self.arrays[3:])
        return Rows(self.x.take(index), y, cost, reach, position)

    @property
    def arrays(self) -> tuple[NDArray[Any], ...]:
        """What the kernels take as `rows`."""
        return *self.x.arrays, self.y, self.cost, self.reach, self.position


def gather(*picks: tuple[Rows, Positions]) -> Rows:
    """Some rows of each of several sets, as one. It needs numba, and lets other threads run."""
    from betahat.estimators.quantile import kernels

    first, count = picks[0][0], sum(len(index) for _, index in picks)
    out = tuple(np.empty((*part.shape[:-1], count), part.dtype) for part in first.arrays)
    start = 0
    for rows, index in picks:
        kernels.copy_rows(rows.arrays, index, out, start)
        start += len(index)
    return Rows(Regressors(out[0], out[1], out[2], first.x.width, first.x.split), *out[3:])


def stack(parts: Sequence[Rows]) -> Rows:
    """The rows of all `parts`, in order."""
    if len(parts) == 1:
        return parts[0]
    x = Regressors(
        np.concatenate([part.x.dense for part in parts], axis=1),
        np.concatenate([part.x.places for part in parts], axis=1),
        np.concatenate([part.x.values for part in parts], axis=1),
        parts[0].x.width,
        parts[0].x.split,
    )
    return Rows(
        x,
        np.concatenate([part.y for part in parts]),
        np.concatenate([part.cost for part in parts]),
        np.concatenate([part.reach for part in parts]),
        np.concatenate([part.position for part in parts]),
    )


def one_in(stride: int, start: int, count: int) -> Positions:
    """Of `count` rows from position `start` on, a random one from each stretch of `stride` rows."""
    stretches = np.arange(start // stride, (start + count) // stride + 1)
    index = stretches * stride + (uniform(stretches, 2) * stride).astype(np.intp) - start
    return index[(index >= 0) & (index < count)]


class Table(Protocol):
    """All the rows of a problem, wherever they are kept."""

    @property
    def count(self) -> int:
        """The number of rows, not counting frequency weights."""

    @property
    def level(self) -> Floats:
        """The coefficients, (k,), that come nearest to raising every fitted value by 1."""

    def reduce[S](self, summarise: Callable[[Rows], S]) -> S:
        """One pass: the sum, in row order, of the summaries of all blocks."""

    def thinned(self, stride: int) -> Rows | None:
        """The rows that `one_in` picks; None if the regressors are not orthonormal."""
