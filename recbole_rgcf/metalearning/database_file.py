"""A meta-database's file: CSV with one trial a row, read and written as text cells."""

import csv
import io
import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from recbole_rgcf.config import Record, Task
from recbole_rgcf.errors import StorageError
from recbole_rgcf.metalearning.meta_features import META_FEATURE_NAMES, TEMPORAL_META_FEATURE_NAMES
from recbole_rgcf.metalearning.meta_ranker import SHIPPED_DIRECTORY
from recbole_rgcf.models import MODEL_VERSION
from recbole_rgcf.models.base import ModelConfig
from recbole_rgcf.models.registry import parse_model_config
from recbole_rgcf.storage.journal import read_complete_lines
from recbole_rgcf.storage.migrations import Format, get_format_version, migrate_record
from recbole_rgcf.tuning.trial import TrialState

type Row = dict[str, str]

LABEL_COLUMNS = ("dataset", "cut", "fidelity", "split", "repeatable", "target_event")
GROUP_COLUMNS = (*LABEL_COLUMNS, "rows", *META_FEATURE_NAMES)
"""Scores are comparable only between rows that share these. The numbers separate different data
that has one name."""
COLUMNS = (
    *LABEL_COLUMNS,
    *("task", "space", "family", "status", "valid", "test", "best_epoch", "seconds", "megabytes"),
    *("rows", *META_FEATURE_NAMES, *TEMPORAL_META_FEATURE_NAMES),
    *("candidate", "seed", "key", "model_version", "format_version"),
)
HEADER = ",".join(COLUMNS) + "\n"
TEMPORAL_NAME = "temporal"
"""The name of the shipped database and meta-ranker for ranking under a split by time."""


def get_shipped_database_path(name: str) -> Path:
    """`name` is a task, or `TEMPORAL_NAME`."""
    return SHIPPED_DIRECTORY / f"{name}.csv"


def read_rows(path: Path) -> list[Row]:
    """Return the file's complete rows, migrated to the current format version.

    Raises:
        StorageError: The file is missing, is not a meta-database, or has a newer version.
    """
    if not path.is_file():
        raise StorageError(f"The database {path} does not exist.")
    try:
        lines = csv.reader(io.StringIO(read_complete_lines(path).decode("utf-8-sig"), newline=""))
        header = next(lines, [])
        if "format_version" not in header:
            raise ValueError("it has no format_version column")
        return [_migrate_row(dict(zip(header, row, strict=True)), path) for row in lines if row]
    except StorageError:
        raise
    except (ValueError, KeyError, csv.Error) as error:
        raise StorageError(f"{path} is not a meta-database: {error}.") from error


def _migrate_row(record: Record, path: Path) -> Row:
    version = int(str(record["format_version"]))
    record = migrate_record(Format.DATABASE, version, record, str(path))
    record["format_version"] = get_format_version(Format.DATABASE)
    if len(record) != len(COLUMNS):
        raise ValueError("its columns differ")
    return {column: str(record[column]) for column in COLUMNS}


def read_usable_rows(paths: Sequence[Path], task: Task) -> list[Row]:
    """Return the complete trials of `task` and of this model version, each key once."""
    expected = task, TrialState.COMPLETE, str(MODEL_VERSION)
    rows_by_key: dict[str, Row] = {}
    for path in paths:
        for row in read_rows(path):
            if (row["task"], row["status"], row["model_version"]) == expected:
                rows_by_key.setdefault(row["key"], row)
    return list(rows_by_key.values())


def format_rows(rows: Iterable[Mapping[str, object]]) -> str:
    """Return `rows` as CSV lines without a header. A missing cell is blank."""
    buffer = io.StringIO()
    csv.DictWriter(buffer, COLUMNS, lineterminator="\n").writerows(rows)
    return buffer.getvalue()


def parse_config_cell(text: str) -> ModelConfig:
    """Return the config in a `candidate` cell.

    Raises:
        StorageError: The cell is not a known family's settings as JSON.
    """
    try:
        return parse_model_config(json.loads(text))
    except (ValueError, AttributeError) as error:
        raise StorageError(f"A database has a candidate that cannot be read: {error}") from error
