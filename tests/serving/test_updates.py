from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import recbole_rgcf
from recbole_rgcf.errors import DataError, SettingsError, StorageError
from tests.conftest import ROOT
from tests.serving.models import STATIC_BLEND, TEMPORAL_BLEND, TWO_HOP

EVENT_SETTINGS = {"target_event": "purchase", "event_weights": {"purchase": 5}}
CASES = {
    "temporal blend": (["timestamp", "rating"], TEMPORAL_BLEND),
    "event types": (["timestamp", "event"], TWO_HOP | EVENT_SETTINGS | {"fit_decay": 3.0}),
    "quantities": (["timestamp", "qty"], TWO_HOP | {"WEIGHT_FIELD": "qty", "repeatable": True}),
    "first of repeats": (["timestamp"], TEMPORAL_BLEND | {"rm_dup_inter": "first"}),
    "static blend": ([], STATIC_BLEND),
    "static event types": (["event"], TWO_HOP | EVENT_SETTINGS),
    "value filter": (["rating"], TWO_HOP | {"val_interval": {"rating": "[3,inf)"}}),
    "rating": (["rating"], {"task": "rating", "family": "biases"}),
    "timed rating": (["rating", "timestamp"], {"task": "rating", "family": "biases"}),
}


@pytest.fixture(scope="module")
def parts(timed_frame):
    """Old and new events. The new ones have repeats, equal rows, a new user, item and type."""
    rng = np.random.default_rng(0)
    events = timed_frame.sort_values("timestamp", ignore_index=True)
    events["event"] = rng.choice(["purchase", "view"], len(events))
    events["qty"] = rng.integers(1, 9, len(events))
    added = events[:20].assign(timestamp=events["timestamp"].max() + 1, rating=5.0, event="cart")
    added.loc[:4, "user_id"] = "newcomer"
    added.loc[3:8, "item_id"] = "novel"
    return events[:2700], pd.concat([events[2700:], added, added[-2:]], ignore_index=True)


def save_to_bytes(model):
    model.save("saved")
    return Path("saved/model.safetensors").read_bytes()


def assert_models_agree(actual, expected):
    assert sorted(actual.user_ids) == sorted(expected.user_ids)
    tables = [
        model.recommend([*expected.user_ids[1:], *expected.filtered_user_ids], 10**9)
        .set_index(["user_id", "item_id"])
        .sort_index()
        for model in (actual, expected)
    ]
    pd.testing.assert_index_equal(tables[0].index, tables[1].index)
    is_top = tables[1]["rank"] <= 20  # ties at the end of the candidates depend on the indices
    assert np.allclose(*(table["score"][is_top] for table in tables), atol=1e-3)


@pytest.mark.parametrize("case", CASES)
def test_update_equals_training_on_all_rows_and_is_idempotent(parts, case):
    columns, settings = CASES[case]
    old, new = (part[["user_id", "item_id", *columns]] for part in parts)
    content = save_to_bytes(recbole_rgcf.retrieve(old, **settings).model)
    model = recbole_rgcf.load("saved")
    updated = model.update(new)
    assert_models_agree(updated, recbole_rgcf.retrieve(pd.concat([old, new]), **settings).model)
    assert save_to_bytes(model) == content

    content = save_to_bytes(updated)
    reloaded = recbole_rgcf.load("saved")
    repeated = reloaded.update(new)
    assert save_to_bytes(repeated) == content and repeated.scorer is reloaded.scorer


def test_unknown_users_get_the_items_that_trend_after_the_update(temporal_model, timed_frame):
    users = [f"u{index}" for index in range(100)]
    time = timed_frame["timestamp"].max() + 1
    events = pd.DataFrame({"user_id": users, "item_id": "novel", "timestamp": time})
    assert temporal_model.update(events).recommend("nobody", 1)["item_id"].tolist() == ["novel"]


def test_overlapping_and_late_batches_give_the_model_of_one_batch(parts):
    old, new = parts
    model = recbole_rgcf.retrieve(old, **TEMPORAL_BLEND).model
    actual = model.update(new[100:]).update(pd.concat([old[-50:], new[:200]]))
    assert_models_agree(actual, model.update(new))


def test_new_events_may_lack_optional_columns_but_not_times(parts):
    old, new = parts
    model = recbole_rgcf.retrieve(old, **TEMPORAL_BLEND).model
    minimal = new[["user_id", "item_id", "timestamp"]]
    updated = model.update(minimal)
    assert len(updated.training_data.columns["users"]) == len(old) + len(new)
    assert updated.update(minimal).scorer is updated.scorer
    with pytest.raises(DataError, match="time"):
        model.update(minimal.drop(columns="timestamp"))
    with pytest.raises(DataError, match="the new events do not"):
        model.update(minimal.assign(timestamp=3))


def test_events_without_times_follow_a_model_whose_times_are_the_row_order(parts):
    old, new = (part[["user_id", "item_id"]] for part in (parts[0], parts[1][:300]))
    settings = TEMPORAL_BLEND | {"split": "last"}
    updated = recbole_rgcf.retrieve(old, **settings).model.update(new)
    assert_models_agree(updated, recbole_rgcf.retrieve(pd.concat([old, new]), **settings).model)
    assert updated.update(new).scorer is updated.scorer


@pytest.mark.parametrize(("kept_repeat", "expected"), [(None, 9.0), ("first", None)])
def test_repeated_pair_without_time_has_one_rating(frame, kept_repeat, expected):
    settings = {"task": "rating", "family": "biases", "rm_dup_inter": kept_repeat}
    model = recbole_rgcf.retrieve(frame, **{k: v for k, v in settings.items() if v}).model
    ratings = model.update(frame[:1].assign(rating=9.0)).training_data.columns["ratings"]
    assert len(ratings) == len(frame)
    assert ratings.sum() - frame["rating"][1:].sum() == (expected or frame["rating"][0])


def test_repeatable_model_without_time_takes_new_ids(parts):
    old, new = (part[["user_id", "item_id"]] for part in parts)
    model = recbole_rgcf.retrieve(old, repeatable=True, **TWO_HOP).model
    updated = model.update(new)
    assert len(updated.recommend("newcomer", 10**9)) == 121
    assert updated.update(new).scorer is updated.scorer


def test_filtered_user_becomes_known_and_keeps_their_exclusions(frame):
    rows = pd.DataFrame({"user_id": ["solo", "other"], "item_id": ["i1", "i2"]})
    settings = TWO_HOP | {"user_inter_num_interval": "[5,inf)"}
    model = recbole_rgcf.retrieve(pd.concat([frame, rows]), **settings).model
    updated = model.update(pd.DataFrame({"user_id": ["other"], "item_id": ["i3"]}))
    for user_id, seen, source in (("solo", {"i1"}, "popular"), ("other", {"i2", "i3"}, "model")):
        lists = updated.recommend(user_id, 10**9)
        assert set(frame["item_id"]) - set(lists["item_id"]) == seen
        assert set(lists["source"]) == {source}


def test_model_without_a_refit_holds_no_test_rows_and_can_take_them(timed_frame, temporal_model):
    model = recbole_rgcf.retrieve(timed_frame, refit=False, **TEMPORAL_BLEND).model
    assert len(model.training_data.columns["users"]) < len(timed_frame)
    assert_models_agree(model.update(timed_frame), temporal_model)


def test_unknown_setting_and_version_1_model_raise(blend_model, frame):
    with pytest.raises(SettingsError, match="Did you mean 'TIME_FIELD'"):
        blend_model.update(frame, time_field="day")
    with pytest.raises(StorageError, match="0.1.0.*config.yaml"):
        recbole_rgcf.load(ROOT / "tests/stored/1/ranking.safetensors").update(frame)
