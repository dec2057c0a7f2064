"""Preconditioned conjugate gradients on four columns, stopped by the error in the answer."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from betahat.absorb import graph_kernels
from betahat.absorb.effects import aligned, reciprocal
from betahat.numerics.arrays import Floats, Mask

# All of these are relative to the weighted norm of the column that is being fitted.
TOLERANCE = 1e-10  # the error aimed at in the netted column
_ROUNDING = 1e-13  # a residual this small is about as uncertain as the sums that it came from
_STALLED = 1e-11  # below this, a residual that stops falling is taken to have reached rounding

_ONES, _UNSCALED = np.ones(4), np.empty(0)


@dataclass(frozen=True, slots=True, eq=False)
class System:
    """S x = b, for columns of norm 1. Vectors are (size, 4)."""

    apply: Callable[[Floats], Floats]
    metric: Floats  # 1 / the diagonal of D2'W D2, which frees a residual of units
    balance: Callable[[Floats], None]  # removes a residual's rounding along known null vectors
    bound: Callable[[Floats], Floats]  # the spanning forests' bound on the error, from a residual
    proven: bool  # whether that covers all of S; if not, the residual must also reach rounding


@dataclass(frozen=True, slots=True)
class Effort:
    """How hard to try."""

    steps: int
    grace: int = 4  # steps before the rate is first judged
    tolerance: float = TOLERANCE  # the error to settle for, if rounding allows no better


@dataclass(frozen=True, slots=True, eq=False)
class Attempt:
    """The best iterate of each column, and its error: infinite where it is not good enough."""

    x: Floats
    residual: Floats
    error: Floats
    steps: int


def _dots(a: Floats, b: Floats, scale: Floats = _UNSCALED) -> Floats:
    out = np.empty(4)
    graph_kernels.dots(a, b, scale, out)
    return out


def iterate(
    system: System, precondition: Callable[[Floats], Floats], right: Floats, effort: Effort
) -> Attempt:
    """Solve from zero, giving up once the rate so far would overrun the steps allowed."""
    x, residual, direction = np.zeros_like(right), right.copy(), aligned(*right.shape)
    best, left = np.zeros_like(right), np.zeros_like(right)
    best_size, error = np.full(4, np.inf), np.full(4, np.inf)
    waited, done, energy = np.zeros(4), np.zeros(4, dtype=bool), np.zeros(4)
    steps: list[Floats] = []
    turns: list[Floats] = []
    for count in range(effort.steps + 1):
        if not count or best_size[~done].min() < 1e-6:
            system.balance(residual)
        size = np.sqrt(_dots(residual, residual, system.metric))
        if not count:
            initial = size
        corrected = precondition(residual)
        before, energy = energy, _dots(residual, corrected)
        better = ~done & (size < best_size)
        waited = np.where(better, 0, waited + 1)
        best_size = np.where(better, size, best_size)
        if (ready := better & (size <= (TOLERANCE if system.proven else _STALLED))).any():
            found = system.bound(residual)
            if not system.proven and count:
                found += np.sqrt(np.abs(energy) / _least_eigenvalue(steps, turns, ready))
            ready &= found <= effort.tolerance
            error[ready] = found[ready]
            graph_kernels.update(best, 1.0 - ready, x, 1.0 * ready)
            graph_kernels.update(left, 1.0 - ready, residual, 1.0 * ready)
        done |= (error <= TOLERANCE) & (system.proven | (best_size <= _ROUNDING))
        # Effects that are collinear in a way that we did not foresee leave rounding in the
        # residual that no step removes; going on would blow it up.
        stalled = (waited >= 3 + count // 10) | ~(energy > 1e-100)
        done |= stalled & np.isfinite(error)
        if done.all() or not ((energy > 1e-100) & (size < 1e6))[~done].all():
            break
        if count >= effort.grace:
            due = initial * (_ROUNDING * reciprocal(initial)) ** (count / effort.steps)
            if (best_size > np.maximum(due, _ROUNDING))[~done].any():
                break
        turns.append(np.where(done, 0.0, energy * reciprocal(before)))
        graph_kernels.update(direction, turns[-1], corrected, 1.0 * ~done)
        moved = system.apply(direction)
        steps.append(energy * reciprocal(_dots(direction, moved)))
        graph_kernels.update(x, _ONES, direction, steps[-1])
        graph_kernels.update(residual, _ONES, moved, -steps[-1])
    return Attempt(
        best, left, np.where(done | (effort.tolerance > TOLERANCE), error, np.inf), count
    )


def _least_eigenvalue(steps: list[Floats], turns: list[Floats], wanted: Mask) -> Floats:
    """The least Ritz value of each wanted column, from the Lanczos matrix that the steps imply."""
    from scipy.linalg.lapack import dstebz

    result, inverse, turn = np.ones(4), reciprocal(np.array(steps)), np.array(turns)[1:]
    diagonal, beside = inverse.copy(), np.sqrt(turn) * inverse[:-1]
    diagonal[1:] += turn * inverse[:-1]
    if len(steps) == 1:
        return np.maximum(diagonal[0], 1e-300)
    for lane in np.flatnonzero(wanted):
        result[lane] = dstebz(diagonal[:, lane], beside[:, lane], 2, 0, 0, 1, 1, 0, "E")[1][0]
    return np.maximum(result, 1e-300)
