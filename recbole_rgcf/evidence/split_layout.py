"""Where the training, validation and test rows lie in time."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from recbole_rgcf.data.interactions import Split

_BIN_COUNT = 80
_OUTLIER_SHARE = 0.001  # a few placeholder dates, such as 1970, would stretch the axis


class SplitOrder(StrEnum):
    """What separates the parts of a split."""

    GLOBAL_TIME = "global time"
    USER_TIME = "user time"
    NONE = "none"


@dataclass(frozen=True)
class EventHistogram:
    """
    Attributes:
        start_time: Of the first bin, in seconds since the Unix epoch. It holds earlier events too.
        end_time: Of the last bin.
        counts: For training, validation and test, the number of events in each bin.
        part_times: The first and last time of each part; empty unless time separates the parts.
    """

    start_time: float
    end_time: float
    counts: list[list[int]]
    part_times: list[tuple[float, float]]


@dataclass(frozen=True)
class SplitLayout:
    """
    Attributes:
        order: See that class.
        row_counts: Of training, validation and test: events under a split by time, else pairs.
        histogram: None unless the split is by time, and the times are dates.
    """

    order: SplitOrder
    row_counts: list[int]
    histogram: EventHistogram | None


def compute_split_layout(split: Split) -> SplitLayout:
    """Return the layout of `split`."""
    logs = [part.events for part in (split.train, split.known, split.whole)]
    nested_times = [events.required_times for events in logs if events is not None]
    whole = split.whole.events
    if whole is None or not split.is_temporal:
        sizes = [len(part) for part in (split.train, split.valid, split.test)]
        return SplitLayout(SplitOrder.NONE, sizes, None)
    times = whole.required_times
    ends = [len(each) for each in nested_times]
    is_global = whole.has_clock and all(each[-1] == times[len(each) - 1] for each in nested_times)
    histogram = None
    if whole.has_instants and whole.has_clock:
        start_time = times[min(int(_OUTLIER_SHARE * len(times)), ends[0] - 1)]
        if start_time - times[0] < times[-1] - start_time:
            start_time = times[0]
        edges = np.linspace(start_time, times[-1], _BIN_COUNT + 1)[1:]
        totals = [np.searchsorted(each, edges, side="right") for each in nested_times]
        counts = np.diff(np.diff(totals, axis=1, prepend=0), axis=0, prepend=0)
        bounds = zip([0, *ends], ends, strict=False) if is_global else ()
        part_times = [(float(times[start]), float(times[end - 1])) for start, end in bounds]
        histogram = EventHistogram(float(start_time), float(times[-1]), counts.tolist(), part_times)
    order = SplitOrder.GLOBAL_TIME if is_global else SplitOrder.USER_TIME
    return SplitLayout(order, np.diff(ends, prepend=0).tolist(), histogram)
