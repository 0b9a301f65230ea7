"""Fit the model of new items, on items that validation treats as new."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from recbole_rgcf.data.interactions import Interactions
from recbole_rgcf.ensemble.listwise import ListwiseData, fit_softmax_regression
from recbole_rgcf.ensemble.new_item_scorer import (
    ANCHOR_COUNT,
    NewItemModel,
    NewItemOnlyScorer,
    SignalWeights,
    expand_signal,
)
from recbole_rgcf.ensemble.new_item_signals import NewItemSignals
from recbole_rgcf.evaluation.evaluator import Evaluator
from recbole_rgcf.evaluation.objective import Objective
from recbole_rgcf.ops.topk import TopItems, split_batches

DEFAULT_WEIGHTS: SignalWeights = {"content": (0.1, 1.0, 0.0)}
"""For data with too few items or pairs to hold any out: the cosine alone."""

_NEGATIVE_COUNT = 47
_MAX_SCORE_COUNT = 20_000_000  # users times new items, in one evaluation
_MIN_USER_COUNT = 100
_RIDGE = 3.0
_RANKED_NEW_ITEM_COUNT = 20
_SLOPES = np.geomspace(0.25, 2, 25)
_NORMAL_QUANTILE = 1.96
_PRIOR_HIT_WEIGHT = 1e-3  # keeps the logarithm finite without a hit


def create_catalog_evaluator(
    targets: Interactions,
    training: Interactions,
    objective: Objective,
    max_user_count: int,
    known: Interactions | None = None,
) -> Evaluator:
    """Return a CPU `Evaluator` whose queries cover every row of the item table."""
    assert training.item_features
    item_count = len(training.item_features.ids)
    new_count = item_count - int(np.count_nonzero(training.item_degrees))
    user_count = min(max_user_count, max(_MIN_USER_COUNT, _MAX_SCORE_COUNT // new_count))
    return Evaluator(
        replace(targets, item_count=item_count),
        replace(training, item_count=item_count),
        objective,
        max_user_count=user_count,
        known=None if known is None else replace(known, item_count=item_count),
    )


@dataclass(frozen=True, eq=False)
class NewItemWindow:
    """Held-out pairs on items that a model treats as new.

    Attributes:
        signals: Of those items, from the pairs without them.
        evaluator: Has the held-out pairs as its targets.
    """

    signals: NewItemSignals
    evaluator: Evaluator

    def sample_lists(self, rng: np.random.Generator) -> dict[str, Tensor]:
        """Return each signal as (users, 1 + negatives), for one target and random other items."""
        users = self.evaluator.users.numpy()
        matrix = self.evaluator.targets.matrix
        entries = rng.integers(matrix.indptr[users], matrix.indptr[users + 1])
        items = self.signals.items.numpy()
        columns = rng.integers(len(items), size=(len(users), 1 + _NEGATIVE_COUNT))
        columns[:, 0] = np.searchsorted(items, matrix.indices[entries])
        parts = [
            {
                name: values.expand(-1, len(rows)).T.gather(1, torch.from_numpy(columns)[rows])
                for name, values in self.signals.iterate_signals(self.evaluator.query[rows])
            }
            for rows in split_batches(torch.arange(len(users)), self.signals.row_width)
        ]
        return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}


def fit_signal_weights(windows: Sequence[NewItemWindow], seed: int) -> SignalWeights:
    """Fit a softmax regression that puts each sampled target before the random new items."""
    if not windows:
        return DEFAULT_WEIGHTS
    rng = np.random.default_rng(seed)
    parts = [window.sample_lists(rng) for window in windows]
    signals = {name: torch.cat([part[name] for part in parts]) for name in parts[0]}
    scales = {name: float(values.std()) for name, values in signals.items()}
    scales = {name: scale for name, scale in scales.items() if scale > 1e-12}
    if not scales:
        return DEFAULT_WEIGHTS
    terms = [term for name in scales for term in expand_signal(signals[name], scales[name])]
    features = torch.stack(terms, 2)
    targets = torch.zeros(features.shape[:2])
    targets[:, 0] = 1
    data = ListwiseData(features, targets, torch.zeros_like(targets))
    weights = fit_softmax_regression(data, torch.zeros(len(terms)), _RIDGE)[0].view(-1, 2).tolist()
    return {
        name: (scales[name], linear, log)
        for name, (linear, log) in zip(scales, weights, strict=True)
    }


def _compute_gains(evaluator: Evaluator, top: TopItems) -> Tensor:
    """Return each listed item's share of its user's recall."""
    users = evaluator.users
    is_hit = evaluator.find_hits(users, top.items) & (top.scores > -torch.inf)
    return is_hit.double() / evaluator.count_targets(users)[:, None]


def _fit_hit_rate(evaluator: Evaluator, top: TopItems) -> tuple[float, float]:
    """Return (a, b) of the Poisson regression: a hit's share of recall ~ exp(a + b * score)."""
    is_listed = top.scores > -torch.inf
    gains = _compute_gains(evaluator, top)[is_listed]
    scores = top.scores[is_listed].double()
    slopes = torch.from_numpy(_SLOPES)
    normalizers = torch.stack([(slope * scores).logsumexp(0) for slope in slopes])
    best = (slopes * (gains @ scores) - gains.sum() * normalizers).argmax()
    return math.log(gains.sum() + _PRIOR_HIT_WEIGHT) - float(normalizers[best]), float(slopes[best])


def _compute_log_rate_margin(evaluator: Evaluator, top: TopItems) -> float:
    """Return the radius of the 95% interval of the logarithm of the hit rate in `top`.

    The items are the sampled units, since a later window has other launches. The hit rate is then a
    compound Poisson sum, whose relative variance is the sum of the items' squared shares.
    """
    gains = _compute_gains(evaluator, top)
    item_gains = torch.bincount(top.items.ravel(), gains.ravel())
    shares = item_gains / item_gains.sum().clamp(1e-12)
    return _NORMAL_QUANTILE * float(shares.norm())


def fit_rank_map(
    weights: SignalWeights,
    signals: NewItemSignals,
    evaluator: Evaluator,
    known_top: TopItems,
    is_launch: bool,
) -> NewItemModel:
    """Return the model that gives a new item the rank at which known items have its hit rate.

    Args:
        weights: Of the signals.
        signals: Of the items that count as new.
        evaluator: Its targets are on known and on new items.
        known_top: The model's lists of known items, for the evaluator's users.
        is_launch: Whether the items are one window's launches. A few of those make most of the
            hits and do not recur, so the hit rate is then the lower end of its 95% interval.
    """
    count = min(_RANKED_NEW_ITEM_COUNT, len(signals.items))
    new_top = NewItemOnlyScorer(signals, weights).find_top_items(evaluator.query, count)
    is_listed = known_top.scores > -torch.inf
    if not (is_listed.any() and (new_top.scores > -torch.inf).any()):
        return create_unranked_model(weights)
    log_ranks = torch.arange(1, is_listed.shape[1] + 1).log()
    ranked = TopItems((-log_ranks).where(is_listed, -torch.inf), known_top.items)
    known_offset, known_slope = _fit_hit_rate(evaluator, ranked)
    new_offset, new_slope = _fit_hit_rate(evaluator, new_top)
    new_offset -= is_launch * _compute_log_rate_margin(evaluator, new_top)
    rank_offset = (known_offset - new_offset) / known_slope
    return NewItemModel(weights, rank_offset, new_slope / known_slope, len(signals.items))


def create_unranked_model(weights: SignalWeights) -> NewItemModel:
    """Return a model without a fitted scale, which lists new items after the best known ones."""
    return NewItemModel(weights, 3 * math.log(ANCHOR_COUNT), _SLOPES[0].item(), 1)
