"""RESET as a score test, so that it keeps its size under the fit's kind of errors.

The classical F form rejects a correct model whenever the errors are heteroskedastic or clustered.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from betahat.anatomy import scoring
from betahat.assumptions.dependence import ByRow
from betahat.inference.results import Test, f_test
from betahat.moments.estimate import Estimate
from betahat.moments.problem import Problem
from betahat.numerics import products
from betahat.numerics.arrays import Floats
from betahat.numerics.block import Block
from betahat.variance import Vcov

_NEW = 1e-10  # the least share of a power's sum of squares that the model must leave


def reset(
    estimate: Estimate, option: Vcov, errors: ByRow | None = None, density: ByRow | None = None
) -> Test | None:
    """Whether the square and cube of the fitted index are related to the residuals.

    A quantile fit gives its signs as `errors`, and the `density` that weights its linearisation.
    None if the model spans those powers already, or leaves too little to test with.
    """
    problem, directions = estimate.problem, estimate.directions
    # The index leaves the effects out: theirs holds a part of each row's own error.
    index = np.eye(1, len(estimate.residual), estimate.outcome)[0] - estimate.residual
    size = np.linalg.norm(problem.factor.triangle @ index) / np.sqrt(problem.sample.weight_total)
    if not size > 0 or estimate.df_resid < 3:
        return None

    def raw(block: Block) -> Floats:
        fitted = products.combine(replace(block, effects=()), index / size)
        square = fitted * fitted
        return np.stack([square, square * fitted])

    powers, gross = _net_of_effects(problem, raw)

    def measure(block: Block) -> Floats:
        weights = block.weights
        if density is not None:
            weights = density(block) if weights is None else weights * density(block)
        return products.gram(block.appended(powers(block)), weights)

    gram = problem.reduce(measure)
    along = cross = directions.T @ gram[:-2, -2:]
    if density is not None:  # under which the directions are no longer orthonormal
        along = np.linalg.pinv(directions.T @ gram[:-2, :-2] @ directions, hermitian=True) @ cross
    norms = np.sqrt(np.maximum(gram.diagonal()[-2:], gross))
    if not norms.all():
        return None
    spread, axes = np.linalg.eigh((gram[-2:, -2:] - cross.T @ along) / np.outer(norms, norms))
    new = (axes / norms[:, None])[:, spread > _NEW]
    if not (count := new.shape[1]):
        return None
    matrix = np.column_stack([directions @ along @ new, estimate.residual])

    def scores(block: Block) -> Floats:
        values = products.combine(block, matrix)
        return (new.T @ powers(block) - values[:-1]) * (errors(block) if errors else values[-1])

    sums = problem.reduce(
        lambda b: scores(b).sum(axis=1) if b.weights is None else scores(b) @ b.weights
    )
    covariance = scoring.of_sums(estimate, option, scores, count)
    dof = float(np.min(covariance.dof))
    if dof <= count or not np.isfinite(covariance.core).all():
        return None
    stat = sums @ np.linalg.pinv(covariance.core) @ sums / count
    return f_test("Robust RESET", "powers of the fit add nothing", stat, count, dof)


def _net_of_effects(problem: Problem, raw: ByRow) -> tuple[ByRow, Floats]:
    """Two computed columns less the effects' fit to them, and their sums of squares before."""
    if problem.effects is None:
        return raw, np.zeros(2)
    netting = problem.netting

    def add(block: Block) -> tuple[tuple[Floats, ...], Floats]:
        held = block.holding(raw(block))
        groups = [(coded, np.zeros((coded.size, 2))) for coded in netting.dummies(block)]
        products.add_group_sums(held, groups, block.weights)
        return tuple(table for _, table in groups), products.gram(
            held, block.weights
        ).diagonal().copy()

    sums, squares = problem.reduce(add)
    solved = problem.effects.by_level.solve(sums, np.sqrt(squares))
    net = replace(netting, centre=None, tables=solved.tables)
    return lambda block: products.dense(net(block.holding(raw(block)))), squares
