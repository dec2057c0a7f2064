"""Figures in betahat's style, at a size that reads on a slide and on paper."""

from __future__ import annotations

from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes

import betahat as bh
from betahat.report.colours import INK, MUTED
from betahat.report.plots import style

WIDTH = 8.0  # inches

# No background, so that a figure takes the colour of the slide or the paper.
matplotlib.rcParams.update({"figure.facecolor": "none", "axes.facecolor": "none"})


def panels(columns: int = 1, height: float = 2.8, **shared: Any) -> list[Axes]:
    """A row of panels. The notebook shows the figure when the cell ends."""
    return style.panels(1, columns, (WIDTH if columns > 1 else 6.4, height), **shared)[1]


def blank(x: tuple[float, float], y: tuple[float, float]) -> Axes:
    """A panel for a drawing: no axes, and one scale in both directions."""
    (ax,) = panels()
    ax.set(xlim=x, ylim=y, aspect="equal")
    ax.set_axis_off()
    return ax


def arrow(ax: Axes, start: Any, end: Any, colour: str = INK, bend: float = 0.0) -> None:
    """An arrow from one point of a drawing to another."""
    look = {"arrowstyle": "-|>", "color": colour, "linewidth": 1.8, "shrinkA": 0, "shrinkB": 0}
    ax.annotate("", end, start, arrowprops={**look, "connectionstyle": f"arc3,rad={bend}"})


def write(ax: Axes, at: Any, text: str, colour: str = INK, size: float = 13) -> None:
    """A label, centred on a point; it may hold mathematics."""
    ax.text(*at, text, color=colour, fontsize=size, ha="center", va="center")


def dots(ax: Axes, x: Any, y: Any, jitter: float = 0.0) -> None:
    """The data, in grey; `jitter` spreads whole-number values of x apart."""
    shift = np.random.default_rng(0).uniform(-jitter, jitter, len(x))
    ax.plot(x + shift, y, ".", color=MUTED, alpha=0.45, markersize=6, markeredgewidth=0)


def straight(ax: Axes, coef: Any, ends: Any, **look: Any) -> None:
    """The line with this intercept and slope, between two values of x."""
    intercept, slope = coef
    ax.plot(ends, intercept + slope * np.asarray(ends), **look)


def lab_picture(result: bh.lab.Result) -> None:
    """An experiment's own picture, made low enough to share a slide with its table."""
    result.plot().set_size_inches(WIDTH, 2.3)
