"""What the user is told about a split: its description, or why it is too small."""

from collections.abc import Sequence
from datetime import UTC, datetime

import numpy as np
lazy import pandas as pd

from recbole_rgcf.data.events import EventLog
from recbole_rgcf.data.interactions import Split
from recbole_rgcf.data.splitters import SplitPlan, SplitRule
from recbole_rgcf.errors import DataError


def validate_part_sizes(split: Split, plan: SplitPlan, file_names: Sequence[str]) -> None:
    """Raise a `DataError` with advice if a part of `split` is empty."""
    if len(split.train) and len(split.valid) and len(split.test):
        return
    if plan.window_seconds:
        advice = "Each window needs returning users; try another --test_period."
    elif split.whole.is_excluded is not None and split.whole.is_excluded.any():
        advice = "Too few events are of the types in --target_event."
    elif len(file_names) > 1 and not len(split.test):
        advice = f"{file_names[-1]} has no new pair of a user and an item that training knows."
    else:
        advice = "A split per user needs users with 3 rows or more; try --split=global."
    raise DataError(
        "The data is too small to split: training, validation and test get "
        f"{len(split.train)} / {len(split.valid)} / {len(split.test)} rows. {advice}"
    )


def describe_split(
    split: Split, plan: SplitPlan, test_events: EventLog, file_names: Sequence[str]
) -> str:
    """Return one line that says what the test rows of `split` are."""
    if split.name == "files":
        text = f"the rows of {file_names[-1]}"
    elif plan.rule is SplitRule.LEAVE_OUT:
        text = "each user's last event" if plan.is_temporal else "a random row of each user"
    elif plan.rule is SplitRule.LAST_BASKETS:
        text = "each user's events at their last timestamp"
    elif plan.rule is SplitRule.TIME_CUT and test_events.has_instants and len(test_events):
        start = datetime.fromtimestamp(0, UTC) + pd.Timedelta(test_events.required_times.min(), "s")
        text = f"the events from {start:%Y-%m-%d %H:%M} UTC on"
    else:
        is_per_user = plan.groups_by_user and plan.rule is SplitRule.RATIO
        share = f"{plan.ratios[-1] / sum(plan.ratios):.0%}"
        order = "the latest" if plan.is_temporal else "a random"
        text = f"{order} {share} of " + ("each user's rows" if is_per_user else "all rows")
    if plan.rule is SplitRule.TIME_CUT and split.task == "ranking":
        text += ", for returning users and known items"
    user_count = np.count_nonzero(split.test.user_degrees)
    return f"{split.name} split: {text}; {len(split.test):,} pairs of {user_count:,} users"
