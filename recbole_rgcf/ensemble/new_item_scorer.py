"""Score new items beside a model's known ones, on that model's scale.

A linear function of the signals gives each new item a logit, and the logit gives the rank at which
a known item is as likely to be a hit. The new item gets the model's score at that rank, in that
user's list. This works for any model, whatever its scores mean.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from recbole_rgcf.data.interactions import Interactions
from recbole_rgcf.data.new_items import list_new_items
from recbole_rgcf.ensemble.new_item_signals import NewItemSignals
from recbole_rgcf.models.query import History, Query, UserProfiles
from recbole_rgcf.models.scorers import Scorer
from recbole_rgcf.ops.sparse import SparseMatrix
from recbole_rgcf.ops.topk import mask_scores, select_top_k, split_batches
from recbole_rgcf.storage.wire import register_wire_type

type SignalWeights = dict[str, tuple[float, float, float]]
"""For each signal: its scale, and the weights of its two terms; see `expand_signal`."""

ANCHOR_COUNT = 100
"""How many of a user's best known items define the scale."""
_TIE_BREAK_SHARE = 1e-3  # of the anchors' range for each unit of log rank, since anchors may tie
_EXTRAPOLATION_SHARE = 0.25  # the same, outside the anchors


def expand_signal(values: Tensor, scale: float) -> tuple[Tensor, Tensor]:
    """Return the scaled `values`, and their signed logarithm."""
    scaled = values / scale
    return scaled, scaled.abs().mul_(2).log1p_().copysign_(scaled)


def compute_logits(signals: NewItemSignals, weights: SignalWeights, query: Query) -> Tensor:
    """Return (batch, new), the weighted sum of the signals' terms."""
    parts = []
    for rows in split_batches(torch.arange(len(query)), signals.row_width):
        logits = torch.zeros(len(signals.items), len(rows))
        for name, values in signals.iterate_signals(query[rows]):
            if name in weights:
                scale, linear_weight, log_weight = weights[name]
                scaled, logarithms = expand_signal(values, scale)
                logits.add_(scaled, alpha=linear_weight).add_(logarithms, alpha=log_weight)
        parts.append(logits.T)
    return torch.cat(parts)


@register_wire_type(
    "NewItemModel",
    weights="weights",
    rank_offset="rank_offset",
    rank_slope="rank_slope",
    candidate_count="candidate_count",
)
@dataclass(frozen=True, eq=False)
class NewItemModel:
    """What validation fits: log(rank) = rank_offset - rank_slope * logit.

    Attributes:
        weights: Of the signals.
        rank_offset: See above.
        rank_slope: See above; positive.
        candidate_count: The number of new items in validation. If there are more, they share the
            same probability, so that a large table of unsold items does not fill the lists.
    """

    weights: SignalWeights
    rank_offset: float
    rank_slope: float
    candidate_count: int

    def extend_scorer(self, scorer: Scorer, pairs: Interactions) -> Scorer:
        """Return `scorer`, which was fitted to `pairs`, for every row of their item table."""
        assert pairs.item_features
        items = list_new_items(pairs)
        if not len(items):
            return scorer
        signals = NewItemSignals.from_interactions(pairs, items)
        return NewItemScorer(scorer, pairs.item_count, signals, self)


def _interpolate_anchors(anchors: Tensor, log_ranks: Tensor) -> Tensor:
    """Return the score at each of `log_ranks` (batch, new); `anchors` descend in each row."""
    lowest = anchors.nan_to_num(neginf=torch.inf).amin(1, keepdim=True).nan_to_num(posinf=0.0)
    anchors = torch.maximum(anchors, lowest)
    spread = torch.maximum(anchors[:, :1] - lowest, 0.1 * lowest.abs()).clamp_(1e-6)
    clamped = log_ranks.clamp(0, math.log(anchors.shape[1]))
    positions = clamped.exp().sub_(1).clamp_(0, anchors.shape[1] - 1)
    lower = positions.long()
    upper = (lower + 1).clamp_(max=anchors.shape[1] - 1)
    scores = anchors.gather(1, lower).lerp_(anchors.gather(1, upper), positions - lower)
    shares = _TIE_BREAK_SHARE * log_ranks + _EXTRAPOLATION_SHARE * (log_ranks - clamped)
    return scores.sub_(spread * shares)


@register_wire_type(
    "NewItems", scorer="scorer", known_count="known_count", signals="signals", model="model"
)
@dataclass(frozen=True, eq=False)
class NewItemScorer(Scorer):
    """`scorer` for the known items, and `model` for the new ones. It runs on the CPU.

    Attributes:
        scorer: The model of the first `known_count` item indices.
        known_count: The item count that `scorer` was fitted to.
        signals: Of the new items, which may be among the first `known_count`.
        model: Maps the signals to ranks.
    """

    scorer: Scorer
    known_count: int
    signals: NewItemSignals
    model: NewItemModel

    @cached_property
    def is_new(self) -> Tensor:
        """(items,)."""
        mask = torch.zeros(self.signals.features.shape[0], dtype=torch.bool)
        return mask.index_fill_(0, self.signals.items, True)

    @cached_property
    def _substitutes(self) -> Tensor:
        """(items,): the nearest known item for a new one, and the item itself otherwise."""
        neighbors = self.signals.neighbors
        shape = len(self.signals.items), -1
        nearest = neighbors.values.view(shape).argmax(1, keepdim=True)
        substitutes = torch.arange(len(self.is_new))
        substitutes[self.signals.items] = (
            neighbors.columns.view(shape).gather(1, nearest)[:, 0].long()
        )
        return substitutes.where(substitutes < self.known_count, 0)

    def _narrow_history(self, history: History) -> History:
        matrix = history.matrix
        keys = matrix.rows.long() * self.known_count + self._substitutes[matrix.columns]
        distinct_keys, indices = np.unique(keys.numpy(), return_index=True)
        entries = torch.from_numpy(indices)
        offsets = np.searchsorted(distinct_keys, np.arange(matrix.shape[0] + 1) * self.known_count)
        narrowed = SparseMatrix(
            torch.from_numpy(offsets).int(),
            (keys[entries] % self.known_count).int(),
            matrix.values[entries],
            self.known_count,
        )
        return History(narrowed, {name: each[entries] for name, each in history.attributes.items()})

    def _narrow_query(self, query: Query) -> Query:
        """Return the query for `scorer`, without the mask."""
        history = self._narrow_history(query.profiles.history[query.rows])
        exclusions = SparseMatrix.from_scipy(query.exclusions.to_scipy()[:, : self.known_count])
        profiles = UserProfiles(history, exclusions, trained_user_count=0)
        return Query(profiles, torch.arange(len(query)), query.users, view=query.view)

    def score_items(self, query: Query) -> Tensor:
        narrowed = self._narrow_query(query)
        known_scores = self.scorer.score_items(narrowed)
        is_new = self.is_new[: self.known_count]
        listed_scores = mask_scores(known_scores.clone(), narrowed.exclusions, is_new)
        anchors = select_top_k(listed_scores, min(ANCHOR_COUNT, self.known_count)).scores
        if query.excluded_mask is not None:  # a reranker then takes other candidates
            mask = query.excluded_mask[: self.known_count] | is_new
            if not mask[1:].all():
                known_scores = self.scorer.score_items(replace(narrowed, excluded_mask=mask))

        model = self.model
        logits = compute_logits(self.signals, model.weights, query)
        logits -= math.log(max(1, len(self.signals.items) / model.candidate_count))
        log_ranks = logits.mul_(-model.rank_slope).add_(model.rank_offset)
        scores = functional.pad(
            known_scores, (0, len(self.is_new) - self.known_count), value=-torch.inf
        )
        return scores.index_copy_(1, self.signals.items, _interpolate_anchors(anchors, log_ranks))


@dataclass(frozen=True, eq=False)
class NewItemOnlyScorer(Scorer):
    """The logits of the new items, and -inf for the others."""

    signals: NewItemSignals
    weights: SignalWeights

    def score_items(self, query: Query) -> Tensor:
        scores = torch.full((len(query), query.item_count), -torch.inf)
        logits = compute_logits(self.signals, self.weights, query)
        return scores.index_copy_(1, self.signals.items, logits)
