"""The running example."""

from pathlib import Path

import pandas as pd

EQUATION = "log(wage) ~ educ + female + nonwhite + smsa + exper"

wage1 = pd.read_csv(Path(__file__).parents[2] / "examples" / "wage1.csv")


def schooling(data: pd.DataFrame) -> pd.Series:
    """Years of education, in four groups."""
    labels = ["under 12", "12", "13 to 15", "16 or more"]
    return pd.cut(data["educ"], [-1, 11, 12, 15, 99], labels=labels)
