"""Light aggregation under the BPR loss is RecBole's LightGCN, down to the negative samples."""

import numpy as np
import pytest
import torch
from recbole.config import Config
from recbole.data import create_dataset, data_preparation
from recbole.model.general_recommender import LightGCN
from torch.testing import assert_close

from recbole_rgcf.integrations.recbole.dataset import get_interactions
from recbole_rgcf.models.gnn.config import GnnConfig
from recbole_rgcf.models.gnn.negatives import NegativeSampler
from recbole_rgcf.models.gnn.trainer import GnnTrainer
from recbole_rgcf.models.query import UserProfiles


@pytest.fixture
def recbole_config(recbole_settings):
    return Config("LightGCN", config_dict=recbole_settings | {"reg_weight": 0.01})


@pytest.fixture
def train_loader(recbole_config):
    return data_preparation(recbole_config, create_dataset(recbole_config))[0]


def test_loss_gradients_and_scores_equal_lightgcn(recbole_config, train_loader):
    lightgcn = LightGCN(recbole_config, train_loader.dataset)
    interactions = get_interactions(train_loader.dataset)
    trainer = GnnTrainer(GnnConfig(loss="bpr", reg_weight=0.01), interactions, "cpu")
    table = trainer.network.components[0].table
    table.data = lightgcn.get_ego_embeddings().detach().clone()

    batch = next(iter(train_loader))
    triples = torch.stack([batch[field] for field in ("user_id", "item_id", "neg_item_id")])
    actual_loss = trainer.compute_bpr_loss(triples)
    expected_loss = lightgcn.calculate_loss(batch)
    assert_close(actual_loss, expected_loss[0])

    (actual_loss + expected_loss).backward()
    embeddings = lightgcn.user_embedding, lightgcn.item_embedding
    assert_close(table.grad, torch.cat([embedding.weight.grad for embedding in embeddings]))

    query = UserProfiles.from_interactions(interactions).create_query(batch["user_id"])
    scores = trainer.build_scorer().score_items(query).flatten()
    assert_close(scores, lightgcn.full_sort_predict(batch).detach())


def test_negative_samples_equal_recbole(train_loader):
    interactions = get_interactions(train_loader.dataset)
    np.random.seed(4)
    expected = train_loader._sampler.sample_by_user_ids(interactions.users, None, 1)
    np.random.seed(4)
    actual = NegativeSampler(interactions).sample_items(interactions.users)
    assert actual.tolist() == expected.tolist()
