"""`run_recbole` with an item table leaves a model that ranks the items without events."""

from pathlib import Path

import numpy as np
import pytest
import torch
from recbole.config import Config
from recbole.data import create_dataset, data_preparation
from recbole.quick_start import run_recbole
from recbole.utils import get_trainer
from recbole.utils.case_study import full_sort_scores

import recbole_rgcf
from tests.feature_data import ITEM_TABLE, NEW_ITEMS
from tests.integrations.test_trainer import load_checkpoint
from tests.synthetic import write_recbole_dataset

COLUMNS = {"inter": ["user_id", "item_id", "timestamp"], "item": ["item_id", "octant", "tags"]}


@pytest.fixture
def settings(recbole_settings, timed_frame):
    write_recbole_dataset(timed_frame[~timed_frame["item_id"].isin(NEW_ITEMS)], Path("dataset"))
    table = ITEM_TABLE.assign(tags=ITEM_TABLE["tags"].str.replace("|", " "))
    headers = ["item_id:token", "octant:token", "tags:token_seq", "size:float"]
    table.to_csv("dataset/toy/toy.item", sep="\t", index=False, header=headers)
    return recbole_settings | {"load_col": COLUMNS, "family": "ease"}


@pytest.mark.parametrize("options", [{}, {"split": "time", "top": 2}], ids=str)
def test_checkpoint_ranks_new_items_as_the_command_line_does(settings, timed_frame, options):
    result = run_recbole("RGCF", config_dict=settings | options)
    _, model, dataset, _, _, test_data = load_checkpoint()
    users = test_data.uid_list.tolist()
    user_ids = dataset.id2token("user_id", users).tolist()
    new_items = dataset.token2id("item_id", NEW_ITEMS)
    scores = full_sort_scores(users, model, test_data)
    hidden_pairs = set(zip(timed_frame["user_id"], timed_frame["item_id"], strict=True))

    def compute_precision(item_ids):
        return np.mean([pair in hidden_pairs for pair in zip(user_ids, item_ids, strict=True)])

    precision = compute_precision([NEW_ITEMS[n] for n in scores[:, new_items].argmax(1)])
    keywords = {key: settings[key] for key in ("load_col", "family", "gpu_id")}
    expected = recbole_rgcf.retrieve(
        "toy", refit=False, **{"top": 1, "feature_weight": 0} | keywords | options
    )
    lists = expected.model.recommend(user_ids, 1, allowed=NEW_ITEMS)
    assert precision == pytest.approx(compute_precision(lists["item_id"]), abs=0.1)
    assert precision > 0.4  # a random new item has 0.17
    expected_share = expected.model.recommend(user_ids, 20)["item_id"].isin(NEW_ITEMS).mean()
    share = np.isin(scores.topk(20).indices, new_items).mean()
    assert share == pytest.approx(expected_share, abs=0.02)
    pairs = {"user_id": torch.tensor(users[:20]), "item_id": torch.tensor(new_items)}
    assert torch.allclose(model.predict(pairs), scores[range(20), new_items], atol=1e-5)
    if not options:  # both report the figures of the known items' model
        assert result["test_result"] == pytest.approx(expected.test, abs=0.01)


def test_item_that_recboles_filter_removed_is_not_ranked(settings):
    run_recbole("RGCF", config_dict=settings | {"item_inter_num_interval": "[15,inf)"})
    _, model, dataset, *_ = load_checkpoint()
    assert not set(NEW_ITEMS) & set(dataset.field2id_token["item_id"])
    assert len(model.full_sort_predict({"user_id": torch.tensor([1])})) == dataset.item_num


def test_fit_without_validation_rows_ranks_new_items(settings):
    config = Config("RGCF", config_dict=settings)
    train_data, _, _ = data_preparation(config, dataset := create_dataset(config))
    model = recbole_rgcf.RGCF(config, train_data.dataset)
    get_trainer(None, "RGCF")(config, model).fit(train_data, saved=False)
    scores = model.full_sort_predict({"user_id": torch.tensor([1])})
    assert len(scores[dataset.token2id("item_id", NEW_ITEMS)].unique()) > 10
