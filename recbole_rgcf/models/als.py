"""Implicit alternating least squares (Hu, Koren and Volinsky, ICDM 2008).

It minimizes the sum over all cells of (1 + confidence x) ([x > 0] - u.v)^2, where x is the pair's
weight, plus penalty (|U|^2 + |V|^2). U is (users, factors) and V is (items, factors).
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from recbole_rgcf.data.interactions import DataShape, Interactions
from recbole_rgcf.models.base import (
    CostEstimate,
    Schedule,
    Trainer,
    count_operations,
    define_hyperparameter,
)
from recbole_rgcf.models.feature_config import TokenUserConfig
from recbole_rgcf.models.scorers import FactorScorer, HistoryEncoder, Scorer
from recbole_rgcf.models.warm_start import copy_leading_rows, unwrap_scorer
from recbole_rgcf.ops.blocks import split_row_ranges
from recbole_rgcf.ops.dense import apply_linear
from recbole_rgcf.ops.solvers import solve_conjugate_gradient
from recbole_rgcf.ops.sparse import SparseMatrix
from recbole_rgcf.runtime import check_deadline
from recbole_rgcf.storage.wire import register_wire_type

_TRAINING_STEP_COUNT = 2  # of the solver, which starts from the previous epoch's vectors
_FOLD_IN_STEP_COUNT = 6
_MAX_CACHED_ELEMENT_COUNT = 3 << 20  # of both sides' vectors; larger tables are solved in blocks
_BLOCK_ELEMENT_COUNT = 1 << 21


@dataclass(frozen=True, kw_only=True)
class AlsConfig(TokenUserConfig):
    """Matrix factorization by implicit alternating least squares.

    Attributes:
        factors: The width of the vectors.
        confidence: The loss's additional weight on observed pairs.
        penalty: The coefficient of the vectors' squared norm.
        epochs: The maximum number of passes over both sides.
    """

    family = "als"
    refit_epoch_share = 3 / 8

    factors: int = define_hyperparameter(128, 16, 32, 64, 128, 256, 512, minimum=1)
    confidence: float = define_hyperparameter(10.0, 1.0, 3.0, 10.0, 30.0, 100.0)
    penalty: float = define_hyperparameter(30.0, 5.0, 15.0, 30.0, 60.0, 120.0, 250.0, minimum=1e-3)
    epochs: int = define_hyperparameter(8, minimum=1)

    def create_trainer(self, interactions: Interactions, device: str) -> Trainer[AlsConfig]:
        return AlsTrainer(self, interactions, device)

    def get_schedule(self) -> Schedule:
        return Schedule(self.epochs, validation_interval=self.epochs)

    def estimate_cost(self, shape: DataShape) -> CostEstimate:
        shape = self.add_token_users(shape)
        width = self.factors
        epoch = count_operations(
            dense=4 * shape.node_count * width**2 + 30 * width**3,
            sparse=13 * shape.row_count * width,
            elementwise=10 * shape.node_count * width,
        )
        element_count = shape.node_count * width
        solver_bytes = 22 * min(element_count, _MAX_CACHED_ELEMENT_COUNT)
        return CostEstimate(
            epoch,
            count_operations(dense=shape.item_count * width, elementwise=shape.item_count),
            megabytes=(14 * element_count + solver_bytes + 30 * shape.row_count) / 1e6,
            prunes_items=True,
        )

    def describe_stages(self) -> list[tuple[str, str]]:
        objective = f"confidence {self.confidence:g}, penalty {self.penalty:g}"
        return [
            ("Factors", f"{self.factors} wide"),
            ("Alternating least squares", objective),
            ("Dot product", ""),
        ]


def _solve_vectors(
    pairs: SparseMatrix,
    initial: Tensor,
    fixed: Tensor,
    ridge: Tensor,
    confidence: float,
    step_count: int,
) -> Tensor:
    """Solve for a vector for each row of `pairs`, given the other side's `fixed` vectors.

    `fixed` must be in the basis in which fixed' fixed + penalty I is the diagonal `ridge`.
    """
    confidences = confidence * pairs.values

    def apply_operator(vectors: Tensor) -> Tensor:
        weighted = confidences * pairs.sampled_matmul(vectors, fixed)
        return pairs.matmul(fixed, weighted).addcmul_(vectors, ridge)

    target = pairs.matmul(fixed, 1 + confidences)
    diagonal = pairs.matmul(fixed.square(), confidences).add_(ridge)
    return solve_conjugate_gradient(apply_operator, target, initial, diagonal, step_count, dim=1)


def _solve_blocks(
    pairs: SparseMatrix, vectors: Tensor, fixed: Tensor, ridge: Tensor, confidence: float
) -> Tensor:
    """Overwrite `vectors` with the training step of `_solve_vectors`, a block of rows at a time.

    The solver reads each entry's `fixed` vector eight times, so a block works on a copy of its own.
    """
    offsets = pairs.offsets.numpy()
    for rows in split_row_ranges(offsets, _BLOCK_ELEMENT_COUNT // fixed.shape[1]):
        check_deadline()
        start, end = int(offsets[rows.start]), int(offsets[rows.stop])
        block = SparseMatrix(
            pairs.offsets[rows.start : rows.stop + 1] - start,
            torch.arange(end - start, dtype=torch.int32),
            pairs.values[start:end],
            end - start,
        )
        gathered = fixed.index_select(0, pairs.columns[start:end])
        vectors[rows] = _solve_vectors(
            block, vectors[rows], gathered, ridge, confidence, _TRAINING_STEP_COUNT
        )
    return vectors


@register_wire_type("AlsEncoder", ridge="ridge", confidence="confidence")
@dataclass(frozen=True, eq=False)
class AlsEncoder(HistoryEncoder):
    """Solves the user's half of the objective. See `_solve_vectors` for `ridge`."""

    ridge: Tensor
    confidence: float

    def encode_histories(self, histories: SparseMatrix, item_vectors: Tensor) -> Tensor:
        compact, selector = histories.compact_factors
        initial = item_vectors.new_zeros(histories.shape[0], item_vectors.shape[1])
        if not len(histories.values):
            return initial
        fixed = item_vectors[selector.columns]
        return _solve_vectors(
            compact, initial, fixed, self.ridge, self.confidence, _FOLD_IN_STEP_COUNT
        )


class AlsTrainer(Trainer[AlsConfig]):
    def __init__(self, config: AlsConfig, interactions: Interactions, device: str) -> None:
        super().__init__(config, interactions, device)
        self.pairs = SparseMatrix.from_scipy(interactions.matrix, device)
        self.transposed_pairs = SparseMatrix.from_scipy(interactions.matrix.T, device)
        self.user_vectors = torch.zeros(interactions.user_count, config.factors, device=device)
        self.item_vectors = self.to_tensor(
            torch.randn(interactions.item_count, config.factors) * 0.01
        )

    def warm_start(self, scorer: Scorer) -> None:
        factors = unwrap_scorer(scorer, FactorScorer)
        copy_leading_rows(self.item_vectors.zero_(), factors.item_vectors)
        if self.config.feature_weight:  # the tokens follow the users, so their indices change
            self.user_vectors, self.item_vectors = self._update_side(
                self.pairs, self.user_vectors, self.item_vectors
            )
        else:
            copy_leading_rows(self.user_vectors, factors.user_vectors)

    def _diagonalize_gram(self, vectors: Tensor, fixed: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Rotate both sides to the eigenbasis of fixed' fixed; also return the ridge."""
        eigenvalues, basis = torch.linalg.eigh(fixed.T @ fixed)
        ridge = eigenvalues.clamp(0) + self.config.penalty
        return apply_linear(vectors, basis.T), apply_linear(fixed, basis.T), ridge

    def _update_side(
        self, pairs: SparseMatrix, vectors: Tensor, fixed: Tensor
    ) -> tuple[Tensor, Tensor]:
        vectors, fixed, ridge = self._diagonalize_gram(vectors, fixed)
        confidence = self.config.confidence
        if fixed.is_cpu and vectors.numel() + fixed.numel() > _MAX_CACHED_ELEMENT_COUNT:
            return _solve_blocks(pairs, vectors, fixed, ridge, confidence), fixed
        return _solve_vectors(pairs, vectors, fixed, ridge, confidence, _TRAINING_STEP_COUNT), fixed

    def train_epoch(self) -> None:
        users, items = self._update_side(self.pairs, self.user_vectors, self.item_vectors)
        self.item_vectors, self.user_vectors = self._update_side(
            self.transposed_pairs, items, users
        )

    def build_scorer(self) -> Scorer:
        users, items, ridge = self._diagonalize_gram(self.user_vectors, self.item_vectors)
        return FactorScorer(users, items, AlsEncoder(ridge, self.config.confidence))
