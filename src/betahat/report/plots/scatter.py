"""Points with a line through them: the partial-regression plot and the fitted curve."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from betahat.anatomy.clouds import Cloud
from betahat.anatomy.curves import Curve
from betahat.anatomy.partial import Partial
from betahat.anatomy.wording import figure
from betahat.numerics.arrays import Floats
from betahat.report.colours import BLUE, INK, MUTED, VERMILION
from betahat.report.plots import style

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def points(
    ax: Axes, x: Floats, y: Floats, weights: Floats | None = None, faint: bool = False
) -> None:
    """Rows as dots, whose areas follow their weights and which fade as they grow many."""
    many = len(x)
    shares = 1.0 if weights is None else np.clip(weights / weights.mean(), 0.15, 12)
    area = shares * np.interp(many, [30, 500, 2000], [26, 13, 7])
    ax.scatter(
        x,
        y,
        s=area,
        color=MUTED if faint else BLUE,
        alpha=float(np.interp(many, [30, 500, 2000], [0.8, 0.45, 0.3])) * (0.6 if faint else 1),
        linewidths=0,
        rasterized=many > 150,  # keeps an SVG or a PDF small
    )


def draw_cloud(ax: Axes, cloud: Cloud) -> None:
    """A cloud's points; if it is binned, faintly and behind the means."""
    points(ax, cloud.x, cloud.y, cloud.weights, faint=cloud.means is not None)
    if cloud.means is not None:
        ax.plot(*cloud.means, "o", color=BLUE, markersize=6, markeredgecolor="white", zorder=4)


def describe_cloud(cloud: Cloud) -> str:
    """What the dots are, where they are not just the rows."""
    if cloud.means is None:
        drawn = len(cloud.x)
        return f"{drawn:,} of {cloud.rows:,} rows, chosen at random" * (drawn < cloud.rows)
    return f"Blue dots: means of all {cloud.rows:,} rows in {cloud.means.shape[1]} bins"


def anatomy_plot(ax: Axes, cloud: Cloud, partial: Partial, se: float, margin: float) -> None:
    """The partial-regression plot of one coefficient."""
    net = ", net of the rest" if partial.others else ", centred" * partial.centred
    across, up = style.short(partial.regressor, 28) + net, style.short(partial.outcome, 20) + net
    note = f"Slope {figure(partial.slope)}, standard error {figure(se)}"
    title = f"Anatomy of {style.short(partial.term, 26)}"
    partial_plot(ax, cloud, partial.slope, margin, (title, across, up, note))


def partial_plot(
    ax: Axes, cloud: Cloud, slope: float, margin: float, labels: tuple[str, str, str, str]
) -> None:
    """A line through the origin, with the fan of slopes within `margin` of it.

    `labels` are the title, the two axes and a note.
    """
    style.reference(ax, x=0, y=0)
    draw_cloud(ax, cloud)
    seen = cloud.x if cloud.means is None else np.append(cloud.x, cloud.means[0])
    x = np.array([min(seen.min(), 0), 0, max(seen.max(), 0)])
    ax.plot(x, slope * x, color=VERMILION, linewidth=1.8, zorder=3)
    if np.isfinite(margin):
        fan = (slope - margin) * x, (slope + margin) * x
        ax.fill_between(x, *fan, color=VERMILION, alpha=style.BAND, linewidth=0)
    _frame_means(ax, cloud, lambda at: slope * at)
    title, across, up, note = labels
    style.label(ax, title, across, up, "\n".join(filter(None, [note, describe_cloud(cloud)])))


def _frame_means(ax: Axes, cloud: Cloud, line: Callable[[Floats], Floats]) -> None:
    """Look closely at the bins: beside the whole scatter, a weak slope would seem flat."""
    if cloud.means is None or cloud.means.shape[1] < 10:
        return
    x, y = cloud.means
    heights = np.append(y, line(x))
    if np.ptp(heights) > 0:
        ax.set_xlim(x.min() - 0.15 * np.ptp(x), x.max() + 0.15 * np.ptp(x))
        ax.set_ylim(heights.min() - 0.6 * np.ptp(heights), heights.max() + 0.6 * np.ptp(heights))


def fit_plot(
    ax: Axes, curve: Curve, outcome: str, level: float, critical: float, sigma: float | None
) -> None:
    """The curve with its confidence band and, given `sigma`, its band for one new outcome."""
    draw_cloud(ax, curve.cloud)
    x, y, share = curve.grid, curve.fitted, f"{100 * level:g}%"
    ax.plot(x, y, color=VERMILION, linewidth=1.8, zorder=3, label="fit")
    if np.isfinite(half := critical * curve.se).all():
        band = {"color": VERMILION, "alpha": 1.3 * style.BAND, "linewidth": 0}
        ax.fill_between(x, y - half, y + half, label=f"{share} confidence", **band)  # type: ignore[arg-type]
    if sigma is not None and np.isfinite(wide := critical * np.hypot(curve.se, sigma)).all():
        for sign, label in ((1, f"{share} prediction"), (-1, None)):
            ax.plot(x, y + sign * wide, "--", color=INK, linewidth=0.9, label=label)
    if sigma is None:
        _frame_means(ax, curve.cloud, lambda at: np.interp(at, x, y))
    style.legend_below(ax, 3)
    across, up = style.short(curve.name, 30), style.short(outcome, 30)
    notes = ["Line and points have the other terms at their means" * curve.adjusted]
    note = "\n".join(filter(None, [*notes, describe_cloud(curve.cloud)]))
    title = f"{style.short(up, 20)} by {style.short(across, 20)}"
    style.label(ax, title, across, up + ", adjusted" * curve.adjusted, note)
