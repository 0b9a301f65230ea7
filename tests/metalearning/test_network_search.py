from itertools import combinations, islice

import numpy as np

from recbole_rgcf.data.interactions import DataShape
from recbole_rgcf.metalearning.network_search import NetworkSearch, count_trial_operations
from recbole_rgcf.models.gnn.config import create_paper_config
from recbole_rgcf.models.gnn.residual_config import ResidualConfig

SHAPE = DataShape(200_000, 20_000, 10_000, "ranking")
BONUSES = {("aggregation", "sage"): 3.0, ("embedding_size", 256): 0.3, ("activation", "relu"): 1.0}


def score_configs(configs):
    return np.array([sum(BONUSES.get(each, 0) for each in vars(c).items()) for c in configs])


def create_search(start, overrides=None, is_known=lambda config, name: True):
    overrides = overrides or {}
    return NetworkSearch(
        [start.apply_overrides(overrides)], start, score_configs, is_known, SHAPE, overrides
    )


def test_small_gain_is_taken_only_if_cost_has_no_weight():
    search = create_search(ResidualConfig())
    best, cheap = (next(search.iterate_configs(weight)) for weight in (0, 10))
    assert {(config.aggregation, config.activation) for config in (best, cheap)} == {
        ("sage", "relu")
    }
    assert (best.embedding_size, cheap.embedding_size) == (256, 64)
    assert count_trial_operations(cheap, SHAPE) < count_trial_operations(best, SHAPE) / 2


def test_first_five_differ_in_three_hyperparameters():
    configs = list(islice(create_search(create_paper_config("ranking")).iterate_configs(), 5))
    for first, second in combinations(configs, 2):
        assert len(vars(first).items() - vars(second).items()) >= 3


def test_search_keeps_overrides_and_lists_a_small_space_once():
    overrides = {"aggregation": "gat", "loss": "softmax"}
    search = create_search(
        create_paper_config("ranking"),
        overrides,
        lambda config, name: name in ("aggregation", "n_layers", "interaction"),
    )
    configs = list(search.iterate_configs())
    assert sorted(config.n_layers for config in configs) == [1, 2, 3, 4]
    assert {(config.aggregation, config.interaction) for config in configs} == {("gat", "dot")}
