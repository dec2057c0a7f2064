"""The absorbed effects' values, labelled as the user knows them."""

from __future__ import annotations

import numpy as np
import pandas as pd

from betahat.inference.predict import fitted_effects
from betahat.moments.estimate import Estimate


def fixef(estimate: Estimate) -> dict[str, pd.Series]:
    """A Series for each effect and each varying slope."""
    sample, values = estimate.problem.sample, fitted_effects(estimate)
    found = {}
    for e, effect in enumerate(sample.effects):
        levels = sample.levels(effect.name)
        order = np.asarray(levels.argsort())
        found[effect.name] = pd.Series(values.intercepts[e][order], levels[order], name=effect.name)
        for node, slopes in zip(effect.slopes, values.slopes[e]):
            name = f"{effect.name}[{node.text}]"
            found[name] = pd.Series(slopes[order], levels[order], name=name)
    return found
