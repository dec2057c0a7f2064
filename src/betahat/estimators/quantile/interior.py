"""A start for the simplex method when there are many columns.

The count of pivots grows with the columns, while the Frisch-Newton interior point method (Portnoy
and Koenker 1997) takes some 15 steps at any width. Nothing is proved here, so a step that fails
just ends the search.
"""

from __future__ import annotations

import numpy as np

from betahat.estimators.quantile.rows import Rows
from betahat.numerics.arrays import Floats

MOST_STEPS = 40


def approach(rows: Rows, pull: Floats, start: Floats) -> Floats:
    """Coefficients near those that minimise sum cost |y - x'b| / 2 - pull'b; no worse than `start`.

    Mehrotra's predictor and corrector, on the dual: maximise y'a where X'a = X'cost / 2 - pull and
    a + s = cost, with a and s positive. The residual is w - z, with w and z positive.
    """
    from scipy.linalg import cho_factor, cho_solve

    x, cost = rows.x, rows.cost
    resid = rows.y - x.fitted(start)
    typical = float(np.median(np.abs(resid)) or np.abs(resid).mean())
    if not typical:
        return start
    # Only the sign of a distant residual matters, and its size would slow every step.
    y = np.clip(resid / typical, -1e4, 1e4)
    total = x.total(cost)
    target = total / 2 - pull
    a = cost * np.clip(target @ total / (total @ total or 1.0), 1e-6, 1 - 1e-6)
    s, w, z = cost - a, np.maximum(y, 0) + 0.1, np.maximum(-y, 0) + 0.1
    coef = np.zeros(x.width)

    for _ in range(MOST_STEPS):
        gap = a @ z + s @ w
        if not gap > 1e-9 * cost.sum():
            break
        za, ws = z / a, w / s
        weight = 1 / (za + ws)
        gram = x.gram(weight)
        gram[np.diag_indices_from(gram)] += 1e-13 * gram.diagonal().max()
        try:
            factor = cho_factor(gram, overwrite_a=True)
        except (np.linalg.LinAlgError, ValueError):
            break
        unmet = x.total(a) - target
        aim_z = aim_w = np.zeros(1)  # the products a z and s w that are aimed at, over a and s
        for corrector in (False, True):
            wanted = w - z + aim_z - aim_w
            step = cho_solve(factor, x.total(weight * wanted) + unmet, check_finite=False)
            da = weight * (wanted - x.fitted(step))
            dz, dw = aim_z - z - za * da, aim_w - w + ws * da
            primal = 0.9995 / max(0.9995, -(da / a).min(), (da / s).max())
            dual = 0.9995 / max(0.9995, -(dz / z).min(), -(dw / w).min())
            moved = (a + primal * da, s - primal * da, z + dual * dz, w + dual * dw)
            if not corrector:
                reached = moved[0] @ moved[2] + moved[1] @ moved[3]
                centre = gap * (reached / gap) ** 3 / (2 * len(y))
                aim_z, aim_w = (centre - da * dz) / a, (centre + da * dw) / s
        a, s, z, w = moved
        coef += dual * step

    gain = cost @ (np.abs(y) - np.abs(y - x.fitted(coef))) / 2 + pull @ coef
    return start + typical * coef if gain > 0 else start
