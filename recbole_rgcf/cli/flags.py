"""The flags. Whatever is not listed here is a setting, ours or RecBole's, and passes through."""

import argparse
import csv
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, NoReturn

from recbole_rgcf.errors import SettingsError, validate_choice

MODES_BY_TASK = {
    "train a model": {
        "retrieve": "find, train, test and save a model (the default)",
        "train": "train one model, ours or RecBole's",
        "suggest": "print the retrieved configurations; train nothing",
    },
    "use a saved model": {
        "recommend": "write each user's best items as CSV",
        "predict": "write a prediction for each (user, item) pair as CSV",
        "similar": "write each item's most similar items as CSV",
        "update": "add new events to a saved model, without a search",
        "serve": "answer HTTP requests from a saved model",
    },
    "run an experiment": {
        "compare": "test our model and baselines on one split",
        "search": "search from scratch, without the meta-ranker",
        "proxy": "study how well the ReG-NAS proxy ranks",
        "features": "print the dataset's nine meta-features as JSON",
    },
    "build a meta-ranker": {
        "collect": "add trials to a meta-database",
        "meta-train": "fit a meta-ranker to meta-databases",
        "meta-eval": "measure retrieval on left-out families of datasets",
    },
}
MODES = {mode: text for modes in MODES_BY_TASK.values() for mode, text in modes.items()}
DEFAULT_MODE = "retrieve"
_LIST_MODES = ("recommend", "similar")
SERVING_MODES = (*_LIST_MODES, "predict", "update", "serve")
STUDY_MODES = ("collect", "meta-train", "meta-eval")
RUN_MODES = ("retrieve", "train", "compare", "search", "proxy")
DATA_MODES = (*RUN_MODES, "suggest", "features")


def parse_names(text: str) -> list[str]:
    """Parse a comma-separated list, in which quotes protect a comma."""
    return [name for name in next(csv.reader([text], skipinitialspace=True), []) if name]


def parse_count(text: str) -> int:
    """Parse a whole number of at least 1."""
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"must be a whole number of at least 1, not '{text}'")
    return int(text)


def parse_boolean(text: str) -> bool:
    """Parse true or false, in any letter case."""
    if text.lower() not in ("true", "false"):
        raise argparse.ArgumentTypeError(f"must be true or false, not '{text}'")
    return text.lower() == "true"


class Flag(NamedTuple):
    parse: Callable[[str], object]
    modes: Sequence[str]
    description: str


FLAGS = {
    "dataset": Flag(
        str, (*DATA_MODES, "update"), "a name, a RecBole directory, a table, or - for stdin"
    ),
    "config_files": Flag(str, (*DATA_MODES, "collect"), "yaml files of settings; flags win"),
    "output": Flag(
        Path,
        (*RUN_MODES, *_LIST_MODES, "predict", "update"),
        "a run's directory, or a file for answers",
    ),
    "workers": Flag(
        parse_count,
        (*RUN_MODES, "collect", "meta-eval", "recommend", "serve"),
        "the number of local processes",
    ),
    "scheduler": Flag(str, (*RUN_MODES, "collect", "recommend"), "the address of a Dask scheduler"),
    "threads": Flag(
        parse_count, tuple(MODES), "threads in each process; by default, the free cores"
    ),
    "verbose": Flag(parse_boolean, (*RUN_MODES, "collect"), "print a line for each trial"),
    "saved": Flag(Path, SERVING_MODES, "the directory of a finished run"),
    "users": Flag(parse_names, ["recommend"], "ids, separated by commas; by default all"),
    "users_file": Flag(Path, ["recommend"], "a table of user_id"),
    "history": Flag(parse_names, ["recommend"], "a visitor's items, oldest first"),
    "history_times": Flag(parse_names, ["recommend"], "the time of each item of --history"),
    "items": Flag(parse_names, ["similar"], "ids, separated by commas; by default all"),
    "count": Flag(parse_count, _LIST_MODES, "items in each list (10)"),
    "allowed": Flag(Path, _LIST_MODES, "a table of item_id; only these items are listed"),
    "excluded": Flag(Path, _LIST_MODES, "a table of item_id; these items are never listed"),
    "explain": Flag(parse_boolean, ["recommend"], "true adds the column because"),
    "titles": Flag(parse_boolean, _LIST_MODES, "true adds the item table's column title"),
    "host": Flag(str, ["serve"], "the address (127.0.0.1); any but loopback needs RGCF_API_KEY"),
    "port": Flag(int, ["serve"], "the port (8000); 0 takes a free one"),
    "pairs": Flag(Path, ["predict"], "a table of user_id,item_id"),
    "baselines": Flag(parse_names, ["compare"], "such as BPR,LightGCN; SASRec with --split=last"),
    "seeds": Flag(parse_count, ["compare"], "the number of seeds of each model (1)"),
    "tune_baselines": Flag(parse_boolean, ["compare"], "true gives each baseline our budget"),
    "strategy": Flag(str, ["search", "collect"], "random, rs10; to search: rl, predictor, regnas"),
    "trials": Flag(
        parse_count, ["search", "proxy", "collect"], "the number of trials on each dataset"
    ),
    "target": Flag(parse_names, ["proxy"], "the proxy's targets, of dm, rm, gm, pm, rv and le"),
    "repeats": Flag(parse_count, ["proxy"], "seeds for each configuration (3)"),
    "datasets": Flag(parse_names, ["collect"], "names or files, separated by commas"),
    "fidelity": Flag(
        str, ["collect", "proxy"], "short or full trials; short for the paper's space"
    ),
    "cut": Flag(
        parse_count, ["collect", "proxy"], "subsample to this many rows; 20,000 at short fidelity"
    ),
    "database": Flag(parse_names, STUDY_MODES, "CSV files; 'shipped' is ours"),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise SettingsError(message)


def parse_arguments(arguments: Sequence[str]) -> tuple[argparse.Namespace, dict[str, str]]:
    """Return the flags, and the settings as they were typed.

    With `help` or `version`, the other arguments are not checked, and `mode` may be None.

    Raises:
        SettingsError: An argument is malformed, or a flag is not for the mode.
    """
    parser = _Parser(add_help=False, allow_abbrev=False)
    parser.add_argument("--mode")
    parser.add_argument("-h", "--help", action="store_true")
    parser.add_argument("--version", action="store_true")
    for name, flag in FLAGS.items():
        is_switch = flag.parse is parse_boolean
        nargs, const = ("?", True) if is_switch else (None, None)
        parser.add_argument(f"--{name}", type=flag.parse, nargs=nargs, const=const)
    flags, other_arguments = parser.parse_known_args(arguments)
    if flags.mode is not None:
        validate_choice("--mode", flags.mode, MODES)
    if flags.help or flags.version:
        return flags, {}
    flags.mode = flags.mode or DEFAULT_MODE
    for name, flag in FLAGS.items():
        if getattr(flags, name) is not None and flags.mode not in flag.modes:
            raise SettingsError(
                f"--{name} is for --mode={', '.join(flag.modes)}, not {flags.mode}."
            )

    settings = {}
    words = iter(other_arguments)
    for word in words:
        key, equals_sign, value = word.removeprefix("--").partition("=")
        if not word.startswith("--"):
            raise SettingsError(f"'{word}' is not a flag. Flags look like --dataset={word}.")
        if not equals_sign and (value := next(words, "--")).startswith("--"):
            raise SettingsError(f"--{key} needs a value.")
        settings[key] = value
    return flags, settings


def require_flags(flags: argparse.Namespace, *names: str) -> None:
    """Raise SettingsError if one of the flags `names` was not given."""
    for name in names:
        if not getattr(flags, name):
            raise SettingsError(f"--mode={flags.mode} needs --{name}: {FLAGS[name].description}.")
