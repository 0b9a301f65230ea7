"""Parse a time column into seconds since the Unix epoch, with one format for the whole column."""

import calendar
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

lazy import duckdb
lazy import numpy as np
lazy import pyarrow as pa
lazy import pyarrow.compute as pc

from recbole_rgcf.data.readers.numeric import parse_numbers
from recbole_rgcf.data.readers.roles import Role
from recbole_rgcf.data.readers.sql import open_connection, run_query
from recbole_rgcf.data.readers.table import (
    Cells,
    Column,
    Table,
    concatenate_columns,
    convert_to_text,
    find_missing_cells,
)
from recbole_rgcf.errors import DataError, SettingsError

# Smaller numbers are positions. As seconds, this is March 1973.
_MIN_EPOCH_SECONDS = 1e8
_EPOCH_UNITS = ("seconds", "milliseconds", "microseconds", "nanoseconds")
_COMPACT_FORMATS = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
# DuckDB's %Y also accepts two digits, as a year of the first century.
_MIN_SECONDS = calendar.timegm((1000, 1, 1, 0, 0, 0))
_MAX_FORMAT_COUNT = 40
_SAMPLE_SIZE = 1000
# The years 1970 and 2100, as spreadsheets count days.
_MIN_SERIAL_DAY, _MAX_SERIAL_DAY = 25_569, 73_051
_SECONDS_PER_DAY = 86_400

_MONTHS = "january february march april may june july august september october november december"
_WEEKDAYS = "monday tuesday wednesday thursday friday saturday sunday"
_WORD_DIRECTIVES = {
    **dict.fromkeys(_MONTHS.split(), "%B"),
    **dict.fromkeys(_WEEKDAYS.split(), "%A"),
    **dict.fromkeys((month[:3] for month in _MONTHS.split()), "%b"),
    **dict.fromkeys((weekday[:3] for weekday in _WEEKDAYS.split()), "%a"),
    **dict.fromkeys(("am", "pm"), "%p"),
}
_LITERAL_WORDS = "t z utc gmt at st nd rd th 年 月 日".split()
_CLOCK = re.compile(r"(?<!\d)\d\d?:\d\d(?P<seconds>:\d\d(?:(?P<point>[.,])\d+)?)?")
_FORMAT_EXAMPLE = "as in --time_format='%d/%m/%Y %H:%M'"


@dataclass(frozen=True, eq=False)
class Times:
    """A parsed time column.

    Attributes:
        values: float64 seconds since the Unix epoch, or positions; NaN where a cell is missing.
        description: The format, for the log.
        has_instants: Whether `values` are instants and not positions.
    """

    values: np.ndarray
    description: str
    has_instants: bool = True


def parse_times(
    column: Column, clock: Column | None = None, time_format: str | None = None
) -> Times:
    """Parse a time column. A time without a zone is taken as UTC.

    Args:
        column: Dates, timestamps or numbers, as text or in their own type.
        clock: A column that is added to the dates if it holds times of day. The two are swapped
            if `column` holds the times of day.
        time_format: A strftime pattern for `column`, or for both columns joined by a space.

    Raises:
        DataError: A cell is not a time, or the order of day and month is ambiguous.
        SettingsError: `time_format` is not a valid pattern.
    """
    if clock is None:
        return _parse_column(column, time_format)
    if _is_clock(column.cells):
        column, clock = clock, column
    if not _is_clock(clock.cells):
        times = _parse_column(column, time_format)
        if not _is_dates(times):
            return times
        with suppress(DataError):
            # The second column may repeat the date with more precision, or be a duration.
            precise_times = _parse_column(clock, None)
            is_close = np.abs(precise_times.values - times.values) < 2 * _SECONDS_PER_DAY
            if is_close.all() and not _is_dates(precise_times):
                description = f"{precise_times.description}, from the column {clock.name}"
                return Times(precise_times.values, description)
        return times
    clock_text = convert_to_text(clock.cells).cast(pa.string())
    if time_format and re.search("%[HIT]", time_format):
        text = convert_to_text(column.cells).cast(pa.string())
        joined = pc.if_else(
            pc.equal(text, ""), "", pc.binary_join_element_wise(text, clock_text, " ")
        )
        times = _parse_column(replace(column, cells=joined), time_format)
    else:
        times = _parse_column(column, time_format)
        if not _is_dates(times):
            return times
        clock_text = pc.if_else(find_missing_cells(clock_text), "0:00", clock_text)
        joined = pc.binary_join_element_wise("1970-01-01", clock_text, " ")
        seconds, _ = _parse_inferred_formats(joined, is_day_first=False)
        clock.validate_cells(np.isnan(seconds), "is not a time of day such as 17:05:00.")
        times = replace(times, values=times.values + seconds)
    return replace(
        times,
        description=f"{times.description} in {column.name}, with the time of day in {clock.name}",
    )


def parse_table_times(
    tables: Sequence[Table], time_format: str | None, indices: Sequence[int] | None = None
) -> Times:
    """Parse the time column of several tables, and concatenate the results.

    Args:
        tables: The tables, such as a training and a test file.
        time_format: As for `parse_times`.
        indices: The column to parse in each table; by default, that of `Role.TIME`.

    Raises:
        DataError: As for `parse_times`; or some tables have instants and others positions.
    """
    columns, clocks = [], []
    for position, table in enumerate(tables):
        roles = table.selection.role_indices
        clock_index = table.selection.time_part_index
        index = indices[position] if indices else roles[Role.TIME]
        columns.append(table.get_column(index))
        is_time = index == roles.get(Role.TIME)
        clocks.append(
            table.get_column(clock_index) if is_time and clock_index is not None else None
        )
    try:
        parts = [parse_times(*pair, time_format) for pair in zip(columns, clocks, strict=True)]
    except DataError:
        if len(tables) == 1:
            raise
        # Another file may show whether the day or the month comes first.
        clock = concatenate_columns(list(filter(None, clocks))) if all(clocks) else None
        return parse_times(concatenate_columns(columns), clock, time_format)
    if len({part.has_instants for part in parts}) > 1:
        formats = (
            f"{table.name}: {part.description}" for table, part in zip(tables, parts, strict=True)
        )
        raise DataError(f"The times of the files cannot be compared ({'; '.join(formats)}).")
    return replace(parts[0], values=np.concatenate([part.values for part in parts]))


def _sample_cells(cells: Cells) -> Cells:
    """Return evenly spaced cells as text, without the missing ones."""
    step = max(1, len(cells) // _SAMPLE_SIZE)
    text = convert_to_text(cells.take(np.arange(0, len(cells), step)))
    return text.filter(~find_missing_cells(text))


def _is_dates(times: Times) -> bool:
    return times.has_instants and not np.nansum(times.values % _SECONDS_PER_DAY)


def _is_clock(cells: Cells) -> bool:
    matches = [bool(_CLOCK.match(value)) for value in _sample_cells(cells).to_pylist()]
    return sum(matches) > len(matches) / 2


def _parse_column(column: Column, time_format: str | None) -> Times:
    cells = column.cells
    if pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type):
        return Times(_convert_to_seconds(cells), "timestamps")
    if time_format and time_format != "%s":
        text = convert_to_text(cells)
        try:
            seconds = _parse_format(text, time_format)
        except duckdb.Error as error:
            raise SettingsError(f"time_format '{time_format}' is not valid: {error}") from error
        is_invalid = np.isnan(seconds) & ~find_missing_cells(text)
        column.validate_cells(is_invalid, f"does not match --time_format='{time_format}'.")
        return Times(seconds, time_format)
    _, is_text_sample = parse_numbers(_sample_cells(cells))
    if time_format or is_text_sample.sum() < len(is_text_sample) / 2:
        numbers, is_invalid = parse_numbers(cells)
        column.validate_cells(is_invalid, "is not a number, unlike the other times.")
        return (
            Times(numbers, "epoch seconds") if time_format else _interpret_numbers(column, numbers)
        )
    return _parse_text(column)


def _convert_to_seconds(cells: Cells) -> np.ndarray:
    timestamps = cells.cast(pa.timestamp("us", "UTC"), safe=False)
    return np.asarray(timestamps.cast(pa.int64())) / 1e6


def _interpret_numbers(column: Column, numbers: np.ndarray) -> Times:
    present = numbers[~np.isnan(numbers)]
    median = np.median(present[:: max(1, len(present) // _SAMPLE_SIZE)]) if len(present) else 0
    digit_count = len(str(int(median)))
    if digit_count in _COMPACT_FORMATS and 1900 <= median / 10 ** (digit_count - 4) < 2100:
        time_format = _COMPACT_FORMATS[digit_count]
        text = convert_to_text(
            pa.chunked_array([pa.array(numbers, from_pandas=True)]).cast(pa.int64(), safe=False)
        )
        seconds = _parse_format(text, time_format)
        is_invalid = np.isnan(seconds) & ~np.isnan(numbers)
        # By chance, up to 4% of other numbers of this size are valid dates.
        if is_invalid.sum() < len(present) / 2:
            column.validate_cells(is_invalid, f"is not a date ({time_format}), unlike the others.")
            return Times(seconds, time_format)
    # Whole numbers of this size may just as well be positions.
    if (
        median < _MAX_SERIAL_DAY
        and (present % 1).any()
        and _MIN_SERIAL_DAY < present.min() <= present.max() < _MAX_SERIAL_DAY
    ):
        return Times(
            np.round((numbers - _MIN_SERIAL_DAY) * _SECONDS_PER_DAY, 3), "spreadsheet serial days"
        )
    if median < _MIN_EPOCH_SECONDS:
        return Times(numbers, "positions, not instants", has_instants=False)
    exponent = min(int(np.log10(median / _MIN_EPOCH_SECONDS)) // 3, len(_EPOCH_UNITS) - 1)
    seconds, unit = numbers / 1000**exponent, _EPOCH_UNITS[exponent]
    is_other_unit = (seconds > 1000 * _MIN_EPOCH_SECONDS) | (
        (numbers > 10 * _MIN_EPOCH_SECONDS) & (seconds < _MIN_EPOCH_SECONDS / 10)
    )
    column.validate_cells(is_other_unit, f"is not in epoch {unit}, unlike the other times.")
    return Times(seconds, f"epoch {unit}")


def _parse_text(column: Column) -> Times:
    text = convert_to_text(column.cells)
    # Arrow parses uniform ISO 8601 ten times as fast as a strftime pattern is parsed.
    is_missing = find_missing_cells(text)
    nullable = pc.if_else(is_missing, None, text) if is_missing.any() else text
    for timestamp_type in (pa.timestamp("us"), pa.timestamp("us", "UTC")):
        with suppress(pa.ArrowInvalid):
            nullable[:_SAMPLE_SIZE].cast(timestamp_type)
            return Times(_convert_to_seconds(nullable.cast(timestamp_type)), "ISO 8601")

    nullable = pc.replace_substring(nullable, "Sept ", "Sep ")
    seconds, formats = _parse_inferred_formats(nullable, is_day_first=False)
    if any(re.match(r"[^Yy]*%m", time_format) for time_format in formats) or (
        np.isnan(seconds).sum() > is_missing.sum()
    ):
        other_seconds, other_formats = _parse_inferred_formats(nullable, is_day_first=True)
        if np.isnan(other_seconds).sum() < np.isnan(seconds).sum():
            seconds, formats = other_seconds, other_formats
        elif np.isnan(other_seconds).sum() == is_missing.sum():
            column.validate_cells(
                (seconds != other_seconds) & ~is_missing,
                "is ambiguous: no row shows whether the day or the month comes first. Pass "
                f"--time_format='{other_formats[0]}' or --time_format='{formats[0]}'.",
            )
    column.validate_cells(
        np.isnan(seconds) & ~is_missing,
        f"is not a time{f' like the others ({formats[0]})' if formats else ''}. Correct it, or "
        f"give the column's format, {_FORMAT_EXAMPLE}.",
    )
    return Times(seconds, " or ".join(formats))


def _parse_format(text: Cells, time_format: str) -> np.ndarray:
    """Return seconds since the epoch, with NaN where a cell does not match `time_format`."""
    with open_connection() as connection:
        query = "SELECT epoch(try_strptime(cell, ?)) FROM cells"
        seconds = np.asarray(run_query(connection, query, text, [time_format]))
    return np.where(seconds >= _MIN_SECONDS, seconds, np.nan)


def _parse_inferred_formats(text: Cells, is_day_first: bool) -> tuple[np.ndarray, list[str]]:
    """Parse `text` with the formats of its own cells, which may differ in precision or zone.

    Returns:
        Seconds since the epoch, with NaN for null and invalid cells; and the formats used.
    """
    seconds = np.full(len(text), np.nan)
    pending = np.flatnonzero(np.asarray(text.is_valid()))
    text = text.drop_null()
    tried_formats: set[str] = set()
    used_formats = []
    while len(pending) and len(tried_formats) < _MAX_FORMAT_COUNT:
        formats = (_infer_format(value, is_day_first) for value in _sample_cells(text).to_pylist())
        time_format = next((each for each in formats if each and each not in tried_formats), None)
        if time_format is None:
            break
        tried_formats.add(time_format)
        seconds[pending] = _parse_format(text, time_format)
        is_pending = np.isnan(seconds[pending])
        if not is_pending.all():
            used_formats.append(time_format)
            pending, text = pending[is_pending], text.filter(is_pending)
    return seconds, used_formats


def _infer_format(value: str, is_day_first: bool) -> str | None:
    """Return the strftime pattern that has the layout of `value`, or None if it is not a date."""
    words = [word.lower() for word in re.findall(r"[^\W\d_]+|%", value)]
    if not all(word in _WORD_DIRECTIVES or word in _LITERAL_WORDS for word in words):
        return None
    pattern = re.sub(
        "[A-Za-z]+", lambda word: _WORD_DIRECTIVES.get(word[0].lower(), word[0]), value
    )
    pattern = re.sub(r"^\d{8}(?=[T ])", "%Y%m%d", pattern)
    if basic := re.fullmatch(r"(%Y%m%d[T ])\d{6}(Z?)", pattern):
        return f"{basic[1]}%H%M%S{basic[2]}"
    if clock := _CLOCK.search(pattern):
        directives = "%I:%M" if "%p" in pattern else "%H:%M"
        directives += ":%S" if clock["seconds"] else ""
        directives += f"{clock['point']}%n" if clock["point"] else ""
        suffix = re.sub(r"[+-]\d\d(:?\d\d)?", "%z", pattern[clock.end() :], count=1)
        pattern = pattern[: clock.start()] + directives + suffix

    numbers = re.findall(r"\d+", pattern)
    if pattern.startswith("%Y%m%d"):
        return None if numbers else pattern
    has_month_name = "%b" in pattern or "%B" in pattern
    if len(numbers) != (2 if has_month_name else 3):
        return None
    if len(numbers[0]) == 4:
        fields = ["%Y", "%m", "%d"]
    else:
        year = "%Y" if len(numbers[-1]) == 4 else "%y"
        fields = ["%d", "%m", year] if is_day_first else ["%m", "%d", year]
    directive_iterator = (field for field in fields if not (has_month_name and field == "%m"))
    return re.sub(r"\d+", lambda _: next(directive_iterator), pattern)
