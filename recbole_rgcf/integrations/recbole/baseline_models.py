"""RecBole's general models as model configs, so that they get our rows, masks and metrics."""

import copy
import json
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from recbole.config import Config
from recbole.data.dataset import Dataset
from recbole.data.interaction import Interaction
from recbole.data.utils import get_dataloader
from recbole.sampler import Sampler
from recbole.utils import FeatureSource, FeatureType, ModelType
from torch import Tensor

from recbole_rgcf.config import Record
from recbole_rgcf.data.interactions import DataShape, Interactions
from recbole_rgcf.errors import SettingsError
from recbole_rgcf.integrations.recbole.property_files import read_property_keys
from recbole_rgcf.models.base import (
    RECIPE_KEYS,
    CostEstimate,
    ModelConfig,
    Schedule,
    Trainer,
    count_operations,
)
from recbole_rgcf.models.gnn.config import PAPER_RECIPES
from recbole_rgcf.models.query import Query
from recbole_rgcf.models.scorers import FallbackScorer, RatingScale, Scorer
from recbole_rgcf.ops.optimizers import Adam, compute_cosine_decay
from recbole_rgcf.runtime import check_deadline

# The models that invert an items-by-items matrix, and their multiply-adds per item count cubed.
_CUBIC_COST_FACTORS = {"EASE": 1.5, "ADMMSLIM": 100.0}
_RATING_VALIDATION_INTERVAL = 5


class IsolatedConfig(Config):
    """A Config that ignores `sys.argv`, sets no environment variable and evaluates no text."""

    def __init__(self, model_name: str, settings_json: str, device: str = "cpu") -> None:
        try:
            super().__init__(model_name, "data", config_dict=json.loads(settings_json))
        except (TypeError, ValueError, AttributeError, NotImplementedError, RuntimeError) as error:
            raise SettingsError(f"A setting of {model_name} is invalid: {error}") from error
        self.final_config_dict.update(single_spec=True, local_rank=0, device=torch.device(device))

    def _load_cmd_line(self) -> dict[str, Any]:
        return {}

    def _convert_config_dict(self, config_dict: dict[str, Any]) -> dict[str, Any]:
        return config_dict

    def _init_device(self) -> None:
        pass


class IndexedDataset(Dataset):
    """A RecBole dataset of pairs whose ids are already indices."""

    def __init__(self, config: Config, interactions: Interactions) -> None:
        super().__init__(config)
        id_counts = {
            self.uid_field: interactions.user_count,
            self.iid_field: interactions.item_count,
        }
        for field, count in id_counts.items():
            self.set_field_property(field, FeatureType.TOKEN, FeatureSource.INTERACTION, 1)
            self.field2id_token[field] = np.arange(count).astype(str)
        self.inter_feat = Interaction(
            {self.uid_field: interactions.users, self.iid_field: interactions.items}
        )

    def _from_scratch(self) -> None:
        self._get_preset()
        self._get_field_from_config()
        self.user_feat = self.item_feat = None


@dataclass(frozen=True, kw_only=True)
class RecBoleModelConfig(ModelConfig):
    """One of RecBole's general models. It cannot be saved, so it is not a registered family.

    Attributes:
        model: The model's class name.
        config: The user's settings, as JSON.
    """

    family = "recbole"

    model: str = "BPR"
    config: str = "{}"

    @property
    def model_group(self) -> str:
        return self.model

    @property
    def uses_popularity_fallback(self) -> bool:
        return False

    @property
    def user_values(self) -> Record:
        """`config`, parsed."""
        return dict(json.loads(self.config))

    def apply_overrides(self, overrides: Mapping[str, object]) -> Self:
        """Return this config with `overrides` among RecBole's settings."""
        return replace(self, config=json.dumps(self.user_values | dict(overrides)))

    def create_trainer(self, interactions: Interactions, device: str) -> Trainer[ModelConfig]:
        return RankingTrainer(self, interactions, device)

    def get_schedule(self) -> Schedule:
        config = IsolatedConfig(self.model, self.config)
        if config["MODEL_TYPE"] == ModelType.TRADITIONAL:
            return Schedule()
        return Schedule(config["epochs"], config["eval_step"], config["stopping_step"] + 1)

    def estimate_cost(self, shape: DataShape) -> CostEstimate:
        cubic_factor = _CUBIC_COST_FACTORS.get(self.model, 0.0)
        matrix_bytes = bool(cubic_factor) * 24 * shape.item_count**2
        return CostEstimate(
            count_operations(
                dense=cubic_factor * shape.item_count**3, elementwise=3000 * shape.row_count
            ),
            count_operations(elementwise=2 * shape.item_count),
            megabytes=(matrix_bytes + 400 * shape.row_count) / 1e6,
        )

    def __str__(self) -> str:
        keys = read_property_keys(f"model/{self.model}") | RECIPE_KEYS
        values = (f"{key}={value}" for key, value in self.user_values.items() if key in keys)
        return " ".join([self.model, *values])


@dataclass(frozen=True, kw_only=True)
class RecBoleRatingModelConfig(RecBoleModelConfig):
    """The network of one of RecBole's models, trained on squared error."""

    family = "recbole_rating"
    tasks = ("rating",)

    @property
    def recipe(self) -> Mapping[str, Any]:
        """The paper's rating recipe, overridden by the user's settings."""
        return {**PAPER_RECIPES["rating"], **self.user_values}

    def create_trainer(self, interactions: Interactions, device: str) -> Trainer[ModelConfig]:
        return _RatingTrainer(self, interactions, device)

    def get_schedule(self) -> Schedule:
        return Schedule(self.recipe["epochs"], _RATING_VALIDATION_INTERVAL)


def _predict_pairs(model: Any, users: Tensor, items: Tensor) -> Tensor:
    if type(model).__name__ == "NeuMF":  # its `predict` ends in a sigmoid
        scores: Tensor = model(users, items)
    else:
        scores = model.predict(Interaction({model.USER_ID: users, model.ITEM_ID: items}))
    return scores


def copy_model(model: Any) -> Any:
    """Return a copy of `model` in evaluation mode, which later epochs leave unchanged."""
    # Training changes only parameters and buffers, so graphs and caches are shared.
    shared = {id(value): value for name, value in vars(model).items() if name[0] != "_"}
    return copy.deepcopy(model, shared).eval()


@dataclass(frozen=True, eq=False)
class RecBoleScorer(Scorer):
    """A RecBole model in evaluation mode. It reads no history, only its own users' indices."""

    model: Any

    def create_inputs(self, users: Tensor) -> Interaction:
        """Return the model's input for `users`."""
        return Interaction({self.model.USER_ID: users})

    @torch.no_grad()
    def score_items(self, query: Query) -> Tensor:
        model = self.model
        users = query.users
        try:
            scores: Tensor = model.full_sort_predict(self.create_inputs(users))
        except NotImplementedError:
            items = torch.arange(model.n_items, device=users.device)
            pairs = ({model.USER_ID: user.expand_as(items), model.ITEM_ID: items} for user in users)
            scores = torch.stack([model.predict(Interaction(pair)) for pair in pairs])
        return scores.reshape(len(users), -1).to(users.device, torch.float32, copy=True)

    @torch.no_grad()
    def score_pairs(self, query: Query, items: Tensor) -> Tensor:
        return _predict_pairs(self.model, query.users, items)


def _create_model(config: Config, dataset: Dataset) -> Any:
    with warnings.catch_warnings():  # the user cannot change RecBole's calls to torch
        warnings.filterwarnings("ignore", "torch.sparse.SparseTensor.* is deprecated")
        return config.model_class(config, dataset).to(config["device"])


class RankingTrainer(Trainer[RecBoleModelConfig]):
    """RecBole's model, data loader, sampler and defaults, with Adam."""

    sampler_class = Sampler

    def __init__(self, config: RecBoleModelConfig, interactions: Interactions, device: str) -> None:
        super().__init__(config, interactions, device)
        recbole_config = IsolatedConfig(config.model, config.config, device)
        recbole_config["seed"] = torch.initial_seed()  # the loader shuffles by it
        dataset = self.create_dataset(recbole_config)
        sampling = recbole_config["train_neg_sample_args"]
        sampler = None
        if sampling["distribution"] != "none":
            sampler = self.sampler_class(
                "train", dataset, sampling["distribution"], sampling["alpha"]
            )
            sampler = sampler.set_phase("train")
        loader_class = get_dataloader(recbole_config, "train")
        self.loader = loader_class(recbole_config, dataset, sampler, recbole_config["shuffle"])
        self.model = _create_model(recbole_config, dataset)
        self.optimizer = Adam(self.model.parameters(), recbole_config["weight_decay"])
        self.learning_rate = recbole_config["learning_rate"]

    def create_dataset(self, recbole_config: Config) -> Dataset:
        """Return the training rows."""
        pairs = self.interactions
        has_negatives = pairs.user_degrees < pairs.item_count - 1
        return IndexedDataset(recbole_config, pairs[has_negatives[pairs.users]])

    def create_model_scorer(self) -> Scorer:
        """Return the current model, without the fallback."""
        return RecBoleScorer(copy_model(self.model))

    def train_epoch(self) -> None:
        self.model.train()
        for batch in self.loader:
            check_deadline()
            losses = self.model.calculate_loss(batch.to(self.device))
            torch.autograd.backward(losses)  # one loss, or a tuple of losses to sum
            if any(each.grad is not None for each in self.optimizer.state):  # not a closed form
                self.optimizer.step(self.learning_rate)

    def build_scorer(self) -> Scorer:
        scorer = self.create_model_scorer()
        if self.interactions.events is None:
            return scorer
        # A temporal split tests new users, whose arbitrary scores would understate the baseline.
        is_cold = self.to_tensor(self.interactions.user_degrees == 0)
        return FallbackScorer(scorer, is_cold, self.to_tensor(self.interactions.item_weight_sums))


class _RatingTrainer(Trainer[RecBoleRatingModelConfig]):
    """Full-batch Adam with cosine decay, on standardized ratings."""

    def __init__(
        self, config: RecBoleRatingModelConfig, interactions: Interactions, device: str
    ) -> None:
        super().__init__(config, interactions, device)
        recbole_config = IsolatedConfig(config.model, config.config, device)
        self.model = _create_model(recbole_config, IndexedDataset(recbole_config, interactions))
        self.scale = RatingScale.from_ratings(interactions.labels)
        self.optimizer = Adam(self.model.parameters(), config.recipe["weight_decay"])
        self.epoch = 0

    def train_epoch(self) -> None:
        pairs = self.interactions
        recipe = self.config.recipe
        predictions = _predict_pairs(
            self.model.train(), self.to_tensor(pairs.users), self.to_tensor(pairs.items)
        )
        targets = self.to_tensor(self.scale.standardize_ratings(pairs.labels))
        (predictions - targets).square().mean().backward()
        decay = compute_cosine_decay(self.epoch, recipe["epochs"])
        self.optimizer.step(recipe["learning_rate"] * decay)
        self.epoch += 1

    def build_scorer(self) -> Scorer:
        return self.scale.wrap_scorer(RecBoleScorer(copy_model(self.model)))
