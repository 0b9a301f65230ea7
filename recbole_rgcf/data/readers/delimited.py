"""Read CSV, TSV and other delimited text.

Arrow parses every block of lines in which each line is one well-formed data row. The csv module
parses the others row by row, since Arrow neither reports line numbers nor rejects stray quotes.
"""

import csv
import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import IO

lazy import numpy as np
lazy import pyarrow as pa
lazy import pyarrow.compute as pc
lazy import pyarrow.csv as arrow_csv

from recbole_rgcf.data.readers.files import InputFile, read_blocks
from recbole_rgcf.data.readers.roles import ColumnSelector
from recbole_rgcf.data.readers.rows import (
    MAX_HEADER_LINE,
    TableBuilder,
    create_header_error,
    expand_column_names,
    find_header,
)
from recbole_rgcf.data.readers.table import Table
from recbole_rgcf.errors import DataError

log = logging.getLogger(__name__)

_SEPARATORS = ("\t", ",", ";", "|", "::", " ")
_UNIT_SEPARATOR = "\x1f"
_MAX_CELL_LENGTH = 1 << 26
_MIN_REGULAR_LINE_COUNT = 8


@dataclass(frozen=True)
class _Dialect:
    separator: str
    has_quoting: bool = True

    @property
    def delimiter(self) -> str:
        """One ASCII character, as the parsers require."""
        return self.separator if len(self.separator.encode()) == 1 else _UNIT_SEPARATOR

    def create_reader(self, lines: Iterator[str], escape: str | None = None) -> Iterator[list[str]]:
        return csv.reader(
            lines,
            delimiter=self.delimiter,
            escapechar=escape,
            quoting=csv.QUOTE_MINIMAL if self.has_quoting else csv.QUOTE_NONE,
            skipinitialspace=True,
            strict=True,
        )

    def replace_separator(self, text: str) -> str:
        return text.replace(self.separator, self.delimiter)

    def split_line(self, line: str) -> list[str]:
        """Split one line into trimmed cells. Quotes that do not enclose a cell are kept."""
        line = self.replace_separator(line)
        for escape in (None, "\\") if '\\"' in line else (None,):
            try:
                return [cell.strip() for cell in next(self.create_reader(iter([line]), escape), [])]
            except csv.Error:
                continue
        cells = (cell.strip() for cell in line.split(self.delimiter))
        return [
            cell[1:-1] if cell.count('"') == 2 and cell[0] == cell[-1] == '"' else cell
            for cell in cells
        ]


def read_delimited(file: InputFile, selector: ColumnSelector) -> Table:
    """Read the columns that `selector` chooses from the delimited text in `file`."""
    with file.open_text() as stream:
        head = list(islice(stream, MAX_HEADER_LINE))
        dialect, builder, header_line_count = _read_header(file.name, head, selector)
        parser = _BlockParser(stream, dialect, builder, header_line_count + 1)
        # The first block continues the head, so that a quoted cell may cross between them.
        blocks = read_blocks(stream)
        first_block = "".join(head[header_line_count:]) + next(blocks, "")
        previous_limit = csv.field_size_limit(_MAX_CELL_LENGTH)
        try:
            for block in chain([first_block.removesuffix("\n") + "\n"], blocks):
                parser.parse_block(block)
        finally:
            csv.field_size_limit(previous_limit)
    if parser.stray_quote_lines:
        log.warning(
            "%s: unbalanced quotes are read as text, on %d line(s) from line %d.",
            *(file.name, len(parser.stray_quote_lines), parser.stray_quote_lines[0]),
        )
    return builder.build()


def _read_header(
    name: str, head: Sequence[str], selector: ColumnSelector
) -> tuple[_Dialect, TableBuilder, int]:
    """Return the dialect, an empty builder, and the number of lines before the first row."""
    settings = selector.settings
    separators = (settings.field_separator,) if settings.field_separator else _SEPARATORS
    rows_by_dialect = {
        dialect: [dialect.split_line(line) for line in head]
        for dialect in map(_Dialect, separators)
    }
    if (columns := settings.columns) and any(line.strip() for line in head):
        dialect = max(
            rows_by_dialect,
            key=lambda each: _score_separator(each.separator, rows_by_dialect[each], len(columns)),
        )
        rows = [cells for cells in rows_by_dialect[dialect] if any(cells)] or [[]]
        builder = TableBuilder(
            name, "line", expand_column_names(columns, len(rows[0]), name), selector
        )
        builder.replace_header(rows[0])
        return dialect, builder, 0

    for dialect, rows in rows_by_dialect.items():
        if dialect.separator == " " and not settings.field_separator:
            # A line with another separator is prose, or a header whose names are unknown.
            rows = [
                [] if any(other in line for other in _SEPARATORS[:-1]) else cells
                for line, cells in zip(head, rows, strict=True)
            ]
        if (index := find_header(rows, selector)) is not None:
            header = rows[index]
            builder = TableBuilder(name, "line", header, selector)
            builder.skip_title(rows[:index])
            # RecBole writes its atomic files without quoting.
            is_atomic = dialect.separator == "\t" and any(
                cell.endswith(":token") for cell in header
            )
            return _Dialect(dialect.separator, has_quoting=not is_atomic), builder, index + 1
    raise create_header_error(name, head, selector)


def _score_separator(
    separator: str, rows: Sequence[Sequence[str]], column_count: int
) -> tuple[int, ...]:
    """Return a sort key that is highest if `rows` have `column_count` cells each."""
    widths = [len(cells) for cells in rows]
    wide_row_count = sum(width >= column_count for width in widths)
    if separator == " ":  # spaces also occur inside cells, so any other separator has priority
        wide_row_count = min(wide_row_count, 1)
    return wide_row_count, widths.count(column_count), min(max(widths), column_count)


class _BlockParser:
    """Parses consecutive blocks of lines into a builder, and counts the lines."""

    def __init__(
        self, stream: IO[str], dialect: _Dialect, builder: TableBuilder, line_number: int
    ) -> None:
        self.stray_quote_lines: list[int] = []
        self._stream = stream
        self._dialect = dialect
        self._builder = builder
        self._line_number = line_number

    def parse_block(self, block: str) -> None:
        block = self._dialect.replace_separator(block)
        if not self._try_arrow(block):
            self._builder.add_rows(
                self._parse_rows([f"{line}\n" for line in block.split("\n")[:-1]])
            )

    def _try_arrow(self, block: str) -> bool:
        """Add `block` and return true if each of its lines is one well-formed data row."""
        builder, delimiter = self._builder, self._dialect.delimiter
        if delimiter == " " and ("  " in block or "\n " in block or block[0] == " "):
            return False
        if self._dialect.has_quoting and '"' in block:
            # A space before an opening quote, or text after a closing one.
            mark = rf"\x{ord(delimiter):02x}"
            pattern = rf'(^|[\n{mark}])( +"|"([^"]|"")*"[^"\n{mark}])'
            if pc.match_substring_regex(pa.scalar(block), pattern).as_py():
                return False
        width, line_count = len(builder.header), block.count("\n")
        names = [str(index) for index in builder.selection.indices]
        # A quote that is still open at the end of the block takes this extra row with it.
        data = f"{block}{delimiter * (width - 1)}\n".encode()
        try:
            table = arrow_csv.read_csv(
                pa.py_buffer(data),
                arrow_csv.ReadOptions(
                    column_names=[str(index) for index in range(width)],
                    use_threads=False,
                    block_size=len(data),
                ),
                arrow_csv.ParseOptions(
                    delimiter=delimiter,
                    quote_char='"' if self._dialect.has_quoting else False,
                    ignore_empty_lines=False,
                ),
                arrow_csv.ConvertOptions(
                    include_columns=names,
                    column_types=dict.fromkeys(names, pa.string()),
                    check_utf8=False,
                ),
            )
        except pa.ArrowInvalid:
            return False
        if len(table) != line_count + 1:
            return False
        columns = [pc.utf8_trim_whitespace(cells[:-1].combine_chunks()) for cells in table.columns]
        header_values = pa.array(builder.header_values, pa.string())
        is_blank = sum(np.asarray(pc.binary_length(cells)) for cells in columns) == 0
        if np.any(is_blank) or pc.any(pc.is_in(columns[0], header_values)).as_py():
            return False
        builder.add_columns(columns, np.arange(line_count) + self._line_number)
        self._line_number += line_count
        return True

    def _parse_rows(self, lines: list[str]) -> Iterator[tuple[int, list[str]]]:
        """Yield (line number, cells); `lines` is extended while a quoted cell continues."""
        width, end = len(self._builder.header), 0

        def iterate_lines() -> Iterator[str]:
            nonlocal end
            while end < len(lines) or (line := self._stream.readline()):
                if end == len(lines):
                    lines.append(self._dialect.replace_separator(line))
                end += 1
                yield lines[end - 1]

        reader = self._dialect.create_reader(iterate_lines())
        while (start := end) < len(lines):
            number = self._line_number + start
            try:
                cells = next(reader)
                is_stray = end - start > 1 and self._are_rows(lines[start:end])
            except csv.Error:
                is_stray = True
            if is_stray:
                cells, end = self._dialect.split_line(lines[start]), start + 1
                reader = self._dialect.create_reader(iterate_lines())
                if any('"' in cell for cell in cells):
                    self.stray_quote_lines.append(number)
            elif self.stray_quote_lines and len(cells) < width and any(cells):
                # It may be the rest of a malformed cell that spans lines.
                raise DataError(
                    f"{self._builder.name}, line {number} has {len(cells)} of {width} cells, after "
                    f"an unbalanced quote on line {self.stray_quote_lines[-1]}. A quote inside a "
                    "quoted cell must be doubled."
                )
            yield number, cells
        self._line_number += len(lines)

    def _are_rows(self, lines: Sequence[str]) -> bool:
        """Return whether the `lines` of one record are in fact rows between two stray quotes."""
        width = len(self._builder.header)
        counts = [line.count(self._dialect.delimiter) + 1 for line in lines if line.strip()]
        # Rows without their empty last cells, or with separators in a text, differ in width.
        [(common_count, frequency)] = Counter(counts).most_common(1)
        is_regular = frequency >= max(_MIN_REGULAR_LINE_COUNT, 0.75 * len(counts))
        if is_regular and common_count > 1 and abs(common_count - width) <= width // 3:
            return True
        # A few lines of a quoted text may have a row's number of separators by chance.
        has_lone_quotes = lines[0].count('"') == lines[-1].count('"') == 1
        return set(counts) == {width} and (len(counts) > 3 or (width != 2 and has_lone_quotes))
