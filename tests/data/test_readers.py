import bz2
import csv
import gzip
import io
import json
import lzma
import os
import random
import subprocess
import sys
import threading
import zipfile
from compression import zstd
from decimal import Decimal
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from recbole_rgcf.config import InputSettings
from recbole_rgcf.data.readers import Role, files, read_features, read_ids, read_pairs, read_table
from recbole_rgcf.data.readers.ids import normalize_ids
from recbole_rgcf.data.readers.numeric import parse_valid_numbers
from recbole_rgcf.errors import DataError, RGCFError

HEADER = "user_id,item_id,rating"
CLEAN = f"{HEADER}\n007,a,4.5\n7,b,0\nNA,null,-2\n"
EXPECTED = [("007", "a", 4.5), ("7", "b", 0.0), ("NA", "null", -2.0)]
ROLES = (Role.USER, Role.ITEM, Role.RATING)
DEFAULTS = InputSettings()


@pytest.fixture(params=[1 << 22, 16], ids=["one-block", "many-blocks"])
def block_size(request, monkeypatch):
    monkeypatch.setattr(files, "BLOCK_SIZE", request.param)


def write_file(content, name="data.csv"):
    path = Path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def read_rows(source, **settings):
    table = read_table(source, InputSettings(**settings), ROLES)
    users, items = (table.get_column(role).cells.to_pylist() for role in ROLES[:2])
    ratings = parse_valid_numbers(table.get_column(Role.RATING)).tolist()
    return list(zip(users, items, ratings, strict=True))


def create_zip(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def create_workbook(**sheets):
    workbook = openpyxl.Workbook(write_only=True)
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    workbook.save(buffer := io.BytesIO())
    return buffer.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.strip(),
        "\ufeff" + CLEAN,
        *(CLEAN.replace("\n", ending) for ending in ("\r\n", "\r", "\n\n,,\n", ",\n")),
        *(CLEAN.replace(",", separator) for separator in ("\t", "|", " ", "   ", " , ", "::")),
        CLEAN.replace(",", ";").replace("4.5", "4,5"),
        CLEAN.replace("4.5", '"4,5"').replace("-", "\N{MINUS SIGN}"),
        CLEAN.replace("007,a", '"007" , "a"'),
        CLEAN.replace(",b", ', "b"'),
        CLEAN.replace("5\n", "5,\n"),
        'Ratings by user and item, "Q3\n\n' + CLEAN,
        "Ratings by user and item\n" + CLEAN,
        "sep=,\n" + CLEAN,
        CLEAN.replace(HEADER, "UserID,movieId,Stars"),
        CLEAN.replace(HEADER, "Customer ID,StockCode,score"),
        CLEAN.replace(HEADER, "personId,WineID,Rating"),
        CLEAN.replace(HEADER, "user_id:token,item_id:token,rating:float"),
        CLEAN.replace("7,b", f"{HEADER}\n7,b"),
        CLEAN.replace("7,b", f"\ufeff{HEADER}\n7,b"),
        CLEAN.replace("7,b", '\ufeff"user_id","item_id","rating"\n7,b'),
        CLEAN.replace("7,b", f"{HEADER.upper()}\n7,b"),
        CLEAN.replace("4.5", "\uff14.\uff15"),
        *(CLEAN.encode(encoding) for encoding in ("utf-16", "utf-16-le", "utf-16-be")),
        *(module.compress(CLEAN.encode()) for module in (gzip, bz2, lzma, zstd)),
        create_zip({"a.csv": CLEAN, "__MACOSX/._a.csv": b"\0\5\xff"}),
        create_zip({"a.csv": CLEAN, "titles.csv": "item_id,title\na,A\n", "README": "Text."}),
        create_zip({"ratings.csv": CLEAN, "tags.csv": f"{HEADER}\nx,y,1\n"}),
    ],
    ids=lambda content: repr(content[:24]),
)
def test_variants_of_a_file_give_the_same_rows(content):
    assert read_rows(write_file(content)) == EXPECTED


def test_settings_describe_the_file():
    assert read_rows(write_file(CLEAN.encode("utf-16")), encoding="utf-16") == EXPECTED
    assert read_rows(write_file(CLEAN.replace(",", "<>")), field_separator="<>") == EXPECTED
    assert read_rows(write_file(CLEAN.replace("user_id", "Who")), user_field="who") == EXPECTED
    marked = write_file(CLEAN.partition("\n")[2].encode("utf-8-sig"))
    assert read_rows(marked, encoding="utf-8", columns=HEADER) == EXPECTED
    numbered = write_file(CLEAN.replace(HEADER, "0,1,2"))
    assert read_rows(numbered, user_field="0", item_field="1", rating_field="2") == EXPECTED


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("text", ["user,item\nJosé,5€\n", '{"user": "José", "item": "5€"}'])
def test_common_encodings_need_no_setting(text, encoding, caplog):
    pairs = read_pairs(write_file(text.encode(encoding)), DEFAULTS)
    assert pairs.to_numpy().tolist() == [["José", "5€"]]
    assert ("--encoding" in caplog.text) == (encoding == "cp1252")


@pytest.mark.parametrize("sample_size", range(8, 20))
def test_the_encoding_sample_may_end_anywhere_in_utf_8(sample_size, monkeypatch):
    monkeypatch.setattr(files, "_ENCODING_SAMPLE_SIZE", sample_size)
    assert read_ids(write_file("user_id\nabc漢é漢\n"), Role.USER, DEFAULTS) == ["abc漢é漢"]


def test_utf_8_may_follow_an_ascii_sample(monkeypatch, caplog):
    monkeypatch.setattr(files, "_ENCODING_SAMPLE_SIZE", 30)
    path = write_file('user,item,date\nu,a,"Wed Jan  3 17:05:00 2024"\nJosé,a,\n')
    assert read_ids(path, Role.USER, DEFAULTS) == ["u", "José"]
    assert not caplog.text


@pytest.mark.parametrize("separator", [",", "\t", "::", " ", ";"])
@pytest.mark.parametrize("header", ["", "userId,movieId,stars\n"])
def test_columns_names_the_cells(separator, header):
    path = write_file((header + CLEAN.partition("\n")[2]).replace(",", separator))
    assert read_rows(path, columns=HEADER) == EXPECTED
    assert len(read_pairs(path, InputSettings(columns="user_id,item_id"))) == 3


@pytest.mark.parametrize(
    ("content", "settings", "message"),
    [
        ("", {}, "data.csv is empty"),
        ("1,2,3\n4,5,6\n", {}, "no header names.*--columns.*--input_format=adjacency"),
        ("1,7,3\n1,2,6\n", {"user_field": "1", "item_field": "2"}, "--columns"),
        ("1,2\n", {"columns": HEADER}, "3 names, but the rows have 2 cells"),
        ("user_id,item_id\n1,2\n", {}, "no column is the rating. It has user_id, item_id"),
        ("user,movie,book_id,product_id,rating\n1,2,3,4,5\n", {}, "several columns"),
        (CLEAN, {"user_field": "item_id", "item_field": "item_id"}, "cannot be both"),
        (f"Title\n{CLEAN}\n8,c,good\n", {}, "line 7: rating 'good'"),
        (f'{HEADER},text\nu,i,4,"a\nb\nc"\nu,j,bad,x\n', {}, "line 5: rating 'bad'"),
        (CLEAN + "8,c,inf\n", {}, "line 5: rating 'inf'"),
        (CLEAN + '8,c,"1,234"\n', {}, "line 5: rating '1,234' is ambiguous"),
        (f"Title\n{CLEAN}8,c,4,5\n", {}, "line 6 has 4 cells"),
        (f'{HEADER},text\nu,i,4,"a "b" c\nd, e"\n', {}, "line 3.*quote on line 2"),
        (CLEAN + "item_id,user_id,rating\na,u,1\n", {}, "line 5 repeats the header"),
        ((CLEAN + "é,c,1\n").encode("cp1252"), {"encoding": "utf-8"}, "--encoding"),
        (b"ARROW1\0\0\0\1", {}, "not utf-8 text, a Parquet file"),
        (CLEAN, {"encoding": "klingon"}, "not a text encoding"),
        (gzip.compress(CLEAN.encode())[:-12], {}, "cannot be read"),
        (b"PK\x03\x04 damaged", {}, "cannot be read"),
        (b"PAR1 damaged", {}, "not a readable Parquet file"),
        (create_zip({"xl/workbook.xml": "<"}), {}, "not a readable workbook"),
        (create_zip({"train.csv": CLEAN, "test.csv": CLEAN}), {}, "test.csv, train.csv"),
        ('{"user": 1}\n\n{"user": \n', {}, "line 3 is not a JSON object"),
        ('# exported today\n\n{"user": 1, "item": 2}\n', {}, "line 1 is a comment"),
        ('{"user": 1, "item": 2}\n// the end\n', {}, "line 2 is a comment"),
        ('[{"user": 1},\n]', {}, "line 1"),
        ("1 2 3\n", {"input_format": "adjacency"}, "only users and items"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_errors_name_the_cause(content, settings, message):
    with pytest.raises(RGCFError, match=message):
        read_rows(write_file(content), **settings)


@pytest.mark.parametrize("separator", [",", "\t"])
@pytest.mark.parametrize("later_cell", ["ok", 'a 15" laptop', 'it is 15"', '"Also open'])
def test_a_stray_quote_removes_no_row(block_size, separator, later_cell, caplog):
    rows = [["user_id", "item_id", "review"], *([f"u{n}", f"i{n}", "ok"] for n in range(200))]
    rows[70][2], rows[150][2] = '"Best ever', later_cell
    path = write_file("".join(separator.join(row) + "\n" for row in rows))
    assert read_pairs(path, DEFAULTS).to_numpy().tolist() == [row[:2] for row in rows[1:]]
    assert "line 71" in caplog.text


@pytest.mark.parametrize("line", ["v,b,text\n", "v,b,text,1,2\n"])
def test_irregular_rows_between_stray_quotes_are_an_error(line):
    path = write_file(f'user,item,review,votes\nu,a,"x,1\n{line * 9}w,c,15",1\n')
    with pytest.raises(DataError, match="line 3"):
        read_pairs(path, DEFAULTS)


@pytest.mark.parametrize("header", ["user\titem", "user:token\titem_id:token"])
def test_quotes_that_enclose_no_cell_are_part_of_the_id(header):
    path = write_file(f'{header}\nu\t"Heroes" (live)\nv\t12" single\n')
    assert read_ids(path, "item_id", DEFAULTS) == ['"Heroes" (live)', '12" single']


def write_delimited(rows, rng):
    quoting = rng.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL])
    csv.writer(text := io.StringIO(), delimiter=rng.choice(",;\t|"), quoting=quoting).writerows(
        rows
    )
    compress = rng.choice([bytes, gzip.compress, bz2.compress, lzma.compress, zstd.compress])
    return write_file(compress(text.getvalue().encode()), "it's [a] *.csv")


def convert_to_records(rows):
    return [dict(zip(rows[0], row, strict=True)) for row in rows[1:]]


def write_parts(rows, rng):
    for index, start in enumerate(range(1, len(rows), 7)):
        table = pa.Table.from_pylist(convert_to_records([rows[0], *rows[start : start + 7]]))
        pq.write_table(table, write_file("", f"parts/part-{index}.parquet"))
    return write_file("", "parts/_SUCCESS").parent


WRITERS = {
    "delimited": write_delimited,
    "zip": lambda rows, rng: write_file(
        create_zip({"data/a.csv": write_delimited(rows, rng).read_bytes()})
    ),
    "json-lines": lambda rows, _: write_file("\n".join(map(json.dumps, convert_to_records(rows)))),
    "json-array": lambda rows, _: write_file(json.dumps(convert_to_records(rows), indent=1)),
    "xlsx": lambda rows, _: write_file(create_workbook(notes=[["Text"]], data=rows)),
    "parquet": lambda rows, _: write_file(pd.DataFrame(convert_to_records(rows)).to_parquet()),
    "parquet-parts": write_parts,
    "pandas": lambda rows, _: pd.DataFrame(convert_to_records(rows), dtype="category"),
    "polars": lambda rows, _: polars.DataFrame(convert_to_records(rows)).cast(
        {"user_id": polars.Categorical}
    ),
}


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("format_name", WRITERS)
def test_a_random_table_is_read_back(block_size, format_name, seed):
    rng = random.Random(seed)
    alphabet = "0a7,;|\t\"'é漢=#\\ \n" if seed else "0a7,é"

    def generate_text():
        return f"x{''.join(rng.choices(alphabet, k=rng.randint(0, 5)))}x"

    header = ["user_id", "item_id", 'a "b"/c', "x'); --"]
    rows = [[generate_text() for _ in header] for _ in range(90)]
    frame = read_features(WRITERS[format_name]([header, *rows], rng), Role.USER, DEFAULTS)
    assert list(frame.columns) == header
    assert frame.to_numpy().tolist() == rows


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("separator", [" ", "\t", ",", "::"])
def test_random_files_without_a_header_are_read_back(block_size, separator, seed):
    rng = random.Random(seed)
    lines = [[f"{rng.randrange(999):03}" for _ in range(rng.randint(2, 9))] for _ in range(70)]
    pairs = [[user, item] for user, *items in lines for item in items]
    adjacency = InputSettings(input_format="adjacency", field_separator=separator)
    for rows, settings in ((lines, adjacency), (pairs, InputSettings(columns="user_id,item_id"))):
        path = write_file("\n".join(map(separator.join, rows)))
        assert read_pairs(path, settings).to_numpy().tolist() == pairs


def test_json_keys_and_types_may_differ_between_lines(block_size):
    lines = ['{"item": 5, "user": "007"}', "", '{"user": 12345678901234567890, "rating": 2}']
    frame = read_features(write_file("\n".join(lines)), Role.USER, DEFAULTS)
    assert frame.to_dict("list") == {
        "user_id": ["007", "12345678901234567890"],
        "item": ["5", ""],
        "rating": ["", "2"],
    }


def test_workbook_numbers_are_ids_and_other_sheets_are_reported(caplog):
    rows = [["Title"], [], ["user", "item", "rating"], [101, "007", 4.5], [], [102, 7, "bad"]]
    path = write_file(create_workbook(first=rows, second=rows))
    assert read_pairs(path, DEFAULTS).to_numpy().tolist() == [["101", "007"], ["102", "7"]]
    assert "not 'second'" in caplog.text
    with pytest.raises(DataError, match="row 6: rating 'bad'"):
        read_rows(path)


def test_parquet_indices_partitions_and_typed_ids():
    frame = pd.DataFrame({"user": ["007", "7"], "item": [Decimal("101.00"), Decimal("1.50")]})
    frame.set_index(["user", "item"]).assign(rating=1).to_parquet("indexed.parquet")
    frame.to_parquet("partitioned", partition_cols=["user"])
    for source in ("indexed.parquet", "partitioned", frame.set_index("user")):
        pairs = sorted(read_pairs(source, DEFAULTS).to_numpy().tolist())
        assert pairs == [["007", "101"], ["7", "1.50"]]
    pq.write_table(pa.table({"user": [b"\x80\x01", b"abc", None]}), "binary.parquet")
    assert read_ids("binary.parquet", Role.USER, DEFAULTS) == ["8001", "abc", ""]


def test_adjacency_lists_give_one_row_for_each_item(block_size):
    pairs = read_pairs(write_file("0 5 6 \n\n1\n2\t7\n"), InputSettings(input_format="adjacency"))
    assert pairs.to_numpy().tolist() == [["0", "5"], ["0", "6"], ["1", ""], ["2", "7"]]


def test_standard_input_and_fifos_are_read_whole(monkeypatch):
    content = ("user_id,item_id\n" + "".join(f"u{n},i\n" for n in range(5000))).encode()
    for name in ("-", "/dev/stdin"):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(content))))
        assert len(read_pairs(name, DEFAULTS)) == 5000
    os.mkfifo("fifo")
    threading.Thread(target=Path("fifo").write_bytes, args=[content], daemon=True).start()
    assert len(read_pairs("fifo", DEFAULTS)) == 5000


def test_only_the_used_columns_are_loaded():
    table = read_table(write_file("review,user,item,rating\ntext,u,i,1\n"), DEFAULTS)
    assert list(table.cells) == [1, 2]


def test_pairs_and_id_lists_accept_standard_names_and_keep_missing_ids():
    settings = InputSettings(user_field="Who", item_field="What")
    pairs = read_pairs(write_file("user_id,item_id\nu,\n,i\nu,i\nu,i\n"), settings)
    assert pairs.to_numpy().tolist() == [["u", ""], ["", "i"], ["u", "i"], ["u", "i"]]
    assert read_ids(write_file("item_id\na b\n\n007\n"), Role.ITEM, settings) == ["a b", "007"]


def test_whole_floats_become_their_digits():
    pairs = read_pairs(write_file("user,item\n101.0,1.0\n,1.5\n7.0,2\n"), DEFAULTS)
    assert pairs.to_numpy().tolist() == [["101", "1.0"], ["", "1.5"], ["7", "2"]]
    frame = pd.DataFrame({"user": [1, np.nan, 1e15], "item": [2**70, "a", None]}, index=[9, 9, 9])
    expected = [["1", str(2**70)], ["", "a"], [str(10**15), ""]]
    assert read_pairs(frame, DEFAULTS).to_numpy().tolist() == expected


@pytest.mark.parametrize("value", ["NULL", "9.78031E+12", "[1,2]"])
def test_suspicious_ids_are_kept_and_counted(value, caplog):
    path = write_file(f'item_id\n"{value}"\na\n"{value}"\n')
    assert read_ids(path, Role.ITEM, DEFAULTS) == [value, "a", value]
    assert f"in 2 rows, item_id has a value such as '{value}'" in caplog.text


def test_normalize_ids_converts_python_values():
    values = ["1.0", 7, np.int64(8), np.float32(9), 1.5, None, np.nan, pd.NA, float("inf")]
    assert normalize_ids(values) == ["1.0", "7", "8", "9", "1.5", "", "", "", "inf"]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,234", "1,234,567.5"], [1234, 1234567.5]),
        (["1,234", "0,5"], [1.234, 0.5]),
        (["1.234", "1.234,5"], [1234, 1234.5]),
        (["1 234 567", "+2", "1e2", "N/A", ""], [1234567, 2, 100, np.nan, np.nan]),
    ],
)
def test_the_whole_column_decides_what_a_comma_means(cells, expected):
    rows = read_rows(pd.DataFrame({"user": "u", "item": "i", "rating": cells}))
    np.testing.assert_equal([row[2] for row in rows], expected)


def test_importing_the_readers_imports_no_heavy_library():
    code = (
        "import sys, recbole_rgcf.data.readers.ids, recbole_rgcf.data.loading;"
        "print(*{'duckdb', 'pandas', 'pyarrow', 'recbole', 'torch'} & set(sys.modules))"
    )
    root = Path(__file__).parents[2]
    assert subprocess.check_output([sys.executable, "-c", code], cwd=root, text=True) == "\n"
