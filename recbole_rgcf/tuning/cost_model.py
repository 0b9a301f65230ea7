"""Seconds from operation counts. The rates are measured on the run's own device and trials."""

import math
import statistics
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from enum import Enum, auto
from functools import cache
from typing import NamedTuple

import torch

from recbole_rgcf.data.interactions import DataShape
from recbole_rgcf.models.base import CostEstimate, ModelConfig, count_operations
from recbole_rgcf.ops.dense import apply_linear
from recbole_rgcf.ops.sparse import SparseMatrix
from recbole_rgcf.runtime import limit_threads, read_clock, retain_freed_memory
from recbole_rgcf.tuning.trial import Trial, TrialState

_THREAD_SCALING_EXPONENT = 0.6
_MIN_INFORMATIVE_SECONDS = 0.05
_RECENT_MEASUREMENT_COUNT = 3


class CostCorrection(NamedTuple):
    """Factors on a model group's `CostEstimate`, from recorded trials."""

    time: float = 1.0
    memory: float = 1.0


class _Phase(Enum):
    TRAINING = auto()
    FULL_SCORING = auto()
    PRUNED_SCORING = auto()


@cache
def _measure_seconds_per_operation(device: str) -> float:
    """Time a small mix of dense, sparse and elementwise operations, on one thread."""
    row_count, width, degree = 2048, 128, 16
    inputs = torch.ones(row_count, width, device=device)
    entries = torch.arange(row_count * degree + 1, dtype=torch.int32, device=device)
    columns = entries[:-1] * 7919 % row_count
    graph = SparseMatrix(
        entries[::degree].contiguous(), columns, torch.ones_like(columns).float(), row_count
    )
    best_seconds = math.inf
    with limit_threads(1), retain_freed_memory():
        for _ in range(4):
            start_time = read_clock(device)
            apply_linear(graph.matmul(inputs), inputs[:width]).square().sum()
            best_seconds = min(best_seconds, read_clock(device) - start_time)
    size = row_count * width
    return best_seconds / count_operations(
        dense=size * width, sparse=size * degree, elementwise=size
    )


class CostModel:
    """Estimates what a config costs on one dataset and device."""

    def __init__(
        self,
        shape: DataShape,
        device: str,
        thread_count: int,
        usable_megabytes: float,
        corrections: Mapping[str, CostCorrection] | None = None,
    ) -> None:
        """
        Args:
            shape: Of the training rows.
            device: Where trials run.
            thread_count: Of each trial.
            usable_megabytes: The memory for one trial.
            corrections: By model group.
        """
        self.shape = shape
        self.usable_megabytes = usable_megabytes
        self.corrections = corrections or {}
        speedup = thread_count**_THREAD_SCALING_EXPONENT if device == "cpu" else 1
        self.prior_rate = _measure_seconds_per_operation(device) / speedup
        self._rates: dict[_Phase, dict[str, list[float]]] = {p: defaultdict(list) for p in _Phase}

    def estimate_cost(self, config: ModelConfig) -> CostEstimate:
        """Return the family's estimate, with the recorded corrections."""
        cost = config.estimate_cost(self.shape)
        correction = self.corrections.get(config.model_group, CostCorrection())
        return replace(
            cost,
            epoch_operations=cost.epoch_operations * correction.time,
            query_operations=cost.query_operations * correction.time,
            megabytes=cost.megabytes * correction.memory,
        )

    def get_memory_skip_reason(self, config: ModelConfig) -> str:
        """Return why `config` does not fit in memory, or "" if it does."""
        megabytes = self.estimate_cost(config).megabytes
        if megabytes <= self.usable_megabytes:
            return ""
        usable = f"{self.usable_megabytes / 1000:.1f} GB is usable"
        return f"needs about {megabytes / 1000:,.1f} GB, and {usable}"

    def _get_rate(self, config: ModelConfig, phase: _Phase) -> float:
        """Seconds per operation: the group's own recent ones, else all groups' and the prior."""
        by_group = self._rates[phase]
        recent = by_group[config.model_group][-_RECENT_MEASUREMENT_COUNT:]
        pooled = [rate for rates in by_group.values() for rate in rates]
        return statistics.median(recent or [*pooled, self.prior_rate, self.prior_rate])

    def estimate_training_seconds(self, config: ModelConfig, epoch_count: int) -> float:
        operations = epoch_count * self.estimate_cost(config).epoch_operations
        return operations * self._get_rate(config, _Phase.TRAINING)

    def estimate_scoring_seconds(
        self, config: ModelConfig, user_count: int, scores_all_items: bool = False
    ) -> float:
        """Return the seconds for `user_count` top-k lists. A blend sets `scores_all_items`."""
        if self.shape.task == "rating":
            return count_operations(elementwise=100 * self.shape.row_count) * self.prior_rate
        cost = self.estimate_cost(config)
        is_pruned = cost.prunes_items and not scores_all_items
        rate = self._get_rate(config, _Phase.PRUNED_SCORING if is_pruned else _Phase.FULL_SCORING)
        return user_count * cost.query_operations * rate

    def record_trial(self, trial: Trial, valid_user_count: int) -> None:
        """Learn the rates of the trial's model group from its times."""
        cost = self.estimate_cost(trial.model_config)
        scoring_phase = _Phase.PRUNED_SCORING if cost.prunes_items else _Phase.FULL_SCORING
        measurements = [
            (_Phase.TRAINING, trial.training_seconds, cost.epoch_operations * trial.best_epoch),
            (scoring_phase, trial.scoring_seconds, cost.query_operations * valid_user_count),
        ]
        if trial.state is TrialState.ABORTED:  # its first epoch or validation took longer than this
            measurements = [(_Phase.TRAINING, trial.seconds, cost.epoch_operations)]
        for phase, seconds, operations in measurements:
            is_informative = max(seconds, operations * self.prior_rate) > _MIN_INFORMATIVE_SECONDS
            if seconds and operations and is_informative:
                self._rates[phase][trial.model_config.model_group].append(seconds / operations)
