import json
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
import torch

import recbole_rgcf
from recbole_rgcf import runtime, strategy
from recbole_rgcf.errors import SearchError
from recbole_rgcf.evaluation.evaluator import Evaluator
from recbole_rgcf.evaluation.objective import Objective
from recbole_rgcf.models.gibbs import GibbsConfig
from recbole_rgcf.models.gnn.config import get_space_name
from recbole_rgcf.models.variational import VariationalConfig
from recbole_rgcf.runtime import limit_threads
from recbole_rgcf.tuning import executors, resources, selection
from recbole_rgcf.tuning.runner import fit_model
from recbole_rgcf.tuning.trial import TrialConfig
from tests.models.scoring import create_full_query
from tests.synthetic import generate_ratings, load_split

UNTRAINED_FLAGS = "--aggregation=light", "--n_layers=0", "--learning_rate=1e-12", "--top=1"


def test_top_trains_that_many_model_groups_reproducibly(frame, ranking_result):
    result = recbole_rgcf.retrieve(frame, top=4, epochs=8, use_gpu=False)
    assert len({trial.model_config.model_group for trial in result.trials}) == 4
    assert len(result.trials) == 4 and result.test == ranking_result.test
    pd.testing.assert_frame_equal(result.model.recommend(), ranking_result.model.recommend())
    assert result.test["recall@20"] > 2 * result.baselines["popularity"]["recall@20"]
    assert "beats the best baseline" in result.verdict


def test_paper_space_trains_the_suggested_five_and_chooses_on_validation(frame):
    result = recbole_rgcf.retrieve(frame, top=5, space="paper", epochs=2)
    configs = [trial.model_config for trial in result.trials]
    suggested = recbole_rgcf.suggest(frame, space="paper", epochs=2)
    assert [config.to_settings() for config in configs] == suggested
    assert {get_space_name(replace(config, epochs=50)) for config in configs} == {"paper"}
    assert result.blend is None
    assert result.single.valid["recall@20"] == max(t.valid["recall@20"] for t in result.trials)


def test_valid_metric_chooses_the_model(frame):
    result = recbole_rgcf.retrieve(frame, top=3, epochs=3, valid_metric="MRR@5")
    assert result.single.valid["mrr@5"] == max(trial.valid["mrr@5"] for trial in result.trials)


def test_test_ratings_choose_nothing(frame):
    def retrieve_model(test_rows):
        test_rows.to_csv("test.csv", index=False)
        settings = {"top": 3, "epochs": 20, "test_file": "test.csv", "use_gpu": False}
        return recbole_rgcf.retrieve(frame[:2700], "rating", **settings)

    original = retrieve_model(frame[2700:])
    inverted = retrieve_model(frame[2700:].assign(rating=lambda rows: 6 - rows["rating"]))
    assert (inverted.winner.candidate, inverted.valid) == (
        original.winner.candidate,
        original.valid,
    )
    assert inverted.test["rmse"] > 2 * original.test["rmse"]


def test_large_rating_offset_leaves_the_rmse_unchanged(frame):
    plain, shifted = (
        recbole_rgcf.retrieve(rows, "rating", top=2, epochs=20, use_gpu=False)
        for rows in (frame, frame.assign(rating=frame["rating"] + 1e8))
    )
    assert 0.3 < shifted.test["rmse"] == pytest.approx(plain.test["rmse"], rel=0.02)
    assert shifted.baselines["mean"] == pytest.approx(plain.baselines["mean"], rel=1e-3)
    predictions = shifted.model.predict(frame["user_id"], frame["item_id"])
    assert (frame["rating"] + 1e8 - predictions).abs().mean() < plain.test["rmse"]


def test_tie_has_one_winner_for_any_test_file():
    rows = generate_ratings(60, 18, 8)  # with 18 items, every model has a Recall@20 of 1
    rows[:400].drop(columns="timestamp").to_csv("train.csv", index=False)
    winners = set()
    for end in range(440, 480, 8):
        rows[400:end].drop(columns="timestamp").to_csv("test.csv", index=False)
        result = recbole_rgcf.retrieve("train.csv", top=3, family="ease", test_file="test.csv")
        assert {trial.valid["recall@20"] for trial in result.trials} == {1}
        winners.add(result.winner.candidate)
    assert len(winners) == 1


def test_saved_model_is_refitted_on_all_rows(frame):
    model = recbole_rgcf.retrieve(frame, family="popularity", top=1).model
    counts = frame["item_id"].value_counts()
    assert model.predict("u1", counts.index).tolist() == counts.tolist()


@pytest.mark.parametrize(("files", "row_count"), [({}, 2700), ({"valid_file": "valid.csv"}, 2400)])
def test_tested_model_is_fitted_to_the_whole_training_file(frame, files, row_count):
    rows = frame[["user_id", "item_id"]]
    rows[2400:2700].to_csv("valid.csv", index=False)
    rows[2700:].to_csv("test.csv", index=False)
    settings = {"family": "popularity", "top": 1, "test_file": "test.csv", "refit": False}
    model = recbole_rgcf.retrieve(rows[:row_count], **settings, **files).model
    counts = rows["item_id"][:row_count].value_counts()
    assert model.predict(rows["user_id"].iloc[0], counts.index).tolist() == counts.tolist()


def test_without_refit_the_saved_model_gives_the_reported_score(frame):
    frame[2700:].to_csv("test.csv", index=False)
    settings = {"top": 3, "epochs": 3, "test_file": "test.csv", "refit": False}
    result = recbole_rgcf.retrieve(frame[:2700], use_gpu=False, **settings)
    joined = frame[2700:].merge(result.model.recommend(count=20), "left")
    recall = joined["rank"].notna().groupby(joined["user_id"]).mean().mean()
    assert not result.is_refitted and recall == pytest.approx(result.test["recall@20"])


@pytest.mark.parametrize("family", [GibbsConfig, VariationalConfig])
def test_spare_time_averages_seeds_of_the_validated_length(frame, splits, family):
    settings = family(factors=2, epochs=20).to_settings()
    result = recbole_rgcf.retrieve(frame, "rating", time_budget=1000, use_gpu=False, **settings)
    pairs = splits["rating"].whole
    query = create_full_query(pairs)
    config = result.trials[0].get_refit_config()
    objective = Objective.create_default("rating")
    validated = fit_model(config, splits["rating"].train, TrialConfig(objective))
    scorers = [fit_model(config, pairs, TrialConfig(objective), initial_scorer=validated)]
    scorers += [
        fit_model(config, pairs, TrialConfig(objective, seed)) for seed in (2021, 2022, 2023)
    ]
    predictions = [scorer.score_items(query) for scorer in scorers]
    assert not torch.equal(predictions[0], predictions[1])
    actual = result.model.scorer.score_items(query)
    torch.testing.assert_close(actual, sum(predictions) / 4, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("task", "families", "weights"),
    [("ranking", ("ease", "two_hop"), [0.5] * 10), ("rating", ("mean", "biases"), [0.01, 0.99])],
)
def test_explicit_blend_is_trained_and_saved(frame, task, families, weights):
    members = [{"family": family} for family in families]
    settings = {"family": "blend", "members": members, "weights": weights}
    result = recbole_rgcf.retrieve(frame, task, top=1, output="out", **settings)
    assert result.config["weights"] == weights
    assert len(recbole_rgcf.load("out").scorer.members) == 2


def test_baseline_is_saved_if_every_trial_is_worse(run_cli, csv_file, frame):
    exit_code, output, _ = run_cli(f"--dataset={csv_file}", "--output=out", *UNTRAINED_FLAGS)
    result = json.loads(Path("out/result.json").read_text())
    assert exit_code == 0 and result["candidate"] == {"family": "popularity"}
    assert result["single"]["valid"]["recall@20"] < result["valid"]["recall@20"]
    assert "no trained model beat it" in result["verdict"] and "--time_budget=" in result["verdict"]
    for text in (output, Path("out/report.html").read_text()):
        assert result["verdict"] in text and "popularity (saved)" in text
    lists = recbole_rgcf.load("out").recommend()
    assert set(lists["source"]) == {"popular"}
    assert lists["score"].tolist() == frame["item_id"].value_counts()[lists["item_id"]].tolist()


def test_config_that_exceeds_the_memory_is_skipped_with_the_reason(frame, monkeypatch):
    monkeypatch.setattr(executors, "get_usable_megabytes", lambda _: 0.5)
    result = recbole_rgcf.retrieve(frame, top=2)
    shape = load_split(frame).train.shape
    assert [t.model_config.estimate_cost(shape).megabytes < 0.5 for t in result.trials] == [
        True
    ] * 2
    assert result.skipped and all("GB is usable" in reason for reason in result.skipped.values())
    with pytest.raises(SearchError, match="GB is usable"):
        recbole_rgcf.retrieve(frame, top=2, family="als", factors=256)


@pytest.mark.parametrize(("item_count", "topk"), [(18, 20), (60, 100)])
def test_run_blends_on_a_catalog_that_is_shorter_than_its_lists(frame, item_count, topk):
    rows = frame[frame["item_id"].isin(frame["item_id"].unique()[:item_count])]
    result = recbole_rgcf.retrieve(rows, top=4, topk=[3, topk], epochs=2)
    assert result.test[f"recall@{topk}"] == pytest.approx(1, abs=0.05)


def test_top_logs_its_estimated_time_before_the_first_trial(run_cli, csv_file):
    flags = f"--dataset={csv_file}", "--space=gnn", "--top=2", "--epochs=2", "--verbose"
    exit_code, _, errors = run_cli(*flags, "--output=out")
    assert exit_code == 0
    assert errors.index("Estimated time for 2 trials") < errors.index("residual aggregation=")


def test_run_handles_user_with_all_items_and_users_with_one(frame):
    all_items = pd.DataFrame({"user_id": "all", "item_id": frame["item_id"].unique()})
    one_item = pd.DataFrame({"user_id": [f"one{index}" for index in range(30)], "item_id": "i1"})
    rows = pd.concat([frame, all_items, one_item])
    result = recbole_rgcf.retrieve(rows, top=6, epochs=3, split="global")
    assert all(trial.is_complete for trial in result.trials)
    assert result.model.recommend(["all", "one1"])["user_id"].tolist() == ["one1"] * 10


def test_thread_limit_holds_for_retrieval_blending_and_testing(frame, monkeypatch):
    thread_counts = {}

    def record_thread_count(owner, name):
        function = getattr(owner, name)

        def call_function(*arguments):
            thread_counts.setdefault(name, set()).add(torch.get_num_threads())
            return function(*arguments)

        monkeypatch.setattr(owner, name, call_function)

    record_thread_count(strategy, "create_retrieval")
    record_thread_count(selection, "fit_reranker")
    record_thread_count(Evaluator, "collect_outcomes")
    with limit_threads(2):
        recbole_rgcf.retrieve(frame, top=3, epochs=3, threads=1)
        assert torch.get_num_threads() == 2
    assert list(thread_counts.values()) == [{1}] * 3


@pytest.mark.parametrize(
    ("settings", "is_adaptive"),
    [({"time_budget": 100}, True), ({}, False), ({"time_budget": 100, "threads": 2}, False)],
)
def test_budgeted_run_adapts_its_default_thread_count(frame, monkeypatch, settings, is_adaptive):
    monitors = []
    monkeypatch.setattr(resources, "_read_limits", lambda: (1e10, 2))
    monkeypatch.setattr(runtime._LoadMonitor, "adjust_thread_count", lambda m: monitors.append(m))
    with limit_threads(2):
        recbole_rgcf.retrieve(frame, top=1, family="two_hop", **settings)
    assert bool(monitors) == is_adaptive
