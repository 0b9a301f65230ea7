"""Batch normalization of tall matrices, for which torch's own is slow on a CPU."""

import torch
from torch import Tensor, nn

from recbole_rgcf.ops.dense import apply_linear
from recbole_rgcf.ops.sparse import AutogradContext

_CPU_BLOCK_SIZE = 2048  # rows whose squares stay in the cache


class _BatchNormalize(torch.autograd.Function):
    """torch's forward pass. In its backward pass, the threads contend for one cache line."""

    @staticmethod
    def forward(
        context: AutogradContext, inputs: Tensor, weight: Tensor, bias: Tensor, norm: BatchNorm
    ) -> Tensor:
        outputs, mean, inverse_std = torch.native_batch_norm(
            inputs, weight, bias, norm.running_mean, norm.running_var, True, norm.momentum, norm.eps
        )
        context.save_for_backward(inputs, weight, mean, inverse_std)
        return outputs

    @staticmethod
    def backward(context: AutogradContext, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        inputs, weight, mean, inverse_std = context.saved_tensors
        buffer = gradient * inputs
        bias_gradient = gradient.sum(0)
        weight_gradient = (buffer.sum(0) - bias_gradient * mean) * inverse_std
        scale = weight * inverse_std
        # In each column, the gradient through the batch statistics is affine in the input.
        slope = -scale * inverse_std * weight_gradient / len(inputs)
        intercept = -scale * bias_gradient / len(inputs) - slope * mean
        torch.addcmul(intercept, inputs, slope, out=buffer)
        return buffer.addcmul_(gradient, scale), weight_gradient, bias_gradient, None


class _ColumnMoments(torch.autograd.Function):
    """Each column's mean and variance. E[x^2] - E[x]^2 is accurate as a table's mean is small."""

    @staticmethod
    def forward(context: AutogradContext, table: Tensor) -> tuple[Tensor, Tensor]:
        mean = table.mean(0)
        context.save_for_backward(table, mean)
        blocks = table.split(len(table) if table.is_cuda else _CPU_BLOCK_SIZE)
        square_sums = sum(block.square().sum(0) for block in blocks)
        return mean, (square_sums / len(table) - mean.square()).clamp_(0)

    @staticmethod
    def backward(
        context: AutogradContext, mean_gradient: Tensor, variance_gradient: Tensor
    ) -> Tensor:
        table, mean = context.saved_tensors
        slope = 2 * variance_gradient / len(table)
        return torch.addcmul(mean_gradient / len(table) - slope * mean, table, slope)


class BatchNorm(nn.BatchNorm1d):
    """`torch.nn.BatchNorm1d` for (rows, width) inputs, which can be folded into a linear map."""

    running_mean: Tensor
    running_var: Tensor
    momentum: float

    def forward(self, input: Tensor) -> Tensor:
        if not self.training or input.is_cuda:
            return super().forward(input)
        outputs: Tensor = _BatchNormalize.apply(input, self.weight, self.bias, self)
        return outputs

    def compute_scale_and_shift(self, mean: Tensor, variance: Tensor) -> tuple[Tensor, Tensor]:
        """Return (a, b), each (width,), such that normalizing by these moments gives a x + b."""
        scale = self.weight * (variance + self.eps).rsqrt()
        return scale, self.bias - mean * scale

    def normalize_and_project(self, table: Tensor, weight: Tensor) -> Tensor:
        """Return self(table) @ weight.T, without allocating the normalized table.

        Args:
            table: (rows, width), with column means that are small relative to the deviations.
            weight: (output width, width).
        """
        if self.training:
            mean, variance = _ColumnMoments.apply(table)
            self.running_mean.lerp_(mean.detach(), self.momentum)
            self.running_var.lerp_(variance.detach() * len(table) / (len(table) - 1), self.momentum)
        else:
            mean = self.running_mean
            variance = self.running_var
        scale, shift = self.compute_scale_and_shift(mean, variance)
        return apply_linear(table, weight * scale, weight @ shift)
