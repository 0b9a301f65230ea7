"""A factor model's z-scores without its (batch, items) scores, which a large catalog makes costly.

The sum of a user's scores, and that of their squares, follow from the item vectors' sum and Gram
matrix.
"""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from recbole_rgcf.ensemble.candidates import compute_mean_and_scale, compute_z_scores
from recbole_rgcf.models.history_config import ViewScorer
from recbole_rgcf.models.query import Query
from recbole_rgcf.models.scorers import FactorScorer, FallbackScorer, Scorer, get_query_vectors


@dataclass(frozen=True)
class StandardizedFactors:
    """As `StandardizedScores`, for the scores `user_vectors` @ `item_vectors`'."""

    user_vectors: Tensor
    item_vectors: Tensor
    mean: Tensor
    scale: Tensor

    def add_scaled_scores(self, total: Tensor) -> None:
        """Add the scores over their standard deviation to `total` (batch, items)."""
        total.addmm_(self.user_vectors * self.scale, self.item_vectors.T)

    def gather_z_scores(self, items: Tensor) -> Tensor:
        """Return the z-scores of `items` (batch, candidates)."""
        scores = (self.user_vectors[:, None] @ torch.embedding(self.item_vectors, items).mT)[:, 0]
        return compute_z_scores(scores, self.mean, self.scale, len(self.item_vectors))


@dataclass(frozen=True, eq=False)
class FactorMember:
    """A reranker's member whose scores are dot products.

    Attributes:
        fallback: The member, whose users without a history get other scores.
        view: The view that it applies to a query without one.
        factors: Its vectors.
        vector_sum: (width,) float64, over all items but the padding.
        gram: (width, width), likewise.
    """

    fallback: FallbackScorer
    view: str | None
    factors: FactorScorer
    vector_sum: Tensor
    gram: Tensor

    @classmethod
    def from_scorer(cls, scorer: Scorer) -> Self | None:
        """Return None if `scorer` is not a factor model."""
        if not isinstance(scorer, FallbackScorer):
            return None
        wrapped = scorer.scorer
        view = wrapped.view if isinstance(wrapped, ViewScorer) else None
        inner = wrapped.scorer if isinstance(wrapped, ViewScorer) else wrapped
        if not isinstance(inner, FactorScorer):
            return None
        vectors = inner.item_vectors[1:].double()
        return cls(scorer, view, inner, vectors.sum(0), vectors.T @ vectors)

    def standardize_scores(self, query: Query) -> StandardizedFactors | None:
        """Return None if a user of `query` gets the fallback's scores."""
        if self.fallback.find_cold_users(query).any():
            return None
        factors = self.factors
        items = factors.item_vectors
        viewed = query.apply_view(self.view) if self.view else query
        users = get_query_vectors(viewed, factors.user_vectors, items, factors.encoder)
        history = viewed.history.matrix
        exact_users = users.double()
        own_scores = (exact_users[history.rows] * items[history.columns]).sum(1)
        sums = (exact_users @ self.vector_sum).index_add_(0, history.rows, own_scores, alpha=-1)
        square_sums = (exact_users @ self.gram * exact_users).sum(1)
        square_sums.index_add_(0, history.rows, own_scores.square(), alpha=-1)
        moments = sums.float()[:, None], square_sums.float()[:, None]
        return StandardizedFactors(users, items, *compute_mean_and_scale(*moments, len(items)))
