"""Read typed columns: Parquet files, and pandas or Polars frames."""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable
from urllib.parse import unquote

lazy import numpy as np
lazy import pandas as pd
lazy import pyarrow as pa
lazy import pyarrow.parquet as pq

from recbole_rgcf.data.readers.files import InputFile
from recbole_rgcf.data.readers.ids import normalize_ids
from recbole_rgcf.data.readers.roles import ColumnSelection, ColumnSelector
from recbole_rgcf.data.readers.table import Cells, RowLocations, Table
from recbole_rgcf.errors import DataError

_FRAME_NAME = "The DataFrame"
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


@runtime_checkable
class Frame(Protocol):
    """A pandas or Polars frame, or any other table that exports an Arrow stream."""

    def __arrow_c_stream__(self, requested_schema: object = None) -> object: ...


def read_parquet(file: InputFile, selector: ColumnSelector) -> Table:
    """Read the columns that `selector` chooses; `key=value` directories are text columns."""
    partitions = dict(part.split("=", 1) for part in file.member_path.parts[:-1] if "=" in part)
    with file.open_bytes() as stream:
        try:
            parquet_file = pq.ParquetFile(stream)
            stored_names = parquet_file.schema_arrow.names
            names = [*stored_names, *(key for key in partitions if key not in stored_names)]
            selection = selector.select_columns(names, file.name)
            selected_names = [names[index] for index in selection.indices]
            table = parquet_file.read([name for name in selected_names if name in stored_names])
        except pa.ArrowException as error:
            raise DataError(f"{file.name} is not a readable Parquet file: {error}") from error
    for key in partitions.keys() - set(stored_names):
        value = unquote(partitions[key]).replace(_HIVE_NULL, "")
        table = table.append_column(key, pa.repeat(value, len(table)))
    return _create_table(file.name, selection, [table[name] for name in selected_names])


def read_frame(frame: Frame, selector: ColumnSelector) -> Table:
    """Read the columns that `selector` chooses; named levels of a pandas index are columns."""
    if not isinstance(frame, pd.DataFrame):
        table = pa.table(frame)
        selection = selector.select_columns(table.column_names, _FRAME_NAME)
        return _create_table(_FRAME_NAME, selection, [table[index] for index in selection.indices])
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    flat_frame = frame.reset_index(levels) if levels else frame
    selection = selector.select_columns([str(name) for name in flat_frame.columns], _FRAME_NAME)
    columns = [convert_series(flat_frame.iloc[:, index]) for index in selection.indices]
    return _create_table(_FRAME_NAME, selection, columns)


def convert_series(series: pd.Series) -> Cells:
    """Return `series` in its own type, or as text if it has several."""
    try:
        cells = pa.array(series, from_pandas=True)
    except pa.ArrowException, OverflowError:  # mixed types, or integers beyond 64 bits
        cells = pa.array(normalize_ids(series), pa.large_string())
    return cells if isinstance(cells, pa.ChunkedArray) else pa.chunked_array([cells])


def _decode_cells(cells: Cells) -> Cells:
    """Replace the dictionary and view encodings, which few compute functions accept."""
    if pa.types.is_dictionary(cells.type):
        value_type = cells.type.value_type
        if pa.types.is_string_view(value_type):
            value_type = pa.large_string()
        chunks = [chunk.dictionary.cast(value_type).take(chunk.indices) for chunk in cells.chunks]
        return pa.chunked_array(chunks, value_type)
    if pa.types.is_string_view(cells.type):
        return cells.cast(pa.large_string())
    return cells.cast(pa.large_binary()) if pa.types.is_binary_view(cells.type) else cells


def _create_table(name: str, selection: ColumnSelection, columns: Sequence[Cells]) -> Table:
    cells = dict(zip(selection.indices, map(_decode_cells, columns), strict=True))
    locations = RowLocations.from_numbers(f"{name}, row", np.arange(len(columns[0])) + 1)
    return Table(name, selection, cells, locations, is_text=False)
