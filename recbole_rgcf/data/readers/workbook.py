"""Read a sheet of an Excel or OpenDocument workbook."""

import logging
from collections.abc import Sequence

lazy import python_calamine

from recbole_rgcf.data.readers.files import InputFile
from recbole_rgcf.data.readers.ids import normalize_ids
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


def read_workbook(file: InputFile, selector: ColumnSelector) -> Table:
    """Read the columns that `selector` chooses from the first sheet that has a header.

    Visible sheets come before hidden ones. With `columns`, the first sheet with cells is read.
    """
    sheets = _load_sheets(file)
    heads = {
        name: [_format_row(row) for row in rows[:MAX_HEADER_LINE]] for name, rows in sheets.items()
    }
    columns = selector.settings.columns
    header_indices = {
        name: index
        for name, head in heads.items()
        if (index := -1 if columns else find_header(head, selector)) is not None
    }
    if not header_indices:
        lines = [",".join(cells).strip(",") for head in heads.values() for cells in head]
        raise create_header_error(file.name, lines, selector)
    (sheet_name, index), *others = header_indices.items()
    if others:
        log.warning(
            "%s: only sheet '%s' is read, not %s.",
            *(file.name, sheet_name, ", ".join(f"'{name}'" for name, _ in others)),
        )
    head = heads[sheet_name]
    header = expand_column_names(columns, len(head[0]), file.name) if columns else head[index]
    builder = TableBuilder(file.name, "row", header, selector)
    if columns:
        builder.replace_header(head[0])
    else:
        builder.skip_title(head[:index])
    builder.add_rows(enumerate(map(_format_row, sheets[sheet_name][index + 1 :]), index + 2))
    return builder.build()


def _load_sheets(file: InputFile) -> dict[str, Sequence[Sequence[object]]]:
    """Return the rows of each sheet that has any, by sheet name."""
    rows_by_name: dict[str, Sequence[Sequence[object]]] = {}
    with file.open_bytes() as stream:
        try:
            workbook = python_calamine.CalamineWorkbook.from_filelike(stream)
            visible = python_calamine.SheetVisibleEnum.Visible
            for entry in sorted(workbook.sheets_metadata, key=lambda each: each.visible != visible):
                if entry.typ == python_calamine.SheetTypeEnum.WorkSheet:
                    sheet = workbook.get_sheet_by_name(entry.name, load_merged_cells=False)
                    rows_by_name[entry.name] = sheet.to_python(skip_empty_area=False)
        except python_calamine.CalamineError as error:
            raise DataError(f"{file.name} is not a readable workbook: {error}") from error
    return {name: rows for name, rows in rows_by_name.items() if rows}


def _format_row(row: Sequence[object]) -> list[str]:
    return [cell.strip() for cell in normalize_ids(row)]
