"""The space that the regressors span: how well it is conditioned, and the projection on it."""

from __future__ import annotations

import functools
import math
from typing import TYPE_CHECKING

import numpy as np

from betahat.anatomy.partial import coordinates, on_regressors
from betahat.moments.estimate import Estimate
from betahat.numerics import products
from betahat.numerics.arrays import Floats
from betahat.numerics.block import Block

if TYPE_CHECKING:
    from scipy.sparse.linalg import LinearOperator


def condition_numbers(estimate: Estimate) -> tuple[float, float]:
    """Of the weighted regressors net of effects: scaled to unit length, and as they are.

    Each is |X| |X^+|, with X^+ from the factorisation, since a singular value that is far
    below the largest cannot be had from X itself.
    """
    if not len(estimate.coef):
        return math.nan, math.nan
    own = on_regressors(estimate)
    columns = coordinates(own, centred=False)[:, own.columns]
    lengths = np.linalg.norm(columns, axis=0)
    scaled = _norm(columns / lengths) * _norm(own.lift * lengths[:, None])
    return scaled, _norm(columns) * _norm(own.lift)


def _norm(matrix: Floats) -> float:
    """The largest singular value, which squaring does not harm."""
    size = np.abs(matrix).max()
    unit = matrix / size
    return float(size * np.sqrt(np.linalg.eigvalsh(unit.T @ unit)[-1]))


def operator(estimate: Estimate, leftover: bool) -> LinearOperator:
    """P = Z (Z'WZ)^+ Z'W for the regressors and effects Z; or with `leftover`, I - P."""
    from scipy.sparse.linalg import LinearOperator

    rows = estimate.problem.sample.rows
    forward = functools.partial(_apply, estimate, leftover, False)
    backward = functools.partial(_apply, estimate, leftover, True)
    return LinearOperator((rows, rows), forward, backward, forward, np.float64, backward)


def _apply(estimate: Estimate, leftover: bool, transposed: bool, given: Floats) -> Floats:
    problem = estimate.problem
    problem.check_unchanged()
    vectors = np.asarray(given, np.float64).reshape(problem.sample.rows, -1)
    weights = problem.sample.weights() if transposed else None
    if weights is None:
        fitted = _project(estimate, vectors)
    else:  # P' = W P W^-1
        fitted = weights[:, None] * _project(estimate, vectors / weights[:, None])
    return vectors - fitted if leftover else fitted


def _project(estimate: Estimate, vectors: Floats) -> Floats:
    problem, directions = estimate.problem, estimate.directions
    absorbed = 0.0 if problem.effects is None else problem.effects.absorber.project(vectors)
    # The regressors are orthogonal to the effects only to rounding, which a large level magnifies.
    within = vectors - absorbed

    def along(block: Block) -> Floats:
        own = within[block.span]
        weighted = own if block.weights is None else own * block.weights[:, None]
        return products.combine(block, directions) @ weighted

    return absorbed + problem.combine(directions @ problem.reduce(along)).T
