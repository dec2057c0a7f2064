"""Errors that are correlated between nearby places (Conley, 1999)."""

from __future__ import annotations

import math
import numbers
from dataclasses import dataclass

import numpy as np

from betahat.design.request import Needs
from betahat.design.sample import Sample
from betahat.errors import DataError, OptionError
from betahat.moments.estimate import Estimate
from betahat.numerics.arrays import Floats
from betahat.variance.base import Covariance, Vcov, check_column, named, ratio, semidefinite
from betahat.variance.neighbours import neighbour_sum
from betahat.variance.sums import row_scores

_REMEDY = "Try a shorter cutoff, or kernel='bartlett'."


@dataclass(frozen=True)
class Conley(Vcov):
    """Errors robust to spatial correlation: `Conley(lat="lat", lon="lon", cutoff_km=100)`.

    Args:
        lat: The column of latitudes, in degrees from -90 to 90.
        lon: The column of longitudes, in degrees from -180 to 180 or from 0 to 360.
        cutoff_km: Rows farther apart than this, along a great circle, are taken as independent.
        kernel: `"uniform"` gives every nearer pair full weight. `"bartlett"` lets the weight fall
            in a straight line to zero at the cutoff.
    """

    lat: str = None  # type: ignore[assignment]
    lon: str = None  # type: ignore[assignment]
    cutoff_km: float = None  # type: ignore[assignment]
    kernel: str = "uniform"

    def __post_init__(self) -> None:
        check_column("Conley's `lat`", self.lat)
        check_column("Conley's `lon`", self.lon)
        cutoff = self.cutoff_km
        if isinstance(cutoff, bool) or not (
            isinstance(cutoff, numbers.Real) and 0 < cutoff < math.inf
        ):
            raise OptionError(f"cutoff_km={cutoff!r} must be a positive distance, such as 100.")
        if self.kernel not in ("uniform", "bartlett"):
            raise OptionError(
                f"kernel={self.kernel!r} is not known. Choose 'uniform' or 'bartlett'."
            )

    @property
    def needs(self) -> Needs:
        return Needs(values=(self.lat, self.lon))

    def meat(self, estimate: Estimate) -> Floats:
        return semidefinite(self._products(estimate), _REMEDY)[0]

    @named
    def compute(self, estimate: Estimate) -> Covariance:
        unclipped = self._products(estimate) * ratio(estimate.nobs, estimate.df_resid)
        core, notes = semidefinite(unclipped, _REMEDY)
        label = f"Conley ({self.cutoff_km:g} km, {self.kernel} kernel)"
        return Covariance(core, estimate.df_resid, label, notes, unclipped=unclipped)

    def _products(self, estimate: Estimate) -> Floats:
        sample = estimate.problem.sample
        lat = _degrees(sample, self.lat, "Latitude", 90)
        lon = _degrees(sample, self.lon, "Longitude", 360)
        scores, cutoff = row_scores(estimate), float(self.cutoff_km)
        core = neighbour_sum(scores, lat, lon, cutoff, self.kernel == "bartlett")
        # The scores add up to zero, so a cutoff that joins every pair leaves only rounding.
        if estimate.df_resid and np.abs(core).max(initial=0.0) < 1e-10 * np.vdot(scores, scores):
            raise DataError(
                f"All the places in {self.lat!r} and {self.lon!r} that bear on the estimates lie "
                f"within cutoff_km={cutoff:g} of each other, which makes one cluster. Shorten the "
                "cutoff, and check that the columns are in degrees."
            )
        return core


def _degrees(sample: Sample, name: str, what: str, most: int) -> Floats:
    values = sample.numbers(name)
    low, high = values.min(), values.max()
    if low < -most or high > most:
        raise DataError(
            f"{what} column {name!r} holds {low if low < -most else high:g}, which is outside "
            f"-{most} to {most}. Give coordinates in degrees, and check that lat and lon are not "
            "swapped."
        )
    return values
