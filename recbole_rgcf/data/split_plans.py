"""Adapt a `SplitPlan` to the data: to the user's own files, or to too few held-out rows."""

import logging
from dataclasses import replace

import numpy as np

from recbole_rgcf.config import SplitSettings, Task
from recbole_rgcf.data.events import EventLog
from recbole_rgcf.data.interactions import Split
from recbole_rgcf.data.splitters import SplitPlan, SplitRule

log = logging.getLogger(__name__)

_MIN_RETURNING_USER_COUNT = 20
_MAX_EARLY_TEST_SHARE = 0.2  # of a test file's rows, for it to count as later than training


def plan_own_files(
    events: EventLog, file_indices: np.ndarray, plan: SplitPlan, file_count: int
) -> SplitPlan:
    """Validation imitates the test file: later for all users, later for each, or random."""
    training = events[file_indices == 0]
    test = events[file_indices == file_count - 1]
    last_times = np.full(events.user_count, -np.inf)
    np.maximum.at(last_times, training.users, training.required_times)
    if (test.required_times < last_times[test.users]).mean() > _MAX_EARLY_TEST_SHARE:
        log.info("The test file is not later than the training file, so no model uses time.")
        return _plan_random_split(events.rules.task)
    is_per_user = (test.required_times < last_times.max()).mean() > _MAX_EARLY_TEST_SHARE
    if plan.rule is SplitRule.TIME_CUT and is_per_user:
        return replace(plan, rule=SplitRule.LAST_BASKETS)
    return plan


def find_fallback_plan(split: Split, plan: SplitPlan) -> SplitPlan | None:
    """Return the next best plan, if `split` holds out too little to choose a model on."""
    user_count = np.count_nonzero(split.valid.user_degrees)
    is_empty = not (len(split.train) and user_count and len(split.test))
    if plan.rule is SplitRule.TIME_CUT and not plan.window_seconds:
        if is_empty or user_count < _MIN_RETURNING_USER_COUNT:
            log.warning(
                "Too few users return after the time cuts (%d for validation). Each user's last "
                "events are held out instead, as with --split=last.",
                user_count,
            )
            return replace(plan, rule=SplitRule.LAST_BASKETS)
    elif is_empty and plan.rule is SplitRule.LAST_BASKETS:
        return replace(plan, rule=SplitRule.LEAVE_OUT)
    elif is_empty and plan.is_temporal and plan.is_default:
        log.warning("The users have too few events to hold out their last, so the split is random.")
        return _plan_random_split(split.task)
    return None


def _plan_random_split(task: Task) -> SplitPlan:
    return SplitPlan.from_settings(SplitSettings(), task, defaults_to_time=False)
