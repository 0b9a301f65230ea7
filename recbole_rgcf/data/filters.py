"""RecBole's filters: on the values of a column, and on each user's and item's number of pairs."""

import logging
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Self

lazy import numpy as np

from recbole_rgcf.config import DataSettings
from recbole_rgcf.data.events import EventLog
from recbole_rgcf.data.readers.ids import normalize_ids
from recbole_rgcf.data.readers.numeric import parse_numbers, parse_valid_numbers
from recbole_rgcf.data.readers.roles import Role
from recbole_rgcf.data.readers.table import Table
from recbole_rgcf.data.readers.times import parse_table_times
from recbole_rgcf.data.readers.tokens import encode_tokens
from recbole_rgcf.errors import DataError, SettingsError, format_suggestion

log = logging.getLogger(__name__)

COUNT_FILTER_KEYS = ("user_inter_num_interval", "item_inter_num_interval")
_INTERVAL = re.compile(r"\s*([\[(])([^,]+),([^,]+)([\])])\s*")


@dataclass(frozen=True)
class Interval:
    """A range of numbers, or of instants in epoch seconds if `has_dates` is true."""

    lower: float
    upper: float
    includes_lower: bool
    includes_upper: bool
    has_dates: bool = False

    @classmethod
    def from_text(cls, text: str) -> Self:
        """Parse "[4,inf)" or "[2024-01-01,2024-07-01)"; raise `ValueError` for anything else."""
        match = _INTERVAL.fullmatch(text)
        if not match:
            raise ValueError("it is not an interval")
        (lower, is_lower_date), (upper, is_upper_date) = map(_parse_bound, match.group(2, 3))
        if not lower <= upper:
            raise ValueError("its lower bound exceeds its upper bound")
        return cls(lower, upper, match[1] == "[", match[4] == "]", is_lower_date or is_upper_date)

    def contains_values(self, values: np.ndarray) -> np.ndarray:
        """Return a mask of the `values` inside the interval; NaN is outside."""
        is_above = values >= self.lower if self.includes_lower else values > self.lower
        return is_above & (values <= self.upper if self.includes_upper else values < self.upper)


@dataclass(frozen=True)
class ValueFilter:
    """One entry of `val_interval`: `key` must be in one of `intervals`, or one of `values`."""

    key: str
    intervals: tuple[Interval, ...] = ()
    values: tuple[object, ...] = ()

    def find_columns(self, tables: Sequence[Table]) -> list[int]:
        """Return the index of the filtered column in each table; raise `DataError` if absent."""
        indices = []
        for table in tables:
            if (index := table.find_column(self.key)) is None:
                names = table.selection.names
                raise DataError(
                    f"val_interval: {table.name} has no column {self.key}. It has "
                    f"{', '.join(names)}.{format_suggestion(self.key, names)}"
                )
            indices.append(index)
        return indices

    def compute_mask(self, tables: Sequence[Table], time_format: str | None) -> np.ndarray:
        """Return a mask of the rows of the concatenated `tables` that pass.

        Args:
            tables: Tables in which the filtered column is loaded.
            time_format: The strftime pattern of the time column, if the user gave one.

        Raises:
            DataError: An interval is applied to a cell that is not a number or a time.
        """
        indices = self.find_columns(tables)
        if self.values:
            return self._match_values(tables, indices)
        columns = [table.get_column(index) for table, index in zip(tables, indices, strict=True)]
        is_time = indices[0] == tables[0].selection.role_indices.get(Role.TIME)
        has_dates = any(interval.has_dates for interval in self.intervals)
        if has_dates or (is_time and any(parse_numbers(each.cells)[1].any() for each in columns)):
            times = parse_table_times(tables, time_format if is_time else None, indices)
            if has_dates and not times.has_instants:
                raise DataError(
                    f"val_interval: {self.key} holds small numbers, which cannot be compared "
                    "with dates. Give the bounds as numbers."
                )
            values = times.values
        else:
            values = np.concatenate([parse_valid_numbers(column) for column in columns])
        return _match_intervals(self.intervals, values)

    def _match_values(self, tables: Sequence[Table], indices: Sequence[int]) -> np.ndarray:
        tokens = encode_tokens(tables, indices)
        accepted = []
        for value, text in zip(self.values, normalize_ids(self.values), strict=True):
            # YAML has already parsed a number or a boolean, so its spelling is unknown.
            if isinstance(value, bool):
                pattern = f"(?i){text}|{int(value)}"
            elif isinstance(value, int | float):
                pattern = re.escape(text).replace(r"\.", "[.,]") + (
                    r"0*" if "." in text else r"([.,]0+)?"
                )
            else:
                pattern = re.escape(text)
            matches = list(filter(re.compile(pattern).fullmatch, tokens.values))
            if not matches:
                hint = format_suggestion(text, tokens.values[:1000])
                log.warning("val_interval: no row has the %s '%s'.%s", self.key, text, hint)
            accepted += matches
        folded_values = {value.casefold() for value in accepted}
        variants = {value for value in tokens.values if value.strip().casefold() in folded_values}
        if variants := variants.difference(accepted):
            log.warning(
                "val_interval: rows with the %s '%s' are removed; list that spelling to keep them.",
                *(self.key, "', '".join(sorted(variants))),
            )
        return tokens.find_rows(accepted)


def parse_value_filters(settings: DataSettings) -> list[ValueFilter]:
    """Return the filters of `settings.val_interval`; raise `SettingsError` for a malformed one."""
    filters = []
    for key, value in (settings.val_interval or {}).items():
        try:
            if isinstance(value, list | tuple | set):
                if not value or {"inf", "-inf"} & set(normalize_ids(value)):
                    raise ValueError("a list holds the values to keep")
                filters.append(ValueFilter(key, values=tuple(value)))
            elif value is not None:
                filters.append(ValueFilter(key, intervals=_parse_intervals(str(value))))
        except ValueError as error:
            raise SettingsError(
                f"val_interval cannot use {value!r} for {key}: {error}. Give an interval in "
                f"""quotes, as in --val_interval='{{{key}: "[4,inf)"}}', or a list of """
                f"values, as in --val_interval='{{{key}: [a, b]}}'."
            ) from error
    return filters


def parse_count_filters(settings: DataSettings) -> dict[str, tuple[Interval, ...]]:
    """Return the intervals of those `COUNT_FILTER_KEYS` that are set.

    Raises:
        SettingsError: One is malformed.
    """
    filters = {}
    for key in COUNT_FILTER_KEYS:
        if (text := getattr(settings, key)) is not None:
            try:
                filters[key] = _parse_intervals(text)
            except ValueError as error:
                minimum = text if text.isdigit() else 5
                raise SettingsError(
                    f"{key} cannot be '{text}': {error}. For at least {minimum}, pass "
                    f"--{key}='[{minimum},inf)'."
                ) from error
    return filters


def apply_count_filters(
    events: EventLog, is_kept: np.ndarray, filters: dict[str, tuple[Interval, ...]]
) -> tuple[np.ndarray, dict[str, int]]:
    """Remove users and items until each has a number of distinct pairs inside its intervals.

    Args:
        events: All rows.
        is_kept: A mask of the rows that earlier filters kept.
        filters: From `parse_count_filters`.

    Returns:
        A mask of the rows still kept, and the number of rows that each filter removed.
    """
    if not filters:
        return is_kept, {}
    pair_keys, row_counts = np.unique(events.pair_keys[is_kept], return_counts=True)
    ids = dict(zip(COUNT_FILTER_KEYS, np.divmod(pair_keys, events.item_count), strict=True))
    removed_counts = dict.fromkeys(filters, 0)
    while True:
        # As in RecBole, both filters see the counts from the start of the iteration.
        is_valid = np.ones(len(row_counts), bool)
        for key, intervals in filters.items():
            is_inside = _match_intervals(intervals, np.bincount(ids[key]))[ids[key]]
            removed_counts[key] += int(row_counts[is_valid & ~is_inside].sum())
            is_valid &= is_inside
        if is_valid.all():
            break
        row_counts = row_counts[is_valid]
        ids = {key: indices[is_valid] for key, indices in ids.items()}
    users, items = ids.values()
    has_user = np.bincount(users, minlength=events.user_count) > 0
    has_item = np.bincount(items, minlength=events.item_count) > 0
    return is_kept & has_user[events.users] & has_item[events.items], removed_counts


def _parse_intervals(text: str) -> tuple[Interval, ...]:
    return tuple(Interval.from_text(part) for part in text.split(";"))


def _match_intervals(intervals: Sequence[Interval], values: np.ndarray) -> np.ndarray:
    return np.asarray(np.any([each.contains_values(values) for each in intervals], axis=0))


def _parse_bound(text: str) -> tuple[float, bool]:
    """Return the bound as a number, and whether it was written as a date."""
    try:
        if not math.isnan(number := float(text)):
            return number, False
    except ValueError:
        pass
    try:
        instant = datetime.fromisoformat(text.strip())
    except ValueError:
        raise ValueError(f"'{text.strip()}' is not a number or an ISO date") from None
    return instant.replace(tzinfo=instant.tzinfo or UTC).timestamp(), True
