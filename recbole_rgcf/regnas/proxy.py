"""The proxy evaluator: a network regresses a target for a few steps, and its holdout loss ranks it.

With T the target and P_k the network's k-th prediction of it, the training loss is the mean of
(P_k - T)^2 over k and the pairs that are not held out. The ReG-NAS paper sums over k, which would
penalize depth. docs/method.md lists the other departures.
"""

import math
from contextlib import ExitStack

import torch
from torch import Tensor, nn

from recbole_rgcf.config import Task
from recbole_rgcf.models.gnn.network_config import NetworkConfig
from recbole_rgcf.models.gnn.trainer import GnnTrainer
from recbole_rgcf.models.training import train_without_validation
from recbole_rgcf.ops.dense import Linear
from recbole_rgcf.ops.optimizers import Adam, compute_cosine_decay
from recbole_rgcf.ops.sparse import propagate_messages
from recbole_rgcf.regnas.pairs import PairSample, compute_head_inputs
from recbole_rgcf.regnas.targets import Target, standardize_rows
from recbole_rgcf.runtime import check_deadline, use_compute_settings

_STEP_COUNT = 16
_EPOCH_SHARE = 1 / 8
_EVALUATION_INTERVAL = 2
_LEARNING_RATE = 0.01


def _compute_readout_inputs(trainer: GnnTrainer, pairs: PairSample) -> list[Tensor]:
    """Return the pairs' head inputs from each layer's mean over components, then the output's."""
    component_states: list[list[Tensor]] = []
    with ExitStack() as hooks:
        for component in trainer.network.components:
            hook = component.register_forward_hook(
                lambda _module, _inputs, states: component_states.append(states)
            )
            hooks.callback(hook.remove)
        output_vectors = pairs.embed_nodes(trainer)
    _, *layer_states = zip(*component_states, strict=True)
    layer_vectors = [
        propagate_messages(pairs.selector, torch.stack(states).mean(0)) for states in layer_states
    ]
    return [compute_head_inputs(trainer.config, each) for each in (*layer_vectors, output_vectors)]


def _create_readouts(trainer: GnnTrainer, pairs: PairSample, target_width: int) -> nn.ModuleList:
    """Return a linear map for each readout input; a rating network uses its own head instead."""
    if trainer.config.task == "rating":
        return nn.ModuleList()
    with torch.no_grad():
        widths = [inputs.shape[1] for inputs in _compute_readout_inputs(trainer, pairs)]
    return nn.ModuleList(Linear(width, target_width) for width in widths).to(trainer.device)


def _predict_target(trainer: GnnTrainer, readouts: nn.ModuleList, pairs: PairSample) -> Tensor:
    """Return (predictions, pairs, target width)."""
    if trainer.config.task == "rating":
        return pairs.predict_ratings(trainer)[None]
    inputs = _compute_readout_inputs(trainer, pairs)
    return torch.stack([readout(each) for readout, each in zip(readouts, inputs, strict=True)])


def _compute_holdout_loss(predictions: Tensor, target: Tensor, task: Task) -> float:
    if task == "ranking":
        loss = (predictions - target).square().mean()
    else:  # 1 - Pearson correlation, since the real recipe has enough steps to correct the scale
        centered = [values.flatten() - values.mean() for values in (predictions, target)]
        loss = 1 - torch.cosine_similarity(centered[0], centered[1], dim=0)
    return loss.nan_to_num(torch.inf).item()


def _compute_score_loss(config: NetworkConfig, pairs: PairSample, target: Target) -> float:
    """Return 1 - the mean correlation of a user's scores with the target's, after a short fit."""
    shortened = config.shorten_training(max(1, round(_EPOCH_SHARE * config.epochs)))
    try:
        scorer = train_without_validation(shortened, pairs.graph_rows, str(pairs.device))
    except FloatingPointError:
        return math.inf
    products = standardize_rows(scorer.score_items(pairs.query)) * target.item_scores
    return (1 - products.sum(1).mean()).nan_to_num(torch.inf).item()


def compute_proxy_losses(
    config: NetworkConfig,
    pairs: PairSample,
    target: Target,
    seed: int,
    step_count: int = _STEP_COUNT,
) -> dict[int, float]:
    """Train a new network of `config` to predict `target`, on the device of `pairs`.

    Args:
        config: The network to evaluate.
        pairs: The samples and the graph.
        target: From `regnas.targets`.
        seed: Of the network's initialization.
        step_count: The number of full-batch Adam steps.

    Returns:
        The holdout loss after every second step, by the step's number. Lower is better, and a
        diverged network's is infinite. A regression cannot tell recipes apart, so a network with
        spectral tables takes no such step: it trains under its own recipe for an eighth of its
        epochs, and its scores are compared with the target's.
    """
    device = str(pairs.device)
    holdout_count = pairs.holdout_count
    values = target.pair_values
    losses = {}
    with use_compute_settings(seed, device):
        if config.has_spectral_tables:
            return {0: _compute_score_loss(config, pairs, target)}
        trainer = config.create_trainer(pairs.graph_rows, device)
        readouts = _create_readouts(trainer, pairs, values.shape[1])
        optimizer = Adam([*trainer.network.parameters(), *readouts.parameters()])
        for step in range(step_count + 1):
            check_deadline()
            predictions = _predict_target(trainer, readouts, pairs)
            if step and step % _EVALUATION_INTERVAL == 0:
                losses[step] = _compute_holdout_loss(
                    predictions[:, :holdout_count], values[:holdout_count], config.task
                )
            if step < step_count:
                (predictions - values)[:, holdout_count:].square().mean().backward()
                optimizer.step(_LEARNING_RATE * compute_cosine_decay(step, step_count))
    return losses
