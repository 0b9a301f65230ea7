import numpy as np
import pandas as pd
import pytest

from recbole_rgcf.config import DataSettings
from recbole_rgcf.data.loading import load_events
from recbole_rgcf.errors import DataError, SettingsError

LOG = pd.DataFrame(
    {
        "user": ["u", "u", "v", "w"],
        "item": ["a", "a", "b", "c"],
        "Stars": [5, 1, 3, None],
        "action": ["purchase", "click", "purchase", "click"],
        "price": [-1, 2.5, 0, 8],
        "verified": [True, False, True, False],
        "ts": [1_704_067_200_000 + day * 86_400_000 for day in range(4)],
        "shipped": ["13/01/2024", "02/01/2024", "03/01/2024", "04/01/2024"],
    }
)


@pytest.fixture(params=["frame", "file"])
def source(request):
    LOG.to_csv("log.csv", index=False)
    return LOG if request.param == "frame" else "log.csv"


@pytest.mark.parametrize(
    ("val_interval", "expected_rows"),
    [
        ({"rating": "[3,inf)"}, [0, 2]),
        ({"Stars": "(3,5]; [0,1]"}, [0, 1]),
        ({"rating": [1, 5]}, [0, 1]),
        ({"price": "(0,inf)"}, [1, 3]),
        ({"price": [2.5, 8]}, [1, 3]),
        ({"verified": [True]}, [0, 2]),
        ({"user_id": ["v", "w"]}, [2, 3]),
        ({"event": ["purchase"], "price": "[0,1)"}, [2]),
        ({"timestamp": "[1704153600000,inf)"}, [1, 2, 3]),
        ({"ts": "[2024-01-02,2024-01-04)"}, [1, 2]),
        ({"shipped": "(-inf,2024-01-03]"}, [1, 2]),
    ],
)
def test_value_filters_apply_to_any_column(source, val_interval, expected_rows):
    loaded = load_events(source, DataSettings(val_interval=val_interval))
    assert np.flatnonzero(loaded.is_kept).tolist() == expected_rows
    assert loaded.row_counts.kept == len(expected_rows)


def test_only_an_event_filter_makes_rows_unseen():
    settings = DataSettings(val_interval={"price": "[0,inf)", "action": ["purchase"]})
    loaded = load_events(LOG, settings)
    assert loaded.is_seen.tolist() == [True, False, True, False]
    assert loaded.row_counts.removed == {"val_interval price": 1, "val_interval action": 2}


@pytest.mark.parametrize("value", [">=4", 4, "[5,1]", "[a,b]", "[nan,1]", [4, "inf"], [], ""])
def test_a_malformed_value_filter_shows_the_form(value):
    with pytest.raises(SettingsError, match=r'\{rating: "\[4,inf\)"\}'):
        load_events(LOG, DataSettings(val_interval={"rating": value}))


def test_a_malformed_count_filter_shows_the_form():
    with pytest.raises(SettingsError, match=r"--user_inter_num_interval='\[50,inf\)'"):
        load_events(LOG, DataSettings(user_inter_num_interval="50"))


@pytest.mark.parametrize(
    ("val_interval", "message"),
    [
        ({"prize": "[0,1]"}, "no column prize.*Did you mean 'price'"),
        ({"action": "[0,1]"}, "row 1: action 'purchase' is not a number"),
        ({"price": "[2024-01-01,inf)"}, "cannot be compared with dates"),
        ({"action": ["buy"]}, "leave no row.*val_interval action: 4"),
    ],
)
def test_a_filter_that_cannot_apply_is_an_error(val_interval, message):
    with pytest.raises(DataError, match=message):
        load_events(LOG, DataSettings(val_interval=val_interval))


@pytest.mark.parametrize("seed", range(5))
def test_count_filters_reach_the_fixed_point_on_distinct_pairs(seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.geometric(0.03, (900, 2)), columns=["user", "item"])
    pairs, previous_count = frame.drop_duplicates(), 0
    while len(pairs) != previous_count:
        previous_count = len(pairs)
        user_counts, item_counts = (pairs.groupby(key)[key].transform("size") for key in pairs)
        pairs = pairs[user_counts.between(4, 20) & (item_counts > 3)]
    expected = pd.MultiIndex.from_frame(frame).isin(pd.MultiIndex.from_frame(pairs))

    settings = DataSettings(user_inter_num_interval="[4,20]", item_inter_num_interval="(3,inf)")
    loaded = load_events(frame, settings)
    assert loaded.is_kept.tolist() == expected.tolist()
    assert loaded.row_counts.kept == expected.sum()
    assert len(loaded.row_counts.removed) == 2
    assert loaded.is_seen.all()
