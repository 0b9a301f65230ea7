"""Find the header among rows of text, and collect the rows below it into a table."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence

lazy import numpy as np
lazy import pyarrow as pa

from recbole_rgcf.config import InputSettings
from recbole_rgcf.data.readers.roles import ColumnSelector, MissingColumnError
from recbole_rgcf.data.readers.table import Cells, RowLocations, Table
from recbole_rgcf.errors import DataError

log = logging.getLogger(__name__)

MAX_HEADER_LINE = 50
_BYTE_ORDER_MARK = "\ufeff"


def find_header(rows: Iterable[Sequence[str]], selector: ColumnSelector) -> int | None:
    """Return the index of the row that names the id columns, or None.

    Of several, it is the first of the widest: a title or a note may contain the same words.
    """
    widths = {
        index: len(set(cells) - {""})
        for index, cells in enumerate(rows)
        if selector.is_header(cells)
    }
    return max(widths, key=widths.__getitem__, default=None)


def create_header_error(name: str, lines: Sequence[str], selector: ColumnSelector) -> DataError:
    """Return the error for the table `name`, whose first `lines` hold no header."""
    first_line = next((line.strip() for line in lines if line.strip()), None)
    if first_line is None:
        return MissingColumnError(f"{name} is empty.")
    roles = selector.id_roles
    fields = " and ".join(role.get_field(selector.settings) or role for role in roles)
    message = (
        f"{name}: no header names {fields}; the first line is {first_line[:300]!r}. If that is a "
        f"header, choose from it with {' and '.join(role.flag for role in roles)}. If the file has "
        f"no header, name all its columns in order, as in --columns={','.join(roles)}"
    )
    if len(roles) == 2:
        message += (
            ",rating,timestamp. If each line is a user and their items, pass "
            "--input_format=adjacency"
        )
    return MissingColumnError(f"{message}.")


def expand_column_names(columns: Sequence[str], cell_count: int, name: str) -> list[str]:
    """Return `columns`, and a generated name for each further one of `cell_count` cells.

    Raises:
        DataError: The rows of the table `name` have fewer cells than there are `columns`.
    """
    if cell_count < len(columns):
        raise MissingColumnError(
            f"{name}: --columns has {len(columns)} names, but the rows have {cell_count} cells. "
            "Correct it, or name the separator with --field_separator."
        )
    return [*columns, *(f"column_{index + 1}" for index in range(len(columns), cell_count))]


class TableBuilder:
    """Accumulates the selected columns of rows of text.

    Args:
        name: The table's name in messages.
        unit: "line" or "row": what row numbers count.
        header: The column names.
        selector: Chooses the columns to keep.
    """

    def __init__(
        self, name: str, unit: str, header: Sequence[str], selector: ColumnSelector
    ) -> None:
        self.name = name
        self.header = list(header)
        self.selection = selector.select_columns(header, name)
        self._selector = selector
        self._label = f"{name}, {unit}"
        self._chunks: dict[int, list[Cells]] = {index: [] for index in self.selection.indices}
        self._number_chunks = [np.zeros(0, np.int64)]
        self._skipped_rows: Counter[str] = Counter()
        self._headers = [self.header]

    def skip_title(self, rows: Sequence[Sequence[str]]) -> None:
        """Record that `rows` are above the header; those as wide as it are counted as data."""
        cell_counts = [count for cells in rows if (count := sum(map(bool, cells)))]
        if cell_counts:
            log.info("%s: skipped %d lines above the header.", self.name, len(cell_counts))
        width = sum(map(bool, self.header))
        self._skipped_rows.update("above the header" for count in cell_counts if count >= width)

    def replace_header(self, cells: Sequence[str]) -> None:
        """Skip rows equal to `cells` if they are the file's own header, which `columns` renames."""
        default_selector = ColumnSelector(InputSettings(), self._selector.id_roles)
        if default_selector.is_header(cells):
            self._headers.append(list(cells))

    @property
    def header_values(self) -> set[str]:
        """The values that a cell may have in a repeated header."""
        names = {
            change_case(name)
            for header in self._headers
            for name in header
            for change_case in (str, str.lower, str.upper, str.title)
        }
        # A byte-order mark before a quoted name keeps the quotes from being removed.
        return names | {
            f"{_BYTE_ORDER_MARK}{quote}{name}{quote}" for name in names for quote in ("", '"')
        }

    def add_columns(self, columns: Sequence[Cells], numbers: np.ndarray) -> None:
        """Append data rows, as one array for each selected column, and their row `numbers`."""
        for chunks, cells in zip(self._chunks.values(), columns, strict=True):
            chunks.append(cells)
        self._number_chunks.append(numbers)

    def add_rows(self, rows: Iterable[tuple[int, list[str]]]) -> None:
        """Append (row number, cells) pairs. Blank rows and repeated headers are skipped.

        Raises:
            DataError: A row has a value beyond the last column, or is a reordered header.
        """
        width, indices = len(self.header), self.selection.indices
        header_values = self.header_values
        columns: list[list[str]] = [[] for _ in indices]
        numbers = []
        for number, cells in rows:
            if not "".join(cells).strip():
                if len(cells) > 1:
                    self._skipped_rows["blank row"] += 1
                continue
            if len(cells) < width:
                cells += [""] * (width - len(cells))
            elif len(cells) > width and "".join(cells[width:]).strip():
                raise DataError(
                    f"{self._label} {number} has {len(cells)} cells, but there are {width} "
                    "columns. A cell that contains the separator must be in double quotes."
                )
            if cells[indices[0]].strip() in header_values and self._is_header(number, cells):
                self._skipped_rows["repeated header"] += 1
                continue
            numbers.append(number)
            for column, index in zip(columns, indices, strict=True):
                column.append(cells[index].strip())
        arrays = [pa.array(column, pa.string()) for column in columns]
        self.add_columns(arrays, np.array(numbers, np.int64))

    def build(self) -> Table:
        """Return the table of all rows added so far."""
        return Table(
            self.name,
            self.selection,
            {
                index: pa.chunked_array(chunks, pa.string())
                for index, chunks in self._chunks.items()
            },
            RowLocations.from_numbers(self._label, np.concatenate(self._number_chunks)),
            skipped_rows=self._skipped_rows,
        )

    def _is_header(self, number: int, cells: Sequence[str]) -> bool:
        """Return whether row `number` repeats a header; raise `DataError` if it reorders one."""
        for header in self._headers:
            expected = [name.lower() for name in header]
            names = [cell.strip(f'{_BYTE_ORDER_MARK}" ').lower() for cell in cells[: len(header)]]
            if names == expected:
                return True
            if sorted(names) == sorted(expected) and not any(map(str.isdigit, names)):
                raise DataError(
                    f"{self._label} {number} repeats the header with its columns in another "
                    "order. Files that are concatenated need the same column order."
                )
        return False
