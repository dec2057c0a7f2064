"""Preconditioned conjugate gradients on four columns, stopped by the error in the answer."""

from __future__ import annotations

import math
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


def _dots(a: Floats, b: Floats, scale: Floats = _UNSCALED) -> list[float]:
    out = np.empty(4)
    graph_kernels.dots(a, b, scale, out)
    return out.tolist()


@dataclass(slots=True)
class _Lane:
    """One column's progress, in plain floats: NumPy on four numbers would take most of a step."""

    initial: float  # the size of the first residual
    best: float = math.inf  # the least size so far
    error: float = math.inf
    waited: int = 0  # steps since the size last fell
    done: bool = False


def iterate(
    system: System, precondition: Callable[[Floats], Floats], right: Floats, effort: Effort
) -> Attempt:
    """Solve from zero, giving up once the rate so far would overrun the steps allowed."""
    x, residual, direction = np.zeros_like(right), right.copy(), aligned(*right.shape)
    best, left = np.zeros_like(right), np.zeros_like(right)
    system.balance(residual)
    going = lanes = [_Lane(math.sqrt(own)) for own in _dots(residual, residual, system.metric)]
    energies, near = [0.0] * 4, TOLERANCE if system.proven else _STALLED
    steps: list[Floats] = []
    turns: list[Floats] = []
    for count in range(effort.steps + 1):
        if count and min(lane.best for lane in going) < 1e-6:
            system.balance(residual)
        sizes = [math.sqrt(own) for own in _dots(residual, residual, system.metric)]
        corrected = precondition(residual)
        before, energies = energies, _dots(residual, corrected)
        for lane, size in zip(lanes, sizes):
            better = not lane.done and size < lane.best
            lane.best, lane.waited = (size, 0) if better else (lane.best, lane.waited + 1)
        if any(wanted := [not lane.waited and lane.best <= near for lane in lanes]):
            ready, found = np.array(wanted), system.bound(residual)
            if not system.proven and count:
                found += np.sqrt(np.abs(energies) / _least_eigenvalue(steps, turns, ready))
            ready &= found <= effort.tolerance
            for j in np.flatnonzero(ready):
                lanes[j].error = float(found[j])
            graph_kernels.update(best, 1.0 - ready, x, 1.0 * ready)
            graph_kernels.update(left, 1.0 - ready, residual, 1.0 * ready)
        failing = False
        for lane, size, energy in zip(lanes, sizes, energies):
            lane.done |= lane.error <= TOLERANCE and (system.proven or lane.best <= _ROUNDING)
            # Effects that are collinear in a way that we did not foresee leave rounding in the
            # residual that no step removes; going on would blow it up.
            stalled = lane.waited >= 3 + count // 10 or not energy > 1e-100
            lane.done |= stalled and lane.error < math.inf
            if not lane.done:
                share = count / effort.steps
                due = max(lane.initial ** (1 - share) * _ROUNDING**share, _ROUNDING)
                failing |= not (energy > 1e-100 and size < 1e6)
                failing |= count >= effort.grace and lane.best > due
        going = [lane for lane in lanes if not lane.done]
        if failing or not going:
            break
        active = np.array([0.0 if lane.done else 1.0 for lane in lanes])
        turns.append(_ratios(energies, before) * active)
        graph_kernels.update(direction, turns[-1], corrected, active)
        moved = system.apply(direction)
        steps.append(_ratios(energies, _dots(direction, moved)))
        graph_kernels.update(x, _ONES, direction, steps[-1])
        graph_kernels.update(residual, _ONES, moved, -steps[-1])
    settles = effort.tolerance > TOLERANCE
    errors = [lane.error if lane.done or settles else math.inf for lane in lanes]
    return Attempt(best, left, np.array(errors), count)


def _ratios(tops: list[float], bottoms: list[float]) -> Floats:
    return np.array([top / bottom if bottom > 0 else 0.0 for top, bottom in zip(tops, bottoms)])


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
