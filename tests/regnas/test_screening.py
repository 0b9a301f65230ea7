import time
from dataclasses import replace

import pytest

import recbole_rgcf
from recbole_rgcf.evaluation.objective import Objective
from recbole_rgcf.models.ease import EaseConfig
from recbole_rgcf.models.gnn.config import create_paper_config
from recbole_rgcf.models.gnn.trainer import GnnTrainer
from recbole_rgcf.regnas.screening import screen_configs
from recbole_rgcf.tuning.runner import run_trial
from recbole_rgcf.tuning.trial import Job, TrialConfig
from tests.regnas.budgets import create_budget

METHODS = ["regnas", "early"]
TRIAL_CONFIG = TrialConfig(Objective.create_default("ranking"))
NETWORKS = [
    create_paper_config("ranking", aggregation="gcn", n_layers=1, epochs=10, learning_rate=rate)
    for rate in (1e-9, 0.01, 0.1)
]


@pytest.fixture
def split(splits):
    return splits["ranking"]


def test_early_screening_sorts_networks_and_keeps_other_families_at_their_indices(split):
    def compute_recall(config):
        return run_trial(Job(replace(config, stop_after=2), split, TRIAL_CONFIG)).valid["recall@20"]

    expected = sorted(NETWORKS, key=compute_recall, reverse=True)
    assert expected != NETWORKS
    configs = [NETWORKS[0], EaseConfig(), *NETWORKS[1:], create_paper_config("ranking")]
    budget = create_budget(split, TRIAL_CONFIG)
    actual = screen_configs(configs, 1, "early", split, TRIAL_CONFIG, budget)
    assert actual == [expected[0], EaseConfig(), *expected[1:]]


def test_proxy_screening_prefers_network_that_can_represent_target_and_reads_only_train(split):
    narrow = replace(NETWORKS[1], hidden_size=1)
    budget = create_budget(split, TRIAL_CONFIG)
    train_only = replace(split, valid=None, known=None, test=None, whole=None)
    configs = [NETWORKS[1], narrow, NETWORKS[2]]
    actual = screen_configs(configs, 1, "regnas", train_only, TRIAL_CONFIG, budget)
    assert actual == [*NETWORKS[1:], narrow]


def test_configs_that_exceed_memory_are_dropped(split):
    configs = [replace(NETWORKS[0], embedding_size=10**7), EaseConfig()]
    budget = create_budget(split, TRIAL_CONFIG)
    assert screen_configs(configs, 1, "early", split, TRIAL_CONFIG, budget) == [EaseConfig()]


@pytest.mark.parametrize("method", METHODS)
def test_screening_stops_at_its_share_of_budget(split, method, monkeypatch):
    budget = create_budget(split, TRIAL_CONFIG, total_seconds=1)
    monkeypatch.setattr(budget, "estimate_trial_seconds", lambda config: 0)
    monkeypatch.setattr(GnnTrainer, "train_epoch", lambda trainer: time.sleep(0.1))
    configs = [replace(network, epochs=1000) for network in NETWORKS]
    start_time = time.perf_counter()
    assert screen_configs(configs, 1, method, split, TRIAL_CONFIG, budget) == configs
    assert time.perf_counter() - start_time < 10  # without a deadline, at least 60 s


@pytest.mark.parametrize("method", METHODS)
def test_retrieve_trains_one_of_first_four_configs_in_full(frame, method):
    settings = {"space": "paper", "epochs": 3, "n_layers": 1, "n_components": 1}
    [trial] = recbole_rgcf.retrieve(frame, top=1, screen=method, use_gpu=False, **settings).trials
    assert trial.model_config.to_settings() in recbole_rgcf.suggest(frame, top=4, **settings)
    assert trial.epoch_count == 3
