"""SVD++ (Koren, KDD 2008) on both sides, with mean-field Gaussian tables fitted by the ELBO.

Each user or item n has an embedding e_n and a message w_n of width factors + 1; column 0 is the
bias. With x the pair weights, d their sums, and r the standardized ratings:

    z_n  = e_n + sum over neighbors m of x_nm w_m / sqrt(d_n)
    r_ui ~ Normal(offset + z_u[0] + z_i[0] + z_u[1:] . z_i[1:], noise^2)

Each column of each table has a zero-mean Gaussian prior with a learned scale. Rated messages add
sum over j != i of r_uj (a_j . b_i) / sqrt(degree_u + 1), for point estimates a and b of shape
(items, 4). The term j = i is subtracted for each pair, so that no rating predicts itself.
Each column of a feature table adds f_n W to z_n, with one more table W; see `feature_priors`.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from recbole_rgcf.data.interactions import DataShape, Interactions
from recbole_rgcf.models.averaging import FactorAverage
from recbole_rgcf.models.base import (
    CostEstimate,
    ModelConfig,
    Schedule,
    Trainer,
    count_operations,
    define_hyperparameter,
)
from recbole_rgcf.models.scorers import FactorScorer, RatingScale, Scorer
from recbole_rgcf.ops.optimizers import Adam
from recbole_rgcf.ops.sparse import SparseMatrix, compute_edge_dots, propagate_messages

_RATED_WIDTH = 4
_RATED_RIDGE = 10.0
_AVERAGING_INTERVAL = 5  # epochs between the iterates that are averaged


@dataclass(frozen=True, kw_only=True)
class VariationalConfig(ModelConfig):
    """SVD++ on both sides, with Gaussian embeddings and learned priors.

    Attributes:
        factors: The width of the vectors, without the bias.
        rated_messages: Whether a user's other ratings contribute to each prediction.
        learning_rate: Adam's step size.
        epochs: The number of full-batch steps. The model is an average over their second half.
    """

    family = "variational"
    tasks = ("rating",)
    averages_seeds = True

    factors: int = define_hyperparameter(8, 4, 8, 16, minimum=1)
    rated_messages: bool = define_hyperparameter(True, False, True)
    learning_rate: float = define_hyperparameter(0.04, 0.02, 0.04, 0.08, minimum=1e-12)
    epochs: int = define_hyperparameter(300, 150, 300, 600, minimum=1)

    @property
    def uses_features(self) -> bool:
        return True

    def create_trainer(self, interactions: Interactions, device: str) -> Trainer[VariationalConfig]:
        return VariationalTrainer(self, interactions, device)

    def get_schedule(self) -> Schedule:
        return Schedule(self.epochs, max(1, self.epochs // 3), keeps_last_epoch=True)

    def estimate_cost(self, shape: DataShape) -> CostEstimate:
        element_count = shape.node_count * (self.factors + 1)
        return CostEstimate(
            count_operations(
                # 3 products over the rows and 1 over the features, forward and backward
                sparse=(6 * shape.row_count + 2 * shape.feature_entry_count) * self.factors,
                elementwise=44 * element_count + 50 * shape.row_count,
                calls=200,
            ),
            query_operations=0.0,  # validation predicts pairs, and never scores every item
            megabytes=(200 * element_count + 150 * shape.row_count) / 1e6,
        )

    def describe_stages(self) -> list[tuple[str, str]]:
        return [
            ("Factors and biases", f"{self.factors} wide, learned priors"),
            ("Messages", "from who rated what"),
            ("Variational fit", ""),
            ("Average the predictions", ""),
        ]


class VariationalTrainer(Trainer[VariationalConfig]):
    """An epoch is one Adam step on the negative ELBO, estimated from one sample of the tables.

    Attributes:
        means: The posterior means of four tables: the users' e, the items' e, the items' w and the
            users' w. The tables of the feature columns follow.
        log_stds: The logarithms of their posterior standard deviations.
        log_prior_stds: (tables, width), those of the priors.
        rated_senders: a.
        rated_receivers: b.
    """

    def __init__(self, config: VariationalConfig, interactions: Interactions, device: str) -> None:
        super().__init__(config, interactions, device)
        self.rating_scale = RatingScale.from_ratings(interactions.labels)
        ratings = self.rating_scale.standardize_ratings(interactions.labels)
        scaled_ratings = ratings / (interactions.user_degrees[interactions.users] + 1) ** 0.5
        self.ratings = SparseMatrix.from_scipy(interactions.build_matrix(ratings), device)
        self.rated_graph = SparseMatrix.from_scipy(
            interactions.build_matrix(scaled_ratings), device
        )
        self.user_graph = SparseMatrix.from_scipy(
            interactions.build_normalized_matrix(0.5, 0), device
        )
        self.item_graph = SparseMatrix.from_scipy(
            interactions.build_normalized_matrix(0, 0.5).T, device
        )
        parameters = []

        def create_parameter(initial_values: Tensor) -> Tensor:
            parameters.append(initial_values.to(device).requires_grad_())
            return parameters[-1]

        width = config.factors + 1
        user_count = interactions.user_count
        item_count = interactions.item_count
        sides = (interactions.user_features, user_count), (interactions.item_features, item_count)
        self.feature_blocks = [
            (side, SparseMatrix.from_scipy(block, device))
            for side, (table, count) in enumerate(sides)
            for block in (table.list_column_blocks(count) if table else ())
        ]
        table_sizes = [user_count, item_count, item_count, user_count]
        table_sizes += [block.column_count for _, block in self.feature_blocks]
        self.means = [create_parameter(torch.randn(size, width) * 0.01) for size in table_sizes]
        self.log_stds = [create_parameter(torch.full((size, width), -3.0)) for size in table_sizes]
        self.log_prior_stds = create_parameter(torch.full((len(table_sizes), width), -1.5))
        self.offset = create_parameter(torch.zeros(()))
        self.log_noise_std = create_parameter(torch.zeros(()))
        self.rated_senders = create_parameter(torch.randn(item_count, _RATED_WIDTH) * 0.01)
        self.rated_receivers = create_parameter(torch.randn(item_count, _RATED_WIDTH) * 0.01)
        self.optimizer = Adam(parameters)
        self.average = FactorAverage(max_segment_count=2)
        self.epoch = 0

    def _build_factors(self, tables: Sequence[Tensor]) -> FactorScorer:
        user_embeddings, item_embeddings, item_messages, user_messages, *token_tables = tables
        embeddings = [user_embeddings, item_embeddings]
        for (side, block), table in zip(self.feature_blocks, token_tables, strict=True):
            embeddings[side] = embeddings[side] + propagate_messages(block, table)
        user_embeddings, item_embeddings = embeddings
        user_vectors = user_embeddings + propagate_messages(self.user_graph, item_messages)
        item_vectors = item_embeddings + propagate_messages(self.item_graph, user_messages)
        user_factors = user_vectors[:, 1:]
        item_factors = item_vectors[:, 1:]
        if self.config.rated_messages:
            rated_sums = propagate_messages(self.rated_graph, self.rated_senders)
            user_factors = torch.cat([user_factors, rated_sums], 1)
            item_factors = torch.cat([item_factors, self.rated_receivers], 1)
        return FactorScorer.from_biased_factors(
            user_factors, item_factors, user_vectors[:, 0] + self.offset, item_vectors[:, 0]
        )

    def predict_training_ratings(self, tables: Sequence[Tensor]) -> Tensor:
        """Return a prediction for each entry of `ratings`, from `tables` ordered as `means`."""
        factors = self._build_factors(tables)
        predictions = compute_edge_dots(self.ratings, factors.user_vectors, factors.item_vectors)
        if not self.config.rated_messages:
            return predictions
        graph = self.rated_graph
        self_weights = (self.rated_senders * self.rated_receivers).sum(1)
        return predictions - graph.values * self_weights.index_select(0, graph.columns)

    def _compute_loss(self) -> Tensor:
        stds = [log_std.exp() for log_std in self.log_stds]
        tables = [
            torch.addcmul(mean, std, torch.randn_like(mean))
            for mean, std in zip(self.means, stds, strict=True)
        ]
        squared_error = (self.predict_training_ratings(tables) - self.ratings.values).square().sum()
        loss = squared_error / 2 * (-2 * self.log_noise_std).exp()
        loss = loss + len(self.interactions) * self.log_noise_std
        for mean, std, log_std, log_prior_std in zip(
            self.means, stds, self.log_stds, self.log_prior_stds, strict=True
        ):  # add each table's KL divergence from its prior, up to a constant
            second_moments = torch.addcmul(mean * mean, std, std).sum(0)
            quadratic_terms = second_moments / 2 * (-2 * log_prior_std).exp()
            loss = loss + (quadratic_terms + len(mean) * log_prior_std).sum() - log_std.sum()
        if self.config.rated_messages:
            squares = self.rated_senders.square() + self.rated_receivers.square()
            loss = loss + _RATED_RIDGE * squares.sum()
        return loss

    def train_epoch(self) -> None:
        self._compute_loss().backward()
        self.optimizer.step(self.config.learning_rate)
        self.epoch += 1
        if self.epoch % _AVERAGING_INTERVAL == 0 and 2 * self.epoch > self.config.epochs:
            self.average.add_sample(self._build_mean_factors())

    @torch.no_grad()
    def _build_mean_factors(self) -> FactorScorer:
        return self._build_factors(self.means)

    def build_scorer(self) -> Scorer:
        has_average = self.average.sample_count > 0
        scorer = self.average.build_scorer() if has_average else self._build_mean_factors()
        return self.rating_scale.wrap_scorer(scorer)
