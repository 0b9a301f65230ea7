"""Add events to a saved model: read them, merge them, and train the same configuration again."""

import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from recbole_rgcf.config import InputSettings, Record, Settings, parse_settings
from recbole_rgcf.data.aggregation import aggregate_events, create_aggregation_rules
from recbole_rgcf.data.events import EventLog
from recbole_rgcf.data.interactions import Interactions
from recbole_rgcf.data.loading import LoadedEvents, Role, load_events
from recbole_rgcf.data.readers.reading import Source
from recbole_rgcf.errors import SettingsError, format_suggestion
from recbole_rgcf.models.query import History
from recbole_rgcf.models.registry import parse_model_config
from recbole_rgcf.models.scorers import ConstantScorer
from recbole_rgcf.models.training import train_without_validation
from recbole_rgcf.ops.sparse import SparseMatrix
from recbole_rgcf.runtime import use_compute_settings
from recbole_rgcf.serving.features import StoredTable
from recbole_rgcf.serving.ids import IdIndex
from recbole_rgcf.serving.merging import merge_events, merge_pairs
from recbole_rgcf.serving.training_data import TrainingData

log = logging.getLogger(__name__)

_OPTIONAL_ROLES = {"ratings": Role.RATING, "weights": Role.WEIGHT, "types": Role.EVENT}


@dataclass(frozen=True, eq=False)
class ModelRows:
    """The fields of a `Recommender` that hold its data; see that class."""

    user_ids: list[str]
    item_ids: list[str]
    filtered_user_ids: list[str]
    seen: SparseMatrix
    training_data: TrainingData
    tables: Mapping[str, StoredTable]


def compute_updated_fields(
    candidate: Record, rows: ModelRows, source: Source, input_values: Mapping[str, object]
) -> tuple[Record, Interactions]:
    """Return the fields of a `Recommender` that the events of `source` change, and all pairs.

    Args:
        candidate: The model's settings.
        rows: The model's data, which is left unchanged.
        source: The new events.
        input_values: Keys of `InputSettings` that override those of the model's own data file.

    Raises:
        DataError: The events cannot be read, or lack a column that the model needs.
        SettingsError: One of `input_values` is unknown or invalid.
    """
    data = rows.training_data
    settings = parse_settings(json.loads(data.settings_json))
    loaded = _load_new_events(source, data, input_values)
    is_seen = loaded.is_seen | loaded.is_kept

    user_ids = _extend_ids(rows.user_ids, loaded.user_ids, loaded.events.users[loaded.is_kept])
    item_ids = _extend_ids(
        [*rows.item_ids, *data.untrained_item_ids],
        loaded.item_ids,
        loaded.events.items[loaded.is_kept],
    )
    ids = {"user": user_ids, "item": item_ids}
    read_ids = {"user": loaded.user_ids, "item": loaded.item_ids}
    tables = {
        side: table.align_rows(ids[side], read_ids[side]) for side, table in rows.tables.items()
    }
    if settings.task == "rating":  # its models have a row for each id with only features
        ids |= {side: table.ids for side, table in tables.items()}
        user_ids = ids["user"]
        item_ids = ids["item"]
    all_user_ids = list(dict.fromkeys(user_ids[1:] + rows.filtered_user_ids))
    all_user_ids = _extend_ids(
        user_ids[:1] + all_user_ids, loaded.user_ids, loaded.events.users[is_seen]
    )
    user_index = IdIndex(all_user_ids)
    events = _align_events(loaded.events, data, settings)
    events = replace(
        events,
        users=user_index.get_indices(loaded.user_ids)[events.users],
        items=IdIndex(item_ids).get_indices(loaded.item_ids)[events.items],
        user_count=len(user_ids),
        item_count=len(item_ids),
    )
    pairs = _merge_rows(data, events[loaded.is_kept], settings.data.rm_dup_inter)
    pairs = replace(pairs, user_features=tables.get("user"), item_features=tables.get("item"))

    # Users who had only filtered rows may have kept ones now, and so other indices.
    old_users = user_index.get_indices(rows.user_ids + rows.filtered_user_ids)
    is_excluded = is_seen & events.is_target & (events.items > 0) & (not settings.target.repeatable)
    filtered = events[is_excluded & ~loaded.is_kept]
    excluded = pairs.excluded_pairs
    seen = Interactions(
        np.concatenate([old_users[rows.seen.rows.numpy()], excluded.users, filtered.users]),
        np.concatenate([rows.seen.columns.numpy(), excluded.items, filtered.items]),
        len(all_user_ids),
        len(item_ids),
    ).matrix.sign()
    fields: Record = {
        "seen": SparseMatrix.from_scipy(seen),
        "filtered_user_ids": all_user_ids[len(user_ids) :],
    }

    fallback_config = parse_model_config(json.loads(data.fallback_json))
    merged = TrainingData.from_interactions(pairs, [], settings, fallback_config)
    log.info("%s", loaded.row_counts.format_summary())
    if not (tables or data.untrained_item_ids) and _have_equal_rows(data, merged):
        log.info("The model already has these events, so it is not trained again.")
        return fields, pairs
    log.info(
        "Added %s rows, %s users and %s items.",
        f"{len(merged.columns['users']) - len(data.columns['users']):,}",
        f"{len(user_ids) - len(rows.user_ids):,}",
        f"{len(item_ids) - len(rows.item_ids):,}",
    )
    with use_compute_settings(settings.seed):
        scorer = train_without_validation(parse_model_config(candidate), pairs)
    fallback = fallback_config.create_trainer(pairs, "cpu").build_scorer()
    fields |= {
        "scorer": scorer,
        "history": History.from_interactions(pairs),
        "user_ids": user_ids,
        "item_ids": item_ids,
        "popularity": fallback.scores if isinstance(fallback, ConstantScorer) else None,
        "training_data": merged,
    }
    return fields, pairs


def _load_new_events(
    source: Source, data: TrainingData, input_values: Mapping[str, object]
) -> LoadedEvents:
    """Load the columns that the model's rows came from. No filter on counts is applied."""
    input_keys = InputSettings.get_keys()
    for key in input_values.keys() - set(input_keys):
        raise SettingsError(f"update takes no {key}.{format_suggestion(key, input_keys)}")
    stored_values = json.loads(data.settings_json)
    settings = parse_settings(stored_values | dict(input_values))
    target = settings.target
    is_required = {
        Role.RATING: settings.task == "rating",
        Role.EVENT: bool(target.target_event or target.event_weights),
        Role.WEIGHT: "WEIGHT_FIELD" in stored_values,
        Role.TIME: data.has_instants,
    }
    optional = [Role.TIME] if data.is_temporal or settings.task == "rating" else []
    if data.is_temporal:
        optional += [role for name, role in _OPTIONAL_ROLES.items() if name in data.columns]
    required = [role for role in is_required if is_required[role]]
    return load_events(source, settings.data, required, optional, lenient_time=not data.is_temporal)


def _extend_ids(ids: list[str], loaded_ids: Sequence[str], indices: np.ndarray) -> list[str]:
    """Return `ids`, followed by those of `loaded_ids[indices]` that it lacks."""
    added_ids = [loaded_ids[index] for index in np.unique(indices)]
    return ids[:1] + list(dict.fromkeys(ids[1:] + added_ids))


def _align_events(events: EventLog, data: TrainingData, settings: Settings) -> EventLog:
    """Give new `events` the model's rules, its event types, and the columns that they lack."""
    target = settings.target
    type_names = {*data.type_names, *events.type_names}
    type_names |= {*(target.target_event or ()), *(target.event_weights or ())}
    if data.is_temporal:
        for name in {"ratings", "weights"} & data.columns.keys() - events.columns.keys():
            events = replace(events, **{name: np.full(len(events), np.nan, np.float32)})  # type: ignore[arg-type]
        if "types" in data.columns and events.types is None:
            events = replace(events, types=np.zeros(len(events), np.int32), type_names=("",))
            type_names.add("")
    events = _recode_types(events, tuple(sorted(type_names)))
    return replace(events, rules=create_aggregation_rules(settings, events.type_names))


def _recode_types(events: EventLog, type_names: tuple[str, ...]) -> EventLog:
    """`type_names` must include those of `events`."""
    codes = np.array([type_names.index(name) for name in events.type_names], np.int32)
    types = None if events.types is None else codes[events.types]
    return replace(events, types=types, type_names=type_names)


def _merge_rows(data: TrainingData, new: EventLog, kept_repeat: str | None) -> Interactions:
    """Return the pairs of the model's rows and of `new`, which has the merged id counts."""
    sizes = {"user_count": new.user_count, "item_count": new.item_count}
    if data.is_temporal:
        old = EventLog(
            **data.get_arrays() | sizes,  # type: ignore[arg-type]
            type_names=data.type_names,
            has_instants=data.has_instants,
            has_clock=data.has_clock,
            rules=new.rules,
        )
        events = merge_events(_recode_types(old, new.type_names), new, kept_repeat)
        return aggregate_events(events, is_temporal=True)
    order = np.arange(len(new)) if new.times is None else np.argsort(new.times, kind="stable")
    new = new[order[::-1] if kept_repeat == "first" else order]  # a pair has its last row's rating
    old_pairs = Interactions(**data.get_arrays() | sizes)  # type: ignore[arg-type]
    return merge_pairs(old_pairs, aggregate_events(new, is_temporal=False), kept_repeat)


def _have_equal_rows(first: TrainingData, second: TrainingData) -> bool:
    return all(
        values.shape == second.columns[name].shape
        and torch.allclose(values, second.columns[name].to(values.dtype), 0, 0, equal_nan=True)
        for name, values in first.columns.items()
    )
