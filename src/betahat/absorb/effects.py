"""An absorbed effect, and its parts: the sets of dummies or slopes, made orthogonal by level."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from betahat.numerics.arrays import Codes, Floats

EPS = float(np.finfo(np.float64).eps)

# Below this many rows NumPy finishes long before numba has loaded.
KERNEL_ROWS = 50_000

# A slope variable that varies within a level by less than this share of its size is constant.
FLAT = 64 * EPS


@dataclass(frozen=True, slots=True, eq=False)
class Effect:
    """One absorbed effect: a dummy per level, and a slope per level for each of `slopes`.

    `codes` (n,) lie in 0..size-1, and every level is present. Each slope variable is (n,).
    """

    name: str
    codes: Codes
    size: int
    slopes: tuple[Floats, ...] = ()


@dataclass(frozen=True, slots=True, eq=False)
class Part:
    """One column per level: `values` on the level's rows (ones if None), and zero elsewhere.

    The parts of one effect are orthogonal. A slope's `values` are its variable less
    `loadings[j][codes]` times the values of the effect's part j, for each earlier part.
    """

    codes: Codes
    values: Floats | None
    squares: Floats  # (size,) weighted sums of squared values; 0 where there is nothing to fit
    loadings: tuple[Floats, ...] = ()

    @property
    def size(self) -> int:
        return len(self.squares)


def reciprocal(values: Floats) -> Floats:
    """1 / values, and 0 where a value is not positive."""
    return np.divide(1.0, values, out=np.zeros_like(values), where=values > 0)


def level_sums(codes: Codes, size: int, *factors: Floats | None) -> Floats:
    """By level, the sum of the product of up to three factors, of which None stands for ones."""
    given = [factor for factor in factors if factor is not None]
    product = np.prod(given, axis=0) if given else None
    return np.bincount(codes, product, size).astype(np.float64, copy=False)


def split(effect: Effect, weights: Floats | None) -> list[Part]:
    """The effect's dummies, then each of its slopes net of the parts before it."""
    codes, size = effect.codes, effect.size
    parts = [Part(codes, None, level_sums(codes, size, weights))]
    for variable in effect.slopes:
        values = np.array(variable, dtype=np.float64)
        loadings = [np.zeros(size) for _ in parts]
        # The second round removes what rounding left of a large mean, such as a date's.
        for _ in range(2):
            for part, loading in zip(parts, loadings):
                step = level_sums(codes, size, weights, values, part.values)
                step *= reciprocal(part.squares)
                values -= step[codes] if part.values is None else step[codes] * part.values
                loading += step
        squares = level_sums(codes, size, weights, values, values)
        removed = sum(loading**2 * part.squares for part, loading in zip(parts, loadings))
        flat = squares <= FLAT**2 * removed
        if flat.any():
            squares[flat] = 0.0
            values[flat[codes]] = 0.0
        parts.append(Part(codes, values, squares, tuple(loadings)))
    return parts
