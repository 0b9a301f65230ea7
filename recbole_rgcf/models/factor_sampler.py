"""One side of the Gibbs chain of `gibbs`, whose docstring defines the symbols."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from recbole_rgcf.models.feature_priors import FeatureSampler
from recbole_rgcf.models.likelihoods import add_noise, sample_gamma
from recbole_rgcf.ops.solvers import (
    sample_gaussians,
    solve_conjugate_gradient,
    split_packed_triangles,
)
from recbole_rgcf.ops.sparse import SparseMatrix
lazy from recbole_rgcf.data.feature_table import FeatureTable

_INITIAL_PRECISION = 6.0  # times the square root of the width, so any width starts equally flexible
_PRECISION_PRIOR_RATE = 0.2  # of a Gamma prior with shape 1/2
_RELAXATION = -0.6
_TREND_RIDGE = 10.0
_TREND_TERM_COUNT = 3
_SOLVER_STEP_COUNT = 5
_PRECISION_BLOCK_SIZE = 1 << 21  # elements of the nodes' precision matrices in memory at once


def _build_trend_basis(degrees: Tensor) -> Tensor:
    """Return (nodes, 3): the powers of the standardized log degree."""
    # Nodes without ratings get the smallest positive degree, so that no trend is extrapolated.
    logs = degrees.clamp(min=degrees[degrees > 0].min()).float().log()
    standardized = (logs - logs.mean()) / logs.std().clamp(0.5)
    basis: Tensor = torch.linalg.vander(standardized, N=_TREND_TERM_COUNT)
    return basis


class FactorSampler:
    """The chain's state for the users, or for the items.

    Args:
        ratings: (nodes, neighbors); only the positions of its entries are used.
        width: The width of z.
        table: The nodes' features.

    Attributes:
        vectors: z, (nodes, width).
        means: (nodes, width), of the distribution from which `vectors` were last drawn.
        trend: (nodes, width), the prior mean's term that depends on the degree.
        messages: w, (neighbors, width).
        message_sums: (nodes, width), the prior mean's term from the neighbors and the features.
        precision: p, (width,).
        message_precision: q, (width,).
        new_message_scales: (nodes,), the weight that one more neighbor's message would have.
    """

    def __init__(
        self, ratings: SparseMatrix, width: int, table: FeatureTable | None = None
    ) -> None:
        device = ratings.values.device
        node_count, neighbor_count = ratings.shape
        scales = ratings.degrees.clamp(1).float().rsqrt()
        self._graph = replace(ratings, values=scales[ratings.rows])
        self._gram_diagonal = self._graph.transposed_matmul(scales[:, None])
        self._trend_basis = _build_trend_basis(ratings.degrees)
        self._prior_generator = torch.Generator(device).manual_seed(int(torch.randint(2**31, ())))
        self.new_message_scales = (ratings.degrees + 1).rsqrt()
        self.vectors = (torch.randn(node_count, width) * 0.1).to(device)
        self.means = torch.zeros_like(self.vectors)
        self.trend = torch.zeros_like(self.vectors)
        self.messages = torch.zeros(neighbor_count, width, device=device)
        self.message_sums = torch.zeros_like(self.vectors)
        self.precision = torch.full((width,), _INITIAL_PRECISION * math.sqrt(width), device=device)
        self.message_precision = self.precision.clone()
        self._features = table and FeatureSampler(
            table.list_column_blocks(node_count), width, self._prior_generator
        )
        self._feature_means = torch.zeros_like(self.vectors)

    def get_state(self) -> dict[str, Tensor]:
        """Return the variables, which later samples replace and do not overwrite."""
        return {
            "vectors": self.vectors,
            "trend": self.trend,
            "messages": self.messages,
            "message_sums": self.message_sums,
            "precision": self.precision,
            "message_precision": self.message_precision,
        } | (
            {"feature_means": self._feature_means, **self._features.get_state()}
            if self._features
            else {}
        )

    def gather_biases(self, nodes: Tensor) -> Tensor:
        """Return the bias of each of `nodes`."""
        return self.vectors[:, 0].contiguous().index_select(0, nodes)

    def sample_vectors(self, neighbor_vectors: Tensor, weights: Tensor, targets: Tensor) -> None:
        """Draw `vectors`, keeping their conditional distribution invariant.

        The draw is over-relaxed (Adler, Phys. Rev. D 1981): it is negatively correlated with the
        previous one, so the chain mixes faster.

        Args:
            neighbor_vectors: (neighbors, width), the other side's vectors.
            weights: (ratings,), each rating's precision.
            targets: (ratings,), each rating minus the neighbor's bias.
        """
        graph = self._graph
        width = neighbor_vectors.shape[1]
        design = torch.cat([torch.ones_like(neighbor_vectors[:, :1]), neighbor_vectors[:, 1:]], 1)
        outer_products = design.new_empty(len(design), width * (width + 1) // 2)
        for j, triangle_row in enumerate(split_packed_triangles(outer_products, width)):
            torch.mul(design[:, j, None], design[:, j:], out=triangle_row)
        prior_precision = self.precision.diag()[tuple(torch.triu_indices(width, width))]
        potentials = graph.matmul(design, weights * targets)
        potentials.addcmul_(self.trend + self.message_sums, self.precision)
        self.means = torch.empty_like(potentials)
        deviations = torch.randn_like(potentials).mul_(math.sqrt(1 - _RELAXATION**2))
        block_size = max(1, _PRECISION_BLOCK_SIZE // width**2)
        for start in range(0, len(potentials), block_size):
            offsets = graph.offsets[start : start + block_size + 1]
            entries = slice(int(offsets[0]), int(offsets[-1]))
            block = SparseMatrix(
                offsets - offsets[0], graph.columns[entries], weights[entries], graph.column_count
            )
            precisions = block.matmul(outer_products).add_(prior_precision)
            rows = slice(start, start + block_size)
            self.means[rows], deviations[rows] = sample_gaussians(
                precisions, potentials[rows], deviations[rows]
            )
        self.vectors = deviations.add_(self.means.lerp(self.vectors, _RELAXATION))

    def _add_noise(self, values: Tensor, stds: Tensor) -> Tensor:
        return add_noise(values, stds, self._prior_generator)

    def _sample_column_precisions(self, residuals: Tensor) -> Tensor:
        square_sums = residuals.square().sum(0)
        shapes = torch.full_like(square_sums, (1 + len(residuals)) / 2)
        return sample_gamma(shapes, _PRECISION_PRIOR_RATE + square_sums / 2, self._prior_generator)

    def sample_prior(self) -> None:
        """Draw `trend`, `messages` and both precisions, given `vectors`.

        Each regression is sampled by solving it with noise added to its data and to its prior.
        This reads nothing of the other side and has its own generator, so it may run in a thread.
        """
        basis = self._trend_basis
        graph = self._graph
        prior_std = self.precision.rsqrt()
        gram = basis.T @ basis + _TREND_RIDGE * torch.eye(_TREND_TERM_COUNT, device=basis.device)
        trend_targets = basis.T @ (self.vectors - self.message_sums)
        trend_noise = self._add_noise(torch.zeros_like(trend_targets), prior_std)
        trend_targets += torch.linalg.cholesky(gram) @ trend_noise
        self.trend = basis @ torch.linalg.solve(gram, trend_targets)

        residuals = self.vectors - self.trend
        if self._features:
            residuals -= self._feature_means
        ridge = self.message_precision / self.precision
        targets = graph.transposed_matmul(self._add_noise(residuals, prior_std))
        self.messages = solve_conjugate_gradient(
            lambda values: graph.transposed_matmul(graph.matmul(values)).addcmul_(values, ridge),
            self._add_noise(targets, self.message_precision.sqrt() / self.precision),
            initial=self.messages,
            preconditioner=self._gram_diagonal + ridge,
            step_count=_SOLVER_STEP_COUNT,
            dim=0,
        )
        self.message_sums = graph.matmul(self.messages)
        self.message_precision = self._sample_column_precisions(self.messages)
        residuals -= self.message_sums
        if self._features:
            residuals += self._feature_means
            self._feature_means = self._features.sample_means(residuals, self.precision)
            residuals -= self._feature_means
            self.message_sums += self._feature_means
        self.precision = self._sample_column_precisions(residuals)
