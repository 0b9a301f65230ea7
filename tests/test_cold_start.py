"""Runs with feature tables, from the search to the saved model."""

import io
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch

import recbole_rgcf
from recbole_rgcf import pipeline
from recbole_rgcf.ensemble.new_item_scorer import NewItemScorer, compute_logits
from recbole_rgcf.errors import DataError, SettingsError
from recbole_rgcf.models.query import UserProfiles
from recbole_rgcf.tuning import cold_start
from recbole_rgcf.tuning.budget import Budget
from tests.conftest import ROOT
from tests.feature_data import ITEM_TABLE, NEW_ITEMS, NEW_USERS, USER_TABLE, remove_new_ids

TABLES = {"item_features": ITEM_TABLE, "user_features": USER_TABLE, "use_gpu": False}
USERS = [f"u{index}" for index in range(20, 60)]


@pytest.fixture(scope="module")
def model(frame):
    return recbole_rgcf.retrieve(remove_new_ids(frame), top=3, **TABLES).model


@pytest.fixture(scope="module")
def launch_frame(timed_frame):
    """Twenty items first occur in the validation window, and twenty others in the test window."""
    numbers = timed_frame.item_id.str[1:].astype(int)
    times = np.random.default_rng(0).random(len(numbers))
    starts = np.select([numbers < 20, numbers < 40], [0.97, 0.9], 0)
    return timed_frame.assign(timestamp=1.7e9 + 86_400 * 100 * (starts + times * (1 - starts)))


def compute_precision(lists, frame):
    return len(lists.merge(frame, on=["user_id", "item_id"])) / len(lists)


def test_new_items_are_ranked_far_better_than_at_random(model, frame):
    lists = model.recommend(USERS, 3, allowed=NEW_ITEMS)
    every_pair = model.recommend(USERS, 100, allowed=NEW_ITEMS)
    assert len(every_pair) == len(USERS) * len(NEW_ITEMS)
    assert set(every_pair.source) == {"features"}
    assert compute_precision(lists, frame) > 2.5 * compute_precision(every_pair, frame)


def test_new_items_share_the_lists_and_the_scale_of_known_items(model):
    lists = model.recommend(USERS, 10)
    is_new = lists.item_id.isin(NEW_ITEMS)
    assert 0.02 < is_new.mean() < 0.8
    assert (lists.source == np.where(is_new, "features", "model")).all()
    np.testing.assert_allclose(model.predict(lists.user_id, lists.item_id), lists.score, 1e-4, 1e-4)


def test_known_items_keep_their_scores_and_new_ones_the_order_of_their_logits(model):
    scorer = model.scorer
    assert isinstance(scorer, NewItemScorer)
    query = UserProfiles.from_parts(model.history, model.seen).create_query(torch.arange(1, 30))
    scores = scorer.score_items(query)
    logits = compute_logits(scorer.signals, scorer.model.weights, query)
    ordered = scores[:, scorer.signals.items].gather(1, logits.argsort(1))
    assert (ordered.diff() >= 0).all()
    history = model.history.matrix.to_scipy()[:, : scorer.known_count]
    matrix = type(model.seen).from_scipy(history)
    profiles = UserProfiles.from_parts(type(model.history)(matrix), matrix)
    expected = scorer.scorer.score_items(profiles.create_query(query.rows))
    torch.testing.assert_close(scores[:, : scorer.known_count], expected)


def test_new_items_work_in_histories_similar_items_and_explanations(model):
    octants = ITEM_TABLE.set_index("item_id").octant
    similar = model.similar_items(NEW_ITEMS, 3)
    assert (similar.item_id.map(octants) == similar.similar_item_id.map(octants)).mean() > 0.6
    lists = model.recommend_for_items(["i1", "i2", "i50"], 200, explain=True)
    assert set(lists.item_id) == set(ITEM_TABLE.item_id) - {"i1", "i2", "i50"}
    assert np.isfinite(lists.score).all()
    assert len(model.recommend("nobody", 200, allowed=NEW_ITEMS)) == len(NEW_ITEMS)


def test_new_users_get_better_lists_than_the_global_one(model, frame):
    lists = model.recommend(NEW_USERS, 10)
    popular = model.recommend("nobody", 10)
    assert set(lists.source) == {"features"} and set(popular.source) == {"popular"}
    global_lists = pd.DataFrame({"user_id": NEW_USERS}).merge(popular[["item_id"]], how="cross")
    assert compute_precision(lists, frame) > 1.5 * compute_precision(global_lists, frame)
    np.testing.assert_allclose(model.predict(lists.user_id, lists.item_id), lists.score, 1e-5)


def test_useless_user_table_is_rejected_by_validation(frame):
    table = USER_TABLE.assign(user_id=np.roll(USER_TABLE.user_id, 31))
    result = recbole_rgcf.retrieve(remove_new_ids(frame), top=1, user_features=table, use_gpu=False)
    assert set(result.model.recommend(NEW_USERS).source) == {"popular"}


def test_saved_model_answers_alike_without_scikit_learn(model, tmp_path):
    model.save(tmp_path)
    users = USERS + NEW_USERS
    pd.testing.assert_frame_equal(
        recbole_rgcf.load(tmp_path).recommend(users), model.recommend(users)
    )
    code = f"import sys, recbole_rgcf; recbole_rgcf.load({str(tmp_path)!r}).recommend(); "
    code += "sys.exit('sklearn' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0


def test_update_encodes_an_item_and_promotes_one_with_events(model, frame, tmp_path):
    model.save(tmp_path)
    twin = ITEM_TABLE[ITEM_TABLE.item_id == "i3"].assign(item_id="twin")
    events = frame[(frame.item_id == "i5") | (frame.user_id == "u0")].query("item_id != 'i3'")
    updated = recbole_rgcf.load(tmp_path).update(events, item_features=twin)
    np.testing.assert_allclose(updated.predict(USERS, "twin"), updated.predict(USERS, "i3"), 1e-5)
    sources = updated.recommend(USERS, 200).groupby("item_id").source.first()
    assert (sources["twin"], sources["i5"]) == ("features", "model")
    assert "model" in set(updated.recommend("u0").source)
    with pytest.raises(DataError, match="tags"):
        model.update(events, item_features=twin.drop(columns="tags"))


def test_update_refuses_a_table_that_training_lacked(ranking_result, frame):
    with pytest.raises(SettingsError, match="trained without item_features"):
        ranking_result.model.update(frame, item_features=ITEM_TABLE)


@pytest.mark.parametrize("refit", [True, False])
def test_time_split_counts_new_items_and_reports_both_groups(launch_frame, refit):
    result = recbole_rgcf.retrieve(
        launch_frame, top=3, refit=refit, test_period="3d", topk=5, **TABLES
    )
    groups = result.to_record()["item_groups"]
    assert groups["warm"] == result.winner.test != result.test
    assert groups["cold"]["recall@5"] > 1.5 * 5 / 20
    assert "all items" in result.split_description
    sources = result.model.recommend(USERS, 5, allowed=NEW_ITEMS).source
    assert (sources == "features").all() != refit
    updated = result.model.update(launch_frame)
    assert "features" not in set(updated.recommend(USERS, 5, allowed=NEW_ITEMS).source)


def test_rating_model_predicts_new_ids_from_their_features(frame):
    result = recbole_rgcf.retrieve(
        remove_new_ids(frame), task="rating", top=1, family="gibbs", epochs=30, **TABLES
    )
    twin = ITEM_TABLE[:1].assign(item_id="twin")
    for model in (result.model, result.model.update(remove_new_ids(frame), item_features=twin)):
        assert model.predict("u30", NEW_ITEMS).std() > 0.01
        assert set(model.recommend("u30", allowed=NEW_ITEMS).source) == {"features"}
        assert set(model.recommend("u0").source) == {"features"}
    assert "twin" in model.item_ids


def test_command_line_cold_split_and_rebuild(run_cli, csv_file, tmp_path):
    ITEM_TABLE.assign(name=ITEM_TABLE.item_id.str.upper()).to_csv("items.csv", index=False)
    flags = "--item_features=items.csv", "--feature_types={size: drop}", "--topk=3"
    exit_code, output, errors = run_cli(
        f"--dataset={csv_file}", *flags, "--split=cold", "--top=3", "--output=run"
    )
    assert exit_code == 0, errors
    assert "octant (category), tags (tags), size (dropped)" in errors
    assert "cold items, ranked among themselves" in output
    record = json.loads((tmp_path / "run/result.json").read_text())
    assert record["test"] == record["item_groups"]["cold"]
    assert record["test"]["recall@3"] > 2 * 3 / 12
    assert run_cli("--mode=train", "--config_files=run/config.yaml", "--output=again")[0] == 0

    ITEM_TABLE[:1].assign(item_id="twin", name="Twin").to_csv("launch.csv", index=False)
    update = "--mode=update", "--saved=run", f"--dataset={csv_file}", "--output=new"
    assert run_cli(*update, "--item_features=launch.csv")[0] == 0
    output = run_cli("--mode=recommend", "--saved=new", "--users=u1", "--allowed=launch.csv")[1]
    lists = pd.read_csv(io.StringIO(output))
    assert lists[["item_id", "source"]].to_numpy().tolist() == [["twin", "features"]]
    output = run_cli("--mode=similar", "--saved=new", "--items=twin", "--titles=true")[1]
    lists = pd.read_csv(io.StringIO(output))
    assert lists.similar_item_id[0] == "i0"
    assert lists.title.tolist() == lists.similar_item_id.str.upper().tolist()
    assert recbole_rgcf.load("new").get_titles(["twin", "absent"]) == ["Twin", ""]


def test_titles_and_comparisons_are_refused_where_they_cannot_work(model, frame):
    with pytest.raises(SettingsError, match="title or name"):
        model.get_titles("i1")
    with pytest.raises(SettingsError, match="split=cold"):
        recbole_rgcf.compare(frame, split="cold", **TABLES)


def test_search_tries_feature_weight_only_with_an_item_table(frame):
    for table, expected in ((ITEM_TABLE, True), (None, False)):
        result = recbole_rgcf.retrieve(
            frame, time_budget=60, family="two_hop", item_features=table, use_gpu=False
        )
        assert any(trial.model_config.feature_weight for trial in result.trials) == expected


def test_run_recbole_trains_with_an_item_table(recbole_settings, tmp_path):
    from recbole.quick_start import run_recbole

    ITEM_TABLE.to_csv(tmp_path / "items.csv", index=False)
    settings = recbole_settings | {"item_features": "items.csv", "family": "content"}
    assert run_recbole("RGCF", "toy", config_dict=settings)["test_result"]["recall@20"] > 0.4


def test_tiny_data_still_lists_a_new_item():
    events = pd.DataFrame([(u, i) for u in range(8) for i in range(3)], columns=["user", "item"])
    table = pd.DataFrame({"item": range(5), "kind": list("aabab")})
    model = recbole_rgcf.retrieve(events, top=1, item_features=table, use_gpu=False).model
    assert model.recommend(0).item_id.tolist() == ["3", "4"]


def test_interrupt_while_ranking_new_items_still_saves_a_model(frame, monkeypatch):
    def raise_interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(pipeline, "run_cold_start", raise_interrupt)
    result = recbole_rgcf.retrieve(remove_new_ids(frame), top=1, output="out", **TABLES)
    assert result.interrupted
    assert len(recbole_rgcf.load("out").recommend(USERS[0], 3)) == 3


def test_model_without_its_refit_offers_no_user_their_own_item(launch_frame, monkeypatch):
    monkeypatch.setattr(pipeline, "_refit_on_all_rows", lambda *arguments: None)
    model = recbole_rgcf.retrieve(launch_frame, top=1, **TABLES).model
    lists = model.recommend(count=200)
    assert set(lists.item_id) == set(launch_frame.item_id)
    assert lists.merge(launch_frame, on=["user_id", "item_id"]).empty


def test_top_raises_feature_weight_while_validation_improves(frame):
    result = recbole_rgcf.retrieve(frame[:900], top=2, family="two_hop", **TABLES)
    weights = [trial.model_config.feature_weight for trial in result.trials]
    scores = [trial.valid["recall@20"] for trial in result.trials]
    assert len(weights) > 3 and weights == [0, 0, 1, 2, 4, 8, 16][: len(weights)]
    assert max(scores[:2]) < scores[2] and scores[2:-1] == sorted(scores[2:-1])
    assert result.winner.valid["recall@20"] == max(scores)


def test_update_does_not_list_a_filtered_item_as_new(frame, tmp_path):
    events = frame[frame.item_id != "i2"]
    events = events.assign(rating=np.where(events.item_id.isin(["i0", "i1"]), 1, 5))
    settings = {"val_interval": {"rating": "[2,5]"}, "family": "two_hop", "top": 1}
    recbole_rgcf.retrieve(events, output="out", **settings, **TABLES)
    model = recbole_rgcf.load("out")
    assert {"i0", "i1", "i2"} & set(model.item_ids) == {"i2"}
    later = pd.DataFrame({"user_id": "u1", "item_id": ["i1", "i2"], "rating": [5, 1]})
    for _ in range(2):
        model = model.update(later, item_features=ITEM_TABLE)
        assert {"i0", "i1", "i2"} & set(model.recommend(count=200).item_id) == {"i1"}
        later = later[:1]


@pytest.mark.parametrize("share", [0.0, 1.0], ids=["validation", "test"])
def test_new_items_are_saved_after_a_timeout(launch_frame, monkeypatch, caplog, share):
    monkeypatch.setattr(cold_start, "_MIN_TIMEOUT_SECONDS", 0.0)
    monkeypatch.setattr(cold_start, "_VALIDATION_SHARE", share)
    monkeypatch.setattr(Budget, "compute_abort_seconds", lambda *arguments: -1e3)
    monkeypatch.setattr(pipeline, "_refit_on_all_rows", lambda *arguments: None)
    events = launch_frame[launch_frame.item_id != "i50"]
    settings = {"top": 1, "time_budget": 100, "family": "two_hop", "test_period": "3d"}
    result = recbole_rgcf.retrieve(events, **settings, **TABLES)
    assert ("validating new items" in caplog.text) == (share == 0)
    assert "testing new items" in caplog.text and not result.item_groups
    assert result.model.recommend(USERS[0], allowed=["i50"]).source.tolist() == ["features"]


def test_shuffled_item_table_leaves_the_search_as_it_is_without_one(frame):
    shuffled = ITEM_TABLE.assign(item_id=np.random.default_rng(0).permutation(ITEM_TABLE.item_id))
    expected, actual = (
        recbole_rgcf.retrieve(frame, top=2, item_features=table, use_gpu=False)
        for table in (None, shuffled)
    )
    assert actual.winner.candidate == expected.winner.candidate and actual.test == expected.test
