"""What is done with the estimates at several quantiles together."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from pandas.api.types import is_list_like

from betahat.errors import FormulaError, IdentificationError, OptionError, listing, suggestion
from betahat.estimators.quantile.estimate import QuantileEstimate
from betahat.estimators.quantile.variance import Errors
from betahat.numerics.arrays import Floats
from betahat.variance import Covariance

MOST_COEFFICIENTS = 5000  # over all the quantiles of a joint covariance


def choose_terms(estimate: QuantileEstimate, terms: str | Sequence[str]) -> list[int]:
    """Where the named terms stand. A factor's name, such as "C(g)", gives all its dummies."""
    names, chosen = estimate.terms, []
    for name in terms if is_list_like(terms) else [terms]:
        if not isinstance(name, str):
            raise OptionError(f"`terms` takes a term's name, or a list of names; got {name!r}.")
        found = [j for j, term in enumerate(names) if term == name]
        found = found or [j for j, term in enumerate(names) if term.startswith(f"{name}[")]
        if not found:
            raise FormulaError(f"The fit has no term {name!r}. {suggestion(name, names)}")
        chosen += found
    if not chosen:
        raise OptionError("`terms` is empty. Name a term, or leave the option out.")
    return list(dict.fromkeys(chosen))


def differences(
    estimates: Sequence[QuantileEstimate], errors: Errors, chosen: Sequence[int]
) -> tuple[Floats, Floats, Covariance]:
    """The chosen coefficients' changes from each quantile to the next; their gradients; and the
    covariance of all the estimates together, as `inference.wald` takes them."""
    count, k = len(estimates), len(estimates[0].coef)
    if count < 2 or not chosen:
        lack = "two quantiles or more" if count < 2 else "a slope, and the model has none"
        raise OptionError(f"A test that slopes are equal across quantiles needs {lack}.")
    if count * k > MOST_COEFFICIENTS:
        raise OptionError(
            f"{count} quantiles of {k:,} terms are too many to test together; the most is "
            f"{MOST_COEFFICIENTS:,} coefficients. Fit the process at fewer quantiles."
        )
    lift = estimates[0].lift[chosen]
    lacking = [e.tau for e, own in zip(estimates, errors.each) if own.lacks(lift).any()]
    if lacking:
        raise IdentificationError(
            f"Some of these terms have no standard error at tau = {listing(lacking)}. Test other "
            "terms, leave those quantiles out, or use vcov=bh.Bootstrap()."
        )
    steps = np.diff(np.eye(count), axis=0)
    values = (steps @ np.array([estimate.coef[chosen] for estimate in estimates])).ravel()
    joint = Covariance(errors.joint(), errors.each[0].dof, errors.each[0].label)
    return values, np.kron(steps, lift).astype(np.float64), joint


def rearranged(predictions: Floats, taus: Sequence[float]) -> Floats:
    """Each row's predictions, (rows, T), sorted to rise with tau (Chernozhukov et al. 2010)."""
    return np.sort(predictions, axis=1)[:, np.argsort(np.argsort(taus))]
