"""Translate between RecBole's Config and our typed settings."""

from typing import Any

import recbole_rgcf.ensemble.blend  # noqa: F401 - registers the family
from recbole_rgcf.config import PROPERTIES_DIRECTORY, SETTING_KEYS, Record, Settings, parse_settings
from recbole_rgcf.data.splitters import SplitPlan, SplitRule
from recbole_rgcf.integrations.recbole.setting_checks import list_problems, raise_problems
from recbole_rgcf.models.base import ModelConfig
from recbole_rgcf.models.registry import get_hyperparameter_keys
from recbole_rgcf.settings_file import read_settings_file

# RecBole has already selected the device, from a `gpu_id` that may be a tuple.
_DEVICE_KEYS = ("gpu_id", "use_gpu")


def _parse_values(values: Record) -> Settings:
    return parse_settings({key: values[key] for key in values if key not in _DEVICE_KEYS})


def create_split_plan(settings: Settings) -> SplitPlan:
    """Return the split of `settings`. As for RecBole's own models, it is random by default."""
    return SplitPlan.from_settings(settings.split, settings.task, defaults_to_time=False)


def _format_eval_args(plan: SplitPlan) -> Record:
    split: Record = {"TS" if plan.rule is SplitRule.TEST_BOUNDARY else "RS": list(plan.ratios)}
    return {
        "split": {"LS": "valid_and_test"} if plan.rule is SplitRule.LEAVE_OUT else split,
        "group_by": "user" if plan.groups_by_user else "none",
        "order": "TO" if plan.is_temporal else "RO",
    }


def apply_defaults(config: Any) -> None:
    """Put our property files between RecBole's defaults and the user's settings.

    Args:
        config: A Config that has loaded its internal and external values, and not merged them.

    Raises:
        SettingsError: A setting is invalid or cannot take effect.
    """
    user_values = config.external_config_dict
    defaults = config.internal_config_dict
    settings = _parse_values(user_values)
    raise_problems(list_problems(user_values, settings.task))
    for name in ("RGCF", settings.task):
        defaults.update(read_settings_file(PROPERTIES_DIRECTORY / f"{name}.yaml"))
    if settings.task == "rating":
        defaults["LABEL_FIELD"] = settings.data.rating_field or defaults["RATING_FIELD"]
    # These replace the user's values, which may be partial.
    mode = settings.split.eval_args.mode or defaults["eval_args"]["mode"]
    user_values.update(
        task=settings.task,
        eval_args=_format_eval_args(create_split_plan(settings)) | {"mode": mode},
        metrics=list(settings.metrics.metrics),
        topk=list(settings.metrics.topk),
        valid_metric=settings.metrics.valid_metric,
    )


def parse_config(config: Any) -> Settings:
    """Return what the user set, before or after constructing `config`, without RecBole's defaults.

    Raises:
        SettingsError: A value is invalid.
    """
    user_values = config.external_config_dict
    defaults = config.internal_config_dict
    values = {
        key: value
        for key, value in config.final_config_dict.items()
        if key in user_values
        or (key in SETTING_KEYS | get_hyperparameter_keys() and value != defaults.get(key))
    }
    # RecBole appends the dataset's name to the final value.
    return _parse_values(values | {"data_path": (defaults | user_values)["data_path"]})


def store_model_config(config: Any, model_config: ModelConfig) -> None:
    """Write the hyperparameters into `config`, from which a checkpoint's model is rebuilt."""
    config.final_config_dict.update(model_config.to_settings())
    config.external_config_dict.update(model_config.to_settings())
