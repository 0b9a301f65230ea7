import threading

import pytest
import torch

from recbole_rgcf.ops.concurrency import open_background_thread
from recbole_rgcf.runtime import limit_threads


def test_task_overlaps_its_block_with_half_of_the_threads():
    barrier = threading.Barrier(2, timeout=10)
    thread_counts = []

    def record_thread_count():
        barrier.wait()
        thread_counts.append(torch.get_num_threads())

    with limit_threads(4), open_background_thread() as run, run(record_thread_count):
        record_thread_count()
    assert thread_counts == [2, 2]


def test_with_one_thread_the_task_precedes_its_block():
    order = []
    with limit_threads(1), open_background_thread() as run, run(lambda: order.append("task")):
        order.append("block")
    assert order == ["task", "block"]


def test_error_of_the_task_is_raised_and_the_threads_are_restored():
    with limit_threads(2):
        with pytest.raises(ZeroDivisionError), open_background_thread() as run, run(lambda: 1 / 0):
            pass
        assert torch.get_num_threads() == 2
