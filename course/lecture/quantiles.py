"""The pictures of deck 4."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.special import ndtri

import betahat as bh
from betahat.report.colours import BLUE, INK, VERMILION
from betahat.report.plots import style
from lecture.canvas import dots, panels, straight
from lecture.wages import EQUATION, schooling

_THREE = (0.1, 0.5, 0.9)
_FIVE = (0.1, 0.25, 0.5, 0.75, 0.9)


def _check(u: Any, tau: float) -> Any:
    return u * (tau - (u < 0))


def wages_by_group(data: pd.DataFrame) -> None:
    """Wages in four education groups, with each group's mean and median."""
    (ax,) = panels()
    groups = schooling(data)
    dots(ax, groups.cat.codes, data["wage"], jitter=0.22)
    parts = [rows for _, rows in data.groupby(groups, observed=True)]
    places = np.arange(len(parts))
    means = [bh.ols("wage ~ 1", rows).coef.iloc[0] for rows in parts]
    medians = [bh.quantile("wage ~ 1", rows, vcov="ker").coef.iloc[0] for rows in parts]
    ax.hlines(means, places - 0.33, places + 0.33, VERMILION, "--", lw=2, label="Mean")
    ax.hlines(medians, places - 0.33, places + 0.33, BLUE, lw=2, label="Median")
    ax.set_xticks(places, groups.cat.categories)
    style.label(ax, x="years of education", y="dollars an hour")
    style.legend(ax, loc="upper left")


def check_function() -> None:
    """The check function for three quantiles."""
    u = np.array([-1.0, 0.0, 1.0])
    for ax, tau in zip(panels(3, height=2.0, sharey=True), _THREE):
        ax.plot(u, _check(u, tau), color=BLUE, linewidth=2)
        style.label(ax, f"τ = {tau}", "u", "loss" if tau == _THREE[0] else "")


def sample_loss(data: pd.DataFrame) -> None:
    """The average check loss of each guess at the wage, and the fitted minimum."""
    guesses = np.linspace(0, 16, 321)
    misses = data["wage"].to_numpy() - guesses[:, None]
    for ax, tau in zip(panels(3, sharey=True), _THREE):
        ax.plot(guesses, _check(misses, tau).mean(axis=1), color=BLUE, linewidth=2)
        fit = bh.quantile("wage ~ 1", data, tau=tau, vcov="ker")
        best = fit.coef.iloc[0]
        ax.plot(best, fit.objective / fit.nobs, "o", color=VERMILION)
        ax.set_ylim(0, 5)
        y = "average loss" if tau == _THREE[0] else ""
        style.label(ax, f"τ = {tau}", "guess, dollars an hour", y, f"least at {best:.2f}")


def outlier(data: pd.DataFrame) -> None:
    """The two lines, before and after the highest wage is recorded in cents."""
    wrong = data.assign(
        wage=data["wage"].mask(data.index == data["wage"].idxmax(), data["wage"] * 100)
    )
    versions = {
        "As recorded": data,
        f"One wage of {wrong['wage'].max():,.0f}, off the chart": wrong,
    }
    for ax, (title, rows) in zip(panels(2, sharey=True), versions.items()):
        dots(ax, rows["educ"], rows["wage"], jitter=0.18)
        for name, fit, look in (
            ("OLS", bh.ols("wage ~ educ", rows), {"color": VERMILION, "linestyle": "--"}),
            ("LAD", bh.quantile("wage ~ educ", rows, vcov="ker"), {"color": BLUE}),
        ):
            label = f"{name}, slope {fit.coef['educ']:.2f}"
            straight(ax, fit.coef, [0, 18], linewidth=2, label=label, **look)
        ax.set(ylim=(-2, 27), xticks=range(0, 19, 3))
        style.label(ax, title, "years of education", "dollars an hour" if rows is data else "")
        style.legend(ax, loc="upper left")


def _quantile_lines(ax: Axes, sample: dict[str, Any]) -> None:
    dots(ax, sample["x"][:700], sample["y"][:700])
    for fit in bh.quantile_process("y ~ x", sample, taus=_FIVE):
        straight(ax, fit.coef, [0, 4], color=BLUE)
        ax.text(
            4.06, fit.coef @ np.array([1, 4]), f"τ = {fit.tau}", color=BLUE, va="center", size=9
        )
    ols = bh.ols("y ~ x", sample)
    straight(ax, ols.coef, [0, 4], color=VERMILION, linestyle="--", linewidth=2, label="OLS")
    ax.set(xlim=(-0.1, 4.9), xticks=range(5))
    style.label(ax, x="regressor", y="outcome")
    style.legend(ax, loc="upper left")


def _sample(spread: float, widening: float) -> dict[str, Any]:
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 4, 3000)
    return {"x": x, "y": 1 + x + (spread + widening * x) * rng.normal(size=x.size)}


def parallel() -> None:
    """Quantile lines with an independent normal error."""
    _quantile_lines(panels(height=2.6)[0], _sample(1.2, 0.0))


def fan() -> None:
    """Quantile lines when the regressor widens the error, and their slopes against the truth."""
    widening = 0.6
    sample = _sample(0.3, widening)
    left, right = panels(2)
    _quantile_lines(left, sample)
    taus = np.arange(1, 20) / 20
    slopes = [fit.coef["x"] for fit in bh.quantile_process("y ~ x", sample, taus=taus)]
    right.plot(taus, 1 + widening * ndtri(taus), color=INK, label="True slope")
    right.plot(taus, slopes, "o", color=BLUE, markersize=4, label="Estimated")
    style.label(right, x="τ", y="slope")
    style.legend(right)


def processes(in_dollars: Any, in_logs: Any, data: pd.DataFrame) -> None:
    """The coefficient of education across quantiles, beside that of OLS."""
    outcomes = {"Wage": ("wage", in_dollars), "Log wage": ("log(wage)", in_logs)}
    for ax, (title, (outcome, fits)) in zip(panels(2), outcomes.items()):
        taus = [fit.tau for fit in fits]
        lower, upper = np.transpose([fit.confint().loc["educ"] for fit in fits])
        ax.fill_between(taus, lower, upper, color=BLUE, alpha=style.BAND, lw=0)
        ax.plot(taus, [fit.coef["educ"] for fit in fits], "o-", color=BLUE, markersize=4)
        mean = bh.ols(EQUATION.replace("log(wage)", outcome), data).coef["educ"]
        ax.axhline(mean, color=VERMILION, linestyle="--", label="OLS")
        ax.set_ylim(bottom=0)
        style.label(ax, title, "τ", "coefficient of education")
        style.legend(ax, loc="lower right")
