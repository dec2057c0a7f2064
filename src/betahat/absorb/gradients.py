"""Preconditioned conjugate gradients on four columns, stopped by the error in the answer."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from betahat.absorb import graph_kernels
from betahat.absorb.effects import aligned, reciprocal
from betahat.numerics.arrays import Floats

# All of these are relative to the weighted norm of the column that is being fitted.
TOLERANCE = 1e-10  # the error allowed in the netted column
_ROUNDING = 1e-13  # a residual this small is about as uncertain as the sums that it came from
_STALLED = 1e-11  # below this, a residual that stops falling is taken to have reached rounding

_ONES, _UNSCALED = np.ones(4), np.empty(0)


@dataclass(frozen=True, slots=True, eq=False)
class System:
    """S x = b, for columns of norm 1. Vectors are (size, 4)."""

    apply: Callable[[Floats], Floats]
    metric: Floats  # 1 / the diagonal of D2'W D2, which frees a residual of units
    bound: Callable[[Floats], Floats]  # the spanning forests' bound on the error, from a residual
    proven: bool  # whether that covers all of S; if not, the residual must also reach rounding


@dataclass(frozen=True, slots=True, eq=False)
class Attempt:
    """The best iterate of each column, and its error: infinite where it is not good enough."""

    x: Floats
    error: Floats


def _dots(a: Floats, b: Floats, scale: Floats = _UNSCALED) -> Floats:
    out = np.empty(4)
    graph_kernels.dots(a, b, scale, out)
    return out


def iterate(
    system: System,
    precondition: Callable[[Floats], Floats],
    right: Floats,
    budget: int,
    patient: bool,
) -> Attempt:
    """Solve from zero. Unless `patient`, give up once the rate so far would overrun `budget` steps."""
    x, residual, direction = np.zeros_like(right), right.copy(), aligned(*right.shape)
    best, best_size, error = np.zeros_like(right), np.full(4, np.inf), np.full(4, np.inf)
    waited, done, energy = np.zeros(4), np.zeros(4, dtype=bool), np.zeros(4)
    steps: list[Floats] = []
    turns: list[Floats] = []
    for count in range(budget + 1):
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
            ready &= found <= TOLERANCE
            error[ready] = found[ready]
            if ready.any():
                graph_kernels.update(best, 1.0 - ready, x, 1.0 * ready)
        # Effects that are collinear in a way that we did not foresee leave rounding in the
        # residual that no step removes; going on would blow it up.
        stalled = (waited >= 3 + count // 10) | (energy <= 0)
        done |= np.isfinite(error) & (system.proven | (best_size <= _ROUNDING) | stalled)
        if done.all() or not np.isfinite(energy[~done]).all():
            break
        if count >= 4 and not patient:
            due = initial * (_ROUNDING * reciprocal(initial)) ** (count / budget)
            if (best_size > np.maximum(due, _ROUNDING))[~done].any():
                break
        turns.append(np.where(done, 0.0, energy * reciprocal(before)))
        graph_kernels.update(direction, turns[-1], corrected, 1.0 * ~done)
        moved = system.apply(direction)
        steps.append(energy * reciprocal(_dots(direction, moved)))
        graph_kernels.update(x, _ONES, direction, steps[-1])
        graph_kernels.update(residual, _ONES, moved, -steps[-1])
    return Attempt(best, np.where(done, error, np.inf))


def _least_eigenvalue(steps: list[Floats], turns: list[Floats], wanted: Floats) -> Floats:
    """The least Ritz value of each wanted column, from the Lanczos matrix that the steps imply."""
    from scipy.linalg import eigvalsh_tridiagonal

    result = np.ones(4)
    for lane in np.flatnonzero(wanted):
        inverse = reciprocal(np.array(steps)[:, lane])
        turn = np.array(turns)[1:, lane]
        diagonal = inverse + np.append(0.0, turn * inverse[:-1])
        result[lane] = eigvalsh_tridiagonal(
            diagonal, np.sqrt(turn) * inverse[:-1], select="i", select_range=(0, 0)
        )[0]
    return np.maximum(result, 1e-300)
