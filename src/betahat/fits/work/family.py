"""Which kind of estimator a fit is, for work that only some kinds allow."""

from __future__ import annotations

from typing import TYPE_CHECKING

from betahat.errors import OptionError

if TYPE_CHECKING:
    from betahat.fits.base import Fit


def family(fit: Fit) -> str:
    """`ols`, `iv`, `gls` or `quantile`."""
    return type(fit).__name__.removesuffix("Fit").lower()


def require_ols(fit: Fit, what: str) -> None:
    """Refuse work that rests on the algebra of least squares in the data's own rows."""
    if family(fit) != "ols":
        raise OptionError(
            f"{what} rests on the algebra of least squares, and does not hold for this fit "
            f"({fit.estimator}). Use it on a fit from bh.ols."
        )
