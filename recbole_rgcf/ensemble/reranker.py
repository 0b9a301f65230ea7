"""The static reranker: the members' summed z-scores pick candidates, and named features order them.

The basic features are the item's log popularity and, for each member, its z-score and the signed
logarithm of that, which compresses the filters' long tails. `GraphFeatures` follow them. Each has a
second weight for the user's log activity, since the best member differs between light and heavy
users.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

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
    sum_scaled_scores,
)
from recbole_rgcf.ensemble.graph_features import GraphFeatures
from recbole_rgcf.ensemble.reranker_fit import CandidateLists, fit_feature_weights
from recbole_rgcf.ensemble.vector_features import is_dot_product
from recbole_rgcf.errors import validate_choice
from recbole_rgcf.evaluation.evaluator import Evaluator
from recbole_rgcf.evaluation.objective import Metrics
from recbole_rgcf.models.query import Query
from recbole_rgcf.models.scorers import Scorer
from recbole_rgcf.storage.wire import register_wire_type

STATIC_CONTEXT_NAMES = ("constant", "activity")

_RIDGE = 10.0
_MEMBER_FEATURES = ("z-score", "log z-score")
_MAX_SMALL_ITEM_COUNT = 10_000
_LEADING_MEMBER_COUNT = 2


def selects_candidates(member_index: int, is_factor_model: bool, item_count: int) -> bool:
    """Return whether a member scores all items, and not only the candidates of the other members.

    Each further member that selects adds up to 1% to Recall, and its cost grows with `item_count`.
    """
    is_leading = member_index < _LEADING_MEMBER_COUNT
    return is_leading or not is_factor_model or item_count <= _MAX_SMALL_ITEM_COUNT


def list_basic_feature_names(member_names: Sequence[str]) -> list[str]:
    """Return the names of the features that a reranker has without `GraphFeatures`."""
    names = (f"{member} {name}" for member in member_names for name in _MEMBER_FEATURES)
    return ["popularity", *names]


@register_wire_type(
    "Stack",
    members="members",
    weights="weights",
    popularity="log_popularity",
    mean_log_degree="mean_log_degree",
    graph_features="graph_features",
    min_history_length="min_history_length",
)
@dataclass(frozen=True, eq=False)
class RerankerScorer(CandidateScorer):
    """
    Attributes:
        members: The models.
        weights: (features, contexts) flattened, in the order of `list_feature_names`.
        log_popularity: (items,), centered.
        mean_log_degree: Of the training users; it centers a history's log length.
        graph_features: None for a reranker of the basic features.
        min_history_length: From `compute_min_history_length`.
    """

    members: tuple[Scorer, ...]
    weights: Tensor
    log_popularity: Tensor
    mean_log_degree: float
    graph_features: GraphFeatures | None = None
    min_history_length: int = 1

    @classmethod
    def from_members(
        cls,
        members: Sequence[Scorer],
        weights: Sequence[float],
        interactions: Interactions,
        device: str,
    ) -> Self:
        """Return the reranker of the basic features; `members` were fitted to `interactions`."""
        user_degrees = torch.from_numpy(interactions.user_degrees)
        item_degrees = torch.from_numpy(interactions.item_degrees)
        log_popularity = item_degrees.clamp(1).log()
        return cls(
            tuple(members),
            torch.tensor(weights, dtype=torch.float32, device=device),
            (log_popularity - log_popularity[item_degrees > 0].mean()).to(device),
            float(user_degrees[user_degrees > 0].log().mean()),
        )

    @classmethod
    def create_with_graph_features(
        cls, members: Sequence[Scorer], interactions: Interactions, device: str
    ) -> Self:
        """Return the reranker of all features, which still needs `apply_weights`."""
        basic = cls.from_members(members, [], interactions, device)
        features = GraphFeatures.from_members(members, basic.log_popularity, interactions, device)
        min_length = compute_min_history_length(interactions)
        return replace(basic, graph_features=features, min_history_length=min_length)

    def apply_weights(self, weights: FeatureWeights, member_names: Sequence[str]) -> Self:
        """Return this reranker with `weights`; a feature that they omit gets 0.

        Raises:
            SettingsError: `weights` name a feature that this reranker lacks.
        """
        names = self.list_feature_names(member_names)
        for name in weights:
            validate_choice("A feature in weights", name, names)
        rows = [weights.get(name, [0.0] * len(STATIC_CONTEXT_NAMES)) for name in names]
        return replace(self, weights=self.log_popularity.new_tensor(rows).flatten())

    def remove_item_features(self) -> Self:
        """Return this reranker with 0 for the features of popularity and of the item alone."""
        return replace(
            self,
            log_popularity=torch.zeros_like(self.log_popularity),
            graph_features=self.graph_features and self.graph_features.remove_item_features(),
        )

    def list_feature_names(self, member_names: Sequence[str]) -> Sequence[str]:
        names = list_basic_feature_names(member_names)
        if self.graph_features:
            names += self.graph_features.list_feature_names(member_names)
        return names

    def compute_features(self, query: Query) -> tuple[Candidates, Tensor, Tensor]:
        graph_features = self.graph_features
        selecting_members = {
            index: StandardizedScores.from_scores(member.score_items(query), query.history.matrix)
            for index, member in enumerate(self.members)
            if selects_candidates(
                index, bool(graph_features) and is_dot_product(member), query.item_count
            )
        }
        prior_scores = sum_scaled_scores(selecting_members.values())
        candidates = Candidates.from_prior_scores(prior_scores, query, CANDIDATE_COUNT)
        items = candidates.items
        parts, z_scores = (
            graph_features.compute_features(self.members, self.log_popularity, query, items)
            if graph_features
            else ([], {})
        )
        z_scores |= {
            index: each.gather_z_scores(items) for index, each in selecting_members.items()
        }
        basic_features = [self.log_popularity[items]]
        for values in (z_scores[index] for index in range(len(self.members))):
            basic_features += [values / 5, values.abs().log1p().copysign(values)]
        activity = query.history_lengths.clamp(self.min_history_length).log() - self.mean_log_degree
        contexts = torch.stack([torch.ones_like(activity), activity], 1)
        return candidates, torch.cat([torch.stack(basic_features, 1), *parts], 1), contexts


@dataclass(frozen=True)
class RerankerFit:
    """
    Attributes:
        scorer: The reranker.
        weights: Its weights by name.
        metrics: Of ranking each user with weights that were fitted without that user's fold.
    """

    scorer: RerankerScorer
    weights: FeatureWeights
    metrics: Metrics


def fit_reranker(
    scorers: Sequence[Scorer], member_names: Sequence[str], evaluator: Evaluator
) -> RerankerFit | None:
    """Fit a reranker over `scorers` to the targets of `evaluator`.

    Returns:
        None if the candidates hold too few targets to fit any weights.
    """
    reranker = RerankerScorer.create_with_graph_features(
        scorers, evaluator.training, evaluator.device
    )
    lists = CandidateLists.from_reranker(reranker, evaluator)
    if not (fit := fit_feature_weights(reranker.list_feature_names(member_names), [lists], _RIDGE)):
        return None
    weights, [outcomes] = fit
    scorer = reranker.apply_weights(weights, member_names)
    return RerankerFit(scorer, weights, evaluator.compute_metrics(outcomes))
