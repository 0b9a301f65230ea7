"""EASE (Steck, WWW 2019): a ridge regression of each item on all the others.

With P = (X'WX + L)^-1, a history x gets the scores x B, where B = I - P diag(P)^-1. The diagonal W
weighs users by degree^-user_damping, and the diagonal L is penalty * degree^penalty_growth.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
lazy import scipy.sparse as sp

from recbole_rgcf.data.interactions import DataShape, Interactions
from recbole_rgcf.models.base import (
    CostEstimate,
    Trainer,
    count_operations,
    define_hyperparameter,
)
from recbole_rgcf.models.feature_config import TokenUserConfig
from recbole_rgcf.models.query import Query
from recbole_rgcf.models.scorers import Scorer
from recbole_rgcf.ops.dense import apply_linear
from recbole_rgcf.ops.sparse import SparseMatrix
from recbole_rgcf.runtime import check_deadline
from recbole_rgcf.storage.wire import register_wire_type

_BLOCK_SIZE = 256


@dataclass(frozen=True, kw_only=True)
class EaseConfig(TokenUserConfig):
    """EASE: a ridge regression of each item on all the others, in closed form.

    Attributes:
        penalty: The ridge coefficient.
        penalty_growth: An item's ridge coefficient is multiplied by its degree to this power.
        user_damping: A user is weighted by their degree to the minus this power.
    """

    family = "ease"
    is_linear = True

    penalty: float = define_hyperparameter(
        100.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1000.0, 3000.0, minimum=1e-3
    )
    penalty_growth: float = define_hyperparameter(0.25, 0.0, 0.25, 0.5, 0.75)
    user_damping: float = define_hyperparameter(0.5, 0.0, 0.25, 0.5, 0.75)

    def create_trainer(self, interactions: Interactions, device: str) -> Trainer[EaseConfig]:
        return EaseTrainer(self, interactions, device)

    def estimate_cost(self, shape: DataShape) -> CostEstimate:
        shape = self.add_token_users(shape)
        size = min(shape.user_count, shape.item_count)
        is_dual = shape.user_count < shape.item_count
        gram_products = size * shape.row_count * (1 + is_dual)
        history_length = shape.row_count / shape.user_count
        query_products = shape.row_count / 2 if is_dual else 2 * history_length * shape.item_count
        return CostEstimate(
            count_operations(dense=size**3, sparse=gram_products, elementwise=16 * size**2),
            count_operations(sparse=query_products, elementwise=shape.item_count),
            megabytes=4.4 * size**2 / 1e6,
        )

    def describe_stages(self) -> list[tuple[str, str]]:
        penalty = f"penalty {self.penalty:g} x degree^{self.penalty_growth}"
        return [
            ("Weigh the users", f"by degree^-{self.user_damping}"),
            ("Regress each item on the others", penalty),
            ("Sum over the user's items", "EASE"),
        ]


@register_wire_type("ItemWeights", weights="weights")
@dataclass(frozen=True, eq=False)
class ItemItemScorer(Scorer):
    """history @ weights, for dense `weights` (items, items)."""

    weights: Tensor

    def score_items(self, query: Query) -> Tensor:
        return query.history.matrix.matmul(self.weights)


@register_wire_type(
    "UserWeights",
    weights="weights",
    audience="item_user_matrix",
    inputs="user_item_matrix",
    self_weights="self_weights",
)
@dataclass(frozen=True, eq=False)
class DualEaseScorer(Scorer):
    """EASE from K = (W^-1 + X L^-1 X')^-1, which is users by users (Woodbury's identity).

    With s_j = -1 / (L_j P_jj), a history x gets x diag(1 + s) - x L^-1 X' K X diag(s). For row u
    of X, that simplifies to x + row u of W^-1 K X diag(s).

    Attributes:
        weights: W^-1 K, (users, users).
        item_user_matrix: diag(s) X', (items, users).
        user_item_matrix: W X L^-1, (users, items); None in a version 1 file.
        self_weights: 1 + s, (items,); None in a version 1 file.
    """

    weights: Tensor
    item_user_matrix: SparseMatrix
    user_item_matrix: SparseMatrix | None = None
    self_weights: Tensor | None = None

    def score_items(self, query: Query) -> Tensor:
        coefficients = self.weights[query.users]
        if self.user_item_matrix is None or self.self_weights is None:
            return self.item_user_matrix.matmul(coefficients.T).T
        history = query.history.matrix
        self_scores = history.values
        if (is_new := query.users == 0).any():
            inputs = self.user_item_matrix.matmul(query[is_new].history.matrix.to_dense_transpose())
            coefficients[is_new] = -apply_linear(inputs.T, self.weights.T)
            self_scores = self_scores * self.self_weights[history.columns].where(
                is_new[history.rows], 1
            )
        scores = self.item_user_matrix.matmul(coefficients.T).T
        scores[history.rows, history.columns] += self_scores
        return scores


def _invert_gram(matrix: sp.csr_matrix, weights: np.ndarray, ridge: Tensor) -> Tensor:
    """Return (matrix diag(weights) matrix' + diag(ridge))^-1, in the memory of one result."""
    size = matrix.shape[0]
    weighted = SparseMatrix.from_scipy(matrix @ sp.diags(weights), ridge.device)
    unweighted = SparseMatrix.from_scipy(matrix, ridge.device)
    gram = ridge.new_empty(size, size)
    for start in range(0, size, _BLOCK_SIZE):
        check_deadline()
        block = torch.arange(start, min(start + _BLOCK_SIZE, size), device=ridge.device)
        gram[:, start : start + _BLOCK_SIZE] = weighted.matmul(
            unweighted[block].to_dense_transpose()
        )
    gram.diagonal().add_(ridge)
    column_major = gram.T  # LAPACK works in place only in this order
    torch.linalg.cholesky(column_major, out=column_major)
    check_deadline()
    torch.cholesky_inverse(column_major, out=column_major)
    return gram


class EaseTrainer(Trainer[EaseConfig]):
    """Inverts a dense matrix of the smaller side."""

    def build_scorer(self) -> Scorer:
        interactions = self.interactions
        user_weights = interactions.user_weight_sums.clip(1) ** -self.config.user_damping
        user_weights /= np.average(user_weights, weights=interactions.user_weight_sums)
        degrees = interactions.item_weight_sums.clip(1)
        penalties = self.config.penalty * (degrees / degrees.mean()) ** self.config.penalty_growth
        if interactions.item_count > interactions.user_count:
            return self._build_dual_scorer(user_weights, penalties)
        matrix = interactions.matrix.T.tocsr()
        inverse = _invert_gram(matrix, user_weights, self.to_tensor(penalties))
        return ItemItemScorer(inverse.div_(-inverse.diagonal()).fill_diagonal_(0))

    def _build_dual_scorer(self, user_weights: np.ndarray, penalties: np.ndarray) -> Scorer:
        matrix = self.interactions.matrix
        inverse = _invert_gram(matrix, 1 / penalties, self.to_tensor(1 / user_weights))
        transpose = SparseMatrix.from_scipy(matrix, self.device).T
        quadratic_forms = []  # the diagonal of X' K X
        for block in torch.arange(matrix.shape[1], device=self.device).split(_BLOCK_SIZE):
            check_deadline()
            items = transpose[block]
            products = items.matmul(inverse)[items.rows, items.columns] * items.values
            quadratic_forms.append(replace(items, values=products).sum_rows())
        scales = -1 / (1 - torch.cat(quadratic_forms) / self.to_tensor(penalties))
        inputs = sp.diags(user_weights) @ matrix @ sp.diags(1 / penalties)
        return DualEaseScorer(
            inverse.div_(self.to_tensor(user_weights)[:, None]),
            replace(transpose, values=scales[transpose.rows] * transpose.values),
            SparseMatrix.from_scipy(inputs, self.device),
            1 + scales,
        )
