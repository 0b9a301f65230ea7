import pytest

from recbole_rgcf.errors import StorageError
from recbole_rgcf.storage.journal import append_journal_record, read_journal


@pytest.fixture
def path(tmp_path):
    for index in range(2):
        append_journal_record(tmp_path / "journal.jsonl", {"index": index})
    return tmp_path / "journal.jsonl"


def read_indices(path):
    return read_journal(path, lambda record: record["index"])


def test_truncation_at_any_byte_keeps_the_complete_lines_and_allows_appending(path):
    content = path.read_bytes()
    for length in range(len(content) + 1):
        path.write_bytes(content[:length])
        expected = list(range(content[:length].count(b"\n")))
        assert read_indices(path) == expected
        with path.open("ab") as file:
            file.write(content.splitlines(keepends=True)[1])
        assert read_indices(path) == [*expected, 1]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"format_version": 99}', "line 3.*newer"),
        ('{"index": 2}', "line 3.*format_version"),
        ("[]", "line 3"),
        ("not JSON", "line 3"),
    ],
)
def test_damaged_line_raises_and_leaves_the_file_unchanged(path, line, message):
    content = f"{path.read_text()}{line}\nincomplete"
    path.write_text(content)
    with pytest.raises(StorageError, match=message):
        read_indices(path)
    assert path.read_text() == content
