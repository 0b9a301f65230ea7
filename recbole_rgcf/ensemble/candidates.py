"""Candidate generation: standardize the members' scores, and pick the items to rerank."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from recbole_rgcf.data.interactions import Interactions
from recbole_rgcf.models.query import Query
from recbole_rgcf.models.scorers import Scorer
from recbole_rgcf.ops.sparse import SparseMatrix
from recbole_rgcf.ops.topk import TopItems, select_top_k, split_batches
from recbole_rgcf.runtime import check_deadline

type FeatureWeights = Mapping[str, Sequence[float]]
"""For each feature's name, a weight for each context."""

_MIN_ACTIVITY_QUANTILE = 0.02
CANDIDATE_COUNT = 100
_MIN_SHORTCUT_ITEM_COUNT = 1000  # below this, a second top-k over all items costs little
_BATCH_DIVISOR = 2  # several (batch, items) tensors exist at once, and should stay in the cache


def compute_mean_and_scale(
    sums: Tensor, square_sums: Tensor, item_count: int
) -> tuple[Tensor, Tensor]:
    """Return the mean and 1 over the standard deviation, from sums over `item_count` scores."""
    mean = sums / item_count
    variance = square_sums / item_count - mean.square()
    return mean, torch.maximum(variance, 1e-6 * mean.square()).clamp_(1e-30).rsqrt_()


def compute_z_scores(scores: Tensor, mean: Tensor, scale: Tensor, item_count: int) -> Tensor:
    """Standardize `scores` by the results of `compute_mean_and_scale`."""
    # Only a user's own items can exceed this, and do so by 1e15 if all others score 0.
    limit = item_count**0.5
    return ((scores - mean) * scale).clamp_(-limit, limit)


@dataclass(frozen=True)
class StandardizedScores:
    """One member's scores, with the statistics that turn them into z-scores.

    Attributes:
        scores: (batch, items).
        mean: (batch, 1).
        scale: (batch, 1), 1 over the standard deviation.
    """

    scores: Tensor
    mean: Tensor
    scale: Tensor

    @classmethod
    def from_scores(cls, scores: Tensor, history: SparseMatrix) -> Self:
        """The statistics count the user's own items as 0, since those are outliers."""
        history_scores = scores[history.rows, history.columns]
        scores[history.rows, history.columns] = 0
        scores[:, 0] = 0
        sums = scores.sum(1, keepdim=True)
        if scores.is_contiguous():  # this needs no temporary, but is slow along a strided axis
            square_sums = torch.linalg.vector_norm(scores, dim=1, keepdim=True).square()
        else:
            square_sums = scores.square().sum(1, keepdim=True)
        scores[history.rows, history.columns] = history_scores
        return cls(scores, *compute_mean_and_scale(sums, square_sums, scores.shape[1]))

    def add_scaled_scores(self, total: Tensor) -> None:
        """Add the scores over their standard deviation to `total` (batch, items)."""
        total.addcmul_(self.scores, self.scale)

    def gather_z_scores(self, items: Tensor) -> Tensor:
        """Return the z-scores of `items` (batch, candidates)."""
        scores = self.scores.gather(1, items)
        return compute_z_scores(scores, self.mean, self.scale, self.scores.shape[1])


def sum_scaled_scores(members: Iterable[StandardizedScores]) -> Tensor:
    """Return the sum of the z-scores, up to a constant for each user.

    Scores of one memory order are summed first, since mixing the orders takes ten times as long.
    """
    totals: dict[bool, Tensor] = {}
    for member in members:
        if (is_row_major := member.scores.is_contiguous()) in totals:
            member.add_scaled_scores(totals[is_row_major])
        else:
            totals[is_row_major] = member.scores * member.scale
    return totals[False].add_(totals[True]) if len(totals) > 1 else totals.popitem()[1]


@dataclass(frozen=True)
class Candidates:
    """The items to rerank, after the query's filters.

    Attributes:
        prior_scores: (batch, items), the first-stage score of every item, filtered or not.
        items: (batch, candidates).
        is_allowed: (batch, candidates); false where the filters left too few items.
    """

    prior_scores: Tensor
    items: Tensor
    is_allowed: Tensor

    @classmethod
    def from_prior_scores(cls, prior_scores: Tensor, query: Query, count: int) -> Self:
        """Take each user's `count` allowed items of the highest `prior_scores`."""
        exclusions = query.exclusions
        excluded_scores = prior_scores[exclusions.rows, exclusions.columns]
        prior_scores[exclusions.rows, exclusions.columns] = -torch.inf
        prior_scores[:, 0] = -torch.inf
        allowed_scores = prior_scores
        if query.excluded_mask is not None:
            allowed_scores = prior_scores.masked_fill(query.excluded_mask, -torch.inf)
        top = select_top_k(allowed_scores, min(count, query.item_count))
        prior_scores[exclusions.rows, exclusions.columns] = excluded_scores
        return cls(prior_scores, top.items, top.scores > -torch.inf)

    def list_later_items(self, query: Query, k: int) -> Tensor:
        """Return the items that follow the candidates in a list of `k`, padded with 0."""
        count = self.items.shape[1]
        if min(k, query.item_count) <= count:
            return self.items[:, :0]
        prior_scores = self.prior_scores.scatter(1, self.items, -torch.inf)
        later = Candidates.from_prior_scores(prior_scores, query, min(k, query.item_count) - count)
        return later.items * later.is_allowed

    def merge_scores(self, candidate_scores: Tensor) -> Tensor:
        """Return (batch, items) scores, in which the other allowed items follow the candidates.

        Those keep the order of `prior_scores`, which is overwritten.
        """
        prior = self.prior_scores.gather(1, self.items).where(self.is_allowed, torch.inf)
        lowest_prior = prior.amin(1, keepdim=True).nan_to_num(posinf=0.0)
        scores = self.prior_scores.add_(
            candidate_scores.amin(1, keepdim=True) - 1e-3 - lowest_prior
        )
        return scores.scatter_(1, self.items, candidate_scores)


@dataclass(frozen=True)
class ScoreTerms:
    """A reranker's scores as a sum of named terms, which the report groups by member and signal.

    Attributes:
        candidates: The items that are scored.
        names: Of each term. A term of one member begins with its name and a space or a colon.
        values: (batch, candidates, terms); they sum to the candidates' scores.
    """

    candidates: Candidates
    names: Sequence[str]
    values: Tensor


class CandidateScorer(Scorer):
    """A reranker: it scores each user's candidates, and the other items follow them.

    A candidate's score is linear in its features, and their weights are linear in user contexts.

    Attributes:
        weights: (features, contexts), or that matrix flattened.
    """

    weights: Tensor

    @abstractmethod
    def compute_features(self, query: Query) -> tuple[Candidates, Tensor, Tensor]:
        """Return the candidates, their features (batch, features, candidates), and the contexts."""

    @abstractmethod
    def list_feature_names(self, member_names: Sequence[str]) -> Sequence[str]:
        """Return the name of each feature; `member_names` are the members' model groups."""

    def _compute_user_weights(self, contexts: Tensor) -> Tensor:
        return (contexts @ self.weights.view(-1, contexts.shape[1]).T)[:, None]

    def score_candidates(self, query: Query) -> tuple[Candidates, Tensor]:
        """Return the candidates, and their scores (batch, candidates)."""
        candidates, features, contexts = self.compute_features(query)
        return candidates, (self._compute_user_weights(contexts) @ features)[:, 0]

    def decompose_scores(self, query: Query, member_names: Sequence[str]) -> ScoreTerms:
        """Return the terms of `score_candidates`; `member_names` are the members' model groups."""
        candidates, features, contexts = self.compute_features(query)
        values = self._compute_user_weights(contexts) * features.mT
        return ScoreTerms(candidates, self.list_feature_names(member_names), values)

    def score_items(self, query: Query) -> Tensor:
        candidates, scores = self.score_candidates(query)
        return candidates.merge_scores(scores)

    def find_top_items(self, query: Query, k: int) -> TopItems:
        if k > CANDIDATE_COUNT or query.item_count < _MIN_SHORTCUT_ITEM_COUNT:
            return super().find_top_items(query, k)
        results = []
        indices = torch.arange(len(query), device=query.rows.device)
        for batch in split_batches(indices, _BATCH_DIVISOR * query.item_count):
            check_deadline()
            candidates, scores = self.score_candidates(query[batch])
            top_scores, ranks = scores.masked_fill_(~candidates.is_allowed, -torch.inf).topk(k)
            results.append((top_scores, candidates.items.gather(1, ranks) * ~top_scores.isneginf()))
        return TopItems(*map(torch.cat, zip(*results, strict=True)))


def compute_min_history_length(interactions: Interactions) -> int:
    """Return the length to which a reranker's activity context raises a shorter history.

    Weights are linear in that context, and would be extrapolated far below the users who fit them.
    """
    degrees = interactions.user_degrees
    return int(np.quantile(degrees[degrees > 0], _MIN_ACTIVITY_QUANTILE))
