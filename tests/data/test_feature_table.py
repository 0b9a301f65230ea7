import logging

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer

from recbole_rgcf.config import InputSettings
from recbole_rgcf.data.feature_table import encode_feature_rows, read_feature_rows
from recbole_rgcf.data.feature_types import create_column_encoder
from recbole_rgcf.data.readers.roles import Role
from recbole_rgcf.data.windows import iterate_earlier_windows
from recbole_rgcf.errors import DataError, SettingsError
from tests.feature_data import ITEM_TABLE, USER_TABLE, remove_new_ids
from tests.synthetic import load_split, load_test_dataset, write_recbole_dataset

INDICES = range(40)


@pytest.mark.parametrize(
    ("header", "cells", "expected"),
    [
        ("color", [f"dark {n % 3}" for n in INDICES], "category"),
        ("price", [f"{n},50" for n in INDICES], "number"),
        ("brand_id", [str(n % 7) for n in INDICES], "category"),
        ("paid", [str(n) for n in INDICES], "number"),
        ("released", [f"{n % 28 + 1}/03/2021" for n in INDICES], "date"),
        ("added", [f"2021-03-{n % 28 + 1:02} 10:00:00" for n in INDICES], "date"),
        ("genres", [f"g{n % 4}|Science Fiction" if n % 2 else "Drama" for n in INDICES], "tags"),
        ("labels", [f"['a{n}', 'b']" for n in INDICES], "tags"),
        ("title", [f"The tale of the {n}th night, and its end" for n in INDICES], "text"),
        ("class:token_seq", ["a b"] * 40, "tags"),
        ("age:token", [str(n) for n in INDICES], "number"),
        ("shelf:token", [str(n) for n in INDICES], "category"),
    ],
)
def test_type_is_inferred(header, cells, expected):
    assert create_column_encoder(header, pd.Series([*cells, ""], dtype=str)).type == expected


def load_item_table(frame, table, **settings):
    return load_split(frame, item_features=table, **settings).train.item_features


def test_tags_give_the_cosines_of_scikit_learn(frame):
    table = load_item_table(frame, ITEM_TABLE[["item_id", "tags"]])
    vectorizer = TfidfVectorizer(analyzer=lambda cell: cell.split("|"), min_df=2)
    expected = vectorizer.fit_transform(ITEM_TABLE.set_index("item_id").tags[table.ids[1:]])
    actual = table.matrix[1:]
    np.testing.assert_allclose(
        (actual @ actual.T).toarray(), (expected @ expected.T).toarray(), atol=1e-6
    )


def test_list_cells_equal_separated_tags(frame, tmp_path):
    separated = ITEM_TABLE[["item_id", "tags"]]
    lists = separated.assign(tags=separated.tags.str.split("|"))
    lists.to_parquet(tmp_path / "items.parquet")
    expected = load_item_table(frame, separated).digest
    for source in (lists, tmp_path / "items.parquet"):
        assert load_item_table(frame, source).digest == expected


def test_numbers_are_interpolated_and_clipped():
    cells = pd.Series(["0", "10", "20", ""], dtype=str)
    encoder = create_column_encoder("price", cells).fit_cells(cells)[0]
    encoded = encoder.encode_cells(pd.Series(["5", "99", "", "cheap"], dtype=str)).toarray()
    expected = [[0.5**0.5, 0.5**0.5, 0], [0, 0, 1], [0, 0, 0], [0, 0, 0]]
    np.testing.assert_allclose(encoded / encoder.weights, expected, atol=1e-6)


def test_one_row_is_encoded_as_in_the_fitted_table(frame):
    dates = pd.date_range("2020-01-01", periods=len(ITEM_TABLE)).strftime("%d/%m/%Y")
    items = ITEM_TABLE.assign(day=dates, title="a fine " + ITEM_TABLE.octant + " " + dates)
    table = load_item_table(frame, items)
    assert [each.type for each in table.encoders] == "category tags number date text".split()
    rows = read_feature_rows(items[4:5], Role.ITEM, InputSettings())[0]  # 05/01/2020 is ambiguous
    expected = table.matrix[table.ids.index("i4")].toarray()
    np.testing.assert_allclose(encode_feature_rows(rows, table.encoders).toarray(), expected, 1e-6)


def test_unmatched_repeated_and_missing_values_are_counted(frame, caplog):
    extra = pd.DataFrame(
        {"item_id": ["i9", "new", "blank", None], "octant": ["NULL", "ppp", None, "ppp"]}
    )
    with caplog.at_level(logging.INFO, "recbole_rgcf"):
        table = load_item_table(frame, pd.concat([ITEM_TABLE[["item_id", "octant"]][3:], extra]))
    assert table.counts == {
        "rows": 121,
        "rows without an id": 1,
        "repeated ids": 1,
        "ids that a filter removed": 0,
        "ids without events": 2 + len(set(ITEM_TABLE.item_id[3:]) - set(frame.item_id)),
        "ids of events without a row": 3,
    }
    assert "octant (category, 2 missing)" in caplog.text
    without_features = {
        key for key, each in zip(table.ids, table.has_features, strict=True) if not each
    }
    assert without_features == {"[PAD]", "i0", "i1", "i2", "i9"}
    assert table.ids[-1] == "new"


def test_feature_types_correct_and_drop_columns(frame):
    table = load_item_table(frame, ITEM_TABLE, feature_types={"size": "category", "tags": "drop"})
    assert table.to_record()["columns"] == {"octant": "category", "size": "category"}


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"item_features": ITEM_TABLE, "feature_types": {"tag": "drop"}}, SettingsError, "tags"),
        ({"item_features": ITEM_TABLE, "feature_types": {"tags": "x"}}, SettingsError, "category"),
        ({"feature_types": {"tags": "drop"}}, SettingsError, "needs item_features"),
        ({"item_features": ITEM_TABLE[["item_id"]].assign(a="x")}, DataError, "no usable column"),
        ({"item_features": ITEM_TABLE.assign(item_id="x")}, DataError, "no id of the events"),
        ({"item_features": "absent.csv"}, DataError, "absent.csv"),
        ({"split": "cold"}, SettingsError, "needs item_features"),
        ({"split": "cold", "item_features": ITEM_TABLE[:5]}, DataError, "too small"),
    ],
)
def test_bad_input_is_refused(frame, settings, error, message):
    with pytest.raises(error, match=message):
        load_split(frame, **settings)


def test_load_col_selects_columns_of_recbole_files(frame, tmp_path):
    write_recbole_dataset(frame, tmp_path / "dataset")
    header = ["user_id:token", "octant:token", "tags:token_seq", "size:float"]
    USER_TABLE.to_csv(tmp_path / "dataset/toy/toy.user", sep="\t", index=False, header=header)
    train = load_split("toy", load_col={"user": ["user_id", "size"]}).train
    assert train.user_features.to_record()["columns"] == {"size": "number"}
    assert train.item_features is None


def test_unusable_table_of_load_col_is_only_a_warning(frame, caplog):
    assert load_split(frame, load_col={"item": ["item_id", "tags"]}).train.item_features is None
    assert "load_col.item is not used" in caplog.text


def test_filtered_ids_do_not_return_as_new(frame):
    rows = pd.DataFrame({"user_id": ["u0", "u50"], "item_id": ["i50", "i0"], "rating": 3})
    events = pd.concat([remove_new_ids(frame), rows])
    tables = {"item_features": ITEM_TABLE, "user_features": USER_TABLE}
    filters = dict.fromkeys(("user_inter_num_interval", "item_inter_num_interval"), "[2,inf)")
    dataset = load_test_dataset(events, task="rating", **tables, **filters)
    assert {"i1", "u1"} <= {*dataset.item_ids, *dataset.user_ids}
    assert {"i0", "u0"}.isdisjoint({*dataset.item_ids, *dataset.user_ids})
    filtered = dataset.filtered_rows
    assert [(dataset.user_ids + filtered.user_ids)[user] for user in filtered.users] == ["u0"]


def test_table_changes_the_digest_and_no_pair(timed_frame):
    plain, described = (load_split(timed_frame, item_features=t) for t in (None, ITEM_TABLE))
    assert plain.digest != described.digest
    assert (plain.train.matrix != described.train.matrix).nnz == 0
    assert next(iterate_earlier_windows(described))[0].item_features


@pytest.mark.parametrize("task", ["ranking", "rating"])
def test_cold_split_withholds_whole_items(frame, task):
    split = load_test_dataset(frame, task=task, split="cold", item_features=ITEM_TABLE).split
    withheld = set(split.whole.items) - set(split.known.items)
    assert len(withheld) == pytest.approx(frame.item_id.nunique() / 10, abs=1)
    assert len(split.whole) == len(frame)
    if task == "rating":
        assert set(split.test.items) == withheld
        assert set(split.valid.items).isdisjoint(split.train.items)
