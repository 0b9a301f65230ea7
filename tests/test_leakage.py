"""Nothing after the test cut reaches a choice, and only a temporal split gives models time."""

import numpy as np
import pandas as pd
import pytest

import recbole_rgcf
from tests.synthetic import generate_events, measure_recall, split_at_test_cut

SETTINGS = {"top": 3, "epochs": 3, "use_gpu": False}


def list_choices(result):
    """Everything that was decided before the test. A blend's config includes its weights."""
    models = filter(None, (result.single, result.blend, *result.baseline_scores.values()))
    return {
        "trials": [(trial.model_config, trial.valid) for trial in result.trials],
        "models": [(model.candidate, model.valid) for model in models],
        "winner": result.winner.candidate,
        "meta-features": result.features,
    }


def corrupt_events(rows):
    """Keep the times; shuffle or replace all else, with new ids and a new event type."""
    rng = np.random.default_rng(0)
    is_new = rng.random((3, len(rows))) < 0.2
    return rows.assign(
        user_id=np.where(is_new[0], "a-user", rng.permutation(rows["user_id"])),
        item_id=np.where(is_new[1], "an-item", rng.permutation(rows["item_id"])),
        event_type=np.where(is_new[2], "a-type", rng.permutation(rows["event_type"])),
        rating=100 - rows["rating"],
        quantity=50 * rows["quantity"],
    )


@pytest.mark.parametrize(
    "settings",
    [
        {"top": 4},
        {"repeatable": True, "target_event": "purchase"},
        {"event_weights": {"cart": 4}, "WEIGHT_FIELD": "quantity"},
        {"task": "rating"},
    ],
    ids=str,
)
def test_events_after_the_cut_change_no_choice_and_no_tested_model(shop_events, settings):
    history, future = split_at_test_cut(shop_events)
    original, changed = (
        recbole_rgcf.retrieve(pd.concat([history, rows]), refit=False, **SETTINGS | settings)
        for rows in (future, corrupt_events(future))
    )
    assert list_choices(changed) == list_choices(original)
    assert original.blend or "top" not in settings
    users = history["user_id"].unique()
    assert changed.model.recommend(users).equals(original.model.recommend(users))
    assert changed.test != original.test


def test_last_events_change_no_choice_under_the_last_split(shop_events):
    is_last = ~shop_events.duplicated("user_id", keep="last")
    last_rows = corrupt_events(shop_events[is_last]).assign(user_id=shop_events["user_id"])
    original, changed = (
        recbole_rgcf.retrieve(rows, split="last", repeatable=True, **SETTINGS)
        for rows in (shop_events, pd.concat([shop_events[~is_last], last_rows]).sort_index())
    )
    assert list_choices(changed) == list_choices(original)


@pytest.mark.parametrize("split", ["time", "last"])
def test_noise_with_timestamps_scores_at_random_level(split):
    rng = np.random.default_rng(0)
    columns = {"user_id": 500, "item_id": 200, "timestamp": 10**7}
    noise = pd.DataFrame({name: rng.integers(size, size=6000) for name, size in columns.items()})
    noise["timestamp"] += 1_700_000_000
    result = recbole_rgcf.retrieve(noise, split=split, repeatable=True, **SETTINGS)
    for scores in (result.winner, result.single, *result.baseline_scores.values()):
        assert scores.test["recall@20"] == pytest.approx(20 / 200, abs=0.045)
    assert result.valid["recall@20"] < 20 / 200 + 0.045


def test_times_change_nothing_under_a_random_split(events):
    timed, untimed = (
        recbole_rgcf.retrieve(rows, split="user", **SETTINGS)
        for rows in (events, events.drop(columns="timestamp"))
    )
    assert list_choices(timed) == list_choices(untimed) and timed.test == untimed.test
    assert not any(trial.model_config.uses_time for trial in timed.trials)
    assert timed.baselines.keys() == {"popularity"} and not timed.model.history.attributes
    assert timed.model.recommend().equals(untimed.model.recommend())


def test_row_order_within_a_basket_changes_no_score(shop_events):
    members = [
        {"family": "transitions", "history_view": "exponential"},
        {"family": "ease", "fit_decay": 10},
        {"family": "two_hop", "history_view": "frequency"},
    ]
    names = "transitions: harmonic", "transitions: rating", "ease: exponential", "two_hop: uniform"
    weights = dict.fromkeys((*names, "own rating", "own frequency", "trend 0.1"), [1, 0.1, 0.1])
    settings = {"members": members, "weights": weights, "repeatable": True, "use_gpu": False}
    original, reordered = (
        recbole_rgcf.retrieve(rows, family="blend", top=1, **settings)
        for rows in (shop_events, shop_events.sample(frac=1, random_state=0))
    )
    assert original.winner is original.single
    lists = original.model.recommend(count=20)
    scores = reordered.model.predict(lists["user_id"], lists["item_id"])
    np.testing.assert_allclose(scores, lists["score"], rtol=1e-3, atol=1e-3)
    assert reordered.test == pytest.approx(original.test)


def test_tested_model_has_had_every_earlier_event_and_no_other(events):
    history, _ = split_at_test_cut(events)
    tested = recbole_rgcf.retrieve(events, family="trending", half_life=0.01, refit=False).model
    half_life = tested.candidate["half_life"]
    ages = 1 - history["timestamp"].rank(method="max", pct=True)
    expected = (0.5 ** (ages / half_life)).groupby(history["item_id"]).sum()
    np.testing.assert_allclose(tested.predict("u1", expected.index), expected, atol=1e-3)
    assert len(tested.history.matrix.values) == len(history)


@pytest.mark.parametrize("repeatable", [False, True])
def test_without_refit_the_saved_model_gives_the_reported_score(repeatable):
    rows = generate_events(repeat_share=0.3, seed=1)
    settings = SETTINGS | {"repeatable": repeatable, "refit": False, "output": "out"}
    result = recbole_rgcf.retrieve(rows, **settings)
    recall = measure_recall(recbole_rgcf.load("out"), *split_at_test_cut(rows), 20, repeatable)
    assert result.winner is result.blend and not result.is_refitted
    assert recall == pytest.approx(result.test["recall@20"])
