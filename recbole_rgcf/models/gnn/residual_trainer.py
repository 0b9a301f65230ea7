"""Trains a network of the `residual` family.

The losses are `trainer`'s, with these changes and one more:

    softmax  an item's logit includes 0.8 log(1 + degree); the shared items are drawn with
             probabilities that grow with their degrees, and their logits are corrected for those
    squared  implicit ALS's loss, over all items of the batch's users; see `models.als`
    mse      the negative evidence lower bound of variational tables; the dot head reads column 0
             of each vector as a bias

Each adds `penalty` times the components' mean `compute_penalty`, over the number of pairs.
"""

from functools import cached_property

import torch
from torch import Tensor, nn
from torch.nn import functional

from recbole_rgcf.data.interactions import Interactions
from recbole_rgcf.models.gnn.normalizers import sum_squared_scores
from recbole_rgcf.models.gnn.residual_config import ResidualConfig
from recbole_rgcf.models.gnn.residual_layers import TABLE_DEVIATION, ResidualComponent
from recbole_rgcf.models.gnn.scorers import UnitEncoder
from recbole_rgcf.models.gnn.trainer import Batch, GnnTrainer
from recbole_rgcf.models.scorers import FactorScorer, LinearEncoder, Scorer
from recbole_rgcf.models.spectral import SpectralConfig
from recbole_rgcf.ops.sparse import compute_edge_dots

_POPULARITY_WEIGHT = 0.8
_SAMPLING_EXPONENT = 0.75
_RELATIVE_TABLE_NOISE = 0.1  # it makes the components differ
_DECAY_SHARE = 0.4  # of the epochs, over which the learning rate falls linearly


class ResidualTrainer(GnnTrainer[ResidualConfig]):
    """For ranking, the tables start from the graph's leading singular vectors."""

    component_class = ResidualComponent

    def __init__(self, config: ResidualConfig, interactions: Interactions, device: str) -> None:
        super().__init__(config, interactions, device)
        self.components = [c for c in self.network.components if isinstance(c, ResidualComponent)]
        self._initialize_mixer()
        if config.has_spectral_tables:
            self._initialize_tables()

    @torch.no_grad()
    def _initialize_mixer(self) -> None:
        """Start every component combination as the mean."""
        mixer = self.network.mixer
        count = self.config.n_components
        if isinstance(mixer, nn.Sequential):
            mixer.get_parameter("2.weight").zero_()
            mixer.get_parameter("2.bias").zero_()
        elif isinstance(mixer, nn.Linear):
            mixer.weight.copy_(torch.eye(len(mixer.weight)).repeat(1, count) / count)
            mixer.bias.zero_()

    @torch.no_grad()
    def _initialize_tables(self) -> None:
        spectral = SpectralConfig(factors=self.config.embedding_size, roll_off=0.0)
        factors = spectral.create_trainer(self.interactions, self.device).build_scorer()
        assert isinstance(factors, FactorScorer)
        root_singular_values = factors.user_vectors.norm(dim=0).clamp(1e-6).sqrt()
        user_scales = self.to_tensor(self.interactions.user_weight_sums) ** 0.5
        sides = (
            factors.user_vectors * user_scales[:, None] / root_singular_values,
            factors.item_vectors * root_singular_values,
        )
        vectors = torch.cat([side / side.square().mean().sqrt() for side in sides]).flip(1)
        for component in self.components:
            table = component.table.normal_(std=_RELATIVE_TABLE_NOISE * TABLE_DEVIATION)
            table[:, : vectors.shape[1]] += TABLE_DEVIATION * vectors
        if self.config.loss == "squared":
            self._scale_tables()

    def _scale_tables(self) -> None:
        """Multiply the tables by the factor that minimizes the squared loss of linear layers."""
        vectors = self.network(self.graph)
        users, items = vectors.split(self.components[0].node_counts)
        scores = self._histories.sampled_matmul(users, items)
        confidences = self.config.confidence * self._histories.values
        quadratic_term = sum_squared_scores(users, items) + confidences @ scores.square()
        factor = ((1 + confidences) @ scores / quadratic_term).clamp(1e-6).sqrt()
        for component in self.components:
            component.table.mul_(factor)

    def _get_learning_rate_factor(self) -> float:
        epoch_count = max(self.config.epochs, self.config.stop_after)
        return min(1.0, (1 - self.epoch / epoch_count) / _DECAY_SHARE)

    @cached_property
    def _item_degrees(self) -> Tensor:
        return self.to_tensor(self.interactions.item_weight_sums).float()

    @cached_property
    def _logit_priors(self) -> Tensor:
        """They are constant in the positive pairs' term, so only the normalizer adds them."""
        return _POPULARITY_WEIGHT * self._item_degrees.log1p()

    def _sample_shared_negatives(self) -> tuple[Tensor, Tensor]:
        """Each item is drawn independently, so the corrected normalizer is unbiased."""
        weights = (1 + self._item_degrees) ** _SAMPLING_EXPONENT
        probabilities = (weights * (self.config.negatives / weights.sum())).clamp_(max=1)
        negatives = (torch.rand_like(probabilities) < probabilities).nonzero()[:, 0]
        return negatives, (self._logit_priors - probabilities.log())[negatives]

    def build_factors(
        self, user_vectors: Tensor, item_vectors: Tensor, nodes: Tensor | slice
    ) -> FactorScorer:
        factors = super().build_factors(user_vectors, item_vectors, nodes)
        if (self.config.loss, self.config.interaction) != ("mse", "dot"):
            return factors
        users = factors.user_vectors
        items = factors.item_vectors
        return FactorScorer.from_biased_factors(
            users[:, 1:], items[:, 1:], users[:, 0], items[:, 0]
        )

    def _build_ranking_scorer(self, factors: FactorScorer) -> Scorer:
        if self.config.loss != "softmax":
            return super()._build_ranking_scorer(factors)
        encoder = UnitEncoder(
            LinearEncoder.fit(self._histories, factors.user_vectors, factors.item_vectors)
        )
        return FactorScorer(
            functional.pad(factors.user_vectors, (0, 1), value=1),
            torch.column_stack(
                [factors.item_vectors, self.config.temperature * self._logit_priors]
            ),
            encoder,
        )

    def _compute_data_loss(self, batch: Batch, factors: FactorScorer) -> Tensor:
        if self.config.loss != "squared":
            loss = super()._compute_data_loss(batch, factors)
            # This is the Gaussian's negative log-likelihood at its best variance.
            return (loss + 1e-6).log() / 2 if self.config.loss == "mse" else loss
        users = factors.user_vectors
        items = factors.item_vectors
        scores = compute_edge_dots(batch.targets, users, items)
        confidences = self.config.confidence * batch.targets.values
        pair_losses = confidences * (1 - scores).square() + 1 - 2 * scores
        # In RecBole's batches a user has only some of their pairs, and so a share of all items.
        user_indices = batch.selector.columns[: len(users)]
        if ((shares := batch.targets.degrees / self._histories.degrees[user_indices]) < 1).any():
            users = users * shares.sqrt()[:, None]
        return (sum_squared_scores(users, items) + pair_losses.sum()) / len(scores)

    def _compute_penalty(self, *node_groups: Tensor) -> Tensor | float:
        penalty = super()._compute_penalty(*node_groups)
        if not self.config.penalty:
            return penalty
        mean = torch.stack([component.compute_penalty() for component in self.components]).mean()
        return penalty + self.config.penalty / len(self.interactions) * mean
