"""Every mode's whole process, and one training run through each interface."""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from benchmarks.harness import PROGRAM, load_split, measure_command, print_row

_TRIAL_SETTINGS = {"family": "spectral", "factors": 64, "top": 1}
_SAVED_MODEL_BUDGET_SECONDS = 30
_NEW_EVENT_COUNT = 1000
_PYTHON_SCRIPT = """
import json, sys, recbole_rgcf
recbole_rgcf.retrieve(sys.argv[1], output="run", **json.loads(sys.argv[2]))
"""
_YAML_SCRIPT = """
import sys, recbole_rgcf
from recbole.quick_start import run_recbole
run_recbole(config_file_list=[sys.argv.pop()])
"""


def _list_training_commands(table_path):
    """Return the arguments of each command by its label; the first three train the same model."""
    yaml_path = table_path.with_name("settings.yaml")
    settings = {"model": "RGCF", "dataset": "table", "data_file": str(table_path)}
    yaml_path.write_text(json.dumps(settings | _TRIAL_SETTINGS))
    trial_flags = [f"--{key}={value}" for key, value in _TRIAL_SETTINGS.items()]
    command = *PROGRAM, f"--dataset={table_path}"
    network_flags = "--space=gnn", "--epochs=1", "--trials=1", "--n_components=1", "--n_layers=1"
    python = sys.executable, "-c"
    return {
        "One trial, command line": (*command, *trial_flags),
        "One trial, Python": (*python, _PYTHON_SCRIPT, table_path, json.dumps(_TRIAL_SETTINGS)),
        "One trial, yaml": (*python, _YAML_SCRIPT, yaml_path),
        "`compare` with Pop": (
            *command,
            "--mode=compare",
            "--baselines=Pop",
            "--top=1",
            "--epochs=1",
        ),
        "`search`, one epoch": (*command, "--mode=search", "--strategy=random", *network_flags),
        "`collect`, one epoch": (
            *PROGRAM,
            "--mode=collect",
            f"--datasets={table_path}",
            "--database=trials.csv",
            *network_flags,
        ),
        "`features`": (*command, "--mode=features"),
        "`suggest`": (*command, "--mode=suggest"),
    }


def _list_serving_commands(table_path, pairs):
    """Train a default model on `table_path`, and return the commands that read it."""
    run_directory = table_path.with_name("run")
    budget_flag = f"--time_budget={_SAVED_MODEL_BUDGET_SECONDS}"
    measure_command(*PROGRAM, f"--dataset={table_path}", budget_flag, f"--output={run_directory}")
    new_path = table_path.with_name("new.csv")
    new_pairs = pairs.sample(_NEW_EVENT_COUNT, replace=True, random_state=0)
    new_pairs.assign(item_id=new_pairs["item_id"].to_numpy()[::-1]).to_csv(new_path, index=False)
    command = *PROGRAM, f"--saved={run_directory}"
    recommend = *command, "--mode=recommend"
    return {
        "`recommend` for one user": (*recommend, f"--users={pairs['user_id'].iloc[0]}"),
        "`recommend` for all users": (*recommend, "--output=lists.csv"),
        "The same with `--workers=2`": (*recommend, "--output=lists.csv", "--workers=2"),
        "`similar` for all items": (*command, "--mode=similar", "--output=lists.csv"),
        f"`predict`, {_NEW_EVENT_COUNT} pairs": (*command, "--mode=predict", f"--pairs={new_path}"),
        f"`update`, {_NEW_EVENT_COUNT} events": (
            *command,
            "--mode=update",
            f"--dataset={new_path}",
            "--output=updated",
        ),
    }


def benchmark_modes(dataset_names, data_path):
    """Each dataset is first written as a CSV file of pairs."""
    for dataset_name in dataset_names:
        rows = load_split(dataset_name, data_path).whole
        pairs = pd.DataFrame({"user_id": rows.users, "item_id": rows.items})
        with TemporaryDirectory() as directory:
            table_path = Path(directory, "table.csv")
            pairs.to_csv(table_path, index=False)
            commands = _list_training_commands(table_path)
            for label, arguments in (commands | _list_serving_commands(table_path, pairs)).items():
                print_row(label, dataset_name, measure_command(*arguments))
