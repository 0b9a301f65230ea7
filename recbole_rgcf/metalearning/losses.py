"""Ranking losses, one value for each task.

Scores and labels have the shape (tasks, records), and a higher label is better. `mask` has that
shape too, and is false where a shorter task is padded.
"""

import torch
from torch import Tensor
from torch.nn import functional


def compute_masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """Return the mean over the last dimension of the `values` at which `mask` is true."""
    return (values * mask).sum(-1) / mask.sum(-1).clamp(min=1)


def compute_preferences(labels: Tensor) -> Tensor:
    """Return for each pair (i, j): 1 if i is better, 0 if it is worse, and 0.5 for a tie."""
    return ((labels[..., None] - labels[..., None, :]).sign() + 1) / 2


def compute_pairwise_loss(scores: Tensor, preferences: Tensor, mask: Tensor) -> Tensor:
    """Return the mean cross-entropy of sigmoid(f_i - f_j) against `preferences`, over i != j."""
    differences = scores[..., None] - scores[..., None, :]
    losses = functional.softplus(differences) - preferences * differences
    is_diagonal = torch.eye(mask.shape[-1], dtype=torch.bool)
    pair_mask = mask[..., None] & mask[..., None, :] & ~is_diagonal
    return compute_masked_mean(losses.flatten(-2), pair_mask.flatten(-2))


def compute_list_mle_loss(scores: Tensor, labels: Tensor, mask: Tensor) -> Tensor:
    """Return the mean over ranks i, best first, of log(sum over k >= i of exp f_k) - f_i."""
    worst_first = scores.gather(-1, labels.where(mask, torch.inf).argsort(stable=True))
    shifted = worst_first - worst_first.amax(-1, keepdim=True).detach()
    return compute_masked_mean(torch.log(shifted.exp().cumsum(-1) + 1e-30) - shifted, mask)
