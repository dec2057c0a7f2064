"""Feasible GLS with a model of the variance: Harvey's (1976) two steps."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from betahat.design.design import build_design
from betahat.design.expressions import column
from betahat.design.formula import Formula, parse_formula
from betahat.design.request import Needs, Opened, Request, open_data
from betahat.design.sample import Encoder, Sample
from betahat.design.syntax import split
from betahat.errors import OptionError
from betahat.estimators import gls
from betahat.estimators.ols import least_squares
from betahat.moments.estimate import Estimate
from betahat.moments.problem import prepare_sample
from betahat.numerics.arrays import Floats, Mask

_OUTCOME = "log(resid²)"


@dataclass(frozen=True, slots=True)
class Variance:
    """Errors whose log variance is linear in some terms: `Variance("log(income) + age")`.

    The log of the squared OLS residual is regressed on an intercept and the terms, once. The
    model is then fitted with the weights exp(-fitted).

    Attributes:
        terms: The right side of a formula. It may use columns that the model does not.
    """

    terms: str

    def __post_init__(self) -> None:
        if not isinstance(self.terms, str) or not self.terms.strip().removeprefix("~").strip():
            raise OptionError(
                f"Variance takes the terms of a formula as text, such as 'z1 + z2', not "
                f"{self.terms!r:.60}. For variances that you know, pass them as `errors`."
            )
        right = self.terms.strip().removeprefix("~").strip()
        if len(split(right, "~")) > 1 or len(split(right, "|")) > 1:
            raise OptionError(
                f"Variance({self.terms!r}) takes only terms, with no outcome and no absorbed "
                "effects. For a variance in each group, write C(group)."
            )
        object.__setattr__(self, "terms", right)


@dataclass(frozen=True, slots=True, eq=False)
class Scedastic:
    """A fitted model of the variance."""

    option: Variance
    estimate: Estimate  # of the log squared residuals
    exact: int  # the rows that it leaves out, because their residual is zero


def open_with(asked: Request, option: Variance, data: Any) -> tuple[Opened, Formula]:
    """The models' data, in which a row needs the variance's terms too; and those terms' formula."""
    outcome = split(asked.formulas[0].text, "~")[0]
    formula = parse_formula(f"{outcome} ~ {option.terms}", asked.context)
    if not formula.intercept or formula.endog:
        raise OptionError(
            f"Variance({option.terms!r}) must be plain terms that keep the intercept, which "
            "carries the errors' scale."
        )
    opened = open_data(replace(asked, formulas=(*asked.formulas, formula)), data)
    *models, formula = opened.request.formulas
    inputs = opened.scope.inputs
    known = set.intersection(*(set(inputs(model.variables())) for model in models))
    more = [name for name in inputs(replace(formula, outcomes=()).variables()) if name not in known]
    alone = replace(asked, formulas=tuple(models), needs=asked.needs + Needs(values=tuple(more)))
    text = f"{_OUTCOME} ~ {option.terms}"
    return replace(opened, request=alone), replace(formula, text=text, outcomes=(column(_OUTCOME),))


def fit(first: Estimate, option: Variance, formula: Formula) -> tuple[gls.GlsEstimate, Scedastic]:
    """Model the variance of the OLS fit `first`, and weight by it.

    With analytic weights w, the model is of w times the squared residual, and the weights multiply.
    """
    gls.require_residuals(first, "their variance")
    sample = first.problem.sample
    given, sizes = gls.analytic_weights(sample), first.resid()
    np.abs(sizes, out=sizes)
    # A row that is fitted exactly has a residual of rounding, whose log would be a wild outlier.
    noise = first.problem.factor.noise.of(first.residual[:, None], np.array([first.outcome]))[0]
    exact = sizes <= np.sqrt(noise / sample.weight_total)
    sizes[exact] = 1.0
    if given is not None:
        sizes *= np.sqrt(given)
    np.log(sizes, out=sizes)
    sizes *= 2
    model = least_squares(prepare_sample(_variance_sample(sample, formula, sizes, exact)))
    weights = model.resid()
    weights -= sizes
    with np.errstate(over="ignore"):
        np.exp(weights, out=weights)
    name = "1 / fitted variance" if given is None else f"{sample.encoder.weights} / fitted variance"
    weighted = gls.reweighted(sample, name, weights if given is None else weights * given)
    return gls.weighted_fit(first, weighted), Scedastic(option, model, int(exact.sum()))


def _variance_sample(sample: Sample, formula: Formula, logs: Floats, exact: Mask) -> Sample:
    """The model's rows under the variance's formula. The `exact` ones count zero times."""
    source = gls.with_column(sample, sample.source, _OUTCOME, logs)
    freq, nobs = sample.encoder.freq, sample.nobs
    if exact.any():
        copies = np.where(exact, 0.0, 1.0 if freq is None else sample.numbers(freq))
        freq, nobs = "rows with a residual", int(copies.sum())
        source = gls.with_column(sample, source, freq, copies)
    design, source = build_design([formula], sample.design.scope, source)
    encoder = Encoder(design, None, freq, sample.encoder.keys, sample.encoder.compiled)
    return replace(
        sample, source=source, encoder=encoder, nobs=nobs, weight_total=nobs, log_weights=0.0
    )
