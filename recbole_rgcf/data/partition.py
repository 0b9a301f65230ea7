"""From filtered events to a `Split`: merge or keep repeats, split the rows, and number the ids.

A random split merges repeated pairs first, since they would leak from training into test. A
temporal one splits first and aggregates each part afterwards.
"""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
lazy import pandas as pd

from recbole_rgcf.config import DataSettings
from recbole_rgcf.data.aggregation import (
    aggregate_events,
    build_pairs,
    create_targets,
    find_pair_rows,
    rank_pairs,
)
from recbole_rgcf.data.events import EventLog
from recbole_rgcf.data.interactions import Interactions, Split
from recbole_rgcf.data.split_messages import describe_split, validate_part_sizes
from recbole_rgcf.data.split_plans import find_fallback_plan, plan_own_files
from recbole_rgcf.data.splitters import PartRows, SplitPlan, SplitRule
from recbole_rgcf.errors import DataError, SettingsError

_MIN_SUBSAMPLE_ITEM_DEGREE = 3
_OWN_FILE_RATIOS = (8.0, 1.0)


@dataclass(frozen=True, eq=False)
class Partition:
    """
    Attributes:
        split: The pairs, whose ids are numbered anew.
        description: What the test rows are.
        source_users: For each user index of `split`, its index in the input.
        source_items: The same for items.
        removed_counts: The input's rows minus the pairs of `split.whole`, by cause.
    """

    split: Split
    description: str
    source_users: np.ndarray
    source_items: np.ndarray
    removed_counts: dict[str, int]


def partition_events(
    events: EventLog,
    plan: SplitPlan,
    settings: DataSettings,
    file_indices: np.ndarray | None = None,
    file_names: Sequence[str] = (),
    max_row_count: int | None = None,
) -> Partition:
    """Split `events`, drawing from torch's global generator.

    Args:
        events: The rows in file order.
        plan: How to split them; with the user's own files, how to find validation rows.
        settings: For `rm_dup_inter`.
        file_indices: Each row's file: training, optionally validation, and test.
        file_names: Those files' names, for messages.
        max_row_count: Take a sample of users that has at most this many rows.

    Raises:
        DataError: A part would be empty.
        SettingsError: `rm_dup_inter` forbids a merge that the split needs.
    """
    if file_indices is not None and plan.is_temporal:
        plan = plan_own_files(events, file_indices, plan, len(file_names))
    while True:
        partition = _apply_plan(events, plan, settings, file_indices, file_names, max_row_count)
        if len(file_names) == 3 or not (fallback := find_fallback_plan(partition.split, plan)):
            validate_part_sizes(partition.split, plan, file_names)
            return partition
        plan = fallback


def _apply_plan(
    events: EventLog,
    plan: SplitPlan,
    settings: DataSettings,
    file_indices: np.ndarray | None,
    file_names: Sequence[str],
    max_row_count: int | None,
) -> Partition:
    has_target_files = file_indices is not None and events.rules.target_types is not None
    if plan.is_temporal or events.rules.is_repeatable or has_target_files:
        if settings.rm_dup_inter:
            rows = _merge_repeats(events, file_indices, settings.rm_dup_inter == "first")[0]
        else:
            rows = np.arange(len(events))
        if plan.is_temporal:
            rows = rows[np.argsort(events.required_times[rows], kind="stable")]
        return _partition_rows(events, rows, plan, file_indices, file_names, max_row_count)
    rows, pairs = _merge_repeats(events, file_indices, settings.rm_dup_inter == "first")
    if settings.forbids_merging and len(rows) < len(events):
        raise SettingsError(
            f"rm_dup_inter=None keeps {len(events) - len(rows):,} repeated (user, item) rows, "
            "which a random split would leak into the test. Use --split=time."
        )
    return _partition_rows(events, rows, plan, file_indices, file_names, max_row_count, pairs)


def _merge_repeats(
    events: EventLog, file_indices: np.ndarray | None, keeps_first: bool
) -> tuple[np.ndarray, Interactions]:
    """Return the row that stands for each pair, in file order, and those pairs."""
    order = np.arange(len(events))
    if file_indices is not None:  # a pair that two files share stays in the earlier one
        first_rows, event_pairs = find_pair_rows(rank_pairs(events), keeps_first=True)
        order = order[file_indices == file_indices[first_rows[event_pairs]]]
    if events.times is not None:
        order = order[np.argsort(events.times[order], kind="stable")]
    ordered = events[order]
    rows, event_pairs = find_pair_rows(rank_pairs(ordered), keeps_first)
    file_order = np.argsort(order[rows])
    return order[rows][file_order], build_pairs(ordered, rows, event_pairs)[file_order]


def _renumber_ids(events: EventLog, order: np.ndarray) -> tuple[EventLog, np.ndarray, np.ndarray]:
    """Number the ids by first appearance in `order`; also return each id's previous index."""
    columns = []
    for indices, count in ((events.users, events.user_count), (events.items, events.item_count)):
        sources = np.concatenate([[0], pd.unique(indices[order])])
        new_indices = np.zeros(count, np.int64)
        new_indices[sources] = np.arange(len(sources))
        columns.append((new_indices[indices], sources))
    (users, source_users), (items, source_items) = columns
    return replace(events, users=users, items=items).trim_id_counts(), source_users, source_items


def _sample_users(events: EventLog, max_row_count: int) -> np.ndarray:
    """Return a row mask: whole users in a seeded order, without the items that are then rare."""
    events = _renumber_ids(events, np.arange(len(events)))[0]
    rng = np.random.default_rng(torch.initial_seed())
    ranks = rng.permutation(events.user_count)[events.users]

    def select_rows(user_count: int) -> np.ndarray:
        is_sampled = ranks < user_count
        degrees = np.bincount(events.items[is_sampled], minlength=events.item_count)
        return np.asarray(is_sampled & (degrees[events.items] >= _MIN_SUBSAMPLE_ITEM_DEGREE))

    counts = range(1, events.user_count + 1)
    return select_rows(
        max(1, bisect_right(counts, max_row_count, key=lambda n: select_rows(n).sum()))
    )


def _partition_rows(
    source: EventLog,
    rows: np.ndarray,
    plan: SplitPlan,
    file_indices: np.ndarray | None,
    file_names: Sequence[str],
    max_row_count: int | None,
    pairs: Interactions | None = None,
) -> Partition:
    """Split the `rows` of `source`. `pairs` are their merged pairs, under a random split."""
    merged_count = len(source) - len(rows)
    subsample_count = 0
    if max_row_count and len(rows) > max_row_count:
        is_sampled = _sample_users(source[rows], max_row_count)
        subsample_count = int((~is_sampled).sum())
        rows = rows[is_sampled]
        pairs = None if pairs is None else pairs[is_sampled]
        file_indices = None
    events = source[rows]
    files = None if file_indices is None else file_indices[rows]
    is_splittable = events.is_target if pairs is None else pairs.is_excluded

    parts = _split_rows(events, plan, files, file_names, is_splittable)
    # The ids of earlier parts come first, so that held-out rows change no model's shape.
    order = np.concatenate(parts) if plan.is_temporal else np.arange(len(events))
    events, source_users, source_items = _renumber_ids(events, order)
    name = plan.name if files is None else "files"
    if pairs is None:
        split = _aggregate_parts(events, parts, plan, name)
    else:
        pairs = replace(pairs, users=events.users, items=events.items)
        sizes = events if files is None else events[np.concatenate(parts[:2])].trim_id_counts()
        train, valid, test = (
            replace(pairs[part], user_count=ids.user_count, item_count=ids.item_count)
            for part, ids in zip(parts, (sizes, sizes, events), strict=True)
        )
        split = Split.from_parts(train, valid, test, name)
    split = replace(split, validates_on_training_file=files is not None and len(file_names) == 2)

    merged_count += len(events) - len(split.whole)
    return Partition(
        split,
        describe_split(split, plan, events[parts[2]], file_names),
        source_users,
        source_items,
        {"merged repeats": merged_count, "subsample": subsample_count},
    )


def _split_rows(
    events: EventLog,
    plan: SplitPlan,
    files: np.ndarray | None,
    file_names: Sequence[str],
    is_target: np.ndarray | None,
) -> PartRows:
    """Split the target rows. The other rows are signal, and never reach a model too early."""
    if files is not None:
        parts = [np.flatnonzero(files == index) for index in range(len(file_names))]
        for name, part in zip(file_names, parts, strict=True):
            if not len(part):
                raise DataError(f"{name} has 0 rows after removing pairs present in earlier files.")
        if len(parts) == 2:
            plan = replace(plan, ratios=_OWN_FILE_RATIOS)
            if plan.rule is SplitRule.TEST_BOUNDARY:
                plan = replace(plan, rule=SplitRule.RATIO)
            is_target = None if is_target is None else is_target[parts[0]]
            parts[:1] = [
                parts[0][n] for n in _split_rows(events[parts[0]], plan, None, (), is_target)
            ]
        return parts
    if is_target is None or is_target.all() or plan.rule is SplitRule.TIME_CUT:
        return plan.split_rows(events)
    target_rows = np.flatnonzero(is_target)
    other_rows = np.flatnonzero(~is_target)
    parts = [target_rows[part] for part in plan.split_rows(events[target_rows])]
    other_parts = np.zeros(len(other_rows), int)
    for index, part in enumerate(parts[1:] if plan.is_temporal else (), 1):
        first_times = np.full(events.user_count, np.inf)
        np.minimum.at(first_times, events.users[part], events.required_times[part])
        others = events[other_rows]
        other_parts[others.required_times >= first_times[others.users]] = index
    return [np.concatenate([part, other_rows[other_parts == n]]) for n, part in enumerate(parts)]


def _aggregate_parts(events: EventLog, parts: PartRows, plan: SplitPlan, name: str) -> Split:
    labels = np.empty(len(events), np.int8)
    for label, part in enumerate(parts):
        labels[part] = label
    ranks = rank_pairs(events)
    train, known, whole = (
        aggregate_events(events[is_included].trim_id_counts(), plan.is_temporal, ranks[is_included])
        for is_included in (labels <= label for label in range(3))
    )
    requires_known_ids = plan.rule is SplitRule.TIME_CUT and events.rules.task == "ranking"
    valid = create_targets(events[labels == 1], train, requires_known_ids)
    valid = replace(valid, user_count=known.user_count, item_count=known.item_count)
    if not plan.is_temporal:  # the tested model is then the one that was fitted to `train`
        train = replace(train, user_count=known.user_count, item_count=known.item_count)
    test = create_targets(events[labels == 2], known, requires_known_ids)
    return Split(train, valid, known, test, whole, name)
