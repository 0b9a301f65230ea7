"""Merge new rows into a model's training rows. Merging the same rows again changes nothing."""

from dataclasses import replace

import numpy as np
import pandas as pd

from recbole_rgcf.data.aggregation import find_pair_rows, rank_pairs
from recbole_rgcf.data.events import EventLog
from recbole_rgcf.data.interactions import Interactions
from recbole_rgcf.errors import DataError


def merge_events(old: EventLog, new: EventLog, kept_repeat: str | None) -> EventLog:
    """Return the union of two logs, oldest first. A row of k in `old` and n in `new` has max(k, n).

    Args:
        old: The model's log.
        new: With the same ids, types and columns. If `old` has positions for times, `new` may lack
            them; the rows that `old` lacks then follow it in their order.
        kept_repeat: The value of `rm_dup_inter`: "first" or "last" keeps one event of each pair.

    Raises:
        DataError: `old` has instants, and `new` has positions.
    """
    if old.has_instants and not new.has_instants:
        raise DataError("The model's events have dates or epoch times, and the new events do not.")
    if new.times is not None and new.has_instants == old.has_instants:
        is_comparable = old.required_times >= new.times.min(initial=np.inf)
        new = new[_find_absent_rows(old[is_comparable], new)]
    else:
        if new.times is not None:
            new = replace(new[np.argsort(new.times, kind="stable")], times=None)
        new = new[_find_absent_rows(old, new)]
        new = replace(new, times=old.required_times.max() + 1 + np.arange(len(new)))
    columns = {name: np.concatenate([old.columns[name], new.columns[name]]) for name in old.columns}
    events = replace(old, **columns)  # type: ignore[arg-type]
    events = events[np.argsort(events.required_times, kind="stable")]
    if not kept_repeat:
        return events
    rows = find_pair_rows(rank_pairs(events), keeps_first=kept_repeat == "first")[0]
    return events[np.sort(rows)]


def _find_absent_rows(old: EventLog, new: EventLog) -> np.ndarray:
    """Return a mask of the rows of `new` that `old` lacks; each old row matches one new row."""
    columns = {name: np.concatenate([old.columns[name], new.columns[name]]) for name in new.columns}
    groups = pd.DataFrame(columns).groupby(list(columns), dropna=False, sort=False).ngroup()
    old_counts = np.bincount(groups[: len(old)], minlength=len(groups))
    new_groups = groups[len(old) :]
    return np.asarray(new_groups.groupby(new_groups).cumcount() >= old_counts[new_groups])


def merge_pairs(old: Interactions, new: Interactions, kept_repeat: str | None) -> Interactions:
    """Return the pairs of `old`, followed by those that only `new` has.

    A pair of both has the larger weight, and the new rating unless `kept_repeat` is "first".
    Without times a repeat cannot be told from a row that was sent again, so weights do not add up.
    """
    old_keys, new_keys = (pairs.users * pairs.item_count + pairs.items for pairs in (old, new))
    rows = pd.Index(old_keys).get_indexer(new_keys)
    merged = old + new[rows < 0]
    shared = new[rows >= 0]
    rows = rows[rows >= 0]
    if merged.ratings is not None and kept_repeat != "first":
        merged.ratings[rows] = shared.ratings
    if merged.weights is not None and shared.weights is not None:
        merged.weights[rows] = np.maximum(merged.weights[rows], shared.weights)
    if merged.is_excluded is not None and shared.is_excluded is not None:
        merged.is_excluded[rows] |= shared.is_excluded
    return merged
