"""The paper's activation functions, with faster CPU kernels for PReLU and tanh."""

import torch
from torch import Tensor
from torch.nn import functional

from recbole_rgcf.ops.sparse import AutogradContext

_LEAKY_RELU_SLOPE = 0.1


class _PRelu(torch.autograd.Function):
    """PReLU with one slope, on the vectorized kernels of leaky ReLU."""

    @staticmethod
    def forward(context: AutogradContext, inputs: Tensor, slope: Tensor) -> Tensor:
        context.save_for_backward(inputs, slope)
        return functional.leaky_relu(inputs, float(slope))

    @staticmethod
    def backward(context: AutogradContext, gradient: Tensor) -> tuple[Tensor, Tensor]:
        inputs, slope = context.saved_tensors
        slope_gradient = inputs.clamp(max=0).mul_(gradient).sum().view(1)
        input_gradient = torch.ops.aten.leaky_relu_backward(gradient, inputs, float(slope), False)
        return input_gradient, slope_gradient


class _Tanh(torch.autograd.Function):
    """tanh(x) = 2 sigmoid(2x) - 1."""

    @staticmethod
    def forward(context: AutogradContext, inputs: Tensor) -> Tensor:
        outputs = (2 * inputs).sigmoid_().mul_(2).sub_(1)
        context.save_for_backward(outputs)
        return outputs

    @staticmethod
    def backward(context: AutogradContext, gradient: Tensor) -> Tensor:
        input_gradient: Tensor = torch.ops.aten.tanh_backward(gradient, *context.saved_tensors)
        return input_gradient


def apply_activation(name: str, inputs: Tensor, slope: Tensor) -> Tensor:
    """Return the activation of `inputs`, which may be overwritten.

    Args:
        name: An option of `NetworkConfig.activation`.
        inputs: A tensor of any shape.
        slope: (1,), PReLU's slope for negative inputs; the other functions ignore it.
    """
    match name:
        case "identity":
            outputs = inputs
        case "sigmoid":
            outputs = inputs.sigmoid_()
        case "tanh":
            outputs = inputs.tanh_() if inputs.is_cuda else _Tanh.apply(inputs)
        case "relu":
            outputs = inputs.relu_()
        case "prelu":
            outputs = (functional.prelu if inputs.is_cuda else _PRelu.apply)(inputs, slope)
        case "leaky_relu":
            outputs = functional.leaky_relu_(inputs, _LEAKY_RELU_SLOPE)
        case _:
            raise ValueError(f"Unknown activation '{name}'.")
    return outputs
