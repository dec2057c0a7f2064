"""The picture of a quantile process: each coefficient over tau, beside least squares."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from betahat.errors import OptionError
from betahat.report.colours import BLUE, VERMILION
from betahat.report.plots import style

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_PANELS = 24
_FEW_LEVELS = 8


def usual_terms(terms: Sequence[str]) -> list[str]:
    """The terms to draw by default: all but the columns of large factors, if that leaves any."""
    stems = [term.partition("[")[0] for term in terms]
    sizes = Counter(stems)
    few = [term for term, stem in zip(terms, stems) if sizes[stem] < _FEW_LEVELS or stem == term]
    return (
        list(terms) if set(few) <= {"Intercept"} and len(terms) <= MOST_PANELS else few or [*terms]
    )


def plot_process(
    quantiles: pd.DataFrame, ols: pd.DataFrame, terms: Sequence[str], level: float, ax: Axes | None
) -> Figure:
    """One panel a term. Both frames have `term`, `estimate`, `lower`, `upper`; the first, `tau`."""
    if len(terms) > MOST_PANELS:
        raise OptionError(
            f"{len(terms)} terms are too many to draw; the most is {MOST_PANELS}. "
            f"Choose some, as in plot(terms={list(terms[:2])!r})."
        )
    if len(terms) == 1:
        figure, only = style.panel(ax)
        axes = [only]
    elif ax is not None:
        raise OptionError(f"`ax` holds one term. Choose it, as in plot({terms[-1]!r}, ax=ax).")
    else:
        columns = min(math.ceil(math.sqrt(len(terms))), 4) if len(terms) != 3 else 3
        figure, axes = style.panels(math.ceil(len(terms) / columns), columns)
        for unused in axes[len(terms) :]:
            unused.remove()
    for term, panel in zip(terms, axes):
        path = quantiles[quantiles["term"] == term].sort_values("tau")
        _draw(panel, path, ols[ols["term"] == term].iloc[0], level)
        style.label(panel, term, "Quantile (τ)", "Coefficient")
    style.legend(axes[0])
    return figure


def _draw(ax: Axes, path: pd.DataFrame, ols: pd.Series, level: float) -> None:
    tau, band = path["tau"], f"{100 * level:g}% interval at each τ"
    ax.plot(tau, path["estimate"], color=BLUE, marker="o", markersize=3.5, label="Quantile fit")
    if len(path) > 1:
        ax.fill_between(
            tau, path["lower"], path["upper"], color=BLUE, alpha=style.BAND, lw=0, label=band
        )
    else:
        ax.vlines(tau, path["lower"], path["upper"], color=BLUE, label=band)
    ax.axhline(ols["estimate"], color=VERMILION, linewidth=1.3, label="OLS, with its interval")
    for limit in ols[["lower", "upper"]].dropna():
        ax.axhline(limit, color=VERMILION, linewidth=0.9, linestyle=":")
    low, high = ax.get_ylim()
    if low < 0 < high:
        style.reference(ax, y=0)
    ax.set_xlim(0, 1)
