"""A low-rank approximation of ridge regression between items, for catalogs of any size.

With A = D_u^-user_damping X D_i^-item_damping and e = item_damping - popularity_damping, a history
x gets x D_i^-e f(A'A) D_i^e. On the leading eigenvectors, whose smallest eigenvalue is m, the gain
is f(s) = s / (s + shrinkage m) + low_pass: a ridge regression's, plus ChebyCF's ideal filter (Kim
et al., SIGIR 2025). On the others f is linear, which makes that part a two-hop walk.
"""

from dataclasses import dataclass

import torch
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
from recbole_rgcf.models.scorers import FactorScorer, LinearEncoder, Scorer, get_query_vectors
from recbole_rgcf.models.two_hop import TwoHopConfig, build_two_hop_scorer
from recbole_rgcf.ops.dense import compute_dot_products
from recbole_rgcf.ops.eigen import OVERSAMPLING, find_leading_eigenvectors
from recbole_rgcf.ops.sparse import SparseMatrix
from recbole_rgcf.storage.wire import register_wire_type

_ITERATION_COUNT = 3
_MATCHED_EIGENVALUE = 0.7  # relative to m; there the linear part equals the ridge regression's gain


@dataclass(frozen=True, kw_only=True)
class GraphFilterConfig(TokenUserConfig):
    """EASE's regression for large catalogs: exact on the leading eigenvectors, else a walk.

    Attributes:
        factors: The number of eigenvectors.
        shrinkage: The ridge coefficient, in multiples of the smallest of their eigenvalues.
        low_pass: A constant that is added to the gain of each eigenvector.
        user_damping: A user is weighted by their degree to the minus this power.
        item_damping: An item is weighted by its degree to the minus this power.
        popularity_damping: An item's score is divided by its degree to this power.
    """

    family = "graph_filter"
    is_linear = True
    is_searched_with_time = False

    factors: int = define_hyperparameter(128, 64, 128, 256, 512, minimum=1)
    shrinkage: float = define_hyperparameter(1.0, 0.3, 1.0, 3.0, 10.0)
    low_pass: float = define_hyperparameter(0.25, 0.0, 0.1, 0.25)
    user_damping: float = define_hyperparameter(0.15, 0.15, 0.25, 0.4)
    item_damping: float = define_hyperparameter(0.45, 0.15, 0.3, 0.45)
    popularity_damping: float = define_hyperparameter(0.15, 0.05, 0.15)

    def create_trainer(self, interactions: Interactions, device: str) -> Trainer[GraphFilterConfig]:
        return GraphFilterTrainer(self, interactions, device)

    def estimate_cost(self, shape: DataShape) -> CostEstimate:
        shape = self.add_token_users(shape)
        walk = TwoHopConfig().estimate_cost(shape)
        width = min(self.factors + OVERSAMPLING, shape.item_count)
        iteration = count_operations(
            dense=3 * shape.item_count * width**2 + 20 * width**3,
            sparse=2 * shape.row_count * width,
            elementwise=2 * shape.node_count * width,
        )
        projection = count_operations(dense=shape.item_count * width, elementwise=shape.item_count)
        return CostEstimate(
            walk.epoch_operations + (_ITERATION_COUNT + 1) * iteration,
            walk.query_operations + projection,
            megabytes=walk.megabytes + 12 * shape.node_count * width / 1e6,
        )

    def describe_stages(self) -> list[tuple[str, str]]:
        damping = f"users by degree^-{self.user_damping}, items by degree^-{self.item_damping}"
        gains = f"{self.factors}, shrinkage {self.shrinkage:g}, low-pass {self.low_pass:g}"
        return [
            ("Normalize the graph", damping),
            ("Filter its leading eigenvectors", gains),
            ("Add a two-hop walk", "for the other eigenvectors"),
        ]


@register_wire_type("GraphFilter", walk="walk", subspace="subspace", gains="gains")
@dataclass(frozen=True, eq=False)
class GraphFilterScorer(Scorer):
    """The walk's scores, plus a correction on the leading eigenvectors.

    Attributes:
        walk: The filter's linear part.
        subspace: The ideal low-pass filter, with user vectors as `LinearEncoder` scales them.
        gains: (factors,), the filter minus its linear part.
    """

    walk: Scorer
    subspace: FactorScorer
    gains: Tensor

    def score_items(self, query: Query) -> Tensor:
        items = self.subspace.item_vectors
        users = get_query_vectors(query, self.subspace.user_vectors, items, self.subspace.encoder)
        users *= query.history.matrix.sum_rows().clamp_(1).sqrt_()[:, None] * self.gains
        return self.walk.score_items(query).add_(compute_dot_products(users, items))


class GraphFilterTrainer(Trainer[GraphFilterConfig]):
    def build_scorer(self) -> Scorer:
        config = self.config
        interactions = self.interactions
        normalized = interactions.build_normalized_matrix(config.user_damping, config.item_damping)
        eigenvalues, vectors = find_leading_eigenvectors(
            SparseMatrix.from_scipy(normalized, self.device), config.factors, _ITERATION_COUNT
        )
        ratios = eigenvalues / eigenvalues[0]
        slope = 1 / float(eigenvalues[0] * (config.shrinkage + _MATCHED_EIGENVALUE))
        gains = ratios / (ratios + config.shrinkage) + config.low_pass
        exponent = config.item_damping - config.popularity_damping
        scales = self.to_tensor(interactions.item_weight_sums.clip(1) ** exponent)
        walk_config = TwoHopConfig(
            source_damping=config.item_damping + exponent,
            user_damping=2 * config.user_damping,
            target_damping=config.popularity_damping,
        )
        vectors *= scales[:, None]
        encoder = LinearEncoder(scales**-2, torch.eye(len(gains), device=self.device))
        histories = SparseMatrix.from_scipy(interactions.matrix, self.device)
        return GraphFilterScorer(
            build_two_hop_scorer(walk_config, interactions, self.device, slope),
            FactorScorer(encoder.encode_histories(histories, vectors), vectors, encoder),
            gains - slope * eigenvalues,
        )
