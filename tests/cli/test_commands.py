import json
from pathlib import Path

import pytest


def read_result(directory):
    return json.loads(Path(directory, "result.json").read_text())


def test_retrieve_writes_a_run_and_prints_the_next_command(run_cli, csv_file):
    exit_code, output, errors = run_cli("--dataset", csv_file, "--top=2", "--output", "my run")
    assert exit_code == 0 and "popularity" in output and "recall@20" in errors
    assert output.splitlines()[-1].endswith("--mode=recommend --saved='my run' --count=10")
    result = read_result("my run")
    assert len(result["trials"]) == len(Path("my run/journal.jsonl").read_text().splitlines()) == 2
    low, high = result["test_intervals"]["recall@20"]
    assert 0 < low < result["test"]["recall@20"] < high < 1 and result["seconds"] > 0
    assert result["rows"] == {"read": 3000, "removed": {}, "kept": 3000}


def test_each_run_gets_its_own_default_directory(run_cli, csv_file):
    for seed in (1, 2, 1):
        run_cli(f"--dataset={csv_file}", "--top=1", "--family=two_hop", f"--seed={seed}")
    assert len(list(Path("saved").glob("toy-ranking-*/model.safetensors"))) == 2


def test_features_and_suggest_write_no_files(run_cli, csv_file):
    assert len(json.loads(run_cli("--mode=features", f"--dataset={csv_file}")[1])) == 9
    _, output, _ = run_cli(
        "--mode=suggest", f"--dataset={csv_file}", "--top=3", "--aggregation=gin"
    )
    assert ["aggregation=gin" in line for line in output.splitlines()] == [True] * 3
    assert not Path("saved").exists()


def test_flags_override_a_config_file(run_cli, csv_file):
    Path("settings.yaml").write_text(
        "aggregation: light\nloss: bpr\nlearning_rate: 1e-2\nepochs: 9"
    )
    flags = "--config_files=settings.yaml", "--epochs=2", "--output=out"
    run_cli("--mode=train", f"--dataset={csv_file}", *flags)
    [trial] = read_result("out")["trials"]
    assert (trial["candidate"]["learning_rate"], trial["epochs"]) == (0.01, 2)


def test_train_runs_one_of_recboles_models(run_cli, csv_file):
    flags = "--model=EASE", "--reg_weight=30", "--output=out"
    _, output, _ = run_cli("--mode=train", f"--dataset={csv_file}", *flags)
    recall = read_result("out")["test"]["recall@20"]
    assert recall > 0.5 and f"{recall:.4f}" in output.splitlines()[-1]


@pytest.mark.parametrize(("task", "has_times"), [("ranking", False), ("rating", True)])
def test_written_config_rebuilds_the_winner(run_cli, timed_frame, frame, task, has_times):
    (timed_frame if has_times else frame).to_csv("data.csv", index=False)
    flags = f"--task={task}", "--top=3", "--epochs=20", "--use_gpu=false"
    run_cli("--dataset=data.csv", *flags, "--output=first")
    run_cli("--mode=train", "--config_files=first/config.yaml", "--output=second")
    assert read_result("second")["candidate"] == read_result("first")["candidate"]
    assert read_result("second")["test"] == pytest.approx(read_result("first")["test"], abs=1e-3)


def test_names_are_never_evaluated(run_cli, frame):
    frame.rename(columns={"user_id": "2024-1"}).to_csv("2024-1.csv", index=False)
    flags = "--dataset=2024-1", "--data_path=.", "--USER_ID_FIELD=2024-1"
    exit_code, output, _ = run_cli("--mode=features", *flags)
    assert exit_code == 0 and json.loads(output)["user_degree"] == 20


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--time_budgte=5", "Did you mean 'time_budget'"),
        ("--datset=x", "Did you mean 'dataset'"),
        ("--learning_rat=1", "Did you mean 'learning_rate'"),
        ("--mode=retreive", "Did you mean 'retrieve'"),
        ("--task=rate", "Did you mean 'rating'"),
        ("--top=0", "top=0"),
        ("--time_budget=soon", "time_budget='soon'"),
        ("--seed=99999999999", "seed="),
        ("--top", "needs a value"),
        ("ratings.csv", "is not a flag"),
        ("--count=3", "is for --mode=recommend"),
        ("--dataset=missing.csv", "missing.csv"),
        ("--eval_args.grup_by=user", "Did you mean 'group_by'"),
        ("--eval_args.mode=top100", "full"),
        ("--task=rating --loss=bpr", "loss"),
        ("--factors=3 --aggregation=gat", "together"),
        ("--mode=train --model=BRP", "BRP"),
        ("--family=recbole", "family"),
        ("--family=blend --members=[als]", "list of mappings"),
        ("--config_files=missing.yaml", "does not exist"),
        ("--output=toy.csv", "toy.csv"),
    ],
)
def test_invalid_flag_gives_one_line_before_any_training(run_cli, csv_file, flags, message):
    exit_code, output, errors = run_cli(f"--dataset={csv_file}", *flags.split())
    assert (exit_code, output) == (2, "") and message in errors.splitlines()[-1]
    assert "recall@20" not in errors and not Path("saved").exists()
