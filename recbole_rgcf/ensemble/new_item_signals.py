"""What features say about a user and an item that has no events. A signal depends on the other
new items only through their number, which limits the search for neighbors.

    content, content: COLUMN   the cosine between the item and the sum of the history's items
    neighbors                  how much of the history is among the item's nearest known items
    walk, damped walk          the two-hop scores of those neighbors
    popularity: ..., trend: ...   the neighbors' popularity, and a ridge regression's estimate
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
lazy import scipy.sparse as sp
lazy from sklearn.linear_model import Ridge

from recbole_rgcf.data.feature_encoding import normalize_rows
from recbole_rgcf.data.interactions import Interactions
from recbole_rgcf.data.new_items import list_new_items
from recbole_rgcf.models.base import count_operations
from recbole_rgcf.models.query import Query
from recbole_rgcf.models.scorers import Scorer
from recbole_rgcf.models.two_hop import TwoHopConfig
from recbole_rgcf.ops.sparse import SparseMatrix
from recbole_rgcf.ops.topk import select_top_k, split_batches
from recbole_rgcf.runtime import check_deadline
from recbole_rgcf.storage.wire import register_wire_type

_NEIGHBOR_COUNT = 30
_NEIGHBOR_EXPONENT = 3
_NEIGHBOR_WEIGHT_OFFSET = 0.05  # shrinks a mean over dissimilar neighbors toward 0
_POOL_SIZE_RANGE = 500, 30_000  # the most popular items, among which the search is exhaustive
_MAX_COSINE_COUNT = 200_000_000  # new items times the pool's size, unless the pool is the smallest
_MAX_COLUMN_SIGNAL_COUNT = 16
_WALK_DAMPING = 0.7
_RIDGES = (1.0, 5.0)
_TREND_HALF_LIFE = 0.1


def _get_pool_size(new_count: int) -> int:
    return int(np.clip(_MAX_COSINE_COUNT // max(new_count, 1), *_POOL_SIZE_RANGE))


def count_signal_operations(pairs: Interactions) -> float:
    """Return the `count_operations` of preparing the signals of all new items of `pairs`."""
    assert pairs.item_features
    matrix = pairs.item_features.matrix
    new_count = len(list_new_items(pairs))
    cosine_count = new_count * min(_get_pool_size(new_count), pairs.item_count)
    return count_operations(
        sparse=cosine_count * matrix.nnz / matrix.shape[0],
        elementwise=16 * cosine_count + 100 * matrix.nnz,
    )


def _find_neighbors(features: sp.csr_matrix, items: np.ndarray, pool: np.ndarray) -> sp.csr_matrix:
    """Return (len(items), all items): each item's nearest in `pool`, with a power of the cosine."""
    tokens = np.flatnonzero(features[pool].getnnz(0))
    queries = SparseMatrix.from_scipy(features[items][:, tokens])
    candidates = SparseMatrix.from_scipy(features[pool][:, tokens].T)
    count = min(_NEIGHBOR_COUNT, len(pool))
    parts = []
    for rows in split_batches(torch.arange(len(items)), max(candidates.shape)):
        check_deadline()
        parts.append(select_top_k(queries[rows].sparse_matmul(candidates), count))
    cosines, indices = (torch.cat(each).numpy().ravel() for each in zip(*parts, strict=True))
    offsets = np.arange(len(items) + 1) * count
    arrays = cosines**_NEIGHBOR_EXPONENT, pool[indices], offsets
    return sp.csr_matrix(arrays, shape=(len(items), features.shape[0]))


def _estimate_popularity(
    pairs: Interactions, features: sp.csr_matrix, items: np.ndarray, neighbor_means: sp.csr_matrix
) -> dict[str, Tensor]:
    known = np.flatnonzero(pairs.item_degrees)
    targets = {"popularity": np.log(pairs.item_degrees[known])}
    if pairs.events is not None:
        targets["trend"] = np.log(pairs.timeline.compute_trend(_TREND_HALF_LIFE)[known] + 0.1)
    estimates = {}
    for name, values in targets.items():
        values = values - values.mean()
        estimates[f"{name}: neighbors"] = neighbor_means[:, known] @ values
        for ridge in _RIDGES:
            model = Ridge(ridge, fit_intercept=False, solver="sparse_cg", tol=1e-3)
            estimates[f"{name}: ridge {ridge:g}"] = (
                features[items] @ model.fit(features[known], values).coef_
            )
    return {name: torch.tensor(values, dtype=torch.float32) for name, values in estimates.items()}


@register_wire_type(
    "NewItemSignals",
    items="items",
    features="features",
    column_ranges="column_ranges",
    neighbors="neighbors",
    walk="walk",
    walk_scales="walk_scales",
    item_signals="item_signals",
)
@dataclass(frozen=True, eq=False)
class NewItemSignals:
    """
    Attributes:
        items: (new,), the new items' indices, ascending.
        features: (items, tokens), of the known and the new items.
        column_ranges: The first token of each column, and the one after its last.
        neighbors: (new, items), the weight of each of an item's nearest known items.
        walk: A two-hop walk on the known pairs.
        walk_scales: (items,), which damp the walk's scores of popular items.
        item_signals: (new,) by name; those that are the same for every user.
    """

    items: Tensor
    features: SparseMatrix
    column_ranges: dict[str, tuple[int, int]]
    neighbors: SparseMatrix
    walk: Scorer
    walk_scales: Tensor
    item_signals: dict[str, Tensor]

    @classmethod
    def from_interactions(cls, pairs: Interactions, items: np.ndarray) -> Self:
        """Prepare the signals of `items`, which are at least one and have no pair in `pairs`."""
        table = pairs.item_features
        assert table
        features = table.matrix
        pool = np.argsort(-pairs.item_degrees, kind="stable")[: _get_pool_size(len(items))]
        pool = pool[pairs.item_degrees[pool] > 0]
        neighbors = _find_neighbors(features, items, pool)
        weight_sums = np.asarray(neighbors.sum(1)).ravel() + _NEIGHBOR_WEIGHT_OFFSET
        ranges = list(table.column_ranges.items()) if len(table.encoders) > 1 else []
        widened = replace(pairs, item_count=len(table.ids), events=None, event_pairs=None)
        return cls(
            torch.from_numpy(items),
            SparseMatrix.from_scipy(features),
            dict(ranges[:_MAX_COLUMN_SIGNAL_COUNT]),
            SparseMatrix.from_scipy(neighbors),
            TwoHopConfig(target_damping=0).create_trainer(widened, "cpu").build_scorer(),
            torch.from_numpy(widened.item_degrees.clip(1) ** -_WALK_DAMPING),
            _estimate_popularity(pairs, features, items, sp.diags(1 / weight_sums) @ neighbors),
        )

    @property
    def row_width(self) -> int:
        """The length of the longest dense vector that one user needs."""
        return max(self.features.shape)

    @cached_property
    def _content_matrices(self) -> dict[str, tuple[SparseMatrix, SparseMatrix]]:
        """For each content signal, the rows of all items and of the new ones."""
        features = self.features.to_scipy()
        blocks = {"content": features} | {
            f"content: {name}": normalize_rows(features[:, start:end])
            for name, (start, end) in self.column_ranges.items()
        }
        matrices = {name: SparseMatrix.from_scipy(block) for name, block in blocks.items()}
        return {name: (matrix, matrix[self.items]) for name, matrix in matrices.items()}

    @cached_property
    def _mean_weights(self) -> Tensor:
        """A value for each entry of `neighbors`."""
        sums = self.neighbors.sum_rows() + _NEIGHBOR_WEIGHT_OFFSET
        return self.neighbors.values / sums[self.neighbors.rows]

    def iterate_signals(self, query: Query) -> Iterator[tuple[str, Tensor]]:
        """Yield each signal's name and its (new, batch) values; (new, 1) for `item_signals`."""
        history = query.history.matrix
        for name, (all_rows, new_rows) in self._content_matrices.items():
            check_deadline()
            profiles = functional.normalize(history.sparse_matmul(all_rows))
            yield name, new_rows.matmul(profiles.T)
        lengths = replace(history, values=history.values.square()).sum_rows().sqrt_().clamp_(1e-9)
        yield "neighbors", self.neighbors.matmul(history.to_dense_transpose()).div_(lengths)
        walk = self.walk.score_items(query).T
        totals = walk.sum(0).clamp_(1e-9)
        yield "walk", self.neighbors.matmul(walk, self._mean_weights).div_(totals)
        damped_weights = self._mean_weights * self.walk_scales[self.neighbors.columns]
        yield "damped walk", self.neighbors.matmul(walk, damped_weights).div_(totals)
        for name, values in self.item_signals.items():
            yield name, values[:, None]
