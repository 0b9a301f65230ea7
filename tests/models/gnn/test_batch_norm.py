import torch
from torch.testing import assert_close

from recbole_rgcf.models.gnn.batch_norm import BatchNorm
from tests.ops.assertions import assert_close_with_gradients


def test_plain_and_folded_batch_norm_equal_torch_in_both_modes():
    plain = BatchNorm(8)
    folded = BatchNorm(8)
    reference = torch.nn.BatchNorm1d(8)
    inputs = (torch.randn(50, 8) + 0.3).requires_grad_()
    weight = torch.randn(5, 8)
    for is_training in (True, False):
        expected = reference.train(is_training)(inputs) @ weight.T
        assert_close(plain.train(is_training)(inputs) @ weight.T, expected)
        actual = folded.train(is_training).normalize_and_project(inputs, weight)
        assert_close_with_gradients(actual, expected, [inputs])
