"""The named features of an event log that the temporal reranker reads beside model scores."""

import numpy as np
import torch
from torch import Tensor

from recbole_rgcf.data.interactions import Interactions
from recbole_rgcf.models.history_views import compute_view_weights, list_attribute_views
from recbole_rgcf.models.query import History
from recbole_rgcf.models.temporal_baselines import HALF_LIVES

CONTEXT_NAMES = ("constant", "activity", "idle time")
"""Each feature has a weight for each of these, since users differ in what predicts them."""

_TREND_OFFSET = 0.1  # these offsets keep the logarithms finite
_AGE_OFFSET = 0.003
_IDLE_OFFSET = 0.001
_PRIOR_EVENT_COUNT = 5  # shrinks an item's mean toward 0
_TYPE_HALF_LIFE = 0.1


def compute_item_features(interactions: Interactions) -> dict[str, np.ndarray]:
    """Return (items,) values by name. Each is comparable between logs of different lengths."""
    timeline = interactions.timeline
    events = timeline.events

    def sum_by_item(values: np.ndarray | None) -> np.ndarray:
        return np.bincount(events.items, values, events.item_count)

    counts = sum_by_item(None)
    oldest_ages = np.zeros(events.item_count, np.float32)
    np.maximum.at(oldest_ages, events.items, timeline.ages)
    latest_ages = np.ones(events.item_count, np.float32)
    np.minimum.at(latest_ages, events.items, timeline.ages)
    activities = np.log(interactions.user_degrees[events.users])
    features = {
        "popularity": np.log(interactions.item_degrees.clip(1)),
        "event count": np.log(counts.clip(1)),
        "item age": np.log(oldest_ages + _AGE_OFFSET),
        "item idle time": np.log(latest_ages + _IDLE_OFFSET),
    }
    for half_life in HALF_LIVES:
        features[f"trend {half_life}"] = np.log(timeline.compute_trend(half_life) + _TREND_OFFSET)
    for name, mask in timeline.list_type_masks().items():
        trend = timeline.compute_trend(_TYPE_HALF_LIFE, mask)
        features[f"trend of {name}"] = np.log(trend + _TREND_OFFSET)
    event_values = {
        "audience activity": activities,
        "mean rating": timeline.standardized_ratings,
        "mean quantity": None if events.weights is None else np.log1p(events.quantities),
    }
    for name, values in event_values.items():
        if values is not None:
            features[name] = sum_by_item(values - values.mean()) / (counts + _PRIOR_EVENT_COUNT)
    return features


def compute_own_features(history: History) -> dict[str, Tensor]:
    """Return, by name, a value for each entry of `history`; other items have 0."""
    attributes = history.attributes
    features = {
        "own item": torch.ones_like(attributes["count"]),
        "own count": attributes["count"].log1p(),
        "own frequency": (5 * attributes["frequency"]).log1p(),
        "own recent count": attributes["recent count"].log1p(),
        "own basket share": attributes["basket share"].sqrt(),
        "own recency": 1 / (1 + attributes["age"] / 0.02),
        "own last basket": torch.as_tensor(compute_view_weights("exponential", attributes)),
    }
    return features | {f"own {name}": attributes[name] for name in list_attribute_views(attributes)}


def compute_contexts(history: History, min_history_length: int) -> Tensor:
    """Return (batch, contexts), in the order of `CONTEXT_NAMES`."""
    matrix = history.matrix
    ones = matrix.values.new_ones(matrix.shape[0])
    idle_ages = ones.scatter_reduce(0, matrix.rows.long(), history.attributes["age"], "amin")
    return torch.stack(
        [ones, matrix.degrees.clamp(min_history_length).log(), (idle_ages + _IDLE_OFFSET).log()], 1
    )
