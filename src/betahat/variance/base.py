"""What a `vcov` option is, and what it gives."""

from __future__ import annotations

import functools
import numbers
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from betahat.design.request import Needs
from betahat.errors import OptionError, warn
from betahat.moments.estimate import Estimate
from betahat.numerics.arrays import Floats
from betahat.sources.streams.budget import naming

_CANCELLED = 1e-18  # of the classical variance: the square of the error that absorbing may leave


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
    # The core before negative eigenvalues were removed, for the options that can have some.
    unclipped: Floats | None = None
    # The variance of a unit gradient that is mere rounding of the residuals; 0 if none can be.
    floor: float = 0.0

    def floored(self, estimate: Estimate) -> Covariance:
        """The same, but with NaN for a variance that is only the rounding of that estimate."""
        return replace(self, floor=_CANCELLED * estimate.sigma2)

    def errors(self, gradients: Floats) -> Floats:
        """The roots of `variances`, even where float64 could not hold the variances."""
        sizes = np.abs(gradients).max(axis=1, initial=1e-300)
        return sizes * np.sqrt(self.variances(gradients / sizes[:, None]))

    def variances(self, gradients: Floats) -> Floats:
        """The variance for each of (q, k) gradients; NaN where the data cannot tell it."""
        found = np.maximum(np.vecdot(gradients @ self.core, gradients), 0.0)
        if self.floor:
            found[found <= self._rounding(gradients)] = np.nan
        if self.unknown is not None:
            found[self.lacks(gradients)] = np.nan
        return found

    def _rounding(self, gradients: Floats) -> Floats:
        """Scores can cancel by construction, as a dummy's do in its own cluster. This is left."""
        return np.square(gradients) @ (self.floor + 2.0**-50 * np.abs(self.core.diagonal()))

    def matrix(self, gradients: Floats) -> Floats:
        """The (q, q) covariance for (q, k) gradients."""
        found = gradients @ self.core @ gradients.T
        found = (found + found.T) / 2
        lacking = self.lacks(gradients)
        if self.floor:
            lacking |= found.diagonal() <= self._rounding(gradients)
        found[lacking], found[:, lacking] = np.nan, np.nan
        return found

    def lacks(self, gradients: Floats) -> np.ndarray:
        """Which gradients reach into the unknown directions."""
        if self.unknown is None:
            return np.zeros(len(gradients), bool)
        reach = np.vecdot(gradients @ self.unknown, gradients)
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

    def meat(self, estimate: Estimate) -> Floats:
        """(k, k): the sum of the scores' products, with no correction for size or leverage."""
        return self.compute(estimate).core


def named[V: Vcov](
    compute: Callable[[V, Estimate], Covariance],
) -> Callable[[V, Estimate], Covariance]:
    """Have `compute` name its option, when streamed data has no room for what it must hold."""

    @functools.wraps(compute)
    def wrapped(self: V, estimate: Estimate) -> Covariance:
        with naming(self):
            return compute(self, estimate)

    return wrapped


def ratio(top: float, bottom: float) -> float:
    """A small-sample factor, which is undefined when no degree of freedom is left."""
    return top / bottom if bottom > 0 else np.nan


def semidefinite(core: Floats, cause: str) -> tuple[Floats, tuple[str, ...]]:
    """`core` with negative eigenvalues set to zero, and the note that was given as a warning.

    The regressors are orthonormal in these coordinates, so the repair is free of their units.
    """
    if not (core.size and np.isfinite(core).all()):
        return core, ()
    values, vectors = np.linalg.eigh(core)
    if values[0] >= -1e-12 * abs(values[-1]):
        return core, ()
    note = (
        "The covariance matrix was not positive semidefinite, so its negative eigenvalues were "
        f"set to zero. {cause}"
    )
    warn(note)
    return (vectors * np.maximum(values, 0)) @ vectors.T, (note,)


def check_column(option: str, value: object) -> None:
    """Refuse what is not the name of a column."""
    if not isinstance(value, str) or not value:
        shown = repr(value) if value is None or np.isscalar(value) else f"a {type(value).__name__}"
        raise OptionError(f"{option} takes the name of a column of the data, not {shown}.")


def check_whole(option: str, value: object, least: int, most: int) -> None:
    """Refuse what is not a whole number in a range."""
    if isinstance(value, bool) or not (
        isinstance(value, numbers.Integral) and least <= int(value) <= most
    ):
        raise OptionError(f"{option}={value!r} must be a whole number from {least} to {most:,}.")


def check_seed(seed: object) -> None:
    """Refuse what cannot seed the random numbers."""
    whole = isinstance(seed, numbers.Integral) and not isinstance(seed, bool) and int(seed) >= 0
    if not (seed is None or whole):
        raise OptionError(f"seed={seed!r} must be a whole number from 0, or None for fresh draws.")


def fixed_seed(seed: int | None) -> int:
    """`seed`, or a fresh one, so that the same draws can be made again."""
    check_seed(seed)
    return int(np.random.default_rng().integers(2**32) if seed is None else seed)
