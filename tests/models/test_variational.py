from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from recbole_rgcf.models.variational import VariationalConfig, VariationalTrainer
from tests.models.rating_checks import RATING_GENERATORS, assert_predictions_in_range
from tests.synthetic import generate_interactions


def test_rated_message_excludes_the_predicted_rating():
    interactions = generate_interactions(0, rated=True)
    users = interactions.users
    ratings = interactions.ratings
    other_index = np.flatnonzero((users != users[0]) & (ratings != ratings[0]))[0]
    swapped = ratings.copy()  # a swap keeps the mean and the standard deviation
    swapped[[0, other_index]] = swapped[[other_index, 0]]

    def predict_ratings(training):
        torch.manual_seed(0)
        trainer = VariationalTrainer(VariationalConfig(rated_messages=True), training, "cpu")
        trainer.rated_senders.data *= 100
        trainer.rated_receivers.data *= 100
        return trainer.predict_training_ratings(trainer.means).detach()

    before = predict_ratings(interactions)
    after = predict_ratings(replace(interactions, ratings=swapped))
    assert_close(before[0], after[0])
    assert users[1] == users[0]
    assert abs(before[1] - after[1]) > 1e-3


@pytest.mark.parametrize("weighted", [False, True])
def test_predictions_equal_dense_formula(weighted):
    interactions = generate_interactions(0, rated=True, weighted=weighted)
    trainer = VariationalTrainer(VariationalConfig(rated_messages=False), interactions, "cpu")
    tables = [torch.randn_like(mean) for mean in trainer.means]
    user_embeddings, item_embeddings, item_messages, user_messages = tables
    matrix = torch.tensor(interactions.matrix.toarray())
    users = user_embeddings + matrix @ item_messages / matrix.sum(1).clamp(1).sqrt()[:, None]
    items = item_embeddings + matrix.T @ user_messages / matrix.sum(0).clamp(1).sqrt()[:, None]
    expected = users[:, :1] + items[:, 0] + users[:, 1:] @ items[:, 1:].T
    actual = trainer.predict_training_ratings(tables).detach()
    assert_close(actual, expected[interactions.users, interactions.items])


@pytest.mark.parametrize("distribution", RATING_GENERATORS)
def test_predictions_stay_in_the_rating_range(distribution):
    assert_predictions_in_range(VariationalConfig(epochs=8), distribution)
