"""Estimates with their intervals: coefficients, an event study, and a decomposition."""

from __future__ import annotations

import numbers
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from betahat.anatomy.events import Events
from betahat.anatomy.wording import chance, figure
from betahat.inference.results import Test
from betahat.report.colours import BLUE, MUTED, VERMILION
from betahat.report.plots import style

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def list_size(terms: int, fits: int = 1) -> tuple[float, float]:
    """A figure's size that gives each row of `interval_plot` room."""
    row = (0.32 if terms <= 30 else 0.18) + 0.12 * (fits - 1)
    return style.SIZE[0], min(1.5 + row * terms + 0.3 * (fits > 1), 100)


def interval_plot(ax: Axes, tables: Mapping[str, pd.DataFrame], terms: Sequence[str]) -> None:
    """A row for each term, with the `estimate`, `lower` and `upper` of each table that has it."""
    style.reference(ax, x=0)
    apart = min(0.22, 0.7 / len(tables))
    handles = []
    for place, table in enumerate(tables.values()):
        rows, look = table.reindex(terms), style.series(place)
        heights = np.arange(len(terms)) + apart * (place - (len(tables) - 1) / 2)
        ax.hlines(heights, rows["lower"], rows["upper"], color=look["color"], linewidth=1.6)
        handles += ax.plot(rows["estimate"], heights, linestyle="none", markersize=5, **look)
    ax.set_yticks(range(len(terms)), [style.plain(style.short(term)) for term in terms])
    ax.set_ylim(len(terms) - 0.4, -0.6)
    ax.grid(False, axis="y")
    ax.tick_params(axis="y", length=0)
    if len(tables) > 1:
        labels = [style.plain(style.short(label, 30)) for label in tables]
        style.legend(ax, handles=handles, labels=labels, loc="upper left", bbox_to_anchor=(1, 1))


def event_plot(ax: Axes, study: Events, table: pd.DataFrame, outcome: str, note: str) -> None:
    """The coefficients by period; `table` has their `estimate`, `lower` and `upper`, in order."""
    style.reference(ax, y=0)
    periods = np.array(study.periods)
    after = np.array([study.start is None or period >= study.start for period in study.periods])
    for chosen, colour, marker, label in (
        (~after, BLUE, "o", "before"),
        (after, VERMILION, "s", "after"),
    ):
        if chosen.any():
            rows = table[chosen]
            ax.vlines(periods[chosen], rows["lower"], rows["upper"], color=colour, linewidth=1.6)
            named = None if study.start is None else label
            ax.plot(
                periods[chosen], rows["estimate"], marker, color=colour, markersize=5, label=named
            )
    for zeros, marker, label in (
        (study.references, "o", "reference"),
        (study.dropped, "x", "collinear"),
    ):
        if zeros:
            ax.plot(
                zeros, [0] * len(zeros), marker, color=MUTED, markerfacecolor="white", label=label
            )
    every: list[Any] = sorted([*study.periods, *study.references, *study.dropped])
    earlier = [period for period in every if study.start is not None and period < study.start]
    if earlier and len(earlier) < len(every):
        edge = earlier[-1] + (every[len(earlier)] - earlier[-1]) / 2
        ax.axvline(edge, color=MUTED, linewidth=0.9, linestyle="--")
    if not isinstance(every[0], numbers.Real):
        from matplotlib.dates import ConciseDateFormatter

        ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))
    elif all(period == int(period) for period in every):
        ax.locator_params(axis="x", integer=True, nbins=12)
        ax.ticklabel_format(axis="x", useOffset=False)
    if ax.get_legend_handles_labels()[0]:
        style.legend_below(ax, 4)
    notes = f"{note}\n{_pretrend(study.pretrend)}"
    title = f"Event study of {style.short(outcome, 30)}"
    style.label(ax, title, style.short(study.time), "Difference from the reference", notes)


def _pretrend(test: Test | None) -> str:
    if test is None:
        return "No pre-trend test: no earlier period has a coefficient"
    if np.isnan(test.stat):
        return "No pre-trend test: its covariance is singular"
    shown = f"F({test.df[0]:,.0f}, {test.df[1]:,.0f}) = {figure(test.stat)}"
    return f"Joint pre-trend test: {shown}, {chance(test.pvalue)}"
