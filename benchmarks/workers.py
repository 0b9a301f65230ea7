"""Collection with two workers compared with one, and the executor's overhead for each trial."""

import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from benchmarks.harness import PROGRAM, load_split, measure_command, measure_function, print_row
from recbole_rgcf.config import ExecutionSettings
from recbole_rgcf.evaluation.objective import Objective
from recbole_rgcf.models.baselines import PopularityConfig
from recbole_rgcf.tuning.dispatch import Dispatcher
from recbole_rgcf.tuning.executors import open_executor
from recbole_rgcf.tuning.progress import ProgressReporter
from recbole_rgcf.tuning.trial import Job, TrialConfig
from recbole_rgcf.tuning.trial_store import Journal, TrialStore

DATASET = "ml-100k"
COLLECT_TRIAL_COUNT = 180
OVERHEAD_TRIAL_COUNT = 200


def _measure_overhead_seconds(data_path):
    """Return the mean time that a slot spends outside a trial, the journal's write included."""
    split = load_split(DATASET, data_path)
    objective = Objective.create_default("ranking")
    jobs = [
        Job(PopularityConfig(), split, TrialConfig(objective, seed))
        for seed in range(OVERHEAD_TRIAL_COUNT)
    ]
    progress = ProgressReporter()
    with open_executor(ExecutionSettings(workers=2)) as executor:
        list(Dispatcher(executor, TrialStore(), progress).run_jobs(jobs[:4]))  # starts the workers
        start_time = time.perf_counter()
        journal = Journal(Path("journal.jsonl"), objective.key)
        trials = list(Dispatcher(executor, journal, progress).run_jobs(jobs))
        slot_seconds = executor.slot_count * (time.perf_counter() - start_time)
    return (slot_seconds - sum(trial.seconds for trial in trials)) / len(trials)


def _measure_collect(worker_count, data_path):
    """The result is the CPU time inside the trials, which grows if the cores contend."""
    with TemporaryDirectory() as directory:
        database_path = Path(directory, "trials.csv")
        flags = "--mode=collect", f"--datasets={DATASET}", f"--database={database_path}"
        flags += f"--trials={COLLECT_TRIAL_COUNT}", f"--workers={worker_count}"
        measurement = measure_command(*PROGRAM, *flags, f"--data_path={data_path}")
        return replace(measurement, result=pd.read_csv(database_path)["seconds"].sum())


def benchmark_workers(data_path):
    """Time `--mode=collect` with both worker counts."""
    parallel = _measure_collect(2, data_path)
    serial = _measure_collect(1, data_path)
    overhead_seconds = measure_function(lambda: _measure_overhead_seconds(data_path), 1).result
    note = (
        f"{overhead_seconds * 1e3:.1f} ms a trial in the executor; "
        f"{parallel.result:.0f} / {serial.result:.0f} CPU seconds in trials"
    )
    label = f"`collect` of {COLLECT_TRIAL_COUNT} trials: 2 workers, vs. 1"
    print_row(label, DATASET, parallel, serial, note)
