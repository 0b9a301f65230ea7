"""Stream tables to standard output or to a file, in the format that the file's name implies."""

import io
import logging
import os
import re
import stat
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import IO, cast
lazy import bz2
lazy import gzip
lazy import lzma
lazy import zipfile
lazy from compression import zstd

import pandas as pd
lazy import pyarrow as pa
lazy from pyarrow.parquet import ParquetWriter

from recbole_rgcf.errors import StorageError
from recbole_rgcf.runtime import write_atomically

logger = logging.getLogger(__name__)

type _Writer = Callable[[Iterable[pd.DataFrame], IO[bytes]], None]

_COMPRESSION_SUFFIXES = (".gz", ".bz2", ".xz", ".zst", ".zip")
# A reader that trusts one of these suffixes could not open CSV. Any other suffix gets CSV.
_UNSUPPORTED_SUFFIXES = frozenset(
    """.7z .arrow .avro .br .db .dta .duckdb .feather .h5 .hdf .hdf5 .htm .html .ipc .lz4 .lzma .npy
    .npz .ods .orc .pdf .pickle .pkl .pt .pth .rar .safetensors .sav .sqlite .sqlite3 .tar .tgz .xls
    .xlsb .xlsm .xlsx .xml .yaml .yml .zstd""".split()
)
_STDOUT_DESCRIPTOR = 1
# A spreadsheet evaluates a cell that starts with = + - or @, unless it is a signed number.
_FORMULA_PATTERN = re.compile(
    r"\s*(?![-+](?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?\Z)[=+\-@].", re.DOTALL
)


def write_tables(
    parts: Iterable[pd.DataFrame], path: Path | None, input_paths: Iterable[Path] = ()
) -> None:
    """Write consecutive parts of one table, holding one part in memory at a time.

    The suffix of `path` selects the format: `.tsv`, `.jsonl` or `.ndjson` (one object per line),
    `.json` (one array), `.parquet`, and otherwise CSV. It may be followed by `.gz`, `.bz2`, `.xz`,
    `.zst` or `.zip`. In CSV and TSV, text that a spreadsheet would evaluate as a formula gets a
    leading `'`. A regular file is replaced only after the last part is written.

    Args:
        parts: DataFrames with the same columns. Their indices are not written.
        path: The output file, FIFO or device; None writes CSV to standard output.
        input_paths: Files that the output must not overwrite.

    Raises:
        StorageError: `path` is one of `input_paths`, is a directory or has the suffix of an
            unsupported format, in which cases `parts` is not consumed; or writing fails.
    """
    if path is None:
        sys.stdout.writelines(_format_delimited(parts, ","))
        sys.stdout.flush()
        return
    write_parts = _get_writer(path)
    try:
        _validate_output_path(path, input_paths)
        with _open_output(path) as file, _compress_output(file, path) as stream:
            write_parts(parts, stream)
    except BrokenPipeError:  # the reader has enough rows, which the caller may treat as success
        raise
    except OSError as error:
        raise StorageError(f"Cannot write output={path}: {error.strerror or error}.") from error


def _get_writer(path: Path) -> _Writer:
    is_compressed = path.suffix.lower() in _COMPRESSION_SUFFIXES
    match Path(path.stem if is_compressed else path.name).suffix.lower():
        case ".parquet" | ".pq":
            return _write_parquet
        case ".json":
            return partial(_write_text, _format_json_array)
        case ".jsonl" | ".ndjson":
            return partial(_write_text, _format_json_lines)
        case ".tsv" | ".tab":
            return partial(_write_text, partial(_format_delimited, separator="\t"))
        case suffix if suffix in _UNSUPPORTED_SUFFIXES or suffix in _COMPRESSION_SUFFIXES:
            raise StorageError(
                f"Cannot write output={path}: the format {suffix} is not supported. Use .csv, "
                ".tsv, .jsonl, .json or .parquet, optionally followed by one of "
                f"{', '.join(_COMPRESSION_SUFFIXES)}."
            )
        case _:
            return partial(_write_text, partial(_format_delimited, separator=","))


def _validate_output_path(path: Path, input_paths: Iterable[Path]) -> None:
    target = path.resolve()  # `missing/../input.csv` does not exist until it is resolved
    if target.is_dir():
        raise StorageError(f"output={path} is a directory; it must name a file.")
    if not target.is_file():  # one terminal may be both the input and the output
        return
    for input_path in input_paths:
        if input_path.exists() and target.samefile(input_path):
            raise StorageError(f"output={path} would overwrite the input file {input_path}.")


def _is_redirected_stdout(path: Path) -> bool:
    try:
        status = os.fstat(_STDOUT_DESCRIPTOR)
        return stat.S_ISREG(status.st_mode) and os.path.samestat(path.stat(), status)
    except OSError:
        return False


@contextmanager
def _open_output(path: Path) -> Iterator[IO[bytes]]:
    if _is_redirected_stdout(path):  # replacing the file would defeat `/dev/stdout >> log`
        sys.stdout.flush()
        with open(_STDOUT_DESCRIPTOR, "wb", closefd=False) as file:
            yield file
    else:
        with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
            yield file


@contextmanager
def _compress_output(file: IO[bytes], path: Path) -> Iterator[IO[bytes]]:
    """Yield a stream into `file`. An archive's member is named after `path`, not after `file`."""
    stream: io.BufferedIOBase | IO[bytes]
    with ExitStack() as stack:
        match path.suffix.lower():
            case ".gz":
                stream = stack.enter_context(gzip.GzipFile(path.stem, "wb", fileobj=file))
            case ".bz2":
                stream = stack.enter_context(bz2.BZ2File(file, "wb"))
            case ".xz":
                stream = stack.enter_context(lzma.LZMAFile(file, "wb"))
            case ".zst":
                stream = stack.enter_context(zstd.ZstdFile(file, "wb"))
            case ".zip":
                member_name = path.stem if Path(path.stem).suffix else f"{path.stem}.csv"
                member = zipfile.ZipInfo(member_name, time.localtime()[:6])
                member.compress_type = zipfile.ZIP_DEFLATED
                member.external_attr = (stat.S_IFREG | 0o644) << 16
                archive = stack.enter_context(zipfile.ZipFile(file, "w"))
                # The size is unknown in advance, and may exceed 2 GiB.
                stream = stack.enter_context(archive.open(member, "w", force_zip64=True))
            case _:
                stream = file
        yield cast(IO[bytes], stream)


def _write_text(
    format_parts: Callable[[Iterable[pd.DataFrame]], Iterator[str]],
    parts: Iterable[pd.DataFrame],
    stream: IO[bytes],
) -> None:
    for text in format_parts(parts):
        stream.write(text.encode())


def _format_delimited(parts: Iterable[pd.DataFrame], separator: str) -> Iterator[str]:
    escaped_values: set[str] = set()
    for index, part in enumerate(parts):
        for column in part.select_dtypes(exclude=["number", "bool", "datetime"]):
            if formulas := _find_formulas(part[column]):
                escaped_values |= formulas
                values = [
                    f"'{value}" if isinstance(value, str) and value in formulas else value
                    for value in part[column].tolist()
                ]
                part = part.assign(**{column: values})
        yield part.to_csv(sep=separator, index=False, header=index == 0, lineterminator="\n")
    if escaped_values:
        logger.warning(
            "%d distinct values would run as formulas in a spreadsheet, so they start with ' in "
            "the output. Parquet and JSON output keep them unchanged.",
            len(escaped_values),
        )


def _find_formulas(column: pd.Series) -> set[str]:
    # An object column may hold lists, which `unique` cannot hash.
    values = (column if column.dtype == object else column.unique()).tolist()
    return {value for value in values if isinstance(value, str) and _FORMULA_PATTERN.match(value)}


def _format_json_lines(parts: Iterable[pd.DataFrame]) -> Iterator[str]:
    for part in parts:
        if len(part):
            yield part.to_json(
                orient="records",
                lines=True,
                double_precision=15,
                date_format="iso",
                force_ascii=False,
            )


def _format_json_array(parts: Iterable[pd.DataFrame]) -> Iterator[str]:
    yield "["
    for index, lines in enumerate(_format_json_lines(parts)):
        yield (",\n" if index else "\n") + lines.removesuffix("\n").replace("\n", ",\n")
    yield "\n]\n"


def _write_parquet(parts: Iterable[pd.DataFrame], stream: IO[bytes]) -> None:
    tables = (pa.Table.from_pandas(part, preserve_index=False) for part in parts)
    first_table = pa.table({})
    for first_table in tables:  # an empty part may lack its columns' types
        if first_table.num_rows:
            break
    schema = pa.schema([(field.name, _widen_type(field.type)) for field in first_table.schema])
    with ParquetWriter(stream, schema) as writer:
        writer.write_table(first_table.cast(schema))
        for table in tables:
            if table.num_rows:
                writer.write_table(table.cast(schema))


def _widen_type(data_type: pa.DataType) -> pa.DataType:
    """Return a type that also holds later parts, which may have more categories or fewer nulls."""
    if pa.types.is_dictionary(data_type):
        data_type = data_type.value_type
    return pa.large_string() if pa.types.is_null(data_type) else data_type
