import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from tests.synthetic import get_event_frame, load_split


def compute_recency(interactions):
    """The events, with each one's recency counted by direct comparison with all others."""
    frame = get_event_frame(interactions)
    users = frame["users"].to_numpy()
    times = frame["times"].to_numpy()
    is_own = users[:, None] == users
    is_later = times[:, None] < times
    return frame.assign(
        position=(is_own & is_later).sum(1) + ((is_own & (times[:, None] == times)).sum(1) - 1) / 2,
        later_baskets=frame.groupby("users")["times"].rank(method="dense", ascending=False) - 1,
        age=is_later.mean(1),
        own_age=(is_own & is_later).sum(1) / is_own.sum(1),
    )


def test_recency_equals_direct_counts(splits):
    training = splits["repeats"].train
    expected = compute_recency(training)
    assert_allclose(training.timeline.positions, expected["position"])
    assert_allclose(training.timeline.later_baskets, expected["later_baskets"])
    assert_allclose(training.timeline.ages, expected["age"], atol=1e-6)


def test_age_is_a_share_of_the_users_own_events_without_a_clock(events):
    positions = events.groupby("user_id")["timestamp"].rank(method="dense")
    training = load_split(events.assign(timestamp=positions)).train
    assert not training.events.has_clock
    assert_allclose(training.timeline.ages, compute_recency(training)["own_age"], atol=1e-6)


def test_pair_attributes_equal_grouped_events(splits):
    training = splits["repeats"].train
    frame = compute_recency(training)
    frame["frequency"] = 1 / (2 + frame["later_baskets"])
    frame["rating"] = (frame["ratings"] - frame["ratings"].mean()) / frame["ratings"].std(ddof=0)
    frame["basket_count"] = frame.groupby("users")["times"].transform("nunique")
    frame["is_cart"] = frame["types"] == training.events.type_names.index("cart")
    groups = frame.groupby(["users", "items"])
    latest = frame[frame["times"] == groups["times"].transform("max")].groupby(["users", "items"])
    expected = {
        "position": groups["position"].min(),
        "later baskets": groups["later_baskets"].min(),
        "age": groups["age"].min(),
        "count": groups.size(),
        "basket share": groups.size() / groups["basket_count"].first(),
        "frequency": groups["frequency"].sum(),
        "rating": latest["rating"].mean(),
        "quantity": np.log1p(groups["weights"].sum()),
        "type cart": np.log1p(groups["is_cart"].sum()),
    }
    assert groups.size().index.tolist() == list(zip(training.users, training.items, strict=True))
    for name, values in expected.items():
        assert_allclose(training.timeline.pair_attributes[name], values, atol=1e-5, err_msg=name)


def test_later_event_without_a_rating_keeps_the_pairs_rating(events):
    rated = events.assign(rating=np.arange(len(events)) % 5 + 1.0)
    viewed = pd.concat([rated, events.assign(timestamp=events["timestamp"] + 1)])
    expected, actual = (load_split(rows).whole.timeline.pair_attributes for rows in (rated, viewed))
    assert_allclose(np.sort(actual["rating"]), np.sort(expected["rating"]), atol=1e-5)


def test_constant_columns_give_no_attribute(shop_events):
    training = load_split(shop_events.assign(rating=3.0, event_type="view")).train
    assert not {"rating", "type view"} & training.timeline.pair_attributes.keys()


@pytest.mark.parametrize(("repeatable", "counted_event"), [(False, "max"), (True, "min")])
def test_trend_counts_each_user_once(shop_events, repeatable, counted_event):
    training = load_split(shop_events, repeatable=repeatable).train
    ages = compute_recency(training).groupby(["items", "users"])["age"].agg(counted_event)
    expected = (0.5 ** (ages / 0.05)).groupby("items").sum()
    assert_allclose(training.timeline.compute_trend(0.05)[expected.index], expected, rtol=1e-4)
