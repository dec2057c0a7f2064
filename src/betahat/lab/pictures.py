"""The lab's pictures. Each has a panel for every case."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from betahat.numerics.arrays import Floats
from betahat.numerics.distributions import normal_quantile
from betahat.report.colours import BLUE, INK, MUTED, VERMILION
from betahat.report.plots import style

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_BINS = 45


def histograms(
    draws: pd.DataFrame,
    panel: str = "case",
    series: str = "estimator",
    x: str = "estimate",
    centre: str = "mean",
    predicted_sd: float | None = None,
) -> Figure:
    """The sampling distributions, one under another, each with its mean or median marked.

    Each is scaled to fill its row. `predicted_sd` adds the normal curve that a formula predicts.
    """
    draws = draws[np.isfinite(draws["estimate"])]
    # Cases estimate one thing, so they share their scales; a user's terms have their own units.
    alike = panel == "case"
    names = list(draws[series].unique())
    figure, parts = _panels(draws, panel, 0.55 * len(names), sharex=alike, sharey=True)
    for ax, rows in parts:
        edges = _edges(draws if alike else rows, [panel, series])
        for name, estimates in rows.groupby(series, sort=False):
            floor = -names.index(name)
            colour = style.series(-floor)["color"]
            # Divided by all the draws, so that the area in view is the share in view.
            counts = np.histogram(estimates["estimate"], edges)[0]
            density = counts / len(estimates) / np.diff(edges)
            predicted = 1 / (predicted_sd * np.sqrt(2 * np.pi)) if predicted_sd else 0
            peak = max(density.max(), predicted)
            tops = floor + 0.85 * density / peak
            ax.stairs(tops, edges, baseline=floor, fill=True, color=colour, alpha=0.55, lw=0)
            middle = estimates["estimate"].agg(centre)
            ax.plot(middle, floor, "^", color=INK, markersize=6, label=f"The {centre} estimate")
            truth = estimates["truth"].iloc[0]
            if np.isfinite(truth):
                ax.plot([truth] * 2, [floor, floor + 0.95], color=INK, lw=1, label="The truth")
            if predicted_sd is not None:
                grid = np.linspace(edges[0], edges[-1], 300)
                curve = np.exp(-(((grid - truth) / predicted_sd) ** 2) / 2)
                curve *= 0.85 * predicted / peak
                ax.plot(grid, floor + curve, "--", color=VERMILION, label="The classical formula")
        ax.set(xlabel=x, xlim=(edges[0], edges[-1]), ylim=(0.9 - len(names), 1))
        labels = [_label(name, series) for name in names] if len(names) > 1 else []
        ax.set_yticks(0.3 - np.arange(len(labels)), labels)
        ax.tick_params(axis="y", length=0, labelcolor=INK)
        ax.grid(False, axis="y")
    return _finish(figure, "" if len(names) > 1 else "frequency")


def funnels(draws: pd.DataFrame) -> Figure:
    """The median estimate and the range of the middle 90%, as the sample grows."""
    figure, parts = _panels(draws, "case", sharey=True)
    for ax, rows in parts:
        for i, name, estimates in _series(rows, "estimator"):
            band = estimates.groupby("n")["estimate"].quantile([0.05, 0.5, 0.95]).unstack()
            look = style.series(i)
            ax.fill_between(
                band.index, band[0.05], band[0.95], color=look["color"], alpha=style.BAND, lw=0
            )
            ax.plot(band.index, band[0.5], label=name, markersize=4, **look)
        style.reference(ax, y=rows["truth"].iloc[0])
        _size_axis(ax, rows["n"].unique())
    return _finish(figure, "slope: median and middle 90%")


def coverage(table: pd.DataFrame) -> Figure:
    """How often each kind of 95% interval covers the truth, as the sample grows."""
    figure, parts = _panels(table.reset_index(), "case", sharey=True)
    for ax, rows in parts:
        for i, name, rates in _series(rows, "estimator"):
            ax.plot(rates["n"], rates["coverage"], label=name, markersize=5, **style.series(i))
        style.reference(ax, y=0.95)
        _size_axis(ax, rows["n"].unique())
    return _finish(figure, "coverage of 95% intervals")


def normal_plots(draws: pd.DataFrame) -> Figure:
    """Quantiles of the scaled sampling error against the normal's: a line if it is normal."""
    shares = np.linspace(0.02, 0.98, 49)
    figure, parts = _panels(draws, "case")
    for ax, rows in parts:
        for i, name, estimates in _series(rows, "n"):
            scaled = np.sqrt(estimates["n"]) * (estimates["estimate"] - estimates["truth"])
            ax.plot(normal_quantile(shares), scaled.quantile(shares), label=name, **_look(i))
        ax.set_xlabel("standard normal quantile")
    return _finish(figure, "quantile of √n (estimate − truth)")


def rejection_rates(draws: pd.DataFrame) -> Figure:
    """How often each test rejects a true hypothesis, against how often it should."""
    levels = np.linspace(0, 0.15, 61)
    figure, parts = _panels(draws, "case", sharey=True)
    for ax, rows in parts:
        ax.plot(levels, levels, color=MUTED, linewidth=0.9)
        for i, name, tests in _series(rows, "term"):
            rates = np.searchsorted(np.sort(tests["estimate"]), levels) / len(tests)
            ax.plot(levels, rates, label=name, **_look(i))
        ax.set_xlabel("level of the test")
    return _finish(figure, "share of samples rejecting")


def lines(samples: Mapping[str, Any], true: Sequence[float], fitted: Sequence[Floats]) -> Figure:
    """One sample from each case, with its true slope and its fitted intercept and slope."""
    figure, axes = _grid(list(samples), sharex=True, sharey=True)
    for ax, data, slope, coef in zip(axes, samples.values(), true, fitted):
        ends = np.array([data["x"].min(), data["x"].max()])
        ax.plot(data["x"][:1000], data["y"][:1000], ".", color=MUTED, alpha=0.35, markersize=4)
        ax.plot(ends, coef[0] + coef[1] * ends, color=BLUE, linewidth=2, label="Fitted line")
        ax.plot(ends, slope * ends, "--", color=VERMILION, linewidth=2, label="True slope of x")
        ax.set_xlabel("x")
    return _finish(figure, "y")


def bowls(samples: Mapping[str, Any], fitted: Sequence[Floats]) -> Figure:
    """Contours of the sum of squares over the slopes of x and z, around the fitted pair."""
    figure, axes = _grid(list(samples))
    steps = np.stack(np.meshgrid(*[np.linspace(-2, 2, 81)] * 2))
    for ax, data, slopes in zip(axes, samples.values(), fitted):
        # With the intercept refitted, a step d adds (n - 1) d'Cd, where C is their covariance.
        rise = np.einsum("iab,ij,jab->ab", steps, np.cov(data["x"], data["z"]), steps)
        heights = np.linspace(0.25, 4, 9) ** 2
        ax.contour(
            slopes[0] + steps[0], slopes[1] + steps[1], rise, heights, colors=BLUE, alpha=0.7
        )
        if np.array_equal(data["x"], data["z"]):
            ax.axline(tuple(slopes), slope=-1, color=VERMILION, ls="--", label="Equally good fits")
        ax.plot(*slopes, "o", color=VERMILION, label="The reported fit")
        ax.set_xlabel("slope of x")
    return _finish(figure, "slope of z")


def _grid(titles: Sequence[str], height: float = 0, **shared: bool) -> tuple[Figure, list[Axes]]:
    columns = min(len(titles), 3)
    rows = -(-len(titles) // columns)
    size = ((6.4, 8.4, 9.6)[columns - 1], 0.4 + max(3.0, 0.8 + height) * rows)
    figure, axes = style.panels(rows, columns, size, **shared)
    for ax in axes[len(titles) :]:
        ax.remove()
    for ax, title in zip(axes, titles):
        style.label(ax, title)
    return figure, axes


def _panels(
    frame: pd.DataFrame, column: str, height: float = 0, **shared: bool
) -> tuple[Figure, list[tuple[Axes, pd.DataFrame]]]:
    groups = {str(name): rows for name, rows in frame.groupby(column, sort=False)}
    figure, axes = _grid(list(groups) or ["No finite estimate"], height, **shared)
    return figure, list(zip(axes, groups.values()))


def _series(rows: pd.DataFrame, column: str) -> Iterator[tuple[int, str, pd.DataFrame]]:
    for i, (name, part) in enumerate(rows.groupby(column, sort=False)):
        yield i, _label(name, column), part


def _label(name: object, column: str) -> str:
    return f"n = {name:,}" if column == "n" else style.plain(name)


def _look(position: int) -> dict[str, Any]:
    dash = style.DASHES[position % len(style.DASHES)]
    return {"color": style.series(position)["color"], "linestyle": dash}


def _edges(draws: pd.DataFrame, by: list[str]) -> Floats:
    """Bins over the bulk of every series and the truth: a few wild draws must not squash them."""
    low, q1, q3, high = (
        draws.groupby(by)["estimate"].quantile(share) for share in (0.002, 0.25, 0.75, 0.998)
    )
    reach = (2.5 * (q3 - q1)).where(q3 > q1, np.inf)
    ends = np.r_[np.maximum(low, q1 - reach), np.minimum(high, q3 + reach), draws["truth"].dropna()]
    pad = max(0.02 * np.ptp(ends), 1e-9 * np.abs(ends).max()) or 0.5
    return np.linspace(ends.min() - pad, ends.max() + pad, _BINS + 1)


def _size_axis(ax: Axes, sizes: Any) -> None:
    ax.set_xscale("log")
    ax.set_xticks(sizes, [f"{n:,}" for n in sizes])
    ax.minorticks_off()
    ax.set_xlabel("sample size")


def _finish(figure: Figure, y: str) -> Figure:
    """Label the first panel's vertical axis, and put one legend under all the panels."""
    figure.axes[0].set_ylabel(y)
    entries = {
        name: handle for ax in figure.axes for handle, name in zip(*ax.get_legend_handles_labels())
    }
    if len(entries) > 1:
        figure.legend(
            entries.values(),
            entries,
            loc="outside lower center",
            ncols=min(len(entries), 4),
            frameon=False,
            fontsize=10,
            labelcolor=INK,
        )
    return figure
