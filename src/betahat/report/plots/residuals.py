"""The residual panel: four views, each of one thing that can go wrong."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from betahat.anatomy.clouds import Cloud
from betahat.anatomy.residuals import Residuals
from betahat.report.colours import INK, MUTED, VERMILION
from betahat.report.plots import style
from betahat.report.plots.scatter import points

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The views that mean something for each estimator.
VIEWS = {
    "ols": ("fitted", "spread", "normal", "leverage"),
    "gls": ("fitted", "spread", "normal", "leverage"),
    "iv": ("fitted", "spread", "normal"),
    "quantile": ("fitted", "spread"),
}


def draw(ax: Axes, kind: str, found: Residuals) -> None:
    """One of the views: `fitted`, `spread`, `normal` or `leverage`."""
    if kind == "fitted":
        style.reference(ax, y=0)
        note = _with_means(ax, found.by_fitted, "A bend points to a missing term")
        style.label(ax, "Is the fit straight?", "Fitted value", "Residual", note)
    elif kind == "spread":
        note = _with_means(ax, found.spread, "A slope points to heteroskedasticity")
        style.label(ax, "Is the spread constant?", "Fitted value", "|Residual| / s", note)
    elif kind == "normal":
        expected, seen = found.normal
        points(ax, expected, seen)
        ax.axline((0, float(np.median(seen))), slope=1, color=VERMILION, linewidth=1.4)
        note = "Normal errors would follow the line"
        style.label(ax, "Are the errors normal?", "Normal quantile", "Residual / s", note)
    else:
        _leverage(ax, found)


def _with_means(ax: Axes, cloud: Cloud, hint: str) -> str:
    points(ax, cloud.x, cloud.y, cloud.weights)
    if cloud.means is None:
        return hint
    ax.plot(*cloud.means, "o-", color=VERMILION, linewidth=1.4, markersize=3.5)
    drawn = f"; dots: {len(cloud.x):,} of {cloud.rows:,} rows" * (len(cloud.x) < cloud.rows)
    return f"{hint}\nLine: means by bin{drawn}"


def _leverage(ax: Axes, found: Residuals) -> None:
    rows = found.influence
    assert rows is not None
    style.reference(ax, y=0)
    points(ax, rows.leverage, rows.standardised)
    ax.margins(0.1)
    ax.set_xlim(left=max(ax.get_xlim()[0], 0))
    limits = ax.get_xlim(), ax.get_ylim()
    leverage = np.linspace(1e-3, 1, 200) * min(limits[0][1], 0.999)
    edge = np.sqrt(0.5 * rows.parameters * (1 - leverage) / leverage)
    for sign in (1, -1):
        ax.plot(leverage, sign * edge, "--", color=MUTED, linewidth=0.9)
    ax.set(xlim=limits[0], ylim=limits[1])
    ax.locator_params(axis="x", nbins=5)
    # Each label takes its own side, since influential rows often lie together.
    sides = [((4, 3), "left"), ((4, -9), "left"), ((-5, -3), "right")]
    for at, (offset, ha) in zip(np.argsort(-rows.cooks), sides):
        place = rows.leverage[at], rows.standardised[at]
        ax.plot(*place, "o", color=VERMILION, markersize=5)
        name = style.plain(style.short(rows.labels[at], 18))
        ax.annotate(
            name, place, xytext=offset, textcoords="offset points", ha=ha, fontsize=8, color=INK
        )
    note = "Labelled: the largest Cook's distances"
    note += "\nDashes: a distance of 0.5" * bool(edge.min() < max(map(abs, limits[1])))
    style.label(ax, "Do a few rows drive the fit?", "Leverage", "Standardised residual", note)
