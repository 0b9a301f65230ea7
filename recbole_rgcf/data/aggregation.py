"""Aggregate events into the pairs that models train on, and the targets that they are scored on."""

from dataclasses import replace

import numpy as np

from recbole_rgcf.config import Settings
from recbole_rgcf.data.events import AggregationRules, EventLog
from recbole_rgcf.data.interactions import Interactions
from recbole_rgcf.errors import SettingsError, validate_choice

_MIN_QUANTITY = 0.1  # returns and zeros still need a positive edge weight


def create_aggregation_rules(settings: Settings, type_names: tuple[str, ...]) -> AggregationRules:
    """Return the rules of `settings` for a log whose event types are `type_names`.

    Raises:
        SettingsError: A setting names an event type that the log lacks, or is not for the task.
    """
    target = settings.target
    if settings.task == "rating" and (
        target.target_event or target.event_weights or settings.data.weight_field
    ):
        raise SettingsError("target_event, event_weights and WEIGHT_FIELD are for task=ranking.")
    for name in target.event_weights or ():
        validate_choice("A key of event_weights", name, type_names)
    target_types = tuple(
        type_names.index(validate_choice("target_event", name, type_names))
        for name in target.target_event or ()
    )
    weights = target.event_weights
    return AggregationRules(
        settings.task,
        target.repeatable,
        target_types or None,
        tuple(weights.get(name, 1.0) for name in type_names) if weights else None,
        uses_quantities=settings.data.weight_field is not None,
    )


def rank_pairs(events: EventLog) -> np.ndarray:
    """Return the int32 index of each event's pair, among the pairs sorted by user and item."""
    keys = events.pair_keys
    order = np.argsort(keys)
    keys = keys[order]
    ranks = np.zeros(len(events), np.int32)
    ranks[order[1:]] = np.cumsum(keys[1:] != keys[:-1], dtype=np.int32)
    return ranks


def find_pair_rows(ranks: np.ndarray, keeps_first: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Group events by their `ranks`, which are those of `rank_pairs` or a subset of them.

    Returns:
        The row of each pair's last event, or of its first if `keeps_first`; and each event's pair.
    """
    absent_row = len(ranks) if keeps_first else -1
    rows = np.full(ranks.max(initial=-1) + 1, absent_row, np.int32)
    select_row = np.minimum if keeps_first else np.maximum
    select_row.at(rows, ranks, np.arange(len(ranks), dtype=np.int32))
    is_present = rows != absent_row
    if is_present.all():
        return rows, ranks
    return rows[is_present], (np.cumsum(is_present, dtype=np.int32) - 1)[ranks]


def _compute_pair_weights(
    events: EventLog, event_pairs: np.ndarray, pair_count: int
) -> np.ndarray | None:
    """The largest type weight times log(1 + total quantity), the latter scaled to a mean of 1."""
    rules = events.rules
    if not (rules.type_weights or rules.uses_quantities) or not pair_count:
        return None
    weights = np.ones(pair_count)
    if rules.uses_quantities:
        totals = np.bincount(event_pairs, events.quantities, pair_count)
        weights = np.log1p(totals.clip(_MIN_QUANTITY))
        weights /= weights.mean()
    if rules.type_weights:
        type_weights = np.zeros(pair_count)
        np.maximum.at(type_weights, event_pairs, np.array(rules.type_weights)[events.types])
        weights *= type_weights
    return weights.astype(np.float32)


def build_pairs(events: EventLog, rows: np.ndarray, event_pairs: np.ndarray) -> Interactions:
    """Return one pair for each of `rows`; see `find_pair_rows` for the arguments."""
    rules = events.rules
    is_excluded = None
    if rules.is_repeatable:
        is_excluded = np.zeros(len(rows), bool)
    elif rules.target_types:
        is_excluded = np.bincount(event_pairs, events.is_target, len(rows)) > 0
    ratings = events.ratings if rules.task == "rating" else None
    return Interactions(
        events.users[rows],
        events.items[rows],
        events.user_count,
        events.item_count,
        None if ratings is None else ratings[rows],
        _compute_pair_weights(events, event_pairs, len(rows)),
        is_excluded,
    )


def aggregate_events(
    events: EventLog, is_temporal: bool, ranks: np.ndarray | None = None
) -> Interactions:
    """Return the distinct pairs of `events`, sorted by user and item.

    Args:
        events: The log; if `is_temporal`, with `times` and oldest first.
        is_temporal: Whether the result keeps the events, so that models can use time.
        ranks: As for `find_pair_rows`, if the caller has them; they save a sort.
    """
    if events.rules.is_repeatable and events.rules.task == "ranking" and not is_temporal:
        weights = events.weights if events.rules.uses_quantities else None
        rules = replace(events.rules, uses_quantities=True)  # a repeat then counts as a quantity
        events = replace(events, weights=weights, rules=rules)
    rows, event_pairs = find_pair_rows(rank_pairs(events) if ranks is None else ranks)
    pairs = build_pairs(events, rows, event_pairs)
    return replace(pairs, events=events, event_pairs=event_pairs) if is_temporal else pairs


def create_targets(
    events: EventLog, history: Interactions, requires_known_ids: bool = False
) -> Interactions:
    """Return the pairs of held-out `events` that a model with `history` is scored on.

    They are of a predicted event type, and not among the pairs that `history` excludes.

    Args:
        events: The held-out events.
        history: Everything before them.
        requires_known_ids: Whether to leave out the users and items that `history` lacks.
    """
    events = events[events.is_target]
    pairs = build_pairs(events, *find_pair_rows(rank_pairs(events)))
    is_known = (pairs.users < history.user_count) & (pairs.items < history.item_count)
    is_kept = is_known.copy() if requires_known_ids else np.ones(len(pairs), bool)
    if is_known.any():
        known = pairs[is_known]
        is_kept[is_known] = ~history.excluded_pairs.contains_pairs(known.users, known.items)
        if requires_known_ids:
            degrees = history.user_degrees[known.users] * history.item_degrees[known.items]
            is_kept[is_known] &= degrees > 0
    return replace(pairs[is_kept], weights=None, is_excluded=None)
