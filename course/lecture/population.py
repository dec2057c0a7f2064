"""The pictures of deck 1."""

from __future__ import annotations

import numpy as np
import pandas as pd
from matplotlib.patches import Ellipse
from scipy.stats import gaussian_kde

import betahat as bh
from betahat.report.colours import BLUE, FAINT, INK, MUTED, VERMILION
from betahat.report.plots import style
from lecture.canvas import arrow, blank, dots, panels, straight, write


def wage_densities(data: pd.DataFrame) -> None:
    """Smoothed histograms of the wage and of its logarithm."""
    variables = {"Wage": data["wage"], "Log wage": np.log(data["wage"])}
    units = ["dollars an hour", "log of dollars an hour"]
    for ax, (title, values), unit in zip(panels(2), variables.items(), units):
        grid = np.linspace(values.min(), values.max(), 300)
        density = gaussian_kde(values)(grid)
        ax.fill_between(grid, density, color=BLUE, alpha=style.BAND)
        ax.plot(grid, density, color=BLUE)
        ax.set_ylim(bottom=0)
        style.label(ax, title, unit, "density")


def sample_space() -> None:
    """One point of Omega, carried to the real line by two random variables."""
    ax = blank((0, 10), (0, 4.2))
    ax.add_patch(Ellipse((2, 2.6), 3.7, 2.8, facecolor=FAINT, edgecolor=MUTED))
    write(ax, (1.0, 3.1), r"$\Omega$", size=20)
    point = (2.4, 2.5)
    ax.plot(*point, "o", color=INK, zorder=5)
    write(ax, (2.05, 2.3), r"$\omega$", size=16)
    arrow(ax, (3.8, 0.7), (9.7, 0.7), MUTED)
    write(ax, (9.7, 0.3), r"$\mathbb{R}$", size=15)
    for name, place, colour, tag in (
        ("Y", 5.6, VERMILION, (4.4, 1.6)),
        ("X", 8.2, BLUE, (6.3, 2.9)),
    ):
        arrow(ax, point, (place, 0.8), colour, bend=-0.3)
        ax.plot(place, 0.7, "o", color=colour, zorder=5)
        write(ax, (place, 0.25), rf"${name}(\omega)$", colour, 15)
        write(ax, tag, f"${name}$", colour, 15)


def means_by_education(data: pd.DataFrame) -> None:
    """The sample's conditional mean function."""
    (ax,) = panels()
    dots(ax, data["educ"], np.log(data["wage"]), jitter=0.18)
    means = bh.ols("log(wage) ~ 0 + C(educ)", data).coef
    ax.plot(np.unique(data["educ"]), means, "D", color=VERMILION)
    ax.set_xticks(range(0, 19, 2))
    style.label(ax, "Workers, and the mean of each group", "years of education", "log wage")


def sum_of_squares(data: pd.DataFrame) -> None:
    """The gaps between a few workers and a line, and their sum of squares as the line turns."""
    few = data.groupby("educ").head(1).query("educ >= 6")
    x, y = few["educ"].to_numpy(), np.log(few["wage"].to_numpy())
    fit = bh.ols("log(wage) ~ educ", few)
    left, right = panels(2, height=2.5)
    left.vlines(x, fit.fitted, y, color=VERMILION)
    left.plot(x, y, "o", color=INK, markersize=4)
    straight(left, fit.coef, [x.min() - 0.5, x.max() + 0.5], color=BLUE)
    style.label(left, f"{len(few)} workers and a line", "years of education", "log wage")
    slopes = fit.coef["educ"] + np.linspace(-0.15, 0.15, 101)
    gaps = (y - y.mean()) - np.outer(slopes, x - x.mean())
    right.plot(slopes, (gaps**2).sum(axis=1), color=VERMILION)
    right.plot(fit.coef["educ"], fit.ss_resid, "o", color=BLUE)
    style.label(right, "Turning the line about the means", "slope", "sum of squares")
