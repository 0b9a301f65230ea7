"""RecBole's models as baselines on our splits."""

import pickle

import pytest
import torch
from recbole.quick_start import run_recbole

from recbole_rgcf.config import TASKS
from recbole_rgcf.errors import SettingsError
from recbole_rgcf.evaluation.objective import Objective
from recbole_rgcf.integrations.recbole.baselines import DEFAULT_BASELINES, create_baseline_config
from recbole_rgcf.models.query import UserProfiles
from recbole_rgcf.models.registry import FAMILIES
from recbole_rgcf.tuning.runner import fit_model, run_trial
from recbole_rgcf.tuning.trial import Job, TrialConfig
from tests.synthetic import load_split


def run_baseline(name, split, **values):
    config = create_baseline_config(name, split.task, values)
    trial_config = TrialConfig(Objective.create_default(split.task), evaluates_test=True)
    trial = run_trial(Job(config, split, trial_config))
    assert trial.status == "ok"
    return trial


def test_settings_have_their_stored_form():
    values = {"epochs": 2, "topk": [5], "workers": 2, "top": None}
    settings = create_baseline_config("bpr", "ranking", values).to_settings()
    assert settings == {"family": "recbole", "model": "BPR", "config": '{"epochs": 2}'}
    assert create_baseline_config("NCF", "rating", {}).to_settings()["family"] == "recbole_rating"
    assert not {"recbole", "recbole_rating"} & FAMILIES.keys()


@pytest.mark.parametrize("task", TASKS)
def test_default_baselines_support_their_task(task):
    assert all(task in create_baseline_config(n, task, {}).tasks for n in DEFAULT_BASELINES[task])


def test_unknown_name_gets_a_suggestion():
    with pytest.raises(SettingsError, match="Did you mean 'LightGCN'"):
        create_baseline_config("LigthGCN", "ranking", {})
    with pytest.raises(SettingsError, match="For rating there are"):
        create_baseline_config("BPR", "rating", {})


@pytest.mark.parametrize("name", ["EASE", "ItemKNN"])
def test_closed_form_scores_as_in_recbole(splits, recbole_settings, name):
    settings = recbole_settings | {"topk": [20], "valid_metric": "Recall@20", "epochs": 1}
    expected = run_recbole(name, config_dict=settings)["test_result"]["recall@20"]
    trial = run_baseline(name, splits["ranking"])
    assert trial.test["recall@20"] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("name", ["NGCF", "DGCF", "NeuMF"])
def test_one_seed_gives_one_set_of_scores(splits, name):
    split = splits["ranking"]
    query = UserProfiles.from_interactions(split.train).create_query(torch.arange(1, 9))
    first, second = (run_baseline(name, split, epochs=2).scorer for _ in range(2))
    expected = first.score_items(query)
    assert torch.equal(first.score_items(query), expected)
    assert torch.equal(pickle.loads(pickle.dumps(second)).score_items(query), expected)


@pytest.mark.parametrize("name", ["NCF", "LightGCN", "MF"])
def test_rating_baseline_beats_the_mean(splits, name):
    mean_error = run_baseline("Mean", splits["rating"]).test["rmse"]
    assert run_baseline(name, splits["rating"], epochs=40).test["rmse"] < 0.97 * mean_error


@pytest.mark.parametrize("name", ["BPR", "EASE"])
def test_temporal_split_with_weights_and_later_ids(timed_frame, name):
    rows = timed_frame.assign(amount=timed_frame["rating"])
    is_late = rows["timestamp"].rank() > 2500
    rows.loc[is_late & (rows["rating"] == 5), "item_id"] += "-new"
    rows.loc[is_late & (rows["rating"] == 1), "user_id"] += "-new"
    split = load_split(rows, split="time", WEIGHT_FIELD="amount")
    assert split.train.item_count < split.known.item_count < split.whole.item_count
    config = create_baseline_config(name, "ranking", {"epochs": 10, "learning_rate": 0.02})
    trial_config = TrialConfig(Objective.create_default("ranking"))
    trial = run_trial(Job(config, split, trial_config))
    scorer = fit_model(trial.get_refit_config(), split.known, trial_config)
    metrics = trial_config.create_test_evaluator(split, is_refitted=True).evaluate(scorer)
    assert min(trial.valid["recall@20"], metrics["recall@20"]) > 0.3  # random lists score 0.2
