"""Which assumptions buy which results.

`ASSUMPTIONS` and `RESULTS` map each name to its title, its statement in symbols and its meaning in
words. `IMPLICATIONS` lists the assumptions that follow from others.
"""

from __future__ import annotations

from collections.abc import Iterable

from betahat.assumptions.logic import closure, implied, requires
from betahat.assumptions.statements import ASSUMPTIONS, IMPLICATIONS, RESULTS
from betahat.errors import OptionError, listing
from betahat.report.diagrams.assumption_map import theory_map
from betahat.report.diagrams.diagram import Diagram

__all__ = ["ASSUMPTIONS", "IMPLICATIONS", "RESULTS", "closure", "diagram", "implied", "requires"]

_ESTIMATORS = ("ols", "iv", "2sls", "quantile")


def diagram(estimator: str = "ols", *, given: Iterable[str] | None = None) -> Diagram:
    """The map from assumptions to results for `"ols"`, `"iv"`, `"2sls"` or `"quantile"`.

    With `given`, a list of assumptions, the map shows what follows from just those.
    """
    kind = str(estimator).lower()
    if kind not in _ESTIMATORS:
        raise OptionError(f"There are diagrams for {listing(_ESTIMATORS)}; got {estimator!r}.")
    status = {}
    if given is not None:
        held = closure(given)
        follow = implied(held)
        status = {name: "assumed" if name in held else "not assumed" for name in ASSUMPTIONS}
        status |= {name: "follows" if name in follow else "not guaranteed" for name in RESULTS}
    return theory_map(kind, status)
