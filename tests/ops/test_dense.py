import torch
from torch.nn import functional

from recbole_rgcf.ops.dense import apply_linear, normalize_rows
from tests.ops.assertions import assert_close_with_gradients


def test_large_linear_equals_torch():
    inputs = [torch.randn(*shape, requires_grad=True) for shape in ((3000, 64), (48, 64), (48,))]
    expected = functional.linear(*inputs)
    assert_close_with_gradients(apply_linear(*inputs), expected, inputs, atol=1e-3, rtol=1e-4)


def test_normalize_rows_equals_torch():
    inputs = torch.randn(20, 7, requires_grad=True)
    assert_close_with_gradients(normalize_rows(inputs), functional.normalize(inputs), [inputs])
