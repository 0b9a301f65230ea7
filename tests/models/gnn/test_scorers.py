import pytest
import torch
from torch.testing import assert_close

from recbole_rgcf.models.gnn import scorers
from recbole_rgcf.models.gnn.network_config import PAPER_SEARCH_SPACE
from recbole_rgcf.models.query import UserProfiles
from recbole_rgcf.runtime import use_deadline
from tests.synthetic import generate_interactions


@pytest.fixture
def query():
    profiles = UserProfiles.from_interactions(generate_interactions(0, 40, 30))
    return profiles.create_query(torch.arange(40))


def create_mlp_scorer(activation):
    slope = torch.tensor([0.25])
    return scorers.MlpScorer(
        torch.randn(40, 8), torch.randn(30, 8), torch.randn(8), activation, slope
    )


@pytest.mark.parametrize("activation", PAPER_SEARCH_SPACE["activation"])
def test_tiled_scores_equal_pair_scores(query, activation, monkeypatch):
    monkeypatch.setattr(scorers, "_CPU_TILE_SIZE", 1000)  # both axes end in a partial tile
    scorer = create_mlp_scorer(activation)
    users, items = torch.cartesian_prod(torch.arange(40), torch.arange(30)).T
    assert_close(scorer.score_items(query).flatten(), scorer.score_pairs(query[users], items))


def test_mlp_scoring_stops_at_the_deadline(query):
    with use_deadline(-1), pytest.raises(TimeoutError):
        create_mlp_scorer("relu").score_items(query)
