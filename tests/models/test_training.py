import numpy as np
import pytest

from recbole_rgcf.data.interactions import Interactions
from recbole_rgcf.errors import SettingsError
from recbole_rgcf.models.training import train_without_validation
from recbole_rgcf.models.two_hop import TwoHopConfig
from tests.models.scoring import create_full_query
from tests.synthetic import generate_interactions


def test_user_without_history_gets_item_popularity():
    interactions = Interactions(np.array([1, 1, 2]), np.array([1, 2, 2]), 4, 4)
    scorer = train_without_validation(TwoHopConfig(), interactions)
    query = create_full_query(interactions)[3:]
    assert scorer.score_items(query).tolist() == [[0, 1, 2, 0]]
    assert scorer.find_top_items(query.to_anonymous(), 2).items.tolist() == [[2, 1]]


def test_unsupported_task_raises():
    with pytest.raises(SettingsError, match="family=two_hop does not support task=rating"):
        train_without_validation(TwoHopConfig(), generate_interactions(0, rated=True))
