import json
import random

import pytest

from recbole_rgcf.errors import SettingsError
from recbole_rgcf.models.ease import EaseConfig
from recbole_rgcf.models.gnn.config import create_paper_config
from recbole_rgcf.models.registry import (
    get_explicit_config,
    list_searched_families,
    parse_model_config,
)


@pytest.mark.parametrize("family", list_searched_families(), ids=lambda family: family.family)
def test_canonical_config_is_stable_and_round_trips_through_json(family):
    rng = random.Random(1)
    for _ in range(50):
        values = {name: rng.choice(options) for name, options in family.get_search_space().items()}
        if values.get("loss") in ("softmax", "squared"):
            values["interaction"] = "dot"
        config = family().apply_overrides(values)
        assert config.to_canonical() == config
        assert parse_model_config(json.loads(json.dumps(config.to_settings()))) == config
        for neighbor in config.iterate_neighbors():
            assert neighbor != config and neighbor.model_group == config.model_group


def test_equivalent_architectures_have_one_config():
    def create_config(**architecture):
        return create_paper_config("rating", **architecture)

    gin = create_config(aggregation="gin")
    plain = create_config(aggregation="none")
    assert create_config(aggregation="none", message="hadamard") == plain
    assert create_config(aggregation="gin", component_combination="att") == gin
    assert create_config(aggregation="gin", layer_combination="sum") != gin


def test_neighbors_of_an_unlisted_number_surround_the_nearest_option():
    penalties = {neighbor.penalty for neighbor in EaseConfig(penalty=90.0).iterate_neighbors()}
    assert penalties == {30, 90, 300}


def test_config_is_explicit_only_if_every_searched_hyperparameter_is_set():
    values = {"family": "ease", "penalty": 7, "penalty_growth": 0}
    assert get_explicit_config(values) is None
    expected = EaseConfig(penalty=7.0, penalty_growth=0.0, user_damping=0.25)
    assert get_explicit_config(values | {"user_damping": 0.25}) == expected


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"aggregation": "GAT"}, "Did you mean 'gat'"),
        ({"n_layers": 1.5}, "whole number"),
        ({"n_layers": [1, 2]}, "whole number"),
        ({"embedding_size": 0}, "at least 1"),
        ({"learning_rate": float("nan")}, "must be a number"),
        ({"loss": "softmax", "interaction": "sum_mlp"}, "needs interaction=dot"),
        ({"family": "easy"}, "Did you mean 'ease'"),
    ],
)
def test_invalid_hyperparameter_is_named(values, message):
    with pytest.raises(SettingsError, match=message):
        parse_model_config(values)
