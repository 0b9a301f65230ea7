"""A dataset that is ready for a search: read, filtered, split, and then aggregated."""

import hashlib
import logging
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from recbole_rgcf.config import Settings
from recbole_rgcf.data.aggregation import aggregate_events, create_aggregation_rules
from recbole_rgcf.data.events import EventLog
from recbole_rgcf.data.feature_loading import (
    attach_features,
    include_feature_ids,
    load_feature_tables,
)
from recbole_rgcf.data.interactions import Interactions, Split
from recbole_rgcf.data.loading import LoadedEvents, Role, load_events
from recbole_rgcf.data.new_items import hold_out_items
from recbole_rgcf.data.partition import partition_events
from recbole_rgcf.data.readers.reading import Source
from recbole_rgcf.data.row_counts import RowCounts
from recbole_rgcf.data.sources import locate_sources
from recbole_rgcf.data.splitters import SplitPlan, SplitRule, detect_clock
from recbole_rgcf.errors import DataError, SettingsError
from recbole_rgcf.runtime import use_seed

log = logging.getLogger(__name__)

_NOTABLE_REPEAT_SHARE = 0.1


@dataclass(frozen=True, eq=False)
class FilteredRows:
    """The pairs that a filter removed, whose items their users must still not be offered.

    Attributes:
        user_ids: The users without any kept row; they follow the dataset's `user_ids`.
        users: User indices.
        items: Item indices.
    """

    user_ids: list[str]
    users: np.ndarray
    items: np.ndarray


@dataclass(frozen=True, eq=False)
class Dataset:
    """
    Attributes:
        name: The first file's name up to its first dot; "data" for a frame or a pipe.
        path: That file; None for a frame or a pipe.
        split: The pairs.
        split_description: What the test rows are, in a sentence without its full stop.
        user_ids: The id of each user index; entry 0 is padding.
        item_ids: The id of each item index; entry 0 is padding.
        row_counts: The rows read and removed; `kept` is the number of pairs.
        filtered_rows: See that class.
        is_subsample: Whether `max_row_count` removed rows.
    """

    name: str
    path: Path | None
    split: Split
    split_description: str
    user_ids: list[str]
    item_ids: list[str]
    row_counts: RowCounts
    filtered_rows: FilteredRows
    is_subsample: bool

    @cached_property
    def id_digest(self) -> str:
        return compute_id_digest(self.user_ids, self.item_ids)


def compute_id_digest(user_ids: list[str], item_ids: list[str]) -> str:
    """Return a digest that changes if any id gets another index."""
    return hashlib.sha256(str([user_ids, item_ids]).encode()).hexdigest()[:16]


def load_dataset(source: Source, settings: Settings, max_row_count: int | None = None) -> Dataset:
    """Read, filter, split and aggregate.

    Args:
        source: A frame, a path, "-" for standard input, or a dataset's name.
        settings: The run's settings.
        max_row_count: Split a seeded sample of users that has at most this many rows.

    Raises:
        DataError: The data cannot be read, or is too small to split.
        SettingsError: A setting does not suit the data.
    """
    is_table = locate_sources(source, settings.data).is_table
    plan = SplitPlan.from_settings(settings.split, settings.task, defaults_to_time=is_table)
    loaded = load_planned_events(source, settings, plan)
    dataset = split_loaded_events(loaded, settings, plan, max_row_count)
    dataset = _add_features(dataset, loaded, settings)
    log.info("Test rows of the %s.", dataset.split_description)
    return dataset


def _add_features(dataset: Dataset, loaded: LoadedEvents, settings: Settings) -> Dataset:
    """Attach the feature tables. A rating model gets a row for each id that has only features."""
    ids = {"user": dataset.user_ids, "item": dataset.item_ids}
    read_ids = {"user": loaded.user_ids, "item": loaded.item_ids}
    tables = load_feature_tables(settings.data, dataset.path, ids, read_ids)
    split = attach_features(dataset.split, tables)
    if settings.split.method == "cold":
        if split.name == "files":
            raise SettingsError("split=cold chooses its own test rows, so it takes no test_file.")
        split = hold_out_items(split, settings.seed)
        description = "cold split: every row of a random 10% of the items"
        if settings.task == "ranking":
            description += ", ranking only those items"
        dataset = replace(dataset, split_description=description)
    if tables and settings.task == "rating":
        split = split.map_parts(include_feature_ids)
        ids |= {side: table.ids for side, table in tables.items()}
        filtered = dataset.filtered_rows  # its own users follow the added ones
        added_count = len(ids["user"]) - len(dataset.user_ids)
        users = filtered.users + added_count * (filtered.users >= len(dataset.user_ids))
        dataset = replace(dataset, filtered_rows=replace(filtered, users=users))
    return replace(dataset, split=split, user_ids=ids["user"], item_ids=ids["item"])


def split_loaded_events(
    loaded: LoadedEvents, settings: Settings, plan: SplitPlan, max_row_count: int | None = None
) -> Dataset:
    """The second half of `load_dataset`: split the kept rows of `loaded` by `plan`."""
    events = loaded.events[loaded.is_kept]
    events = replace(events, rules=create_aggregation_rules(settings, events.type_names))
    if plan.is_temporal:
        events, plan = _adapt_plan_to_times(events, plan, settings)
    file_indices = None if loaded.file_indices is None else loaded.file_indices[loaded.is_kept]
    with use_seed(settings.seed):
        partition = partition_events(
            events, plan, settings.data, file_indices, loaded.file_paths, max_row_count
        )
    row_counts = loaded.row_counts
    for cause, count in partition.removed_counts.items():
        row_counts = row_counts.add_removed(cause, count)
    dataset = Dataset(
        loaded.name,
        loaded.path,
        partition.split,
        partition.description,
        np.array(loaded.user_ids, object)[partition.source_users].tolist(),
        np.array(loaded.item_ids, object)[partition.source_items].tolist(),
        row_counts,
        _collect_filtered_rows(loaded, events, partition.source_users, partition.source_items),
        is_subsample=bool(partition.removed_counts.get("subsample")),
    )
    _log_dataset(dataset, suggests_repeats=settings.task == "ranking")
    return dataset


def load_pairs(source: Source, settings: Settings) -> Interactions:
    """Return the distinct pairs of all rows that pass the filters, without a split."""
    loaded = load_events(source, settings.data)
    log.info("%s", loaded.row_counts.format_summary())
    return aggregate_events(loaded.events[loaded.is_kept], is_temporal=False)


def load_planned_events(source: Source, settings: Settings, plan: SplitPlan) -> LoadedEvents:
    """A random split loads only the columns that the task and the settings ask for."""
    is_ranking = settings.task == "ranking"
    target = settings.target
    required = {
        Role.RATING: not is_ranking,
        Role.EVENT: bool(target.target_event or target.event_weights or settings.data.event_field),
        Role.WEIGHT: settings.data.weight_field is not None,
        Role.TIME: plan.is_temporal and plan.name == "time" and not plan.is_default,
    }
    optional = [Role.TIME] if plan.is_temporal or not is_ranking else []
    if plan.is_temporal and is_ranking:
        optional += [Role.RATING, Role.EVENT, Role.WEIGHT]
    required_roles = [role for role, is_required in required.items() if is_required]
    return load_events(
        source, settings.data, required_roles, optional, lenient_time=not plan.is_temporal
    )


def _adapt_plan_to_times(
    events: EventLog, plan: SplitPlan, settings: Settings
) -> tuple[EventLog, SplitPlan]:
    """Handle a temporal `plan` for times that are missing, constant or positions."""
    if events.times is None or not np.ptp(events.times):
        if plan.is_default:
            return events, SplitPlan.from_settings(settings.split, settings.task, False)
        log.info("No times distinguish the rows, so the file's order is taken as time.")
        events = replace(events, times=np.arange(len(events), dtype=float), has_instants=False)
        events = replace(events, has_clock=plan.rule is SplitRule.TIME_CUT)
    else:
        events = replace(events, has_clock=detect_clock(events))
    if plan.window_seconds and not events.has_instants:
        raise DataError("test_period needs dates or epoch times, and the times are positions.")
    if plan.rule is SplitRule.TIME_CUT and not events.has_clock:
        log.info("The times are positions in each user's sequence, so the split is per user.")
        plan = replace(plan, rule=SplitRule.LAST_BASKETS)
    return events, plan


def _collect_filtered_rows(
    loaded: LoadedEvents, kept: EventLog, source_users: np.ndarray, source_items: np.ndarray
) -> FilteredRows:
    """`source_users` and `source_items` give the index in `loaded` of each id of the dataset."""
    events = replace(loaded.events, rules=kept.rules)[loaded.is_seen & ~loaded.is_kept]
    item_indices = np.zeros(events.item_count, np.int64)
    item_indices[source_items] = np.arange(len(source_items))
    is_excluded = events.is_target & (not kept.rules.is_repeatable)
    events = events[is_excluded & (item_indices[events.items] > 0)]
    removed_users = np.unique(events.users[~np.isin(events.users, source_users)])
    user_indices = np.zeros(events.user_count, np.int64)
    all_users = np.concatenate([source_users, removed_users])
    user_indices[all_users] = np.arange(len(all_users))
    user_ids = [loaded.user_ids[user] for user in removed_users]
    return FilteredRows(user_ids, user_indices[events.users], item_indices[events.items])


def _log_dataset(dataset: Dataset, suggests_repeats: bool) -> None:
    whole = dataset.split.whole
    log.info("%s", dataset.row_counts.format_summary())
    repeat_count = dataset.row_counts.removed.get("merged repeats", 0)
    repeat_share = repeat_count / (repeat_count + len(whole))
    if suggests_repeats and whole.is_excluded is None and repeat_share >= _NOTABLE_REPEAT_SHARE:
        log.warning(
            "%.0f%% of the rows repeat a (user, item) pair. To recommend users' own items again, "
            "pass --repeatable=true.",
            100 * repeat_share,
        )
    sizes = (f"{size:,}" for size in (len(whole), whole.user_count - 1, whole.item_count - 1))
    log.info("%s: %s rows, %s users, %s items", dataset.name, *sizes)
