"""Our training and evaluation compared with RecBole's own, both through RecBole's interfaces."""

import json
import sys
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from recbole.config import Config
from recbole.data import create_dataset, data_preparation
from recbole.trainer import Trainer
from recbole.utils import get_model, get_trainer, init_seed

from benchmarks.harness import (
    load_split,
    measure_command,
    measure_retrieve,
    measure_with_setup,
    print_row,
)

COMMON_SETTINGS = {
    "metrics": ["Recall", "NDCG"],
    "topk": [20],
    "valid_metric": "Recall@20",
    "load_col": {"inter": ["user_id", "item_id"]},
    "show_progress": False,
    "gpu_id": "",
}
LIGHTGCN_OVERRIDES = {
    "aggregation": "light",
    "loss": "bpr",
    "embedding_size": 64,
    "n_layers": 2,
    "learning_rate": 0.001,
    "train_batch_size": 2048,
    "weight_decay": 0.0,
    "reg_weight": 1e-5,
}
TRAINED_ROW_COUNT = 1_200_000
"""Each model of `benchmark_epoch` trains on about this many rows, in whole epochs."""
COMMAND_DATASETS = ("ml-100k", "amazon-beauty")
_MAX_TOP = 5

_RECBOLE_SCRIPT = """
import json, sys, recbole_rgcf
from recbole.quick_start import run_recbole
model = sys.argv.pop(1)
settings = json.loads(sys.argv.pop(1))
print(run_recbole(model, config_dict=settings)["test_result"]["recall@20"])
"""


def write_recbole_dataset(pairs, data_path, dataset_name):
    """Write the DataFrame `pairs` in RecBole's format, and return the settings that load it."""
    path = Path(data_path, dataset_name, f"{dataset_name}.inter")
    path.parent.mkdir()
    pairs.add_suffix(":token").to_csv(path, sep="\t", index=False)
    return COMMON_SETTINGS | {"dataset": dataset_name, "data_path": data_path}


@contextmanager
def _convert_dataset(dataset_name, data_path):
    """Yield the RecBole settings of a temporary copy of the dataset, and its row count."""
    rows = load_split(dataset_name, data_path).whole
    pairs = pd.DataFrame({"user_id": rows.users, "item_id": rows.items})
    with TemporaryDirectory() as directory:
        yield write_recbole_dataset(pairs, directory, dataset_name), len(rows)


def create_loaders(model_name, settings):
    """Return RecBole's Config, and its training, validation and test loaders."""
    config = Config(model_name, config_dict=dict(settings))
    init_seed(config["seed"], True)
    return config, *data_preparation(config, create_dataset(config))


def _create_trainer_and_loaders(model_name, settings):
    config, train, valid, test = create_loaders(model_name, settings)
    model = get_model(model_name)(config, train.dataset)
    return get_trainer(config["MODEL_TYPE"], model_name)(config, model), train, valid, test


def _measure_epoch(model_name, settings):
    """The result is the best validation score."""

    def create_fit_function():
        trainer, train, valid, _ = _create_trainer_and_loaders(model_name, settings)
        return lambda: float(trainer.fit(train, valid, saved=False, verbose=False)[0])

    measurement = measure_with_setup(create_fit_function, 1)
    return replace(measurement, seconds=measurement.seconds / settings["epochs"])


def benchmark_epoch(dataset_names, data_path):
    """Time an epoch of LightGCN, with its validation."""
    for dataset_name in dataset_names:
        with _convert_dataset(dataset_name, data_path) as (settings, row_count):
            epoch_count = max(1, TRAINED_ROW_COUNT // row_count)
            settings |= {"epochs": epoch_count, "eval_step": 1, "stopping_step": 99}
            rgcf = _measure_epoch("RGCF", settings | LIGHTGCN_OVERRIDES)
            recbole = _measure_epoch("LightGCN", settings)
        note = f"Recall@20 {rgcf.result:.4f} / {recbole.result:.4f} after {epoch_count} epochs"
        print_row("LightGCN epoch with validation", dataset_name, rgcf, recbole, note)


def _create_evaluation_function(settings, uses_recbole_evaluator):
    overrides = {"family": "als", "factors": 64, "epochs": 2}
    trainer, train, _, test = _create_trainer_and_loaders("RGCF", settings | overrides)
    trainer.fit(train, saved=False)
    trainer_class = Trainer if uses_recbole_evaluator else type(trainer)
    return lambda: dict(trainer_class.evaluate(trainer, test, load_best_model=False))


def benchmark_evaluation(dataset_names, data_path):
    """Time the full-ranking test of one model under both evaluators, and compare their metrics."""
    for dataset_name in dataset_names:
        with _convert_dataset(dataset_name, data_path) as (settings, _):
            rgcf = measure_with_setup(partial(_create_evaluation_function, settings, False))
            recbole = measure_with_setup(partial(_create_evaluation_function, settings, True), 1)
        note = "identical" if rgcf.result == recbole.result else f"{rgcf.result} / {recbole.result}"
        print_row("Full ranking, dot head", dataset_name, rgcf, recbole, note)


def _compare_time_to_recall(model_name, settings):
    dataset_name = settings["dataset"]
    recbole = measure_command(
        sys.executable, "-c", _RECBOLE_SCRIPT, model_name, json.dumps(settings)
    )
    target_recall = float(recbole.result.split()[-1])
    flags = f"--dataset={dataset_name}", f"--data_path={settings['data_path']}"
    for top in range(1, _MAX_TOP + 1):
        rgcf = measure_retrieve(*flags, f"--top={top}")
        recall = rgcf.result["test"]["recall@20"]
        if recall >= target_recall:
            break
    note = f"`--top={top}`, Recall@20 {recall:.4f} / {target_recall:.4f}"
    print_row(f"Whole command to {model_name}'s Recall", dataset_name, rgcf, recbole, note)


def benchmark_command(data_path):
    """RecBole trains until its early stop; we use the smallest `--top` that reaches its Recall."""
    for dataset_name in COMMAND_DATASETS:
        with _convert_dataset(dataset_name, data_path) as (settings, _):
            for model_name in ("BPR", "LightGCN"):
                _compare_time_to_recall(model_name, settings)
