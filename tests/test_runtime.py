import os
import random
import stat
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import threadpoolctl
import torch

from recbole_rgcf import runtime
from recbole_rgcf.runtime import (
    check_deadline,
    limit_threads,
    use_deadline,
    use_seed,
    write_atomically,
    write_text_atomically,
)


def draw_numbers():
    return random.random(), np.random.rand(), torch.rand(1).item()


def test_seed_determines_all_three_generators_and_restores_them():
    with use_seed(1):
        expected = [draw_numbers(), draw_numbers()]
    with use_seed(1):
        first = draw_numbers()
        with use_seed(2):
            assert not set(draw_numbers()) & {*expected[0], *expected[1]}
        assert [first, draw_numbers()] == expected


def test_thread_limit_applies_to_torch_and_blas_and_is_restored():
    with limit_threads(3):
        with limit_threads(2):
            pools = threadpoolctl.ThreadpoolController().select(user_api="blas").info()
            assert {torch.get_num_threads(), *(pool["num_threads"] for pool in pools)} == {2}
        assert torch.get_num_threads() == 3


def test_thread_count_follows_the_load_of_other_processes(monkeypatch):
    """Four simulated cores, on which this process computes all the time."""
    clock = SimpleNamespace(now=0.0, own_seconds=0.0, other_seconds=0.0)
    simulated_time = SimpleNamespace(
        perf_counter=lambda: clock.now, process_time=lambda: clock.own_seconds
    )
    monkeypatch.setattr(runtime, "time", simulated_time)
    monkeypatch.setattr(psutil.Process, "cpu_affinity", lambda _: [0, 1, 2, 3], raising=False)

    def get_cpu_times(percpu):
        return [SimpleNamespace(user=(clock.own_seconds + clock.other_seconds) / 4, system=0)] * 4

    monkeypatch.setattr(psutil, "cpu_times", get_cpu_times)
    thread_counts = []
    with limit_threads(4, is_adaptive=True):
        for other_load in (0.1, 0.9, 2.0, 3.9, 0):
            clock.now += 1
            clock.own_seconds += 4 - other_load
            clock.other_seconds += other_load
            check_deadline()
            thread_counts.append(torch.get_num_threads())
    assert thread_counts == [4, 3, 2, 1, 4]


def test_deadline_applies_only_inside_its_block():
    with use_deadline(1000):
        with use_deadline(0), pytest.raises(TimeoutError):
            time.sleep(0.001)
            check_deadline()
        check_deadline()


def test_allocator_options_change_once_for_overlapping_blocks(monkeypatch):
    calls = []
    monkeypatch.setattr(runtime, "_set_allocator_options", calls.append)
    with runtime.retain_freed_memory(), runtime.retain_freed_memory():
        assert calls == [runtime._RETAINING_OPTIONS]
    assert calls == [runtime._RETAINING_OPTIONS, runtime._DEFAULT_OPTIONS]


def test_failed_write_keeps_the_old_file_and_no_temporary_one(tmp_path):
    path = tmp_path / "file"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), write_atomically(path) as temporary:
        temporary.write_text("new")
        raise KeyboardInterrupt
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]


def test_write_follows_a_symlink_and_keeps_the_mode(tmp_path):
    target = tmp_path / "target"
    target.touch(0o600)
    (tmp_path / "link").symlink_to(target)
    write_text_atomically(tmp_path / "link", "new")
    assert (tmp_path / "link").is_symlink() and target.read_text() == "new"
    assert stat.S_IMODE(target.stat().st_mode) == 0o600


def test_write_goes_through_a_fifo(tmp_path):
    path = tmp_path / "fifo"
    os.mkfifo(path)
    with ThreadPoolExecutor(1) as pool:
        content = pool.submit(path.read_text)
        write_text_atomically(path, "new")
        assert content.result(10) == "new" and path.is_fifo()
