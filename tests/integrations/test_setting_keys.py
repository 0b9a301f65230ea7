"""Which keys and values the command line and the Python API accept."""

import subprocess
import sys

import pytest

from recbole_rgcf.errors import SettingsError
from recbole_rgcf.integrations.recbole.setting_keys import validate_keys


def validate_file(values, **options):
    return validate_keys(values, file_keys=values, **options)


def test_validation_does_not_import_recbole():
    code = (
        "import sys; from recbole_rgcf.integrations.recbole import baselines, setting_keys;"
        "setting_keys.validate_keys({'n_layers': 2, 'n_layer': 1}, ['BPR'], ['n_layer']);"
        "assert 'recbole' not in sys.modules"
    )
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr


def test_used_keys_are_returned_without_a_warning(caplog):
    values = {"model": "RGCF", "dataset": "x", "workers": 2, "epochs": 1, "rm_dup_inter": None}
    assert validate_file(values | {"learner": "Adam", "clip_grad_norm": None}) == values
    assert validate_keys({"steps": 3}, extra_keys=["steps"]) == {"steps": 3}
    assert not caplog.records


def test_other_models_keys_in_a_file_give_one_warning(caplog):
    unused = {
        "neg_sampling": {"uniform": 1},
        "ssl_weight": 0.02,
        "gnn_layers": 2,
        "reg_weights": [1, 2],
        "eval_batch_size": 4096,
    }
    assert validate_file({"n_layers": 2} | unused) == {"n_layers": 2}
    assert caplog.messages == [f"These settings are not used: {', '.join(unused)}."]


@pytest.mark.parametrize("is_from_file", [False, True])
@pytest.mark.parametrize(
    ("key", "expected"),
    [("time_buget", "time_budget"), ("epoch", "epochs"), ("taks", "task"), ("topK", "topk")],
)
def test_misspelling_is_an_error_with_a_suggestion(key, expected, is_from_file):
    with pytest.raises(SettingsError, match=f"Unknown setting '{key}'. Did you mean '{expected}'"):
        validate_keys({key: 1}, file_keys=[key] * is_from_file)


@pytest.mark.parametrize(("name", "key"), [("itemknn", "shrink"), ("NCF", "mlp_hidden_size")])
def test_a_baselines_key_is_accepted_only_with_that_baseline(name, key):
    assert validate_keys({key: 1}, ["Pop", name]) == {key: 1}
    with pytest.raises(SettingsError, match=f"Unknown setting '{key}'"):
        validate_keys({key: 1}, ["BPR"])


def test_one_error_lists_every_problem():
    values = {
        "eval_setting": "TO_LS,full",
        "enable_amp": True,
        "learner": "sgd",
        "clip_grad_norm": {"max_norm": 5},
        "train_neg_sample_args": {"distribution": "popularity"},
        "metrics": ["GAUC"],
        "top": 0,
        "time_buget": 3,
    }
    with pytest.raises(SettingsError) as caught:
        validate_file(values)
    message = str(caught.value)
    assert all(key in message for key in values)
    assert "eval_args: {order: TO, split: {LS: valid_and_test}, mode: full}" in message


@pytest.mark.parametrize("mode", ["uni0", "top5", {"valid": "pop10", "test": "full"}, "labeled"])
def test_unsupported_eval_mode_is_refused(mode):
    with pytest.raises(SettingsError, match="eval_args.mode.*to full"):
        validate_keys({"eval_args": {"mode": mode}})


@pytest.mark.parametrize("task_values", [{"task": "rating"}, {"metrics": ["RMSE"]}])
def test_settings_that_invalidate_rmse_are_listed(task_values):
    values = {
        "threshold": {"rating": 4},
        "normalize_all": True,
        "normalize_field": ["rating"],
        "numerical_features": ["rating"],
        "LABEL_FIELD": "label",
        "train_neg_sample_args": {"sample_num": 1},
        "eval_args": {"mode": "full"},
    }
    with pytest.raises(SettingsError) as caught:
        validate_file(values | task_values)
    assert all(key in str(caught.value) for key in values)


def test_side_tables_are_accepted_unless_a_filter_needs_them(caplog):
    values = {"load_col": {"inter": ["user_id", "item_id"], "user": ["user_id", "tier"]}}
    assert validate_file({"load_col": values["load_col"] | {"kg": ["head_id"]}}) == values
    assert "load_col.kg" in caplog.text
    for key, value in ("val_interval", {"tier": ["gold"]}), ("filter_inter_by_user_or_item", True):
        with pytest.raises(SettingsError, match=f"{key}.*only run_recbole"):
            validate_file(values | {key: value})
