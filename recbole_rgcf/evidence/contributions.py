"""What each member and signal of a blend adds: its share of the score, and the loss without it.

Without a part, the other weights are adjusted from the scores alone, and a reranker keeps its
candidates. Test rows are scored in random order until a timeout, which bounds the cost.
"""

import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from recbole_rgcf.ensemble.averaging import AverageScorer
from recbole_rgcf.ensemble.candidates import CandidateScorer
from recbole_rgcf.evaluation.evaluator import Evaluator
from recbole_rgcf.evaluation.gain import Gain
from recbole_rgcf.evidence.row_values import compare_row_values, get_list_length, get_row_metric
from recbole_rgcf.models.scorers import Scorer
from recbole_rgcf.ops.topk import split_batches

_USER_BATCH_SIZE = 256
_RATING_BATCH_SIZE = 4096
_RIDGE = 1e-4  # relative to each term's variance
_SIGNAL_PATTERNS = {
    r"[^:]+: rating": "ratings in the history",
    r"[^:]+: quantity": "quantities in the history",
    r"[^:]+: type ": "event types in the history",
    r"own ": "the user's own events on the item",
    r"trend ": "recent trend",
    r"popularity|event count": "item popularity",
    r"item (age|idle time)": "item age and idle time",
    r"audience activity": "activity of the item's users",
    r"embedding ": "the reranker's own item vectors",
    r"mean rating": "the item's mean rating",
    r"mean quantity": "the item's mean quantity",
}
"""The signal of a term, by the start of its name. Any other term is a member's, or a signal."""


@dataclass(frozen=True)
class Contribution:
    """
    Attributes:
        name: A member's model group, or a signal.
        is_member: Which of the two.
        share: For rating, the member's weight. For ranking, the covariance of its terms with the
            score among each user's top candidates, over the score's variance. The shares sum to 1.
        gain: Of the whole blend over the blend without it.
    """

    name: str
    is_member: bool
    share: float
    gain: Gain


@dataclass(frozen=True)
class Contributions:
    """`parts`, largest share first, measured on `row_count` test users or ratings."""

    parts: list[Contribution]
    row_count: int


@dataclass(frozen=True)
class _Batch:
    """
    Attributes:
        names: Of the parts.
        weights: (parts,), the unnormalized shares over all batches so far.
        row_values: (rows, 1 + parts): of the blend, and then without each part.
    """

    names: Sequence[str]
    weights: Tensor
    row_values: Tensor


def _get_part_name(term_name: str, member_names: Sequence[str]) -> str:
    for pattern, signal in _SIGNAL_PATTERNS.items():
        if re.match(pattern, term_name):
            return signal
    prefix = re.split("[ :]", term_name)[0]
    return prefix if prefix in member_names else term_name.partition(" x ")[0]


def _shuffle_indices(count: int) -> Tensor:
    return torch.from_numpy(np.random.default_rng(0).permutation(count))


def _compute_term_covariance(values: Tensor, is_allowed: Tensor) -> Tensor:
    """Return (terms, terms), summed over users, with candidates weighted by their softmax."""
    weights = values.sum(2).masked_fill(~is_allowed, -torch.inf).softmax(1).nan_to_num()[:, None]
    centered = (values - weights @ values).mul_(weights.mT.sqrt()).flatten(0, 1).double()
    return centered.T @ centered


def _fit_remaining_terms(covariance: Tensor, is_kept: Tensor) -> Tensor:
    """Return (terms,) factors with which the terms `is_kept` best reproduce the sum of all.

    This is a Newton step of fitting the reranker without the other terms. Merely dropping them
    would credit a part with all that a correlated one can replace.
    """
    gram = covariance[is_kept][:, is_kept]
    gram = gram + torch.diag(_RIDGE * gram.diagonal() + 1e-12)
    factors = is_kept.double()
    factors[is_kept] += torch.linalg.solve(gram, covariance[is_kept][:, ~is_kept].sum(1))
    return factors.float()


def _iterate_ranking_batches(
    scorer: CandidateScorer, member_names: Sequence[str], evaluator: Evaluator
) -> Iterator[_Batch]:
    all_users = evaluator.users[_shuffle_indices(len(evaluator.users))]
    batches = split_batches(all_users, evaluator.training.item_count)
    covariance = torch.zeros((), dtype=torch.float64)
    for users in (part for batch in batches for part in batch.split(_USER_BATCH_SIZE)):
        terms = scorer.decompose_scores(evaluator.profiles.create_query(users), member_names)
        term_parts = [_get_part_name(name, member_names) for name in terms.names]
        names = list(dict.fromkeys(term_parts))
        membership = torch.tensor([[part == name for part in term_parts] for name in names])
        values = terms.values.cpu()
        is_allowed = terms.candidates.is_allowed.cpu()
        covariance = covariance + _compute_term_covariance(values, is_allowed)
        factors = [_fit_remaining_terms(covariance, ~is_removed) for is_removed in membership]
        scores = torch.stack([torch.ones(len(term_parts)), *factors]) @ values.mT
        scores.masked_fill_(~is_allowed[:, None], -torch.inf)  # (users, 1 + parts, candidates)
        ranks = scores.topk(min(get_list_length(evaluator), scores.shape[2]), sorted=False).indices
        hits = evaluator.find_hits(users, terms.candidates.items) & is_allowed
        hit_counts = hits[:, None].expand_as(scores).gather(2, ranks).sum(2).double()
        recalls = hit_counts / evaluator.count_targets(users)[:, None]
        yield _Batch(names, membership.double() @ covariance.sum(1), recalls)


def _iterate_rating_batches(
    scorer: AverageScorer, member_names: Sequence[str], evaluator: Evaluator
) -> Iterator[_Batch]:
    weights = torch.tensor(scorer.weights, dtype=torch.float64)
    remaining = weights * (1 - torch.eye(len(weights)))
    remaining *= (weights.sum() / remaining.sum(1, keepdim=True)).nan_to_num(0, 0, 0)
    variants = torch.cat([weights[None], remaining])
    for rows in _shuffle_indices(len(evaluator.targets)).split(_RATING_BATCH_SIZE):
        pairs = evaluator.targets[rows.numpy()]
        predictions = [evaluator.predict_ratings(member, pairs) for member in scorer.members]
        errors = torch.stack(predictions, 1) @ variants.T - torch.from_numpy(pairs.labels)[:, None]
        yield _Batch(member_names, weights, errors.square())


def measure_contributions(
    scorer: Scorer, member_names: Sequence[str], evaluator: Evaluator, timeout_seconds: float
) -> Contributions | None:
    """Remove each member and signal of `scorer` in turn.

    Args:
        scorer: The tested model.
        member_names: The model group of each of its members.
        evaluator: Of the test.
        timeout_seconds: No batch but the first starts after this.

    Returns:
        None if `scorer` is a single model.
    """
    if isinstance(scorer, CandidateScorer):
        pending = _iterate_ranking_batches(scorer, member_names, evaluator)
    elif isinstance(scorer, AverageScorer) and len(member_names) > 1:
        pending = _iterate_rating_batches(scorer, member_names, evaluator)
    else:
        return None
    end_time = time.perf_counter() + timeout_seconds
    batches = []
    for batch in pending:
        batches.append(batch)
        if time.perf_counter() > end_time:
            break
    weights = batches[-1].weights
    shares = (weights / weights.sum()).nan_to_num(0, 0, 0).tolist()
    values, *ablations = torch.cat([batch.row_values for batch in batches]).numpy().T
    metric = get_row_metric(evaluator)
    parts = [
        Contribution(name, name in member_names, share, compare_row_values(metric, values, ablated))
        for name, share, ablated in zip(batches[0].names, shares, ablations, strict=True)
    ]
    return Contributions(sorted(parts, key=lambda part: -part.share), len(values))
