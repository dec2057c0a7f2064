"""The pictures of deck 2."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import betahat as bh
from betahat.report.colours import BLUE, INK, VERMILION
from betahat.report.diagrams.diagram import Diagram
from betahat.report.plots import style
from lecture.canvas import panels, straight
from lecture.wages import EQUATION, schooling


def _world(reach: float) -> Callable[[np.random.Generator, int], dict[str, Any]]:
    def draw(rng: np.random.Generator, n: int) -> dict[str, Any]:
        x = np.linspace(-reach, reach, n)
        return {"x": x, "y": 1 + 0.5 * x + rng.normal(size=n)}

    return draw


def _fitted_lines(ax: Axes, study: bh.lab.Simulation, ends: list[float]) -> None:
    for coef in zip(study.estimates("Intercept")[:40], study.estimates("x")):
        straight(ax, coef, ends, color=BLUE, alpha=0.25, linewidth=1)


def many_samples() -> None:
    """The lines from repeated samples, and the distribution of their slopes."""
    study = bh.lab.simulate(_world(2), "y ~ x", n=20, reps=2000)
    left, right = panels(2)
    _fitted_lines(left, study, [-2, 2])
    straight(left, (1, 0.5), [-2, 2], color=VERMILION, linewidth=2.5, label="The true line")
    style.label(left, f"Lines from 40 samples of {study.n}", "regressor", "outcome")
    style.legend(left)
    right.hist(study.estimates("x"), 40, color=BLUE, alpha=0.5)
    right.axvline(0.5, color=VERMILION, linewidth=2.5)
    style.label(right, f"Slopes from {study.reps:,} samples", "estimated slope", "samples")


def parabola() -> None:
    """The skewed parabola in the population, and as small samples see it."""

    def draw(rng: np.random.Generator, n: int) -> dict[str, Any]:
        x = rng.exponential(size=n)
        return {"x": x, "y": x**2 - 4 * x + 2}

    grid = np.linspace(0, 5.5, 200)
    left, right = panels(2, sharey=True)
    _fitted_lines(right, bh.lab.simulate(draw, "y ~ x", n=10, reps=40), [0, 5.5])
    for ax in (left, right):
        ax.plot(grid, grid**2 - 4 * grid + 2, color=INK, label="The error")
        ax.plot([0, 5.5], [0, 0], color=VERMILION, linewidth=2.5, label="Its best linear predictor")
    left.fill_between(
        grid,
        -8,
        -8 + 6 * np.exp(-grid),
        color=BLUE,
        alpha=0.3,
        lw=0,
        label="Density of the regressor",
    )
    left.set_ylim(-8, 11)
    style.label(left, "The population", "regressor", "error")
    style.label(right, "Lines from 40 samples of 10", "regressor")
    style.legend(left, loc="upper left")


def wide_base() -> None:
    """Fitted lines when the regressor is bunched, and when it is spread out."""
    for ax, reach, title in zip(panels(2, sharey=True), (1, 3), ("Bunched", "Spread out")):
        study = bh.lab.simulate(_world(reach), "y ~ x", n=20, reps=1000)
        _fitted_lines(ax, study, [-3, 3])
        straight(ax, (1, 0.5), [-3, 3], color=VERMILION, linewidth=2.5)
        ax.plot(np.linspace(-reach, reach, study.n), np.full(study.n, -3), "|", color=INK)
        note = f"standard deviation of the slope: {study.estimates('x').std():.3f}"
        style.label(ax, title, "regressor", "outcome" if reach == 1 else "", note)


def spread_by_education(data: pd.DataFrame) -> None:
    """The size of the residuals in each education group, for the wage and for its log."""
    equations = {"Wage": EQUATION.replace("log(wage)", "wage"), "Log wage": EQUATION}
    for ax, (title, equation) in zip(panels(2), equations.items()):
        squares = bh.ols(equation, data).resid ** 2
        size = np.sqrt(squares.groupby(schooling(data), observed=True).mean())
        ax.bar_label(ax.bar(size.index, size, color=BLUE, width=0.6), fmt="%.2f", fontsize=9)
        ax.margins(y=0.12)
        style.label(ax, title, "years of education", "root mean squared residual")


def finite_sample_map() -> Figure:
    """The first panel of betahat's map: the results that hold in a sample of any size."""
    return Diagram([[bh.theory.diagram().rows[0][0]]]).figure()
