"""Smoothed item-to-item transitions, close to PCTM (arXiv 2608.19833).

C[a, b] sums d^-0.5 over the times that b follows a by d positions, with fewer than 10 events
between their baskets. Items of one basket count half in each direction, and toward
themselves. A history x gets
x log(1 + sharpness (C + backward C')) D_i^-target_damping, where C is (items, items). On a large
log, each item keeps only its largest weights.
"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor
lazy import scipy.sparse as sp

from recbole_rgcf.data.interactions import DataShape, Interactions
from recbole_rgcf.models.base import (
    CostEstimate,
    Trainer,
    count_operations,
    define_hyperparameter,
)
from recbole_rgcf.models.history_config import HistoryModelConfig
from recbole_rgcf.models.query import Query
from recbole_rgcf.models.scorers import Scorer
from recbole_rgcf.ops.blocks import split_row_ranges
from recbole_rgcf.ops.sparse import SparseMatrix
from recbole_rgcf.runtime import check_deadline
from recbole_rgcf.storage.wire import register_wire_type

_WINDOW_SIZE = 10
_STEPS = np.arange(-_WINDOW_SIZE, _WINDOW_SIZE + 1, dtype=np.int32)
_BLOCK_EVENT_COUNT = 1 << 14
_MAX_ENTRY_COUNT = 1 << 26  # 0.5 GB
_MIN_KEPT_DEGREE = 50
_MAX_BASKET_SIZE = 50  # the cost is quadratic, and a bulk import says little about order


@dataclass(frozen=True, kw_only=True)
class TransitionsConfig(HistoryModelConfig):
    """Smoothed counts of the items that follow each item within ten events.

    Attributes:
        sharpness: The factor c in log(1 + c * count); a larger one makes the counts matter less.
        backward: The weight of the counts in the reverse direction.
        target_damping: An item's score is divided by its degree to this power.
    """

    family = "transitions"
    needs_time = True
    is_linear = True

    sharpness: float = define_hyperparameter(5.0, 0.2, 1.0, 5.0, 20.0, 100.0, minimum=1e-3)
    backward: float = define_hyperparameter(0.3, 0.0, 0.1, 0.3, 1.0)
    target_damping: float = define_hyperparameter(0.0, 0.0, 0.15, 0.3, 0.45)

    def create_trainer(self, interactions: Interactions, device: str) -> Trainer[TransitionsConfig]:
        return TransitionsTrainer(self, interactions, device)

    def estimate_cost(self, shape: DataShape) -> CostEstimate:
        entry_count = min(
            2 * _WINDOW_SIZE * shape.row_count, shape.item_count * _get_max_degree(shape)
        )
        reached_count = shape.row_count / shape.user_count * entry_count / shape.item_count
        return CostEstimate(
            count_operations(elementwise=120 * _WINDOW_SIZE * shape.row_count),
            count_operations(
                elementwise=shape.item_count + min(20 * reached_count, entry_count / 5)
            ),
            megabytes=(16 * entry_count + 36 * shape.row_count) / 1e6,
        )

    def describe_stages(self) -> list[tuple[str, str]]:
        return [
            ("Count what follows each item", f"reverse order weighted {self.backward:g}"),
            ("Smooth the counts", f"log(1 + {self.sharpness:g} x count)"),
            ("Sum over the user's items", self.history_view),
        ]


@register_wire_type("SparseItemWeights", weights="weights")
@dataclass(frozen=True, eq=False)
class SparseItemItemScorer(Scorer):
    """history @ weights, for sparse `weights` (items, items)."""

    weights: SparseMatrix

    def score_items(self, query: Query) -> Tensor:
        return query.history.matrix.sparse_matmul(self.weights)


class TransitionCounter:
    """Computes rows of C + backward C' = B' K B. B is baskets by items, and K weighs basket pairs.

    Attributes:
        baskets: B.
        item_baskets: B'.
    """

    def __init__(self, interactions: Interactions, backward: float) -> None:
        timeline = interactions.timeline
        events = timeline.events
        sizes = timeline.basket_sizes
        values = (sizes <= _MAX_BASKET_SIZE).astype(np.float32)[timeline.baskets]
        if interactions.weights is not None:
            values *= np.sqrt(interactions.weights, dtype=np.float32)[timeline.pairs]
        cells = timeline.baskets, events.items
        self.baskets = sp.csr_matrix((values, cells), shape=(len(sizes), events.item_count))
        self.baskets.eliminate_zeros()
        check_deadline()
        self.item_baskets = self.baskets.T.tocsr()

        # Positions in one sequence of all events, with a window's gap between two users.
        users = np.empty(len(sizes), np.int32)
        users[timeline.baskets] = events.users
        ends = (sizes + np.int32(_WINDOW_SIZE) * (np.diff(users, prepend=users[:1]) > 0)).cumsum(
            dtype=np.int32
        )
        padding = _WINDOW_SIZE, _WINDOW_SIZE
        limits = -_WINDOW_SIZE, ends[-1] + 2 * _WINDOW_SIZE
        self._ends = sliding_window_view(np.pad(ends, padding, constant_values=limits), len(_STEPS))
        self._sizes = sliding_window_view(np.pad(sizes, padding, constant_values=1), len(_STEPS))
        self._direction_weights = np.where(_STEPS < 0, backward, 1).astype(np.float32)
        self._backward = backward

    def _compute_kernel_rows(self, baskets: np.ndarray) -> np.ndarray:
        """Return K[b, b + step] for each b of `baskets` and each of `_STEPS`."""
        ends = self._ends[baskets]
        sizes = self._sizes[baskets]
        own_sizes = sizes[:, _WINDOW_SIZE, None]
        # Twice the distance between the baskets' centers, and twice the events between them.
        distances = np.abs(2 * (ends - ends[:, _WINDOW_SIZE, None]) - sizes + own_sizes)
        is_near = distances - sizes - own_sizes < 2 * _WINDOW_SIZE
        distances[:, _WINDOW_SIZE] = 1
        kernel = np.sqrt(2 / distances.astype(np.float32)) * is_near * self._direction_weights
        mean_distances = (own_sizes[:, 0] + 1) / 3
        kernel[:, _WINDOW_SIZE] = (
            (own_sizes[:, 0] > 1) * (1 + self._backward) / 2 / np.sqrt(mean_distances)
        )
        return np.asarray(kernel)

    def count_transitions(self, items: slice) -> sp.csr_matrix:
        """Return the rows of `items`."""
        sources = self.item_baskets[items]
        values = self._compute_kernel_rows(sources.indices) * sources.data[:, None]
        arrays = (
            values.ravel(),
            (sources.indices[:, None] + _STEPS).ravel(),
            sources.indptr * len(_STEPS),
        )
        neighbors = sp.csr_matrix(arrays, shape=sources.shape)
        neighbors.eliminate_zeros()  # which include the steps beyond the first and the last basket
        return neighbors @ self.baskets


def _get_max_degree(shape: DataShape) -> int:
    """Return how many entries each item keeps: all, unless the log is large."""
    if 2 * _WINDOW_SIZE * shape.row_count <= _MAX_ENTRY_COUNT:
        return shape.item_count
    return min(shape.item_count, max(_MIN_KEPT_DEGREE, _MAX_ENTRY_COUNT // shape.item_count))


def _keep_largest_entries(matrix: sp.csr_matrix, max_degree: int) -> None:
    """Remove all but the `max_degree` largest entries of each row, in place."""
    for row in np.flatnonzero(np.diff(matrix.indptr) > max_degree).tolist():
        values = matrix.data[matrix.indptr[row] : matrix.indptr[row + 1]]
        values[np.argpartition(values, -max_degree)[:-max_degree]] = 0
    matrix.eliminate_zeros()


class TransitionsTrainer(Trainer[TransitionsConfig]):
    def build_scorer(self) -> Scorer:
        weights = sp.vstack(self._compute_weight_blocks(), "csr")
        return SparseItemItemScorer(SparseMatrix.from_scipy(weights, self.device))

    def _compute_weight_blocks(self) -> list[sp.csr_matrix]:
        config = self.config
        counter = TransitionCounter(self.interactions, config.backward)
        scales = self.interactions.item_degrees.clip(1) ** -config.target_damping
        max_degree = _get_max_degree(self.interactions.shape)

        def compute_weights(items: slice) -> sp.csr_matrix:
            weights = counter.count_transitions(items)
            weights.data = np.log1p(config.sharpness * weights.data) * scales.take(weights.indices)
            _keep_largest_entries(weights, max_degree)
            return weights.sorted_indices()

        item_ranges = split_row_ranges(counter.item_baskets.indptr, _BLOCK_EVENT_COUNT)
        blocks = []
        thread_count = torch.get_num_threads()
        with ThreadPoolExecutor(thread_count) as pool:  # SciPy and NumPy release the GIL
            for block in pool.map(compute_weights, item_ranges, buffersize=2 * thread_count):
                check_deadline()
                blocks.append(block)
        return blocks
