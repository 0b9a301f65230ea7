"""Greedy forward selection of a blend's members."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from recbole_rgcf.runtime import check_deadline


@dataclass(frozen=True)
class BlendFit:
    """Weights fitted for some of the available models.

    Attributes:
        members: The models' indices.
        weights: The fitted weights.
        losses: One for each user or rating, so that two fits can be compared pair by pair.
    """

    members: list[int]
    weights: Tensor
    losses: Tensor


def select_members(
    model_count: int,
    fit_weights: Callable[[list[int]], BlendFit],
    is_improvement: Callable[[BlendFit, BlendFit], bool],
) -> BlendFit:
    """Start from model 0, and add the best other one while `is_improvement(extended, current)`."""
    current = fit_weights([0])
    while len(current.losses) > 1 and len(current.members) < model_count:
        check_deadline()
        others = (index for index in range(model_count) if index not in current.members)
        fits = (fit_weights([*current.members, index]) for index in others)
        best = min(fits, key=lambda fit: float(fit.losses.sum()))
        if not is_improvement(best, current):
            break
        current = best
    return current
