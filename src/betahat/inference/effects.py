"""The absorbed effects' values, labelled as the user knows them."""

from __future__ import annotations

import numpy as np
import pandas as pd

from betahat.absorb.values import Normalised
from betahat.errors import listing, warn
from betahat.inference.predict import fitted_effects
from betahat.moments.estimate import Estimate
from betahat.numerics.arrays import Positions

_NOT_UNIQUE = (
    "The effects are also collinear in another way (as age, year and cohort are, or a trend for "
    "each unit and year effects), so these values are one solution of many. Their sums on the "
    "sample's rows, and the coefficients, are the same for all."
)


class FixedEffects(dict[str, pd.Series]):
    """What `fixef()` returns: a dict with a Series by level for each effect and varying slope.

    Attributes:
        components: For each effect, a Series that numbers each level's connected component. Only
            values with the same number can be compared.
        normalisation: Which values were set to zero, in words.
        unique: Whether that settles every value.
    """

    components: dict[str, pd.Series]
    normalisation: str
    unique: bool

    def __repr__(self) -> str:
        lines = [
            f"{name}: {len(values):,} levels, from {values.min():.4g} to {values.max():.4g}"
            for name, values in self.items()
        ]
        return "\n".join([*lines, self.normalisation])


def fixef(estimate: Estimate) -> FixedEffects:
    """A Series for each effect and each varying slope, in the order of the levels."""
    sample, fitted = estimate.problem.sample, fitted_effects(estimate)
    levels = [sample.levels(effect.name) for effect in sample.effects]
    orders = [_sorting(own) for own in levels]
    values, found = fitted.normalised(orders), FixedEffects()
    found.components = {}
    for e, (effect, order) in enumerate(zip(sample.effects, orders)):
        index = levels[e][order]
        names = [effect.name, *(f"{effect.name}[{node.text}]" for node in effect.slopes)]
        for name, column in zip(names, [values.intercepts[e], *values.slopes[e]]):
            found[name] = pd.Series(column[order], index, name=name)
        found.components[effect.name] = pd.Series(
            values.components[e][order], index, name="component"
        )
    found.normalisation = _normalisation([effect.name for effect in sample.effects], values)
    found.unique = values.unique
    if not values.unique:
        warn(f"fixef() of {listing(found)}: {_NOT_UNIQUE}")
    return found


def _sorting(levels: pd.Index) -> Positions:
    try:
        return np.asarray(levels.argsort())
    except TypeError:  # numbers mixed with text have no order
        return np.arange(len(levels))


def _normalisation(names: list[str], values: Normalised) -> str:
    sentences = [f"{names[0]} includes the constant."]
    for name, partner, labels in zip(names, values.partners, values.components):
        if partner is None:
            continue
        if count := int(labels.max()):
            sentences.append(
                f"{name} is 0 at its first level in each of the {count + 1:,} components that it "
                f"forms with {names[partner]}; values in different components cannot be compared."
            )
        else:
            sentences.append(f"{name} is 0 at its first level.")
    return " ".join(sentences if values.unique else [*sentences, _NOT_UNIQUE])
