import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.distributions import Normal, kl_divergence
from torch.nn import functional
from torch.testing import assert_close

from recbole_rgcf.errors import SettingsError
from recbole_rgcf.models.gnn.config import GnnConfig
from recbole_rgcf.models.gnn.normalizers import sum_log_normalizers
from recbole_rgcf.models.gnn.residual_config import ResidualConfig
from recbole_rgcf.models.registry import get_explicit_config
from tests.models.scoring import create_full_query
from tests.ops.assertions import assert_close_with_gradients

SMALL = ResidualConfig(embedding_size=8, hidden_size=4, batches=1)


def create_trainer(interactions, **values):
    return replace(SMALL, **values).create_trainer(interactions, "cpu")


def get_dense_matrix(interactions):
    return torch.tensor(interactions.matrix.toarray())


def compute_dense_scores(trainer):
    users, items = trainer.network(trainer.graph).split(trainer.components[0].node_counts)
    if trainer.config.loss == "softmax":
        return functional.normalize(users) @ functional.normalize(items).T
    return users @ items.T


@pytest.mark.parametrize("message", ["identity", "hadamard"])
@pytest.mark.parametrize("aggregation", ["none", "gcn", "gat", "sage", "gin"])
def test_layer_equals_dense_formula(splits, aggregation, message):
    train = splits["ranking"].train
    trainer = create_trainer(train, aggregation=aggregation, message=message)
    layer = trainer.components[0].layers[0]
    parameters = [each for each in layer.parameters() if each.requires_grad]
    for parameter in parameters:
        torch.nn.init.normal_(parameter)
    hidden = (0.1 * torch.randn(train.shape.node_count, 8)).requires_grad_()
    adjacency = torch.zeros(len(hidden), len(hidden))
    adjacency[: train.user_count, train.user_count :] = get_dense_matrix(train)
    adjacency += adjacency.T.clone()
    degrees = adjacency.sum(1, keepdim=True).clamp(1)
    coefficients = {
        "none": torch.eye(len(hidden)),
        "sage": adjacency / degrees,
        "gin": adjacency / degrees.sqrt(),
    }.get(aggregation, adjacency / (degrees * degrees.T).sqrt())
    if aggregation == "gat":
        logits = hidden @ layer.attention[0] + (hidden @ layer.attention[1])[:, None]
        shares = coefficients * functional.leaky_relu(logits, 0.2).exp()
        coefficients = functional.normalize(shares, 1) * coefficients.sum(1, keepdim=True)
    aggregates = coefficients @ hidden
    inputs = aggregates * hidden / 0.1 if message == "hadamard" else aggregates
    inputs = {"sage": torch.cat([inputs, hidden], 1), "gin": inputs + hidden}.get(
        aggregation, inputs
    )
    activations = (inputs @ layer.first.T / 0.1 / inputs.shape[1] ** 0.5).tanh()
    gain = 0.25 if aggregation == "gin" else 1
    expected = gain * aggregates + 0.05 / 2 * activations @ layer.second.T
    actual = layer(trainer.graph, hidden, torch.zeros(1))
    assert_close_with_gradients(actual, expected, [hidden, *parameters])


@pytest.mark.parametrize("combination", ["mean", "concat", "att"])
@pytest.mark.parametrize("aggregation", ["gcn", "gat"])
def test_untrained_network_equals_lightgcn(splits, aggregation, combination):
    train = splits["ranking"].train
    values = {"n_components": 2, "component_combination": combination, "activation": "sigmoid"}
    trainer = create_trainer(train, aggregation=aggregation, **values)
    lightgcn = GnnConfig(embedding_size=8).create_trainer(train, "cpu")
    lightgcn.network.components[0].table.data = sum(c.table for c in trainer.components) / 2
    assert_close(trainer.network(trainer.graph), lightgcn.network(lightgcn.graph))


def test_log_normalizers_equal_logsumexp_across_blocks():
    users = torch.randn(2100, 4, requires_grad=True)
    items = torch.randn(1000, 4, requires_grad=True)
    offsets = torch.randn(1000)
    weights = torch.rand(2100) / 2100
    expected = (users @ items.T + offsets).logsumexp(1) @ weights
    actual = sum_log_normalizers(users, items, offsets, weights)
    assert_close_with_gradients(actual, expected, [users, items])


def test_softmax_loss_with_all_items_is_cross_entropy_of_served_scores(splits):
    train = splits["ranking"].train
    trainer = create_trainer(train, negatives=10**9)
    targets = get_dense_matrix(train)
    priors = 0.8 * targets.sum(0).log1p()
    logits = compute_dense_scores(trainer) / SMALL.temperature + priors
    expected = (targets * (priors - logits.log_softmax(1))).sum() / targets.sum()
    actual = trainer.compute_batch_loss(trainer.batches[0])
    assert_close_with_gradients(actual, expected, [trainer.components[0].table])
    scores = trainer.build_scorer().score_items(create_full_query(train))
    assert_close(scores[1:] / SMALL.temperature, logits[1:], atol=1e-4, rtol=1e-4)


def test_sampled_normalizer_is_unbiased(splits):
    train = splits["ranking"].train
    trainer = create_trainer(train, negatives=20)
    estimates = [trainer._sample_shared_negatives()[1].exp().sum() for _ in range(1000)]
    assert np.mean(estimates) == pytest.approx(((1 + train.item_degrees) ** 0.8).sum(), rel=0.03)


def test_squared_loss_equals_sum_over_all_cells_however_pairs_are_batched(splits):
    train = splits["ranking"].train
    trainer = create_trainer(train, loss="squared", penalty=3.0)
    table = trainer.components[0].table
    targets = get_dense_matrix(train)
    errors = (1 + SMALL.confidence * targets) * (targets - compute_dense_scores(trainer)).square()
    expected = (errors[targets.any(1)].sum() + 3 * table.square().sum()) / len(train)
    parts = [train[np.arange(len(train)) % 2 == index] for index in range(2)]
    losses = [len(p) * trainer.compute_batch_loss(trainer.create_batch(p)) for p in parts]
    assert_close_with_gradients(sum(losses) / len(train), expected, [table])


def test_variational_penalty_is_kl_divergence_up_to_constant(splits):
    [component] = create_trainer(splits["rating"].train, loss="mse").components
    parameters = [component.table, component.log_stds, component.log_prior_stds]
    for parameter in parameters:
        torch.nn.init.normal_(parameter, std=0.3)
    prior_stds = component.log_prior_stds.exp().repeat_interleave(
        torch.tensor(component.node_counts), 0
    )
    divergences = kl_divergence(
        Normal(component.table, component.log_stds.exp()), Normal(0, prior_stds)
    )
    actual = component.compute_penalty() / divergences.numel()
    assert_close_with_gradients(actual, divergences.mean() + 0.5, parameters)


@pytest.mark.parametrize("seed", range(12))
def test_random_config_trains_and_is_restored_from_its_settings(splits, seed):
    rng = random.Random(seed)
    train = splits["rating" if seed % 4 == 3 else "ranking"].train
    template = ResidualConfig.list_configs(train.task)[seed % 4 % 3]
    config = replace(template.sample_variant(rng, 1.0), embedding_size=8, learning_rate=0.005)
    assert get_explicit_config(config.to_settings()) == config
    trainer = config.create_trainer(train, "cpu")
    for _ in range(2):
        trainer.train_epoch()
    assert trainer.build_scorer().score_items(create_full_query(train)).isfinite().all()


def test_learning_rate_decays_over_stop_after_if_that_exceeds_epochs(splits):
    train = splits["ranking"].train
    trainers = create_trainer(train, epochs=2, stop_after=6), create_trainer(train, epochs=6)
    for epoch in range(6):
        trainers[0].epoch = trainers[1].epoch = epoch
        assert (
            trainers[0]._get_learning_rate_factor() == trainers[1]._get_learning_rate_factor() > 0
        )


def test_tables_may_be_wider_than_catalog(splits):
    train = splits["ranking"].train
    trainer = create_trainer(train, embedding_size=2 * train.item_count, loss="squared")
    assert trainer.components[0].table.isfinite().all()


def test_loss_over_all_items_rejects_mlp_head():
    with pytest.raises(SettingsError, match="loss=squared needs interaction=dot"):
        SMALL.apply_overrides({"loss": "squared", "interaction": "sum_mlp"})
