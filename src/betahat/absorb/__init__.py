"""Fixed effects: singletons, rank, the solver, leverage and the effects' own values.

Everything here works on integer codes, weights and tables of sums by level, never on the model's
columns, so the same solver serves data in memory, in files and on Dask.
"""

from betahat.absorb.absorber import Absorber, Solution
from betahat.absorb.effects import Effect
from betahat.absorb.links import find_singletons, is_nested
from betahat.absorb.values import EffectValues, effect_values

__all__ = [
    "Absorber",
    "Effect",
    "EffectValues",
    "Solution",
    "effect_values",
    "find_singletons",
    "is_nested",
]
