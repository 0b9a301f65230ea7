import io
import json
import logging
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from recbole_rgcf.config import DataSettings
from recbole_rgcf.data.loading import Role, load_events
from recbole_rgcf.errors import DataError

OPTIONAL_ROLES = (Role.RATING, Role.TIME, Role.EVENT, Role.WEIGHT)


def load_text(text, required_roles=(), lenient_time=False, **settings):
    Path("log.csv").write_text(text)
    return load_events(
        "log.csv",
        DataSettings(**settings),
        required_roles,
        OPTIONAL_ROLES,
        lenient_time=lenient_time,
    )


def test_every_row_is_accounted_for():
    header = "user_id,item_id,rating,timestamp\n"
    rows = ",a,bad,1\nx,,1,1\n,,,\n\ny,c,,1\nz,d,NULL,1\nw,e,1,\nv,b,4,2\nu,a,5,3\nv,b,1,4\n"
    loaded = load_text(header + rows + header, [Role.RATING], val_interval={"rating": "[4,5]"})
    removed = {"blank row": 1, "repeated header": 1, "no id": 2, "no rating": 2, "no time": 1}
    assert json.loads(json.dumps(loaded.row_counts.to_record())) == {
        "read": 10,
        "removed": removed | {"val_interval rating": 1},
        "kept": 2,
    }
    assert (loaded.user_ids, loaded.item_ids) == (["[PAD]", "v", "u"], ["[PAD]", "b", "a"])
    assert loaded.events.users.tolist() == [1, 2, 1]
    assert loaded.events.ratings.tolist() == [4, 5, 1]
    assert loaded.is_kept.tolist() == [True, True, False]
    summary = loaded.row_counts.add_removed("merged repeats", 1).format_summary()
    assert summary.startswith("Rows: 10 read, 9 removed (blank row: 1, ")
    assert summary.endswith("merged repeats: 1), 1 kept")


def test_rows_above_the_header_are_counted():
    assert load_text("Title\na,b\nuser,item\nc,d\n").row_counts.removed == {"above the header": 1}


def test_optional_columns_remove_no_row():
    loaded = load_text("user,item,stars,action,qty\nu,a,4,view,1\nu,b,bad,,2\nu,c,2,buy,x\n")
    events = loaded.events
    np.testing.assert_equal(events.ratings, [4, np.nan, 2])
    np.testing.assert_equal(events.weights, [1, 2, np.nan])
    assert (events.type_names, events.types.tolist()) == (("", "buy", "view"), [2, 0, 1])
    assert [column.dtype for column in events.columns.values()] == "i8 i8 f4 f4 i4".split()
    assert not loaded.row_counts.removed


def test_implausible_optional_columns_are_ignored_unless_named():
    text = "user,item,rating,event,date\n" + "".join(f"u,i{n},PG,e{n},\n" for n in range(40))
    assert list(load_text(text).events.columns) == ["users", "items"]
    assert len(load_text(text, event_field="event").events.type_names) == 40
    with pytest.raises(DataError, match="line 2: rating 'PG'"):
        load_text(text, rating_field="rating")
    with pytest.raises(DataError, match="no column is the price.*--WEIGHT_FIELD"):
        load_text(text, weight_field="price")


@pytest.mark.parametrize(
    ("cell", "message"),
    [("2.505", "is read as a decimal"), ("2,505", "is not a number, or is ambiguous (1 such")],
)
def test_possible_thousands_separators_are_reported(cell, message, caplog):
    load_text(f"user;item;qty\nu;a;505\nu;b;{cell}\nu;c;7\n")
    assert f"line 3: qty '{cell}' {message}" in caplog.text


def test_a_filter_reports_other_spellings_of_its_values(caplog):
    loaded = load_text("user,item,event\nu,a,buy\nu,b,Buy\n", val_interval={"event": ["buy"]})
    assert loaded.is_kept.tolist() == [True, False]
    assert "the event 'Buy' are removed" in caplog.text


def test_a_named_column_has_no_second_role():
    events = load_text("user,item,count\nu,a,3\n", [Role.RATING], rating_field="count").events
    assert (events.ratings.tolist(), events.weights) == ([3], None)


def test_large_ratings_keep_their_differences():
    events = load_text("user,item,rating\nu,a,1000000001\nu,b,1000000004\n").events
    assert np.ptp(events.ratings) == 3


def test_the_time_column_is_logged(caplog):
    caplog.set_level(logging.INFO)
    load_text("visitorid,itemid,InvoiceDate\nu,a,2024-01-31\n")
    assert "Time column: InvoiceDate (ISO 8601)" in caplog.text
    assert load_text("user,item,date\nu,a,soon\n", time_field="absent").events.times is None
    load_text("user,item,release_date\nu,a,2024-01-31\n")
    assert "Time column: none. To use release_date" in caplog.text


def test_ambiguous_times_matter_only_where_they_are_used():
    text = "user,item,rating,date\nu,a,1,01/02/2024\nu,a,1,02/01/2024\nu,b,2,\n"
    with pytest.raises(DataError, match="--time_format.*--split=user"):
        load_text(text)
    loaded = load_text(text, [Role.RATING], lenient_time=True)
    assert (loaded.row_counts.kept, loaded.events.times) == (3, None)
    with pytest.raises(DataError, match="--time_format.*repeated pair"):
        load_text(text + "u,b,5,\n", [Role.RATING], lenient_time=True)
    events = load_text("user,item,ts\nu,a,7\nu,a,\nu,b,5\n", lenient_time=True).events
    assert events.times.tolist() == [7, 5, 5]


@pytest.mark.parametrize(
    ("text", "message"),
    [("user,item\n", "log.csv has a header but no rows"), ("user,item\nu,\n", "log.csv.*no id: 1")],
)
def test_a_file_without_usable_rows_is_named(text, message):
    with pytest.raises(DataError, match=message):
        load_text(text)


def test_held_out_files_share_ids_and_the_date_format():
    pd.DataFrame({"user": [2, None], "item": "b", "date": "01/02/2024"}).to_csv("valid.csv")
    pd.DataFrame({"item": "a", "user": [1], "date": "02/02/2024"}).to_parquet("test.parquet")
    text = "user,item,rating,date\n1,a,5,31/01/2024\n"
    loaded = load_text(text, valid_file="valid.csv", test_file="test.parquet")
    assert loaded.file_paths == ("log.csv", "valid.csv", "test.parquet")
    assert loaded.file_indices.tolist() == [0, 1, 2]
    assert loaded.events.users.tolist() == [1, 2, 1]
    assert np.diff(loaded.events.times).tolist() == [86_400, 86_400]
    assert loaded.events.ratings is None


def test_the_source_is_described(monkeypatch):
    def describe_source(source):
        loaded = load_events(source, DataSettings())
        return loaded.name, loaded.path, loaded.is_table

    frame, path = pd.DataFrame({"user": [1], "item": [2]}), Path("dataset/shop/shop.inter.gz")
    path.parent.mkdir(parents=True)
    frame.to_csv(path, sep="\t", index=False)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(frame.to_csv().encode())))
    assert describe_source(frame) == describe_source("-") == ("data", None, True)
    assert describe_source(path) == ("shop", path.resolve(), True)
    assert (
        describe_source("shop") == describe_source(path.parent) == ("shop", path.resolve(), False)
    )
