"""Scorers that serving derives from a saved model: for similar items, and for new histories."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from recbole_rgcf.data.interactions import Interactions
from recbole_rgcf.ensemble.candidates import StandardizedScores
from recbole_rgcf.ensemble.new_item_scorer import NewItemScorer
from recbole_rgcf.ensemble.reranker import RerankerScorer
from recbole_rgcf.ensemble.temporal_reranker import TemporalRerankerScorer
from recbole_rgcf.models.query import Query
from recbole_rgcf.models.scorers import Scorer
from recbole_rgcf.models.two_hop import TwoHopConfig
from recbole_rgcf.ops.sparse import SparseMatrix


@dataclass(frozen=True, eq=False)
class TwoHopFallbackScorer(Scorer):
    """Scores a history for a model that cannot. Unreached items follow, most popular first.

    Attributes:
        two_hop: The walk, with default hyperparameters.
        unreached_scores: (items,), all negative.
    """

    two_hop: Scorer
    unreached_scores: Tensor

    @classmethod
    def from_matrix(cls, matrix: SparseMatrix, popularity: Tensor) -> Self:
        """Fit the walk to the entries of `matrix` (users, items); `popularity` is (items,)."""
        pairs = Interactions(matrix.rows.numpy(), matrix.columns.numpy(), *matrix.shape)
        two_hop = TwoHopConfig().create_trainer(pairs, "cpu").build_scorer()
        return cls(two_hop, -1 / (1 + popularity))

    def score_items(self, query: Query) -> Tensor:
        scores = self.two_hop.score_items(query)
        return scores.where(scores > 0, self.unreached_scores)


@dataclass(frozen=True, eq=False)
class MeanZScoreScorer(Scorer):
    """The mean of the `members`' z-scores."""

    members: tuple[Scorer, ...]

    def score_items(self, query: Query) -> Tensor:
        total = torch.zeros(len(query), query.item_count)
        for member in self.members:
            scores = StandardizedScores.from_scores(member.score_items(query), query.history.matrix)
            total.addcmul_(scores.scores.sub_(scores.mean), scores.scale)
        return total.div_(len(self.members))


@dataclass(frozen=True, eq=False)
class NewItemSimilarityScorer(Scorer):
    """`scorer` for histories of one item, except that a new one gets the cosines of its features.

    Attributes:
        scorer: From `create_similarity_scorer`.
        features: (items, tokens), with rows of unit length.
        is_new: (items,).
    """

    scorer: Scorer
    features: SparseMatrix
    is_new: Tensor

    def score_items(self, query: Query) -> Tensor:
        scores = self.scorer.score_items(query)
        history = query.history.matrix
        is_new = self.is_new[history.columns]
        if is_new.any():
            rows = self.features[history.columns[is_new]]
            scores[history.rows[is_new]] = rows.sparse_matmul(self.features.T)
        return scores


def create_similarity_scorer(scorer: Scorer) -> Scorer:
    """Return the scorer whose scores for a history of one item are similarities to that item.

    A reranker's own terms, popularity and trend, would put the same items beside every item.
    """
    if isinstance(scorer, NewItemScorer):
        return replace(scorer, scorer=create_similarity_scorer(scorer.scorer))
    if isinstance(scorer, RerankerScorer | TemporalRerankerScorer):
        return MeanZScoreScorer(scorer.members)
    return scorer
