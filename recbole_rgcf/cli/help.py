"""The text of --help: the modes by task, and one mode's flags and settings by topic."""

from collections.abc import Mapping, Sequence
from textwrap import fill

from recbole_rgcf.cli.flags import DATA_MODES, DEFAULT_MODE, FLAGS, MODES, MODES_BY_TASK, RUN_MODES

_LINE_WIDTH = 80
_DESCRIPTION_COLUMN = 20
_MODEL_MODES = ("retrieve", "train", "compare", "search")
_SPLIT_MODES = (*RUN_MODES, "suggest")
_INTRODUCTION = """\
usage: recbole-rgcf [--mode=MODE] [--key=value ...]

Choose, train and use a recommender for your interactions:

  recbole-rgcf --dataset=events.csv --output=run
  recbole-rgcf --mode=recommend --saved=run --count=10"""
_EPILOG = """\
--mode=MODE --help lists another mode's flags. --version prints the version."""
_PASS_THROUGH_NOTE = "Hyperparameters and RecBole's settings are accepted too, as --key=value."

_SETTINGS: dict[str, tuple[Sequence[str], str]] = {
    "task": ((*DATA_MODES, "collect", "meta-train", "meta-eval"), "ranking (default) or rating"),
    "model": (["train"], "RGCF (default), or one of RecBole's models"),
    "data_path": ((*DATA_MODES, "collect"), "the directory in which a dataset's name is looked up"),
    "columns": (
        (*DATA_MODES, "update", "predict"),
        "the column names of a file without a header",
    ),
    "item_features": ((*_MODEL_MODES, "update"), "a table of item attributes, keyed by id"),
    "user_features": ((*_MODEL_MODES, "update"), "a table of user attributes, keyed by id"),
    "feature_types": (_MODEL_MODES, "corrects inferred types, as in '{zip: category, url: drop}'"),
    "repeatable": (_SPLIT_MODES, "true lets a user's own items be recommended, and count as hits"),
    "target_event": (_SPLIT_MODES, "the event types to predict, such as purchase"),
    "split": (
        (*_SPLIT_MODES, "collect"),
        "time (default for a table with times), last, cold, user or global",
    ),
    "test_period": (_SPLIT_MODES, "the length of the test window and of validation's, such as 30d"),
    "test_file": (_SPLIT_MODES, "your own test rows; --valid_file likewise"),
    "valid_metric": (RUN_MODES, "the metric that chooses; Recall@20, or RMSE for rating"),
    "eval_args.mode": (_MODEL_MODES, "full (default); uni100 or pop100 samples test negatives"),
    "time_budget": (_MODEL_MODES, "wall seconds for the command; by default from the data's size"),
    "top": (("retrieve", "compare", "suggest"), "the exact number of configurations"),
    "space": (
        ("retrieve", "train", "compare", "suggest", "collect"),
        "extended (default), gnn or paper",
    ),
    "screen": (("retrieve", "compare"), "none (default), regnas or early: preselects networks"),
    "ranker": (
        ("retrieve", "train", "compare", "suggest", "collect", "meta-train"),
        "a meta-ranker file to use; meta-train writes it",
    ),
    "seed": ((*_SPLIT_MODES, "collect", "meta-train", "meta-eval"), "2020 by default"),
    "refit": (_MODEL_MODES, "false saves the tested model, without training it on all rows"),
    "sample_users": (_MODEL_MODES, "users whose histories report.html shows (3); 0 shows none"),
}
"""The main settings: the modes in which each takes effect, and its description."""

_TOPICS = {
    "Data": "dataset datasets data_path columns item_features user_features feature_types",
    "Prediction target": "task repeatable target_event",
    "Evaluation": "split test_period test_file valid_metric eval_args.mode",
    "Search": "time_budget top space screen ranker seed",
    "Output": "output refit sample_users verbose",
    "Execution": "config_files workers threads scheduler",
}
"""A name in no topic is specific to its modes, and is listed first."""


def _format_section(title: str, descriptions: Mapping[str, str], prefix: str = "") -> str:
    lines = [f"{title}:"]
    for name, description in descriptions.items():
        label = f"  {prefix}{name} ".ljust(_DESCRIPTION_COLUMN)
        indent = " " * _DESCRIPTION_COLUMN
        lines.append(fill(description, _LINE_WIDTH, initial_indent=label, subsequent_indent=indent))
    return "\n".join(lines)


def _list_flag_sections(mode: str) -> list[str]:
    descriptions = {name: flag.description for name, flag in FLAGS.items() if mode in flag.modes}
    descriptions |= {name: text for name, (modes, text) in _SETTINGS.items() if mode in modes}
    topics = {
        title: {name: descriptions.pop(name) for name in names.split() if name in descriptions}
        for title, names in _TOPICS.items()
    }
    topics = {f"Flags of {mode}": descriptions} | topics
    sections = [_format_section(title, flags, "--") for title, flags in topics.items() if flags]
    return sections + [_PASS_THROUGH_NOTE] * (mode in _SPLIT_MODES)


def format_help(mode: str | None) -> str:
    """Return the flags of `mode`; for None, all modes and then the default mode's flags."""
    if mode:
        usage = f"usage: recbole-rgcf --mode={mode} [--key=value ...]"
        summary = f"{MODES[mode][0].upper()}{MODES[mode][1:]}."
        return "\n\n".join([usage, summary, *_list_flag_sections(mode)])
    tasks = [_format_section(f"Modes to {task}", modes) for task, modes in MODES_BY_TASK.items()]
    heading = f"The flags of --mode={DEFAULT_MODE} follow."
    return "\n\n".join(
        [_INTRODUCTION, *tasks, heading, *_list_flag_sections(DEFAULT_MODE), _EPILOG]
    )
