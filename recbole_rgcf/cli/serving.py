"""The modes that use a saved model. They import neither RecBole nor the tuner."""

import argparse
import logging
from collections.abc import Iterable
from pathlib import Path

lazy import pandas as pd

from recbole_rgcf.cli.flags import FLAGS, require_flags
from recbole_rgcf.config import InputSettings, parse_section
from recbole_rgcf.errors import SettingsError, StorageError, format_suggestion
from recbole_rgcf.runtime import limit_threads, retain_freed_memory
from recbole_rgcf.serving.recommender import Recommender, get_model_path, load
from recbole_rgcf.storage.run_directory import IDENTITY_FILE, MODEL_FILE, RUN_FILES
lazy from recbole_rgcf.data.readers.reading import read_ids, read_pairs
lazy from recbole_rgcf.serving.export import write_tables
lazy from recbole_rgcf.serving.http.server import run_server

log = logging.getLogger(__name__)

_ID_TABLE_KEYS = (
    "USER_ID_FIELD",
    "ITEM_ID_FIELD",
    "encoding",
    "field_separator",
    "columns",
    "input_format",
)
_TABLE_FLAGS = ("pairs", "users_file", "allowed", "excluded")
_REQUIRED_FLAGS = {"predict": ("pairs",), "update": ("dataset", "output")}
_DEFAULT_COUNT = 10
_DEFAULT_HOST = "127.0.0.1"
_DEFAULT_PORT = 8000


def run_serving_mode(flags: argparse.Namespace, typed_settings: dict[str, str]) -> None:
    """Run `flags.mode`; `typed_settings` say how to read its input tables."""
    keys_by_mode = {
        "update": [*InputSettings.get_keys(), "item_features", "user_features"],
        "serve": [],
    }
    accepted_keys = keys_by_mode.get(flags.mode, _ID_TABLE_KEYS)
    for key in typed_settings.keys() - set(accepted_keys):
        hint = format_suggestion(key, [*FLAGS, *accepted_keys])
        raise SettingsError(f"--mode={flags.mode} takes no --{key}.{hint}")
    require_flags(flags, "saved", *_REQUIRED_FLAGS.get(flags.mode, ()))
    model_path = get_model_path(flags.saved)
    if flags.mode == "serve":
        host = _DEFAULT_HOST if flags.host is None else flags.host
        port = _DEFAULT_PORT if flags.port is None else flags.port
        run_server(model_path, host, port, flags.workers or 1, flags.threads or 1)
        return
    with limit_threads(flags.threads, is_adaptive=not flags.threads), retain_freed_memory():
        if flags.mode == "update":
            _update_model(model_path, flags.dataset, flags.output, typed_settings)
            return
        model = load(model_path)
        parts = _compute_answers(model, flags, parse_section(InputSettings, typed_settings))
        if flags.titles:
            column = "similar_item_id" if flags.mode == "similar" else "item_id"
            parts = (part.assign(title=model.get_titles(part[column])) for part in parts)
        input_paths = [model_path, *(model_path.with_name(n) for n in (*RUN_FILES, IDENTITY_FILE))]
        input_paths += filter(None, (getattr(flags, name) for name in _TABLE_FLAGS))
        write_tables(parts, flags.output, input_paths)


def _compute_answers(
    model: Recommender, flags: argparse.Namespace, settings: InputSettings
) -> Iterable[pd.DataFrame]:
    if flags.mode == "predict":
        pairs = read_pairs(flags.pairs, settings)
        predictions = model.predict(pairs["user_id"].tolist(), pairs["item_id"].tolist())
        return [pairs.assign(prediction=predictions)]
    count = flags.count or _DEFAULT_COUNT
    filters = {
        name: read_ids(path, "item_id", settings)
        for name in ("allowed", "excluded")
        if (path := getattr(flags, name))
    }
    if flags.mode == "similar":
        return model.stream_similar_items(flags.items, count, **filters)
    if sum(value is not None for value in (flags.users, flags.users_file, flags.history)) > 1:
        raise SettingsError("Give only one of --users, --users_file and --history.")
    explain = bool(flags.explain)
    if flags.history is not None:
        if flags.workers or flags.scheduler:
            raise SettingsError(
                "--workers and --scheduler share users, and --history has only one."
            )
        times = flags.history_times
        return [
            model.recommend_for_items(flags.history, count, times=times, explain=explain, **filters)
        ]
    if flags.history_times is not None:
        raise SettingsError("--history_times needs --history.")
    users = read_ids(flags.users_file, "user_id", settings) if flags.users_file else flags.users
    return model.stream(
        users,
        count,
        explain=explain,
        workers=flags.workers or 1,
        scheduler=flags.scheduler,
        threads=flags.threads,
        **filters,
    )


def _update_model(
    model_path: Path, source: str, output_directory: Path, typed_settings: dict[str, str]
) -> None:
    output_path = output_directory / MODEL_FILE
    if output_directory.exists() and not output_directory.is_dir():
        raise StorageError(f"--output={output_directory} must be a directory.")
    if output_path.resolve() == model_path.resolve():
        raise StorageError(
            f"--output={output_directory} holds the model of --saved, which update never changes."
        )
    if (output_directory / IDENTITY_FILE).exists():
        raise StorageError(
            f"--output={output_directory} holds a run, whose files describe its own model."
        )
    model = load(model_path).update(source, **typed_settings)
    model.save(output_directory)
    log.info("Saved %r in %s.", model, output_directory)
