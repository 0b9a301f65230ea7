"""Grow a meta-database: train sampled configs on each dataset, and append a row for each trial."""

import logging
import math
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from recbole_rgcf.config import Settings
from recbole_rgcf.data.dataset import Dataset, load_dataset
from recbole_rgcf.data.interactions import Split
from recbole_rgcf.evaluation.objective import Objective
from recbole_rgcf.metalearning.database import Database, SplitLabels
from recbole_rgcf.metalearning.meta_features import compute_all_meta_features
from recbole_rgcf.metalearning.meta_ranker import MetaRanker
from recbole_rgcf.metalearning.pool import ConfigPool
from recbole_rgcf.metalearning.recorded_costs import load_cost_corrections
from recbole_rgcf.metalearning.retrieval import Retrieval
from recbole_rgcf.metalearning.sampling import SamplingPlan, sample_configs
from recbole_rgcf.models.base import ModelConfig
from recbole_rgcf.models.registry import get_overrides
from recbole_rgcf.runtime import limit_threads, select_device
from recbole_rgcf.tuning.cost_model import CostModel
from recbole_rgcf.tuning.dispatch import Dispatcher, run_with_cpu_fallback
from recbole_rgcf.tuning.executors import Executor, open_executor
from recbole_rgcf.tuning.progress import ProgressReporter
from recbole_rgcf.tuning.trial import Job, Trial, TrialConfig

log = logging.getLogger(__name__)


def collect_trials(
    sources: Sequence[str],
    database_path: Path,
    settings: Settings,
    plan: SamplingPlan,
    progress: ProgressReporter,
) -> list[Trial]:
    """Run the sampled trials that a database lacks.

    Args:
        sources: The datasets' names or paths. All are read before the first trial.
        database_path: The file to append to, which need not exist. The caller locks it.
        settings: Apply to every dataset. A trial has one thread unless `threads` is set.
        plan: What to measure on each dataset.
        progress: Reports each trial.

    Returns:
        The sampled trials, stored and new, without those that exceed the memory or `time_budget`.
    """
    database = Database(database_path)
    datasets = [load_dataset(each, settings, plan.max_row_count) for each in dict.fromkeys(sources)]
    configs_by_split = {}
    for name, dataset in zip(_list_distinct_names(datasets), datasets, strict=True):
        size = f"{plan.max_row_count} rows" if dataset.is_subsample else "whole"
        labels = SplitLabels(
            name,
            f"{size}, seed {settings.seed}",
            plan.fidelity,
            settings.target.repeatable,
            settings.target.target_event or (),
        )
        database.register_split(dataset.split, labels)
        configs_by_split[dataset.split] = _select_configs(dataset.split, name, settings, plan)
    preferred_device = select_device(settings.execution.use_gpu, settings.execution.gpu_id)

    def run_trials(device: str) -> list[Trial]:
        execution = settings.execution.model_copy(
            update={
                "threads": settings.execution.threads or 1,
                "use_gpu": settings.execution.use_gpu and device == preferred_device,
            }
        )
        objective = Objective.create_default(settings.task)
        trial_config = TrialConfig(objective, settings.seed, device).apply_fidelity(plan.fidelity)
        max_seconds = settings.search.time_budget or math.inf
        with open_executor(execution) as executor, limit_threads(execution.threads):
            jobs = _iterate_jobs(configs_by_split, trial_config, executor, max_seconds)
            return list(Dispatcher(executor, database, progress).run_jobs(jobs))

    return run_with_cpu_fallback(run_trials, preferred_device)


def _list_distinct_names(datasets: Sequence[Dataset]) -> list[str]:
    """Files that share a name are named by their paths from their common directory."""
    name_counts = Counter(dataset.name for dataset in datasets)
    names = []
    for dataset in datasets:
        if name_counts[dataset.name] == 1 or dataset.path is None:
            names.append(dataset.name)
            continue
        paths = [
            each.path.resolve() for each in datasets if each.name == dataset.name and each.path
        ]
        common_directory = os.path.commonpath([path.parent for path in paths])
        names.append(dataset.path.resolve().relative_to(common_directory).as_posix())
    return names


def _select_configs(
    split: Split, dataset_name: str, settings: Settings, plan: SamplingPlan
) -> list[ModelConfig]:
    pool = ConfigPool.from_overrides(
        split.task, settings.search.space, get_overrides(settings), is_temporal=split.is_temporal
    )
    retrieval = None
    if settings.search.meta_ranker_path:
        meta_ranker = MetaRanker.load(split.task, settings.search.meta_ranker_path)
        retrieval = Retrieval(
            pool, meta_ranker, compute_all_meta_features(split.train), split.train.shape
        )
    return sample_configs(plan, pool, dataset_name, split.is_temporal, retrieval)


def _iterate_jobs(
    configs_by_split: Mapping[Split, Sequence[ModelConfig]],
    trial_config: TrialConfig,
    executor: Executor,
    max_seconds: float,
) -> Iterator[Job]:
    """Skip the configs that do not fit in memory, or that would train beyond `max_seconds`."""
    for split, configs in configs_by_split.items():
        log.info("Collecting %d trials on %d training rows.", len(configs), len(split.train))
        cost_model = CostModel(
            split.train.shape,
            trial_config.device,
            executor.thread_count,
            executor.get_usable_megabytes(trial_config.device),
            load_cost_corrections(split.task),
        )
        for config in configs:
            seconds = cost_model.estimate_training_seconds(config, config.planned_epoch_count)
            time_reason = f"needs about {seconds:.0f} s" if seconds > max_seconds else ""
            if reason := cost_model.get_memory_skip_reason(config) or time_reason:
                log.info("skipped, as it %s: %s", reason, config)
            else:
                yield Job(config, split, trial_config, keeps_scorer=False)
