import pytest

from recbole_rgcf.errors import SettingsError
from recbole_rgcf.metalearning.pool import ConfigPool, list_extended_configs
from recbole_rgcf.models.gnn.config import get_space_name
from recbole_rgcf.models.registry import FAMILIES
from tests.metalearning.trials import TemporalFamilyConfig


@pytest.mark.parametrize("task", ["ranking", "rating"])
def test_extended_space_is_gnn_space_and_other_families(task):
    configs = list_extended_configs(task)
    networks = list(ConfigPool.from_overrides(task, "gnn", {}))
    assert list(ConfigPool.from_overrides(task, "extended", {})) == configs + networks
    assert {get_space_name(config) for config in configs} == {"extended"}
    assert {get_space_name(config) for config in networks} == {"gnn"}


@pytest.mark.parametrize(
    ("overrides", "losses"),
    [
        ({"aggregation": "gat", "n_layers": 3}, {"softmax", "squared", "bpr"}),
        ({"temperature": 0.3}, {"softmax"}),
        ({"interaction": "sum_mlp"}, {"bpr"}),
        ({"loss": "squared"}, {"squared"}),
    ],
)
def test_dimensions_select_residual_networks_in_which_they_take_effect(overrides, losses):
    pool = list(ConfigPool.from_overrides("ranking", "extended", overrides))
    assert {(config.family, config.loss) for config in pool} == {("residual", n) for n in losses}
    assert all(config.to_settings().items() >= overrides.items() for config in pool)


def test_gnn_family_has_all_paper_architectures():
    pool = ConfigPool.from_overrides("ranking", "extended", {"family": "gnn"})
    assert len(pool.architectures) == 85_536


def test_light_aggregation_with_bpr_leaves_only_lightgcn():
    pool = ConfigPool.from_overrides("ranking", "extended", {"aggregation": "light", "loss": "bpr"})
    forms = {(c.activation, c.layer_combination, c.n_components, c.interaction) for c in pool}
    assert forms == {("identity", "mean", 1, "dot")}


def test_listed_value_narrows_pool_and_other_value_overrides():
    narrowed = ConfigPool.from_overrides("ranking", "paper", {"n_layers": 2})
    overridden = ConfigPool.from_overrides("ranking", "paper", {"n_layers": 7})
    assert (len(narrowed), narrowed[0].n_layers) == (85_536 / 4, 2)
    assert (len(overridden), overridden[0].n_layers) == (85_536, 7)


def test_strict_pool_omits_families_without_recipe_key():
    for is_strict in (False, True):
        pool = ConfigPool.from_overrides("ranking", "extended", {"epochs": 3}, is_strict)
        assert any(config.family == "ease" for config in pool.listed_configs) != is_strict


def test_temporal_family_needs_temporal_split(monkeypatch):
    monkeypatch.setitem(FAMILIES, "temporal_walk", TemporalFamilyConfig)
    for is_temporal in (False, True):
        pool = ConfigPool.from_overrides("ranking", "extended", {}, is_temporal=is_temporal)
        assert (TemporalFamilyConfig() in pool.listed_configs) == is_temporal
    with pytest.raises(SettingsError, match="needs split=time"):
        ConfigPool.from_overrides("ranking", "extended", {"family": "temporal_walk"})


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"aggregation": "GAT"}, "Did you mean 'gat'"),
        ({"n_layers": 1.5}, "whole number"),
        ({"learning_rate": float("nan")}, "must be a number"),
        ({"loss": "mse"}, "does not support task=ranking"),
        ({"family": "ease", "n_layers": 2}, "family=ease, n_layers=2"),
    ],
)
def test_invalid_overrides_name_cause(overrides, message):
    with pytest.raises(SettingsError, match=message):
        ConfigPool.from_overrides("ranking", "extended", overrides)
