"""One safetensors file with a JSON record of any size, and a checksum."""

import json
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from recbole_rgcf.config import Record
from recbole_rgcf.errors import StorageError
from recbole_rgcf.runtime import write_atomically
from recbole_rgcf.storage.migrations import Format, get_format_version, migrate_record
from recbole_rgcf.storage.wire import Tensors

_HEADER_TENSOR = "json"
_CHECKSUM_KEY = "crc32"
_CHUNK_BYTES = 1 << 24


def _compute_checksum(tensors: Tensors) -> str:
    """The CRC-32 of each tensor's description and bytes, whose chunks are summed in parallel."""
    chunks = []
    for name, tensor in sorted(tensors.items()):
        chunks.append(memoryview(f"{name} {tensor.dtype} {list(tensor.shape)}".encode()))
        content = tensor.numpy().reshape(-1).view("uint8").data
        chunks += (content[n : n + _CHUNK_BYTES] for n in range(0, len(content), _CHUNK_BYTES))
    checksum = 0
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        for chunk, chunk_checksum in zip(chunks, pool.map(zlib.crc32, chunks), strict=True):
            checksum = zlib.crc32_combine(checksum, chunk_checksum, len(chunk))
    return f"{checksum:08x}"


def write_tensor_file(path: Path, file_format: Format, record: Record, tensors: Tensors) -> None:
    """Replace `path` atomically. `tensors` must be contiguous and on the CPU."""
    version = get_format_version(file_format)
    header = json.dumps({"kind": file_format, "format_version": version, "about": record})
    header_tensor = torch.frombuffer(bytearray(header.encode()), dtype=torch.uint8)
    tensors = tensors | {_HEADER_TENSOR: header_tensor}
    arrays = {name: tensor.numpy() for name, tensor in tensors.items()}
    with write_atomically(path) as temporary:
        try:
            save_file(arrays, temporary, {_CHECKSUM_KEY: _compute_checksum(tensors)})
        except SafetensorError as error:
            raise StorageError(
                f"The {file_format} could not be written to {path}: {error}"
            ) from error


def read_tensor_file(path: Path, file_format: Format) -> tuple[Record, Tensors]:
    """Return the file's record, migrated to the current version, and its tensors.

    Raises:
        StorageError: The file is missing, damaged, of another format or of a newer version.
    """
    if not path.is_file():
        raise StorageError(f"There is no {file_format} at {path}.")
    try:
        # A memory map would change, or raise SIGBUS, when the file is overwritten.
        with safe_open(path, framework="pt", backend="pread") as file:
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            metadata = file.metadata()
        if metadata and metadata.get(_CHECKSUM_KEY) != _compute_checksum(tensors):
            raise ValueError("its checksum differs")
        header = json.loads(tensors.pop(_HEADER_TENSOR).numpy().tobytes())
        if header["kind"] != file_format:
            raise StorageError(f"{path} is a {header['kind']}, not a {file_format}.")
        version = header["format_version"]
        return migrate_record(file_format, version, header["about"], str(path), tensors), tensors
    except StorageError:
        raise
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise StorageError(
            f"{path} is truncated, damaged or not a {file_format}: {error}"
        ) from error
