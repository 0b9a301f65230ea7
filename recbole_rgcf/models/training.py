"""Steps that are the same for every family: create a trainer, train it, and freeze its scorer."""

import math
import time

import torch

from recbole_rgcf.data.interactions import Interactions
from recbole_rgcf.models.base import ModelConfig, Trainer
from recbole_rgcf.models.scorers import FallbackScorer, Scorer
from recbole_rgcf.runtime import check_deadline, read_clock


def create_trainer(
    config: ModelConfig, interactions: Interactions, device: str = "cpu"
) -> Trainer[ModelConfig]:
    """Return the trainer of `config`.

    Raises:
        SettingsError: `config` does not support the task or the split of `interactions`.
    """
    config.validate_task(interactions.task)
    return config.create_trainer(config.prepare_interactions(interactions), device)


@torch.no_grad()
def freeze_scorer(trainer: Trainer[ModelConfig]) -> Scorer:
    """Return the trainer's current scorer, with the popularity fallback where it applies."""
    scorer = trainer.config.wrap_scorer(trainer.build_scorer())
    interactions = trainer.interactions
    if interactions.task == "rating" or not trainer.config.uses_popularity_fallback:
        return scorer
    is_cold = trainer.to_tensor(interactions.user_degrees == 0)
    return FallbackScorer(scorer, is_cold, trainer.to_tensor(interactions.item_weight_sums))


def train_without_validation(
    config: ModelConfig,
    interactions: Interactions,
    device: str = "cpu",
    timeout_seconds: float = math.inf,
    initial_scorer: Scorer | None = None,
) -> Scorer:
    """Train for the planned epochs, or until an epoch ends after `timeout_seconds`.

    `initial_scorer` is `config` fitted to a subset of `interactions`. A family that can continue
    from it trains for its `refit_epoch_share` of the epochs; an anytime one, while time remains.
    """
    end_time = time.perf_counter() + timeout_seconds
    trainer = create_trainer(config, interactions, device)
    epoch_count = config.planned_epoch_count
    if initial_scorer:
        trainer.warm_start(initial_scorer)
    if initial_scorer and not config.is_anytime:
        epoch_count = math.ceil(config.refit_epoch_share * epoch_count)
    for _ in range(epoch_count):
        check_deadline()
        trainer.train_epoch()
        if read_clock(device) > end_time:
            break
    return freeze_scorer(trainer)
