import random
from datetime import UTC, date, datetime, time

import numpy as np
import pandas as pd
import pytest

from recbole_rgcf.config import DataSettings
from recbole_rgcf.data.loading import Role, load_events
from recbole_rgcf.errors import DataError, SettingsError

INSTANT = datetime(2024, 1, 31, 17, 5, tzinfo=UTC).timestamp()
MIDNIGHT = datetime(2024, 1, 31, tzinfo=UTC).timestamp()


def load_times(time_format=None, **columns):
    frame = pd.DataFrame(columns).assign(user_id="u", item_id="i")
    return load_events(frame, DataSettings(time_format=time_format), [Role.TIME]).events


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("time_format", "step"),
    [
        ("%Y-%m-%dT%H:%M:%SZ", 1),
        ("%Y-%m-%d %H:%M:%S.%f UTC", 1),
        ("%Y/%m/%d %H:%M", 60),
        ("%Y%m%d", 86_400),
        ("%Y%m%d%H%M%S", 1),
        ("%Y%m%dT%H%M%SZ", 1),
        ("%Y%m%d %H:%M:%S", 1),
        ("%Y年%m月%d日", 86_400),
        ("%d/%b/%Y:%H:%M:%S %z", 1),
        ("%m/%d/%Y %I:%M:%S %p", 1),
        ("%d/%m/%y %H:%M", 60),
        ("%d.%m.%Y", 86_400),
        ("%m %d, %Y", 86_400),
        ("%B %d, %Y", 86_400),
        ("%d-%b-%y", 86_400),
        ("%a, %d %b %Y %H:%M:%S GMT", 1),
        ("%a %b %d %H:%M:%S %z %Y", 1),
    ],
)
def test_random_instants_are_read_back(time_format, step, seed):
    rng = random.Random(seed)
    seconds = [rng.randrange(10**9, 2 * 10**9) // step * step for _ in range(60)]
    cells = [datetime.fromtimestamp(each, UTC).strftime(time_format) for each in seconds]
    events = load_times(timestamp=cells)
    assert events.has_instants
    assert events.times.tolist() == seconds
    assert load_times(time_format, timestamp=cells).times.tolist() == seconds


@pytest.mark.parametrize(
    "cells",
    [
        *([int(INSTANT) * 1000**exponent] for exponent in range(4)),
        [f"{INSTANT}"],
        ["45322.7118055556"],
        ["2024-01-31T18:05:00+01:00", "2024-01-31 17:05", "2024-01-31 12:05:00.000 -0500"],
        ["1/31/2024 5:05 pm", "2024-01-31T17:05:00Z", "January 31st, 2024 at 17:05"],
        [pd.Timestamp("2024-01-31 18:05", tz="Europe/Paris")],
        [np.datetime64("2024-01-31T17:05", "s")],
    ],
)
def test_spellings_of_one_instant(cells):
    assert load_times(timestamp=cells).times.tolist() == [INSTANT] * len(cells)


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"date": ["31.01.2024"] * 2, "time": ["17:05", ""]}, [INSTANT, MIDNIGHT]),
        ({"OrderDate": [20240131], "OrderTime": ["5:05:00 PM"]}, [INSTANT]),
        ({"date": [date(2024, 1, 31)], "time": [time(17, 5)]}, [INSTANT]),
        ({"date": ["2024-01-31"], "time": ["2024-01-31 17:05"]}, [INSTANT]),
        ({"event_date": ["2024-01-31"], "time": ["17:05"]}, [INSTANT]),
        ({"date": ["2024-01-31"], "timestamp": ["17:05:00"]}, [INSTANT]),
        ({"date": ["2024-01-31"], "timestamp": [INSTANT]}, [INSTANT]),
        ({"date": ["Sept 1, 2024"], "time": ["0:00"]}, [MIDNIGHT + 214 * 86_400]),
        ({"date": ["2024-01-31"], "time": [90]}, [MIDNIGHT]),
    ],
)
def test_date_and_time_columns_are_joined(columns, expected):
    assert load_times(**columns).times.tolist() == expected


@pytest.mark.parametrize("time_format", ["%d/%m/%Y", "%d/%m/%Y %H:%M"])
def test_time_format_covers_the_date_or_both_columns(time_format):
    events = load_times(time_format, date=["01/02/2024"], time=["17:05"])
    assert events.times.tolist() == [INSTANT + 86_400]


@pytest.mark.parametrize("cells", [[3, 1, 2], [2019, 2020], [20_000_000, 20_000_077], [0.5, 1.5]])
def test_small_numbers_are_positions(cells):
    events = load_times(timestamp=cells)
    assert (events.times.tolist(), events.has_instants) == (cells, False)


def test_one_row_decides_the_order_of_day_and_month():
    for last_cell, day_count in (("13/01/2024", 1), ("01/13/2024", -29)):
        events = load_times(date=["01/02/2024"] * 5000 + [last_cell])
        assert events.times[0] == MIDNIGHT + day_count * 86_400


def test_a_rare_format_is_parsed():
    cells = ["2024-01-31 17:05:00.0 UTC"] * 5000
    cells[7] = "2024-01-31 17:05:00 UTC"
    assert set(load_times(timestamp=cells).times) == {INSTANT}


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/01/2024", "01/02/2024"], "row 2: date '01/02/2024' is ambiguous.*--time_format"),
        (["13/01/2024", "14/01/2024", "01/15/2024"], "row 3"),
        (["2024-01-31", "2024-02-30"], "row 2"),
        (["2024-01-31", "yesterday"], "row 2.*--time_format"),
        (["1", "2", "soon"], "row 3: date 'soon' is not a number"),
        ([20240131, 20240130, 20240132], "row 3"),
        ([1_700_000_000, 1_700_000_001, 1_700_000_000_000], "row 3.*epoch seconds"),
        ([1_700_000_000_000, 1_700_000_000_001, 1_700_000_000], "row 3.*epoch milliseconds"),
    ],
)
def test_errors_name_the_row(cells, message):
    with pytest.raises(DataError, match=message):
        load_times(date=cells)


def test_time_format_is_checked():
    with pytest.raises(DataError, match="does not match --time_format"):
        load_times("%d/%m/%Y", date=["2024-01-31"])
    with pytest.raises(SettingsError, match="time_format '%Q'"):
        load_times("%Q", date=["2024-01-31"])
    assert load_times("%s", date=[5]).has_instants
