"""RecBole's sequential models on our splits, against the same models under RecBole's trainer."""

import pickle
from pathlib import Path

import pytest
import torch
from recbole.config import Config
from recbole.data import create_dataset, data_preparation
from recbole.trainer import Trainer
from recbole.utils import init_seed

from recbole_rgcf.errors import SettingsError
from recbole_rgcf.evaluation.objective import Objective
from recbole_rgcf.integrations.recbole.baselines import create_baseline_config
from recbole_rgcf.tuning.runner import fit_model, run_trial
from recbole_rgcf.tuning.trial import Job, TrialConfig
from tests.synthetic import generate_events, write_recbole_dataset

OBJECTIVE = Objective(("Recall", "NDCG"), (10,), "ndcg@10")
SMALL_MODEL = {"MAX_ITEM_LIST_LENGTH": 6, "hidden_size": 16, "inner_size": 16, "n_layers": 1}


@pytest.mark.parametrize(
    ("name", "values"),
    [("SASRec", {}), ("GRU4Rec", {}), ("BERT4Rec", {}), ("GRU4Rec", {"loss_type": "BPR"})],
)
def test_training_and_validation_equal_recboles(recbole_settings, name, values):
    # Sorted by user, both routes have the same rows in the same order, and so the same batches.
    rows = generate_events(80, 60, 6, repeat_share=0.2).sort_values("user_id", kind="stable")
    write_recbole_dataset(rows.assign(timestamp=range(len(rows))), Path("dataset"))
    values = values | SMALL_MODEL | {"epochs": 3, "eval_step": 3, "train_batch_size": 128}
    values |= {"learning_rate": 0.01, "repeatable": True}
    recbole_values = {"metrics": ["Recall", "NDCG"], "valid_metric": "NDCG@10"}
    recbole_values |= {"load_col": {"inter": list(rows)}, "metric_decimal_place": 8}
    recbole_values |= {} if "loss_type" in values else {"train_neg_sample_args": None}
    config = Config(name, config_dict=recbole_settings | values | recbole_values)
    train_data, valid_data, _ = data_preparation(config, create_dataset(config))
    init_seed(2020, False)
    trainer = Trainer(config, config.model_class(config, train_data.dataset))
    _, expected = trainer.fit(train_data, valid_data, verbose=False, saved=False)

    last_split = {"split": "last", "repeatable": True}
    split = create_dataset(Config("RGCF", config_dict=recbole_settings | last_split)).split
    job = Job(create_baseline_config(name, "ranking", values), split, TrialConfig(OBJECTIVE))
    assert run_trial(job).valid == pytest.approx(dict(expected), abs=1e-6)


def test_refitted_model_reads_the_validation_events_and_serves_new_users(splits):
    split = splits["time"]
    config = create_baseline_config("GRU4Rec", "ranking", SMALL_MODEL | {"epochs": 1})
    trial_config = TrialConfig(OBJECTIVE)
    scorer = pickle.loads(pickle.dumps(fit_model(config, split.known, trial_config)))
    inputs = scorer.scorer.create_inputs(torch.tensor([1]))
    events = split.known.events
    assert inputs["item_id_list"][0].tolist() == events.items[events.users == 1][-6:].tolist()
    query = trial_config.create_test_evaluator(split, True).profiles.create_query(torch.arange(2))
    assert scorer.score_items(query)[0].tolist() == split.known.item_degrees.tolist()


def test_model_that_needs_side_tables_is_refused():
    with pytest.raises(SettingsError, match="only in run_recbole"):
        create_baseline_config("SASRecF", "ranking", {})
