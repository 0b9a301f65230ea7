"""A Dask cluster on the loopback interface. test_fault_tolerance.py covers local workers."""

import json
import os
import signal
import socket
import sys
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from distributed import Client

import recbole_rgcf
from recbole_rgcf import workers
from recbole_rgcf.config import ExecutionSettings
from recbole_rgcf.errors import SearchError, SettingsError
from recbole_rgcf.models.als import AlsConfig
from recbole_rgcf.tuning.dispatch import Dispatcher
from recbole_rgcf.tuning.executors import open_executor
from recbole_rgcf.tuning.progress import ProgressReporter
from recbole_rgcf.tuning.runner import run_trial
from recbole_rgcf.tuning.trial_store import TrialStore
from tests.conftest import ROOT
from tests.processes import TIMEOUT_SECONDS, start_process, wait_until
from tests.tuning.jobs import create_job

DASK = [sys.executable, "-m", "dask"]
LOOPBACK_FLAGS = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]


@pytest.fixture
def cluster(monkeypatch):
    """Yield the settings of a cluster with two workers, and the scheduler's process."""
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    path = Path("scheduler.json")
    scheduler_command = [
        *DASK,
        "scheduler",
        *LOOPBACK_FLAGS,
        "--port=0",
        f"--scheduler-file={path}",
    ]
    with start_process(scheduler_command) as scheduler:
        wait_until(lambda: path.exists() and path.read_text().rstrip().endswith("}"))
        address = json.loads(path.read_text())["address"]
        command = [*DASK, "worker", address, *LOOPBACK_FLAGS, "--nthreads=1", "--no-nanny"]
        with start_process(command, cwd="/"), start_process(command, cwd="/"):
            with Client(address, set_as_default=False) as client:
                client.wait_for_workers(2, timeout=TIMEOUT_SECONDS)
            yield ExecutionSettings(scheduler=address, use_gpu=False), scheduler


def test_workers_use_their_own_memory_and_device_and_give_the_same_result(frame, splits, cluster):
    settings, _ = cluster
    values = {"top": 4, "epochs": 3, "threads": 1, "use_gpu": False}
    result = recbole_rgcf.retrieve(frame, scheduler=settings.scheduler, **values)
    assert result.model.recommend().equals(recbole_rgcf.retrieve(frame, **values).model.recommend())
    lists = result.model.recommend(scheduler=settings.scheduler)
    pd.testing.assert_frame_equal(lists, result.model.recommend(), atol=1e-4)

    def limit_memory():
        sys.modules["recbole_rgcf.tuning.executors"].get_usable_megabytes = lambda _: 100

    with Client(settings.scheduler, set_as_default=False) as client:
        client.run(limit_memory)
    job = create_job(splits["ranking"], AlsConfig(factors=8))
    gpu_job = replace(job, trial_config=replace(job.trial_config, device="cuda:99"))
    with open_executor(settings) as executor:
        assert executor.get_usable_megabytes("cpu") == 50  # two workers on one host
        assert executor.submit(gpu_job, 0).result(TIMEOUT_SECONDS).valid == run_trial(job).valid


def test_killed_worker_and_then_a_lost_scheduler_fail_no_trial(splits, cluster):
    settings, scheduler = cluster
    job = create_job(splits["ranking"], AlsConfig(factors=8, epochs=100))
    with open_executor(settings) as executor:
        client = executor.pool.client
        address = executor.pool.addresses[0]
        worker_pid = client.run(os.getpid)[address]
        future = executor.submit(job, 0)
        wait_until(lambda: "call_function" in str(client.processing()[address]))
        client.amm.run_once()  # Dask drops the replicas that no task is using
        os.kill(worker_pid, signal.SIGKILL)
        assert future.result(TIMEOUT_SECONDS).valid == run_trial(job).valid

        def generate_jobs():
            yield job
            scheduler.kill()

        store = TrialStore()
        with pytest.raises(SearchError, match="scheduler was lost"):
            list(Dispatcher(executor, store, ProgressReporter()).run_jobs(generate_jobs()))
        assert not store.list_trials()


def test_unreachable_scheduler_raises(monkeypatch):
    monkeypatch.setattr(workers, "_CONNECT_TIMEOUT_SECONDS", 0.3)
    with socket.socket() as unused:  # bound, but not listening
        unused.bind(("127.0.0.1", 0))
        settings = ExecutionSettings(scheduler=f"tcp://127.0.0.1:{unused.getsockname()[1]}")
        with pytest.raises(SettingsError, match="No Dask scheduler"), open_executor(settings):
            pass
