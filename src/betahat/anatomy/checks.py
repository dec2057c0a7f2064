"""Sums taken afresh over the rows, against which a report checks the algebra."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from betahat.moments.estimate import Estimate
from betahat.numerics import products
from betahat.numerics.arrays import Floats
from betahat.numerics.block import Block
from betahat.sources.base import Rows


def leaning(estimate: Estimate, combinations: Floats) -> Floats:
    """The cosine between the residuals and each of some (m, q) combinations of the columns."""
    matrix = np.column_stack([estimate.residual, combinations])

    def add(block: Block) -> Floats:
        values = products.combine(block, matrix)
        weighted = values if block.weights is None else values * block.weights
        return np.stack([weighted @ values[0], np.einsum("ij,ij->i", weighted, values)])

    along, squares = estimate.problem.reduce(add)
    with np.errstate(all="ignore"):
        return along[1:] / np.sqrt(squares[1:]) / np.sqrt(squares[0])


@dataclass(frozen=True, slots=True, eq=False)
class ByHand:
    """A regression on a constant and one variable, worked from the rows with school formulas."""

    weight: float  # n, or the sum of the weights
    mean_x: float
    mean_y: float
    sums: Floats  # (5, 5): cross-products of 1, and of x, y, the fit and the residual less `means`
    head: Floats  # (3, rows): x, y and the weight in the first rows

    @property
    def slope(self) -> float:
        return float(self.sums[1, 2] / self.sums[1, 1])

    @property
    def intercept(self) -> float:
        return self.mean_y - self.slope * self.mean_x


def by_hand(estimate: Estimate, rows: int) -> ByHand:
    """Two passes: for the means, and for the products about them."""
    problem = estimate.problem
    picks = np.eye(len(estimate.residual))[:, [0, estimate.columns[1], estimate.outcome]]

    def products_of(matrix: Floats) -> Any:
        def add(block: Block) -> Floats:
            values = products.combine(block, matrix)
            return (values if block.weights is None else values * block.weights) @ values.T

        return problem.reduce(add)

    totals = products_of(picks)[0]
    one, x, y = (picks - np.outer(picks[:, 0], totals / totals[0] * [0, 1, 1])).T
    sums = products_of(np.column_stack([one, x, y, y - estimate.residual, estimate.residual]))
    mean_x, mean_y = (totals / totals[0] + problem.centre @ picks)[1:]
    encoder = problem.sample.encoder

    def early(raw: Rows) -> Floats:
        first = encoder.block(raw)
        weights = np.ones(first.rows) if first.weights is None else first.weights
        return np.vstack([products.combine(first, picks[:, 1:]), weights])

    head = problem.sample.source.probe(rows, early)
    return ByHand(float(totals[0]), float(mean_x), float(mean_y), sums, head)


def balance(estimate: Any, columns: list[int]) -> tuple[Floats, Floats]:
    """A quantile fit's first-order conditions.

    Returns the weighted shares of rows below and on the fit; and (2, q) the least and the greatest
    that sum w x (tau - [u < 0]) can be for each column, as rows on the fit count for either side.
    """
    picks, tau = np.eye(len(estimate.residual))[:, columns], estimate.tau

    def add(block: Block) -> tuple[Floats, Floats]:
        signs = np.sign(estimate.residuals(block))
        weights = np.ones(block.rows) if block.weights is None else block.weights
        x = products.combine(replace(block, centre=None), picks) * weights
        settled, free = x @ ((tau - (signs < 0)) * (signs != 0)), x[:, signs == 0]
        ends = [
            settled + pick(tau * free, (tau - 1) * free).sum(axis=1)
            for pick in (np.minimum, np.maximum)
        ]
        return np.array([weights @ (signs < 0), weights @ (signs == 0)]), np.array(ends)

    shares, ends = estimate.problem.reduce(add)
    return shares / estimate.problem.sample.weight_total, ends
