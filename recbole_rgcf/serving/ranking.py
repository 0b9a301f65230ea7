"""Answer queries with arrays: choose the scorer for each user, and rank or score items."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from recbole_rgcf.config import Task
from recbole_rgcf.errors import SettingsError, validate_number
from recbole_rgcf.models.query import Query
from recbole_rgcf.models.scorers import ConstantScorer, Scorer, find_top_items_by_group
from recbole_rgcf.ops.sparse import SparseMatrix
from recbole_rgcf.serving.explanations import Explanation, explain_items
from recbole_rgcf.serving.features import ModelFeatures
from recbole_rgcf.serving.ids import Ids
from recbole_rgcf.serving.item_scorers import (
    NewItemSimilarityScorer,
    TwoHopFallbackScorer,
    create_similarity_scorer,
)
from recbole_rgcf.serving.lists import FEATURES_SOURCE, RankedLists
from recbole_rgcf.serving.online_scorers import create_online_scorer
from recbole_rgcf.serving.queries import NewHistory, QueryBuilder

_BASELINE_SOURCES = ("popular", "history")


@dataclass(frozen=True, eq=False, repr=False)
class ItemRanker:
    """`queries` has the ids and histories; the other attributes are those of `Recommender`."""

    queries: QueryBuilder
    task: Task
    scorer: Scorer
    popularity: Tensor | None
    folds_in: bool
    source: str
    features: ModelFeatures | None

    def rank_for_users(self, users: Ids, count: int, excluded_mask: Tensor | None) -> RankedLists:
        """Return the lists of `Recommender.recommend`."""
        query = self.queries.create_user_query(users, excluded_mask)
        is_unknown = self._find_unknown_users(query)
        lists = self._rank_items(
            query, count, is_unknown, self._online_scorer, self.source, self._user_fallback
        )
        if self.features:
            for index in self.features.is_new_user[query.rows].nonzero()[:, 0].tolist():
                lists.sources[index] = FEATURES_SOURCE
        return lists

    def rank_for_histories(
        self, histories: Sequence[NewHistory], count: int, excluded_mask: Tensor | None
    ) -> RankedLists:
        """Return the list of `Recommender.recommend_for_items` for each of `histories`."""
        query = self.queries.create_history_query(histories, excluded_mask)
        source = "popular" if self.source == "popular" else "history"
        return self._rank_items(
            query, count, query.history_lengths == 0, self._history_scorer, source
        )

    def rank_similar_items(
        self, items: Sequence[object], count: int, excluded_mask: Tensor | None
    ) -> RankedLists:
        """Return the lists of `Recommender.similar_items`."""
        query = self.queries.create_history_query(
            [NewHistory([item]) for item in items], excluded_mask, True
        )
        is_unknown = query.history_lengths == 0
        lists = self._rank_items(query, count, is_unknown, self._similarity_scorer, "model")
        lists.scores[is_unknown.numpy()] = -np.inf
        return lists

    def score_pairs(self, rows: Tensor, columns: Tensor) -> Tensor:
        """Return the scores of `Recommender.predict`, for user and item indices of one length."""
        query = self.queries.profiles.create_query(rows)
        scores = self.scorer.score_pairs(query, columns)
        if self.task == "ranking":
            is_unknown = self._find_unknown_users(query)
            scores[is_unknown] = self._user_fallback.score_pairs(
                query[is_unknown], columns[is_unknown]
            )
            scores[columns == 0] = -torch.inf
        return scores

    def explain_items(self, query: Query, items: np.ndarray) -> Explanation:
        """Return what contributes to the scores of `items` for the one user of `query`."""
        if query.users[0] and not self.folds_in:
            raise SettingsError(
                "explain needs a model that scores a user by their history. A rating model, or one "
                "saved by recbole-rgcf 0.1.0, does not."
            )
        scorer = self._history_scorer if query.history_lengths[0] else self._fallback
        return explain_items(scorer, query, torch.from_numpy(items), self.queries.item_ids)

    def validate_count(self, count: int) -> int:
        """Return the list length for `count`, which is at most the number of items."""
        return min(validate_number("count", count, int, 1), len(self.queries.item_ids))

    @cached_property
    def _fallback(self) -> ConstantScorer:
        if self.popularity is not None:
            return ConstantScorer(self.popularity)
        counts = torch.bincount(self.queries.seen.columns, minlength=len(self.queries.item_ids))
        return ConstantScorer(counts.float())

    @property
    def _user_fallback(self) -> Scorer:
        """`_fallback`, for queries whose rows are those of `queries.user_index`."""
        return (self.features and self.features.new_user_scorer) or self._fallback

    def _find_unknown_users(self, query: Query) -> Tensor:
        if self.features and self.features.new_user_scorer:
            return (query.users == 0) | self.features.is_new_user[query.rows]
        return query.users == 0

    @cached_property
    def _two_hop(self) -> Scorer:
        matrix = self.queries.seen if self.popularity is None else self.queries.history.matrix
        return create_online_scorer(TwoHopFallbackScorer.from_matrix(matrix, self._fallback.scores))

    @cached_property
    def _online_scorer(self) -> Scorer:
        return create_online_scorer(self.scorer)

    @property
    def _history_scorer(self) -> Scorer:
        return self._online_scorer if self.folds_in else self._two_hop

    @cached_property
    def _similarity_scorer(self) -> Scorer:
        scorer = self._two_hop
        if self.source not in _BASELINE_SOURCES:  # such a model relates no item to another
            scorer = create_similarity_scorer(self._history_scorer)
        if not (self.features and self.features.is_new_item.any()):
            return scorer
        matrix = self.features.tables["item"].align_rows(self.queries.item_ids).matrix
        features = SparseMatrix.from_scipy(matrix[: len(self.queries.item_ids)])
        return NewItemSimilarityScorer(scorer, features, self.features.is_new_item)

    @torch.inference_mode()
    def _rank_items(
        self,
        query: Query,
        count: int,
        is_unknown: Tensor,
        scorer: Scorer,
        source: str,
        fallback: Scorer | None = None,
    ) -> RankedLists:
        """The queries that `is_unknown` marks get `fallback`; by default, popular items."""
        count = self.validate_count(count)
        if not len(query):
            return RankedLists(np.empty((0, count), int), np.empty((0, count), np.float32), [])
        top = find_top_items_by_group(query, count, is_unknown, fallback or self._fallback, scorer)
        sources = [source if length else "popular" for length in query.history_lengths.tolist()]
        is_new_item = self.features.is_new_item.numpy() if self.features else None
        return RankedLists(top.items.numpy(), top.scores.numpy(), sources, is_new_item)
