"""Fit a reranker's weights on one or more validation windows, with cross-validation."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
lazy from scipy.optimize import minimize

from recbole_rgcf.ensemble.candidates import CANDIDATE_COUNT, CandidateScorer, FeatureWeights
from recbole_rgcf.evaluation.evaluator import Evaluator, Outcomes
from recbole_rgcf.ops.topk import split_batches
from recbole_rgcf.runtime import check_deadline

_FOLD_COUNT = 8
_RIDGE = 3.0  # on standardized features, in units of one user's log-likelihood
_CONTEXT_RIDGE_RATIO = 10
_WINDOW_DECAY = 0.7  # the weight of each window, relative to the next later one
_MAX_ITERATION_COUNT = 15
_COVARIANCE_LIST_COUNT = 500


@dataclass(frozen=True, eq=False)
class CandidateLists:
    """The candidate lists of one window's users, on the CPU.

    Attributes:
        evaluator: Of the window.
        items: (users, candidates); 0 where the filters left too few.
        features: (users, features, candidates).
        contexts: (users, contexts).
        target_weights: (users, candidates), 1 over the user's number of targets at each hit.
        later_items: (users, n), which follow the candidates in lists longer than those.
    """

    evaluator: Evaluator
    items: Tensor
    features: Tensor
    contexts: Tensor
    target_weights: Tensor
    later_items: Tensor

    @classmethod
    def from_reranker(cls, reranker: CandidateScorer, evaluator: Evaluator) -> Self:
        """`reranker` must have been fitted to the rows before the window."""
        parts = []
        for users in split_batches(evaluator.users, evaluator.training.item_count):
            check_deadline()
            query = evaluator.profiles.create_query(users)
            candidates, features, contexts = reranker.compute_features(query)
            items = (candidates.items * candidates.is_allowed).cpu()
            target_weights = (
                evaluator.find_hits(users, items) / evaluator.count_targets(users)[:, None]
            )
            lists = [items, features.cpu(), target_weights]
            if missing_count := CANDIDATE_COUNT - items.shape[1]:  # a small catalog, which grows
                lists = [functional.pad(values, (0, missing_count)) for values in lists]
            later_items = candidates.list_later_items(query, max(evaluator.objective.topk))
            parts.append((*lists[:2], contexts.cpu(), lists[2], later_items.cpu()))
        return cls(evaluator, *map(torch.cat, zip(*parts, strict=True)))

    @property
    def folds(self) -> Tensor:
        """Each user's fold, which is the same in every window."""
        return self.evaluator.users.cpu() % _FOLD_COUNT

    @property
    def log_mask(self) -> Tensor:
        return (self.items > 0).log()


def fit_feature_weights(
    feature_names: Sequence[str], windows: Sequence[CandidateLists], ridge: float = _RIDGE
) -> tuple[FeatureWeights, list[Outcomes]] | None:
    """Fit a listwise softmax regression to `windows`, latest first, with the penalty `ridge`.

    Returns:
        The weights, and for each window the outcomes of ranking each user with weights that were
        fitted without that user's fold. None if fewer than two lists contain a target.
    """
    has_hit = [window.target_weights.any(1) for window in windows]

    def select_lists(tensors: list[Tensor]) -> Tensor:
        return torch.cat([tensor[rows] for tensor, rows in zip(tensors, has_hit, strict=True)])

    targets = select_lists([w.target_weights * _WINDOW_DECAY**n for n, w in enumerate(windows)])
    if len(targets) < 2:
        return None
    weights = _fit_fold_weights(
        select_lists([window.features for window in windows]),
        select_lists([window.contexts for window in windows]),
        targets,
        select_lists([window.log_mask for window in windows]),
        select_lists([window.folds for window in windows]),
        ridge,
    )
    outcomes = []
    for window in windows:
        user_weights = weights[window.folds] @ window.contexts[:, :, None]
        scores = (user_weights.mT @ window.features)[:, 0] + window.log_mask
        k = min(max(window.evaluator.objective.topk), scores.shape[1])
        items = torch.cat([window.items.gather(1, scores.topk(k).indices), window.later_items], 1)
        outcomes.append(window.evaluator.convert_lists(items))
    return dict(zip(feature_names, weights[-1].tolist(), strict=True)), outcomes


def _fit_fold_weights(
    features: Tensor,
    contexts: Tensor,
    targets: Tensor,
    log_mask: Tensor,
    folds: Tensor,
    ridge: float,
) -> Tensor:
    """Return weights (folds + 1, features, contexts): without each fold, and then from all lists.

    The fits share each pass over `features`, which bounds the time and is overwritten.
    """
    feature_scales = 1 / (features.std((0, 2)) + 1e-3)
    features.sub_(features.mean(2, keepdim=True)).mul_(feature_scales[:, None])
    # Standardized contexts are contexts @ transform, since the first context is constant.
    transform = torch.diag(1 / (contexts.std(0) + 1e-3))
    transform[0] = -contexts.mean(0) * transform.diagonal()
    transform[0, 0] = 1
    contexts = contexts @ transform
    list_weights = (folds[:, None] != torch.arange(_FOLD_COUNT + 1)).float()[:, :, None]
    targets = list_weights * targets[:, None]
    target_sums = targets.sum(2, keepdim=True)
    ridges = (
        ridge * torch.tensor([1] + [_CONTEXT_RIDGE_RATIO] * (contexts.shape[1] - 1))[:, None, None]
    )
    shape = contexts.shape[1], _FOLD_COUNT + 1, features.shape[1]
    # The features are nearly collinear, so the solver works in the basis that whitens them.
    sample = features[:: len(features) // _COVARIANCE_LIST_COUNT + 1].transpose(0, 1).flatten(1)
    variances, basis = torch.linalg.eigh(sample @ sample.T / sample.shape[1])
    step_scales = (target_sums[:, -1].sum() * variances.clamp(0) + ridges).rsqrt()

    def decode_point(point: np.ndarray) -> Tensor:
        return torch.matmul(torch.from_numpy(point).float().view(shape) * step_scales, basis.T)

    def compute_loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        check_deadline()
        weights = decode_point(point)
        scores = (contexts @ weights.flatten(1)).view(-1, *shape[1:]) @ features
        log_probabilities = scores.add_(log_mask[:, None]).log_softmax(2)
        loss = (ridges * weights.square()).sum() / 2
        loss = loss - (targets * log_probabilities.clamp(-1e4)).sum(dtype=torch.float64)
        residuals = log_probabilities.exp_().mul_(target_sums).sub_(targets)
        gradient = (contexts.T @ (features @ residuals.mT).mT.flatten(1)).view(
            shape
        ) + ridges * weights
        return float(loss), ((gradient @ basis) * step_scales).double().numpy().ravel()

    options = {"maxiter": _MAX_ITERATION_COUNT, "maxcor": 20}
    result = minimize(
        compute_loss, np.zeros(np.prod(shape)), jac=True, method="L-BFGS-B", options=options
    )
    return torch.einsum("cd,dnf->nfc", transform, decode_point(result.x) * feature_scales)
