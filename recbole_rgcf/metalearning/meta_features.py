"""Numbers that describe a dataset: the paper's nine for its graph, and six for its event order."""

from weakref import WeakKeyDictionary

import numpy as np
import scipy.sparse as sp
lazy from scipy.sparse.csgraph import connected_components

from recbole_rgcf.data.events import EventLog
from recbole_rgcf.data.interactions import Interactions
from recbole_rgcf.data.sorting import argsort_indices

META_FEATURE_NAMES = (
    "space_log",
    "shape_log",
    "density_log",
    "user_degree",
    "item_degree",
    "gini_user",
    "gini_item",
    "components",
    "assortativity",
)
TEMPORAL_META_FEATURE_NAMES = (
    "repeat_share",
    "popularity_drift",
    "young_item_share",
    "basket_share",
    "sequence_strength",
    "has_clock",
)

_LATEST_SHARE = 0.1
_TOP_ITEM_COUNT = 50
_YOUNG_ITEM_QUANTILE = 0.8

_computed_values: WeakKeyDictionary[Interactions, dict[str, float]] = WeakKeyDictionary()


def compute_meta_features(interactions: Interactions) -> dict[str, float]:
    """Return the values of `META_FEATURE_NAMES`. Weights and ids without a pair are ignored."""
    matrix = interactions.matrix
    user_degrees = np.diff(matrix.indptr)
    item_degrees = matrix.getnnz(axis=0)
    user_count = np.count_nonzero(user_degrees)
    item_count = np.count_nonzero(item_degrees)
    values = (
        np.log10(float(user_count) * item_count / 1000),
        np.log10(user_count / item_count),
        np.log10(matrix.nnz / user_count / item_count),
        matrix.nnz / user_count,
        matrix.nnz / item_count,
        _compute_gini(user_degrees),
        _compute_gini(item_degrees),
        _count_components(matrix) - (sum(matrix.shape) - user_count - item_count),
        _compute_assortativity(np.repeat(user_degrees, user_degrees), item_degrees[matrix.indices]),
    )
    named_values = zip(META_FEATURE_NAMES, values, strict=True)
    return {name: np.asarray(value).item() for name, value in named_values}


def _count_components(matrix: sp.csr_matrix) -> int:
    """Count the bipartite graph's connected components, isolated nodes included."""
    user_count, item_count = matrix.shape
    offsets = np.pad(matrix.indptr, (0, item_count), mode="edge")
    shape = (user_count + item_count,) * 2
    graph = sp.csr_matrix((matrix.data, matrix.indices + user_count, offsets), shape)
    return int(connected_components(graph, directed=False, return_labels=False))


def _compute_gini(degrees: np.ndarray) -> float:
    ascending = np.sort(degrees[degrees > 0])
    weights = np.arange(len(ascending), 0, -1) / (len(ascending) + 1)
    return float(1 - 2 * (weights * ascending).sum() / ascending.sum())


def _compute_assortativity(user_degrees: np.ndarray, item_degrees: np.ndarray) -> float:
    """Pearson correlation of endpoint degrees, each edge in both directions; 0 if all are equal."""
    mean = (user_degrees.mean() + item_degrees.mean()) / 2
    user_deviations = user_degrees - mean
    item_deviations = item_degrees - mean
    variance = (np.square(user_deviations).mean() + np.square(item_deviations).mean()) / 2
    return float((user_deviations * item_deviations).mean() / variance) if variance else 0.0


def compute_temporal_meta_features(interactions: Interactions) -> dict[str, float]:
    """Return the values of `TEMPORAL_META_FEATURE_NAMES`, or {} without `interactions.events`.

    Each is in [0, 1]. "Latest" is the last tenth of the log, or of each user's events if the log
    has no clock.

    - repeat_share: of events whose (user, item) pair occurred before.
    - popularity_drift: the share of the latest events' top 50 items that is not in the overall top.
    - young_item_share: of the latest events, on items that first occur in the last fifth.
    - basket_share: of events at the same time as the user's previous event.
    - sequence_strength: the share of item-to-item transitions that occur more than once, minus
      that share after each user's events are shuffled.
    - has_clock: 1 if times can be compared between users, else 0.
    """
    events = interactions.events
    if events is None:
        return {}
    user_order = argsort_indices(events.users)
    sequences = events[user_order]
    has_same_user = sequences.users[1:] == sequences.users[:-1]
    quantiles = _compute_time_quantiles(sequences, user_order)
    latest_items = sequences.items[quantiles > 1 - _LATEST_SHARE]
    is_old_item = np.zeros(events.item_count, bool)
    is_old_item[sequences.items[quantiles <= _YOUNG_ITEM_QUANTILE]] = True
    has_same_time = False if sequences.times is None else np.diff(sequences.times) == 0
    values = (
        1 - len(interactions) / len(events),
        _compute_popularity_drift(events.items, latest_items),
        1 - is_old_item[latest_items].mean(),
        (has_same_user & has_same_time).sum() / len(events),
        _compute_sequence_strength(sequences, has_same_user),
        events.has_clock,
    )
    return dict(zip(TEMPORAL_META_FEATURE_NAMES, map(float, values), strict=True))


def _compute_time_quantiles(sequences: EventLog, log_indices: np.ndarray) -> np.ndarray:
    """Return each event's position in (0, 1]: in the log, or without a clock in its sequence."""
    if sequences.has_clock:
        return np.asarray((log_indices + 1) / len(sequences))
    lengths = np.bincount(sequences.users)
    starts = lengths.cumsum() - lengths
    positions = np.arange(1, len(sequences) + 1) - starts[sequences.users]
    return np.asarray(positions / lengths[sequences.users])


def _compute_popularity_drift(items: np.ndarray, latest_items: np.ndarray) -> float:
    counts = np.bincount(items)
    latest_counts = np.bincount(latest_items, minlength=len(counts))
    top_count = min(_TOP_ITEM_COUNT, np.count_nonzero(latest_counts))
    top_items = np.lexsort((-latest_counts, -counts))[:top_count]
    latest_top_items = np.lexsort((-counts, -latest_counts))[:top_count]
    return float(1 - np.isin(latest_top_items, top_items).mean())


def _compute_sequence_strength(sequences: EventLog, has_same_user: np.ndarray) -> float:
    def compute_recurring_share(items: np.ndarray) -> float:
        transitions = (items[:-1] * sequences.item_count + items[1:])[has_same_user]
        counts = np.unique_counts(transitions).counts
        return float(counts[counts > 1].sum() / max(1, len(transitions)))

    shuffled_order = np.argsort(sequences.users + np.random.default_rng(0).random(len(sequences)))
    shuffled_share = compute_recurring_share(sequences.items[shuffled_order])
    return max(0.0, compute_recurring_share(sequences.items) - shuffled_share)


def compute_all_meta_features(interactions: Interactions) -> dict[str, float]:
    """Return a meta-ranker's input: the paper's nine, and the temporal ones where they exist."""
    if interactions not in _computed_values:  # retrieval and the result both ask
        values = compute_meta_features(interactions) | compute_temporal_meta_features(interactions)
        _computed_values[interactions] = values
    return dict(_computed_values[interactions])
