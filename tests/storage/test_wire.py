import json
from dataclasses import dataclass

import pytest
import torch

from recbole_rgcf.storage import wire
from recbole_rgcf.storage.wire import decode_value, encode_value, register_wire_type


@pytest.fixture(autouse=True)
def isolated_registry(monkeypatch):
    monkeypatch.setattr(wire, "_wire_names", {})
    monkeypatch.setattr(wire, "_classes", {})


def test_renamed_class_with_an_added_field_reads_the_same_description():
    @register_wire_type("Table", rows="values", notes="notes")
    @dataclass
    class Original:
        values: tuple
        notes: dict

    tensors = {}
    description = encode_value(Original((torch.ones(2), 3), {"tensor": "text"}), tensors)
    parts = {"rows": [{"tensor": "part0"}, 3], "notes": {"mapping": {"tensor": "text"}}}
    assert json.loads(json.dumps(description)) == {"type": "Table", "parts": parts}

    @register_wire_type("Table", rows="entries", notes="metadata", scale="scale")
    @dataclass
    class Renamed:
        entries: tuple
        metadata: dict
        scale: float = 1.0

    expected = Renamed((tensors["part0"], 3), {"tensor": "text"}, 1.0)
    assert decode_value(description, tensors) == expected


def test_unregistered_type_is_not_constructed():
    with pytest.raises(KeyError, match="pathlib.Path"):
        decode_value({"type": "pathlib.Path", "parts": {}}, {})
