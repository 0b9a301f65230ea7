"""A weighted mean of predicted ratings, and the choice of its members."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from recbole_rgcf.ensemble.greedy import BlendFit, select_members
from recbole_rgcf.evaluation.evaluator import Evaluator
from recbole_rgcf.models.query import Query
from recbole_rgcf.models.scorers import Scorer
from recbole_rgcf.storage.wire import register_wire_type

_RIDGE = 2.0  # toward equal weights, in squared errors of one rating
_MIN_RELATIVE_GAIN = 1e-6  # more than rounding lets a copy of a member gain


@register_wire_type("Average", members="members", weights="weights")
@dataclass(frozen=True, eq=False)
class AverageScorer(Scorer):
    """The sum over m of weights[m] * members[m]."""

    members: tuple[Scorer, ...]
    weights: tuple[float, ...]

    def _sum_weighted(self, scores: list[Tensor]) -> Tensor:
        weighted = zip(self.weights, scores, strict=True)
        return torch.stack([weight * values for weight, values in weighted]).sum(0)

    def score_items(self, query: Query) -> Tensor:
        return self._sum_weighted([member.score_items(query) for member in self.members])

    def score_pairs(self, query: Query, items: Tensor) -> Tensor:
        return self._sum_weighted([member.score_pairs(query, items) for member in self.members])


def fit_average(scorers: Sequence[Scorer], evaluator: Evaluator) -> BlendFit:
    """Select members among `scorers`, the first of which is the best alone, and weigh them.

    Any gain admits a member: a mean of close models is safer than the one that happened to lead.
    """
    outcomes = [evaluator.collect_outcomes(scorer) for scorer in scorers]
    all_errors = torch.cat([each["rec.score"] - each["data.label"] for each in outcomes], 1)

    def fit_weights(members: list[int]) -> BlendFit:
        """Ridge regression with weights that sum to 1, of which none is negative."""
        errors = all_errors[:, members]
        ridge = _RIDGE * errors.square().mean() + 1e-12
        gram = errors.T @ errors + ridge * torch.eye(len(members))
        weights = torch.linalg.solve(gram, torch.ones_like(gram[0])).clamp_(0)
        weights /= weights.sum()
        return BlendFit(members, weights, (errors @ weights).square())

    def is_improvement(extended: BlendFit, current: BlendFit) -> bool:
        threshold = (1 - _MIN_RELATIVE_GAIN) * current.losses.sum()
        return bool(extended.weights[-1] and extended.losses.sum() < threshold)

    return select_members(len(scorers), fit_weights, is_improvement)
