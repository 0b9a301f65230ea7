"""A trial's inputs and its result, and their names in journals and trial keys."""

import hashlib
import json
import math
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from typing import Self

from recbole_rgcf.config import Record, Settings
from recbole_rgcf.data.interactions import Split
from recbole_rgcf.evaluation.evaluator import Evaluator
from recbole_rgcf.evaluation.objective import Metrics, Objective
from recbole_rgcf.evaluation.sampled import NegativeSample, SampledEvaluator
from recbole_rgcf.models.base import ModelConfig, Schedule
from recbole_rgcf.models.scorers import Scorer
from recbole_rgcf.tuning.racing import Validation

MAX_VALID_USER_COUNT = 8000


@dataclass(frozen=True)
class TrialConfig:
    """Everything that determines a trial's result, other than its model config and its data.

    Attributes:
        objective: The metrics.
        seed: Of the training.
        device: Where the trial runs; not part of its key.
        valid_user_count: Validate on a fixed sample of at most this many users.
        validation_count: Validate this many times, in place of the family's schedule.
        eval_step: RecBole's setting: the epochs between validations.
        stopping_step: RecBole's setting: the validations without improvement that are allowed.
        evaluates_test: Whether to score the kept model on the test rows too.
        test_user_count: Test on a fixed sample of at most this many users.
        test_mode: A sampled mode for the test, such as "uni100"; None ranks all items.
    """

    objective: Objective
    seed: int = 2020
    device: str = "cpu"
    valid_user_count: int | None = None
    validation_count: int | None = None
    eval_step: int | None = None
    stopping_step: int | None = None
    evaluates_test: bool = False
    test_user_count: int | None = None
    test_mode: str | None = None

    @classmethod
    def from_settings(cls, settings: Settings, device: str) -> Self:
        return cls(
            Objective.from_settings(settings.metrics),
            settings.seed,
            device,
            valid_user_count=MAX_VALID_USER_COUNT,
            eval_step=settings.search.eval_step,
            stopping_step=settings.search.stopping_step,
            test_mode=settings.split.eval_args.sampled_test_mode,
        )

    def apply_fidelity(self, fidelity: str) -> Self:
        """Return the config of a meta-database's trials at `fidelity`, "short" or "full"."""
        user_count = 500 if fidelity == "short" else 4000
        return replace(
            self,
            valid_user_count=user_count,
            test_user_count=user_count,
            validation_count=5 if fidelity == "short" else None,
            evaluates_test=True,
        )

    def get_schedule(self, model_config: ModelConfig) -> Schedule:
        """Return the family's schedule, with this config's changes."""
        if model_config.stop_after:
            return Schedule(model_config.stop_after, model_config.stop_after)
        schedule = model_config.get_schedule()
        if self.validation_count:
            interval = math.ceil(schedule.epoch_count / self.validation_count)
            schedule = replace(schedule, validation_interval=interval, validates_first_epoch=False)
        if self.stopping_step is not None:
            schedule = replace(schedule, early_stopping_rounds=self.stopping_step + 1)
        return replace(schedule, validation_interval=self.eval_step or schedule.validation_interval)

    def create_valid_evaluator(self, split: Split) -> Evaluator:
        return Evaluator(
            split.valid, split.train, self.objective, self.device, self.valid_user_count
        )

    def create_test_evaluator(self, split: Split, is_refitted: bool = False) -> Evaluator:
        """Return the evaluator of a model fitted to `known` if `is_refitted`, else to `train`."""
        training = split.known if is_refitted else split.train
        if self.test_mode:
            sample = NegativeSample(split, self.test_mode, self.seed)
            return SampledEvaluator(
                sample, training, self.objective, self.device, self.test_user_count
            )
        return Evaluator(
            split.test, training, self.objective, self.device, self.test_user_count, split.known
        )

    def to_key_record(self) -> Record:
        """Return this config's part of a trial key. Any change here invalidates stored trials."""
        objective = self.objective
        metrics: Record = {
            "metrics": objective.metrics,
            "topk": objective.topk,
            "key": objective.key,
        }
        return {
            "objective": metrics
            | ({"tail_ratio": objective.tail_ratio} if objective.tail_ratio else {}),
            "seed": self.seed,
            "threads": 0,
            "device": "",
            "valid_users": self.valid_user_count,
            "validations": self.validation_count,
            "eval_step": self.eval_step,
            "stopping_step": self.stopping_step,
            "test": self.evaluates_test,
            "test_users": self.test_user_count,
        } | ({"test_mode": self.test_mode} if self.test_mode else {})


@dataclass(frozen=True)
class Job:
    """A request for one trial.

    Attributes:
        model_config: What to train.
        split: The data.
        trial_config: How to train and validate.
        timeout_seconds: Stop after the last epoch that lets the trial end within this.
        abort_seconds: Abort the epoch or validation that is still running after this.
        pruning_threshold: Stop once the signed score cannot reach this at its recent rate.
        keeps_scorer: Whether the trial returns its model.
        incumbent: A trial that validates once is pruned if it trails this on a sample of users.
    """

    model_config: ModelConfig
    split: Split
    trial_config: TrialConfig
    timeout_seconds: float = math.inf
    abort_seconds: float = math.inf
    pruning_threshold: float = -math.inf
    keeps_scorer: bool = True
    incumbent: Validation | None = None

    @cached_property
    def key(self) -> str:
        """Identifies the trial in a journal or database, whatever machine it ran on."""
        parts = [
            self.model_config.to_settings(),
            self.split.digest,
            self.trial_config.to_key_record(),
        ]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:20]


class TrialState(StrEnum):
    """The values are those in files. Only a complete trial has scores."""

    COMPLETE = "ok"
    FAILED = "failed"
    ABORTED = "aborted"


class StopReason(StrEnum):
    """Why a complete trial ended before its last epoch. The values are those in files."""

    NONE = ""
    EARLY_STOPPING = "patience"
    PRUNED = "behind"
    TIMEOUT = "budget"

    @property
    def note(self) -> str:
        """The text that users see."""
        return self and f"stopped: {self.name.lower().replace('_', ' ')}"


@dataclass
class Trial:
    """The result of a job.

    Attributes:
        key: The job's key.
        model_config: What was trained.
        state: Whether the trial has scores.
        cause: Why it has none.
        valid: The metrics of the best epoch.
        test: The same on the test rows, if the job asked for them.
        best_epoch: The epoch that validation chose.
        loss: The training loss in that epoch.
        epoch_count: The epochs that ran.
        stop_reason: Why no more did.
        curve: (epoch, the choosing metric) for each validation.
        seconds: Wall time.
        cpu_seconds: CPU time.
        scoring_seconds: The wall time of one validation.
        training_seconds: The wall time to reach the best epoch, without validations.
        megabytes: The process's peak resident memory at a validation.
        finished_at: Seconds from the run's start.
        scorer: The best epoch's model, which journals do not keep.
        validation: The best epoch's, if it has a sample of users; journals do not keep it either.
    """

    key: str
    model_config: ModelConfig
    state: TrialState = TrialState.COMPLETE
    cause: str = ""
    valid: Metrics = field(default_factory=dict)
    test: Metrics = field(default_factory=dict)
    best_epoch: int = 0
    loss: float | None = None
    epoch_count: int = 0
    stop_reason: StopReason = StopReason.NONE
    curve: list[tuple[int, float]] = field(default_factory=list)
    seconds: float = 0.0
    cpu_seconds: float = 0.0
    scoring_seconds: float = 0.0
    training_seconds: float = 0.0
    megabytes: float = 0.0
    finished_at: float = 0.0
    scorer: Scorer | None = field(default=None, repr=False)
    validation: Validation | None = field(default=None, repr=False, compare=False)

    @property
    def is_complete(self) -> bool:
        return self.state is TrialState.COMPLETE

    @property
    def is_aborted(self) -> bool:
        return self.state is TrialState.ABORTED

    @property
    def status(self) -> str:
        """The state and its cause, as files and the terminal show them."""
        return self.state.value if self.is_complete else f"{self.state}: {self.cause}"

    def get_refit_config(self) -> ModelConfig:
        """Return the config that trains to the best epoch without any validation."""
        is_iterative = self.model_config.get_schedule().epoch_count > 1
        return replace(self.model_config, stop_after=self.best_epoch * is_iterative)


def parse_status(status: str) -> tuple[TrialState, str]:
    """The inverse of `Trial.status`: return the state and the cause."""
    state, _, cause = status.partition(": ")
    return TrialState(state), cause
