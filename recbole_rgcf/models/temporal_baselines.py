"""The baselines of an event log: what is popular lately, and what the user already bought."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from recbole_rgcf.data.interactions import Interactions
from recbole_rgcf.errors import SettingsError
from recbole_rgcf.models.base import ModelConfig, Trainer, define_hyperparameter
from recbole_rgcf.models.baselines import BaselineConfig, BiasesConfig, get_baseline_config
from recbole_rgcf.models.query import Query
from recbole_rgcf.models.scorers import ConstantScorer, Scorer
from recbole_rgcf.storage.wire import register_wire_type

HALF_LIVES = (0.003, 0.01, 0.03, 0.1, 0.3)
"""As shares of the log: at 0.01, an event counts half once 1% of all events are later."""

_TIE_BREAK_SCALE = 1e-4


@dataclass(frozen=True, kw_only=True)
class TrendingConfig(BaselineConfig):
    """A baseline: the sum of 0.5^(age / half_life) over an item's users, or its target events.

    Attributes:
        half_life: The age, as a share of the log's events, at which an event counts half.
    """

    family = "trending"
    source = "popular"
    needs_time = True

    half_life: float = define_hyperparameter(0.03, minimum=1e-6)

    def create_trainer(self, interactions: Interactions, device: str) -> Trainer[TrendingConfig]:
        return TrendingTrainer(self, interactions, device)

    def get_display_parameters(self) -> tuple[str, ...]:
        return ("half_life",)


@dataclass(frozen=True, kw_only=True)
class BuyAgainConfig(BaselineConfig):
    """A baseline: the user's own items by recency-weighted frequency, and then popular ones."""

    family = "buy_again"
    source = "history"

    def create_trainer(self, interactions: Interactions, device: str) -> Trainer[BuyAgainConfig]:
        if interactions.is_excluded is None:
            raise SettingsError("family=buy_again needs repeatable=true, or a target_event.")
        return BuyAgainTrainer(self, interactions, device)


def list_baseline_configs(interactions: Interactions) -> list[ModelConfig]:
    """Return the models that every run on `interactions` is compared with, simplest first."""
    configs = [get_baseline_config(interactions.task)]
    if interactions.task == "ranking":
        if interactions.events is not None:
            configs += [TrendingConfig(half_life=half_life) for half_life in HALF_LIVES]
        if interactions.is_excluded is not None:
            configs.append(BuyAgainConfig())
    else:
        configs.append(BiasesConfig())
    return configs


def _compute_tie_breaks(interactions: Interactions) -> np.ndarray:
    degrees = interactions.item_degrees
    return np.asarray(_TIE_BREAK_SCALE * degrees / degrees.max())


class TrendingTrainer(Trainer[TrendingConfig]):
    def build_scorer(self) -> Scorer:
        timeline = self.interactions.timeline
        is_counted = timeline.events.is_target if timeline.events.rules.target_types else None
        trend = timeline.compute_trend(self.config.half_life, is_counted)
        return ConstantScorer(self.to_tensor(trend + _compute_tie_breaks(self.interactions)))


@register_wire_type("OwnItems", tie_breaks="tie_breaks")
@dataclass(frozen=True, eq=False)
class OwnItemScorer(Scorer):
    """Each item's weight in the history, plus `tie_breaks` (items,)."""

    tie_breaks: Tensor

    def score_items(self, query: Query) -> Tensor:
        is_temporal = bool(query.profiles.history.attributes)
        history = (query.apply_view("frequency") if is_temporal else query).history.matrix
        scores = self.tie_breaks.repeat(len(query), 1)
        scores[history.rows, history.columns] += history.values
        return scores


class BuyAgainTrainer(Trainer[BuyAgainConfig]):
    def build_scorer(self) -> Scorer:
        return OwnItemScorer(self.to_tensor(_compute_tie_breaks(self.interactions)))
