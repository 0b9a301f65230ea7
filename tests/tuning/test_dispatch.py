from concurrent.futures import Future
from dataclasses import replace

import pytest

from recbole_rgcf.models.two_hop import TwoHopConfig
from recbole_rgcf.tuning.dispatch import Dispatcher, GpuError
from recbole_rgcf.tuning.executors import Executor
from recbole_rgcf.tuning.progress import ProgressReporter
from recbole_rgcf.tuning.trial import Trial, TrialState
from recbole_rgcf.tuning.trial_store import Journal, TrialStore
from tests.tuning.jobs import create_job


class FailingExecutor(Executor):
    def submit(self, job, slot, on_epoch=None):
        future = Future()
        future.set_result(Trial(job.key, job.model_config, TrialState.FAILED, "out of memory"))
        return future


def test_repeated_job_is_trained_and_stored_once(splits, tmp_path):
    job = create_job(splits["ranking"], TwoHopConfig())
    journal = Journal(tmp_path / "journal.jsonl", "recall@20")
    first, second = Dispatcher(Executor(), journal, ProgressReporter()).run_jobs([job, job])
    assert first.scorer and second == replace(first, scorer=None)
    assert len(journal.path.read_text().splitlines()) == 1


def test_gpu_failure_is_stored_only_after_a_gpu_trial_has_completed(splits):
    job = create_job(splits["ranking"], TwoHopConfig())
    job = replace(job, trial_config=replace(job.trial_config, device="cuda:0"))
    dispatcher = Dispatcher(FailingExecutor(), TrialStore(), ProgressReporter())
    with pytest.raises(GpuError, match="out of memory"):
        list(dispatcher.run_jobs([job]))
    assert not dispatcher.store.list_trials()
    dispatcher.executor.has_completed_gpu_trial = True
    assert list(dispatcher.run_jobs([job])) == dispatcher.store.list_trials() != []
