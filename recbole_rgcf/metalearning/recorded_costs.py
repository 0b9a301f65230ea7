"""How far each model group's cost estimate is from the time and memory in the shipped database."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from operator import itemgetter
from statistics import median

import numpy as np

from recbole_rgcf.config import Task
from recbole_rgcf.data.interactions import DataShape
from recbole_rgcf.evaluation.objective import Objective
from recbole_rgcf.metalearning.database_file import (
    GROUP_COLUMNS,
    Row,
    get_shipped_database_path,
    parse_config_cell,
    read_usable_rows,
)
from recbole_rgcf.models.base import ModelConfig
from recbole_rgcf.tuning.cost_model import CostCorrection
from recbole_rgcf.tuning.trial import TrialConfig

_LARGEST_TRIAL_COUNT = 60  # of each family and space, because estimates matter on large data
# Below these, a measurement is mostly overhead.
_MIN_OPERATIONS = 1e10
_MIN_MEGABYTES = 100.0
_MEMORY_QUANTILE = 0.1  # a process retains what earlier trials freed, so low values are accurate


@cache
def load_cost_corrections(task: Task) -> dict[str, CostCorrection]:
    """Return the corrections from the shipped database of `task`, by model group."""
    return compute_cost_corrections(read_usable_rows([get_shipped_database_path(task)], task), task)


def compute_cost_corrections(rows: Sequence[Row], task: Task) -> dict[str, CostCorrection]:
    """Return the corrections from complete trials of `task`, by model group.

    Times are relative to the median group's, so the recording machine's speed cancels.
    """
    get_group = itemgetter(*GROUP_COLUMNS)
    base_megabytes: dict[tuple[str, ...], float] = defaultdict(lambda: math.inf)
    for row in rows:
        group = get_group(row)
        base_megabytes[group] = min(base_megabytes[group], float(row["megabytes"]))
    time_ratios: dict[str, list[float]] = defaultdict(list)
    memory_ratios: dict[str, list[float]] = defaultdict(list)
    for row in _select_largest_trials(rows):
        config = parse_config_cell(row["candidate"])
        operations, megabytes = _estimate_trial_cost(config, row, task)
        if operations > _MIN_OPERATIONS:
            time_ratios[config.model_group].append(float(row["seconds"]) / operations)
        if megabytes > _MIN_MEGABYTES:
            added_megabytes = float(row["megabytes"]) - base_megabytes[get_group(row)]
            memory_ratios[config.model_group].append(added_megabytes / megabytes)
    rates = {name: median(ratios) for name, ratios in time_ratios.items()}
    median_rate = median(rates.values() or [1.0])
    return {
        name: CostCorrection(
            rates.get(name, median_rate) / median_rate,
            max(1.0, float(np.quantile(memory_ratios.get(name, [1.0]), _MEMORY_QUANTILE))),
        )
        for name in time_ratios | memory_ratios
    }


def _select_largest_trials(rows: Sequence[Row]) -> list[Row]:
    rows_by_family: dict[tuple[str, str], list[Row]] = defaultdict(list)
    for row in sorted(rows, key=lambda row: (int(row["rows"]), row["key"])):
        rows_by_family[row["family"], row["space"]].append(row)
    return [row for each in rows_by_family.values() for row in each[-_LARGEST_TRIAL_COUNT:]]


def _estimate_trial_cost(config: ModelConfig, row: Row, task: Task) -> tuple[float, float]:
    """Return the operations and megabytes that `config` estimates for the trial in `row`."""
    row_count = int(row["rows"])
    user_count = round(row_count / float(row["user_degree"]))
    item_count = round(row_count / float(row["item_degree"]))
    cost = config.estimate_cost(DataShape(row_count, user_count, item_count, task))
    trial_config = TrialConfig(Objective.create_default(task)).apply_fidelity(row["fidelity"])
    schedule = trial_config.get_schedule(config)
    extra_epoch_count = (schedule.early_stopping_rounds or math.inf) * schedule.validation_interval
    epoch_count = min(schedule.epoch_count, int(row["best_epoch"]) + extra_epoch_count)
    ranked_count = (task == "ranking") * min(
        user_count, trial_config.valid_user_count or user_count
    )
    operations = cost.count_trial_operations(
        replace(schedule, epoch_count=int(epoch_count)), ranked_count
    )
    return operations + ranked_count * cost.query_operations, cost.megabytes  # with the test
