"""A degree-normalized walk: from a user's items to their other users, and on to those users' items.

A history x gets x D_i^-source_damping X' D_u^-user_damping X D_i^-target_damping. This generalizes
RP3beta (Paudel et al., TiiS 2016), and never forms an items-by-items matrix.
"""

from dataclasses import dataclass

from torch import Tensor

from recbole_rgcf.data.interactions import DataShape, Interactions
from recbole_rgcf.models.base import (
    CostEstimate,
    Trainer,
    count_operations,
    define_hyperparameter,
)
from recbole_rgcf.models.feature_config import TokenUserConfig
from recbole_rgcf.models.query import Query
from recbole_rgcf.models.scorers import Scorer
from recbole_rgcf.ops.sparse import SparseMatrix
from recbole_rgcf.storage.wire import register_wire_type

_MAX_CACHED_NODE_COUNT = 200_000  # above this, a batch's dense operand no longer fits the cache


@dataclass(frozen=True, kw_only=True)
class TwoHopConfig(TokenUserConfig):
    """A sparse walk from a history's items to their users, and on to those users' items.

    Attributes:
        source_damping: A history's item is weighted by its degree to the minus this power.
        user_damping: A user is weighted by their degree to the minus this power.
        target_damping: An item's score is divided by its degree to this power.
    """

    family = "two_hop"
    is_linear = True

    source_damping: float = define_hyperparameter(0.5, 0.25, 0.5, 0.75, 1.0)
    user_damping: float = define_hyperparameter(0.75, 0.25, 0.5, 0.75, 1.0)
    target_damping: float = define_hyperparameter(0.15, 0.0, 0.15, 0.3, 0.45, 0.6)

    def create_trainer(self, interactions: Interactions, device: str) -> Trainer[TwoHopConfig]:
        return TwoHopTrainer(self, interactions, device)

    def estimate_cost(self, shape: DataShape) -> CostEstimate:
        shape = self.add_token_users(shape)
        products = shape.row_count * (1 if shape.node_count < _MAX_CACHED_NODE_COUNT else 2.5)
        return CostEstimate(
            count_operations(elementwise=100 * shape.row_count),
            count_operations(sparse=products, elementwise=shape.node_count),
            megabytes=shape.node_count * 1e-3,
        )

    def describe_stages(self) -> list[tuple[str, str]]:
        return [
            ("The user's items", f"degree^-{self.source_damping}"),
            ("Other users of those items", f"degree^-{self.user_damping}"),
            ("Their items", f"degree^-{self.target_damping}"),
        ]


@register_wire_type("Walk", history="user_item_matrix", audience="item_user_matrix")
@dataclass(frozen=True, eq=False)
class TwoHopScorer(Scorer):
    """history @ user_item_matrix' @ item_user_matrix'.

    Attributes:
        user_item_matrix: (users, items), the weight of the step from an item to a user.
        item_user_matrix: (items, users), the weight of the step from that user to an item.
    """

    user_item_matrix: SparseMatrix
    item_user_matrix: SparseMatrix

    def score_items(self, query: Query) -> Tensor:
        similarities = self.user_item_matrix.matmul(query.history.matrix.to_dense_transpose())
        return self.item_user_matrix.matmul(similarities).T


def build_two_hop_scorer(
    config: TwoHopConfig, interactions: Interactions, device: str, scale: float = 1.0
) -> TwoHopScorer:
    """Return the walk of `config` on `interactions`, with its scores multiplied by `scale`."""
    first = interactions.build_normalized_matrix(0, config.source_damping)
    first.data *= scale
    second = interactions.build_normalized_matrix(config.user_damping, config.target_damping)
    return TwoHopScorer(
        SparseMatrix.from_scipy(first, device), SparseMatrix.from_scipy(second.T, device)
    )


class TwoHopTrainer(Trainer[TwoHopConfig]):
    def build_scorer(self) -> Scorer:
        return build_two_hop_scorer(self.config, self.interactions, self.device)
