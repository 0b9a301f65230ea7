import numpy as np
import pytest
from numpy.testing import assert_allclose

from recbole_rgcf.models.temporal_baselines import (
    BuyAgainConfig,
    TrendingConfig,
    list_baseline_configs,
)
from tests.models.scoring import compute_all_scores
from tests.synthetic import get_event_frame, load_split


@pytest.mark.parametrize("target_event", [None, "purchase"])
def test_trending_equals_decayed_counts(shop_events, target_event):
    rows = shop_events.drop_duplicates(["user_id", "item_id"])
    training = load_split(rows, target_event=target_event).train
    frame = get_event_frame(training)
    weights = 0.5 ** ((1 - frame["times"].rank(method="max", pct=True)) / 0.07)
    if target_event:
        weights *= frame["types"] == training.events.type_names.index(target_event)
    expected = weights.groupby(frame["items"]).sum()
    scores = compute_all_scores(TrendingConfig(half_life=0.07), training)
    assert_allclose(scores[1, expected.index], expected, atol=1e-3)


def test_buy_again_ranks_own_items_by_decayed_frequency_and_others_by_popularity(splits):
    training = splits["repeats"].train
    frame = get_event_frame(training)
    weights = 1 / (1 + frame.groupby("users")["times"].rank(method="dense", ascending=False))
    expected = np.zeros((training.user_count, training.item_count))
    np.add.at(expected, (frame["users"], frame["items"]), weights)
    scores = compute_all_scores(BuyAgainConfig(), training)
    assert_allclose(scores, expected, atol=1e-3)
    is_other = expected[1] == 0
    assert np.corrcoef(scores[1, is_other], training.item_degrees[is_other])[0, 1] > 0.999


def test_buy_again_counts_repeats_under_a_random_split(shop_events):
    split = load_split(shop_events[["user_id", "item_id"]], repeatable=True)
    scores = compute_all_scores(BuyAgainConfig(), split.train)
    assert len(np.unique(split.train.weights)) > 2
    assert_allclose(scores, split.train.matrix.toarray(), atol=1e-3)


@pytest.mark.parametrize(
    ("split_name", "expected"),
    [
        ("ranking", {"popularity"}),
        ("time", {"popularity", "trending"}),
        ("repeats", {"popularity", "trending", "buy_again"}),
    ],
)
def test_baselines_depend_on_the_split(splits, split_name, expected):
    assert {config.family for config in list_baseline_configs(splits[split_name].train)} == expected
