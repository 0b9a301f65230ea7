"""`feature_weight`, with which a family that learns from events also reads the feature tables."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from recbole_rgcf.data.interactions import DataShape, Interactions
from recbole_rgcf.errors import SettingsError
from recbole_rgcf.models.base import define_hyperparameter, find_option_index
from recbole_rgcf.models.history_config import HistoryModelConfig

_FEATURE_WEIGHTS = (0.0, 1.0, 2.0, 4.0, 8.0, 16.0)


@dataclass(frozen=True, kw_only=True)
class FeatureModelConfig(HistoryModelConfig):
    """A family that ignores the feature tables at `feature_weight` 0, where its search starts."""

    feature_weight: float = define_hyperparameter(0.0, omits_default=True)
    """The weight of the feature tables beside the events; 0 ignores them."""

    @property
    def uses_features(self) -> bool:
        return self.feature_weight > 0

    def iterate_feature_neighbors(self) -> Iterator[Self]:
        index = find_option_index(_FEATURE_WEIGHTS, self.feature_weight)
        for neighbor_index in (index + 1, index - 1):
            if 0 <= neighbor_index < len(_FEATURE_WEIGHTS):
                yield replace(self, feature_weight=_FEATURE_WEIGHTS[neighbor_index])

    def __str__(self) -> str:
        return super().__str__() + f" feature_weight={self.feature_weight}" * self.uses_features


@dataclass(frozen=True, kw_only=True)
class TokenUserConfig(FeatureModelConfig):
    """A family in which each token of the item table is one more user, who has the items with
    that token at `feature_weight` times their TF-IDF value (CEASE; Jeunen et al., RecSys 2020)."""

    def add_token_users(self, shape: DataShape) -> DataShape:
        """Return an upper bound on the shape that `prepare_interactions` gives."""
        if not self.feature_weight:
            return shape
        return replace(
            shape,
            row_count=shape.row_count + shape.feature_entry_count,
            user_count=shape.user_count + shape.item_token_count,
        )

    def prepare_interactions(self, interactions: Interactions) -> Interactions:
        pairs = super().prepare_interactions(interactions)
        if not self.feature_weight:
            return pairs
        if not pairs.item_features:
            raise SettingsError(f"feature_weight needs item_features for family={self.family}.")
        items = np.flatnonzero(pairs.item_degrees)
        features = pairs.item_features.matrix[items]
        entries = features[:, features.getnnz(0) > 1].tocoo()
        token_pairs = Interactions(
            pairs.user_count + entries.col.astype(np.int64),
            items[entries.row],
            pairs.user_count + entries.shape[1],
            pairs.item_count,
            weights=self.feature_weight * entries.data,
        )
        weights = np.ones(len(pairs), np.float32) if pairs.weights is None else pairs.weights
        return replace(pairs, weights=weights, is_excluded=None) + token_pairs
