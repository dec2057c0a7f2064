"""Regression anatomy: each coefficient as the slope of one simple regression.

It needs no pass over the data. Row j of `lift` turns the orthonormal regressors into the one
vector that is orthogonal to every regressor but the j-th, and that is the residualised regressor.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from betahat.anatomy.steps import Tree, grow
from betahat.anatomy.wording import figure, percent, series
from betahat.estimators.ols import least_squares
from betahat.inference.statistics import share
from betahat.moments.estimate import Estimate
from betahat.numerics.arrays import Floats, Positions


@dataclass(frozen=True, slots=True, eq=False)
class Partial:
    """A regressor and the outcome, net of the other terms, as (m,) combinations of the columns.

    In IV the regressors are their first-stage fits.
    """

    term: str
    regressor: str  # the term, or its first-stage fit
    outcome: str
    others: str  # what was taken out, in words; empty if only the mean was, or nothing
    centred: bool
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

    @property
    def variation_left(self) -> float:
        return min(share(self.ss_x, self.ss_before), 1.0)

    def sentence(self) -> str:
        """The simple regression, in words."""
        if not self.others:
            return (
                f"The slope of {self.outcome} on {self.regressor} is {figure(self.slope, 4)}, and "
                f"explains {percent(self.partial_r2)} of the variation in {self.outcome}."
            )
        return (
            f"With {self.others} taken out of both, the slope of {self.outcome} on "
            f"{self.regressor} is {figure(self.slope, 4)}. It rests on "
            f"{percent(self.variation_left)} of the variation in {self.term}, and explains "
            f"{percent(self.partial_r2)} of what is left of {self.outcome} (the partial R²)."
        )


def partials(estimate: Estimate, positions: list[int]) -> list[Partial]:
    """The anatomy of some coefficients of a least-squares or two-stage estimate."""
    problem, residual, ss_resid = estimate.problem, second_stage(estimate), estimate.ss_resid
    if len(estimate.model.endog):
        ss_resid = float(np.square(problem.factor.triangle @ residual).sum())
    varying, terms = estimate.slopes, estimate.terms
    effects, fitted = [str(effect) for effect in problem.sample.effects], {*estimate.model.endog}
    named = ["fitted " * (j in fitted) + term for j, term in zip(estimate.columns, terms)]
    found = []
    rows = estimate.lift[positions]
    squares_left = 1 / np.square(rows).sum(axis=1)
    residualised = rows @ estimate.directions.T * squares_left[:, None]
    for at, x, ss_x in zip(positions, residualised, squares_left.tolist()):
        slope, column = float(estimate.coef[at]), estimate.columns[at]
        centred = estimate.model.formula.intercept and at in varying
        count = len(varying) - (at in varying)
        others = [named[other] for other in varying[:5] if other != at]
        others = others if count <= 4 else [f"the {count:,} other terms"]
        others += [f"the {series(effects)} effects"] * bool(effects)
        words = terms[at], named[at], problem.names[estimate.outcome], series(others)
        squares = ss_x, ss_resid, problem.total_squares(column, centred)
        found.append(Partial(*words, centred, x, residual + slope * x, slope, *squares))
    return found


def second_stage(estimate: Estimate) -> Floats:
    """The residual of the outcome on the first-stage fits; outside IV, just the residual."""
    if not len(estimate.model.endog):
        return estimate.residual
    outcome = np.eye(1, len(estimate.residual), estimate.outcome)[0]
    return outcome - estimate.directions @ coordinates(estimate)[:, estimate.outcome]


def start(estimate: Estimate, partial: Partial) -> str:
    """What has been done to every column before the first step of the tree."""
    if estimate.problem.effects is not None:
        return "net of the effects"
    return "centred" if partial.centred else "as observed"


@dataclass(frozen=True, slots=True, eq=False)
class Stages:
    """An instrument z, the endogenous term x and the outcome y, net of the exogenous terms.

    Several instruments count as one: their first-stage fit.
    """

    instrument: str
    z: Floats
    x: Floats
    y: Floats
    first: float  # the slope of x on z
    reduced: float  # of y on z


def stages(estimate: Estimate) -> Stages:
    """The first stage and the reduced form of a model with one endogenous term."""
    problem, model, (endog,) = estimate.problem, estimate.model, estimate.model.endog

    def left(column: int, regressors: Positions) -> Floats:
        return least_squares(problem, regressors, column, model).residual

    x, y = left(endog, model.exog), left(estimate.outcome, model.exog)
    if len(model.instruments) == 1:
        name, z = problem.names[model.instruments[0]], left(model.instruments[0], model.exog)
    else:
        name, z = "the instruments' fit", x - left(endog, np.append(model.exog, model.instruments))
    along, *others = (problem.factor.triangle @ each for each in (z, x, y))
    first, reduced = (float(along @ other / (along @ along)) for other in others)
    return Stages(name, z, x, y, first, reduced)


def on_regressors(estimate: Estimate) -> Estimate:
    """Least squares on the same regressors as any estimate, for their geometry."""
    return least_squares(estimate.problem, estimate.columns, estimate.outcome, estimate.model)


def coordinates(estimate: Estimate, centred: bool = True) -> Floats:
    """(k, m): each column's projection, in the estimate's orthonormal regressors."""
    factor = estimate.problem.factor
    triangle = factor.triangle
    found = (triangle @ estimate.directions).T @ triangle
    return found if centred else found + np.outer(found[:, 0], factor.centre)


def tree(estimate: Estimate, at: int, clears_outcome: bool) -> Tree:
    """The simple regressions that rebuild one coefficient.

    Each has a constant of its own, unless the model has none or the constant is the term.
    """
    terms, varying = estimate.terms, estimate.slopes
    constant = [] if at not in varying else sorted(set(range(len(terms))) - set(varying))
    order = [*constant, *(other for other in varying if other != at), at]
    columns = [*estimate.columns[order], estimate.outcome]
    fitted = {*estimate.model.endog}
    names = ["fitted " * (j in fitted) + estimate.problem.names[j] for j in columns]
    vectors = coordinates(estimate, centred=at in varying)[:, columns]
    return grow(tuple(names), vectors, len(constant), clears_outcome)
