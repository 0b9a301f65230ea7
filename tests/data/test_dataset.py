import pandas as pd
import pytest

from recbole_rgcf.config import parse_settings
from recbole_rgcf.data.dataset import load_dataset
from recbole_rgcf.errors import DataError, SettingsError
from tests.synthetic import get_id_pairs, load_split, load_test_dataset, write_recbole_dataset


def get_frame_pairs(frame):
    return set(zip(frame["user_id"], frame["item_id"], strict=True))


def test_default_split_depends_on_the_source_and_the_task(frame, timed_frame, tmp_path):
    write_recbole_dataset(timed_frame, tmp_path / "dataset")
    assert load_split(timed_frame).name == "time"
    assert load_split(frame).name == load_split("toy").name == "user"
    assert load_split(frame, task="rating").name == "global"


def test_seed_determines_the_split(frame):
    assert load_split(frame, seed=1).digest == load_split(frame, seed=1).digest
    assert load_split(frame, seed=1).digest != load_split(frame).digest


def test_repeated_pairs_are_merged_before_a_random_split(frame):
    tripled = pd.concat([frame.assign(rating=1), frame.assign(rating=2), frame])
    dataset = load_test_dataset(tripled, task="rating")
    assert dataset.row_counts.removed == {"merged repeats": 2 * len(frame)}
    whole = dataset.split.whole
    assert len(whole) == whole.matrix.nnz == dataset.row_counts.kept == len(frame)
    assert whole.ratings.sum() == frame["rating"].sum()
    with pytest.raises(SettingsError, match="rm_dup_inter=None keeps 6,000"):
        load_split(tripled, rm_dup_inter=None)


@pytest.mark.parametrize("split", ["global", "time"])
def test_latest_rating_is_kept_in_any_file_order(timed_frame, split):
    older = timed_frame.assign(rating=0.5, timestamp=timed_frame["timestamp"] - 100)
    both = pd.concat([timed_frame, older])
    whole = load_split(both, task="rating", split=split).whole
    assert whole.ratings.sum() == timed_frame["rating"].sum()
    whole = load_split(both, task="rating", split=split, rm_dup_inter="first").whole
    assert set(whole.ratings) == {0.5}


def test_only_rows_without_an_id_are_removed(frame):
    added = pd.DataFrame(
        {"user_id": [None, "NA", "b", "[PAD]"], "item_id": ["x", "null", None, "y"]}
    )
    dataset = load_test_dataset(pd.concat([frame, added]))
    assert sum(dataset.row_counts.removed.values()) == 2
    expected = get_frame_pairs(frame) | {("NA", "null"), ("[PAD]", "y")}
    assert get_id_pairs(dataset, dataset.split.whole) == expected
    assert dataset.split.whole.users.min() == 1


@pytest.mark.parametrize("has_valid_file", [True, False])
def test_users_files_are_the_split(frame, has_valid_file):
    held_out = {"test_file": frame[2700:]}
    if has_valid_file:
        held_out["valid_file"] = frame[2400:2700]
    for name, rows in held_out.items():
        pd.concat([rows, frame[:5]]).to_csv(f"{name}.csv", index=False)  # five rows would leak
    training = frame[: 2400 if has_valid_file else 2700]
    dataset = load_test_dataset(training, **{name: f"{name}.csv" for name in held_out})
    assert get_id_pairs(dataset, dataset.split.test) == get_frame_pairs(frame[2700:])
    assert get_id_pairs(dataset, dataset.split.known) == get_frame_pairs(frame[:2700])
    assert (300 if has_valid_file else 150) <= len(dataset.split.valid) <= 300


def test_test_file_without_a_new_pair_is_named(frame):
    frame[:5].to_csv("test.csv", index=False)
    with pytest.raises(DataError, match="test.csv has 0 rows"):
        load_split(frame, test_file="test.csv")


def test_recboles_benchmark_files_need_no_validation_file(frame, tmp_path):
    (tmp_path / "dataset/toy").mkdir(parents=True)
    frame[:2700].to_csv("dataset/toy/toy.train.inter", sep="\t", index=False)
    frame[2700:].to_csv("dataset/toy/toy.test.inter", sep="\t", index=False)
    split = load_split("toy", benchmark_filename=["train", "test"])
    assert (len(split.known), len(split.test)) == (2700, 300)


def test_filters_apply_before_the_split(frame):
    dataset = load_test_dataset(frame, val_interval={"rating": "[4,inf)"})
    assert get_id_pairs(dataset, dataset.split.whole) == get_frame_pairs(frame.query("rating >= 4"))
    assert load_split(frame, item_inter_num_interval="[30,inf)").whole.item_degrees[1:].min() >= 30


def test_subsample_is_a_bounded_subset_of_whole_users(frame):
    dataset = load_dataset(frame, parse_settings({}), max_row_count=1000)
    pairs = get_id_pairs(dataset, dataset.split.whole)
    is_kept = frame["user_id"].isin(dataset.user_ids) & frame["item_id"].isin(dataset.item_ids)
    assert dataset.is_subsample and 900 < len(pairs) <= 1000
    assert pairs == get_frame_pairs(frame[is_kept])


def test_too_few_rows_to_split_raise():
    with pytest.raises(DataError, match="too small to split"):
        load_split(pd.DataFrame({"user": [1, 2, 3], "item": [1, 2, 3]}))
