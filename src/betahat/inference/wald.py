"""Wald tests and the delta method, for any estimator and any covariance."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from betahat.errors import FormulaError, IdentificationError
from betahat.inference.hypotheses import Restrictions, expression, restrictions
from betahat.inference.results import Combination, Test, f_test
from betahat.moments.estimate import Estimate
from betahat.numerics.arrays import Floats, Positions
from betahat.variance import Covariance

_REPEATS = 1e-11  # a restriction does, if less than this share of its gradient is new
_SINGULAR = 1e-12  # a covariance is, if its eigenvalues differ by more than this factor


def read(estimate: Estimate, hypothesis: str | Sequence[str]) -> Restrictions:
    """A hypothesis about an estimate's terms."""
    dropped = [dependency.term for dependency in estimate.dependencies]
    return restrictions(hypothesis, estimate.terms, estimate.coef, dropped)


def test(estimate: Estimate, covariance: Covariance, hypothesis: str | Sequence[str]) -> Test:
    """The Wald F test of a typed hypothesis."""
    null = independent(read(estimate, hypothesis))
    found = wald(null.values, null.jacobian @ estimate.lift, covariance, null.text)
    if np.isnan(found.stat) and estimate.df_resid and estimate.ss_resid and found.df[0] > 1:
        raise IdentificationError(
            f"The {found.df[0]} restrictions of {null.text!r} cannot be tested together: with "
            f"errors {covariance.label} their covariance is singular. Test fewer at a time."
        )
    return found


def independent(null: Restrictions) -> Restrictions:
    """`null` without the restrictions that the others imply."""
    if len(null.values) == 1:
        return null
    from scipy.linalg import qr

    # Equilibrated, so that the coefficients' units do not matter.
    rows = null.jacobian / np.maximum(np.abs(null.jacobian).max(axis=0), 1e-300)
    sizes = np.linalg.norm(rows, axis=1)
    rows, values = rows / sizes[:, None], null.values / sizes
    triangle, order = qr(rows.T, mode="r", pivoting=True)
    count = np.count_nonzero(np.abs(triangle.diagonal()) > _REPEATS)
    kept, implied = order[:count], order[count:]
    weights = np.linalg.solve(triangle[:count, :count], triangle[:count, count:])
    stray = np.abs(values[implied] - values[kept] @ weights)
    if (stray > 1e-6 * (np.abs(values[kept]) @ np.abs(weights))).any():
        raise FormulaError(f"The restrictions of {null.text!r} contradict each other. Remove one.")
    return replace(null, values=null.values[kept], jacobian=null.jacobian[kept])


def all_zero(
    estimate: Estimate, covariance: Covariance, positions: Sequence[int] | Positions, null: str
) -> Test:
    """The Wald F test that the coefficients at `positions` are zero; NaN if it cannot be made."""
    index = np.asarray(positions, np.intp)
    return wald(estimate.coef[index], estimate.lift[index], covariance, null)


def all_slopes(estimate: Estimate, covariance: Covariance) -> Test:
    """The same for every coefficient but the intercept."""
    if not (slopes := estimate.slopes):
        return Test("Wald test", "every slope is zero", np.nan, np.nan, (0, estimate.df_resid))
    return all_zero(estimate, covariance, slopes, "every slope is zero")


def wald(values: Floats, gradients: Floats, covariance: Covariance, null: str) -> Test:
    """The F test that q `values`, with (q, k) `gradients` as `Covariance` has them, are zero.

    The restrictions are `independent`. A singular covariance gives NaN.
    """
    axes, triangle = np.linalg.qr(gradients.T)
    basis, count = axes.T, len(values)
    matrix, stat = covariance.matrix(basis), np.nan
    if np.isfinite(matrix).all():
        spread = np.linalg.eigvalsh(matrix)
        if spread[0] > _SINGULAR * spread[-1]:
            turned = np.linalg.solve(triangle.T, values)
            stat = float(turned @ np.linalg.solve(matrix, turned)) / count
    if covariance.wishart_dof is None:
        return f_test("Wald test", null, stat, count, np.min(covariance.dof).item())
    # The approximate Hotelling test of Pustejovsky and Tipton (2018).
    dof = covariance.wishart_dof(basis)
    stat = stat * (dof - count + 1) / dof if dof > count - 1 else np.nan
    return f_test("Hotelling test", null, stat, count, dof - count + 1)


def combine(estimate: Estimate, covariance: Covariance, text: str) -> Combination:
    """A typed function of the coefficients, with its standard error."""
    dropped = [dependency.term for dependency in estimate.dependencies]
    function = expression(text, estimate.terms, estimate.coef, dropped)
    return delta(function, estimate.lift, covariance)


def delta(function: Restrictions, lift: Floats, covariance: Covariance) -> Combination:
    """The delta method for one function of the coefficients."""
    gradient = function.jacobian @ lift
    own = covariance.wishart_dof
    dof = np.min(covariance.dof).item() if own is None else own(gradient)
    se = float(covariance.errors(gradient)[0])
    return Combination(function.text, float(function.values[0]), se, dof)
