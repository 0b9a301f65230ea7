import logging
import os
import sys
from pathlib import Path

import pytest
import torch

import recbole_rgcf
from tests.feature_data import ITEM_TABLE, USER_TABLE
from tests.synthetic import (
    add_event_columns,
    generate_events,
    generate_ratings,
    load_split,
    write_recbole_dataset,
)
lazy from recbole_rgcf.cli import main

ROOT = Path(__file__).parents[1]
PROGRAM = [sys.executable, str(ROOT / "run_recbole_rgcf.py")]


def pytest_configure():
    # The data is tiny, so a second thread only waits; subprocesses should match.
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def isolated_process_state(tmp_path, monkeypatch):
    """RecBole reads sys.argv, writes to the working directory and changes the root logger."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["pytest"])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", os.environ.get("CUDA_VISIBLE_DEVICES", "0"))
    monkeypatch.setattr(logging.getLogger(), "handlers", list(logging.getLogger().handlers))
    torch.manual_seed(0)
    torch.autograd.set_detect_anomaly(False)  # some of RecBole's models enable it for the process


@pytest.fixture(scope="session")
def timed_frame():
    """Ratings whose timestamps are in random order."""
    return generate_ratings()


@pytest.fixture(scope="session")
def frame(timed_frame):
    """The same ratings without a time column, so that the default split is random."""
    return timed_frame.drop(columns="timestamp")


@pytest.fixture(scope="session")
def events():
    """A log with trends, transitions and baskets, oldest first."""
    return generate_events()


@pytest.fixture(scope="session")
def shop_events():
    """Such a log with repeats, event types, ratings and quantities."""
    return add_event_columns(generate_events(repeat_share=0.4))


@pytest.fixture(scope="session")
def splits(frame, events, shop_events):
    return {task: load_split(frame, task=task) for task in ("ranking", "rating")} | {
        "time": load_split(events),
        "features": load_split(frame, item_features=ITEM_TABLE, user_features=USER_TABLE),
        "repeats": load_split(shop_events, repeatable=True),
    }


@pytest.fixture(scope="session")
def ranking_result(frame):
    return recbole_rgcf.retrieve(frame, top=4, epochs=8, use_gpu=False)


@pytest.fixture(scope="session")
def rating_result(frame):
    return recbole_rgcf.retrieve(frame, task="rating", top=3, epochs=40, use_gpu=False)


@pytest.fixture
def csv_file(frame, tmp_path):
    frame.to_csv(tmp_path / "toy.csv", index=False)
    return tmp_path / "toy.csv"


@pytest.fixture
def recbole_settings(timed_frame, tmp_path):
    """RecBole settings for the toy data, which is written as a RecBole dataset directory."""
    write_recbole_dataset(timed_frame, tmp_path / "dataset")
    return {"dataset": "toy", "show_progress": False, "state": "error", "gpu_id": ""}


@pytest.fixture
def run_cli(capsys):
    """Run the command line in this process; return (exit code, standard output, standard error)."""

    def run_main(*flags):
        capsys.readouterr()
        exit_code = main([str(flag) for flag in flags])
        return exit_code, *capsys.readouterr()

    return run_main
