"""Auxiliary regressions: what further columns explain of a fit's residuals, or of their squares."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from betahat.moments.estimate import Estimate
from betahat.moments.problem import Problem
from betahat.numerics import products
from betahat.numerics.arrays import Floats, Positions
from betahat.numerics.block import Block
from betahat.numerics.factor import Factor, Noise, Passes, factorise

# These columns are computed, so they carry more rounding than data does. One counts as a repeat
# of those before it when less than this share of its size is new.
_REPEATS = 1e-8


def factor_of(
    problem: Problem,
    make: Callable[[Block], Iterable[Block]],
    width: int,
    sizes: Floats | None = None,
) -> Factor:
    """Factor the weighted cross-products of the `width` columns that `make` gives for each block.

    `make` may give a block in several parts. A column is judged against its size, or `sizes`.
    """

    def measure(change: Floats | None = None, changed: Positions | None = None) -> Floats:
        def add(block: Block, gram: Floats) -> None:
            for part in make(block):
                if change is not None:
                    part = part.holding(products.combine(part, change))
                products.add_gram(part, gram, part.weights)

        return problem.accumulate((width, width), add)

    gram, zeros = measure(), np.zeros(width)
    floor = _REPEATS * np.maximum(np.sqrt(gram.diagonal()), 0.0 if sizes is None else sizes)
    return factorise(gram, Noise(floor, zeros, zeros, zeros), zeros, 1e6, Passes(measure))


def added(
    estimate: Estimate, extra: Callable[[Block], Sequence[Floats]], count: int
) -> tuple[float, float, int]:
    """Add `count` regressors to a least-squares fit, with its effects and weights.

    Returns how much the sum of squared residuals falls, what is left of it, and how many of the
    regressors are new.
    """
    problem, k = estimate.problem, len(estimate.coef)
    sizes = None
    if problem.effects is not None:
        absorber = problem.effects.absorber
        gross = problem.collect(lambda block: np.array(extra(block))).T
        net = np.ascontiguousarray((gross - absorber.project(gross)).T)
        sizes = np.concatenate([np.zeros(k), absorber.norms(gross), [0.0]])

        def extra(block: Block) -> Sequence[Floats]:
            return list(net[:, block.span])

    rotation = np.column_stack([estimate.directions, estimate.residual])

    def make(block: Block) -> list[Block]:
        *regressors, resid = products.combine(block, rotation)
        return [block.holding([*regressors, *extra(block), resid])]

    factor = factor_of(problem, make, k + count + 1, sizes)
    new = (factor.kept >= k) & (factor.kept < k + count)
    return (
        float(np.square(factor.triangle[new, -1]).sum()),
        float(factor.pivots[-1]),
        int(new.sum()),
    )
