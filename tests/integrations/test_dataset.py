"""RGCFDataset against RecBole's own Dataset, and the graph views."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from recbole.config import Config
from recbole.data import create_dataset
from recbole.data.dataset import Dataset
from recbole.utils import init_seed

from recbole_rgcf import MetaFeatureMixin
from recbole_rgcf.errors import SettingsError
from recbole_rgcf.integrations.recbole.dataset import get_interactions
from tests.synthetic import write_recbole_dataset

INTER_COLUMNS = ["user_id", "item_id", "rating", "timestamp"]


def build_parts(name, settings):
    config = Config(name, config_dict=dict(settings))
    init_seed(config["seed"], True)
    dataset = create_dataset(config)
    return dataset, dataset.build()


def list_rows(part):
    rows = part.inter_feat
    return list(zip(rows["user_id"].tolist(), rows["item_id"].tolist(), strict=True))


def assert_equal_to_recbole(settings, is_ordered=True):
    dataset, parts = build_parts("RGCF", settings)
    expected, expected_parts = build_parts("BPR", {"load_col": {"inter": INTER_COLUMNS}} | settings)
    for field in ("user_id", "item_id"):
        assert dataset.field2id_token[field].tolist() == expected.field2id_token[field].tolist()
    arrange_rows = list if is_ordered else sorted
    for part, expected_part in zip(parts, expected_parts, strict=True):
        assert arrange_rows(list_rows(part)) == arrange_rows(list_rows(expected_part))
    return dataset, expected


@pytest.mark.parametrize("order", ["RO", "TO"])
@pytest.mark.parametrize(
    "eval_args",
    [
        {"group_by": "user"},
        {"group_by": "none", "split": {"RS": [7, 2, 1]}},
        {"split": {"LS": "valid_and_test"}},
        {"split": {"TS": [0.8, 0.1, 0.1]}},
    ],
    ids=str,
)
def test_ids_and_parts_equal_recboles(timed_frame, recbole_settings, eval_args, order):
    if "TS" in eval_args.get("split", {}) and not (
        order == "TO" and hasattr(Dataset, "time_based_split")
    ):
        pytest.skip("TS needs RecBole 1.2.1 and order=TO")
    # Users of every small size, and times that RecBole's float32 can tell apart.
    rows = timed_frame.head(700).assign(timestamp=lambda rows: rows["timestamp"] % 10**6)
    write_recbole_dataset(rows, Path("dataset"))
    settings = recbole_settings | {"eval_args": eval_args | {"order": order}}
    dataset, _ = assert_equal_to_recbole(settings, is_ordered=order == "RO")
    assert dataset.split.is_temporal == (order == "TO")


def test_filters_equal_recboles(recbole_settings):
    filters = {"val_interval": {"rating": "[3,inf)"}, "item_inter_num_interval": "[10,inf)"}
    assert_equal_to_recbole(recbole_settings | filters)


@pytest.mark.parametrize(
    "filters", [{}, {"val_interval": {"price": "[20,inf)"}, "user_inter_num_interval": "[12,inf)"}]
)
def test_side_tables_filter_and_load_as_in_recbole(recbole_settings, filters):
    lines = [f"i{item}\t{item}\ta{item % 3} b\n" for item in range(130, 9, -1)]
    header = "item_id:token\tprice:float\ttags:token_seq\n"
    Path("dataset/toy/toy.item").write_text(header + "".join(lines))
    columns = {"inter": INTER_COLUMNS, "item": ["item_id", "price", "tags"]}
    dataset, expected = assert_equal_to_recbole(recbole_settings | filters | {"load_col": columns})
    assert len(dataset) < 3000
    for field in ("price", "tags"):
        assert torch.equal(dataset.item_feat[field], expected.item_feat[field])


def test_temporal_training_part_has_only_earlier_events(timed_frame, recbole_settings):
    dataset, (train, _, _) = build_parts("RGCF", recbole_settings | {"split": "time"})
    events = get_interactions(train).events
    expected = timed_frame.sort_values("timestamp").head(2400)
    assert events.times.tolist() == expected["timestamp"].tolist()
    assert dataset.id2token("item_id", events.items).tolist() == expected["item_id"].tolist()
    assert dataset.id2token("user_id", events.users).tolist() == expected["user_id"].tolist()


def test_repeats_are_merged_unless_the_settings_keep_them(timed_frame, recbole_settings):
    write_recbole_dataset(pd.concat([timed_frame] * 2), Path("dataset"))
    assert sum(map(len, build_parts("RGCF", recbole_settings)[1])) == 3000
    with pytest.raises(SettingsError, match="rm_dup_inter=None"):
        build_parts("RGCF", recbole_settings | {"rm_dup_inter": None})
    dataset, _ = build_parts("RGCF", recbole_settings | {"rm_dup_inter": None, "split": "time"})
    assert len(dataset.split.whole.events) == 6000


def test_event_and_weight_fields_take_effect(frame, recbole_settings):
    rows = frame.assign(action=np.where(frame["rating"] > 3, "buy", "view"), amount=frame["rating"])
    rows.to_csv("log.csv", index=False)
    fields = {"EVENT_FIELD": "action", "target_event": "buy", "WEIGHT_FIELD": "amount"}
    dataset, (train, _, test) = build_parts(
        "RGCF", recbole_settings | fields | {"data_file": "log.csv"}
    )

    def get_ratings(part):
        ids = (dataset.id2token(field, part[field]) for field in ("user_id", "item_id"))
        return rows.set_index(["user_id", "item_id"])["rating"][list(zip(*ids, strict=True))]

    assert get_ratings(test).min() == 4
    expected = np.log1p(get_ratings(train)) / np.log1p(rows["amount"]).mean()
    np.testing.assert_allclose(get_interactions(train).weights, expected, rtol=1e-5)


def test_dataset_can_be_pickled(recbole_settings):
    dataset, parts = build_parts("RGCF", recbole_settings | {"split": "last"})
    restored = pickle.loads(pickle.dumps(dataset))
    assert list(map(list_rows, restored.build())) == list(map(list_rows, parts))


def test_replaced_rows_are_split_anew(recbole_settings):
    dataset, _ = build_parts("RGCF", recbole_settings)
    dataset.inter_feat = dataset.inter_feat[:1000]
    assert sum(len(get_interactions(part)) for part in dataset.build()) == 1000


def test_mixin_describes_only_its_own_rows(recbole_settings):
    dataset = type("Graph", (MetaFeatureMixin, Dataset), {})(
        Config("BPR", config_dict=recbole_settings)
    )
    assert dataset.meta_features()["user_degree"] == 20
    train = dataset.build()[0]
    assert train.meta_features()["user_degree"] == 16
    graph = train.to_pyg(self_loops=True, normalize=True)
    adjacency = torch.eye(graph.num_nodes)
    adjacency[train["user_id"], train["item_id"] + graph.n_users] = 1
    adjacency = adjacency.maximum(adjacency.T)
    scales = adjacency.sum(1).rsqrt()
    actual = torch.zeros_like(adjacency).index_put_(tuple(graph.edge_index), graph.edge_weight)
    torch.testing.assert_close(actual, scales[:, None] * adjacency * scales)


def test_benchmark_files_are_the_split_and_side_tables_filter_nothing(frame, recbole_settings):
    for suffix, rows in (("train", frame[:2700]), ("test", frame[2700:])):
        write_recbole_dataset(rows, Path("parts"), suffix)
        Path(f"parts/{suffix}/{suffix}.inter").move(f"dataset/toy/toy.{suffix}.inter")
    Path("dataset/toy/toy.user").write_text("user_id:token\tage:float\nu1\t30\nnew\t40\n")
    columns = {"inter": ["user_id", "item_id"], "user": ["user_id", "age"]}
    settings = recbole_settings | {"benchmark_filename": ["train", "test"], "load_col": columns}
    dataset, (train, valid, test) = build_parts("RGCF", settings)
    assert (len(train) + len(valid), len(test)) == (2700, 300)
    assert dataset.user_feat["age"][dataset.token2id("user_id", "new")] == 40
