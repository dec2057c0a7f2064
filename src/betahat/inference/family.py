"""A family of models, whose coefficients are named together and tested together."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from betahat.errors import FormulaError, IdentificationError, OptionError, listing, suggestion
from betahat.inference import hypotheses, wald
from betahat.inference.hypotheses import Restrictions
from betahat.inference.joint import Joint, Member, joint_covariance, romano_wolf
from betahat.inference.results import Combination, Test
from betahat.numerics import distributions
from betahat.numerics.arrays import Floats, Positions
from betahat.variance import Vcov

MOST_DRAWS = 10_000_000


@dataclass(frozen=True, eq=False)
class Family:
    """All the members' coefficients in one list, where `[2]educ` is educ in the model named 2."""

    names: Sequence[str]
    members: Sequence[Member]
    option: Vcov

    @cached_property
    def index(self) -> pd.MultiIndex:
        """The model and the term of each coefficient."""
        pairs = [(n, term) for n, m in zip(self.names, self.members) for term in m.estimate.terms]
        return pd.MultiIndex.from_tuples(pairs, names=["model", "term"])

    @cached_property
    def terms(self) -> list[str]:
        """Each coefficient's name in a hypothesis."""
        return [f"[{model}]{term}" for model, term in self.index]

    @cached_property
    def coef(self) -> Floats:
        """The coefficients."""
        return np.concatenate([member.estimate.coef for member in self.members])

    def joint(self, positions: Positions) -> Joint:
        """The joint covariance of the coefficients at rising `positions`, and of no others."""
        chosen, start = [], 0
        for member in self.members:
            own = positions[(positions >= start) & (positions < start + len(member.gradients))]
            if len(own):
                chosen.append(replace(member, gradients=member.gradients[own - start]))
            start += len(member.gradients)
        return joint_covariance(chosen, self.option)

    def find(self, terms: str | Sequence[str]) -> Positions:
        """Where some terms are, in every model that has them."""
        known = self.index.get_level_values("term")
        tight = known.str.replace(" ", "")
        found = np.zeros(len(known), bool)
        for term in _names(terms):
            own = known == term if term in known else tight == term.replace(" ", "")
            if not own.any():
                raise FormulaError(f"No model has {term!r}. {suggestion(term, known.unique())}")
            found |= own
        return np.flatnonzero(found)


def _names(terms: str | Sequence[str]) -> list[str]:
    names = list(terms) if pd.api.types.is_list_like(terms) else [terms]
    if not names or not all(isinstance(name, str) for name in names):
        raise OptionError(f"`terms` takes a term's name, or a list of names; got {terms!r}.")
    return list(map(str, names))


def _used(family: Family, null: Restrictions) -> tuple[Restrictions, Joint]:
    used = np.flatnonzero(null.jacobian.any(axis=0))
    return replace(null, jacobian=null.jacobian[:, used]), family.joint(used)


def _wald(family: Family, null: Restrictions) -> Test:
    null = wald.independent(null)
    null, joint = _used(family, null)
    lift, covariance = joint.standardised()
    gradients = null.jacobian @ lift
    found = wald.wald(null.values, gradients, covariance, null.text)
    # Two models that give one estimate by algebra differ only by rounding, and so does its error.
    vanishing = covariance.variances(gradients) <= 1e-13 * np.square(gradients).sum(axis=1)
    if np.isnan(found.stat) or vanishing.any():
        raise IdentificationError(
            f"{null.text!r} cannot be tested: with errors {joint.label}, what it compares has a "
            "singular covariance. Test fewer restrictions, or leave out models that are the same."
        )
    return replace(found, name=f"Wald test, {joint.label}")


def test(family: Family, hypothesis: str | Sequence[str]) -> Test:
    """The Wald F test of a typed hypothesis."""
    return _wald(family, hypotheses.restrictions(hypothesis, family.terms, family.coef))


def test_equal(family: Family, terms: str | Sequence[str]) -> Test:
    """The Wald F test that each term has one coefficient in all the models that have it."""
    wanted = _names(terms)
    rows = []
    for term in wanted:
        first, *others = family.find(term)
        if not others:
            raise FormulaError(f"Only one model has {term!r}, so there is nothing to compare.")
        for other in others:
            rows.append(np.zeros(len(family.coef)))
            rows[-1][[first, other]] = 1, -1
    jacobian = np.array(rows)
    text = f"the models agree on {listing(wanted)}"
    return _wald(family, Restrictions(text, jacobian @ family.coef, jacobian, True))


def combine(family: Family, text: str) -> Combination:
    """A typed function of the coefficients, with its standard error."""
    function, joint = _used(family, hypotheses.expression(text, family.terms, family.coef))
    return wald.delta(function, *joint.standardised())


def adjusted_pvalues(
    family: Family, terms: str | Sequence[str], reps: int, seed: int | None
) -> pd.DataFrame:
    """Each model's own test of some terms against zero, with Romano and Wolf's p-value."""
    if not isinstance(reps, numbers.Integral) or not 1 <= reps <= MOST_DRAWS:
        raise OptionError(f"reps={reps!r} must be a whole number from 1 to {MOST_DRAWS:,}.")
    if seed is not None and (not isinstance(seed, numbers.Integral) or seed < 0):
        raise OptionError(f"seed={seed!r} must be a whole number from 0, or None.")
    at = family.find(terms)
    joint = family.joint(at)
    variances = [member.covariance.variances(member.gradients) for member in family.members]
    estimate, se = family.coef[at], np.sqrt(np.concatenate(variances)[at])
    if not (defined := (se > 0) & (joint.matrix.diagonal() > 0)).all():
        lacking = listing(family.terms[j] for j in at[~defined])
        raise IdentificationError(f"{lacking} has no standard error. Leave that model out.")
    pvalue = distributions.t_pvalue(estimate / se, joint.dof)
    adjusted = romano_wolf(pvalue, joint.matrix, int(reps), seed)
    columns = {"estimate": estimate, "se": se, "pvalue": pvalue, "adjusted": adjusted}
    return pd.DataFrame(columns, family.index[at])
