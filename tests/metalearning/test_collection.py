import json
import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

from recbole_rgcf.config import parse_settings
from recbole_rgcf.errors import StorageError
from recbole_rgcf.metalearning import collection
from recbole_rgcf.metalearning.database import list_groups, read_databases
from recbole_rgcf.metalearning.meta_features import TEMPORAL_META_FEATURE_NAMES
from recbole_rgcf.metalearning.sampling import SamplingPlan
from recbole_rgcf.tuning import executors
from recbole_rgcf.tuning.progress import ProgressReporter
from recbole_rgcf.tuning.trial import TrialState
from tests.synthetic import generate_ratings

DATABASE_PATH = Path("mine.csv")
VERSION_1_PATH = Path(__file__).parents[1] / "stored" / "1" / "database.csv"


def collect_trials(sources, trial_count=2, fidelity="full", max_row_count=None, **values):
    settings = parse_settings({"use_gpu": False, "family": "ease"} | values)
    plan = SamplingPlan(trial_count, fidelity, max_row_count)
    sources = list(map(str, sources))
    return collection.collect_trials(sources, DATABASE_PATH, settings, plan, ProgressReporter())


def read_trials():
    return read_databases([DATABASE_PATH], "ranking")


def test_collection_resumes_after_incomplete_line(csv_file):
    first_trials = collect_trials([csv_file], 2)
    first_text = DATABASE_PATH.read_text()
    DATABASE_PATH.write_text(first_text + "toy,whole,fu")
    trials = collect_trials([csv_file], 5)
    assert DATABASE_PATH.read_text().startswith(first_text)
    assert list(pd.read_csv(DATABASE_PATH)["key"]) == [trial.key for trial in trials]
    assert trials[0].valid == pytest.approx(first_trials[0].valid, abs=1e-6)
    assert read_trials()[list(TEMPORAL_META_FEATURE_NAMES)].isna().all(axis=None)


def test_collection_applies_subsample_and_overrides(csv_file):
    values = {"space": "paper", "family": "gnn", "interaction": "dot", "epochs": 2}
    collect_trials([csv_file], 2, "short", 500, **values)
    trials = read_trials()
    assert list(trials["cut"]) == ["500 rows, seed 2020"] * 2 and (trials["rows"] < 500).all()
    assert {json.loads(text)["interaction"] for text in trials["candidate"]} == {"dot"}


@pytest.mark.parametrize("is_one_command", [True, False])
def test_files_with_one_name_are_two_groups(is_one_command):
    paths = [Path("a/ratings.csv"), Path("b/ratings.csv")]
    for seed, path in enumerate(paths):
        path.parent.mkdir()
        generate_ratings(seed=seed).drop(columns="timestamp").to_csv(path, index=False)
    for sources in [paths] if is_one_command else [paths[:1], paths[1:]]:
        collect_trials(sources)
    assert list(map(len, list_groups(read_trials()))) == [2, 2]
    expected_names = set(map(str, paths)) if is_one_command else {"ratings"}
    assert set(read_trials()["dataset"]) == expected_names


def test_short_fidelity_uses_and_records_split(timed_frame):
    timed_frame.to_csv("toy.csv", index=False)
    for values in ({"split": "time"}, {"split": "time", "repeatable": True}, {"split": "user"}):
        collect_trials(["toy.csv"], 1, "short", 2500, **values)
    rows = [group.iloc[0] for group in list_groups(read_trials())]
    labels = [(row["split"], row["repeatable"], row["has_clock"] == 1) for row in rows]
    assert labels == [("time", "false", True), ("time", "true", True), ("user", "false", False)]
    assert {row["cut"] for row in rows} == {"2500 rows, seed 2020"}


def test_appending_to_version_1_file_keeps_every_cell(csv_file):
    shutil.copyfile(VERSION_1_PATH, DATABASE_PATH)
    collect_trials([csv_file], 1)
    before = pd.read_csv(VERSION_1_PATH, dtype=str).drop(columns="format_version")
    after = pd.read_csv(DATABASE_PATH, dtype=str)
    pd.testing.assert_frame_equal(after[before.columns][:-1], before)
    assert set(after["split"]) == {"user"} and set(after["format_version"]) == {"2"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("user_id,item_id\n1,2", "not a meta-database"),
        ("notes", "not a meta-database"),
        ("task,format_version\nranking,1\n", "columns differ"),
        ("task,format_version\nranking,99\n", "newer recbole-rgcf"),
    ],
)
def test_other_file_is_rejected_and_unchanged(csv_file, text, message):
    DATABASE_PATH.write_text(text)
    with pytest.raises(StorageError, match=message):
        collect_trials([csv_file])
    assert DATABASE_PATH.read_text() == text


def test_first_gpu_failure_falls_back_to_cpu(csv_file, monkeypatch):
    run_trial = executors.run_trial
    cost_model_class = collection.CostModel
    devices = []

    def fail_on_gpu(job, on_epoch):
        devices.append(job.trial_config.device)
        trial = run_trial(replace(job, trial_config=replace(job.trial_config, device="cpu")))
        return trial if devices[-1] == "cpu" else replace(trial, state=TrialState.FAILED)

    monkeypatch.setattr(executors, "run_trial", fail_on_gpu)
    monkeypatch.setattr(executors, "get_usable_megabytes", lambda device: 1000)
    monkeypatch.setattr(collection, "select_device", lambda *_: "cuda:0")
    monkeypatch.setattr("recbole_rgcf.tuning.dispatch._validate_device", lambda device: None)
    monkeypatch.setattr(
        collection, "CostModel", lambda shape, _, *rest: cost_model_class(shape, "cpu", *rest)
    )
    collect_trials([csv_file], use_gpu=True)
    assert devices == ["cuda:0", "cpu", "cpu"]
    assert list(pd.read_csv(DATABASE_PATH)["status"]) == ["ok", "ok"]
