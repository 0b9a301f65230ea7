from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

from benchmarks.pyg_reference import PygReference
from recbole_rgcf.models.gnn.config import GnnConfig, create_paper_config
from recbole_rgcf.models.gnn.network_config import PAPER_SEARCH_SPACE
from recbole_rgcf.models.gnn.paper_space import sample_paper_configs
from recbole_rgcf.models.gnn.trainer import GnnTrainer
from recbole_rgcf.models.query import UserProfiles
from recbole_rgcf.runtime import use_deadline, use_seed
from tests.synthetic import generate_interactions


def create_trainer(config, weighted=False):
    is_rating = config.task == "rating"
    interactions = generate_interactions(0, 40, 30, 0.15, rated=is_rating, weighted=weighted)
    return GnnTrainer(config, interactions, "cpu")


def query_all_users(interactions):
    profiles = UserProfiles.from_interactions(interactions)
    return profiles.create_query(torch.arange(interactions.user_count))


def sample_triples(trainer):
    """Return the same triples in every call."""
    interactions = trainer.interactions
    with use_seed(0):
        negatives = trainer.sampler.sample_items(interactions.users)
    return torch.tensor(np.stack([interactions.users, interactions.items, negatives]))


def compute_loss(trainer):
    if trainer.config.loss == "bpr":
        return trainer.compute_bpr_loss(sample_triples(trainer))
    return trainer.compute_batch_loss(trainer.create_batch(trainer.interactions))


def list_reference_configs(task):
    """Return every aggregation with every message, and a sample of the paper's space."""
    configs = [
        create_paper_config(task, aggregation=aggregation, message=message)
        for aggregation in PAPER_SEARCH_SPACE["aggregation"]
        for message in PAPER_SEARCH_SPACE["message"]
    ]
    return list(dict.fromkeys(configs + sample_paper_configs(task, 25, seed=3)))


@pytest.mark.parametrize(
    "config", list_reference_configs("ranking") + list_reference_configs("rating"), ids=str
)
def test_loss_gradients_and_scores_equal_pyg(config):
    trainer = create_trainer(config)
    interactions = trainer.interactions
    users = torch.tensor(interactions.users)
    items = torch.tensor(interactions.items)
    actual_loss = compute_loss(trainer)
    reference = PygReference(config, trainer.network, interactions)
    if config.task == "rating":
        ratings = interactions.ratings
        labels = torch.tensor((ratings - ratings.mean()) / ratings.std())
        expected_loss = reference.compute_mse_loss(users, items, labels)
    else:
        expected_loss = reference.compute_bpr_loss(sample_triples(trainer))
    assert_close(actual_loss, expected_loss, rtol=1e-3, atol=1e-5)

    parameters = [each for each in trainer.network.parameters() if each.requires_grad]
    actual_gradient, expected_gradient = (
        torch.cat([gradient.flatten() for gradient in torch.autograd.grad(loss, parameters)])
        for loss in (actual_loss, expected_loss)
    )
    assert (actual_gradient - expected_gradient).norm() <= 5e-3 * expected_gradient.norm()

    scorer = trainer.build_scorer()
    scorer = scorer.scorer if config.task == "rating" else scorer
    query = query_all_users(interactions)
    expected = reference.score_pairs(users, items).detach()
    tolerances = {"rtol": 1e-3, "atol": 1e-4 * (1 + float(expected.abs().max()))}
    assert_close(scorer.score_pairs(query[users], items), expected, **tolerances)
    assert_close(scorer.score_items(query)[users, items], expected, **tolerances)


OPTIONS = [(name, option) for name, options in PAPER_SEARCH_SPACE.items() for option in options]
OPTIONS += [("aggregation", "light"), ("n_layers", 0), ("hidden_size", 32), ("bias", True)]


@pytest.mark.parametrize("task", ["ranking", "rating"])
@pytest.mark.parametrize(("name", "option"), OPTIONS)
def test_training_reduces_loss_for_every_option(task, name, option):
    base = {"aggregation": "gcn", "activation": "relu", "n_components": 2, "learning_rate": 0.01}
    trainer = create_trainer(create_paper_config(task, **base | {name: option}))
    initial_loss = compute_loss(trainer).item()
    for _ in range(12):
        trainer.train_epoch()
    assert compute_loss(trainer).item() < 0.95 * initial_loss


@pytest.mark.parametrize("weighted", [False, True])
def test_softmax_loss_equals_cross_entropy(weighted):
    trainer = create_trainer(GnnConfig(loss="softmax", temperature=0.3), weighted)
    interactions = trainer.interactions
    logits = trainer.build_scorer().score_items(query_all_users(interactions))[:, 1:] / 0.3
    labels = torch.tensor(interactions.items - 1)
    losses = functional.cross_entropy(logits[interactions.users], labels, reduction="none")
    expected = np.average(losses, weights=interactions.weights)
    assert compute_loss(trainer).item() == pytest.approx(expected, rel=1e-5)


def test_bpr_epoch_weighs_each_triple(monkeypatch):
    trainer = create_trainer(GnnConfig(loss="bpr", n_layers=0), weighted=True)
    interactions = trainer.interactions
    trainer.network.components[0].table.data *= 10  # so that the triples' losses differ
    monkeypatch.setattr(trainer.sampler, "sample_items", np.ones_like)
    scores = trainer.build_scorer().score_items(query_all_users(interactions))
    margins = scores[interactions.users, interactions.items] - scores[interactions.users, 1]
    expected = np.average(functional.softplus(-margins), weights=interactions.weights)
    trainer.train_epoch()
    assert trainer.loss == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    "config",
    [
        GnnConfig(embedding_size=8, batches=2),
        create_paper_config(
            "ranking", aggregation="gcn", interaction="sum_mlp", activation="relu", bias=True
        ),
    ],
    ids=str,
)
def test_history_alone_approximates_the_scores_of_a_trained_user(config):
    interactions = generate_interactions(0, 150, 20, 0.3)
    trainer = GnnTrainer(replace(config, learning_rate=0.03), interactions, "cpu")
    for _ in range(20):
        trainer.train_epoch()
    rng_state = torch.get_rng_state()
    scorer = trainer.build_scorer()
    assert torch.equal(torch.get_rng_state(), rng_state)

    query = query_all_users(interactions)[1:]
    # Centering removes each user's offset and each item's popularity, which need no history.
    trained, encoded = (
        scores - scores.mean(0) - scores.mean(1, keepdim=True) + scores.mean()
        for scores in map(scorer.score_items, (query, query.to_anonymous()))
    )
    assert functional.cosine_similarity(trained.flatten(), encoded.flatten(), dim=0) > 0.7


@pytest.mark.parametrize("loss", ["bpr", "softmax", "mse"])
def test_epoch_stops_between_batches_at_the_deadline(loss):
    trainer = create_trainer(GnnConfig(loss=loss, batches=4))
    with use_deadline(-1), pytest.raises(TimeoutError):
        trainer.train_epoch()
    assert trainer.epoch == 0


def test_non_finite_loss_raises():
    trainer = create_trainer(GnnConfig())
    trainer.network.components[0].table.data.fill_(torch.nan)
    with pytest.raises(FloatingPointError, match="not finite"):
        trainer.train_epoch()
