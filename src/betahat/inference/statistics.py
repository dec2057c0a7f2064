"""How well a least-squares estimate fits. The conventions are those of R's lm."""

from __future__ import annotations

import math

import numpy as np

from betahat.moments.estimate import Estimate


def ss_total(estimate: Estimate) -> float:
    """The outcome's weighted sum of squares: about its mean, if the model has a constant."""
    return estimate.problem.total_squares(estimate.outcome, estimate.model.formula.intercept)


def ss_model(estimate: Estimate) -> float:
    """The sum of squares that least squares explains, without cancellation where it is small."""
    problem, outcome = estimate.problem, estimate.outcome
    if problem.effects is not None:
        return max(ss_total(estimate) - estimate.ss_resid, 0.0)
    triangle, count = problem.factor.triangle, len(estimate.columns)
    if np.array_equal(estimate.columns, problem.factor.kept[:count]):
        along = triangle[:count, outcome]
    else:
        along = triangle[:, outcome] @ triangle @ estimate.directions
    return float(np.square(along[estimate.model.formula.intercept :]).sum())


def share(part: float, whole: float) -> float:
    """part / whole, which is undefined for a constant outcome."""
    return part / whole if whole > 0 else math.nan


def adj_r2(estimate: Estimate) -> float:
    """R-squared with each sum of squares divided by its degrees of freedom."""
    free = estimate.nobs - estimate.model.formula.intercept
    return 1 - share(estimate.sigma2 * free, ss_total(estimate))


def within_r2(estimate: Estimate) -> float:
    """The share that the regressors explain of what the effects leave of the outcome."""
    if estimate.problem.effects is None:
        raise AttributeError("Only a fit with absorbed effects has a within_r2. See r2.")
    net = estimate.problem.factor.triangle[:, estimate.outcome]
    return 1 - share(estimate.ss_resid, float(net @ net))


def loglik(estimate: Estimate) -> float:
    """The Gaussian log-likelihood; NaN if no residual is free, and infinite for an exact fit."""
    n, log_weights = estimate.nobs, estimate.problem.sample.log_weights
    if not estimate.df_resid or not ss_total(estimate):
        return math.nan
    if not estimate.ss_resid:
        return math.inf
    return log_weights / 2 - n / 2 * (math.log(2 * math.pi * estimate.ss_resid / n) + 1)


def parameters(estimate: Estimate) -> int:
    """K + 1: the coefficients, the absorbed effects and sigma."""
    return len(estimate.coef) + estimate.problem.absorbed + 1
