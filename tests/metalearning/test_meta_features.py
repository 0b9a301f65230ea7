from collections import Counter
from dataclasses import replace

import networkx as nx
import numpy as np
import pytest

from recbole_rgcf.data.events import EventLog
from recbole_rgcf.data.interactions import Interactions
from recbole_rgcf.metalearning.meta_features import (
    compute_meta_features,
    compute_temporal_meta_features,
)
from tests.synthetic import generate_interactions


def compute_gini(degrees):
    """By mean absolute difference, with the paper's n + 1."""
    values = np.array(degrees)
    return np.abs(values[:, None] - values).sum() / (2 * (len(values) + 1) * values.sum())


@pytest.mark.parametrize("seed", range(8))
def test_meta_features_equal_networkx_and_ignore_weights(seed):
    pairs = generate_interactions(seed, 40, 25, density=0.03 + 0.02 * seed, weighted=seed % 2)
    graph = nx.Graph(zip(pairs.users.tolist(), (-pairs.items).tolist(), strict=True))
    user_degrees = [degree for node, degree in graph.degree if node > 0]
    item_degrees = [degree for node, degree in graph.degree if node < 0]
    assert compute_meta_features(pairs) == pytest.approx(
        {
            "space_log": np.log10(len(user_degrees) * len(item_degrees) / 1000),
            "shape_log": np.log10(len(user_degrees) / len(item_degrees)),
            "density_log": np.log10(nx.bipartite.density(graph, [n for n in graph if n > 0])),
            "user_degree": np.mean(user_degrees),
            "item_degree": np.mean(item_degrees),
            "gini_user": compute_gini(user_degrees),
            "gini_item": compute_gini(item_degrees),
            "components": nx.number_connected_components(graph),
            "assortativity": nx.degree_assortativity_coefficient(graph),
        }
    )
    assert compute_temporal_meta_features(pairs) == {}


def compute_from_events(users, items, times, has_clock=True):
    users, items = np.array(users), np.array(items)
    events = EventLog(users, items, users.max() + 1, items.max() + 1, times=np.array(times, float))
    distinct = np.unique([users, items], axis=1)
    pairs = Interactions(*distinct, events.user_count, events.item_count)
    return compute_temporal_meta_features(
        replace(pairs, events=replace(events, has_clock=has_clock))
    )


def test_shares_equal_direct_counts():
    rng = np.random.default_rng(0)
    users = rng.integers(1, 9, 200)
    items = rng.integers(1, 20, 200) + np.arange(200) // 4
    times = np.sort(rng.integers(0, 60, 200))
    values = compute_from_events(users, items, times)
    assert values["repeat_share"] == pytest.approx(
        1 - len(Counter(zip(users, items, strict=True))) / 200
    )
    assert values["basket_share"] == pytest.approx(
        1 - len(Counter(zip(users, times, strict=True))) / 200
    )
    is_young = [item not in items[:160] for item in items[180:]]
    assert values["young_item_share"] == pytest.approx(np.mean(is_young))
    assert values["has_clock"] == 1 and all(0 <= value <= 1 for value in values.values())


def test_popularity_drift_separates_stable_from_replaced_items():
    users = np.arange(1000) % 7 + 1
    stable_items = np.arange(1000) % 10 + 1
    replaced_items = stable_items + 10 * (np.arange(1000) >= 900)
    assert compute_from_events(users, stable_items, range(1000))["popularity_drift"] == 0
    assert compute_from_events(users, replaced_items, range(1000))["popularity_drift"] == 1


def test_sequence_strength_separates_ordered_from_shuffled_items():
    rng = np.random.default_rng(0)
    users = np.tile(np.arange(1, 101), 20)
    positions = np.repeat(np.arange(20), 100)
    items = (rng.integers(0, 400, 100) + np.arange(20)[:, None]) % 400 + 1
    ordered = compute_from_events(users, items.ravel(), positions, has_clock=False)
    shuffled = compute_from_events(users, rng.permuted(items, axis=0).ravel(), positions, False)
    assert ordered["sequence_strength"] > 0.6 and shuffled["sequence_strength"] < 0.05
    assert ordered["has_clock"] == 0


def test_one_event_gives_finite_values():
    assert np.isfinite(list(compute_from_events([1], [1], [0]).values())).all()
