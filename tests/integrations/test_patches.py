"""RecBole's own models and tools on the current libraries."""

import itertools
import pickle
import sys
import warnings
from importlib import import_module
from pathlib import Path
from tempfile import mkdtemp
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from recbole.config import Config
from recbole.data import create_dataset, data_preparation
from recbole.evaluator.metrics import AUC, MAE, RMSE
from recbole.quick_start import load_data_and_model, objective_function, run_recbole
from recbole.trainer import HyperTuning
from recbole.utils import get_model
from sklearn.metrics import mean_absolute_error, roc_auc_score, root_mean_squared_error

from tests.synthetic import write_recbole_dataset


@pytest.fixture
def settings(recbole_settings):
    return recbole_settings | {"epochs": 1, "eval_batch_size": 10**6}


def create_model(name, settings):
    config = Config(name, config_dict=dict(settings))
    train_data, _, _ = data_preparation(config, create_dataset(config))
    return get_model(name)(config, train_data._dataset), train_data._dataset


def train_checkpoint(name, settings):
    directory = mkdtemp(dir=Path.cwd())
    run_recbole(name, config_dict=settings | {"checkpoint_dir": directory})
    (path,) = Path(directory).glob("*.pth")
    return str(path)


def write_atomic_file(suffix, header, rows):
    lines = ["\t".join(map(str, row)) + "\n" for row in [header.split(), *rows]]
    Path(f"dataset/toy/toy.{suffix}").write_text("".join(lines))


@pytest.mark.parametrize("name", ["BPR", "LightGCN", "NGCF", "NeuMF", "DGCF", "EASE", "NCEPLRec"])
def test_models_train_and_reload(settings, name):
    result = run_recbole(name, config_dict=settings | {"rank": 8})
    assert 0 < result["test_result"]["recall@10"] <= 1
    (path,) = Path("saved").glob("*.pth")
    assert type(load_data_and_model(model_file=path)[1]).__name__ == name


def test_torch_load_stays_restricted_elsewhere(settings):
    torch.save(Config("BPR", config_dict=settings), "config.pth")
    with pytest.raises(pickle.UnpicklingError):
        torch.load("config.pth")


@pytest.mark.parametrize(
    ("source", "target", "path_key", "overrides", "parameter"),
    [
        ("FISM", "NAIS", "pretrain_path", {}, "item_src_embedding.weight"),
        (
            "BPR",
            "ConvNCF",
            "pre_model_path",
            {"train_method": "after_pretrain"},
            "user_embedding.weight",
        ),
    ],
)
def test_pretrained_checkpoint_loads(settings, source, target, path_key, overrides, parameter):
    path = train_checkpoint(source, settings)
    model, _ = create_model(target, settings | overrides | {path_key: path})
    expected = torch.load(path, weights_only=False)["state_dict"][parameter]
    assert torch.equal(model.state_dict()[parameter], expected)


def test_neumf_loads_both_pretrained_checkpoints(settings):
    paths = {
        "mf_pretrain_path": train_checkpoint("NeuMF", settings | {"mlp_train": False}),
        "mlp_pretrain_path": train_checkpoint("NeuMF", settings | {"mf_train": False}),
    }
    model, _ = create_model("NeuMF", settings | paths | {"use_pretrain": True})
    for part in ("mf", "mlp"):
        state = torch.load(paths[f"{part}_pretrain_path"], weights_only=False)["state_dict"]
        parameter = f"user_{part}_embedding.weight"
        assert torch.equal(model.state_dict()[parameter], state[parameter])


def test_every_module_that_loads_checkpoints_is_patched():
    root = Path(sys.modules["recbole"].__file__).parents[1]
    paths = [
        path for path in root.glob("recbole/model/*/*.py") if b"torch.load(" in path.read_bytes()
    ]
    assert len(paths) >= 6
    torch.save(SimpleNamespace(value=1), "object.pth")
    for path in paths:
        module = import_module(".".join(path.relative_to(root).with_suffix("").parts))
        assert module.torch.load("object.pth").value == 1


@pytest.fixture
def knowledge_settings(settings):
    items = range(120)
    write_atomic_file("link", "item_id:token entity_id:token", [(f"i{i}", f"e{i}") for i in items])
    write_atomic_file(
        "kg",
        "head_id:token relation_id:token tail_id:token",
        [(f"e{i}", f"r{step}", f"e{(i + step) % 120}") for i in items for step in (1, 2, 3)],
    )
    vectors = np.random.default_rng(0).normal(size=(120, 64))
    rows = [(f"e{i}", " ".join(map(str, vectors[i]))) for i in items]
    write_atomic_file("ent", "ent_id:token ent_emb:float_seq", rows)
    return settings


@pytest.mark.parametrize("name", ["NGCF", "GRU4RecKG"])
def test_dropout_applies_only_in_training(knowledge_settings, name):
    overrides = {}
    if name == "GRU4RecKG":
        overrides = {
            "train_neg_sample_args": None,
            "eval_args": {"order": "TO"},
            "additional_feat_suffix": ["ent"],
            "alias_of_entity_id": ["ent_id"],
            "preload_weight": {"ent_id": "ent_emb"},
            "load_col": {
                "inter": ["user_id", "item_id", "timestamp"],
                "kg": ["head_id", "relation_id", "tail_id"],
                "link": ["item_id", "entity_id"],
                "ent": ["ent_id", "ent_emb"],
            },
        }
    model, dataset = create_model(name, knowledge_settings | overrides)
    batch = dataset[:50]
    assert not torch.equal(model.train().predict(batch), model.predict(batch))
    assert torch.equal(model.eval().predict(batch), model.predict(batch))


@pytest.mark.parametrize("name", ["KGIN", "MCCLK"])
def test_edge_dropout_applies_only_in_training(knowledge_settings, name):
    # A whole forward pass needs torch_scatter, which is not a dependency.
    layer = create_model(name, knowledge_settings)[0].gcn
    graph = layer.edge_index, layer.edge_type
    assert len(layer.train().edge_sampling(*graph, 0.5)[1]) == len(layer.edge_type) // 2
    assert all(map(torch.equal, layer.eval().edge_sampling(*graph, 0.5), graph, strict=True))


@pytest.mark.parametrize("algo", ["exhaustive", "random", "bayes"])
def test_hyper_tuning_runs_with_each_algorithm(algo):
    def evaluate_parameters(parameters, _):
        score = parameters["width"] * parameters["depth"]
        result = {"recall": score}
        return {
            "model": "BPR",
            "best_valid_score": score,
            "valid_score_bigger": True,
            "best_valid_result": result,
            "test_result": result,
        }

    choices = {"width": [1, 2, 3], "depth": [1, 5]}
    # TPE samples its first 20 trials at random.
    tuning = HyperTuning(
        evaluate_parameters, params_dict={"choice": choices}, algo=algo, max_evals=25, early_stop=25
    )
    tuning.run()
    if algo == "exhaustive":
        expected = [width * depth for width, depth in itertools.product(*choices.values())]
        assert sorted(tuning.score_list) == sorted(expected)
    else:
        assert len(tuning.score_list) == 25
    assert tuning.best_score == max(tuning.score_list)


def test_hyper_tuning_trains_exports_and_plots(settings, monkeypatch):
    monkeypatch.setattr("webbrowser.open", lambda *args, **kwargs: None)
    Path("fixed.yaml").write_text(str(settings | {"model": "BPR"}))
    Path("space.hyper").write_text("embedding_size choice [4,8]\n")
    tuning = HyperTuning(
        objective_function,
        params_file="space.hyper",
        fixed_config_file_list=["fixed.yaml"],
        display_file="plot.html",
    )
    tuning.run()
    tuning.export_result("results.txt")
    assert set(tuning.params2result) == {"embedding_size:4", "embedding_size:8"}
    assert Path("plot.html").exists()


def test_ray_receives_the_metrics_as_one_dict(settings, monkeypatch):
    reports = []

    def report_metrics(metrics, *, checkpoint=None):
        reports.append(metrics)

    monkeypatch.setitem(sys.modules, "ray.tune", SimpleNamespace(report=report_metrics))
    result = objective_function(settings | {"model": "BPR"})
    assert reports == [result["test_result"]]


def test_metrics_that_need_counts(settings):
    metrics = ["Recall", "ItemCoverage", "GiniIndex", "AveragePopularity", "TailPercentage"]
    overrides = {"metrics": metrics, "valid_metric": "Recall@10"}
    result = run_recbole("BPR", config_dict=settings | overrides)["test_result"]
    assert 0 < result["itemcoverage@10"] <= 1
    assert result["averagepopularity@10"] > 1


@pytest.mark.parametrize(
    ("metric_class", "reference"),
    [(MAE, mean_absolute_error), (RMSE, root_mean_squared_error), (AUC, roc_auc_score)],
)
def test_metrics_equal_scikit_learn(metric_class, reference):
    rng = np.random.default_rng(0)
    targets, predictions = rng.integers(2, size=50), rng.random(50)
    compute_metric = metric_class({"metric_decimal_place": 4}).metric_info
    assert compute_metric(predictions, targets) == pytest.approx(reference(targets, predictions))
    if metric_class is not AUC:
        with pytest.raises(ValueError, match="NaN"):
            compute_metric(predictions * np.nan, targets)


@pytest.mark.parametrize("missing", ["", "NULL", "null", "N/A", "NA", "nan", "None"])
def test_missing_values_outside_id_columns(settings, missing):
    write_atomic_file(
        "item",
        "item_id:token tags:token_seq sizes:float_seq price:float brand:token",
        [("i0", "a b", "1 3", 2, "x"), ("i1", *[missing] * 4), ("i2", "b", "2", 4, "y")],
    )
    columns = {"inter": ["user_id", "item_id"], "item": "*"}
    overrides = {"load_col": columns, "normalize_field": ["sizes"]}
    dataset = create_dataset(Config("BPR", config_dict=settings | overrides))
    items = dataset.item_feat.loc[dataset.token2id("item_id", ["i0", "i1", "i2"])]
    assert [tags.tolist() for tags in items["tags"]] == [[1, 2], [], [2]]
    assert [sizes.tolist() for sizes in items["sizes"]] == [[0, 1], [], [0.5]]
    assert items["price"].tolist() == [2, 3, 4]
    assert items["brand"].tolist() == [1, 0, 2]
    assert pd.Series(["ab"]).agg(len) == 1


def test_ids_are_literal_and_only_rows_without_ids_are_dropped(settings):
    rows = [("", "x", "a"), ("NA", "null", "None"), ("b", "", "a"), ("c", "y", "y")]
    write_atomic_file("inter", "user_id:token item_id:token previous:token", rows)
    overrides = {"load_col": None, "alias_of_item_id": ["previous"]}
    dataset = create_dataset(Config("BPR", config_dict=settings | overrides))
    assert dataset.field2id_token["user_id"].tolist() == ["[PAD]", "NA", "c"]
    assert dataset.field2id_token["item_id"].tolist() == ["[PAD]", "null", "y", "None"]


@pytest.mark.parametrize("name", ["BPR", "CKE"])
def test_loading_and_filtering_emit_no_pandas_warnings(knowledge_settings, name):
    overrides = {
        "rm_dup_inter": "last",
        "user_inter_num_interval": "[5,inf)",
        "entity_kg_num_interval": "[1,inf)",
        "val_interval": {"rating": "[2,inf)"},
        "load_col": None,
    }
    config = Config(name, config_dict=knowledge_settings | overrides)
    with warnings.catch_warnings(record=True, action="always") as records:
        create_dataset(config).build()
    assert [str(record.message) for record in records if "pandas" in repr(record.category)] == []


@pytest.mark.parametrize("name", ["BPR", "RGCF"])
def test_run_handles_user_with_all_items(frame, settings, tmp_path, name):
    all_items = pd.DataFrame({"user_id": "all", "item_id": frame["item_id"].unique()})
    rows = pd.concat([frame[["user_id", "item_id"]], all_items])
    write_recbole_dataset(rows, tmp_path / "dataset")
    assert np.isfinite(run_recbole(name, config_dict=settings)["best_valid_score"])


def test_sampling_a_negative_for_user_with_all_items_raises(settings):
    write_atomic_file("inter", "user_id:token item_id:token", [("u", item) for item in range(10)])
    config = Config("BPR", config_dict=settings)
    _, _, test_data = data_preparation(config, create_dataset(config))
    with pytest.raises(ValueError, match="has every item"):
        test_data._sampler.sample_by_user_ids(np.array([1]), np.array([1]), 1)
