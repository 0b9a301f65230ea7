"""What the experiments share: the shipped trials, and resumable training and commands."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from recbole_rgcf.config import Settings, parse_settings
from recbole_rgcf.data.dataset import load_dataset
from recbole_rgcf.data.interactions import Split
from recbole_rgcf.experiments.meta_evaluation import get_dataset_family
from recbole_rgcf.metalearning.database import read_databases
from recbole_rgcf.metalearning.database_file import TEMPORAL_NAME, get_shipped_database_path
from recbole_rgcf.metalearning.meta_training import MetaTrainingConfig, train_meta_ranker
from recbole_rgcf.runtime import (
    limit_threads,
    retain_freed_memory,
    select_device,
    write_text_atomically,
)
from recbole_rgcf.storage.run_directory import JOURNAL_FILE, RESULT_FILE, lock_exclusively
from recbole_rgcf.strategy import create_cost_model, create_retrieval
from recbole_rgcf.tuning.dispatch import Dispatcher
from recbole_rgcf.tuning.executors import open_executor
from recbole_rgcf.tuning.progress import ProgressReporter
from recbole_rgcf.tuning.search import Search
from recbole_rgcf.tuning.trial import Job, TrialConfig
from recbole_rgcf.tuning.trial_store import Journal

SEED = 2020


def read_shipped_trials(task):
    """Return the shipped meta-database of `task`."""
    return read_databases([get_shipped_database_path(task)], task)


def train_holdout_meta_ranker(dataset_names, task, directory, is_temporal=False):
    """Return the path of a meta-ranker that was trained without these datasets' families.

    It learns from the shipped database of `task`, or of event logs, and is cached in `directory`.
    """
    name = TEMPORAL_NAME if is_temporal else task
    families = sorted(set(map(get_dataset_family, dataset_names)))
    path = directory / f"{name}-without-{'-'.join(families)}.safetensors"
    if not path.exists():
        trials = read_databases([get_shipped_database_path(name)], task)
        trials = trials[~trials["dataset"].map(get_dataset_family).isin(families)]
        train_meta_ranker(trials, MetaTrainingConfig(), SEED).save(path)
    return path


def _get_child_cpu_seconds():
    times = os.times()
    return times.children_user + times.children_system


@dataclass(frozen=True)
class Experiment:
    """One split and a journal, so that a trial that several methods share runs once."""

    settings: Settings
    split: Split
    trial_config: TrialConfig
    dispatcher: Dispatcher

    def create_retrieval(self):
        """Return the meta-ranker's order of the configs for the training rows."""
        return create_retrieval(self.settings, self.split.train)

    def apply_fidelity(self, fidelity):
        """Return the experiment whose trials are comparable with a database's at `fidelity`."""
        return replace(self, trial_config=self.trial_config.apply_fidelity(fidelity))

    def create_budget(self):
        """Return the budget of a search that has no time limit."""
        device = self.trial_config.device
        cost_model = create_cost_model(self.split.train, device, self.dispatcher.executor)
        space = self.settings.search.space
        search = Search(self.split, self.trial_config, self.dispatcher, cost_model, space, None, 0)
        return search.budget

    def compare_methods(self, configs_by_method, seed=SEED):
        """Return a table with the result of `evaluate_configs` for each method."""
        return pd.DataFrame(
            {"method": method} | self.evaluate_configs(configs, seed)
            for method, configs in configs_by_method.items()
        )

    def evaluate_configs(self, configs, seed):
        """Return the scores of the best of `configs` by validation, and all trials' CPU seconds.

        The model is not refitted.
        """
        trial_config = replace(self.trial_config, seed=seed, evaluates_test=True)
        jobs = [Job(config, self.split, trial_config, keeps_scorer=False) for config in configs]
        trials = list(self.dispatcher.run_jobs(jobs))
        objective = trial_config.objective
        best = max(trials, key=lambda trial: objective.get_signed_score(trial.valid))
        return {
            "valid": best.valid[objective.key],
            "test": best.test[objective.key],
            "seconds": sum(trial.cpu_seconds for trial in trials),
            "winner": str(best.model_config),
        }


@dataclass(frozen=True)
class Workspace:
    """Runs the steps of experiments, and stores their results for later commands.

    Attributes:
        data_path: The directory of the datasets.
        output_directory: Holds meta-rankers, journals and run directories.
        thread_count: Of each trial; None uses every core.
    """

    data_path: Path
    output_directory: Path
    thread_count: int | None

    def train_holdout_meta_ranker(self, dataset_names, task):
        """Return the path of a meta-ranker that was trained without these datasets' families."""
        return train_holdout_meta_ranker(dataset_names, task, self.output_directory)

    @contextmanager
    def open_experiment(self, name, dataset_name, **values):
        """Yield the `Experiment` whose journal is in the subdirectory `name`.

        Args:
            name: Identifies the experiment.
            dataset_name: A dataset in `data_path`.
            values: Flat settings.
        """
        values |= {"data_path": self.data_path, "threads": self.thread_count}
        settings = parse_settings(values)
        split = load_dataset(dataset_name, settings).split
        execution = settings.execution
        device = select_device(execution.use_gpu, execution.gpu_id)
        trial_config = TrialConfig.from_settings(settings, device)
        directory = self.output_directory / name
        with (
            lock_exclusively(directory / ".lock", directory),
            open_executor(execution) as executor,
            limit_threads(executor.thread_count),
            retain_freed_memory(),
        ):
            journal = Journal(directory / JOURNAL_FILE, trial_config.objective.key)
            dispatcher = Dispatcher(executor, journal, ProgressReporter())
            yield Experiment(settings, split, trial_config, dispatcher)

    def run_command(self, name, **flags):
        """Run the command line with `flags`, unless the run `name` has finished before.

        Returns:
            Its result.json with `cpu_seconds`, the command's total, which the machine's load
            barely affects.
        """
        directory = self.output_directory / name
        cache_path = directory / "measured.json"
        if not cache_path.exists():
            flags |= {"data_path": self.data_path, "threads": self.thread_count}
            arguments = [sys.executable, "-m", "recbole_rgcf", f"--output={directory}"]
            arguments += [f"--{key}={value}" for key, value in flags.items() if value is not None]
            initial_cpu_seconds = _get_child_cpu_seconds()
            subprocess.run(arguments, check=True, stdout=sys.stderr)
            result = json.loads((directory / RESULT_FILE).read_text())
            result["cpu_seconds"] = _get_child_cpu_seconds() - initial_cpu_seconds
            write_text_atomically(cache_path, json.dumps(result))
        return json.loads(cache_path.read_text())
