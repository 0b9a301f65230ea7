"""The modes that read data or databases: from flags to a call, and its answer to the terminal."""

import argparse
import json
import logging
import shlex
import sys
from pathlib import Path

from recbole_rgcf import modes
from recbole_rgcf.cli.flags import STUDY_MODES
from recbole_rgcf.config import Record, Settings, parse_settings
from recbole_rgcf.errors import SettingsError
from recbole_rgcf.integrations.recbole.baselines import list_baseline_names
from recbole_rgcf.integrations.recbole.setting_keys import validate_keys
from recbole_rgcf.reporting.tables import build_valid_test_table, format_summary, format_table
from recbole_rgcf.settings_file import parse_yaml, read_settings_file
from recbole_rgcf.tuning.progress import ProgressReporter
from recbole_rgcf.tuning.result import Result
lazy from recbole_rgcf.cli.studies import run_study_mode
lazy from recbole_rgcf.metalearning.sampling import SamplingPlan
lazy from recbole_rgcf.reporting.proxy_report import build_proxy_table

log = logging.getLogger(__name__)

_TEXT_SUFFIXES = ("_FIELD", "_path", "_file", "_dir", "_url", "_separator", "_num_interval")
_TEXT_KEYS = {"ranker", "encoding", "model", "gpu_id", "time_format", "columns", "target_event"}
_SETTING_FLAGS = ("output", "workers", "scheduler", "threads")


def _parse_value(key: str, text: str) -> object:
    """Names and paths stay text. The rest is read as yaml, and never evaluated."""
    is_list = key in ("columns", "target_event") and text.startswith("[")
    if (key in _TEXT_KEYS or key.endswith(_TEXT_SUFFIXES)) and not is_list:
        return text
    return None if text == "None" else parse_yaml(text, f"--{key}")


def _read_config_files(names: str) -> Record:
    values: Record = {}
    for name in [names] if Path(names).is_file() else names.replace(",", " ").split():
        values |= read_settings_file(Path(name))
    return values


def _apply_typed_settings(values: Record, typed_settings: dict[str, str]) -> Record:
    """`--a.b=1` sets one entry of the mapping `a`."""
    values = dict(values)
    for key, text in typed_settings.items():
        outer_key, dot, inner_key = key.partition(".")
        value = _parse_value(key, text)
        mapping = values.get(outer_key)
        if dot:
            value = (mapping if isinstance(mapping, dict) else {}) | {inner_key: value}
        values[outer_key] = value
    return values


def run_data_mode(
    flags: argparse.Namespace, typed_settings: dict[str, str], start_time: float
) -> bool:
    """Run `flags.mode`, and print its answer. Returns whether the run was interrupted."""
    file_values = _read_config_files(flags.config_files or "")
    values = _apply_typed_settings(file_values, typed_settings)
    values |= {key: value for key in _SETTING_FLAGS if (value := getattr(flags, key))}
    dataset_name = values.pop("dataset", None) or "ml-100k"
    source = str(flags.dataset or values.get("data_file") or dataset_name)
    model_name = str(values.pop("model", None) or "RGCF")
    if model_name != "RGCF" and flags.mode != "train":
        if "model" in typed_settings:
            raise SettingsError("--model is for --mode=train; --mode=compare takes --baselines.")
        log.warning("model: %s is not used; --mode=train would train it.", model_name)
        model_name = "RGCF"
    progress = ProgressReporter(values.get("show_progress") is not False, start_time)
    if flags.mode in STUDY_MODES:
        run_study_mode(flags, values, progress)
        return False

    model_names = [model_name] * (model_name != "RGCF")
    if flags.mode == "compare":
        model_names = list_baseline_names(flags.baselines, values)
    values = validate_keys(
        values, model_names, file_keys=file_values.keys() - typed_settings.keys()
    )
    defaults: Record = {"checkpoint_dir": "saved", "show_progress": True}
    if flags.mode in ("search", "proxy"):
        defaults["space"] = "gnn" if flags.strategy == "regnas" else "paper"
    settings = parse_settings(defaults | values)

    if flags.mode == "features":
        print(json.dumps(modes.compute_dataset_features(source, settings), indent=1))
    elif flags.mode == "suggest":
        for rank, config in enumerate(modes.suggest_configs(source, settings), 1):
            print(f"{rank}. {config}")
    elif flags.mode == "proxy":
        plan = SamplingPlan(flags.trials or 40, flags.fidelity or "short", flags.cut)
        design = flags.target or ["rm"], flags.repeats or 3, plan
        print(
            format_table(build_proxy_table(modes.study_proxy(source, settings, progress, *design)))
        )
    elif model_name != "RGCF":
        trial = modes.train_baseline(source, settings, progress, model_name)
        print(format_table(build_valid_test_table(trial.valid, trial.test)))
    else:
        result = _run_pipeline_mode(flags, source, settings, progress, model_names)
        print(format_summary(result, _get_program_name()))
        return result.interrupted
    return False


def _run_pipeline_mode(
    flags: argparse.Namespace,
    source: str,
    settings: Settings,
    progress: ProgressReporter,
    baseline_names: list[str],
) -> Result:
    match flags.mode:
        case "train":
            return modes.train_model(source, settings, progress)
        case "search":
            strategy = flags.strategy or "random"
            return modes.search_from_scratch(source, settings, progress, strategy, flags.trials)
        case "compare":
            return modes.compare_models(
                source,
                settings,
                progress,
                baseline_names,
                flags.seeds or 1,
                bool(flags.tune_baselines),
            )
    return modes.retrieve_model(source, settings, progress)


def _get_program_name() -> str:
    """How the user started this program, for the next command to type."""
    is_script = sys.argv[0].endswith("rgcf.py")
    return f"python {shlex.quote(sys.argv[0])}" if is_script else "recbole-rgcf"
