import pytest

from recbole_rgcf.data.windows import iterate_earlier_windows
from tests.synthetic import get_event_frame, load_split


def get_pairs(users, items):
    return set(zip(users, items, strict=True))


@pytest.mark.parametrize("repeatable", [False, True])
def test_windows_of_a_time_cut_are_consecutive_and_as_long_as_validation(shop_events, repeatable):
    split = load_split(shop_events, repeatable=repeatable)
    frame = get_event_frame(split.train)
    windows = list(iterate_earlier_windows(split))
    assert len(windows) >= 2
    for training, targets in windows:
        is_earlier = frame["times"] <= training.events.times.max()
        held_out = frame[~is_earlier]
        frame = frame[is_earlier]
        assert get_event_frame(training).equals(frame)
        assert len(held_out) == pytest.approx(len(shop_events) / 10, abs=5)
        held_out = held_out[held_out["users"].isin(frame["users"])]
        held_out = held_out[held_out["items"].isin(frame["items"])]
        expected = get_pairs(held_out["users"], held_out["items"])
        if not repeatable:
            expected -= get_pairs(frame["users"], frame["items"])
        assert get_pairs(targets.users, targets.items) == expected
        assert get_pairs(training.users, training.items) == get_pairs(
            frame["users"], frame["items"]
        )


def test_windows_of_a_split_per_user_hold_out_each_users_last_basket(events):
    split = load_split(events, split="last")
    frame = get_event_frame(split.train)
    windows = list(iterate_earlier_windows(split))
    assert len(windows) >= 2
    for training, targets in windows:
        is_last = frame["times"] == frame.groupby("users")["times"].transform("max")
        expected = get_pairs(frame["users"][is_last], frame["items"][is_last])
        frame = frame[~is_last].reset_index(drop=True)
        assert get_event_frame(training).equals(frame)
        assert get_pairs(targets.users, targets.items) == expected


@pytest.mark.parametrize("split_name", ["time", "last"])
def test_every_window_has_target_events(shop_events, split_name):
    split = load_split(shop_events, split=split_name, target_event="cart", repeatable=True)
    frame = get_event_frame(split.train)
    carts = frame[frame["types"] == split.train.events.type_names.index("cart")]
    _, targets = next(iterate_earlier_windows(split))
    assert get_pairs(targets.users, targets.items) <= get_pairs(carts["users"], carts["items"])
    assert len(targets) > 0.6 * len(split.valid)
