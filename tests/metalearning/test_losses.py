import itertools

import torch
from torch.testing import assert_close

from recbole_rgcf.metalearning import losses

MASK = torch.arange(7) < 5


def test_list_mle_loss_equals_explicit_sum():
    scores = torch.randn(7)
    labels = torch.tensor([0.3, 0.9, 0.1, 0.5, 0.2, 0.0, 0.4])
    ordered = scores[labels[:5].argsort(descending=True)]
    expected = sum(ordered[i:].logsumexp(0) - ordered[i] for i in range(5)) / 5
    assert_close(losses.compute_list_mle_loss(scores, labels, MASK), expected)


def test_pairwise_loss_equals_explicit_sum():
    scores = torch.randn(7)
    labels = torch.tensor([0.3, 0.9, 0.1, 0.5, 0.3, 0.0, 0.4])
    terms = []
    for i, j in itertools.permutations(range(5), 2):
        target = 0.5 if labels[i] == labels[j] else float(labels[i] > labels[j])
        probability = torch.sigmoid(scores[i] - scores[j])
        terms.append(-target * probability.log() - (1 - target) * (1 - probability).log())
    preferences = losses.compute_preferences(labels)
    assert_close(losses.compute_pairwise_loss(scores, preferences, MASK), sum(terms) / 20)
