"""Dummies among the regressors that each lie within one cluster, such as a panel's C(unit).

Such a dummy is a null vector of its cluster's residual maker, so CR2 and CR3 give it no score. It
is then the same as an absorbed effect, and only the regressors net of it need adjusting.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from betahat.absorb import Absorber, Effect, is_nested
from betahat.moments.estimate import Estimate
from betahat.numerics.arrays import Codes, Floats, Mask, Positions
from betahat.numerics.block import Block, Coded
from betahat.variance.grams import sums_cheaply
from betahat.variance.grouping import nested_effects

FEW_DUMMIES = 12  # up to this many are cheaper left as they are
_EARLY_ROWS = 256
_ROUNDING = 1e-9  # of a column's coordinates, relative to its size


@dataclass(frozen=True, slots=True, eq=False)
class Remainder:
    """The k' directions of an estimate that need adjusting, and the effects that they are net of.

    Effects that are nested in the clusters may be left out of `absorber`, unless there are weights.
    """

    turn: Floats  # (k, k'), orthonormal columns in the coordinates of a covariance's core
    absorber: Absorber | None


def remainder(estimate: Estimate, name: str, weighted: bool) -> Remainder:
    """What is left of `estimate` beside the factors that are nested in the clusters `name`."""
    problem, sample, k = estimate.problem, estimate.problem.sample, len(estimate.coef)
    absorber = None if problem.effects is None else problem.effects.absorber
    if k <= FEW_DUMMIES or (
        sample.source.streamed and sums_cheaply(problem, estimate.directions, sample.size(name))
    ):  # a stream's codes are not loaded where sums will do
        return Remainder(np.eye(k), absorber)
    # Net of an effect that crosses the clusters, a dummy no longer lies within one.
    if absorber and not all(nested_effects(absorber, sample.codes(name))):
        return Remainder(np.eye(k), absorber)
    coordinates, spanned = _coordinates(estimate)
    effects = [] if absorber is None else list(absorber.effects)
    enclosed = np.zeros(len(spanned), bool)
    has_constant = absorber is not None or (sample.design.has_intercept and spanned[0])
    for span, coded in _nested_factors(estimate, name, spanned):
        numbers = np.cumsum(np.bincount(coded.codes + 1) > 0, dtype=np.int32) - 1
        codes, size = numbers.take(coded.codes + 1), int(numbers[-1]) + 1
        if coded.values is None and (has_constant or coded.codes.min() >= 0):
            effects.append(Effect(name, codes, size))
            enclosed[0] |= absorber is None and has_constant  # with it, the reference level
        elif coded.values is not None and any(is_nested(e.codes, e.size, codes) for e in effects):
            # An effect with slopes brings its dummies, so it replaces one that has only those.
            effects = [e for e in effects if e.slopes or not _same(e, codes, size)]
            effects.append(Effect(name, codes, size, (coded.values * (coded.codes >= 0),)))
        else:
            continue
        enclosed[span] = True
    if not enclosed.any():
        return Remainder(np.eye(k), absorber)
    # The other coefficients' gradients are at right angles to the dummies that were kept.
    turn = np.linalg.qr(estimate.lift[~enclosed[estimate.columns]].T)[0]
    enclosed[estimate.columns] = False
    if enclosed.any() and turn.size:  # a dropped dummy has left its direction to other terms
        left, values, _ = np.linalg.svd(turn.T @ coordinates[:, enclosed])
        turn = turn @ left[:, np.count_nonzero(values > _ROUNDING) :]
    return Remainder(turn, Absorber(effects, sample.weights()) if weighted else None)


def _coordinates(estimate: Estimate) -> tuple[Floats, Mask]:
    """(k, m): each column over its gross norm, in the regressors' basis; whether that is all."""
    problem = estimate.problem
    triangle = problem.factor.triangle
    sizes = np.square(triangle).sum(axis=0)
    gross = sizes if problem.effects is None else np.maximum(sizes, problem.effects.gross)
    gross = np.where(gross > 0, gross, 1.0)
    coordinates = (triangle @ estimate.directions).T @ triangle / np.sqrt(gross)
    return coordinates, sizes / gross - np.square(coordinates).sum(axis=0) < _ROUNDING


def _nested_factors(estimate: Estimate, name: str, spanned: Mask) -> list[tuple[Positions, Coded]]:
    """The columns and the rows' codes of wide factors whose levels each lie in one cluster."""
    sample = estimate.problem.sample
    early, found, start = sample.head(_EARLY_ROWS), [], 0
    for at, piece in enumerate(early.pieces):
        span = np.arange(start, start + (piece.size if isinstance(piece, Coded) else 1))
        start += len(span)
        if not isinstance(piece, Coded) or piece.size <= FEW_DUMMIES or not spanned[span].all():
            continue
        if name in early.ids and not is_nested(piece.codes + 1, piece.size + 1, early.ids[name]):
            continue

        def read(block: Block, at: int = at) -> Floats:
            own = block.pieces[at]
            assert isinstance(own, Coded)
            return np.stack([own.codes] if own.values is None else [own.codes, own.values])

        codes, *values = sample.collect(read)
        codes = codes.astype(np.int32, copy=False)
        if is_nested(codes + 1, piece.size + 1, sample.codes(name)):
            found.append((span, Coded(codes, piece.size, *values)))
    return sorted(found, key=lambda pair: pair[1].values is not None)


def _same(effect: Effect, codes: Codes, size: int) -> bool:
    return effect.size == size and is_nested(effect.codes, size, codes)
