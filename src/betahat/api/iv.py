"""`betahat.iv`."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

from betahat.design.request import Needs, request
from betahat.errors import OptionError, listing
from betahat.estimators.iv import METHODS, check_vcov, gmm, liml, two_stage
from betahat.estimators.iv_stages import check_roles, identify
from betahat.fits.iv import IvFit
from betahat.moments.estimate import warn_of_dropped
from betahat.moments.problem import Problem, prepare
from betahat.variance import Vcov, resolve


def iv(
    formula: str,
    data: Any,
    vcov: str | Vcov | None = None,
    weights: str | None = None,
    freq: str | None = None,
    context: Mapping[str, Any] | None = None,
    *,
    method: str = "2sls",
    fuller: float | None = None,
    gmm_weighting: str | Vcov | None = None,
) -> IvFit:
    """Fit a linear model by instrumental variables.

    Args:
        formula: `"y ~ controls | effects | endogenous ~ instruments"`, or the same model as
            `"y ~ controls + [endogenous ~ instruments] | effects"`. The effects are optional.
        data: As in `ols`.
        vcov: As in `ols`. The default is `"iid"`, and for GMM `"HC1"`. The first stages and all
            the tests use it too.
        weights: The column of analytic weights.
        freq: The column of frequency weights.
        context: Further names that the formula may use.
        method: `"2sls"`, `"liml"`, `"fuller"` or `"gmm"` (two steps).
        fuller: Fuller's alpha; 1 unless given.
        gmm_weighting: The vcov that GMM's weight matrix is efficient for, such as
            `Cluster("firm")`. Unless given it allows for heteroskedasticity, whatever `vcov` is.

    Raises:
        IdentificationError: If the instruments, net of the controls and the effects, do not
            determine the endogenous coefficients. A redundant instrument that the model can
            spare is dropped with a warning.
    """
    choice = choose(method, vcov, fuller, gmm_weighting)
    asked = request(formula, weights, freq, choice.needs, context).single("iv")
    check_roles(asked.formulas[0])
    return choice.fit(prepare(asked, data))


@dataclass(frozen=True, slots=True, eq=False)
class Choice:
    """An estimator with its options, checked."""

    method: str
    option: Vcov
    fuller: float | None
    weighting: Vcov | None

    @property
    def needs(self) -> Needs:
        """The columns that the options use."""
        return self.option.needs + (self.weighting.needs if self.weighting else Needs())

    def fit(self, problem: Problem) -> IvFit:
        """Fit a problem that has one model, whose formula has passed `check_roles`."""
        estimate = two_stage(problem, identify(problem))
        if self.weighting is not None:
            estimate = gmm(estimate, self.weighting)
        elif self.method != "2sls":
            estimate = liml(estimate, self.fuller)
        warn_of_dropped(estimate.dependencies)
        return IvFit(estimate, self.option, self.option.compute(estimate), self.weighting)


def choose(
    method: str = "2sls",
    vcov: str | Vcov | None = None,
    fuller: float | None = None,
    gmm_weighting: str | Vcov | None = None,
) -> Choice:
    """Check the options of `iv`, and fill in the defaults."""
    if not isinstance(method, str) or method.lower() not in METHODS:
        raise OptionError(f"method={method!r} is not known. Choose from {listing(METHODS)}.")
    method = method.lower()
    owned = (("fuller", fuller, "fuller"), ("gmm_weighting", gmm_weighting, "gmm"))
    for name, value, owner in owned:
        if value is not None and method != owner:
            raise OptionError(f"`{name}` has no meaning in {method}. Add method={owner!r}.")
    if method == "fuller":
        fuller = 1.0 if fuller is None else fuller
        if isinstance(fuller, bool) or not (isinstance(fuller, Real) and 0 <= fuller < math.inf):
            raise OptionError(f"fuller={fuller!r} must be a number from 0, usually 1 or 4.")
    weighting = resolve(gmm_weighting or "HC0") if method == "gmm" else None
    if vcov is None:
        vcov = "iid" if weighting is None else "HC1" if weighting.needs == Needs() else weighting
    option = resolve(vcov)
    check_vcov(method, option)
    return Choice(method, option, fuller, weighting)
