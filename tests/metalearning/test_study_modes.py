from pathlib import Path

import pytest

from recbole_rgcf.metalearning.meta_ranker import MetaRanker


def test_collected_trials_train_and_evaluate_meta_ranker(run_cli, csv_file, timed_frame):
    timed_frame.to_csv("timed.csv", index=False)
    flags = f"--datasets={csv_file},timed.csv", "--trials=8", "--family=ease"
    exit_code, output, _ = run_cli("--mode=collect", "--database=mine.csv", *flags)
    assert exit_code == 0 and "16 trials, of which 16 succeeded" in output

    flags = "--episodes=3", "--ensemble=1"
    run_cli("--mode=meta-train", "--database=shipped,mine.csv", "--ranker=mine.safetensors", *flags)
    datasets = MetaRanker.load("ranking", Path("mine.safetensors")).datasets
    splits = {(each["dataset"], each["split"]) for each in datasets}
    assert {("toy", "user"), ("timed", "time"), ("ml-100k", "user")} <= splits

    exit_code, output, _ = run_cli("--mode=meta-eval", "--database=mine.csv", *flags)
    assert exit_code == 0 and "\nextended,ranker,2," in output


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--mode=collect", "--datasets=x.csv", "--database=shipped"], "file of your own"),
        (["--mode=collect", "--database=mine.csv"], "needs --datasets"),
        (["--mode=meta-train"], "needs --ranker"),
        (["--mode=meta-eval", "--episods=3"], "Did you mean 'episodes'"),
        (["--mode=meta-eval", "--database=missing.csv"], "does not exist"),
    ],
)
def test_invalid_flags_name_cause(run_cli, flags, message):
    exit_code, _, errors = run_cli(*flags)
    assert exit_code == 2 and message in errors
