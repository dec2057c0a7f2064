"""How much of a coefficient's move each group of controls accounts for (Gelbach, 2016).

By the omitted-variable formula, short - full is the coefficient that the term gets when the added
controls' part of the fit is regressed on the short model. That splits by group, in any order.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from betahat.anatomy import scoring, terms
from betahat.anatomy.partial import coordinates, partials
from betahat.errors import OptionError
from betahat.estimators.ols import least_squares
from betahat.inference.statistics import share
from betahat.moments.estimate import Estimate
from betahat.numerics import products
from betahat.numerics.arrays import Floats
from betahat.numerics.block import Block
from betahat.variance import Covariance, Vcov
from betahat.variance.robust import Classical

Groups = Mapping[str, str | Iterable[str]]


@dataclass(frozen=True, slots=True, eq=False)
class Shares:
    """Each group's contribution to short - full; `covariance.core` is their covariance."""

    names: list[str]
    short: float
    contributions: Floats
    covariance: Covariance


def decompose(estimate: Estimate, option: Vcov, at: int, groups: Groups | None) -> Shares:
    """Split the move of the coefficient at a position. Terms in no group stay in both models."""
    members = _members(estimate, at, groups)
    added = {other for group in members.values() for other in group}
    base = [other for other in range(len(estimate.coef)) if other not in added]
    problem = estimate.problem
    short = least_squares(problem, estimate.columns[base], estimate.outcome, estimate.model)
    (partial,) = partials(short, [base.index(at)])
    weights = partial.x / partial.ss_x  # any column's coefficient is its sum with these
    triangle = problem.factor.triangle
    auxiliary = (triangle @ weights) @ triangle
    parts = np.zeros((len(auxiliary), len(members)))
    gradients = np.zeros((len(members), len(estimate.coef)))
    for g, group in enumerate(members.values()):
        columns = estimate.columns[group]
        parts[columns, g] = estimate.coef[group]
        gradients[g] = auxiliary[columns] @ estimate.lift[group]
    # A contribution errs through the auxiliary regression, whose residuals these are, and through
    # the full model's coefficients.
    left = parts - short.directions @ (coordinates(short) @ parts)
    if isinstance(option, Classical):
        spread = triangle @ left
        core = spread.T @ spread * share(1 / partial.ss_x, short.df_resid)
        core += estimate.sigma2 * gradients @ gradients.T
        covariance = Covariance(core, estimate.df_resid, option.compute(estimate).label)
    else:
        count = len(members)
        matrix = np.column_stack(
            [weights, estimate.residual, left, estimate.directions @ gradients.T]
        )

        def scores(block: Block) -> Floats:
            values = products.combine(block, matrix)
            return values[0] * values[2 : 2 + count] + values[1] * values[2 + count :]

        covariance = scoring.of_sums(estimate, option, scores, count)
    return Shares(list(members), partial.slope, auxiliary @ parts, covariance)


def _members(estimate: Estimate, at: int, groups: Groups | None) -> dict[str, list[int]]:
    varying, term = set(estimate.slopes), estimate.terms[at]
    if at not in varying:
        raise OptionError("The intercept's move cannot be decomposed. Name a regressor.")
    if groups is None:
        found = {
            n: group for n, group in terms.by_formula_term(estimate).items() if at not in group
        }
        if not found:
            raise OptionError(f"The fit has no control beside {term!r}, so nothing moved it.")
        return found
    if not isinstance(groups, Mapping) or not groups:
        raise OptionError("`groups` maps names to terms, as in {'job': ['exper', 'tenure']}.")
    found = {}
    owner: dict[int, str] = {}
    find = terms.finder(estimate)
    for name, given in groups.items():
        found[name] = find(given)
        if not found[name]:
            raise OptionError(f"Group {name!r} has no term. Give it one, or leave it out.")
        for member in found[name]:
            if member == at or member not in varying:
                raise OptionError(
                    f"Group {name!r} holds {estimate.terms[member]!r}, which the short model "
                    "needs. List only the controls that it leaves out."
                )
            if owner.setdefault(member, name) != name:
                raise OptionError(
                    f"{estimate.terms[member]!r} is in both {owner[member]!r} and {name!r}. "
                    "Put each term in one group."
                )
    return found
