"""The reranker of an event log: a linear score over named features, for each user's candidates.

Each member scores several views of the history. Such a signal gives two features: its z-score, and
the signed logarithm of that. The others describe the item, and the user's own events on it. A
feature's weight is linear in the user's contexts.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from recbole_rgcf.data.interactions import Interactions
from recbole_rgcf.ensemble.candidates import (
    CANDIDATE_COUNT,
    Candidates,
    CandidateScorer,
    FeatureWeights,
    StandardizedScores,
    compute_min_history_length,
)
from recbole_rgcf.ensemble.factor_scores import FactorMember, StandardizedFactors
from recbole_rgcf.ensemble.features import (
    compute_contexts,
    compute_item_features,
    compute_own_features,
)
from recbole_rgcf.models.base import ModelConfig
from recbole_rgcf.models.history_views import list_attribute_views
from recbole_rgcf.models.query import History, Query
from recbole_rgcf.models.scorers import Scorer
from recbole_rgcf.storage.wire import register_wire_type

_OWN_VIEW = "score"  # the member as it was tuned
_LINEAR_VIEWS = ("uniform", "harmonic", "exponential")
_PRIOR_VIEWS = (_OWN_VIEW, "harmonic")
_PRIOR_TRENDS = ("trend 0.01", "trend 0.1")
_PRIOR_OWN_WEIGHTS = {"own item": 5.0, "own frequency": 20.0}
_MIN_FACTORED_SCORE_COUNT = 1 << 20  # of a batch; fewer scores stay in the cache
_MIN_FACTORED_ITEM_COUNT = 8000
_LOG_SUFFIX = ", log"


def list_member_views(members: Sequence[ModelConfig], training: Interactions) -> list[list[str]]:
    """Return the views of each member. Ratings, quantities and types go through one of them."""
    views = [list(_LINEAR_VIEWS) if member.is_linear else [_OWN_VIEW] for member in members]
    linear_indices = [index for index, member in enumerate(members) if member.is_linear]
    if linear_indices:
        attributes = training.timeline.pair_attributes
        has_repeats = len(training.timeline.events) > len(training)
        extra_views = ["frequency"] * has_repeats + list_attribute_views(attributes)
        views[linear_indices[0]] += extra_views
    return views


@register_wire_type(
    "TemporalReranker",
    members="members",
    member_names="member_names",
    views="views",
    item_features="item_features",
    item_prior="item_prior",
    scores_own_items="scores_own_items",
    feature_names="feature_names",
    weights="weights",
    min_history_length="min_history_length",
)
@dataclass(frozen=True, eq=False)
class TemporalRerankerScorer(CandidateScorer):
    """contexts @ weights' @ features' for the candidates; the other items follow them.

    Attributes:
        members: The models.
        member_names: Their model groups, with which their features' names begin.
        views: The views that each member scores.
        item_features: (items,) by name.
        item_prior: (items,); it and the members' z-scores add up to select the candidates.
        scores_own_items: Whether a user's own items can be candidates.
        feature_names: The features that count; one that the data lacks is 0.
        weights: (features, contexts).
        min_history_length: From `compute_min_history_length`.
    """

    members: tuple[Scorer, ...]
    member_names: tuple[str, ...]
    views: tuple[tuple[str, ...], ...]
    item_features: dict[str, Tensor]
    item_prior: Tensor
    scores_own_items: bool
    feature_names: tuple[str, ...]
    weights: Tensor
    min_history_length: int = 1

    @classmethod
    def from_members(
        cls,
        configs: Sequence[ModelConfig],
        members: Sequence[Scorer],
        weights: FeatureWeights | None,
        interactions: Interactions,
        device: str,
    ) -> Self:
        """`members` were fitted to `interactions`. Without `weights`, all features are listed."""
        item_features = {
            name: torch.as_tensor(values.astype(np.float32), device=device)
            for name, values in compute_item_features(interactions).items()
        }
        trends = torch.stack([item_features[name].exp() for name in _PRIOR_TRENDS])
        item_prior = (trends / trends.std(1, keepdim=True).clamp(1e-6)).sum(0)
        member_names = tuple(config.model_group for config in configs)
        scores_own_items = interactions.is_excluded is not None
        views = list_member_views(configs, interactions)
        names = list(weights or item_features)
        if weights is None:
            names += [
                f"{name}: {view}{suffix}"
                for name, member_views in zip(member_names, views, strict=True)
                for view in member_views
                for suffix in ("", _LOG_SUFFIX)
            ]
            if scores_own_items:
                names += compute_own_features(History.from_interactions(interactions))
        return cls(
            tuple(members),
            member_names,
            tuple(map(tuple, views)),
            item_features,
            item_prior * interactions.timeline.events.has_clock,
            scores_own_items,
            tuple(names),
            torch.tensor(list((weights or {}).values()), dtype=torch.float32, device=device),
            compute_min_history_length(interactions),
        )

    @cached_property
    def _factor_members(self) -> dict[Scorer, FactorMember | None]:
        return {member: FactorMember.from_scorer(member) for member in self.members}

    def compute_features(self, query: Query) -> tuple[Candidates, Tensor, Tensor]:
        history = query.history
        matrix = history.matrix
        prior = self.item_prior.repeat(len(query), 1)
        own_features = compute_own_features(history) if self.scores_own_items else {}
        for name in _PRIOR_OWN_WEIGHTS.keys() & own_features.keys():
            prior[matrix.rows, matrix.columns] += _PRIOR_OWN_WEIGHTS[name] * own_features[name]
        signals = {
            f"{name}: {view}": (member, view)
            for name, member, views in zip(self.member_names, self.members, self.views, strict=True)
            for view in views
        }
        queries = {view: query.apply_view(view) for _, view in signals.values()} | {
            _OWN_VIEW: query
        }

        is_large = (
            query.item_count >= _MIN_FACTORED_ITEM_COUNT
            and prior.numel() >= _MIN_FACTORED_SCORE_COUNT
        )

        def score_signal(member: Scorer, view: str) -> StandardizedScores | StandardizedFactors:
            factor_member = self._factor_members[member] if is_large else None
            if factor_member and (scores := factor_member.standardize_scores(queries[view])):
                return scores
            return StandardizedScores.from_scores(member.score_items(queries[view]), matrix)

        # Only the signals that select the candidates are held in full at once.
        held = {
            name: score_signal(*each) for name, each in signals.items() if each[1] in _PRIOR_VIEWS
        }
        for scores in held.values():
            scores.add_scaled_scores(prior)
        candidates = Candidates.from_prior_scores(prior, query, CANDIDATE_COUNT)
        items = candidates.items

        features = {name: values[items] for name, values in self.item_features.items()}
        for name, signal in signals.items():
            z_scores = (held.pop(name, None) or score_signal(*signal)).gather_z_scores(items)
            features[name] = z_scores
            features[name + _LOG_SUFFIX] = z_scores.abs().log1p().copysign(z_scores)
        if own_features:
            entries = matrix.find_entries(items)
            padding = prior.new_zeros(1)
            features |= {name: torch.cat([v, padding])[entries] for name, v in own_features.items()}
        zeros = prior.new_zeros(items.shape)
        stacked = torch.stack([features.get(name, zeros) for name in self.feature_names], 1)
        return candidates, stacked, compute_contexts(history, self.min_history_length)

    def list_feature_names(self, member_names: Sequence[str]) -> Sequence[str]:
        return self.feature_names
