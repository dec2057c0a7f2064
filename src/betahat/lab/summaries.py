"""The table that describes a sampling distribution, and how it prints."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd


def summarise(draws: pd.DataFrame, by: Sequence[str]) -> pd.DataFrame:
    """One row for each group of `draws`, in the order that the groups first appear."""
    error = draws["estimate"] - draws["truth"]
    covers = (draws["lower"] <= draws["truth"]) & (draws["truth"] <= draws["upper"])
    # A sample with no interval, or a term with no truth, is neither a hit nor a miss.
    covers = covers.astype(float).where(draws[["lower", "truth"]].notna().all(axis=1))
    groups = draws.assign(error=error, square=error**2, covers=covers).groupby(list(by), sort=False)
    estimates = groups["estimate"]
    return pd.DataFrame(
        {
            "truth": groups["truth"].first(),
            "mean": estimates.mean(),
            "bias": groups["error"].mean(),
            "mc_se": estimates.sem(),
            "median": estimates.median(),
            "sd": estimates.std(),
            "rmse": np.sqrt(groups["square"].mean()),
            "mean_se": groups["se"].mean(),
            "coverage": groups["covers"].mean(),
            "reps": estimates.count(),
        }
    )


def width(draws: pd.DataFrame, by: Sequence[str], share: float = 0.5) -> pd.Series:
    """The length of the range that holds the middle `share` of each group's estimates.

    Unlike a standard deviation, it means something when the estimator has no variance.
    """
    estimates = draws.groupby(list(by), sort=False)["estimate"]
    return estimates.quantile((1 + share) / 2) - estimates.quantile((1 - share) / 2)


def side_by_side(draws: pd.DataFrame) -> pd.DataFrame:
    """One row for each case and replication, with a column for each number that was recorded."""
    return draws.set_index(["case", "rep", "term"])["estimate"].unstack(sort=False)


def as_text(table: pd.DataFrame) -> str:
    """The table for a terminal."""
    return str(table.to_string(float_format=_figure, na_rep=""))


def as_html(table: pd.DataFrame) -> str:
    """The table for a notebook; pandas escapes its labels."""
    return str(table.to_html(float_format=_figure, na_rep=""))


def _figure(value: float) -> str:
    return f"{value:.4f}" if value == 0 or 5e-5 <= abs(value) < 1e6 else f"{value:.1e}"
