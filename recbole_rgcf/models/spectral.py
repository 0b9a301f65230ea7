"""A low-pass graph filter, as in GF-CF (Shen et al., CIKM 2021).

With the leading singular values s and right singular vectors V of D_u^-0.5 X D_i^-d, where d is
target_damping, a history x gets |x|^-0.5 x D_i^-d V (s / s_max)^(2 roll_off) V' D_i^d. V comes from
randomized subspace iteration (Halko, Martinsson and Tropp, 2011).
"""

from dataclasses import dataclass

from recbole_rgcf.data.interactions import DataShape, Interactions
from recbole_rgcf.models.base import (
    CostEstimate,
    Trainer,
    count_operations,
    define_hyperparameter,
)
from recbole_rgcf.models.feature_config import TokenUserConfig
from recbole_rgcf.models.scorers import FactorScorer, LinearEncoder, Scorer
from recbole_rgcf.ops.eigen import OVERSAMPLING, find_leading_eigenvectors
from recbole_rgcf.ops.sparse import SparseMatrix

_POWER_ITERATION_COUNT = 4


@dataclass(frozen=True, kw_only=True)
class SpectralConfig(TokenUserConfig):
    """A low-pass filter on the graph of users and items, by truncated SVD.

    Attributes:
        factors: The number of singular vectors.
        target_damping: Before the SVD, an item is weighted by its degree to the minus this power.
        roll_off: A vector's gain is its relative squared singular value to this power.
    """

    family = "spectral"
    is_linear = True

    factors: int = define_hyperparameter(128, 16, 32, 64, 128, 256, 512, minimum=1)
    target_damping: float = define_hyperparameter(0.3, 0.15, 0.3, 0.45)
    roll_off: float = define_hyperparameter(0.5, 0.0, 0.5, 1.0, 2.0)

    def create_trainer(self, interactions: Interactions, device: str) -> Trainer[SpectralConfig]:
        return SpectralTrainer(self, interactions, device)

    def estimate_cost(self, shape: DataShape) -> CostEstimate:
        shape = self.add_token_users(shape)
        width = self.factors + OVERSAMPLING
        iteration = count_operations(
            dense=3 * shape.item_count * width**2,
            sparse=2 * shape.row_count * width,
            elementwise=2 * shape.node_count * width,
        )
        return CostEstimate(
            (_POWER_ITERATION_COUNT + 2) * iteration,
            count_operations(dense=shape.item_count * width, elementwise=shape.item_count),
            megabytes=12 * shape.node_count * width / 1e6,
            prunes_items=True,
        )

    def describe_stages(self) -> list[tuple[str, str]]:
        return [
            ("Normalize the graph", f"items by degree^-{self.target_damping}"),
            ("Keep its leading singular vectors", f"{self.factors}, roll-off {self.roll_off}"),
            ("Project the user's items", "low-pass filter"),
        ]


class SpectralTrainer(Trainer[SpectralConfig]):
    def build_scorer(self) -> Scorer:
        config = self.config
        normalized = self.interactions.build_normalized_matrix(0.5, config.target_damping)
        graph = SparseMatrix.from_scipy(normalized, self.device)
        eigenvalues, vectors = find_leading_eigenvectors(
            graph, config.factors, _POWER_ITERATION_COUNT
        )
        gains = (eigenvalues / eigenvalues[-1]) ** config.roll_off
        scales = self.to_tensor(self.interactions.item_weight_sums.clip(1) ** config.target_damping)
        return FactorScorer(
            graph.matmul(vectors).mul_(gains),
            vectors * scales[:, None],
            LinearEncoder(scales**-2, gains.diag()),
        )
