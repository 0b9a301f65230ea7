"""Interaction functions, which map a user's vector u and an item's vector v to a score.

The paper's MLP heads read either the concatenation [u, v] or the sum u + v.
"""

import torch
from torch import Tensor, nn

from recbole_rgcf.models.gnn.activations import apply_activation
from recbole_rgcf.models.gnn.batch_norm import BatchNorm
from recbole_rgcf.models.gnn.scorers import MlpScorer
from recbole_rgcf.models.scorers import FactorScorer
from recbole_rgcf.ops.dense import Linear, apply_linear, normalize_rows
from recbole_rgcf.ops.sparse import SparseMatrix, propagate_messages

type Head = DotHead | AffineHead | MlpHead


def _split_weight(weight: Tensor, width: int) -> tuple[Tensor, Tensor]:
    """Return the columns that multiply u and those that multiply v; for u + v they are the same."""
    return weight[:, :width], weight[:, -width:]


class DotHead(nn.Module):
    """u . v, or the cosine of u and v if `is_cosine`."""

    def __init__(self, is_cosine: bool) -> None:
        super().__init__()
        self.is_cosine = is_cosine

    def build_factors(self, user_vectors: Tensor, item_vectors: Tensor) -> FactorScorer:
        """Return differentiable factors for (users, width) and (items, width) vectors."""
        if self.is_cosine:
            return FactorScorer(normalize_rows(user_vectors), normalize_rows(item_vectors))
        return FactorScorer(user_vectors, item_vectors)


class AffineHead(nn.Module):
    """The paper's rating MLP. It is one affine map, and so a user term plus an item term.

    Args:
        width: The width of u and of v.
        concatenates: Whether the input is [u, v] instead of u + v.
    """

    def __init__(self, width: int, concatenates: bool) -> None:
        super().__init__()
        self.linear = nn.Linear(width * (1 + concatenates), 1)

    def build_factors(self, user_vectors: Tensor, item_vectors: Tensor) -> FactorScorer:
        """Return differentiable factors that hold only the two terms, as biases."""
        user_weight, item_weight = _split_weight(self.linear.weight, user_vectors.shape[1])
        user_terms = user_vectors @ user_weight[0] + self.linear.bias
        item_terms = item_vectors @ item_weight[0]
        return FactorScorer.from_biased_factors(
            user_vectors.detach()[:, :0], item_vectors.detach()[:, :0], user_terms, item_terms
        )


class MlpHead(nn.Module):
    """The paper's ranking MLP: linear, batch normalization over all pairs, activation, linear.

    The last layer has no bias, since a ranking loss is invariant to one.

    Args:
        width: The width of u and of v.
        concatenates: Whether the input is [u, v] instead of u + v.
        activation: An option of `NetworkConfig.activation`.
    """

    def __init__(self, width: int, concatenates: bool, activation: str) -> None:
        super().__init__()
        hidden_width = width * (1 + concatenates)
        self.activation = activation
        self.first = Linear(hidden_width, hidden_width, bias=False)
        self.norm = BatchNorm(hidden_width)
        self.last = nn.Linear(hidden_width, 1, bias=False)

    def forward(
        self, user_vectors: Tensor, item_vectors: Tensor, pairs: SparseMatrix, slope: Tensor
    ) -> Tensor:
        """Return the (pairs,) scores. The first layer is linear, so it runs once for each node.

        Args:
            user_vectors: (users, width).
            item_vectors: (items, width).
            pairs: (pairs, users + items), with a 1 at each pair's user and at its item.
            slope: (1,), PReLU's slope.
        """
        user_weight, item_weight = _split_weight(self.first.weight, user_vectors.shape[1])
        terms = apply_linear(user_vectors, user_weight), apply_linear(item_vectors, item_weight)
        hidden = self.norm(propagate_messages(pairs, torch.cat(terms)))
        return apply_activation(self.activation, hidden, slope) @ self.last.weight[0]

    def build_scorer(self, user_vectors: Tensor, item_vectors: Tensor, slope: Tensor) -> MlpScorer:
        """Apply the first layer and the normalization to (users, width) and (items, width)."""
        norm = self.norm
        scale, shift = norm.compute_scale_and_shift(norm.running_mean, norm.running_var)
        folded_weight = self.first.weight * scale[:, None]
        user_weight, item_weight = _split_weight(folded_weight, user_vectors.shape[1])
        return MlpScorer(
            apply_linear(user_vectors, user_weight, shift),
            apply_linear(item_vectors, item_weight),
            self.last.weight[0].clone(),
            self.activation,
            slope.clone(),
        )
