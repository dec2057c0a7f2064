"""Errors that are correlated over time: Newey and West (1987), and Driscoll and Kraay (1998)."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from betahat.design.request import Needs
from betahat.errors import DataError, OptionError
from betahat.moments.estimate import Estimate
from betahat.numerics.arrays import Floats, Positions
from betahat.numerics.periods import Periods, Step, check_step, time_order
from betahat.sources.identifiers import factorise
from betahat.variance.bartlett import bartlett_sum
from betahat.variance.base import Covariance, Vcov, check_column, check_whole, ratio
from betahat.variance.sums import Grouping, group_scores, row_scores

_MOST_LAG = 10**9
_FEW_PERIODS = 20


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
    def _series(self, estimate: Estimate) -> _Series:
        """The scores, and where they lie in time."""

    def _lag(self, series: _Series) -> int:
        if series.periods < 2:
            raise DataError(
                f"Time column {self.time!r} has one period in the rows used, and {series.name} "
                "needs at least two. Choose another column or step, or vcov='HC1'."
            )
        return default_lag(series.periods) if self.lag is None else int(self.lag)

    def meat(self, estimate: Estimate) -> Floats:
        series = self._series(estimate)
        return bartlett_sum(series.scores, series.gaps, self._lag(series), series.order)

    def compute(self, estimate: Estimate) -> Covariance:
        series = self._series(estimate)
        lag, count = self._lag(series), series.periods
        core = bartlett_sum(series.scores, series.gaps, lag, series.order)
        core *= count / (count - 1) * ratio(estimate.nobs - 1, estimate.df_resid)
        notes = []
        if len(series.gaps) < count and (count < _FEW_PERIODS or 2 * lag > count):
            notes.append(
                f"{series.name} errors rest on {count:,} periods with a lag of {lag:,}, and tend "
                "to be too small unless the periods are many and the lag is a small share of them."
            )
        chosen = f"lag {lag:,}{' by default' * (self.lag is None)}"
        label = f"{series.name} ({chosen}, {count:,} periods of {self.time})"
        return Covariance(core, count - 1, label, tuple(notes), {self.time: count})


@dataclass(frozen=True, slots=True, eq=False)
class _Series:
    name: str
    periods: int  # how many distinct ones
    scores: Floats  # (k, rows)
    order: Positions | None  # of the rows by unit and time, unless that is their own
    gaps: Periods  # from each row to the next, in that order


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

    def _series(self, estimate: Estimate) -> _Series:
        sample = estimate.problem.sample
        if sample.nobs != sample.rows:
            raise OptionError(
                f"NeweyWest cannot be combined with freq={sample.encoder.freq!r}: copies of a row "
                "would be repeated times. Use analytic weights, or DriscollKraay."
            )
        period = sample.periods(self.time, self.step)
        unit = None if self.panel is None else sample.codes(self.panel)
        advice = (
            "For a panel, name its units with panel=, or use DriscollKraay."
            if unit is None
            else f"Keep one row for each {self.panel!r} and period, or use Cluster({self.panel!r})."
        )
        order: Positions | None = time_order(self.time, period, unit, advice=advice)
        assert order is not None
        if (order[1:] > order[:-1]).all():
            order = None
        gaps = np.diff(period if order is None else period.take(order))
        count = len(period)
        if unit is not None:
            count = len(factorise(period).levels)
            ordered = unit if order is None else unit.take(order)
            np.putmask(gaps, ordered[1:] != ordered[:-1], _MOST_LAG + 1)
        name = "Newey-West" if self.panel is None else f"Newey-West within {self.panel}"
        return _Series(name, count, row_scores(estimate), order, gaps)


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

    def _series(self, estimate: Estimate) -> _Series:
        found = factorise(estimate.problem.sample.periods(self.time, self.step))
        codes, levels = found.codes, found.levels.to_numpy()
        order = np.argsort(levels)
        (sums,) = group_scores(estimate, [Grouping(len(levels), codes=codes)])
        gaps: Periods = np.diff(levels[order])
        scores = np.ascontiguousarray(sums.T)
        return _Series("Driscoll-Kraay", len(levels), scores, order, gaps)


def default_lag(periods: int) -> int:
    """Newey and West's (1994) rule for the Bartlett kernel."""
    return int(4 * (periods / 100) ** (2 / 9))
