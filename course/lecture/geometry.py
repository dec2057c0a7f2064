"""The pictures of deck 3."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.patches import Arc, Polygon

from betahat.report.colours import BLUE, FAINT, INK, MUTED, RULE, VERMILION
from betahat.report.plots import style
from lecture.canvas import arrow, blank, dots, panels, straight, write


def projection() -> None:
    """The outcome, its foot in the column space, and the perpendicular between them."""
    ax = blank((0, 10), (0, 4.4))
    corners = [(0.1, 0.1), (7.6, 0.1), (9.9, 2.3), (2.4, 2.3)]
    ax.add_patch(Polygon(corners, facecolor=FAINT, edgecolor=RULE))
    origin, foot, top, other = (1.6, 0.7), (5.8, 1.3), (5.8, 4.1), (7.7, 1.5)
    for tip, name, at in (((4.2, 0.4), 1, (4.55, 0.4)), ((2.95, 2.0), 2, (2.5, 2.0))):
        arrow(ax, origin, tip, MUTED)
        write(ax, at, rf"$\mathbf{{X}}_{name}$", MUTED)
    arrow(ax, origin, top)
    arrow(ax, origin, foot, BLUE)
    arrow(ax, foot, top, VERMILION)
    ax.plot([5.5, 5.5, 5.8], [1.257, 1.557, 1.6], color=MUTED, linewidth=1)
    ax.plot(*zip(top, other, foot), ":", color=MUTED)
    ax.plot(*other, "o", color=MUTED, markersize=4)
    write(ax, (1.35, 0.6), "$0$", MUTED)
    write(ax, (5.35, 4.15), r"$\mathbf{Y}$")
    write(ax, (5.9, 0.9), r"$\hat{\mathbf{Y}} = \mathbf{X}\hat\beta$", BLUE)
    write(ax, (6.1, 2.6), r"$\hat{\mathbf{U}}$", VERMILION)
    write(ax, (8.15, 1.55), r"$\mathbf{X}b$", MUTED)
    write(ax, (7.2, 0.4), r"$\mathrm{col}(\mathbf{X})$", MUTED, 12)


def leverage(fit: Any, data: pd.DataFrame) -> None:
    """Each worker's leverage, against education."""
    (ax,) = panels()
    dots(ax, data["educ"], fit.leverage, jitter=0.18)
    ax.axhline(len(fit.coef) / fit.nobs, color=VERMILION, label="The mean, k/n")
    ax.set(ylim=(0, None), xticks=range(0, 19, 2))
    style.label(ax, "Unusual regressors give high leverage", "years of education", "leverage")
    style.legend(ax)


def triangle(fit: Any) -> None:
    """The right triangle of the three sums of squares, to scale."""
    base, height = np.sqrt([fit.ss_model / fit.ss_total, fit.ss_resid / fit.ss_total])
    ax = blank((-0.55, base + 0.7), (-0.14, height + 0.03))
    arrow(ax, (0, 0), (base, height))
    arrow(ax, (0, 0), (base, 0), BLUE)
    arrow(ax, (base, 0), (base, height), VERMILION)
    ax.plot([base - 0.06, base - 0.06, base], [0, 0.06, 0.06], color=MUTED, linewidth=1)
    ax.add_patch(Arc((0, 0), 0.24, 0.24, theta2=np.degrees(np.arctan2(height, base)), color=MUTED))
    write(ax, (0.17, 0.07), r"$\theta$")
    write(ax, (base / 2 - 0.26, height / 2 + 0.04), r"total: $\mathbf{Y} - \bar{\mathbf{Y}}$", INK)
    write(ax, (base / 2, -0.08), r"model: $\hat{\mathbf{Y}} - \bar{\mathbf{Y}}$", BLUE)
    write(ax, (base + 0.23, height / 2), r"residual: $\hat{\mathbf{U}}$", VERMILION)


def partial_regression(anatomy: Any) -> None:
    """What is left of the log wage, against what is left of education."""
    (ax,) = panels(height=3.0)
    x = anatomy.x_resid
    dots(ax, x, anatomy.y_resid)
    straight(ax, (0, anatomy.slope), [x.min(), x.max()], color=BLUE, linewidth=2)
    style.label(ax, x="education, net of the other regressors", y="log wage, net of them")
