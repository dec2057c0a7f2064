"""Bartlett-weighted sums of autocovariances, at a cost that does not grow with the lag.

Two rows d periods apart share lag + 1 - d windows of lag + 1 periods. So the weighted sum over
pairs is the cross-product of the window sums, divided by lag + 1, and never has a negative
eigenvalue. A window's sum changes only where a row enters or leaves it.
"""

from __future__ import annotations

import numpy as np

from betahat.numerics.arrays import Floats
from betahat.numerics.periods import Periods

# For some consecutive rows: the sum over the pairs that they do not leave to others, and the
# scores and times of the rows near their ends. Such summaries add up.
Stretch = tuple[Floats, list[tuple[Floats, Periods]]]


def bartlett_sum(scores: Floats, times: Periods, lag: int, compiled: bool = False) -> Floats:
    """sum_ij max(0, 1 - |t_i - t_j| / (lag + 1)) s_i s_j', for scores (k, n) and rising times."""
    if compiled:
        from betahat.variance import sum_kernels

        scores, times = np.require(scores, None, ["C", "W"]), np.require(times, None, ["C", "W"])
        return sum_kernels.window_products(scores, times, lag + 1) / (lag + 1)
    count = len(times)
    if count and lag < count and times[-1] - times[0] == count - 1:  # no period is missing
        running = np.zeros((len(scores), count + 2 * lag + 1))
        running[:, lag + 1 : lag + 1 + count] = scores
        running = running.cumsum(axis=1)
        sums = running[:, lag + 1 :] - running[:, : count + lag]
        return sums @ sums.T / (lag + 1)
    running = np.zeros((len(scores), count + 1))
    np.cumsum(scores, axis=1, out=running[:, 1:])
    changes = np.concatenate([times, times + lag + 1])
    order = changes.argsort(kind="stable")  # two sorted runs, which this merges
    entered = (order[:-1] < count).cumsum()
    left = np.arange(1, 2 * count) - entered
    sums = running.take(entered, axis=1) - running.take(left, axis=1)
    changes = changes[order]
    return (sums * (changes[1:] - changes[:-1])) @ sums.T / (lag + 1)


def stretch(scores: Floats, times: Periods, lag: int) -> Stretch:
    """Summarise consecutive rows of large data. Only those near the ends pair with others."""
    if not len(times):
        return np.zeros((len(scores), len(scores))), []
    head, tail = np.searchsorted(times, [times[0] + lag, times[-1] - lag + 1])
    ends = np.concatenate([np.arange(head), np.arange(max(head, tail), len(times))])
    outer = scores.take(ends, axis=1), times[ends]
    if len(ends) == len(times):
        return np.zeros((len(scores), len(scores))), [outer]
    return bartlett_sum(scores, times, lag, True) - bartlett_sum(*outer, lag, True), [outer]


def joined(stretches: Stretch, lag: int) -> Floats:
    """The whole sum, from the sum of all the stretches in order."""
    inner, ends = stretches
    scores, times = (np.concatenate(parts, axis=-1) for parts in zip(*ends))
    return inner + bartlett_sum(scores, times, lag, True)
