"""Invalidate RecBole's `save_dataset` and `save_dataloaders` caches when the data changes."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any
lazy import hashlib
lazy from glob import escape
lazy from uuid import uuid4

lazy from recbole.utils import general_arguments, training_arguments

FINGERPRINT_KEY = "data_fingerprint"
_CACHE_KEYS = ("save_dataset", "save_dataloaders", "dataset_save_path", "dataloaders_save_path")


def _list_matching_files(name: str, data_directory: Path) -> Iterator[Path]:
    """Yield every file that a dataset's name or path may stand for, with or without a suffix."""
    path = Path("/dev/stdin" if name == "-" else name).expanduser()
    for prefix in (path, data_directory / path):
        for match in (prefix, *prefix.parent.glob(f"{escape(prefix.name)}.*")):
            if match.is_dir():
                yield from filter(Path.is_file, match.rglob("*", recurse_symlinks=True))
            elif match.exists():
                yield match


def _list_source_files(config: Any, settings: dict[str, Any]) -> set[Path]:
    # Not config["data_path"], to which RecBole appends the dataset's name.
    data_path = (config.internal_config_dict | config.external_config_dict)["data_path"]
    names = [config["dataset"], config["data_path"]]
    for key, value in settings.items():
        if isinstance(value, str | os.PathLike) and (
            str(key).endswith("_file") or os.path.isfile(value)
        ):
            names.append(value)
    return {
        path.resolve()
        for name in filter(None, names)
        for path in _list_matching_files(os.fspath(name), Path(data_path).expanduser())
        if path.suffix != ".pth"  # the caches themselves may be in the data's directory
    }


def _get_file_version(path: Path) -> tuple[int, ...]:
    if not path.is_file():
        return (uuid4().int,)  # a pipe has other content on each read
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def set_data_fingerprint(config: Any) -> None:
    """Store a digest of the data's files and settings, for RecBole to compare with its caches.

    RecBole compares only its own dataset settings. The digest covers every setting except
    RecBole's general and training settings, so a new data setting cannot be omitted.

    Args:
        config: RecBole's Config. Its `data_fingerprint` entry is set.
    """
    if not any(config[key] for key in _CACHE_KEYS):
        config[FINGERPRINT_KEY] = "uncached"
        return
    ignored_keys = {*general_arguments, *training_arguments, "device", FINGERPRINT_KEY}
    keys = sorted(config.final_config_dict.keys() - ignored_keys, key=str)
    settings = {key: config[key] for key in keys}
    paths = sorted(_list_source_files(config, settings))
    description = repr((settings, [(path, _get_file_version(path)) for path in paths]))
    config[FINGERPRINT_KEY] = hashlib.sha256(description.encode()).hexdigest()[:32]
