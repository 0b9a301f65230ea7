import torch
from torch.testing import assert_close


def assert_close_with_gradients(actual, expected, inputs, **tolerances):
    """Compare two tensors, and their gradients with respect to `inputs` in a random direction."""
    assert_close(actual, expected, **tolerances)
    direction = torch.randn_like(actual)
    assert_close(
        torch.autograd.grad(actual, inputs, direction),
        torch.autograd.grad(expected, inputs, direction),
        **tolerances,
    )
