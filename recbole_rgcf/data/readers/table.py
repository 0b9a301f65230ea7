"""The loaded columns of a table, with each row's location for error messages."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

lazy import numpy as np
lazy import pyarrow as pa
lazy import pyarrow.compute as pc

from recbole_rgcf.data.readers.ids import normalize_ids
from recbole_rgcf.data.readers.roles import ColumnSelection, Role, match_name
from recbole_rgcf.errors import DataError

type Cells = pa.ChunkedArray

MISSING_VALUES = (
    *r"NA N/A n/a #N/A <NA> NaN nan NaT NULL Null null None none \N".split(),
    *("", "0000-00-00", "0000-00-00 00:00:00"),
)
"""How exports spell a missing number or time. Ids that are spelled so are kept."""


@dataclass(frozen=True, eq=False)
class RowLocations:
    """Where the rows of a table came from.

    Attributes:
        labels: One for each file, such as "ratings.csv, line".
        label_indices: Each row's index into `labels`.
        numbers: Each row's line or row number, from 1.
    """

    labels: tuple[str, ...]
    label_indices: np.ndarray
    numbers: np.ndarray

    @classmethod
    def from_numbers(cls, label: str, numbers: np.ndarray) -> Self:
        """Return the locations of the rows of one file."""
        return cls((label,), np.broadcast_to(np.int32(0), len(numbers)), numbers)

    @classmethod
    def from_parts(cls, parts: Sequence[Self]) -> Self:
        """Return the locations of the rows of `parts`, concatenated."""
        offsets = np.cumsum([0, *(len(part.labels) for part in parts)])
        return cls(
            tuple(label for part in parts for label in part.labels),
            np.concatenate([part.label_indices + offsets[i] for i, part in enumerate(parts)]),
            np.concatenate([part.numbers for part in parts]),
        )

    def format_row(self, index: int) -> str:
        """Return the location of the row at `index`, such as "ratings.csv, line 7"."""
        return f"{self.labels[self.label_indices[index]]} {self.numbers[index]}"


@dataclass(frozen=True, eq=False)
class Column:
    """One loaded column.

    Attributes:
        name: The name in the source.
        cells: Text, or the source's own type for Parquet files and frames.
        locations: Where each cell came from.
    """

    name: str
    cells: Cells
    locations: RowLocations

    def validate_cells(self, is_invalid: np.ndarray, problem: str) -> None:
        """Raise a `DataError` that shows the first cell marked by `is_invalid`, then `problem`."""
        if is_invalid.any():
            raise DataError(f"{self.format_cell(int(is_invalid.argmax()))} {problem}")

    def format_cell(self, index: int) -> str:
        """Return the cell at `index` for a message, such as "a.csv, line 7: rating 'good'"."""
        value = str(self.cells[index].as_py())[:80]
        return f"{self.locations.format_row(index)}: {self.name} '{value}'"


@dataclass(frozen=True, eq=False)
class Table:
    """The selected columns of one source.

    Attributes:
        name: The source's name in messages.
        selection: The header, and the column of each role.
        cells: The loaded columns, by index into the header.
        locations: Where each row came from.
        is_text: Whether the format is text, in which a number cannot be told from a string.
        skipped_rows: The number of rows that hold no data, such as repeated headers, by cause.
    """

    name: str
    selection: ColumnSelection
    cells: dict[int, Cells]
    locations: RowLocations
    is_text: bool = True
    skipped_rows: Counter[str] = field(default_factory=Counter)

    def __len__(self) -> int:
        return len(self.locations.numbers)

    def has_role(self, role: Role) -> bool:
        """Return whether a column was found for `role`."""
        return role in self.selection.role_indices

    def get_column(self, key: Role | int) -> Column:
        """Return the loaded column of a role, or at an index into the header."""
        index = self.selection.role_indices[key] if isinstance(key, Role) else key
        return Column(self.selection.names[index], self.cells[index], self.locations)

    def find_column(self, name: str) -> int | None:
        """Return the index of the column called `name`, or of the role with that standard name."""
        if matches := match_name(name, self.selection.names):
            return matches[0]
        return self.selection.role_indices.get(Role(name)) if name in Role else None

    def select_rows(self, mask: np.ndarray) -> Self:
        """Return the table of the rows for which `mask` is true."""
        if mask.all():
            return self
        locations = self.locations
        return replace(
            self,
            cells={index: cells.filter(mask) for index, cells in self.cells.items()},
            locations=RowLocations(
                locations.labels, locations.label_indices[mask], locations.numbers[mask]
            ),
        )


def is_text(cells: Cells) -> bool:
    """Return whether `cells` has a string type."""
    return cells.type in (pa.string(), pa.large_string())


def convert_to_text(cells: Cells) -> Cells:
    """Return `cells` as strings, with "" for null. Whole floats have no ".0"."""
    if not is_text(cells):
        if pa.types.is_integer(cells.type) or pa.types.is_temporal(cells.type):
            cells = cells.cast(pa.string())
        else:
            cells = pa.chunked_array([normalize_ids(cells.to_pylist())], pa.string())
    return cells.fill_null("") if cells.null_count else cells


def find_missing_cells(text: Cells) -> np.ndarray:
    """Return a mask of the cells of `text` that are one of `MISSING_VALUES`."""
    return np.asarray(pc.is_in(text, pa.array(MISSING_VALUES, text.type)))


def concatenate_cells(parts: Sequence[Cells]) -> Cells:
    """Join columns end to end; the result is text if their types differ."""
    if len({part.type for part in parts}) > 1:
        parts = [convert_to_text(part).cast(pa.large_string()) for part in parts]
    return pa.chunked_array([chunk for part in parts for chunk in part.chunks], parts[0].type)


def concatenate_columns(columns: Sequence[Column]) -> Column:
    """Join `columns` end to end, under the first one's name."""
    return Column(
        columns[0].name,
        concatenate_cells([column.cells for column in columns]),
        RowLocations.from_parts([column.locations for column in columns]),
    )


def concatenate_tables(tables: Sequence[Table], name: str) -> Table:
    """Join the parts of one table, which is called `name` in messages.

    Raises:
        DataError: The parts differ in their loaded columns.
    """
    columns = [{table.selection.names[i]: table.cells[i] for i in table.cells} for table in tables]
    first = tables[0]
    for table, cells_by_name in zip(tables, columns, strict=True):
        if cells_by_name.keys() != columns[0].keys():
            raise DataError(
                f"{table.name} has the columns {', '.join(cells_by_name)}, but {first.name} has "
                f"{', '.join(columns[0])}. The files of one table need the same columns."
            )
    return replace(
        first,
        name=name,
        cells={
            index: concatenate_cells([part[first.selection.names[index]] for part in columns])
            for index in first.cells
        },
        locations=RowLocations.from_parts([table.locations for table in tables]),
        skipped_rows=sum((table.skipped_rows for table in tables), Counter()),
    )
