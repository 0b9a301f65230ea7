"""`model: RGCF` through RecBole's own entry points."""

import json
from pathlib import Path

import pandas as pd
import pytest
import torch
import yaml
from recbole.config import Config
from recbole.data import create_dataset, data_preparation
from recbole.quick_start import load_data_and_model, objective_function, run_recbole
from recbole.trainer import HyperTuning, Trainer
from recbole.utils import get_trainer

import recbole_rgcf
from recbole_rgcf.errors import DataError, SettingsError, StorageError
from recbole_rgcf.models.gnn.network_config import PAPER_SEARCH_SPACE
from tests.synthetic import write_recbole_dataset

STORED_DIRECTORY = Path(__file__).parents[1] / "stored" / "1"
ARCHITECTURE = {name: options[-1] for name, options in PAPER_SEARCH_SPACE.items()} | {
    "n_components": 2,
    "n_layers": 2,
}
METRICS = "Recall MRR NDCG Hit Precision MAP ItemCoverage AveragePopularity GiniIndex".split()


def write_settings(settings):
    Path("settings.yaml").write_text(yaml.safe_dump({"model": "RGCF"} | settings))
    return ["settings.yaml"]


def load_checkpoint():
    (path,) = Path("saved").glob("*.pth")
    return load_data_and_model(path)


def evaluate_with_recbole(config, model, train_data, test_data):
    trainer = Trainer.__new__(get_trainer(None, "RGCF"))
    Trainer.__init__(trainer, config, model)
    trainer.eval_collector.data_collect(train_data)
    return Trainer.evaluate(trainer, test_data, load_best_model=False)


@pytest.mark.parametrize(
    "settings",
    [
        {"epochs": 2},
        {"epochs": 2, "metrics": METRICS, "topk": [5, 20], **ARCHITECTURE},
        {"top": 3, "epochs": 2},
        {"top": 3, "epochs": 2, "split": "time"},
        {"family": "ease", "split": "last"},
        {"family": "ease", "split": "time", "repeatable": True, "refit": False},
        {"family": "ease", "metrics": ["Recall", "TailPercentage"], "tail_ratio": 0.8},
        {"task": "rating", "epochs": 5},
        {"task": "rating", "epochs": 5, "split": "time", **ARCHITECTURE},
    ],
    ids=str,
)
def test_reloaded_checkpoint_scores_the_same_under_recboles_evaluator(recbole_settings, settings):
    settings = settings | {"eval_batch_size": 10**6}
    result = run_recbole(config_file_list=write_settings(recbole_settings | settings))
    config, model, _, train_data, _, test_data = load_checkpoint()
    assert all(config[key] == value for key, value in settings.items())
    assert config["family"] and type(model) is recbole_rgcf.RGCF
    expected = evaluate_with_recbole(config, model, train_data, test_data)
    assert result["test_result"] == pytest.approx(expected, abs=2e-4)


def test_version_1_checkpoint_gives_its_recorded_result():
    (STORED_DIRECTORY / "ratings.csv").copy("ratings.csv")
    path = STORED_DIRECTORY / "checkpoint.pth"
    config, model, _, _, _, test_data = load_data_and_model(path)
    result = get_trainer(None, "RGCF")(config, model).evaluate(test_data, model_file=path)
    assert result == json.loads((STORED_DIRECTORY / "expected.json").read_text())["checkpoint"]
    with pytest.raises(StorageError, match="newer"):
        model.load_other_parameter(model.other_parameter() | {"format_version": 99})


def test_unset_dimensions_are_retrieved_and_set_ones_are_kept(recbole_settings):
    overrides = {"aggregation": "sage", "n_layers": 1, "epochs": 1}
    run_recbole("RGCF", config_dict=recbole_settings | overrides)
    config, model, *_ = load_checkpoint()
    assert all(config[name] in options for name, options in PAPER_SEARCH_SPACE.items())
    assert overrides.items() <= model.model_config.to_settings().items()


@pytest.mark.parametrize(
    "settings",
    [{"loss": "bpr", "WEIGHT_FIELD": "timestamp"}, {"loss": "softmax"}, {"task": "rating"}],
    ids=str,
)
def test_recboles_own_trainer_can_train_a_network(recbole_settings, settings):
    recipe = {"aggregation": "light", "epochs": 8, "learning_rate": 0.03, "train_batch_size": 512}
    recipe |= {"eval_batch_size": 10**6}
    config = Config("RGCF", config_dict=recbole_settings | recipe | settings)
    train_data, valid_data, _ = data_preparation(config, create_dataset(config))
    trainer = Trainer(config, recbole_rgcf.RGCF(config, train_data.dataset))
    score, _ = trainer.fit(train_data, valid_data)
    assert score < 0.9 if "task" in settings else score > 0.5


def test_hyper_tuning_varies_a_dimension(recbole_settings):
    Path("space").write_text("n_layers choice [1,2]")
    fixed = write_settings(recbole_settings | {"epochs": 2, "aggregation": "light"})
    tuning = HyperTuning(objective_function, params_file="space", fixed_config_file_list=fixed)
    tuning.run()
    assert len({result["best_valid_score"] for result in tuning.params2result.values()}) == 2


def test_rating_task_gives_rmse_in_rating_units_on_ml_100k():
    settings = {"task": "rating", "family": "mean", "state": "error", "gpu_id": ""}
    result = run_recbole("RGCF", "ml-100k", config_dict=settings)
    assert result["test_result"]["rmse"] == pytest.approx(1.127, abs=0.005)


def test_sampled_evaluation_and_gauc_use_recboles_evaluator(recbole_settings):
    settings = recbole_settings | {"family": "ease"}
    full, sampled = (
        run_recbole("RGCF", config_dict=settings | {"eval_args": {"mode": mode}, "topk": [2]})
        for mode in ("full", "uni5")
    )
    assert sampled["test_result"]["recall@2"] > 1.5 * full["test_result"]["recall@2"]
    gauc = run_recbole("RGCF", config_dict=settings | {"metrics": ["GAUC"]})["best_valid_score"]
    assert gauc > 0.7


def test_checkpoint_refuses_a_reordered_file(recbole_settings, timed_frame):
    run_recbole("RGCF", config_dict=recbole_settings | {"family": "two_hop"})
    write_recbole_dataset(timed_frame[::-1], Path("dataset"))
    with pytest.raises(DataError, match="changed since"):
        load_checkpoint()


@pytest.mark.parametrize(("refit", "row_count"), [(True, 2700), (False, 2400)])
def test_temporal_model_is_fitted_to_the_rows_before_its_cut(
    recbole_settings, timed_frame, refit, row_count
):
    settings = {"family": "popularity", "split": "time", "refit": refit}
    run_recbole("RGCF", config_dict=recbole_settings | settings)
    config, model, dataset, _, valid_data, _ = load_checkpoint()
    counts = timed_frame.sort_values("timestamp").head(row_count)["item_id"].value_counts()
    scores = model.full_sort_predict({"user_id": torch.tensor([1])})
    assert scores[dataset.token2id("item_id", counts.index.tolist())].tolist() == counts.tolist()
    if refit:
        with pytest.raises(SettingsError, match="refit=False"):
            get_trainer(None, "RGCF")(config, model).evaluate(valid_data, load_best_model=False)


def test_repeatable_counts_a_users_own_items_as_hits(recbole_settings, timed_frame):
    repeats = timed_frame.head(400).assign(timestamp=lambda rows: rows["timestamp"] + 10**6)
    write_recbole_dataset(pd.concat([timed_frame, repeats]), Path("dataset"))
    settings = recbole_settings | {"family": "popularity", "split": "time", "repeatable": True}
    run_recbole("RGCF", config_dict=settings | {"topk": [119]})
    config, model, *_, test_data = load_checkpoint()
    assert len(test_data.dataset) == 340  # all of them repeat an earlier pair
    result = get_trainer(None, "RGCF")(config, model).evaluate(test_data, load_best_model=False)
    assert result["recall@119"] > 0.99


def test_tail_ratio_takes_effect(recbole_settings):
    settings = recbole_settings | {"family": "ease", "metrics": ["Recall", "TailPercentage"]}
    narrow, wide = (
        run_recbole("RGCF", config_dict=settings | {"tail_ratio": ratio})["test_result"]
        for ratio in (0.1, 0.9)
    )
    assert narrow["tailpercentage@20"] < wide["tailpercentage@20"]


@pytest.mark.parametrize(
    "settings", [{"top": 3, "epochs": 4}, {"task": "rating", "top": 3, "epochs": 4}], ids=str
)
@pytest.mark.parametrize("has_times", [False, True])
def test_config_yaml_rebuilds_the_winner(frame, timed_frame, has_times, settings):
    # The same ids in each part and in file order, so that both routes initialize alike.
    (timed_frame.sort_values("timestamp") if has_times else frame).to_csv("toy.csv", index=False)
    expected = recbole_rgcf.retrieve("toy.csv", output="out", gpu_id="", **settings)
    result = run_recbole(config_file_list=["out/config.yaml"], config_dict={"state": "error"})
    assert result["test_result"] == pytest.approx(expected.test, abs=1e-4)


def test_unusable_gpu_leads_to_training_on_the_cpu(recbole_settings, caplog):
    config = Config("RGCF", config_dict=recbole_settings | {"family": "gnn", "epochs": 2})
    train_data, valid_data, _ = data_preparation(config, create_dataset(config))
    model = recbole_rgcf.RGCF(config, train_data._dataset)
    trainer = get_trainer(None, "RGCF")(config, model)
    expected = trainer.fit(train_data, valid_data)
    trainer.device = model.device = torch.device("cuda:99")
    config["use_gpu"] = True
    assert trainer.fit(train_data, valid_data) == expected
    assert "so the run uses the CPU" in caplog.text
    assert config["use_gpu"] is False


@pytest.mark.parametrize("settings", [{}, {"top": 2}], ids=str)
def test_log_and_checkpoint_name_the_model(recbole_settings, caplog, settings):
    with caplog.at_level("INFO"):
        run_recbole("RGCF", config_dict=recbole_settings | {"family": "two_hop"} | settings)
    messages = caplog.messages
    index = next(n for n, message in enumerate(messages) if "test result" in message)
    assert any(each.startswith("RGCF: evaluating two_hop ") for each in messages[index - 3 : index])
    assert str(load_checkpoint()[1]).startswith("RGCF(two_hop ")
