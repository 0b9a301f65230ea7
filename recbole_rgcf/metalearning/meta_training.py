"""Fit a meta-ranker to a meta-database by MAML with task mixup. A task is one group of trials."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from recbole_rgcf.config import Record
from recbole_rgcf.errors import SettingsError, StorageError, validate_choice, validate_number
from recbole_rgcf.metalearning import losses, network
from recbole_rgcf.metalearning.database import (
    get_group_meta_features,
    get_signed_scores,
    list_groups,
)
from recbole_rgcf.metalearning.meta_features import META_FEATURE_NAMES
from recbole_rgcf.metalearning.meta_ranker import MetaRanker
from recbole_rgcf.metalearning.network import Weights
from recbole_rgcf.metalearning.scaler import MetaFeatureScaler
from recbole_rgcf.metalearning.vocabulary import Vocabulary
from recbole_rgcf.ops.optimizers import Adam
from recbole_rgcf.runtime import limit_threads, use_compute_settings

_META_FEATURE_SETS = {
    "all": None,
    "none": (),
    "distribution": ("gini_user", "gini_item"),
    "graph": tuple(name for name in META_FEATURE_NAMES if not name.startswith("gini")),
}
_PAPER_PAIRWISE_WEIGHTS = {"ranking": 0.6, "rating": 0.8}
_TASKS_PER_EPISODE = 4
_SUPPORT_SIZE = 8
_QUERY_SIZE = 200
_INNER_STEP_COUNT = 2
_INNER_LEARNING_RATE = 1e-3
_AVERAGED_EPISODE_COUNT = 100
_MIN_GROUP_SIZE = 4


@dataclass(frozen=True)
class MetaTrainingConfig:
    """The settings of meta-training, by their keys. The switches give the paper's ablations.

    Attributes:
        features: The meta-features in use: "all", "none", "distribution" or "graph".
        products: Whether the config encoder reads the embeddings' dot products.
        ranker_loss: "ranking" or "mse".
        pairwise_weight: The paper's rho: 1 omits ListMLE, and 0 the pairwise loss. None takes the
            paper's value for the task.
        maml: Whether an episode adapts the weights to each task before its loss.
        mixup: Whether an episode mixes pairs of tasks.
        feature_noise: The deviation of the noise on standardized meta-features in each episode.
        episodes: The number of optimizer steps. With more, it memorizes each dataset's trials.
        meta_learning_rate: Adam's step size.
        ensemble: The number of networks, each with its own seed.
    """

    features: str = "all"
    products: bool = True
    ranker_loss: str = "ranking"
    pairwise_weight: float | None = None
    maml: bool = True
    mixup: bool = True
    feature_noise: float = 0.5
    episodes: int = 300
    meta_learning_rate: float = 3e-3
    ensemble: int = 5

    def __post_init__(self) -> None:
        validate_choice("features", self.features, _META_FEATURE_SETS)
        validate_choice("ranker_loss", self.ranker_loss, ("ranking", "mse"))
        for name in ("products", "maml", "mixup"):
            object.__setattr__(
                self, name, validate_choice(name, getattr(self, name), (True, False))
            )
        for name in ("episodes", "ensemble"):
            object.__setattr__(self, name, validate_number(name, getattr(self, name), int, 1))
        for name in ("meta_learning_rate", "feature_noise"):
            validate_number(name, getattr(self, name), float, 0)
        if validate_number("pairwise_weight", self.pairwise_weight or 0, float, 0) > 1:
            raise SettingsError(f"pairwise_weight must be at most 1, not {self.pairwise_weight}.")


@dataclass(frozen=True)
class MetaTask:
    """One group's trials.

    Attributes:
        codes: (records, slots).
        labels: (records,) signed validation scores.
        meta_features: Standardized.
    """

    codes: Tensor
    labels: Tensor
    meta_features: Tensor

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: Tensor | slice) -> Self:
        return replace(self, codes=self.codes[rows], labels=self.labels[rows])

    def augment_records(self, noise_scale: float) -> Self:
        """Shuffle the records, and add noise so that the meta-features identify no dataset."""
        noise = noise_scale * torch.randn_like(self.meta_features) * (self.meta_features != 0)
        return replace(self[torch.randperm(len(self))], meta_features=self.meta_features + noise)


@dataclass(frozen=True)
class TaskBatch:
    """Stacked `MetaTask` fields, padded to one length; `mask` is false at the padding."""

    codes: Tensor
    labels: Tensor
    meta_features: Tensor
    mask: Tensor

    @classmethod
    def from_tasks(cls, tasks: Sequence[MetaTask]) -> Self:
        codes = pad_sequence([task.codes for task in tasks], batch_first=True)
        labels = pad_sequence([task.labels for task in tasks], batch_first=True)
        meta_features = torch.stack([task.meta_features for task in tasks])
        return cls(codes, labels, meta_features, mask=codes[..., 0] > 0)


@dataclass(frozen=True)
class Mixup:
    """For each task of a batch: its partner's index, its own share, and the layer that mixes."""

    partner_indices: Tensor
    shares: Tensor
    layer_indices: Tensor

    @classmethod
    def sample_pairs(cls, task_count: int, is_enabled: bool) -> Self:
        """Unless `is_enabled`, each task is its own partner."""
        partner_indices = torch.randperm(task_count) if is_enabled else torch.arange(task_count)
        shares = torch.from_numpy(np.random.beta(0.5, 0.5, task_count))
        return cls(partner_indices, shares, torch.randint(network.CROSS_LAYER_COUNT, (task_count,)))


def train_meta_ranker(trials: pd.DataFrame, config: MetaTrainingConfig, seed: int) -> MetaRanker:
    """Fit a meta-ranker to the validation scores of `trials`; their test scores are not read.

    Args:
        trials: From `read_databases`. Groups of fewer than 4 trials are left out.
        config: The method's settings.
        seed: Of the first network; each further one takes the next.

    Raises:
        StorageError: No group is large enough.
    """
    trials = trials[np.array([bool(each.get_search_space()) for each in trials["config"]], bool)]
    groups = [group for group in list_groups(trials) if len(group) >= _MIN_GROUP_SIZE]
    if not groups:
        raise StorageError(f"No dataset has {_MIN_GROUP_SIZE} successful trials for this task.")
    task = groups[0]["task"].iloc[0]
    vocabulary = Vocabulary.from_configs(each for group in groups for each in group["config"])
    meta_features = [get_group_meta_features(group) for group in groups]
    scaler = MetaFeatureScaler.from_datasets(meta_features, _META_FEATURE_SETS[config.features])
    meta_tasks = []
    datasets: list[Record] = []
    for group, values in zip(groups, meta_features, strict=True):
        codes = torch.from_numpy(vocabulary.encode_configs(list(group["config"]))).long()
        labels = torch.from_numpy(get_signed_scores(group, "valid")).float()
        z_scores = torch.from_numpy(scaler.standardize_values(values)).float()
        meta_tasks.append(MetaTask(codes, labels, z_scores))
        datasets.append(group[["dataset", "cut", "split"]].iloc[0].to_dict() | values)
    if config.pairwise_weight is None:
        config = replace(config, pairwise_weight=_PAPER_PAIRWISE_WEIGHTS[task])
    members = []
    for index in range(config.ensemble):
        with limit_threads(1), use_compute_settings(seed + index):
            weights = network.initialize_weights(
                len(vocabulary), vocabulary.slot_count, len(scaler.names)
            )
            members.append(_train_network(weights, meta_tasks, config))
    return MetaRanker(task, vocabulary, scaler, members, config.products, datasets)


def _train_network(
    weights: Weights, tasks: Sequence[MetaTask], config: MetaTrainingConfig
) -> Weights:
    """Return the weights' moving average: groups are too small to validate an episode on."""
    averages = {name: weight.clone() for name, weight in weights.items()}
    optimizer = Adam([weight.requires_grad_() for weight in weights.values()], weight_decay=1e-5)
    for episode in range(1, config.episodes + 1):
        compute_episode_loss(weights, tasks, config).backward()
        torch.nn.utils.clip_grad_norm_(weights.values(), 1.0)
        optimizer.step(config.meta_learning_rate)
        for name, weight in weights.items():
            averages[name].lerp_(weight.detach(), 1 / min(episode, _AVERAGED_EPISODE_COUNT))
    return averages


def compute_episode_loss(
    weights: Weights, tasks: Sequence[MetaTask], config: MetaTrainingConfig
) -> Tensor:
    """Sample tasks, adapt `weights` to each one's support set, and return the mean query loss."""
    # With equal probabilities, the small tasks would be memorized.
    probabilities = torch.tensor([len(task) for task in tasks]).sqrt()
    indices = probabilities.multinomial(min(_TASKS_PER_EPISODE, len(tasks))).tolist()
    sampled = [tasks[index].augment_records(config.feature_noise) for index in indices]
    sized_tasks = [(task, config.maml * min(_SUPPORT_SIZE, len(task) // 2)) for task in sampled]
    mixup = Mixup.sample_pairs(len(sampled), config.mixup)
    names = network.list_adapted_names(weights)
    adapted = weights | {n: weights[n].expand(len(sampled), *weights[n].shape) for n in names}
    support = TaskBatch.from_tasks([task[:size] for task, size in sized_tasks])
    for _ in range(_INNER_STEP_COUNT * config.maml):
        loss = compute_task_losses(adapted, support, mixup, config).sum()
        gradients = torch.autograd.grad(loss, [adapted[n] for n in names], create_graph=True)
        for name, gradient in zip(names, gradients, strict=True):
            adapted[name] = adapted[name].add(gradient, alpha=-_INNER_LEARNING_RATE)
    query = TaskBatch.from_tasks([task[size : size + _QUERY_SIZE] for task, size in sized_tasks])
    return compute_task_losses(adapted, query, mixup, config).mean()


def compute_task_losses(
    weights: Weights, batch: TaskBatch, mixup: Mixup, config: MetaTrainingConfig
) -> Tensor:
    """Return each task's loss: pairwise on the mixed records, and ListMLE on the task's own."""
    partners = mixup.partner_indices
    mixed_mask = batch.mask & batch.mask[partners]
    meta_features = batch.meta_features[:, None].expand(-1, batch.mask.shape[1], -1)
    own, partner = network.embed_records(
        weights,
        torch.cat([batch.codes, batch.codes[partners]], 1),
        torch.cat([meta_features, meta_features[partners]], 1),
        config.products,
    ).chunk(2, 1)
    mixed = own
    shares = mixup.shares.to(own.dtype)[:, None]
    for layer in range(network.CROSS_LAYER_COUNT):
        layer_shares = shares.where(mixup.layer_indices[:, None] == layer, 1)
        mixed = torch.lerp(partner, mixed, layer_shares[..., None])
        inputs = torch.cat([own, partner, mixed], 1)
        outputs = network.apply_cross_layers(weights, inputs, layer, layer + 1)
        own, partner, mixed = outputs.chunk(3, 1)
    if config.ranker_loss == "mse":
        labels = torch.lerp(batch.labels[partners], batch.labels, shares)
        return losses.compute_masked_mean((mixed - labels).square(), mixed_mask)
    preferences = losses.compute_preferences(batch.labels)
    preferences = torch.lerp(preferences[partners], preferences, shares[..., None])
    pairwise_losses = losses.compute_pairwise_loss(mixed, preferences, mixed_mask)
    listwise_losses = losses.compute_list_mle_loss(own, batch.labels, batch.mask)
    assert config.pairwise_weight is not None
    return torch.lerp(listwise_losses, pairwise_losses, config.pairwise_weight)
