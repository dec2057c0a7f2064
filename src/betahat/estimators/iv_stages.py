"""Which columns an IV model keeps, and whether its instruments identify it.

The factor takes the columns in the order controls, instruments, endogenous terms, outcome. So a
control is never dropped to save an instrument, and the rows of its triangle after the controls'
hold every later column with the controls partialled out. Those are the *net coordinates*: first
one for each excluded instrument, then what the instruments leave.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from betahat.design.formula import Formula
from betahat.design.terms import Term
from betahat.design.values import Scope
from betahat.errors import FormulaError, IdentificationError, listing, warn
from betahat.moments.estimate import Dependency, Estimate, dependencies
from betahat.moments.problem import Problem
from betahat.numerics.arrays import Floats, Positions
from betahat.numerics.factor import Factor


@dataclass(frozen=True, slots=True, eq=False)
class Stages:
    """The kept columns: p controls, q excluded instruments and g endogenous terms."""

    controls: Positions
    excluded: Positions
    endogenous: Positions
    x: Floats  # (net, g): the endogenous terms in net coordinates
    y: Floats  # (net,): the outcome
    basis: Floats  # (m, p + net): from the controls' and the net coordinates to the columns
    lift: Floats  # (p, p): from the controls' coordinates to their coefficients
    along: Floats  # (p, g + 1): the endogenous terms and the outcome in those coordinates
    dependencies: tuple[Dependency, ...]

    @property
    def surplus(self) -> int:
        """q - g: the number of overidentifying restrictions."""
        return len(self.excluded) - len(self.endogenous)

    @property
    def instrument_span(self) -> Floats:
        """(net, q): the excluded instruments, made orthonormal."""
        return np.eye(len(self.y), len(self.excluded))


def check_roles(formula: Formula) -> None:
    """Refuse a formula without a first stage, or with a variable in two roles that conflict."""
    if not formula.endog:
        raise FormulaError(
            f"{formula.text!r} has no instruments. Write 'y ~ controls | endogenous ~ instruments' "
            "or 'y ~ controls + [endogenous ~ instruments]', or use ols."
        )
    exog, endog, instruments = map(
        _by_variables, (formula.exog, formula.endog, formula.instruments)
    )
    if both := [name for key, name in endog.items() if key in exog]:
        raise FormulaError(
            f"{listing(both)} is both a control and endogenous in {formula.text!r}. An endogenous "
            "regressor is named only before the second ~; remove it from the controls."
        )
    outcome = formula.outcomes[0].text
    if frozenset([outcome]) in endog | instruments:
        raise FormulaError(
            f"The outcome {outcome!r} cannot be its own regressor or instrument. Remove it from "
            "the first stage."
        )
    inputs = Scope().inputs  # a lag is a column of its own here, so it may be an instrument
    sources = {names[0] for term in formula.endog if len(names := inputs(term)) == 1}
    for term in (*formula.exog, *formula.instruments):
        if shared := sources.intersection(inputs(term)):
            warn(
                f"{_name(term)!r} is taken to be exogenous, but is computed from the endogenous "
                f"{listing(sorted(shared))}. If it is a regressor, instrument it too, as in "
                "'d + d:x ~ z + z:x'."
            )


def _name(term: Term) -> str:
    return ":".join(node.text for node in term)


def _by_variables(terms: tuple[Term, ...]) -> dict[frozenset[str], str]:
    """The terms' names, under keys by which a:b is b:a."""
    return {frozenset(node.text for node in term): _name(term) for term in terms}


def identify(problem: Problem) -> Stages:
    """Drop what is redundant, and refuse a model whose endogenous terms are not identified."""
    model, factor, names = problem.model, problem.factor, problem.names
    absorbed = problem.effects is not None
    kept = np.zeros(len(names), bool)
    kept[factor.kept] = True
    controls, excluded = (part[kept[part]] for part in (model.exog, model.instruments))
    lost = [
        dependencies(factor, names, part[~kept[part]], absorbed) if not kept[part].all() else ()
        for part in (model.exog, model.instruments)
    ]
    endogenous = model.endog
    collinear: tuple[Dependency, ...] = ()
    if not kept[endogenous].all():  # the instruments may reproduce a term; the regressors may not
        chosen = np.concatenate([controls, endogenous])
        own = factor.select(chosen)
        gone = np.setdiff1d(np.arange(len(controls), len(chosen)), own.kept)
        collinear = dependencies(own, [names[j] for j in chosen], gone, absorbed)
        endogenous = np.delete(endogenous, gone - len(controls))
    if not len(endogenous):
        written = map(_name, model.formula.endog)
        why = "; ".join(map(str, collinear[:5])) or "the controls span it"
        raise IdentificationError(
            f"The effect of {listing(written)} is not identified: no variation is left in it "
            f"({why}). Remove the control or the absorbed effect that reproduces it."
        )
    p, both = len(controls), factor.triangle[:, np.append(endogenous, model.outcome)]
    stages = Stages(
        controls,
        excluded,
        endogenous,
        x=both[p:, :-1],
        y=both[p:, -1],
        basis=factor.basis,
        lift=factor.uncentred[controls][:, controls] / np.sqrt(factor.pivots[controls]),
        along=both[:p],
        dependencies=(*lost[0], *collinear, *lost[1]),
    )
    if stages.surplus < 0:
        raise _too_few(problem, stages, lost[1])
    if len(unmoved := _unmoved(factor, stages)):
        terms = listing(names[j] for j in unmoved)
        fault = "do not move it at all" if len(unmoved) == 1 else "do not move them separately"
        raise IdentificationError(
            f"The effect of {terms} is not identified: net of the controls, the instruments "
            f"({listing(names[j] for j in excluded)}) {fault}. Add an instrument that does."
        )
    return stages


def _too_few(problem: Problem, stages: Stages, lost: tuple[Dependency, ...]) -> IdentificationError:
    names, formula = problem.names, problem.model.formula
    terms = [names[j] for j in stages.endogenous]
    left = [names[j] for j in stages.excluded]
    has = f"only {len(left)} ({listing(left)})" if left else "none"
    reasons = [str(dependency) for dependency in lost[:5]]
    controls, offered = _by_variables(formula.exog), _by_variables(formula.instruments)
    reasons += [f"{name} is a control" for key, name in offered.items() if key in controls]
    return IdentificationError(
        f"The effect of {listing(terms)} is not identified. Each endogenous term needs an "
        f"instrument that varies apart from the controls, and there {'are' if left[1:] else 'is'} "
        f"{has}{': ' if reasons else ''}{'; '.join(reasons)}. Add an instrument"
        f"{', or remove what reproduces this one' if reasons else ''}."
    )


def _unmoved(factor: Factor, stages: Stages) -> Positions:
    """The endogenous terms of a combination whose first stage is no more than rounding."""
    p, q, g = len(stages.controls), len(stages.excluded), len(stages.endogenous)
    basis = stages.basis[:, : p + q]
    whole, upper = np.linalg.qr(stages.x)
    _, correlations, axes = np.linalg.svd(whole[:q], full_matrices=False)
    # Each canonical combination has unit size. Its own noise can feign a correlation, and so can
    # that of the instruments.
    weights = np.linalg.solve(upper, axes.T)
    columns = -basis[:, :p] @ (stages.along[:, :-1] @ weights)
    columns[stages.endogenous] += weights
    # Rounding to float32 is left out: it is coarse, and averages away in a correlation.
    noise = replace(factor.noise, cap=np.minimum(factor.noise.cap, 2.0**-48))
    own = noise.of(columns, np.full(g, stages.endogenous[-1]))
    theirs = noise.of(basis[:, p:], stages.excluded).min()
    shares = np.abs(weights[:, correlations**2 <= own + theirs])
    shares *= np.linalg.norm(stages.x, axis=0)[:, None]
    return stages.endogenous[(shares > 1e-7 * shares.max(axis=0, initial=0.0)).any(axis=1)]


def auxiliary(
    estimate: Estimate, stages: Stages, span: Floats, target: Floats, restricted: bool = False
) -> Estimate:
    """Least squares of `target` on the controls and the orthonormal `span`, in net coordinates.

    It is there to be handed to a vcov. The last coefficients are those of `span`; the controls'
    are left at zero. If `restricted`, the residual is `target` itself, as a score test needs.
    """
    basis, p = stages.basis, len(stages.controls)
    along = span.T @ target
    left = target if restricted else target - span @ along
    if left @ left <= 2.0**-96 * (target @ target):  # all rounding
        left = np.zeros_like(left)
    count = p + span.shape[1]
    return Estimate(
        estimate.problem,
        estimate.model,
        estimate.problem.factor.kept[:count],
        estimate.outcome,
        coef=np.concatenate([np.zeros(p), along]),
        residual=basis[:, p:] @ left,
        directions=np.column_stack([basis[:, :p], basis[:, p:] @ span]),
        lift=np.eye(count),
        ss_resid=float(left @ left),
    )
