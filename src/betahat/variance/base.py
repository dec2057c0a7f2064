"""What a `vcov` option is, and what it gives."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from betahat.design.request import Needs
from betahat.moments.estimate import Estimate
from betahat.numerics.arrays import Floats


@dataclass(frozen=True, eq=False)
class Covariance:
    """V = lift @ core @ lift.T, with `Estimate.lift`. A *gradient* below is a row of g @ lift."""

    core: Floats  # (k, k): the meat, in coordinates where the regressors are orthonormal
    dof: float | Floats  # one for all terms, or (k,)
    label: str  # such as "clustered by firm (CR1, 545 clusters)"
    notes: tuple[str, ...] = ()  # sentences for the summary
    counts: Mapping[str, int] = field(default_factory=dict)  # clusters or periods, by column
    # For q gradients (q, k): the degrees of freedom of their covariance as a Wishart matrix, if
    # they depend on the gradients. With q = 1 these are Satterthwaite's.
    wishart_dof: Callable[[Floats], float] | None = None
    # (k, k): the directions in which the data says nothing of the variance, if there are any.
    unknown: Floats | None = None

    def variances(self, gradients: Floats) -> Floats:
        """The variance for each of (q, k) gradients; NaN where the data cannot tell it."""
        found = np.maximum(np.einsum("ij,ij->i", gradients @ self.core, gradients), 0.0)
        return found if self.unknown is None else np.where(self.lacks(gradients), np.nan, found)

    def matrix(self, gradients: Floats) -> Floats:
        """The (q, q) covariance for (q, k) gradients."""
        found = gradients @ self.core @ gradients.T
        found = (found + found.T) / 2
        lacking = self.lacks(gradients)
        found[lacking], found[:, lacking] = np.nan, np.nan
        return found

    def lacks(self, gradients: Floats) -> np.ndarray:
        """Which gradients reach into the unknown directions."""
        if self.unknown is None:
            return np.zeros(len(gradients), bool)
        reach = np.einsum("ij,ij->i", gradients @ self.unknown, gradients)
        return reach > 1e-9 * np.square(gradients).sum(axis=1)


class Vcov(ABC):
    """A way to estimate the covariance of the coefficients."""

    @property
    def needs(self) -> Needs:
        """The columns that it uses."""
        return Needs()

    @abstractmethod
    def compute(self, estimate: Estimate) -> Covariance:
        """The covariance of an estimate whose sample has `needs`."""


def ratio(top: float, bottom: float) -> float:
    """A small-sample factor, which is undefined when no degree of freedom is left."""
    return top / bottom if bottom > 0 else np.nan
