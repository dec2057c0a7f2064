"""Tail areas and quantiles, from `scipy.special`: `scipy.stats` takes half a second to import."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from betahat.errors import OptionError


def _special() -> Any:
    from scipy import special

    return special


def t_pvalue(stat: ArrayLike, dof: ArrayLike) -> Any:
    """The two-sided p-value of Student's t."""
    return 2 * _special().stdtr(dof, -np.abs(stat))


def t_critical(level: float, dof: ArrayLike) -> Any:
    """The multiple of a standard error that gives a two-sided interval at `level`."""
    check_level(level)
    return -_special().stdtrit(dof, (1 - level) / 2)


def f_pvalue(stat: ArrayLike, numerator: ArrayLike, denominator: ArrayLike) -> Any:
    """The upper tail of F."""
    return _special().fdtrc(numerator, denominator, stat)


def f_critical(level: float, numerator: ArrayLike, denominator: ArrayLike) -> Any:
    """The value that F stays below with probability `level`."""
    check_level(level)
    return _special().fdtri(numerator, denominator, level)


def chi2_pvalue(stat: ArrayLike, dof: ArrayLike) -> Any:
    """The upper tail of chi-squared."""
    return _special().chdtrc(dof, stat)


def normal_quantile(probability: ArrayLike) -> Any:
    """The standard normal's quantile function."""
    return _special().ndtri(probability)


def check_level(level: float) -> None:
    """Refuse a confidence level that is not a proportion."""
    if not isinstance(level, int | float | np.floating) or not 0 < level < 1:
        raise OptionError(f"A confidence level lies between 0 and 1, such as 0.95; got {level!r}.")
