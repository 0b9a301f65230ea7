"""What networks need beyond a `FactorScorer`: an MLP head, and a fold-in for cosines."""

from dataclasses import dataclass

from torch import Tensor
from torch.nn import functional

from recbole_rgcf.models.gnn.activations import apply_activation
from recbole_rgcf.models.query import Query
from recbole_rgcf.models.scorers import HistoryEncoder, LinearEncoder, Scorer, get_query_vectors
from recbole_rgcf.ops.sparse import SparseMatrix
from recbole_rgcf.runtime import check_deadline
from recbole_rgcf.storage.wire import register_wire_type

# The number of hidden activations in one tile of (users, items, width).
_CPU_TILE_SIZE = 1 << 18
_GPU_TILE_SIZE = 1 << 26
_MAX_TILE_USER_COUNT = 16


@register_wire_type(
    "Mlp",
    users="user_vectors",
    items="item_vectors",
    weights="output_weights",
    activation="activation",
    slope="slope",
    encoder="encoder",
)
@dataclass(frozen=True, eq=False)
class MlpScorer(Scorer):
    """score(u, i) = activation(user_vectors[u] + item_vectors[i]) . output_weights.

    Attributes:
        user_vectors: (users, width), each user's term of the MLP's first layer.
        item_vectors: (items, width), each item's term.
        output_weights: (width,), the last layer.
        activation: An option of `GnnConfig.activation`.
        slope: (1,), PReLU's slope.
        encoder: Computes the term of a user who has no row; None in a version 1 file.
    """

    user_vectors: Tensor
    item_vectors: Tensor
    output_weights: Tensor
    activation: str
    slope: Tensor
    encoder: HistoryEncoder | None = None

    def _get_query_vectors(self, query: Query) -> Tensor:
        return get_query_vectors(query, self.user_vectors, self.item_vectors, self.encoder)

    def score_items(self, query: Query) -> Tensor:
        query_vectors = self._get_query_vectors(query)
        weights = self.output_weights
        if self.activation == "identity":
            return (query_vectors @ weights)[:, None] + self.item_vectors @ weights
        if self.activation == "tanh":  # 2 sigmoid(2x) - 1, with the factors moved out of the tiles
            scores = self._score_tiles(
                2 * query_vectors, 2 * self.item_vectors, 2 * weights, "sigmoid"
            )
            return scores.sub_(float(weights.sum()))
        return self._score_tiles(query_vectors, self.item_vectors, weights, self.activation)

    def _score_tiles(
        self, query_vectors: Tensor, item_vectors: Tensor, weights: Tensor, activation: str
    ) -> Tensor:
        tile_size = _GPU_TILE_SIZE if query_vectors.is_cuda else _CPU_TILE_SIZE
        tile_user_count = max(1, min(len(query_vectors), _MAX_TILE_USER_COUNT))
        tile_item_count = max(1, tile_size // len(weights) // tile_user_count)
        scores = query_vectors.new_empty(len(query_vectors), len(item_vectors))
        user_tiles = query_vectors[:, None].split(tile_user_count)
        item_tiles = item_vectors.split(tile_item_count)
        for item_tile, columns in zip(item_tiles, scores.split(tile_item_count, 1), strict=True):
            check_deadline()
            for user_tile, outputs in zip(user_tiles, columns.split(tile_user_count), strict=True):
                hidden = apply_activation(activation, user_tile + item_tile, self.slope)
                outputs.copy_(hidden @ weights)
        return scores

    def score_pairs(self, query: Query, items: Tensor) -> Tensor:
        hidden = self._get_query_vectors(query) + self.item_vectors[items]
        return apply_activation(self.activation, hidden, self.slope) @ self.output_weights


@register_wire_type("Offset", plain="scorer", item_bias="item_bias")
@dataclass(frozen=True, eq=False)
class ItemBiasScorer(Scorer):
    """The scores of `scorer`, plus `item_bias` (items,)."""

    scorer: Scorer
    item_bias: Tensor

    def score_items(self, query: Query) -> Tensor:
        return self.scorer.score_items(query).add_(self.item_bias)


@register_wire_type("UnitEncoder", encoder="encoder")
@dataclass(frozen=True, eq=False)
class UnitEncoder(HistoryEncoder):
    """Scales `encoder`'s vectors to length 1, and appends a 1 for the items' bias column."""

    encoder: LinearEncoder

    def encode_histories(self, histories: SparseMatrix, item_vectors: Tensor) -> Tensor:
        compact, selector = histories.compact_factors
        items = selector.columns
        encoder = LinearEncoder(self.encoder.item_scales[items], self.encoder.projection)
        vectors = encoder.encode_histories(compact, item_vectors[items, :-1])
        return functional.pad(functional.normalize(vectors), (0, 1), value=1)
