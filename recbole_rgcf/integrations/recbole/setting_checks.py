"""Find the values of RecBole's settings that we cannot apply, and that change a run's meaning.

Each function returns one sentence for each problem, which names the key to change.
"""

import re
from collections.abc import Iterator, Mapping

from recbole_rgcf.config import Task
from recbole_rgcf.errors import SettingsError

_UNSUPPORTED_TRAINING_KEYS = ("clip_grad_norm", "enable_amp", "enable_scaler", "transform")


def _get_mapping(values: Mapping[str, object], key: str) -> Mapping[str, object]:
    value = values.get(key)
    return value if isinstance(value, Mapping) else {}


def _list_strings(value: object) -> list[str]:
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [str(element) for element in value]
    return [] if value is None else [str(value)]


def _list_eval_modes(values: Mapping[str, object]) -> list[str]:
    return _list_strings(_get_mapping(values, "eval_args").get("mode"))


def _iterate_training_problems(values: Mapping[str, object], task: Task) -> Iterator[str]:
    keys = [key for key in _UNSUPPORTED_TRAINING_KEYS if values.get(key)]
    if str(values.get("learner") or "adam").lower() != "adam":
        keys.append("learner")
    for key in keys:
        yield f"Remove {key}={values[key]}: training uses plain Adam in float32."
    sampling = _get_mapping(values, "train_neg_sample_args")
    if task == "ranking" and (
        sampling.get("distribution") == "popularity"
        or sampling.get("dynamic")
        or sampling.get("sample_num", 1) not in (1, "none")
    ):
        yield f"Remove train_neg_sample_args={sampling}: BPR samples one uniform negative item."


def _iterate_rating_problems(values: Mapping[str, object]) -> Iterator[str]:
    rating_field = values.get("RATING_FIELD") or "rating"
    sampling = _get_mapping(values, "train_neg_sample_args")
    is_present_by_cause = {
        "threshold turns the ratings into 0 and 1": values.get("threshold"),
        "normalize_all rescales the ratings": values.get("normalize_all"),
        "normalize_field rescales the ratings": (
            rating_field in _list_strings(values.get("normalize_field"))
        ),
        "numerical_features recodes the ratings": (
            rating_field in _list_strings(values.get("numerical_features"))
        ),
        "LABEL_FIELD is not the rating": values.get("LABEL_FIELD") not in (None, rating_field),
        "train_neg_sample_args adds unrated pairs": (
            sampling and str(sampling.get("distribution", "uniform")).lower() != "none"
        ),
        "eval_args.mode is not 'labeled'": set(_list_eval_modes(values)) - {"labeled"},
    }
    for cause, is_present in is_present_by_cause.items():
        if is_present:
            yield f"With task=rating, {cause}, so RMSE would be meaningless. Remove it."


def _format_eval_args(eval_setting: str) -> str:
    """Translate RecBole 0.x's notation, such as "TO_LS,full"."""
    order = "TO" if "TO" in eval_setting else "RO"
    split = "LS: valid_and_test" if "LS" in eval_setting else "RS: [0.8, 0.1, 0.1]"
    mode = eval_setting.partition(",")[2].strip() or "full"
    return f"{{order: {order}, split: {{{split}}}, mode: {mode}}}"


def list_problems(values: Mapping[str, object], task: Task) -> list[str]:
    """Return the problems of the user's `values` that apply to every entry point."""
    problems = list(_iterate_training_problems(values, task))
    if task == "rating":
        problems += _iterate_rating_problems(values)
    elif "labeled" in _list_eval_modes(values):
        problems.append("eval_args.mode=labeled needs task=rating. For ranking, set it to full.")
    if values.get("eval_setting") and not (values.get("eval_args") or values.get("split")):
        problems.append(
            f"eval_setting={values['eval_setting']} has no effect since RecBole 1.0. Replace it "
            f"with eval_args: {_format_eval_args(str(values['eval_setting']))}."
        )
    return problems


def list_side_tables(values: Mapping[str, object]) -> list[str]:
    """Return the suffixes, other than "inter", of the files that `load_col` names."""
    return [suffix for suffix in _get_mapping(values, "load_col") if suffix != "inter"]


def _iterate_side_table_problems(values: Mapping[str, object]) -> Iterator[str]:
    columns = _get_mapping(values, "load_col")
    inter_columns = _list_strings(columns.get("inter"))
    for suffix in list_side_tables(values):
        side_columns = _list_strings(columns[suffix])
        for column in _get_mapping(values, "val_interval"):
            if column in side_columns and column not in inter_columns:
                yield (
                    f"val_interval filters on {column} from the .{suffix} file, which only "
                    "run_recbole reads. Filter the interactions beforehand."
                )
    if {"user", "item"} & columns.keys() and values.get("filter_inter_by_user_or_item"):
        yield (
            "filter_inter_by_user_or_item=True needs the .user and .item files, which only "
            "run_recbole reads. Set it to False."
        )


def _iterate_sampling_problems(values: Mapping[str, object]) -> Iterator[str]:
    sampled_modes = sorted(set(_list_eval_modes(values)) - {"full", "labeled"})
    for mode in sampled_modes:
        if not re.fullmatch(r"(uni|pop)[1-9]\d{0,4}", mode):
            yield f"eval_args.mode={mode} is not a mode. Set it to full, or as in uni100 or pop100."
    phase_modes = _get_mapping(_get_mapping(values, "eval_args"), "mode")
    valid_mode = phase_modes.get("valid")
    if valid_mode in sampled_modes and valid_mode != phase_modes.get("test", valid_mode):
        yield (
            f"eval_args.mode.valid={valid_mode} works only in run_recbole, since validation ranks "
            "all items here. Set it to full."
        )
    if sampled_modes and values.get("split") == "cold":
        yield "split=cold ranks all held-out items, so set eval_args.mode to full."


def list_standalone_problems(values: Mapping[str, object], task: Task) -> list[str]:
    """Return the further problems of `values` on the command line and in the Python API."""
    problems = list(_iterate_side_table_problems(values))
    if task == "ranking":
        problems += _iterate_sampling_problems(values)
    metric_names = _list_strings(values.get("metrics")) + _list_strings(values.get("valid_metric"))
    if task == "ranking" and "gauc" in map(str.lower, metric_names):
        problems.append("GAUC works only in run_recbole. Remove it from metrics and valid_metric.")
    return problems


def raise_problems(problems: list[str]) -> None:
    """Raise one SettingsError that lists all of `problems`, if there are any."""
    if len(problems) == 1:
        raise SettingsError(problems[0])
    if problems:
        raise SettingsError("\n  - ".join(["Change these settings:", *problems]))
