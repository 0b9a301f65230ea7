"""Read JSON Lines, or one JSON array of objects."""

import json
import re
from collections.abc import Iterator
from functools import partial

lazy import duckdb
lazy import numpy as np
lazy import pyarrow as pa
lazy import pyarrow.compute as pc

from recbole_rgcf.data.readers.files import InputFile, read_blocks
from recbole_rgcf.data.readers.roles import ColumnSelector, MissingColumnError
from recbole_rgcf.data.readers.rows import TableBuilder
from recbole_rgcf.data.readers.sql import open_connection, run_query
from recbole_rgcf.data.readers.table import Cells, Table
from recbole_rgcf.errors import DataError

type _Block = tuple[Cells, np.ndarray]
"""JSON objects as text, and their line or record numbers."""

_COMMENT_PATTERN = r"#|//|/\*"
_KEYS_QUERY = "SELECT DISTINCT json_keys(cell) AS names FROM cells ORDER BY names"
_IS_OBJECT_QUERY = "SELECT json_valid(cell) AND starts_with(cell, '{') FROM cells"
_EXTRACT_QUERY = "SELECT json_extract_string(cell, ?) FROM cells"


def is_json(head: str) -> bool:
    """Return whether a text that starts with `head` is JSON objects, in lines or in an array."""
    head = re.sub(rf"\A(\s*({_COMMENT_PATTERN}).*\n)+", "", head)
    return bool(re.match(r"""\s*(\[\s*)?\{\s*["'}]|\s*\[\s*\]\s*$""", head))


def read_json(file: InputFile, selector: ColumnSelector) -> Table:
    """Read the keys that `selector` chooses from the objects in `file`, as text."""
    with file.open_text() as stream:
        is_array = stream.read(4096).lstrip().startswith("[")
    iterate_blocks = partial(iter, [_read_array(file)]) if is_array else partial(_read_lines, file)
    unit = "record" if is_array else "line"

    with open_connection() as connection:
        # Exports omit empty values, so any object may be the first to have a key.
        keys: dict[str, None] = {}
        for block in iterate_blocks():
            keys |= dict.fromkeys(_list_keys(connection, block, f"{file.name}, {unit}"))
        if not keys:
            raise MissingColumnError(f"{file.name} is empty.")
        builder = TableBuilder(file.name, unit, list(keys), selector)
        names = [builder.header[index] for index in builder.selection.indices]
        pointers = [f"/{name.replace('~', '~0').replace('/', '~1')}" for name in names]
        for objects, numbers in iterate_blocks():
            rows = run_query(connection, _EXTRACT_QUERY, objects, [pointers]).combine_chunks()
            columns = [pc.list_element(rows, index).fill_null("") for index in range(len(names))]
            builder.add_columns(columns, numbers)
    return builder.build()


def _list_keys(connection: duckdb.DuckDBPyConnection, block: _Block, label: str) -> list[str]:
    objects, numbers = block
    is_object = np.asarray(run_query(connection, _IS_OBJECT_QUERY, objects))
    if not is_object.all():
        index = int(is_object.argmin())
        text = objects[index].as_py()[:80]
        if re.match(_COMMENT_PATTERN, text):
            raise DataError(
                f"{label} {numbers[index]} is a comment, which JSON does not allow: {text!r}."
            )
        raise DataError(
            f"{label} {numbers[index]} is not a JSON object: {text!r}. "
            "The file must have one object on each line, or be one array of objects."
        )
    return list(pc.list_flatten(run_query(connection, _KEYS_QUERY, objects)).to_pylist())


def _read_lines(file: InputFile) -> Iterator[_Block]:
    line_number = 1
    with file.open_text() as stream:
        for block in read_blocks(stream):
            lines = pc.utf8_trim(pc.split_pattern(pa.array([block[:-1]]), "\n").values, " \t\ufeff")
            indices = np.flatnonzero(np.asarray(pc.binary_length(lines)))
            yield lines.take(indices), indices + line_number
            line_number += len(lines)


def _read_array(file: InputFile) -> _Block:
    with file.open_text() as stream:
        try:
            records = json.load(stream)
        except json.JSONDecodeError as error:
            raise DataError(f"{file.name}, line {error.lineno}: {error.msg} in JSON.") from error
    objects = pa.array([json.dumps(record) for record in records], pa.large_string())
    return objects, np.arange(len(records)) + 1
