import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import recbole_rgcf
from recbole_rgcf import runtime
from recbole_rgcf.errors import RGCFError, SettingsError, StorageError
from recbole_rgcf.serving import online_scorers, tables
from recbole_rgcf.serving.queries import NewHistory
from recbole_rgcf.storage.migrations import Format
from recbole_rgcf.storage.tensor_file import read_tensor_file, write_tensor_file
from tests.conftest import ROOT
from tests.serving.models import TWO_HOP, list_user_items

FORK_SCRIPT = """
import os, signal, sys
import torch
import recbole_rgcf

torch.set_num_threads(2)
model = recbole_rgcf.load("model")
users = model.user_ids[1:] * 4
expected = model.recommend(users)
assert "recbole" not in sys.modules
if os.fork() == 0:
    signal.alarm(30)
    os._exit(0 if len(model.recommend(users)) == len(expected) else 1)
sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
"""


@pytest.fixture(params=["ranking_result", "rating_result"])
def model(request):
    return request.getfixturevalue(request.param).model


def test_lists_hold_every_unseen_item_once_best_first(model, frame):
    lists = model.recommend(count=10**9)
    assert list(lists) == ["user_id", "item_id", "rank", "score", "source"]
    assert lists.merge(frame).empty and not lists.duplicated(["user_id", "item_id"]).any()
    assert len(lists) == 150 * frame["item_id"].nunique() - len(frame)
    assert (lists.groupby("user_id")["score"].diff().dropna() <= 0).all()
    assert (lists["rank"] == lists.groupby("user_id").cumcount() + 1).all()


def test_predictions_equal_the_scores_in_lists(model):
    top = model.recommend(["u3", "u5"], count=5)
    assert model.predict(top["user_id"], top["item_id"]) == pytest.approx(top["score"], abs=1e-4)


def test_streamed_parts_form_the_same_table(blend_model, monkeypatch):
    expected = blend_model.recommend()
    monkeypatch.setattr(tables, "_ROWS_PER_PART", 400)
    assert [len(part) for part in blend_model.stream()] == [400, 400, 400, 300]
    pd.testing.assert_frame_equal(blend_model.recommend(), expected, atol=1e-4)


def test_unknown_users_get_popular_items_in_the_requested_order(model, frame):
    lists = model.recommend(["[PAD]", "u1", "nobody"], count=1)
    assert lists["source"].tolist() == ["popular", "model", "popular"]
    assert lists["score"][0] == frame["item_id"].value_counts().max()
    assert model.recommend([]).empty


def test_allowed_and_excluded_items(model, frame):
    seen = list_user_items(frame, "u1")
    unseen = sorted(set(frame["item_id"]) - set(seen))
    lists = model.recommend("u1", allowed=[*unseen[:4], seen[0], "unknown"], excluded=unseen[0])
    assert sorted(lists["item_id"]) == unseen[1:4]


def test_user_with_all_allowed_items_gets_a_warning(model, frame, caplog):
    assert model.recommend("u1", allowed=list_user_items(frame, "u1")).empty
    assert "get no items" in caplog.text


def test_filtered_user_is_not_offered_their_own_item(frame):
    most_popular = frame["item_id"].value_counts().index[0]
    added = pd.DataFrame({"user_id": ["solo"], "item_id": [most_popular]})
    result = recbole_rgcf.retrieve(
        pd.concat([frame, added]), family="two_hop", top=1, user_inter_num_interval="[5,inf)"
    )
    lists = result.model.recommend("solo", count=10**9)
    assert set(lists["item_id"]) == set(frame["item_id"]) - {most_popular}
    assert set(lists["source"]) == {"popular"} and "solo" not in result.model.user_ids


def test_known_users_items_as_a_new_history_give_that_users_list(blend_model, frame):
    actual = blend_model.recommend_for_items([*list_user_items(frame, "u1"), "unknown"])
    expected = blend_model.recommend("u1").drop(columns="user_id").assign(source="history")
    pd.testing.assert_frame_equal(actual, expected, atol=1e-4)


def test_partial_history_recovers_the_users_other_items(model, frame):
    hit_counts = []
    for user in model.user_ids[1:11]:
        items = list_user_items(frame, user)
        lists = model.recommend_for_items(items[:10], count=20)
        assert set(lists["source"]) == {"history"} and not set(lists["item_id"]) & set(items[:10])
        hit_counts.append(len(set(lists["item_id"]) & set(items[10:])))
    assert np.mean(hit_counts) >= 6
    assert set(model.recommend_for_items(["unknown"])["source"]) == {"popular"}


def test_ranking_blend_gives_seen_pairs_a_finite_score(blend_model, frame):
    assert np.isfinite(blend_model.predict(frame["user_id"], frame["item_id"])).all()
    assert blend_model.predict("u1", "unknown").tolist() == [-np.inf]


def test_ratings_for_unknown_ids_use_the_known_side(rating_result, frame):
    model = rating_result.model
    means = frame.groupby("item_id")["rating"].mean()
    assert np.corrcoef(model.predict("nobody", means.index), means)[0, 1] > 0.8
    assert model.predict("nobody", "nothing")[0] == pytest.approx(frame["rating"].mean(), abs=0.6)


def test_invalid_arguments_raise(blend_model):
    with pytest.raises(SettingsError, match="count must be a whole number of at least 1"):
        blend_model.recommend(count=0)
    with pytest.raises(SettingsError, match="2 users for 3 items"):
        blend_model.predict(["u1", "u2"], ["i1", "i2", "i3"])


def test_saved_model_gives_the_same_lists(model, tmp_path):
    model.save(tmp_path)
    pd.testing.assert_frame_equal(recbole_rgcf.load(tmp_path).recommend(), model.recommend())
    assert [path.name for path in tmp_path.iterdir()] == ["model.safetensors"]


def test_ids_stay_text_in_a_saved_model(blend_model, tmp_path):
    ids = ["007", "7", "NA", "-5", 'a,"b"', "=1+1", "é"]
    user_ids = ["[PAD]", *ids, *blend_model.user_ids[len(ids) + 1 :]]
    replace(blend_model, user_ids=user_ids).save(tmp_path)
    lists = recbole_rgcf.load(tmp_path).recommend([*ids, 7], count=1)
    assert lists["user_id"].tolist() == [*ids, "7"] and set(lists["source"]) == {"model"}


def test_copying_over_the_file_leaves_a_loaded_model_unchanged(ranking_result, rating_result):
    ranking_result.model.save("first")
    rating_result.model.save("second")
    loaded = recbole_rgcf.load("first")
    shutil.copyfile("second/model.safetensors", "first/model.safetensors")
    pd.testing.assert_frame_equal(loaded.recommend(), ranking_result.model.recommend())


def test_model_that_names_an_unknown_class_is_refused(blend_model, tmp_path):
    blend_model.save(tmp_path)
    path = tmp_path / "model.safetensors"
    record, tensors = read_tensor_file(path, Format.MODEL)
    record["scorer"]["type"] = "os.system"
    write_tensor_file(path, Format.MODEL, record, tensors)
    with pytest.raises(StorageError, match="damaged"):
        recbole_rgcf.load(tmp_path)


def test_threads_get_the_same_lists_and_leave_the_allocator_unchanged(blend_model, monkeypatch):
    allocator_calls = []
    monkeypatch.setattr(runtime, "_set_allocator_options", allocator_calls.append)
    blend_model.save("model")
    loaded = recbole_rgcf.load("model")
    users = [f"u{index}" for index in range(20)]
    with ThreadPoolExecutor(4) as pool:
        lists = pd.concat(pool.map(loaded.recommend, users), ignore_index=True)
    pd.testing.assert_frame_equal(lists, blend_model.recommend(users), atol=1e-4)
    assert not allocator_calls


def test_forked_child_answers_and_serving_does_not_import_recbole(blend_model, monkeypatch):
    blend_model.save("model")
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    process = subprocess.run([sys.executable, "-c", FORK_SCRIPT], capture_output=True, timeout=120)
    assert process.returncode == 0, process.stderr


def test_timed_history_gives_that_users_list_and_depends_on_the_order(temporal_model, timed_frame):
    items = list_user_items(timed_frame, "u1")
    actual = temporal_model.recommend_for_items(items)
    expected = temporal_model.recommend("u1").drop(columns="user_id").assign(source="history")
    pd.testing.assert_frame_equal(actual, expected, atol=1e-4)
    assert not np.allclose(
        temporal_model.recommend_for_items(items[::-1])["score"], actual["score"]
    )


@pytest.mark.parametrize("unit", ["seconds", "milliseconds", "text", "datetime"])
def test_history_with_times_has_the_known_users_attributes(temporal_model, timed_frame, unit):
    rows = timed_frame.query("user_id == 'u1'").sample(frac=1, random_state=0)
    seconds = np.r_[rows["timestamp"], rows["timestamp"].min()]
    dates = pd.to_datetime(seconds, unit="s")
    times = {"seconds": seconds, "milliseconds": 1000 * seconds, "text": dates.astype(str)}
    history = temporal_model.create_history([*rows["item_id"], "new"], times.get(unit, dates))
    actual = temporal_model.queries.create_history_query([history]).history.attributes
    expected = temporal_model.queries.create_user_query("u1").history.attributes
    assert {"age", "recent count", "position"} <= actual.keys()
    for name, values in actual.items():
        assert values.tolist() == pytest.approx(expected[name].tolist()), name


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (["2024-01-01"], "2 items and 1 times"),
        (["2024-01-01", "soon"], "item 2: time 'soon'"),
        (["2024-01-01", None], "item 2: .* is missing"),
        ([1, 2], "are dates or epoch times"),
    ],
)
def test_invalid_history_times_raise(temporal_model, blend_model, times, message):
    with pytest.raises(RGCFError, match=message):
        temporal_model.recommend_for_items(["i1", "i2"], times=times)
    with pytest.raises(RGCFError, match="split=time"):
        blend_model.recommend_for_items(["i1", "i2"], times=times)


def test_batch_of_histories_gives_each_its_own_list(temporal_model):
    histories = [["i1", "i2", "i1"], [], ["unknown", "i9"], ["unknown"]]
    lists = temporal_model.ranker.rank_for_histories(list(map(NewHistory, histories)), 5, None)
    assert lists.sources == ["history", "popular", "history", "popular"]
    for history, scores in zip(histories, lists.scores, strict=True):
        expected = temporal_model.recommend_for_items(history, 5)["score"]
        assert scores == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("name", ["blend_model", "temporal_model"])
def test_narrow_filter_gives_a_full_reranked_list(name, request, monkeypatch):
    model = request.getfixturevalue(name)
    expected = model.recommend("u1", 10**9).tail(5)  # every item is a candidate
    for module in ("reranker", "temporal_reranker"):
        monkeypatch.setattr(f"recbole_rgcf.ensemble.{module}.CANDIDATE_COUNT", 5)
    actual = model.recommend("u1", 5, allowed=expected["item_id"])
    assert actual["item_id"].tolist() == expected["item_id"].tolist()
    assert actual["score"].tolist() == pytest.approx(expected["score"].tolist(), abs=1e-4)


@pytest.mark.parametrize("path_cost", [0, 10**9])
def test_similar_items_of_a_walk_equal_its_formula(frame, path_cost, monkeypatch):
    monkeypatch.setattr(online_scorers, "_PATH_COST", path_cost)
    counts = pd.crosstab(frame["user_id"], frame["item_id"])
    degrees = counts.sum()
    walk = (counts / degrees**0.5).T @ counts.div(counts.sum(axis=1) ** 0.5, axis=0) / degrees**0.15
    table = recbole_rgcf.retrieve(frame, **TWO_HOP).model.similar_items(["i3", "unknown", "i4"], 5)
    assert list(table) == ["item_id", "similar_item_id", "rank", "score"]
    assert table["item_id"].tolist() == ["i3"] * 5 + ["i4"] * 5
    for item_id, rows in table.groupby("item_id"):
        expected = walk.loc[item_id].drop(item_id).nlargest(5)
        assert rows["score"].tolist() == pytest.approx(expected.tolist(), rel=1e-4)
        assert rows["score"].tolist() == pytest.approx(
            walk.loc[item_id, rows["similar_item_id"]].tolist(), rel=1e-4
        )


@pytest.mark.parametrize("family", ["popularity", "buy_again"])
def test_similar_items_of_a_baseline_differ_by_item_and_omit_the_item(frame, family):
    model = recbole_rgcf.retrieve(frame, family=family, repeatable=True).model
    table = model.similar_items(count=1, excluded="i0")
    assert len(table) == frame["item_id"].nunique() and table["similar_item_id"].nunique() > 20
    assert (table["item_id"] != table["similar_item_id"]).all()
    assert "i0" not in set(table["similar_item_id"])


def test_similar_items_ignore_the_rerankers_trend(temporal_model):
    scorer = temporal_model.scorer
    reversed_model = replace(temporal_model, scorer=replace(scorer, weights=-scorer.weights))
    expected = temporal_model.similar_items(["i1", "i2"])
    pd.testing.assert_frame_equal(reversed_model.similar_items(["i1", "i2"]), expected)
