"""The functions and operators that a formula may use. It can reach no others."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np


def _unknown_where_nan(function: Callable[..., Any]) -> Callable[..., Any]:
    """A test that gives NaN for NaN, so that `log(x) > 0` cannot hide a negative x."""

    def test(*values: Any) -> Any:
        result = np.asarray(function(*values), np.float64)
        for value in values:
            if np.asarray(value).dtype.kind == "f":
                result = np.where(np.isnan(value), np.nan, result)
        return result

    return test


def _round(values: Any, decimals: float = 0) -> Any:
    return np.round(values, int(decimals))


_NUMPY = """log log2 log10 log1p exp exp2 expm1 sqrt cbrt abs absolute sign square floor ceil trunc
    sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arccosh arctanh"""

# Name -> (function of float64 arrays, fewest arguments, most arguments).
ELEMENTWISE: dict[str, tuple[Callable[..., Any], int, int]] = {
    **{name: (getattr(np, name), 1, 1) for name in _NUMPY.split()},
    **{name: (getattr(np, name), 2, 2) for name in ("power", "minimum", "maximum", "arctan2")},
    "asinh": (np.arcsinh, 1, 1),
    "exp10": (functools.partial(np.power, 10.0), 1, 1),
    "round": (_round, 1, 2),
    "clip": (np.clip, 3, 3),
    "logical_and": (_unknown_where_nan(np.logical_and), 2, 2),
    "logical_or": (_unknown_where_nan(np.logical_or), 2, 2),
    "logical_not": (_unknown_where_nan(np.logical_not), 1, 1),
}
OPERATORS: dict[str, Callable[..., Any]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "//": np.floor_divide,
    "%": np.mod,
    "**": lambda base, power: np.square(base) if np.all(power == 2) else np.power(base, power),
    "negative": np.negative,
}
COMPARISONS = {"==": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}
CONSTANTS = {"np.pi": np.pi, "np.e": np.e}

MOST_DEGREE = 50  # of a polynomial or a spline
SPLINES = ("bs", "cr", "cs", "cc")
LEARNED = ("center", "scale", "standardize", "poly", *SPLINES)
SHIFTS = ("lag", "lead", "diff")
FACTORS = ("C", "i")
# The contrasts are formulaic's, under its own names and under patsy's.
CONTRASTS = (
    *(f"contr.{name}" for name in ("treatment", "SAS", "sum", "helmert", "diff", "poly", "custom")),
    *("Treatment", "Sum", "Helmert", "Diff", "Poly"),
)
# Name -> its parameters, in order; those before "/" are required.
SIGNATURES = {
    "I": "x /",
    "Q": "name /",
    "where": "condition x y /",
    "isin": "x values /",
    "center": "x /",
    "scale": "x / center scale ddof",
    "standardize": "x / center rescale ddof",
    "poly": "x / degree raw",
    "bs": "x / df knots degree include_intercept lower_bound upper_bound extrapolation",
    **dict.fromkeys(
        ("cr", "cs", "cc"), "x / df knots lower_bound upper_bound constraints extrapolation"
    ),
    **dict.fromkeys(SHIFTS, "x / n time by step"),
    "C": "x / contrasts levels",
    "i": "x / var ref",
}


def canonical(name: str) -> str | None:
    """The documented function that `name` stands for, if any: `np.log` is `log`."""
    bare = name.removeprefix("np.").removeprefix("numpy.")
    if bare in ELEMENTWISE or bare in ("where", "isin"):
        return bare
    return name if name in SIGNATURES or name in CONTRASTS else None
