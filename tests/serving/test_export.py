import bz2
import gzip
import io
import json
import lzma
import os
import stat
import subprocess
import sys
import zipfile
from compression import zstd
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from recbole_rgcf.errors import StorageError
from recbole_rgcf.serving.export import write_tables

TABLE = pd.DataFrame(
    {
        "user_id": ["007", "NA", "-5", 'a,"b"\n', "é\t\r/"],
        "rank": [1, 2, 3, 4, 5],
        "score": [0.5, -1.25, 1e-20, 123456.789, 0.0],
    }
)
PARTS = [TABLE[:0], TABLE[:2], TABLE[:0], TABLE[2:]]
CSV_BYTES = TABLE.to_csv(index=False, lineterminator="\n").encode()

read_csv = partial(pd.read_csv, dtype={"user_id": str}, keep_default_na=False)
READERS = {
    ".csv": read_csv,
    ".tsv": partial(read_csv, sep="\t"),
    ".jsonl": lambda file: pd.DataFrame([json.loads(line) for line in file]),
    ".json": lambda file: pd.DataFrame(json.load(file)),
    ".parquet": pd.read_parquet,
}


def extract_only_member(content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        (name,) = archive.namelist()
        return archive.read(name)


DECOMPRESSORS = {
    "": bytes,
    ".gz": gzip.decompress,
    ".bz2": bz2.decompress,
    ".xz": lzma.decompress,
    ".zst": zstd.decompress,
    ".zip": extract_only_member,
}


def parse_output(content, suffix, compression=""):
    return READERS[suffix](io.BytesIO(DECOMPRESSORS[compression](content)))


def fail_if_consumed():
    pytest.fail("parts was consumed")
    yield


@pytest.mark.parametrize("compression", DECOMPRESSORS)
@pytest.mark.parametrize("suffix", READERS)
def test_each_format_round_trips(tmp_path, suffix, compression):
    path = tmp_path / "new" / f"lists{suffix}{compression}"
    write_tables(iter(PARTS), path)
    assert_frame_equal(parse_output(path.read_bytes(), suffix, compression), TABLE, atol=0)
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("name", ["lists", "lists.txt", "lists.2026-01", "LISTS.CSV"])
def test_other_names_get_csv(name):
    write_tables(PARTS, Path(name))
    assert Path(name).read_bytes() == CSV_BYTES


def test_standard_output_gets_each_part_before_the_next_is_computed(capsys):
    def generate_parts():
        yield TABLE[:1]
        assert capsys.readouterr().out == "user_id,rank,score\n007,1,0.5\n"
        yield TABLE[1:2]

    write_tables(generate_parts(), None)
    assert capsys.readouterr().out == "NA,2,-1.25\n"


@pytest.mark.parametrize(("name", "expected"), [("x.tsv.zip", "x.tsv"), ("x.ZIP", "x.csv")])
def test_zip_member_is_named_after_the_output(name, expected):
    write_tables(PARTS, Path(name))
    with zipfile.ZipFile(name) as archive:
        assert archive.namelist() == [expected]


def test_gzip_header_names_the_output():
    write_tables(PARTS, Path("x.csv.gz"))
    assert Path("x.csv.gz").read_bytes()[10:].startswith(b"x.csv\0")


@pytest.mark.parametrize("suffix", READERS)
def test_table_without_rows_is_readable(suffix):
    path = Path(f"lists{suffix}")
    write_tables([TABLE[:0]], path)
    assert len(parse_output(path.read_bytes(), suffix)) == 0
    write_tables([], path)
    assert path.exists()


def test_parquet_accepts_parts_with_different_inferred_types():
    titles = [f"title {index}" for index in range(300)]
    parts = [
        pd.DataFrame({"because": [None], "title": pd.Categorical(["a"])}),
        pd.DataFrame({"because": titles, "title": pd.Categorical(titles)}),
    ]
    write_tables(parts, Path("x.parquet"))
    table = pd.read_parquet("x.parquet").fillna("")
    assert table.to_dict("list") == {"because": ["", *titles], "title": ["a", *titles]}


@pytest.mark.parametrize("name", ["x.xlsx", "x.XLS", "x.feather", "x.tar.gz", "x.csv.gz.zip"])
def test_unsupported_format_is_refused(tmp_path, name):
    with pytest.raises(StorageError, match=r"not supported\. Use \.csv"):
        write_tables(fail_if_consumed(), tmp_path / name)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["pairs.csv", "symlink.csv", "hardlink.csv", "new/../pairs.csv"])
def test_overwriting_an_input_is_refused(tmp_path, name):
    pairs_path = tmp_path / "pairs.csv"
    pairs_path.write_text("original")
    Path("symlink.csv").symlink_to(pairs_path)
    Path("hardlink.csv").hardlink_to(pairs_path)
    with pytest.raises(StorageError, match="would overwrite the input"):
        write_tables(fail_if_consumed(), Path(name), [Path("missing"), pairs_path])
    assert pairs_path.read_text() == "original"


@pytest.mark.parametrize("name", [".", "file/x.csv"])
def test_unwritable_path_is_refused(name):
    Path("file").touch()
    with pytest.raises(StorageError, match=f"output={name}"):
        write_tables(fail_if_consumed(), Path(name))


@pytest.mark.parametrize("name", ["x.csv", "x.parquet", "x.json.zip"])
def test_interruption_keeps_the_previous_file(tmp_path, name):
    def generate_parts():
        yield TABLE
        raise KeyboardInterrupt

    Path(name).write_text("previous")
    with pytest.raises(KeyboardInterrupt):
        write_tables(generate_parts(), Path(name))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["previous"]


@pytest.mark.parametrize("target_exists", [False, True])
def test_symlink_is_written_through(target_exists):
    if target_exists:
        Path("target").touch()
    Path("link.csv").symlink_to("target")
    write_tables(PARTS, Path("link.csv"))
    assert Path("link.csv").is_symlink()
    assert Path("target").read_bytes() == CSV_BYTES


@pytest.mark.parametrize("name", ["x.csv", "x.parquet"])
def test_new_file_follows_umask_and_existing_file_keeps_its_mode(name):
    path = Path(name)
    Path("reference").touch()
    write_tables(PARTS, path)
    assert path.stat().st_mode == Path("reference").stat().st_mode
    path.chmod(0o600)
    write_tables(PARTS, path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


@pytest.mark.parametrize(
    ("suffix", "compression"), [(".csv", ""), (".parquet", ""), (".csv", ".zip"), (".tsv", ".gz")]
)
def test_fifo_is_written_through(suffix, compression):
    path = Path(f"pipe{suffix}{compression}")
    os.mkfifo(path)
    # The output fits in the pipe's buffer, so it can be read after it is written.
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_tables(PARTS, path)
        assert_frame_equal(parse_output(reader.read(), suffix, compression), TABLE)
    assert path.is_fifo()


def test_device_is_written_through_even_if_it_is_an_input():
    controller, terminal = os.openpty()
    with open(controller, "rb", buffering=0) as reader, open(terminal, "wb"):
        path = Path(os.ttyname(terminal))
        write_tables([TABLE[:1]], path, [path])
        assert reader.readline().strip() == b"user_id,rank,score"
        assert path.is_char_device()


def test_dev_stdout_appends_to_a_redirected_file():
    code = (
        "import pandas, pathlib; from recbole_rgcf.serving.export import write_tables;"
        "write_tables([pandas.DataFrame({'rank': [1]})], pathlib.Path('/dev/stdout'))"
    )
    Path("log").write_text("previous\n")
    with open("log", "a") as log_file:
        subprocess.run([sys.executable, "-c", code], stdout=log_file, check=True)
    assert Path("log").read_text() == "previous\nrank\n1\n"


FORMULAS = ["=1+1", "+1+1", "-2+3", "@SUM(A1)", "-A1", "\t=1", " =1", "=5", "-1e3+1", "-1\n+1"]
PLAIN_VALUES = ["-5", "+5", "-1.5", "-.5", "-1e-3", "-", "a=b", "1-2", "a@example.org"]


@pytest.mark.parametrize("dtype", ["str", object, "category"])
@pytest.mark.parametrize("suffix", READERS)
def test_formulas_are_escaped_in_every_text_column_of_delimited_files(caplog, suffix, dtype):
    values = pd.Series(FORMULAS + PLAIN_VALUES, dtype=dtype)
    table = pd.DataFrame({"user_id": values, "title": values, "score": -1.5})
    path = Path(f"x{suffix}")
    write_tables([table], path)
    is_escaped = suffix in (".csv", ".tsv")
    expected = [f"'{value}" if is_escaped else value for value in FORMULAS] + PLAIN_VALUES
    output = parse_output(path.read_bytes(), suffix)
    assert output["user_id"].tolist() == output["title"].tolist() == expected
    assert set(output["score"]) == {-1.5}
    assert (f"{len(FORMULAS)} distinct values" in caplog.text) == is_escaped
    assert table["title"].tolist() == FORMULAS + PLAIN_VALUES


def test_escaping_handles_missing_values_and_lists(capsys):
    write_tables([pd.DataFrame({"because": ["=1", None, ["=2"]], "rank": 1})], None)
    assert capsys.readouterr().out == "because,rank\n'=1,1\n,1\n['=2'],1\n"
