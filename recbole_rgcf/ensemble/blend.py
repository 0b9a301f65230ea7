"""The `blend` family: members that are trained separately, and the weights that combine them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import torch

from recbole_rgcf.config import TASKS, Record, Task
from recbole_rgcf.data.interactions import DataShape, Interactions
from recbole_rgcf.ensemble.averaging import AverageScorer
from recbole_rgcf.ensemble.candidates import FeatureWeights
from recbole_rgcf.ensemble.features import CONTEXT_NAMES
from recbole_rgcf.ensemble.graph_features import list_graph_feature_names
from recbole_rgcf.ensemble.reranker import (
    STATIC_CONTEXT_NAMES,
    RerankerScorer,
    list_basic_feature_names,
)
from recbole_rgcf.ensemble.temporal_reranker import TemporalRerankerScorer
from recbole_rgcf.errors import SettingsError, validate_choice, validate_number
from recbole_rgcf.models.base import CostEstimate, ModelConfig, Trainer
from recbole_rgcf.models.registry import parse_model_config, register_family
from recbole_rgcf.models.scorers import Scorer
from recbole_rgcf.models.training import train_without_validation
from recbole_rgcf.runtime import use_seed


@register_family
@dataclass(frozen=True, kw_only=True)
class BlendConfig(ModelConfig):
    """For rating, a weighted mean of the members; for ranking, a linear reranker over them.

    A reranker has `feature_weights`, which files and users give as `weights`. The number of
    contexts tells the temporal reranker from the static one. A list of `weights` covers the static
    reranker's basic features.

    Attributes:
        members: The settings of each member, as a run's config.yaml lists them.
        weights: For rating, each member's weight. For ranking, a mapping from each reranker
            feature's name to its weight in each context.
    """

    family = "blend"
    tasks = TASKS

    members: tuple[ModelConfig, ...] = ()
    weights: tuple[float, ...] = ()
    feature_weights: tuple[tuple[str, tuple[float, ...]], ...] = field(
        default=(), metadata={"is_setting": False}
    )

    @classmethod
    def from_feature_weights(cls, members: Iterable[ModelConfig], weights: FeatureWeights) -> Self:
        """Return the config of a reranker."""
        named_weights = tuple((name, tuple(values)) for name, values in weights.items())
        return cls(members=tuple(members), feature_weights=named_weights)

    @property
    def uses_time(self) -> bool:
        return any(len(values) == len(CONTEXT_NAMES) for _, values in self.feature_weights)

    def create_trainer(self, interactions: Interactions, device: str) -> Trainer[BlendConfig]:
        return BlendTrainer(self, interactions, device)

    def estimate_cost(self, shape: DataShape) -> CostEstimate:
        costs = [
            (member.estimate_cost(shape), member.planned_epoch_count) for member in self.members
        ]
        return CostEstimate(
            sum(cost.epoch_operations * epoch_count for cost, epoch_count in costs),
            sum(cost.query_operations for cost, _ in costs),
            sum(cost.megabytes for cost, _ in costs),
        )

    def list_members(self) -> Sequence[ModelConfig]:
        return self.members

    @property
    def uses_popularity_fallback(self) -> bool:
        return False

    def validate_task(self, task: Task) -> None:
        for member in self.members:
            member.validate_task(task)
        names = [member.model_group for member in self.members]
        if self.feature_weights and names and task == "ranking":
            self._validate_feature_names(names)
            return
        reranker_count = len(list_basic_feature_names(names)) * len(STATIC_CONTEXT_NAMES)
        expected_count = len(names) if task == "rating" else reranker_count
        if not names or len(self.weights) != expected_count:
            raise SettingsError(
                f"A blend needs members, and for {len(names)} of them {expected_count} weights; "
                f"weights has {len(self.weights)}."
            )

    def _validate_feature_names(self, member_names: list[str]) -> None:
        if not self.uses_time and len(set(member_names)) < len(member_names):
            raise SettingsError(f"Named weights need distinct model groups, not {member_names}.")
        static_names = list_basic_feature_names(member_names)
        static_names += list_graph_feature_names(member_names)
        for name, _ in self.feature_weights:
            member_name, separator, _ = name.partition(": ")
            if not self.uses_time:
                validate_choice("A feature in weights", name, static_names)
            elif separator and not member_name.startswith(("own type ", "trend of ")):
                validate_choice(f"The member in the weight '{name}'", member_name, member_names)

    def apply_overrides(self, overrides: Mapping[str, object]) -> BlendConfig:
        if "members" not in overrides:
            return self
        members = overrides["members"]
        weights = overrides.get("weights", [])
        if not isinstance(members, list | tuple) or not all(isinstance(m, dict) for m in members):
            raise SettingsError(
                f"members must be a list of mappings, as in [{{family: als}}], not {members}."
            )
        configs = tuple(map(parse_model_config, members))
        if not isinstance(weights, dict):
            return BlendConfig(members=configs, weights=_parse_weights(weights))
        feature_weights = {str(name): _parse_weights(values) for name, values in weights.items()}
        lengths = {len(values) for values in feature_weights.values()}
        if not (lengths <= {len(CONTEXT_NAMES)} or lengths == {len(STATIC_CONTEXT_NAMES)}):
            raise SettingsError(
                f"Each entry of weights needs one number for each of {STATIC_CONTEXT_NAMES}, or "
                f"under a split by time one number for each of {CONTEXT_NAMES}."
            )
        return BlendConfig.from_feature_weights(configs, feature_weights)

    def to_settings(self) -> Record:
        members = [member.to_settings() for member in self.members]
        weights = {name: list(values) for name, values in self.feature_weights}
        return {"family": self.family, "members": members, "weights": weights or list(self.weights)}

    def combine_scorers(
        self, scorers: Sequence[Scorer], interactions: Interactions, device: str
    ) -> Scorer:
        """Return the blend of `scorers`, which are the members fitted to `interactions`."""
        if interactions.task == "rating":
            return AverageScorer(tuple(scorers), self.weights)
        if not (weights := dict(self.feature_weights)):
            return RerankerScorer.from_members(scorers, self.weights, interactions, device)
        if self.uses_time:
            return TemporalRerankerScorer.from_members(
                self.members, scorers, weights, interactions, device
            )
        reranker = RerankerScorer.create_with_graph_features(scorers, interactions, device)
        return reranker.apply_weights(weights, [member.model_group for member in self.members])

    def list_member_scorers(self, scorer: Scorer) -> Sequence[Scorer]:
        """The inverse of `combine_scorers`."""
        assert isinstance(scorer, AverageScorer | RerankerScorer | TemporalRerankerScorer)
        return scorer.members

    def __str__(self) -> str:
        return "blend of " + " + ".join(member.model_group for member in self.members)


def _parse_weights(values: object) -> tuple[float, ...]:
    if not isinstance(values, list | tuple):
        raise SettingsError(f"weights must be a list of numbers, not {values}.")
    return tuple(validate_number("weights", value, float, -math.inf) for value in values)


class BlendTrainer(Trainer[BlendConfig]):
    """Its one epoch trains every member to its end."""

    def __init__(self, config: BlendConfig, interactions: Interactions, device: str) -> None:
        super().__init__(config, interactions, device)
        self.scorers: list[Scorer] = []
        self._initial_scorers: Sequence[Scorer | None] = [None] * len(config.members)

    def warm_start(self, scorer: Scorer) -> None:
        self._initial_scorers = self.config.list_member_scorers(scorer)

    def train_epoch(self) -> None:
        for member, initial in zip(self.config.members, self._initial_scorers, strict=True):
            with use_seed(torch.initial_seed(), self.device):  # as in the member's own trial
                self.scorers.append(
                    train_without_validation(
                        member, self.interactions, self.device, initial_scorer=initial
                    )
                )

    def build_scorer(self) -> Scorer:
        return self.config.combine_scorers(self.scorers, self.interactions, self.device)
