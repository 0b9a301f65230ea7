"""Bayesian matrix factorization with messages, by blocked Gibbs sampling.

It extends BPMF (Salakhutdinov and Mnih, ICML 2008) with the implicit term of SVD++ (Koren, KDD
2008) on both sides. A user or item n has a vector z_n of width factors + 1; column 0 is its bias.

    r_ui ~ Normal(z_u[0] + z_i[0] + z_u[1:] . z_i[1:], 1 / precision_ui)
    z_n  ~ Normal(trend(log degree_n) + sum over neighbors m of w_m / sqrt(degree_n), diag(1 / p))
    w_m  ~ Normal(0, diag(1 / q))

r is the standardized rating, or the latent score of an ordered probit. The trend is quadratic, and
p and q have Gamma priors. Whole vectors are drawn at once, which mixes far faster than drawing one
coordinate at a time. The prediction is the mean over the sweeps. Pair weights are not used.
With a feature table, the prior mean of z_n has one more term; see `feature_priors`.
"""

import math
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
from recbole_rgcf.models.factor_sampler import FactorSampler
from recbole_rgcf.models.likelihoods import GaussianNoise, OrderedProbit
from recbole_rgcf.models.query import Query
from recbole_rgcf.models.scorers import FactorScorer, RatingScale, Scorer
from recbole_rgcf.models.warm_start import CheckpointScorer, load_state
from recbole_rgcf.ops.concurrency import open_background_thread
from recbole_rgcf.ops.sparse import SparseMatrix
from recbole_rgcf.storage.wire import register_wire_type

_MAX_BURN_IN_EPOCHS = 12
_CONVERGED_NOISE_RATIO = 1.01  # of the noise precision to that of the previous sweep
_WARM_BURN_IN_EPOCHS = 3
_SHARED_NOISE_EPOCHS = 4  # before the errors are informative enough for personal noise


@dataclass(frozen=True, kw_only=True)
class GibbsConfig(ModelConfig):
    """Bayesian matrix factorization with messages from neighbors, by Gibbs sampling.

    Attributes:
        factors: The width of the vectors, without the bias.
        likelihood: "gaussian" ratings, or "ordinal" for an ordered probit.
        noise: One "shared" precision, or a "personal" scale of it for each user and item.
        tempering: The exponent of the likelihood; below 1, the prior has more weight.
        epochs: The number of Gibbs sweeps, burn-in included.
    """

    family = "gibbs"
    tasks = ("rating",)
    averages_seeds = True
    is_anytime = True
    refit_epoch_share = 0.7

    factors: int = define_hyperparameter(16, 4, 8, 16, 32, minimum=1)
    likelihood: str = define_hyperparameter("gaussian", "gaussian", "ordinal")
    noise: str = define_hyperparameter("shared", "shared", "personal")
    tempering: float = define_hyperparameter(1.0, 0.7, 0.85, 1.0, minimum=1e-3)
    epochs: int = define_hyperparameter(100, minimum=1)

    @property
    def model_group(self) -> str:
        return f"gibbs/{self.likelihood}/{self.noise}"

    def get_tunable_parameters(self) -> tuple[str, ...]:
        return "factors", "tempering"

    @property
    def uses_features(self) -> bool:
        return True

    def create_trainer(self, interactions: Interactions, device: str) -> Trainer[GibbsConfig]:
        return GibbsTrainer(self, interactions, device)

    def get_schedule(self) -> Schedule:
        return Schedule(self.epochs, max(1, self.epochs // 4), keeps_last_epoch=True)

    def estimate_cost(self, shape: DataShape) -> CostEstimate:
        width = self.factors + 1
        # Each side sums a packed triangle for each rating, and makes 7 or 8 products of `width`.
        rating_operations = count_operations(
            sparse=width**2 + 15 * width, elementwise=100 if self.likelihood == "ordinal" else 50
        )
        node_operations = count_operations(elementwise=4 * width**2 + 50 * width + 600)
        byte_count = shape.node_count * width * (4 * width + 150) + 200 * shape.row_count
        return CostEstimate(
            shape.row_count * rating_operations
            + shape.node_count * node_operations
            + count_operations(sparse=16 * width * shape.feature_entry_count, calls=300),
            query_operations=0.0,  # validation predicts pairs, and never scores every item
            megabytes=byte_count / 1e6 + 50,
        )

    def describe_stages(self) -> list[tuple[str, str]]:
        return [
            ("Factors and biases", f"{self.factors} wide, learned priors"),
            ("Messages", "from who rated what"),
            ("Gibbs sampling", f"{self.likelihood}/{self.noise}"),
            ("Average the predictions", ""),
        ]


@register_wire_type("Ordinal", mean="mean", variance="variance", cuts="thresholds", levels="levels")
@dataclass(frozen=True, eq=False)
class OrdinalScorer(Scorer):
    """The expected rating under an ordered probit with a Gaussian latent score z.

    E[r] = levels[0] + sum_k (levels[k + 1] - levels[k]) P(z > thresholds[k]).

    Attributes:
        mean: Predicts the mean of z.
        variance: Predicts its variance.
        thresholds: (levels - 1,), ascending.
        levels: (levels,), the rating of each interval.
    """

    mean: FactorScorer
    variance: FactorScorer
    thresholds: Tensor
    levels: Tensor

    def _compute_expectations(self, means: Tensor, variances: Tensor) -> Tensor:
        expectations = self.levels[0].expand_as(means).clone()
        scales = (2 * variances.clamp(1e-6)).rsqrt()
        for threshold, increment in zip(self.thresholds, self.levels.diff(), strict=True):
            expectations += increment / 2 * (1 + torch.erf((means - threshold) * scales))
        return expectations

    def score_items(self, query: Query) -> Tensor:
        means = self.mean.score_items(query)
        return self._compute_expectations(means, self.variance.score_items(query))

    def score_pairs(self, query: Query, items: Tensor) -> Tensor:
        means = self.mean.score_pairs(query, items)
        return self._compute_expectations(means, self.variance.score_pairs(query, items))


def _split_biases(user_vectors: Tensor, item_vectors: Tensor) -> FactorScorer:
    return FactorScorer.from_biased_factors(
        user_vectors[:, 1:], item_vectors[:, 1:], user_vectors[:, 0], item_vectors[:, 0]
    )


class GibbsTrainer(Trainer[GibbsConfig]):
    """An epoch is one sweep over all variables. It samples the priors in a second thread.

    Attributes:
        ratings: (users, items), standardized.
        predictions: (ratings,), under the latest sample.
        is_warm: Whether the chain continues from a checkpoint.
        average: The running mean of the factors; it restarts after the burn-in.
        second_moments: For an ordered probit, that of their squares and of the noise variance.
    """

    def __init__(self, config: GibbsConfig, interactions: Interactions, device: str) -> None:
        super().__init__(config, interactions, device)
        self.rating_scale = RatingScale.from_ratings(interactions.labels)
        standardized = self.rating_scale.standardize_ratings(interactions.labels)
        self.ratings = SparseMatrix.from_scipy(interactions.build_matrix(standardized), device)
        self.user_sampler = FactorSampler(
            self.ratings, config.factors + 1, interactions.user_features
        )
        self.item_sampler = FactorSampler(
            self.ratings.T, config.factors + 1, interactions.item_features
        )
        self.noise = GaussianNoise(self.ratings)
        self.probit = OrderedProbit(self.ratings.values) if config.likelihood == "ordinal" else None
        self.predictions = torch.zeros_like(self.ratings.values)
        self.epoch = 0
        self.is_warm = False
        self.burn_in_epochs = min(_MAX_BURN_IN_EPOCHS, config.epochs // 4)
        self.burn_in_scorer: Scorer | None = None
        self._reset_averages()

    def _reset_averages(self) -> None:
        self.average = FactorAverage(max_segment_count=8)
        self.second_moments = FactorAverage(max_segment_count=2)

    def _get_state(self) -> dict[str, Tensor]:
        state = {"shared_precision": torch.tensor(self.noise.shared_precision)}
        samplers = {"user": self.user_sampler, "item": self.item_sampler}
        for (side, sampler), scales in zip(samplers.items(), self.noise.scales, strict=True):
            state |= {f"{side}_{name}": each for name, each in sampler.get_state().items()}
            state[f"{side}_noise_scales"] = scales
        # More rows can have more levels, whose thresholds then start afresh.
        if self.probit:
            state[f"thresholds_{len(self.probit.levels)}"] = self.probit.thresholds
        return state

    def warm_start(self, scorer: Scorer) -> None:
        """Continue only a chain that was stopped early: beyond `epochs`, it can overfit."""
        if 2 * self.config.planned_epoch_count > self.config.epochs:
            return
        state = self._get_state()
        load_state(state, scorer)
        self.noise.shared_precision = float(state["shared_precision"])
        self._limit_noise_precision()
        self.predictions = self._predict_ratings()
        self.is_warm = True
        self.burn_in_epochs = min(_WARM_BURN_IN_EPOCHS, self.burn_in_epochs)

    def _limit_noise_precision(self) -> None:
        """On sparse data, the factors of a long chain would absorb Gaussian noise and overfit."""
        if not self.probit and self.noise.max_shared_precision == math.inf:
            self.noise.max_shared_precision = self.noise.shared_precision

    def train_epoch(self) -> None:
        """Draw one sample and add it to the averages.

        Raises:
            FloatingPointError: The sample is not finite.
        """
        # Just after the burn-in there are too few samples to average, so its scorer is kept.
        if self.epoch == self.burn_in_epochs > 0:
            self.burn_in_scorer = self._build_average_scorer()
            self._reset_averages()
        if self.average.sample_count >= self.burn_in_epochs // 2:
            self.burn_in_scorer = None

        users = self.user_sampler
        items = self.item_sampler
        has_item_sample = self.epoch > 0 or self.is_warm
        order = self.ratings.transpose_order
        with open_background_thread() as run_in_background:
            # One side's prior is independent of the other side's vectors, given its own.
            with run_in_background(items.sample_prior if has_item_sample else lambda: None):
                weights, targets = self._sample_targets()
                user_targets = targets - items.gather_biases(self.ratings.columns)
                users.sample_vectors(items.vectors, weights, user_targets)
            with run_in_background(users.sample_prior):
                item_targets = targets - users.gather_biases(self.ratings.rows)
                items.sample_vectors(
                    users.vectors,
                    weights.index_select(0, order),
                    item_targets.index_select(0, order),
                )
                self._update_noise(targets)
            # The conditional means have the samples' expectation, and less variance.
            self.average.add_sample(self._build_factors(users.means, items.means))
            if self.probit:
                self.second_moments.add_sample(self._compute_second_moments())
        self.epoch += 1

    def _sample_targets(self) -> tuple[Tensor, Tensor]:
        """Return each rating's tempered precision, and its value or latent score."""
        precisions = self.noise.compute_precisions()
        targets = self.ratings.values
        if self.probit:
            self.probit.update_thresholds(self.predictions, precisions)
            targets = self.probit.sample_latent_scores(self.predictions, precisions)
        return precisions * self.config.tempering, targets

    def _predict_ratings(self) -> Tensor:
        sample = _split_biases(self.user_sampler.vectors, self.item_sampler.vectors)
        return self.ratings.sampled_matmul(sample.user_vectors, sample.item_vectors)

    def _update_noise(self, targets: Tensor) -> None:
        self.predictions = self._predict_ratings()
        is_informative = self.is_warm or self.epoch >= _SHARED_NOISE_EPOCHS
        samples_scales = self.config.noise == "personal" and is_informative
        converged_precision = _CONVERGED_NOISE_RATIO * self.noise.shared_precision
        self.noise.update((targets - self.predictions).square(), samples_scales)
        if self.epoch >= _MAX_BURN_IN_EPOCHS and self.noise.shared_precision < converged_precision:
            self._limit_noise_precision()
        if not math.isfinite(self.noise.shared_precision):
            raise FloatingPointError(f"the sample is not finite in epoch {self.epoch + 1}")

    def _build_factors(self, user_vectors: Tensor, item_vectors: Tensor) -> FactorScorer:
        """Return the scorer of pairs that are not among the ratings.

        The ends of a training pair send each other a message. Those of any other pair would too, so
        the biases of these two messages are added.
        """
        users = self.user_sampler
        items = self.item_sampler
        factors = _split_biases(user_vectors, item_vectors)
        return FactorScorer(
            torch.column_stack(
                [factors.user_vectors, users.new_message_scales, items.messages[:, 0]]
            ),
            torch.column_stack(
                [factors.item_vectors, users.messages[:, 0], items.new_message_scales]
            ),
        )

    def _compute_second_moments(self) -> FactorScorer:
        """Return the squared factors, with one more column whose product is the noise variance."""
        sample = self._build_factors(self.user_sampler.vectors, self.item_sampler.vectors)
        user_variances, item_variances = (1 / scales for scales in self.noise.scales)
        user_variances = user_variances / self.noise.shared_precision
        return FactorScorer(
            torch.column_stack([sample.user_vectors.square(), user_variances]),
            torch.column_stack([sample.item_vectors.square(), item_variances]),
        )

    def build_scorer(self) -> Scorer:
        return CheckpointScorer(
            self.burn_in_scorer or self._build_average_scorer(), self._get_state()
        )

    def _build_average_scorer(self) -> Scorer:
        mean = self.average.build_scorer()
        if not self.probit:
            return self.rating_scale.wrap_scorer(mean)
        # For independent columns, the variance is the noise + sum of E[u^2] E[v^2] - E[u]^2 E[v]^2.
        user_moments, item_moments = self.second_moments.compute_moments(power=1)
        user_squared_means, item_squared_means = self.average.compute_moments(power=2)
        variance = FactorScorer(
            torch.cat([user_moments, -user_squared_means], 1),
            torch.cat([item_moments, item_squared_means], 1),
        )
        scorer = OrdinalScorer(mean, variance, self.probit.thresholds, self.probit.levels)
        return self.rating_scale.wrap_scorer(scorer)
