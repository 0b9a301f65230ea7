"""Features in the priors of the rating models: a node's vector is centered on f W.

f is the node's row of `FeatureTable.list_column_blocks`. W has a zero-mean Gaussian prior whose
scale is learned for each column, so that a useless column shrinks to 0.
"""

import torch
from torch import Tensor
lazy import scipy.sparse as sp

from recbole_rgcf.models.likelihoods import add_noise, sample_gamma
from recbole_rgcf.ops.solvers import solve_conjugate_gradient
from recbole_rgcf.ops.sparse import SparseMatrix

_INITIAL_PRECISION = 300.0
_PRECISION_PRIOR_RATE = 0.005  # of a Gamma prior with shape 1/2; a column may have 2 tokens only
_SOLVER_STEP_COUNT = 6


class FeatureSampler:
    """The Gibbs chain's state for W.

    Args:
        blocks: From `FeatureTable.list_column_blocks`.
        width: The width of the nodes' vectors.
        generator: For all samples, on the device of the chain.
    """

    def __init__(self, blocks: list[sp.csr_matrix], width: int, generator: torch.Generator) -> None:
        device = generator.device
        self._generator = generator
        matrix = sp.hstack(blocks, "csr")
        self._features = SparseMatrix.from_scipy(matrix, device)
        self._gram_diagonal = torch.as_tensor(matrix.power(2).sum(0).T, device=device).float()
        self._token_counts = torch.tensor([block.shape[1] for block in blocks], device=device)
        self._columns = torch.repeat_interleave(self._token_counts)
        self._weights = torch.zeros(matrix.shape[1], width, device=device)
        self._precisions = torch.full((len(blocks), width), _INITIAL_PRECISION, device=device)

    def get_state(self) -> dict[str, Tensor]:
        """Return the variables; see `FactorSampler.get_state`."""
        return {"feature_weights": self._weights, "feature_precisions": self._precisions}

    def sample_means(self, residuals: Tensor, precision: Tensor) -> Tensor:
        """Draw W and its precisions, and return f W.

        Args:
            residuals: (nodes, width), the vectors minus the other terms of their prior mean.
            precision: (width,), of the vectors around that mean.
        """
        features = self._features
        precisions = self._precisions[self._columns]
        ridge = precisions / precision
        noisy = add_noise(residuals, precision.rsqrt(), self._generator)
        targets = features.transposed_matmul(noisy)
        targets = add_noise(targets, precisions.sqrt() / precision, self._generator)
        self._weights = solve_conjugate_gradient(
            lambda values: features.transposed_matmul(features.matmul(values)).addcmul_(
                values, ridge
            ),
            targets,
            initial=self._weights,
            preconditioner=self._gram_diagonal + ridge,
            step_count=_SOLVER_STEP_COUNT,
            dim=0,
        )
        square_sums = torch.zeros_like(self._precisions)
        square_sums.index_add_(0, self._columns, self._weights.square())
        shapes = ((1 + self._token_counts[:, None]) / 2).expand_as(square_sums).contiguous()
        self._precisions = sample_gamma(
            shapes, _PRECISION_PRIOR_RATE + square_sums / 2, self._generator
        )
        return features.matmul(self._weights)
