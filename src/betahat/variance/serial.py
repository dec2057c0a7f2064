"""Errors that are correlated over time: Newey and West (1987), and Driscoll and Kraay (1998)."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from betahat.design.request import Needs
from betahat.errors import DataError, OptionError
from betahat.moments.estimate import Estimate
from betahat.numerics.arrays import Codes, Floats, Positions
from betahat.numerics.periods import Periods, Step, check_step, time_order
from betahat.numerics.threads import map_ordered
from betahat.sources.base import ByRow, total
from betahat.sources.identifiers import factorise
from betahat.variance import bartlett
from betahat.variance.base import Covariance, Vcov, check_column, check_whole, named, ratio
from betahat.variance.sums import (
    Grouping,
    balanced,
    block_scores,
    group_scores,
    row_scores,
    side_by_side,
)

_MOST_LAG = 10**8
_FEW_PERIODS = 20
_STRETCH = 2**14


class _Serial(Vcov):
    """What the two share: Bartlett's weights on scores that are placed in time."""

    time: str
    lag: int | None
    step: Step

    def __post_init__(self) -> None:
        check_column(f"{type(self).__name__}'s `time`", self.time)
        if self.lag is not None:
            check_whole("lag", self.lag, 0, _MOST_LAG)
        check_step(self.step)

    @abstractmethod
    def _sum(self, estimate: Estimate) -> tuple[Floats, int]:
        """The weighted sum of the scores' products, and the number of distinct periods."""

    @abstractmethod
    def _name(self) -> str: ...

    def _lag(self, count: int) -> int:
        if count < 2:
            raise DataError(
                f"Time column {self.time!r} has one period in the rows used, and {self._name()} "
                "needs at least two. Choose another column or step, or vcov='HC1'."
            )
        return default_lag(count) if self.lag is None else int(self.lag)

    def meat(self, estimate: Estimate) -> Floats:
        return self._sum(estimate)[0]

    @named
    def compute(self, estimate: Estimate) -> Covariance:
        core, count = self._sum(estimate)
        core *= count / (count - 1) * ratio(estimate.nobs - 1, estimate.df_resid)
        lag, notes = self._lag(count), []
        # With units, the errors rest on their number instead.
        if not self.needs.identifiers and (count < _FEW_PERIODS or 2 * lag > count):
            notes.append(
                f"{self._name()} errors rest on {count:,} periods with a lag of {lag:,}, and tend "
                "to be too small unless the periods are many and the lag is a small share of them."
            )
        chosen = f"lag {lag:,}{' by default' * (self.lag is None)}"
        label = f"{self._name()} ({chosen}, {count:,} periods of {self.time})"
        return Covariance(core, count - 1, label, tuple(notes), {self.time: count})


@dataclass(frozen=True)
class NeweyWest(_Serial):
    """Errors robust to heteroskedasticity and autocorrelation: `NeweyWest(time="year", lag=4)`.

    Args:
        time: The column of times: numbers, dates or periods. Row order does not matter.
        panel: The column of units. Only rows of one unit are then taken to be correlated.
        lag: The longest distance, in periods, that has a weight. The default for T periods is
            floor(4 (T / 100)^(2/9)); the summary shows the lag used.
        step: The length of a period, where times are unevenly spaced: a number, a word such as
            `"month"`, a duration such as `"1h"`, or `"observed"` for the times that occur.
    """

    time: str = None  # type: ignore[assignment]
    panel: str | None = None
    lag: int | None = None
    step: Step = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.panel is not None:
            check_column("NeweyWest's `panel`", self.panel)

    @property
    def needs(self) -> Needs:
        return Needs(() if self.panel is None else (self.panel,), (self.time,))

    def _name(self) -> str:
        return "Newey-West" if self.panel is None else f"Newey-West within {self.panel}"

    def _sum(self, estimate: Estimate) -> tuple[Floats, int]:
        sample = estimate.problem.sample
        if sample.nobs != sample.rows:
            raise OptionError(
                f"NeweyWest cannot be combined with freq={sample.encoder.freq!r}: copies of a row "
                "would be repeated times. Use analytic weights, or DriscollKraay."
            )
        period = sample.periods(self.time, self.step)
        unit = None if self.panel is None else sample.codes(self.panel)
        count = len(period) if unit is None else _distinct(period)
        lag = self._lag(count)
        times = period if unit is None else _end_to_end(period, unit, lag)
        order = None
        if not (times[1:] > times[:-1]).all():
            advice = "For a panel, name its units with panel=, or use DriscollKraay."
            if self.panel is not None:
                advice = f"Keep one row for each {self.panel!r} and period, or use Cluster."
            order = time_order(self.time, period, unit, advice=advice)
        return _over_rows(estimate, times, order, lag), count


@dataclass(frozen=True)
class DriscollKraay(_Serial):
    """Errors robust to correlation across all units and over time: `DriscollKraay(time="year")`.

    The scores of each period are summed, and Newey-West is applied to the sums, so it needs many
    periods. The arguments are `NeweyWest`'s.
    """

    time: str = None  # type: ignore[assignment]
    lag: int | None = None
    step: Step = None

    @property
    def needs(self) -> Needs:
        return Needs(values=(self.time,))

    def _name(self) -> str:
        return "Driscoll-Kraay"

    def _sum(self, estimate: Estimate) -> tuple[Floats, int]:
        found = factorise(estimate.problem.sample.periods(self.time, self.step))
        times = found.levels.to_numpy()
        lag, order = self._lag(len(times)), np.argsort(times)
        (sums,) = group_scores(estimate, [Grouping(len(times), codes=ByRow(found.codes))])
        return bartlett.bartlett_sum(sums[order].T, times[order], lag), len(times)


def default_lag(periods: int) -> int:
    """Newey and West's (1994) rule for the Bartlett kernel."""
    return int(4 * (periods / 100) ** (2 / 9))


def _distinct(period: Periods) -> int:
    span = int(period.max()) + 1
    if span <= 256 and np.bincount(period[:4096], minlength=span).all():
        return span  # a panel's first units usually show them all
    return len(factorise(period).levels)


def _end_to_end(period: Periods, unit: Codes, lag: int) -> Periods:
    """Times on one line, on which the units follow each other more than `lag` apart."""
    if period.max() > _MOST_LAG:  # shorten the gaps that no pair spans, so that nothing overflows
        distinct, place = np.unique(period, return_inverse=True)
        period = np.cumsum(np.minimum(np.diff(distinct, prepend=distinct[0]), lag + 1))[place]
    times = np.multiply(unit, int(period.max()) + lag + 1, dtype=np.int64)
    times += period
    return times


def _over_rows(estimate: Estimate, times: Periods, order: Positions | None, lag: int) -> Floats:
    """The Bartlett sum of the rows' scores. `order` sorts the rows by time, unless they are."""
    problem, (scores, unit) = estimate.problem, balanced(estimate)
    if not problem.sample.encoder.compiled:
        picked = slice(None) if order is None else order
        return bartlett.bartlett_sum(row_scores(estimate)[:, picked], times[picked], lag)
    if order is None:
        by_row = ByRow(times)
        stretches = problem.reduce(
            lambda block: bartlett.stretch(
                block_scores(scores, block, unit), by_row[block.span], lag
            )
        )
    else:
        rows = side_by_side(
            problem, lambda block: block_scores(scores, block, unit).T, scores.width
        )

        def stretch(start: int) -> bartlett.Stretch:
            some = order[start : start + _STRETCH]
            return bartlett.stretch(rows.take(some, axis=0).T, times.take(some), lag)

        stretches = total(map_ordered(stretch, range(0, len(order), _STRETCH)))
    return scores.directions.T @ bartlett.joined(stretches, lag) @ scores.directions
