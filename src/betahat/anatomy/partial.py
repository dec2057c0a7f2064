"""Regression anatomy: each coefficient as the slope of one simple regression.

It needs no pass over the data. Row j of `lift` turns the orthonormal regressors into the one
vector that is orthogonal to every regressor but the j-th, and that is the residualised regressor.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from betahat.anatomy.steps import Tree, grow
from betahat.anatomy.terms import slopes
from betahat.estimators.ols import least_squares
from betahat.inference.statistics import share
from betahat.moments.estimate import Estimate
from betahat.numerics.arrays import Floats


@dataclass(frozen=True, slots=True, eq=False)
class Partial:
    """A regressor and the outcome, net of the other terms, as (m,) combinations of the columns.

    In IV the regressors are their first-stage fits.
    """

    x: Floats
    y: Floats
    slope: float
    ss_x: float  # the weighted sum of squares of x
    ss_resid: float  # of y - slope * x
    ss_before: float  # of the regressor about its mean, before anything was taken out

    @property
    def partial_r2(self) -> float:
        explained = self.slope**2 * self.ss_x
        return share(explained, explained + self.ss_resid)


def partials(estimate: Estimate, positions: list[int]) -> list[Partial]:
    """The anatomy of some coefficients of a least-squares or two-stage estimate."""
    problem, residual, ss_resid = estimate.problem, estimate.residual, estimate.ss_resid
    if len(estimate.model.endog):
        residual = np.eye(1, len(residual), estimate.outcome)[0]
        residual -= estimate.directions @ coordinates(estimate)[:, estimate.outcome]
        ss_resid = float(np.square(problem.factor.triangle @ residual).sum())
    varying = set(slopes(estimate)) if estimate.model.formula.intercept else set()
    found = []
    for at in positions:
        row, slope = estimate.lift[at], float(estimate.coef[at])
        ss_x = float(1 / (row @ row))
        x = estimate.directions @ row * ss_x
        before = problem.total_squares(estimate.columns[at], at in varying)
        found.append(Partial(x, residual + slope * x, slope, ss_x, ss_resid, before))
    return found


def on_regressors(estimate: Estimate) -> Estimate:
    """Least squares on the same regressors as any estimate, for their geometry."""
    return least_squares(estimate.problem, estimate.columns, estimate.outcome, estimate.model)


def coordinates(estimate: Estimate, centred: bool = True) -> Floats:
    """(k, m): each column's projection, in the estimate's orthonormal regressors."""
    factor = estimate.problem.factor
    triangle = factor.triangle
    found = (triangle @ estimate.directions).T @ triangle
    return found if centred else found + np.outer(found[:, 0], factor.centre)


def is_least_squares(estimate: Estimate) -> bool:
    """Whether the residuals are orthogonal to the regressors, as anatomy needs."""
    triangle = estimate.problem.factor.triangle
    leaning = (triangle @ estimate.directions).T @ (triangle @ estimate.residual)
    size = np.linalg.norm(np.abs(triangle) @ np.abs(estimate.residual))
    return bool(np.linalg.norm(leaning) <= 1e-9 * size)


def tree(estimate: Estimate, at: int, clears_outcome: bool) -> Tree:
    """The simple regressions that rebuild one coefficient.

    Each has a constant of its own, unless the model has none or the constant is the term.
    """
    terms, varying = estimate.terms, slopes(estimate)
    constant = [] if at not in varying else sorted(set(range(len(terms))) - set(varying))
    order = [*constant, *(other for other in varying if other != at), at]
    columns = [*estimate.columns[order], estimate.outcome]
    fitted = {*estimate.model.endog}
    names = [estimate.problem.names[j] + " (fitted)" * (j in fitted) for j in columns]
    vectors = coordinates(estimate, centred=at in varying)[:, columns]
    return grow(tuple(names), vectors, len(constant), clears_outcome)
