"""Assertions that the rating families share."""

from dataclasses import replace

import numpy as np
import torch

from recbole_rgcf.models.query import UserProfiles
from recbole_rgcf.models.training import train_without_validation
from tests.synthetic import generate_interactions

RATING_GENERATORS = {
    "constant": lambda count: np.full(count, 4),
    "continuous": lambda count: 1e6 * np.sin(np.arange(count)),
}


def assert_predictions_in_range(config, distribution):
    """Train `config` on ratings from `RATING_GENERATORS[distribution]`, and score every pair."""
    interactions = generate_interactions(0, 30, 20)
    ratings = RATING_GENERATORS[distribution](len(interactions)).astype(np.float32)
    interactions = replace(interactions, ratings=ratings)
    query = UserProfiles.from_interactions(interactions).create_query(torch.arange(30))
    predictions = train_without_validation(config, interactions).score_items(query)
    assert ratings.min() <= predictions.min() <= predictions.max() <= ratings.max()
