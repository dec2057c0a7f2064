"""The review of a quantile fit."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from betahat.anatomy.clouds import chosen_rows, within
from betahat.anatomy.wording import counted
from betahat.assumptions import curvature
from betahat.assumptions.case import Case, quoted
from betahat.assumptions.dependence import ByRow
from betahat.assumptions.verdicts import Finding, Review
from betahat.estimators.quantile.estimate import QuantileEstimate, bandwidth
from betahat.inference.auxiliary import factor_of
from betahat.inference.results import Test, chi2_test
from betahat.numerics import products
from betahat.numerics.arrays import Floats
from betahat.numerics.block import Block, ones
from betahat.variance import resolve

_HEAP = 0.02  # the share of rows on the fit, beyond the k that any solution meets, that is a heap
_FEW = 5  # rows for each coefficient, on the thin side of the quantile


def review(case: Case) -> Review:
    """The evidence on a quantile fit."""
    estimate = case.estimate
    assert isinstance(estimate, QuantileEstimate)
    residuals, tau = estimate.residuals, estimate.tau

    def signs(block: Block) -> Floats:
        own = residuals(block)
        return (tau - (own < 0)) * (own != 0)

    case = replace(case, signs=signs)
    near, ties = _window(estimate)
    option = case.option if case.clusters else resolve("HC1")
    bend = case.attempt(lambda _: curvature.reset(estimate, option, signs, near))
    uneven = case.attempt(lambda _: _density_test(estimate, near))
    k, rows = len(estimate.coef), estimate.problem.sample.rows
    heaped = ties > k + max(2, _HEAP * rows)
    findings = {
        "linear_quantile": _tested(
            case, bend, "The residuals' signs bend with the fit.", "Powers of the fit add nothing."
        ),
        "random_sample": case.random_sample(),
        "population_rank": case.population_rank(),
        "positive_density": Finding(
            "rejected" if heaped else "not rejected",
            f"The fit passes exactly through {counted(ties, 'row')}; with a continuous outcome "
            f"it would be {k:,}.",
        ),
        "fourth_moments": case.fourth_moments(),
        "constant_density": _tested(
            case,
            uneven,
            "The share of rows near the fit changes with the terms.",
            "The share of rows near the fit shows no change with the terms.",
        ),
    }
    return Review("quantile", findings, _advice(case, findings, min(tau, 1 - tau) * estimate.nobs))


def _window(estimate: QuantileEstimate) -> tuple[ByRow, int]:
    """The function that marks the rows near the fit, and the number that are exactly on it."""
    residuals, chosen = estimate.residuals, chosen_rows(estimate.problem.sample.rows)

    def look(block: Block) -> tuple[list[Floats], int]:
        own = residuals(block)
        return [own[within(chosen, block)]], int(np.count_nonzero(own == 0))

    drawn, ties = estimate.problem.reduce(look)
    sizes = np.abs(np.concatenate(drawn))
    share = max(2 * bandwidth(estimate.tau, estimate.nobs), 0.02)
    edge = np.quantile(sizes[sizes > 0], share) if sizes.any() else 0.0
    return lambda block: (np.abs(residuals(block)) <= edge).astype(float), int(ties)


def _density_test(estimate: QuantileEstimate, near: ByRow) -> Test | None:
    """n R^2 of being near the fit on the regressors, which the iid errors take to be unrelated."""
    directions, residuals = estimate.directions, estimate.residuals

    def make(block: Block) -> list[Block]:
        # The rows that the solution meets are near by construction, and tend to be outlying in x.
        counts = (residuals(block) != 0) * (1.0 if block.freq is None else block.freq)
        columns = [ones(block.rows), *products.combine(block, directions), near(block)]
        return [replace(block.holding(columns), weights=counts)]

    width = len(estimate.coef) + 2
    factor = factor_of(estimate.problem, make, width)
    regressors = (factor.kept > 0) & (factor.kept < width - 1)
    explained = np.square(factor.triangle[regressors, -1]).sum()
    if not regressors.any() or not factor.pivots[-1]:
        return None
    stat = factor.pivots[0] * explained / (explained + factor.pivots[-1])
    return chi2_test("Density test", "one density at the quantile", stat, int(regressors.sum()))


def _tested(case: Case, test: Test | None, against: str, passing: str) -> Finding:
    if test is None:
        return Finding("untestable", "The model leaves nothing to test it on.")
    if case.rejects(test):
        return Finding("rejected", f"{against} {quoted(test)}", (test,))
    return Finding("not rejected", f"{passing} {quoted(test)}", (test,))


def _advice(case: Case, findings: dict[str, Finding], beyond: float) -> list[str]:
    rejected = {name for name, found in findings.items() if found.status == "rejected"}
    advice = case.dependence_advice()
    if "positive_density" in rejected:
        advice.append(
            "The outcome is heaped at this quantile, so errors that rest on a density are not "
            "reliable. Compare with vcov=bh.Bootstrap(), or model the chance of passing "
            "a threshold."
        )
    if "constant_density" in rejected and getattr(case.option, "kind", "") == "iid":
        advice.append('Use vcov="nid" or "ker": the density is not the same in every row.')
    advice += case.size_advice()
    advice = advice or [f"Keep the standard errors as they are: {case.covariance.label}."]
    if beyond < _FEW * len(case.estimate.coef):
        advice.append(
            f"Only about {counted(round(beyond), 'row')} lie beyond this quantile, too few for the "
            "normal approximation. Choose a more central one, or fewer terms."
        )
    if "linear_quantile" in rejected:
        advice.append("Revisit the functional form with logs, squares or interactions.")
    advice.append(
        "Compare with other quantiles by bh.quantile_process, and read all as associations."
    )
    return advice
