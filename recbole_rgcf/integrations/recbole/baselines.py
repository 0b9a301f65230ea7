"""The baselines of a comparison, by the names that users give."""

import json
from collections.abc import Mapping, Sequence

from recbole_rgcf.config import Task, parse_settings
from recbole_rgcf.errors import SettingsError, format_suggestion
from recbole_rgcf.integrations.recbole.property_files import (
    SIDE_TABLE_MODELS,
    list_general_models,
    list_sequential_models,
)
lazy from recbole_rgcf.data.interactions import Split
lazy from recbole_rgcf.integrations.recbole.baseline_models import (
    RecBoleModelConfig,
    RecBoleRatingModelConfig,
)
lazy from recbole_rgcf.integrations.recbole.sequential_models import RecBoleSequentialModelConfig
lazy from recbole_rgcf.models.base import ModelConfig
lazy from recbole_rgcf.models.baselines import BiasesConfig, MeanConfig, PopularityConfig
lazy from recbole_rgcf.models.gnn.config import GnnConfig

DEFAULT_BASELINES: Mapping[Task, tuple[str, ...]] = {
    "ranking": ("Pop", "ItemKNN", "EASE", "BPR", "LightGCN"),
    "rating": ("Mean", "Biases", "MF", "NCF", "LightGCN"),
}

_RATING_NETWORKS = {
    "NCF": "NeuMF",
    "NeuMF": "NeuMF",
    "NGCF": "NGCF",
    "LightGCN": "LightGCN",
    "DGCF": "DGCF",
}
# Our evaluator and executor read these, so they are no part of a baseline or of its trial key.
_OMITTED_KEYS = {
    *("task", "eval_args", "metrics", "topk", "valid_metric", "data_path"),
    *("output", "workers", "scheduler", "threads", "repeatable"),
}


def _list_baselines(task: Task, settings_json: str) -> dict[str, ModelConfig]:
    if task == "ranking":
        return {
            **{
                name: RecBoleModelConfig(model=name, config=settings_json)
                for name in list_general_models()
            },
            **{
                name: RecBoleSequentialModelConfig(model=name, config=settings_json)
                for name in list_sequential_models()
            },
            "Pop": PopularityConfig(),  # RecBole's counts an item once per batch
        }
    return {
        **{
            name: RecBoleRatingModelConfig(model=network, config=settings_json)
            for name, network in _RATING_NETWORKS.items()
        },
        "Mean": MeanConfig(),
        "Biases": BiasesConfig(),
        "MF": GnnConfig(
            loss="mse", n_layers=0, bias=True, weight_decay=1e-4, epochs=200, learning_rate=0.01
        ),
    }


def list_baseline_names(names: Sequence[str] | None, values: Mapping[str, object]) -> list[str]:
    """Return `names`, or the default baselines for the task that the flat `values` imply."""
    task_values = {key: values.get(key) for key in ("task", "metrics")}
    return list(names or DEFAULT_BASELINES[parse_settings(task_values).task])


def create_baseline_config(name: str, task: Task, values: Mapping[str, object]) -> ModelConfig:
    """Return the config of a baseline.

    Args:
        name: The baseline, in any letter case.
        task: The run's task.
        values: The user's flat settings, which reach RecBole's models as they would in RecBole.

    Raises:
        SettingsError: `task` has no baseline of this name.
    """
    model_values = {
        key: value
        for key, value in values.items()
        if key not in _OMITTED_KEYS and value is not None
    }
    baselines = _list_baselines(task, json.dumps(model_values, default=str))
    for known_name, config in baselines.items():
        if known_name.lower() == name.lower():
            return config.to_canonical()
    if task == "ranking" and name.lower() in map(str.lower, SIDE_TABLE_MODELS):
        raise SettingsError(f"{name} reads RecBole's side tables, so it runs only in run_recbole.")
    options = f" For rating there are {', '.join(baselines)}." if task == "rating" else ""
    raise SettingsError(
        f"'{name}' is not a baseline for {task}.{format_suggestion(name, baselines)}{options}"
    )


def validate_baseline(config: ModelConfig, split: Split) -> None:
    """Raise SettingsError, before any model is trained, if `config` cannot train on `split`."""
    if config.needs_time and not split.is_temporal:
        raise SettingsError(
            f"{config.model_group} reads each user's events in order, so it needs --split=last or "
            f"--split=time, not split={split.name}."
        )
    config.get_schedule()  # parses RecBole's settings
