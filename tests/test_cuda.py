from dataclasses import replace

import pytest
import torch
from recbole.quick_start import run_recbole

import recbole_rgcf
from recbole_rgcf.models.ease import EaseTrainer
from recbole_rgcf.ops.devices import move_to_device
from recbole_rgcf.runtime import read_clock
from recbole_rgcf.tuning.runner import run_trial
from tests.models.scoring import create_full_query
from tests.models.test_contract import CASES
from tests.tuning.jobs import create_job

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize("name", CASES)
def test_trial_agrees_with_the_cpu(splits, name):
    task, model_config, _ = CASES[name]
    job = create_job(splits[task], model_config)
    trial = run_trial(replace(job, trial_config=replace(job.trial_config, device="cuda:0")))
    assert trial.valid == pytest.approx(run_trial(job).valid, abs=0.04), trial.status

    query = create_full_query(job.split.train, "cuda:0").to_anonymous()
    cpu_query = create_full_query(job.split.train).to_anonymous()
    cpu_scorer = move_to_device(trial.scorer, "cpu")
    torch.testing.assert_close(
        trial.scorer.find_top_items(query, 5).scores.cpu(),
        cpu_scorer.find_top_items(cpu_query, 5).scores,
        atol=1e-2,
        rtol=1e-2,
    )


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("split", ["global", "time"])
@pytest.mark.parametrize("task", ["ranking", "rating"])
def test_run_stays_on_the_gpu_and_serves_on_the_cpu(timed_frame, caplog, task, split, workers):
    settings = {"top": 6, "epochs": 20, "split": split, "workers": workers, "output": "out"}
    result = recbole_rgcf.retrieve(timed_frame, task, **settings)
    assert "uses the CPU" not in caplog.text
    assert [trial.status for trial in result.trials] == ["ok"] * 6
    assert len(recbole_rgcf.load("out").recommend("u1")) == 10


@pytest.mark.parametrize("settings", [{"family": "gnn"}, {"task": "rating"}, {"top": 3}], ids=str)
def test_recbole_trains_on_the_gpu_as_on_the_cpu(recbole_settings, capfd, settings):
    settings = recbole_settings | settings | {"epochs": 20, "state": "warning"}
    result = run_recbole("RGCF", config_dict=settings | {"gpu_id": "0"})
    assert "uses the CPU" not in capfd.readouterr().err
    expected = run_recbole("RGCF", config_dict=settings | {"use_gpu": False})
    assert result["test_result"] == pytest.approx(expected["test_result"], abs=0.05)


def test_first_trial_that_fails_on_the_gpu_leads_to_a_run_on_the_cpu(frame, monkeypatch, caplog):
    def exhaust_gpu_memory(trainer):
        if trainer.device != "cpu":
            torch.empty(1 << 50, device=trainer.device)

    monkeypatch.setattr(EaseTrainer, "train_epoch", exhaust_gpu_memory)
    result = recbole_rgcf.retrieve(frame, top=2, family="ease")
    assert "so the run uses the CPU: OutOfMemoryError" in caplog.text
    assert [trial.status for trial in result.trials] == ["ok"] * 2


def test_read_clock_waits_for_queued_kernels():
    matrix = torch.ones(4096, 4096, device="cuda:0")
    for _ in range(10):
        matrix = matrix @ matrix
    read_clock("cuda:0")
    assert torch.cuda.current_stream("cuda:0").query()
