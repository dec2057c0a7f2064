"""The contour plot of what confounders of each strength would do to a coefficient."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from betahat.anatomy.confounding import Exposure
from betahat.anatomy.wording import brief, figure, percent
from betahat.report.colours import BLUE, INK, RULE, VERMILION
from betahat.report.plots import style

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def contour_plot(
    ax: Axes,
    exposure: Exposure,
    names: tuple[str, str],
    bounds: Mapping[str, tuple[float, float]],
    threshold: float,
    of_t: bool,
) -> None:
    """Contours of the adjusted estimate, or of its t statistic, with `threshold` marked.

    `names` are the term's and the outcome's; `bounds` are confounders to mark, by label.
    """

    def surface(with_term: np.ndarray | float, with_outcome: np.ndarray | float) -> np.ndarray:
        estimate = exposure.adjusted(with_term, with_outcome)
        with np.errstate(divide="ignore"):
            return estimate / exposure.adjusted_se(with_term, with_outcome) if of_t else estimate

    marked = {label: place for label, place in bounds.items() if np.isfinite(place).all()}
    shares = [exposure.robustness(1.0), *(share for place in marked.values() for share in place)]
    reach = float(np.clip(1.35 * max(shares), 1e-4, 0.999))
    grid = reach * np.linspace(0, 1, 120) ** 2  # the contours bend hardest near the axes
    heights = surface(grid[None, :], grid[:, None])
    even = surface(*np.meshgrid(*[np.linspace(0, reach, 40)] * 2))
    lines = ax.contour(
        grid, grid, heights, _levels(even, threshold), colors=RULE, linestyles="-", linewidths=1
    )
    ax.clabel(lines, fmt=brief, fontsize=8, colors=INK)
    if heights.min() < threshold < heights.max():
        edge = ax.contour(grid, grid, heights, [threshold], colors=VERMILION, linestyles="--")
        ax.clabel(edge, fmt=lambda value: brief(value, 3), fontsize=9)
    places = {"as fitted": (0.0, 0.0), **marked}
    for at, (label, place) in enumerate(places.items()):
        text = style.plain(f"{style.short(label, 24)}: {figure(float(surface(*place)))}")
        look = style.series(at)
        look["color"] = BLUE if at else INK
        ax.plot(*place, linestyle="none", markersize=6, clip_on=False, label=text, zorder=5, **look)
    if marked:
        style.legend_below(ax, 2)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(lambda share, _: f"{100 * share:.4g}%")
    ax.grid(False)
    term, outcome = (style.short(name, 20) for name in names)
    lost = "the test no longer rejects" if of_t else f"the estimate passes {brief(threshold, 3)}"
    style.label(
        ax,
        f"{'t' if of_t else 'Slope'} of {term}, given a confounder",
        f"Its partial R² with {term}",
        f"Its partial R² with {outcome}",
        f"Past the dashes, {lost}\n"
        f"Robustness value: {percent(exposure.robustness(1.0))} to reach 0",
    )


def _levels(heights: np.ndarray, threshold: float) -> list[float]:
    from matplotlib.ticker import MaxNLocator

    low, high = np.quantile(heights, [0.03, 1])
    levels = MaxNLocator(8).tick_values(low, high)
    # A contour near the fitted value would hug the axes, and one near the threshold would hide it.
    avoided = np.array([threshold, heights[0, 0]])
    return [level for level in levels if np.abs(level - avoided).min() > (high - low) / 20]
