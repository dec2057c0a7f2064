"""Least squares, read off the factored cross-products."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from betahat.design.design import Model
from betahat.moments.estimate import Dependency, Estimate, dependencies
from betahat.moments.problem import Problem
from betahat.numerics.arrays import Positions


def least_squares(
    problem: Problem,
    regressors: Sequence[int] | Positions | None = None,
    outcome: int | None = None,
    model: Model | None = None,
) -> Estimate:
    """Regress one column of `problem` on others, with no pass over the data.

    The defaults are `model`'s, which is the problem's first. Of collinear regressors the later is
    dropped. An intercept must come first, and must be there if the columns are centred.
    """
    model = model or problem.model
    outcome = model.outcome if outcome is None else outcome
    chosen = np.append(
        np.asarray(model.exog if regressors is None else regressors, np.intp), outcome
    )
    count, width = len(chosen) - 1, len(problem.names)
    factor = problem.factor
    if not np.array_equal(chosen, np.arange(width)):
        factor = factor.select(chosen)
    kept = factor.kept[factor.kept < count]
    uncentred, norms = factor.uncentred, np.sqrt(factor.pivots[kept])
    residual, directions = np.zeros(width), np.zeros((width, len(kept)))
    np.add.at(residual, chosen, factor.combinations[:, count])
    directions[chosen[kept]] = factor.combinations[kept[:, None], kept] / norms
    found: tuple[Dependency, ...] = ()
    if len(kept) < count:
        dropped, names = np.setdiff1d(np.arange(count), kept), [problem.names[j] for j in chosen]
        found = dependencies(factor, names, dropped, problem.effects is not None)
    estimate = Estimate(
        problem,
        model,
        chosen[kept],
        outcome,
        coef=0.0 - uncentred[kept, count],
        residual=residual,
        directions=directions,
        lift=uncentred[kept[:, None], kept] / norms,
        ss_resid=float(factor.pivots[count]),
        dependencies=found,
    )
    return estimate if estimate.ss_resid else without_rounding(estimate)


def without_rounding[E: Estimate](exact: E) -> E:
    """An exact fit, with zero for each coefficient that is only rounding.

    Its standard error is zero, so it would otherwise be infinitely significant.
    """
    noise = exact.problem.factor.noise.of(exact.residual[:, None], np.array([exact.outcome]))[0]
    blur = np.sqrt(noise) * np.hypot.reduce(exact.lift, axis=1, initial=0.0)
    return replace(exact, coef=np.where(np.abs(exact.coef) <= blur, 0.0, exact.coef))
