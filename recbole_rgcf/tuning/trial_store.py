"""Finished trials by key, from which a stopped run resumes."""

from dataclasses import replace
from pathlib import Path

from pydantic import BaseModel, ConfigDict, ValidationError

import recbole_rgcf.ensemble.blend  # noqa: F401 - registers the family
from recbole_rgcf.config import Record
from recbole_rgcf.models import MODEL_VERSION
from recbole_rgcf.models.base import ModelConfig
from recbole_rgcf.models.registry import parse_model_config
from recbole_rgcf.storage.journal import append_journal_record, read_journal
from recbole_rgcf.tuning.trial import Job, StopReason, Trial, TrialState, parse_status


class TrialRecord(BaseModel):
    """A trial in journal.jsonl and result.json. The field names are those in the files."""

    model_config = ConfigDict(extra="forbid", defer_build=True)

    key: str
    candidate: Record
    status: str
    valid: dict[str, float]
    test: dict[str, float]
    best_epoch: int
    loss: float | None
    epochs: int
    stopped: StopReason
    curve: list[tuple[int, float]]
    seconds: float
    cpu_seconds: float
    scoring_seconds: float
    training_seconds: float
    megabytes: float
    finished_at: float
    model_version: int

    def to_trial(self, model_config: ModelConfig) -> Trial:
        return Trial(
            self.key,
            model_config,
            *parse_status(self.status),
            valid=self.valid,
            test=self.test,
            best_epoch=self.best_epoch,
            loss=self.loss,
            epoch_count=self.epochs,
            stop_reason=self.stopped,
            curve=self.curve,
            seconds=self.seconds,
            cpu_seconds=self.cpu_seconds,
            scoring_seconds=self.scoring_seconds,
            training_seconds=self.training_seconds,
            megabytes=self.megabytes,
            finished_at=self.finished_at,
        )


def encode_trial(trial: Trial) -> Record:
    """Return `trial` in JSON's types, without its model."""
    record = TrialRecord(
        key=trial.key,
        candidate=trial.model_config.to_settings(),
        status=trial.status,
        valid=trial.valid,
        test=trial.test,
        best_epoch=trial.best_epoch,
        loss=trial.loss,
        epochs=trial.epoch_count,
        stopped=trial.stop_reason,
        curve=trial.curve,
        seconds=trial.seconds,
        cpu_seconds=trial.cpu_seconds,
        scoring_seconds=trial.scoring_seconds,
        training_seconds=trial.training_seconds,
        megabytes=trial.megabytes,
        finished_at=trial.finished_at,
        model_version=MODEL_VERSION,
    )
    return record.model_dump(mode="json")


class TrialStore:
    """Keeps trials, without their models, in memory only."""

    def __init__(self) -> None:
        self.trials: dict[str, Trial] = {}

    def find_trial(self, job: Job) -> Trial | None:
        """Return the stored trial of `job`, if there is one."""
        return self.trials.get(job.key)

    def list_trials(self) -> list[Trial]:
        """Return the stored trials, oldest first."""
        return list(self.trials.values())

    def add_trial(self, job: Job, trial: Trial) -> None:
        """Store `trial`, the result of `job`."""
        self.trials[trial.key] = replace(trial, scorer=None)


class Journal(TrialStore):
    """Also appends each trial to a file. Trials of another `MODEL_VERSION` run again."""

    def __init__(self, path: Path, metric_key: str) -> None:
        """
        Args:
            path: The file, which need not exist.
            metric_key: The metric that every complete trial must have.

        Raises:
            StorageError: A line is damaged.
        """
        super().__init__()
        self.path = path

        def parse_record(values: Record) -> TrialRecord:
            try:
                record = TrialRecord.model_validate(values)
            except ValidationError as error:
                problem = error.errors()[0]
                raise ValueError(f"{problem['loc'][0]}: {problem['msg']}") from error
            state, _ = parse_status(record.status)
            if state is TrialState.COMPLETE and metric_key not in record.valid:
                raise ValueError(f"valid has no {metric_key}")
            return record

        records = read_journal(path, parse_record)
        self._records = {r.key: r for r in records if r.model_version == MODEL_VERSION}

    def find_trial(self, job: Job) -> Trial | None:
        record = self._records.get(job.key)
        return record.to_trial(job.model_config) if record else super().find_trial(job)

    def list_trials(self) -> list[Trial]:
        records = self._records.values()
        return [
            r.to_trial(parse_model_config(r.candidate)) for r in records
        ] + super().list_trials()

    def add_trial(self, job: Job, trial: Trial) -> None:
        super().add_trial(job, trial)
        append_journal_record(self.path, encode_trial(trial))
