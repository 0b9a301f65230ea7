"""Process state that is set for a block and then restored: threads, seeds, devices and files."""

import ctypes
import math
import os
import random
import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from pathlib import Path
from uuid import uuid4

lazy import numpy as np
lazy import psutil
lazy import pyarrow as pa
lazy import threadpoolctl
lazy import torch

TEMPORARY_PREFIX = ".partial-"

# mallopt's parameter numbers
_TRIM_THRESHOLD = -1
_MMAP_THRESHOLD = -3
_MMAP_MAX = -4
_RETAINING_OPTIONS = {_MMAP_MAX: 0, _TRIM_THRESHOLD: 2**31 - 1}
# Any mallopt call disables glibc's own tuning, so these are the values at which that converges.
_DEFAULT_OPTIONS = {_MMAP_MAX: 65536, _MMAP_THRESHOLD: 32 << 20, _TRIM_THRESHOLD: 64 << 20}
_allocator_lock = threading.Lock()
_allocator_user_count = 0

_LOAD_SAMPLE_SECONDS = 0.2
_BUSY_CORE_LOAD = 0.4


def _call_glibc(function_name: str, *arguments: int) -> None:
    is_glibc = "CS_GNU_LIBC_VERSION" in getattr(os, "confstr_names", ())
    if is_glibc and (function := getattr(ctypes.CDLL(None), function_name, None)):
        function(*arguments)


def _set_allocator_options(options: dict[int, int]) -> None:
    for parameter, value in options.items():
        _call_glibc("mallopt", parameter, value)


@contextmanager
def retain_freed_memory() -> Iterator[None]:
    """Keep freed blocks in the process: page faults on large temporaries triple a training step."""
    global _allocator_user_count
    with _allocator_lock:
        if not _allocator_user_count:
            _set_allocator_options(_RETAINING_OPTIONS)
        _allocator_user_count += 1
    try:
        yield
    finally:
        with _allocator_lock:
            _allocator_user_count -= 1
            if not _allocator_user_count:
                _set_allocator_options(_DEFAULT_OPTIONS)


def clear_cached_properties(*instances: object) -> None:
    """Free the values of each instance's `cached_property`s; the next use computes them again.

    The heap's free pages go back to the system, since later arrays may not fit its gaps.
    """
    for instance in instances:
        for name in list(vars(instance)):
            if isinstance(getattr(type(instance), name, None), cached_property):
                del vars(instance)[name]
    _call_glibc("malloc_trim", 0)


@contextmanager
def use_seed(seed: int, device: str = "cpu") -> Iterator[None]:
    """Seed the global generators of torch, NumPy and Python, which RecBole's models draw from."""
    numpy_state = np.random.get_state()
    python_state = random.getstate()
    with torch.random.fork_rng(devices=[] if device == "cpu" else [torch.device(device)]):
        torch.default_generator.manual_seed(seed)
        if device != "cpu":
            with torch.cuda.device(device):  # manual_seed applies to the current GPU only
                torch.cuda.manual_seed(seed)
        np.random.seed(seed)
        random.seed(seed)
        try:
            yield
        finally:
            np.random.set_state(numpy_state)
            random.setstate(python_state)


class _LoadMonitor:
    """Measures how many of this process's cores other processes occupy."""

    def __init__(self, max_thread_count: int) -> None:
        self.max_thread_count = max_thread_count
        process = psutil.Process()
        all_cores = list(range(psutil.cpu_count() or 1))
        self.cores = process.cpu_affinity() if hasattr(process, "cpu_affinity") else all_cores
        self.sample_time = time.perf_counter()
        self.foreign_seconds = self._read_foreign_seconds()

    def _read_foreign_seconds(self) -> float:
        times = psutil.cpu_times(percpu=True)
        busy = sum(
            times[core].user + times[core].system for core in self.cores if core < len(times)
        )
        return float(busy) - time.process_time()

    def adjust_thread_count(self) -> None:
        now = time.perf_counter()
        if now - self.sample_time < _LOAD_SAMPLE_SECONDS:
            return
        foreign_seconds = self._read_foreign_seconds()
        load = (foreign_seconds - self.foreign_seconds) / (now - self.sample_time)
        self.sample_time = now
        self.foreign_seconds = foreign_seconds
        free_core_count = len(self.cores) - math.ceil(load - _BUSY_CORE_LOAD)
        thread_count = max(1, min(free_core_count, self.max_thread_count))
        if thread_count != torch.get_num_threads():
            torch.set_num_threads(thread_count)


_load_monitor: ContextVar[_LoadMonitor | None] = ContextVar("load_monitor", default=None)
_deadline: ContextVar[float] = ContextVar("deadline", default=math.inf)


@contextmanager
def limit_threads(thread_count: int | None, is_adaptive: bool = False) -> Iterator[None]:
    """Limit the threads of torch, BLAS and Arrow.

    Args:
        thread_count: The limit; None keeps torch's current count.
        is_adaptive: Whether each `check_deadline` gives up the cores that other processes occupy.
            OpenMP's threads spin at every barrier, so one descheduled thread stalls all of them.
    """
    previous_count = torch.get_num_threads()
    thread_count = thread_count or previous_count
    monitor = _LoadMonitor(thread_count) if is_adaptive and thread_count > 1 else None
    previous_arrow_count = pa.cpu_count()
    with threadpoolctl.threadpool_limits(thread_count, "blas"), _load_monitor.set(monitor):
        torch.set_num_threads(thread_count)
        pa.set_cpu_count(thread_count)
        try:
            yield
        finally:
            torch.set_num_threads(previous_count)
            pa.set_cpu_count(previous_arrow_count)


@contextmanager
def use_deadline(timeout_seconds: float) -> Iterator[None]:
    """Make `check_deadline` raise once `timeout_seconds` have passed."""
    with _deadline.set(time.perf_counter() + timeout_seconds):
        yield


def check_deadline() -> None:
    """Call between the blocks of a long computation. It also adapts the thread count.

    Raises:
        TimeoutError: The deadline of the enclosing `use_deadline` has passed.
    """
    if monitor := _load_monitor.get():
        monitor.adjust_thread_count()
    if time.perf_counter() > _deadline.get():
        raise TimeoutError("the time budget ran out")


@contextmanager
def use_compute_settings(seed: int, device: str = "cpu") -> Iterator[None]:
    """Set up one fit: its seed, gradients, no denormal floats, and retained memory."""
    torch.set_flush_denormal(True)
    try:
        with use_seed(seed, device), retain_freed_memory(), torch.enable_grad():
            yield
    finally:
        torch.set_flush_denormal(False)


def select_device(use_gpu: bool, gpu_id: str) -> str:
    """Return the first GPU in `gpu_id` if `use_gpu` is set and torch sees one, else "cpu"."""
    index = gpu_id.split(",")[0].strip()
    return f"cuda:{index}" if use_gpu and index and torch.cuda.is_available() else "cpu"


def read_clock(device: str) -> float:
    """Return `time.perf_counter()` once the work queued on `device` has finished."""
    if device != "cpu":
        torch.cuda.synchronize(device)
    return time.perf_counter()


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` only if the block succeeds.

    A symbolic link is followed, and an existing file's mode is kept. A FIFO or a device cannot be
    replaced, so it is yielded itself.
    """
    if path.exists() and not path.is_file():
        yield path
        return
    target = path.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary = target.with_name(f"{TEMPORARY_PREFIX}{uuid4().hex[:8]}")
    try:
        temporary.touch()
        mode = (target if target.exists() else temporary).stat().st_mode
        if target.exists():  # the content must never be more widely readable than the old file
            shutil.copymode(target, temporary)
        yield temporary
        temporary.chmod(mode)  # a library may have recreated the file with its own mode
        os.replace(temporary, target)
    finally:
        temporary.unlink(missing_ok=True)


def write_text_atomically(path: Path, text: str) -> None:
    """Write `text` to `path` as UTF-8, through `write_atomically`."""
    with write_atomically(path) as temporary:
        temporary.write_text(text, encoding="utf-8")
