"""The hyperparameters of time, which every family that reads a user's history shares."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from recbole_rgcf.data.interactions import Interactions
from recbole_rgcf.errors import SettingsError
from recbole_rgcf.models.base import ModelConfig, define_hyperparameter
from recbole_rgcf.models.history_views import RECENCY_VIEWS
from recbole_rgcf.models.query import Query
from recbole_rgcf.models.scorers import Scorer
from recbole_rgcf.ops.topk import TopItems
from recbole_rgcf.storage.wire import register_wire_type


@register_wire_type("View", scorer="scorer", view="view")
@dataclass(frozen=True, eq=False)
class ViewScorer(Scorer):
    """`scorer` on one `view` of each history, unless the query already has a view."""

    scorer: Scorer
    view: str

    def score_items(self, query: Query) -> Tensor:
        return self.scorer.score_items(query.apply_view(self.view))

    def score_pairs(self, query: Query, items: Tensor) -> Tensor:
        return self.scorer.score_pairs(query.apply_view(self.view), items)

    def find_top_items(self, query: Query, k: int) -> TopItems:
        return self.scorer.find_top_items(query.apply_view(self.view), k)


@dataclass(frozen=True, kw_only=True)
class HistoryModelConfig(ModelConfig):
    """A family that accepts weighted pairs, and can score any history."""

    history_view: str = define_hyperparameter("uniform", *RECENCY_VIEWS, is_temporal=True)
    """How a history's items are weighted by their recency."""
    fit_decay: float = define_hyperparameter(
        0.0, 0.0, 3.0, 10.0, 30.0, 100.0, 300.0, is_temporal=True
    )
    """Training weighs a pair by 1 / (1 + fit_decay * the share of the log that is later)."""

    @property
    def uses_time(self) -> bool:
        return self.needs_time or self.history_view != "uniform" or self.fit_decay > 0

    def prepare_interactions(self, interactions: Interactions) -> Interactions:
        if self.uses_time and interactions.task == "rating":
            raise SettingsError("history_view and fit_decay are for task=ranking.")
        interactions = super().prepare_interactions(interactions)
        if not self.fit_decay:
            return interactions
        decay = 1 / (1 + self.fit_decay * interactions.timeline.pair_attributes["age"])
        weights = decay if interactions.weights is None else decay * interactions.weights
        return interactions.replace_weights(np.asarray(weights / decay.mean()))

    def wrap_scorer(self, scorer: Scorer) -> Scorer:
        return ViewScorer(scorer, self.history_view) if self.uses_time else scorer
