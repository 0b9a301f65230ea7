from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

from recbole_rgcf.errors import SettingsError, StorageError
from recbole_rgcf.metalearning import meta_training, network
from recbole_rgcf.metalearning.meta_ranker import MetaRanker
from recbole_rgcf.metalearning.meta_training import (
    MetaTask,
    MetaTrainingConfig,
    Mixup,
    TaskBatch,
    compute_episode_loss,
    compute_task_losses,
    train_meta_ranker,
)
from recbole_rgcf.models.gnn.config import create_paper_config
from recbole_rgcf.runtime import use_seed
from tests.metalearning.trials import (
    QUICK_CONFIG,
    create_density_trials,
    create_depth_trials,
    create_meta_features,
)


def compute_depth_gain(meta_ranker, meta_features):
    configs = [create_paper_config("ranking", aggregation="gcn", n_layers=n) for n in (1, 4)]
    shallow_score, deep_score = meta_ranker.score_configs(configs, meta_features)
    return deep_score - shallow_score


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"maml": False, "pairwise_weight": 0},
        {"mixup": False, "pairwise_weight": 1, "features": "graph"},
        {"products": False, "ranker_loss": "mse", "episodes": 150},
    ],
    ids=str,
)
def test_meta_ranker_learns_dependence_on_dataset(changes):
    meta_ranker = train_meta_ranker(create_density_trials(), replace(QUICK_CONFIG, **changes), 0)
    assert compute_depth_gain(meta_ranker, create_meta_features(-3.7)) > 0
    assert compute_depth_gain(meta_ranker, create_meta_features(-1.2)) < 0
    assert not meta_ranker.vocabulary.has_family("ease")


def test_meta_ranker_learns_from_static_and_temporal_groups(tmp_path):
    static = create_meta_features()
    temporal = create_meta_features(sequence_strength=0.4, has_clock=1.0)
    trials = create_depth_trials([(static, 1), (temporal | {"split": "time"}, -1)] * 2)
    train_meta_ranker(trials, QUICK_CONFIG, 0).save(tmp_path / "ranker")
    meta_ranker = MetaRanker.load("ranking", tmp_path / "ranker")
    static_gain = compute_depth_gain(meta_ranker, static)
    assert compute_depth_gain(meta_ranker, temporal) < 0 < static_gain
    zeros = {"sequence_strength": 0, "has_clock": 0}
    assert compute_depth_gain(meta_ranker, static | zeros) == static_gain


def test_without_meta_features_all_datasets_get_same_scores():
    config = replace(QUICK_CONFIG, features="none", episodes=5)
    meta_ranker = train_meta_ranker(create_density_trials(), config, 0)
    gains = {compute_depth_gain(meta_ranker, create_meta_features(d)) for d in (-4, -1)}
    assert len(gains) == 1


def test_invalid_input_is_rejected():
    with pytest.raises(SettingsError, match="pairwise_weight must be at most 1"):
        MetaTrainingConfig(pairwise_weight=2)
    with pytest.raises(StorageError, match="4 successful trials"):
        train_meta_ranker(create_density_trials()[:3], QUICK_CONFIG, 0)


def test_batched_mixup_equals_each_task_alone():
    members = [network.initialize_weights(7, 3, 9) for _ in range(3)]
    tasks = [
        MetaTask(torch.randint(1, 7, (n, 3)), torch.rand(n), torch.randn(9)) for n in (9, 5, 7)
    ]
    mixup = Mixup(torch.tensor([1, 2, 0]), torch.tensor([0.2, 0.7, 0.5]), torch.arange(3))

    def compute_loss(weights, own, partner, share, layer):
        size = min(len(own), len(partner))
        hidden = 0
        labels = 0
        for task, weight in ((own[:size], share), (partner[:size], 1 - share)):
            inputs = network.embed_records(weights, task.codes, task.meta_features)
            hidden += weight * network.apply_cross_layers(weights, inputs, 0, layer)
            labels += weight * task.labels
        return (network.apply_cross_layers(weights, hidden, layer) - labels).square().mean()

    stacked = {name: torch.stack([each[name] for each in members]) for name in members[0]}
    partners = [tasks[index] for index in mixup.partner_indices]
    config = MetaTrainingConfig(ranker_loss="mse")
    assert_close(
        compute_task_losses(stacked, TaskBatch.from_tasks(tasks), mixup, config),
        torch.stack(
            list(map(compute_loss, members, tasks, partners, mixup.shares, range(3), strict=True))
        ),
    )


def test_meta_gradient_includes_inner_loop(monkeypatch):
    monkeypatch.setattr(meta_training, "_INNER_LEARNING_RATE", 0.3)
    initial = network.initialize_weights(7, 3, 9)
    weights = {name: weight.double().requires_grad_() for name, weight in initial.items()}
    tasks = [
        MetaTask(torch.randint(1, 7, (20, 3)), torch.rand(20).double(), torch.randn(9).double())
        for _ in range(3)
    ]

    def compute_loss(last_layer):
        config = MetaTrainingConfig(pairwise_weight=0.6)
        with use_seed(0):
            return compute_episode_loss(weights | {"cross2": last_layer}, tasks, config)

    assert torch.autograd.gradcheck(compute_loss, weights["cross2"], fast_mode=True)
