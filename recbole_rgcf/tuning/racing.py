"""Validate on a quarter of the users first, and stop if the model trails its group's best there."""

from dataclasses import dataclass

import torch

from recbole_rgcf.evaluation.evaluator import Evaluator, concatenate_outcomes
from recbole_rgcf.evaluation.objective import Metrics
from recbole_rgcf.models.scorers import Scorer

_SAMPLE_STRIDE = 4
_MIN_USER_COUNT = 4000  # with fewer, the sample's paired error exceeds 2% of a typical Recall@20


@dataclass(frozen=True)
class Validation:
    """
    Attributes:
        metrics: Of all users; an estimate if `user_share` is below 1.
        sample_metrics: Of the sample; empty if there are too few users for one.
        user_share: The share of the users who were scored.
    """

    metrics: Metrics
    sample_metrics: Metrics
    user_share: float = 1.0


def validate_scorer(
    evaluator: Evaluator, scorer: Scorer, incumbent: Validation | None = None
) -> Validation:
    """Return the metrics of `scorer`.

    If it trails `incumbent` on the sample, the other users are not scored. Each metric is then the
    incumbent's, times the ratio of the two on the sample, so `scorer` trails it there too.
    """
    if evaluator.targets.task == "rating" or len(evaluator.users) < _MIN_USER_COUNT:
        return Validation(evaluator.evaluate(scorer), {})
    is_sampled = torch.arange(len(evaluator.users)) % _SAMPLE_STRIDE == 0
    outcomes = evaluator.select_users(is_sampled).collect_outcomes(scorer)
    sample_metrics = evaluator.compute_metrics(outcomes)
    get_score = evaluator.objective.get_signed_score
    if incumbent and get_score(sample_metrics) < get_score(incumbent.sample_metrics):
        estimates = {
            name: incumbent.metrics[name] * value / (incumbent.sample_metrics[name] or 1)
            for name, value in sample_metrics.items()
        }
        return Validation(estimates, sample_metrics, 1 / _SAMPLE_STRIDE)
    other_outcomes = evaluator.select_users(~is_sampled).collect_outcomes(scorer)
    metrics = evaluator.compute_metrics(concatenate_outcomes([outcomes, other_outcomes]))
    return Validation(metrics, sample_metrics)
