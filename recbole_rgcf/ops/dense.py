"""Dense kernels for which torch's default implementation is slow on a CPU."""

import torch
from torch import Tensor
from torch.nn import functional

from recbole_rgcf.ops.sparse import AutogradContext

_MIN_ONEDNN_OPERATIONS = 1 << 22  # below this many multiply-adds, its set-up dominates


def apply_linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return inputs @ weight.T + bias, for `inputs` (n, in) and `weight` (out, in).

    As a 1x1 convolution this runs on oneDNN, which uses AVX-512 on any processor that has it;
    torch's BLAS does so on Intel processors only. Without AVX-512, oneDNN's gradient is slower.
    """
    is_small = len(inputs) * weight.numel() < _MIN_ONEDNN_OPERATIONS or min(weight.shape) < 16
    if inputs.is_cuda or is_small or torch.backends.cpu.get_cpu_capability() != "AVX512":
        return functional.linear(inputs, weight, bias)
    image = inputs.contiguous()[None, :, None, :].permute(0, 3, 1, 2)
    # Dilation has no effect on a 1x1 kernel, but makes torch select oneDNN with one thread too.
    result = functional.conv2d(image, weight[:, :, None, None], bias, dilation=2)
    return result.permute(0, 2, 3, 1).reshape(len(inputs), -1)


class Linear(torch.nn.Linear):
    """`torch.nn.Linear` on `apply_linear`."""

    def forward(self, input: Tensor) -> Tensor:
        return apply_linear(input, self.weight, self.bias)


class _NormalizeRows(torch.autograd.Function):
    @staticmethod
    def forward(context: AutogradContext, inputs: Tensor) -> Tensor:
        norms: Tensor = torch.linalg.vector_norm(inputs, dim=1, keepdim=True)
        inverse_norms = norms.clamp_(1e-12).reciprocal_()
        normalized = inputs * inverse_norms
        context.save_for_backward(normalized, inverse_norms)
        return normalized

    @staticmethod
    def backward(context: AutogradContext, gradient: Tensor) -> Tensor:
        normalized, inverse_norms = context.saved_tensors
        result = gradient * normalized
        projections = result.sum(1, keepdim=True)
        torch.addcmul(gradient, normalized, projections, value=-1, out=result)
        return result.mul_(inverse_norms)


def normalize_rows(inputs: Tensor) -> Tensor:
    """As `functional.normalize`, with a backward pass that reads memory 3 times instead of 9."""
    result: Tensor = _NormalizeRows.apply(inputs)
    return result


def compute_dot_products(query_vectors: Tensor, item_vectors: Tensor) -> Tensor:
    """Return query_vectors @ item_vectors.T, in either memory order."""
    if len(query_vectors) == 1 and not query_vectors.is_cuda:  # NumPy's gemv is up to 10x faster
        return torch.from_numpy(query_vectors.detach().numpy() @ item_vectors.detach().numpy().T)
    return apply_linear(item_vectors, query_vectors).T
