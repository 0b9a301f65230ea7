"""Choose the reader for a source, and read pairs, id lists and feature tables with it."""

import logging
import re
import zipfile
from collections.abc import Collection, Sequence
from os import PathLike
from pathlib import Path

lazy import pandas as pd

from recbole_rgcf.config import InputSettings
from recbole_rgcf.data.readers.adjacency import read_adjacency
from recbole_rgcf.data.readers.columnar import Frame, read_frame, read_parquet
from recbole_rgcf.data.readers.delimited import read_delimited
from recbole_rgcf.data.readers.files import InputFile, list_archive, list_directory
from recbole_rgcf.data.readers.json_records import is_json, read_json
from recbole_rgcf.data.readers.roles import ID_ROLES, ColumnSelector, MissingColumnError, Role
from recbole_rgcf.data.readers.table import Table, concatenate_tables, convert_to_text
from recbole_rgcf.data.readers.tokens import encode_tokens
from recbole_rgcf.data.readers.workbook import read_workbook
from recbole_rgcf.errors import DataError

log = logging.getLogger(__name__)

type Source = str | PathLike[str] | Frame
"""A path, "-" for standard input, or a pandas or Polars frame."""

_WORKBOOK_MEMBERS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}
_TABLE_MEMBER = re.compile(
    r"(?!readme|licen[sc]e)([^.]*|.*\.(csv|tsv|txt|dat|data|inter|jsonl?|ndjson|parquet|pq|xlsx))"
    r"(\.(gz|xz|bz2|zst))?",
    re.IGNORECASE,
)
_INTERACTIONS_MEMBER = re.compile(r"(ratings?|interactions|events)\..*|u\.data", re.IGNORECASE)


def read_table(
    source: Source,
    settings: InputSettings,
    required_roles: Collection[Role] = ID_ROLES,
    optional_roles: Collection[Role] = (),
    *,
    extra_columns: Collection[str] = (),
    read_all_columns: bool = False,
    accept_standard_names: bool = False,
) -> Table:
    """Load some columns of a table. The format is detected from the content.

    Args:
        source: A file, a directory or zip archive of files, standard input or a frame.
        settings: The column names, encoding and layout that the user set.
        required_roles: Roles that must have a column; at least one is an id role.
        optional_roles: Roles to load if they have a column.
        extra_columns: Names of further columns to load if they exist.
        read_all_columns: Whether to load every column.
        accept_standard_names: Whether a role's standard name is accepted if the table lacks the
            name in `settings`, which may describe another file.

    Returns:
        Every data row in order, with its cells unparsed.

    Raises:
        DataError: The source cannot be read, or lacks a required column.
    """
    selector = ColumnSelector(
        settings,
        required_roles,
        optional_roles,
        extra_columns,
        read_all_columns,
        accept_standard_names,
    )
    if not isinstance(source, str | PathLike):
        if not isinstance(source, Frame):
            raise DataError(f"Expected a path or a DataFrame, not {type(source).__name__}.")
        return read_frame(source, selector)
    path = Path(source).expanduser()
    if str(path) != "-" and path.is_dir():
        return _read_members(list_directory(path), str(path), selector)
    return _read_file(InputFile.from_path(path), selector)


def read_pairs(source: Source, settings: InputSettings) -> pd.DataFrame:
    """Read (user, item) pairs.

    Args:
        source: A table with a user and an item column.
        settings: How to read it.

    Returns:
        The text columns `user_id` and `item_id`, with every data row in order. A missing id is "".
    """
    table = read_table(source, settings, accept_standard_names=True)
    columns = {role.value: encode_tokens([table], [role]).to_list() for role in ID_ROLES}
    return pd.DataFrame(columns, dtype=str)


def read_ids(source: Source, role: Role | str, settings: InputSettings) -> list[str]:
    """Read a list of users or items.

    Args:
        source: A table with a column for `role`.
        role: `Role.USER` or `Role.ITEM`, or its standard name.
        settings: How to read the table.

    Returns:
        The id of every data row in order, with repeats. A missing id is "".
    """
    table = read_table(source, settings, [Role(role)], accept_standard_names=True)
    return encode_tokens([table], [Role(role)]).to_list()


def read_features(source: Source, role: Role | str, settings: InputSettings) -> pd.DataFrame:
    """Read a table of user or item attributes.

    Args:
        source: A table with a column for `role`.
        role: `Role.USER` or `Role.ITEM`, or its standard name.
        settings: How to read the table.

    Returns:
        Every column as text, with "" for a missing cell. The id column comes first, under the
        role's standard name; the others keep their names, with any RecBole type suffix.
    """
    role = Role(role)
    table = read_table(source, settings, [role], read_all_columns=True, accept_standard_names=True)
    indices = [index for index in table.cells if index != table.selection.role_indices[role]]
    columns = [encode_tokens([table], [role]).to_list()]
    columns += [convert_to_text(table.cells[index]).to_pylist() for index in indices]
    frame = pd.DataFrame(dict(enumerate(columns)), dtype=str)
    return frame.set_axis([role.value, *(table.selection.names[i] for i in indices)], axis=1)


def _read_file(file: InputFile, selector: ColumnSelector) -> Table:
    with file.open_bytes() as stream:
        signature = stream.read(4)
        if signature in (b"PK\x03\x04", b"PK\x05\x06"):
            with zipfile.ZipFile(stream) as archive:
                if _WORKBOOK_MEMBERS.isdisjoint(archive.namelist()):
                    return _read_members(list_archive(archive, file.name), file.name, selector)
    if signature in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
        return read_workbook(file, selector)
    if signature == b"PAR1":
        return read_parquet(file, selector)
    file = file.resolve_encoding(selector.settings.encoding)
    if selector.settings.input_format == "adjacency":
        return read_adjacency(file, selector)
    with file.open_text() as text_stream:
        head = text_stream.read(4096)
    if "\0" in head.partition("\n")[0]:
        raise file.create_encoding_error()
    return read_json(file, selector) if is_json(head) else read_delimited(file, selector)


def _read_members(files: Sequence[InputFile], name: str, selector: ColumnSelector) -> Table:
    """Read the one table among the `files` of a directory or archive, or all of its parts."""
    files = [
        file
        for file in sorted(files, key=_get_natural_sort_key)
        if not any(
            part.startswith((".", "_")) and "=" not in part for part in file.member_path.parts
        )
    ]
    if len(files) > 1:
        files = [file for file in files if _TABLE_MEMBER.fullmatch(file.member_path.name)]
    named_files = [file for file in files if _INTERACTIONS_MEMBER.fullmatch(file.member_path.name)]
    if len(named_files) == 1 and len(selector.id_roles) == 2:
        files = named_files

    tables, errors = {}, []
    for file in files:
        try:
            tables[file] = _read_file(file, selector)
        except MissingColumnError as error:
            if len(files) == 1:
                raise
            errors.append(str(error))
    if not tables:
        raise DataError(f"{name} holds no table with the required columns. {' '.join(errors[:1])}")
    if len({_get_part_pattern(file) for file in tables}) > 1:
        raise DataError(
            f"{name} holds several tables with the required columns: "
            f"{', '.join(str(file.member_path) for file in tables)}. Give the path of one file."
        )
    if errors:
        skipped_names = [str(file.member_path) for file in files if file not in tables]
        log.warning("%s: skipped %s, without the required columns.", name, ", ".join(skipped_names))
    if len(tables) > 1:
        log.info("%s: read %d files as one table.", name, len(tables))
        return concatenate_tables(list(tables.values()), name)
    (table,) = tables.values()
    log.info("Read %s.", table.name)
    return table


def _get_natural_sort_key(file: InputFile) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(20), str(file.member_path))


def _get_part_pattern(file: InputFile) -> str:
    """Return a key that is equal for the parts of one table, whose names differ by an id."""
    name = file.member_path.name
    return "part" if name.startswith("part") else re.sub(r"[0-9a-f]{8}[0-9a-f-]*|\d+", "", name)
