"""The Anderson-Rubin (1949) test, and the set of values that it accepts.

The test regresses y - v x on the instruments. Their coefficients a(v) are linear in v, and under
every vcov their covariance S(v) is quadratic in v. So the statistic meets its critical value c
only where det(c S(v) - a(v) a(v)') = 0, which is an eigenvalue problem. No grid is searched.
"""

from __future__ import annotations

import itertools
import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from betahat.errors import BetahatWarning, IdentificationError, OptionError, listing
from betahat.estimators.iv import IvEstimate
from betahat.estimators.iv_stages import auxiliary
from betahat.inference.instruments import last_zero
from betahat.inference.results import Test
from betahat.numerics import distributions
from betahat.numerics.arrays import Floats
from betahat.variance import Vcov

_END = math.pi / 2
_SCAN = 256  # further angles to try where clipping eigenvalues has bent the quadratic


@dataclass(frozen=True, slots=True, repr=False)
class ConfidenceSet:
    """The values of a coefficient that a test does not reject. `value in it` asks about one.

    Attributes:
        term: The coefficient's name.
        level: The confidence level.
    """

    term: str
    level: float
    _pieces: tuple[tuple[float, float], ...]

    @property
    def intervals(self) -> list[tuple[float, float]]:
        """The (lower, upper) pairs that make up the set, in order. Ends may be infinite."""
        return list(self._pieces)

    @property
    def bounded(self) -> bool:
        """Whether no end is infinite."""
        return bool(np.isfinite(self._pieces).all())

    def __contains__(self, value: float) -> bool:
        return any(lower <= value <= upper for lower, upper in self._pieces)

    def __format__(self, digits: str) -> str:
        if not digits:
            return repr(self)
        pieces = (
            f"{'[('[math.isinf(lower)]}{lower:{digits}}, {upper:{digits}}{'])'[math.isinf(upper)]}"
            for lower, upper in self._pieces
        )
        return " and ".join(pieces) or "empty"

    def __repr__(self) -> str:
        return f"Anderson-Rubin {100 * self.level:g}% set for {self.term}: {self:.6g}"


def test(estimate: IvEstimate, option: Vcov, value: Any) -> Test:
    """The test that the endogenous terms' coefficients are `value`."""
    stages = estimate.stages
    p, q = len(stages.controls), len(stages.excluded)
    terms = estimate.terms[p:]
    values = _values(terms, value)
    target = estimate.errors + stages.x @ (estimate.coef[p:] - values)
    found = auxiliary(estimate, stages, stages.instrument_span, target)
    covariance = option.compute(found)
    null = ", ".join(f"{term} = {number:.10g}" for term, number in zip(terms, values))
    result = last_zero(found, covariance, q, "Anderson-Rubin test", null)
    if np.isnan(result.stat) and found.ss_resid:
        raise _untestable(q, covariance.label)
    return result


def _values(terms: list[str], value: Any) -> Floats:
    wanted = f"Give a finite number for each of {listing(terms)}, in a list or a dict."
    if isinstance(value, Mapping | pd.Series):
        if set(value.keys()) != set(terms):
            raise OptionError(f"anderson_rubin got values for {listing(value.keys())}. {wanted}")
        value = [value[term] for term in terms]
    values = np.asarray(value, object)
    numeric = all(isinstance(v, int | float | np.integer | np.floating) for v in values.flat)
    if (
        not numeric
        or values.shape not in ((), (len(terms),))
        or not all(map(math.isfinite, values.flat))
    ):
        raise OptionError(f"anderson_rubin cannot test {value!r}. {wanted}")
    return np.broadcast_to(values.astype(float), len(terms))


def _untestable(count: int, label: str) -> IdentificationError:
    return IdentificationError(
        f"The Anderson-Rubin test cannot be made: with errors {label}, the covariance of the "
        f"{count} instruments' coefficients is singular. Use fewer instruments, or another vcov."
    )


@dataclass(frozen=True, slots=True, eq=False)
class Curve:
    """The statistic for every value v = centre + unit * tan(angle).

    With t = (cos, sin) of the angle, a = t @ `reach` and S = sum_ij t_i t_j `cores`[i, j]. Both
    ends of the line are the angle pi/2, where the statistic is the first-stage F.
    """

    term: str
    centre: float
    unit: float
    reach: Floats  # (2, q)
    cores: Floats  # (2, 2, q, q); with the controls' rows first, if it is to be clipped
    clipped: bool
    df: tuple[float, ...]
    factor: float  # from a' S^-1 a to the F statistic

    def statistic(self, angle: float) -> float:
        """The F statistic."""
        t, q = np.array([math.cos(angle), math.sin(angle)]), self.reach.shape[1]
        core = np.tensordot(np.outer(t, t), self.cores)
        if self.clipped:
            spread, axes = np.linalg.eigh(core)
            core = (axes[-q:] * np.maximum(spread, 0.0)) @ axes[-q:].T
        try:
            lower = np.linalg.cholesky(core)
        except np.linalg.LinAlgError:
            return math.inf
        return self.factor * float(np.square(np.linalg.solve(lower, t @ self.reach)).sum())


def curve(estimate: IvEstimate, option: Vcov) -> Curve:
    """The statistic as a function of the one endogenous coefficient, from three covariances."""
    stages = estimate.stages
    p, q = len(stages.controls), len(stages.excluded)
    if len(stages.endogenous) > 1:
        raise OptionError(
            f"ar_set is for one endogenous term, and this model has {listing(estimate.terms[p:])}. "
            "Test their values together with anderson_rubin([...])."
        )
    # About the 2SLS estimate nothing cancels, however strong the instruments are.
    x = stages.x[:, 0]
    offset = float(x[:q] @ estimate.errors[:q] / (x[:q] @ x[:q]))
    ends = np.array([estimate.errors - offset * x, -x])
    form, clipped, shape = _quadratic(estimate, option)
    cores = np.einsum("ia,jb,abkl->ijkl", ends[:, q:], ends[:, q:], form)
    spread = abs(np.trace(cores[0, 0, -q:, -q:])) + ends[0, :q] @ ends[0, :q]
    scale = np.array([1.0, math.sqrt(spread / q / (x[:q] @ x[:q]))])
    unit = float(scale[1])
    scale[1] = unit or 1.0
    cores *= np.outer(scale, scale)[:, :, None, None]
    df, factor = shape
    centre = float(estimate.coef[p]) + offset
    reach = ends[:, :q] * scale[:, None]
    return Curve(estimate.terms[p], centre, unit, reach, cores, clipped, df, factor)


def _quadratic(
    estimate: IvEstimate, option: Vcov
) -> tuple[Floats, bool, tuple[tuple[float, ...], float]]:
    """The core as a quadratic form in the residual, which has two net coordinates at most.

    Also gives whether the vcov clips it, and the statistic's degrees of freedom and factor.
    """
    stages = estimate.stages
    q, axes = len(stages.excluded), np.eye(len(stages.y))
    free = len(axes) - q
    pairs = list(itertools.combinations_with_replacement(range(free), 2))
    targets = [axes[q + i] if i == j else axes[q + i] + axes[q + j] for i, j in pairs]
    fits = [auxiliary(estimate, stages, axes[:, :q], target) for target in targets or [0 * axes[0]]]
    with warnings.catch_warnings(action="ignore", category=BetahatWarning):  # not the user's fits
        found = [option.compute(fit) for fit in fits]
    tests = [last_zero(fit, covariance, q, "", "") for fit, covariance in zip(fits, found)]
    if not fits[0].df_resid or (free and all(np.isnan(test.stat) for test in tests)):
        raise _untestable(q, found[0].label)
    clipped = found[0].unclipped is not None
    cores = [c.core[-q:, -q:] if c.unclipped is None else c.unclipped for c in found]
    form = np.zeros((free, free, *cores[0].shape))
    for (i, j), core in zip(pairs, cores):
        form[i, j] = core
    if free == 2:
        form[0, 1] = form[1, 0] = (form[0, 1] - form[0, 0] - form[1, 1]) / 2
    df = tests[0].df
    hotelling = 1.0 if found[0].wishart_dof is None else df[1] / (df[1] + q - 1)
    return form, clipped, (df, hotelling / q)


def confidence_set(curve: Curve, level: float) -> ConfidenceSet:
    """The values that the test does not reject at 1 - `level`."""
    from scipy.optimize import brentq

    critical = float(distributions.f_critical(level, *curve.df))
    weak = curve.statistic(_END) <= critical
    if not curve.unit:  # an exact fit, where every other value has the first stage's statistic
        piece = (-math.inf, math.inf) if weak else (curve.centre, curve.centre)
        return ConfidenceSet(curve.term, level, (piece,))
    if not curve.cores.any():  # the instruments reproduce x and y, and no one slope fits both
        return ConfidenceSet(curve.term, level, ())

    def room(angle: float) -> float:
        return critical / (critical + curve.statistic(_END if angle == -_END else angle)) - 0.5

    # The verdict is constant between crossings, so one angle between each two tells it. Solving
    # again between those angles takes each end to full precision.
    crossings = np.sort(np.concatenate([[-_END, _END], _crossings(curve, critical)]))
    scan = np.linspace(-_END, _END, _SCAN + 1 if curve.clipped else 3)
    angles = np.union1d((crossings[1:] + crossings[:-1]) / 2, scan)
    accepted = np.array([room(angle) >= 0 for angle in angles])
    ends = [
        curve.centre + curve.unit * math.tan(brentq(room, angles[i], angles[i + 1], xtol=1e-15))
        for i in np.flatnonzero(accepted[1:] != accepted[:-1])
    ]
    if accepted[0]:
        ends = [-math.inf, *ends, math.inf]
    return ConfidenceSet(curve.term, level, tuple(zip(ends[::2], ends[1::2])))


def _crossings(curve: Curve, critical: float) -> Floats:
    """The angles where the statistic may equal `critical`."""
    reach, q = curve.reach, curve.reach.shape[1]
    cores = curve.cores[:, :, -q:, -q:] * (critical / curve.factor)
    if np.array_equal(cores, cores[:, :, :1, :1] * np.eye(q)):  # as under iid errors
        form = cores[:, :, :1, :1] - (reach @ reach.T)[:, :, None, None]
    else:
        form = cores - np.einsum("ik,jl->ijkl", reach, reach)

    def at(first: float, second: float) -> Floats:
        left, right = ([math.cos(angle), math.sin(angle)] for angle in (first, second))
        return np.tensordot(np.outer(left, right), form)

    # The companion matrix divides by the form at one angle, so that one must be far from a root.
    def firmness(angle: float) -> float:
        sizes = np.abs(np.linalg.eigvalsh(at(angle, angle)))
        return float(sizes.min() / max(np.abs(form[0, 0]).max(), sizes.max()))

    far = max((0.0, 0.4, -0.8, 1.3, _END), key=firmness)
    near, size = far - _END, form.shape[-1]
    lower = np.hstack([at(near, near), at(near, far) + at(far, near)])
    companion = np.vstack([np.eye(size, 2 * size, size), -np.linalg.solve(at(far, far), lower)])
    with np.errstate(all="ignore"):  # the angle of i is infinite
        roots = np.arctan(np.linalg.eigvals(companion).astype(complex))
    # Rounding can turn two crossings that nearly touch into a complex pair.
    return (near + roots.real[np.abs(roots.imag) < 1e-3] + _END) % math.pi - _END
