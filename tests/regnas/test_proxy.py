import math
from dataclasses import replace

import numpy as np
import pytest

from recbole_rgcf.evaluation.objective import Objective
from recbole_rgcf.models.gnn.config import create_paper_config
from recbole_rgcf.models.gnn.residual_config import ResidualConfig
from recbole_rgcf.models.training import train_without_validation
from recbole_rgcf.regnas.pairs import PairSample
from recbole_rgcf.regnas.proxy import compute_proxy_losses
from recbole_rgcf.regnas.targets import (
    compute_default_target,
    compute_generator_target,
    create_random_target,
)
from recbole_rgcf.runtime import use_compute_settings, use_deadline
from recbole_rgcf.tuning.trial import TrialConfig


def create_network(task):
    return create_paper_config(
        task, aggregation="gcn", n_layers=1, interaction="sum_mlp", epochs=20
    )


@pytest.mark.parametrize("task", ["ranking", "rating"])
def test_generator_target_is_learnable_and_random_target_is_not(splits, task):
    network = create_network(task)
    pairs = PairSample.from_interactions(splits[task].train, seed=2020)
    target = compute_generator_target(network, pairs, TrialConfig(Objective.create_default(task)))
    assert compute_proxy_losses(network, pairs, target, seed=2020, step_count=40)[40] < 0.7
    assert compute_proxy_losses(network, pairs, create_random_target(pairs, 0), 2020)[16] > 0.8


@pytest.fixture
def pairs(splits):
    return PairSample.from_interactions(splits["ranking"].train, seed=0)


def test_holdout_targets_do_not_affect_training(pairs):
    target = create_random_target(pairs, 0)
    shifted = [target._replace(pair_values=target.pair_values.clone()) for _ in range(3)]
    for offset, each in zip((-1, 0, 1), shifted, strict=True):
        each.pair_values[: pairs.holdout_count] += offset
    below, middle, above = (
        compute_proxy_losses(create_network("ranking"), pairs, each, 0, 4)[4] for each in shifted
    )
    # For equal predictions p, the mean of (p - t - 1)^2 + (p - t + 1)^2 - 2 (p - t)^2 is 2.
    assert below + above - 2 * middle == pytest.approx(2, abs=1e-4)


def test_diverged_network_has_infinite_loss(pairs):
    target = create_random_target(pairs, 0)
    target.pair_values[-1] = math.nan
    losses = compute_proxy_losses(create_network("ranking"), pairs, target, 0, step_count=4)
    assert losses == {2: math.inf, 4: math.inf}


def test_proxy_stops_at_deadline(pairs):
    with use_deadline(0), pytest.raises(TimeoutError):
        compute_proxy_losses(create_network("ranking"), pairs, create_random_target(pairs, 0), 0)


def test_residual_networks_loss_follows_numpys_correlation_after_an_eighth_of_the_epochs(pairs):
    config = ResidualConfig(embedding_size=8, epochs=16)
    target = compute_default_target(pairs, TrialConfig(Objective.create_default("ranking")))
    with use_compute_settings(0):
        scorer = train_without_validation(replace(config, epochs=2), pairs.graph_rows)
    rows = zip(scorer.score_items(pairs.query), target.item_scores, strict=True)
    expected = 1 - np.mean([np.corrcoef(*each)[0, 1] for each in rows])
    assert expected < 0.5
    assert compute_proxy_losses(config, pairs, target, 0) == {0: pytest.approx(expected, abs=1e-5)}
    assert compute_proxy_losses(config, pairs, create_random_target(pairs, 0), 0)[0] > 0.9
    diverging = replace(config, learning_rate=1e38)
    assert compute_proxy_losses(diverging, pairs, target, 0) == {0: math.inf}
