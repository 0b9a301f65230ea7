"""Content similarity: the cosine between an item's features and those of the history's items.

With F the (items, tokens) feature matrix, a history x gets x D_i^-source_damping F F'
D_i^popularity_exponent. Each token's weight is first multiplied by its item count^-token_damping.
"""

from dataclasses import dataclass

import numpy as np
lazy import scipy.sparse as sp

from recbole_rgcf.data.feature_encoding import normalize_rows
from recbole_rgcf.data.interactions import DataShape, Interactions
from recbole_rgcf.errors import SettingsError
from recbole_rgcf.models.base import CostEstimate, Trainer, count_operations, define_hyperparameter
from recbole_rgcf.models.history_config import HistoryModelConfig
from recbole_rgcf.models.scorers import Scorer
from recbole_rgcf.models.two_hop import TwoHopScorer
from recbole_rgcf.ops.sparse import SparseMatrix


@dataclass(frozen=True, kw_only=True)
class ContentConfig(HistoryModelConfig):
    """The cosine between an item's features and those of the history's items.

    Attributes:
        source_damping: A history's item is weighted by its degree to the minus this power.
        token_damping: A token is weighted by its item count to the minus this power.
        popularity_exponent: An item's score is multiplied by its degree to this power.
    """

    family = "content"
    needs_item_features = True
    is_linear = True

    source_damping: float = define_hyperparameter(0.0, 0.0, 0.25, 0.5)
    token_damping: float = define_hyperparameter(0.0, 0.0, 0.15, 0.3)
    popularity_exponent: float = define_hyperparameter(0.1, 0.0, 0.1, 0.25)

    def create_trainer(self, interactions: Interactions, device: str) -> Trainer[ContentConfig]:
        if not interactions.item_features:
            raise SettingsError("family=content needs item_features.")
        return ContentTrainer(self, interactions, device)

    def estimate_cost(self, shape: DataShape) -> CostEstimate:
        entry_count = shape.feature_entry_count + shape.item_count
        return CostEstimate(
            count_operations(elementwise=200 * entry_count),
            count_operations(sparse=entry_count, elementwise=2 * shape.item_count),
            megabytes=40 * entry_count / 1e6,
        )

    def describe_stages(self) -> list[tuple[str, str]]:
        return [
            ("The user's items", f"degree^-{self.source_damping}"),
            ("Their features", f"TF-IDF x item count^-{self.token_damping}"),
            ("Items with those features", f"degree^{self.popularity_exponent}"),
        ]


class ContentTrainer(Trainer[ContentConfig]):
    def build_scorer(self) -> Scorer:
        config = self.config
        pairs = self.interactions
        assert pairs.item_features
        features = pairs.item_features.matrix[: pairs.item_count]
        item_counts = features.getnnz(0)
        tokens = np.flatnonzero(item_counts > 1) if item_counts.max() > 1 else np.arange(1)
        features = normalize_rows(features @ sp.diags(item_counts.clip(1) ** -config.token_damping))
        features = features[:, tokens]
        degrees = pairs.item_weight_sums.clip(1)
        sources = sp.diags(degrees**-config.source_damping) @ features
        targets = sp.diags(degrees**config.popularity_exponent) @ features
        # The walk passes through tokens in place of users.
        return TwoHopScorer(
            SparseMatrix.from_scipy(sources.T, self.device),
            SparseMatrix.from_scipy(targets, self.device),
        )
