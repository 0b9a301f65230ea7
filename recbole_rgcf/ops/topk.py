"""Exact top-k selection that never holds a matrix of all queries by all items."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from recbole_rgcf.ops.dense import compute_dot_products
from recbole_rgcf.ops.sparse import SparseMatrix
from recbole_rgcf.runtime import check_deadline

_BATCH_SCORE_COUNT = 1 << 22  # 16 MB, so that a batch of scores stays in the cache
_MAX_BATCH_SIZE = 4096
_MAX_PRUNING_LEVELS = 32
_MIN_LEVEL_SIZE = 1024
_LEVEL_SIZE_PER_RANK = 16
_MIN_PRUNING_QUERIES = 500  # for fewer, sorting the items costs more than it saves
_MAX_MEDIAN_NORM_RATIO = 0.6  # above this, few items can be pruned
_ROUNDING_TOLERANCE = 1e-4


class TopItems(NamedTuple):
    """Both are (queries, k), best first. The score is -inf where too few items are allowed."""

    scores: Tensor
    items: Tensor


def select_top_k(scores: Tensor, k: int) -> TopItems:
    """As `scores.topk(k)`, several times faster: the top k lie in the k groups of top maximum."""
    column_count = scores.shape[1]
    group_size = int(math.sqrt(column_count / k))
    if scores.is_cuda or group_size < 3 or len(scores) < 4:
        return TopItems(*scores.topk(k))
    group_count = column_count // group_size
    grouped_count = group_size * group_count
    if scores.stride(1) == 1:
        maxima = scores[:, :grouped_count].unflatten(1, (group_size, group_count)).amax(1)
    else:  # reduce in memory order
        groups = scores.T[:grouped_count].unflatten(0, (group_size, group_count))
        maxima = groups.amax(0).T.contiguous()
    top_groups = maxima.topk(k, sorted=False).indices
    members = (top_groups[:, :, None] + group_count * torch.arange(group_size)).flatten(1)
    ungrouped = torch.arange(grouped_count, column_count).expand(len(scores), -1)
    columns = torch.cat([members, ungrouped], 1)
    values, indices = scores.gather(1, columns).topk(k)
    return TopItems(values, columns.gather(1, indices))


def split_batches(indices: Tensor, item_count: int) -> tuple[Tensor, ...]:
    """Split query `indices` into batches whose (batch, item_count) scores are small."""
    size = _BATCH_SCORE_COUNT // item_count * (16 if indices.is_cuda else 1)
    return torch.split(indices, min(max(size // 64, 1) * 64, _MAX_BATCH_SIZE))


def mask_scores(
    scores: Tensor,
    exclusions: SparseMatrix,
    excluded_mask: Tensor | None = None,
    value: float = -torch.inf,
) -> Tensor:
    """Overwrite in place the padding item, each row's `exclusions` and `excluded_mask`'s items."""
    scores[:, 0] = value
    scores[exclusions.rows, exclusions.columns] = value
    return scores if excluded_mask is None else scores.masked_fill_(excluded_mask, value)


def find_top_items(
    score_batch: Callable[[Tensor], Tensor],
    exclusions: SparseMatrix,
    k: int,
    excluded_mask: Tensor | None = None,
) -> TopItems:
    """Score every item, a batch of queries at a time.

    Args:
        score_batch: Maps query indices to their (batch, items) scores, which are overwritten.
        exclusions: (queries, items), the items that each query may not get.
        k: The length of each list; at most the number of items.
        excluded_mask: (items,), true for the items that no query may get.
    """
    query_count, item_count = exclusions.shape
    results = []
    indices = torch.arange(query_count, device=exclusions.offsets.device)
    for batch in split_batches(indices, item_count):
        check_deadline()
        batch_exclusions = exclusions if len(batch) == query_count else exclusions[batch]
        scores = mask_scores(score_batch(batch), batch_exclusions, excluded_mask)
        results.append(select_top_k(scores, k))
    return TopItems(*map(torch.cat, zip(*results, strict=True)))


def find_top_dot_products(
    query_vectors: Tensor,
    item_vectors: Tensor,
    exclusions: SparseMatrix,
    k: int,
    excluded_mask: Tensor | None = None,
) -> TopItems:
    """As `find_top_items`, for scores that are dot products.

    A dot product is at most the product of two norms, and most items have small norms. The items
    of largest norm give each query a k-th score, and items too short to reach it are not scored.
    """

    def score_exhaustively(
        queries: Tensor, items: Tensor, exclusions: SparseMatrix, mask: Tensor | None
    ) -> TopItems:
        return find_top_items(
            lambda batch: compute_dot_products(queries[batch], items), exclusions, k, mask
        )

    item_count = len(item_vectors)
    level_size = max(item_count // _MAX_PRUNING_LEVELS, _MIN_LEVEL_SIZE, _LEVEL_SIZE_PER_RANK * k)
    is_small = len(query_vectors) < _MIN_PRUNING_QUERIES or 4 * level_size > item_count
    if is_small or item_vectors.is_cuda:
        return score_exhaustively(query_vectors, item_vectors, exclusions, excluded_mask)
    norms = item_vectors.norm(dim=1)
    norms[0] = torch.inf  # the padding item must keep index 0
    norms, order = norms.nan_to_num(torch.inf, torch.inf).sort(descending=True, stable=True)
    if norms[item_count // 2] > _MAX_MEDIAN_NORM_RATIO * norms[level_size]:
        return score_exhaustively(query_vectors, item_vectors, exclusions, excluded_mask)
    item_ranks = order.argsort().int()
    sorted_vectors = item_vectors[order]

    def score_longest_items(depth: int, queries: Tensor) -> TopItems:
        selected = exclusions[queries]
        columns = item_ranks[selected.columns]
        selected = replace(selected, columns=columns.where(columns < depth, 0), column_count=depth)
        mask = None if excluded_mask is None else excluded_mask[order[:depth]]
        return score_exhaustively(query_vectors[queries], sorted_vectors[:depth], selected, mask)

    scores, items = score_longest_items(level_size, torch.arange(len(query_vectors)))
    min_norms = scores[:, -1] * (1 - _ROUNDING_TOLERANCE) / query_vectors.norm(dim=1).clamp(1e-30)
    levels = (torch.searchsorted(-norms, -min_norms) + level_size - 1) // level_size
    for level in levels[levels > 1].unique().tolist():
        queries = (levels == level).nonzero()[:, 0]
        depth = min(level * level_size, item_count)
        scores[queries], items[queries] = score_longest_items(depth, queries)
    return TopItems(scores, order[items])
