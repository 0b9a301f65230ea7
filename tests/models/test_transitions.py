from itertools import permutations

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

from recbole_rgcf.data.aggregation import aggregate_events
from recbole_rgcf.data.events import EventLog
from recbole_rgcf.models import transitions
from recbole_rgcf.models.transitions import TransitionCounter, TransitionsConfig
from tests.models.scoring import compute_all_scores
from tests.synthetic import get_event_frame, load_split


def count_transitions(interactions):
    return TransitionCounter(interactions, 0).count_transitions(slice(None))


def create_interactions(users, items, times):
    columns = pd.DataFrame({"users": users, "items": items, "times": times}).sort_values("times")
    users, items, times = columns.to_numpy().T
    events = EventLog(users, items, max(users) + 1, max(items) + 1, times=times.astype(float))
    return aggregate_events(events, is_temporal=True)


def test_scores_of_sequences_equal_a_loop_over_positions(shop_events):
    training = load_split(shop_events.assign(timestamp=range(len(shop_events)))).train
    counts = np.zeros((training.item_count,) * 2)
    for _, items in get_event_frame(training).groupby("users")["items"]:
        for (first, source), (second, target) in permutations(enumerate(items), 2):
            if 0 < second - first <= transitions._WINDOW_SIZE:
                counts[source, target] += (second - first) ** -0.5
    assert_allclose(count_transitions(training).toarray(), counts, rtol=1e-4)

    weights = np.log1p(4 * (counts + 0.25 * counts.T)) * training.item_degrees.clip(1) ** -0.3
    config = TransitionsConfig(sharpness=4.0, backward=0.25, target_damping=0.3)
    assert_allclose(compute_all_scores(config, training), training.matrix @ weights, rtol=1e-4)


def test_large_log_keeps_each_items_largest_weights(shop_events, monkeypatch):
    training = load_split(shop_events).train
    config = TransitionsConfig(target_damping=0.3)

    def compute_weights():
        return config.create_trainer(training, "cpu").build_scorer().weights.to_scipy().toarray()

    full = compute_weights()
    monkeypatch.setattr(transitions, "_BLOCK_EVENT_COUNT", 100)
    monkeypatch.setattr(transitions, "_MAX_ENTRY_COUNT", 0)
    monkeypatch.setattr(transitions, "_MIN_KEPT_DEGREE", 5)
    pruned = compute_weights()
    assert np.count_nonzero(pruned, axis=1).max() == 5 < np.count_nonzero(full, axis=1).max()
    assert_allclose(pruned[pruned > 0], full[pruned > 0], rtol=1e-6)
    assert_allclose(np.sort(pruned)[:, -5:], np.sort(full)[:, -5:], rtol=1e-6)


def test_basket_has_no_internal_order_and_users_are_not_joined():
    interactions = create_interactions([1, 1, 1, 1, 2], [1, 2, 3, 4, 5], [0, 1, 1, 2, 3])
    counts = count_transitions(interactions).toarray()
    assert counts[2, 3] == counts[3, 2] > 0
    assert counts[1, 2] == counts[1, 3] == counts[2, 4] == counts[3, 4] > counts[1, 4] > 0
    assert not (counts[:, 1].any() or counts[4].any() or counts[:, 5].any())


def test_oversized_basket_is_left_out():
    size = transitions._MAX_BASKET_SIZE + 1
    interactions = create_interactions(
        [1] * size + [2, 2], [*range(1, size + 1), 1, 2], [0] * size + [0, 1]
    )
    assert np.argwhere(count_transitions(interactions).toarray()).tolist() == [[1, 2]]
