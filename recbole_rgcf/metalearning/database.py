"""The meta-database, as a table to learn from and as a store of trials to append to."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from recbole_rgcf.config import TASKS, Record, Task
from recbole_rgcf.data.interactions import Split
from recbole_rgcf.errors import StorageError, validate_choice
from recbole_rgcf.evaluation.objective import Objective
from recbole_rgcf.metalearning.database_file import (
    COLUMNS,
    GROUP_COLUMNS,
    HEADER,
    Row,
    format_rows,
    parse_config_cell,
    read_rows,
    read_usable_rows,
)
from recbole_rgcf.metalearning.meta_features import (
    META_FEATURE_NAMES,
    TEMPORAL_META_FEATURE_NAMES,
    compute_all_meta_features,
)
from recbole_rgcf.models import MODEL_VERSION
from recbole_rgcf.models.gnn.config import get_space_name
from recbole_rgcf.runtime import write_text_atomically
from recbole_rgcf.storage.journal import append_text, truncate_incomplete_line
from recbole_rgcf.storage.migrations import Format, get_format_version
from recbole_rgcf.tuning.trial import Job, Trial, TrialState, parse_status
from recbole_rgcf.tuning.trial_store import TrialStore

_META_FEATURE_COLUMNS = [*META_FEATURE_NAMES, *TEMPORAL_META_FEATURE_NAMES]
_REQUIRED_NUMBER_COLUMNS = [
    *("valid", "test", "best_epoch", "seconds", "megabytes", "rows", "seed"),
    *META_FEATURE_NAMES,
]
_DECIMAL_COUNT = 6


def read_databases(paths: Sequence[Path], task: Task) -> pd.DataFrame:
    """Return the complete trials of `task` and of this model version, sorted by group.

    The columns are the file's, with NaN for a blank meta-feature, and `config`: the ModelConfig
    in `candidate`.

    Raises:
        StorageError: A file is missing or cannot be read.
    """
    trials = pd.DataFrame(read_usable_rows(paths, task), columns=COLUMNS)
    for column in (*_REQUIRED_NUMBER_COLUMNS, *TEMPORAL_META_FEATURE_NAMES):
        numbers = pd.to_numeric(trials[column], errors="coerce")
        is_omitted = (trials[column] == "") & (column in TEMPORAL_META_FEATURE_NAMES)
        for cell in trials.loc[numbers.isna() & ~is_omitted, column]:
            raise StorageError(f"A database has {column}='{cell}', which is not a number.")
        trials[column] = numbers
    trials["config"] = [parse_config_cell(text) for text in trials["candidate"]]
    return trials.sort_values([*GROUP_COLUMNS, "key"], ignore_index=True)


def list_groups(trials: pd.DataFrame) -> list[pd.DataFrame]:
    """Divide `trials` into the groups within which scores are comparable."""
    return [group for _, group in trials.groupby(list(GROUP_COLUMNS))]


def get_group_meta_features(group: pd.DataFrame) -> dict[str, float]:
    """Return the meta-features that the trials of one group share, without the blank ones."""
    values = group.iloc[0].reindex(_META_FEATURE_COLUMNS).dropna()
    return {name: float(value) for name, value in values.items()}


def get_signed_scores(trials: pd.DataFrame, column: str) -> np.ndarray:
    """Return the "valid" or "test" `column`, negated for rating so that higher is better."""
    return np.asarray(np.where(trials["task"] == "rating", -1, 1) * trials[column].to_numpy())


@dataclass(frozen=True)
class SplitLabels:
    """How a split was made, as its rows state it.

    Attributes:
        dataset: The dataset's name.
        cut: The subsample's size, and the seed.
        fidelity: "short" or "full".
        is_repeatable: The `repeatable` setting.
        target_events: The `target_event` setting.
    """

    dataset: str
    cut: str
    fidelity: str
    is_repeatable: bool = False
    target_events: Sequence[str] = ()


def _escape_formula(text: str) -> str:
    """A spreadsheet would evaluate a cell that starts with one of these characters."""
    return text.lstrip("=+-@")


class Database(TrialStore):
    """Appends each trial to a file. Trials of another `MODEL_VERSION` run again.

    A file of an older format is rewritten in the current one before its first new row.
    """

    def __init__(self, path: Path) -> None:
        """
        Args:
            path: The file, which need not exist.

        Raises:
            StorageError: The file is not a meta-database, or has a newer format.
        """
        super().__init__()
        self.path = path
        self._cells_by_digest: dict[str, Record] = {}
        content = path.read_bytes() if path.is_file() else b""
        self._has_current_header = content.startswith(HEADER.encode())
        self._stored_rows = [] if HEADER.encode().startswith(content) else read_rows(path)
        for row in self._stored_rows:
            if row["model_version"] == str(MODEL_VERSION):
                self.trials[row["key"]] = self._parse_trial(row)
        if content:
            truncate_incomplete_line(path)

    def _parse_trial(self, row: Row) -> Trial:
        config = parse_config_cell(row["candidate"])
        try:
            state, cause = parse_status(row["status"])
            metric_key = Objective.create_default(validate_choice("task", row["task"], TASKS)).key
            valid = {metric_key: float(row["valid"])} if state is TrialState.COMPLETE else {}
        except ValueError as error:
            raise StorageError(f"{self.path}, key {row['key']}, cannot be read: {error}") from error
        return Trial(row["key"], config, state, cause, valid)

    def register_split(self, split: Split, labels: SplitLabels) -> None:
        """Set the cells that the rows of `split` share. Call it before adding their trials."""
        meta_features = compute_all_meta_features(split.train)
        cells: Record = {
            "dataset": _escape_formula(labels.dataset),
            "cut": labels.cut,
            "fidelity": labels.fidelity,
            "split": split.name,
            "repeatable": str(labels.is_repeatable).lower(),
            "target_event": _escape_formula(",".join(sorted(labels.target_events))),
            "task": split.task,
            "rows": len(split.train),
            **{name: round(value, _DECIMAL_COUNT) for name, value in meta_features.items()},
        }
        self._cells_by_digest.setdefault(split.digest, cells)

    def add_trial(self, job: Job, trial: Trial) -> None:
        super().add_trial(job, trial)
        config = trial.model_config
        row = self._cells_by_digest[job.split.digest] | {
            "space": get_space_name(config),
            "family": config.family,
            "status": " ".join(trial.status.split()),
            "best_epoch": trial.best_epoch,
            "seconds": round(trial.cpu_seconds, 2),
            "megabytes": round(trial.megabytes),
            "candidate": json.dumps(config.to_settings(), separators=(",", ":")),
            "seed": job.trial_config.seed,
            "key": trial.key,
            "model_version": MODEL_VERSION,
            "format_version": get_format_version(Format.DATABASE),
        }
        if trial.is_complete:
            metric_key = job.trial_config.objective.key
            row["valid"] = round(trial.valid[metric_key], _DECIMAL_COUNT)
            row["test"] = round(trial.test[metric_key], _DECIMAL_COUNT)
        if not self._has_current_header:
            write_text_atomically(self.path, HEADER + format_rows(self._stored_rows))
            self._has_current_header = True
        append_text(self.path, format_rows([row]))
