"""Quantile regression estimates."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields
from numbers import Real
from statistics import NormalDist
from typing import Any

import numpy as np

from betahat.errors import IdentificationError, OptionError
from betahat.estimators.quantile.direct import Solution
from betahat.estimators.quantile.order import Column, Values, condense
from betahat.estimators.quantile.passes import Job, Passes
from betahat.estimators.quantile.simplex import EPSILON
from betahat.estimators.quantile.solver import solve
from betahat.estimators.quantile.table import Coordinates, ProblemTable, coordinates
from betahat.moments.columns import Columns
from betahat.moments.estimate import Estimate
from betahat.numerics import products
from betahat.numerics.arrays import Floats
from betahat.numerics.block import Block

LEAST_TAU = 1e-8  # nearer to 0 or 1, the objective's slopes sink into rounding
MOST_TAUS = 1000
NORMAL = NormalDist()
_CRITICAL = NORMAL.inv_cdf(0.975)


@dataclass(frozen=True, eq=False)
class Residuals:
    """Gives a block's residuals, exactly zero where the fit meets the row. It holds no rows."""

    coordinates: Coordinates
    slopes: Floats  # (m,): the fitted value is z @ slopes, about the coordinates' centre
    zero: float  # the rounding in the residual of an ordinary row of weight 1

    def __call__(self, block: Block) -> Floats:
        y = self.coordinates.y(block)
        resid = y - products.combine(block, self.slopes)
        zero = self.zero if block.weights is None else self.zero / np.sqrt(block.weights)
        resid[np.abs(resid) <= zero + 2.0**-46 * np.abs(y)] = 0.0
        return resid


@dataclass(frozen=True, eq=False, kw_only=True)
class QuantileEstimate(Estimate):
    """The minimiser at one quantile. `directions` and `lift` are those of least squares."""

    solution: Solution
    residuals: Residuals
    null_objective: float  # with a constant alone; or with nothing, if the model has no constant
    neighbours: tuple[Solution, ...]  # at tau -+ the bandwidth, if they were solved

    @property
    def tau(self) -> float:
        """The quantile."""
        return self.solution.tau

    @property
    def table(self) -> ProblemTable:
        """The rows, as the solver takes them."""
        return ProblemTable(Passes(self.problem), self.residuals.coordinates)

    def residual_of(self) -> tuple[Columns, Callable[[Block], Floats]]:
        return self.problem, self.residuals

    def resid(self) -> Floats:
        return self.problem.collect(self.residuals)

    def fitted(self) -> Floats:
        return self.problem.combine(self.residuals.slopes) + self.residuals.coordinates.shift


def check_taus(taus: Any, name: str) -> list[float]:
    """The caller's quantiles as floats, if they are distinct and lie between 0 and 1."""
    if isinstance(taus, str) or not isinstance(taus, Iterable) or getattr(taus, "ndim", 1) != 1:
        raise OptionError(f"`{name}` takes a list of quantiles, such as [0.1, 0.5, 0.9].")
    found: list[float] = []
    for tau in taus:
        if not isinstance(tau, Real) or not 0 < float(tau) < 1:
            raise OptionError(
                f"`{name}` is a share between 0 and 1, such as 0.5 for the median; got {tau!r}."
            )
        if not LEAST_TAU <= float(tau) <= 1 - LEAST_TAU:
            raise OptionError(f"`{name}` must be at least {LEAST_TAU:g} from 0 and 1; got {tau!r}.")
        if float(tau) in found:
            raise OptionError(f"`{name}` has {float(tau):g} twice. Give each quantile once.")
        if len(found) == MOST_TAUS:
            raise OptionError(f"`{name}` may have {MOST_TAUS:,} quantiles at most. Give fewer.")
        found.append(float(tau))
    if not found:
        raise OptionError(f"`{name}` is empty. Give some quantiles, such as [0.1, 0.5, 0.9].")
    return found


def bandwidth(tau: float, n: int, inside: bool = True) -> float:
    """Hall and Sheather's (1988) bandwidth; if `inside`, halved until tau -+ it is a quantile."""
    z = NORMAL.inv_cdf(tau)
    h = (_CRITICAL**2 * 1.5 * NORMAL.pdf(z) ** 2 / (2 * z**2 + 1) / n) ** (1 / 3)
    while inside and (tau - h <= 0 or tau + h >= 1):
        h /= 2
    return float(h)


def beside(tau: float, n: int) -> tuple[float, float]:
    """The two quantiles whose fits give the density at `tau`."""
    h = bandwidth(tau, n)
    return max(tau - h, LEAST_TAU / 100), min(tau + h, 1 - LEAST_TAU / 100)


def solve_at(table: ProblemTable, taus: Iterable[float]) -> dict[float, Solution]:
    """The minimiser at each of `taus`, which may repeat and come in any order."""
    return {solution.tau: solution for solution in solve(table, sorted(set(taus)))}


def quantile_estimates(
    ols: Estimate, taus: Sequence[float], with_neighbours: bool
) -> list[QuantileEstimate]:
    """Fit, at each of `taus`, the terms that least squares kept.

    `with_neighbours` also solves, in the same passes, the fits that nid errors need.
    """
    if not len(ols.columns):
        raise IdentificationError(
            f"{ols.model.formula.text!r} leaves no coefficient to estimate. Add an intercept, or "
            "a regressor that is not always zero."
        )
    frame = coordinates(ols)
    passes = Passes(ols.problem, [_null_objectives(frame, ols.problem.sample.rows, taus)])
    pairs = {tau: beside(tau, ols.nobs) for tau in taus if with_neighbours}
    wanted = [*taus, *(near for pair in pairs.values() for near in pair)]
    solved = solve_at(ProblemTable(passes, frame), wanted)
    estimates = []
    for tau, null_objective in zip(taus, passes.finish()[0]):
        neighbours = tuple(solved[near] for near in pairs.get(tau, ()))
        estimates.append(_estimate(ols, frame, solved[tau], null_objective, neighbours))
    return estimates


def _estimate(
    ols: Estimate,
    frame: Coordinates,
    solution: Solution,
    null_objective: float,
    neighbours: tuple[Solution, ...],
) -> QuantileEstimate:
    point, problem = solution.point, ols.problem
    coef, slopes = frame.lift @ point.coef, frame.directions @ point.coef
    residual = -slopes
    residual[ols.outcome] += 1.0
    if frame.centre is not None:
        coef[0] += frame.shift
        residual[0] += problem.centre[ols.outcome] - frame.shift
    # Discrete data has coefficients that are exactly zero; rounding should not give them a sign.
    coef[abs(coef) <= point.blur / 4 * np.linalg.norm(frame.lift, axis=1)] = 0.0
    cancelled = np.abs(slopes) @ np.linalg.norm(problem.factor.triangle, axis=0)
    zero = 8 * (point.blur * len(coef) ** 0.5 + EPSILON * cancelled) / problem.sample.rows**0.5
    shared = {field.name: getattr(ols, field.name) for field in fields(Estimate)}
    shared.update(coef=coef, residual=residual, ss_resid=np.nan)
    return QuantileEstimate(
        **shared,
        solution=solution,
        residuals=Residuals(frame, slopes, zero),
        null_objective=null_objective,
        neighbours=neighbours,
    )


def _null_objectives(frame: Coordinates, count: int, taus: Sequence[float]) -> Job[list[float]]:
    def outcome(block: Block) -> Values:
        return Values(frame.y(block), block.weights, block.start)

    def sides(part: Values) -> Floats:
        y = part.values if part.mass is None else part.values * part.mass
        return np.array([np.maximum(y, 0).sum(), -np.minimum(y, 0).sum()])

    column = Column(outcome, count)
    if frame.centre is None:
        above, below = yield column.pass_for(sides)
        return [float(tau * above + (1 - tau) * below) for tau in taus]
    distribution = yield from condense(column, taus)
    return [distribution.least_loss(tau) for tau in taus]
