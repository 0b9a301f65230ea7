"""The loop that hands jobs to an executor, and stores and reports their trials."""

import logging
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from functools import partial

import torch

from recbole_rgcf.errors import RGCFError, SearchError
from recbole_rgcf.ops.devices import move_to_device
from recbole_rgcf.tuning.executors import Executor
from recbole_rgcf.tuning.progress import ProgressReporter
from recbole_rgcf.tuning.trial import Job, Trial, TrialState
from recbole_rgcf.tuning.trial_store import TrialStore

log = logging.getLogger(__name__)


class GpuError(SearchError):
    """A trial failed on a GPU on which none had completed."""


def _validate_device(device: str) -> None:
    """Run one kernel, since the cost model uses the device before any trial does."""
    try:
        torch.ones(1, device=device).item()
    except (RuntimeError, AssertionError) as error:
        raise GpuError(" ".join(str(error).split())) from error


def run_with_cpu_fallback[T](function: Callable[[str], T], device: str) -> T:
    """Return `function(device)`, or `function("cpu")` if that raises GpuError."""
    try:
        _validate_device(device)
        return function(device)
    except GpuError as error:
        log.warning("The first trial failed on %s, so the run uses the CPU: %s", device, error)
    return function("cpu")


@dataclass(frozen=True)
class Dispatcher:
    """Runs the jobs that `store` lacks on `executor`."""

    executor: Executor
    store: TrialStore
    progress: ProgressReporter

    def run_jobs(self, jobs: Iterable[Job]) -> Iterator[Trial]:
        """Yield the trial of each job, in the order in which they finish."""
        pending = iter(jobs)
        return self.run_until_idle(lambda: next(pending, None))

    def run_until_idle(self, get_next_job: Callable[[], Job | None]) -> Iterator[Trial]:
        """Yield trials until none is running and `get_next_job` returns None.

        `get_next_job` is called whenever a slot is free, so it may depend on the yielded trials.

        Raises:
            GpuError: See that class. The trial is not stored, so that it can run on the CPU.
        """
        with self.progress.track_run():
            yield from self._iterate_trials(get_next_job)

    def _iterate_trials(self, get_next_job: Callable[[], Job | None]) -> Iterator[Trial]:
        running: dict[Future[Trial], tuple[Job, int]] = {}
        while True:
            free_slots = set(range(self.executor.slot_count)) - {s for _, s in running.values()}
            if free_slots and (job := get_next_job()):
                if stored := self.store.find_trial(job):
                    self.progress.report_finish(job, stored, is_resumed=True)
                    yield stored
                else:
                    self.progress.report_start(job)
                    slot = min(free_slots)
                    on_epoch = partial(self.progress.report_epoch, job)
                    running[self.executor.submit(job, slot, on_epoch)] = job, slot
            elif running:
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    yield self._finish_job(future, *running.pop(future))
            else:
                return

    def _finish_job(self, future: Future[Trial], job: Job, slot: int) -> Trial:
        try:
            trial = future.result()
        except RGCFError:
            raise
        except Exception as error:
            self.executor.discard_worker(slot)
            cause = f"its worker died ({type(error).__name__})"
            trial = Trial(job.key, job.model_config, TrialState.FAILED, cause)
        if job.trial_config.device != "cpu":
            if trial.state is TrialState.FAILED and not self.executor.has_completed_gpu_trial:
                raise GpuError(trial.cause)
            self.executor.has_completed_gpu_trial |= trial.is_complete
            trial.scorer = move_to_device(trial.scorer, job.trial_config.device)
        trial.finished_at = self.progress.get_elapsed_seconds()
        self.store.add_trial(job, trial)
        self.progress.report_finish(job, trial)
        return trial
