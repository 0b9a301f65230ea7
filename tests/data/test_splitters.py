import numpy as np
import pytest
from recbole.config import Config
from recbole.data import create_dataset
from recbole.data.dataset import Dataset
from recbole.utils import init_seed

from recbole_rgcf.errors import SettingsError
from tests.synthetic import get_id_pairs, load_test_dataset, write_recbole_dataset

LEAVE_OUT = {"LS": "valid_and_test"}


def list_id_pairs(user_ids, item_ids, users, items):
    return list(zip(np.array(user_ids)[users], np.array(item_ids)[items], strict=True))


@pytest.fixture
def sparse_frame(timed_frame):
    """Users of every small size, with times that RecBole's float32 holds exactly."""
    return timed_frame.head(700).assign(timestamp=lambda rows: rows["timestamp"] % 10_000)


def assert_equal_to_recbole(eval_args, recbole_settings):
    load_col = {"inter": ["user_id", "item_id", "timestamp"]}
    values = recbole_settings | {"eval_args": dict(eval_args), "load_col": load_col}
    config = Config("BPR", config_dict=values)
    init_seed(config["seed"], True)
    expected_parts = create_dataset(config).build()
    dataset = load_test_dataset("toy", eval_args=eval_args)
    split = dataset.split
    for actual, part in zip((split.train, split.valid, split.test), expected_parts, strict=True):
        ids = part.field2id_token["user_id"], part.field2id_token["item_id"]
        expected = list_id_pairs(*ids, part["user_id"].numpy(), part["item_id"].numpy())
        rows = list_id_pairs(dataset.user_ids, dataset.item_ids, actual.users, actual.items)
        if split.is_temporal:  # the order is then in `events`, and the pairs are sorted by index
            rows.sort()
            expected.sort()
        assert rows == expected


@pytest.mark.parametrize("order", ["RO", "TO"])
@pytest.mark.parametrize(
    ("split", "group_by"),
    [
        ({"RS": [0.8, 0.1, 0.1]}, "user"),
        ({"RS": [5, 2, 3]}, "user"),
        ({"RS": [0.8, 0.1, 0.1]}, "none"),
        (LEAVE_OUT, "user"),
    ],
    ids=str,
)
def test_split_equals_recboles_row_for_row(
    sparse_frame, recbole_settings, tmp_path, split, group_by, order
):
    write_recbole_dataset(sparse_frame, tmp_path / "dataset")
    eval_args = {"split": split, "group_by": group_by, "order": order}
    assert_equal_to_recbole(eval_args, recbole_settings)


@pytest.mark.skipif(not hasattr(Dataset, "time_based_split"), reason="RecBole 1.2.0 has no TS")
def test_time_based_split_equals_recboles(sparse_frame, recbole_settings, tmp_path):
    write_recbole_dataset(sparse_frame, tmp_path / "dataset")
    eval_args = {"split": {"TS": [8, 1, 1]}, "group_by": "user", "order": "TO"}
    assert_equal_to_recbole(eval_args, recbole_settings)


def get_part_times(frame, **settings):
    dataset = load_test_dataset(frame, **settings)
    times = frame.set_index(["user_id", "item_id"])["timestamp"]
    parts = dataset.split.train, dataset.split.valid, dataset.split.test
    return [times[list(get_id_pairs(dataset, part))] for part in parts]


def test_time_split_cuts_at_the_exact_second(timed_frame):
    train, valid, test = get_part_times(timed_frame, task="rating", split="time")
    assert (len(train), len(valid), len(test)) == (2400, 300, 300)
    assert (train.max() + 1, valid.max() + 1) == (valid.min(), test.min())


def test_time_based_split_tests_on_the_latest_rows_and_validates_on_each_users_latest(timed_frame):
    train, valid, test = get_part_times(timed_frame, eval_args={"split": {"TS": [8, 1, 1]}})
    assert sorted(test) == sorted(timed_frame["timestamp"].nlargest(300))
    assert len(train) + len(valid) == 2700
    assert (valid.groupby("user_id").min() > train.groupby("user_id").max()).all()


def test_last_split_holds_out_each_users_last_two_events(timed_frame):
    _, valid, test = get_part_times(timed_frame, split="last")
    times = timed_frame.sort_values("timestamp").groupby("user_id")["timestamp"]
    assert (sorted(valid), sorted(test)) == (sorted(times.nth(-2)), sorted(times.nth(-1)))


def test_test_period_is_the_length_of_both_windows(timed_frame):
    _, valid, test = get_part_times(timed_frame, task="rating", test_period="4min")
    end = timed_frame["timestamp"].max() + 1
    assert sorted(valid) + sorted(test) == list(range(end - 480, end)) and len(test) == 240


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"eval_args": {"split": {"RS": [0.9, 0, 0.1]}}}, "training, validation and test part"),
        ({"eval_args": {"split": {"LS": "test_only"}}}, "training, validation and test part"),
        ({"eval_args": {"group_by": "item"}}, "user or none"),
        ({"split": "user", "test_period": "1d"}, "needs split=time"),
    ],
)
def test_unsupported_split_raises(timed_frame, settings, message):
    with pytest.raises(SettingsError, match=message):
        load_test_dataset(timed_frame, **settings)
