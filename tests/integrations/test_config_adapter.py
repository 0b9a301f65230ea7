"""The defaults and checks that `Config("RGCF")` gets, and its translation to our settings."""

from dataclasses import replace

import pytest
from recbole.config import Config

from recbole_rgcf.config import PROPERTIES_DIRECTORY, TASKS, parse_settings
from recbole_rgcf.errors import SettingsError
from recbole_rgcf.integrations.recbole.config_adapter import create_split_plan, parse_config
from recbole_rgcf.settings_file import read_settings_file


def describe_split(settings):
    return replace(create_split_plan(settings), is_default=False)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"normalize_all": True}, "normalize_all"),
        ({"eval_args": {"mode": "uni10"}}, "labeled"),
        ({"metrics": ["AUC"]}, "rating metric"),
        ({"task": "ranking", "metrics": ["RMSE"]}, "ranking metric"),
        ({"learner": "sgd"}, "learner=sgd"),
        ({"enable_amp": True}, "enable_amp"),
        ({"eval_setting": "TO_LS,full"}, "eval_args"),
        ({"eval_args": {"ordre": "TO"}}, "Did you mean 'order'"),
    ],
    ids=str,
)
def test_settings_that_cannot_take_effect_are_refused(settings, cause):
    with pytest.raises(SettingsError, match=cause):
        Config("RGCF", "ml-100k", config_dict={"task": "rating"} | settings)


def test_valid_metric_follows_metrics_and_topk():
    assert Config("RGCF", "x", config_dict={"topk": [7]})["valid_metric"] == "Recall@7"
    config = Config("RGCF", "x", config_dict={"valid_metric": "MRR@5"})
    assert (config["metrics"][-1], config["topk"]) == ("MRR", [20, 5])


@pytest.mark.parametrize("task", TASKS)
def test_property_files_state_the_typed_defaults(task):
    values = read_settings_file(PROPERTIES_DIRECTORY / "RGCF.yaml")
    values |= read_settings_file(PROPERTIES_DIRECTORY / f"{task}.yaml")
    stated = parse_settings(values | {"task": task})
    expected = parse_settings({"task": task})
    assert stated.metrics.model_dump() == expected.metrics.model_dump()
    assert stated.search.model_dump() == expected.search.model_dump()
    assert describe_split(stated) == describe_split(expected)


@pytest.mark.parametrize(
    "values",
    [
        *({"split": method} for method in ("user", "global", "time", "last")),
        {"task": "rating"},
        {"test_period": "3d"},
        {"eval_args": {"order": "TO"}},
        {"eval_args": {"split": {"TS": [8, 1, 1]}}},
    ],
    ids=str,
)
def test_completed_eval_args_describe_the_same_split(values):
    settings = parse_config(Config("RGCF", "x", config_dict=dict(values)))
    assert describe_split(settings) == describe_split(parse_settings(values))


def test_settings_hold_the_users_values_and_not_recboles_defaults():
    config = Config("RGCF", "x", config_dict={"n_layers": 1, "gpu_id": (0, 1)})
    config["weight_decay"] = 0.5
    settings = parse_config(config)
    assert settings.extra == {"n_layers": 1, "weight_decay": 0.5}
    assert settings.search.stopping_step is None
    assert str(settings.data.data_path) == "dataset"
