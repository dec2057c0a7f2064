"""`Fit.identification`, `Fit.projection` and `Fit.annihilator`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

from betahat.anatomy import geometry
from betahat.anatomy.wording import counted, figure
from betahat.fits.work.family import require_ols
from betahat.report.printed import Grid, Printed

if TYPE_CHECKING:
    from scipy.sparse.linalg import LinearOperator

    from betahat.fits.base import Fit


@dataclass(frozen=True, eq=False, repr=False)
class Identification(Printed):
    """Which coefficients the sample determines, and how firmly.

    Attributes:
        rank: The number of coefficients, which is the rank of the regressors net of any effects.
        absorbed: The number of parameters in the absorbed effects.
        condition_number: Of those regressors, weighted and each scaled to length one, so that it
            does not depend on units. They are not centred (Belsley, Kuh and Welsch).
        unscaled_condition_number: The same in the data's units.
        dependencies: For each dropped term, the weights on the kept terms that reproduce it, apart
            from what the effects absorb.
    """

    rank: int
    absorbed: int
    condition_number: float
    unscaled_condition_number: float
    dependencies: Mapping[str, pd.Series]
    _reasons: tuple[str, ...]

    def _parts(self) -> list[str | Grid]:
        effects = f", beside {counted(self.absorbed, 'absorbed parameter')}" * bool(self.absorbed)
        return [
            f"Rank {self.rank:,}{effects}",
            f"The condition number is {figure(self.condition_number)} with every column scaled to "
            f"length one, and {figure(self.unscaled_condition_number)} in the data's units.",
            Grid(["Dropped, because"], [[why] for why in self._reasons])
            if self._reasons
            else "No term was dropped.",
        ]


def identification(fit: Fit) -> Identification:
    """The rank, conditioning and dependencies of a fit's regressors."""
    estimate = fit._estimate
    dependencies = {}
    for found in estimate.dependencies:
        weights = dict.fromkeys(estimate.terms, 0.0) | dict(found.weights)
        dependencies[found.term] = pd.Series(weights, dtype=float, name=found.term).rename_axis(
            "term"
        )
    reasons = tuple(map(str, estimate.dependencies))
    scaled, unscaled = geometry.condition_numbers(estimate)
    rank, absorbed = len(estimate.coef), estimate.problem.absorbed
    return Identification(rank, absorbed, scaled, unscaled, dependencies, reasons)


def operator(fit: Fit, leftover: bool) -> LinearOperator:
    """The projection on a fit's columns or, with `leftover`, its annihilator."""
    require_ols(fit, "The annihilator" if leftover else "The projection")
    return geometry.operator(fit._estimate, leftover)
