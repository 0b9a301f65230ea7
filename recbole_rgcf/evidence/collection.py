"""Collect the evidence of one test."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from recbole_rgcf.data.dataset import Dataset
from recbole_rgcf.evaluation.evaluator import Evaluator, Outcomes
from recbole_rgcf.evaluation.sampled import SampledEvaluator
from recbole_rgcf.evidence.contributions import Contributions, measure_contributions
from recbole_rgcf.evidence.coverage import (
    ListCoverage,
    RatingCoverage,
    measure_list_coverage,
    measure_rating_coverage,
)
from recbole_rgcf.evidence.row_values import get_list_length
from recbole_rgcf.evidence.sample_users import SampleUser, draw_sample_users
from recbole_rgcf.evidence.segments import (
    Segment,
    compare_by_item_popularity,
    compare_by_user_activity,
    group_items,
)
from recbole_rgcf.models.scorers import Scorer


@dataclass(frozen=True)
class Evidence:
    """
    Attributes:
        user_count: The number of tested users.
        list_length: The cutoff of the ranking figures.
        is_fitted_to_validation: Whether the tested model learned from the validation rows too.
        sample_users: Empty if the setting of that name is 0.
        user_segments: By activity, least active first.
        item_segments: By popularity, least popular first.
        coverage: None for a test among sampled items, whose lists no user would get.
        contributions: None for a single model.
    """

    user_count: int
    list_length: int
    is_fitted_to_validation: bool
    sample_users: list[SampleUser]
    user_segments: list[Segment]
    item_segments: list[Segment]
    coverage: ListCoverage | RatingCoverage | None
    contributions: Contributions | None


@torch.no_grad()
def collect_evidence(
    dataset: Dataset,
    scorer: Scorer,
    member_names: Sequence[str],
    evaluator: Evaluator,
    outcomes: Outcomes,
    reference: Outcomes,
    sample_user_count: int,
    timeout_seconds: float,
) -> Evidence:
    """Break down a finished test. Only sample users and contributions need any scoring.

    Args:
        dataset: The data.
        scorer: The tested model.
        member_names: The model group of each of its members.
        evaluator: Of the tested users.
        outcomes: The model's.
        reference: The best baseline's; `outcomes` again if the model is a baseline.
        sample_user_count: The number of users to show.
        timeout_seconds: For the contributions.
    """
    item_groups = group_items(evaluator)
    coverage: ListCoverage | RatingCoverage | None = None
    if evaluator.targets.task == "rating":
        coverage = measure_rating_coverage(evaluator)
    elif not isinstance(evaluator, SampledEvaluator):
        coverage = measure_list_coverage(evaluator, item_groups, outcomes, reference)
    return Evidence(
        len(evaluator.users),
        get_list_length(evaluator),
        evaluator.training is dataset.split.known,
        draw_sample_users(dataset, scorer, evaluator, sample_user_count),
        compare_by_user_activity(evaluator, outcomes, reference),
        compare_by_item_popularity(evaluator, item_groups, outcomes, reference),
        coverage,
        measure_contributions(scorer, member_names, evaluator, timeout_seconds),
    )
