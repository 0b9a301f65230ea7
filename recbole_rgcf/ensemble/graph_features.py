"""The static reranker's features of the interaction graph, and of its own small factor model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from recbole_rgcf.data.interactions import DataShape, Interactions
from recbole_rgcf.ensemble.candidates import CANDIDATE_COUNT
from recbole_rgcf.ensemble.vector_features import (
    ITEM_FEATURE_NAMES,
    PAIR_FEATURE_NAMES,
    VectorFeatures,
    get_factor_scorer,
    group_histories,
)
from recbole_rgcf.models.als import AlsConfig
from recbole_rgcf.models.base import count_operations
from recbole_rgcf.models.query import Query
from recbole_rgcf.models.scorers import Scorer
from recbole_rgcf.models.training import train_without_validation
from recbole_rgcf.ops.sparse import SparseMatrix
from recbole_rgcf.runtime import use_seed
from recbole_rgcf.storage.wire import register_wire_type

EMBEDDING_CONFIG = AlsConfig(factors=64, confidence=3.0, penalty=15.0, epochs=6)
"""Smoother than a tuned ALS member, so that its vectors add to that member's."""

_EMBEDDING_NAME = "embedding"
_DEGREE_FEATURE_NAMES = (
    "popularity squared",
    "popularity inverse",
    "popularity of neighbors",
    "audience activity",
)
_GAP_FEATURE_NAME = "popularity gap"
_MAX_CACHED_ITEM_COUNT = 50_000  # up to this size, cache misses make a gather ever slower


def count_feature_operations(shape: DataShape) -> float:
    """Return the operations for one user's features from one model; see `count_operations`."""
    history_length = shape.row_count / shape.user_count
    gather_cost = 250 + 2.5 * min(shape.item_count, _MAX_CACHED_ITEM_COUNT) ** 0.5
    return count_operations(elementwise=CANDIDATE_COUNT * (gather_cost + 6 * history_length))


def list_graph_feature_names(factor_member_names: Sequence[str]) -> list[str]:
    """Return the names of `GraphFeatures.compute_features`, given the members with vectors."""
    names = [*_DEGREE_FEATURE_NAMES, _GAP_FEATURE_NAME]
    for model_name in (*factor_member_names, _EMBEDDING_NAME):
        names += [f"{model_name} {name}" for name in (*ITEM_FEATURE_NAMES, *PAIR_FEATURE_NAMES)]
    return names


@register_wire_type(
    "GraphFeatures", degree_features="degree_features", embedding="embedding", vectors="vectors"
)
@dataclass(frozen=True, eq=False)
class GraphFeatures:
    """
    Attributes:
        degree_features: (items, features), in the order of `_DEGREE_FEATURE_NAMES`. The last two
            are means over the item's users: of their items' mean log popularity, and of their log
            activity.
        embedding: The model of `EMBEDDING_CONFIG`.
        vectors: For each member, and then for `embedding`; None for a model without vectors.
    """

    degree_features: Tensor
    embedding: Scorer
    vectors: tuple[VectorFeatures | None, ...]

    @classmethod
    def from_members(
        cls,
        members: Sequence[Scorer],
        log_popularity: Tensor,
        interactions: Interactions,
        device: str,
    ) -> Self:
        """`members` must have been fitted to `interactions`; `log_popularity` is (items,)."""
        pairs = SparseMatrix.from_scipy(interactions.matrix.sign(), device)
        user_degrees = pairs.degrees.clamp(1)[:, None]
        item_degrees = pairs.T.degrees.clamp(1)[:, None]
        user_values = [pairs.matmul(log_popularity[:, None]) / user_degrees, user_degrees.log()]
        means = pairs.T.matmul(torch.cat(user_values, 1)) / item_degrees
        means[pairs.T.degrees == 0] = means[pairs.T.degrees > 0].mean(0)
        with use_seed(0, device):
            embedding = train_without_validation(EMBEDDING_CONFIG, interactions, device)
        models = map(get_factor_scorer, (*members, embedding))
        return cls(
            torch.column_stack([log_popularity.square(), 1 / item_degrees, means]),
            embedding,
            tuple(
                VectorFeatures.from_factors(model, pairs.T) if model else None for model in models
            ),
        )

    def list_feature_names(self, member_names: Sequence[str]) -> list[str]:
        """Return the names of `compute_features`; `member_names` are the members' model groups."""
        members = zip(member_names, self.vectors[:-1], strict=True)
        return list_graph_feature_names([name for name, tables in members if tables])

    def remove_item_features(self) -> Self:
        """Return these features with 0 for those that depend on the item alone."""
        vectors = tuple(
            tables and replace(tables, item_features=torch.zeros_like(tables.item_features))
            for tables in self.vectors
        )
        return replace(
            self, degree_features=torch.zeros_like(self.degree_features), vectors=vectors
        )

    def compute_features(
        self, members: Sequence[Scorer], log_popularity: Tensor, query: Query, items: Tensor
    ) -> tuple[list[Tensor], dict[int, Tensor]]:
        """Compute the features of the candidates `items`.

        Returns:
            Their consecutive (batch, features, candidates) parts; and by index, the z-scores
            (batch, candidates) of each model with vectors.
        """
        history = query.history.matrix
        sums = history.matmul(log_popularity[:, None], history.values.sign())
        gaps = log_popularity[items] - sums / history.degrees.clamp(1)[:, None]
        parts = [torch.embedding(self.degree_features, items).mT, gaps.square()[:, None]]
        groups = group_histories(history)
        z_scores = {}
        for index, model in enumerate((*members, self.embedding)):
            if (tables := self.vectors[index]) and (factors := get_factor_scorer(model)):
                pair_features, z_scores[index] = tables.compute_pair_features(
                    factors, query, items, groups
                )
                parts += [torch.embedding(tables.item_features, items).mT, pair_features]
        return parts, z_scores
