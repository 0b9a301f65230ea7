"""The baselines that any useful model must beat: popularity, the mean rating, and biases."""

from dataclasses import dataclass

import numpy as np

from recbole_rgcf.config import Task
from recbole_rgcf.data.interactions import DataShape, Interactions
from recbole_rgcf.models.base import CostEstimate, ModelConfig, Trainer, count_operations
from recbole_rgcf.models.scorers import ConstantScorer, FactorScorer, RatingScale, Scorer

_BIAS_RIDGE = 5.0
_BIAS_ITERATION_COUNT = 10


@dataclass(frozen=True, kw_only=True)
class BaselineConfig(ModelConfig):
    """A family that is fitted in a few passes over the rows."""

    def estimate_cost(self, shape: DataShape) -> CostEstimate:
        return CostEstimate(
            count_operations(elementwise=400 * shape.row_count),
            count_operations(elementwise=shape.item_count),
            megabytes=40 * shape.row_count / 1e6,
        )

    @property
    def uses_popularity_fallback(self) -> bool:
        return False


@dataclass(frozen=True, kw_only=True)
class PopularityConfig(BaselineConfig):
    """A baseline: an item's score is the sum of its pairs' weights."""

    family = "popularity"
    source = "popular"

    def create_trainer(self, interactions: Interactions, device: str) -> Trainer[PopularityConfig]:
        return PopularityTrainer(self, interactions, device)


@dataclass(frozen=True, kw_only=True)
class BiasesConfig(BaselineConfig):
    """A baseline: the mean rating plus a user's and an item's bias, by ridge regressions."""

    family = "biases"
    tasks = ("rating",)

    @property
    def iteration_count(self) -> int:
        return _BIAS_ITERATION_COUNT

    def create_trainer(self, interactions: Interactions, device: str) -> Trainer[BiasesConfig]:
        return BiasesTrainer(self, interactions, device)


@dataclass(frozen=True, kw_only=True)
class MeanConfig(BiasesConfig):
    """A baseline: the mean rating."""

    family = "mean"

    @property
    def iteration_count(self) -> int:
        return 0


def get_baseline_config(task: Task) -> ModelConfig:
    """Return the simplest model of `task`."""
    return MeanConfig() if task == "rating" else PopularityConfig()


class PopularityTrainer(Trainer[PopularityConfig]):
    def build_scorer(self) -> Scorer:
        return ConstantScorer(self.to_tensor(self.interactions.item_weight_sums))


class BiasesTrainer(Trainer[BiasesConfig]):
    def build_scorer(self) -> Scorer:
        pairs = self.interactions
        scale = RatingScale.from_ratings(pairs.labels)
        targets = scale.standardize_ratings(pairs.labels)
        user_biases: np.ndarray = np.zeros(pairs.user_count)
        item_biases: np.ndarray = np.zeros(pairs.item_count)
        for _ in range(self.config.iteration_count):
            sums = np.bincount(pairs.items, targets - user_biases[pairs.users], pairs.item_count)
            item_biases = sums / (pairs.item_degrees + _BIAS_RIDGE)
            sums = np.bincount(pairs.users, targets - item_biases[pairs.items], pairs.user_count)
            user_biases = sums / (pairs.user_degrees + _BIAS_RIDGE)
        users = self.to_tensor(user_biases).float()[:, None]
        items = self.to_tensor(item_biases).float()[:, None]
        return scale.wrap_scorer(
            FactorScorer.from_biased_factors(users[:, :0], items[:, :0], users, items)
        )
