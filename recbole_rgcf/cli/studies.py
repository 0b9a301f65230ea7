"""The modes that grow a meta-database and learn from it: collect, meta-train and meta-eval."""

import argparse
from dataclasses import fields
from pathlib import Path

from recbole_rgcf.cli.flags import require_flags
from recbole_rgcf.config import Record, Settings, parse_settings
from recbole_rgcf.errors import SearchError, SettingsError
from recbole_rgcf.integrations.recbole.setting_keys import validate_keys
from recbole_rgcf.metalearning.collection import collect_trials
from recbole_rgcf.metalearning.database import read_databases
from recbole_rgcf.metalearning.database_file import TEMPORAL_NAME, get_shipped_database_path
from recbole_rgcf.metalearning.meta_training import MetaTrainingConfig, train_meta_ranker
from recbole_rgcf.metalearning.sampling import SamplingPlan
from recbole_rgcf.storage.run_directory import lock_exclusively
from recbole_rgcf.tuning.progress import ProgressReporter
lazy from recbole_rgcf.experiments.meta_evaluation import run_meta_evaluation

_DEFAULT_TRIAL_COUNT = 30
_SHIPPED_NAME = "shipped"
_SHIPPED_TEMPORAL_NAME = "shipped-temporal"


def run_study_mode(flags: argparse.Namespace, values: Record, progress: ProgressReporter) -> None:
    """Run `flags.mode`, and print its result.

    Args:
        flags: The parsed command line.
        values: The flat settings, `workers`, `threads` and `scheduler` included.
        progress: Reports the trials of collect.
    """
    if keys := [key for key in ("item_features", "user_features") if values.get(key)]:
        raise SettingsError(f"--mode={flags.mode} takes no {keys[0]}: a database records no table.")
    if flags.mode == "collect":
        _run_collect_mode(flags, parse_settings(validate_keys(values)), progress)
        return
    training_keys = [field.name for field in fields(MetaTrainingConfig)]
    training_values = {key: values[key] for key in training_keys if key in values}
    config = MetaTrainingConfig(**training_values)  # type: ignore[arg-type]
    settings = parse_settings(validate_keys(values, extra_keys=training_keys))
    output_path = settings.search.meta_ranker_path
    if flags.mode == "meta-train" and not output_path:
        raise SettingsError("--mode=meta-train needs --ranker: the file to write.")
    shipped_paths = {
        _SHIPPED_NAME: get_shipped_database_path(settings.task),
        _SHIPPED_TEMPORAL_NAME: get_shipped_database_path(TEMPORAL_NAME),
    }
    paths = [shipped_paths.get(name, Path(name)) for name in flags.database or [_SHIPPED_NAME]]
    trials = read_databases(paths, settings.task)
    if flags.mode == "meta-eval":
        table = run_meta_evaluation(trials, config, settings.seed, settings.execution.workers)
        print(table.to_csv(index=False), end="")
    else:
        train_meta_ranker(trials, config, settings.seed).save(Path(str(output_path)))
        print(f"Fitted to {len(trials)} trials on {trials['dataset'].nunique()} datasets.")
        print(f"Use it with --ranker={output_path}")


def _run_collect_mode(
    flags: argparse.Namespace, settings: Settings, progress: ProgressReporter
) -> None:
    settings.split.eval_args.require_full_mode("--mode=collect")
    require_flags(flags, "datasets", "database")
    if len(flags.database) > 1 or flags.database[0] in (_SHIPPED_NAME, _SHIPPED_TEMPORAL_NAME):
        raise SettingsError("--mode=collect appends to one --database file of your own.")
    path = Path(flags.database[0])
    plan = SamplingPlan(
        flags.trials or _DEFAULT_TRIAL_COUNT,
        flags.fidelity or ("short" if settings.search.space == "paper" else "full"),
        flags.cut,
        flags.strategy or "random",
    )
    with lock_exclusively(path.with_name(f"{path.name}.lock"), path):
        trials = collect_trials(flags.datasets, path, settings, plan, progress)
    complete_count = sum(trial.is_complete for trial in trials)
    if not complete_count:
        raise SearchError("No trial succeeded.")
    print(f"{path} holds these {len(trials)} trials, of which {complete_count} succeeded.")
