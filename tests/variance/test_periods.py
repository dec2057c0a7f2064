import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from betahat.errors import DataError, OptionError
from betahat.numerics.periods import periods, time_order
from betahat.sources.columns import from_pandas


def dates(*texts):
    return pd.to_datetime(list(texts))


@pytest.mark.parametrize(
    ("values", "step", "expected"),
    [
        ([2002, 2000, 2001, 2000], None, [2, 0, 1, 0]),
        ([1990, 2000, 1995], None, [0, 2, 1]),
        ([1990.0, np.nan, 1990.25, 1990.5], None, [0, -1, 1, 2]),
        (np.float32(1990 + np.arange(4) / 12), None, [0, 1, 2, 3]),
        (np.int8([-100, 100, 0]), None, [0, 2, 1]),
        ([2**60, 2**60 + 1, 2**60 + 5], 1, [0, 1, 5]),
        (pd.array([3, None, 4, 5], "Int64"), None, [0, -1, 1, 2]),
        ([Decimal(1), Decimal(3), Decimal(2)], None, [0, 2, 1]),
        ([1938, 1939, 1946], 1, [0, 1, 8]),
        ([1, 2, 3], 0.5, [0, 2, 4]),
        ([201911, 201912, 202001], "observed", [0, 1, 2]),
        (dates("2000-12-31", "2001-12-31", "2004-12-31"), None, [0, 1, 4]),
        (dates("2000-03-31", "2000-06-30", "2000-12-31"), None, [0, 1, 3]),
        (dates("2021-01-29", "2021-02-26", "2021-04-30"), None, [0, 1, 3]),
        (dates("2021-01-01", "2021-01-08", "2021-01-29"), None, [0, 1, 4]),
        (dates("2021-01-07", "2021-01-08", "2021-01-11"), None, [0, 1, 2]),
        (dates("2021-01-07", "2021-01-08", "2021-01-11"), 1, [0, 1, 4]),
        (dates("2021-01-07", "2021-01-08", "2021-01-11"), "day", [0, 1, 4]),
        (dates("2019-06-30", "2019-12-31", "2021-03-31"), "year", [0, 0, 2]),
        (pd.date_range("2021-03-27", periods=3, tz="Europe/Paris"), "1D", [0, 1, 2]),
        (pd.date_range("2021-10-31", periods=5, freq="h", tz="Europe/Paris"), None, range(5)),
        (dates("2021-01-01 09:00", "2021-01-01 10:00", "2021-01-01 13:00"), "1h", [0, 1, 4]),
        (pd.to_timedelta([0, 2, 4], "D"), None, [0, 1, 2]),
        (pd.PeriodIndex(["2000Q4", None, "2001Q1", "2001Q3"], freq="Q"), None, [0, -1, 1, 3]),
        (["2020-01", "2020-02", None, "2020-05", "2020-05-01"], None, [0, 1, -1, 4, 4]),
        (["2020Q4", "2021Q1", "2021Q3"], None, [0, 1, 3]),
        (["20200131", "20200229", "20200430"], None, [0, 1, 3]),
        (["10", "9", "8"], None, [2, 1, 0]),
        ([datetime.date(2000, m, 1) for m in (1, 2, 5)], None, [0, 1, 4]),
        (
            pd.array([datetime.date(2000, m, 1) for m in (1, 2, 5)], pd.ArrowDtype(pa.date32())),
            None,
            [0, 1, 4],
        ),
        (pd.Categorical([2001, 2000, 2002]), None, [1, 0, 2]),
        (pd.Categorical(["post", "pre"], ["pre", "post"], ordered=True), None, [1, 0]),
        ([np.nan, np.nan], None, [-1, -1]),
    ],
)
def test_periods(values, step, expected):
    found = periods("t", from_pandas(pd.Series(values)), step)
    assert found.dtype == np.int64
    assert found.tolist() == list(expected)


@pytest.mark.parametrize(
    ("values", "step", "error", "words"),
    [
        ([1938, 1939, 1946], None, DataError, "step=1 .*observed"),
        ([0, 1000, 2001, 3000], None, DataError, "unevenly"),
        ([0, 2, 5], 2, DataError, "holds 5"),
        ([0.0, np.inf], None, DataError, "infinite"),
        ([0.0, 1e300], 1, DataError, "too short"),
        (["2020-01-01", "soon"], None, DataError, "'soon'"),
        (["01/02/2020", "02/02/2020"], None, DataError, "to_datetime"),
        (dates("2021-01-01 09:00", "2021-01-01 10:00", "2021-01-01 13:00"), None, DataError, "1h"),
        ([1, 2], "month", OptionError, "for dates"),
        ([1, 2], 0, OptionError, "positive"),
        ([1, 2], "1", OptionError, "positive"),
        ([1, 2], "often", OptionError, "observed"),
    ],
)
def test_refusals(values, step, error, words):
    with pytest.raises(error, match=words):
        periods("t", from_pandas(pd.Series(values)), step)


@pytest.mark.parametrize("stride", [1, 1000, 2**59])
def test_time_order_sorts_and_refuses_repeats(stride):
    shuffle = np.random.default_rng(0).permutation(200)
    unit, period = (shuffle // 10).astype(np.int32), shuffle % 10 * stride
    assert shuffle[time_order("t", period, unit)].tolist() == list(range(200))
    with pytest.raises(DataError, match=r"'t' has repeated times.* 190 of 200"):
        time_order("t", period)
