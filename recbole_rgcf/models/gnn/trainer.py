"""Trains a network with Adam, under one of three losses.

With s the score and w a pair's weight, each loss is a mean over the pairs (u, i) of a batch:

    bpr      softplus(s_uj - s_ui), weighted by w, for one sampled item j (Rendle et al., UAI 2009)
    softmax  log sum_j exp(s_uj / t) - s_ui / t, weighted by w, for sampled items j that the batch
             shares; s is a cosine and t is the temperature
    mse      (s_ui - r_ui)^2, for standardized ratings r; w affects only the graph
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
lazy import scipy.sparse as sp

from recbole_rgcf.data.interactions import Interactions
from recbole_rgcf.errors import SettingsError
from recbole_rgcf.models.base import Trainer
from recbole_rgcf.models.gnn.heads import MlpHead
from recbole_rgcf.models.gnn.layers import build_adjacency
from recbole_rgcf.models.gnn.negatives import NegativeSampler
from recbole_rgcf.models.gnn.network import Component, Network, TableComponent
from recbole_rgcf.models.gnn.network_config import SHARED_NEGATIVE_COUNT, NetworkConfig
from recbole_rgcf.models.gnn.normalizers import sum_log_normalizers
from recbole_rgcf.models.gnn.scorers import ItemBiasScorer, MlpScorer
from recbole_rgcf.models.scorers import FactorScorer, LinearEncoder, RatingScale, Scorer
from recbole_rgcf.ops.optimizers import Adam, compute_cosine_decay
from recbole_rgcf.ops.sparse import SparseMatrix, compute_edge_dots
from recbole_rgcf.runtime import check_deadline


@dataclass(frozen=True)
class Batch:
    """The pairs of one step of the softmax or the squared-error loss.

    Attributes:
        selector: Selects the nodes of the batch's users, followed by those of all items.
        targets: (the batch's users, items), holding pair weights or standardized ratings.
    """

    selector: SparseMatrix
    targets: SparseMatrix

    @cached_property
    def user_weight_sums(self) -> Tensor:
        """The row sums of `targets`."""
        return self.targets.sum_rows()

    @cached_property
    def total_weight(self) -> float:
        """The sum of `targets`."""
        return float(self.user_weight_sums.double().sum())


def _build_node_features(pairs: Interactions, weight: float, device: str) -> SparseMatrix | None:
    """Return `weight` F, of shape (nodes, the users' and the items' tokens); None for weight 0."""
    if not weight:
        return None
    if not (pairs.user_features or pairs.item_features):
        raise SettingsError("feature_weight needs item_features or user_features.")
    sides = (pairs.user_features, pairs.user_count), (pairs.item_features, pairs.item_count)
    blocks = [
        table.matrix[:count] if table else sp.csr_matrix((count, 0)) for table, count in sides
    ]
    return SparseMatrix.from_scipy(weight * sp.block_diag(blocks), device)


class GnnTrainer[C: NetworkConfig = NetworkConfig](Trainer[C]):
    """Every step propagates over the whole graph, and computes the loss on one batch of pairs.

    Attributes:
        network: The parameters.
        graph: The adjacency matrix of the training pairs.
        sampler: Draws the BPR loss's negative items.
        rating_scale: Standardizes the ratings; None for ranking.
        epoch: The number of finished epochs.
    """

    component_class: ClassVar[type[TableComponent]] = Component

    def __init__(self, config: C, interactions: Interactions, device: str) -> None:
        super().__init__(config, interactions, device)
        features = _build_node_features(interactions, config.feature_weight, device)
        self.network = Network(
            config, interactions.user_count, interactions.item_count, features, self.component_class
        ).to(device)
        self.graph = build_adjacency(interactions, config.graph_normalization, device)
        self.sampler = NegativeSampler(interactions)
        is_rating = config.task == "rating"
        self.rating_scale = RatingScale.from_ratings(interactions.labels) if is_rating else None
        self.epoch = 0

    @cached_property
    def optimizer(self) -> Adam:
        """Created on first use, since RecBole's trainers bring their own."""
        return Adam(self.network.parameters(), self.config.weight_decay)

    @cached_property
    def batches(self) -> list[Batch]:
        """A random partition by user, so that each user's vector is needed once an epoch."""
        interactions = self.interactions
        batch_count = self.config.count_batches(len(interactions))
        if batch_count == 1:
            return [self.create_batch(interactions)]
        user_batch_indices = (torch.randperm(interactions.user_count) % batch_count).numpy()
        batch_indices = user_batch_indices[interactions.users]
        return [
            self.create_batch(interactions[batch_indices == index])
            for index in np.unique(batch_indices)
        ]

    @cached_property
    def _histories(self) -> SparseMatrix:
        return SparseMatrix.from_scipy(self.interactions.matrix, self.device)

    def create_batch(self, interactions: Interactions) -> Batch:
        """Return the batch of `interactions`, which must have the training pairs' id counts."""
        if self.rating_scale:
            ratings = self.rating_scale.standardize_ratings(interactions.labels)
            targets = interactions.build_matrix(ratings)
        else:
            targets = interactions.matrix
        node_count = self.graph.column_count
        users = np.flatnonzero(interactions.user_degrees)
        nodes = self.to_tensor(np.r_[users, interactions.user_count : node_count])
        return Batch(
            SparseMatrix.create_selector(nodes, node_count),
            SparseMatrix.from_scipy(targets[users], self.device),
        )

    def train_epoch(self) -> None:
        """Take one optimizer step for each batch.

        Raises:
            FloatingPointError: A batch's loss is not finite.
        """
        learning_rate = self.config.learning_rate * self._get_learning_rate_factor()
        self.network.train()
        is_bpr = self.config.loss == "bpr"
        loss_values = []
        for loss in self._iterate_bpr_losses() if is_bpr else self._iterate_batch_losses():
            loss_values.append(loss.item())
            if not math.isfinite(loss_values[-1]):
                raise FloatingPointError(f"the loss is not finite in epoch {self.epoch + 1}")
            loss.backward()
            self.optimizer.step(learning_rate)
        self.epoch += 1
        self.loss = sum(loss_values) / len(loss_values)

    def _get_learning_rate_factor(self) -> float:
        is_decayed = self.config.loss == "mse"
        return compute_cosine_decay(self.epoch, self.config.epochs) if is_decayed else 1.0

    def _iterate_batch_losses(self) -> Iterator[Tensor]:
        for index in torch.randperm(len(self.batches)).tolist():
            check_deadline()
            yield self.compute_batch_loss(self.batches[index])

    def _iterate_bpr_losses(self) -> Iterator[Tensor]:
        config = self.config
        pairs = self.interactions
        if not config.follows_paper:
            pairs = pairs[torch.randperm(len(pairs)).numpy()]
        negatives = self.sampler.sample_items(pairs.users)
        triples = self.to_tensor(np.stack([pairs.users, pairs.items, negatives]))
        weights = None if pairs.weights is None else self.to_tensor(pairs.weights)
        batch_size = config.train_batch_size or math.ceil(len(pairs) / config.batches)
        for start in range(0, len(pairs), batch_size):
            check_deadline()
            batch = slice(start, start + batch_size)
            batch_weights = None if weights is None else weights[batch]
            yield self.compute_bpr_loss(triples[:, batch], batch_weights)

    def compute_bpr_loss(self, triples: Tensor, weights: Tensor | None = None) -> Tensor:
        """Return the scalar BPR loss, with the `reg_weight` penalty.

        Args:
            triples: (3, batch): users, their positive items, and their negative items.
            weights: (batch,), the weight of each triple; None means 1.
        """
        network = self.network
        nodes = torch.cat([triples[:1], triples[1:] + self.interactions.user_count])
        is_mlp = isinstance(network.head, MlpHead)
        scores = self._compute_mlp_scores(nodes) if is_mlp else self._compute_dot_scores(nodes)
        if network.bias is not None:
            scores = scores + network.bias[nodes[1:]]
        losses = functional.softplus(scores[1] - scores[0])
        loss = losses.mean() if weights is None else losses @ weights / weights.sum()
        return loss + self._compute_penalty(*nodes)

    def _compute_dot_scores(self, nodes: Tensor) -> Tensor:
        """Return the (2, batch) scores of the positive and the negative items among `nodes`."""
        selector = SparseMatrix.create_selector(nodes.flatten(), self.graph.column_count)
        vectors = self.network.embed_repeated_nodes(self.graph, selector)
        user_vectors, item_vectors = vectors.unflatten(0, nodes.shape).split([1, 2])
        return torch.sum(user_vectors * item_vectors, -1)

    def _compute_mlp_scores(self, nodes: Tensor) -> Tensor:
        """As `_compute_dot_scores`."""
        network = self.network
        pair_nodes = torch.stack([nodes[0].expand(2, -1), nodes[1:]], -1)
        selector = SparseMatrix.create_selector(pair_nodes.flatten(), self.graph.column_count)
        pairs, distinct = replace(selector, offsets=selector.offsets[::2].clone()).compact_factors
        is_user = distinct.columns < self.interactions.user_count
        sides = network(self.graph, distinct).split([int(is_user.sum()), int((~is_user).sum())])
        scores: Tensor = network.head(*sides, pairs, network.slope)
        return scores.view(2, -1)

    def compute_batch_loss(self, batch: Batch) -> Tensor:
        """Return the scalar loss of any but the BPR loss, with the penalty."""
        nodes = batch.selector.columns
        node_counts = list(batch.targets.shape)
        user_vectors, item_vectors = self.network(self.graph, batch.selector).split(node_counts)
        factors = self.build_factors(user_vectors, item_vectors, nodes)
        penalty = self._compute_penalty(*nodes.split(node_counts))
        return self._compute_data_loss(batch, factors) + penalty

    def _compute_data_loss(self, batch: Batch, factors: FactorScorer) -> Tensor:
        if self.config.loss == "softmax":
            return self._compute_softmax_loss(batch, factors)
        predictions = compute_edge_dots(batch.targets, factors.user_vectors, factors.item_vectors)
        return functional.mse_loss(predictions, batch.targets.values)

    def _sample_shared_negatives(self) -> tuple[Tensor, Tensor]:
        """Return the softmax normalizer's items, and a term to add to each one's logits."""
        negatives = torch.randperm(self.interactions.item_count - 1)[:SHARED_NEGATIVE_COUNT] + 1
        return negatives.to(self.device), torch.zeros(len(negatives), device=self.device)

    def _compute_softmax_loss(self, batch: Batch, factors: FactorScorer) -> Tensor:
        user_vectors = factors.user_vectors
        item_vectors = factors.item_vectors
        temperature = self.config.temperature
        negatives, offsets = self._sample_shared_negatives()
        normalizer_sum = sum_log_normalizers(
            user_vectors, item_vectors[negatives] / temperature, offsets, batch.user_weight_sums
        )
        cosines = compute_edge_dots(batch.targets, user_vectors, item_vectors)
        return (normalizer_sum - cosines @ batch.targets.values / temperature) / batch.total_weight

    def _compute_penalty(self, *node_groups: Tensor) -> Tensor | float:
        """RecBole's LightGCN regularizer: the sum of the norms of each group's table rows."""
        if not self.config.reg_weight:
            return 0.0
        nodes = torch.cat(node_groups)
        group_sizes = [len(group) for group in node_groups]
        norms = [
            rows.norm()
            for component in self.network.components
            for rows in component.get_parameter("table").index_select(0, nodes).split(group_sizes)
        ]
        return self.config.reg_weight * torch.stack(norms).sum() / group_sizes[0]

    def build_factors(
        self, user_vectors: Tensor, item_vectors: Tensor, nodes: Tensor | slice
    ) -> FactorScorer:
        """Apply the head and the biases to the vectors of `nodes`."""
        network = self.network
        assert not isinstance(network.head, MlpHead)
        factors = network.head.build_factors(user_vectors, item_vectors)
        if network.bias is None:
            return factors
        biases = network.bias[nodes].split([len(user_vectors), len(item_vectors)])
        return FactorScorer.from_biased_factors(factors.user_vectors, factors.item_vectors, *biases)

    def _attach_encoder[S: (FactorScorer, MlpScorer)](self, scorer: S) -> S:
        encoder = LinearEncoder.fit(self._histories, scorer.user_vectors, scorer.item_vectors)
        return replace(scorer, encoder=encoder)

    @torch.no_grad()
    def build_scorer(self) -> Scorer:
        network = self.network.eval()
        user_count = self.interactions.user_count
        vectors = network(self.graph)  # without layers, this may be the table itself
        user_vectors = vectors[:user_count].clone()
        item_vectors = vectors[user_count:].clone()
        if isinstance(network.head, MlpHead):
            scorer = network.head.build_scorer(user_vectors, item_vectors, network.slope)
            scorer = self._attach_encoder(scorer)
            if network.bias is None:
                return scorer
            return ItemBiasScorer(scorer, network.bias[user_count:].clone())
        factors = self.build_factors(user_vectors, item_vectors, slice(None))
        if self.rating_scale:
            return self.rating_scale.wrap_scorer(factors)
        return self._build_ranking_scorer(factors)

    def _build_ranking_scorer(self, factors: FactorScorer) -> Scorer:
        return self._attach_encoder(factors)
