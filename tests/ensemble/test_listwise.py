import torch
from torch.testing import assert_close

from recbole_rgcf.ensemble.listwise import ListwiseData, fit_softmax_regression


def test_fit_recovers_the_true_weights_and_ignores_padding():
    true_weights = torch.tensor([1.5, -0.7, 0.0])
    features = torch.randn(4000, 8, 3)
    features[:, 6:] = 5 * true_weights  # padding that would otherwise rank first
    log_mask = (torch.arange(8) < 6).log().expand(4000, 8)
    targets = torch.multinomial((features @ true_weights + log_mask).softmax(1), 1)[:, 0]
    data = ListwiseData(features, torch.eye(8)[targets], log_mask)

    weights, losses = fit_softmax_regression(data, torch.zeros(3), ridge=0.3)
    assert_close(weights, true_weights, atol=0.1, rtol=0)
    logits = features[:, :6] @ weights
    assert_close(losses, torch.nn.functional.cross_entropy(logits, targets, reduction="none"))
