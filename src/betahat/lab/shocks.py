"""Errors of several shapes, each with mean zero, for building populations."""

from __future__ import annotations

import numpy as np

from betahat.numerics.arrays import Floats


def skewed(rng: np.random.Generator, n: int) -> Floats:
    """Independent, with variance 1 and a long right tail."""
    return rng.exponential(size=n) - 1


def wild(rng: np.random.Generator, n: int) -> Floats:
    """Independent and symmetric, with a mean but no variance."""
    return rng.standard_t(1.3, size=n)


def persistent(innovations: Floats, rho: float) -> Floats:
    """The series in which each value is `rho` times the last, plus its innovation.

    The first value is scaled so that all have one variance, 1/(1 - rho²) times the innovations'.
    """
    series = innovations.tolist()
    series[0] /= np.sqrt(1 - rho**2)
    for t in range(1, len(series)):
        series[t] += rho * series[t - 1]
    return np.array(series)


def autocorrelated(rng: np.random.Generator, n: int) -> Floats:
    """Normal with variance 1, and a correlation of 0.8 between neighbours."""
    return persistent(0.6 * rng.normal(size=n), 0.8)


def line(x: Floats, error: Floats, **others: Floats) -> dict[str, Floats]:
    """A sample in which y = x + error: the true intercept is 0, and the true slope 1."""
    return {"y": x + error, "x": x, **others}


def trend(n: int) -> Floats:
    """A regressor that is the same in every sample: even steps from -1 to 1."""
    return np.linspace(-1, 1, n)
