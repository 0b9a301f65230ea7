import math

import pytest
import torch

from recbole_rgcf.models.ease import EaseConfig
from recbole_rgcf.models.gnn.config import GnnConfig, create_paper_config
from recbole_rgcf.models.scorers import FactorScorer
from recbole_rgcf.models.two_hop import TwoHopConfig, TwoHopTrainer
from recbole_rgcf.tuning.runner import run_trial
from recbole_rgcf.tuning.trial import StopReason, TrialState
from tests.tuning.jobs import create_job

SLOW_CONFIG = GnnConfig(learning_rate=0.001, epochs=40)


def test_paper_rating_recipe_runs_all_epochs_and_keeps_the_best(splits):
    job = create_job(
        splits["rating"], create_paper_config("rating", aggregation="none", n_layers=1)
    )
    trial = run_trial(job)
    assert [epoch for epoch, _ in trial.curve] == [1, *range(20, 201, 20)]
    assert trial.valid["rmse"] == min(value for _, value in trial.curve)
    assert job.trial_config.create_valid_evaluator(job.split).evaluate(trial.scorer) == trial.valid


def test_paper_ranking_recipe_validates_every_epoch(splits):
    config = create_paper_config("ranking", aggregation="none", n_layers=1)
    trial = run_trial(create_job(splits["ranking"], config))
    assert [epoch for epoch, _ in trial.curve] == list(range(1, 51))


def test_trial_keeps_the_training_loss(splits):
    trial = run_trial(create_job(splits["ranking"], GnnConfig(loss="bpr", learning_rate=1e-12)))
    assert trial.loss == pytest.approx(math.log(2), abs=0.02)  # BPR of equal scores


@pytest.mark.parametrize(
    ("config", "limits", "reason", "validation_count"),
    [
        (GnnConfig(learning_rate=1e-12), {}, StopReason.EARLY_STOPPING, 3),
        (SLOW_CONFIG, {"pruning_threshold": 5.0}, StopReason.PRUNED, 2),
        (SLOW_CONFIG, {"timeout_seconds": 0}, StopReason.TIMEOUT, 1),
    ],
)
def test_stopped_trial_is_complete(splits, config, limits, reason, validation_count):
    trial = run_trial(create_job(splits["ranking"], config, **limits))
    assert trial.is_complete and trial.scorer
    assert (trial.stop_reason, len(trial.curve)) == (reason, validation_count)


def test_trial_past_its_deadline_is_aborted(splits):
    trial = run_trial(create_job(splits["ranking"], EaseConfig(), abort_seconds=0))
    assert (trial.state, trial.valid, trial.scorer) == (TrialState.ABORTED, {}, None)


def test_divergence_is_a_failure_without_a_score(splits):
    trial = run_trial(create_job(splits["ranking"], GnnConfig(loss="bpr", learning_rate=1e30)))
    assert trial.status.startswith("failed: FloatingPointError")
    assert (trial.valid, trial.scorer) == ({}, None)


def test_nan_scores_and_exhausted_memory_are_failures(splits, monkeypatch):
    job = create_job(splits["ranking"], TwoHopConfig())
    items = torch.ones(job.split.train.item_count, 1).index_fill(0, torch.tensor([7]), math.nan)
    scorer = FactorScorer(torch.ones(job.split.train.user_count, 1), items)
    monkeypatch.setattr(TwoHopTrainer, "build_scorer", lambda _: scorer)
    assert "not finite" in run_trial(job).status
    monkeypatch.setattr(TwoHopTrainer, "build_scorer", lambda _: torch.empty(2**58))
    assert "allocate" in run_trial(job).status
