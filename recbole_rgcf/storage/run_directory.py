"""A run's directory. One that holds a different run, or is in use, is left unchanged."""

import hashlib
import json
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from glob import escape
from pathlib import Path

lazy from filelock import FileLock, Timeout

from recbole_rgcf.config import Record, parse_settings
from recbole_rgcf.errors import RGCFError, StorageError
from recbole_rgcf.runtime import TEMPORARY_PREFIX, write_text_atomically

MODEL_FILE = "model.safetensors"
JOURNAL_FILE = "journal.jsonl"
RESULT_FILE = "result.json"
CONFIG_FILE = "config.yaml"
REPORT_FILE = "report.html"
IDENTITY_FILE = "run.json"
RUN_FILES = (MODEL_FILE, JOURNAL_FILE, RESULT_FILE, CONFIG_FILE, REPORT_FILE)


@contextmanager
def lock_exclusively(lock_path: Path, locked_path: Path) -> Iterator[None]:
    """Hold the lock of `locked_path`. The system frees it when the process dies.

    Raises:
        StorageError: Another process holds it.
    """
    lock_path.parent.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(lock_path).acquire(blocking=False)
    except Timeout as error:
        raise StorageError(f"{locked_path} is in use by another run.") from error
    with lock:
        yield


def _format_identity(identity: Record, unused_keys: Collection[str] = ()) -> str:
    """Return equal text for equal runs, however their settings were written.

    The digests of the rows and ids stand for the settings that read, filter and split.
    """
    values = identity["settings"]
    assert isinstance(values, dict)
    used_values = {key: value for key, value in values.items() if key not in unused_keys}
    settings = parse_settings(used_values).model_dump(
        include={"task", "seed", "metrics", "search", "extra"}, exclude_defaults=True
    )
    return json.dumps(identity | {"settings": settings}, sort_keys=True, default=str)


def _holds_run(directory: Path, identity: Record, unused_keys: Collection[str]) -> bool:
    try:
        stored = json.loads((directory / IDENTITY_FILE).read_bytes())
        return _format_identity(stored, unused_keys) == _format_identity(identity)
    except OSError, ValueError, LookupError, TypeError, RGCFError:
        return False


def find_run_directory(
    parent: Path, name: str, identity: Record, unused_keys: Collection[str] = ()
) -> Path:
    """Return the directory `name`-* in `parent` that holds the run `identity`, or a new one."""
    for directory in sorted(parent.glob(f"{escape(name)}-*")):
        if _holds_run(directory, identity, unused_keys):
            return directory
    return parent / f"{name}-{hashlib.sha256(_format_identity(identity).encode()).hexdigest()[:6]}"


@contextmanager
def lock_run_directory(
    directory: Path, identity: Record, unused_keys: Collection[str] = ()
) -> Iterator[None]:
    """Create or reopen the directory of a run, and hold its lock.

    Args:
        directory: Where the run writes.
        identity: The content of run.json: `rows` and `ids` (digests), `settings` (flat keys), and
            the mode's own arguments.
        unused_keys: Settings without an effect, which a version 1 run.json may hold.

    Raises:
        StorageError: The directory is in use, or holds another run.
    """
    with lock_exclusively(directory / ".lock", directory):
        if not _holds_run(directory, identity, unused_keys):
            if any((directory / name).exists() for name in RUN_FILES):
                raise StorageError(
                    f"{directory} holds a run with other data or settings. Choose another "
                    "--output, or delete that directory."
                )
            text = json.dumps(identity, sort_keys=True, indent=1, default=str)
            write_text_atomically(directory / IDENTITY_FILE, text)
        for leftover in directory.glob(f"{TEMPORARY_PREFIX}*"):
            leftover.unlink()
        yield


def holds_finished_run(directory: Path) -> bool:
    """Return whether `directory` holds the model of a run that reached its end or its refit."""
    try:
        record = json.loads((directory / RESULT_FILE).read_bytes())
        is_finished = record.get("refitted") or not record["interrupted"]
    except OSError, ValueError, LookupError:
        return False
    return bool(is_finished) and (directory / MODEL_FILE).is_file()
