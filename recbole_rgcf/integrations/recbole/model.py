"""The model that RecBole finds for `model: RGCF`: an adapter over any family's scorer."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import torch
from recbole.model.abstract_recommender import GeneralRecommender
from recbole.utils import InputType
from torch import Tensor

import recbole_rgcf.ensemble.blend  # noqa: F401 - registers the family and its scorers
from recbole_rgcf.config import Settings
from recbole_rgcf.data.interactions import Interactions
from recbole_rgcf.ensemble.new_item_scorer import NewItemModel
from recbole_rgcf.errors import DataError, SearchError, SettingsError
from recbole_rgcf.integrations.recbole.config_adapter import parse_config, store_model_config
from recbole_rgcf.integrations.recbole.dataset import get_id_digest, get_interactions
from recbole_rgcf.models.base import ModelConfig
from recbole_rgcf.models.baselines import get_baseline_config
from recbole_rgcf.models.gnn.network_config import NetworkConfig
from recbole_rgcf.models.gnn.trainer import GnnTrainer
from recbole_rgcf.models.query import Query, UserProfiles
from recbole_rgcf.models.registry import get_explicit_config, get_overrides
from recbole_rgcf.models.scorers import Scorer
from recbole_rgcf.models.training import create_trainer, freeze_scorer
from recbole_rgcf.ops.devices import move_to_device
from recbole_rgcf.storage.migrations import Format, get_format_version, migrate_record
from recbole_rgcf.storage.wire import Tensors, decode_value, encode_value
from recbole_rgcf.tuning.executors import Executor
lazy from recbole_rgcf.strategy import create_cost_model, iterate_single_configs

_MAX_SKIPPED_CONFIG_COUNT = 40


def _select_model_config(settings: Settings, training: Interactions, device: str) -> ModelConfig:
    """Return the first retrieved config that fits in memory."""
    cost_model = create_cost_model(training, device, Executor())
    reason = "does not exist"
    for config in islice(iterate_single_configs(settings, training), _MAX_SKIPPED_CONFIG_COUNT):
        if not (reason := cost_model.get_memory_skip_reason(config)):
            return config
    raise SearchError(f"No model fits in memory; the last one {reason}.")


class RGCF(GeneralRecommender):
    """RecBole's `model: RGCF`. It retrieves the hyperparameters that the settings leave open.

    A graph network has parameters and a loss, so any training loop can train it.

    Attributes:
        model_config: What is trained; None if `top`, `time_budget` or `screen` start a search.
        train_interactions: The training pairs.
        known_interactions: What a refit is fitted to: under a temporal split, validation rows too.
        is_refitted: Whether `scorer` was fitted to the validation rows too.
        description: The family and the hyperparameters of `scorer`, for logs.
        new_item_model: Ranks the items that have features and no events, in `predict` and
            `full_sort_predict`. The trainer fits it if there is an item table.
    """

    input_type = InputType.PAIRWISE  # not read for rating, which samples no negatives

    def __init__(self, config: Any, dataset: Any) -> None:
        """
        Args:
            config: RecBole's Config. The retrieved hyperparameters are written into it.
            dataset: The training part.
        """
        super().__init__(config, dataset)
        self.RATING = config["RATING_FIELD"]
        self.train_interactions = get_interactions(dataset)
        self.is_refitted = False
        self.model_config: ModelConfig | None = None
        self._id_digest = get_id_digest(dataset)
        is_temporal = self.train_interactions.events is not None
        self.known_interactions = dataset.split.known if is_temporal else self.train_interactions
        self._gnn_trainer: GnnTrainer | None = None
        self._scorer: Scorer | None = None
        self.new_item_model: NewItemModel | None = None
        self._catalog_scorer: Scorer | None = None
        self._profiles: dict[str, UserProfiles] = {}

        settings = parse_config(config)
        device = str(self.device)
        search = settings.search
        if not (search.top or search.time_budget or search.screen != "none"):
            self.model_config = _select_model_config(settings, self.train_interactions, device)
            self.model_config.validate_task(settings.task)
            store_model_config(config, self.model_config)
        self.reset_on_device(self.device)
        # A checkpoint's Config holds the winner of its search.
        selected = self.model_config or get_explicit_config(get_overrides(settings))
        self.description = str(selected or "a search selects the model")
        self.logger.info("RGCF: %s", self.description)

    def extra_repr(self) -> str:
        """RecBole logs the model's `repr`, which should name the family."""
        return self.description

    def reset_on_device(self, device: torch.device) -> None:
        """Replace the model with an untrained one on `device`."""
        self.device: torch.device = device
        self.set_scorer(None)
        if isinstance(self.model_config, NetworkConfig):
            self._gnn_trainer = self.model_config.create_trainer(
                self.train_interactions, str(device)
            )
            self.network = self._gnn_trainer.network

    @property
    def scorer(self) -> Scorer:
        """The current model. Before training, a family without parameters is the baseline."""
        if self._scorer is None:
            pairs = self.train_interactions
            baseline_trainer = create_trainer(
                get_baseline_config(pairs.task), pairs, str(self.device)
            )
            self._scorer = freeze_scorer(self._gnn_trainer or baseline_trainer)
        return self._scorer

    @property
    def fitted_interactions(self) -> Interactions:
        """The pairs that `scorer` was fitted to, which are the users' histories."""
        return self.known_interactions if self.is_refitted else self.train_interactions

    def set_scorer(self, scorer: Scorer | None, is_refitted: bool = False) -> None:
        """Replace `scorer`; None rebuilds it from the parameters on its next use."""
        if is_refitted != self.is_refitted:
            self._profiles = {}
        self._scorer = scorer
        self._catalog_scorer = None
        self.is_refitted = is_refitted

    def _prepare_scoring(self, interaction: Any) -> tuple[Scorer, Query]:
        """Return the scorer of all items, and the query of the users of `interaction`."""
        scorer = self.scorer
        device = str(self.device)
        if self.new_item_model:  # it runs on the CPU
            device = "cpu"
            scorer = self._catalog_scorer = (
                self._catalog_scorer
                or self.new_item_model.extend_scorer(
                    move_to_device(scorer, device), self.fitted_interactions
                )
            )
        if device not in self._profiles:
            self._profiles[device] = UserProfiles.from_interactions(
                self.fitted_interactions, device
            )
        return scorer, self._profiles[device].create_query(interaction[self.USER_ID].to(device))

    @contextmanager
    def suspend_new_items(self) -> Iterator[None]:
        """Score with `scorer` alone, as our evaluator does."""
        new_item_model, self.new_item_model = self.new_item_model, None
        try:
            yield
        finally:
            self.new_item_model = new_item_model

    def calculate_loss(self, interaction: Any) -> Tensor:
        """Return the scalar loss of a batch from RecBole's training data loader.

        Raises:
            SettingsError: The model is not a graph network.
        """
        if (trainer := self._gnn_trainer) is None:
            raise SettingsError(
                "Only a graph network has a loss. Train the others with RGCFTrainer."
            )
        self.set_scorer(None)
        self.network.train()
        users = interaction[self.USER_ID]
        items = interaction[self.ITEM_ID]
        pairs = self.train_interactions
        batch = replace(pairs[:0], users=users.cpu().numpy(), items=items.cpu().numpy())
        if pairs.ratings is not None:
            batch = replace(batch, ratings=interaction[self.RATING].cpu().numpy())
        if pairs.weights is not None:
            cells = np.array(batch.users), np.array(batch.items)
            batch = replace(batch, weights=np.asarray(pairs.matrix[cells]).ravel())
        if trainer.config.loss != "bpr":
            return trainer.compute_batch_loss(trainer.create_batch(batch))
        triples = torch.stack([users, items, interaction[self.NEG_ITEM_ID]])
        weights = None if batch.weights is None else trainer.to_tensor(batch.weights)
        return trainer.compute_bpr_loss(triples, weights)

    def predict(self, interaction: Any) -> Tensor:
        """Return the score of each (user, item) row of `interaction`."""
        scorer, query = self._prepare_scoring(interaction)
        items = interaction[self.ITEM_ID].to(query.rows.device)
        return scorer.score_pairs(query, items).to(self.device)

    def full_sort_predict(self, interaction: Any) -> Tensor:
        """Return each user's scores for all items, flattened."""
        scorer, query = self._prepare_scoring(interaction)
        return scorer.score_items(query).reshape(-1).to(self.device)

    def load_state_dict(self, *args: Any, **kwargs: Any) -> Any:
        """Load the network's parameters, and drop the scorer of the previous ones."""
        self.set_scorer(None)
        return super().load_state_dict(*args, **kwargs)

    def other_parameter(self) -> dict[str, Any]:
        """Return the scorer as plain values and tensors, for a checkpoint."""
        tensors: Tensors = {}
        return {
            "format_version": get_format_version(Format.CHECKPOINT),
            "id_digest": self._id_digest,
            "is_refitted": self.is_refitted,
            "scorer": encode_value(self.scorer, tensors),
            "new_item_model": encode_value(self.new_item_model, tensors),
            "tensors": tensors,
        }

    def load_other_parameter(self, para: dict[str, Any]) -> None:
        """Restore the scorer from what `other_parameter` returned, in any release.

        Raises:
            DataError: The data's ids differ from the checkpoint's.
            StorageError: The checkpoint is from a newer release.
        """
        # A migration modifies the scorer's description and adds tensors.
        tensors = dict(para["tensors"])
        record = para | {"scorer": deepcopy(para["scorer"])}
        version = para["format_version"]
        record = migrate_record(Format.CHECKPOINT, version, record, "The checkpoint", tensors)
        if record["id_digest"] != self._id_digest:
            raise DataError(
                "The data's ids or their order have changed since this checkpoint was written, so "
                "it would recommend the wrong items. Restore the file, or train again."
            )
        scorer = decode_value(record["scorer"], tensors)
        assert isinstance(scorer, Scorer)
        self.set_scorer(move_to_device(scorer, self.device), bool(record.get("is_refitted")))
        new_item_model = decode_value(record.get("new_item_model"), tensors)
        assert isinstance(new_item_model, NewItemModel | None)
        self.new_item_model = new_item_model
