"""Numbers and tables as Markdown, which is the one form that all three outputs accept."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd
from IPython.display import Markdown

import betahat as bh

_LAB_HEADINGS = {
    "truth": "Truth",
    "mean": "Mean",
    "bias": "Bias",
    "mc_se": "Simulation error",
    "sd": "Standard deviation",
    "formula_sd": r"$\sqrt{\sigma^2 / S_{xx}}$",
}


def num(value: float, digits: int = 3) -> Markdown:
    """A number for a sentence or a formula. Quarto would escape the point in a plain string."""
    return Markdown(_rounded(value, digits))


def table(
    frame: pd.DataFrame, *, digits: int | Sequence[int] = 3, corner: str = "", index: bool = True
) -> Markdown:
    """`frame` as a table, with `digits` decimals in all its columns or in each."""
    places = np.broadcast_to(digits, frame.shape[1])
    rows = [[corner, *map(str, frame.columns)], [":--", *["--:"] * frame.shape[1]]]
    rows += [
        [str(label), *(f"${_rounded(value, p)}$" for value, p in zip(values, places))]
        for label, values in zip(frame.index, frame.to_numpy())
    ]
    lines = ("| " + " | ".join(row if index else row[1:]) + " |" for row in rows)
    return Markdown("\n".join(lines))


def lab_table(result: bh.lab.Result, *columns: str) -> Markdown:
    """Some columns of an experiment's table, with their headings in words."""
    frame = result.table[list(columns)].rename(columns=_LAB_HEADINGS)
    corner = f"{result.reps:,} samples"
    if "n" in frame.index.names:
        frame = frame.unstack("n", sort=False).sort_index(axis=1, level="n", sort_remaining=False)
        frame.columns = [f"{name}, $n = {n}$" if name == "Bias" else name for name, n in frame]
        return table(frame, corner=corner)
    if frame.index.nlevels > 1:
        frame.index = [f"{case}, {part[0].lower()}{part[1:]}" for case, part in frame.index]
    return table(frame, corner=f"{corner}, $n = {result.n}$")


def _rounded(value: float, digits: int) -> str:
    if not np.isfinite(value):
        raise ValueError(f"A deck would show {value} as a number.")
    return f"{value:z.{digits}f}"
