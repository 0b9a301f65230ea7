"""Run trials in this process, in local processes or on a Dask cluster."""

from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import torch

from recbole_rgcf.config import ExecutionSettings
from recbole_rgcf.data.interactions import Split
from recbole_rgcf.errors import SearchError
from recbole_rgcf.ops.devices import move_to_device
from recbole_rgcf.runtime import select_device
from recbole_rgcf.tuning.resources import get_default_thread_count, get_usable_megabytes
from recbole_rgcf.tuning.runner import EpochCallback, run_trial
from recbole_rgcf.tuning.trial import Job, Trial
from recbole_rgcf.workers import DaskPool, ProcessPool


class Executor:
    """Runs each trial in this process, with the process's threads.

    Attributes:
        slot_count: How many trials can run at once.
        thread_count: The threads of each trial.
        has_completed_gpu_trial: Whether a GPU is known to work.
    """

    def __init__(self, slot_count: int = 1, thread_count: int | None = None) -> None:
        self.slot_count = slot_count
        self.thread_count = thread_count or max(1, get_default_thread_count() // slot_count)
        self.has_completed_gpu_trial = False

    def get_usable_megabytes(self, device: str) -> float:
        """Return the memory for one trial, given that the caller computes on `device`."""
        return get_usable_megabytes(device) / self.slot_count

    def submit(self, job: Job, slot: int, on_epoch: EpochCallback | None = None) -> Future[Trial]:
        """Start `job` in the free `slot`. Only an in-process trial calls `on_epoch`."""
        future: Future[Trial] = Future()
        future.set_result(run_trial(job, on_epoch))
        return future

    def discard_worker(self, slot: int) -> None:
        """Handle the death of the worker in `slot`."""

    def close(self) -> None:
        """Stop the workers."""


def _remove_split(job: Job) -> Job:
    return replace(job, split=None)  # type: ignore[arg-type]


def _assign_device(job: Job, device: str) -> Job:
    return replace(job, trial_config=replace(job.trial_config, device=device))


def _run_remote_trial(split: Split, job: Job) -> Trial:
    trial = run_trial(replace(job, split=split))
    trial.scorer = move_to_device(trial.scorer, "cpu")
    return trial


class ProcessExecutor(Executor):
    """Local processes that share the cores, and take the GPUs in turn."""

    def __init__(self, slot_count: int, thread_count: int | None) -> None:
        super().__init__(slot_count, thread_count)
        self.pool = ProcessPool(slot_count, self.thread_count)

    def submit(self, job: Job, slot: int, on_epoch: EpochCallback | None = None) -> Future[Trial]:
        if job.trial_config.device != "cpu":
            job = _assign_device(job, f"cuda:{slot % torch.cuda.device_count()}")
        return self.pool.submit(slot, _run_remote_trial, job.split, _remove_split(job))

    def discard_worker(self, slot: int) -> None:
        self.pool.discard_worker(slot)

    def close(self) -> None:
        self.pool.close()


def _run_dask_trial(split: Split, job: Job, use_gpu: bool) -> Trial:
    return _run_remote_trial(split, _assign_device(job, select_device(use_gpu, "0")))


def _get_worker_megabytes(use_gpu: bool) -> float:
    return get_usable_megabytes(select_device(use_gpu, "0"))


class DaskExecutor(Executor):
    """One trial on each worker at a time, with that worker's own threads, memory and device."""

    def __init__(self, address: str, thread_count: int | None, use_gpu: bool) -> None:
        self.pool = DaskPool(address, thread_count)
        super().__init__(self.pool.worker_count, self.pool.thread_count)
        self.use_gpu = use_gpu
        self.worker_megabytes = self.pool.client.run(_get_worker_megabytes, use_gpu)

    def get_usable_megabytes(self, device: str) -> float:
        """Workers on one host share its memory. The caller must be able to refit the model."""
        hosts = [address.rpartition(":")[0] for address in self.pool.addresses]
        shares = (
            float(self.worker_megabytes[address]) / hosts.count(host)
            for address, host in zip(self.pool.addresses, hosts, strict=True)
        )
        return min(get_usable_megabytes(device), *shares)

    def _require_scheduler(self) -> None:
        """The running trials did not cause its loss, so they must not be stored as failed."""
        if self.pool.client.status != "running":
            raise SearchError("The Dask scheduler was lost. The same command resumes the run.")

    def submit(self, job: Job, slot: int, on_epoch: EpochCallback | None = None) -> Future[Trial]:
        self._require_scheduler()
        function = partial(_run_dask_trial, use_gpu=self.use_gpu)
        return self.pool.submit(slot, function, job.split, _remove_split(job))

    def discard_worker(self, slot: int) -> None:
        self._require_scheduler()

    def close(self) -> None:
        self.pool.close()


@contextmanager
def open_executor(settings: ExecutionSettings) -> Iterator[Executor]:
    """Yield the executor that `workers`, `scheduler` and `threads` describe, and then close it."""
    if settings.scheduler:
        use_gpu = settings.use_gpu and bool(settings.gpu_id)
        executor: Executor = DaskExecutor(settings.scheduler, settings.threads, use_gpu)
    elif settings.workers > 1:
        executor = ProcessExecutor(settings.workers, settings.threads)
    else:
        executor = Executor(thread_count=settings.threads)
    try:
        yield executor
    finally:
        executor.close()
