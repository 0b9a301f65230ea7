"""RecBole's sequential models as model configs. They train on every prefix of each history."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from recbole.config import Config
from recbole.data.dataset import Dataset
from recbole.data.interaction import Interaction
from recbole.sampler import RepeatableSampler
from recbole.utils import FeatureSource, FeatureType
from torch import Tensor

from recbole_rgcf.data.events import EventLog
from recbole_rgcf.data.interactions import DataShape, Interactions
from recbole_rgcf.integrations.recbole.baseline_models import (
    IndexedDataset,
    RankingTrainer,
    RecBoleModelConfig,
    RecBoleScorer,
    copy_model,
)
from recbole_rgcf.integrations.recbole.property_files import read_model_defaults
from recbole_rgcf.models.base import CostEstimate, ModelConfig, Trainer
from recbole_rgcf.models.query import Query
from recbole_rgcf.models.scorers import Scorer

_SCORING_BATCH_SIZE = 512  # attention holds several tensors of length squared for each user
_BYTES_PER_PREFIX = 1000  # 50 int64 items, and a temporary of their indices


@dataclass(frozen=True, kw_only=True)
class RecBoleSequentialModelConfig(RecBoleModelConfig):
    """One of RecBole's sequential models that read only ids."""

    family = "recbole_sequential"
    needs_time = True

    def to_canonical(self) -> Self:
        """RecBole refuses its own default of negative sampling for a cross-entropy loss."""
        values = read_model_defaults(self.model) | self.user_values
        if values.get("loss_type") == "CE":
            return self.apply_overrides({"train_neg_sample_args": None})
        return self

    def create_trainer(self, interactions: Interactions, device: str) -> Trainer[ModelConfig]:
        return _SequentialTrainer(self, interactions, device)

    def estimate_cost(self, shape: DataShape) -> CostEstimate:
        cost = super().estimate_cost(shape)
        return replace(cost, megabytes=cost.megabytes + _BYTES_PER_PREFIX * shape.row_count / 1e6)


@dataclass(frozen=True, eq=False)
class _Sequences:
    """Every user's events, oldest first, with repeats.

    Attributes:
        users: The user of each event, ascending.
        items: The item of each event.
        offsets: (users + 1,); user u has the events from `offsets[u]` up to `offsets[u + 1]`.
        max_length: A model reads at most this many of the latest events.
    """

    users: np.ndarray
    items: np.ndarray
    offsets: np.ndarray
    max_length: int

    @classmethod
    def from_events(cls, events: EventLog, max_length: int) -> Self:
        order = np.argsort(events.users, kind="stable")
        users = events.users[order]
        offsets = np.searchsorted(users, np.arange(events.user_count + 1))
        return cls(users, events.items[order], offsets, max_length)

    def gather_prefixes(self, users: np.ndarray, ends: np.ndarray) -> tuple[Tensor, Tensor]:
        """Return the items of `users` before the events `ends`, padded with 0, and their counts."""
        starts = np.maximum(self.offsets[users], ends - self.max_length)
        indices = starts[:, None] + np.arange(self.max_length)
        items = self.items.take(indices, mode="clip")
        items[indices >= ends[:, None]] = 0
        return torch.from_numpy(items), torch.from_numpy(ends - starts)


@dataclass(frozen=True, eq=False)
class _SequentialScorer(RecBoleScorer):
    """Scores the item that follows each user's `sequences`."""

    sequences: _Sequences

    def create_inputs(self, users: Tensor) -> Interaction:
        model = self.model
        indices = users.cpu().numpy()
        items, lengths = self.sequences.gather_prefixes(
            indices, self.sequences.offsets[indices + 1]
        )
        # The fallback replaces the scores of an empty sequence, which must not index position -1.
        items[lengths == 0, 0] = 1
        columns = {model.ITEM_SEQ: items, model.ITEM_SEQ_LEN: lengths.clamp(1)}
        return Interaction(columns | {model.USER_ID: users}).to(users.device)

    def score_items(self, query: Query) -> Tensor:
        starts = range(0, len(query), _SCORING_BATCH_SIZE)
        batches = (query[start : start + _SCORING_BATCH_SIZE] for start in starts)
        return torch.cat([RecBoleScorer.score_items(self, batch) for batch in batches])

    def score_pairs(self, query: Query, items: Tensor) -> Tensor:
        return Scorer.score_pairs(self, query, items)


class _SequentialTrainer(RankingTrainer):
    sampler_class: Any = RepeatableSampler

    def create_dataset(self, recbole_config: Config) -> Dataset:
        """Return the rows of RecBole's augmentation: each event but a user's first is a target."""
        pairs = self.interactions
        assert pairs.events is not None
        max_length = recbole_config["MAX_ITEM_LIST_LENGTH"]
        self.sequences = sequences = _Sequences.from_events(pairs.events, max_length)
        targets = np.flatnonzero(np.diff(sequences.users) == 0) + 1
        users = sequences.users[targets]
        dataset = IndexedDataset(
            recbole_config,
            Interactions(users, sequences.items[targets], pairs.user_count, pairs.item_count),
        )
        list_field = dataset.iid_field + recbole_config["LIST_SUFFIX"]
        length_field = recbole_config["ITEM_LIST_LENGTH_FIELD"]
        dataset.set_field_property(
            list_field, FeatureType.TOKEN_SEQ, FeatureSource.INTERACTION, max_length
        )
        items, lengths = sequences.gather_prefixes(users, targets)
        dataset.inter_feat.update(Interaction({list_field: items, length_field: lengths}))
        return dataset

    def create_model_scorer(self) -> Scorer:
        return _SequentialScorer(copy_model(self.model), self.sequences)
