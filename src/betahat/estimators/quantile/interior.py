"""The Frisch-Newton interior point method (Portnoy and Koenker 1997): 10 steps at any width."""

from __future__ import annotations

import numpy as np

from betahat.estimators.quantile.rows import Rows, ranked
from betahat.numerics.arrays import Floats

_MOST_STEPS = 40


def interior(rows: Rows, pull: Floats) -> Floats:
    """Coefficients near those that minimise sum cost |y - x'b| / 2 - pull'b; no worse than zeros.

    Mehrotra's predictor and corrector, on the dual: maximise y'a where X'a = X'cost / 2 - pull and
    a + s = cost, with a and s positive. The residual is w - z, with w and z positive.
    """
    x, cost, coef = rows.x, rows.cost, np.zeros(rows.x.width)
    sizes = abs(rows.y) / rows.reach
    typical = len(rows) and (ranked(sizes, len(rows) // 2) or float(sizes.mean()))
    if not typical:
        return coef
    # Only the sign of a distant residual matters, and its size would slow every step.
    y = np.copysign(np.minimum(sizes / typical, 1e4) * rows.reach, rows.y)
    target, pushes = rows.total / 2 - pull, cost * rows.reach
    # A slight penalty on b'b gives a minimiser even to rows that are too few to hold the pull.
    ridge, enough = 1e-5 * ranked(pushes, len(y) // 2), 1e-7 * rows.push

    # One array holds a, s, z and w, so that a step takes few calls. They start on the central path.
    state, change = np.empty((2, 4, len(y)))
    primal, dual, slack = state[:2], state[2:], 0.3 * rows.reach
    dual[:] = (np.hypot(y, 2 * slack) + np.array([-y, y])) / 2 + slack
    primal[:] = cost * slack / dual
    for _ in range(_MOST_STEPS):
        gap = np.vdot(primal, dual)
        if not gap > enough:
            break
        ratios = dual / primal
        weight = 1 / (ratios[0] + ratios[1])
        solve, unmet = x.solver(weight, ridge), x.total(primal[0]) - target - ridge * coef
        aims = -dual  # the changes in a z and s w that are aimed at, over a and s
        for corrector in (False, True):
            wanted = aims[0] - aims[1]
            step = solve(x.total(weight * wanted) + unmet)
            np.multiply(weight, wanted - x.fitted(step), change[0])
            np.negative(change[0], change[1])
            np.subtract(aims, ratios * change[:2], change[2:])
            falls = (change / state).reshape(2, -1).min(axis=1).tolist()
            first, second = (0.9995 / max(0.9995, -fall) for fall in falls)
            if not corrector:
                reached = np.vdot(primal + first * change[:2], dual + second * change[2:])
                centre = gap * (reached / gap) ** 3 / (2 * len(y))
                aims += (centre - change[:2] * change[2:]) / primal
        primal += first * change[:2]
        dual += second * change[2:]
        coef += second * step

    gain = cost.dot(abs(y) - abs(y - x.fitted(coef))) / 2 + pull.dot(coef)
    return typical * coef if gain > 0 else np.zeros(x.width)
