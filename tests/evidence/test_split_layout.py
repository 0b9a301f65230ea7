import numpy as np
import pytest

from recbole_rgcf.evidence.split_layout import SplitOrder, compute_split_layout
from tests.synthetic import load_split, split_at_test_cut


def test_time_split_has_consecutive_periods(events, splits):
    layout = compute_split_layout(splits["time"])
    history, future = (part["timestamp"] for part in split_at_test_cut(events))
    histogram = layout.histogram
    assert layout.order is SplitOrder.GLOBAL_TIME and layout.row_counts[2] == len(future)
    assert histogram.part_times[1][1] == history.max()
    assert histogram.part_times[2] == (future.min(), future.max())
    bounds = histogram.start_time, histogram.end_time
    expected = np.histogram(future, len(histogram.counts[2]), bounds)[0]
    assert histogram.counts[2] == expected.tolist()
    assert list(map(sum, histogram.counts)) == layout.row_counts


@pytest.mark.parametrize(
    ("split", "order"), [("last", SplitOrder.USER_TIME), ("user", SplitOrder.NONE)]
)
def test_other_splits_have_no_periods(events, split, order):
    layout = compute_split_layout(load_split(events, split=split))
    assert layout.order is order and sum(layout.row_counts) == len(events)
    assert not (layout.histogram and layout.histogram.part_times)


def test_placeholder_date_does_not_stretch_the_axis(events):
    times = events["timestamp"].mask(events.index == 0, 0)
    histogram = compute_split_layout(load_split(events.assign(timestamp=times))).histogram
    assert histogram.start_time >= times[1] and sum(map(sum, histogram.counts)) == len(events)
