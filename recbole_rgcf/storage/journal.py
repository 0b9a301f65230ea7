"""Append-only files of lines, which survive a crash in the middle of a write."""

import json
import logging
import os
from collections.abc import Callable
from pathlib import Path

from recbole_rgcf.config import Record
from recbole_rgcf.errors import StorageError
from recbole_rgcf.storage.migrations import Format, get_format_version, migrate_record

log = logging.getLogger(__name__)


def read_complete_lines(path: Path) -> bytes:
    """Return the file's content, without a last line that lacks its newline."""
    content = path.read_bytes()
    return content[: content.rfind(b"\n") + 1]


def truncate_incomplete_line(path: Path) -> None:
    """Remove a last line that a crash left incomplete, so that appending can continue."""
    if (size := len(read_complete_lines(path))) < path.stat().st_size:
        log.warning("The last line of %s is incomplete; its trial runs again.", path)
        os.truncate(path, size)


def append_text(path: Path, text: str) -> None:
    """Append `text`, and return once it is on the disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        file.write(text.encode())
        file.flush()
        os.fsync(file.fileno())


def append_journal_record(path: Path, record: Record) -> None:
    """Append `record` as one JSON line of the current format version."""
    version: Record = {"format_version": get_format_version(Format.JOURNAL)}
    append_text(path, json.dumps(version | record) + "\n")


def read_journal[T](path: Path, parse_record: Callable[[Record], T]) -> list[T]:
    """Return `parse_record` of each migrated record; a missing file has none.

    Raises:
        StorageError: A line cannot be read, or `parse_record` raises ValueError.
    """
    if not path.is_file():
        return []
    results = []
    for line_number, line in enumerate(read_complete_lines(path).splitlines(), 1):
        try:
            record = json.loads(line)
            version = record.pop("format_version")
            results.append(parse_record(migrate_record(Format.JOURNAL, version, record, "it")))
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            cause = " ".join(str(error).split())
            raise StorageError(f"{path}, line {line_number}, cannot be read: {cause}") from error
    truncate_incomplete_line(path)
    return results
