"""Tuning against an exhaustive search, and within its budget."""

import pytest
from recbole.quick_start import run_recbole

import recbole_rgcf
from recbole_rgcf.evaluation.objective import Objective
from recbole_rgcf.experiments.baseline_tuning import TuningPlan, tune_baseline
from recbole_rgcf.integrations.recbole.baseline_spaces import create_baseline_space
from recbole_rgcf.integrations.recbole.baselines import create_baseline_config
from recbole_rgcf.tuning import executors
from recbole_rgcf.tuning.dispatch import Dispatcher
from recbole_rgcf.tuning.executors import Executor
from recbole_rgcf.tuning.progress import ProgressReporter
from recbole_rgcf.tuning.trial import Job, Trial, TrialConfig
from recbole_rgcf.tuning.trial_store import TrialStore

KEY = "recall@20"


def test_tuned_row_is_the_best_on_validation_in_recbole(recbole_settings):
    settings = {"top": 4, "family": "popularity", "epochs": 1, "use_gpu": False}
    result = recbole_rgcf.compare("toy", baselines=["EASE", "Pop"], tune_baselines=True, **settings)
    _, tuned, popularity, _ = result.comparison
    assert tuned.note.startswith("best of 4 trials: ") and popularity.note == ""
    penalty = float(tuned.note.partition("reg_weight=")[2])
    values = recbole_settings | {"topk": [20], "valid_metric": "Recall@20", "epochs": 1}
    best, default = (
        run_recbole("EASE", config_dict=values | {"reg_weight": value}) for value in (penalty, 250)
    )
    assert best["best_valid_score"] > default["best_valid_score"]
    assert tuned.test[KEY] == pytest.approx(best["test_result"][KEY], abs=1e-4)


@pytest.mark.parametrize(
    ("trial_count", "budget_seconds", "expected_count"),
    [(5, None, 5), (None, 35, 4), (None, 9, 1), (3, 1000, 3), (None, 10**6, 18)],
)
def test_search_climbs_to_the_optimum_within_the_budget(
    splits, monkeypatch, trial_count, budget_seconds, expected_count
):
    timeouts = []

    def run_ten_second_trial(job, on_epoch):
        timeouts.append(job.timeout_seconds)
        values = {"k": 100, "shrink": 0} | job.model_config.user_values
        score = -abs(values["k"] - 500) - values["shrink"]
        return Trial(job.key, job.model_config, valid={KEY: score}, seconds=10, epoch_count=1)

    monkeypatch.setattr(executors, "run_trial", run_ten_second_trial)
    config = create_baseline_config("ItemKNN", "ranking", {})
    job = Job(config, splits["ranking"], TrialConfig(Objective.create_default("ranking")))
    plan = TuningPlan(create_baseline_space(config, ()), trial_count, budget_seconds)
    dispatcher = Dispatcher(Executor(), TrialStore(), ProgressReporter())
    result = tune_baseline(job, plan, dispatcher, lambda job: True)
    assert (result.trial_count, result.seconds) == (expected_count, 10 * expected_count)
    assert result.changes == ({"k": 500} if expected_count > 2 else {})
    if budget_seconds:
        assert timeouts[1:] == [budget_seconds - 10 * n for n in range(expected_count - 1)]
    assert tune_baseline(job, plan, dispatcher, lambda job: True) == result
    assert len(timeouts) == expected_count  # the second search came from the store


@pytest.mark.parametrize(
    ("name", "task", "expected"),
    [
        ("BPR", "ranking", "learning_rate weight_decay"),
        ("LightGCN", "ranking", "learning_rate n_layers reg_weight"),
        (
            "SASRec",
            "ranking",
            "learning_rate hidden_size n_layers hidden_dropout_prob weight_decay",
        ),
        ("LightGCN", "rating", "learning_rate n_layers weight_decay"),
        ("MF", "rating", "learning_rate weight_decay"),
        ("Biases", "rating", ""),
    ],
)
def test_space_has_the_models_keys_without_those_that_the_user_set(name, task, expected):
    values = {"embedding_size": 16, "epochs": 1}
    space = create_baseline_space(create_baseline_config(name, task, values), values)
    assert list(space.options) == expected.split()
    assert not space.get_changes(space.default_point)
