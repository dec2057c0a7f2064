"""Tests of an IV model: its instruments' strength and validity, and the need for them."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from betahat.errors import IdentificationError, OptionError, listing, warn
from betahat.estimators.iv import IvEstimate, gmm, two_stage
from betahat.estimators.iv_stages import auxiliary
from betahat.inference.panels import spent_outside
from betahat.inference.results import Test, chi2_test
from betahat.inference.wald import all_zero
from betahat.moments.estimate import Estimate
from betahat.numerics import distributions
from betahat.numerics.arrays import Floats
from betahat.variance import Cluster, Covariance, Vcov
from betahat.variance.robust import Classical, Robust

_CROWDED = 0.9  # a `free_share` at which a 5% test rejects 6.3%


@dataclass(frozen=True, slots=True, repr=False)
class RankTest(Test):
    """A Wald test of rank, whose `stat` is by custom divided by the instruments, not by `df[0]`."""

    instruments: int

    def __repr__(self) -> str:
        tested = Test(
            self.name, self.null, self.stat * self.instruments / self.df[0], self.pvalue, self.df
        )
        return f"{tested!r}; rk Wald F = {self.stat:.6g}"


def last_zero(found: Estimate, covariance: Covariance, count: int, name: str, null: str) -> Test:
    """The F test that the last `count` coefficients are zero; infinite if the fit is exact."""
    k, covariance = len(found.coef), covariance.floored(found)
    test = replace(all_zero(found, covariance, np.arange(k - count, k), null), name=name)
    if found.df_resid and not found.ss_resid:
        stat, pvalue = (np.inf, 0.0) if found.coef[k - count :].any() else (np.nan, np.nan)
        return replace(test, stat=stat, pvalue=pvalue)
    return test


def first_stage_f(estimate: IvEstimate, first: Estimate, covariance: Covariance) -> float:
    """The F statistic of the excluded instruments in a first stage."""
    return last_zero(first, covariance, len(estimate.stages.excluded), "", "").stat


def _instrument_block(estimate: IvEstimate, covariance: Covariance) -> Floats:
    """The covariance of a first stage's coefficients on the orthonormal excluded instruments."""
    return covariance.matrix(np.eye(len(covariance.core))[len(estimate.stages.controls) :])


def effective_f(estimate: IvEstimate, covariance: Covariance) -> float:
    """Montiel Olea and Pflueger's (2013) statistic, from the one first stage's covariance."""
    stages = estimate.stages
    explained, left = np.split(stages.x[:, 0], [len(stages.excluded)])
    spread = np.trace(_instrument_block(estimate, covariance))
    if np.isnan(spread):
        return np.nan
    return float(explained @ explained / spread) if left.any() and spread else np.inf


def effective_f_critical(
    estimate: IvEstimate, covariance: Covariance, bias: float, level: float
) -> float:
    """The critical value of their simplified test, by Patnaik's approximation."""
    from scipy.special import chndtrix

    distributions.check_level(level)
    if not isinstance(bias, float) or not 0.001 <= bias < 1:
        raise OptionError(f"bias={bias!r} must be a proportion from 0.001 to 1, such as 0.1.")
    block, x = _instrument_block(estimate, covariance), 1 / bias
    if not np.isfinite(block).all():
        return np.nan
    spread = np.linalg.eigvalsh(block) if block.any() else np.ones(len(block))
    spread = spread / spread.sum()
    dof = (1 + 2 * x) / (spread @ spread + 2 * x * spread[-1])
    return float(chndtrix(level, dof, x * dof) / dof)


def kleibergen_paap(estimate: IvEstimate, option: Vcov, kind: str) -> Test:
    """Kleibergen and Paap's (2006) test that the first stages fall one short of full rank.

    It comes to a test in one regression: of the worst-instrumented combination of the endogenous
    terms, on the directions that the other combinations do not use. So the first-stage residuals
    may be collinear.
    """
    if kind not in ("wald", "lm"):
        raise OptionError(f"kind={kind!r} is not known. Choose 'wald' or 'lm'.")
    stages, null = estimate.stages, "the model is not identified"
    q, count = len(stages.excluded), stages.surplus + 1
    whole = np.linalg.qr(stages.x)[0]
    instruments, _, axes = np.linalg.svd(whole[:q])
    span, worst = stages.instrument_span @ instruments, whole @ axes[-1]
    found = auxiliary(estimate, stages, span, worst, restricted=kind == "lm")
    if kind == "lm":
        meat = Covariance(option.meat(found), estimate.df_resid, "")
        stat = last_zero(found, meat, count, "", null).stat * count * free_share(estimate, option)
        return chi2_test("Kleibergen-Paap rk LM test", null, stat, count)
    test = last_zero(found, option.compute(found), count, "Kleibergen-Paap rk Wald test", null)
    return RankTest(test.name, null, test.stat * count / q, test.pvalue, test.df, q)


def free_share(estimate: Estimate, option: Vcov) -> float:
    """The share of a score's variance that is left in residuals net of the absorbed effects.

    A statistic with no small-sample factor is too large by the inverse of this, however many rows
    there are: twice, in a panel of two periods. Effects nested in clusters take nothing.
    """
    problem = estimate.problem
    if problem.effects is None:
        return 1.0
    spent = problem.absorbed
    if isinstance(option, Cluster):
        spent = spent_outside(problem, option.names)
    return 1 - (spent - 1) / estimate.nobs


def overid(
    estimate: IvEstimate,
    option: Vcov,
    weighting: Vcov | None,
    kind: str | None,
    adjust: bool | None,
) -> Test:
    """Sargan's or Hansen's test. `weighting` is what a GMM estimate was weighted by."""
    if kind not in (None, "sargan", "hansen"):
        raise OptionError(f"kind={kind!r} is not known. Choose 'sargan' or 'hansen'.")
    stages, null = estimate.stages, "the instruments agree"
    if not stages.surplus:
        raise IdentificationError(
            f"There is no overidentifying restriction to test: the model has as many instruments "
            f"as endogenous terms ({listing(estimate.terms[len(stages.controls) :])}). The test "
            "needs a further instrument."
        )
    classical, used = isinstance(option, Classical), option
    if kind == "sargan" or (kind is None and classical and weighting is None):
        own = estimate if weighting is None else two_stage(estimate.problem, stages)
        explained = np.square(own.errors[: len(stages.excluded)]).sum()
        stat = own.nobs * explained / own.ss_resid if own.ss_resid else np.nan
        name, used, standard = "Sargan test", Classical(), True
    else:
        if classical or (isinstance(option, Robust) and isinstance(weighting, Robust)):
            used = weighting or Robust("HC0")
        name, standard, own = "Hansen J test", used == weighting, estimate
        if not standard:
            estimate.problem.check_unchanged()
            own = gmm(two_stage(estimate.problem, stages), used)
        stat = own.hansen
    share = free_share(estimate, used)
    if adjust or (adjust is None and not standard):
        return chi2_test("Adjusted " * (share < 1) + name, null, stat * share, stages.surplus)
    if adjust is None and share < _CROWDED:
        warn(
            f"The {name} counts every row, as is customary, but the absorbed effects use up "
            f"{1 - share:.0%} of them, so it rejects too often. Use overid(adjust=True), which the "
            "summary shows."
        )
    return chi2_test(name, null, stat, stages.surplus)


def wu_hausman(estimate: IvEstimate, option: Vcov) -> Test:
    """The F test of the first-stage residuals in the structural equation.

    Residuals that are collinear count once.
    """
    stages, kept = estimate.stages, estimate.problem.factor.kept
    terms = listing(estimate.terms[len(stages.controls) :])
    count = int(np.isin(stages.endogenous, kept).sum())
    if not count:
        raise IdentificationError(
            f"The instruments reproduce {terms} exactly, so IV is least squares and there is no "
            "difference to test."
        )
    residuals = np.eye(len(stages.y), count, -len(stages.excluded))
    span = np.linalg.qr(np.column_stack([stages.x, residuals]))[0]
    # The regressors are in the span, so the residual serves for the outcome, with less to cancel.
    found = auxiliary(estimate, stages, span, estimate.errors)
    null = f"{terms} {'are' if len(stages.endogenous) > 1 else 'is'} exogenous"
    return last_zero(found, option.compute(found), count, "Wu-Hausman test", null)
