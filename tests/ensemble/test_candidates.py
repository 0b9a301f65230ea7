import pytest
import torch

from recbole_rgcf.ensemble.reranker import RerankerScorer
from recbole_rgcf.models.query import UserProfiles
from recbole_rgcf.models.scorers import FactorScorer, Scorer
from tests.synthetic import generate_interactions


@pytest.mark.parametrize("allowed_count", [5, 1200])
def test_top_items_among_the_candidates_equal_those_among_all_items(allowed_count):
    training = generate_interactions(0, 40, 1200, 0.01)
    members = [FactorScorer(torch.randn(40, 4), torch.randn(1200, 4)) for _ in range(2)]
    scorer = RerankerScorer.from_members(members, torch.randn(10).tolist(), training, "cpu")
    excluded_mask = torch.arange(1200) >= allowed_count
    query = UserProfiles.from_interactions(training).create_query(torch.arange(40), excluded_mask)

    actual = scorer.find_top_items(query, 10)

    expected = Scorer.find_top_items(scorer, query, 10)
    is_listed = expected.scores.isfinite()
    assert torch.equal(actual.scores, expected.scores)
    assert torch.equal(actual.items[is_listed], expected.items[is_listed])
