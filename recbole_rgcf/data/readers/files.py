"""Open files, standard input and archive members as bytes or text, and detect their format."""

import bz2
import gzip
import io
import logging
import lzma
import re
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterator
from compression import zstd
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Self, cast

lazy import chardet

from recbole_rgcf.errors import DataError, SettingsError

log = logging.getLogger(__name__)

STANDARD_INPUT_NAMES = ("-", "/dev/stdin")
BLOCK_SIZE = 1 << 22
"""The number of characters that are parsed at a time."""

_DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], io.BufferedIOBase]] = {
    rb"\x1f\x8b": lambda stream: gzip.GzipFile(fileobj=stream),
    rb"\xfd7zXZ": lzma.LZMAFile,
    rb"BZh\d(1AY&SY|\x17rE8P)": bz2.BZ2File,
    rb"\x28\xb5\x2f\xfd": zstd.ZstdFile,
}
_ENCODING_SAMPLE_SIZE = 1 << 20
# A few ids are too little text to tell one legacy code page from another.
_DETECTED_ENCODINGS = "ascii utf-8 utf-8-sig utf-16 utf-16-le utf-16-be cp1252".split()
_READ_ERRORS = (OSError, EOFError, lzma.LZMAError, zlib.error, zstd.ZstdError, zipfile.BadZipFile)


@dataclass(frozen=True)
class InputFile:
    """Bytes that can be read more than once.

    Attributes:
        name: The name in messages.
        open_raw: Opens a new seekable stream of the bytes as they are stored.
        member_path: The path inside the directory or archive that holds the file, if any.
        encoding: The encoding of `open_text`.
    """

    name: str
    open_raw: Callable[[], IO[bytes]]
    member_path: PurePosixPath = PurePosixPath()
    encoding: str = "utf-8-sig"

    @classmethod
    def from_path(cls, path: Path) -> Self:
        """Return the file at `path`. Standard input and pipes are read into memory now."""
        if str(path) in STANDARD_INPUT_NAMES:
            return cls("standard input", partial(io.BytesIO, sys.stdin.buffer.read()))
        if path.is_file():
            return cls(str(path), partial(_open_path, path))
        with translate_read_errors(str(path)):
            return cls(str(path), partial(io.BytesIO, path.read_bytes()))

    @contextmanager
    def open_bytes(self) -> Iterator[IO[bytes]]:
        """Yield the decompressed bytes. A read error inside the block becomes a `DataError`."""
        with translate_read_errors(self.name), ExitStack() as stack:
            stream = stack.enter_context(self.open_raw())
            signature = stream.read(10)
            stream.seek(0)
            for pattern, open_decompressed in _DECOMPRESSORS.items():
                if re.match(pattern, signature):
                    stream = cast(IO[bytes], stack.enter_context(open_decompressed(stream)))
            yield stream

    def resolve_encoding(self, encoding: str | None) -> Self:
        """Return this file with `encoding`, or with the one that chardet detects if it is None."""
        if encoding is None:
            with self.open_bytes() as stream:
                sample = stream.read(_ENCODING_SAMPLE_SIZE) + stream.readline(_ENCODING_SAMPLE_SIZE)
            encoding = chardet.detect(
                sample,
                max_bytes=len(sample) + 1,
                include_encodings=_DETECTED_ENCODINGS,
                no_match_encoding="utf-8",
            )["encoding"]
            if encoding == "Windows-1252":
                log.warning("%s is read as %s. --encoding names another.", self.name, encoding)
        # The default decodes these too, and drops a byte-order mark.
        if encoding is None or encoding.lower() in ("ascii", "utf-8", "utf8"):
            return self
        return replace(self, encoding=encoding)

    @contextmanager
    def open_text(self) -> Iterator[IO[str]]:
        """Yield the text, with every line ending translated to a line feed."""
        with self.open_bytes() as stream:
            try:
                text_stream = io.TextIOWrapper(stream, self.encoding)
            except LookupError as error:
                raise SettingsError(f"{self.encoding} is not a text encoding.") from error
            try:
                with text_stream:
                    yield text_stream
            except UnicodeError as error:
                raise self.create_encoding_error() from error

    def create_encoding_error(self) -> DataError:
        """Return the error for a file that is not text in `encoding`."""
        return DataError(
            f"{self.name} is not {self.encoding.removesuffix('-sig')} text, a Parquet file, a "
            "workbook or a zip archive. For text, name its encoding, as in --encoding=cp1252."
        )


@contextmanager
def translate_read_errors(name: str) -> Iterator[None]:
    """Turn an I/O or decompression error inside the block into a `DataError` about `name`."""
    try:
        yield
    except _READ_ERRORS as error:
        raise DataError(f"{name} cannot be read: {str(error).partition('\n')[0]}") from error


def read_blocks(stream: IO[str]) -> Iterator[str]:
    """Yield the rest of `stream` in blocks of whole lines, each ending in a line feed."""
    while block := stream.read(BLOCK_SIZE):
        block += stream.readline()
        yield block if block.endswith("\n") else f"{block}\n"


def list_directory(directory: Path) -> list[InputFile]:
    """Return the files under `directory`, at any depth."""
    return [
        InputFile(str(path), partial(_open_path, path), PurePosixPath(path.relative_to(directory)))
        for path in directory.rglob("*")
        if path.is_file()
    ]


def list_archive(archive: zipfile.ZipFile, name: str) -> list[InputFile]:
    """Return the files in the open `archive`, which is called `name` in messages."""

    def open_member(member: zipfile.ZipInfo) -> IO[bytes]:
        try:
            return archive.open(member)
        except RuntimeError as error:  # encrypted, or an unsupported compression method
            raise DataError(f"{name} cannot be read: {error}. Extract it first.") from error

    return [
        InputFile(
            f"{name}/{member.filename}",
            partial(open_member, member),
            PurePosixPath(member.filename),
        )
        for member in archive.infolist()
        if not member.is_dir()
    ]


def _open_path(path: Path) -> IO[bytes]:
    return path.open("rb")
