"""The geometry of the report's charts, which are plain HTML and SVG. Lengths are percentages."""

from collections.abc import Sequence
from typing import NamedTuple

from recbole_rgcf.evaluation.gain import Gain
from recbole_rgcf.evidence.split_layout import EventHistogram


class Rectangle(NamedTuple):
    x: float
    y: float
    width: float
    height: float


class IntervalMarks(NamedTuple):
    """The positions of zero, of a gain and of its interval's bounds on an axis."""

    zero: float
    estimate: float
    low: float
    high: float


def compute_interval_marks(gain: Gain, gains: Sequence[Gain]) -> IntervalMarks:
    """Return the marks of `gain` on an axis that spans zero and all of `gains`."""
    values = [0.0, *(value for each in gains for value in (each.absolute, *(each.interval or ())))]
    minimum = min(values)
    span = max(values) - minimum or 1.0
    low, high = gain.interval or (gain.absolute, gain.absolute)
    marks = (5 + 90 * (value - minimum) / span for value in (0.0, gain.absolute, low, high))
    return IntervalMarks(*(round(mark, 2) for mark in marks))


def stack_histogram(histogram: EventHistogram) -> list[list[Rectangle]]:
    """Return the bars of each part of the split, stacked in each bin; y grows downward."""
    bins = list(zip(*histogram.counts, strict=True))
    scale = 100 / max(map(sum, bins))
    width = 100 / len(bins)
    return [
        [
            Rectangle(n * width, 100 - scale * sum(counts[: part + 1]), width, scale * counts[part])
            for n, counts in enumerate(bins)
            if counts[part]
        ]
        for part in range(len(histogram.counts))
    ]


def format_curve_points(curve: Sequence[tuple[int, float]]) -> str:
    """Return a learning curve as the points of an SVG polyline; "" if it has only one."""
    if len(curve) < 2:
        return ""
    values = [value for _, value in curve]
    minimum = min(values)
    span = max(values) - minimum or 1.0
    return " ".join(
        f"{100 * epoch / curve[-1][0]:.0f},{100 - 100 * (value - minimum) / span:.0f}"
        for epoch, value in curve
    )
