"""Adam and its learning-rate schedule."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor
from torch.optim.adam import adam


def compute_cosine_decay(step: int, step_count: int) -> float:
    """Return the learning rate's factor, which falls from 1 at step 0 to 0 at `step_count`."""
    return (1 + math.cos(math.pi * step / step_count)) / 2


class Adam:
    """torch's fused Adam without `torch.optim.Adam`, whose first use imports the compiler (1 s)."""

    def __init__(self, parameters: Iterable[Tensor], weight_decay: float = 0.0) -> None:
        self.weight_decay = weight_decay
        self.state = {
            parameter: (
                torch.zeros_like(parameter),
                torch.zeros_like(parameter),
                parameter.new_zeros(()),
            )
            for parameter in parameters
        }

    @torch.no_grad()
    def step(self, learning_rate: float) -> None:
        """Apply the gradients and clear them."""
        gradients = {each: each.grad for each in self.state if each.grad is not None}
        means, squares, step_counts = zip(*(self.state[each] for each in gradients), strict=True)
        adam(
            list(gradients),
            list(gradients.values()),
            list(means),
            list(squares),
            [],
            list(step_counts),
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=learning_rate,
            weight_decay=self.weight_decay,
            eps=1e-8,
            maximize=False,
        )
        for parameter in gradients:
            parameter.grad = None
