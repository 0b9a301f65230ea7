"""Whole comparisons: their rows, their files, and resuming them."""

import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

import recbole_rgcf
from recbole_rgcf.errors import SettingsError
from recbole_rgcf.experiments import comparison, comparison_searches
from recbole_rgcf.tuning import executors

SETTINGS = {"top": 1, "family": "ease", "epochs": 1, "use_gpu": False}
KEY = "recall@20"


@pytest.fixture
def started_jobs(monkeypatch):
    """The (model group, seed) of each trial that starts. The test may set `interrupted_job`."""

    class StartedJobs(list):
        interrupted_job = None

    jobs = StartedJobs()
    run_trial = executors.run_trial

    def record_trial(job, *arguments):
        entry = job.model_config.model_group, job.trial_config.seed
        if entry == jobs.interrupted_job:
            raise KeyboardInterrupt
        jobs.append(entry)
        return run_trial(job, *arguments)

    monkeypatch.setattr(executors, "run_trial", record_trial)
    return jobs


def list_figures(result):
    return [replace(row, seconds=0) for row in result.comparison]


def test_interrupted_comparison_resumes_to_the_same_table(frame, started_jobs, monkeypatch):
    settings = SETTINGS | {"baselines": ["BPR"], "seeds": 2}
    expected = recbole_rgcf.compare(frame, **settings)
    expected_jobs = started_jobs.copy()
    assert len(expected_jobs) == 6
    started_jobs.clear()
    started_jobs.interrupted_job = "BPR", 2021
    assert recbole_rgcf.compare(frame, output="out", **settings).interrupted
    assert pd.read_csv("out/comparison.csv")["seeds"].tolist() == [2, 1]
    started_jobs.interrupted_job = None
    resumed = recbole_rgcf.compare(frame, output="out", **settings)
    assert started_jobs == expected_jobs
    assert list_figures(resumed) == list_figures(expected)
    assert pd.read_csv("out/comparison.csv")["seeds"].tolist() == [2, 2, 2]

    # Without the stored tests, each stored trial is trained to its best epoch again.
    shutil.copytree("out", "copy")
    Path("copy/comparison-journals/tests.jsonl").unlink()
    assert list_figures(recbole_rgcf.compare(frame, output="copy", **settings)) == list_figures(
        expected
    )
    monkeypatch.delattr(comparison, "fit_model")
    monkeypatch.delattr(comparison_searches, "run_search")
    assert recbole_rgcf.compare(frame, output="out", **settings).comparison == resumed.comparison
    assert started_jobs == expected_jobs


def test_resuming_gives_our_search_no_more_trials(frame, started_jobs):
    settings = SETTINGS | {"top": None, "time_budget": 100, "penalty_growth": 0, "user_damping": 0}
    recbole_rgcf.compare(frame, baselines=["Pop"], output="out", **settings)
    journal = Path("out/journal.jsonl")
    journal.write_text(journal.read_text().splitlines(keepends=True)[0])  # as if time had run out
    started_jobs.clear()
    assert len(recbole_rgcf.compare(frame, baselines=["Pop"], output="out", **settings).trials) == 1
    assert not started_jobs


def test_network_row_is_the_retrieved_network_if_the_search_has_none(run_cli, csv_file):
    flags = [f"--{key}={value}" for key, value in SETTINGS.items()]
    _, output, _ = run_cli(
        f"--dataset={csv_file}", "--mode=compare", "--baselines=Pop", "--output=out", *flags
    )
    assert "RGCF (ease)" in output and "Best GNN (" in output
    row = pd.read_csv("out/comparison.csv").set_index("name").loc["Best GNN"]
    assert row["note"] == "retrieved, not searched"
    configs = recbole_rgcf.suggest(csv_file, space="gnn", top=3, epochs=1)
    first = next(
        each for each in configs if each.get("aggregation") in ("gcn", "gat", "gin", "sage")
    )
    expected = recbole_rgcf.retrieve(csv_file, use_gpu=False, **first).single
    assert row["parameters"] == str(expected.candidate)
    assert row[KEY] == pytest.approx(expected.test[KEY])


@pytest.mark.parametrize("epoch_count", [1, 6])
def test_network_row_is_the_best_network_of_the_search(frame, started_jobs, epoch_count):
    settings = {"top": 2, "space": "paper", "epochs": epoch_count, "use_gpu": False}
    settings |= {"aggregation": "gcn", "interaction": "dot", "n_components": 1}
    result = recbole_rgcf.compare(frame, baselines=["Pop"], learning_rate=0.02, **settings)
    network = result.comparison[-1]
    assert network.test == pytest.approx(result.single.test)
    assert network.label == f"Best GNN ({result.single.candidate.n_layers}-layer gcn)"
    assert [group for group, _ in started_jobs] == ["gnn", "gnn", "popularity"]
    assert "Best GNN" not in result.baselines


def test_every_row_and_seed_gets_the_same_negative_items(frame):
    settings = SETTINGS | {"family": "popularity", "eval_args": {"mode": "uni9"}, "topk": [2]}
    result = recbole_rgcf.compare(frame, baselines=["Pop"], seeds=2, output="out", **settings)
    ours, popularity, _ = result.comparison
    assert ours.test == popularity.test == pytest.approx(result.test)
    assert (popularity.spread, popularity.interval) == (0, (0, 0))
    assert "uni9" in Path("out/comparison.tex").read_text()


def test_sequential_baseline_is_refused_before_the_search(frame, started_jobs):
    with pytest.raises(SettingsError, match="SASRec .* needs --split=last"):
        recbole_rgcf.compare(frame, baselines=["SASRec"], **SETTINGS)
    assert not started_jobs
