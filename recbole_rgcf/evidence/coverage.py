"""How much of the catalog a model uses."""

from dataclasses import dataclass

import numpy as np

from recbole_rgcf.evaluation.evaluator import Evaluator, Outcomes
from recbole_rgcf.evidence.row_values import get_lists
from recbole_rgcf.evidence.segments import DegreeGroups, DegreeRange


@dataclass(frozen=True)
class ItemUsage:
    """
    Attributes:
        item_count: The number of distinct items in some lists.
        shares: The share of the lists' entries in each popularity group.
    """

    item_count: int
    shares: list[float]


@dataclass(frozen=True)
class ListCoverage:
    """The items in the tested users' lists and targets.

    Attributes:
        ranges: The popularity groups, least popular first; together they are the catalog.
        model: Of the model's lists.
        reference: Of the baseline's lists.
        targets: Of the held-out pairs.
    """

    ranges: list[DegreeRange]
    model: ItemUsage
    reference: ItemUsage
    targets: ItemUsage

    @property
    def catalog_size(self) -> int:
        return sum(each.id_count for each in self.ranges)


@dataclass(frozen=True)
class RatingCoverage:
    """
    Attributes:
        item_count: The number of items with a training rating.
        catalog_size: The number of all items.
        known_share: The share of the test ratings whose user and item have training ratings.
    """

    item_count: int
    catalog_size: int
    known_share: float


def _measure_usage(items: np.ndarray, groups: DegreeGroups) -> ItemUsage:
    counts = np.bincount(items.ravel(), minlength=len(groups.labels))[1:]  # 0 pads a short list
    group_counts = np.bincount(groups.labels[1:], counts)
    shares = group_counts / max(int(counts.sum()), 1)
    return ItemUsage(int(np.count_nonzero(counts)), shares.tolist())


def measure_list_coverage(
    evaluator: Evaluator, groups: DegreeGroups, outcomes: Outcomes, reference: Outcomes
) -> ListCoverage:
    """Count the items in the lists of `outcomes` and `reference`, by the item `groups`."""
    targets = evaluator.targets
    is_tested = np.isin(targets.users, evaluator.users.cpu().numpy())
    return ListCoverage(
        groups.ranges,
        _measure_usage(get_lists(evaluator, outcomes)[0], groups),
        _measure_usage(get_lists(evaluator, reference)[0], groups),
        _measure_usage(targets.items[is_tested], groups),
    )


def measure_rating_coverage(evaluator: Evaluator) -> RatingCoverage:
    """Count the items and the test ratings for which the tested model has training ratings."""
    training, targets = evaluator.training, evaluator.targets
    is_known = np.isin(targets.users, training.users) & np.isin(targets.items, training.items)
    item_count = int(np.count_nonzero(training.item_degrees))
    return RatingCoverage(item_count, targets.item_count - 1, float(is_known.mean()))
