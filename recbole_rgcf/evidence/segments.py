"""The test's result for groups of users by activity, and of items by popularity."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from recbole_rgcf.evaluation.evaluator import Evaluator, Outcomes
from recbole_rgcf.evaluation.gain import Gain
from recbole_rgcf.evidence.row_values import (
    compare_row_values,
    compute_row_values,
    get_lists,
    get_row_metric,
)

_QUANTILES = (0.25, 0.5, 0.75)
_MIN_GROUP_SHARE = 0.05  # if most degrees are equal, the few others form no group


@dataclass(frozen=True)
class DegreeRange:
    """`id_count` users or items, each with `minimum` to `maximum` training pairs."""

    minimum: int
    maximum: int
    id_count: int


@dataclass(frozen=True, eq=False)
class DegreeGroups:
    """Users or items, grouped by their number of training pairs.

    Attributes:
        ranges: Of each group, in increasing order.
        labels: The group of each id's index; -1 for an id in no group.
    """

    ranges: list[DegreeRange]
    labels: np.ndarray

    @classmethod
    def from_weights(cls, degrees: np.ndarray, ids: np.ndarray, weights: np.ndarray) -> Self:
        """Cut the indices `ids` at quartiles of their `weights`; degree 0 is a group of its own."""
        values: np.ndarray = degrees[ids]
        shares = np.bincount(values, weights).cumsum() / weights.sum()
        cuts = np.abs(shares[:, None] - _QUANTILES).argmin(0)
        cuts = cuts[np.minimum(shares[cuts], 1 - shares[cuts]) >= _MIN_GROUP_SHARE]
        groups = np.unique(np.searchsorted([0, *cuts], values), return_inverse=True)[1]
        labels = np.full(len(degrees), -1)
        labels[ids] = groups
        members = (values[groups == group] for group in range(groups.max() + 1))
        return cls([DegreeRange(int(v.min()), int(v.max()), len(v)) for v in members], labels)


@dataclass(frozen=True)
class Segment:
    """One group of users or of items, with the model's gain on its test pairs."""

    degrees: DegreeRange
    gain: Gain


def group_users(evaluator: Evaluator) -> DegreeGroups:
    """Return the tested users in groups of about equal size."""
    users = evaluator.users.cpu().numpy()
    degrees = np.bincount(evaluator.training.users, minlength=evaluator.targets.user_count)
    return DegreeGroups.from_weights(degrees, users, np.ones(len(users)))


def group_items(evaluator: Evaluator) -> DegreeGroups:
    """Return the items in groups that have about equal shares of the training pairs."""
    item_count = max(evaluator.training.item_count, evaluator.targets.item_count)
    degrees = np.bincount(evaluator.training.items, minlength=item_count)
    return DegreeGroups.from_weights(degrees, np.arange(1, item_count), degrees[1:])


def _compare_rows_by_label(
    evaluator: Evaluator, ranges: list[DegreeRange], labels: np.ndarray, *outcomes: Outcomes
) -> list[Segment]:
    metric = get_row_metric(evaluator)
    values, reference = (compute_row_values(evaluator, each) for each in outcomes)
    return [
        Segment(degrees, compare_row_values(metric, values[rows], reference[rows]))
        for group, degrees in enumerate(ranges)
        if (rows := labels == group).any()
    ]


def compare_by_user_activity(
    evaluator: Evaluator, outcomes: Outcomes, reference: Outcomes
) -> list[Segment]:
    """Return the gain of `outcomes` over `reference` in each group of `group_users`."""
    groups = group_users(evaluator)
    is_rating = evaluator.targets.task == "rating"
    labels = groups.labels[evaluator.targets.users if is_rating else evaluator.users.cpu().numpy()]
    return _compare_rows_by_label(evaluator, groups.ranges, labels, outcomes, reference)


def compare_by_item_popularity(
    evaluator: Evaluator, groups: DegreeGroups, outcomes: Outcomes, reference: Outcomes
) -> list[Segment]:
    """Return the gain of `outcomes` over `reference` for each of the item `groups` with a target.

    A group's recall counts only the targets in it, for the users who have one.
    """
    targets = evaluator.targets
    labels: np.ndarray = groups.labels[targets.items]
    if targets.task == "rating":
        return _compare_rows_by_label(evaluator, groups.ranges, labels, outcomes, reference)
    users = evaluator.users.cpu().numpy()
    lists = (get_lists(evaluator, each) for each in (outcomes, reference))
    hit_labels = [np.where(hits, groups.labels[items], -1) for items, hits in lists]
    segments = []
    for group, degrees in enumerate(groups.ranges):
        counts = np.bincount(targets.users[labels == group], minlength=targets.user_count)[users]
        if (rows := counts > 0).any():
            recalls = ((each == group).sum(1)[rows] / counts[rows] for each in hit_labels)
            gain = compare_row_values(get_row_metric(evaluator), *recalls)
            segments.append(Segment(degrees, gain))
    return segments
