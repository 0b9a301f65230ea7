"""Check the user's keys against ours and RecBole's, without importing RecBole."""

import logging
from collections.abc import Collection, Iterable, Mapping
from difflib import SequenceMatcher

import recbole_rgcf.ensemble.blend  # noqa: F401 - registers the family
from recbole_rgcf.config import SETTING_KEYS, Record, Task, parse_settings
from recbole_rgcf.errors import SettingsError, format_suggestion
from recbole_rgcf.integrations.recbole.property_files import (
    list_general_models,
    list_sequential_models,
    read_property_keys,
)
from recbole_rgcf.integrations.recbole.setting_checks import (
    list_problems,
    list_standalone_problems,
    raise_problems,
)
from recbole_rgcf.models.registry import get_hyperparameter_keys

log = logging.getLogger(__name__)

_FLAG_NAMES = (
    "baselines",
    "config_files",
    "dataset",
    "mode",
    "model",
    "seeds",
    "trials",
    "tune_baselines",
)
_READ_SUFFIXES = ("inter", "item", "user")
_RUN_FILE_KEYS = ("dataset", "model")
_BASELINE_TRAINING_KEYS = ("require_pow", "shuffle", "train_neg_sample_args", "worker")
# A value of these that differs from what we do is an error, so the others are in effect.
_VERIFIED_KEYS = ("enable_amp", "enable_scaler", "learner", "train_neg_sample_args")
_MIN_MISSPELLING_SIMILARITY = 0.85


def _is_misspelling(key: str, known_key: str) -> bool:
    """Stricter than a suggestion: another model's `ssl_weight` is not our `reg_weight`."""
    key = key.lower()
    known_key = known_key.lower()
    if abs(len(key) - len(known_key)) > 1:
        return False
    similarity = SequenceMatcher(None, key, known_key).ratio()
    return similarity >= _MIN_MISSPELLING_SIMILARITY or sorted(key) == sorted(known_key)


def _read_baseline_keys(model_names: Iterable[str]) -> set[str]:
    """Return the keys that RecBole's models of these names read."""
    # NCF is the rating baseline that uses NeuMF's network.
    names = {"neumf" if name.lower() == "ncf" else name.lower() for name in model_names}
    if not names:
        return set()
    sequential_models = [model for model in list_sequential_models() if model.lower() in names]
    models = [model for model in list_general_models() if model.lower() in names]
    models += sequential_models
    keys = {key for model in models for key in read_property_keys(f"model/{model}")}
    if sequential_models:
        keys.add("MAX_ITEM_LIST_LENGTH")
    return keys.union(_BASELINE_TRAINING_KEYS) if models else keys


def _parse_task(values: Mapping[str, object]) -> tuple[Task, list[str]]:
    """Return the task, and the problems of the values that have a type."""
    try:
        return parse_settings(values).task, []
    except SettingsError as error:
        return "rating" if values.get("task") == "rating" else "ranking", [str(error)]


def _read_general_keys() -> set[str]:
    return {*read_property_keys("overall"), *read_property_keys("dataset/sample")}


def list_unused_keys(values: Mapping[str, object]) -> set[str]:
    """Return RecBole's general keys that have no effect on a run with the validated `values`."""
    return _read_general_keys() - {*values, *SETTING_KEYS, *get_hyperparameter_keys()}


def validate_keys(
    values: Mapping[str, object],
    model_names: Iterable[str] = (),
    extra_keys: Collection[str] = (),
    file_keys: Collection[str] = (),
) -> Record:
    """Check flat settings, and log one warning that lists the keys without an effect.

    RecBole's general and dataset keys are accepted from any source. A yaml file may also hold
    keys for other models, but not a misspelling of one of ours.

    Args:
        values: What the user set.
        model_names: The baselines of the run; those of RecBole read their own keys.
        extra_keys: Further keys that the caller reads.
        file_keys: The keys of `values` that came from yaml files.

    Returns:
        `values` without the unused keys, and without the unread tables of `load_col`.

    Raises:
        SettingsError: A key is unknown, or a value cannot take effect. The message lists all.
    """
    own_keys = {*SETTING_KEYS, *get_hyperparameter_keys(), *extra_keys}
    used_keys = own_keys | _read_baseline_keys(model_names) | set(_RUN_FILE_KEYS) & set(file_keys)
    other_keys = [key for key in values if key not in used_keys]
    recbole_keys = _read_general_keys()

    task, problems = _parse_task(values)
    for key in (key for key in other_keys if key not in recbole_keys):
        if key not in file_keys:
            hint = format_suggestion(key, {*used_keys, *recbole_keys, *_FLAG_NAMES} - {key})
            problems.append(f"Unknown setting '{key}'.{hint}")
            continue
        matches = [own_key for own_key in own_keys if _is_misspelling(key, own_key)]
        if matches and key not in read_property_keys("**/*"):
            problems.append(f"Unknown setting '{key}'.{format_suggestion(key, matches, 0)}")
    raise_problems(problems + list_problems(values, task) + list_standalone_problems(values, task))

    result = {key: value for key, value in values.items() if key in used_keys}
    unused = [key for key in other_keys if key not in _VERIFIED_KEYS and values[key] is not None]
    if isinstance(columns := result.get("load_col"), dict):
        unused += [f"load_col.{suffix}" for suffix in columns if suffix not in _READ_SUFFIXES]
        result["load_col"] = {key: columns[key] for key in columns if key in _READ_SUFFIXES}
    if unused:
        log.warning("These settings are not used: %s.", ", ".join(unused))
    return result
