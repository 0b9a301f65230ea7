import pydantic
import pytest

from recbole_rgcf.config import parse_settings
from recbole_rgcf.errors import SettingsError
from recbole_rgcf.settings_file import read_settings_file


def test_flat_keys_reach_their_sections():
    values = {"USER_ID_FIELD": 7, "top": 3, "workers": 2, "test_period": "2d", "factors": 8}
    settings = parse_settings(values | {"field_separator": r"\t", "columns": "a, b", "seed": None})
    assert (settings.data.user_field, settings.data.field_separator) == ("7", "\t")
    assert settings.data.columns == ("a", "b")
    assert (settings.search.top, settings.execution.workers, settings.seed) == (3, 2, 2020)
    assert settings.split.test_seconds == 2 * 24 * 3600
    assert settings.extra == {"factors": 8}
    with pytest.raises(pydantic.ValidationError, match="frozen"):
        settings.search.top = 4


@pytest.mark.parametrize(
    ("values", "task", "metrics", "topk", "valid_metric"),
    [
        ({}, "ranking", ("Recall", "NDCG"), (20,), "Recall@20"),
        ({"valid_metric": "MRR@5"}, "ranking", ("Recall", "NDCG", "MRR"), (20, 5), "MRR@5"),
        ({"metrics": "Hit", "topk": 3}, "ranking", ("Hit",), (3,), "Hit@3"),
        ({"metrics": ["MAE"]}, "rating", ("MAE",), (10,), "MAE"),
    ],
)
def test_metric_defaults(values, task, metrics, topk, valid_metric):
    settings = parse_settings(values)
    assert settings.task == task
    assert (settings.metrics.metrics, settings.metrics.topk) == (metrics, topk)
    assert settings.metrics.valid_metric == valid_metric


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"task": "rate"}, "task='rate'.*Did you mean 'rating'"),
        ({"top": 0, "threads": "many"}, "top=0.*threads='many'"),
        ({"time_budget": float("inf")}, "time_budget=inf.*finite"),
        ({"seed": 2**40}, "seed="),
        ({"test_period": 30}, "test_period=30.*such as 30d"),
        ({"eval_args": {"grup_by": "user"}}, "Did you mean 'group_by'"),
        ({"valid_metric": "Recall"}, "must look like Recall@20"),
        ({"task": "rating", "metrics": ["Recall"]}, "rating metric must be one of rmse, mae"),
    ],
)
def test_invalid_value_is_named(values, message):
    with pytest.raises(SettingsError, match=message):
        parse_settings(values)


def test_yaml_is_read_as_recbole_reads_it(tmp_path):
    path = tmp_path / "settings.yaml"
    path.write_bytes("\ufefflearning_rate: 1e-2\r\nrm_dup_inter: None\r\nname: 1+1".encode())
    assert read_settings_file(path) == {"learning_rate": 0.01, "rm_dup_inter": None, "name": "1+1"}


@pytest.mark.parametrize(
    ("text", "message"),
    [("- a", "'key: value' lines"), ("a: [", "not valid yaml"), ("a: !!python/name:len", "valid")],
)
def test_invalid_yaml_raises(tmp_path, text, message):
    (tmp_path / "settings.yaml").write_text(text)
    with pytest.raises(SettingsError, match=f"settings.yaml.*{message}"):
        read_settings_file(tmp_path / "settings.yaml")
