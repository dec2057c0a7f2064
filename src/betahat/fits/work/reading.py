"""`Fit.interpret`."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING

from betahat.anatomy import terms
from betahat.anatomy.reading import Reader
from betahat.fits.work.family import observed

if TYPE_CHECKING:
    from betahat.fits.base import Fit


def interpret(fit: Fit, term: str, logs: Collection[str] = ()) -> str:
    """A sentence for a coefficient; for a factor, one for each of its dummies, a line each."""
    chosen = terms.positions(fit._estimate, [term])
    return "\n".join(map(Reader(observed(fit), getattr(fit, "tau", None), logs).sentence, chosen))
