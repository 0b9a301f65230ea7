"""The terms of a loss that sum over large matrices, without temporaries of their size."""

import torch
from torch import Tensor

from recbole_rgcf.ops.dense import apply_linear
from recbole_rgcf.ops.sparse import AutogradContext

# The number of logits in one block.
_CPU_BLOCK_SIZE = 1 << 20
_GPU_BLOCK_SIZE = 1 << 27


class _SumLogNormalizers(torch.autograd.Function):
    """The result is a scalar, so the forward pass computes the gradients up to a factor."""

    @staticmethod
    def forward(
        context: AutogradContext, users: Tensor, items: Tensor, offsets: Tensor, weights: Tensor
    ) -> Tensor:
        row_count = max(1, (_GPU_BLOCK_SIZE if users.is_cuda else _CPU_BLOCK_SIZE) // len(items))
        total = users.new_zeros(())
        user_gradient = torch.empty_like(users)
        item_gradient = torch.zeros_like(items)
        blocks = (each.split(row_count) for each in (users, weights, user_gradient))
        for block, block_weights, block_gradient in zip(*blocks, strict=True):
            logits = apply_linear(block, items, offsets)
            probabilities = logits.softmax(1)
            total += block_weights @ (logits.amax(1) - probabilities.amax(1).log())
            torch.mul(
                apply_linear(probabilities, items.T), block_weights[:, None], out=block_gradient
            )
            item_gradient.addmm_(probabilities.T, block * block_weights[:, None])
        context.save_for_backward(user_gradient, item_gradient)
        return total

    @staticmethod
    def backward(context: AutogradContext, gradient: Tensor) -> tuple[Tensor, Tensor, None, None]:
        user_gradient, item_gradient = context.saved_tensors
        return gradient * user_gradient, gradient * item_gradient, None, None


def sum_log_normalizers(
    user_vectors: Tensor, item_vectors: Tensor, item_offsets: Tensor, user_weights: Tensor
) -> Tensor:
    """Return the sum over u of user_weights[u] log sum_i exp(u . v_i + item_offsets[i]).

    Only `user_vectors` (users, width) and `item_vectors` (items, width) receive gradients.
    """
    total: Tensor = _SumLogNormalizers.apply(user_vectors, item_vectors, item_offsets, user_weights)
    return total


class _GramMatrix(torch.autograd.Function):
    """X'X, whose backward pass needs one product instead of two."""

    @staticmethod
    def forward(context: AutogradContext, vectors: Tensor) -> Tensor:
        context.save_for_backward(vectors)
        return vectors.T @ vectors

    @staticmethod
    def backward(context: AutogradContext, gradient: Tensor) -> Tensor:
        return apply_linear(context.saved_tensors[0], gradient + gradient.T)


def sum_squared_scores(user_vectors: Tensor, item_vectors: Tensor) -> Tensor:
    """Return the sum of (u . v)^2 over all rows u of `user_vectors` and v of `item_vectors`."""
    products: Tensor = _GramMatrix.apply(user_vectors) * _GramMatrix.apply(item_vectors)
    return products.sum()


class _SumSquares(torch.autograd.Function):
    @staticmethod
    def forward(context: AutogradContext, values: Tensor) -> Tensor:
        context.save_for_backward(values)
        return values.flatten() @ values.flatten()

    @staticmethod
    def backward(context: AutogradContext, gradient: Tensor) -> Tensor:
        return context.saved_tensors[0] * (2 * gradient)


def sum_squares(values: Tensor) -> Tensor:
    """As `values.square().sum()`, with one temporary of the same size instead of four."""
    total: Tensor = _SumSquares.apply(values)
    return total
