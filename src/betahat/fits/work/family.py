"""What the work asks of a fit first: its kind, its rows as given, and the size of its tests."""

from __future__ import annotations

import numbers
from dataclasses import replace
from typing import TYPE_CHECKING

from betahat.errors import OptionError
from betahat.estimators.gls import GlsEstimate
from betahat.moments.estimate import Estimate

if TYPE_CHECKING:
    from betahat.fits.base import Fit


def observed(fit: Fit) -> Estimate:
    """A fit's estimate on the rows as they were given, which in GLS are not those it solved."""
    estimate = fit._live
    if not isinstance(estimate, GlsEstimate):
        return estimate
    estimate.original.check_unchanged()
    rows = replace(estimate.original, netting=estimate.netting)
    return replace(estimate.transformed(), problem=rows)


def is_feasible(fit: Fit) -> bool:
    """Whether a fit is GLS with a transformation that was estimated from the same data."""
    option = getattr(getattr(fit, "_errors", None), "option", None)
    return option is not None and getattr(option, "rho", None) is None


def check_alpha(alpha: float) -> None:
    """Refuse what is not the size of a test."""
    if not isinstance(alpha, numbers.Real) or not 0 < alpha < 1:
        raise OptionError(f"`alpha` lies between 0 and 1, such as 0.05; got {alpha!r}.")


def require_ols(fit: Fit, what: str) -> None:
    """Refuse work that rests on the algebra of least squares in the data's own rows."""
    if fit._family != "ols":
        raise OptionError(
            f"{what} rests on the algebra of least squares, and does not hold for this fit "
            f"({fit.estimator}). Use it on a fit from bh.ols."
        )
