import os
import stat

import pytest
import torch

from recbole_rgcf.errors import StorageError
from recbole_rgcf.storage import tensor_file
from recbole_rgcf.storage.migrations import Format
from recbole_rgcf.storage.tensor_file import read_tensor_file, write_tensor_file


@pytest.fixture
def path(tmp_path):
    tensors = {"weights": torch.arange(6.0), "mask": torch.tensor([True]), "empty": torch.ones(0)}
    write_tensor_file(tmp_path / "model", Format.MODEL, {"name": "é"}, tensors)
    return tmp_path / "model"


def test_round_trip(path):
    record, tensors = read_tensor_file(path, Format.MODEL)
    assert record == {"name": "é"}
    expected = {"weights": [0, 1, 2, 3, 4, 5], "mask": [True], "empty": []}
    assert {name: tensor.tolist() for name, tensor in tensors.items()} == expected


def test_checksum_does_not_depend_on_the_chunk_size(path, monkeypatch):
    monkeypatch.setattr(tensor_file, "_CHUNK_BYTES", 5)
    assert read_tensor_file(path, Format.MODEL)[0] == {"name": "é"}


def test_truncation_at_any_byte_raises(path):
    content = path.read_bytes()
    for length in range(len(content)):
        path.write_bytes(content[:length])
        with pytest.raises(StorageError, match="truncated"):
            read_tensor_file(path, Format.MODEL)


def test_flipped_bit_in_any_byte_raises(path):
    content = path.read_bytes()
    for index in range(len(content)):
        path.write_bytes(content[:index] + bytes([content[index] ^ 1]) + content[index + 1 :])
        with pytest.raises(StorageError, match="damaged"):
            read_tensor_file(path, Format.MODEL)


def test_overwriting_the_file_leaves_loaded_tensors_unchanged(path):
    _, tensors = read_tensor_file(path, Format.MODEL)
    path.write_bytes(bytes(path.stat().st_size))
    assert tensors["weights"].tolist() == [0, 1, 2, 3, 4, 5]


@pytest.mark.parametrize(("umask", "mode"), [(0o022, 0o644), (0o027, 0o640)])
def test_new_file_has_the_mode_of_the_umask(tmp_path, umask, mode):
    previous_umask = os.umask(umask)
    try:
        write_tensor_file(tmp_path / "new", Format.MODEL, {}, {})
    finally:
        os.umask(previous_umask)
    assert stat.S_IMODE((tmp_path / "new").stat().st_mode) == mode


def test_missing_file_other_format_and_newer_version_are_named(path, monkeypatch):
    with pytest.raises(StorageError, match="no saved model at"):
        read_tensor_file(path.with_name("missing"), Format.MODEL)
    with pytest.raises(StorageError, match="is a saved model, not a ranker"):
        read_tensor_file(path, Format.META_RANKER)
    monkeypatch.setattr(tensor_file, "get_format_version", lambda _: 99)
    write_tensor_file(path, Format.MODEL, {}, {})
    with pytest.raises(StorageError, match="format 99, which needs a newer"):
        read_tensor_file(path, Format.MODEL)
