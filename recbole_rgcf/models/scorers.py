"""Trained models as frozen tensors: the base class, and the scorers that families share."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from recbole_rgcf.models.query import Query
from recbole_rgcf.ops.dense import compute_dot_products
from recbole_rgcf.ops.sparse import SparseMatrix
from recbole_rgcf.ops.topk import TopItems, find_top_dot_products, find_top_items, split_batches
from recbole_rgcf.storage.wire import register_wire_type

PAIR_BATCH_SIZE = 1 << 14
_ENCODER_RIDGE = 1e-3  # relative to the mean eigenvalue


class Scorer(ABC):
    """A trained model. Evaluation, blending and serving need nothing else."""

    @abstractmethod
    def score_items(self, query: Query) -> Tensor:
        """Return (batch, items) scores, higher is better, which the caller may overwrite."""

    def score_pairs(self, query: Query, items: Tensor) -> Tensor:
        """Return the score of `items[n]` for the n-th user of `query`, as (batch,)."""
        distinct_rows, inverse = query.rows.unique(return_inverse=True)
        indices = torch.arange(len(query), device=items.device)
        distinct = query[torch.empty_like(distinct_rows).scatter_(0, inverse, indices)]
        result = torch.empty(len(query), device=items.device)
        for batch in (
            split_batches(indices[: len(distinct)], query.item_count) if len(query) else ()
        ):
            is_in_batch = (inverse >= batch[0]) & (inverse <= batch[-1])
            scores = self.score_items(distinct[batch])
            result[is_in_batch] = scores[inverse[is_in_batch] - batch[0], items[is_in_batch]]
        return result

    def find_top_items(self, query: Query, k: int) -> TopItems:
        """Return each user's best `k` allowed items; `k` is at most the number of items."""
        return find_top_items(
            lambda batch: self.score_items(query if len(batch) == len(query) else query[batch]),
            query.exclusions,
            k,
            query.excluded_mask,
        )


class HistoryEncoder(ABC):
    """Folds in a history: computes the vector of a user who has no row in a trained table."""

    @abstractmethod
    def encode_histories(self, histories: SparseMatrix, item_vectors: Tensor) -> Tensor:
        """Map `histories` (batch, items) to user vectors (batch, width)."""


@register_wire_type("LinearEncoder", item_scales="item_scales", projection="projection")
@dataclass(frozen=True, eq=False)
class LinearEncoder(HistoryEncoder):
    """u = (sum_i x_i s_i v_i) P / sqrt(max(sum_i x_i, 1)), for history x and item vectors v.

    Attributes:
        item_scales: s, (items,).
        projection: P, (width, width).
    """

    item_scales: Tensor
    projection: Tensor

    @classmethod
    def fit(cls, histories: SparseMatrix, user_vectors: Tensor, item_vectors: Tensor) -> Self:
        """Fit P by ridge regression, so that `histories` approximate `user_vectors`."""
        item_sums = histories.values.new_zeros(histories.column_count)
        item_scales = (
            item_sums.index_add_(0, histories.columns, histories.values).clamp_(1) ** -0.25
        )
        inputs = _pool_histories(histories, item_scales, item_vectors)
        gram = (inputs.T @ inputs).double()
        gram.diagonal().add_(_ENCODER_RIDGE * gram.diagonal().mean() + 1e-12)
        # solve_ex does not raise for a diverged model, which evaluation reports instead.
        projection = torch.linalg.solve_ex(gram, (inputs.T @ user_vectors).double()).result
        return cls(item_scales, projection.float())

    def encode_histories(self, histories: SparseMatrix, item_vectors: Tensor) -> Tensor:
        return _pool_histories(histories, self.item_scales, item_vectors) @ self.projection


def _pool_histories(histories: SparseMatrix, item_scales: Tensor, item_vectors: Tensor) -> Tensor:
    pooled = histories.matmul(item_vectors, histories.values * item_scales[histories.columns])
    return pooled.mul_(histories.sum_rows().clamp_(1).rsqrt_()[:, None])


def get_query_vectors(
    query: Query, user_vectors: Tensor, item_vectors: Tensor, encoder: HistoryEncoder | None
) -> Tensor:
    """Return (batch, width): rows of `user_vectors`, or the encoded history for user index 0."""
    vectors = user_vectors[query.users]
    if encoder and (is_new := query.users == 0).any():
        vectors[is_new] = encoder.encode_histories(query[is_new].history.matrix, item_vectors)
    return vectors


@register_wire_type("Factors", users="user_vectors", items="item_vectors", encoder="encoder")
@dataclass(frozen=True, eq=False)
class FactorScorer(Scorer):
    """score(u, i) = user_vectors[u] . item_vectors[i]; biases are further columns."""

    user_vectors: Tensor
    item_vectors: Tensor
    encoder: HistoryEncoder | None = None

    @classmethod
    def from_biased_factors(
        cls, user_vectors: Tensor, item_vectors: Tensor, user_bias: Tensor, item_bias: Tensor
    ) -> Self:
        """Return the scorer of u . v + user_bias[u] + item_bias[i]."""
        return cls(
            torch.column_stack([user_vectors, user_bias, torch.ones_like(user_bias)]),
            torch.column_stack([item_vectors, torch.ones_like(item_bias), item_bias]),
        )

    def _get_query_vectors(self, query: Query) -> Tensor:
        return get_query_vectors(query, self.user_vectors, self.item_vectors, self.encoder)

    def score_items(self, query: Query) -> Tensor:
        return compute_dot_products(self._get_query_vectors(query), self.item_vectors)

    def score_pairs(self, query: Query, items: Tensor) -> Tensor:
        batches = (
            slice(n, n + PAIR_BATCH_SIZE) for n in range(0, len(items) or 1, PAIR_BATCH_SIZE)
        )
        return torch.cat(
            [
                (self._get_query_vectors(query[batch]) * self.item_vectors[items[batch]]).sum(1)
                for batch in batches
            ]
        )

    def find_top_items(self, query: Query, k: int) -> TopItems:
        vectors = self._get_query_vectors(query)
        return find_top_dot_products(
            vectors, self.item_vectors, query.exclusions, k, query.excluded_mask
        )


@register_wire_type("ItemScores", scores="scores")
@dataclass(frozen=True, eq=False)
class ConstantScorer(Scorer):
    """The same `scores` (items,) for every user."""

    scores: Tensor

    def score_items(self, query: Query) -> Tensor:
        return self.scores.repeat(len(query), 1)

    def score_pairs(self, query: Query, items: Tensor) -> Tensor:
        return self.scores[items]

    def find_top_items(self, query: Query, k: int) -> TopItems:
        ones = self.scores.new_ones(len(query), 1)
        return find_top_dot_products(
            ones, self.scores[:, None], query.exclusions, k, query.excluded_mask
        )


@register_wire_type("ColdStart", warm="scorer", is_cold="is_cold", popularity="popularity")
@dataclass(frozen=True, eq=False)
class FallbackScorer(Scorer):
    """`scorer`, except that a user without a history gets the items' `popularity`.

    Attributes:
        scorer: The model.
        is_cold: (users,), true for the rows of the trained tables that had no pairs.
        popularity: (items,).
    """

    scorer: Scorer
    is_cold: Tensor
    popularity: Tensor

    def find_cold_users(self, query: Query) -> Tensor:
        """Return (batch,), true for the users who get `popularity`."""
        return torch.where(query.users > 0, self.is_cold[query.users], query.history_lengths == 0)

    def score_items(self, query: Query) -> Tensor:
        scores = self.scorer.score_items(query)
        scores[self.find_cold_users(query).nonzero()[:, 0]] = self.popularity
        return scores

    def score_pairs(self, query: Query, items: Tensor) -> Tensor:
        scores = self.scorer.score_pairs(query, items)
        return torch.where(self.find_cold_users(query), self.popularity[items], scores)

    def find_top_items(self, query: Query, k: int) -> TopItems:
        return find_top_items_by_group(
            query, k, self.find_cold_users(query), ConstantScorer(self.popularity), self.scorer
        )


def find_top_items_by_group(
    query: Query, k: int, condition: Tensor, scorer_if_true: Scorer, scorer_if_false: Scorer
) -> TopItems:
    """As `Scorer.find_top_items`, with `condition` (batch,) selecting each user's scorer."""
    if not condition.any():
        return scorer_if_false.find_top_items(query, k)
    scores = torch.empty(len(query), k, device=condition.device)
    items = query.users.new_empty(len(query), k)
    for scorer, is_selected in ((scorer_if_true, condition), (scorer_if_false, ~condition)):
        if is_selected.any():
            top_scores, items[is_selected] = scorer.find_top_items(query[is_selected], k)
            scores[is_selected] = top_scores.float()
    return TopItems(scores, items)


@dataclass(frozen=True)
class RatingScale:
    """The mean, standard deviation and range of the training ratings."""

    mean: float
    deviation: float
    minimum: float
    maximum: float

    @classmethod
    def from_ratings(cls, ratings: np.ndarray) -> Self:
        values = ratings.astype(float)
        deviation = float(values.std()) or 1.0
        return cls(float(values.mean()), deviation, float(values.min()), float(values.max()))

    def standardize_ratings(self, ratings: np.ndarray) -> np.ndarray:
        return np.asarray((ratings - self.mean) / self.deviation)

    def wrap_scorer(self, scorer: Scorer) -> RescaledRatingScorer:
        """Return a scorer in rating units, for a `scorer` of standardized ratings."""
        return RescaledRatingScorer(scorer, self.mean, self.deviation, self.minimum, self.maximum)


@register_wire_type(
    "Stars",
    standardised="scorer",
    mean="mean",
    deviation="deviation",
    lowest="minimum",
    highest="maximum",
)
@dataclass(frozen=True, eq=False)
class RescaledRatingScorer(Scorer):
    """clip(mean + deviation * scorer's prediction, minimum, maximum)."""

    scorer: Scorer
    mean: float
    deviation: float
    minimum: float
    maximum: float

    def _rescale_predictions(self, values: Tensor) -> Tensor:
        if abs(self.mean) > 1e4 * self.deviation:  # float32 would round the differences away
            values = values.double()
        return values.mul_(self.deviation).add_(self.mean).clamp_(self.minimum, self.maximum)

    def score_items(self, query: Query) -> Tensor:
        return self._rescale_predictions(self.scorer.score_items(query))

    def score_pairs(self, query: Query, items: Tensor) -> Tensor:
        return self._rescale_predictions(self.scorer.score_pairs(query, items))
