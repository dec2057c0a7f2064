"""The review of a least-squares fit: ordinary, weighted or generalised."""

from __future__ import annotations

import functools

import numpy as np

from betahat.assumptions import curvature
from betahat.assumptions.case import Case, quoted
from betahat.assumptions.logic import rungs
from betahat.assumptions.verdicts import Finding, Review
from betahat.estimators.gls_ar1 import lagged_outcome
from betahat.inference import diagnostics, panels
from betahat.inference.results import Test, chi2_test
from betahat.variance import Classical, Cluster, resolve

_SMALL = 250  # rows, below which HC3 is the safer robust error (Long and Ervin, 2000)
_TOO_FEW = 100  # residual degrees of freedom, below which errors that are not normal matter


def review(case: Case, transformed: bool = False, estimated: bool = False) -> Review:
    """In GLS the rows are `transformed`, by a model of the errors that may be `estimated`."""
    spread = breusch_pagan(case)
    lagged = lagged_outcome(case.estimate)
    findings = {
        "linear": _linear(case),
        "rank": case.rank(),
        "population_rank": case.population_rank(),
        "random_sample": case.random_sample(),
        "strict_exogeneity": _strict(case, lagged),
        "mean_independence": Finding(
            "untestable", "An omitted variable that moves with a term leaves no trace in the fit."
        ),
        "orthogonality": Finding(
            "untestable",
            "Least squares makes the residuals orthogonal to the terms whether or not the errors "
            "are, so no test on them can confirm it.",
        ),
        "spherical": _spherical(case, spread),
        "normal": _normal(case),
        "fourth_moments": case.fourth_moments(),
    }
    advice = [
        *error_advice(case, spread),
        *_model_advice(case, findings, lagged),
        *case.tail_advice(),
    ]
    advice.append(
        "Read the coefficients as associations, unless the way the data came about rules out "
        "confounders and reverse causation."
        + " sensitivity(term) says how strong a confounder would have to be."
        * (not transformed)
    )
    scope = "The assumptions are about the transformed rows." * transformed
    if not transformed and case.estimate.problem.sample.encoder.weights is not None:
        scope = "The assumptions are about the rows multiplied by the roots of their weights."
    voided = {}
    if estimated:
        scope += " The transformation is estimated, so no exact result is guaranteed."
        exact = [result.name for rung in rungs("least_squares")[1:] for result in rung]
        voided = dict.fromkeys(exact, "The transformation was estimated from the same data.")
    if lagged and case.estimate.problem.effects is not None:
        limiting = [result.name for rung in rungs("identified")[1:] for result in rung]
        why = "Beside absorbed effects it needs strict exogeneity, which a lagged outcome lacks."
        voided |= dict.fromkeys(limiting, why)
    return Review("ols", findings, advice, scope, voided)


def breusch_pagan(case: Case) -> Test | None:
    """The test of a constant variance, if the fit has a term to test it against."""
    test = case.attempt(functools.partial(diagnostics.heteroskedasticity, squares=False))
    if test is None or not (share := _crowding(case)):
        return test
    # Normal errors inflate it by 1 / (1 - share), and heavy tails by up to about the square of
    # that. Allowing for the worst leaves little power, so only a rejection says anything.
    stat = test.stat * (1 - share) ** 2
    test = chi2_test(f"Adjusted {test.name}", test.null, stat, int(test.df[0]))
    return test if case.rejects(test) else None


def _crowding(case: Case) -> float:
    """Dummies for each row, if so many would explain squared residuals by construction; else 0.

    With d of them the statistic is too large by about d^2 / n, and its deviation is sqrt(2 d).
    """
    design = case.estimate.problem.sample.design
    dummies = sum(any(p.categorical for p in design.ingredients[j]) for j in case.estimate.columns)
    n = case.estimate.nobs
    return dummies / n if dummies > 10 and dummies**1.5 > n / 3 else 0.0


def _linear(case: Case) -> Finding:
    option = Cluster(case.uncovered[0].name) if case.uncovered else case.option
    test = case.attempt(lambda estimate: curvature.reset(estimate, option))
    if test is None:
        return Finding("untestable", "The fitted values leave no curve to look for.")
    if not case.rejects(test):
        return Finding("not rejected", f"Powers of the fit add nothing. {quoted(test)}", (test,))
    text = (
        f"The residuals bend with the fit. {quoted(test)} So this and mean independence "
        "do not both hold, and the fit is at best a linear approximation."
    )
    if case.dependent_rows and not case.allows_dependence:
        text += " Correlated rows can also cause this: look again with errors that allow for them."
    return Finding("rejected", text, (test,))


def _strict(case: Case, lagged: str | None) -> Finding:
    if lagged:
        text = f"It fails by construction: one row's error is part of a later row's {lagged}."
        return Finding("rejected", text)
    text = "The errors are never seen, and the residuals are built to be unrelated to the terms."
    if case.estimate.problem.effects is not None:
        text += " With absorbed effects even consistency needs it, among the rows of each level."
    return Finding("untestable", text)


def _spherical(case: Case, spread: Test | None) -> Finding:
    across = case.correlation()
    if spread is None and _crowding(case) and across.status != "rejected":
        why = "With so few rows for each dummy the variance cannot be tested. Absorb the factor."
        return Finding("untestable", f"{why} {across.evidence}".strip(), across.tests)
    if spread is None:
        return across if across.tests else Finding("untestable", "There is nothing to test it on.")
    varies = case.rejects(spread)
    text = f"The variance {'changes' if varies else 'shows no change'} with the terms."
    text += f" {quoted(spread)}"
    status = "rejected" if varies or across.status == "rejected" else "not rejected"
    return Finding(status, f"{text} {across.evidence}".strip(), (spread, *across.tests))  # type: ignore[arg-type]


def _normal(case: Case) -> Finding:
    if not panels.is_quick(case.estimate):
        why = "The test needs exact leverage, which is slow with so many absorbed levels."
        return Finding("untestable", f"{why} diagnostics.jarque_bera() makes it.")
    test = case.attempt(diagnostics.jarque_bera)
    if test is None:
        return Finding("untestable", "There are no residuals to test it on.")
    if case.rejects(test):
        text = f"The residuals' skewness or tails are not a normal's. {quoted(test)}"
        return Finding("rejected", f"{text} Only exact inference needs it.", (test,))
    weak = " In so small a sample the test has little power." * (case.estimate.df_resid < 50)
    return Finding("not rejected", quoted(test) + weak, (test,))


def error_advice(case: Case, spread: Test | None) -> list[str]:
    """Which standard errors to use. The first item is the verdict."""
    if not case.has_residuals:
        return case.size_advice()
    estimate, advice = case.estimate, case.dependence_advice()
    if case.neglects_dependence:
        return advice + case.size_advice()
    has_leverage = estimate.instruments is None or estimate.instruments.method != "gmm"
    small = estimate.nobs < _SMALL and estimate.problem.effects is None and has_leverage
    if isinstance(case.option, Classical) and case.rejects(spread):
        kind = "HC3" if small else "HC1"
        robust = resolve(kind).compute(estimate).variances(estimate.lift)
        ratios = np.sqrt(robust / case.covariance.variances(estimate.lift))
        known = ratios[np.isfinite(ratios)]
        moved = (
            f" Robust ones are {known.min():.2f} to {known.max():.2f} times as large."
            if len(known)
            else ""
        )
        verdict = (
            f'Use vcov="{kind}": the errors\' variance is not constant, so the classical standard '
            f"errors are not reliable.{moved}"
        )
    elif isinstance(case.option, Classical):
        verdict = "Nothing here speaks against the classical standard errors."
    elif (
        small
        and getattr(case.option, "kind", "") in ("HC0", "HC1")
        and not estimate.model.endog.size
    ):
        verdict = f'Prefer vcov="HC3": with {estimate.nobs} rows, other robust errors run small.'
    elif case.size_advice():
        return case.size_advice() + advice
    else:
        verdict = f"Keep the standard errors as they are: {case.covariance.label}."
        verdict += " The assumptions behind classical ones are rejected." * (
            case.rejects(spread) or case.correlation().status == "rejected"
        )
    if not case.allows_dependence and not advice:
        advice = [
            "If the rows were sampled or treated in groups, use vcov=bh.Cluster(...) whatever "
            "the tests say."
        ]
    return [verdict, *advice, *case.size_advice()]


def _model_advice(case: Case, findings: dict[str, Finding], lagged: str | None) -> list[str]:
    advice = []
    if findings["linear"].status == "rejected":
        advice.append(
            "Revisit the functional form with logs, squares or interactions; anatomy(term).plot() "
            "and plot.residuals() show where it bends. Or keep it as an approximation, with "
            "robust errors."
        )
    if lagged and case.estimate.problem.effects is not None:
        advice.append(
            f"Beside absorbed unit effects, {lagged} biases the coefficients by an amount of order "
            "1/T however many units there are (Nickell's bias). With few periods, difference the "
            "model and instrument the lag with bh.iv."
        )
    elif lagged and case.dependent_rows:
        advice.append(
            f"Errors that are correlated over time are correlated with {lagged} too. That biases "
            "the coefficients in any sample, and no vcov mends it. Add further lags, or use bh.iv."
        )
    if findings["normal"].status == "rejected" and case.estimate.df_resid < _TOO_FEW:
        advice.append(
            "The errors are not normal and the sample is small, so p-values are approximate. "
            "Compare with vcov=bh.Bootstrap()."
        )
    return advice
