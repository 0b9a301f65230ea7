import torch
from torch.testing import assert_close

from recbole_rgcf.models.averaging import FactorAverage
from recbole_rgcf.models.scorers import FactorScorer


def test_average_is_exact_for_constant_user_vectors():
    user_vectors = torch.randn(4, 3)
    item_samples = torch.randn(37, 5, 3)
    average = FactorAverage(max_segment_count=4)
    for item_vectors in item_samples:
        average.add_sample(FactorScorer(user_vectors, item_vectors))
    assert len(average.segments) <= 4
    scorer = average.build_scorer()
    assert_close(scorer.user_vectors @ scorer.item_vectors.T, user_vectors @ item_samples.mean(0).T)
    assert_close(average.compute_moments(power=1), (user_vectors, item_samples.mean(0)))
