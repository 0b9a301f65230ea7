"""Whole runs on event logs, through Python, the command line and RecBole."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from recbole.quick_start import run_recbole

import recbole_rgcf
from recbole_rgcf.errors import RGCFError
from recbole_rgcf.tuning import final_test, selection, trial_store
from tests.synthetic import (
    generate_events,
    get_id_pairs,
    load_test_dataset,
    measure_recall,
    split_at_test_cut,
    write_recbole_dataset,
)

SETTINGS = {"top": 2, "epochs": 3, "use_gpu": False}
FLAGS = [f"--{key}={value}" for key, value in SETTINGS.items()]
PAIR = ["user_id", "item_id"]
DAY_SECONDS = 86_400


def read_result(directory="out"):
    return json.loads(Path(directory, "result.json").read_text())


def get_pairs(rows):
    return set(zip(rows["user_id"], rows["item_id"], strict=True))


def get_new_pairs(history, future):
    is_known = future["user_id"].isin(history["user_id"]) & future["item_id"].isin(
        history["item_id"]
    )
    return get_pairs(future[is_known]) - get_pairs(history)


@pytest.fixture(scope="module")
def result(events, tmp_path_factory):
    directory = tmp_path_factory.mktemp("temporal")
    events.to_csv(directory / "events.csv", index=False)
    return recbole_rgcf.retrieve(directory / "events.csv", output=directory / "out", **SETTINGS)


@pytest.fixture
def dataset_flag(result):
    return f"--dataset={result.output.parent / 'events.csv'}"


def test_default_run_splits_by_time_and_its_blend_beats_each_member(result):
    assert result.split == "time" and result.winner is result.blend
    assert result.blend.candidate.uses_time
    assert result.baselines.keys() == {"popularity", "trending"}
    for other_model in (result.single, *result.baseline_scores.values()):
        assert result.valid["recall@20"] > other_model.valid["recall@20"]
        assert result.test["recall@20"] > other_model.test["recall@20"]


def test_blend_that_is_behind_its_best_member_is_dropped(events, monkeypatch):
    validate_on_windows = selection.validate_on_windows

    def zero_blend_score(*arguments):
        validation = validate_on_windows(*arguments)
        validation.blend_metrics["recall@20"] = 0.0
        return validation

    monkeypatch.setattr(selection, "validate_on_windows", zero_blend_score)
    result = recbole_rgcf.retrieve(events, **SETTINGS)
    assert result.blend is None and result.winner.candidate.family != "blend"


def test_command_line_prints_the_split_the_intervals_and_the_verdict(run_cli, dataset_flag, result):
    exit_code, output, errors = run_cli(dataset_flag, "--output=out", *FLAGS)
    record = read_result()
    assert exit_code == 0 and record["test"] == result.test and "--repeatable" not in errors
    lower, upper = record["test_intervals"]["recall@20"]
    assert lower < record["test"]["recall@20"] < upper
    assert f"best baseline, trending: recall@20 {result.test['recall@20']:.4f}" in result.verdict
    for text in (output, Path("out/report.html").read_text()):
        assert result.verdict in text and result.split_description in text
        assert "popularity" in text and f"{upper:.4f}" in text


def test_saved_blend_and_its_config_file_give_the_same_lists(run_cli, result):
    expected = result.model.recommend()
    loaded = recbole_rgcf.load(result.output)
    assert loaded.recommend().equals(expected)
    items = ["i150", "i3", "i70"]
    lists = loaded.recommend_for_items(items)
    pd.testing.assert_frame_equal(lists, result.model.recommend_for_items(items))
    assert not lists["item_id"].equals(loaded.recommend_for_items(items[::-1])["item_id"])

    flags = "--mode=train", f"--config_files={result.output / 'config.yaml'}", "--output=out"
    exit_code, _, errors = run_cli(*flags)
    assert exit_code == 0, errors
    assert read_result()["test"] == pytest.approx(result.test)
    pd.testing.assert_frame_equal(recbole_rgcf.load("out").recommend(), expected)


def test_unknown_user_gets_trending_items(events, result):
    half_life = result.baseline_scores["trending"].candidate.half_life
    weights = 0.5 ** ((1 - events["timestamp"].rank(method="max", pct=True)) / half_life)
    expected = weights.groupby(events["item_id"]).sum().nlargest(5)
    assert result.model.recommend("unknown", 5)["item_id"].tolist() == expected.index.tolist()
    assert set(expected.index) != set(events["item_id"].value_counts().index[:5])


def test_last_split_tests_each_users_last_event(events):
    result = recbole_rgcf.retrieve(events, split="last", refit=False, **SETTINGS)
    last_rows = events.drop_duplicates("user_id", keep="last")
    joined = last_rows.merge(result.model.recommend(count=20), "left")
    assert result.split == "last" and result.sizes["test"] == len(last_rows)
    assert joined["rank"].notna().mean() == pytest.approx(result.test["recall@20"])


def test_test_period_sets_the_length_of_both_windows(events):
    dataset = load_test_dataset(events, test_period="20d")
    windows = (events["timestamp"].max() - events["timestamp"]) // (20 * DAY_SECONDS)
    for window, targets in enumerate((dataset.split.test, dataset.split.valid)):
        expected = get_new_pairs(events[windows > window], events[windows == window])
        assert get_id_pairs(dataset, targets) == expected


def test_test_file_with_times_validates_on_the_latest_training_rows(events):
    history, future = split_at_test_cut(events)
    future.to_csv("test.csv", index=False)
    shuffled = history.sample(frac=1, random_state=0)
    dataset = load_test_dataset(shuffled, test_file="test.csv")
    is_valid = history["timestamp"] > dataset.split.train.events.times.max()
    assert is_valid.mean() == pytest.approx(1 / 9, abs=0.01)
    expected = get_new_pairs(history[~is_valid], history[is_valid])
    assert get_id_pairs(dataset, dataset.split.valid) == expected
    result = recbole_rgcf.retrieve(shuffled, test_file="test.csv", refit=False, **SETTINGS)
    assert measure_recall(result.model, history, future) == pytest.approx(result.test["recall@20"])


def test_too_few_returning_users_switch_to_the_last_split(events, caplog):
    offsets = events["user_id"].str[1:].astype(int) * 100 * DAY_SECONDS  # one user at a time
    dataset = load_test_dataset(events.assign(timestamp=events["timestamp"] + offsets))
    is_last = events["timestamp"] == events.groupby("user_id")["timestamp"].transform("max")
    assert dataset.split.name == "last" and "--split=last" in caplog.text
    assert get_id_pairs(dataset, dataset.split.test) == get_pairs(events[is_last])


def test_repeatable_allows_known_items_and_its_absence_is_reported(run_cli, shop_events):
    shop_events.to_csv("shop.csv", index=False)
    _, _, errors = run_cli("--dataset=shop.csv", "--output=new", *FLAGS)
    assert f"{shop_events.duplicated(PAIR).mean():.0%} of the rows repeat" in errors
    assert "--repeatable=true" in errors
    assert not get_pairs(recbole_rgcf.load("new").recommend()) & get_pairs(shop_events)

    _, output, errors = run_cli("--dataset=shop.csv", "--output=out", "--repeatable=true", *FLAGS)
    assert "rows repeat" not in errors and "best baseline, buy_again" in output
    model = recbole_rgcf.load("out")
    assert len(get_pairs(model.recommend(count=5)) & get_pairs(shop_events)) > 500
    assert "i5" in model.recommend_for_items(["i5"] * 3)["item_id"].tolist()
    assert read_result()["test"]["recall@20"] > read_result()["baselines"]["buy_again"]["recall@20"]


@pytest.mark.parametrize("split", ["time", "last", "user"])
def test_target_event_is_predicted_and_other_events_are_signal(shop_events, split):
    settings = {"target_event": "purchase", "split": split}
    purchases = get_pairs(shop_events.query("event_type == 'purchase'"))
    dataset = load_test_dataset(shop_events, **settings)
    assert get_id_pairs(dataset, dataset.split.valid) < purchases
    assert get_id_pairs(dataset, dataset.split.test) < purchases
    assert len(get_id_pairs(dataset, dataset.split.train) - purchases) > 500
    recommended = get_pairs(
        recbole_rgcf.retrieve(shop_events, **SETTINGS | settings).model.recommend()
    )
    assert recommended & get_pairs(shop_events) and not recommended & purchases


def test_last_split_gives_a_model_no_event_from_its_users_target_on(shop_events):
    dataset = load_test_dataset(shop_events, target_event="purchase", split="last", repeatable=True)
    known = dataset.split.known.events
    last_times = pd.Series(known.times).groupby(np.array(dataset.user_ids)[known.users]).max()
    purchases = shop_events.query("event_type == 'purchase'").groupby("user_id")["timestamp"]
    target_times = purchases.max()[
        (purchases.size() > 2) & (purchases.size() == purchases.nunique())
    ]
    assert len(target_times) > 20 and (last_times[target_times.index] < target_times).all()


@pytest.mark.parametrize("split", ["time", "user"])
def test_event_weights_and_quantities_become_edge_weights(shop_events, split):
    settings = {"event_weights": {"cart": 4, "view": 0.5}, "WEIGHT_FIELD": "quantity"}
    dataset = load_test_dataset(shop_events, split=split, **settings)
    type_weights = shop_events["event_type"].map({"purchase": 1} | settings["event_weights"])
    groups = shop_events.assign(weight=type_weights).groupby(PAIR)
    quantities = np.log1p(groups["quantity"].sum())
    expected = groups["weight"].max() * quantities / quantities.mean()
    whole = dataset.split.whole
    ids = np.array(dataset.user_ids)[whole.users], np.array(dataset.item_ids)[whole.items]
    np.testing.assert_allclose(whole.weights, expected[list(zip(*ids, strict=True))], rtol=1e-5)


@pytest.mark.parametrize(
    ("column", "signal", "noise", "view"),
    [("rating", 5.0, 1.0, "rating"), ("event_type", "cart", "view", "type cart")],
)
def test_validation_learns_which_events_are_informative(column, signal, noise, view):
    """Half of each user's events are another user's, whose genre differs; `column` marks them."""
    rng = np.random.default_rng(0)
    users = rng.integers(300, size=7000)
    is_own = rng.random(len(users)) < 0.5
    is_own[-2000:] = True
    genres = np.where(is_own, users % 10, users // 30)
    rows = pd.DataFrame(
        {
            "user_id": users,
            "item_id": 40 * genres + rng.integers(40, size=len(users)),
            "timestamp": 1_700_000_000 + np.arange(len(users)),
        }
    )
    marked = rows.assign(**{column: np.where(is_own, signal, noise)})
    settings = SETTINGS | {"target_damping": 0.3}  # only linear families have it
    plain, informed = (recbole_rgcf.retrieve(each, **settings) for each in (rows, marked))
    assert informed.valid["recall@20"] > 1.1 * plain.valid["recall@20"]
    assert any(view in name for name in informed.config["weights"])


def test_rating_task_is_tested_on_the_latest_rows(timed_frame):
    rows = timed_frame.sort_values("timestamp")
    history, future = split_at_test_cut(rows)
    result = recbole_rgcf.retrieve(rows, "rating", top=2, epochs=20, refit=False, use_gpu=False)
    errors = result.model.predict(future["user_id"], future["item_id"]) - future["rating"]
    assert result.split == "time" and "beats" in result.verdict
    assert result.test["rmse"] == pytest.approx((errors**2).mean() ** 0.5, rel=1e-4)
    mean_error = (history["rating"].mean() - future["rating"]).abs().mean()
    assert result.baselines["mean"]["mae"] == pytest.approx(mean_error, rel=1e-4)


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (trial_store.Journal, "add_trial"),
        (selection, "validate_on_windows"),
        (final_test, "refit_for_test"),
    ],
    ids=["search", "blend", "refit"],
)
def test_interrupted_run_saves_a_model_and_resumes(run_cli, dataset_flag, result, owner, name):
    function = getattr(owner, name)
    calls = []

    def interrupt_call(*arguments, **keywords):
        calls.append(arguments)
        if owner is not trial_store.Journal or len(calls) == 2:
            raise KeyboardInterrupt
        return function(*arguments, **keywords)

    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(owner, name, interrupt_call)
        assert run_cli(dataset_flag, "--output=out", *FLAGS)[0] == 130
    assert read_result()["interrupted"] and len(recbole_rgcf.load("out").recommend()) == 2000
    exit_code, _, errors = run_cli(dataset_flag, "--output=out", *FLAGS)
    assert exit_code == 0 and "from the journal" in errors
    assert read_result()["test"] == result.test
    assert recbole_rgcf.load("out").recommend().equals(result.model.recommend())


def test_workers_give_the_same_result(events, result):
    parallel = recbole_rgcf.retrieve(events, workers=2, threads=2, **SETTINGS)
    assert {trial.key for trial in parallel.trials} == {trial.key for trial in result.trials}
    assert parallel.valid == pytest.approx(result.valid, abs=0.01)  # threads change the rounding
    assert parallel.test == pytest.approx(result.test, abs=0.01)


@pytest.mark.parametrize(
    ("eval_args", "split"),
    [
        ({"split": {"RS": [8, 1, 1]}, "group_by": "none", "order": "TO"}, "time"),
        ({"split": {"LS": "valid_and_test"}, "order": "TO"}, "last"),
    ],
    ids=["RS", "LS"],
)
def test_recbole_with_temporal_order_gets_the_same_model(shop_events, tmp_path, eval_args, split):
    rows = shop_events[[*PAIR, "timestamp"]].sample(frac=1, random_state=0)
    write_recbole_dataset(rows, tmp_path / "dataset")
    settings = {"eval_args": eval_args, "repeatable": True, "top": 2, "use_gpu": False}
    expected = recbole_rgcf.retrieve("toy", **settings)
    assert expected.split == split and expected.winner.candidate.uses_time
    options = {"model": "RGCF", "dataset": "toy", "state": "error", "show_progress": False}
    Path("settings.yaml").write_text(yaml.safe_dump(settings | options))
    actual = run_recbole(config_file_list=["settings.yaml"])["test_result"]
    # RecBole numbers the items differently, so als starts from other random vectors.
    assert actual == pytest.approx(expected.test, abs=0.02)


@pytest.fixture(scope="module")
def small_log(shop_events):
    return shop_events[shop_events["user_id"].str[1:].astype(int) < 40]


@pytest.mark.parametrize(
    ("transform", "settings"),
    [
        (
            lambda rows: rows.assign(event_type="view", rating=3, quantity=0),
            {"target_event": "view"},
        ),
        (lambda rows: rows.assign(rating=np.nan, quantity=-1), {"WEIGHT_FIELD": "quantity"}),
        (lambda rows: rows[:30], {}),
        (lambda rows: rows.query("user_id in ('u1', 'u2')")[:30], {"repeatable": True}),
        (lambda rows: rows.assign(timestamp=1_700_000_000), {"split": "time"}),
        (
            lambda rows: rows.assign(
                timestamp=rows.groupby("user_id")["timestamp"].transform("min")
            ),
            {},
        ),
        (lambda rows: rows.assign(item_id="only"), {"repeatable": True}),
        (lambda rows: rows.assign(item_id=rows["user_id"]), {"repeatable": True}),
        (lambda rows: generate_events(60, 60, 5), {"topk": [5, 200]}),
    ],
    ids=[
        "constant columns",
        "missing values",
        "30 rows",
        "2 users",
        "one timestamp",
        "one basket for each user",
        "one item",
        "private items",
        "small catalog",
    ],
)
def test_degenerate_log_gives_a_model(small_log, transform, settings):
    result = recbole_rgcf.retrieve(transform(small_log), **SETTINGS | {"top": 4} | settings)
    assert all(trial.is_complete for trial in result.trials)
    assert np.isfinite([*result.valid.values(), *result.test.values()]).all()
    scores = result.model.recommend(["u1", "unknown"])["score"]
    assert len(scores) and np.isfinite(scores).all()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"family": "trending", "split": "user"}, "needs split=time"),
        ({"family": "transitions", "split": "user"}, "needs split=time"),
        ({"history_view": "harmonic", "split": "user"}, "needs split=time"),
        ({"fit_decay": 3, "task": "rating"}, "for task=ranking"),
        ({"target_event": "purchase", "task": "rating"}, "for task=ranking"),
        ({"target_event": "purchse"}, "purchase"),
        ({"event_weights": {"click": 2}}, "event_weights"),
        ({"test_period": "300d"}, "another --test_period"),
        ({"test_period": "5d", "split": "last"}, "needs split=time"),
    ],
    ids=str,
)
def test_setting_that_cannot_take_effect_is_refused(small_log, settings, message):
    with pytest.raises(RGCFError, match=message):
        recbole_rgcf.retrieve(small_log, **SETTINGS | settings)


def test_config_file_of_a_named_dataset_keeps_its_random_split(run_cli, recbole_settings):
    assert run_cli("--dataset=toy", "--family=two_hop", "--top=1", "--output=first")[0] == 0
    assert run_cli("--mode=train", "--config_files=first/config.yaml", "--output=out")[0] == 0
    assert read_result()["split"] == "user"
    assert read_result()["test"] == read_result("first")["test"]


def test_target_event_selects_the_targets_of_a_test_file_without_times(frame):
    rows = frame.assign(event=np.where(np.arange(len(frame)) % 3, "view", "purchase"))
    rows[2400:].to_csv("test.csv", index=False)
    dataset = load_test_dataset(rows[:2400], test_file="test.csv", target_event="purchase")
    expected = get_pairs(rows[2400:].query("event == 'purchase'"))
    assert get_id_pairs(dataset, dataset.split.test) == expected


def test_ratings_from_one_bulk_import_fall_back_to_each_users_last(timed_frame):
    is_imported = np.arange(len(timed_frame)) < 0.85 * len(timed_frame)
    rows = timed_frame.assign(timestamp=timed_frame.timestamp.mask(is_imported, 1_600_000_000))
    split = load_test_dataset(rows, task="rating").split
    assert split.name == "last" and len(split.train) > 0.85 * len(rows)


def test_random_split_ignores_a_quantity_that_no_setting_names(frame):
    rows = frame.assign(quantity=np.arange(len(frame)) % 7 + 1)
    assert np.ptp(load_test_dataset(rows, repeatable=True).split.train.weights) == 0
