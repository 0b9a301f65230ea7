"""Listwise softmax regression: linear scores that put the targets first among the candidates."""

from dataclasses import dataclass

import torch
from torch import Tensor

_MAX_NEWTON_STEPS = 12
_MAX_STEP_HALVINGS = 10
_MIN_NEWTON_DECREMENT = 0.05


@dataclass(frozen=True)
class ListwiseData:
    """Candidate lists that contain at least one target, on the CPU.

    Attributes:
        features: (lists, candidates, features).
        target_weights: (lists, candidates), 1 over the user's number of targets at each hit. As in
            Recall, each user then counts once.
        log_mask: (lists, candidates), 0 for a real candidate and -inf for padding.
    """

    features: Tensor
    target_weights: Tensor
    log_mask: Tensor


def fit_softmax_regression(
    data: ListwiseData, weights: Tensor, ridge: float
) -> tuple[Tensor, Tensor]:
    """Minimize the cross-entropy plus ridge / 2 |w|^2, by Newton's method with step halving.

    Args:
        data: The lists.
        weights: The initial weights, (features,).
        ridge: The penalty.

    Returns:
        The weights, and the loss of each list.
    """
    features = data.features
    weight_sums = data.target_weights.sum(1, keepdim=True)

    def evaluate_weights(point: Tensor) -> tuple[float, Tensor, Tensor]:
        scores = features @ point
        normalizers = (scores + data.log_mask).logsumexp(1, keepdim=True)
        losses = (data.target_weights * (normalizers - scores)).sum(1)
        objective = losses.double().sum() + ridge / 2 * point.square().sum()
        return float(objective), losses, (scores + data.log_mask - normalizers).exp()

    flat = features.flatten(0, 1)
    objective, losses, probabilities = evaluate_weights(weights)
    for _ in range(_MAX_NEWTON_STEPS):
        means = (probabilities[:, None, :] @ features)[:, 0]
        expected_weights = weight_sums * probabilities
        gradient = (expected_weights - data.target_weights).flatten() @ flat + ridge * weights
        hessian = (flat * expected_weights.view(-1, 1)).T @ flat - (weight_sums * means).T @ means
        step = torch.linalg.solve(hessian + ridge * torch.eye(len(weights)), gradient)
        if gradient @ step < _MIN_NEWTON_DECREMENT:
            break
        for halving_count in range(_MAX_STEP_HALVINGS):
            point = weights - 0.5**halving_count * step
            if (attempt := evaluate_weights(point))[0] < objective:
                weights = point
                objective, losses, probabilities = attempt
                break
    return weights, losses
