"""Load a dataset as an event log: locate, read, parse and filter, accounting for every row."""

import logging
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

lazy import numpy as np
lazy import pyarrow as pa

from recbole_rgcf.config import DataSettings
from recbole_rgcf.data.events import EventLog
from recbole_rgcf.data.filters import (
    ValueFilter,
    apply_count_filters,
    parse_count_filters,
    parse_value_filters,
)
from recbole_rgcf.data.readers.files import STANDARD_INPUT_NAMES
from recbole_rgcf.data.readers.numeric import (
    parse_numbers,
    parse_valid_numbers,
    warn_about_point_grouping,
)
from recbole_rgcf.data.readers.reading import Source, read_table
from recbole_rgcf.data.readers.roles import ID_ROLES, Role
from recbole_rgcf.data.readers.table import Table, concatenate_columns
from recbole_rgcf.data.readers.times import Times, parse_table_times
from recbole_rgcf.data.readers.tokens import Tokens, encode_tokens
from recbole_rgcf.data.row_counts import RowCounts
from recbole_rgcf.data.sources import locate_sources
from recbole_rgcf.errors import DataError

__all__ = ["MAX_ROW_COUNT", "PADDING_ID", "LoadedEvents", "Role", "load_events"]

log = logging.getLogger(__name__)

MAX_ROW_COUNT = 500_000_000
"""The graph's indices are 32-bit, and hold each row in both directions."""
PADDING_ID = "[PAD]"

_MAX_EVENT_TYPE_COUNT = 30
_MAX_MAGNITUDE = 1e15  # squares must stay finite in float32


@dataclass(frozen=True, eq=False)
class LoadedEvents:
    """A dataset's rows before filtering, and which of them pass the filters.

    Attributes:
        name: The first file's name up to its first dot; "data" for a frame or a pipe.
        path: The first file or directory, resolved; None for a frame or a pipe.
        is_table: Whether the user gave a table, and not a dataset's name or a RecBole directory.
        events: Every row that has its required values, in file order, with repeats. Ids are
            numbered from 1 by first appearance. A missing optional event type is "". Ratings are
            float64 if float32 would lose their differences.
        user_ids: The id of each user index; entry 0 is `PADDING_ID`.
        item_ids: The id of each item index; entry 0 is `PADDING_ID`.
        file_indices: Each row's index into `file_paths`; None if there is one file.
        file_paths: The names of the tables in messages, in the order train, [valid,] test.
        is_kept: Whether each row passes every filter.
        is_seen: Whether each row passes the filters on the event type, and so means that the
            user has the item.
        row_counts: The rows read and removed; `kept` is the sum of `is_kept`.
    """

    name: str
    path: Path | None
    is_table: bool
    events: EventLog
    user_ids: list[str]
    item_ids: list[str]
    file_indices: np.ndarray | None
    file_paths: tuple[str, ...]
    is_kept: np.ndarray
    is_seen: np.ndarray
    row_counts: RowCounts


def load_events(
    source: Source,
    settings: DataSettings,
    required_roles: Collection[Role] = (),
    optional_roles: Collection[Role] = (),
    *,
    lenient_time: bool = False,
) -> LoadedEvents:
    """Load the interactions of `source` and of the held-out files in `settings`.

    Args:
        source: A frame, a path, "-" for standard input, or a dataset's name.
        settings: How to find, read and filter the data.
        required_roles: Roles that must have a column, besides the user and the item. Rows
            without a value are counted and left out.
        optional_roles: Roles that are loaded if every file has a column for them. A time column
            is as strict as a required one. The others leave no row out, and raise no error unless
            `settings` names their column.
        lenient_time: Whether an optional time column only orders repeated pairs. Then a missing
            time is the earliest, and an unparseable column is ignored unless ratings are required
            and a pair has different ones.

    Raises:
        DataError: The data cannot be found or read, or no row is left.
        SettingsError: A filter or another setting is malformed.
    """
    value_filters, count_filters = parse_value_filters(settings), parse_count_filters(settings)
    located = locate_sources(source, settings)
    required_roles = {*ID_ROLES, *required_roles}
    filter_keys = [value_filter.key for value_filter in value_filters]
    # A filter may use a role's standard name, and one on times or event types has its own rules.
    filter_roles = {Role(key) for key in filter_keys if key in Role}
    filter_roles |= {Role.TIME, Role.EVENT} if filter_keys else set()
    tables = [
        read_table(
            each,
            settings,
            required_roles,
            {*optional_roles, *filter_roles},
            extra_columns=filter_keys,
        )
        for each in located.sources
    ]

    parser = _EventParser(tables, settings, required_roles, optional_roles)
    events, user_ids, item_ids = parser.parse_events(lenient_time)
    tables, row_counts = parser.tables, parser.row_counts
    is_kept, is_seen, row_counts = _apply_value_filters(tables, value_filters, settings, row_counts)
    is_kept, removed_counts = apply_count_filters(events, is_kept, count_filters)
    for cause, count in removed_counts.items():
        row_counts = row_counts.add_removed(cause, count)
    if not row_counts.kept:
        raise DataError(
            f"{tables[0].name}: the filters leave no row. {row_counts.format_summary()}."
        )
    if parser.time_error and Role.RATING in required_roles and _has_conflicts(events[is_kept]):
        raise DataError(
            f"{parser.time_error} The times decide between the ratings of a repeated pair. A "
            "--TIME_FIELD that names no column makes the file's order decide."
        )

    path = _resolve_path(located.sources[0])
    row_totals = [len(table) for table in tables]
    loaded = LoadedEvents(
        name=path.name.split(".")[0] or "data" if path else "data",
        path=path,
        is_table=located.is_table,
        events=events,
        user_ids=user_ids,
        item_ids=item_ids,
        file_indices=np.repeat(np.arange(len(tables)), row_totals) if len(tables) > 1 else None,
        file_paths=tuple(table.name for table in tables),
        is_kept=is_kept,
        is_seen=is_seen,
        row_counts=row_counts,
    )
    # Arrow's pool would keep the memory of the text columns, which NumPy and torch cannot reuse.
    del tables, parser
    pa.default_memory_pool().release_unused()
    return loaded


class _EventParser:
    """Parses one role after another, and removes the rows that lack a required value."""

    def __init__(
        self,
        tables: list[Table],
        settings: DataSettings,
        required_roles: Collection[Role],
        optional_roles: Collection[Role],
    ) -> None:
        self.tables = tables
        self.time_error: DataError | None = None
        self.row_counts = RowCounts(
            sum(len(table) + table.skipped_rows.total() for table in tables)
        )
        for table in tables:
            if not len(table):
                raise DataError(f"{table.name} has a header but no rows.")
            for cause, count in table.skipped_rows.items():
                self.row_counts = self.row_counts.add_removed(cause, count)
        if self.row_counts.kept > MAX_ROW_COUNT:
            raise DataError(
                f"The data has {self.row_counts.kept:,} rows; the limit is {MAX_ROW_COUNT:,}."
            )
        self._settings = settings
        self._required_roles = required_roles
        self._optional_roles = optional_roles
        self._arrays: dict[Role, np.ndarray] = {}

    def parse_events(self, lenient_time: bool) -> tuple[EventLog, list[str], list[str]]:
        """Return the event log, the user ids and the item ids."""
        users, items = (self._encode_role(role) for role in ID_ROLES)
        self._arrays |= {Role.USER: users.codes, Role.ITEM: items.codes}
        self._remove_rows(users.find_rows([""]) | items.find_rows([""]), "no id")
        for role in (Role.RATING, Role.WEIGHT):
            if self._has_role(role):
                self._parse_numbers(role)
        type_names = self._parse_event_types() if self._has_role(Role.EVENT) else []
        times = self._parse_times(lenient_time) if self._has_role(Role.TIME) else None
        self._log_columns(times)

        arrays = self._arrays
        user_indices, user_ids = _renumber_ids(arrays[Role.USER], users.values)
        item_indices, item_ids = _renumber_ids(arrays[Role.ITEM], items.values)
        types = None
        if Role.EVENT in arrays:
            types, type_names = _sort_event_types(arrays[Role.EVENT], type_names)
        events = EventLog(
            user_indices,
            item_indices,
            len(user_ids),
            len(item_ids),
            ratings=_narrow_ratings(arrays[Role.RATING]) if Role.RATING in arrays else None,
            times=arrays.get(Role.TIME),
            weights=arrays[Role.WEIGHT].astype(np.float32) if Role.WEIGHT in arrays else None,
            types=types,
            type_names=tuple(type_names),
            has_instants=times is not None and times.has_instants,
        )
        return events, user_ids, item_ids

    def _has_role(self, role: Role) -> bool:
        if role not in self._required_roles and role not in self._optional_roles:
            return False
        lacking_names = [table.name for table in self.tables if not table.has_role(role)]
        if 0 < len(lacking_names) < len(self.tables):
            log.info("No %s column is used, since %s has none.", role, lacking_names[0])
        return not lacking_names

    def _is_strict(self, role: Role) -> bool:
        return role in self._required_roles or role.get_field(self._settings) is not None

    def _get_column_name(self, role: Role) -> str:
        return self.tables[0].get_column(role).name

    def _encode_role(self, role: Role) -> Tokens:
        return encode_tokens(self.tables, [role] * len(self.tables))

    def _remove_rows(self, is_removed: np.ndarray, cause: str) -> None:
        if not is_removed.any():
            return
        self.row_counts = self.row_counts.add_removed(cause, int(is_removed.sum()))
        self._arrays = {role: values[~is_removed] for role, values in self._arrays.items()}
        masks = np.split(~is_removed, np.cumsum([len(table) for table in self.tables])[:-1])
        self.tables = [
            table.select_rows(mask) for table, mask in zip(self.tables, masks, strict=True)
        ]
        for table in self.tables:
            if not len(table):
                raise DataError(
                    f"{table.name} has no usable row. {self.row_counts.format_summary()}."
                )

    def _parse_numbers(self, role: Role) -> None:
        columns = [table.get_column(role) for table in self.tables]
        if self._is_strict(role):
            values = np.concatenate([parse_valid_numbers(each, _MAX_MAGNITUDE) for each in columns])
        else:
            parts = [parse_numbers(column.cells) for column in columns]
            values, is_invalid = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
            values[np.abs(values) > _MAX_MAGNITUDE] = np.nan
            if is_invalid.any():
                example = concatenate_columns(columns).format_cell(int(is_invalid.argmax()))
                is_ignored = np.isfinite(values).sum() <= is_invalid.sum()
                log.warning(
                    "%s is not a number, or is ambiguous (%d such cells). %s",
                    *(example, is_invalid.sum()),
                    "The column is ignored." if is_ignored else "They count as missing.",
                )
                if is_ignored:
                    return
            elif np.isnan(values).all():
                log.info("Column %s is ignored: it is empty.", columns[0].name)
                return
        warn_about_point_grouping(columns[0], values)
        self._arrays[role] = values
        if role in self._required_roles:
            self._remove_rows(np.isnan(values), f"no {role}")

    def _parse_event_types(self) -> list[str]:
        tokens = self._encode_role(Role.EVENT)
        is_plausible = any(tokens.values) and len(tokens.values) <= _MAX_EVENT_TYPE_COUNT
        if not is_plausible and not self._is_strict(Role.EVENT):
            log.info(
                "Column %s is ignored: it has %d distinct values. To use it as the event type, "
                "name it with --EVENT_FIELD.",
                *(self._get_column_name(Role.EVENT), sum(map(bool, tokens.values))),
            )
            return []
        self._arrays[Role.EVENT] = tokens.codes
        if Role.EVENT in self._required_roles:
            self._remove_rows(tokens.find_rows([""]), "no event type")
        return tokens.values

    def _parse_times(self, lenient_time: bool) -> Times | None:
        is_required = Role.TIME in self._required_roles
        is_lenient = lenient_time and not is_required
        try:
            times = parse_table_times(self.tables, self._settings.time_format)
        except DataError as error:
            if is_required:
                raise
            if not is_lenient:
                raise DataError(f"{error} To split without times, pass --split=user.") from error
            log.warning("The times are ignored. %s", error)
            self.time_error = error
            return None
        is_missing = np.isnan(times.values)
        if is_missing.all() and not is_required:
            log.info("Column %s is ignored: it is empty.", self._get_column_name(Role.TIME))
            return None
        if is_lenient:
            self._arrays[Role.TIME] = np.where(is_missing, np.nanmin(times.values), times.values)
        else:
            self._arrays[Role.TIME] = times.values
            self._remove_rows(is_missing, "no time")
        return times

    def _log_columns(self, times: Times | None) -> None:
        roles = [role for role in Role if role in self._arrays and role != Role.TIME]
        log.info(
            "Columns: %s", ", ".join(f"{role} = {self._get_column_name(role)}" for role in roles)
        )
        if times:
            log.info("Time column: %s (%s)", self._get_column_name(Role.TIME), times.description)
            return
        table = self.tables[0]
        names = [name for name in table.selection.names if re.search("(?i)time|date|_at$", name)]
        if Role.TIME not in self._optional_roles:
            log.info("Time column: none is needed")
        elif names and not table.has_role(Role.TIME):
            log.info("Time column: none. To use %s, pass --TIME_FIELD.", " or ".join(names))
        else:
            log.info("Time column: none")


def _apply_value_filters(
    tables: Sequence[Table],
    filters: Sequence[ValueFilter],
    settings: DataSettings,
    row_counts: RowCounts,
) -> tuple[np.ndarray, np.ndarray, RowCounts]:
    """Return `is_kept`, `is_seen`, and `row_counts` with the removed rows added."""
    is_kept = np.ones(row_counts.kept, bool)
    is_seen = is_kept.copy()
    for value_filter in filters:
        mask = value_filter.compute_mask(tables, settings.time_format)
        cause = f"val_interval {value_filter.key}"
        row_counts = row_counts.add_removed(cause, int((is_kept & ~mask).sum()))
        is_kept &= mask
        if value_filter.find_columns(tables)[0] == tables[0].selection.role_indices.get(Role.EVENT):
            is_seen &= mask
    return is_kept, is_seen, row_counts


def _renumber_ids(codes: np.ndarray, values: Sequence[str]) -> tuple[np.ndarray, list[str]]:
    """Number the ids that occur in `codes` from 1, by first appearance."""
    first_rows = np.full(len(values), len(codes), np.int32)
    np.minimum.at(first_rows, codes, np.arange(len(codes), dtype=np.int32))
    order = np.argsort(first_rows)[: np.count_nonzero(first_rows < len(codes))]
    indices = np.zeros(len(values), np.int64)
    indices[order] = np.arange(len(order)) + 1
    return indices[codes], [PADDING_ID, *np.array(values, object)[order].tolist()]


def _sort_event_types(codes: np.ndarray, values: Sequence[str]) -> tuple[np.ndarray, list[str]]:
    order = sorted(np.flatnonzero(np.bincount(codes)).tolist(), key=values.__getitem__)
    indices = np.zeros(len(values), np.int32)
    indices[order] = np.arange(len(order))
    return indices[codes], [values[code] for code in order]


def _narrow_ratings(ratings: np.ndarray) -> np.ndarray:
    """Return float32, unless its rounding error exceeds 0.01% of the ratings' range."""
    narrowed = ratings.astype(np.float32)
    if np.array_equal(narrowed, ratings):
        return narrowed
    value_range = np.fmax.reduce(ratings) - np.fmin.reduce(ratings)
    is_lossy = 0 < 1e-4 * value_range < np.fmax.reduce(np.abs(narrowed - ratings))
    return ratings if is_lossy else narrowed


def _has_conflicts(events: EventLog) -> bool:
    """Return whether some (user, item) pair has two different ratings."""
    assert events.ratings is not None
    order = np.argsort(pair_keys := events.pair_keys)
    return bool(((np.diff(pair_keys[order]) == 0) & (np.diff(events.ratings[order]) != 0)).any())


def _resolve_path(source: Source) -> Path | None:
    if not isinstance(source, Path) or str(source) in STANDARD_INPUT_NAMES:
        return None
    return source.resolve() if source.is_file() or source.is_dir() else None
