"""The clock is simulated and advances with operation counts, so a busy machine changes nothing."""

import time
from types import SimpleNamespace

import pytest

import recbole_rgcf
from recbole_rgcf.models import training
from recbole_rgcf.runtime import check_deadline
from recbole_rgcf.tuning import cost_model, runner, selection
from recbole_rgcf.tuning.budget import get_default_budget

SECONDS_PER_OPERATION = 5e-10


@pytest.fixture
def clock(monkeypatch):
    """Each epoch takes `slowdown` times what the cost model first expects."""
    clock = SimpleNamespace(now=0.0, slowdown=1)
    create_trainer = training.create_trainer

    def create_timed_trainer(config, interactions, device):
        trainer = create_trainer(config, interactions, device)
        train_epoch = trainer.train_epoch
        seconds = config.estimate_cost(interactions.shape).epoch_operations * SECONDS_PER_OPERATION

        def train_timed_epoch():
            clock.now += clock.slowdown * seconds
            train_epoch()

        trainer.train_epoch = train_timed_epoch
        return trainer

    for module in (training, runner):
        monkeypatch.setattr(module, "create_trainer", create_timed_trainer)
    monkeypatch.setattr(time, "perf_counter", lambda: clock.now)
    monkeypatch.setattr(
        cost_model, "_measure_seconds_per_operation", lambda _: SECONDS_PER_OPERATION
    )
    return clock


@pytest.mark.parametrize("slowdown", [1, 5], ids=["idle", "busy"])
@pytest.mark.parametrize("task", ["ranking", "rating"])
def test_budget_is_used_and_kept(frame, clock, task, slowdown):
    clock.slowdown = slowdown
    result = recbole_rgcf.retrieve(frame, task, time_budget=40, use_gpu=False)
    assert 5 < result.seconds <= 44  # the search ends once no group has an untried neighbor
    assert result.is_refitted and "beats" in result.verdict


def test_blend_that_overruns_the_budget_is_abandoned(frame, clock, monkeypatch, caplog):
    def fit_without_end(*arguments):
        while clock.now < 1000:
            clock.now += 1
            check_deadline()

    monkeypatch.setattr(selection, "fit_reranker", fit_without_end)
    result = recbole_rgcf.retrieve(frame, top=3, time_budget=100, epochs=3, use_gpu=False)
    assert "ran out while blending" in caplog.text
    assert result.winner is result.single and result.seconds <= 115


@pytest.mark.parametrize(("blend_seconds", "expected_fit_count"), [(600, 0), (0, 1)])
def test_blend_is_fitted_only_if_it_can_be_tested(
    frame, monkeypatch, blend_seconds, expected_fit_count
):
    def estimate_scoring_seconds(self, config, user_count, scores_all_items=False):
        return blend_seconds * scores_all_items

    fits = []
    monkeypatch.setattr(cost_model.CostModel, "estimate_scoring_seconds", estimate_scoring_seconds)
    monkeypatch.setattr(selection, "fit_reranker", lambda scorers, *_: fits.append(scorers))
    result = recbole_rgcf.retrieve(frame, top=3, time_budget=1000, epochs=3, use_gpu=False)
    assert (len(result.trials), len(fits)) == (3, expected_fit_count)


def test_default_budget_grows_sublinearly():
    assert get_default_budget(100_000, "extended") == 30
    assert get_default_budget(1000, "extended") < 30 < get_default_budget(10**6, "extended") < 300


@pytest.mark.parametrize(("row_count", "expected"), [(1000, 10), (100_000, 20), (10**6, 25)])
def test_gpu_shortens_only_a_long_default_budget(row_count, expected):
    assert get_default_budget(row_count, "extended", ranks_on_gpu=True) == expected
