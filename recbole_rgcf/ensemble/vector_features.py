"""Reranker features from a factor model's vectors, beyond their dot product.

The item features show how closely the model fits an item's own users, and so by how much it
overrates or underrates that item for others. The similarities tell one close history item from
many distant ones, which a dot product cannot.
"""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from recbole_rgcf.ensemble.candidates import compute_mean_and_scale, compute_z_scores
from recbole_rgcf.models.graph_filter import GraphFilterScorer
from recbole_rgcf.models.query import Query
from recbole_rgcf.models.scorers import FactorScorer, FallbackScorer, Scorer, get_query_vectors
from recbole_rgcf.ops.dense import apply_linear
from recbole_rgcf.ops.sparse import SparseMatrix
from recbole_rgcf.storage.wire import register_wire_type

ITEM_FEATURE_NAMES = ("vector norm", "score energy", "score sum", "training score")
PAIR_FEATURE_NAMES = ("projection", "cosine", "max similarity", "power-mean similarity")

_MIN_RELATIVE_NORM = 0.01  # an item without pairs has a vector of 0
_ENERGY_OFFSET = 1e-3
# Users whose candidates' vectors are gathered at once.
_CPU_GROUP_SIZE = 64
_GPU_GROUP_SIZE = 1024


def _remove_fallback(scorer: Scorer) -> Scorer:
    return scorer.scorer if isinstance(scorer, FallbackScorer) else scorer


def is_dot_product(scorer: Scorer) -> bool:
    """Return whether a member's vectors give its whole score."""
    return isinstance(_remove_fallback(scorer), FactorScorer)


def get_factor_scorer(scorer: Scorer) -> FactorScorer | None:
    """Return a member's user and item vectors, or None if it has none."""
    match inner := _remove_fallback(scorer):
        case FactorScorer():
            return inner
        case GraphFilterScorer():
            return inner.subspace
    return None


def group_histories(history: SparseMatrix) -> list[tuple[Tensor, Tensor]]:
    """Return (rows, their items padded with 0) for groups of rows of similar length."""
    columns = functional.pad(history.columns, (0, 1))
    group_size = _GPU_GROUP_SIZE if columns.is_cuda else _CPU_GROUP_SIZE
    groups = []
    levels = history.degrees.clamp(8).log2().ceil()
    for level in levels.unique():
        for rows in (levels == level).nonzero()[:, 0].split(group_size):
            lengths = history.degrees[rows, None]
            positions = torch.arange(max(int(lengths.max()), 1), device=rows.device)
            entries = (history.offsets[rows, None] + positions).where(positions < lengths, -1)
            groups.append((rows, columns[entries]))
    return groups


@register_wire_type(
    "VectorFeatures",
    item_features="item_features",
    inverse_norms="inverse_norms",
    vector_sum="vector_sum",
    gram="gram",
)
@dataclass(frozen=True, eq=False)
class VectorFeatures:
    """The tables of one factor model.

    Attributes:
        item_features: (items, features), in the order of `ITEM_FEATURE_NAMES`: the log norm of the
            item's vector; and per pair of the item, the log sum of all users' squared scores, the
            sum of their scores, and the sum of its own users' scores.
        inverse_norms: (items,), 0 for the padding item.
        vector_sum: (width,), of the item vectors.
        gram: (width, width), of the item vectors.
    """

    item_features: Tensor
    inverse_norms: Tensor
    vector_sum: Tensor
    gram: Tensor

    @classmethod
    def from_factors(cls, factors: FactorScorer, item_user_matrix: SparseMatrix) -> Self:
        """`factors` must have been fitted to the entries of `item_user_matrix`."""
        users = factors.user_vectors[: item_user_matrix.column_count]
        items = factors.item_vectors
        degrees = item_user_matrix.degrees.clamp(1)
        norms = items.norm(dim=1)
        mean_norm = norms.mean().clamp(1e-12)
        norms.clamp_(_MIN_RELATIVE_NORM * mean_norm)
        energies = (apply_linear(items, users.T @ users) * items).sum(1).clamp_(0)
        columns = [
            (norms / mean_norm).log(),
            (energies / degrees + _ENERGY_OFFSET).log(),
            items @ users.sum(0) / degrees,
            (item_user_matrix.matmul(users) * items).sum(1) / degrees,
        ]
        norms[0] = torch.inf
        return cls(torch.stack(columns, 1), 1 / norms, items[1:].sum(0), items[1:].T @ items[1:])

    def compute_pair_features(
        self,
        factors: FactorScorer,
        query: Query,
        items: Tensor,
        groups: list[tuple[Tensor, Tensor]],
    ) -> tuple[Tensor, Tensor]:
        """Score the candidates alone.

        Args:
            factors: The model of these tables.
            query: The users.
            items: Their candidates, (batch, candidates).
            groups: `group_histories` of the query's history.

        Returns:
            The features (batch, features, candidates), in the order of `PAIR_FEATURE_NAMES`, and
            the z-scores (batch, candidates) that `StandardizedScores` would give.
        """
        vectors = factors.item_vectors
        users = get_query_vectors(query, factors.user_vectors, vectors, factors.encoder)
        users = functional.normalize(users)
        sums = users @ self.vector_sum
        square_sums = (apply_linear(users, self.gram) * users).sum(1)
        projections, max_products, power_sums = users.new_empty(3, *items.shape)
        for rows, history_items in groups:
            user_vectors = users[rows, None]
            history_vectors = torch.embedding(vectors, history_items)
            own_scores = (user_vectors @ history_vectors.mT)[:, 0] * (history_items > 0)
            sums[rows] -= own_scores.sum(1)
            square_sums[rows] -= own_scores.square_().sum(1)
            history_vectors *= self.inverse_norms[history_items, None]
            candidate_vectors = torch.embedding(vectors, items[rows])
            products = torch.cat([user_vectors, history_vectors], 1) @ candidate_vectors.mT
            projections[rows] = products[:, 0]
            products = products[:, 1:].relu_()
            max_products[rows] = products.amax(1)
            power_sums[rows] = products.square_().square_().sum(1)
        power_means = power_sums.div_(query.history_lengths.clamp(1)[:, None]).sqrt_().sqrt_()
        features = torch.stack([projections, projections, max_products, power_means], 1)
        features[:, 1:] *= self.inverse_norms[items][:, None]
        mean, scale = compute_mean_and_scale(sums[:, None], square_sums[:, None], len(vectors))
        return features, compute_z_scores(projections, mean, scale, len(vectors))
