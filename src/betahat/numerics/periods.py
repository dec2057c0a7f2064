"""Turning a time column into period numbers, so that a lag is a distance in time, not in rows."""

from __future__ import annotations

import datetime
import numbers
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api.extensions import ExtensionArray

from betahat.errors import DataError, OptionError, listing
from betahat.numerics.arrays import Positions

Periods = NDArray[np.int64]
Step = float | str | datetime.timedelta | None

_MONTHS = {"month": 1, "quarter": 3, "year": 12}
_CALENDAR = ("day", "week", *_MONTHS)
_MOST_PERIODS = 2**53
# Fractional times (1990.083) are often stored rounded; this share of a step is forgiven.
_SLACK = 0.01


def periods(name: str, values: NDArray[Any] | ExtensionArray, step: Step = None) -> Periods:
    """The period of each row of a whole time column, counted from 0; -1 where time is missing.

    Evenly spaced numbers, and dates on a yearly, quarterly, monthly or weekly grid, give their own
    step. Other dates count observed days. Unevenly spaced numbers or clock times need `step`: the
    length of a period (a number, "day", "week", "month", "quarter", "year", or a duration such as
    "1h"), or "observed" to make neighbours of the times that occur.
    """
    check_step(step)
    if isinstance(values, np.ndarray) and values.dtype.kind == "i" and len(values):
        low, high = int(values.min()), int(values.max())
        if high - low <= 4 * len(values):  # a table of the times that occur is faster than hashing
            offsets = np.subtract(values, low, dtype=np.int64)
            seen = np.zeros(high - low + 1, bool)
            seen[offsets] = True
            if step in (None, 1, "observed") and seen.all():
                return offsets
            table = np.zeros(len(seen), np.int64)
            table[seen] = _of_numbers(name, np.flatnonzero(seen) + low, step)
            return table[offsets]
    codes, distinct = pd.factorize(pd.Series(values, copy=False))
    if not len(distinct):
        return np.full(len(values), -1, np.int64)
    # Two spellings of one time must meet, so the parsed times are coded once more.
    again, times = pd.factorize(_parse(name, pd.Index(distinct)), sort=True)
    if isinstance(times, pd.DatetimeIndex):
        found = _of_dates(name, times, step)
    elif isinstance(times, pd.TimedeltaIndex):
        found = _of_durations(name, times, times, step)
    else:
        found = _of_numbers(name, times.to_numpy(), step)
    return np.append(np.append(found, -1)[again], -1)[codes]


def check_step(step: Step) -> None:
    """Refuse a `step` that `periods` could not use on any column."""
    if step is None or (isinstance(step, str) and step in ("observed", *_CALENDAR)):
        return
    if isinstance(step, numbers.Real):
        if not isinstance(step, bool) and 0 < float(step) < np.inf:
            return
    elif _duration(step) is not None:
        return
    raise OptionError(
        f"step={step!r} is not the length of a period. Give a positive number, "
        f"a duration such as '1h', or one of {listing(['observed', *_CALENDAR])}."
    )


def time_order(
    name: str, period: Periods, unit: NDArray[Any] | None = None, *, advice: str = ""
) -> Positions:
    """The positions that sort rows by unit and then period; a time repeated in a unit is refused.

    `period` and `unit` hold whole numbers from 0, with no missing rows. `advice` ends the message,
    and says how the caller's users name a unit.
    """
    key = period
    if unit is not None and len(period):
        span = int(period.max()) + 1
        if span * (int(unit.max()) + 1) >= 2**63:
            key = np.unique(period, return_inverse=True)[1]
            span = len(period)
        key = unit.astype(np.int64) * span + key
    if (key[1:] > key[:-1]).all():
        return np.arange(len(key))
    size = int(key.max()) + 1
    if size <= 4 * len(key):  # nearly every slot is filled, so rows can be dealt into place
        slots = np.full(size, -1, np.intp)
        slots[key] = np.arange(len(key))
        order = slots[slots >= 0]
        repeats = len(key) - len(order)
    else:
        order = np.argsort(key)
        repeats = int(np.count_nonzero(np.diff(key[order]) == 0))
    if repeats:
        raise DataError(
            f"Time column {name!r} has repeated times{'' if unit is None else ' within a unit'}: "
            f"{repeats:,} of {len(key):,} rows share a period with an earlier row. "
            + (advice or "Keep one row for each unit and period.")
        )
    return order


def _parse(name: str, distinct: pd.Index) -> pd.Index:
    """Distinct values of any type as an index of numbers, dates or durations."""
    if isinstance(distinct, pd.CategoricalIndex):
        try:
            return _parse(name, pd.Index(distinct.categories[distinct.codes]))
        except DataError:
            if not distinct.ordered:
                raise
            return pd.Index(distinct.codes.astype(np.int64))
    if isinstance(distinct, pd.PeriodIndex):
        return distinct.to_timestamp()
    if isinstance(distinct, pd.DatetimeIndex | pd.TimedeltaIndex):
        return distinct
    if distinct.dtype.kind in "biuf":
        return pd.Index(distinct.to_numpy(np.float64 if distinct.dtype.kind == "f" else np.int64))
    loose = distinct.astype(object)
    kind = pd.api.types.infer_dtype(loose)
    try:
        if kind == "period":
            return pd.PeriodIndex(loose).to_timestamp()
        if kind in ("timedelta", "timedelta64"):
            return pd.to_timedelta(loose)
        if kind in ("date", "datetime", "datetime64"):
            return pd.to_datetime(loose)
        as_numbers = pd.to_numeric(loose, errors="coerce")
        # Eight digits of text are an ISO date, 20200131.
        if as_numbers.notna().all() and not (kind == "string" and (loose.str.len() == 8).all()):
            return pd.Index(as_numbers)
        if kind == "string" and loose.str.fullmatch(r"\d{4}-?[Qq][1-4]").all():
            return pd.PeriodIndex(loose, freq="Q").to_timestamp()
        dates = pd.to_datetime(loose, format="ISO8601", errors="coerce")
    except (ValueError, TypeError) as error:
        raise DataError(
            f"Time column {name!r} cannot be read as times ({error}). "
            "Convert it with pandas.to_datetime, or to numbers."
        ) from None
    if dates.notna().all():
        return dates
    stray = min(loose[dates.isna()], loose[as_numbers.isna()], key=len)
    raise DataError(
        f"Time column {name!r} holds {listing(stray if len(stray) else loose, 3)}, but times are "
        "numbers, dates, or text such as '2020-01-31'. Convert it with pandas.to_datetime."
    )


def _of_numbers(name: str, times: NDArray[Any], step: Step) -> Periods:
    """The periods of distinct numbers in increasing order."""
    if not np.isfinite(times).all():
        raise DataError(f"Time column {name!r} has an infinite value. Correct it or drop the row.")
    ranks = np.arange(len(times), dtype=np.int64)
    if step == "observed" or (step is None and len(times) < 3):
        return ranks
    # Integers are subtracted first, as they may be too large for a float to hold exactly.
    since = (times - times[0]).astype(np.uint64 if times.dtype.kind in "iu" else float) * 1.0
    slack = 0.0 if (since == np.rint(since)).all() else _SLACK
    if step is None:
        gaps = np.diff(since)
        if np.abs(since / (since[-1] / ranks[-1]) - ranks).max() <= slack:
            return ranks
        wide, narrow = int(gaps.argmax()), int(gaps.argmin())
        raise DataError(
            f"Time column {name!r} is unevenly spaced: {times[narrow]} is followed by "
            f"{times[narrow + 1]}, but {times[wide]} by {times[wide + 1]}. Pass "
            f"step={gaps[narrow]:g} if the periods between are missing, or step='observed' if "
            "each time that occurs follows the one before."
        )
    if not isinstance(step, numbers.Real):
        raise OptionError(
            f"step={step!r} is for dates, and time column {name!r} holds numbers. "
            "Give a number, or 'observed'."
        )
    return _whole(name, since / float(step), max(slack, 1e-9), times, step)


def _whole(name: str, steps: NDArray[Any], slack: float, times: Any, step: Step) -> Periods:
    """Round distances that are counted in steps, refusing a time that lies between two periods."""
    if steps[-1] >= _MOST_PERIODS:
        raise DataError(f"step={step!r} is far too short for time column {name!r}. Lengthen it.")
    rounded = np.rint(steps)
    off = np.abs(steps - rounded) > slack
    if off.any():
        raise DataError(
            f"Time column {name!r} holds {times[int(off.argmax())]}, which is not a whole number "
            f"of steps of {step} after {times[0]}. Pass another step, or step='observed'."
        )
    return rounded.astype(np.int64)


def _of_dates(name: str, times: pd.DatetimeIndex, step: Step) -> Periods:
    """The periods of distinct dates in increasing order."""
    if step == "observed":
        return np.arange(len(times), dtype=np.int64)
    clock = times.tz_localize(None).to_numpy()  # calendars follow local time
    day = clock.astype("datetime64[D]").astype(np.int64)
    month = clock.astype("datetime64[M]").astype(np.int64)
    week = (day + 3) // 7  # from Monday; day 0 was a Thursday
    if isinstance(step, str) and step in _CALENDAR:
        count = month // _MONTHS[step] if step in _MONTHS else {"day": day, "week": week}[step]
        return count - count[0]
    length = _duration(step)
    if length is not None and length % pd.Timedelta(days=1) == pd.Timedelta(0):
        times = times.tz_localize(None)  # a day is not 24 hours when the clocks change
    if length is not None or (np.diff(day) == 0).any():
        return _of_durations(name, times - times[0], times, step)
    # A month's date may wander by some days, as its last trading day does; a week's, on holidays.
    in_month = min(np.ptp(times.day), np.ptp(times.days_in_month - times.day))
    if (np.diff(month) > 0).all() and in_month < 7:
        count = month - month[0]
    elif (np.diff(week) > 0).all() and np.bincount(day % 7).max() >= 0.8 * len(day):
        count = week - week[0]
    elif step is None:
        return np.arange(len(times), dtype=np.int64)
    else:
        count = day - day[0]
    count = count // max(int(np.gcd.reduce(count)), 1)
    return (
        _whole(name, count / float(step), 1e-9, times, step)
        if isinstance(step, numbers.Real)
        else count
    )


def _of_durations(name: str, elapsed: pd.TimedeltaIndex, times: pd.Index, step: Step) -> Periods:
    """The periods of distinct clock times or durations in increasing order."""
    since = elapsed - elapsed[0]
    if step == "observed" or (step is None and len(np.unique(np.diff(since.to_numpy()))) < 2):
        return np.arange(len(times), dtype=np.int64)
    length = _duration(
        {"day": "1D", "week": "7D"}.get(step, step) if isinstance(step, str) else step
    )
    if length is None:
        raise DataError(
            f"Time column {name!r} holds clock times or durations"
            f"{' that are unevenly spaced' if step is None else f', so step={step!r} is unclear'}. "
            "Pass the length of a period, such as step='1h', or step='observed' if each time that "
            "occurs follows the one before."
        )
    return _whole(name, (since / length).to_numpy(), 1e-6, times, step)


def _duration(step: Step) -> pd.Timedelta | None:
    """`step` as a positive length of time, if it is one."""
    if not isinstance(step, str | datetime.timedelta | np.timedelta64):
        return None
    if isinstance(step, str) and not any(map(str.isalpha, step)):
        return None  # pandas would read "1" as a nanosecond
    try:
        length = pd.Timedelta(step)
    except ValueError:
        return None
    return length if length > pd.Timedelta(0) else None
