import torch
from torch.testing import assert_close

from recbole_rgcf.models.likelihoods import OrderedProbit


def test_ordered_probit_recovers_the_true_thresholds():
    means = torch.randn(20_000)
    precisions = torch.ones(20_000)
    true_thresholds = torch.tensor([-1.5, 0.0, 0.4])
    ratings = torch.bucketize(means + torch.randn(20_000), true_thresholds).float()
    probit = OrderedProbit(ratings)
    for _ in range(40):
        probit.update_thresholds(means, precisions)
    assert_close(probit.thresholds, true_thresholds, atol=0.05, rtol=0)
    latent_scores = probit.sample_latent_scores(means, precisions)
    assert (torch.bucketize(latent_scores, probit.thresholds) == ratings).float().mean() > 0.999
