"""Estimating again from the cross-products of other rows, for the jackknife and the bootstrap."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from betahat.absorb import Absorber, Effect
from betahat.errors import OptionError
from betahat.moments.estimate import Estimate
from betahat.numerics.arrays import Floats, Mask
from betahat.numerics.threads import map_ordered, single_blas
from betahat.variance.adjustment import NULL, transposed

_METHODS = {"2sls": "2SLS", "liml": "LIML", "fuller": "Fuller", "gmm": "GMM"}


def method_of(estimate: Estimate) -> str:
    """The IV method. Least squares is 2SLS with the regressors as their own instruments."""
    return "2sls" if estimate.instruments is None else estimate.instruments.method


def require_method(estimate: Estimate, what: str, methods: tuple[str, ...]) -> None:
    """Refuse an IV estimator for which `what` is not defined."""
    if (method := method_of(estimate)) not in methods:
        raise OptionError(
            f"{what} is not defined for {_METHODS.get(method, method)} estimates. Use "
            "method='2sls', or Cluster(...) with its default kind, CR1."
        )


@dataclass(frozen=True, slots=True, eq=False)
class Frame:
    """An estimate in c orthonormal columns, in which the full sample's cross-products are I.

    The first `exogenous` span the exogenous regressors, and the first `instruments` all the
    instruments. In least squares they are the regressors q, and the last is the residual.
    """

    estimate: Estimate
    basis: Floats  # (m, c)
    exogenous: int
    instruments: int
    regressors: Floats  # (c, k): combinations of the regressors whose projections are orthonormal
    endogenous: Floats  # (c, p) the endogenous columns themselves
    residual: Floats  # (c,)
    lift: Floats  # (k, k) from the coefficients of `regressors` to the reported ones


def residual_basis(estimate: Estimate) -> Floats:
    """(m, k + 1): the combinations that give q, and the residual over its norm."""
    size = np.sqrt(estimate.ss_resid)
    return np.column_stack([estimate.directions, estimate.residual * (1 / size if size else 0.0)])


def frame(estimate: Estimate) -> Frame:
    """The orthonormal columns that hold everything an estimate was made from."""
    k = len(estimate.coef)
    if estimate.instruments is None:
        axes = np.eye(k + 1)
        residual = np.sqrt(estimate.ss_resid) * axes[k]
        basis = residual_basis(estimate)
        return Frame(estimate, basis, k, k, axes[:, :k], axes[:, :0], residual, estimate.lift)
    problem, columns = estimate.problem, estimate.columns
    inside = np.isin(columns, estimate.model.endog)
    known = np.concatenate([columns[~inside], estimate.instruments.excluded])
    chosen = np.concatenate([known, columns[inside], [estimate.outcome]])
    factor = problem.factor.select(chosen)
    basis = np.zeros((len(problem.names), len(factor.kept)))
    basis[chosen] = factor.basis
    count = int(np.count_nonzero(factor.kept < len(known)))
    regressors = np.empty((len(factor.kept), k))
    regressors[:, ~inside] = factor.triangle[:, : k - inside.sum()]
    regressors[:, inside] = endogenous = factor.triangle[:, len(known) : -1]
    lift = np.linalg.inv(np.linalg.qr(regressors[:count], mode="r"))
    regressors = regressors @ lift
    lift[0] -= problem.factor.centre[columns] @ lift
    residual = factor.triangle @ estimate.residual[chosen]
    return Frame(
        estimate, basis, k - int(inside.sum()), count, regressors, endogenous, residual, lift
    )


def deviations(own: Frame, grams: Floats) -> tuple[Floats, Mask]:
    """For each of (reps, c, c) cross-products, its estimate less the full sample's.

    They are (reps, k), in the coordinates of a covariance's core. Also gives, for each replicate
    and term, whether the replicate leaves that coefficient undetermined.
    """
    estimate, count = own.estimate, own.instruments
    if estimate.instruments is None:
        solved, lost = solve(grams[:, :count, :count], grams[:, :count, count:], own.lift)
        return solved[:, :, 0] * own.residual[-1], lost
    moments = explained(grams, count)
    if estimate.instruments.method != "2sls":
        kappa = _kappa(own, grams, moments)[:, None, None]
        moments = kappa * moments + (1 - kappa) * grams
    left = own.regressors.T @ moments
    solved, lost = solve(left @ own.regressors, left @ own.residual[:, None], own.lift)
    return solved[:, :, 0] @ np.linalg.solve(estimate.lift, own.lift).T, lost


def explained(grams: Floats, count: int) -> Floats:
    """The cross-products of each column's fit on the first `count` columns."""
    if not count:
        return np.zeros_like(grams)
    return grams[:, :, :count] @ solve(grams[:, :count, :count], grams[:, :count])[0]


def _kappa(own: Frame, grams: Floats, fitted: Floats) -> Floats:
    """LIML's kappa for each replicate, less Fuller's term."""
    estimate = own.estimate
    assert estimate.instruments is not None
    both = np.linalg.qr(np.column_stack([own.endogenous, own.residual])[own.exogenous :])[0]
    rest = np.s_[:, own.exogenous :, own.exogenous :]
    wide = both.T @ (grams - explained(grams, own.exogenous))[rest] @ both
    narrow = both.T @ (grams - fitted)[rest] @ both
    largest = np.linalg.eigvals(solve(wide, narrow)[0]).real.max(axis=1)
    room = estimate.nobs - own.instruments - estimate.problem.absorbed
    return 1 / np.maximum(largest, NULL) - estimate.instruments.fuller / max(room, 1)


def solve(matrices: Floats, right: Floats, watched: Floats | None = None) -> tuple[Floats, Mask]:
    """Least-norm solutions for symmetric matrices on the scale of I.

    Also gives whether each row of `watched` reaches into each matrix's null space.
    """
    reps, size = matrices.shape[:2]
    watched = np.zeros((0, size)) if watched is None else watched
    off = matrices - np.eye(size)
    doubtful = np.einsum("rij,rij->r", off, off) > 0.9
    solved, lost = np.empty(right.shape), np.zeros((reps, len(watched)), bool)
    solved[~doubtful] = np.linalg.solve(matrices[~doubtful], right[~doubtful])
    values, vectors = np.linalg.eigh(matrices[doubtful])
    null = np.abs(values) <= NULL
    inverse = ~null / np.where(null, 1.0, values)
    solved[doubtful] = vectors @ (inverse[:, :, None] * (transposed(vectors) @ right[doubtful]))
    if null.any():
        reach = np.square(watched @ (vectors * null[:, None, :])).sum(axis=2)
        lost[doubtful] = reach > 1e-9 * np.square(watched).sum(axis=1)
    return solved, lost


def refitted_grams(
    estimate: Estimate, columns: Floats, weights: Iterable[Floats]
) -> Iterator[Floats]:
    """The (1, c, c) cross-products of `columns` (n, c) under each set of row weights.

    The absorbed effects are fitted again each time, on the rows of positive weight.
    """
    effects = estimate.problem.effects

    def gram(weight: Floats) -> Floats:
        rows = np.flatnonzero(weight)
        values, weight = columns.take(rows, axis=0), weight.take(rows)
        if effects is not None:
            kept = [_restricted(effect, rows) for effect in effects.absorber.effects]
            values -= Absorber(kept, weight).project(values)
        values *= np.sqrt(weight)[:, None]
        return (values.T @ values)[None]

    with single_blas():
        yield from (map_ordered if columns.size > 2**16 else map)(gram, weights)


def _restricted(effect: Effect, rows: np.ndarray) -> Effect:
    codes = effect.codes.take(rows)
    numbers = np.cumsum(np.bincount(codes, minlength=effect.size) > 0, dtype=np.int32) - 1
    slopes = tuple(variable.take(rows) for variable in effect.slopes)
    return Effect(effect.name, numbers.take(codes), int(numbers[-1]) + 1, slopes)
