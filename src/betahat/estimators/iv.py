"""2SLS, LIML, Fuller and two-step GMM, read off the factored cross-products.

With the controls and the projected endogenous terms made orthonormal, the projected regressors
are those columns times an upper triangle T. Each estimator is 2SLS plus a correction there.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from betahat.design.design import Model
from betahat.design.formula import Formula
from betahat.design.syntax import quoted
from betahat.errors import IdentificationError, OptionError
from betahat.estimators.dummies import spelt
from betahat.estimators.iv_stages import Stages, auxiliary
from betahat.estimators.ols import least_squares, without_rounding
from betahat.moments.estimate import Estimate, Instruments
from betahat.moments.problem import Problem
from betahat.numerics.arrays import Floats
from betahat.variance import Vcov

METHODS = {
    "2sls": "Two-stage least squares",
    "liml": "Limited-information maximum likelihood",
    "fuller": "Fuller's modified LIML",
    "gmm": "Two-step GMM",
}
_SINGULAR = 1e-12  # a covariance is, if its eigenvalues differ by more than this factor


@dataclass(frozen=True, eq=False)
class IvEstimate(Estimate):
    """An estimate whose coefficients are the controls', then the endogenous terms'."""

    stages: Stages = field(kw_only=True)
    errors: Floats = field(kw_only=True)  # the residual in net coordinates
    kappa: float = field(default=1.0, kw_only=True)
    hansen: float | None = field(default=None, kw_only=True)  # the criterion that GMM minimised

    @property
    def method(self) -> str:
        """One of `METHODS`."""
        assert self.instruments is not None
        return self.instruments.method


def two_stage(problem: Problem, stages: Stages) -> IvEstimate:
    """Two-stage least squares, with no pass over the data."""
    factor, p, q = problem.factor, len(stages.controls), len(stages.excluded)
    projected, upper = np.linalg.qr(stages.x[:q])
    inverse, basis = np.linalg.inv(upper), stages.basis
    lift = np.zeros((p + len(upper), p + len(upper)))
    lift[:p, :p], lift[p:, p:] = stages.lift, inverse
    lift[:p, p:] = -stages.lift @ (stages.along[:, :-1] @ inverse)
    lift[0, p:] -= factor.centre[stages.endogenous] @ inverse  # zero, unless row 0 is the constant
    slopes = np.linalg.solve(upper, projected.T @ stages.y[:q])
    coef, residual, errors, ss_resid = _completed(problem, stages, slopes)
    estimate = IvEstimate(
        problem,
        problem.model,
        np.concatenate([stages.controls, stages.endogenous]),
        problem.model.outcome,
        coef,
        residual,
        np.column_stack([basis[:, :p], basis[:, p : p + q] @ projected]),
        lift,
        ss_resid,
        stages.dependencies,
        instruments=Instruments("2sls", stages.excluded),
        stages=stages,
        errors=errors,
    )
    return estimate if ss_resid else without_rounding(estimate)


def _completed(
    problem: Problem, stages: Stages, slopes: Floats, left: Floats | None = None
) -> tuple[Floats, Floats, Floats, float]:
    """The coefficients, the residual, its net coordinates and SSR, given the endogenous slopes.

    `left` (p,) is what stays in the residual along the controls; nothing, except in GMM.
    """
    factor, p, outcome = problem.factor, len(stages.controls), problem.model.outcome
    columns, weights = np.append(stages.endogenous, outcome), np.append(-slopes, 1.0)
    left = np.zeros(p) if left is None else left
    explained = stages.along @ weights - left
    coef, residual = stages.lift @ explained, -stages.basis[:, :p] @ explained
    coef[:1] += factor.centre[columns] @ weights
    residual[columns] = weights
    errors = stages.y - stages.x @ slopes
    ss_resid = float(errors @ errors + left @ left)
    if ss_resid <= factor.noise.of(residual[:, None], np.array([outcome]))[0]:
        errors, ss_resid = np.zeros_like(errors), 0.0
    return 0.0 + np.concatenate([coef, slopes]), residual, errors, ss_resid


def _moved(first: IvEstimate, slopes: Floats, left: Floats | None = None) -> IvEstimate:
    coef, residual, errors, ss_resid = _completed(first.problem, first.stages, slopes, left)
    moved = replace(first, coef=coef, residual=residual, errors=errors, ss_resid=ss_resid)
    return moved if ss_resid else without_rounding(moved)


def liml(first: IvEstimate, fuller: float | None = None) -> IvEstimate:
    """LIML from the 2SLS estimate; with `fuller`, Fuller's (1977) modification of it."""
    stages, problem = first.stages, first.problem
    p, q = len(stages.controls), len(stages.excluded)
    excess = _liml_excess(stages, first.errors)
    if fuller:
        excess -= fuller / max(first.nobs - p - q - problem.absorbed, 1)
    # X'(I - kappa M_Z)X is T' shape T.
    inverse = first.lift[p:, p:]
    unexplained = stages.x[q:] @ inverse
    shape, lift = np.eye(len(first.coef)), first.lift.copy()
    shape[p:, p:] -= excess * unexplained.T @ unexplained
    if np.linalg.eigvalsh(shape[p:, p:])[0] <= _SINGULAR:
        raise IdentificationError(
            f"LIML has no finite estimate of {', '.join(first.terms[p:])} in this sample: the "
            "instruments are too weak. Use method='fuller', and see `ar_set`."
        )
    lift[:, p:] = np.linalg.solve(shape[p:, p:], lift[:, p:].T).T
    slopes = first.coef[p:] - excess * lift[p:, p:] @ (unexplained.T @ first.errors[q:])
    how = Instruments("liml" if fuller is None else "fuller", stages.excluded, fuller or 0.0)
    return replace(
        _moved(first, slopes), lift=lift, classical=shape, kappa=1 + excess, instruments=how
    )


def _liml_excess(stages: Stages, errors: Floats) -> float:
    """kappa - 1, from the least canonical correlation of [x, y] with the instruments.

    The textbook eigenproblem inverts the first-stage residuals' covariance, which is singular
    whenever an identity ties the endogenous terms to the instruments. This inverts nothing.
    """
    q = len(stages.excluded)
    if not (stages.surplus and errors.any() and len(errors) > q):
        return 0.0
    both = np.linalg.qr(np.column_stack([stages.x, errors]))[0]
    _, correlations, axes = np.linalg.svd(both[:q], full_matrices=False)
    return float(correlations[-1] ** 2 / np.square(both[q:] @ axes[-1]).sum())


def gmm(first: IvEstimate, weighting: Vcov) -> IvEstimate:
    """Two-step GMM, weighted by the moments' covariance at the 2SLS estimate `first`.

    2SLS sets k moments to zero. The efficient estimate takes from those their regression on the
    surplus moments, so only the covariance of the surplus is inverted, and no dummy among the
    controls can make it singular.
    """
    stages, k = first.stages, len(first.coef)
    p, q = len(stages.controls), len(stages.excluded)
    how = Instruments("gmm", stages.excluded)
    if not (stages.surplus and first.ss_resid):
        return replace(first, instruments=how, hansen=np.nan)
    axes, upper = np.linalg.qr(stages.x[:q], mode="complete")
    span = stages.instrument_span @ axes
    moments = auxiliary(first, stages, span, first.errors, restricted=True)
    meat, surplus = weighting.meat(moments), moments.coef[k:]
    spread = np.linalg.eigvalsh(meat[k:, k:])
    if not spread[0] > _SINGULAR * max(spread[-1], first.ss_resid / first.nobs):
        raise IdentificationError(
            f"The covariance of the {stages.surplus} overidentifying moments is singular, so GMM "
            "and Hansen's J have no weight matrix. Use fewer instruments, or more clusters."
        )
    solved = np.linalg.solve(meat[k:, k:], np.column_stack([meat[k:, :k], surplus]))
    shift = -solved[:, :k].T @ surplus
    step = np.linalg.solve(upper[: k - p], shift[p:])
    mixed, scale = np.linalg.qr(np.concatenate([np.eye(k), -solved[:, :k]]))
    return replace(
        _moved(first, first.coef[p:] + step, -shift[:p]),
        directions=moments.directions @ mixed,
        lift=first.lift @ scale.T,
        instruments=how,
        hansen=float(surplus @ solved[:, k]),
    )


def check_vcov(method: str, option: Vcov) -> None:
    """Refuse a correction for leverage where the estimator is no projection."""
    kind = getattr(option, "kind", None)
    if method == "gmm" and kind in ("HC2", "HC3"):
        raise OptionError(
            f"{kind} corrects for leverage, which a GMM estimate does not have. Use vcov='HC1', "
            "or method='2sls'."
        )


def first_stage(estimate: IvEstimate, column: int) -> Estimate:
    """Least squares of one endogenous column on the controls and the instruments."""
    problem, model = estimate.problem, estimate.model
    formula = model.formula
    terms = tuple(dict.fromkeys((*formula.exog, *formula.instruments)))
    written = [":".join(map(spelt, term)) for term in terms]
    right = " + ".join(dict.fromkeys(filter(None, ["0" * (not formula.intercept), *written])))
    name, design = problem.names[column], problem.sample.design
    text = f"{quoted(name) if design.is_bare[column] else name} ~ {right}"
    if formula.effects:
        text += " | " + " + ".join(map(str, formula.effects))
    outcomes = tuple(design.variables([column]))
    own = Formula(text, outcomes, terms, formula.effects, context=formula.context)
    regressors, none = np.concatenate([model.exog, model.instruments]), model.exog[:0]
    return least_squares(problem, model=Model(own, regressors, none, none, np.array([column])))
